"""Rows of unequal length, held end to end."""

from typing import NamedTuple, Self

import numpy as np


def owners(indptr: np.ndarray) -> np.ndarray:
    """(entries,) the row of each entry, given where each row begins."""
    return np.arange(len(indptr) - 1).repeat(indptr[1:] - indptr[:-1])


class RowIndex(NamedTuple):
    """Finds some rows' entries at a cost that does not depend on the other rows.

    Attributes:
        begins, lengths: (rows + 1,) each row's stretch of `order`. The last, row -1, is empty.
        order: the entries' numbers, by row; None if they are in that order already.
    """

    begins: np.ndarray
    lengths: np.ndarray
    order: np.ndarray | None

    @classmethod
    def of(cls, row: np.ndarray, rows: int) -> Self:
        """From the row of each entry."""
        lengths = np.bincount(row, minlength=rows + 1)
        order = None
        if (row[1:] < row[:-1]).any():  # Sorting keys is far quicker than a stable argsort.
            keys = row.astype(np.int64) << 32 | np.arange(len(row), dtype=np.uint32)
            keys.sort()
            order = keys.astype(np.uint32)
        return cls(lengths.cumsum() - lengths, lengths, order)

    def select(self, rows: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
        """A CSR `indptr`, (rows + 1,), for some rows, and the numbers of their entries."""
        lengths = self.lengths[rows]
        indptr = np.zeros(len(lengths) + 1, np.intp)
        lengths.cumsum(out=indptr[1:])
        entries = (self.begins[rows] - indptr[:-1]).repeat(lengths)
        entries += np.arange(len(entries))
        return indptr, entries if self.order is None else self.order.take(entries)
