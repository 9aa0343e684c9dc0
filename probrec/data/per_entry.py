"""Putting a pandas Series in the order of some entries, by its index."""

from typing import Any

import numpy as np
import pandas as pd

from probrec.data.ids import as_ids, locate
from probrec.data.interactions import Interactions

_SIDES = ("user", "item")


def in_entry_order(name: str, series: pd.Series, data: Interactions) -> pd.Series:
    """The value of `series` for each entry of `data`, missing where it has none.

    Its index is either the row numbers of `data.to_frame()`, in any order, or ids under the name
    "user", "item" or both. `name` is the argument's, for messages.
    """
    index = series.index
    side_named: dict[Any, str] = {data.source.get(side, side): side for side in _SIDES}
    side_named |= {side: side for side in _SIDES}
    if all(level in side_named for level in index.names):
        return _by_ids(name, series, data, [side_named[level] for level in index.names])
    if len(index) == len(data) and index.dtype.kind in "iu" and index.is_unique:
        if index.min() == 0 and index.max() == len(data) - 1:
            return series.sort_index()
        # A column of a filtered frame keeps its order. With one entry for each user or item,
        # though, the same labels could be their ids.
        counted = (data.users, data.user_counts), (data.items, data.item_counts)
        could_be_ids = any(set(index) == set(ids[counts > 0]) for ids, counts in counted)
        if index.is_monotonic_increasing and not could_be_ids:
            return series.reset_index(drop=True)
    raise ValueError(
        f"The index of {name} is not the row numbers of the {len(data):,} entries. If it holds "
        'ids, name it with .rename_axis("user"), "item" or ["user", "item"]. If the values are in '
        "the entries' order, pass .to_numpy()."
    )


def _by_ids(name: str, series: pd.Series, data: Interactions, sides: list[str]) -> pd.Series:
    if series.index.has_duplicates:
        raise ValueError(f"The index of {name} has repeats. Give one value for each of its ids.")
    given, wanted = np.zeros(len(series), np.int64), np.zeros(len(data), np.int64)
    is_known = np.ones(len(series), bool)
    for level, side in enumerate(sides):
        catalogue = getattr(data, f"{side}s")
        position = locate(catalogue, as_ids(series.index.get_level_values(level), side), side)
        is_known &= position >= 0
        given = given * len(catalogue) + position
        wanted = wanted * len(catalogue) + getattr(data, f"{side}_index")
    if not is_known.any():
        raise ValueError(f"The index of {name} has no id of these entries. Index it by raw id.")
    return series.set_axis(given)[is_known].reindex(wanted).reset_index(drop=True)
