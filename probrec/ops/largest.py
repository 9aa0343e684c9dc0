"""The largest values of each row of a wide array, in about one pass over it."""

import numpy as np


def largest(table: np.ndarray, k: int, precedence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(rows, k) each row's largest values, in order, and their columns. -inf is no value.

    A tie goes to the column of lower `precedence`. The columns are dealt into piles, and the k-th
    highest of the piles' peaks is a floor that few more than k values reach.
    """
    rows, width = table.shape
    piles = min(max(int(2 * (k * width) ** 0.5), 4 * k), width)
    peaks = np.fmax.reduce(table[:, : width // piles * piles].reshape(rows, -1, piles), axis=1)
    peaks[np.isnan(peaks)] = -np.inf
    peaks.partition(piles - k, axis=1)
    floor = np.maximum(peaks[:, piles - k, None], np.finfo(table.dtype).min)
    places = np.flatnonzero(table >= floor)
    if len(places) > 16 * k * rows:  # Of the many that tie at a floor, only k can be listed.
        tied = np.where(table == floor, precedence, np.iinfo(precedence.dtype).max)
        last = np.partition(tied, k - 1, axis=1)[:, k - 1, None]
        places = np.flatnonzero((table > floor) | (table == floor) & (tied <= last))
    row, column = np.divmod(places, width)
    value = table[row, column]
    order = np.lexsort((precedence[column], -value, row))
    rank = np.arange(len(row)) - row.searchsorted(np.arange(rows))[row]
    kept = rank < k
    values, columns = np.full((rows, k), -np.inf, table.dtype), np.zeros((rows, k), np.intp)
    at, order = (row[kept], rank[kept]), order[kept]
    values[at], columns[at] = value[order], column[order]
    return values, columns
