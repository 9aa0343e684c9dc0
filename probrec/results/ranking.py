"""Top-k lists, from tiles of users by items whose size does not grow with the data."""

import functools
from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import ndtri

from probrec.data import Interactions
from probrec.data.ids import as_ids
from probrec.models.base import Neighbourhood, Params
from probrec.ops import executors
from probrec.ops.frozen import Count, Frozen, NonNegative, Settings, Share, Whole
from probrec.results.fitted import Fitted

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


def in_tail(item_counts: np.ndarray) -> np.ndarray:
    """(items,) whether each item is in the long tail."""
    head = np.argsort(-item_counts, kind="stable")[: int(np.ceil(HEAD_SHARE * len(item_counts)))]
    return ~np.isin(np.arange(len(item_counts)), head)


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


class _Scorer(Frozen):
    """What every tile shares."""

    model: Any
    draws: Params
    items: Any  # (width,) the tile's items
    adjustment: Any  # (width,) added to the scores
    sds: float  # how many posterior standard deviations to add
    by: str
    k: int


def _best_of_tile(scorer: _Scorer, tile: tuple[Any, Any, Any]) -> tuple[jax.Array, jax.Array]:
    """The kernel: the k best allowed scores of some users, and their items."""
    users, chosen, allowed = tile
    count = len(next(iter(scorer.draws.values())))

    def score(number: Any) -> jax.Array:
        draw = {name: a[number] for name, a in scorer.draws.items()}
        return scorer.model.score(draw, users[:, None], scorer.items[None]).astype(float)

    first = score(0)

    def add(number: int, sums: tuple[Any, Any]) -> tuple[Any, Any]:
        change = score(number) - first
        weight = (chosen == number)[:, None] if scorer.by == "thompson" else 1 / count
        bounded = scorer.by in ("upper", "lower")
        return sums[0] + weight * change, sums[1] + weight * change**2 if bounded else sums[1]

    scores = first
    if count > 1:
        mean, square = jax.lax.fori_loop(1, count, add, (0 * first, 0 * first))
        scores = first + mean + scorer.sds * jnp.sqrt(jnp.maximum(square - mean**2, 0))
    return _best(scores + scorer.adjustment, allowed, scorer.items, scorer.k)


@functools.partial(jax.jit, static_argnames="k")
def _best(scores: Any, allowed: Any, items: Any, k: int) -> tuple[jax.Array, jax.Array]:
    best, at = jax.lax.top_k(jnp.where(allowed, scores, -jnp.inf).astype(jnp.float32), k)
    return best, items[at]


class _Ranker:
    """The best items of given users, under per-user filters of shape (users, items)."""

    def __init__(self, fit: Fitted, listing: Listing, devices: Sequence[Any] | None) -> None:
        self.fit, self.listing, self.devices = fit, listing, devices
        self.adjustment = -listing.popularity_penalty * np.log1p(fit.context.item_counts)

    def best(
        self, users: np.ndarray, items: np.ndarray, k: int, barred: Any, only: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """(users, at most k) scores, -inf where there is no item to give, and item positions."""
        fit, k = self.fit, min(k, len(items))
        scores, chosen = np.empty((len(users), k), np.float32), np.empty((len(users), k), np.int32)
        described = (users >= 0) & fit.model.describes(fit.data, "user")[users]
        personal = fit.known(users, "user") | described
        lucky = np.random.default_rng(self.listing.seed).integers(fit.n_draws, size=len(users))
        for group in np.unique(personal) if k else ():
            rows = np.flatnonzero(personal == group)
            on_host = not group or isinstance(fit.model, Neighbourhood)
            tiles = -(
                -len(items)
                // (len(items) if on_host else max(2**14 if executors.on_cpu() else 2**17, k))
            )
            width = max(-(-len(items) // tiles), k)
            tallest = max((2**20 if executors.on_cpu() else 2**27) // width, 1 if on_host else 128)
            height = 2 ** int(min(np.log2(tallest), np.ceil(np.log2(max(len(rows), 8)))))
            executor = executors.choose(None if on_host else self.devices, -(-len(rows) // height))
            for begin in range(0, len(rows), height * executor.shards):
                some = np.resize(
                    rows[begin : begin + height * executor.shards], height * executor.shards
                )
                filters = barred[some], None if only is None else only[some]
                found = []
                for first in range(0, len(items), width):
                    columns = np.resize(items[first : first + width], width)
                    allowed = _allowed(*filters, columns, len(items) - first)
                    if on_host:
                        found.append(self._on_host(users[some], group, columns, allowed, k))
                    else:
                        tile = users[some], lucky[some], allowed
                        found.append(self._on_devices(executor, tile, columns, k))
                values, places = (np.hstack(arrays) for arrays in zip(*found, strict=True))
                order = np.argsort(-values, axis=1, kind="stable")[:, :k]
                scores[some] = np.take_along_axis(values, order, 1)
                chosen[some] = np.take_along_axis(places, order, 1)
        return scores, chosen

    def _on_host(self, users: Any, personal: bool, items: Any, allowed: Any, k: int) -> Any:
        fit = self.fit
        scores = fit.model.score_users(fit.params, fit.data, users) if personal else for_anyone(fit)
        return _best(scores[..., items] + self.adjustment[items], allowed, items, k)

    def _on_devices(self, executor: executors.Executor, tile: Any, items: Any, k: int) -> Any:
        fit, by = self.fit, self.listing.by
        sds = {"upper": 1, "lower": -1}.get(by, 0) * float(ndtri((1 + self.listing.interval) / 2))
        scorer = _Scorer(fit.model, fit.padded_draws, items, self.adjustment[items], sds, by, k)
        stacked = [a.reshape(executor.shards, -1, *a.shape[1:])[executor.local] for a in tile]
        pieces = executor.map(_best_of_tile, scorer, executor.place(tuple(stacked)))
        return [np.concatenate(arrays) for arrays in zip(*pieces, strict=True)]


def _allowed(barred: Any, only: Any, columns: np.ndarray, real: int) -> np.ndarray:
    """(users, width) which cells of a tile may be listed; columns past `real` are padding."""
    allowed = np.zeros((barred.shape[0], len(columns)), bool)
    whole = len(columns) == barred.shape[1]
    allowed[:, :real] = ~(barred if whole else barred[:, columns[:real]]).toarray()
    if only is not None:
        allowed[:, :real] &= only[:, columns[:real]].toarray()
    return allowed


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
    marks.has_canonical_format = True  # Cells are unique, and their order does not matter here.
    return marks.tocsr()[rows]


def recommend(
    fit: Fitted, users: Any, listing: Listing, candidates: Any, exclude: Any, devices: Any = None
) -> pd.DataFrame:
    """See `Fit.recommend`."""
    if listing.by != "mean":
        fit.require_posterior(f'Ranking by="{listing.by}"')
    if listing.tail_quota > listing.k:
        raise ValueError(f"tail_quota is {listing.tail_quota}, more than k={listing.k}. Lower it.")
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
    items = np.flatnonzero(open_items[:-1]).astype(np.int32)

    ranker = _Ranker(fit, listing, devices)
    scores, chosen = ranker.best(rows, items, listing.k, barred, only)
    if listing.tail_quota:
        tail = in_tail(fit.context.item_counts)
        reserved = ranker.best(rows, items[tail[items]], listing.tail_quota, barred, only)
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
