"""Telling what the columns of another library's results hold."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from probrec.data import Interactions, cleaning
from probrec.data.columns import as_frame, brief, find_columns, plain

# For each role, its sure names, and those that count only if no earlier role was found: a "rating"
# beside a rank or a prediction is the true one.
_NAMES = {
    "rank": ("rank(ing)?|rnk|place", "position|pos"),
    "prediction": (
        "(y|r|rating|value)?(pred(s|icted|ictions?)?|est(imated?)?|hat)(rating|value)?",
        "mean|prob(a|ability)?",
    ),
    "score": (".*scores?|similarity", "rating|value"),
}


def _table(given: Any) -> pd.DataFrame:
    """From a frame, or from each user's items: in order, or with their scores."""
    if not isinstance(given, Mapping | pd.Series):
        return as_frame(given)
    rows = [
        {"user": user, "item": list(items) if pd.api.types.is_list_like(items) else [items]}
        | ({"score": list(items.values())} if isinstance(items, Mapping) else {})
        for user, items in given.items()
        if np.size(items)
    ]
    return pd.DataFrame(rows)


def tidy(given: Any, test: Interactions) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The user, the item and any rank, prediction and score; and any of the test's context."""
    frame = _table(given)
    frame = frame.reset_index(drop=not any(frame.index.names) or frame.index.name in frame)
    if not len(frame):
        raise ValueError("The frame has no rows. Give lists or predictions for the test's users.")
    own = {s: test.source[s] if test.source.get(s) in frame else None for s in ("user", "item")}
    try:
        names = find_columns(frame, own)
    except ValueError as error:
        raise ValueError(
            f"Cannot tell which of the columns {brief(frame)} hold the user and the item. "
            'Rename them to "user" and "item".'
        ) from error
    context = [] if test.context is None else [name for name in test.context if name in frame]
    others = [name for name in frame if name not in (*names.values(), *context)]
    for role, patterns in _NAMES.items():
        for pattern in patterns[:1] if len(names) > 2 else patterns:
            matches = [n for n in others if re.fullmatch(pattern, plain(n))]
            if len(matches) > 1:
                raise ValueError(f"The {role} could be any of {brief(matches)}. Keep only one.")
            if matches:
                names[role] = matches[0]
                break
    if len(names) == 2 and len(strays := frame[others].select_dtypes("number").columns):
        raise ValueError(
            f'Cannot tell what the column {strays[0]!r} holds. Rename it to "rank", "score" or '
            '"prediction", or drop it if each list is in order.'
        )
    if nested := [n for n in names.values() if isinstance(frame[n].iloc[0], list | np.ndarray)]:
        frame = frame.explode(nested, ignore_index=True)
    columns = {
        role: cleaning.as_numbers(frame[name], role).astype(float)
        if role in _NAMES
        else frame[name]
        for role, name in names.items()
    }
    return pd.DataFrame(columns), frame[context]
