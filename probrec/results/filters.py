"""The cells that a request's lists must leave out, and the order of those that tie."""

import functools
from typing import NamedTuple, Self

import numpy as np

from probrec.ops.ragged import RowIndex, owners


@functools.lru_cache(maxsize=4)
def precedence(size: int, seed: int = 0) -> np.ndarray:
    """A random number for each position. The lower wins a tie.

    Ids often go with age or popularity, so their own order would flatter a model that has many
    ties. Positions that join the catalogue later leave the others' order as it was.
    """
    return np.random.default_rng([seed, 1]).random(size)


class Marks(NamedTuple):
    """Some items for each of a request's users."""

    index: RowIndex  # type: ignore[assignment]
    item: np.ndarray  # (entries,)
    rows: np.ndarray  # (users,) each one's row of `index`

    @classmethod
    def of(cls, user: np.ndarray, item: np.ndarray, users: int) -> Self:
        """From pairs of a user's number in the request and an item; -1 for neither."""
        kept = (user >= 0) & (item >= 0)
        return cls(RowIndex.of(user[kept], users), item[kept], np.arange(users))

    def select(self, some: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pairs of some of the users, who are numbered from 0."""
        indptr, entries = self.index.select(self.rows[some])
        return owners(indptr), self.item.take(entries)


class Filters(NamedTuple):
    """The cells that may not be listed, and the only ones that may."""

    barred: list[Marks]
    only: Marks | None

    def close(
        self,
        table: np.ndarray,
        value: float,
        some: np.ndarray,
        place: np.ndarray | None,
        first: int,
    ) -> None:
        """Write `value` in the closed cells of a (users, items) table.

        Its columns are the places from `first` on. An item's is its position, or given by `place`.
        """

        def within(marks: Marks) -> tuple[np.ndarray, np.ndarray]:
            row, column = marks.select(some)
            column = column if place is None else place.take(column)
            inside = (first <= column) & (column < first + table.shape[1])
            return (row, column - first) if inside.all() else (row[inside], column[inside] - first)

        if self.only is not None:
            kept = table[cells := within(self.only)]
            table[:] = value
            table[cells] = kept
        for marks in self.barred:
            table[within(marks)] = value
