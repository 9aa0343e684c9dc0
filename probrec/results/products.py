"""Scores that are one matrix product, which the host computes with no compiling."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np

from probrec.core import SIDES, Factored, Factors
from probrec.ops.backend import jit
from probrec.results.draws import selected
from probrec.results.fitted import Fitted, cached


class Product(NamedTuple):
    """A users by items array, as the inner products of their vectors."""

    users: np.ndarray  # (users, rank)
    items: np.ndarray  # (items, rank)

    def table(self, users: Any, items: Any) -> np.ndarray:
        """(users, items) at some positions, or slices."""
        return self.users[users] @ self.items[items].T

    def listed(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """(users, k) at each user's own items."""
        return (self.items.take(items, 0) @ self.users[users, :, None])[..., 0]


def user_vectors(parts: Factors) -> np.ndarray:
    """(users, rank + 2), whose products with `item_vectors` are the affinities."""
    return _widened(parts.user_factors, 1, parts.mean + parts.user_bias)


def item_vectors(parts: Factors) -> np.ndarray:
    """(items, rank + 2)."""
    return _widened(parts.item_factors, parts.item_bias, 1)


def _widened(factors: Any, first: Any, second: Any) -> np.ndarray:
    vectors = np.empty((len(factors), factors.shape[1] + 2), jax.dtypes.canonicalize_dtype(float))
    vectors[:, :-2], vectors[:, -2], vectors[:, -1] = factors, first, second
    return vectors


@cached
def of_scores(fit: Fitted) -> Product | None:
    """A point estimate's scores, if they are its affinities."""
    if fit.origin is not None:
        whole = of_scores(fit.trained)
        return whole and whole._replace(users=user_vectors(fit.model.factors(fit.params)))
    if fit.is_posterior or fit.lookups or not isinstance(fit.model, Factored):
        return None
    few = selected(fit.params, dict.fromkeys(SIDES, np.zeros(2, int)), 0)
    leaves, structure = jax.tree.flatten((fit.model, few))
    if not _scores_affinity(structure, *map(jax.typeof, leaves)):
        return None
    parts = fit.model.factors(fit.params)
    return Product(user_vectors(parts), np.asfortranarray(item_vectors(parts)))


@functools.cache
def _scores_affinity(structure: Any, *leaves: Any) -> bool:
    """Whether the two are the same program. A flag would outlive a subclass's change to `cell`."""

    def program(affinity: bool) -> str:
        def scores(model: Any, params: Any) -> Any:
            cells = np.arange(2)[:, None], np.arange(2)[None]
            return (
                model.factors(params).affinity(*cells) if affinity else model.score(params, *cells)
            )

        shapes = (jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
        return jit(scores).lower(*structure.unflatten(shapes)).as_text()

    return program(True) == program(False)
