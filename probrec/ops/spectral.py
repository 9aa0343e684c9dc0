"""The leading singular triplets of a matrix that is known only by its products with vectors."""

import numpy as np
from scipy.sparse.linalg import LinearOperator, svds

from probrec.ops.backend import one_blas_thread


@one_blas_thread()  # Its products are small, and threads would spend their time waiting.
def truncated_svd(
    matrix: LinearOperator, rank: int, tolerance: float = 1e-7
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`(left, values, right)` of shapes (n, r), (r,), (m, r), largest value first.

    r is the smallest of `rank`, n and m. The result is the same on every call.
    """
    n, m = matrix.shape
    if n < m:
        right, values, left = truncated_svd(matrix.T, rank, tolerance)
        return left, values, right
    rank = min(rank, m)
    start = np.random.default_rng(0).normal(size=m)
    if rank == 0 or not (matrix.T @ (matrix @ start)).any():
        return np.zeros((n, rank)), np.zeros(rank), np.zeros((m, rank))
    if m <= 3 * rank:  # The dense matrix is about the size of the result.
        left, values, rows = np.linalg.svd(matrix @ np.eye(m), full_matrices=False)
    else:
        left, values, rows = svds(matrix, rank, v0=start, tol=tolerance)
    order = np.argsort(-values)[:rank]
    return left[:, order], values[order], rows[order].T
