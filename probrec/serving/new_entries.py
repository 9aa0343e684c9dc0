"""Reading entries that arrive after a fit, in the way that its training data was read."""

import dataclasses
import math
import re
from typing import Any, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from probrec.core import SIDES
from probrec.core.intake import as_taken
from probrec.core.lookups import encoded
from probrec.data import Interactions
from probrec.data.building import ROW_ORDER
from probrec.data.cleaning import DIGIT_DATE, compact
from probrec.data.columns import Table, as_frame, brief, candidates, entries_frame
from probrec.data.feature_frames import divided, has_features
from probrec.data.ids import NAMELESS, Ids, enumerate_few, find_few
from probrec.data.interactions import counts_own_rows, is_ordered
from probrec.data.item_filters import as_item_list
from probrec.data.joining import merge_labels
from probrec.serving.conforming import conformed
from probrec.serving.fitted import Fitted, cached

Entries: TypeAlias = Interactions | Table
"""Entries as a request may give them."""

History: TypeAlias = Entries | Ids
"""The argument `history=`: entries, or the ids of the items that one user picked."""

_Read = TypeVar("_Read", Interactions, Interactions | None)

_FEW_ROWS = 500
"""Up to this many rows are read more quickly as Python lists than by pandas."""

_PLAIN_TYPES: dict[str, list[set[type]]] = {
    "user": [{int}, {str}],
    "item": [{int}, {str}],
    "value": [{int}, {float}],
    "time": [{int}, {float}, {pd.Timestamp}],
}
"""For each role, the types of a column that needs no parsing."""


def read_entries(training: Interactions, given: Entries, name: str) -> Interactions:
    """`Interactions`, or a frame like the training one or like its features. Repeated counts add.

    Args:
        name: the argument's name, for messages.
    """
    if isinstance(given, Interactions):
        return read_like(training, given)
    frame, repeats = entries_frame(name, given), "sum" if training.kind == "counts" else "last"
    ordered = is_ordered(training) and not candidates(frame.columns.tolist(), "time")
    if not ordered and (plain := _read_plain(training, frame)) is not None:
        return plain
    if descriptions := _descriptions(training, frame):
        return no_entries(training).with_features(**descriptions)
    return read_like(
        training, frame.assign(**{ROW_ORDER: range(len(frame))}) if ordered else frame, repeats
    )


def no_entries(training: Interactions) -> Interactions:
    """Data with no ids and no entries, to which features can be attached."""
    index, value = training.user_index[:0], training.value[:0]
    ids = training.users[:0], training.items[:0]
    return Interactions(*ids, index, index, value, kind=training.kind, source=training.source)


