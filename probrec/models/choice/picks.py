"""What the models of choice share: every entry is a pick, and a user is their picks."""

import abc
import functools

import numpy as np
from scipy import sparse

from probrec.core import Side
from probrec.data import Interactions
from probrec.data.inclusion import are_thumbs
from probrec.models.baselines.offsets import relative_weights
from probrec.serving.fitted import Fitted
from probrec.serving.scorers.scorer import Scorer


def picks(data: Interactions) -> sparse.csr_array:
    """(users, items) 1 for each entry, or its weight over the mean weight. A thumb down is 0."""
    weights = relative_weights(data).astype(np.float32)
    if are_thumbs(data):
        weights *= data.value > 0
    matrix = sparse.csr_array((weights, (data.user_index, data.item_index)), data.shape)
    matrix.eliminate_zeros()
    return matrix


class PickScorer(Scorer):
    """Scores from a user's picks, and compares users by the cosine of their picks."""

    def __init__(self, fit: Fitted) -> None:
        super().__init__(fit)
        self.data = fit.data

    @functools.cached_property
    def picks(self) -> sparse.csr_array:
        return picks(self.data)

    def similar(self, side: Side, positions: np.ndarray) -> np.ndarray:
        if side == "item":
            return self.similar_items(positions)
        lengths = np.sqrt((self.picks**2).sum(1)).clip(min=1e-9)
        overlaps = (self.picks[positions] @ self.picks.T).toarray()
        cosines = overlaps / lengths[positions, None] / lengths
        return np.where(cosines > 0, cosines, -np.inf)

    @abc.abstractmethod
    def similar_items(self, rows: np.ndarray) -> np.ndarray:
        """(rows, items) correlations."""
