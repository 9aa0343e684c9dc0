"""Telling counts from ratings, for the methods that take either."""

from typing import Any

import numpy as np

from probrec.data import Interactions, require_entries

_MOST_LEVELS = 21


def are_counts(data: Interactions) -> bool:
    """Whether the entries are events or counts, so that a cell with no entry is a zero.

    They are if there are no values or all are 1. Otherwise they have no stated scale and no
    negative value, crowd into the lowest quarter of their range, and trail off at the top, as a
    rating scale does not: at most 1% have the highest value, or there are over 21 values.
    """
    require_entries("data", data)
    low, high = data.value.min(), data.value.max()
    if not data.has_values or low == high == 1:
        return True
    if data.scale is not None or low < 0 or data.value.mean() >= low + (high - low) / 4:
        return False
    return np.mean(data.value == high) <= 0.01 or len(np.unique(data.value)) > _MOST_LEVELS


def density(data: Interactions) -> float:
    """The listed share of the cells of the users and items that have an entry."""
    return len(data) / np.count_nonzero(data.user_counts) / np.count_nonzero(data.item_counts)


def typical_count(data: Interactions) -> float:
    """The median positive count."""
    positive = data.value[data.value > 0]
    return float(np.median(positive)) if len(positive) else 1.0


def strength(counts: Any, typical: Any) -> Any:
    """Counts on a log scale, so that a few huge ones do not rule: 0 for none, 1 for `typical`."""
    return counts.__array_namespace__().log2(1 + counts.astype(float) / typical)
