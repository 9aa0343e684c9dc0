"""Reading the cells that a caller asks about, from an `Interactions` or a frame of their own."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from probrec.data.cleaning import absent, as_context, as_times, seconds
from probrec.data.columns import Table, as_frame, find_columns
from probrec.data.ids import as_ids
from probrec.data.interactions import Interactions
from probrec.data.repeats import empty_context


def cells_of(cells: Interactions | Table) -> tuple[pd.Index, pd.Index]:
    """The raw user and item ids of each row of an `Interactions` or a frame, in input order."""
    if isinstance(cells, Interactions):
        return cells.users.take(cells.user_index), cells.items.take(cells.item_index)
    frame = as_frame(cells)
    try:
        names = find_columns(frame, {"user": None, "item": None})
    except ValueError as error:
        raise ValueError(
            f"Cannot tell which of the columns {list(frame.columns)} hold the user and the item. "
            'Rename them to "user" and "item", or build Interactions.from_frame(user=, item=).'
        ) from error
    return as_ids(frame[names["user"]], "user"), as_ids(frame[names["item"]], "item")


def columns_of(cells: Interactions | Table, names: Iterable[str]) -> dict[str, np.ndarray]:
    """Named columns of an `Interactions` or a frame, in input order.

    "time" is found as `from_frame` finds it and is float64: dates are epoch seconds, and a cell
    with no time has NaN. Any other name is a context column, which every cell must have.
    """
    names = list(names)
    if isinstance(cells, Interactions):
        table = empty_context(len(cells)) if cells.context is None else cells.context
        time = cells.time
    else:
        table, context = as_frame(cells), [name for name in names if name != "time"]
        time = _times(table, context) if "time" in names else None
    is_raw = not isinstance(cells, Interactions)  # Theirs were converted when they were read.
    return {
        name: seconds(time, len(table)) if name == "time" else _context(table, name, is_raw)
        for name in names
    }


def _times(frame: pd.DataFrame, context: list[str]) -> np.ndarray | None:
    others = frame.drop(columns=context, errors="ignore")
    name = find_columns(others, dict.fromkeys(("user", "item", "time"))).get("time")
    return None if name is None else as_times(frame[name]).to_numpy()


def _context(table: pd.DataFrame, name: str, is_raw: bool) -> np.ndarray:
    if name not in table.columns:
        raise ValueError(
            f"The context column {name!r} is missing. Give a frame that has it, or data loaded "
            f"with context=[{name!r}]."
        )
    column = as_context(table[name]) if is_raw else table[name].infer_objects()
    if (bad := absent(column)).any():
        raise ValueError(
            f"The context column {name!r} is missing in {bad.sum():,} row(s); the first is row "
            f"{table.index[bad.argmax()]}. Fill them in, or leave them out."
        )
    return column.to_numpy()
