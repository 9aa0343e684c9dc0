"""Top-k lists: who is listed what, under which filters and quotas."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.special import ndtri

from probrec.data import Interactions
from probrec.data.ids import as_ids
from probrec.data.item_filters import as_item_filter
from probrec.ops import executors, memory
from probrec.ops.settings import Count, NonNegative, Settings, Share, Whole
from probrec.results import joint
from probrec.results.filters import Filters, Marks, precedence
from probrec.results.fitted import Fitted, cached, in_its_precision
from probrec.results.quick_frames import distinct, frame_of, taken
from probrec.results.topk import Lists, Search

HEAD_SHARE = 0.2
"""The head is this share of the catalogue, with the most entries. The rest is the tail."""

_TRIFLE = 2**20
"""Bytes. Finding out how much memory there is takes longer than making lists this small."""


class Listing(Settings):
    """How lists are made; see `Fit.recommend`."""

    k: Count = 10
    by: Literal["mean", "upper", "lower", "thompson"] = "mean"
    interval: Share = 0.9
    popularity_penalty: NonNegative = 0.0
    tail_quota: Whole = 0
    seen: bool = False
    seed: Whole = 0
    context: Any | None = None


def in_tail(item_counts: np.ndarray) -> np.ndarray:
    """(items,) whether each item is in the long tail."""
    ranked = np.lexsort((precedence(size := len(item_counts)), -item_counts))
    return ~np.isin(np.arange(size), ranked[: int(np.ceil(HEAD_SHARE * size))])


def _is_pairs(given: Any) -> bool:
    return isinstance(given, Interactions) or hasattr(given, "columns")


def _pairs(fit: Fitted, users: pd.Index, cells: Any) -> Marks:
    """Those of the cells that belong to the listed users."""
    frame, _, item = fit.cell_positions(cells)
    row = users.astype(object).get_indexer(frame["user"].astype(object))
    return Marks.of(row, item, len(users))


def _open_items(fit: Fitted, candidates: Any, exclude: Any) -> np.ndarray | None:
    """The positions that ids for every user leave; None if there are no such ids."""
    only, never = (None if _is_pairs(ids) else ids for ids in (candidates, exclude))
    if only is None and never is None:
        return None
    is_open = np.full(fit.data.n_items + 1, only is None)
    for ids, value in ((only, True), (never, False)):
        if ids is not None:
            is_open[fit.positions(ids, "item")] = value
    return np.flatnonzero(is_open[:-1])


def _search(
    fit: Fitted, users: Any, listing: Listing, candidates: Any, exclude: Any, devices: Any
) -> tuple[pd.Index, Search]:
    """The distinct users' ids, and the request for their lists."""
    if listing.by != "mean":
        fit.require_posterior(f'Ranking by="{listing.by}"')
    if listing.tail_quota > listing.k:
        raise ValueError(f"tail_quota is {listing.tail_quota}, more than k={listing.k}. Lower it.")
    if executors.spans_processes(devices):
        raise ValueError("Each process lists for its own users. Give it jax.local_devices().")
    data, counts = fit.data, fit.context.user_counts
    if users is None:
        rows = np.flatnonzero(data.user_counts == counts)
        users = data.users if len(rows) == data.n_users else data.users[rows]
    else:
        users = distinct(as_ids(users, "user"))
        rows = fit.positions(users, "user")
    if not (fit.trained.is_whole or (data.user_counts == counts)[rows[rows >= 0]].all()):
        raise ValueError("Another process holds some of these users' entries. Ask that process.")

    candidates = as_item_filter("candidates", candidates, data.items)
    exclude = as_item_filter("exclude", exclude, data.items)
    barred = [] if listing.seen else [Marks(fit.by_user, data.item_index, rows)]
    barred += [_pairs(fit, users, exclude)] if _is_pairs(exclude) else []
    only = _pairs(fit, users, candidates) if _is_pairs(candidates) else None
    adjustment = sds = chosen = None
    if listing.popularity_penalty:
        adjustment = -listing.popularity_penalty * np.log1p(fit.context.item_counts)
    if listing.by == "thompson":
        chosen = np.random.default_rng(listing.seed).integers(fit.n_draws, size=len(rows))
    elif listing.by != "mean":
        sds = float(ndtri((1 + listing.interval) / 2)) * (1 if listing.by == "upper" else -1)
    items, context = _open_items(fit, candidates, exclude), fit.checked_context(listing.context)
    fit.columns_at(context, rows[:0], rows[:0])  # for its refusals
    return users, Search(
        fit,
        rows,
        items,
        Filters(barred, only),
        adjustment,
        sds,
        chosen,
        context,
        listing.seed,
        devices,
    )


@in_its_precision
def recommend(
    fit: Fitted, users: Any, listing: Listing, candidates: Any, exclude: Any, devices: Any = None
) -> pd.DataFrame:
    """See `Fit.recommend`."""
    users, search = _search(fit, users, listing, candidates, exclude, devices)
    if (size := 60 * len(users) * min(listing.k, search.size)) > _TRIFLE:
        remedy = "Ask for fewer users at a time, or a lower k."
        memory.require(size, "Making these lists", remedy, on_device=False)

    best: Callable[[Search, int], Lists] = Search.best if fit.choice is None else joint.best
    scores, found = best(search, listing.k)
    if listing.tail_quota:
        tail = _tail(fit.trained)
        rare = np.flatnonzero(tail) if search.items is None else search.items[tail[search.items]]
        reserved = best(search._replace(items=rare), listing.tail_quota)
        scores, found = _with_reserved(scores, found, *reserved, tail, listing.k)
    row, rank = listed = np.nonzero(scores > -np.inf)
    columns = {"user": taken(users, row), "item": taken(fit.data.items, found[listed])}
    return frame_of(columns | {"rank": rank + 1, "score": scores[listed]})


@in_its_precision
def all_scores(
    fit: Fitted, users: Any, listing: Listing, candidates: Any, exclude: Any, devices: Any = None
) -> np.ndarray:
    """(users, items) the scores that `recommend` goes by, and NaN where it would list nothing."""
    users, search = _search(fit, users, listing, candidates, exclude, devices)
    if fit.choice is None:
        scores, found = search._replace(ordered=False).best(search.size)
    else:
        scores, found = joint.best(search, search.size)
    table = np.full((len(users), fit.data.n_items + 1), np.nan)
    np.put_along_axis(table, np.where(scores > -np.inf, found, -1), scores, 1)
    return table[:, :-1]


@cached
def _tail(fit: Fitted) -> np.ndarray:
    return in_tail(fit.context.item_counts)


def _with_reserved(
    scores: Any, items: Any, tail_scores: Any, tail_items: Any, tail: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Lists that hold the reserved tail items and the best of the rest, in order of score."""
    repeated = tail[items] & (tail[items].cumsum(1) <= tail_scores.shape[1])
    usable = ~repeated & (scores > -np.inf)
    room = k - (tail_scores > -np.inf).sum(1, keepdims=True)
    scores = np.where(usable & (usable.cumsum(1) <= room), scores, -np.inf)
    scores, items = np.hstack([scores, tail_scores]), np.hstack([items, tail_items])
    order = np.argsort(-scores, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(scores, order, 1), np.take_along_axis(items, order, 1)
