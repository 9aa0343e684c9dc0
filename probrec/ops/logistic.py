"""The standard logistic distribution's intervals, and its form as a mixture of normals."""

import jax
import jax.numpy as jnp
import numpy as np

cdf = jax.nn.sigmoid


def log_mass(low: jax.Array, high: jax.Array) -> jax.Array:
    """The log probability of an interval, log (F(high) - F(low)) for the sigmoid F.

    The difference is (1 - exp(low - high)) F(high) F(-low), which keeps its digits in the tails.
    """
    return jnp.log(-jnp.expm1(low - high)) + jax.nn.log_sigmoid(high) + jax.nn.log_sigmoid(-low)


def truncated(low: jax.Array, high: jax.Array, uniform: jax.Array) -> jax.Array:
    """Standard logistic values within intervals, by inverting the distribution function.

    The value is log p - log (1 - p), where p = F(low) + u m for an interval of probability m.
    Writing 1 - p as F(-high) + (1 - u) m avoids any subtraction.
    """
    inside = log_mass(low, high)
    below = jnp.logaddexp(jax.nn.log_sigmoid(low), jnp.log(uniform) + inside)
    above = jnp.logaddexp(jax.nn.log_sigmoid(-high), jnp.log1p(-uniform) + inside)
    return jnp.clip(below - above, low, high)


def _mixture() -> tuple[np.ndarray, np.ndarray]:
    """A logistic value is a normal one times twice a Kolmogorov one (Stefanski, 1991).

    The log of that scale s has, up to a constant, the density
    sum_k (-1)^(k-1) (k s)^2 exp(-(k s)^2 / 2). The trapezoid rule turns that into a finite
    mixture, whose density with these nodes is right to 1 part in 10,000 out to 15.
    Returns each component's precision and log(weight / s).
    """
    scales, k = np.exp(np.arange(-0.4, 2, 0.18)), np.arange(1, 40)[:, None]
    weights = ((-1.0) ** (k - 1) * (k * scales) ** 2 * np.exp(-((k * scales) ** 2) / 2)).sum(0)
    return scales**-2.0, np.log(weights / scales)


def precision(z: jax.Array, uniform: jax.Array) -> jax.Array:
    """A draw of the precision of the normal component that gave each logistic value `z`."""
    precisions, log_heights = _mixture()
    # Each component's density at z, over that of the widest so that they do not all underflow.
    heights = jnp.exp(log_heights - (precisions - precisions[-1]) * z[..., None] ** 2 / 2)
    below = heights @ np.triu(np.ones((len(precisions),) * 2))  # cumulative sums
    chosen = (below[..., :-1] < uniform[..., None] * below[..., -1:]).sum(-1)
    return jnp.asarray(precisions, float)[chosen]
