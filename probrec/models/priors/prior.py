"""What a prior states, and what it gives Gibbs and ALS."""

import abc
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from probrec.core import Component, Factors, Params, PartContext, Side
from probrec.data import Interactions
from probrec.models.rescaling import Rescaling
from probrec.ops.sampling import Key


class Rows(NamedTuple):
    """One side's rows, of which the r-th is Normal(mean_r, (weight_r precision)^-1)."""

    values: jax.Array  # (n, D): the factors, then the bias if there is one
    precision: jax.Array  # (D, D)
    weight: jax.Array | None = None  # (n,)
    mean: jax.Array | None = None  # (n, D)

    def derivatives_along(self, direction: jax.Array) -> tuple[jax.Array, jax.Array]:
        """(n,) the directional derivative of each row's log prior, and minus the second one.

        Args:
            direction: (D,) one for all the rows, or (n, D) one for each.
        """
        deviation = self.values if self.mean is None else self.values - self.mean
        weight = jnp.ones(len(deviation)) if self.weight is None else self.weight
        pull = direction @ self.precision
        return -weight * (pull * deviation).sum(-1), weight * (pull * direction).sum(-1)

    def bias_derivatives(self) -> tuple[jax.Array, jax.Array]:
        """(n,) the derivative of each row's log prior in its bias, and minus the second one."""
        return self.derivatives_along(jnp.eye(len(self.precision))[-1])


class Prior(Component):
    """The distribution of the rows.

    Other Parameters: Arguments that the methods share
        params: the values of the sites by name, for one draw.
        data: a summary of the training data, in the predictor's units.
        side: "user" or "item".
        shared: what the method `shared` returned.
        rows: (rows, columns) the factors, then the bias if there is one.
        key: a JAX random key, or None.
    """

    has_mean: ClassVar[bool] = False
    """Whether the biases have a learned mean, which can stand in for the global one.

    The likelihood's `location_sites` are then not identified.
    """

    is_centred_normal: ClassVar[bool] = False
    """Whether the factors and biases are independent and normal around 0."""

    _declarations: ClassVar = {"is_centred_normal": ("prior_of", "rows")}

    def has_biases(self) -> bool:
        """Whether each row ends with a bias."""
        return True

    def shared(self, data: PartContext) -> Params:
        """NumPyro statements for what both sides share. Their values are passed to `prior_of`."""
        return {}

    @abc.abstractmethod
    def prior_of(self, data: PartContext, side: Side, shared: Params) -> None:
        """NumPyro statements for one side's rows."""

    @abc.abstractmethod
    def rows(self, params: Params, data: PartContext, side: Side) -> Rows:
        """One side's rows and their normal prior, given the shared sites."""

    @abc.abstractmethod
    def unstack(self, rows: jax.Array, side: Side) -> Params:
        """The sites that `Rows.values` stands for."""

    def factors(self, params: Params) -> Factors:
        """Where the biases and factors are."""
        return Factors.of(params)

    def own_picks(
        self, draws: Params, extras: Params, data: Interactions, precision: float
    ) -> Params:
        """If rows depend on which cells have entries, the extras that allow for one more.

        Args:
            draws: like `params`, with a leading axis of draws.
            extras: those of the training entries, which are `data`.
            precision: that of a typical entry's noise.
        """
        return {}

    def rescaling(self, params: Params, data: PartContext) -> Rescaling | None:
        """How to multiply every affinity by one number, for a step that speeds up Gibbs."""
        return None

    def factor_rescaling(self, params: Params, data: PartContext) -> Rescaling | None:
        """Likewise for the factors' products alone, without the biases."""
        return None

    def update(self, params: Params, data: PartContext, side: Side, key: Key | None) -> Params:
        """New values for the prior's sites once `side` is solved: draws or, with no key, modes."""
        return {}
