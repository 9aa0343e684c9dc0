"""The classes that a model starts from, and the other names that its author needs."""

import abc
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import jax
import numpy as np

from probrec.core import (
    AllCells,
    Cells,
    Conjugate,
    Context,
    Factors,
    Generative,
    Open,
    Params,
    Recommender,
    Side,
    Survey,
    Trial,
)
from probrec.data import Interactions

__all__ = [
    "AllCells",
    "Baseline",
    "Cells",
    "Conjugate",
    "Context",
    "FactorModel",
    "Factors",
    "Model",
    "Open",
    "Params",
    "Survey",
]


class Model(Generative):
    """A generative model. Write `prior` and `cell`; the other methods have general defaults.

    Other Parameters: Arguments that the methods share
        data: the training `Interactions`, or their summary, a `Context`, as annotated.
        params: the values of the sites by name, for one draw.
        user, item: positions in the catalogues, as arrays that broadcast against each other.
        columns: the cells' time and context, by name.
    """

    generated_quantities: ClassVar[tuple[str, ...]] = ()
    """Names in a fit's `params` that are no sites: summaries that are computed from each draw."""


class FactorModel(Model):
    """A model whose cells depend on the parameters through `Factors.affinity`."""

    def factors(self, params: Params) -> Factors:
        """The biases and factors."""
        return Factors.of(params)

    def addends(self, params: Params, columns: Params) -> Params:
        """By name, what time and context add to the affinity, for `explain`."""
        return {}

    def affinity(self, params: Params, user: Any, item: Any) -> jax.Array:
        """The mean, the biases and the factors' inner product, summed."""
        return self.factors(params).affinity(user, item)


class Baseline(Recommender):
    """A method with no NumPyro model, computed directly from the data."""

    default_solver = "Direct"

    axes: ClassVar[dict[str, tuple[str, ...]]]
    """Each parameter's axes, by which `load` checks a built-in baseline: "user", "item", or any
    other name for axes that have one length."""

    folds_alone: ClassVar[bool] = False
    """Whether `fold_in` reads only the entries of `rows`, so a request need pass no others."""

    @abc.abstractmethod
    def estimate(self, data: Interactions) -> Params:
        """The parameters, as NumPy arrays. An unknown user or item gets a row of zeros."""

    def stages(self, data: Interactions) -> dict[str, tuple["Model", Interactions]]:
        """Models for ALS to fit first. `estimate` gets each one's parameters by its name.

        Their open settings are chosen first, and fill in this model's fields of the same names.
        """
        return {}

    def calibrated(self, data: Interactions, trials: Iterable["Trial"]) -> Self:
        """The model with what it learns from held-out entries. A trial runs when it is read."""
        return self

    def fold_in(self, params: Params, data: Interactions, side: Side, rows: np.ndarray) -> Params:
        """The parameters once `rows` of `side` take their entries in `data` into account."""
        return self.estimate(data)
