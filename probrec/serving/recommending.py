"""`recommend`: from a request's arguments to a query and filters, and from `top_k` to a frame."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.special import ndtri

from probrec.data import Interactions
from probrec.data.ids import Ids, as_ids, match
from probrec.data.item_filters import Exclusions, ItemFilter
from probrec.ops import executors, memory
from probrec.ops.executors import Devices
from probrec.ops.ragged import RowIndex
from probrec.ops.settings import Count, NonNegative, Settings, Share, Whole
from probrec.serving.asked_cells import read_context, read_ids
from probrec.serving.filters import Filters, Lists, UserItems, precedence
from probrec.serving.fitted import Fitted, cached, in_its_precision
from probrec.serving.new_entries import (
    History,
    is_nameless,
    named,
    read_history,
    users_with_entries,
)
from probrec.serving.query import Query, When
from probrec.serving.quick_frames import distinct, frame_of, taken
from probrec.serving.scorers.gumbel_scorer import GumbelScorer
from probrec.serving.scorers.scorer import Scorer, user_hashes
from probrec.serving.top_k import every_score, top_k

HEAD_SHARE = 0.2
"""The head is this share of the catalogue, with the most entries. The rest is the tail."""

_BYTES_PER_PLACE = 60
"""What one row of the resulting frame takes, with the arrays that it is made from."""

_GUARDED_PLACES = 2**14
"""Fewer places than this take under a megabyte, so a request for them skips the memory guard."""


class Listing(Settings):
    """How lists are made; see `Fit.recommend`. The two filters have been read by `item_filters`."""

    k: Count = 10
    by: Literal["mean", "upper", "lower", "thompson", "sample"] = "mean"
    interval: Share = 0.9
    popularity_penalty: NonNegative = 0.0
    tail_quota: Whole = 0
    seen: bool = False
    seed: Whole = 0
    context: Mapping[str, Any] | None = None
    candidates: ItemFilter | None = None
    exclude: Exclusions | None = None
    devices: Devices | None = None
    when: When | None = None


def recommend(
    scorer: Scorer, asked: Ids | Hashable, given: History | None, listing: Listing
) -> pd.DataFrame:
    """See `Fit.recommend`. `asked` and `given` are its `users` and `history`."""
    thompson_seed = listing.seed if listing.by == "thompson" else None

    def lists(users: pd.Index, history: Interactions | None) -> pd.DataFrame:
        return lists_of(scorer, scorer.condition(users, history, thompson_seed), listing)

    return for_users(lists, scorer.fit, asked, given, listing)


def for_users(
    answer: Callable[[pd.Index, Interactions | None], pd.DataFrame],
    fit: Fitted,
    asked: Ids | Hashable,
    given: History | None,
    listing: Listing,
) -> pd.DataFrame:
    """Read a request's users and history, and `answer` them with rows in the users' order."""
    history = read_history(fit, given)
    users = _default_users(fit, history) if asked is None else distinct(as_ids(asked, "user"))
    history, filters = named(history, users), (listing.candidates, *(listing.exclude or ()))
    if is_nameless(history) and not all(isinstance(each, pd.Index | None) for each in filters):
        raise ValueError(
            "The history names no user, so no user's own candidates or exclusions apply. Give "
            "plain item ids, or name the user as the first argument."
        )
    if listing.by != "thompson" or history is None or len(users) < 2:
        return answer(users, history)
    frame = pd.concat([answer(*each) for each in _apart(users, history)], ignore_index=True)
    row = match(users, as_ids(frame["user"], "user"), "user")
    frame["user"] = taken(users, row)
    return frame.iloc[row.argsort(kind="stable")].reset_index(drop=True)


def _apart(users: pd.Index, history: Interactions) -> Iterator[tuple[pd.Index, Interactions]]:
    """Each user of whom the history tells, with their own entries; and then all the others.

    Users who are solved together share random numbers, and may share a new group such as a day's.
    A Thompson draw must not depend on who else is in the request, so each is solved alone.
    """
    position = match(history.users, users, "user")
    index = RowIndex.of(history.user_index, history.n_users)
    is_told = index.lengths[position] > 0 if history.user_features is None else position >= 0
    for rows in (*np.flatnonzero(is_told)[:, None], np.flatnonzero(~is_told)):
        if len(rows):
            yield users[rows], history.take(index.select(position[rows])[1])


@in_its_precision
def lists_of(scorer: Scorer, query: Query, listing: Listing) -> pd.DataFrame:
    """The frame of the lists of a query's users."""
    query, filters = prepared(scorer, query, listing)
    require_memory(len(query.users) * min(listing.k, filters.size), "Making these lists")
    if listing.by == "sample":
        scorer = GumbelScorer(scorer, user_hashes(query.users, listing.seed), filters)

    scores, items = top_k(scorer, query, listing.k, filters)
    if listing.tail_quota:
        tail = _tail(scorer.fit)
        rare = np.flatnonzero(tail) if filters.items is None else filters.items[tail[filters.items]]
        reserved = top_k(scorer, query, listing.tail_quota, filters._replace(items=rare))
        scores, items = _with_reserved((scores, items), reserved, tail, listing.k)
    row, rank = listed = np.nonzero(scores > -np.inf)
    item, score = items[listed], scores[listed]
    if isinstance(scorer, GumbelScorer):
        score = scorer.probabilities(row, item, score)
    ids = {"user": taken(query.users, row), "item": taken(scorer.fit.data.items, item)}
    return frame_of(ids | {"rank": rank + 1, "score": score})


