"""Dividing a test's entries into the groups that results are given by."""

from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from typing import TypeAlias

import numpy as np
import pandas as pd

from probrec.analysis.evaluation.answers import Answers
from probrec.core import SIDES, Side
from probrec.data import Interactions
from probrec.data.columns import brief
from probrec.data.per_entry import in_entry_order

Groups: TypeAlias = Hashable | Sequence[Hashable] | np.ndarray | pd.Series

_MOST_GROUPS = 1000  # Each takes a pass over the test. More usually means a continuous column.


def count_bands(counts: np.ndarray) -> pd.Categorical:
    """Counts in the bands "0", "1", "2-3", "4-7" and so on."""
    band = np.frexp(counts)[1]  # The number of binary digits.
    names = ["0", "1", *(f"{2**n}-{2 ** (n + 1) - 1}" for n in range(1, band.max()))]
    return pd.Categorical.from_codes(band, names, ordered=True)


def _warm_or_cold(counts: np.ndarray) -> pd.Categorical:
    return pd.Categorical.from_codes((counts == 0).astype(int), ["warm", "cold"])


_BY_SUPPORT: dict[str, tuple[Side, Callable[[np.ndarray], pd.Categorical]]] = {
    "cold_users": ("user", _warm_or_cold),
    "cold_items": ("item", _warm_or_cold),
    "activity": ("user", count_bands),
    "popularity": ("item", count_bands),
}


def grouped(answers: Answers, test: Interactions, groups: Groups) -> tuple[np.ndarray, pd.Index]:
    """Each scored entry's group, and the groups' labels in order. A missing label is a group too.

    Args:
        test: as it was given, which is what any labels belong to.
    """
    is_name = not pd.api.types.is_list_like(groups)
    if is_name:
        labels = pd.Series(_column(answers, groups))
    elif isinstance(groups, pd.Series):
        labels = in_entry_order("groups", groups, test)
    else:
        labels = pd.Series(None if isinstance(groups, Mapping | Set | pd.DataFrame) else groups)
    if not is_name and len(labels) != len(test):
        raise ValueError(
            f"groups must be a name, a label for each of the {len(test):,} entries, or a Series "
            'whose index is named "user" or "item".'
        )
    if not is_name and answers.task.turns:
        labels = labels.iloc[answers.task.turns.entry]
    codes, distinct = labels.factorize(sort=True, use_na_sentinel=False)
    if len(distinct) > _MOST_GROUPS:
        raise ValueError(
            f"There would be {len(distinct):,} groups, and the most is {_MOST_GROUPS:,}. "
            'Give fewer labels, such as pd.qcut(column, 5). Only groups="user" has no limit.'
        )
    return codes, pd.Index(list(distinct), name=groups if is_name else "group", tupleize_cols=False)


def _column(answers: Answers, name: Groups) -> pd.Series | pd.Categorical:
    """Each test entry's label, from a named grouping, a column or a feature."""
    if isinstance(name, str) and name in _BY_SUPPORT:
        side, band = _BY_SUPPORT[name]
        return band(answers.support[side][getattr(answers.task.test, f"{side}_index")])
    if name == "repeats":
        return pd.Categorical.from_codes(answers.is_repeat.astype(int), ["new", "repeat"])
    test = answers.task.named_test
    known = [*_BY_SUPPORT, "repeats", *(entries := test.to_frame())]
    if name in entries:
        return entries[name]
    for side in SIDES:
        if (features := getattr(test, f"{side}_features")) is not None:
            if name in features:
                return features[name].iloc[getattr(test, f"{side}_index")]
            known += list(features)
    raise ValueError(
        f"There is no {name!r} to group by. Choose from {brief(known)}, or give a label for each "
        "test entry."
    )
