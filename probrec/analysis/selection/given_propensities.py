"""The forms in which a user may give propensities, and their conversion to one for each entry."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from probrec.core import SIDES
from probrec.data import Interactions, cells_of, locate
from probrec.data.cleaning import cell_keys
from probrec.data.columns import Table, as_frame
from probrec.data.ids import as_catalogue

PropensityFunction = Callable[[Interactions], np.ndarray]
"""Gives the probability of being rated, (entries,), of each entry of some data."""

Propensities = PropensityFunction | Table | pd.Series | np.ndarray | Sequence[float]
"""Any of the forms that `reweight` documents."""


def of_entries(data: Interactions, propensities: Propensities) -> np.ndarray:
    """(entries,) the propensity of each entry of `data`. pandas objects are matched by label."""
    given = propensities(data) if callable(propensities) else propensities
    if isinstance(given, pd.Series):
        given = _from_series(data, given)
    elif hasattr(given, "columns"):
        given = _from_frame(data, as_frame(given))
    values = np.asarray(given)
    if values.shape == data.shape:
        values = values[data.user_index, data.item_index]
    if values.shape != (len(data),) or values.dtype.kind not in "fiu":
        raise ValueError(
            f"propensities must be numbers of shape ({len(data)},), one for each entry, or "
            f"{data.shape}, users by items; not {values.dtype} of shape {values.shape}. "
            "A frame or a result of estimate_propensities will do too."
        )
    invalid = np.flatnonzero(~((values > 0) & (values <= 1)))
    if len(invalid):
        user, item = (ids.tolist()[0] for ids in cells_of(data.take(invalid[:1])))
        raise ValueError(
            f"{len(invalid):,} propensities are missing, or not above 0 and at most 1; the first "
            f"is {values[invalid[0]]:g}, for user {user!r} and item {item!r}. Give each entry's "
            "probability of being rated, not its inverse."
        )
    return values.astype(float)


def _from_series(data: Interactions, series: pd.Series) -> np.ndarray:
    """A Series is indexed by (user, item), or by the row numbers of a frame of the entries."""
    index = series.index
    if isinstance(index, pd.MultiIndex):
        return _from_long_frame(data, series.to_frame("propensity"))
    is_of_rows = index.dtype.kind in "iu" and index.name not in (*SIDES, *data.source.values())
    # Row numbers with gaps come from a filtered frame. Only their order can place them.
    can_be_placed = is_of_rows and (index.is_monotonic_increasing or index.max() < len(index))
    if not (can_be_placed and index.is_unique):
        raise ValueError(
            "A Series of propensities must be indexed by (user, item), or like data.to_frame(). "
            "If it is already in the order of the entries, pass its .to_numpy()."
        )
    return series.sort_index().to_numpy()


def _from_frame(data: Interactions, frame: pd.DataFrame) -> np.ndarray:
    """(entries,) from a long or a wide frame, with NaN for the entries that it lacks."""
    if "propensity" in frame:
        return _from_long_frame(data, frame)
    if isinstance(frame.index, pd.MultiIndex) or any(side in frame for side in SIDES):
        raise ValueError('Name the column of propensities "propensity".')
    if frame.index.name in ("item", data.source.get("item", "item")):
        frame = frame.T
    users, items = cells_of(data)
    row = locate(as_catalogue(frame.index, "user"), users, "user")
    column = locate(as_catalogue(frame.columns, "item"), items, "item")
    found, values = (row >= 0) & (column >= 0), np.full(len(data), np.nan)
    values[found] = frame.to_numpy(float, na_value=np.nan)[row[found], column[found]]
    return values


def _from_long_frame(data: Interactions, frame: pd.DataFrame) -> np.ndarray:
    """The frame has a row for each cell, with the user and the item in its columns or its index."""
    if frame.index.nlevels == 2 and not any(frame.index.names):
        frame = frame.rename_axis(list(SIDES))
    named_levels = [name for name in frame.index.names if name and name not in frame]
    users, items = cells_of(frame.reset_index(named_levels))
    user, item = locate(data.users, users, "user"), locate(data.items, items, "item")
    rows = pd.DataFrame(
        {"cell": cell_keys(user, item, data.shape), "value": frame["propensity"].to_numpy()}
    )
    by_cell = rows[(user >= 0) & (item >= 0)].drop_duplicates().set_index("cell")["value"]
    if by_cell.index.has_duplicates:
        raise ValueError("A cell has two different propensities. Give one for each user and item.")
    return by_cell.reindex(cell_keys(data.user_index, data.item_index, data.shape)).to_numpy()
