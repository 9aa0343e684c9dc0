"""The Gram matrix A'A of a sparse matrix: its regularized inverse and its leading eigenvectors."""

from collections.abc import Callable

import numpy as np
from scipy import linalg, sparse

from probrec.ops import executors
from probrec.ops.backend import one_blas_thread

_BLOCK = 256
_SPARE, _ROUNDS = 16, 3


def _by_blocks(size: int, fill: Callable[[slice], None]) -> None:
    blocks = [slice(begin, begin + _BLOCK) for begin in range(0, size, _BLOCK)]
    with one_blas_thread():
        executors.in_threads(fill, blocks)


def product(matrix: sparse.csr_array, dense: np.ndarray) -> np.ndarray:
    """`matrix @ dense`, on all cores."""
    result = np.empty((matrix.shape[0], dense.shape[1]), dense.dtype)
    cuts = matrix.indptr.searchsorted(np.linspace(0, matrix.nnz, 8 * executors.cores())[1:-1])

    def fill(rows: slice) -> None:
        result[rows] = matrix[rows] @ dense

    executors.in_threads(fill, [*map(slice, [0, *cuts], [*cuts, None])])
    return result


def precision(matrix: sparse.csr_array, ridge: float) -> np.ndarray:
    """(columns, columns) the inverse of I + A'A / ridge, from the smaller of A's two sides."""
    (height, width), across = matrix.shape, matrix.T.tocsr()
    if height >= 0.8 * width:
        return _inverse(across, matrix, ridge)
    # By Woodbury's identity it is I - A' (I + A A' / ridge)^-1 A / ridge.
    inner = _inverse(matrix, across, ridge)
    inner /= -ridge
    result = np.empty((width, width), matrix.dtype)

    def fill(rows: slice) -> None:
        result[rows.start :, rows] = across[rows.start :] @ (across[rows] @ inner).T.copy()

    _by_blocks(width, fill)
    result.flat[:: width + 1] += 1
    return _mirrored(result)


def _inverse(left: sparse.csr_array, right: sparse.csr_array, ridge: float) -> np.ndarray:
    """That of I + left right / ridge, where `right` is the transpose of `left`."""
    size, left = left.shape[0], left / left.dtype.type(ridge)
    result = np.zeros((size, size), left.dtype)

    def fill(rows: slice) -> None:  # LAPACK reads one triangle.
        result[rows, : rows.stop] = (left[rows] @ right[:, : rows.stop]).toarray()

    _by_blocks(size, fill)
    result.flat[:: size + 1] += 1
    factorize, invert = linalg.get_lapack_funcs(("potrf", "potri"), [result])
    if factorize(result.T, clean=False, overwrite_a=True)[1]:
        raise ValueError(f"A penalty of {ridge:g} is lost in rounding on these data. Raise it.")
    invert(result.T, overwrite_c=True)
    return _mirrored(result)


def _mirrored(array: np.ndarray) -> np.ndarray:
    """The array, with its lower triangle copied over its upper one."""

    def fill(rows: slice) -> None:
        array[rows, rows] = np.tril(array[rows, rows]) + np.tril(array[rows, rows], -1).T
        array[: rows.start, rows] = array[rows, : rows.start].T

    _by_blocks(len(array), fill)
    return array


def leading(matrix: sparse.csr_array, count: int) -> tuple[np.ndarray, np.ndarray]:
    """A'A's largest eigenvalues and their (columns, at most `count`) eigenvectors.

    By subspace iteration from a fixed random start (Halko, Martinsson and Tropp, 2011). The last
    ones are rough, but orthonormal, and each value is the variance along its vector.
    """
    across, width = matrix.T.tocsr(), matrix.shape[1]
    shape = width, min(count + _SPARE, width)
    basis = np.random.default_rng(0).standard_normal(shape, matrix.dtype)
    for turn in range(_ROUNDS):
        for _ in range(2 if turn else 1):
            basis = product(across, product(matrix, basis))
        basis = linalg.qr(basis, overwrite_a=True, mode="economic", check_finite=False)[0].copy()
    projected = product(matrix, basis)
    values, rotation = np.linalg.eigh((projected.T @ projected).astype(float))
    kept = np.flatnonzero(values > 1e-6 * values[-1])[::-1][:count]
    return values[kept], basis @ rotation[:, kept].astype(basis.dtype)
