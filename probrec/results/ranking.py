"""Top-k lists: who is listed what, under which filters and quotas."""

from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import ndtri

from probrec.data import Interactions
from probrec.data.ids import as_ids
from probrec.ops import executors, memory
from probrec.ops.settings import Count, NonNegative, Settings, Share, Whole
from probrec.results import topk
from probrec.results.fitted import Fitted, in_its_precision

HEAD_SHARE = 0.2
"""The head is this share of the catalogue, with the most entries. The rest is the tail."""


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
    order = topk.tie_order(len(item_counts))
    ranked = order[np.argsort(-item_counts[order], kind="stable")]
    return ~np.isin(np.arange(len(order)), ranked[: int(np.ceil(HEAD_SHARE * len(order)))])


def _scoring(fit: Fitted, listing: Listing, users: np.ndarray) -> topk.Scoring:
    bound = float(ndtri((1 + listing.interval) / 2))
    chosen = np.random.default_rng(listing.seed).integers(fit.n_draws, size=len(users))
    return topk.Scoring(
        adjustment=-listing.popularity_penalty * np.log1p(fit.context.item_counts),
        sds={"upper": bound, "lower": -bound}.get(listing.by),
        chosen=chosen if listing.by == "thompson" else None,
        columns=fit.columns_at(listing.context, users[:, None], np.arange(fit.data.n_items)[None]),
    )


def _is_pairs(given: Any) -> bool:
    return isinstance(given, Interactions) or hasattr(given, "columns")


def _pairs(fit: Fitted, users: pd.Index, cells: Any) -> sparse.csr_array:
    """(users, items) marks of the cells that belong to the listed users."""
    frame, _, item = fit.cell_positions(cells)
    row = users.astype(object).get_indexer(frame["user"].astype(object))
    kept = (row >= 0) & (item >= 0)
    marks = np.ones(kept.sum(), bool)
    return sparse.csr_array((marks, (row[kept], item[kept])), (len(users), fit.data.n_items))


def _seen(data: Interactions, rows: np.ndarray) -> sparse.csr_array:
    """(users, items) marks of the training entries of the users at `rows`."""
    wanted = np.zeros(data.n_users + 1, bool)
    wanted[rows] = True
    kept = slice(None) if wanted[:-1].all() else wanted[data.user_index]
    cells = data.user_index[kept], data.item_index[kept]
    marks = sparse.coo_array((np.ones(len(cells[0]), bool), cells), (len(wanted), data.n_items))
    marks.has_canonical_format = True  # Neither a mark's place nor a second one matters here.
    return marks.tocsr()[rows]


@in_its_precision
def recommend(
    fit: Fitted, users: Any, listing: Listing, candidates: Any, exclude: Any, devices: Any = None
) -> pd.DataFrame:
    """See `Fit.recommend`."""
    if listing.by != "mean":
        fit.require_posterior(f'Ranking by="{listing.by}"')
    if listing.tail_quota > listing.k:
        raise ValueError(f"tail_quota is {listing.tail_quota}, more than k={listing.k}. Lower it.")
    if executors.spans_processes(devices):
        raise ValueError("Each process lists for its own users. Give it jax.local_devices().")
    data = fit.data
    held_here = data.user_counts == fit.context.user_counts
    users = data.users[held_here] if users is None else as_ids(users, "user").unique()
    rows = fit.positions(users, "user")
    if not held_here[rows[rows >= 0]].all():
        raise ValueError("Another process holds some of these users' entries. Ask that process.")

    barred = (
        sparse.csr_array((len(rows), data.n_items), dtype=bool)
        if listing.seen
        else _seen(data, rows)
    )
    only, open_items = None, np.ones(data.n_items + 1, bool)
    if _is_pairs(candidates):
        only = _pairs(fit, users, candidates)
    elif candidates is not None:
        open_items = np.isin(np.arange(len(open_items)), fit.positions(candidates, "item"))
    if _is_pairs(exclude):
        barred = barred + _pairs(fit, users, exclude)
    elif exclude is not None:
        open_items[fit.positions(exclude, "item")] = False
    items = topk.tie_order(data.n_items, listing.seed)
    items = items[open_items[items]]

    size = 60 * len(rows) * min(listing.k, len(items))
    memory.require(
        size, "Making these lists", "Ask for fewer users at a time, or a lower k.", on_device=False
    )

    scoring, filters = _scoring(fit, listing, rows), topk.Filters(barred, only)

    def best(items: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        return topk.best(fit, scoring, rows, items, k, filters, devices)

    scores, chosen = best(items, listing.k)
    if listing.tail_quota:
        tail = in_tail(fit.context.item_counts)
        reserved = best(items[tail[items]], listing.tail_quota)
        scores, chosen = _with_reserved(scores, chosen, *reserved, tail, listing.k)
    row, rank = np.nonzero(scores > -np.inf)
    return pd.DataFrame(
        {
            "user": users.take(row),
            "item": data.items.take(chosen[row, rank]),
            "rank": rank + 1,
            "score": scores[row, rank].astype(float),
        }
    )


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
