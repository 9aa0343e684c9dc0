"""`Source`: one kind of evidence about what a user will pick."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, TypeAlias

import jax
import numpy as np
from scipy import sparse

from probrec.core import Params, Side
from probrec.data import Interactions
from probrec.models.sources.history import History
from probrec.ops.backend import compiled, device
from probrec.ops.settings import Settings

Table: TypeAlias = np.ndarray | jax.Array | sparse.sparray
"""A score for each cell, (users, items), or one that all the users share, (items,)."""


class Estimates(dict[str, Any]):
    """What a source estimated, by name: NumPy arrays and SciPy's sparse ones."""

    def derived(self, name: str, function: Callable[[], Any]) -> Any:
        """The result of a function of the estimates, which is computed once and is not saved."""
        results = vars(self).setdefault("results", {})
        if name not in results:
            results[name] = function()
        return results[name]

    def on_device(self, name: str) -> jax.Array:
        """One of the arrays on JAX's device."""
        return self.derived(f"{name} on {device()}", lambda: jax.device_put(self[name]))


class Source(Settings, abc.ABC):
    """Estimates something from the training picks, and scores items for a history with it.

    Write `estimate` and `scores`. `Choice` learns the scale and the weights of each score, on picks
    that `estimate` was not shown. A higher score should speak for the item.

    Other Parameters: Arguments that the methods share
        data: the training picks. Disliked items are left out.
        estimates: what `estimate` returned.
    """

    reads_features: ClassVar[tuple[Side, ...]] = ()
    """The sides whose features it uses."""

    def lacks(self, data: Interactions) -> str | None:
        """What the source needs and `data` does not have, such as "times"; None if nothing."""
        return None

    @abc.abstractmethod
    def estimate(self, data: Interactions) -> Params:
        """Arrays of numbers by name, dense or sparse. They are saved with the fit."""

    @abc.abstractmethod
    def scores(self, estimates: Estimates, history: History) -> dict[str, Table]:
        """By name, arrays of shape (users, items) or (items,). The names must not vary.

        Args:
            history: a few users' picks, on the items that `estimate` saw.
        """

    def estimate_part(self, data: Interactions, whole: Interactions) -> Params:
        """`estimate`, of a part of `whole`. Knowing the whole's size can spare a compilation.

        Args:
            whole: the training picks, of which some were held out to leave `data`.
        """
        return self.estimate(data)

    def extended(self, estimates: Estimates, data: Interactions) -> Params | None:
        """The estimates once users or items have joined `data` with features alone.

        By default it is None: they stay as they are, and this source gives such items 0.
        """
        return None

    def similarities(self, estimates: Estimates, items: np.ndarray) -> np.ndarray | None:
        """(items, all items) how alike they are, from -1 to 1. None if the source has no measure.

        Args:
            items: positions in the catalogue.
        """
        return None


def inverse_power(counts: np.ndarray, power: float) -> np.ndarray:
    """counts^-power in single precision, and 0 where the count is 0."""
    counts = np.asarray(counts, np.float32)
    return np.power(counts, -power, out=np.zeros_like(counts), where=counts > 0)


def scaled(matrix: sparse.csr_array, rows: np.ndarray, columns: np.ndarray) -> sparse.csr_array:
    """The matrix with each row and each column multiplied by a number."""
    values = matrix.data * rows.repeat(np.diff(matrix.indptr)) * columns[matrix.indices]
    return sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)


def products(rows: np.ndarray, items: jax.Array) -> list[jax.Array]:
    """Tables of inner products, from (tables, users, rank) rows and (items, rank) factors."""
    return compiled(_products)(rows.astype(np.float32, copy=False), items)


def _products(rows: jax.Array, items: jax.Array) -> list[jax.Array]:
    return list(rows @ items.T)
