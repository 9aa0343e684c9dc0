"""Entries that arrive after a fit, read as its training data was."""

from typing import Any

import numpy as np
import pandas as pd

from probrec.data import Interactions
from probrec.data.cleaning import absent, compact, has_repeats
from probrec.data.columns import as_frame
from probrec.data.ids import enumerate_ids
from probrec.data.repeats import keys_of
from probrec.models.base import SIDES
from probrec.models.base.columns import encoded
from probrec.models.intake import as_taken
from probrec.results.fitted import Fitted

_FEW = 10_000


def accepted(fit: Fitted, new: Any, name: str) -> Interactions:
    """`Interactions` or a frame as the fit's model takes them. `name` is for messages."""
    if not fit.is_whole:
        raise ValueError("This fit holds one process's share of the data, so it cannot fold in.")
    if not isinstance(new, Interactions):
        if not hasattr(new, "columns"):
            raise ValueError(f"{name} must be Interactions or a frame, not {type(new).__name__}.")
        new = _plain(fit.data, frame := as_frame(new)) or _read(fit.data, frame)
    new = as_taken(fit.core, new, fit.data.kind)
    if len(new):
        fit.core.adapt(new)  # for its refusals
        encoded(fit.lookups, new, -1, -1)  # likewise
        _check_scale(fit, new)
    return new


def _plain(data: Interactions, frame: pd.DataFrame) -> Interactions | None:
    """What `_read` would give for a few rows that need no guessing, parsing or merging; else None.

    The general reader would take as long as all the rest of a request.
    """
    if data.context is not None or not 0 < len(frame) <= _FEW:
        return None
    roles = {name: role for role, name in data.source.items() if name not in SIDES}
    columns = {roles.get(name, name): column for name, column in frame.items()}
    if len(columns) < frame.shape[1] or not {*SIDES} <= columns.keys() <= {*SIDES, "value", "time"}:
        return None
    fields: dict[str, Any] = {"value": np.ones(len(frame), np.float32)}
    for role, column in columns.items():
        if not isinstance(column.dtype, np.dtypes.Int64DType) and absent(column).any():
            return None
        if role in SIDES:
            fields[f"{role}s"], fields[f"{role}_index"] = enumerate_ids(column, role)
        elif (numbers := column.to_numpy(copy=True)).dtype.kind in "if":
            fields[role] = compact(numbers) if role == "value" else numbers
        else:
            return None
    if has_repeats(keys_of(fields, (len(frame), len(frame)))):
        return None
    return Interactions(**fields, has_values="value" in columns, kind=data.kind)


def _read(data: Interactions, frame: Any) -> Interactions:
    names = {
        role: name for role, name in data.source.items() if name in frame and name not in SIDES
    }
    context = None if data.context is None else [name for name in data.context if name in frame]
    repeats = "error" if context is not None else "sum" if data.kind == "counts" else "last"
    return Interactions.from_frame(frame, **names, context=context, duplicates=repeats)  # type: ignore[arg-type]


def _check_scale(fit: Fitted, new: Interactions) -> None:
    """Refuse ratings so far off the scale that they must be on another. Counts have no top."""
    low, high = fit.context.low, fit.context.high
    has_scale = fit.core.predicts_ratings and fit.data.kind != "counts"
    if has_scale and np.abs(new.value - new.value.clip(low, high)).max() > high - low > 0:
        raise ValueError(
            f"The new values, {new.value.min():g} to {new.value.max():g}, are far off the fit's "
            f"scale of {low:g} to {high:g}. Put them on that scale."
        )
