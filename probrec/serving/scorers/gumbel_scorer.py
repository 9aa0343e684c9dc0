"""`GumbelScorer`: scores whose top k are a list drawn from another scorer's probabilities.

Add standard Gumbel noise to each log probability. The largest sum is then a draw from the
probabilities, the next largest is a draw from those of the remaining items, and so on.
"""

import numpy as np
import pandas as pd

from probrec.serving.filters import Filters, Items
from probrec.serving.query import Query
from probrec.serving.scorers.scorer import Scorer
from probrec.serving.top_k import every_score

_STRIDE = np.uint64(0x9E3779B97F4A7C15)
"""2^64 over the golden ratio: the step between the states of the SplitMix64 generator."""


class GumbelScorer(Scorer):
    """Serves one request. A cell's noise depends on its user's key and its item alone.

    Args:
        scorer: one that lists by probabilities.
        keys: (users,) 64 random bits for each of the query's users.
        filters: the request's.
    """

    def __init__(self, scorer: Scorer, keys: np.ndarray, filters: Filters) -> None:
        super().__init__(scorer.fit)
        self.scorer, self.keys, self.filters = scorer, keys, filters
        self.block_cells = scorer.block_cells

    def table(self, query: Query, rows: np.ndarray, items: Items) -> np.ndarray:
        logs = log_probabilities(self.scorer, query, self.filters, rows)[:, items]
        return logs + self._noise(rows[:, None], np.arange(self.fit.data.n_items)[items])

    def for_strangers(self, query: Query, k: int, filters: Filters) -> Scorer:
        return self

    def probabilities(self, row: np.ndarray, item: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """(cells,) the model's own probabilities, from the scores by which cells were listed."""
        adjustment = 0 if self.filters.adjustment is None else self.filters.adjustment[item]
        return np.exp(scores - adjustment - self._noise(row, item)).clip(max=1)

    def _noise(self, row: np.ndarray, item: np.ndarray) -> np.ndarray:
        states = self.keys[row] + _STRIDE * item.astype(np.uint64)
        bits = pd.util.hash_array(states.ravel()).reshape(states.shape)
        uniform = ((bits >> 12) + 0.5) / 2**52  # Exact in float64, and never 0 or 1.
        return -np.log(-np.log(uniform))


def log_probabilities(
    scorer: Scorer, query: Query, filters: Filters, rows: np.ndarray
) -> np.ndarray:
    """(rows, catalogue) before any adjustment; -inf for an item that cannot be listed."""
    table = every_score(scorer, query, filters._replace(adjustment=None), rows)
    return np.log(table, out=np.full(table.shape, -np.inf), where=table > 0)
