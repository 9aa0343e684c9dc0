"""Distributions that are made from a rating's by reweighting its values."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro.distributions import constraints

from probrec.ops import quadrature


class Levels(dist.Distribution):
    """Is `levels[k]` with a probability proportional to `weights[k]`, an array for each level."""

    support = constraints.real
    pytree_data_fields = ("levels", "weights")

    def __init__(self, levels: jax.Array, weights: list[jax.Array]) -> None:
        self.levels, self.weights = levels, weights
        super().__init__(batch_shape=jnp.shape(weights[0]), validate_args=False)

    def _expect(self, outcomes: Any) -> jax.Array:
        total = sum(x * weight for x, weight in zip(outcomes, self.weights, strict=True))
        return jnp.asarray(total / sum(self.weights))

    @property
    def probs(self) -> jax.Array:
        """(..., levels) the probability of each level."""
        return jnp.stack(self.weights, -1) / jnp.expand_dims(sum(self.weights), -1)

    @property
    def mean(self) -> jax.Array:
        return self._expect(self.levels)

    @property
    def variance(self) -> jax.Array:
        return self._expect([(level - self.mean) ** 2 for level in self.levels])

    def log_prob(self, value: Any, intermediates: Any = None) -> jax.Array:
        reach = 1e-5 * jnp.abs(self.levels).max()
        return jnp.log(self._expect([jnp.abs(value - level) <= reach for level in self.levels]))

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        return quantile(self, jax.random.uniform(key, sample_shape + self.batch_shape))


def quantile(cell: Any, share: jax.Array) -> jax.Array:
    """The level at which a distribution over levels has gathered `share` of its probability."""
    return cell.levels[(cell.probs.cumsum(-1)[..., :-1] < share[..., None]).sum(-1)]


class Reweighted(dist.Distribution):
    """The distribution whose density is that of `cell` times exp(tilt(value)), which sums to 1."""

    support = constraints.real

    def __init__(self, cell: Any, tilt: Callable[[Any], jax.Array]) -> None:
        self.cell, self.tilt = cell, tilt
        super().__init__(batch_shape=cell.batch_shape, validate_args=False)

    def _expect(self, function: Callable[[jax.Array], jax.Array]) -> jax.Array:
        values, log_masses = quadrature.points(self.cell, -jnp.inf, jnp.inf)
        return (jax.nn.softmax(log_masses + self.tilt(values), 0) * function(values)).sum(0)

    @property
    def mean(self) -> jax.Array:
        return self._expect(lambda value: value)

    @property
    def variance(self) -> jax.Array:
        return self._expect(lambda value: (value - self.mean) ** 2)

    def log_prob(self, value: Any, intermediates: Any = None) -> jax.Array:
        return self.cell.log_prob(value) + self.tilt(value)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        low = jnp.full(sample_shape + self.batch_shape, -jnp.inf)
        return quadrature.sample(self.cell, low, self.tilt, key)
