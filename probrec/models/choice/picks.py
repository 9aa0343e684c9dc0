"""What the models of choice share: every entry is a pick, and a score is a sum over picks."""

import abc
import functools
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from scipy import sparse

from probrec.core import Histories, Params, Scorer, Side
from probrec.data import Interactions
from probrec.models import intake
from probrec.models.base import Baseline
from probrec.models.baselines.offsets import relative_weights, unit_weight, with_rows
from probrec.ops import executors
from probrec.ops.backend import one_blas_thread


def picks(data: Interactions) -> sparse.csr_array:
    """(users, items) 1 for each entry, or its weight over the mean weight."""
    weights = relative_weights(data).astype(np.float32)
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

    def score(self, params: Params, user: Any, item: Any) -> Any:
        raise NotImplementedError("The score depends on the user's entries: use `scorer`.")

    def fold_in(self, params: Params, data: Interactions, side: Side, rows: np.ndarray) -> Params:
        """An item is regressed on those that the fit knew. Only a new fit lets it speak of them."""
        solved = {} if side == "user" else self.item_rows(params, data, rows)
        return params | {name: with_rows(params[name], new, rows) for name, new in solved.items()}

    @abc.abstractmethod
    def item_rows(self, params: Params, data: Interactions, rows: np.ndarray) -> Params:
        """The parameters of all items, of which those of `rows` are right for `data`."""


class PickScorer(Scorer):
    """Scores in blocks of users, and compares users by the cosine of their picks."""

    block_cells = 2**22

    def __init__(self, data: Interactions) -> None:
        self.data, self.unit_weight = data, unit_weight(data)

    @functools.cached_property
    def picks(self) -> sparse.csr_array:
        return picks(self.data)

    def amounts(self, histories: Histories) -> np.ndarray:
        """(entries,) how many picks each counts for."""
        if histories.weight is None:
            return np.ones(len(histories.item), np.float32)
        return (histories.weight / self.unit_weight).astype(np.float32)

    def blocks(self, count: int) -> Iterator[slice]:
        """`count` rows of scores, a few at a time."""
        height = max(self.block_cells // self.data.n_items, 1)
        return (slice(begin, min(begin + height, count)) for begin in range(0, count, height))

    def cells(self, histories: Histories, row: np.ndarray, item: np.ndarray) -> np.ndarray:
        scores, order = np.zeros(len(row)), row.argsort()
        ordered = row[order]

        def fill(users: slice) -> None:
            own = order[slice(*ordered.searchsorted([users.start, users.stop]))]
            scores[own] = self.few_cells(histories.take(users), row[own] - users.start, item[own])

        with one_blas_thread():
            executors.in_threads(fill, [*self.blocks(len(histories.user))])
        return scores

    def few_cells(self, histories: Histories, row: np.ndarray, item: np.ndarray) -> np.ndarray:
        """`cells` for one block of users."""
        return np.where(item >= 0, self.lists(histories)[row, item], 0)

    def similar(self, side: Side, rows: np.ndarray) -> np.ndarray:
        if side == "item":
            return self.similar_items(rows)
        lengths = np.sqrt((self.picks**2).sum(1)).clip(min=1e-9)
        cosines = (self.picks[rows] @ self.picks.T).toarray() / lengths[rows, None] / lengths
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
