"""Merging several rows of one cell into an entry, and separating timed events again.

The log is a frame with a row for each event of a cell that has several: the `entry` that it went
into, and its own `value`, `time` and perhaps `weight`.
"""

from typing import Any

import numpy as np
import pandas as pd

from probrec.data.cleaning import cell_keys, compact

Entries = dict[str, Any]
"""Fields of an `Interactions` that have a row for each entry, by name."""

_AMOUNTS = {"value", "weight"}


def keys_of(entries: Entries, shape: tuple[int, int]) -> np.ndarray:
    """(entries,) one integer for each entry's cell."""
    return cell_keys(entries["user_index"], entries["item_index"], shape)


def empty_context(size: int) -> pd.DataFrame:
    """A context of no columns, which only lets cells repeat."""
    return pd.DataFrame(index=pd.RangeIndex(size))


def merge(keys: np.ndarray, entries: Entries, how: str, keep_events: bool) -> Entries:
    """One entry for each cell, standing where the cell's last row stood.

    The last row is the latest when there are times. "mean" and "sum" average the weights.
    """
    order = keys.argsort(stable=True)
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    sizes = np.diff(starts, append=len(keys))
    is_repeated = np.repeat(sizes > 1, sizes)
    if "time" in entries:  # Sorting by time is the slow part, and only repeated cells need it.
        rows = order[is_repeated]
        order[is_repeated] = rows[np.lexsort((entries["time"][rows], keys[rows]))]
    last = order[starts + sizes - 1]
    merged = {name: array[last] for name, array in entries.items()}
    if how != "last":
        for name in entries.keys() & _AMOUNTS:
            total = np.add.reduceat(entries[name][order], starts, dtype=np.float64)
            merged[name] = compact(total if (name, how) == ("value", "sum") else total / sizes)
    input_order = last.argsort()
    merged = {name: array[input_order] for name, array in merged.items()}
    if keep_events and how == "sum" and "time" in entries:
        rows = order[is_repeated]
        entry = np.repeat(input_order.argsort()[sizes > 1], sizes[sizes > 1])
        own = {name: entries[name][rows] for name in ("value", "time", "weight") if name in entries}
        merged["event_log"] = pd.DataFrame(own).assign(entry=entry)
    return merged


def taken(log: pd.DataFrame | None, picked: np.ndarray, size: int) -> pd.DataFrame | None:
    """The log of the entries that a mask or positions pick out of `size`."""
    if log is None:
        return None
    place, kept = np.full(size, -1), np.arange(size)[picked]
    place[kept] = np.arange(len(kept))
    log = log.assign(entry=place[log["entry"]])
    log = log[log["entry"] >= 0].reset_index(drop=True)
    return log if len(log) else None


def joined(old: pd.DataFrame | None, new: pd.DataFrame | None, size: int) -> pd.DataFrame | None:
    """The log of `size` entries followed by others, from the log of each."""
    if new is None:
        return old
    return pd.concat([old, new.assign(entry=new["entry"] + size)], ignore_index=True)


def unmerge(entries: Entries, log: pd.DataFrame) -> Entries:
    """The inverse of `merge`, up to order. Events share any change made to their entry since."""
    log = log.sort_values("entry", kind="stable")
    entry = log["entry"].to_numpy()
    sizes = np.bincount(entry, minlength=len(entries["value"]))
    parent = np.repeat(np.arange(len(sizes)), np.maximum(sizes, 1))
    events, logged = {name: array[parent] for name, array in entries.items()}, sizes[parent] > 0
    if "time" in events:
        events["time"][logged] = log["time"].to_numpy()
    # Each event's amount is scaled by its entry's amount now, over what the events came to.
    for name in events.keys() & _AMOUNTS & set(log):
        own, amounts = log[name].to_numpy(float, na_value=1), events[name].astype(float)
        whole = np.bincount(entry, own)[entry] / (1 if name == "value" else sizes[entry])
        change = np.divide(amounts[logged], whole, np.ones(len(own)), where=whole != 0)
        # The sum's rounding error is no change. It would make an event depend on later ones.
        amounts[logged] = own * np.where(np.abs(change - 1) < 1e-12, 1, change)
        events[name] = compact(amounts)
    return events
