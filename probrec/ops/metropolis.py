"""Metropolis and slice steps, for sites that have no closed form."""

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

WIDTH = 10.0
"""In guessed standard deviations, a slice step's width: enough if the guess is half too small."""

LOG_SCALE_WIDTH = 3.0
"""A slice step's width in the log of a scale. It covers most of even a half-normal prior."""

SLICE_DEVIATES = 24
"""A slice step takes two, and one for each point. So many shrink its interval ten thousandfold."""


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


def slice_step(
    addends: Callable[[jax.Array], PyTree],
    value: jax.Array,
    width: float | jax.Array,
    noise: jax.Array,
) -> jax.Array:
    """A slice sampler's step (Neal, 2003) in one number, or in each of some independent ones.

    Points are drawn from an interval around `value`, which shrinks until one is above a random
    level. If it covers the distribution, the result is nearly independent of `value`.

    Args:
        addends: gives those of the log density or, for several numbers, each one's log density.
        width: the interval's, which must not depend on `value`. Each doubling costs one more point.
        noise: (2 + points, *value.shape) standard normal values. If so many points all fail, the
            value stays as it was.
    """
    uniform = standard_normal.cdf(noise)
    start, level, low = addends(value), jnp.log(uniform[0]), value - width * uniform[1]

    def is_open(state: tuple[jax.Array, ...]) -> jax.Array:
        return ~state[-1].all() & (state[-2] < len(noise))

    def attempt(state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        found, low, high, count, is_done = state
        point = low + (high - low) * uniform[count]
        gain = jax.tree.map(jnp.subtract, addends(point), start)
        is_inside = (gain if value.ndim else total(gain)) > level
        low, high = jnp.where(point < value, point, low), jnp.where(point < value, high, point)
        found = jnp.where(is_inside & ~is_done, point, found)
        return found, low, high, count + 1, is_done | is_inside

    state: PyTree = value, low, low + width, jnp.full((), 2, int), jnp.zeros(value.shape, bool)
    return jax.lax.while_loop(is_open, attempt, state)[0]


def slice_steps(
    addends: Callable[[jax.Array], PyTree], widths: jax.Array, noise: jax.Array
) -> jax.Array:
    """(D,) a vector after a `slice_step` from 0 in each coordinate. `noise` has a row for each."""

    def step(index: int, values: jax.Array) -> jax.Array:
        along = jnp.arange(len(widths)) == index
        moved = slice_step(
            lambda x: addends(values + along * x), jnp.zeros(()), widths[index], noise[index]
        )
        return values + along * moved

    return jax.lax.fori_loop(0, len(widths), step, jnp.zeros(len(widths)))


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
