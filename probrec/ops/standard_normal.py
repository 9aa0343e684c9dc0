"""The standard normal distribution's tails and intervals, quickly and in single precision.

Far in the tail Phi(z) is about phi(z) / |z|, and phi falls at the rate |z|. So at z = -T f, with
f > 1, an interval of width w acts as one of width w f at -T, and

    log Phi(z) = log (Phi(-T) / f) - T^2 (f^2 - 1) / 2.

Below, `near` is z, or -T in the tail, and `far` is 1, or f in the tail.
"""

import math

import jax
import jax.numpy as jnp

from probrec.ops.backend import once

_TAIL = 10.0
"""T. Below -T the distribution function nears underflow, and its asymptote takes over."""

_LONG = 2**10
"""The fewest values for which a formula is cut into stages. See `_staged`."""


def _staged(*arrays: jax.Array) -> tuple[jax.Array, ...]:
    """Ends a stage of a long formula. As one kernel it is not vectorised, and is 8 times slower."""
    return once(arrays) if arrays[0].size >= _LONG else arrays


def cdf(z: jax.Array) -> jax.Array:
    """Phi(z)."""
    return jax.lax.erfc(z * -math.sqrt(0.5)) / 2


def _near(high: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`high` raised to the start of the tail, and how many times as far out it was."""
    near = high > -_TAIL
    return jnp.where(near, high, -_TAIL), jnp.where(near, 1.0, high / -_TAIL)


def _log_far(probability: jax.Array, far: jax.Array) -> jax.Array:
    return jnp.log(probability / far) - _TAIL**2 / 2 * (far**2 - 1)


def log_cdf(z: jax.Array) -> jax.Array:
    """log Phi(z), at a fraction of the cost of `log_ndtr`."""
    near, far = _near(z)
    return _log_far(cdf(near), far)


def _lower_half(low: jax.Array, high: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The interval, mirrored if most of it is above 0, where Phi has few digits; and the sign."""
    above = low + high > 0
    return jnp.where(above, -high, low), jnp.where(above, -low, high), jnp.where(above, -1, 1)


@jax.custom_jvp
def log_mass(low: jax.Array, high: jax.Array) -> jax.Array:
    """The log probability of an interval, log (Phi(high) - Phi(low))."""
    low, high, _ = _lower_half(low, high)
    near, far = _near(high)
    near, start = _staged(near, jnp.where(far > 1, near - (high - low) * far, low))
    (probability,) = _staged(cdf(near) - cdf(start))
    return _log_far(jnp.maximum(probability, 1e-30), far)


@log_mass.defjvp
def _log_mass_jvp(
    ends: tuple[jax.Array, jax.Array], tangents: tuple[jax.Array, jax.Array]
) -> tuple[jax.Array, jax.Array]:
    """Each end's derivative is its density over the probability, and so 0 at an infinite end."""
    total = log_mass(*ends)
    low, high = (jnp.exp(-(end**2) / 2 - total) / math.sqrt(2 * math.pi) for end in ends)
    return total, high * tangents[1] - low * tangents[0]


def truncated(low: jax.Array, high: jax.Array, uniform: jax.Array) -> jax.Array:
    """Standard normal values within intervals, by inverting the distribution function."""
    low, high, sign = _lower_half(low, high)
    near, far = _near(high)
    near, start = _staged(near, jnp.where(far > 1, near - (high - low) * far, low))
    below = cdf(start)
    (level,) = _staged(jnp.clip(below + uniform * (cdf(near) - below), 1e-37, 1 - 1e-7))
    (z,) = _staged(jax.scipy.special.ndtri(level))
    return sign * jnp.clip(jnp.where(far > 1, high + (z - near) / far, z), low, high)
