"""The item field of `Choice`: a Gaussian whose covariance is the items' co-occurrence."""

import functools
import itertools

import numpy as np
from scipy import sparse

from probrec.core import Params
from probrec.models.choice.picks import by_source
from probrec.ops import gram

MOST_EXACT = 8192
"""Up to this many items, the field is an items x items array (256 MB at most)."""

BANDS = (0, 1, 4, 8, 16, 32, 64, 128)
"""The edges of the groups of leading directions that share a gain."""

USER_POWER, ITEM_POWER = 0.2, 0.25
"""A pick is divided by its user's and its item's picks to these powers."""

_NOISE = 1.5
"""The noise's variance over that of the last leading direction."""

AXES = {
    "user_scale": ("user",),
    "item_picks": ("item",),
    "item_scale": ("item",),
    "item_directions": ("item", "direction"),
    "variances": ("direction",),
    "item_field": ("item", "source"),
}


def inverse_power(counts: np.ndarray, power: float) -> np.ndarray:
    """counts^-power, and 0 for a row with none."""
    return np.power(counts, -power, out=np.zeros_like(counts), where=counts > 0)


def _scaled(picks: sparse.csr_array, params: Params) -> sparse.csr_array:
    scales = params["user_scale"], inverse_power(params["item_picks"], ITEM_POWER)
    return sparse.diags_array(scales[0]) @ picks @ sparse.diags_array(scales[1])


def _noise(variances: np.ndarray) -> float:
    """With fewer directions than bands hold, the last is no measure of noise: the median is."""
    return _NOISE * float(variances[-1] if len(variances) == BANDS[-1] else np.median(variances))


def estimate(picks: sparse.csr_array) -> Params:
    """The arrays of `AXES`. `item_field` has no columns if the items are too many."""
    params = {"user_scale": inverse_power(picks.sum(1), USER_POWER), "item_picks": picks.sum(0)}
    scaled, items = _scaled(picks, params), picks.shape[1]
    variances, directions = gram.leading(scaled, BANDS[-1])
    field = _exact(scaled, variances) if items <= MOST_EXACT else np.zeros((items, 0), np.float32)
    params["item_scale"] = inverse_power(params["item_picks"], ITEM_POWER)
    return params | {"item_directions": directions, "variances": variances, "item_field": field}


def _exact(scaled: sparse.csr_array, variances: np.ndarray) -> np.ndarray:
    field = gram.precision(scaled, _noise(variances))
    np.negative(field, out=field)
    field.flat[:: len(field) + 1] += 1
    return field.T


def extended(params: Params, picks: sparse.csr_array, rows: np.ndarray) -> Params:
    """The arrays with a row for each item, right at `rows`, for items with these picks."""
    found = {"item_picks": picks.sum(0)}
    scaled, directions = _scaled(picks, params | found), params["item_directions"].copy()
    directions[rows] = 0
    found["item_directions"] = scaled.T @ (scaled @ directions) / params["variances"].astype("f")
    if sources := params["item_field"].shape[1]:
        found["item_field"] = _exact(scaled, params["variances"])[:, :sources]
    return found


def _entries(matrix: sparse.csr_array, rows: np.ndarray) -> int:
    return int((matrix.indptr[rows + 1] - matrix.indptr[rows]).sum())


class Field:
    """Takes a row z = signal + noise to the signal's posterior mean, z F.

        signal ~ Normal(0, G),  noise ~ Normal(0, c I),  F = G (G + c I)^-1,  G = A'A

    A is the scaled picks. With too many items for F, the leading directions are exact, and in the
    rest (G + c I)^-1 is one number, so that F there is two products with A.

    Attributes:
        gains: (directions,) F's eigenvalues.
        rough_gains: (directions,) those of `rough`.
    """

    def __init__(self, params: Params, picks: sparse.csr_array | None) -> None:
        self.params, self._picks = params, picks
        self.directions, variances = params["item_directions"], params["variances"]
        self.inward = params["item_scale"]
        self.gains = self.rough_gains = variances / (variances + _noise(variances))
        self._exact = None
        if params["item_field"].size:
            self._exact = by_source(params["item_field"])
        else:
            self._precision = 1 / (_noise(variances) + float(variances[-1]))
            self.rough_gains = self._precision * variances

    @functools.cached_property
    def _matrices(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        scaled = _scaled(self._picks, self.params) * np.float32(self._precision**0.5)
        return scaled, scaled.T.tocsr()

    def rough(self, rows: sparse.csr_array) -> np.ndarray:
        """(rows, items) z F, but for a difference that lies in the leading directions."""
        if self._exact is not None:
            return rows @ self._exact
        scaled, across = self._matrices
        # For each entry that it reads, a product of two sparse matrices costs about 16 times what
        # one with a dense matrix does, and gathering rows 3 times.
        dense = scaled.nnz * rows.shape[0]
        if 16 * _entries(across, rows.indices) > dense:
            neighbours = scaled @ rows.T.toarray(order="C")
        elif 3 * _entries(scaled, (few := rows @ across).indices) < dense:
            each = (slice(*ends) for ends in itertools.pairwise(few.indptr))
            return np.stack([scaled[few.indices[own]].T @ few.data[own] for own in each])
        else:
            neighbours = few.T.toarray(order="C")
        return np.ascontiguousarray((across @ neighbours).T)

    @functools.cached_property
    def _diagonal(self) -> np.ndarray:
        if self._exact is not None:
            leading = self.directions**2 @ self.gains  # All that a later item has.
            return np.where(self.inward > 0, self._exact.diagonal(), leading)
        missed = np.einsum("ik,ik,k->i", *[self.directions] * 2, self.gains - self.rough_gains)
        return (self._matrices[0] ** 2).sum(0) + missed

    def correlations(self, items: np.ndarray) -> np.ndarray:
        """(items, all items) those of F, which is the covariance that the data explain."""
        if self._exact is None:
            rows = sparse.eye_array(len(self.inward), dtype=np.float32, format="csr")[items]
            missed = (self.gains - self.rough_gains).astype(np.float32)
            table = self.rough(rows) + self.directions[items] * missed @ self.directions.T
        else:
            table = self._exact[:, items].T
        scale = inverse_power(self._diagonal, 0.5)
        return (table * scale[items, None] * scale).clip(-1, 1)
