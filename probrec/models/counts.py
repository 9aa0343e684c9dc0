"""What the methods for counts share."""

import numpy as np

from probrec.core import Array, Recommender, Scalar
from probrec.data import Interactions, require_entries
from probrec.data.kinds import require_kind


def are_counts(data: Interactions) -> bool:
    """Whether `data.kind` is "counts", so that a cell with no entry is a zero.

    Args:
        data: the entries to judge.
    """
    require_entries("data", data)
    return data.kind == "counts"


def takes_counts(model: Recommender, data: Interactions) -> bool:
    """Whether a model that takes either kind, unless its settings say which, is to take counts."""
    return require_kind(model.kind or data.kind, type(model).__name__) == "counts"


def density(data: Interactions) -> float:
    """The observed share of the cells of the users and items that have an entry."""
    return len(data) / np.count_nonzero(data.user_counts) / np.count_nonzero(data.item_counts)


def typical_count(data: Interactions) -> float:
    """The median positive count."""
    positive = data.value[data.value > 0]
    return float(np.median(positive)) if len(positive) else 1.0


def strength(counts: Array, typical: Scalar) -> Array:
    """Counts on a log scale, so that huge ones do not dominate: 0 for none, 1 for `typical`."""
    return counts.__array_namespace__().log2(1 + counts.astype(float) / typical)
