"""The base class of distributions over a few ordered levels, such as one to five stars."""

from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.typing import ArrayLike
from numpyro.distributions import constraints

from probrec.ops import logistic

OFF_LEVEL_SHARE = 1e-3
"""The chance that a value falls beside its level, on a value that the training data never had.

A value that is absent from some thousands of entries is about this rare. The share is also small
enough that the levels' own log probabilities hardly depend on which other values are scored.
"""

_LEVEL_TOLERANCE = 1e-5
"""Relative to the largest level. A value this near to a level is that level, but for rounding."""


class LevelDistribution(dist.Distribution):
    """Each cell takes the value `levels[k]` with probability `chances[k]`.

    A subclass gives `levels`, `chances` and `log_prob`. The levels need not be whole numbers, so
    the support is declared to be real, and NumPyro's `enumerate_support` lists them.

    `log_prob` reads a value that is no level as the nearest one or, halfway between two, as either
    of them. So a history may hold such values. `log_prob_between` is for scoring them.

    Attributes:
        levels: (levels,) the possible values, in increasing order.
    """

    levels: jax.Array

    support = constraints.real
    has_enumerate_support = True

    @property
    def chances(self) -> list[jax.Array]:
        """For each level, the cells' probabilities of it.

        Compiled code is several times quicker on this list than on one array with a short axis.
        """
        raise NotImplementedError

    @property
    def probs(self) -> jax.Array:
        """(..., levels) the probability of each level."""
        return jnp.stack(self.chances, -1)

    def expect(self, outcomes: Iterable[ArrayLike]) -> jax.Array:
        """The expected outcome, given one for each level. Each may broadcast against the cells."""
        terms = (x * chance for x, chance in zip(outcomes, self.chances, strict=True))
        return jnp.asarray(sum(terms, jnp.zeros(self.batch_shape)))

    @property
    def mean(self) -> jax.Array:
        return self.expect(self.levels)

    @property
    def variance(self) -> jax.Array:
        mean = self.mean
        return self.expect([(level - mean) ** 2 for level in self.levels])

    @property
    def _midpoints(self) -> jax.Array:
        return (self.levels[1:] + self.levels[:-1]) / 2

    def index(self, value: ArrayLike) -> jax.Array:
        """The position of the level nearest to each value."""
        return jnp.searchsorted(self._midpoints, value, method="compare_all")

    def nearest(self, value: ArrayLike) -> tuple[jax.Array, jax.Array]:
        """The positions of the first and last nearest level, which differ only at a midpoint."""
        return self.index(value), jnp.searchsorted(
            self._midpoints, value, "right", method="compare_all"
        )

    def log_prob_between(
        self,
        value: jax.Array,
        low: jax.Array,
        high: jax.Array,
        log_weight: Callable[[jax.Array], jax.Array] = jnp.zeros_like,
    ) -> jax.Array:
        """The log probability of each `value`, on a scale that may have more values than `levels`.

        Each level stands for the interval of numbers that round to it, which is unbounded at either
        end of the scale. `OFF_LEVEL_SHARE` of its probability is spread over that interval, with a
        logistic density as wide as a step of the scale, and the rest stays on the level. So the
        probabilities of a finer or longer scale sum to 1, and each is above 0.

        Args:
            low, high: the ends of the interval that each value stands for on that scale. Every
                level must be on it, so that an interval meets those of two levels at most.
            log_weight: the logarithm of a factor for each level's probability.
        """
        levels, top = self.levels, len(self.levels) - 1
        edges = jnp.pad(self._midpoints, 1, constant_values=(-jnp.inf, jnp.inf))
        step = jnp.ptp(levels) / top if top else 1.0

        def log_prob_from(k: jax.Array) -> jax.Array:
            level, bottom, ceiling = levels[k], edges[k], edges[k + 1]

            def log_spread(start: jax.Array, end: jax.Array) -> jax.Array:
                return logistic.log_mass((start - level) / step, (end - level) / step)

            start, end = jnp.maximum(low, bottom), jnp.minimum(high, ceiling)
            within = log_spread(start, end) - log_spread(bottom, ceiling)
            log_share = jnp.where(start < end, within + jnp.log(OFF_LEVEL_SHARE), -jnp.inf)
            is_level = jnp.abs(value - level) <= _LEVEL_TOLERANCE * jnp.abs(levels).max()
            with_level = jnp.log1p(jnp.exp(log_share) - OFF_LEVEL_SHARE)
            log_share = jnp.where(is_level, with_level, log_share)
            return self.log_prob(level) + log_weight(level) + log_share

        below = jnp.searchsorted(levels, value, side="right", method="compare_all") - 1
        above = jnp.searchsorted(levels, value, side="left", method="compare_all")
        below, above = jnp.clip(below, 0, top), jnp.clip(above, 0, top)
        from_above = jnp.where(below == above, -jnp.inf, log_prob_from(above))
        return jnp.logaddexp(log_prob_from(below), from_above)

    def enumerate_support(self, expand: bool = True) -> jax.Array:
        values = jnp.reshape(self.levels, (-1,) + (1,) * len(self.batch_shape))
        return jnp.broadcast_to(values, (len(values), *self.batch_shape)) if expand else values
