"""Each user's best items, from tiles of users by items whose size does not grow with the data.

A tile's scores come by the quickest route that the model allows: its own `Scorer`, a product of
its factors, a `Summary` of its posterior, or else the compiled model under every draw.
"""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from probrec.core import Cells
from probrec.ops import executors
from probrec.ops.backend import on_cpu, one_blas_thread
from probrec.ops.largest import in_order, largest
from probrec.results import posterior_summary, products, tiles
from probrec.results.filters import Filters, precedence
from probrec.results.fitted import Fitted, cached

_HOST_CELLS, _HOST_WIDTH = 2**20, 2**13
"""A tile of products stays in the cache, and has rows enough to be worth reading its items for."""

_FEW_USERS = 8
"""Up to so many, the host is quicker than the way to an accelerator and back."""

_SHORTLIST_SHARE = 0.25
"""Of the items. A longer shortlist would save nothing."""

Table = Callable[[np.ndarray, Any], np.ndarray]
"""From users' positions, and items' positions or a slice of them, a new (users, items) array."""

Lists = tuple[np.ndarray, np.ndarray]
"""(users, k) scores, -inf where there is no item to give, and item positions."""


@cached
def for_anyone(fit: Fitted) -> np.ndarray:
    """(items,) scores for a user of whom nothing is known.

    Popularity or, for ratings, a lower bound on the item's mean rating, so that an item with two
    ecstatic ratings does not lead.
    """
    context = fit.context
    if not fit.model.predicts_ratings:
        return context.item_counts
    counts, weights = context.item_counts, np.maximum(context.item_weights, 1e-30)
    lift = (context.item_totals / weights - context.center) * counts / (counts + 5)
    return context.center + lift - 2 * context.spread / np.sqrt(counts + 5)


