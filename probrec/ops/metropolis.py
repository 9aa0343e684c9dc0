"""Metropolis steps, for sites that have no closed form."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from probrec.ops import standard_normal
from probrec.ops.backend import once

Density = Callable[[jax.Array], tuple[Any, Any]]
"""From values (rows, D): the log density as a pytree of addends, and a guess at its curvature."""

_LONGEST = 0.5
"""The most that the gradient may move a value. Far from the mode, curvature is a poor guide."""


class _Point(NamedTuple):
    addends: Any
    mean: jax.Array  # of a proposal from here
    precision: jax.Array


def noise_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    """That of the standard normal values which `langevin` needs."""
    return shape[0], shape[1] + 2


def total(addends: Any) -> Any:
    """The sum of a pytree's values."""
    return sum(jnp.sum(a) for a in jax.tree.leaves(addends))


def walk(addends: Callable[[Any], Any], value: Any, curvature: Any, noise: jax.Array) -> jax.Array:
    """A random-walk step of one number, from three standard normal values. It compiles quickly.

    The log density is the sum of `addends`. `curvature` guesses at it, whatever the value.
    """
    proposed = value + 2 * noise[0] * jnp.exp(noise[1]) * jax.lax.rsqrt(curvature)
    gain = total(jax.tree.map(jnp.subtract, addends(proposed), addends(value)))
    return once(jnp.where(jnp.log(standard_normal.cdf(noise[2])) < gain, proposed, value))


def langevin(
    density: Density,
    values: jax.Array,
    noise: jax.Array | None,
    by_row: Callable[[Any], jax.Array] = total,
) -> tuple[jax.Array, Any]:
    """A draw that leaves `density` invariant or, with no `noise`, a step toward its mode.

    Rows are independent, and are accepted one by one. The step's length is random, so the guess at
    the curvature need only be of the right order. Addends are subtracted before `by_row` sums
    them, which keeps the test exact in single precision. Those at `values` are returned too.
    """
    luck = None if noise is None else once(standard_normal.cdf(noise[:, :2]))
    length = 0.5 if luck is None else 0.05 + luck[:, :1] ** 2

    def at(values: jax.Array) -> _Point:
        def summed(values: jax.Array) -> tuple[jax.Array, Any]:
            addends, curvature = density(values)
            return total(addends), (addends, curvature)

        gradient, (addends, curvature) = jax.grad(summed, has_aux=True)(values)
        precision = jnp.broadcast_to(curvature / length / 2, values.shape)
        drift = jnp.clip(gradient / precision / 2, -_LONGEST, _LONGEST)
        return _Point(addends, values + drift, precision)

    def visit(place: jax.Array, turn: jax.Array) -> tuple[jax.Array, Any]:
        point = at(place)
        jump = 0 if noise is None else noise[:, 2:] * jax.lax.rsqrt(point.precision)
        return jnp.where(turn == 0, point.mean + jump, values + (place - values) / 8), (
            place,
            point,
        )

    # The start, a proposal and, toward a mode, a shorter one. As a loop they compile once.
    _, (places, points) = jax.lax.scan(visit, values, jnp.arange(3 if luck is None else 2))

    def gain(turn: int) -> jax.Array:
        return by_row(jax.tree.map(lambda a: a[turn] - a[0], points.addends)).reshape(-1, 1)

    before = jax.tree.map(lambda a: a[0], points.addends)
    if luck is None:
        shorter = jnp.where(gain(2) > 0, places[2], values)
        return jnp.where(gain(1) > jnp.fmax(gain(2), 0), places[1], shorter), before
    squares = points.precision * (places[::-1] - points.mean) ** 2
    forth, back = (jnp.log(points.precision) - squares).sum(2, keepdims=True) / 2
    return jnp.where(jnp.log(luck[:, 1:]) < gain(1) + back - forth, places[1], values), before
