"""Arguments that give a value for each entry. A pandas object is matched by its labels."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from probrec.data.cells import cells_of
from probrec.data.ids import as_catalogue, as_ids, locate
from probrec.data.interactions import Interactions

_SIDES = ["user", "item"]


def in_entry_order(name: str, series: pd.Series, data: Interactions) -> pd.Series:
    """The value of `series` for each entry of `data`, missing where it has none.

    Its index is either the row numbers of `data.to_frame()`, in any order, or ids under the name
    "user", "item" or both. `name` is the argument's, for messages.
    """
    index = series.index
    side_named: dict[Hashable, str] = {data.source.get(side, side): side for side in _SIDES}
    side_named |= {side: side for side in _SIDES}
    levels = _SIDES if index.names == [None, None] else index.names
    if all(level in side_named for level in levels):
        return _by_ids(name, series, data, [side_named[level] for level in levels])
    if len(index) == len(data) and index.dtype.kind in "iu" and index.is_unique:
        # With one entry for each user or item, the same labels could be their ids.
        could_be_ids = [ids for ids in cells_of(data) if ids.is_unique and ids.isin(index).all()]
        if index.min() == 0 and index.max() == len(data) - 1:
            rows = series.sort_index()
            is_column = series.name is not None
            if is_column or all(
                rows.equals(rows[ids].set_axis(rows.index)) for ids in could_be_ids
            ):
                return rows
        elif index.is_monotonic_increasing and not could_be_ids:  # A filtered frame's column.
            return series.reset_index(drop=True)
    raise ValueError(
        f"{name} is not clearly indexed by the row numbers of the {len(data):,} entries. If its "
        'index holds ids, name it with .rename_axis("user"), "item" or ["user", "item"]. If the '
        "values are in the entries' order, pass .to_numpy()."
    )


def from_table(name: str, column: str, frame: pd.DataFrame, data: Interactions) -> np.ndarray:
    """(entries,) the numbers in a frame, with NaN for the entries that it lacks.

    The frame has a row for each cell, with its number in `column`. Or it is wide, with a row for
    each user and a column for each item; or the reverse, if its index is named as the items are.
    """
    if column in frame:
        if frame.index.names == [None, None]:
            frame = frame.rename_axis(_SIDES)
        levels = [level for level in frame.index.names if level and level not in frame]
        cells = pd.MultiIndex.from_arrays(cells_of(frame.reset_index(levels)))
        return _by_ids(name, frame[column].set_axis(cells), data, _SIDES).to_numpy()
    if frame.index.nlevels > 1 or any(side in frame for side in _SIDES):
        raise ValueError(f'Name the column of {name} "{column}".')
    if frame.index.name in ("item", data.source.get("item", "item")):
        frame = frame.T
    users, items = cells_of(data)
    row = locate(as_catalogue(frame.index, "user"), users, "user")
    place = locate(as_catalogue(frame.columns, "item"), items, "item")
    values = frame.to_numpy(float, na_value=np.nan)[row, place]
    return np.where((row < 0) | (place < 0), np.nan, values)


def _by_ids(name: str, series: pd.Series, data: Interactions, sides: list[str]) -> pd.Series:
    """Match on a key that numbers each combination of positions in the catalogues of `sides`."""
    given, wanted = np.zeros(len(series), np.int64), np.zeros(len(data), np.int64)
    is_known = np.ones(len(series), bool)
    for level, side in enumerate(sides):
        catalogue = getattr(data, f"{side}s")
        position = locate(catalogue, as_ids(series.index.get_level_values(level), side), side)
        is_known &= position >= 0
        given = given * len(catalogue) + position
        wanted = wanted * len(catalogue) + getattr(data, f"{side}_index")
    if not is_known.any():
        raise ValueError(f"{name} has no id of these entries. Give raw ids, not positions.")
    rows = pd.DataFrame({"key": given, "value": series.array})[is_known].drop_duplicates()
    if rows["key"].duplicated().any():
        raise ValueError(
            f"{name} has two different values for one {' and '.join(sides)}. Keep one."
        )
    return rows.set_index("key")["value"].reindex(wanted).reset_index(drop=True)
