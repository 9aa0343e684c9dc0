"""What is known of a user or item before its ratings: which cells it has, and side features."""

import numpy as np
import pandas as pd
import scipy.sparse
from scipy.sparse.linalg import aslinearoperator

from probrec.core import Params, Side
from probrec.data import Interactions, encode_features
from probrec.data.feature_frames import rows_of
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


def _traits(
    data: Interactions, side: Side, reference: np.ndarray, features: pd.DataFrame | None = None
) -> np.ndarray:
    """(rows, columns) `features`, by default the data's own, as numbers.

    `reference` is above 0 for the rows that set the encoding. If it is empty, there are no columns.
    """
    own = getattr(data, f"{side}_features")
    if not len(reference):
        return np.zeros((len(getattr(data, f"{side}s") if features is None else features), 0))
    trained = rows_of(own, np.flatnonzero(reference > 0))
    return encode_features(own if features is None else features, trained).astype(float)


def history(
    data: Interactions, side: Side, known: Params, matrix: scipy.sparse.csr_array | None = None
) -> np.ndarray:
    """(rows, directions) each row of the 0/1 `matrix`, projected on the basis and centred."""
    matrix = _indicators(data, side)[0] if matrix is None else matrix
    directions = known[f"basis_of_{side}s"]
    matrix = matrix[:, : len(directions)].astype(directions.dtype, copy=False)  # A fit's is single.
    return matrix @ directions - known[f"origin_of_{side}s"]


def _history_on_traits(traits: np.ndarray, histories: np.ndarray, share: np.ndarray) -> np.ndarray:
    """(features, directions) a ridge regression, in which each row counts by its `share`."""
    penalty = (share @ share) * np.eye(traits.shape[1])  # as much as one typical row
    return np.linalg.solve(traits.T * share @ traits + penalty, traits.T * share @ histories)


def of_described_users(known: Params, training: Interactions, features: pd.DataFrame) -> Params:
    """The `user_traits` and `user_history` of users who have side features and no entries."""
    traits = _traits(training, "user", known["reference_users"], features) - known["typical_user"]
    counts = known["reference_users"].astype(float)  # These spare a pass over the entries.
    if len(counts) != training.n_users or counts.sum() != len(training):
        counts = _indicators(training, "user")[1]
    slopes = _history_on_traits(known["user_traits"], known["user_history"], counts / counts.sum())
    return {"user_traits": traits, "user_history": traits @ slopes}


def covariates(data: Interactions, side: Side, known: Params) -> Params:
    """`known` with `{side}_history`, (rows, directions), and `{side}_traits`, (rows, features).

    `known` is a basis or, for a fold-in, an earlier result. A row with no entries gets the history
    that is typical of its traits, and `doubt_of_{side}s` is each direction's variance about that.
    """
    matrix, counts = _indicators(data, side)
    histories, share = history(data, side, known, matrix), counts / matrix.nnz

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

    guess = traits @ _history_on_traits(traits, histories, share)
    learned = {f"reference_{side}s": reference, f"typical_{side}": typical}
    learned[f"doubt_of_{side}s"] = share @ (histories - guess) ** 2
    histories = np.where(counts[:, None] > 0, histories, guess)
    return learned | known | {f"{side}_history": histories, f"{side}_traits": traits}
