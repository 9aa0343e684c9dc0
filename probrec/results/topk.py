"""Each user's best items, from tiles of users by items whose size does not grow with the data."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from probrec.models.base import Cells, Params
from probrec.ops import executors
from probrec.ops.backend import on_cpu, one_blas_thread
from probrec.ops.chunks import take
from probrec.ops.frozen import Frozen
from probrec.ops.largest import largest
from probrec.results.fitted import Fitted

_RUN = 32
"""A tile's items are searched in runs of this many, so its width is a multiple."""


class Scoring(NamedTuple):
    """How a list's score is made of the draws' scores."""

    adjustment: np.ndarray  # (items,) added to the mean
    sds: float | None  # posterior standard deviations to add
    chosen: np.ndarray | None  # (users,) the one draw to use in place of the mean
    columns: Params  # the time and context, each (1, 1), (users, 1) or (1, items)


class Filters(NamedTuple):
    """Sparse (users, items) marks: cells that may not be listed, and the only ones that may."""

    barred: sparse.csr_array
    only: sparse.csr_array | None

    def select(self, *index: Any) -> "Filters":
        return Filters(self.barred[index], None if self.only is None else self.only[index])

    def moved(self, place: np.ndarray, width: int) -> "Filters":
        """The marks with each item in its `place` among `width`, or left out if that is -1."""

        def move(marks: sparse.csr_array) -> sparse.csr_array:
            columns = place.take(marks.indices)
            arrays = marks.data & (columns >= 0), np.maximum(columns, 0), marks.indptr
            return sparse.csr_array(arrays, (marks.shape[0], width))

        return Filters(move(self.barred), None if self.only is None else move(self.only))

    def closed(self, first: int, width: int) -> np.ndarray:
        """(users, width) which cells may not be listed, from a first item on. Padding may not."""
        users, items = self.barred.shape
        part = self if width >= items else self.select(slice(None), slice(first, first + width))

        def dense(marks: sparse.csr_array) -> np.ndarray:
            arrays = marks.data, marks.indices, marks.indptr
            return sparse.csr_array(arrays, (users, width)).toarray()

        closed = dense(part.barred)
        if part.only is not None:
            closed |= ~dense(part.only)
        closed[:, items - first :] = True
        return closed


@functools.lru_cache(maxsize=4)
def tie_order(size: int, seed: int = 0) -> np.ndarray:
    """Positions in a random order, in which the earlier wins a tie.

    Ids often go with age or popularity, so their own order would flatter a model that has many
    ties. Positions that join the catalogue later leave the others' order as it was.
    """
    return np.random.default_rng([seed, 1]).random(size).argsort().astype(np.int32)


def for_anyone(fit: Fitted) -> np.ndarray:
    """(items,) scores for a user of whom nothing is known.

    Popularity or, for ratings, a lower bound on the item's mean rating, so that an item with two
    ecstatic ratings does not lead.
    """
    context = fit.context
    if not fit.core.predicts_ratings:
        return context.item_counts
    counts, weights = context.item_counts, np.maximum(context.item_weights, 1e-30)
    lift = (context.item_totals / weights - context.center) * counts / (counts + 5)
    return context.center + lift - 2 * context.spread / np.sqrt(counts + 5)


class _Scorer(Frozen):
    """What every shard of a tile shares."""

    model: Any
    draws: Params
    items: Any  # (width,)
    adjustment: Any  # (width,)
    columns: Params  # those that do not depend on the user
    sds: float | None
    k: int


def _best_of_tile(scorer: _Scorer, tile: list[Any]) -> tuple[jax.Array, jax.Array]:
    """The kernel: the k best scores of some users, and their places among the tile's items."""
    users, chosen, closed, own = tile
    cells = Cells(users[:, None], scorer.items[None], columns=scorer.columns | own)
    count = len(next(iter(scorer.draws.values())))

    def score(number: Any) -> jax.Array:
        draw = {name: a[number] for name, a in scorer.draws.items()}
        return cells.apply(scorer.model.score, draw).astype(float)

    def add(number: int, sums: tuple[Any, Any]) -> tuple[Any, Any]:
        change = score(number) - first
        weight = 1 / count if chosen is None else (chosen == number)[:, None]
        return sums[0] + weight * change, sums[1] + (0 if plain else weight * change**2)

    first = scores = score(0)
    plain = scorer.sds is None
    if count > 1:
        mean, square = jax.lax.fori_loop(1, count, add, (0 * first, 0.0 if plain else 0 * first))
        scores = first + mean
        if scorer.sds is not None:
            scores += scorer.sds * jnp.sqrt(jnp.maximum(square - mean**2, 0))
    return _top(scores + scorer.adjustment, closed, scorer.k)