def require_memory(places: float, what: str) -> None:
    """Refuse a frame of so many rows if it would not fit."""
    if places > _GUARDED_PLACES:
        remedy = "Ask for fewer users at a time, fewer candidates or a lower k."
        memory.require(_BYTES_PER_PLACE * places, what, remedy, on_device=False)


@in_its_precision
def all_scores(scorer: Scorer, query: Query, listing: Listing) -> np.ndarray:
    """(users, items) the scores that lists go by, and NaN where an item could not be listed."""
    return every_score(scorer, *prepared(scorer, query, listing))


def in_tail(item_counts: np.ndarray) -> np.ndarray:
    """(items,) whether each item is in the long tail."""
    size = len(item_counts)
    ranked = np.lexsort((precedence(size), -item_counts))
    return ~np.isin(np.arange(size), ranked[: int(np.ceil(HEAD_SHARE * size))])


@cached
def _tail(fit: Fitted) -> np.ndarray:
    return in_tail(fit.context.item_counts)


def _default_users(fit: Fitted, history: Interactions | None) -> pd.Index:
    """Those of the history or, without one, all whose entries this process holds."""
    if history is not None:
        return users_with_entries(history)
    return fit.data.users if fit.is_whole else fit.data.users[fit.holds_user]


def prepared(scorer: Scorer, query: Query, listing: Listing) -> tuple[Query, Filters]:
    """Check a request's arguments, and put each in the query or in the filters."""
    fit, sds = scorer.fit, None
    if listing.by == "sample" and not scorer.lists_by_probability:
        raise ValueError(
            f'by="sample" draws from the probabilities of picks, and {type(fit.model).__name__} '
            'gives none. Fit Choice, or use by="thompson" with a posterior.'
        )
    if listing.by not in ("mean", "sample"):
        fit.require_posterior(f'Ranking by="{listing.by}"')
    if listing.by in ("upper", "lower"):
        sds = float(ndtri((1 + listing.interval) / 2)) * (1 if listing.by == "upper" else -1)
    if listing.tail_quota > listing.k:
        raise ValueError(f"tail_quota is {listing.tail_quota}, more than k={listing.k}. Lower it.")
    if listing.devices is not None and not len(listing.devices):
        raise ValueError("devices= is empty. Give jax.local_devices(), or leave it out.")
    if executors.spans_processes(listing.devices):
        raise ValueError("Each process lists for its own users. Give it jax.local_devices().")
    if not (fit.is_whole or fit.holds_user[query.position[query.position >= 0]].all()):
        raise ValueError("Another process holds some of these users' entries. Ask that process.")

    context = read_context(fit, listing.context)
    nobody = np.zeros((0, 1), int)
    query.draws.cells(nobody, nobody, context)  # It refuses values of the wrong type.
    chosen = query.chosen_draw
    if listing.by == "thompson" and chosen is None:
        chosen = scorer.random_draws(query.users, listing.seed)
    query = query._replace(context=context, sds=sds, chosen_draw=chosen, devices=listing.devices)
    query = query._replace(when=listing.when or scorer.default_when(listing.seen))
    return query, _filters(fit, query, listing)


def _filters(fit: Fitted, query: Query, listing: Listing) -> Filters:
    items, only, barred, adjustment = None, None, [], None
    if not listing.seen:
        picks = query.inner or query  # Its history may hold picks that have no rating.
        barred.append(UserItems(picks.entries.index, picks.entries.seen, picks.slot))

    if isinstance(listing.candidates, pd.Index):
        positions = fit.positions(listing.candidates, "item")
        items = np.unique(positions[positions >= 0])
    elif listing.candidates is not None:
        only = _pairs(fit, query, listing.candidates)

    for excluded in listing.exclude or ():
        if isinstance(excluded, pd.Index):
            items = np.arange(fit.data.n_items) if items is None else items
            items = items[~np.isin(items, fit.positions(excluded, "item"))]
        else:
            barred.append(_pairs(fit, query, excluded))

    if listing.popularity_penalty:
        adjustment = -listing.popularity_penalty * np.log1p(fit.context.item_counts)
    return Filters(precedence(fit.data.n_items, listing.seed), items, only, (*barred,), adjustment)


def _pairs(fit: Fitted, query: Query, pairs: pd.DataFrame | Interactions) -> UserItems:
    """Those of some user and item pairs that are of the query's users."""
    user, item = read_ids(fit, pairs)
    match(fit.data.users, user, "user")  # It refuses "7" for the user 7.
    row = match(query.users, user, "user")
    return UserItems.of(row, fit.positions(item, "item"), len(query.users))


def _with_reserved(best: Lists, reserved: Lists, tail: np.ndarray, k: int) -> Lists:
    """Lists that hold the reserved tail items and the best of the rest, in order of score."""
    (scores, items), (tail_scores, tail_items) = best, reserved
    # The first tail items of the plain list are the reserved ones.
    repeated = tail[items] & (tail[items].cumsum(1) <= tail_scores.shape[1])
    usable = ~repeated & (scores > -np.inf)
    free_places = k - (tail_scores > -np.inf).sum(1, keepdims=True)
    scores = np.where(usable & (usable.cumsum(1) <= free_places), scores, -np.inf)
    scores, items = np.hstack([scores, tail_scores]), np.hstack([items, tail_items])
    order = np.argsort(-scores, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(scores, order, 1), np.take_along_axis(items, order, 1)
