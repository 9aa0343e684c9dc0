"""Some users' entries as one value, and what scores them on the host."""

import abc
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from probrec.core.context import Side
from probrec.data import Interactions
from probrec.data.cells import seconds
from probrec.ops.ragged import RowIndex, owners


class Histories(NamedTuple):
    """Some users' entries, laid out like the rows of a CSR matrix. Each row is in input order.

    Attributes:
        indptr: (users + 1,) where each user's entries begin.
        item: (entries,) positions in the fit's catalogue.
        value: (entries,).
        weight, time: (entries,) or None. Times are float64, dates as epoch seconds; NaN for none.
        user: (users,) each one's position in the fit's catalogue, or -1 for a newcomer.
        trained: (users,) whether the entries are just those that the user has in training.
    """

    indptr: np.ndarray
    item: np.ndarray
    value: np.ndarray
    weight: np.ndarray | None
    time: np.ndarray | None
    user: np.ndarray
    trained: np.ndarray

    @classmethod
    def of(cls, data: Interactions, users: Any = None, index: RowIndex | None = None) -> Self:
        """Those of the users at some positions, by default all. `index` is of `data`'s users."""
        users = np.arange(data.n_users) if users is None else users
        indptr, entries = (index or RowIndex.of(data.user_index, data.n_users)).select(users)
        weight, time = (None if a is None else a[entries] for a in (data.weight, data.time))
        time = None if time is None else seconds(time, len(time))
        item, value = data.item_index[entries], data.value[entries]
        return cls(indptr, item, value, weight, time, users, users >= 0)

    @property
    def row(self) -> np.ndarray:
        """(entries,) which of the users each entry belongs to."""
        return owners(self.indptr)

    def take(self, users: Any) -> Self:
        """Those of some of the users, given by a slice or by their rows."""
        index = RowIndex(self.indptr[:-1], np.diff(self.indptr), None)
        indptr, entries = index.select(users)
        own = (None if a is None else a[entries] for a in self[1:5])
        return type(self)(indptr, *own, self.user[users], self.trained[users])  # type: ignore[arg-type, call-arg]

    def matrix(self, values: np.ndarray, n_items: int) -> sparse.csr_array:
        """(users, items) a number for each entry."""
        arrays = values, self.item, self.indptr  # Copied, as SciPy sorts them in place.
        return sparse.csr_array(arrays, (len(self.user), n_items), copy=True)


class Contributions(NamedTuple):
    """One score as `base` plus an amount for each of some items, or users, and their values."""

    base: float
    side: Side
    rows: np.ndarray
    values: np.ndarray
    amounts: np.ndarray


class Scorer(abc.ABC):
    """Scores from a user's own entries. One is built for each fit, and called by many threads."""

    block_cells: int = 2**20
    """About how many (user, item) cells a call of `lists` should cover."""

    serves_strangers: bool = False
    """Whether it has a good list for a user with no entries."""

    @abc.abstractmethod
    def lists(self, histories: Histories) -> np.ndarray:
        """(users, items) the scores of all items, in a new array that the caller overwrites."""

    @abc.abstractmethod
    def cells(self, histories: Histories, row: np.ndarray, item: np.ndarray) -> np.ndarray:
        """(cells,) the scores of any number of cells: a row of `histories`, and an item or -1."""

    @abc.abstractmethod
    def similar(self, side: Side, rows: np.ndarray) -> np.ndarray:
        """(rows, all rows of `side`) similarities, in a new array; -inf for no neighbour."""

    @abc.abstractmethod
    def contributions(self, history: Histories, item: int) -> Contributions:
        """The parts of one user's score of one item."""
