"""Metropolis steps, for sites that have no closed form."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from probrec.ops import standard_normal
from probrec.ops.backend import once
from probrec.ops.frozen import PyTree

Density = Callable[[jax.Array], tuple[PyTree, jax.Array]]
"""From values (rows, D): the log density as a pytree of addends, and a guess at its curvature."""

_LONGEST = 0.5
"""The most that the gradient may move a value. Far from the mode, curvature is a poor guide."""


class _Point(NamedTuple):
    """The log density's addends at some values, and the normal proposal from there."""

    addends: PyTree
    mean: jax.Array
    precision: jax.Array


def noise_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    """The shape of `langevin`'s noise. Each row's step length and acceptance take two values."""
    return shape[0], shape[1] + 2


def total(addends: PyTree) -> jax.Array:
    """The sum of a pytree's values."""
    return jnp.asarray(sum(jnp.sum(a) for a in jax.tree.leaves(addends)))


def walk(
    addends: Callable[[jax.Array], PyTree],
    value: jax.Array,
    curvature: float | jax.Array,
    noise: jax.Array,
) -> jax.Array:
    """A random-walk Metropolis step of one number, from three standard normal values.

    The log density is the sum of `addends`. `curvature` is a guess at minus its second derivative,
    and must not depend on `value`. The step's scale is 2 standard deviations, near the optimal 2.4,
    times a log-normal factor that makes up for a poor guess.
    """
    proposed = value + 2 * noise[0] * jnp.exp(noise[1]) * jax.lax.rsqrt(curvature)
    log_ratio = total(jax.tree.map(jnp.subtract, addends(proposed), addends(value)))
    return once(jnp.where(jnp.log(standard_normal.cdf(noise[2])) < log_ratio, proposed, value))


def langevin(
    density: Density,
    values: jax.Array,
    noise: jax.Array | None,
    by_row: Callable[[PyTree], jax.Array] = total,
) -> tuple[jax.Array, PyTree]:
    """A Metropolis-adjusted Langevin step or, with no `noise`, a damped Newton step.

        proposal ~ Normal(value + length gradient / curvature, 2 length / curvature)

    The length is random, from 0.05 to 1.05, so the guess at the curvature need only be of the right
    order. Rows are independent, and are accepted one by one. Addends are subtracted before `by_row`
    sums them, which keeps the test exact in single precision. Those at `values` are returned too.
    """
    uniform = None if noise is None else once(standard_normal.cdf(noise[:, :2]))
    length = 0.5 if uniform is None else 0.05 + uniform[:, :1] ** 2

    def summed(values: jax.Array) -> tuple[jax.Array, tuple[PyTree, jax.Array]]:
        addends, curvature = density(values)
        return total(addends), (addends, curvature)

    def visit(place: jax.Array, turn: jax.Array) -> tuple[jax.Array, tuple[jax.Array, _Point]]:
        gradient, (addends, curvature) = jax.grad(summed, has_aux=True)(place)
        precision = jnp.broadcast_to(curvature / length / 2, place.shape)
        mean = place + jnp.clip(gradient / precision / 2, -_LONGEST, _LONGEST)
        jump = 0 if noise is None else noise[:, 2:] * jax.lax.rsqrt(precision)
        following = jnp.where(turn == 0, mean + jump, values + (place - values) / 8)
        return following, (place, _Point(addends, mean, precision))

    # The start, a proposal and, toward a mode, an eighth of that step. As a loop they compile once.
    turns = jnp.arange(3 if uniform is None else 2)
    visited: tuple[jax.Array, _Point] = jax.lax.scan(visit, values, turns)[1]
    places, points = visited

    def gain(turn: int) -> jax.Array:
        return by_row(jax.tree.map(lambda a: a[turn] - a[0], points.addends)).reshape(-1, 1)

    before = jax.tree.map(lambda a: a[0], points.addends)
    if uniform is None:
        shorter = jnp.where(gain(2) > 0, places[2], values)
        return jnp.where(gain(1) > jnp.fmax(gain(2), 0), places[1], shorter), before
    # The log densities of proposing each of the two places from the other.
    squares = points.precision * (places[::-1] - points.mean) ** 2
    forward, reverse = (jnp.log(points.precision) - squares).sum(2, keepdims=True) / 2
    accepted = jnp.log(uniform[:, 1:]) < gain(1) + reverse - forward
    return jnp.where(accepted, places[1], values), before
