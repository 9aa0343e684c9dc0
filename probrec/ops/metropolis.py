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

LOG_SCALE_WIDTH = 6.0
"""A slice step's width in the log of a scale. It covers even a half-normal prior."""

SLICE_DEVIATES = 3
"""A slice step takes one each for its level, its interval and its proposal."""

_MOST_PROBES = 28
"""So many find the ends of a slice that is a hundred thousandth of its interval."""

_END_SHARE = 0.0501
"""Each end of a slice is found to this share of its width. Then 97% of proposals are in it.
Bisection's lengths are often in a ratio of exactly 20, where rounding must not decide."""

_JITTER = 0.15
"""In widths of a slice. A mirrored value then has a correlation of about -0.7 with the last one,
and its distance from the middle still mixes within a few steps."""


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
    """An overrelaxed slice step (Neal, 2003) in one number, or in each of some independent ones.

    The slice is where the density is above a random level. Bisection narrows a random interval
    around `value` to its ends. The value is mirrored in that interval, with some noise, and stays
    as it was if that leaves the slice. From anywhere in the last interval the search would have
    gone the same way, so the step is reversible for any density.

    Where other sites hold this one still, it moves nearly twice as far as an independent draw.

    Args:
        addends: gives those of the log density or, for several numbers, each one's log density.
        width: the interval's, which must not depend on `value`. Each doubling costs one more probe.
        noise: (SLICE_DEVIATES, *value.shape) standard normal values.
    """
    uniform = standard_normal.cdf(noise[:2])
    start, level, first = addends(value), jnp.log(uniform[0]), value - width * uniform[1]

    def packed(arrays: tuple[jax.Array, ...]) -> PyTree:
        """Single numbers as one array, which compiles as one kernel."""
        return arrays if value.ndim else jnp.stack(arrays)

    def attempt(state: PyTree) -> PyTree:
        # `least` and `most` are the outermost probes within the slice. Until one is, they cross.
        (low, high, least, most, _, _), count = state
        below, above = least - low, high - most
        is_found = (jnp.maximum(below, above) <= _END_SHARE * (most - least)) | (
            count >= _MOST_PROBES
        )
        # The two gaps are equal but for rounding, or else one is at least twice the other.
        probe = jnp.where(below > 1.5 * above, low + least, most + high) / 2
        probe = jnp.where(least > most, (low + high) / 2, probe)
        mirrored = low + (high - value) + _JITTER * (high - low) * noise[2]
        folded = 2 * jnp.clip(mirrored, low, high) - mirrored
        point = jnp.where(is_found, folded, probe)

        gain = jax.tree.map(jnp.subtract, addends(point), start)
        is_inside = (gain if value.ndim else total(gain)) > level
        shrinks, grows = ~is_found & ~is_inside, ~is_found & is_inside
        new = (
            jnp.where(shrinks & (point < value), jnp.maximum(low, point), low),
            jnp.where(shrinks & (point > value), jnp.minimum(high, point), high),
            jnp.where(grows, jnp.minimum(least, point), least),
            jnp.where(grows, jnp.maximum(most, point), most),
            jnp.where(is_inside & (low <= point) & (point <= high), point, value),
            1.0 - is_found,
        )
        return packed(new), count + 1

    last = first + width
    state: PyTree = packed((first, last, last, first, value, jnp.ones_like(value))), 0
    return jax.lax.while_loop(lambda state: state[0][-1].any(), attempt, state)[0][-2]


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
