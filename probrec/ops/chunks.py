"""Sparse rows of any length, laid out in dense blocks that fit the cache.

Each row is cut into chunks of `width` entries, and chunks are packed into blocks. A group is a
run of blocks that holds whole rows, each in a numbered slot. There are three tiers of rows:

- Short rows make many groups of one block.
- Long rows make one group of many blocks for each shard, so they never set the block size.
- A kernel of several passes must gather long rows again in each. It may therefore ask for a
  middle tier, whose groups are one larger block. That saves up to a tenth of a sweep.

The arrays' shapes follow from the number of rows and, roughly, of entries, so that folds of the
same data share compiled code. A run-time number says how much is in use, and the rest is skipped.
"""

import functools
import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike

from probrec.ops.backend import ALIGNMENT, jit, on_cpu, shareable
from probrec.ops.buckets import bucket, power_of_two
from probrec.ops.executors import Executor, join
from probrec.ops.frozen import PyTree

_WIDTHS = (4, 8, 16, 32, 64)
"""The entries that a chunk may have. Each divides `ALIGNMENT`, so that blocks can be aligned."""

_CHUNK_OVERHEAD = 6
"""What a chunk costs beyond its entries, in entries."""

_SPARE_CHUNKS, _SPARE_SLOTS = 1.02, 1.12
"""Margins on the estimates that set a group's shape. If they fall short, more groups are used."""

_WORTH_A_TIER = 0.1
"""The share of the chunks that repays compiling for a middle tier."""

_GROWTH_IN_PASSES = 3
"""`Blocks.growth` for a kernel of several passes on a CPU. Such blocks slow a sweep by about 5%,
and on a million entries a second tier takes as long to compile as 15 whole sweeps take to run."""

_FEW_SLOTS = 64
"""With fewer slots, summing by a product with an indicator matrix is quicker than a scatter."""

_GRAM_BYTES = 2**28
"""The most that the Gram matrices of a block's chunks may take. Solving holds several such arrays.
Where rows are short they are far larger than the gathered entries."""

_MANY = 2**21
_NARROW = (np.uint8, np.uint16, np.float16)
"""Narrow types save memory for over `_MANY` values. For fewer they would only compile again."""

_NUMBERS = np.int32
"""Values of this type are the entries' positions, and reach the kernel unconverted."""


class Groups(NamedTuple):
    """One tier's groups, on the host or a device. Padding's column or row is one past the last."""

    column: Any  # (groups, blocks, chunks, width)
    value: Any  # like column
    weight: Any  # like column, or None
    owner: Any  # (groups, blocks, chunks): the slot of the chunk's row; ascending for short rows
    row: Any  # (groups, slots)
    used: Any  # (): how many of the groups, or of the long rows' blocks, hold anything


class Layout(NamedTuple):
    """A sparse matrix, ready for `Executor.map`."""

    shards: PyTree  # placed; each shard is a list of Groups
    slot: jax.Array  # (rows,): where a row's result stands in the joined results


def unused(layout: Layout) -> Layout:
    """A layout of the same shapes, whose groups a kernel skips. Its results mean nothing."""
    nothing = np.zeros((), np.int32)
    shards = [[groups._replace(used=nothing) for groups in shard] for shard in layout.shards]
    return layout._replace(shards=shards)


def in_row_order(pieces: list[PyTree], slot: jax.Array) -> PyTree:
    """The results of `Executor.map` on a layout's shards, one for each row."""
    return jax.tree.map(lambda a: take(a, slot), join(pieces))


def take(table: jax.Array, index: jax.Array) -> jax.Array:
    """`table[index]`, quickly. Padding, one past the end, gets the last row."""
    return table.at[index].get(mode="clip", wrap_negative_indices=False)


def _at(array: jax.Array, number: int | jax.Array) -> jax.Array:
    return jax.lax.dynamic_index_in_dim(array, number, keepdims=False, allow_negative_indices=False)


def with_padding_row(table: jax.Array) -> jax.Array:
    """`table` and one more row of zeros, for padding to point at."""
    return jnp.concatenate([table, jnp.zeros_like(table[:1])])


Total = Callable[..., PyTree]
"""`total(term, *per_row)` sums `term(block, *per_chunk)`, a pytree of (chunks, ...), by row."""


