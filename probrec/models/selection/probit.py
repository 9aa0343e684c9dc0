"""Probit selection: the chance that a cell is rated, with its rating known or integrated out."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist

from probrec.core import Array, LevelDistribution, Scalar
from probrec.ops import quadrature
from probrec.ops.standard_normal import cdf, log_cdf

_TINY = 1e-18
"""It is added to a chance that may underflow, which keeps the logarithm and its gradient finite."""


class Selection(NamedTuple):
    """A cell whose rating is r is observed with probability kept * Phi(exposure + lift(r)).

    Attributes:
        rating: the distribution of the cells' ratings.
        exposure: each cell's probit at the rating `pivot`.
        slope: () the lift for each unit of rating, or (levels - 1,) that between adjacent levels.
        kept: each cell's chance, if it was rated, that no split held it out.
    """

    rating: Any
    exposure: jax.Array
    slope: jax.Array
    pivot: jax.Array
    kept: Scalar = 1.0

    def lift(self, value: Array) -> jax.Array:
        """What a rating adds to the probit."""
        if not jnp.ndim(self.slope):
            return self.slope * (value - self.pivot)
        levels = self.rating.levels
        heights = jnp.pad(jnp.cumsum(self.slope * jnp.diff(levels)), (1, 0))
        return (heights - jnp.interp(self.pivot, levels, heights))[self.rating.index(value)]

    def log_given(self, value: Array, observed: Array | bool) -> jax.Array:
        """The log probability of being observed, or of not being, if the rating is `value`."""
        log_chance = log_cdf(jnp.where(observed, 1, -1) * (self.exposure + self.lift(value)))
        log_kept = jnp.log(jnp.where(observed, self.kept, 1))
        return jnp.where(observed, log_kept + log_chance, self._or_held_out(log_chance))

    def log_absent(self) -> jax.Array:
        """The log probability of not being observed, whatever the rating."""
        return self._or_held_out(self.log_marginal(rated=False))

    def log_tilt(self, value: Array, shown: Array | bool = False) -> jax.Array:
        """log P(value | rated) - log P(value); for cells that were `shown`, given unobserved."""
        rated = log_cdf(self.exposure + self.lift(value)) - self.log_marginal(rated=True)
        return jnp.where(shown, self.log_given(value, False) - self.log_absent(), rated)

    def _or_held_out(self, log_unrated: jax.Array) -> jax.Array:
        """log(1 - kept P(rated)), from log(1 - P(rated))."""
        whole = self.kept == 1
        either = jnp.where(whole, 1, 1 - self.kept + self.kept * jnp.exp(log_unrated))
        return jnp.where(whole, log_unrated, jnp.log(either))

    def log_marginal(self, rated: bool) -> jax.Array:
        """The log probability of being rated, or of not being, whatever the rating."""
        rating, sign = self.rating, 1 if rated else -1
        if isinstance(rating, dist.Normal):
            # For a normal x, E Phi(x) = Phi(mean / sqrt(1 + variance)).
            shrink = jax.lax.rsqrt(1 + (self.slope * rating.scale) ** 2)
            return log_cdf(sign * (self.exposure + self.lift(rating.loc)) * shrink)
        if isinstance(rating, LevelDistribution):
            chances = [cdf(sign * (self.exposure + lift)) for lift in self.lift(rating.levels)]
            return jnp.log(rating.expect(chances) + _TINY)
        chance = quadrature.expect(rating, lambda r: cdf(sign * (self.exposure + self.lift(r))))
        return jnp.log(chance + _TINY)
