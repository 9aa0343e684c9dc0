"""Random keys, and conjugate draws that compile quickly."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from scipy.special import ndtri

from probrec.ops.backend import jit, once

Key = jax.Array
"""A JAX random key."""

_TRIES = 8
"""Proposals for each gamma draw. Over 95% succeed, so all fail less than once in 10^10 draws."""

_ROTATIONS, _PARITY = ((13, 15, 26, 6), (17, 29, 16, 24)), 0x1BD11BDA
"""The constants of Threefry-2x32."""

_QUANTILE_BITS = 12
"""A table of 2^12 normal quantiles has a variance within 0.1% of 1, and stays in the cache."""


def random_key(seed: int, *stream: int) -> jax.Array:
    """The key of a numbered stream of a seed of any size."""
    return _as_key(_words(seed, *stream))


def random_keys(count: int, seed: int, *stream: int) -> list[jax.Array]:
    """`random_key(seed, *stream, n)` for each n below `count`, in about the time of one."""
    return _as_keys(np.stack([_words(seed, *stream, number) for number in range(count)]))


def _words(seed: int, *stream: int) -> np.ndarray:
    return np.random.SeedSequence(seed, spawn_key=stream).generate_state(2)


def _as_key(words: Any) -> jax.Array:
    return jax.random.wrap_key_data(words, impl="threefry2x32")


@jit
def _as_keys(words: jax.Array) -> list[jax.Array]:
    return [_as_key(row) for row in words]


def _threefry(key: Key, count: int) -> tuple[jax.Array, jax.Array]:
    """Threefry (Salmon and others, 2011) of the first counters: the words that JAX would give.

    On a CPU JAX's own is a loop of kernels, and this is one kernel. With JAX's, the default `MF`
    takes a fifth longer to compile.
    """
    first, second = jax.random.key_data(key)[:2]
    words = first, second, first ^ second ^ np.uint32(_PARITY)
    x, y = first, second + jnp.arange(count, dtype=np.uint32)
    for turn in range(1, 6):
        for bits in _ROTATIONS[1 - turn % 2]:
            x += y
            y = (y << bits | y >> (32 - bits)) ^ x
        x, y = x + words[turn % 3], y + words[(turn + 1) % 3] + turn
    return x, y


def split(key: Key | None, count: int) -> Any:
    """`count` keys or, for a step toward the mode, `count` times None."""
    if key is None:
        return [None] * count
    return _as_key(once(jnp.stack(_threefry(key, count), 1)))


def uniform(key: Key, shape: tuple[int, ...]) -> jax.Array:
    """Uniform values strictly between 0 and 1: the midpoints of 2^23 equal intervals."""
    x, y = _threefry(key, math.prod(shape))
    return once((((x ^ y) >> 9).astype(np.int32).astype(float) + 0.5) * 2.0**-23).reshape(shape)


def normal(key: Key, shape: tuple[int, ...]) -> jax.Array:
    """Standard normal values."""
    flat = uniform(key, (math.prod(shape),))  # A short last axis would not be vectorised.
    return once(2**0.5 * jax.lax.erf_inv(2 * flat - 1)).reshape(shape)


def variates(
    key: Key, shapes: Sequence[tuple[int, ...]], gamma: Sequence[ArrayLike]
) -> tuple[list[jax.Array], list[jax.Array]]:
    """Standard normal arrays of the given shapes, and Gamma(a, 1) arrays for each `a` >= 1.

    All come from one call of the generator, since each call is compiled apart.
    """
    if not (shapes or gamma):
        return [], []
    joined = jnp.concatenate([jnp.zeros(0), *map(jnp.ravel, map(jnp.asarray, gamma))])
    shapes = [*shapes, (2, _TRIES, len(joined))]
    *normals, tries = _cut(normal(key, (sum(map(math.prod, shapes)),)), shapes)
    return normals, _cut(once(_gamma(joined, *tries)), [jnp.shape(a) for a in gamma])


def _cut(flat: jax.Array, shapes: Sequence[tuple[int, ...]]) -> list[jax.Array]:
    parts = jnp.split(flat, np.cumsum([math.prod(shape) for shape in shapes], dtype=int))
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=False)]


def _gamma(shape: jax.Array, normal: jax.Array, other: jax.Array) -> jax.Array:
    """Marsaglia and Tsang's (2000) rejection sampler, on two sets of (tries, n) normal values.

    With d = shape - 1/3 and s = normal / sqrt(9 d), the proposal d v, where v = (1 + s)^3, is
    accepted if log uniform < normal^2 / 2 + d (log v - v + 1). `jax.random.gamma` does the same,
    but the default `MF` then takes 40% longer to compile.
    """
    d = shape - 1 / 3
    s = normal * jax.lax.rsqrt(9 * d)
    # This is log v - v + 1. Its terms cancel for small s, where its Taylor series takes over.
    gap = 3 * (jnp.log1p(s) - s) - s**2 * (3 + s)
    gap = jnp.where(jnp.abs(s) < 0.02, -(s**2) * (4.5 + s**2 * (0.75 - 0.6 * s)), gap)
    uniform = jax.lax.erf(other / 2**0.5) / 2 + 0.5
    accepted = once(jnp.where((s > -1) & (jnp.log(uniform) < normal**2 / 2 + d * gap), s, 0))
    first = functools.reduce(lambda first, later: jnp.where(first == 0, later, first), accepted)
    return d * (1 + first) ** 3


def wishart_shapes(freedom: float | jax.Array, size: int) -> jax.Array:
    """(D,) the shapes of the gamma draws that `wishart_root` needs."""
    return (freedom - jnp.arange(size)) / 2


def wishart_root(
    inverse_scale: jax.Array, normal: jax.Array, gamma: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """`R` and its inverse, (D, D), such that `R R'` is Wishart, by Bartlett's decomposition.

    B B' is standard Wishart if B has normal values below a diagonal of chi values. With
    inverse_scale = U'U, R = U^-1 B then has the scale (U'U)^-1.
    """
    bartlett = jnp.tril(normal, -1) + jnp.diag(jnp.sqrt(2 * gamma))
    upper, solve = jnp.linalg.cholesky(inverse_scale).T, jax.scipy.linalg.solve_triangular
    return solve(upper, bartlett, lower=False), solve(bartlett, upper, lower=True)


@jit
def paired_normals(numbers: ArrayLike, draw: ArrayLike, stream: ArrayLike) -> jax.Array:
    """Standard normal values that depend only on their whole `numbers`, the draw and the stream.

    Draws 2k and 2k + 1 have opposite values, so a mean over the draws has no Monte Carlo error from
    them. Each is the quantile that MurmurHash3's finalizer picks, which is far cheaper than a
    generator with an inverse error function.
    """

    def mixed(bits: jax.Array) -> jax.Array:
        for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
            bits = (bits ^ bits >> shift) * np.uint32(factor)
        return bits

    numbers, draw, stream = (jnp.asarray(a).astype(np.uint32) for a in (numbers, draw, stream))
    bits = mixed(mixed(numbers) ^ mixed(stream + (draw >> 1)))
    quantiles = jnp.asarray(ndtri((np.arange(2**_QUANTILE_BITS) + 0.5) / 2**_QUANTILE_BITS))
    return jnp.where(draw & 1, -1, 1) * quantiles[bits >> (32 - _QUANTILE_BITS)]


ANY_WIDTH = 2**31
"""As the `width` of `cell_uniforms`, it makes them independent of the catalogue's size."""


def cell_uniforms(row: np.ndarray, column: np.ndarray | int, width: int, seed: int) -> np.ndarray:
    """A uniform number for each cell that depends on it and the seed alone: SplitMix64's hash."""
    bits = (row.astype(np.int64) * width + column).astype(np.uint64)
    bits += np.random.SeedSequence(seed).generate_state(1)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    return bits / 2.0**64
