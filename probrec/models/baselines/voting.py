"""How nearest neighbours vote on the cells of a user, given that user's entries."""

import abc
import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from probrec.core import Side
from probrec.models import counts
from probrec.models.baselines import offsets
from probrec.models.baselines.knn_settings import KNN
from probrec.ops import executors
from probrec.ops.similarity import Comparison, Measure, nearest, poll
from probrec.serving.filters import Items
from probrec.serving.fitted import Fitted
from probrec.serving.query import Histories, Query
from probrec.serving.scorers.explanations import explanation, part
from probrec.serving.scorers.scorer import Scorer

_BLOCK_VALUES = 2**19
"""So many similarities are computed at a time, which keeps them in the cache."""

_MOST_KEPT, _KEPT_FOR_AN_ENTRY = 2**27, 64
"""Similarities are kept up to 512 MB in all, and beyond 64 MB only in proportion to the data."""

_FEWEST_TARGETS = 16
"""With fewer users, a pass over each item's voters is mostly overhead."""

_MEASURES: dict[str, Measure] = {"pearson": "pearson", "msd": "msd", "vector": "vector"}


class _Entries(NamedTuple):
    """The entries of some users that can vote: those with a weight, and a count that is not 0."""

    shape: tuple[int, int]
    row: np.ndarray
    item: np.ndarray
    value: np.ndarray
    weight: np.ndarray
    vote: np.ndarray  # the value, or a count's strength, less the cell's base
    compared: dict[Side, np.ndarray]  # the values that users, or items, are compared by
    base: np.ndarray  # (users,) their share of each cell's base

    def matrix(self, values: np.ndarray) -> sparse.csr_array:
        return sparse.csr_array((values, (self.row, self.item)), self.shape)


