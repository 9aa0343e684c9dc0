"""The base class of distributions over a few ordered levels, such as one to five stars."""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.typing import ArrayLike
from numpyro.distributions import constraints


class LevelDistribution(dist.Distribution):
    """Each cell takes the value `levels[k]` with probability `chances[k]`.

    A subclass gives `levels`, `chances` and `log_prob`. The levels need not be whole numbers, so
    the support is declared to be real, and NumPyro's `enumerate_support` lists them.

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
        return sum(terms, jnp.zeros(self.batch_shape))

    @property
    def mean(self) -> jax.Array:
        return self.expect(self.levels)

    @property
    def variance(self) -> jax.Array:
        mean = self.mean
        return self.expect([(level - mean) ** 2 for level in self.levels])

    def index(self, value: ArrayLike) -> jax.Array:
        """The position of the level nearest to each value."""
        midpoints = (self.levels[1:] + self.levels[:-1]) / 2
        return jnp.searchsorted(midpoints, value, method="compare_all")

    def enumerate_support(self, expand: bool = True) -> jax.Array:
        values = jnp.reshape(self.levels, (-1,) + (1,) * len(self.batch_shape))
        return jnp.broadcast_to(values, (len(values), *self.batch_shape)) if expand else values
