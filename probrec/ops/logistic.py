"""The standard logistic distribution's intervals, and its form as a mixture of normals."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

cdf = jax.nn.sigmoid


def log_mass(low: Any, high: Any) -> jax.Array:
    """log (sigmoid(high) - sigmoid(low)), as a product that keeps the tails."""
    return jnp.log(-jnp.expm1(low - high)) + jax.nn.log_sigmoid(high) + jax.nn.log_sigmoid(-low)


def truncated(low: Any, high: Any, uniform: jax.Array) -> jax.Array:
    """Standard logistic values within intervals, by inverting the distribution function."""
    inside = log_mass(low, high)
    below = jnp.logaddexp(jax.nn.log_sigmoid(low), jnp.log(uniform) + inside)
    above = jnp.logaddexp(jax.nn.log_sigmoid(-high), jnp.log1p(-uniform) + inside)
    return jnp.clip(below - above, low, high)


def _mixture() -> tuple[np.ndarray, np.ndarray]:
    """A logistic value is a normal one times twice a Kolmogorov one (Stefanski, 1991).

    Returns the precisions, and the logs of weight over standard deviation, of the trapezoid rule
    in the log scale. With these nodes the density is right to 1 part in 10,000 out to 15.
    """
    scales, k = np.exp(np.arange(-0.4, 2, 0.18)), np.arange(1, 40)[:, None]
    weights = ((-1.0) ** (k - 1) * (k * scales) ** 2 * np.exp(-((k * scales) ** 2) / 2)).sum(0)
    return scales**-2.0, np.log(weights / scales)


def precision(z: jax.Array, uniform: jax.Array) -> jax.Array:
    """A draw of the precision of the normal component that gave each logistic value `z`."""
    precisions, log_heights = _mixture()
    heights = jnp.exp(log_heights - (precisions - precisions[-1]) * z[..., None] ** 2 / 2)
    below = heights @ np.triu(np.ones((len(precisions),) * 2))
    chosen = (below[..., :-1] < uniform[..., None] * below[..., -1:]).sum(-1)
    return jnp.asarray(precisions, float)[chosen]
