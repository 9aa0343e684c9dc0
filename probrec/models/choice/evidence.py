"""`Choice`'s scores: the evidence in a history, summed as a `Blend` says."""

import functools
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.linalg import blas, lapack

from probrec.models.choice import sequence
from probrec.models.choice.blend import SOURCES, Blend
from probrec.models.choice.field import BANDS, Field, inverse_power
from probrec.models.choice.picks import PickScorer
from probrec.serving.filters import Filters, Items
from probrec.serving.fitted import Fitted
from probrec.serving.query import Histories, Query


class LowRank:
    """`ImplicitMF`'s row for some picks, given the other side's `factors`.

    It is solved on the host, for any targets, so that scoring needs no layout and compiles nothing.
    """

    def __init__(self, factors: np.ndarray, model: Any) -> None:
        self.factors, self.alpha = factors, model.alpha
        self.precision = (
            factors.T @ factors + np.eye(factors.shape[1], dtype="f") / model.prior_scale**2
        )

    def solve(self, picked: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """(..., rank) the row if the picks' preferences were `targets`, (..., picks)."""
        own = self.factors[picked]
        precision = blas.ssyrk(self.alpha, own.T, 1, self.precision)
        return lapack.sposv(precision, (targets @ own).T, overwrite_a=True)[1].T * (1 + self.alpha)

    def rows(self, indptr: np.ndarray, picked: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """(rows, rank) `solve` for each row of a CSR layout."""
        rows = np.zeros((len(indptr) - 1, len(self.precision)), np.float32)
        for row in np.flatnonzero(np.diff(indptr)) if targets.any() else ():
            own = slice(indptr[row], indptr[row + 1])
            rows[row] = self.solve(picked[own], targets[own])
        return rows


class _Evidence(NamedTuple):
    """Weighted picks, (rows, items), for each source but the low-rank one, which has its rows."""

    field: sparse.csr_array
    after: sparse.csr_array
    before: sparse.csr_array
    taste: np.ndarray


class ChoiceScorer(PickScorer):
    """Its methods that take a blend give the sum before the link."""

    def __init__(self, fit: Fitted) -> None:
        super().__init__(fit)
        model, params, data = fit.model, fit.params, fit.data
        self.params, self.blend = params, model.blend or Blend()
        self.field = Field(params, None if params["item_field"].size else self.picks)
        self.low_rank = LowRank(params["item_factors"], model)
        self.shares = params["item_picks"] / params["item_picks"].sum()
        self._power = functools.cache(lambda power: inverse_power(params["item_picks"], -power))
        self.effort = data.n_items  # for one user's list, in cells
        if not params["item_field"].size:  # A block also has a weight for each training user.
            self.effort += data.n_users // 2 + len(data) // 32
            self.block_cells = self.block_cells * data.n_items // max(data.shape)

    @functools.cached_property
    def _successions(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        everyone = Histories.of(self.data)
        amounts = self.amounts(everyone) * (self.params["user_scale"] > 0)[everyone.row]
        counts = sequence.successions(everyone, amounts, self.data.n_items)
        inward = sparse.diags_array(self._power(-0.5))
        outward = sparse.diags_array(self.field.inward)
        return inward @ counts @ outward, inward @ counts.T.tocsr() @ outward

    def _weights(self, blend: Blend, histories: Histories) -> np.ndarray:
        """(sources, entries)."""
        table = np.array([getattr(blend, source) for source in SOURCES], np.float32)
        return table @ sequence.profiles(histories, table.any(0)) * self.amounts(histories)

    def _evidence(self, histories: Histories, weights: np.ndarray, taste: np.ndarray) -> _Evidence:
        weights = weights[[0, 2, 3]]
        weights[0] *= self.field.inward[histories.item]
        field, after, before = (histories.matrix(w, len(self.shares)) for w in weights)
        for matrix in (field, after, before):
            matrix.eliminate_zeros()
        return _Evidence(field, after, before, taste)

    def _read(self, blend: Blend, histories: Histories) -> _Evidence:
        weights = self._weights(blend, histories)
        counted = self.amounts(histories) > 0
        indptr = np.r_[0, counted.cumsum()][histories.indptr]
        taste = self.low_rank.rows(indptr, histories.item[counted], weights[1, counted])
        return self._evidence(histories, weights, taste)

    def _total(self, blend: Blend, evidence: _Evidence, row: Any = None, item: Any = None) -> Any:
        """The sum at some cells, whose rows and items broadcast, or else (rows, items)."""

        def at(table: np.ndarray) -> np.ndarray:
            return table if row is None else table[row, item]

        def of_items(values: np.ndarray) -> np.ndarray:
            return values if row is None else values[item]

        def product(rows: np.ndarray, items: np.ndarray) -> np.ndarray:
            return rows @ items.T if row is None else np.vecdot(rows[row], items[item])

        field, shape = self.field, evidence.field.shape
        total = np.zeros(shape if row is None else np.broadcast(row, item).shape, np.float32)
        if evidence.field.nnz:
            *gains, rest = blend.gains
            gains = np.repeat(gains, np.diff(BANDS))[: len(field.gains)] * field.gains
            gains = (gains - rest * field.rough_gains).astype(np.float32)
            total = product(evidence.field @ field.directions * gains, field.directions)
            if rest:
                total += at(field.rough(evidence.field * np.float32(rest)))
        if evidence.after.nnz or evidence.before.nnz:
            after, before = self._successions
            total += at((evidence.after @ after + evidence.before @ before).toarray())
        total *= of_items(self._power(blend.exponent))
        if evidence.taste.any():
            total += product(evidence.taste, self.low_rank.factors)
        total += blend.popularity * of_items(self.shares)
        if blend.trend:
            total += blend.trend * of_items(self.params["item_trend"])
        return total

    def sums(self, blend: Blend, histories: Histories, row: Any = None, item: Any = None) -> Any:
        """For one block of users: at some cells, whose rows and items broadcast, or at all."""
        return self._total(blend, self._read(blend, histories), row, item)

    def activity(self, histories: Histories) -> np.ndarray:
        """(users,) the picks of each."""
        return np.bincount(histories.row, self.amounts(histories), len(histories.user))

    def for_strangers(self, query: Query, k: int, filters: Filters) -> Self:
        return self  # With no picks, its scores are those of popularity and the trend.

    def table(self, query: Query, rows: np.ndarray, items: Items) -> np.ndarray:
        histories = query.histories(rows)
        table, picks = self.sums(self.blend, histories), self.activity(histories)
        height = max(2**16 // table.shape[1], 1)  # The link's many passes stay in the cache.
        for some in (slice(begin, begin + height) for begin in range(0, len(table), height)):
            table[some] = self.blend.probability(table[some], picks[some, None])
        return table[:, items]

    def cells_of_block(
        self, query: Query, rows: np.ndarray, row: np.ndarray, item: np.ndarray
    ) -> np.ndarray:
        histories = query.histories(rows)
        if 64 * len(row) > len(histories.user) * len(self.shares):
            sums = self.sums(self.blend, histories)[row, item]
        else:
            sums = self.sums(self.blend, histories, row, item)
        return self.blend.probability(sums * (item >= 0), self.activity(histories)[row])

    def similar_items(self, rows: np.ndarray) -> np.ndarray:
        return self.field.correlations(rows)

    def explain(self, query: Query, item: int) -> pd.DataFrame:
        """The base is the probability by popularity alone. The picks share out the difference."""
        history = query.histories()
        blend, weights = self.blend, self._weights(self.blend, history)
        counted, each = np.flatnonzero(self.amounts(history)), []
        tastes = np.zeros((len(history.item), len(self.low_rank.precision)), np.float32)
        targets = sparse.diags_array(weights[1, counted])
        tastes[counted] = self.low_rank.solve(history.item[counted], targets)
        personal = blend.replace(popularity=0, trend=0)
        for some in self.blocks(len(tastes)):  # Each pick is a history of its own.
            rows = np.arange(len(tastes[some]) + 1)
            apart = history._replace(indptr=rows, item=history.item[some], user=rows[1:])
            evidence = self._evidence(apart, weights[:, some], tastes[some])
            each.append(self._total(personal, evidence, rows[:-1], np.array([item])))
        amounts = np.concatenate([np.zeros(0), *each])
        base = blend.popularity * self.shares[item] + blend.trend * self.params["item_trend"][item]
        ends = blend.probability(np.array([base, base + amounts.sum()]), self.activity(history))
        amounts *= (ends[1] - ends[0]) / (amounts.sum() or 1)
        return self.by_pick(history, ends[0], amounts)
