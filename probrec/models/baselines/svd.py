"""The truncated SVD of a matrix whose holes are filled in."""

from typing import Literal, Self

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

from probrec.core import Array, Factors, Params, Side, intake, opposite
from probrec.data import Interactions
from probrec.data.kinds import Kind
from probrec.models import counts
from probrec.models.base import Baseline
from probrec.models.baselines import offsets
from probrec.ops import memory
from probrec.ops.settings import Count, Positive
from probrec.ops.spectral import truncated_svd
from probrec.serving.fitted import Fitted
from probrec.serving.query import Query
from probrec.serving.scorers.draw_scorer import DrawScorer


class ImputedSVD(Baseline):
    """The fill, plus the best low-rank approximation of what the values add to it.

        R - fill = U S V', with 0 in the holes        P = U sqrt(S)        Q = V sqrt(S)

    The filled matrix is never built. An entry's weight multiplies its difference from the fill.

    Args:
        rank: the number of singular values to keep.
        fill: "zero", the "mean" of the values, or the prediction of shrunken "biases". By default
            "zero" for events and counts, and else "biases". Zero gives poor ratings and good lists.
        count_scale: take the values for counts n and factorize log2(1 + n / count_scale), whose
            scores only rank. If `fill` is left out for counts, it is their median.
    """

    rank: Count = 12
    fill: Literal["zero", "mean", "biases"] | None = None
    count_scale: Positive | None = None

    axes = offsets.AXES | {
        "singular_values": ("rank",),
        "user_factors": ("user", "rank"),
        "item_factors": ("item", "rank"),
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.count_scale and self.fill not in (None, "zero"):
            raise ValueError('A cell with no count is a zero. With count_scale, use fill="zero".')

    @property
    def predicts_ratings(self) -> bool:  # type: ignore[override]
        return self.count_scale is None

    @property
    def kind(self) -> Kind | None:  # type: ignore[override]
        return "counts" if self.count_scale else None if self.fill in (None, "zero") else "ratings"

    def adapt(self, data: Interactions) -> Self:
        model = self
        if self.fill is None and counts.takes_counts(self, data):
            scale = self.count_scale or counts.typical_count(data)
            model = self.replace(fill="zero", count_scale=scale)
        if model.count_scale:
            intake.require_non_negative(self, data)
        elif model.fill != "zero":
            intake.require_values(self, data)
        return model.replace(fill=model.fill or "biases")

    def _residuals(self, params: Params, data: Interactions) -> sparse.csr_array:
        if self.count_scale:
            values = counts.strength(data.value, self.count_scale)
        else:
            values = offsets.residuals(params, data)
        cells = data.user_index, data.item_index
        return sparse.csr_array((values * offsets.relative_weights(data), cells), data.shape)

    def estimate(self, data: Interactions) -> Params:
        size = 8.0 * 6 * min(self.rank, *data.shape) * sum(data.shape)  # six copies of the factors
        memory.require(size, f"Fitting {self!r}", "Use a lower rank.", on_device=False)
        if self.fill == "biases":
            params = offsets.ridge_biases(data)
        else:
            params = offsets.no_biases(data, offsets.mean_value(data) if self.fill == "mean" else 0)
        matrix = self._residuals(params, data)
        left, values, right = truncated_svd(aslinearoperator(matrix), self.rank)
        values = np.where(values > 1e-7 * values[0], values, 0)  # The rest is roundoff.
        params |= {"singular_values": values}
        # The same as U sqrt(S) and V sqrt(S), but exactly zero for a row with no entries.
        scale = _inverse(np.sqrt(values))
        return params | {
            "user_factors": matrix @ right * scale,
            "item_factors": matrix.T @ left * scale,
        }

    def fold_in(self, params: Params, data: Interactions, side: Side, rows: np.ndarray) -> Params:
        def with_rows(name: str, new: np.ndarray) -> Params:
            return params | {name: offsets.with_rows(params[name], new, rows)}

        if self.fill == "biases":
            params = with_rows(f"{side}_bias", offsets.solve_biases(params, data, side))
        matrix = self._residuals(params, data)
        projected = (matrix if side == "user" else matrix.T) @ params[f"{opposite(side)}_factors"]
        return with_rows(f"{side}_factors", projected * _inverse(params["singular_values"]))

    score_is_affinity = True

    def factors(self, params: Params) -> Factors:
        return Factors.of(params)

    def score(self, params: Params, user: Array, item: Array) -> Array:
        return self.factors(params).affinity(user, item)

    def scorer(self, fit: Fitted) -> DrawScorer:
        return _Projection(fit)


class _Projection(DrawScorer):
    """A user's row is a projection of their own entries, so a request needs no other user's."""

    def user_extras(self, query: Query, new: Interactions) -> Params | None:
        is_weighted = self.fit.data.weight is not None or new.weight is not None
        return None if is_weighted else {}  # A weight is relative to all the others.


def _inverse(values: np.ndarray) -> np.ndarray:
    return 1 / np.where(values > 0, values, np.inf)
