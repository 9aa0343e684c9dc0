"""Solving some rows of a generative model for their entries, with all else held fixed.

Rows are solved in batches. A batch is a small problem of one of a few shapes, with a column for
each entry, so neither its cost nor its compiled code depends on the size of the fit.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from probrec.core import AllCells, Cells, Conjugate, Context, Params, Side, opposite
from probrec.ops import executors
from probrec.ops.backend import compiled, jit
from probrec.ops.buckets import bucket, power_of_four, power_of_two
from probrec.ops.ragged import RowIndex, owners
from probrec.serving.draws import Draws, selected
from probrec.serving.fitted import cached
from probrec.serving.folding import Unsolved
from probrec.solvers.row_updates import by_conditional, by_descent

_WIDTH, _CHUNKS = 32, 256
"""A row's entries are cut into chunks of this width, and a batch has about this many chunks. A
short history then wastes little on padding, and a batch's factors stay in the cache."""

_FEW_ENTRIES = 2**11
"""For a posterior of so few entries, seconds of compiler optimization would not be repaid."""

_ENTRIES_AT_ONCE = 2**15
"""Draws are solved side by side until they have this many entries in all, which bounds memory."""

_GRAM_ROWS = 2**10
"""The other side's Gram matrix is summed over this many rows at a time, so it compiles once."""


