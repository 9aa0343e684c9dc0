"""What the self-selected entries say of how likely a cell was to be chosen, and of its rows."""

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import aslinearoperator

from probrec.core import SIDES, Params, Side
from probrec.data import Interactions
from probrec.ops.spectral import truncated_svd

FEATURES = ("choice score", "user's count", "user's mean", "item's count", "item's mean")

_RANK = 24
"""Every draw holds these factors, so they are few. More added next to nothing in simulations."""

_PRIOR_ENTRIES = 5
"""A row's mean is shrunk as if by so many average entries: the usual ratio of noise to bias."""


def learn(data: Interactions) -> Params:
    """Each side's `{side}_profile` and `{side}_choice`, and what other entries will need."""
    items, center = _item_factors(data), data.value.mean(dtype=float)
    centred = items - items.mean(0)
    known = {"item_choice": items, "item_profile": np.zeros((0, 2)), "mean_rated": center}
    known["choice_covariance"] = centred.T @ centred / len(items)
    for side in SIDES:
        raw = _raw_profile(data, side, center)
        spread = np.where(np.ptp(raw, axis=0) > 0, raw.std(0), np.inf)
        known[f"profile_of_{side}s"] = np.stack([raw.mean(0), 1 / spread])
    return extend(known, data)


def extend(known: Params, data: Interactions) -> Params:
    """`learn`'s arrays for more entries. Known items stay as they were."""
    items, old = known["item_choice"], known["item_profile"]
    known = known | {
        "item_choice": np.pad(items, ((0, data.n_items - len(items)), (0, 0))),
        "item_profile": np.vstack([old, _profile(known, data, "item")[len(old) :]]),
    }
    return known | of_users(known, data)


def of_users(known: Params, data: Interactions) -> Params:
    """The users' arrays, each from their own entries. A user's choice scores have variance 1."""
    users = _indicators(data) @ known["item_choice"]
    variance = np.sum(users @ known["choice_covariance"] * users, axis=1, keepdims=True)
    return {
        "user_choice": users / np.sqrt(np.where(variance > 0, variance, 1)),
        "user_profile": _profile(known, data, "user"),
    }


def _profile(known: Params, data: Interactions, side: Side) -> np.ndarray:
    center, factor = known[f"profile_of_{side}s"]
    return (_raw_profile(data, side, known["mean_rated"]) - center) * factor


def _indicators(data: Interactions) -> scipy.sparse.csr_array:
    cells = data.user_index, data.item_index
    return scipy.sparse.csr_array((np.ones(len(data)), cells), data.shape).sign()


def _item_factors(data: Interactions) -> np.ndarray:
    """(items, rank) F, for which x F F' says how far a user's picks x raise each item's chance.

    It is probabilistic PCA of the 0/1 matrix over the roots of its row and column sums. The first
    direction is popularity, which the profiles have, and the last sets the noise.
    """
    matrix = _indicators(data)
    users, items = ((matrix.sum(axis) + 1) ** -0.5 for axis in (1, 0))
    _, values, right = truncated_svd(aslinearoperator(matrix * users[:, None] * items), _RANK + 2)
    signal = 1 - (values[-1] / np.maximum(values[1:-1], 1e-6)) ** 2
    return items[:, None] * right[:, 1:-1] * np.sqrt(signal * (values[1:-1] > 1e-6))


def _raw_profile(data: Interactions, side: Side, center: float) -> np.ndarray:
    """(rows, 2) the logarithm of each one's number of entries, and their shrunken mean."""
    index, counts = getattr(data, f"{side}_index"), getattr(data, f"{side}_counts")
    totals = np.bincount(index, data.value.astype(float) - center, len(counts))
    return np.column_stack([np.log1p(counts), totals / (counts + _PRIOR_ENTRIES)])
