"""The classes that a model starts from, and the other names that its author needs."""

import abc
from typing import ClassVar

import jax
import numpy as np

from probrec.core import (
    AllCells,
    Array,
    Augmented,
    Cells,
    Conjugate,
    Context,
    Factored,
    Factors,
    Generative,
    Open,
    Params,
    PartsBased,
    Recommender,
    Side,
    Survey,
    numpyro_model,
    side_of,
)
from probrec.data import Interactions
from probrec.serving.fitted import Fitted
from probrec.serving.query import Query
from probrec.serving.scorers.draw_scorer import DrawScorer
from probrec.serving.scorers.generative_scorer import GenerativeScorer
from probrec.serving.scorers.scorer import Scorer

__all__ = [
    "AllCells",
    "Augmented",
    "Baseline",
    "Cells",
    "Conjugate",
    "Context",
    "FactorModel",
    "Factored",
    "Factors",
    "Fitted",
    "Model",
    "Open",
    "Params",
    "PartsBased",
    "Query",
    "Scorer",
    "Survey",
]


class Model(Generative):
    """A generative model. Write `prior` and `cell`; the other methods have general defaults.

    Other Parameters: Arguments that the methods share
        data: the training `Interactions`, or their summary, a `Context`, as annotated.
        params: the values of the sites by name, for one draw.
        user, item: positions in the catalogues, as arrays that broadcast against each other.
        columns: the cells' time and context, by name.
        fit: the model with its training data and its parameters.
        draws: like `params`, with a leading axis of draws.
        key: a JAX random key for a posterior, and None for a point estimate.
    """

    generated_quantities: ClassVar[tuple[str, ...]] = ()
    """Names in a fit's `params` that are no sites: summaries that are computed from each draw."""

    def scorer(self, fit: Fitted) -> Scorer:
        """What answers the requests to a fit of this model."""
        return GenerativeScorer(fit)

    def new_rows(self, data: Context, draws: Params, key: jax.Array | None) -> Params:
        """For each draw, the `user_...` and `item_...` sites of `data`'s rows, from their prior."""
        return numpyro_model.prior_rows(self, data, draws, key)


class FactorModel(Model):
    """A model whose cells depend on the parameters through `Factors.affinity`."""

    def factors(self, params: Params) -> Factors:
        """The biases and factors."""
        return Factors.of(params)

    def addends(self, params: Params, columns: Params) -> Params:
        """By name, what time and context add to the affinity, for `explain`."""
        return {}

    def affinity(self, params: Params, user: Array, item: Array) -> jax.Array:
        """The mean, the biases and the factors' inner product, summed."""
        return self.factors(params).affinity(user, item)


class Baseline(Recommender):
    """A method with no NumPyro model, computed directly from the data.

    Write `estimate`, and either `score` or, to score from a user's own entries, `scorer`.
    """

    default_solver = "Direct"
    generative: ClassVar[bool] = False

    axes: ClassVar[dict[str, tuple[str, ...]]]
    """Each parameter's axes, by which `load` checks a built-in baseline: "user", "item", or any
    other name for axes that have one length."""

    @abc.abstractmethod
    def estimate(self, data: Interactions) -> Params:
        """The parameters, as NumPy arrays. An unknown user or item gets a row of zeros."""

    def scorer(self, fit: Fitted) -> Scorer:
        """What answers the requests to a fit of this model. By default it compiles `score`."""
        return DrawScorer(fit)

    def new_rows(self, data: Context, draws: Params, key: None) -> Params:
        """The `user_...` and `item_...` parameters of `data`'s rows before they are solved: 0."""
        return {
            name: np.zeros((1, len(data.counts(side)), *a.shape[2:]), a.dtype)
            for name, a in draws.items()
            if (side := side_of(name))
        }

    def fold_in(self, params: Params, data: Interactions, side: Side, rows: np.ndarray) -> Params:
        """The parameters once `rows` of `side` take their entries in `data` into account."""
        return self.estimate(data)