class Batch(NamedTuple):
    """Some rows and their entries, renumbered and padded.

    Attributes:
        cells: (entries,) of which the padding has no weight.
        listed: (chunks, width) False for padding.
        rows: the positions that the new numbers stand for, as `selected` takes them.
    """

    context: Context
    cells: Cells
    listed: np.ndarray
    rows: dict[str, np.ndarray]

    @classmethod
    def of(
        cls,
        draws: Draws,
        cells: Cells,
        side: Side,
        rows: np.ndarray,
        indptr: np.ndarray,
        entries: np.ndarray,
        columns: np.ndarray | None = None,
    ) -> Self:
        """The batch of some `rows` of one side.

        Args:
            indptr, entries: from `RowIndex.select`, the numbers of each row's `cells`.
            columns: the positions of the other side to keep. By default one for each entry.
        """
        chunks_of_row = -(-(indptr[1:] - indptr[:-1]) // _WIDTH)
        chunks = chunks_of_row.sum().item()
        chunks = power_of_four(chunks) if chunks <= _CHUNKS else power_of_two(chunks)
        height = 1 if len(rows) == 1 else min(chunks, max(power_of_two(len(rows)), _CHUNKS // 4))

        # Each row begins a chunk. A place of padding repeats the entry before it.
        row, first_place = owners(indptr), _WIDTH * (chunks_of_row.cumsum() - chunks_of_row)
        place = np.arange(len(row)) + (first_place - indptr[:-1])[row]
        entry, listed = np.zeros(chunks * _WIDTH, np.intp), np.zeros(chunks * _WIDTH, bool)
        entry[place], listed[place] = np.arange(len(row)), True
        entry = np.maximum.accumulate(entry)
        cells = cells.take(entries[entry])

        other = opposite(side)
        picked: dict[str, np.ndarray] = {side: rows.take(np.arange(height), mode="clip")}
        renumbered = {side: row[entry].astype(np.int32), "weight": cells.weight * listed}
        picked[other] = getattr(cells, other) if columns is None else columns
        if columns is None:
            renumbered[other] = np.arange(len(entry), dtype=np.int32)
        for site in draws.groups:
            groups, cells.columns[site] = np.unique(cells.columns[site], return_inverse=True)
            picked[site] = np.append(groups, np.full(len(entry) + 1 - len(groups), -1))
        by_chunk = listed.reshape(1 if height == 1 else chunks, -1)
        return cls(draws.context_of(picked), cells._replace(**renumbered), by_chunk, picked)

    def draw_ranges(self, n_draws: int, n_columns: int = 0) -> list[slice]:
        """Split the draws into equal ranges that bound memory. The last may overlap another.

        Args:
            n_columns: those that each row meets besides its entries.
        """
        size = self.listed.size + n_columns * min(self.context.n_users, self.context.n_items)
        ranges = min(max(math.ceil(n_draws * size / _ENTRIES_AT_ONCE), 2), n_draws)  # Two cores.
        length = math.ceil(n_draws / ranges)
        begins = (min(begin, n_draws - length) for begin in range(0, n_draws, length))
        return [slice(begin, begin + length) for begin in begins]


def refit(problem: Unsolved, side: Side, wanted: np.ndarray) -> None:
    """`Scorer.solve` for a generative model: by the rows' conditional, or else by gradients."""
    draws, model, other = problem.draws, problem.draws.model, opposite(side)
    is_conjugate, is_wanted = model.has(Conjugate), wanted.take(getattr(problem.entries, side))
    cells = problem.entries if wanted.all() else problem.entries.take(is_wanted.nonzero()[0])
    free = _free_groups(problem, is_wanted) if is_conjugate else {}
    columns, n_spare = None, 0
    if model.has(AllCells) and not is_conjugate:  # The loss reads the whole other side.
        size = len(draws.context.counts(other))
        columns = np.arange(bucket(max(size, 2 * _WIDTH))).clip(max=size - 1)
        n_spare = len(columns) - size

    gram = unobserved_gram(draws, side) if draws.source is None else items_gram(draws.source)
    is_small = draws.is_posterior and len(draws.trained.data) <= _FEW_ENTRIES
    long_loops = draws.is_posterior and not is_small
    kernel = compiled(by_conditional, "side", level=int(not is_small), long_loops=long_loops)
    key, shares_guide = draws.key(*problem.stream), draws.trained.is_mean_field and not is_conjugate

    def solve(task: tuple[int, Batch, slice]) -> Params:
        """A batch under some of the draws. Its number gives it random numbers of its own."""
        number, batch, some = task
        given = selected({name: a[some] for name, a in draws.sites.items()}, batch.rows)
        random = None if key is None else (key, number * draws.n_draws + np.r_[some])
        arguments = model, batch.context, given, batch.cells, batch.listed, random
        if not is_conjugate:
            return by_descent(*arguments, n_spare, side, shares_guide)
        masks = {site: mask[batch.rows[site]] for site, mask in free.items()}
        return kernel(*arguments, masks, None if gram is None else gram[some], side)

    tasks, sizes, rows = [], [], wanted.nonzero()[0]
    index = RowIndex.of(rows.searchsorted(getattr(cells, side)), len(rows))
    # Rows that share a group which is solved too must be in one batch.
    is_one_batch = len(rows) == 1 or any(
        draws.groups[site].by != side and mask[cells.columns[site]].any()
        for site, mask in free.items()
    )
    for number, some in enumerate([np.arange(len(rows))] if is_one_batch else _batches(index)):
        batch = Batch.of(draws, cells, side, rows[some], *index.select(some), columns)
        ranges = batch.draw_ranges(draws.n_draws, 0 if columns is None else len(columns))
        if shares_guide:
            ranges = [slice(0, draws.n_draws)]
        elif problem.only_draw is not None:
            ranges = [slice(problem.only_draw, problem.only_draw + 1)]
        tasks += [(number, batch, each) for each in ranges]
        sizes.append(len(some))

    for (number, batch, each), new in zip(tasks, executors.in_threads(solve, tasks), strict=True):
        for name, values in new.items():
            places = batch.rows[name if name in free else side]
            kept = free[name][places] if name in free else slice(sizes[number])  # not the padding
            draws.sites[name][each, places[kept]] = np.asarray(values)[:, kept]


def _free_groups(problem: Unsolved, is_wanted: np.ndarray) -> dict[str, np.ndarray]:
    """For each site of groups, a mask of those to solve: those that have only `wanted` entries."""
    free = {}
    for site in problem.draws.groups:
        mask = np.ones(problem.draws.sites[site].shape[1], bool)
        mask[problem.entries.columns[site][~is_wanted]] = False
        mask[-1] = False  # It stands for any unseen group.
        free[site] = mask & ~problem.held.get(site, np.False_)
    return free


def _batches(index: RowIndex) -> Iterator[np.ndarray]:
    """The rows, as many at a time as fill a batch. A longer one is alone."""
    chunks = -(-index.lengths[:-1] // _WIDTH)
    ends, begin = chunks.cumsum(), 0
    while begin < len(ends):
        chunks_before = ends[begin] - chunks[begin]
        end = max(int(ends.searchsorted(chunks_before + _CHUNKS, "right")), begin + 1)
        yield np.arange(begin, end)
        begin = end


def unobserved_gram(draws: Draws, side: Side) -> np.ndarray | None:
    """(draws, D, D) the Gram matrix of the whole other side, if unobserved cells count.

    In such a model every cell adds to a row's precision, and this is the sum for a row that has no
    entries (Hu, Koren and Volinsky, 2008).
    """
    if not (draws.model.has(Conjugate) and draws.model.has(AllCells)):
        return None
    other, total = opposite(side), np.zeros(())
    size = len(draws.context.counts(other))
    for tile in np.arange(math.ceil(size / _GRAM_ROWS) * _GRAM_ROWS).reshape(-1, _GRAM_ROWS):
        rows = dict.fromkeys([side, *draws.groups], np.zeros(1, int)) | {other: tile % size}
        given = draws.context_of(rows), selected(draws.sites, rows)
        total = total + np.asarray(_gram(draws.model, *given, tile < size, side))
    return total.astype(draws.context.center.dtype)


@cached
def items_gram(trained: Draws) -> np.ndarray | None:
    """`unobserved_gram` for solving users, from a fit's own items."""
    return unobserved_gram(trained, "user")


@functools.partial(jit, static_argnames="side")
def _gram(model: Any, context: Context, sites: Params, counted: jax.Array, side: Side) -> jax.Array:
    def one(params: Params) -> jax.Array:
        columns = model.conditional(params, context, side).columns
        return columns.T @ (counted[:, None] * columns)

    return jax.lax.map(one, sites)
