"""What every model and baseline is."""

import abc
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution

from probrec.data import Interactions
from probrec.data.kinds import Kind
from probrec.models.base.context import Cells, Context, Params, Side, side_of
from probrec.ops.backend import precision
from probrec.ops.settings import Settings


def dot(users: Any, items: Any) -> jax.Array:
    """Inner products along the last axis. On (n, 1, K) and (1, m, K) it is one matrix product."""
    return jnp.einsum("...k,...k->...", users, items, precision=precision())


class Factors(NamedTuple):
    """The parts of `mean + user_bias + item_bias + user_factors . item_factors`."""

    mean: Any  # ()
    user_bias: Any  # (users,)
    item_bias: Any  # (items,)
    user_factors: Any  # (users, rank)
    item_factors: Any  # (items, rank)

    @classmethod
    def of(cls, params: Params) -> Self:
        """From the sites `global_mean`, `user_bias` and so on; a missing mean or bias is zero."""
        users, items = params["user_factors"], params["item_factors"]
        return cls(
            params.get("global_mean", jnp.zeros(())),
            params.get("user_bias", jnp.zeros(len(users))),
            params.get("item_bias", jnp.zeros(len(items))),
            users,
            items,
        )

    def affinity(self, user: Any, item: Any) -> jax.Array:
        """The sum of the parts at positions that broadcast against each other."""
        latent = dot(self.user_factors[user], self.item_factors[item])
        return latent + (self.mean + self.user_bias[user]) + self.item_bias[item]


class Recommender(Settings, abc.ABC):
    """Anything `fit` takes: a `Model` or a `Baseline`. Subclasses are frozen dataclasses."""

    default_solver: ClassVar[str]
    """The name of the solver that `fit` uses when it is given none."""

    predicts_ratings: ClassVar[bool] = True
    """Whether scores are on the scale of the values. If not, they only rank."""

    kind: ClassVar[Kind | None] = None
    """The kind of data that it is for, and takes data of unknown kind to be. None is either."""

    takes_repeats: ClassVar[bool] = False
    """Whether a cell may have several entries. If not, `fit` merges them."""

    def adapt(self, data: Interactions) -> Self:
        """Refuse data that does not suit, and fill in settings that are plain facts of it."""
        return self

    def extras(self, data: Interactions) -> Params:
        """Arrays to compute once from the training data, found later in `Context.extras`."""
        return {}

    def extend_extras(self, extras: Params, data: Interactions) -> Params:
        """The extras for a fold-in: `data` is the training data with more rows or entries."""
        return self.extras(data)

    def describes(self, data: Interactions, side: Side) -> np.ndarray:
        """(rows,) whether the model knows something of a user or item apart from its entries."""
        return np.zeros(len(getattr(data, f"{side}s")), bool)

    @abc.abstractmethod
    def score(self, params: Params, user: Any, item: Any) -> Any:
        """The unclipped prediction at positions that broadcast against each other."""


class Baseline(Recommender):
    """A method with no generative story, computed directly from the data."""

    default_solver = "Direct"

    axes: ClassVar[dict[str, tuple[str, ...]]]
    """Each parameter's axes, by which `load` checks a built-in baseline: "user", "item", or any
    other name for axes that have one length."""

    @abc.abstractmethod
    def estimate(self, data: Interactions) -> Params:
        """The parameters, as NumPy arrays. An unknown user or item gets a row of zeros."""

    def fold_in(self, params: Params, data: Interactions, side: Side, rows: np.ndarray) -> Params:
        """The parameters once `rows` of `side` take their entries in `data` into account."""
        return self.estimate(data)


class Model(Recommender):
    """A generative story. Write `prior` and `cell`; the other methods have general defaults."""

    default_solver = "SVI"

    generative: ClassVar[bool] = True
    """Whether `cell` is the distribution of an observed value, so that it can be simulated."""

    learns_scales: ClassVar[bool] = True
    """Whether the prior samples its open scales. If not, `settle` fixes them for every solver."""

    @property
    def takes_repeats(self) -> bool:  # type: ignore[override]
        return not hasattr(self, "absent_total")  # `AllCells` counts each cell once.

    @property
    def kind(self) -> Kind | None:  # type: ignore[override]
        return None if hasattr(self, "absent_total") else "ratings"

    @abc.abstractmethod
    def prior(self, data: Context) -> None:
        """NumPyro `sample` and `deterministic` statements; their values become `params`.

        Name a site `user_...` if it has a row for each user and `item_...` for each item.
        """

    @abc.abstractmethod
    def cell(self, params: Params, user: Any, item: Any) -> Distribution:
        """The distribution of the values at positions that broadcast against each other."""

    def score(self, params: Params, user: Any, item: Any) -> Any:
        return self.cell(params, user, item).mean

    def log_prob(self, params: Params, cells: Cells) -> jax.Array:
        """(entries,) the log likelihood of each listed entry, before its weight."""
        return self.cell(params, cells.user, cells.item).log_prob(cells.value)

    def units(self, data: Context) -> dict[str, Any]:
        """The typical size of real-valued sites, which scales starts and optimiser steps.

        A site left out gets its prior's standard deviation if it has rows, and 1 otherwise.
        """
        return {}

    def starts(self, data: Context) -> Params:
        """Where sites should start. A site left out starts at its prior's mean."""
        return {}

    def settle(self, data: Interactions, validate: "Validate") -> Self:
        """The model with its open scales fixed, for a solver that gives a point estimate.

        The joint mode over scales and factors is degenerate, so the scales are chosen first.
        """
        return self

    def refusal(self, posterior: bool) -> str | None:
        """Why the model has no posterior, or no point estimate, if it has none."""
        return None

    def identified(self, names: Iterable[str]) -> list[str]:
        """Those of the sites whose values the data pins down, so that chains should agree on them.

        By default the shared ones: factors, at least, can rotate without changing a prediction.
        """
        return [name for name in names if not side_of(name)]

    def remarks(self, params: Params, data: Context) -> list[str]:
        """What the user of a fit must be told. `params` has a leading axis of draws."""
        return []


Validate = Callable[[Any], float]
"""Fits a candidate model to most of the training data and returns its loss on the rest: RMSE if
it predicts ratings, else minus nDCG. On too little data every loss is the same."""


class FactorModel(Model):
    """A model whose cells depend on the parameters through `Factors.affinity`."""

    def factors(self, params: Params) -> Factors:
        """The biases and factors."""
        return Factors.of(params)

    def affinity(self, params: Params, user: Any, item: Any) -> jax.Array:
        """The mean, the biases and the factors' inner product, summed."""
        return self.factors(params).affinity(user, item)
