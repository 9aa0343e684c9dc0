"""Entries that arrive after a fit, read as its training data was."""

from typing import Any

import numpy as np
import pandas as pd

from probrec.core import SIDES
from probrec.core.lookups import encoded
from probrec.data import Interactions
from probrec.data.cleaning import compact
from probrec.data.columns import entries_frame
from probrec.data.ids import enumerate_few, find_few
from probrec.models.intake import as_taken
from probrec.results.fitted import Fitted

_FEW = 500

_PLAIN: dict[str, list[set[type]]] = {
    "user": [{int}, {str}],
    "item": [{int}, {str}],
    "value": [{int}, {float}],
    "time": [{int}, {float}, {pd.Timestamp}],
}


def accepted(fit: Fitted, new: Any, name: str) -> Interactions:
    """`Interactions` or a frame as the fit's model takes them. `name` is for messages."""
    if not fit.is_whole:
        raise ValueError("This fit holds one process's share of the data, so it cannot fold in.")
    if not isinstance(new, Interactions):
        new = _plain(fit.data, frame := entries_frame(name, new)) or _read(fit.data, frame)
    new = as_taken(fit.model, new, fit.data.kind)
    if len(new):
        fit.model.check_later(new)
        encoded(fit.lookups, new, -1, -1)  # for its refusals
        _check_scale(fit, new)
    return new


def _plain(data: Interactions, frame: pd.DataFrame) -> Interactions | None:
    """What `_read` would give for a few rows that need no guessing, parsing or merging; else None.

    The general reader would take several times as long as all the rest of a request. Items that
    are all known stay on the fit's catalogue.
    """
    if data.context is not None or data.labels or not 0 < len(frame) <= _FEW:
        return None
    own = {name: role for role, name in data.source.items() if name not in SIDES}
    roles = [own.get(name, name) for name in frame.columns.tolist()]
    if len({*roles}) < len(roles) or not {*SIDES} <= {*roles} <= _PLAIN.keys():
        return None
    columns = dict(zip(roles, frame.to_numpy(object).T.tolist(), strict=True))
    if any(
        {*map(type, cells)} not in _PLAIN[role] or "" in cells for role, cells in columns.items()
    ):
        return None
    if len({*zip(columns["user"], columns["item"], strict=True)}) < len(frame):
        return None
    fields: dict[str, Any] = {"value": np.array(columns.get("value", [1] * len(frame)))}
    if times := columns.get("time"):
        fields["time"] = np.array(
            [t.asm8 for t in times] if type(times[0]) is pd.Timestamp else times
        )
    if not all(a.dtype.kind in "ifM" and np.isfinite(a).all() for a in fields.values()):
        return None
    fields["value"] = compact(fields["value"])
    fields["users"], fields["user_index"] = enumerate_few(columns["user"], "user")
    fields["items"], fields["item_index"] = data.items, find_few(data.items, columns["item"])
    if fields["item_index"].min() < 0:
        fields["items"], fields["item_index"] = enumerate_few(columns["item"], "item")
    return Interactions(**fields, has_values="value" in columns, kind=data.kind)


def _read(data: Interactions, frame: Any) -> Interactions:
    names = {
        role: name for role, name in data.source.items() if name in frame and name not in SIDES
    }
    context = None if data.context is None else [name for name in data.context if name in frame]
    repeats = "error" if context is not None else "sum" if data.kind == "counts" else "last"
    names |= {"context": context, "duplicates": repeats, "labels": data.labels}
    return Interactions.from_frame(frame, **names)  # type: ignore[arg-type]


def _check_scale(fit: Fitted, new: Interactions) -> None:
    """Refuse ratings so far off the scale that they must be on another. Counts have no top."""
    low, high = fit.context.low, fit.context.high
    has_scale = fit.model.predicts_ratings and fit.data.kind != "counts"
    if has_scale and np.abs(new.value - new.value.clip(low, high)).max() > high - low > 0:
        raise ValueError(
            f"The new values, {new.value.min():g} to {new.value.max():g}, are far off the fit's "
            f"scale of {low:g} to {high:g}. Put them on that scale."
        )
