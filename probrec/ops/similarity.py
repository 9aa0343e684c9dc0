"""Similarities between the rows of a sparse matrix, and the choice of each cell's nearest."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from scipy import sparse

Measure = Literal["cosine", "pearson", "msd", "vector"]

_SELECTION_VALUES = 2**18
"""The similarities that `nearest` selects from at once, which then stay in the cache."""


class Comparison:
    """Compares any rows with a fixed set of others. Every stored element is an entry.

    "vector" is the cosine of the whole rows. The other measures are over the columns in which
    both rows have an entry: their "cosine", their "pearson" correlation, or for "msd",
    1 / (1 + the mean squared difference).
    """

    def __init__(self, others: sparse.csr_array, measure: Measure) -> None:
        self.measure = measure
        self.norms = _norms(others)
        self.others = _powers(others.T.tocsr())
        # A sparse product's time goes on its indices, so two are taken at once, as one complex one.
        self.both = self.others[0] if measure == "vector" else self.others[0] + 1j * self.others[2]

    def __call__(self, rows: sparse.csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The pairs that share a column: flat positions in (rows, others), similarity, overlap."""
        mine = _powers(rows)
        shared = mine[0] @ self.both
        row = np.repeat(np.arange(rows.shape[0]), np.diff(shared.indptr))
        pairs, overlap = row * shared.shape[1] + shared.indices, shared.data.real

        def total(own: int, other: int) -> np.ndarray:
            """Each pair's sum over its shared columns of the product of these powers."""
            sums = mine[own] @ self.others[other]
            is_aligned = np.array_equal(sums.indices, shared.indices)  # A sum of 0 is not stored.
            return sums.data if is_aligned else sums.toarray().take(pairs)

        product = total(1, 1)
        if self.measure == "vector":
            return pairs, _ratio(product, _norms(rows)[row] * self.norms[shared.indices]), overlap
        squares = [total(2, 0), shared.data.imag]
        if self.measure == "msd":
            return pairs, overlap / (overlap + np.maximum(sum(squares) - 2 * product, 0)), overlap
        if self.measure == "pearson":
            sums = total(1, 0), total(0, 1)
            product -= sums[0] * sums[1] / overlap
            for square, linear in zip(squares, sums, strict=True):
                variation = square - linear**2 / overlap
                square[:] = np.where(variation > 1e-12 * square, variation, 0)  # else roundoff
        return pairs, _ratio(product, np.sqrt(squares[0] * squares[1])), overlap


def _powers(matrix: sparse.csr_array) -> list[sparse.csr_array]:
    """The entries to the powers 0, 1 and 2."""
    structure = matrix.indices, matrix.indptr
    return [sparse.csr_array((matrix.data**p, *structure), matrix.shape) for p in range(3)]


def _norms(matrix: sparse.csr_array) -> np.ndarray:
    return np.sqrt(matrix.power(2).sum(axis=1))


def _ratio(product: np.ndarray, norms: np.ndarray) -> np.ndarray:
    """A cosine; 0 where a vector has no length, or the angle is right up to roundoff."""
    cosine = product / np.where(norms > 0, norms, np.inf)
    return np.where(np.abs(cosine) > 1e-12, cosine, 0)


def _highest(similarity: np.ndarray, k: int, signed: bool) -> np.ndarray:
    """A mask of each row's `k` highest. 0, for no neighbour, is lowest. Ties go to the first."""
    # Floats that are not negative are in the order of their bits, and integers are quicker.
    similarity = np.where(similarity, similarity, -np.inf) if signed else similarity.view(np.int32)
    ordered = np.partition(similarity, -k, axis=1)
    floor = ordered[:, -k, None]
    mask = similarity >= floor
    if np.count_nonzero(mask) > k * len(mask):
        rows = np.flatnonzero(ordered[:, :-k].max(1) == floor[:, 0])
        vacant = (ordered[rows, -k:] == floor[rows]).sum(1, keepdims=True)
        tied = similarity[rows] == floor[rows]
        mask[rows] ^= tied & (tied.cumsum(1, dtype=np.int32) > vacant)
    return mask


def poll(similarity: np.ndarray, amounts: np.ndarray, k: int, signed: bool) -> np.ndarray:
    """(2, targets) the sums of a s and of b |s|, over each target's `k` nearest voters.

    Args:
        similarity: (voters, targets) s, in single precision; 0 for no neighbour.
        amounts: (2, voters) a and b.
        signed: whether a similarity may be negative.
    """

    def sums(table: np.ndarray) -> np.ndarray:
        return np.array([amounts[0] @ table, amounts[1] @ (np.abs(table) if signed else table)])

    found, voters = sums(similarity), len(similarity)
    if voters > k:
        neighbours = (similarity != 0).view(np.uint8).sum(0, dtype=np.min_scalar_type(voters))
        if len(crowded := np.flatnonzero(neighbours > k)):
            table = np.ascontiguousarray(similarity.T[crowded])
            table *= _highest(table, k, signed)
            found[:, crowded] = sums(table.T)
    return found


def nearest(
    similarity: np.ndarray,
    row: np.ndarray,
    candidates: sparse.csc_array,
    column: np.ndarray,
    k: int,
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For each cell (row, column), the `k` most similar others that have an entry in its column.

    Args:
        similarity: (rows, others + 1); 0 for no neighbour, and in the last column, for padding.
        candidates: (others, columns) the entries.

    Yields:
        Some cells' numbers and, each (those cells, at most k), their neighbours' similarities,
        with 0 for none, and the positions of those neighbours' entries in `candidates.data`.
    """
    begins, lengths = candidates.indptr[:-1], np.diff(candidates.indptr)
    # Cells with about as many candidates go together, so that a rectangle holds little padding.
    sizes = np.ceil(2 * np.log2(np.maximum(lengths, 1))).astype(np.int8)
    size = sizes[column]
    for one in np.flatnonzero(np.bincount(size)):
        width = int(np.ceil(2 ** (one / 2)))
        alike = np.flatnonzero(size == one)
        height = max(_SELECTION_VALUES // width, 1)
        for cells in np.split(alike, range(height, len(alike), height)):
            distinct, which = np.unique(column[cells], return_inverse=True)
            other = candidates.indices.take(begins[distinct, None] + np.arange(width), mode="clip")
            other[np.arange(width) >= lengths[distinct, None]] = candidates.shape[0]
            found = similarity.take(other[which] + row[cells, None] * similarity.shape[1])
            chosen: np.ndarray = np.arange(width)
            if width > k:
                chosen = np.flatnonzero(_highest(found, k, signed=True)).reshape(-1, k)
                found, chosen = found.take(chosen), chosen % width
            yield cells, found, np.minimum(begins[column[cells], None] + chosen, candidates.nnz - 1)
