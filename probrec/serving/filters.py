"""`Filters`: the cells that a request's lists may hold, and the order of those that tie."""

import functools
from typing import NamedTuple, Self

import numpy as np

from probrec.ops.ragged import RowIndex, owners

Lists = tuple[np.ndarray, np.ndarray]
"""(users, k) scores, which are -inf where there is no item to list, and (users, k) items."""

Items = np.ndarray | slice
"""Positions in the fit's catalogue, or a slice of them."""


@functools.lru_cache(maxsize=4)
def precedence(size: int, seed: int = 0) -> np.ndarray:
    """A random number for each position. The lower one wins a tie.

    Ids often go with age or popularity, so their own order would flatter a model that has many
    ties. Positions that join the catalogue later leave the others' order as it was.
    """
    return np.random.default_rng([seed, 1]).random(size)


class UserItems(NamedTuple):
    """Some items for each of a query's users.

    Attributes:
        by_user: finds each user's entries.
        item: (entries,) positions in the catalogue; -1 stands for none.
        slot: (users,) each one's row of `by_user`.
    """

    by_user: RowIndex
    item: np.ndarray
    slot: np.ndarray

    @classmethod
    def of(cls, row: np.ndarray, item: np.ndarray, n_users: int) -> Self:
        """From pairs of a row of the query and an item. A pair with a -1 is left out."""
        kept = (row >= 0) & (item >= 0)
        return cls(RowIndex.of(row[kept], n_users), item[kept], np.arange(n_users))


class Tile(NamedTuple):
    """Some users by some items.

    Attributes:
        rows: of the query.
        items: those of the tile.
        first: the place of the first of these among all the items that are searched.
        place: (catalogue + 1,) each item's place among those, or -1. None if it is its position.
    """

    rows: np.ndarray
    items: Items
    first: int
    place: np.ndarray | None

    def cells_of(self, pairs: UserItems, width: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows and columns, within this tile, of those of the pairs that it holds."""
        indptr, entries = pairs.by_user.select(pairs.slot[self.rows])
        row, item = owners(indptr), pairs.item.take(entries)
        column = (item if self.place is None else self.place.take(item)) - self.first
        inside = (column >= 0) & (column < width)
        return (row, column) if inside.all() else (row[inside], column[inside])


class Filters(NamedTuple):
    """What may be listed.

    Attributes:
        precedence: (catalogue,) the order of items that tie.
        items: the only items to list for anyone, or None for the whole catalogue.
        only: the only items to list for each user, or None.
        barred: items never to list for each user.
        adjustment: (catalogue,) added to every user's scores, or None.
        ordered: False spares the sorting, where every item's score is wanted.
    """

    precedence: np.ndarray
    items: np.ndarray | None = None
    only: UserItems | None = None
    barred: tuple[UserItems, ...] = ()
    adjustment: np.ndarray | None = None
    ordered: bool = True

    @property
    def size(self) -> int:
        """The number of items to choose from."""
        return len(self.precedence if self.items is None else self.items)

    def take(self, rows: np.ndarray) -> "Filters":
        """The filters that go with `Query.take` of the same rows."""

        def taken(pairs: UserItems) -> UserItems:
            return pairs._replace(slot=pairs.slot[rows])

        return self._replace(
            only=self.only and taken(self.only), barred=(*map(taken, self.barred),)
        )

    def close(self, table: np.ndarray, tile: Tile, value: float) -> None:
        """Write `value` in those cells of a tile's table that may not be listed."""
        if self.only is not None:
            cells = tile.cells_of(self.only, table.shape[1])
            kept = table[cells]
            table[:] = value
            table[cells] = kept
        for pairs in self.barred:
            table[tile.cells_of(pairs, table.shape[1])] = value
