"""Which side features a model reads, and the warning about those that it does not."""

import warnings
from collections.abc import Iterable

import numpy as np

from probrec.core.context import Params, Side
from probrec.core.recommender import Recommender
from probrec.data import Interactions
from probrec.data.feature_frames import has_features


class UnusedFeaturesWarning(UserWarning):
    """A model was given side features that have no effect on it."""


def reads_features(extras: Params, side: Side, declared: tuple[Side, ...]) -> bool:
    """Whether a model has `declared` so, or has encoded them in its extra `{side}_traits`."""
    return side in declared or np.size(extras.get(f"{side}_traits", ())) > 0


def described(
    extras: Params, data: Interactions, side: Side, declared: tuple[Side, ...] = ()
) -> np.ndarray:
    """(rows,) whether the model has side features for each user, or for each item.

    `declared` is the model's `reads_features`.
    """
    features = getattr(data, f"{side}_features")
    if features is None or not reads_features(extras, side, declared):
        return np.zeros(len(getattr(data, f"{side}s")), bool)
    return has_features(features)


def warn_of_unused(model: Recommender, sides: Iterable[Side]) -> None:
    """Warn the caller's caller that the features of these sides, if any, have no effect."""
    if names := " and ".join(f"{side}s" for side in sides):
        warnings.warn(
            f"This {type(model).__name__} makes no use of the features of {names}. Leave them "
            "out, or train Choice(), or MF() with a sampler, on data.with_features(...) with "
            "features that several rows share.",
            UnusedFeaturesWarning,
            stacklevel=3,
        )
