"""What is known of a user or item before its ratings: which cells it has, and side features."""

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import aslinearoperator

from probrec.data import Interactions, encode_features
from probrec.models.base import Params, Side
from probrec.ops.svd import truncated_svd


def _listed(data: Interactions, side: Side) -> tuple[scipy.sparse.csr_array, np.ndarray]:
    """The 0/1 matrix with rows of unit length, and which rows have entries."""
    cells, shape = (data.user_index, data.item_index), data.shape
    if side == "item":
        cells, shape = cells[::-1], shape[::-1]
    counts = getattr(data, f"{side}_counts")
    return scipy.sparse.csr_array((counts[cells[0]] ** -0.5, cells), shape), counts > 0


def learn_basis(data: Interactions, side: Side, directions: int) -> Params:
    """The leading directions of the centred 0/1 matrix, and the rows' mean along them."""
    listed, rated = _listed(data, side)
    mean = listed[rated].mean(0)
    offset = aslinearoperator(np.ones((rated.sum(), 1))) @ aslinearoperator(mean[None])
    _, _, basis = truncated_svd(aslinearoperator(listed[rated]) - offset, directions)
    return {f"basis_of_{side}s": basis, f"origin_of_{side}s": mean @ basis}


def covariates(data: Interactions, side: Side, basis: Params, trained: Interactions) -> Params:
    """`{side}_history`, (rows, directions), and `{side}_traits`, (rows, encoded features).

    `trained` is the data that the basis came from; `data` may have more rows and columns. A row
    with no entries gets the history that its traits predict.
    """
    listed, rated = _listed(data, side)
    directions = basis[f"basis_of_{side}s"]
    history = listed[:, : len(directions)] @ directions - basis[f"origin_of_{side}s"]

    traits = np.zeros((len(history), 0))
    if (reference := getattr(trained, f"{side}_features")) is not None:
        reference = reference[getattr(trained, f"{side}_counts") > 0]
        traits = encode_features(getattr(data, f"{side}_features"), reference).astype(float)
    seen = traits[rated]
    ridge = seen.T @ seen + np.eye(seen.shape[1])
    history[~rated] = traits[~rated] @ np.linalg.solve(ridge, seen.T @ history[rated])
    return {f"{side}_history": history, f"{side}_traits": traits}
