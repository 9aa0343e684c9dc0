"""Random keys, and conjugate draws that compile quickly."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from probrec.ops.backend import once

Key = jax.Array
"""A JAX random key."""

_TRIES = 8
_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)


def random_key(seed: int, *stream: int) -> jax.Array:
    """The key of a numbered stream of a seed of any size."""
    words: Any = np.random.SeedSequence(seed, spawn_key=stream).generate_state(2)
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def _hashed(key: jax.Array, count: int) -> tuple[jax.Array, jax.Array]:
    """Threefry (Salmon and others, 2011) of the first counters: the words that JAX would give.

    On a CPU its own is a loop of kernels. This is one, which runs and compiles far more quickly.
    """
    first, second = jax.random.key_data(key)[:2]
    words = first, second, first ^ second ^ np.uint32(0x1BD11BDA)
    x, y = first, second + jnp.arange(count, dtype=np.uint32)
    for turn in range(1, 6):
        for bits in _ROTATIONS[1 - turn % 2]:
            x += y
            y = (y << bits | y >> (32 - bits)) ^ x
        x, y = x + words[turn % 3], y + words[(turn + 1) % 3] + turn
    return x, y


def split(key: Any, count: int) -> Any:
    """So many keys or, for a step toward the mode, as many Nones."""
    if key is None:
        return [None] * count
    return jax.random.wrap_key_data(once(jnp.stack(_hashed(key, count), 1)), impl="threefry2x32")


def uniform(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Uniform values strictly between 0 and 1."""
    x, y = _hashed(key, _size(shape))
    return once((((x ^ y) >> 9).astype(np.int32).astype(float) + 0.5) * 2.0**-23).reshape(shape)


def normal(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Standard normal values."""
    return once(2**0.5 * jax.lax.erf_inv(2 * uniform(key, shape) - 1))


def variates(
    key: jax.Array, shapes: Sequence[tuple[int, ...]], gamma: Sequence[Any]
) -> tuple[list[jax.Array], list[jax.Array]]:
    """Standard normal arrays of the given shapes, and Gamma(a, 1) arrays for each `a` >= 1.

    All come from one call of the generator, since each call is compiled apart.
    """
    if not (shapes or gamma):
        return [], []
    joined = jnp.concatenate([jnp.zeros(0), *map(jnp.ravel, map(jnp.asarray, gamma))])
    shapes = [*shapes, (2, _TRIES, len(joined))]
    *normals, tries = _cut(normal(key, (sum(map(_size, shapes)),)), shapes)
    return normals, _cut(once(_gamma(joined, *tries)), [jnp.shape(a) for a in gamma])


def _size(shape: tuple[int, ...]) -> int:
    return int(np.prod(shape))


def _cut(flat: jax.Array, shapes: Sequence[tuple[int, ...]]) -> list[jax.Array]:
    parts = jnp.split(flat, np.cumsum([_size(shape) for shape in shapes], dtype=int))
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=False)]


def _gamma(shape: jax.Array, normal: jax.Array, other: jax.Array) -> jax.Array:
    """Marsaglia and Tsang's rejection sampler, on (tries, n) standard normal values.

    Each try succeeds over 95% of the time. `jax.random.gamma` takes seconds to compile.
    """
    mode = shape - 1 / 3
    step = normal * jax.lax.rsqrt(9 * mode)
    # 3 log(1 + s) - ((1 + s)^3 - 1), arranged to survive float32 at large shapes.
    gap = 3 * (jnp.log1p(step) - step) - step**2 * (3 + step)
    gap = jnp.where(jnp.abs(step) < 0.02, -(step**2) * (4.5 + step**2 * (0.75 - 0.6 * step)), gap)
    luck = jax.lax.erf(other / 2**0.5) / 2 + 0.5
    steps = once(jnp.where((step > -1) & (jnp.log(luck) < normal**2 / 2 + mode * gap), step, 0))
    chosen = functools.reduce(lambda first, later: jnp.where(first == 0, later, first), steps)
    return mode * (1 + chosen) ** 3


def wishart_shapes(freedom: Any, size: int) -> jax.Array:
    """(D,) the shapes of the gamma draws that `wishart_root` needs."""
    return (freedom - jnp.arange(size)) / 2


def wishart_root(
    inverse_scale: jax.Array, normal: jax.Array, gamma: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """`R` and its inverse, (D, D), such that `R R'` is Wishart, by Bartlett's decomposition."""
    bartlett = jnp.tril(normal, -1) + jnp.diag(jnp.sqrt(2 * gamma))
    upper, solve = jnp.linalg.cholesky(inverse_scale).T, jax.scipy.linalg.solve_triangular
    return solve(upper, bartlett, lower=False), solve(bartlett, upper, lower=True)


def cell_uniforms(row: np.ndarray, column: Any, width: int, seed: int) -> np.ndarray:
    """A uniform number for each cell, whatever the others and their order: SplitMix64's hash."""
    bits = (row.astype(np.int64) * width + column).astype(np.uint64)
    bits += np.random.SeedSequence(seed).generate_state(1)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    return bits / 2.0**64
