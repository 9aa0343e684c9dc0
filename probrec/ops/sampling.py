"""Conjugate draws that compile quickly."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_TRIES = 8


def random_key(seed: int, *stream: int) -> jax.Array:
    """The key of a numbered stream of a seed of any size."""
    words = np.random.SeedSequence(seed, spawn_key=stream).generate_state(2)
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def gamma(key: jax.Array, shape: Any, rate: Any) -> jax.Array:
    """Draws from Gamma(shape, rate), for shapes of 1 or more.

    Marsaglia and Tsang's rejection sampler with a fixed number of tries, each of which succeeds
    over 95% of the time. `jax.random.gamma` takes seconds to compile at each call site.
    """
    shape, rate = jnp.broadcast_arrays(jnp.asarray(shape, float), jnp.asarray(rate, float))
    normal, other = jax.random.normal(key, (2, _TRIES, *shape.shape))
    mode = shape - 1 / 3
    step = normal * jax.lax.rsqrt(9 * mode)
    # 3 log(1 + s) - ((1 + s)^3 - 1), arranged to survive float32 at large shapes.
    gap = 3 * (jnp.log1p(step) - step) - step**2 * (3 + step)
    gap = jnp.where(jnp.abs(step) < 0.02, -(step**2) * (4.5 + step**2 * (0.75 - 0.6 * step)), gap)
    uniform = jax.scipy.special.ndtr(other)
    accepted = (step > -1) & (jnp.log(uniform) < normal**2 / 2 + mode * gap)
    chosen = jnp.take_along_axis(jnp.where(accepted, step, 0), accepted.argmax(0)[None], 0)[0]
    return mode * (1 + chosen) ** 3 / rate


def wishart_root(key: jax.Array, freedom: Any, inverse_scale: jax.Array) -> jax.Array:
    """`R`, (D, D), such that `R R'` is Wishart(freedom, scale), by Bartlett's decomposition."""
    size = len(inverse_scale)
    below, along = jax.random.split(key)
    diagonal = jnp.sqrt(gamma(along, (freedom - jnp.arange(size)) / 2, 0.5))
    bartlett = jnp.tril(jax.random.normal(below, (size, size)), -1) + jnp.diag(diagonal)
    lower = jnp.linalg.cholesky(inverse_scale)
    return jax.scipy.linalg.solve_triangular(lower.T, bartlett, lower=False)
