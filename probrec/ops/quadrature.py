"""Any scalar distribution as a few weighted points, to integrate over it with `log_prob` alone."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_POINTS = 24  # on each side of the center


def is_discrete(distribution: Any) -> bool:
    """Whether `log_prob` is of a probability, and not of a density."""
    return hasattr(distribution, "levels") or distribution.support.is_discrete


def points(
    distribution: Any, low: Any, high: Any, key: jax.Array | None = None
) -> tuple[jax.Array, jax.Array]:
    """(points, ...) values and the logarithms of their masses, which sum to that of the interval.

    A continuous distribution gets a Gauss-Legendre rule on each side of its mean, or of the
    interval's nearer end, in u = d / (d + s) for a distance d. With s the distance over which the
    density falls there, one rule serves light and heavy tails, however far out. A `key` gives an
    even grid with a random shift instead, from which values can be drawn. A discrete distribution
    gives all its values.
    """
    shape = jnp.broadcast_shapes(distribution.batch_shape, jnp.shape(low), jnp.shape(high))

    def leading(values: Any) -> jax.Array:
        return jnp.asarray(values).reshape(-1, *(1,) * len(shape))

    if is_discrete(distribution):
        values = leading(_values(distribution))
        inside = (low < values) & (values <= high)
        return values.astype(float), jnp.where(inside, distribution.log_prob(values), -jnp.inf)

    support = distribution.support
    low = jnp.maximum(low, getattr(support, "lower_bound", -jnp.inf))
    high = jnp.maximum(jnp.minimum(high, getattr(support, "upper_bound", jnp.inf)), low)
    center = jnp.broadcast_to(jnp.clip(_center(distribution), low, high), shape)
    height, slope = jax.jvp(distribution.log_prob, (center,), (jnp.ones_like(center),))
    reach = jax.lax.stop_gradient(1 / jnp.maximum(jnp.abs(slope) + jnp.exp(height), 1e-30))
    if key is None:
        places, weights = (leading(a) for a in np.polynomial.legendre.leggauss(_POINTS))
        places, weights = (places + 1) / 2, weights / 2
    else:
        shift = jax.random.uniform(key, shape, minval=1e-4, maxval=1 - 1e-4)
        places, weights = (leading(np.arange(_POINTS)) + shift) / _POINTS, jnp.array(1 / _POINTS)

    def side(sign: int, length: jax.Array) -> tuple[jax.Array, jax.Array]:
        end = 1 / (1 + reach / length)
        u = end * places
        values = center + sign * reach * u / (1 - u)
        log_mass = distribution.log_prob(values) + jnp.log(weights * end * reach / (1 - u) ** 2)
        return jnp.where(length > 0, values, center), jnp.where(length > 0, log_mass, -jnp.inf)

    below, above = side(-1, center - low), side(1, high - center)
    return jnp.concatenate([below[0], above[0]]), jnp.concatenate([below[1], above[1]])


def _values(distribution: Any) -> jax.Array:
    if hasattr(distribution, "levels"):
        return distribution.levels
    if not distribution.has_enumerate_support:
        raise ValueError(
            f"Cannot sum over the endless values of {type(distribution).__name__}. Use a model of "
            "continuous or ordinal ratings, such as GaussianMF or OrdinalMF."
        )
    return distribution.enumerate_support(expand=False)


def _center(distribution: Any) -> jax.Array:
    """A value where the density is high."""
    try:
        mean = distribution.mean
    except NotImplementedError:
        return jnp.median(distribution.sample(jax.random.key(0), (15,)), axis=0)
    return jnp.where(jnp.isfinite(mean), mean, getattr(distribution, "loc", 0.0))
