"""`Scorer`: how a fitted model answers a query. Every model supplies one, from `model.scorer`."""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from probrec.core import Context, Side, described
from probrec.data import Interactions
from probrec.data.feature_frames import aligned
from probrec.data.ids import append_ids, match
from probrec.ops import executors
from probrec.ops.backend import one_blas_thread
from probrec.ops.largest import largest
from probrec.serving import folding
from probrec.serving.draws import Draws, score_of
from probrec.serving.filters import Filters, Items, Lists, Tile
from probrec.serving.fitted import Fitted, cached, in_its_precision
from probrec.serving.folding import Unsolved
from probrec.serving.new_entries import accepted, users_with_entries
from probrec.serving.query import EntriesByUser, Query, on_catalogues, with_training
from probrec.serving.scorers.explanations import explanation, part

_PRIOR_RATINGS = 5
"""A stranger's list shrinks each item's mean as if it had this many more average ratings."""

_TILE_CELLS, _TILE_WIDTH = 2**20, 2**13
"""A tile on the host stays in the cache, and has enough users to be worth reading its items for."""


class Tiling(NamedTuple):
    """How `top_k` cuts the users by items into tiles for a scorer.

    Attributes:
        height, width: the most users and items of a tile.
        in_tie_order: whether the items must come in the order in which they win ties.
    """

    height: int
    width: int
    in_tie_order: bool = False


class Shortlist(NamedTuple):
    """A way to list by costly scores: shortlist by cheap ones, and then rescore the shortlist.

    Attributes:
        scorer, query: what gives the cheap scores.
        rescore: from rows of the query, their (rows, length) items and those items' cheap scores,
            the true scores. A cell whose cheap score is -inf need not be scored.
        length: that of the first shortlist.
        is_bound: whether a cheap score is an upper bound on the true one. The shortlist then grows
            until no other item could enter the list, which makes the list exact.
    """

    scorer: "Scorer"
    query: Query
    rescore: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
    length: int
    is_bound: bool


