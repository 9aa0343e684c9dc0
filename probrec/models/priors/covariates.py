"""What is known of a user or item before its ratings: which cells it has, and side features."""

from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import aslinearoperator

from probrec.core import Params, Side
from probrec.data import Interactions, encode_features
from probrec.data.inclusion import chosen
from probrec.ops.spectral import truncated_svd


def _indicators(data: Interactions, side: Side) -> tuple[scipy.sparse.csr_array, np.ndarray]:
    """The 0/1 matrix with rows of unit length, and each row's number of distinct cells."""
    data = chosen(data)
    cells, shape = (data.user_index, data.item_index), data.shape
    if side == "item":
        cells, shape = cells[::-1], shape[::-1]
    matrix = scipy.sparse.csr_array((np.ones(len(data)), cells), shape)
    counts = np.diff(matrix.indptr)
    matrix.data = np.repeat(counts, counts) ** -0.5
    return matrix, counts


def learn_basis(data: Interactions, side: Side, directions: int) -> Params:
    """The leading directions of the centred 0/1 matrix, and the typical row along them.

    Predictions are made for entries, so here and below "typical" weights rows by their entries.
    """
    matrix, counts = _indicators(data, side)
    rated = matrix[counts > 0]
    offset = aslinearoperator(np.ones((rated.shape[0], 1))) @ aslinearoperator(rated.mean(0)[None])
    _, _, basis = truncated_svd(aslinearoperator(rated) - offset, directions)
    return {f"basis_of_{side}s": basis, f"origin_of_{side}s": counts / matrix.nnz @ matrix @ basis}


def _traits(data: Interactions, side: Side, reference: np.ndarray) -> np.ndarray:
    """(rows, features) encoded like the `reference` rows; no columns if there are no such rows."""
    features = getattr(data, f"{side}_features")
    if not len(reference):
        return np.zeros((len(getattr(data, f"{side}s")), 0))
    return encode_features(features, features.iloc[: len(reference)][reference > 0]).astype(float)


def history(data: Interactions, side: Side, known: Params, matrix: Any = None) -> np.ndarray:
    """(rows, directions) where each row's cells put it. `matrix` is their matrix, if at hand."""
    matrix = _indicators(data, side)[0] if matrix is None else matrix
    directions = known[f"basis_of_{side}s"]
    return matrix[:, : len(directions)] @ directions - known[f"origin_of_{side}s"]


def covariates(data: Interactions, side: Side, known: Params) -> Params:
    """`known` with `{side}_history`, (rows, directions), and `{side}_traits`, (rows, features).

    `known` is a basis or, for a fold-in, an earlier result. A row with no entries gets the history
    that is typical of its traits, and `doubt_of_{side}s` is each direction's variance about that.
    """
    matrix, counts = _indicators(data, side)
    place, share = history(data, side, known, matrix), counts / matrix.nnz

    described = getattr(data, f"{side}_features") is not None
    reference = known.get(f"reference_{side}s", counts if described else counts[:0])
    traits = _traits(data, side, reference)
    typical, trained = known.get(f"typical_{side}", share @ traits), np.flatnonzero(reference)
    if f"{side}_traits" in known and not (
        traits.shape[1] == len(typical)
        and np.allclose(traits[trained] - typical, known[f"{side}_traits"][trained], atol=1e-4)
    ):
        raise ValueError(
            f"The features of {side}s that the model was trained on have changed, or have new "
            f"columns. Give features for the new {side}s alone, or fit again with start=."
        )
    traits -= typical

    ridge = traits.T * share @ traits + (share @ share) * np.eye(traits.shape[1])
    guess = traits @ np.linalg.solve(ridge, traits.T * share @ place)
    learned = {f"reference_{side}s": reference, f"typical_{side}": typical}
    learned[f"doubt_of_{side}s"] = share @ (place - guess) ** 2
    place = np.where(counts[:, None] > 0, place, guess)
    return learned | known | {f"{side}_history": place, f"{side}_traits": traits}
