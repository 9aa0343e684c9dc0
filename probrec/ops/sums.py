"""Long sums in pieces: over the entries, and over every cell of a matrix that is never built."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from probrec.ops.frozen import PyTree

Term = Callable[[jax.Array, jax.Array], jax.Array]
"""The values at row and column positions that broadcast against each other."""

_BLOCK_CELLS, _BLOCK_ENTRIES = 2**18, 2**13
"""Blocks whose arrays stay in the cache. An entry gathers two rows, and a cell is one float."""


def entry_sum(
    term: Callable[..., jax.Array], fixed: PyTree, params: PyTree, entries: PyTree
) -> jax.Array:
    """The sum of `term(fixed, params, entries)`, differentiable in `params` alone.

    `entries` is a pytree of (entries,) arrays. The gradient is taken one block at a time, so its
    intermediate arrays stay in the cache: that is several times faster, and bounds the memory.
    Each block's value and gradient come from one pass, where `jax.checkpoint` would take two.
    """
    # Each block adds up a whole gradient, which must cost less than the block itself.
    most = max(_BLOCK_ENTRIES, sum(map(jnp.size, jax.tree.leaves(params))) // 8)
    length = len(jax.tree.leaves(entries)[0])
    if length <= most:
        return term(fixed, params, entries).sum()
    size = -(-length // -(-length // most))

    def block(params: PyTree, fixed: PyTree, entries: PyTree, begin: jax.Array) -> jax.Array:
        start = jnp.minimum(begin, length - size)  # The last block overlaps the one before.
        some = jax.tree.map(lambda a: jax.lax.dynamic_slice_in_dim(a, start, size), entries)
        return jnp.where(start + jnp.arange(size) >= begin, term(fixed, params, some), 0).sum()

    @jax.custom_jvp
    def whole(*arguments: PyTree) -> jax.Array:
        return jax.lax.map(functools.partial(block, *arguments), jnp.arange(0, length, size)).sum()

    @whole.defjvp
    def derivative(arguments: PyTree, tangents: PyTree) -> tuple[jax.Array, PyTree]:
        def add(total: PyTree, begin: jax.Array) -> tuple[PyTree, jax.Array]:
            value, gradient = jax.value_and_grad(block)(*arguments, begin)
            return jax.tree.map(jnp.add, total, gradient), value

        zero = jax.tree.map(jnp.zeros_like, arguments[0])
        gradient, values = jax.lax.scan(add, zero, jnp.arange(0, length, size))
        return values.sum(), sum(jax.tree.leaves(jax.tree.map(jnp.vdot, gradient, tangents[0])))

    return whole(params, fixed, entries)


def _deal(size: int, groups: int) -> jax.Array:
    """(groups, members) positions dealt out in turn. Those from `size` up are padding."""
    return jnp.arange(-(-size // groups) * groups).reshape(-1, groups).T


def _sum(term: Term, shape: tuple[int, int], rows: jax.Array, columns: jax.Array) -> jax.Array:
    values = term(jnp.minimum(rows, shape[0] - 1), jnp.minimum(columns, shape[1] - 1))
    return jnp.where((rows < shape[0]) & (columns < shape[1]), values, 0).sum()


def blocked_sum(term: Term, shape: tuple[int, int]) -> jax.Array:
    """The exact sum. It and its gradient hold one block of whole rows at a time."""
    blocks = _deal(shape[0], -(-shape[0] // max(_BLOCK_CELLS // shape[1], 1)))

    def block(rows: jax.Array) -> jax.Array:
        return _sum(term, shape, rows[:, None], jnp.arange(shape[1])[None])

    if len(blocks) == 1:
        return block(blocks[0])
    return jax.lax.map(jax.checkpoint(block), blocks).sum()


def tiled_sum(term: Term, shape: tuple[int, int], groups: int, shift: jax.Array) -> jax.Array:
    """An estimate from one cell in `groups`. Its mean over the shifts is the exact sum.

    Rows and columns are dealt into groups, and row group g meets column group g - shift. So every
    row and column takes part, and each tile is a small matrix product.
    """
    rows, columns = (_deal(size, groups) for size in shape)
    columns = jnp.roll(columns, shift, axis=0)
    if shape[0] > shape[1]:  # Loops are vectorised along the last axis, so it should be the longer.
        return groups * _sum(term, shape, rows[:, None, :], columns[:, :, None])
    return groups * _sum(term, shape, rows[:, :, None], columns[:, None, :])


def total(term: Term, shape: tuple[int, int], key: jax.Array | None, groups: int) -> jax.Array:
    """The sum: exact with no key, else an unbiased estimate from about one cell in `groups`."""
    groups = min(groups, *shape)
    if key is None or groups < 2:
        return blocked_sum(term, shape)
    return tiled_sum(term, shape, groups, jax.random.randint(key, (), 0, groups))
