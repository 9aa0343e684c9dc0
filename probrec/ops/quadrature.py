"""Any scalar distribution as a few weighted points, to integrate over it with `log_prob` alone."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution

Bound = float | jax.Array
Point = Callable[[jax.Array], tuple[jax.Array, jax.Array]]
"""From a point's number to its value and its log probability."""

_POINTS = 24
"""On each side of the center. A smooth density's integral is then right to single precision."""


def is_discrete(distribution: Distribution) -> bool:
    """Whether `log_prob` is of a probability, and not of a density."""
    return distribution.has_enumerate_support or distribution.support.is_discrete


def points(
    distribution: Distribution, low: Bound, high: Bound, key: jax.Array | None = None
) -> tuple[jax.Array, jax.Array]:
    """(points, ...) values and their log probabilities, which sum to that of the interval.

    With a `key` the points are shifted at random, so that values can be drawn from among them.
    """
    count, point = _rule(distribution, low, high, key)
    return jax.vmap(point)(jnp.arange(count))


def sample(
    distribution: Distribution,
    low: jax.Array,
    tilt: Callable[[jax.Array], jax.Array],
    key: jax.Array,
) -> jax.Array:
    """A value above each `low`, from the density times exp(tilt(value))."""
    first, second = jax.random.split(key)
    values, log_probs = points(distribution, low, jnp.inf, first)
    log_probs += tilt(values)
    below = jnp.exp(log_probs - log_probs.max(0)).cumsum(0)
    picked = (below < below[-1] * (1 - jax.random.uniform(second, low.shape))).sum(0)
    return jnp.take_along_axis(values, picked[None], axis=0)[0]


def expect(distribution: Distribution, function: Callable[[jax.Array], jax.Array]) -> jax.Array:
    """The expectation of a function. Summing a point at a time makes its gradient far quicker."""
    count, point = _rule(distribution, -jnp.inf, jnp.inf, None)

    def terms(number: jax.Array) -> tuple[jax.Array, jax.Array]:
        value, log_prob = point(number)
        return jnp.exp(log_prob) * function(value), jnp.exp(log_prob)

    @jax.checkpoint
    def add(sums: tuple[jax.Array, ...], number: jax.Array) -> tuple[tuple[jax.Array, ...], None]:
        return jax.tree.map(jnp.add, sums, terms(number)), None

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(terms, 0))
    (total, probability), _ = jax.lax.scan(add, zeros, jnp.arange(count))
    return total / probability


def _rule(
    distribution: Distribution, low: Bound, high: Bound, key: jax.Array | None
) -> tuple[int, Point]:
    """The number of points, and the function that gives each.

    A continuous distribution gets a Gauss-Legendre rule on each side of its mean, or of the
    interval's nearer end. A distance d from there is mapped to u = d / (d + reach), in [0, 1), so
    that d = reach u / (1 - u) has the derivative reach / (1 - u)^2. `reach` is the distance over
    which the density falls: 1 / density at a peak, and 1 / |slope of its log| in a tail. One rule
    then serves light and heavy tails, however far out. A discrete one gives all its values.
    """
    shape = jnp.broadcast_shapes(distribution.batch_shape, jnp.shape(low), jnp.shape(high))
    if is_discrete(distribution):
        values = jnp.ravel(_values(distribution))

        def atom(number: jax.Array) -> tuple[jax.Array, jax.Array]:
            value = jnp.broadcast_to(values[number], shape)
            inside = (low < value) & (value <= high)
            return value, jnp.where(inside, distribution.log_prob(value), -jnp.inf)

        return len(values), atom

    support = distribution.support
    low = jnp.maximum(low, getattr(support, "lower_bound", -jnp.inf))
    high = jnp.maximum(jnp.minimum(high, getattr(support, "upper_bound", jnp.inf)), low)
    center = jnp.broadcast_to(jnp.clip(_center(distribution), low, high), shape)
    height, slope = jax.jvp(distribution.log_prob, (center,), (jnp.ones_like(center),))
    reach = jax.lax.stop_gradient(1 / jnp.maximum(jnp.abs(slope) + jnp.exp(height), 1e-30))
    below, above = (1 / (1 + reach / length) for length in (center - low, high - center))
    roots, weights = np.polynomial.legendre.leggauss(_POINTS)
    places, widths, shift = jnp.array((roots + 1) / 2), jnp.array(weights / 2), jnp.zeros(())
    if key is not None:
        places, widths = jnp.arange(_POINTS) / _POINTS, jnp.full(_POINTS, 1 / _POINTS)
        shift = jax.random.uniform(key, shape, minval=1e-4, maxval=1 - 1e-4) / _POINTS

    def point(number: jax.Array) -> tuple[jax.Array, jax.Array]:
        side, place = divmod(number, _POINTS)
        end = jnp.where(side, above, below)
        u = end * (places[place] + shift)
        value = center + (2 * side - 1) * reach * u / (1 - u)
        width = widths[place] * end * reach / (1 - u) ** 2
        return value, jnp.where(end > 0, distribution.log_prob(value) + jnp.log(width), -jnp.inf)

    return 2 * _POINTS, point


def _values(distribution: Distribution) -> jax.Array:
    if not distribution.has_enumerate_support:
        raise ValueError(
            f"Cannot sum over the endless values of {type(distribution).__name__}. Use a model of "
            "continuous or ordinal ratings, such as GaussianMF or OrdinalMF."
        )
    return distribution.enumerate_support(expand=False)


def _center(distribution: Distribution) -> jax.Array:
    """A value where the density is high."""
    try:
        mean = distribution.mean
    except NotImplementedError:
        return jnp.median(distribution.sample(jax.random.key(0), (15,)), axis=0)
    return jnp.where(jnp.isfinite(mean), mean, getattr(distribution, "loc", 0.0))
