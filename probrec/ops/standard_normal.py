"""The standard normal distribution's tails and intervals, quickly and in single precision."""

import math
from typing import Any

import jax
import jax.numpy as jnp

_TAIL = 10.0
"""Below minus this the distribution function nears underflow, and its asymptote takes over."""


def cdf(z: Any) -> jax.Array:
    """Phi(z)."""
    return jax.lax.erfc(z * -math.sqrt(0.5)) / 2


def _near(high: Any) -> tuple[jax.Array, jax.Array]:
    """`high` raised to the start of the tail, and how many times as far out it was."""
    near = high > -_TAIL
    return jnp.where(near, high, -_TAIL), jnp.where(near, 1.0, high / -_TAIL)


def _log_far(mass: jax.Array, far: jax.Array) -> jax.Array:
    return jnp.log(mass / far) - _TAIL**2 / 2 * (far**2 - 1)


def log_cdf(z: Any) -> jax.Array:
    """log Phi(z), at a fraction of the cost of `log_ndtr`."""
    near, far = _near(z)
    return _log_far(cdf(near), far)


def _lower_half(low: Any, high: Any) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The interval, mirrored if most of it is above 0, where Phi has few digits; and the sign."""
    above = low + high > 0
    return jnp.where(above, -high, low), jnp.where(above, -low, high), jnp.where(above, -1, 1)


@jax.custom_jvp
def log_mass(low: Any, high: Any) -> jax.Array:
    """log (Phi(high) - Phi(low))."""
    low, high, _ = _lower_half(low, high)
    near, far = _near(high)
    mass = cdf(near) - cdf(jnp.where(far > 1, near - (high - low) * far, low))
    return _log_far(jnp.maximum(mass, 1e-30), far)


@log_mass.defjvp
def _log_mass_change(ends: Any, changes: Any) -> tuple[jax.Array, jax.Array]:
    total = log_mass(*ends)
    low, high = (jnp.exp(-(end**2) / 2 - total) / math.sqrt(2 * math.pi) for end in ends)
    return total, high * changes[1] - low * changes[0]


def truncated(low: Any, high: Any, uniform: jax.Array) -> jax.Array:
    """Standard normal values within intervals, by inverting the distribution function."""
    low, high, sign = _lower_half(low, high)
    near, far = _near(high)
    below = cdf(jnp.where(far > 1, near - (high - low) * far, low))
    chance = jnp.clip(below + uniform * (cdf(near) - below), 1e-37, 1 - 1e-7)
    z = jax.scipy.special.ndtri(chance)
    return sign * jnp.clip(jnp.where(far > 1, high + (z - near) / far, z), low, high)
