"""How nearest neighbours vote on the cells of a user, given that user's entries."""

import abc
import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import sparse

from probrec.data import Interactions
from probrec.models import counts
from probrec.models.base import Contributions, Histories, Params, Scorer, Side
from probrec.models.baselines import offsets
from probrec.ops import executors
from probrec.ops.similarity import Comparison, Measure, nearest

if TYPE_CHECKING:
    from probrec.models.baselines.neighbours import KNN

_BLOCK_VALUES = 2**19
_MEASURES: dict[str, Measure] = {"pearson": "pearson", "msd": "msd", "vector": "vector"}


class _Ballots(NamedTuple):
    """Some users' entries that say something: not of weight 0, and not a count of 0."""

    shape: tuple[int, int]
    row: np.ndarray
    item: np.ndarray
    value: np.ndarray
    weight: np.ndarray
    vote: np.ndarray  # the value, or a count's strength, less the cell's base
    compared: dict[Side, np.ndarray]  # what similarities between users, or items, are of
    base: np.ndarray  # (users,) their share of each cell's base

    def matrix(self, values: np.ndarray) -> sparse.csr_array:
        return sparse.csr_array((values, (self.row, self.item)), self.shape)


class _Voting(Scorer):
    def __init__(self, model: "KNN", params: Params, data: Interactions) -> None:
        self.model, self.params, self.n_items = model, params, data.n_items
        self.unit = offsets.unit_weight(data)
        self.roundoff = 1e-12 * np.abs(data.value).max()
        self.item_means = offsets.row_means(data, "item", self._strengths(data.value))
        # Plain ratings are averaged as they are; the global mean only stands in for no votes.
        self.origin = params["global_mean"] if model.center == "none" and not model.implicit else 0
        self.item_base = np.zeros(data.n_items + 1)
        if model.center == "biases" or (model.center, model.side) == ("mean", "item"):
            self.item_base[:-1] = params["item_bias" if model.center == "biases" else "item_lift"]
        self.training = self._ballots(Histories.of(data))
        self._comparisons: dict[Side, tuple[sparse.csr_array, Comparison]] = {}

    def _strengths(self, value: np.ndarray) -> np.ndarray:
        scale = self.model.implicit and self.model.count_scale
        return counts.strength(value, scale) if scale else value.astype(float)

    def _ballots(self, histories: Histories) -> _Ballots:
        model, users, mean = self.model, len(histories.user), self.params["global_mean"]
        row, item, value = histories.row, histories.item, histories.value
        weight = np.ones(len(row)) if histories.weight is None else histories.weight / self.unit
        strength, rest = self._strengths(value), value - (mean + self.params["item_bias"][item])
        bias = offsets.means(row, users, rest, weight, offsets.BIAS_PENALTY)
        base = np.full(users, 0.0 if model.implicit else mean)
        if model.center == "biases":
            base += bias
        elif (model.center, model.side) == ("mean", "user"):
            base += offsets.means(row, users, value - mean, weight)
        of_users = of_items = rest - bias[row] if model.similarity == "residual" else strength
        if model.similarity in ("centered", "adjusted"):
            of_users = strength - offsets.means(row, users, strength, weight)[row]
            of_items = strength - self.item_means[item]
            if model.similarity == "adjusted":
                of_users, of_items = of_items, of_users
        kept = (weight > 0) & ((value > 0) | (not model.implicit))
        vote = strength - base[row] - self.item_base[item] + self.origin
        of_users, of_items = (
            (a * (np.abs(a) >= self.roundoff))[kept] for a in (of_users, of_items)
        )
        row, item, value, weight, vote = (a[kept] for a in (row, item, value, weight, vote))
        compared: dict[Side, np.ndarray] = {"user": of_users, "item": of_items}
        return _Ballots((users, self.n_items), row, item, value, weight, vote, compared, base)

    def _comparison(self, side: Side) -> tuple[sparse.csr_array, Comparison]:
        """The training rows of one side, and their undamped similarity to any others."""
        if side not in self._comparisons:
            matrix = self.training.matrix(self.training.compared[side])
            matrix = matrix if side == "user" else matrix.T.tocsr()
            measure = _MEASURES.get(str(self.model.similarity), "cosine")
            self._comparisons[side] = matrix, Comparison(matrix, measure)
        return self._comparisons[side]

    def _similarities(self, side: Side, rows: sparse.csr_array, own: np.ndarray) -> np.ndarray:
        """(rows, training rows + 1) damped; -inf for no neighbour, for `own` and at the end."""
        model, (others, compare) = self.model, self._comparison(side)
        pairs, similarity, overlap = compare(rows)
        similarity *= overlap / (overlap + model.shrinkage)
        if model.significance:
            similarity *= np.minimum(overlap / model.significance, 1)
        usable = similarity != 0 if model.negative else similarity > 0
        usable &= overlap >= model.min_overlap
        table = np.full((len(own), others.shape[0] + 1), -np.inf, np.float32)
        pairs = pairs[usable]
        table.put(pairs + pairs // others.shape[0], similarity[usable])
        table[np.arange(len(own)), own] = -np.inf
        return table

    def similar(self, side: Side, rows: np.ndarray) -> np.ndarray:
        return self._similarities(side, self._comparison(side)[0][rows], rows)[:, :-1]

    @abc.abstractmethod
    def _voters(self, own: _Ballots) -> tuple[_Ballots, sparse.csc_array]:
        """Whose entries vote, and their numbers by neighbour and by the column voted on."""

    @abc.abstractmethod
    def _table(self, own: _Ballots, histories: Histories, rows: np.ndarray) -> np.ndarray:
        """`_similarities` for some rows of the model's side."""

    def _votes(
        self, own: _Ballots, histories: Histories, voters: Any, user: np.ndarray, item: np.ndarray
    ) -> Iterator[tuple[np.ndarray, ...]]:
        """For some cells at a time: their numbers, each vote's share, and its entry's number."""
        model, (ballots, numbers) = self.model, voters
        row, column = (user, item) if model.side == "user" else (item, user)
        rows, place = np.unique(row, return_inverse=True)
        table = self._table(own, histories, rows)
        for cells, found, entries in nearest(table, place, numbers, column, model.k):
            entries = numbers.data[entries]
            shares = np.where(found > -np.inf, found, np.float64(0)) * ballots.weight[entries]
            if not model.implicit:
                mass = np.abs(shares).sum(1, keepdims=True) + model.base_weight
                shares /= np.where(mass > 0, mass, 1)
            yield cells, shares, entries

    def cells(self, histories: Histories, row: np.ndarray, item: np.ndarray) -> np.ndarray:
        own = self._ballots(histories)
        scores, voters = own.base[row] + self.item_base[item], self._voters(own)
        known = np.flatnonzero(item >= 0)
        key = (row if self.model.side == "user" else item)[known]
        order = np.argsort(key, kind="stable")
        height = max(_BLOCK_VALUES // (voters[1].shape[0] + 1), 1)
        cuts = np.searchsorted(key[order], np.unique(key)[height::height])

        def count(block: np.ndarray) -> None:
            for cells, shares, entries in self._votes(
                own, histories, voters, row[block], item[block]
            ):
                total = np.einsum("ck,ck->c", shares, voters[0].vote[entries])
                scores[block[cells]] += total - self.origin * np.abs(shares).sum(1)

        if voters[1].nnz:
            executors.in_threads(count, np.split(known[order], cuts))
        return scores

    def lists(self, histories: Histories) -> np.ndarray:
        shape = len(histories.user), self.n_items
        return self.cells(histories, *np.indices(shape).reshape(2, -1)).reshape(shape)

    def contributions(self, history: Histories, item: int) -> Contributions:
        own, side = self._ballots(history), self.model.side
        voters, shares, entries = self._voters(own), np.zeros(0), np.zeros(0, int)
        if voters[1].nnz:
            cell = np.zeros(1, int), np.array([item])
            ((_, shares, entries),) = self._votes(own, history, voters, *cell)
        ballots, shares, entries = voters[0], shares[shares != 0], entries[shares != 0]
        base = own.base[0] + self.item_base[item] - self.origin * np.abs(shares).sum()
        rows = (ballots.row if side == "user" else ballots.item)[entries]
        return Contributions(
            base, side, rows, ballots.value[entries], shares * ballots.vote[entries]
        )


class ByUsers(_Voting):
    """The training users vote, by their similarity to the user's entries."""

    @functools.cached_property
    def _numbers(self) -> sparse.csc_array:
        return self.training.matrix(np.arange(len(self.training.row))).tocsc()

    def _voters(self, own: _Ballots) -> tuple[_Ballots, sparse.csc_array]:
        return self.training, self._numbers

    def _table(self, own: _Ballots, histories: Histories, rows: np.ndarray) -> np.ndarray:
        matrix = own.matrix(own.compared["user"])
        return self._similarities("user", matrix[rows], histories.user[rows])


class ByItems(_Voting):
    """The user's own items vote, by their similarity in the training data."""

    def _voters(self, own: _Ballots) -> tuple[_Ballots, sparse.csc_array]:
        return own, own.matrix(np.arange(len(own.row))).T

    def _table(self, own: _Ballots, histories: Histories, rows: np.ndarray) -> np.ndarray:
        return self._similarities("item", self._comparison("item")[0][rows], rows)
