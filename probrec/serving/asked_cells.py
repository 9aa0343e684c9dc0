"""Reading the cells that a request asks about, and the time and context that it asks at."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probrec.core import SIDES
from probrec.data import Interactions, cells_of, columns_of
from probrec.data.cleaning import as_times, seconds
from probrec.data.columns import candidates, entries_frame, find_columns
from probrec.data.ids import NAMELESS, as_ids
from probrec.serving.conforming import conformed, conformed_times, conformed_values
from probrec.serving.fitted import Fitted
from probrec.serving.new_entries import Entries

Columns = Mapping[str, np.ndarray]
"""The raw time and context by name. Each has one value for all cells, or one for each cell."""


class AskedCells(NamedTuple):
    """The raw user, item, time and context of each cell, in input order."""

    user: pd.Index
    item: pd.Index
    columns: Columns


def read_cells(fit: Fitted, cells: Entries, nameless: bool = False) -> AskedCells:
    """The cells of `Interactions` or of a frame, with the columns that the fit's model reads.

    With `nameless`, a frame that has no user column is about the nameless user.
    """
    if isinstance(cells, Interactions):
        cells = conformed(fit, cells) if fit.lookups else cells
        return AskedCells(*cells_of(cells), columns_of(cells, fit.columns_read))
    frame = entries_frame("cells", cells)
    if nameless and "user" not in _sure_roles(fit.data, frame) and not candidates([*frame], "user"):
        frame = frame.assign(user=NAMELESS)
    time = _time_column(fit.data, frame) if "time" in fit.columns_read else None
    return AskedCells(*read_ids(fit, frame), _columns(fit, frame, time))


def read_ids(fit: Fitted, cells: Entries) -> tuple[pd.Index, pd.Index]:
    """The raw user and item of each row of `Interactions` or of a frame."""
    if isinstance(cells, Interactions):
        return cells_of(cells)
    frame = entries_frame("cells", cells)
    sure = _sure_roles(fit.data, frame)
    if "user" in sure and "item" in sure:
        return as_ids(frame[sure["user"][0]], "user"), as_ids(frame[sure["item"][0]], "item")
    return cells_of(_named_by_role(fit.data, frame))


def read_context(fit: Fitted, context: Mapping[str, Any] | None) -> Columns:
    """The argument `context=`, as the columns that the fit's model reads."""
    context = {} if context is None else context
    if not isinstance(context, Mapping):
        raise ValueError(f'context must be like {{"position": 0}}, not {context!r}.')
    known, time_name = ["time", *_context_names(fit.data)], fit.data.source.get("time", "time")
    for name, value in context.items():
        if name not in (*known, time_name) or not pd.api.types.is_hashable(value):
            raise ValueError(
                f"context takes one value for each of some of {known}, not {name!r}: {value!r}."
            )
    if not fit.lookups:
        return {}
    row = pd.DataFrame([context])
    return _columns(fit, row, row.get(time_name, row.get("time")))


def _columns(fit: Fitted, frame: pd.DataFrame, time: pd.Series | None) -> Columns:
    names = fit.columns_read
    if not names:
        return {}
    columns = columns_of(frame, [name for name in names if name != "time"])
    columns = {name: conformed_values(fit, name, raw) for name, raw in columns.items()}
    if "time" in names:
        times = None if time is None else as_times(time).to_numpy()
        columns["time"] = seconds(conformed_times(fit, times), len(frame))
    return columns


def _context_names(training: Interactions) -> list[Hashable]:
    return [] if training.context is None else list(training.context)


def _sure_roles(training: Interactions, frame: pd.DataFrame) -> dict[str, list[Hashable]]:
    """By role, the columns that have the role's own name or its name in training, surer first."""
    context, sure = _context_names(training), {}
    left = [name for name in frame.columns.tolist() if name not in context]
    for role in (*SIDES, "time"):
        source = training.source.get(role, "user")
        in_training = [] if source in SIDES else [source]
        names = [*in_training, role] if role == "time" else [role, *in_training]
        if present := [name for name in names if left.count(name) == 1]:
            sure[role], left = present, [name for name in left if name not in present]
    return sure


def _named_by_role(training: Interactions, frame: pd.DataFrame) -> pd.DataFrame:
    """The frame without its context, with each column whose role is sure named for that role.

    Other columns that could take such a role, like "client" or "date", are dropped.
    """
    sure = _sure_roles(training, frame)
    used = _context_names(training) + [name for names in sure.values() for name in names]
    rivals = [name for name in frame if any(candidates([name], role) for role in sure)]
    named = {role: frame[names[0]].array for role, names in sure.items()}
    return frame.drop(columns=used + rivals, errors="ignore").assign(**named)


def _time_column(training: Interactions, frame: pd.DataFrame) -> pd.Series | None:
    if names := _sure_roles(training, frame).get("time"):
        return frame[names[0]]
    if not candidates(frame.columns.tolist(), "time"):
        return None
    others = _named_by_role(training, frame)
    name = find_columns(others, dict.fromkeys((*SIDES, "time"))).get("time")
    return None if name is None else others[name]