class _Similarities:
    """Damped similarities to the training rows of one side. 0 is for no neighbour.

    Those among the training rows are computed when first needed, and kept if all would fit.
    """

    def __init__(self, model: KNN, matrix: sparse.csr_array) -> None:
        self.model, self.matrix, size = model, matrix, matrix.shape[0]
        self.compare = Comparison(matrix, _MEASURES.get(str(model.similarity), "cosine"))
        most = np.clip(_KEPT_FOR_AN_ENTRY * matrix.nnz, _MOST_KEPT // 8, _MOST_KEPT)
        self._known, self.is_kept = np.zeros(size, bool), size**2 <= most
        # Memory is taken only as rows are written.
        self._table = np.empty((size * self.is_kept, size + 1), np.float32)

    def of_rows(self, rows: sparse.csr_array, own: np.ndarray) -> np.ndarray:
        """(rows, training rows + 1); 0 at each one's `own` position, and in the last column."""
        model, width = self.model, self.matrix.shape[0]
        table, height = np.zeros((len(own), width + 1), np.float32), _height(width)
        for begin in range(0, len(own), height):
            pairs, similarity, overlap = self.compare(rows[begin : begin + height])
            similarity *= (overlap >= model.min_overlap) * overlap / (overlap + model.shrinkage)
            if model.significance:
                similarity *= np.minimum(overlap / model.significance, 1)
            usable = similarity if model.negative else np.maximum(similarity, 0)
            table[begin:].put(pairs + pairs // width, usable)
        table[np.arange(len(own)), own] = 0
        return table

    def kept(self, rows: np.ndarray) -> np.ndarray:
        """The table of all the training rows, in which at least `rows` are filled in."""

        def fill(some: np.ndarray) -> None:
            if len(some := some[~self._known[some]]):  # Another thread may have been quicker.
                self._table[some], self._known[some] = self.of_rows(self.matrix[some], some), True

        missing, height = np.unique(rows[~self._known[rows]]), _height(len(self._known))
        executors.in_threads(fill, np.split(missing, range(height, len(missing), height)))
        return self._table

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self.kept(rows)[rows] if self.is_kept else self.of_rows(self.matrix[rows], rows)


def _height(width: int) -> int:
    return max(_BLOCK_VALUES // (width + 1), 1)


class _Neighbourhood(NamedTuple):
    """The entries that may vote on some users' cells, and their rows' similarities."""

    votes: _Entries
    numbers: sparse.csc_array  # (neighbours, columns voted on) positions in `votes`
    table: Callable[[np.ndarray], np.ndarray]  # rows' similarities to the neighbours, and a 0


class _Voting(Scorer):
    block_cells = 2**20

    def __init__(self, fit: Fitted) -> None:
        super().__init__(fit)
        model, params, data = fit.model, fit.params, fit.data
        self.model, self.params, self.n_items = model, params, data.n_items
        self.unit = offsets.unit_weight(data)
        self.roundoff = 1e-12 * np.abs(data.value).max()
        self.item_means = offsets.row_means(data, "item", self._strengths(data.value))
        # Plain ratings are averaged as they are; the global mean only stands in for no votes.
        self.origin = params["global_mean"] if model.center == "none" and not model.implicit else 0
        self.item_base = np.zeros(data.n_items + 1)
        if model.center == "biases" or (model.center, model.side) == ("mean", "item"):
            self.item_base[:-1] = params["item_bias" if model.center == "biases" else "item_lift"]
        self.training = self._entries_of(Histories.of(data))
        self._sides: dict[Side, _Similarities] = {}

    def _strengths(self, value: np.ndarray) -> np.ndarray:
        scale = self.model.implicit and self.model.count_scale
        return np.asarray(counts.strength(value, scale)) if scale else value.astype(float)

    def _entries_of(self, histories: Histories) -> _Entries:
        model, users, mean = self.model, len(histories.user), self.params["global_mean"]
        row, item, value = histories.row, histories.item, histories.value
        weight = histories.amounts(self.unit)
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
        return _Entries((users, self.n_items), row, item, value, weight, vote, compared, base)

    def _among(self, side: Side) -> _Similarities:
        if side not in self._sides:
            matrix = self.training.matrix(self.training.compared[side])
            made = _Similarities(self.model, matrix if side == "user" else matrix.T.tocsr())
            self._sides.setdefault(side, made)
        return self._sides[side]

    def similar(self, side: Side, positions: np.ndarray) -> np.ndarray:
        table = self._among(side)[positions][:, :-1]
        return np.where(table == 0, -np.inf, table)

    @abc.abstractmethod
    def _neighbourhood(self, own: _Entries, histories: Histories) -> _Neighbourhood:
        """Who votes on the cells of some users. `own` is `_entries_of` their `histories`."""

    @abc.abstractmethod
    def _vote_sums(self, own: _Entries, histories: Histories) -> np.ndarray | None:
        """(2, users, items) the sums of the votes and of their weights; None to go cell by cell."""

    def _each_column(self, voters: _Neighbourhood, table: np.ndarray) -> np.ndarray:
        """(2, columns, targets) those sums, given the neighbours' similarities to the targets."""
        votes, numbers, _ = voters
        sums = np.zeros((2, numbers.shape[1], table.shape[1]), table.dtype)
        amounts = np.array([votes.weight * votes.vote, votes.weight], table.dtype)
        amounts, model = amounts.take(numbers.data, 1), self.model
        for column, own in enumerate(map(slice, numbers.indptr, numbers.indptr[1:])):
            similarity = table.take(numbers.indices[own], 0)
            sums[:, column] = poll(similarity, amounts[:, own], model.k, model.negative)
        return sums

    def _divisor(self, total_weight: np.ndarray) -> np.ndarray:
        """What the votes are divided by, given the sum of their weights."""
        total = total_weight + self.model.base_weight if not self.model.implicit else np.ones(())
        return np.where(total > 0, total, 1)

    def table(self, query: Query, rows: np.ndarray, items: Items) -> np.ndarray:
        histories = query.histories(rows)
        own = self._entries_of(histories)
        if (sums := self._vote_sums(own, histories)) is None:
            row, item = np.indices(own.shape).reshape(2, -1)
            return self._cells(histories, row, item).reshape(own.shape)[:, items]
        votes = (sums[0] - self.origin * sums[1]) / self._divisor(sums[1])
        return np.add(own.base[:, None] + self.item_base[:-1], votes, order="C")[:, items]

    def _votes(
        self, voters: _Neighbourhood, user: np.ndarray, item: np.ndarray
    ) -> Iterator[tuple[np.ndarray, ...]]:
        """For some cells at a time: their numbers, each vote's share, and its entry."""
        row, column = (user, item) if self.model.side == "user" else (item, user)
        rows, place = np.unique(row, return_inverse=True)
        table, numbers = voters.table(rows), voters.numbers
        for cells, found, entries in nearest(table, place, numbers, column, self.model.k):
            shares = found * voters.votes.weight[entries := numbers.data[entries]]
            yield cells, shares / self._divisor(np.abs(shares).sum(1, keepdims=True)), entries

    def cells(self, query: Query, row: np.ndarray, item: np.ndarray) -> np.ndarray:
        return self._cells(query.histories(), row, item)

    def _cells(self, histories: Histories, row: np.ndarray, item: np.ndarray) -> np.ndarray:
        own = self._entries_of(histories)
        scores, voters = own.base[row] + self.item_base[item], self._neighbourhood(own, histories)
        known = np.flatnonzero(item >= 0)
        key = (row if self.model.side == "user" else item)[known]
        order, height = np.argsort(key, kind="stable"), _height(voters.numbers.shape[0])
        cuts = np.searchsorted(key[order], np.unique(key)[height::height])

        def count(block: np.ndarray) -> None:
            for cells, shares, entries in self._votes(voters, row[block], item[block]):
                total = np.einsum("ck,ck->c", shares, voters.votes.vote[entries])
                scores[block[cells]] += total - self.origin * np.abs(shares).sum(1)

        if voters.numbers.nnz:
            executors.in_threads(count, np.split(known[order], cuts))
        return scores

    def explain(self, query: Query, item: int) -> pd.DataFrame:
        history = query.histories()
        own, side = self._entries_of(history), self.model.side
        voters, shares, entries = self._neighbourhood(own, history), np.zeros(0), np.zeros(0, int)
        if voters.numbers.nnz:
            ((_, shares, entries),) = self._votes(voters, np.zeros(1, int), np.array([item]))
        votes, shares, entries = voters.votes, shares[shares != 0], entries[shares != 0]
        base = own.base[0] + self.item_base[item] - self.origin * np.abs(shares).sum()
        rows, amounts = votes.row if side == "user" else votes.item, votes.vote[entries]
        ids = getattr(self.fit.data, f"{side}s").take(rows[entries])
        neighbours = part("neighbours", shares * amounts, ids, votes.value[entries])
        return explanation(part("base", base), neighbours)


class ByUsers(_Voting):
    """The training users vote, by their similarity to the user's entries."""

    @functools.cached_property
    def _numbers(self) -> sparse.csc_array:
        return self.training.matrix(np.arange(len(self.training.row))).tocsc()

    def _neighbourhood(self, own: _Entries, histories: Histories) -> _Neighbourhood:
        among, matrix = self._among("user"), own.matrix(own.compared["user"])

        def table(rows: np.ndarray) -> np.ndarray:
            users = histories.user[rows]
            is_trained = histories.trained[rows].all()
            return among[users] if is_trained else among.of_rows(matrix[rows], users)

        return _Neighbourhood(self.training, self._numbers, table)

    def _vote_sums(self, own: _Entries, histories: Histories) -> np.ndarray | None:
        users, height = own.shape[0], 8 * _height(self.training.shape[0])
        if min(users, height) < _FEWEST_TARGETS:
            return None
        voters, blocks = self._neighbourhood(own, histories), -(-users // height)
        tables = (voters.table(rows).T.copy() for rows in np.array_split(np.arange(users), blocks))
        return np.dstack([self._each_column(voters, table) for table in tables]).swapaxes(1, 2)


class ByItems(_Voting):
    """The user's own items vote, by their similarity in the training data."""

    def _neighbourhood(self, own: _Entries, histories: Histories) -> _Neighbourhood:
        among, numbers = self._among("item"), own.matrix(np.arange(len(own.row))).T
        if among.is_kept:
            return _Neighbourhood(own, numbers, among.__getitem__)
        items = np.unique(own.item)
        theirs, place = _Similarities(self.model, among.matrix[items]), np.full(self.n_items, -1)
        place[items] = np.arange(len(items))
        return _Neighbourhood(
            own, numbers[items], lambda r: theirs.of_rows(among.matrix[r], place[r])
        )

    def _vote_sums(self, own: _Entries, histories: Histories) -> np.ndarray | None:
        if not (among := self._among("item")).is_kept:
            return None
        table = among.kept(own.item)  # It is symmetric, so these rows are enough.
        return self._each_column(self._neighbourhood(own, histories), table)[..., :-1]
