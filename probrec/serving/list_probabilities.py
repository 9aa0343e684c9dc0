"""`top_k_probabilities`: how likely a random list is to hold each item, in each position."""

from collections.abc import Hashable, Iterator

import numpy as np
import pandas as pd
from scipy import sparse

from probrec.data import Interactions
from probrec.data.ids import Ids
from probrec.ops import executors
from probrec.ops.backend import one_blas_thread
from probrec.ops.plackett_luce import rank_probabilities
from probrec.ops.ragged import owners
from probrec.serving.filters import Filters
from probrec.serving.fitted import in_its_precision
from probrec.serving.new_entries import History
from probrec.serving.query import Query
from probrec.serving.quick_frames import frame_of, taken
from probrec.serving.recommending import Listing, for_users, prepared, require_memory
from probrec.serving.scorers.gumbel_scorer import log_probabilities
from probrec.serving.scorers.scorer import Scorer
from probrec.serving.top_k import top_k

_BLOCK = 2**21
"""Users are taken in blocks whose lists, or tables, have about so many numbers, to bound memory."""

_CACHED = 2**15
"""So many complex numbers, in each of the integral's few arrays, stay in the cache."""

_GROWTH = 4
"""A list that ends within a tie is lengthened by this factor. Compiled lengths grow by it too."""

Places = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""(places,) rows of a query, ranks from 0, items, and the probabilities of those."""


def of_request(
    scorer: Scorer,
    asked: Ids | Hashable,
    given: History | None,
    listing: Listing,
    by_position: bool,
) -> pd.DataFrame:
    """See `Fit.top_k_probabilities`. `asked` and `given` are its `users` and `history`."""

    def answer(users: pd.Index, history: Interactions | None) -> pd.DataFrame:
        return _of_query(scorer, scorer.condition(users, history), listing, by_position)

    return for_users(answer, scorer.fit, asked, given, listing)


@in_its_precision
def _of_query(scorer: Scorer, query: Query, listing: Listing, by_position: bool) -> pd.DataFrame:
    query, filters = prepared(scorer, query, listing)
    k, n_users, n_items = min(listing.k, filters.size), len(query.users), scorer.fit.data.n_items
    is_sampled, ranks = listing.by == "sample", max(k, 1) if by_position else 1
    n_draws = 1 if is_sampled else len(scorer.thompson_draws)
    each = max(k * filters.size, n_items) if is_sampled else (k + 1) * n_draws
    blocks: list[Places] = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0, int), np.zeros(0))]
    for rows in _blocks(np.arange(n_users if k else 0), each, _BLOCK):
        way = _by_sampling if is_sampled else _by_thompson
        row, rank, item, probability = way(scorer, query.take(rows), filters.take(rows), k)
        cells = row * ranks + rank * by_position, item
        sums = sparse.csr_array((probability, cells), (len(rows) * ranks, n_items))
        sums.eliminate_zeros()
        require_memory(sums.nnz * n_users / len(rows), "A frame of these probabilities")
        slot = owners(sums.indptr)
        order = np.lexsort((-sums.data, slot))
        blocks.append((rows[slot // ranks], slot % ranks, sums.indices[order], sums.data[order]))
    row, rank, item, probability = map(np.concatenate, zip(*blocks, strict=True))
    columns = {"user": taken(query.users, row), "item": taken(scorer.fit.data.items, item)}
    columns |= {"position": rank + 1} if by_position else {}
    return frame_of(columns | {"probability": (probability / n_draws).clip(max=1)})


def _blocks(rows: np.ndarray, each: int, most: int) -> list[np.ndarray]:
    """The rows, as many at a time as have `most` numbers if a row has `each`."""
    height = max(most // each, 1)
    return [rows[begin : begin + height] for begin in range(0, len(rows), height)]


def _by_sampling(scorer: Scorer, query: Query, filters: Filters, k: int) -> Places:
    rows = np.arange(len(query.users))
    logs = log_probabilities(scorer, query, filters, rows)
    if filters.adjustment is not None:
        logs += filters.adjustment
    # Each user's open items come first, so that the cost follows their number.
    is_closed = logs == -np.inf
    items = is_closed.argsort(1, kind="stable")[:, : (~is_closed).sum(1).max(initial=1)]
    logs = np.take_along_axis(logs, items, 1)
    with one_blas_thread():
        blocks = _blocks(rows, k * items.shape[1], _CACHED)
        table = np.vstack(executors.in_threads(lambda b: rank_probabilities(logs[b], k), blocks))
    row, rank, column = places = np.nonzero(table)
    return row, rank, items[row, column], table[places]


def _by_thompson(scorer: Scorer, query: Query, filters: Filters, k: int) -> Places:
    """Make each user's list under every draw that a request could choose.

    The probabilities are those within one draw. They are summed before they are divided by the
    number of draws, so that an item which is always listed gets exactly 1.
    """
    draws = scorer.thompson_draws
    user = np.arange(len(query.users)).repeat(len(draws))
    query = query.take(user)._replace(chosen_draw=np.resize(draws, len(user)))
    found = _with_ties(scorer, query, filters.take(user), np.arange(len(user)), k, k + 1)
    row, rank, item, share = map(np.concatenate, zip(*found, strict=True))
    return user[row], rank, item, share


def _with_ties(
    scorer: Scorer, query: Query, filters: Filters, rows: np.ndarray, k: int, length: int
) -> Iterator[Places]:
    """The top k of some rows. The seed shuffles items that tie, so they share their ranks equally.

    Args:
        length: how far to look for the end of a tie with the k-th item.
    """
    scores, items = top_k(scorer, query, length, filters, rows)
    last = scores[:, -1]
    goes_on = (last == scores[:, k - 1]) & (last > -np.inf) & (length < filters.size)
    for some in _blocks(rows[goes_on], _GROWTH * length, _BLOCK):
        yield from _with_ties(scorer, query, filters, some, k, _GROWTH * length)

    rows, scores, items = rows[~goes_on], scores[~goes_on], items[~goes_on]
    begins_tie = np.ones(scores.shape, bool)
    begins_tie[:, 1:] = scores[:, 1:] != scores[:, :-1]
    begins = np.flatnonzero(begins_tie)
    sizes = np.diff(begins, append=scores.size)
    row, first = np.divmod(begins.repeat(sizes), scores.shape[1])
    size = sizes.repeat(sizes)
    n_ranks = np.minimum(size, k - first).clip(0) * (scores.ravel() > -np.inf)
    indptr = np.append(0, n_ranks.cumsum())
    cell = owners(indptr)
    rank = first[cell] + np.arange(len(cell)) - indptr[cell]
    yield rows[row[cell]], rank, items.ravel()[cell], 1 / size[cell]
