"""`top_k`: the one way to a list.

The users by items are searched in tiles whose size does not grow with the data.
"""

import contextlib

import numpy as np

from probrec.ops import executors
from probrec.ops.backend import one_blas_thread
from probrec.ops.largest import in_order
from probrec.serving.filters import Filters, Lists, Tile
from probrec.serving.query import Query
from probrec.serving.scorers.scorer import Scorer, Shortlist

_GROWTH = 3
"""A shortlist is rescored in stretches that grow by this factor, and is made two at a time."""

_SHORTLIST_CELLS = 2**21
"""The most cells of shortlists that are held at once, which bounds their memory."""


def top_k(
    scorer: Scorer, query: Query, k: int, filters: Filters, rows: np.ndarray | None = None
) -> Lists:
    """The best items, at most `k`, of each of the query's users or of those in some `rows`."""
    rows = np.arange(len(query.users)) if rows is None else rows
    k, informed = min(k, filters.size), query.informed[rows]
    scores, items = np.empty((len(rows), k)), np.empty((len(rows), k), np.int32)
    for are_informed, mask in ((True, informed), (False, ~informed)):
        (some,) = mask.nonzero()
        if not (k and len(some)):
            continue
        if are_informed:
            way = scorer.for_lists(query, len(some), k, filters)
        else:
            way = scorer.for_strangers(query, k, filters)
        if isinstance(way, Shortlist):
            scores[some], items[some] = _by_shortlist(way, rows[some], k, filters)
        else:
            scores[some], items[some] = _by_tiles(way, query, rows[some], k, filters)
    return scores, items


def every_score(
    scorer: Scorer, query: Query, filters: Filters, rows: np.ndarray | None = None
) -> np.ndarray:
    """(rows, catalogue) the scores that lists go by, and NaN where an item could not be listed."""
    scores, items = top_k(scorer, query, filters.size, filters._replace(ordered=False), rows)
    table = np.full((len(scores), len(filters.precedence) + 1), np.nan)
    np.put_along_axis(table, np.where(scores > -np.inf, items, -1), scores, 1)
    return table[:, :-1]


def _by_tiles(scorer: Scorer, query: Query, rows: np.ndarray, k: int, filters: Filters) -> Lists:
    """The best of the best of each tile. Blocks of users are searched on all cores."""
    tiling = scorer.tiling(query, len(rows), filters.size, k)
    searched, place = filters.items, None
    if tiling.in_tie_order:
        searched = np.arange(filters.size) if searched is None else searched
        searched = searched[filters.precedence[searched].argsort()]
    if searched is not None:
        place = np.full(len(filters.precedence) + 1, -1, np.int32)
        place[searched] = np.arange(len(searched))

    def best_of_tile(block: np.ndarray, first: int) -> Lists:
        stretch = slice(first, first + tiling.width)
        tile = Tile(block, stretch if searched is None else searched[stretch], first, place)
        scores, columns = scorer.best_of_tile(query, tile, tiling, k, filters)
        return scores, first + columns if searched is None else searched[first + columns]

    def best_of_block(block: np.ndarray) -> Lists:
        found = [best_of_tile(block, first) for first in range(0, filters.size, tiling.width)]
        if len(found) == 1:
            return found[0]
        scores, items = map(np.hstack, zip(*found, strict=True))
        return in_order(scores, items, k, filters.precedence)

    # Limiting BLAS's threads takes longer than one user's list.
    with one_blas_thread() if len(rows) > 1 else contextlib.nullcontext():
        if len(rows) <= tiling.height:
            return best_of_block(rows)
        blocks = np.array_split(rows, -(-len(rows) // tiling.height))
        found = executors.in_threads(best_of_block, blocks, at_once=query.devices is None)
    scores, items = map(np.vstack, zip(*found, strict=True))
    return scores, items


def _by_shortlist(shortlist: Shortlist, rows: np.ndarray, k: int, filters: Filters) -> Lists:
    """Rescore each user's best items by the cheap scores, and keep the best by the true ones.

    Where the cheap scores are upper bounds, a list is final once its last score is at least the
    bound of the last item that was rescored. Until then the user's shortlist grows.
    """
    scores, items = np.full((len(rows), k), -np.inf), np.zeros((len(rows), k), np.int32)
    filters = filters._replace(ordered=True)

    def rescore(some: np.ndarray, done: int, length: int) -> np.ndarray:
        """Take in the shortlists' places from `done` on. Returns the users who need more."""
        cheap, listed = top_k(shortlist.scorer, shortlist.query, length, filters, rows[some])
        while len(some) and done < length:  # Each stretch raises the bar for the next.
            stretch = slice(done, done := max(_GROWTH * done, shortlist.length))
            bounds, new = cheap[:, stretch], listed[:, stretch]
            could_enter = bounds > scores[some, -1:]
            true = shortlist.rescore(rows[some], new, np.where(could_enter, bounds, -np.inf))
            merged = np.hstack([scores[some], np.where(could_enter, true, -np.inf)])
            best = in_order(merged, np.hstack([items[some], new]), k, filters.precedence)
            scores[some], items[some] = best
            more = shortlist.is_bound & (bounds[:, -1] > scores[some, -1])
            some, cheap, listed = some[more], cheap[more], listed[more]
        return some

    pending, done = np.arange(len(rows)), 0
    while len(pending) and done < filters.size:
        length = max(done, shortlist.length) * (_GROWTH**2 if shortlist.is_bound else 1)
        length = min(length, filters.size)
        blocks = np.array_split(pending, -(-len(pending) * length // _SHORTLIST_CELLS))
        pending = np.concatenate([rescore(block, done, length) for block in blocks if len(block)])
        done = length
    return scores, items
