"""Dividing a test's entries into the groups that results are given by."""

from typing import Any

import numpy as np
import pandas as pd

from probrec.analysis.evaluation.answers import Answers
from probrec.core import SIDES, Side
from probrec.data.columns import brief

_MOST_GROUPS = 1000


def count_bands(counts: np.ndarray) -> pd.Categorical:
    """Counts in the bands "0", "1", "2-3", "4-7" and so on."""
    band = np.frexp(counts)[1]
    names = ["0", "1", *(f"{2**n}-{2 ** (n + 1) - 1}" for n in range(1, band.max()))]
    return pd.Categorical.from_codes(band, names, ordered=True)


def _warmth(counts: np.ndarray) -> pd.Categorical:
    return pd.Categorical.from_codes((counts == 0).astype(int), ["warm", "cold"])


_BY_SUPPORT: dict[str, tuple[Side, Any]] = {
    "cold_users": ("user", _warmth),
    "cold_items": ("item", _warmth),
    "activity": ("user", count_bands),
    "popularity": ("item", count_bands),
}


def grouped(answers: Answers, groups: Any) -> tuple[np.ndarray, pd.Index]:
    """Each test entry's group, and the groups' labels in order. A missing label is a group too."""
    size, is_name = len(answers.task.test), not pd.api.types.is_list_like(groups)
    labels = pd.Series(_column(answers, groups) if is_name else groups)
    if len(labels) != size:
        raise ValueError(f"groups must be a name, or a label for each of the {size:,} entries.")
    codes, distinct = labels.factorize(sort=True, use_na_sentinel=False)
    if len(distinct) > _MOST_GROUPS:
        raise ValueError(
            f"There would be {len(distinct):,} groups, and the most is {_MOST_GROUPS:,}. "
            "Give fewer labels, such as pd.qcut(column, 5)."
        )
    return codes, pd.Index(list(distinct), name=groups if is_name else "group", tupleize_cols=False)


def _column(answers: Answers, name: Any) -> Any:
    test = answers.task.test
    if name in _BY_SUPPORT:
        side, band = _BY_SUPPORT[name]
        return band(answers.support[side][getattr(test, f"{side}_index")])
    known = list(entries := test.to_frame())
    if name in entries:
        return entries[name]
    for side in SIDES:
        if (features := getattr(test, f"{side}_features")) is not None:
            if name in features:
                return features[name].iloc[getattr(test, f"{side}_index")]
            known += list(features)
    raise ValueError(
        f"There is no {name!r} to group by. Choose from {brief([*_BY_SUPPORT, *known])}, or give a "
        "label for each test entry."
    )