def _top(scores: Any, closed: Any, k: int) -> tuple[jax.Array, jax.Array]:
    """The k best lie in the k runs with the highest peaks, which are far quicker to find."""
    runs = jnp.where(closed, -jnp.inf, scores).astype(float).reshape(len(closed), -1, _RUN)
    _, best = jax.lax.top_k(runs.max(2), min(k, runs.shape[1]))
    best = jnp.sort(best, stable=False)  # so that a tie goes to the earlier item
    values, place = jax.lax.top_k(jax.vmap(take)(runs, best).reshape(len(runs), -1), k)
    return values, jax.vmap(take)(best, place // _RUN) * _RUN + place % _RUN


def _tile_limits() -> tuple[int, int]:
    """The most cells and items of a tile. On a CPU a larger buffer is paged in on every call."""
    return (3 * 2**20, 3 * 2**12) if on_cpu() else (2**27, 2**16)


def best(
    fit: Fitted,
    scoring: Scoring,
    users: np.ndarray,
    items: np.ndarray,
    k: int,
    filters: Filters,
    devices: Sequence[Any] | None,
) -> tuple[np.ndarray, np.ndarray]:
    """(users, at most k) scores, -inf where there is no item to give, and item positions.

    A tie goes to the earlier in `items`.
    """
    k, n_items = min(k, len(items)), fit.data.n_items
    scores = np.empty((len(users), k))
    found = np.empty((len(users), k), np.int32)
    position = np.full(n_items, -1, np.int32)
    position[items] = np.arange(len(items))
    personal = (users >= 0) & fit.informed("user")[users]
    personal |= fit.scorer is not None and fit.scorer.serves_strangers
    executor = executors.choose(devices, tasks=1)
    adjustment = np.where(position < 0, -np.inf, scoring.adjustment)

    def on_host(score: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, cells: int) -> None:
        """Rank for `rows` by `score`, which gives a new (users, items) array for some users."""

        def block(some: np.ndarray) -> None:
            table, own = score(users[some]), filters.select(some)
            if adjustment.any():
                table += adjustment.astype(table.dtype)
            table[own.barred.nonzero()] = -np.inf
            if own.only is not None:
                table[~own.only.toarray()] = -np.inf
            scores[some], found[some] = largest(table, k, position)

        height = max(cells // n_items, 1)
        with one_blas_thread():
            executors.in_threads(block, [rows[b : b + height] for b in range(0, len(rows), height)])

    def rank(rows: np.ndarray, columns: np.ndarray, closed: np.ndarray) -> Any:
        adjustment = scoring.adjustment[columns]
        own = {n: a[rows] for n, a in scoring.columns.items() if len(a) > 1}
        others = {
            n: a.take(columns, 1, mode="clip") if a.size > 1 else a
            for n, a in scoring.columns.items()
            if n not in own
        }
        scorer = _Scorer(fit.core, fit.padded_draws, columns, adjustment, others, scoring.sds, k)
        tile = [users[rows], None if scoring.chosen is None else scoring.chosen[rows], closed, own]
        tile = jax.tree.map(lambda a: a.reshape(executor.shards, -1, *a.shape[1:]), tile)
        return executor.map(_best_of_tile, scorer, executor.place(tile))[0]

    def on_devices(rows: np.ndarray, cells: int, widest: int) -> None:
        """Rank for `rows`, tile by tile. Tiles are padded to one shape, which compiles once."""
        tiles = -(-len(items) // max(widest, 8 * k))
        width = -(-len(items) // (tiles * _RUN)) * _RUN
        tallest = np.clip(cells // max(width, widest // 4), 1, 2**11)
        height = 2 ** int(min(np.log2(tallest), np.ceil(np.log2(max(len(rows), 8)))))
        height *= executor.shards

        def block(begin: int) -> None:
            some = np.resize(rows[begin : begin + height], height)
            own, values, places = filters.select(some).moved(position, len(items)), [], []
            for first in range(0, len(items), width):
                columns = np.resize(items[first : first + width], width)
                value, place = rank(some, columns, own.closed(first, width))
                values.append(np.asarray(value))
                places.append(columns[np.asarray(place)])
            order = np.argsort(-np.hstack(values), axis=1, kind="stable")[:, :k]
            scores[some] = np.take_along_axis(np.hstack(values), order, 1)
            found[some] = np.take_along_axis(np.hstack(places), order, 1)

        begins = range(0, len(rows), height)
        executors.in_threads(block, begins, at_once=devices is None)

    if k:
        strangers, known = np.flatnonzero(~personal), np.flatnonzero(personal)
        on_host(lambda some: np.tile(for_anyone(fit), (len(some), 1)), strangers, 2**20)
        if scorer := fit.scorer:
            on_host(lambda some: scorer.lists(fit.histories(some)), known, scorer.block_cells)
        else:
            on_devices(known, *_tile_limits())
    return scores, found
