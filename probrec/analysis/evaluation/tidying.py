"""Bringing another library's results into one form: a frame whose columns have known roles."""

import re
from collections.abc import Hashable, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from probrec.data import Interactions, cleaning
from probrec.data.columns import Table, as_frame, brief, candidates, find_columns, plain

# Two patterns of column names for each role. The second counts only if no earlier role was found,
# because a "rating" beside a rank or a prediction is the true rating.
_NAMES = {
    "rank": ("rank(ing)?|rnk|place", "position|pos"),
    "prediction": (
        "(y|r|rating|value)?(pred(s|icted|ictions?)?|est(imated?)?|hat)(rating|value)?",
        "mean|prob(a|ability)?",
    ),
    "score": (".*scores?|similarity", "rating|value"),
}

Results: TypeAlias = Table | pd.Series | Mapping[Hashable, Any]
"""Another library's lists or predictions: a frame, or each user's items or their scores."""


def tidy(given: Results, test: Interactions, items: pd.Index) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Two frames with the results' own index. `items` are the known ones.

    The first has "user", "item", and any of "rank", "prediction" and "score". The second has what
    tells a cell's entries apart: those of the test's "time" and context columns that are given.
    """
    frame = _as_table(given, test, items)
    if any(frame.index.names) and frame.index.name not in frame:
        frame = frame.reset_index()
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
    likely = (test.source.get("time"), "time", *candidates(others, "time"))
    time = next((name for name in likely if test.time is not None and name in others), None)
    numbers = _number_columns(frame[[name for name in others if name != time]])
    first_row = frame.iloc[0]
    used = (*names.values(), *numbers.values())
    if nested := [name for name in used if isinstance(first_row[name], list | np.ndarray)]:
        frame = frame.explode(nested, ignore_index=True)
    columns = {side: frame[name].array for side, name in names.items()}
    for role, name in numbers.items():
        columns[role] = np.asarray(cleaning.as_numbers(frame[name], role).astype(float))
    details = frame[context] if time is None else frame[context].assign(time=frame[time])
    return pd.DataFrame(columns, frame.index), details


def _number_columns(frame: pd.DataFrame) -> dict[str, Hashable]:
    """The names of the columns that hold a rank, a prediction and a score."""
    found: dict[str, Hashable] = {}
    for role, patterns in _NAMES.items():
        for pattern in patterns[:1] if found else patterns:
            matches = [name for name in frame if re.fullmatch(pattern, plain(name))]
            if len(matches) > 1:
                raise ValueError(f"The {role} could be any of {brief(matches)}. Keep only one.")
            if matches:
                found[role] = matches[0]
                break
    if not found and len(unread := frame.select_dtypes("number").columns):
        raise ValueError(
            f'Cannot tell what the column {unread[0]!r} holds. Rename it to "rank", "score" or '
            '"prediction", or drop it if each list is in order.'
        )
    return found


def _as_table(given: Results, test: Interactions, items: pd.Index) -> pd.DataFrame:
    """A frame as it is. From each user's items, in order or with scores, a row for each user."""
    if isinstance(given, pd.Series) and given.index.nlevels > 1:
        return given.to_frame("score" if given.name is None else given.name)
    if not isinstance(given, Mapping | pd.Series):
        return as_frame(given)
    if isinstance(given, pd.Series) and given.dtype.kind in "biuf" and given.index.name is None:
        raise ValueError(
            "A Series of numbers does not say which cells they are of. For predictions, pass "
            'test.to_frame().assign(prediction=series); for an item each, .rename_axis("user").'
        )
    lists = [(user, own) for user, own in given.items() if np.size(own)]
    series = [own for _, own in lists if isinstance(own, pd.Series)]
    role = _role_of_values(series, test, items) if series else "item"
    rows = []
    for user, own in lists:
        if isinstance(own, Mapping):
            columns = {"item": list(own), "score": list(own.values())}
        elif isinstance(own, pd.Series) and role != "item":
            columns = {"item": own.index.tolist(), role: own.tolist()}
        elif isinstance(own, pd.Series) and _is_rank(own.index.name):
            columns = {"item": own.tolist(), "rank": own.index.tolist()}
        else:
            columns = {"item": list(own) if pd.api.types.is_list_like(own) else [own]}
        rows.append({"user": user} | columns)
    return pd.DataFrame(rows)


def _is_rank(name: Hashable) -> bool:
    return name is not None and bool(re.fullmatch("|".join(_NAMES["rank"]), plain(name)))


def _role_of_values(lists: list[pd.Series], test: Interactions, items: pd.Index) -> str:
    """What some users' Series hold: "item", or else the "score" or "rank" of the index's items."""

    def names_items(name: Hashable) -> bool:
        return name is not None and (
            name == test.source.get("item") or bool(candidates([name], "item"))
        )

    first, whole = lists[0], pd.concat(lists).infer_objects()
    number = "rank" if _is_rank(first.name) else "score"
    if not pd.api.types.is_numeric_dtype(whole):
        return "item"
    if names_items(first.index.name) or names_items(first.name):
        return number if names_items(first.index.name) else "item"
    is_named_number = number == "rank" or re.fullmatch(_NAMES["score"][0], plain(first.name))
    has_repeats = any(own.dropna().duplicated().any() for own in lists)
    if is_named_number or has_repeats or (whole % 1 > 0).any():
        return number
    # The names do not tell. Either side may hold some unknown items, so their shares decide.
    if whole.index.isin(items).mean() <= 0.5:
        return "item"
    runs = [own.index for own in lists], [whole.index]
    is_numbered = any(
        all(index.equals(pd.RangeIndex(start, start + len(index))) for index in each)
        for each in runs
        for start in (0, 1)
    )
    if whole.isin(items).mean() > 0.5 and (is_numbered or first.name is not None):
        raise ValueError(
            "Each user's Series could be a list of items, or the scores of the items in its "
            "index. Pass its .tolist() for a list, or its .to_dict() for scores."
        )
    return number