class Scorer(abc.ABC):
    """Answers the queries of one fit. It is made once, and called by many threads.

    A subclass writes `table`. The other methods have general defaults, to override for speed or
    for more to say. In each, `rows` and `row` are positions in `query.users`, and `items` and
    `item` are positions in the fit's catalogue.
    """

    block_cells = 2**22
    """About how many cells a call of `table` should cover: 16 MB in single precision."""

    lists_by_probability = False
    """Whether a list's scores are probabilities, so that `by="sample"` can draw from them."""

    def __init__(self, fit: Fitted) -> None:
        self.fit = fit

    @property
    def context(self) -> Context:
        return self.fit.context

    @functools.cached_property
    def entries(self) -> EntriesByUser:
        """The training entries."""
        return EntriesByUser(self.fit.data, self.fit.context.user_counts)

    @functools.cached_property
    def draws(self) -> Draws:
        """The fitted parameters."""
        return Draws.of(self.fit)

    # Scores.

    @abc.abstractmethod
    def table(self, query: Query, rows: np.ndarray, items: Items) -> np.ndarray:
        """(rows, items) the scores, in a new array that the caller overwrites."""

    def cells(self, query: Query, row: np.ndarray, item: np.ndarray) -> np.ndarray:
        """(cells,) the scores of any number of cells. An item of -1 is unknown to the fit."""
        scores, order = np.zeros(len(row)), row.argsort()
        sorted_row = row[order]

        def fill(block: slice) -> None:
            own = order[slice(*sorted_row.searchsorted([block.start, block.stop]))]
            rows = np.arange(block.start, block.stop)
            scores[own] = self.cells_of_block(query, rows, row[own] - block.start, item[own])

        with one_blas_thread():
            executors.in_threads(fill, list(self.blocks(len(query.users))))
        return scores

    def cells_of_block(
        self, query: Query, rows: np.ndarray, row: np.ndarray, item: np.ndarray
    ) -> np.ndarray:
        """`cells` for a few users. Here `row` is a position in `rows`."""
        unknown = self.context.center if self.fit.model.predicts_ratings else 0
        return np.where(item >= 0, self.table(query, rows, slice(None))[row, item], unknown)

    def over_draws(
        self,
        query: Query,
        row: np.ndarray,
        item: np.ndarray,
        summary: Callable[[np.ndarray], np.ndarray],
    ) -> np.ndarray:
        """(cells, ...) `summary` of the (draws, cells) scores of some cells under a posterior."""
        return query.draws.map(score_of, summary, query.cells(row, item))

    def default_when(self, seen: bool = False) -> str | None:
        """The pick that a request is about if it does not say; None if that makes no difference.

        Args:
            seen: whether the request is for lists that may hold the users' own items.
        """
        return None

    def blocks(self, count: int) -> Iterator[slice]:
        """`count` users, as many at a time as have `block_cells` cells."""
        height = max(self.block_cells // self.fit.data.n_items, 1)
        return (slice(begin, min(begin + height, count)) for begin in range(0, count, height))

    def explain(self, query: Query, item: int) -> pd.DataFrame:
        """The score of one item for the query's one user, as an `explanation`."""
        return explanation(part("score", self.cells(query, np.zeros(1, int), np.array([item]))))

    def comparable(self, side: Side) -> np.ndarray:
        """For each user or item, whether enough is known of it to find its neighbours."""
        return self.fit.informed(side)

    def similar(self, side: Side, positions: np.ndarray) -> np.ndarray:
        """(positions, all of `side`) similarities, in a new array. -inf means no neighbour."""
        raise ValueError(
            f"{type(self.fit.model).__name__} has no measure of similarity. Use a model with "
            "factors or neighbours, such as GaussianMF or ItemKNN."
        )

    # New entries.

    @in_its_precision
    def condition(
        self, users: pd.Index, history: Interactions | None = None, thompson_seed: int | None = None
    ) -> Query:
        """The query of some distinct users, given their training entries and any in `history`.

        Args:
            thompson_seed: for Thompson sampling. Only a lone user's chosen draw is then solved.
        """
        if history is None:
            position = self.fit.positions(users, "user")
            changed, informed = np.zeros(len(users), bool), self._informed(position)
            return Query(users, position, changed, informed, self.entries, self.draws, position)

        # The history's other users are solved too, since they may share a new group with these.
        history = accepted(self.fit, history)
        everyone = users
        if history.users is not users:
            everyone = append_ids(users, users_with_entries(history), "user")
        new = on_catalogues(history, everyone, self.fit.data.items)
        # A newcomer's id may be of any type, such as "me" among numbers.
        position = match(self.fit.data.users, everyone, "user")
        joined = with_training(self.entries, new, position)
        entries, changed = EntriesByUser(joined, joined.user_counts), new.user_counts > 0
        informed, slot = changed | self._informed(position), np.arange(len(changed), dtype=np.int32)
        query = Query(everyone, position, changed, informed, entries, self.draws, slot)
        if thompson_seed is not None:
            query = query._replace(chosen_draw=self.random_draws(everyone, thompson_seed))
        if history.user_features is not None:
            new = dataclasses.replace(new, user_features=aligned(history.user_features, everyone))
            extras, declared = self.fit.context.extras, self.fit.model.reads_features
            has_features = described(extras, new, "user", declared)
            query = query._replace(informed=informed | has_features)
        query = self.solve_users(query, new)
        return query if everyone is users else query.of_users(users)

    def _informed(self, position: np.ndarray) -> np.ndarray:
        return (position >= 0) & self.fit.informed("user")[position]

    def solve_users(self, query: Query, new: Interactions) -> Query:
        """The query with its users' parameters. A scorer that reads their entries needs none.

        Args:
            new: the history's entries and features, on the query's users and the fit's items.
        """
        return query

    @in_its_precision
    def fold_in(self, new: Interactions, side: Side | None) -> Draws:
        """The parameters once the fit has taken in new entries; see `Fit.fold_in`."""
        return folding.fold_in(self.draws, accepted(self.fit, new), side, self.solve)

    def solve(self, problem: Unsolved, side: Side, rows: np.ndarray) -> None:
        """Solve some rows of one side for their entries, in place in `problem.draws`.

        Args:
            rows: a mask of the side's rows.
        """
        draws = problem.draws
        params = self.fit.model.fold_in(draws.draw(0), draws.data, side, np.flatnonzero(rows))
        draws.sites.update({name: np.asarray(a)[None] for name, a in params.items()})

    # Lists. `top_k` makes them, and asks these how.

    def for_lists(
        self, query: Query, n_users: int, k: int, filters: Filters
    ) -> "Scorer | Shortlist":
        """What makes the lists of so many users most quickly."""
        return self

    def for_strangers(self, query: Query, k: int, filters: Filters) -> "Scorer | Shortlist":
        """What makes the lists of users of whom nothing is known."""
        scores = _safe_scores(self.fit)
        return TableScorer(self.fit, lambda slot, items: np.tile(scores[items], (len(slot), 1)))

    def random_draws(self, users: pd.Index, seed: int) -> np.ndarray:
        """(users,) a draw of the posterior for each, which depends on the id and the seed alone."""
        return self.thompson_draws[user_hashes(users, seed) % len(self.thompson_draws)]

    @functools.cached_property
    def thompson_draws(self) -> np.ndarray:
        """The numbers of the draws among which Thompson sampling chooses, each equally often."""
        return np.arange(self.fit.n_draws, dtype=np.int32)

    def tiling(self, query: Query, n_users: int, n_items: int, k: int) -> Tiling:
        """The shape of the tiles in which to search so many users and items."""
        return Tiling(max(self.block_cells // self.fit.data.n_items, 1), n_items)

    def best_of_tile(
        self, query: Query, tile: Tile, tiling: Tiling, k: int, filters: Filters
    ) -> Lists:
        """The best `k` scores of each of a tile's users, and their columns in the tile."""
        scores = self.table(query, tile.rows, tile.items)
        if filters.adjustment is not None:
            scores += filters.adjustment[tile.items].astype(scores.dtype)
        filters.close(scores, tile, -np.inf)
        if not filters.ordered:
            return scores, np.broadcast_to(np.arange(scores.shape[1]), scores.shape)
        return largest(scores, min(k, scores.shape[1]), filters.precedence[tile.items])


class TableScorer(Scorer):
    """Makes lists from scores that are cheap to compute on the host, such as a matrix product.

    Args:
        scores: from the slots of some of a query's users, and some items, a new array.
    """

    def __init__(self, fit: Fitted, scores: Callable[[np.ndarray, Items], np.ndarray]) -> None:
        super().__init__(fit)
        self.scores = scores

    def table(self, query: Query, rows: np.ndarray, items: Items) -> np.ndarray:
        return self.scores(query.slot[rows], items)

    def tiling(self, query: Query, n_users: int, n_items: int, k: int) -> Tiling:
        # A tile is much wider than a list, so that merging the tiles' lists costs little.
        widest = max(_TILE_WIDTH, _TILE_CELLS // n_users, 8 * k)
        width = math.ceil(n_items / math.ceil(n_items / widest))
        return Tiling(max(_TILE_CELLS // width, 1), width)


def user_hashes(users: pd.Index, seed: int) -> np.ndarray:
    """(users,) 64 random bits for each, which depend on the id and the seed alone."""
    names = np.array([ascii(f"{seed} {user}") for user in users], object)
    return pd.util.hash_array(names, categorize=False)


@cached
def _safe_scores(fit: Fitted) -> np.ndarray:
    """(items,) scores for anyone: popularity or, for ratings, a lower bound on the item's mean.

    The bound is two standard errors below the shrunken mean, so that an item with two ecstatic
    ratings does not lead.
    """
    context, counts = fit.context, fit.context.item_counts
    if not fit.model.predicts_ratings:
        return counts
    mean = context.item_totals / np.maximum(context.item_weights, 1e-30)
    shrunken = (mean - context.center) * counts / (counts + _PRIOR_RATINGS)
    return context.center + shrunken - 2 * context.spread / np.sqrt(counts + _PRIOR_RATINGS)
