"""Data as a model takes it, and the refusals of data that it cannot take."""

from dataclasses import replace

import numpy as np

from probrec.core import Recommender
from probrec.data import Interactions
from probrec.data.inclusion import is_click_log
from probrec.data.kinds import Kind, require_kind


def as_taken(model: Recommender, data: Interactions, kind: Kind | None = None) -> Interactions:
    """`data` with its kind decided, repeats merged, and zero counts left out.

    For a fold-in, `kind` is that of the fit's data, which new entries share.
    A model of ratings keeps the zeros of counts: to it, a view without a click is an observation.
    A model of picks takes ratings of 0 and 1 as counts, so that it lists what is liked.
    """
    undecided = not (kind or data.kind)
    if undecided and model.kind == "ratings" and model.takes_repeats and is_click_log(data):
        kind = "counts"
    is_of_picks = model.kind == "counts" or not model.predicts_ratings
    if kind is None and is_of_picks and _are_likes(data):
        kind = "counts"
    kind = kind or data.kind or model.kind
    if kind != data.kind:
        if undecided and kind == "ratings":
            _refuse_filled(data)
        data = replace(data, kind=kind)
    if not model.takes_repeats:
        data = data.merged()
    if "ratings" in (kind, model.kind) or data.value.all():
        return data
    require_kind(kind, f"What {type(model).__name__} makes of a value of 0")
    return data.take(data.value != 0)


def _are_likes(data: Interactions) -> bool:
    """Whether ratings are 0s and 1s, on no wider scale, with some of each."""
    if data.kind != "ratings" or data.scale not in (None, (0, 1)):
        return False
    is_zero = data.value == 0
    return bool(0 < is_zero.mean() < 1 and (is_zero | (data.value == 1)).all())


def _refuse_filled(data: Interactions) -> None:
    """A matrix of ratings often has 0 in its empty cells, and a fit would learn mostly those."""
    rated = data.value[data.value != 0]
    if 0 < 2 * len(rated) < len(data) and np.ptp(rated):
        raise ValueError(
            f'{1 - len(rated) / len(data):.0%} of the values are 0. If that means "not rated", '
            'load the data with unrated=0. If it is a real value, with kind="ratings".'
        )


def check_weights(data: Interactions) -> None:
    """Refuse small weights that add up to less than one observation for each user and item."""
    if data.weight is None:
        return
    total, squares = data.weight.sum(dtype=float), np.square(data.weight, dtype=float).sum()
    rows = np.count_nonzero(data.user_counts) + np.count_nonzero(data.item_counts)
    # The weight of a typical observation is squares / total. Small means under a quarter.
    if 4 * squares < total < rows:
        raise ValueError(
            f"A weight is a number of observations, and these {len(data):,} add up to "
            f"{total:.3g}, too little to learn from. Rescale them to a mean of 1: "
            "weight / weight.mean()."
        )


def require_values(model: object, data: Interactions) -> None:
    """Refuse events where a model needs ratings."""
    if not data.has_values:
        raise ValueError(
            f"{type(model).__name__} needs ratings, and the data has no value column. Name one "
            "with value=, or use a model of events: Choice, ImplicitMF or PoissonNMF."
        )


def require_non_negative(model: object, data: Interactions) -> None:
    """Refuse negative values where a model needs counts."""
    if data.value.min() < 0:
        otherwise = "" if data.kind == "counts" else " If they are ratings, use GaussianMF."
        raise ValueError(
            f"{type(model).__name__} needs values of 0 or more, and {(data.value < 0).sum():,} "
            f"are negative (the lowest is {data.value.min():g}). If they are returns, drop them "
            f"with data.take(data.value > 0), or zero them in the frame with "
            f"clip(lower=0).{otherwise}"
        )
