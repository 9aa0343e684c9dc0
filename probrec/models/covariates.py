"""What is known of a user or item before its ratings: which cells it has, and side features."""

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import aslinearoperator

from probrec.data import Interactions, encode_features
from probrec.models.base import Params, Side
from probrec.ops.svd import truncated_svd


def _listed(data: Interactions, side: Side) -> tuple[scipy.sparse.csr_array, np.ndarray]:
    """The 0/1 matrix with rows of unit length, and each row's number of entries."""
    cells, shape = (data.user_index, data.item_index), data.shape
    if side == "item":
        cells, shape = cells[::-1], shape[::-1]
    counts = getattr(data, f"{side}_counts")
    return scipy.sparse.csr_array((counts[cells[0]] ** -0.5, cells), shape), counts


def learn_basis(data: Interactions, side: Side, directions: int) -> Params:
    """The leading directions of the centred 0/1 matrix, and the typical row along them.

    Predictions are made for entries, so here and below "typical" weights rows by their entries.
    """
    listed, counts = _listed(data, side)
    rated = listed[counts > 0]
    offset = aslinearoperator(np.ones((rated.shape[0], 1))) @ aslinearoperator(rated.mean(0)[None])
    _, _, basis = truncated_svd(aslinearoperator(rated) - offset, directions)
    return {f"basis_of_{side}s": basis, f"origin_of_{side}s": counts / len(data) @ listed @ basis}


def covariates(data: Interactions, side: Side, basis: Params, trained: Interactions) -> Params:
    """`basis` with `{side}_history`, (rows, directions), and `{side}_traits`, (rows, features).

    `trained` is the data that the basis came from; `data` may have more rows and columns. A row
    with no entries gets the history that is typical of its traits, and `doubt_of_{side}s`,
    (directions,), is the variance of such a guess.
    """
    listed, counts = _listed(data, side)
    directions = basis[f"basis_of_{side}s"]
    history = listed[:, : len(directions)] @ directions - basis[f"origin_of_{side}s"]

    traits = np.zeros((len(history), 0))
    if (reference := getattr(trained, f"{side}_features")) is not None:
        reference = reference[getattr(trained, f"{side}_counts") > 0]
        traits = encode_features(getattr(data, f"{side}_features"), reference).astype(float)
    share = counts / len(data)
    traits -= basis.get(f"typical_{side}", typical := share @ traits)
    ridge = traits.T * share @ traits + (share @ share) * np.eye(traits.shape[1])
    guess = traits @ np.linalg.solve(ridge, traits.T * share @ history)
    learned = {f"typical_{side}": typical, f"doubt_of_{side}s": share @ (history - guess) ** 2}
    history = np.where(counts[:, None] > 0, history, guess)
    return learned | basis | {f"{side}_history": history, f"{side}_traits": traits}
