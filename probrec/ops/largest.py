"""The largest values of each row of a wide array, in about one pass over it."""

import numpy as np


def largest(table: np.ndarray, k: int, precedence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(rows, k) each row's largest values, in order, and their columns. -inf or NaN is no value.

    A tie goes to the column of lower `precedence`. The columns are dealt into piles, and the k-th
    highest of the piles' peaks is a floor that few more than k values reach.
    """
    rows, width = table.shape
    # With 2 sqrt(width k) piles, far more than k, two of the k largest seldom share one.
    depth = max(int((width / k) ** 0.5 / 2), 1)
    piles, rest = divmod(width, depth)
    peaks = np.fmax.reduce(table[:, rest:].reshape(rows, depth, piles), axis=1, initial=-np.inf)
    floor = np.maximum(np.partition(peaks, -k, axis=1)[:, -k, None], np.finfo(table.dtype).min)
    reached = table >= floor
    places = np.flatnonzero(reached)
    if len(places) > 8 * k * rows:  # Of the many that tie at a floor, only k can be listed.
        tied = np.where(table == floor, precedence, np.inf)
        reached &= (table > floor) | (tied <= np.partition(tied, k - 1, axis=1)[:, k - 1, None])
        places = np.flatnonzero(reached)
    row, column = np.divmod(places, width)
    slot = np.arange(len(row)) - row.searchsorted(np.arange(rows))[row]
    shape = rows, slot.max(initial=k - 1) + 1
    values, columns = np.full(shape, -np.inf, table.dtype), np.zeros(shape, np.intp)
    values[row, slot], columns[row, slot] = table[row, column], column
    return in_order(values, columns, k, precedence)


def in_order(
    values: np.ndarray, columns: np.ndarray, k: int, precedence: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`largest`, of a few values in each row, whose columns are given."""
    order = np.arange(len(values))[:, None], np.lexsort((precedence[columns], -values))[:, :k]
    return values[order], columns[order]