def map_groups(
    shard: list[Groups],
    load: Callable[[jax.Array, jax.Array, jax.Array], PyTree],
    solve: Callable[[jax.Array, Total], PyTree],
) -> PyTree:
    """Apply `solve(row, total)` to each group of a shard; the results have a row for each slot.

    `load(column, value, weight)`, each (chunks, width), gathers what `total`'s terms need of one
    block. It runs once for a group of one block, and once a pass for long rows.
    """

    def one(groups: Groups, number: int | jax.Array) -> PyTree:
        rest = jax.tree.map(lambda a: _at(a, number), groups._replace(used=None))
        row, rest, short = rest.row, rest._replace(row=None), len(rest.owner) == 1

        def loaded(block: Groups) -> PyTree:
            weight = jnp.ones((), float) if block.weight is None else block.weight
            value = block.value if block.value.dtype == _NUMBERS else block.value.astype(float)
            return load(block.column.astype(int), value, weight)

        def add(sums: PyTree, owner: jax.Array, terms: PyTree) -> PyTree:
            def scattered(total: jax.Array, term: jax.Array) -> jax.Array:
                if len(row) < _FEW_SLOTS and term.ndim < 3:
                    return total + (jnp.arange(len(row))[:, None] == owner).astype(float) @ term
                return total.at[owner].add(term, indices_are_sorted=short, mode="promise_in_bounds")

            return jax.tree.map(scattered, sums, terms)

        first = jax.tree.map(lambda a: a[0], rest)
        only = loaded(first)

        def total(term: Callable[..., PyTree], *per_row: jax.Array) -> PyTree:
            def terms(block: PyTree, owner: jax.Array) -> PyTree:
                return term(block, *(take(a, owner) for a in per_row))

            shapes = terms(only, first.owner)
            zero = jax.tree.map(lambda t: jnp.zeros((len(row), *t.shape[1:]), t.dtype), shapes)
            if short:
                return add(zero, first.owner, shapes)

            def add_block(number: jax.Array, sums: PyTree) -> PyTree:
                block = jax.tree.map(lambda a: _at(a, number), rest)
                return add(sums, block.owner, terms(loaded(block), block.owner))

            return jax.lax.fori_loop(0, groups.used, add_block, zero)

        return solve(row, total)

    def flat(groups: Groups) -> PyTree:
        if len(groups.row) == 1:
            return one(groups, 0)
        solved = jit(one)  # traced once, for its shapes and for the loop

        def fill(number: jax.Array, results: PyTree) -> PyTree:
            put = functools.partial(jax.lax.dynamic_update_index_in_dim, index=number, axis=0)
            return jax.tree.map(put, results, solved(groups, number))

        shapes = jax.eval_shape(solved, groups, groups.used)
        results = jax.tree.map(lambda a: jnp.zeros((len(groups.row), *a.shape), a.dtype), shapes)
        results = jax.lax.fori_loop(jnp.zeros_like(groups.used), groups.used, fill, results)
        return jax.tree.map(lambda a: a.reshape(groups.row.size, *a.shape[2:]), results)

    return join([flat(groups) for groups in shard])


