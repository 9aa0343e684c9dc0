"""Distributions that are made from a rating's by reweighting its values."""

from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.typing import ArrayLike

from probrec.core import Array, LevelDistribution
from probrec.ops import quadrature
from probrec.ops.sampling import Key


class Levels(LevelDistribution):
    """A value is `levels[k]` with a probability proportional to the array `weights[k]`."""

    pytree_data_fields = ("levels", "weights")

    def __init__(self, levels: jax.Array, weights: list[jax.Array]) -> None:
        self.levels, self.weights = levels, weights
        super().__init__(batch_shape=jnp.shape(weights[0]), validate_args=False)

    def expect(self, outcomes: Iterable[ArrayLike]) -> jax.Array:
        total = sum(x * weight for x, weight in zip(outcomes, self.weights, strict=True))
        return jnp.asarray(total / sum(self.weights))

    @property
    def chances(self) -> list[jax.Array]:
        return [weight / sum(self.weights) for weight in self.weights]

    def log_prob(self, value: Array, intermediates: None = None) -> jax.Array:
        first, last = self.nearest(value)
        return jnp.log(self.expect([(first == k) | (last == k) for k in range(len(self.levels))]))

    def sample(self, key: Key, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        return quantile(self, jax.random.uniform(key, sample_shape + self.batch_shape))


def quantile(cell: LevelDistribution, share: jax.Array) -> jax.Array:
    """The level at which a distribution over levels has gathered `share` of its probability."""
    return cell.levels[(cell.probs.cumsum(-1)[..., :-1] < share[..., None]).sum(-1)]


class Reweighted(dist.Distribution):
    """Its density is proportional to that of `cell` times exp(tilt(value)). It uses quadrature."""

    def __init__(self, cell: dist.Distribution, tilt: Callable[..., jax.Array]) -> None:
        self.cell, self.tilt = cell, tilt
        self.has_enumerate_support = cell.has_enumerate_support
        self.values, log_masses = quadrature.points(cell, -jnp.inf, jnp.inf)
        log_masses += jnp.where(log_masses > -jnp.inf, tilt(self.values), 0)
        self.log_total = jax.nn.logsumexp(log_masses, 0)
        self.masses = jnp.exp(log_masses - self.log_total)
        super().__init__(batch_shape=self.log_total.shape, validate_args=False)

    @property
    def support(self) -> dist.constraints.Constraint:  # type: ignore[override]
        return self.cell.support

    def enumerate_support(self, expand: bool = True) -> jax.Array:
        return self.cell.enumerate_support(expand)

    @property
    def mean(self) -> jax.Array:
        return (self.masses * self.values).sum(0)

    @property
    def variance(self) -> jax.Array:
        return (self.masses * (self.values - self.mean) ** 2).sum(0)

    def log_prob(self, value: Array, intermediates: None = None) -> jax.Array:
        return self.cell.log_prob(value) + self.tilt(value) - self.log_total

    def sample(self, key: Key, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        low = jnp.full(sample_shape + self.batch_shape, -jnp.inf)
        return quadrature.sample(self.cell, low, self.tilt, key)


def has_location(cell: dist.Distribution) -> bool:
    """Whether a distribution is given by a `loc` and a `scale`, as the normal one is."""
    return {"loc", "scale"} <= cell.arg_constraints.keys()