def _descriptions(training: Interactions, frame: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The arguments of `with_features`, if the frame holds only one side's features and ids."""
    found = {}
    for side in SIDES:
        if (known := getattr(training, f"{side}_features")) is not None:
            others = frame.columns[~frame.columns.isin(known.columns)].tolist()
            has_ids = others in ([side], [training.source.get(side, side)])
            has_index = not others and not frame.index.equals(pd.RangeIndex(len(frame)))
            if (has_ids or has_index) and len(others) < frame.shape[1]:
                found[f"{side}s"] = frame.set_index(others[0]) if has_ids else frame
    return found if len(found) == 1 else {}


def read_like(training: Interactions | None, given: Any, duplicates: str = "error") -> Any:
    """A frame as `Interactions`, read with training's column names, context and labels.

    Anything else is returned as it is, unless it has labels that disagree with those of training.
    """
    if training is None:
        return given
    if isinstance(given, Interactions):
        merge_labels(training.labels, given.labels)
    if not hasattr(given, "columns"):
        return given
    frame = as_frame(given)
    options: dict[str, Any] = {side: side for side in SIDES if side in frame}
    options |= {
        role: name for role, name in training.source.items() if name in frame and name not in SIDES
    }
    # Where training's ids are text, so are these, even if they look like NA or like several ids.
    texts = [
        side
        for side in SIDES
        if side in options
        and all(
            map(pd.api.types.is_string_dtype, (getattr(training, f"{side}s"), frame[options[side]]))
        )
    ]
    options["text_ids"] = texts[0] if len(texts) == 1 else bool(texts)
    if training.time is None and not candidates(frame.columns.tolist(), "time"):
        options["time"] = False  # No column of dates is then taken for one.
    if training.context is None:
        options["duplicates"] = duplicates
    else:
        options["context"] = [name for name in training.context if name in frame]
    return Interactions.from_frame(frame, **options, labels=training.labels)


def read_history(fit: Fitted, history: History | None) -> Interactions | None:
    """The argument `history=`: entries, or a list of the nameless user's picks."""
    if history is None:
        return None
    if isinstance(history, list | tuple | range | np.ndarray | pd.Index | pd.Series):
        picks = read_entries(fit.data, _picks_frame(fit, history), "history")
        return picks if len(picks) else dataclasses.replace(picks, users=pd.Index([NAMELESS]))
    if not (isinstance(history, Interactions) or hasattr(history, "columns")):
        raise ValueError(
            f"history must be Interactions, a frame or a list of items, not "
            f'{type(history).__name__}. Pass one such as pd.DataFrame({{"user": 7, "item": '
            "[1, 2]}), or [1, 2]."
        )
    return read_entries(fit.data, history, "history")


def users_with_entries(entries: Interactions) -> pd.Index:
    """Their raw ids, in the order of the catalogue. A nameless user counts even with none.

    If there is no entry at all, they are the users who have features.
    """
    has_entries = entries.user_counts > 0
    if not len(entries) and entries.user_features is not None:
        has_entries = has_features(entries.user_features)
    return (
        entries.users if has_entries.all() or is_nameless(entries) else entries.users[has_entries]
    )


def is_nameless(history: Interactions | None) -> bool:
    """Whether a history is that of one user who has no id."""
    return history is not None and history.n_users == 1 and history.users[0] == NAMELESS


def named(history: _Read, users: pd.Index) -> _Read:
    """The history. A nameless one becomes that of the one user whom the request names."""
    if history is None or not is_nameless(history) or NAMELESS in users or not len(users):
        return history
    if len(users) > 1:
        raise ValueError(
            f"The history names no user, and the request names {len(users):,}. Ask about one "
            'user, or give the history as a frame with a "user" column.'
        )
    features = None if history.user_features is None else history.user_features.set_axis(users)
    return dataclasses.replace(history, users=users, user_features=features)


def accepted(fit: Fitted, entries: Interactions) -> Interactions:
    """New entries as the fit's model takes them. Any that it cannot take are refused."""
    if not fit.is_whole:
        raise ValueError("This fit holds one process's share of the data, so it cannot fold in.")
    entries = as_taken(fit.model, conformed(fit, _after_training(fit, entries)), fit.data.kind)
    _require_known_features(fit, entries)
    if len(entries):
        if fit.model.predicts_ratings and fit.data.has_values and not entries.has_values:
            raise ValueError(
                f"{type(fit.model).__name__} needs ratings, and the new entries have none. Give "
                'a frame with the columns "user", "item" and "value".'
            )
        fit.model.check_later(entries)
        encoded(fit.lookups, entries, -1, -1)  # It refuses missing or unusable context.
        _require_scale(fit, entries)
    return entries


def _picks_frame(fit: Fitted, items: Ids) -> pd.DataFrame:
    """Picks in the order given. If training has times, they follow it, a second or a unit apart."""
    try:
        items = as_item_list("history", items, fit.data.items)
    except ValueError as error:
        cause = str(error).split(". ")[0]
        raise ValueError(
            f"{cause}. A list as history= holds item ids alone. For values or several users, give "
            'a frame with the columns "user", "item" and "value".'
        ) from None
    frame = pd.DataFrame({"user": NAMELESS, "item": items})
    if fit.data.time is not None:
        frame["time"] = _times_after(fit, np.arange(len(items)))
    return frame


def _after_training(fit: Fitted, entries: Interactions) -> Interactions:
    """The entries, after training's if their times only count rows and no split made them."""
    if not counts_own_rows(entries) or entries.time is None or fit.data.time is None:
        return entries
    log = entries.event_log
    log = None if log is None else log.assign(time=_times_after(fit, log["time"].to_numpy()))
    source = {role: name for role, name in entries.source.items() if role != "time"}
    time = _times_after(fit, entries.time)
    return dataclasses.replace(entries, time=time, event_log=log, source=source)


def _times_after(fit: Fitted, places: np.ndarray) -> np.ndarray:
    """Times that follow training's, a second or a unit apart, for the places 0, 1, 2, ..."""
    latest, steps = _latest_time(fit), places + 1
    if isinstance(latest, pd.Timestamp):
        return latest.asm8 + np.timedelta64(1, "s") * steps
    # Times are compared as float64, in which nanoseconds would round together.
    return latest + math.ceil(2 * np.spacing(abs(float(latest)))) * steps


@cached
def _latest_time(fit: Fitted) -> pd.Timestamp | float:
    return pd.Series(fit.data.time).max()


def _read_plain(training: Interactions, frame: pd.DataFrame) -> Interactions | None:
    """A shortcut for a few rows that need no guessing, parsing or merging; None for any others.

    It gives what `read_like` would, which takes several times as long as the rest of a request.
    If all the items are known, the result stays on the training catalogue.
    """
    if training.context is not None or training.labels or not 0 < len(frame) <= _FEW_ROWS:
        return None
    role_of = {name: role for role, name in training.source.items() if name not in SIDES}
    roles: list[Any] = [role_of.get(name, name) for name in frame.columns.tolist()]
    if len(set(roles)) < len(roles) or not set(SIDES) <= set(roles) <= _PLAIN_TYPES.keys():
        return None
    columns = dict(zip(roles, frame.to_numpy(object).T.tolist(), strict=True))
    for role, cells in columns.items():
        if set(map(type, cells)) not in _PLAIN_TYPES[role] or "" in cells:
            return None
    if len(set(zip(columns["user"], columns["item"], strict=True))) < len(frame):
        return None

    value, time = np.array(columns.get("value", [1] * len(frame))), None
    if times := columns.get("time"):
        if type(times[0]) is not pd.Timestamp and re.fullmatch(DIGIT_DATE, f"{times[0]:.0f}"):
            return None
        time = np.array([t.asm8 for t in times] if type(times[0]) is pd.Timestamp else times)
    for numbers in (value, time):
        if numbers is not None and not (numbers.dtype.kind in "ifM" and np.isfinite(numbers).all()):
            return None
    users, user_index = enumerate_few(columns["user"], "user")
    items, item_index = training.items, find_few(training.items, columns["item"])
    if item_index.min() < 0:
        items, item_index = enumerate_few(columns["item"], "item")
    entries = user_index, item_index, compact(value), time
    return Interactions(users, items, *entries, has_values="value" in columns, kind=training.kind)


def _require_known_features(fit: Fitted, entries: Interactions) -> None:
    """Refuse a column that the model never saw. One that is sparse is just an unknown word."""
    for side in SIDES:
        known, given = (getattr(data, f"{side}_features") for data in (fit.data, entries))
        if given is None or given is known or not fit.uses_features(side):
            continue
        is_new = ~given.columns.isin(known.columns)
        if is_new.any() and len(names := divided(given.loc[:, is_new])[0].columns):
            raise ValueError(
                f"The features of {side}s have new columns, {brief(names)}, and the model was "
                f"trained on {brief(known.columns)}. Rename or drop them, or fit again."
            )


def _require_scale(fit: Fitted, entries: Interactions) -> None:
    """Refuse ratings so far off the scale that they must be on another. Counts have no top."""
    low, high, value = fit.context.low, fit.context.high, entries.value
    has_scale = fit.model.predicts_ratings and fit.data.kind != "counts"
    if has_scale and np.abs(value - value.clip(low, high)).max() > high - low > 0:
        raise ValueError(
            f"The new values, {value.min():g} to {value.max():g}, are far off the fit's "
            f"scale of {low:g} to {high:g}. Put them on that scale."
        )
