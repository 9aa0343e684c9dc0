"""The Gram matrix A'A of a sparse matrix: its regularized inverse and its leading eigenvectors.

The sparse products are on the host. The dense factorizations are on the accelerator, if any.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import linalg, sparse

from probrec.ops import executors, memory
from probrec.ops.backend import jit, on_cpu, one_blas_thread

_BLOCK, _COLUMNS = 256, 24
"""The rows of a result, or the columns of a basis, that a thread fills within its cache."""

_OVERSAMPLING, _ROUNDS = 16, 3
"""Subspace iteration's extra vectors and rounds. The last eigenvalue is then 5% to 10% too low."""


def _by_blocks(size: int, fill: Callable[[slice], None], step: int = _BLOCK) -> None:
    blocks = [slice(begin, begin + step) for begin in range(0, size, step)]
    with one_blas_thread():
        executors.in_threads(fill, blocks)


def precision(matrix: sparse.csr_array, ridge: float) -> np.ndarray:
    """(columns, columns) the inverse of I + A'A / ridge, from the smaller of A's two sides."""
    (height, width), across = matrix.shape, matrix.T.tocsr()
    if height >= 0.8 * width:  # The products below would cost more than the smaller inverse saves.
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
    """The inverse of I + left right / ridge, where `right` is the transpose of `left`."""
    size, left = left.shape[0], left * left.dtype.type(1 / ridge)
    result = np.zeros((size, size), left.dtype)

    def fill(rows: slice) -> None:  # LAPACK reads one triangle.
        result[rows, : rows.stop] = (left[rows] @ right[:, : rows.stop]).toarray()

    _by_blocks(size, fill)
    result.flat[:: size + 1] += 1
    # LAPACK inverts in place, with under half the work. An accelerator holds four such matrices.
    if on_cpu() or not memory.fits(4 * result.nbytes):
        factorize, invert = linalg.get_lapack_funcs(("potrf", "potri"), [result])
        has_failed = factorize(result.T, clean=False, overwrite_a=True)[1]
        invert(result.T, overwrite_c=True)
    else:
        result = np.array(inverse_on_device(result))
        has_failed = np.isnan(result[-1, -1])
    if has_failed:
        raise ValueError(f"A penalty of {ridge:g} is lost in rounding on these data. Raise it.")
    return _mirrored(result)


def _mirrored(array: np.ndarray) -> np.ndarray:
    """The array, with its lower triangle copied over its upper one."""

    def fill(rows: slice) -> None:
        array[rows, rows] = np.tril(array[rows, rows]) + np.tril(array[rows, rows], -1).T
        array[: rows.start, rows] = array[rows, : rows.start].T

    _by_blocks(len(array), fill)
    return array


def _orthonormal(basis: np.ndarray) -> np.ndarray:
    if on_cpu():
        return linalg.qr(basis, overwrite_a=True, mode="economic", check_finite=False)[0]
    return np.asarray(orthonormal_on_device(basis))


@jit
def orthonormal_on_device(basis: jax.Array) -> jax.Array:
    """An orthonormal basis of the columns' span."""
    return jnp.linalg.qr(basis)[0]


@jit
def inverse_on_device(lower: jax.Array) -> jax.Array:
    """The inverse of a positive definite matrix, from its lower triangle."""
    factor = jax.lax.linalg.cholesky(lower, symmetrize_input=False)
    return jax.scipy.linalg.cho_solve((factor, True), jnp.eye(len(lower), dtype=lower.dtype))


def leading(matrix: Any, count: int) -> tuple[np.ndarray, np.ndarray]:
    """A'A's largest eigenvalues and their (columns, at most `count`) eigenvectors.

    A is sparse or dense.

    By subspace iteration from a fixed random start (Halko, Martinsson and Tropp, 2011). The last
    ones are rough, but orthonormal, and each value is the variance along its vector. On large
    data this takes half the work of `truncated_svd`, and all cores share it.
    """
    across, width = matrix.T.tocsr() if sparse.issparse(matrix) else matrix.T, matrix.shape[1]
    if not width:
        return np.zeros(0), np.zeros((0, 0), matrix.dtype)
    shape = width, min(count + _OVERSAMPLING, width)
    basis = np.random.default_rng(0).standard_normal(shape, matrix.dtype)

    def multiplied(basis: np.ndarray, times: int) -> np.ndarray:
        result = np.empty(shape, basis.dtype, order="F")

        def fill(columns: slice) -> None:
            some = np.ascontiguousarray(basis[:, columns])
            for _ in range(times):
                some = across @ (matrix @ some)
            result[:, columns] = some

        _by_blocks(shape[1], fill, _COLUMNS)
        return result

    for turn in range(_ROUNDS):
        basis = _orthonormal(multiplied(basis, 2 if turn else 1))
    values, rotation = np.linalg.eigh((basis.T @ multiplied(basis, 1)).astype(float))
    kept = np.flatnonzero(values > 1e-5 * values[-1])[::-1][:count]  # The rest are rounding.
    return values[kept], basis @ rotation[:, kept].astype(basis.dtype)
