"""What the models of choice share: every entry is a pick, and a score is a sum over picks."""

import abc
import functools
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from probrec.core import Params, Side, intake
from probrec.data import Interactions
from probrec.data.inclusion import are_thumbs
from probrec.models.base import Baseline
from probrec.models.baselines.offsets import relative_weights, unit_weight, with_rows
from probrec.serving.fitted import Fitted
from probrec.serving.query import Histories
from probrec.serving.scorers.explanations import explanation, part
from probrec.serving.scorers.scorer import Scorer


def picks(data: Interactions) -> sparse.csr_array:
    """(users, items) 1 for each entry, or its weight over the mean weight. A thumb down is 0."""
    weights = relative_weights(data).astype(np.float32)
    if are_thumbs(data):
        weights *= data.value > 0
    matrix = sparse.csr_array((weights, (data.user_index, data.item_index)), data.shape)
    matrix.eliminate_zeros()
    return matrix


class FromPicks(Baseline):
    """A model of which cells have entries. A user has no parameters, only a history."""

    predicts_ratings = False
    kind = "counts"

    def adapt(self, data: Interactions) -> Self:
        if data.kind == "counts":
            intake.require_non_negative(self, data)
        return self

    def fold_in(self, params: Params, data: Interactions, side: Side, rows: np.ndarray) -> Params:
        """An item is regressed on those that the fit knew. Only a new fit lets it speak of them."""
        solved = {} if side == "user" else self.item_rows(params, data, rows)
        return params | {name: with_rows(params[name], new, rows) for name, new in solved.items()}

    @abc.abstractmethod
    def item_rows(self, params: Params, data: Interactions, rows: np.ndarray) -> Params:
        """The parameters of all items, of which those of `rows` are right for `data`."""


class PickScorer(Scorer):
    """Scores from a user's picks, and compares users by the cosine of their picks."""

    def __init__(self, fit: Fitted) -> None:
        super().__init__(fit)
        self.data, self.unit_weight = fit.data, unit_weight(fit.data)

    @functools.cached_property
    def picks(self) -> sparse.csr_array:
        return picks(self.data)

    def amounts(self, histories: Histories) -> np.ndarray:
        """(entries,) how many picks each counts for."""
        if histories.weight is None:
            return np.ones(len(histories.item), np.float32)
        return (histories.weight / self.unit_weight).astype(np.float32)

    def by_pick(self, history: Histories, base: float, amounts: np.ndarray) -> pd.DataFrame:
        """The explanation of a score that is `base` plus an amount for each pick."""
        ids = self.data.items.take(history.item)
        return explanation(part("base", base), part("neighbours", amounts, ids, history.value))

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


def by_source(field: np.ndarray) -> np.ndarray:
    """(items, items) weights, a row for each picked item, from a row for each that is predicted.

    A fit's array is in Fortran order, so nothing is copied. Items that joined later have zeros.
    """
    extra = len(field) - field.shape[1]
    return np.ascontiguousarray(np.pad(field.T, ((0, extra), (0, 0))) if extra else field.T)