class Blocks(NamedTuple):
    """How much a block holds."""

    usual: int  # entries
    largest: int = 0  # entries, in the middle tier
    chunks: int = sys.maxsize  # at most, in a usual block
    growth: float = 1.5  # the factor by which a usual block may grow, to hold the longest row

    @classmethod
    def of(cls, dimension: int, passes: bool = False) -> "Blocks":
        """For gathered rows of `dimension` floats, which a kernel reads once or in `passes`.

        On a CPU they stay in the level-2 cache, or the largest in the level-3 one. An accelerator
        wants few, large launches. A kernel of one pass may build a Gram matrix for each chunk.
        """
        kilobytes = [2**18] if not on_cpu() else [384, 4096] if passes else [768]
        row_bytes, fewest = 4 * max(dimension, 16), 4 * max(_WIDTHS)  # A cache line is 16 floats.
        blocks = cls(*(max(1024 * size // row_bytes, fewest) for size in kilobytes))
        matrices = max(_GRAM_BYTES // (4 * max(dimension, 1) ** 2), ALIGNMENT // min(_WIDTHS))
        if not passes:
            return blocks._replace(chunks=matrices)
        return blocks._replace(growth=_GROWTH_IN_PASSES) if on_cpu() else blocks


class Plan(NamedTuple):
    """Where each row goes. It depends on the rows' lengths alone."""

    width: int
    tiers: list[Groups]  # with a leading axis of shards; the entries' arrays are None
    shard: np.ndarray  # (rows,)
    tier: np.ndarray  # (rows,): which of `tiers`
    start: np.ndarray  # (rows,): the first entry's flat position in its shard and tier
    slot: np.ndarray  # (rows,)


def plan(lengths: np.ndarray, blocks: Blocks, shards: int) -> Plan:
    """Pack rows of the given lengths into blocks."""
    width = min(_WIDTHS, key=lambda w: _typical_chunks(lengths, w) * (w + _CHUNK_OVERHEAD))
    sizes = np.maximum(-(-lengths // width), 1).astype(np.int64)
    limit, largest = min(blocks.usual // width, blocks.chunks), blocks.largest // width
    # Each tier costs a compilation, so blocks may grow if one tier is then enough.
    grown = int(blocks.growth * limit)
    longest = grown if sizes.max() <= grown else limit
    is_short, is_long = sizes <= longest, sizes > max(longest, largest)
    if is_long.any() and sizes[~is_short & ~is_long].sum() < _WORTH_A_TIER * sizes.sum():
        is_long = ~is_short

    def aligned(chunks: float) -> int:
        """Rounded up, so that every shard starts on an aligned address."""
        return math.ceil(chunks * width / ALIGNMENT) * ALIGNMENT // width

    def short(own: np.ndarray) -> _Packing:
        typical = _SPARE_CHUNKS * _typical_chunks(lengths * is_short, width) / shards
        chunks = aligned(typical / math.ceil(typical / limit))
        if own.max() > chunks:
            chunks = aligned(min(power_of_two(own.max()), longest))
        slots = math.ceil(len(sizes) * min(_SPARE_SLOTS * chunks / typical / shards, 1))
        dealt = _deal(own, shards, chunks, slots)
        # An eighth more groups than expected gives other folds the same shape.
        groups, used = int(1.125 * typical / chunks) + 1, dealt[0].max() // shards + 1
        groups = groups if used <= groups else bucket(used, 4)
        return _Packing(dealt, (groups, 1, chunks), slots, used)

    def middle(own: np.ndarray) -> _Packing:
        chunks = aligned(min(power_of_two(own.max()), largest))
        dealt = _deal(own, shards, chunks, slots := chunks // longest)
        used = dealt[0].max() // shards + 1
        return _Packing(dealt, (max(power_of_two(used), 64), 1, chunks), slots, used)

    def long(own: np.ndarray) -> _Packing:
        _, place, first = dealt = _deal(own, shards, np.inf, np.inf)
        used = -(-(first + own).max() // aligned(limit))
        shape = 1, max(bucket(used, 64), 2), aligned(limit)
        return _Packing(dealt, shape, power_of_two(place.max() + 1), used)

    shard, tier, start, slot = np.zeros((4, len(sizes)), np.int64)
    tiers: list[Groups] = []
    for pack, chosen in ((short, is_short), (middle, ~is_short & ~is_long), (long, is_long)):
        if not len(rows := np.flatnonzero(chosen)):
            continue
        (group, place, first), shape, slots, used = pack(sizes[rows])
        within, shard[rows] = np.divmod(group, shards)
        row = np.full((shards, shape[0], slots), len(sizes), np.int32)
        row[shard[rows], within, place] = rows
        owner: Any = np.zeros((shards, shape[0], shape[1] * shape[2]), np.int32)
        owner[shard[rows], within, first] = place
        owner = np.maximum.accumulate(owner, axis=2).reshape(shards, *shape)

        tier[rows] = len(tiers)
        start[rows] = (within * shape[1] * shape[2] + first) * width
        slot[rows] = sum(p.row[0].size for p in tiers) + within * slots + place
        tiers.append(Groups(None, None, None, owner, row, np.full(shards, used, np.int32)))
    slot += shard * sum(p.row[0].size for p in tiers)
    return Plan(width, tiers, shard, tier, start, slot)


class _Packing(NamedTuple):
    """One tier's rows in their groups."""

    dealt: np.ndarray  # the result of `_deal`
    shape: tuple[int, int, int]  # groups, blocks, chunks
    slots: int
    used: int


def _typical_chunks(lengths: np.ndarray, width: int) -> float:
    """The number of chunks if the lengths were exponential, with about the same mean m.

    A row's number of chunks is then geometric, with the mean 1 / (1 - exp(-width / m)).
    """
    return len(lengths) / -math.expm1(-width * len(lengths) / bucket(lengths.sum() + 1))


def _deal(sizes: np.ndarray, step: int, capacity: float, places: float) -> np.ndarray:
    """Spread items evenly over bins: each item's bin, its place there, and the load before it.

    In rounds, the largest items left go to the emptiest bins, as far as they fit. A bin holds up to
    `places` items, of total size `capacity`. Bins are added as needed, in multiples of `step`.
    """
    order, total = np.argsort(-sizes, kind="stable"), sizes.sum()
    dealt = np.zeros((3, len(sizes)), np.int64)
    load, count, done = np.zeros(0, np.int64), np.zeros(0, np.int64), 0
    while done < len(sizes):
        vacant = np.flatnonzero(count < places)
        items = order[done : done + len(vacant)]
        chosen = vacant[np.argsort(load[vacant], kind="stable")[: len(items)]]
        after = load[chosen] + sizes[items]
        if not len(after) or after[0] > capacity:
            wanted = max(sizes[order[done:]].sum() / capacity, (len(sizes) - done) / places)
            more = step * max(math.ceil(wanted / step), 1)
            load, count = np.pad(load, (0, more)), np.pad(count, (0, more))
            continue
        level = max(-(-total // len(load)), after[0])
        fitting = np.logical_and.accumulate(after <= min(level, capacity))
        items, chosen = items[fitting], chosen[fitting]
        dealt[:, items] = chosen, count[chosen], load[chosen]
        load[chosen] += sizes[items]
        count[chosen] += 1
        done += len(items)
    return dealt


def lay_out(
    where: Plan,
    row: np.ndarray,
    column: np.ndarray,
    value: np.ndarray,
    weight: np.ndarray | None,
    n_columns: int,
    executor: Executor,
) -> Layout:
    """Put entries where the plan says. Rows may be shorter than planned; the shapes stay.

    Every entry must belong to a row of one of the executor's local shards.
    """
    shapes = [(len(executor.local), *p.owner.shape[1:], where.width) for p in where.tiers]
    sizes = np.array([np.prod(shape) for shape in shapes])
    ends = np.cumsum(sizes)
    held = np.searchsorted(executor.local, where.shard)
    cursor = (ends - sizes)[where.tier] + held * (sizes // len(executor.local))[where.tier]
    cursor += where.start

    real = jax.dtypes.canonicalize_dtype(float)
    sources = [column, value] + ([] if weight is None else [weight])
    types: list[DTypeLike] = [np.uint16 if n_columns < 2**16 else np.int32, real, real]
    if value.dtype == _NUMBERS:
        types[1] = _NUMBERS
    elif len(value) > _MANY and len(executor.local) == executor.shards:
        types[1] = next((t for t in _NARROW if _holds(t, value)), real)
    flat = [shareable((ends[-1],), dtype) for dtype in types[: len(sources)]]
    tiers = [
        [a[end - size : end].reshape(shape) for a in flat]
        for shape, end, size in zip(shapes, ends, sizes, strict=True)
    ]
    for planned, arrays in zip(where.tiers, tiers, strict=True):
        _in_use(arrays[0], planned)[:] = n_columns  # The rest is never touched, so takes no memory.
    batch = max(2**18, len(cursor))  # Batches bound the memory that sorting takes.
    for begin in range(0, len(row), batch):
        some = slice(begin, begin + batch)
        order, offsets = _sort_by_row(row[some], len(cursor))
        counts = np.diff(offsets)
        position = np.repeat(cursor - offsets[:-1], counts) + np.arange(len(order))
        for target, source in zip(flat, sources, strict=True):
            target[position] = source[some][order]
        cursor += counts

    local = slice(executor.local[0], executor.local[-1] + 1)
    shard = []
    for planned, arrays in zip(where.tiers, tiers, strict=True):
        owner = planned.owner[local].copy()
        if owner.shape[2] > 1:
            in_use = (_in_use(a, planned) for a in (owner, *arrays))
            for owners, *entries in zip(*in_use, strict=True):
                _by_column(owners.ravel(), [a.reshape(-1, where.width) for a in entries])
        held_here = planned._replace(owner=owner, row=planned.row[local], used=planned.used[local])
        shard.append(held_here._replace(**dict(zip(Groups._fields, arrays, strict=False))))
    return Layout(executor.place(shard), jax.device_put(where.slot.astype(np.int32)))


def _in_use(array: np.ndarray, planned: Groups) -> np.ndarray:
    """Of (shards, groups, blocks, ...), the groups or the long rows' blocks that are read."""
    used = planned.used[0]
    return array[:, :, :used] if array.shape[2] > 1 else array[:, :used]


def _by_column(owner: np.ndarray, arrays: list[np.ndarray]) -> None:
    """Reorder long rows in place, so that neighbouring chunks gather neighbouring columns.

    A long row means a table of columns too large for the cache, which is then read through once
    in a pass, not once for each row. `arrays` are (chunks, width), the columns first.
    """
    starts = np.flatnonzero(np.diff(owner)) + 1
    for row in zip(*(np.split(array, starts) for array in arrays), strict=True):
        order = row[0].argsort(axis=None).reshape(row[0].shape)
        for array in row:
            array[:] = array.take(order)
    order = arrays[0][:, 0].argsort(stable=True)
    for array in (owner, *arrays):
        array[:] = array[order]


def _holds(dtype: DTypeLike, values: np.ndarray) -> bool:
    """Whether a type holds the values exactly."""
    pieces = np.array_split(values, -(-len(values) // 2**18))
    with np.errstate(invalid="ignore", over="ignore"):
        return all((piece.astype(dtype) == piece).all() for piece in pieces)


def _sort_by_row(row: np.ndarray, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """A stable order by row and each row's offset in it, by SciPy's linear counting sort."""
    entry = np.arange(len(row) + 1, dtype=np.int32)
    marks = scipy.sparse.csc_array((np.ones(len(row), bool), row, entry), (n_rows, len(row)))
    by_row = marks.tocsr()
    return by_row.indices, by_row.indptr
