"""Entries that arrive after a fit, read as its training data was."""

from typing import Any

import numpy as np

from probrec.data import Interactions
from probrec.data.columns import as_frame
from probrec.models.base.columns import encoded
from probrec.models.intake import as_taken
from probrec.results.fitted import Fitted


def accepted(fit: Fitted, new: Any, name: str) -> Interactions:
    """`Interactions` or a frame as the fit's model takes them. `name` is for messages."""
    if (fit.data.user_counts != fit.context.user_counts).any():
        raise ValueError("This fit holds one process's share of the data, so it cannot fold in.")
    if not isinstance(new, Interactions):
        if not hasattr(new, "columns"):
            raise ValueError(f"{name} must be Interactions or a frame, not {type(new).__name__}.")
        new = _read(fit.data, as_frame(new))
    new = as_taken(fit.core, new, fit.data.kind)
    if len(new):
        fit.core.adapt(new)  # for its refusals
        encoded(fit.lookups, new, *np.full((2, len(new)), -1))  # likewise
        _check_scale(fit, new)
    return new


def _read(data: Interactions, frame: Any) -> Interactions:
    names = {role: name for role, name in data.source.items() if name in frame}
    context = None if data.context is None else [name for name in data.context if name in frame]
    repeats = "error" if context is not None else "sum" if data.kind == "counts" else "last"
    return Interactions.from_frame(frame, **names, context=context, duplicates=repeats)  # type: ignore[arg-type]


def _check_scale(fit: Fitted, new: Interactions) -> None:
    """Refuse ratings so far off the scale that they must be on another. Counts have no top."""
    low, high = fit.context.low, fit.context.high
    beyond = np.abs(new.value - new.value.clip(low, high)).max()
    if fit.core.predicts_ratings and fit.data.kind != "counts" and beyond > high - low > 0:
        raise ValueError(
            f"The new values, {new.value.min():g} to {new.value.max():g}, are far off the fit's "
            f"scale of {low:g} to {high:g}. Put them on that scale."
        )
