"""What `UserKNN` and `ItemKNN` share: their settings, and the base that neighbours vote around."""

from typing import Any, ClassVar, Literal, Self

import numpy as np

from probrec.core import SIDES, Params, Side, intake
from probrec.data import Interactions
from probrec.data.kinds import Kind
from probrec.models import counts
from probrec.models.base import Baseline
from probrec.models.baselines import offsets
from probrec.ops.settings import Count, NonNegative, Positive

Similarity = Literal["cosine", "pearson", "centered", "adjusted", "residual", "msd", "vector"]


class KNN(Baseline):
    """A cell's base, plus a vote of the most similar rows that have an entry in its column.

        prediction = base + sum sim (r - the neighbour's base) / (base_weight + sum |sim|)

    For events and counts n the score is sum sim log2(1 + n / count_scale), which only ranks.
    Similarities are computed when they are needed, and kept if all would fit in about 500 MB.
    An entry's weight multiplies its vote.

    Args:
        k: the most neighbours that vote on a cell.
        similarity: over the co-rated entries: "cosine"; "pearson"; the cosine of the values less
            their row's mean ("centered"), less their column's mean ("adjusted") or less the
            biases' prediction ("residual"); or "msd", 1 / (1 + the mean squared difference).
            "vector" is the cosine of the whole rows, zeros included. By default "residual" for
            ratings and "vector" for counts.
        center: the base: "none", each row's "mean", or the prediction of shrunken "biases",
            the default for ratings. A cell with no neighbour gets its base, or the global mean.
        shrinkage: multiply a similarity by n / (n + shrinkage), n the number of co-rated entries.
            By default 100 for ratings and 10 for counts.
        significance: multiply it by min(n, significance) / significance; 50 is usual.
        min_overlap: the least n of a neighbour. By default 3 for ratings, since one or two
            co-rated entries make any two rows look like twins, and 1 for counts.
        negative: whether a row of negative similarity may be a neighbour, and vote against.
        base_weight: the similarity with which the base itself votes, so that a few weak
            neighbours move a prediction little. By default 0.3 around "biases", and else 0.
        implicit: whether the values are counts. By default as `data.kind` says.
        count_scale: for counts; by default their median.
    """

    k: Count = 40
    similarity: Similarity | None = None
    center: Literal["none", "mean", "biases"] | None = None
    shrinkage: NonNegative | None = None
    significance: Count | None = None
    min_overlap: Count | None = None
    negative: bool = False
    base_weight: NonNegative | None = None
    implicit: bool | None = None
    count_scale: Positive | None = None

    side: ClassVar[Side]
    axes = offsets.AXES | {"user_lift": ("user",), "item_lift": ("item",)}

    @property
    def predicts_ratings(self) -> bool:  # type: ignore[override]
        return not self.implicit

    @property
    def kind(self) -> Kind | None:  # type: ignore[override]
        if self.implicit is not None:
            return "counts" if self.implicit else "ratings"
        return "counts" if self.count_scale else "ratings" if self._centred else None

    @property
    def _centred(self) -> bool:
        return self.center not in (None, "none") or bool(self.base_weight)

    def adapt(self, data: Interactions) -> Self:
        implicit = counts.takes_counts(self, data)
        defaults: dict[str, Any]
        if implicit:
            if self._centred:
                raise ValueError("Counts have no base. Leave center and base_weight out.")
            intake.require_non_negative(self, data)
            defaults = {"similarity": "vector", "center": "none", "shrinkage": 10, "min_overlap": 1}
            defaults["count_scale"] = counts.typical_count(data)
        else:
            intake.require_values(self, data)
            defaults = {"similarity": "residual", "center": "biases", "shrinkage": 100}
            defaults["min_overlap"] = 3
            defaults["base_weight"] = 0.3 if self.center in (None, "biases") else 0
        unset = {name: value for name, value in defaults.items() if getattr(self, name) is None}
        return self.replace(implicit=implicit, **unset)

    def estimate(self, data: Interactions) -> Params:
        params = offsets.ridge_biases(data)
        return params | {f"{side}_lift": _lifts(params, data, side) for side in SIDES}

    def fold_in(self, params: Params, data: Interactions, side: Side, rows: np.ndarray) -> Params:
        solved = {
            f"{side}_bias": offsets.solve_biases(params, data, side),
            f"{side}_lift": _lifts(params, data, side),
        }
        return params | {n: offsets.with_rows(params[n], new, rows) for n, new in solved.items()}


def _lifts(params: Params, data: Interactions, side: Side) -> np.ndarray:
    """(rows,) how far each row's mean is above the global mean."""
    return offsets.row_means(data, side, data.value - params["global_mean"])
