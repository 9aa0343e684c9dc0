"""The fields of two sets of interactions, put together for `Interactions.extend`."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from probrec.data.cleaning import as_context, compact
from probrec.data.precision import as_known
from probrec.data.repeats import Entries, empty_context

_FILLERS = {"time": None, "weight": 1, "shown": False}
"""What the entries of a set get for an optional field that only the other set has."""


def concatenate(old: Entries, new: Entries) -> Entries:
    """The entries of `old` and then those of `new`, which has the same catalogues."""
    both: Entries = {
        name: np.concatenate([old[name], new[name]])
        for name in ("user_index", "item_index", "value")
    }
    both["value"] = compact(both["value"])
    filled = [entries for entries in (old, new) if len(entries["value"])]
    both |= {name: _optional_field(filled, name) for name in _FILLERS}
    if "context" in old or "context" in new:
        tables = [e.get("context", empty_context(len(e["value"]))) for e in filled or (old, new)]
        tables[-1] = _in_precision_of(tables[0], tables[-1])
        both["context"] = pd.concat(tables, ignore_index=True)
        for name, column in both["context"].items():
            both["context"][name] = as_context(column)
    return both


def _in_precision_of(old: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    """`new` with the numbers of `old` in place of their copies in another precision."""
    matched = new.copy(deep=False)
    for name in new.columns.intersection(old.columns) if old is not new else ():
        if old[name].dtype.kind == new[name].dtype.kind == "f":
            matched[name] = as_known(np.unique(old[name]), new[name].to_numpy())
    return matched


def merge_labels(
    old: dict[Hashable, float] | None, new: dict[Hashable, float] | None
) -> dict[Hashable, float] | None:
    """The labels of both sets, which must agree on every word that they share."""
    if not (old and new):
        return old or new
    if any(old.get(word, number) != number for word, number in new.items()):
        raise ValueError(f"The labels differ: {old} and {new}. Load both with the same labels=.")
    return old | new


def _optional_field(sets: list[Entries], name: str) -> np.ndarray | None:
    """A field of several sets end to end, with its filler for each set that lacks it."""
    present = [entries[name] for entries in sets if name in entries]
    if not present:
        return None
    dtype = present[0].dtype if present[0].dtype.kind in "Mfb" else np.float64
    return np.concatenate(
        [e[name] if name in e else np.full(len(e["value"]), _FILLERS[name], dtype) for e in sets]
    )
