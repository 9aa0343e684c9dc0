"""`Transitions`: the items that others picked soon after, or soon before, the user's own."""

from typing import Any

import numpy as np
from scipy import sparse

from probrec.core import Params
from probrec.data import Interactions
from probrec.models.baselines.offsets import relative_weights
from probrec.models.sources.history import History, filled_times
from probrec.models.sources.source import (
    Estimates,
    Source,
    Table,
    inverse_power,
    products,
    scaled,
)
from probrec.ops import gram
from probrec.ops.sampling import ANY_WIDTH, cell_uniforms
from probrec.serving.query import Histories

_LAGS, _MOST_PAIRS, _FADING = 16, 2**25, 0.75
"""A pick is paired with so many later ones, or fewer in large data. Lag l counts l^-0.75."""

_FEWEST_KEPT, _MOST_LINKS = 256, 2**22
"""Each item keeps its strongest links: so many, or its share of so many in all. Memory is then
linear in the items. On dense data, 256 links lost 3% of the nDCG that 1,200 gave."""

_DENSE = 1 / 8
"""A matrix with this share of its cells filled is multiplied more quickly as a dense one."""

_RANK = 128


class Transitions(Source):
    """Picks form a Markov chain: C counts how often one item came soon after another.

    The scores are the history times log(1 + C), which is a chain under a Dirichlet prior and damps
    what one user did; times C in both directions, relative to the items' picks; and the cosines
    between the items' rows of a low-rank form of that, which also link items that never met.
    """

    def lacks(self, data: Interactions) -> str | None:
        return None if has_order(data) else "times"

    def estimate(self, data: Interactions) -> Params:
        counts = _counts(data.events())
        multiples = inverse_power(np.bincount(data.item_index, minlength=data.n_items), 0.5)
        backward = counts.T.tocsr()
        near = scaled(_strongest((counts + backward).log1p()), multiples, multiples)
        values, vectors = gram.leading(near + near.T, _RANK)
        vectors *= values**0.25
        return {
            "after": _strongest(counts.log1p()),
            "around": _strongest(scaled(counts + backward / 2, multiples, multiples)),
            "vectors": vectors * inverse_power((vectors**2).sum(1), 0.5)[:, None],
        }

    def scores(self, estimates: Estimates, history: History) -> dict[str, Table]:
        weighings = [weighing for weighing in history.weighings if weighing.by != "liking"]
        tables: dict[str, Any] = {}
        for name, matrix in estimates.items():
            if sparse.issparse(matrix):
                is_full = matrix.nnz > _DENSE * history.n_items**2
                rows = estimates.derived(name, matrix.toarray) if is_full else matrix
                tables[name] = history.sums(weighings, rows)
        sums = history.sums(weighings, estimates["vectors"])
        tables["cosine"] = products(sums, estimates.on_device("vectors"))
        return {
            f"{name}, {weighing.name}": table
            for name, each in tables.items()
            for weighing, table in zip(weighings, each, strict=True)
        }


def has_order(data: Interactions) -> bool:
    """Whether some user has picks at two different times."""
    if (events := data.events()).time is None:
        return False
    is_timed = events.time == events.time
    user, time = events.user_index[is_timed], events.time[is_timed]
    one_of_each = np.zeros(data.n_users, time.dtype)
    one_of_each[user] = time
    return bool((time != one_of_each[user]).any())


def _counts(events: Interactions) -> sparse.csr_array:
    """(items, items) how often the column's item came soon after the row's, the sooner the more."""
    all_picks, size = Histories.of(events.take(relative_weights(events) > 0)), events.n_items
    timed = all_picks.where(np.isfinite(filled_times(all_picks)))
    row, item = timed.row, timed.item
    # Ties are in a random order, which favours no id and no place in the file.
    order = np.lexsort((cell_uniforms(row, item, ANY_WIDTH, 0), filled_times(timed), row))
    item, roots = item[order], np.ones(len(row), np.float32)
    if timed.weight is not None:
        roots *= np.sqrt(timed.weight[order] / timed.weight.mean())
    counts = sparse.csr_array((size, size), dtype=np.float32)
    for lag in range(1, np.clip(_MOST_PAIRS // max(len(row), 1), 2, _LAGS) + 1):
        first = np.flatnonzero((row[:-lag] == row[lag:]) & (item[:-lag] != item[lag:]))
        amounts = roots[first] * roots[first + lag] * np.float32(lag**-_FADING)
        counts += sparse.csr_array((amounts, (item[first], item[first + lag])), counts.shape)
    return counts


def _strongest(matrix: sparse.csr_array) -> sparse.csr_array:
    """The matrix without the weakest links of its longest rows."""
    matrix, kept = matrix.astype(np.float32), max(_FEWEST_KEPT, _MOST_LINKS // matrix.shape[0])
    for row in np.flatnonzero(np.diff(matrix.indptr) > kept):
        values = matrix.data[matrix.indptr[row] : matrix.indptr[row + 1]]
        values *= values > np.partition(values, -kept - 1)[-kept - 1]
    matrix.eliminate_zeros()
    return matrix.copy()  # It frees the space of those that were dropped.