class Search(NamedTuple):
    """A request for lists."""

    fit: Fitted
    users: np.ndarray  # positions, or -1
    items: np.ndarray | None  # the only ones to list; None for all
    filters: Filters
    adjustment: np.ndarray | None  # (items,) added to the scores
    sds: float | None  # posterior standard deviations to add
    chosen: np.ndarray | None  # (users,) the one draw to use in place of the mean
    context: Any
    seed: int
    devices: Sequence[Any] | None
    ordered: bool = True  # False is for lists of all the items, and spares sorting them.

    @property
    def size(self) -> int:
        """The number of items to choose from."""
        return self.fit.data.n_items if self.items is None else len(self.items)

    @property
    def precedence(self) -> np.ndarray:
        return precedence(self.fit.data.n_items, self.seed)

    def best(self, k: int, rows: np.ndarray | None = None) -> Lists:
        """The best, at most `k`, of each user or of those in some `rows`."""
        rows = np.arange(len(self.users)) if rows is None else rows
        k, users = min(k, self.size), self.users[rows]
        lists = np.empty((len(users), k)), np.empty((len(users), k), np.int32)
        personal = (users >= 0) & self.fit.informed("user")[users]
        personal |= self.fit.scorer is not None and self.fit.scorer.serves_strangers
        for wanted, route in ((personal, self._personal), (~personal, self._impersonal)):
            if k and len(some := np.flatnonzero(wanted)):
                lists[0][some], lists[1][some] = route(rows[some], k)
        return lists

    def _impersonal(self, some: np.ndarray, k: int) -> Lists:
        scores = for_anyone(self.fit.trained)
        return self._on_host(lambda users, items: np.tile(scores[items], (len(users), 1)), some, k)

    def _personal(self, some: np.ndarray, k: int) -> Lists:
        fit = self.fit
        if scorer := fit.scorer:
            height = max(scorer.block_cells // fit.data.n_items, 1)
            return self._on_host(
                lambda users, items: scorer.lists(fit.histories(users))[:, items],
                some,
                k,
                (height, self.size),
            )
        if self.devices is None and self.chosen is None and (on_cpu() or len(some) <= _FEW_USERS):
            if product := products.of_scores(fit):
                return self._on_host(product.table, some, k)
            if brief := posterior_summary.if_worthwhile(fit, len(some), self.size, self.context):
                return self._summarised(brief, some, k)
        return self._on_devices(some, k)

    def _summarised(self, brief: posterior_summary.Summary, some: np.ndarray, k: int) -> Lists:
        """A response keeps the predictors' order but for their spreads, so few need theirs."""
        longer = (2 if self.sds is None else 4) * (k + 4)
        if (
            brief.response is None
            or self.adjustment is not None
            or longer > _SHORTLIST_SHARE * self.size
        ):
            return self._on_host(partial(brief.table, sds=self.sds), some, k)
        rough = brief._replace(response=None)
        scores, items = self._on_host(partial(rough.table, sds=self.sds), some, longer)
        refined = brief.listed(self.users[some], items, self.sds)
        return in_order(np.where(scores > -np.inf, refined, -np.inf), items, k, self.precedence)

    def _on_host(self, table: Table, some: np.ndarray, k: int, shape: Any = None) -> Lists:
        widest = max(_HOST_WIDTH, _HOST_CELLS // len(some), 8 * k)
        width = -(-self.size // -(-self.size // widest))
        height, width = shape or (max(_HOST_CELLS // width, 1), width)
        place, order = self._places(self.items), self.precedence

        def rank(rows: np.ndarray, first: int) -> Lists:
            items: Any = slice(first, first + width)
            items = items if self.items is None else self.items[items]
            scores = table(self.users[rows], items)
            if self.adjustment is not None:
                scores += self.adjustment[items].astype(scores.dtype)
            self.filters.close(scores, -np.inf, rows, place, first)
            if self.ordered:
                values, columns = largest(scores, min(k, scores.shape[1]), order[items])
            else:
                values, columns = scores, np.broadcast_to(np.arange(k), scores.shape)
            return values, columns + first if self.items is None else items[columns]

        with one_blas_thread() if len(some) > 1 else contextlib.nullcontext():
            return self._tiled(rank, some, k, height, width)

    def _on_devices(self, some: np.ndarray, k: int) -> Lists:
        fit, shards = self.fit, len(self.devices or [None])
        items = np.arange(self.size) if self.items is None else self.items
        items = items[self.precedence[items].argsort()].astype(np.int32)
        height, width = tiles.shape(fit, -(-len(some) // shards), len(items), k)
        place, height = self._places(items), height * shards
        adjustment = np.zeros(fit.data.n_items) if self.adjustment is None else self.adjustment

        def rank(rows: np.ndarray, first: int) -> Lists:
            padded, item = np.resize(rows, height), np.resize(items[first : first + width], width)
            closed, user = np.zeros((height, width), bool), self.users[padded, None]
            self.filters.close(closed, True, padded, place, first)
            closed[:, len(items) - first :] = True
            cells = Cells(user, item[None], columns=fit.columns_at(self.context, user, item[None]))
            chosen = None if self.chosen is None else self.chosen[padded]
            options = adjustment[item], self.sds, chosen, k, self.devices
            values, columns = tiles.best(fit, cells, closed, *options)
            return values[: len(rows)], item[columns[: len(rows)]]

        return self._tiled(rank, some, k, height, width)

    def _places(self, items: np.ndarray | None) -> np.ndarray | None:
        """Each item's place among `items`, or -1."""
        if items is None:
            return None
        place = np.full(self.fit.data.n_items, -1, np.int32)
        place[items] = np.arange(len(items))
        return place

    def _tiled(self, rank: Any, some: np.ndarray, k: int, height: int, width: int) -> Lists:
        """The best of what `rank(rows, first)` finds in each tile, on all cores."""

        def block(rows: np.ndarray) -> Lists:
            best, *others = (rank(rows, first) for first in range(0, self.size, width))
            if not others:
                return best
            values, items = map(np.hstack, zip(best, *others, strict=True))
            return in_order(values, items, k, self.precedence)

        if len(some) <= height:
            return block(some)
        blocks = np.array_split(some, -(-len(some) // height))
        found = executors.in_threads(block, blocks, at_once=self.devices is None)
        values, items = map(np.vstack, zip(*found, strict=True))
        return values, items
