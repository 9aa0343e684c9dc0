"""Nearest neighbours, among users or among items."""

import inspect
from collections.abc import Iterator
from typing import Any, ClassVar, Literal, Self

import numpy as np
from scipy import sparse

from probrec.data import Interactions
from probrec.data.kinds import Kind
from probrec.models import counts, scales
from probrec.models.base import SIDES, Baseline, Params, Side, opposite
from probrec.models.baselines import offsets
from probrec.ops import executors
from probrec.ops.settings import Count, NonNegative, Positive
from probrec.ops.similarity import Comparison, Measure, nearest

_BLOCK_VALUES = 2**19

Similarity = Literal["cosine", "pearson", "centered", "adjusted", "residual", "msd", "vector"]
_MEASURES: dict[str, Measure] = {"pearson": "pearson", "msd": "msd", "vector": "vector"}


class KNN(Baseline):
    """A cell's base, plus a vote of the most similar rows that have an entry in its column.

        prediction = base + sum sim (r - the neighbour's base) / (base_weight + sum |sim|)

    For events and counts n the score is sum sim log2(1 + n / count_scale), which only ranks.
    Similarities are computed in blocks when they are needed, so memory is linear in the entries.
    An entry's weight multiplies its vote.

    Args:
        k: the most neighbours that vote on a cell.
        similarity: over the co-rated entries: "cosine"; "pearson"; the cosine of the values less
            their row's mean ("centered"), less their column's mean ("adjusted") or less the
            biases' prediction ("residual"); or "msd", 1 / (1 + the mean squared difference).
            "vector" is the cosine of the whole rows, zeros included. By default "residual" for
            ratings and "vector" for counts.
        center: the base: "none", each row's "mean", or the prediction of shrunken "biases",
            the default for ratings. A cell with no neighbour gets its base, or the global mean.
        shrinkage: multiply a similarity by n / (n + shrinkage), n the number of co-rated entries.
            By default 100 for ratings and 10 for counts.
        significance: multiply it by min(n, significance) / significance; 50 is usual.
        min_overlap: the least n of a neighbour. By default 3 for ratings, since one or two
            co-rated entries make any two rows look like twins, and 1 for counts.
        negative: whether a row of negative similarity may be a neighbour, and vote against.
        base_weight: the similarity with which the base itself votes, so that a few weak
            neighbours move a prediction little. By default 0.3 around "biases", and else 0.
        implicit: whether the values are counts. By default as `data.kind` says.
        count_scale: for counts; by default their median.
    """

    k: Count = 40
    similarity: Similarity | None = None
    center: Literal["none", "mean", "biases"] | None = None
    shrinkage: NonNegative | None = None
    significance: Count | None = None
    min_overlap: Count | None = None
    negative: bool = False
    base_weight: NonNegative | None = None
    implicit: bool | None = None
    count_scale: Positive | None = None

    side: ClassVar[Side]
    axes = offsets.AXES | {"user_lift": ("user",), "item_lift": ("item",)}

    @property
    def predicts_ratings(self) -> bool:  # type: ignore[override]
        return not self.implicit

    @property
    def kind(self) -> Kind | None:  # type: ignore[override]
        if self.implicit is not None:
            return "counts" if self.implicit else "ratings"
        return "counts" if self.count_scale else "ratings" if self._centred else None

    @property
    def _centred(self) -> bool:
        return self.center not in (None, "none") or bool(self.base_weight)

    def adapt(self, data: Interactions) -> Self:
        implicit = counts.takes_counts(self, data)
        defaults: dict[str, Any]
        if implicit:
            if self._centred:
                raise ValueError("Counts have no base. Leave center and base_weight out.")
            scales.require_non_negative(self, data)
            defaults = {"similarity": "vector", "center": "none", "shrinkage": 10, "min_overlap": 1}
            defaults["count_scale"] = counts.typical_count(data)
        else:
            scales.require_values(self, data)
            defaults = {"similarity": "residual", "center": "biases", "shrinkage": 100}
            defaults["min_overlap"] = 3
            defaults["base_weight"] = 0.3 if self.center in (None, "biases") else 0
        unset = {name: value for name, value in defaults.items() if getattr(self, name) is None}
        return self.replace(implicit=implicit, **unset)

    def estimate(self, data: Interactions) -> Params:
        params = offsets.ridge_biases(data)
        return params | {f"{side}_lift": _lifts(params, data, side) for side in SIDES}

    def fold_in(self, params: Params, data: Interactions, side: Side, rows: np.ndarray) -> Params:
        solved = {
            f"{side}_bias": offsets.solve_biases(params, data, side),
            f"{side}_lift": _lifts(params, data, side),
        }
        return params | {n: offsets.with_rows(params[n], new, rows) for n, new in solved.items()}

    def score(self, params: Params, user: Any, item: Any) -> Any:
        """The score of a cell with no neighbour."""

        def at(name: str, side: Side) -> Any:
            index = user if side == "user" else item
            return np.where(index >= 0, params[f"{side}_{name}"][index], 0)

        base = np.zeros(np.broadcast_shapes(user.shape, item.shape))
        if self.center == "biases":
            base += at("bias", "user") + at("bias", "item")
        elif self.center == "mean":
            base += at("lift", self.side)
        return base if self.implicit else base + params["global_mean"]

    def score_cells(
        self, params: Params, data: Interactions, user: np.ndarray, item: np.ndarray
    ) -> np.ndarray:
        scores = self.score(params, user, item)
        known = np.flatnonzero((user >= 0) & (item >= 0))
        row, column = _by_side(self.side, user[known], item[known])
        poll, order = _Poll(self, params, data, column), np.argsort(row, kind="stable")
        height = max(_BLOCK_VALUES // (len(poll.voters) + 1), 1)
        cuts = np.searchsorted(row[order], np.unique(row)[height::height])

        def count(block: np.ndarray) -> None:
            for cells, origin, shares, entries in poll.votes(row[block], column[block]):
                total = np.einsum("ck,ck->c", shares, poll.entries.data[entries])
                scores[known[block[cells]]] += total - origin

        if len(poll.voters):
            executors.in_threads(count, np.split(order, cuts))
        return scores

    def score_users(self, params: Params, data: Interactions, user: np.ndarray) -> np.ndarray:
        users, which = np.unique(user, return_inverse=True)
        grid = np.repeat(users, data.n_items), np.tile(np.arange(data.n_items), len(users))
        return self.score_cells(params, data, *grid).reshape(len(users), -1)[which]

    def similar(
        self, params: Params, data: Interactions, side: Side, rows: np.ndarray
    ) -> np.ndarray:
        matrix = self.compared(params, data, side)
        everyone = np.arange(matrix.shape[0])
        return self.similarities(self.comparison(matrix), matrix, rows, everyone)[:, :-1]

    def contributions(
        self, params: Params, data: Interactions, user: int, item: int
    ) -> tuple[float, np.ndarray, np.ndarray]:
        cell = np.array([user]), np.array([item])
        base, (row, column) = self.score(params, *cell).item(), _by_side(self.side, *cell)
        poll = _Poll(self, params, data, column)
        if not len(poll.voters):
            return base, poll.voters, np.zeros(0)
        ((_, origin, shares, entries),) = poll.votes(row, column)
        shares, entries = shares[shares != 0], entries[shares != 0]
        neighbours = poll.voters[poll.entries.indices[entries]]
        return base - origin.item(), neighbours, shares * poll.entries.data[entries]

    def values(self, data: Interactions) -> np.ndarray:
        """(entries,) the ratings, or the counts' strengths."""
        if self.implicit and self.count_scale:
            return counts.strength(data.value, self.count_scale)
        return data.value.astype(float)

    def compared(self, params: Params, data: Interactions, side: Side) -> sparse.csr_array:
        """The matrix whose rows, one for each of `side`, the similarity compares."""
        values = self.values(data)
        if self.similarity in ("centered", "adjusted"):
            whose = side if self.similarity == "centered" else opposite(side)
            values -= offsets.row_means(data, whose, values)[getattr(data, f"{whose}_index")]
        elif self.similarity == "residual":
            values = offsets.residuals(params, data)
        values[np.abs(values) < 1e-12 * np.abs(data.value).max()] = 0  # left by roundoff
        return _matrix(data, side, values, _counted(self, data))

    def comparison(self, others: sparse.csr_array) -> Comparison:
        """The similarity, undamped, to some rows of `compared`."""
        return Comparison(others, _MEASURES.get(str(self.similarity), "cosine"))

    def similarities(
        self, compare: Comparison, matrix: sparse.csr_array, rows: np.ndarray, others: np.ndarray
    ) -> np.ndarray:
        """(rows, others + 1) damped similarities; -inf for no neighbour, and in the last column."""
        pairs, similarity, overlap = compare(matrix[rows])
        similarity *= overlap / (overlap + self.shrinkage)
        if self.significance:
            similarity *= np.minimum(overlap / self.significance, 1)
        usable = similarity != 0 if self.negative else similarity > 0
        usable &= overlap >= self.min_overlap
        table = np.full((len(rows), len(others) + 1), -np.inf, np.float32)
        pairs = pairs[usable]
        table.put(pairs + pairs // len(others), similarity[usable])
        table[:, :-1][rows[:, None] == others] = -np.inf  # A row is not its own neighbour.
        return table


_SETTINGS = inspect.getdoc(KNN)


class UserKNN(KNN):
    __doc__ = f"Predicts from similar users who rated the item. A row is a user.\n\n{_SETTINGS}"

    side = "user"


class ItemKNN(KNN):
    __doc__ = f"Predicts from similar items that the user rated. A row is an item.\n\n{_SETTINGS}"

    side = "item"


class _Poll:
    """The entries that may vote on the cells of some columns."""

    def __init__(self, model: KNN, params: Params, data: Interactions, columns: np.ndarray) -> None:
        row, column = _by_side(model.side, data.user_index, data.item_index)
        kept = _counted(model, data) & np.isin(column, columns)
        self.model, self.voters = model, np.unique(row[kept])
        # Plain ratings are averaged as they are; the global mean only stands in for no votes.
        self.origin = params["global_mean"] if model.center == "none" and not model.implicit else 0
        votes = model.values(data) - model.score(params, data.user_index, data.item_index)

        def by_column(values: np.ndarray) -> sparse.csc_array:
            return _matrix(data, model.side, values, kept)[self.voters].tocsc()

        self.entries = by_column(votes + self.origin)
        self.weights = None if data.weight is None else by_column(offsets.relative_weights(data))
        self.matrix = model.compared(params, data, model.side)
        self.compare = model.comparison(self.matrix[self.voters])

    def votes(self, row: np.ndarray, column: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
        """For some cells at a time: their numbers, what the votes replace of `KNN.score`, each
        vote's share, and its position in `entries.data`."""
        model, (rows, place) = self.model, np.unique(row, return_inverse=True)
        table = model.similarities(self.compare, self.matrix, rows, self.voters)
        for cells, found, entries in nearest(table, place, self.entries, column, model.k):
            shares = np.where(found > -np.inf, found, np.float64(0))
            if self.weights is not None:
                shares *= self.weights.data[entries]
            if not model.implicit:
                mass = np.abs(shares).sum(1, keepdims=True) + model.base_weight
                shares /= np.where(mass > 0, mass, 1)
            yield cells, self.origin * np.abs(shares).sum(1), shares, entries


def _by_side(side: Side, user: Any, item: Any) -> tuple[Any, Any]:
    """(row, column), where the rows are `side`."""
    return (user, item) if side == "user" else (item, user)


def _lifts(params: Params, data: Interactions, side: Side) -> np.ndarray:
    """(rows,) how far each row's mean is above the global mean."""
    return offsets.row_means(data, side, data.value - params["global_mean"])


def _counted(model: KNN, data: Interactions) -> np.ndarray:
    """(entries,) those that say something: not of weight 0, and not a count of 0."""
    return (offsets.relative_weights(data) > 0) & ((data.value > 0) | (not model.implicit))


def _matrix(data: Interactions, side: Side, values: Any, kept: np.ndarray) -> sparse.csr_array:
    cells = _by_side(side, data.user_index[kept], data.item_index[kept])
    return sparse.csr_array((values[kept], cells), _by_side(side, *data.shape))
