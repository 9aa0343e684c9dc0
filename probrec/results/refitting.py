"""Some rows of one side given their entries, with everything else held fixed, for each draw.

Rows are solved in batches. A batch is a small problem of one of a few shapes, with a column for
each entry, so neither its cost nor its compiled code depends on the size of the fit.
"""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from probrec.core import (
    AllCells,
    Cells,
    Conjugate,
    Context,
    Params,
    Side,
    opposite,
)
from probrec.ops import executors, sampling
from probrec.ops.backend import compiled, jit
from probrec.ops.buckets import bucket, power_of_four, power_of_two
from probrec.ops.ragged import RowIndex, owners
from probrec.results.draws import selected, selected_context
from probrec.results.fitted import Fitted, cached
from probrec.solvers.row_updates import by_conditional, by_descent

_WIDTH, _CHUNKS = 32, 256
"""A row's entries are cut into chunks of this width, and a batch has about this many chunks."""

_FEW_ENTRIES = 2**11
"""A posterior of so few is a toy, whose requests would not repay seconds of optimizing."""

_SLAB_ENTRIES = 2**15
"""Draws are solved side by side, until they have this many entries between them."""


class Batch(NamedTuple):
    """Some rows and their entries, renumbered and padded."""

    context: Context
    cells: Cells  # (entries,); padding has no weight
    listed: np.ndarray  # (chunks, width): False for padding
    rows: dict[Any, np.ndarray]  # the positions that the new numbers stand for

    @classmethod
    def of(
        cls,
        fit: Fitted,
        context: Context,
        cells: Cells,
        side: Side,
        rows: np.ndarray,
        indptr: np.ndarray,
        entries: np.ndarray,
        columns: np.ndarray | None = None,
    ) -> "Batch":
        """From `RowIndex.select` for `rows` of the cells. Any `columns` are the other side."""
        lengths, other = indptr[1:] - indptr[:-1], opposite(side)
        sizes = -(-lengths // _WIDTH)
        count = sizes.sum().item()
        count = power_of_four(count) if count <= _CHUNKS else power_of_two(count)
        height = 1 if len(rows) == 1 else min(count, max(power_of_two(len(rows)), _CHUNKS // 4))
        row = owners(indptr)
        place = np.arange(len(row)) + (_WIDTH * (sizes.cumsum() - sizes) - indptr[:-1])[row]
        entry, listed = np.zeros(count * _WIDTH, np.intp), np.zeros(count * _WIDTH, bool)
        entry[place], listed[place] = np.arange(len(row)), True
        cells = cells.take(entries[entry := np.maximum.accumulate(entry)])

        picked: dict[Any, Any] = {side: rows.take(np.arange(height), mode="clip"), other: columns}
        numbers = {side: row[entry].astype(np.int32), "weight": cells.weight * listed}
        if columns is None:
            picked[other] = getattr(cells, other)
            numbers[other] = np.arange(len(entry), dtype=np.int32)
        for site in fit.groups:
            groups, cells.columns[site] = np.unique(cells.columns[site], return_inverse=True)
            picked[site] = np.append(groups, np.full(len(entry) + 1 - len(groups), -1))
        chunks = listed.reshape(1 if height == 1 else count, -1)
        return cls(
            selected_context(fit, context, picked), cells._replace(**numbers), chunks, picked
        )

    def slabs(self, draws: int, columns: int = 0) -> list[slice]:
        """Equally many draws at a time, if each row also meets `columns`. The last may overlap."""
        size = self.listed.size + columns * min(self.context.n_users, self.context.n_items)
        height = -(-draws // min(max(-(-draws * size // _SLAB_ENTRIES), 2), draws))
        begins = (min(begin, draws - height) for begin in range(0, draws, height))
        return [slice(begin, begin + height) for begin in begins]


@cached
def _method(fit: Fitted) -> tuple[bool, bool]:
    """Whether the model's rows have a normal conditional, and whether unobserved cells count."""
    return fit.model.has(Conjugate), fit.model.has(AllCells)


def background(fit: Fitted, context: Context, draws: Params, side: Side) -> np.ndarray | None:
    """(draws, D, D) what all the other side adds to each row's precision, if it adds any."""
    if not all(_method(fit)):
        return None
    other, total = opposite(side), np.zeros(())
    size, width = len(context.counts(other)), _WIDTH * _WIDTH
    for tile in np.arange(-(-size // width) * width).reshape(-1, width):
        rows = dict.fromkeys([side, *fit.groups], np.zeros(1, int)) | {other: tile % size}
        given = selected_context(fit, context, rows), selected(draws, rows)
        total = total + np.asarray(_gram(fit.model, *given, tile < size, side))
    return total.astype(context.center.dtype)


@cached
def items_background(fit: Fitted) -> np.ndarray | None:
    """`background` for users, from the fit's own items."""
    return background(fit, fit.context, fit.draws, "user")


@functools.partial(jit, static_argnames="side")
def _gram(model: Any, context: Context, draws: Params, counted: Any, side: Side) -> jax.Array:
    def one(params: Params) -> jax.Array:
        columns = model.conditional(params, context, side).columns
        return columns.T @ (counted[:, None] * columns)

    return jax.lax.map(one, draws)


def refit(
    fit: Fitted,
    context: Context,
    draws: Params,
    cells: Cells,
    side: Side,
    free: dict[str, np.ndarray],
    gram: np.ndarray | None,
    *stream: int,
) -> None:
    """Change `draws` in place: the rows of `side` that have `cells`, which are all their entries.

    Args:
        free: for some sites of groups, (groups,) which to solve too.
        gram: the `background`.
        stream: of the fit's seed, for a posterior.
    """
    conjugate, all_cells = _method(fit)
    key = sampling.random_key(fit.seed, *stream) if fit.is_posterior else None
    rows = np.unique(row := getattr(cells, side))
    index, columns, spare = RowIndex.of(rows.searchsorted(row), len(rows)), None, 0
    if all_cells and not conjugate:  # The loss reads the whole other side.
        size = len(context.counts(opposite(side)))
        columns = np.arange(bucket(max(size, 2 * _WIDTH))).clip(max=size - 1)
        spare = len(columns) - size
    free = free if conjugate else {}
    linked = any(fit.groups[s].by != side and free[s][cells.columns[s]].any() for s in free)

    brief = fit.is_posterior and len(fit.trained.data) <= _FEW_ENTRIES
    long_loops = fit.is_posterior and not brief
    kernel = compiled(by_conditional, "side", level=int(not brief), long_loops=long_loops)

    def tasks() -> Iterator[tuple[Batch, int, slice, int]]:
        for number, some in enumerate([np.arange(len(rows))] if linked else _batches(index)):
            batch = Batch.of(fit, context, cells, side, rows[some], *index.select(some), columns)
            for slab in batch.slabs(fit.n_draws, 0 if columns is None else len(columns)):
                yield batch, len(some), slab, number

    def solve(task: tuple[Batch, int, slice, int]) -> Params:
        batch, _, slab, number = task
        given = selected({name: a[slab] for name, a in draws.items()}, batch.rows)
        random = key if key is None else (key, number * fit.n_draws + np.r_[slab])
        problem = fit.model, batch.context, given, batch.cells, batch.listed, random
        if not conjugate:
            return by_descent(*problem, spare, side)
        masks = {site: mask[batch.rows[site]] for site, mask in free.items()}
        return kernel(*problem, masks, None if gram is None else gram[slab], side)

    pending = list(tasks())
    for (batch, count, slab, _), solved in zip(
        pending, executors.in_threads(solve, pending), strict=True
    ):
        for name, value in solved.items():
            places = batch.rows[name if name in free else side]
            kept = free[name][places] if name in free else slice(count)
            draws[name][slab, places[kept]] = np.asarray(value)[:, kept]


def _batches(index: RowIndex) -> Iterator[np.ndarray]:
    """The rows, as many at a time as fill a batch. A longer one is alone."""
    ends, begin = np.cumsum(-(-index.lengths[:-1] // _WIDTH)), 0
    while begin < len(ends):
        end = max(int(ends.searchsorted(_CHUNKS + (begin and ends[begin - 1]), "right")), begin + 1)
        yield np.arange(begin, end)
        begin = end
