"""A difference of log gamma functions that stays accurate in single precision."""

import math

import jax
import jax.numpy as jnp

_SERIES_FROM = 4.0
"""From here on, three terms of Stirling's series are right to 4e-8."""


def log_gamma_ratio(a: jax.Array, n: jax.Array) -> jax.Array:
    """log(Gamma(a + n) / (Gamma(a) a^n)), which tends to 0 as a grows.

    At a = 2,000 each log gamma is over 13,000 and is rounded to 0.001. Summed over many users, that
    error would outweigh the data. With Stirling's formula, the large terms cancel analytically.
    """
    return (a + n - 0.5) * jnp.log1p(n / a) - n + _remainder(a + n) - _remainder(a)


def _remainder(x: jax.Array) -> jax.Array:
    """What Stirling's formula lacks of log Gamma(x)."""
    stirling = (x - 0.5) * jnp.log(x) - x + math.log(2 * math.pi) / 2
    series = (1 / 12 - (1 / 360 - 1 / 1260 / x**2) / x**2) / x
    return jnp.where(x < _SERIES_FROM, jax.lax.lgamma(x) - stirling, series)
