"""Checking the rows of a table, on the way into `Interactions`."""

import warnings
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from probrec.ops.settings import checked

_BOOLEANS = {"true": 1, "false": 0, "yes": 1, "no": 0}


def clean_columns(columns: dict[str, pd.Series], missing: str) -> dict[str, pd.Series]:
    """Columns by role, with numbers and times parsed and no row incomplete."""
    checked("missing", missing, Literal["error", "drop"])
    parsers = {"value": as_numbers, "weight": as_numbers, "time": as_times}
    columns = {
        role: parsers[role](column, role) if role in parsers else column
        for role, column in columns.items()
    }
    faults = {role: bad for role, column in columns.items() if (bad := absent(column)).any()}
    if faults and missing == "error":
        role, bad = next(iter(faults.items()))
        what = f"infinite {role}" if role in parsers else f"empty {role} id"
        what = "empty context" if role.startswith("context") else what
        ignore = f", or {role}=False to ignore the column" if role in ("time", "weight") else ""
        raise ValueError(
            f"{bad.sum():,} row(s) have a missing or {what} in column {columns[role].name!r}; "
            f'the first is {_place(columns[role], bad)}. Pass missing="drop" to leave such rows '
            f"out{ignore}."
        )
    if faults:
        complete = ~np.logical_or.reduce(list(faults.values()))
        columns = {role: column[complete] for role, column in columns.items()}
    if "weight" in columns and (negative := columns["weight"].to_numpy() < 0).any():
        raise ValueError(
            f"{negative.sum():,} weight(s) are negative; the first is "
            f"{_place(columns['weight'], negative)}. Weights must be zero or more."
        )
    return columns


def is_unfilled(column: pd.Series) -> bool:
    return bool(len(column) and column.iloc[:1].isna().all() and column.isna().all())


def equal_to(column: pd.Series, code: Any) -> np.ndarray:
    """(rows,) which values are a code: a number, however it is written, or a text."""
    if not pd.api.types.is_scalar(code):
        raise ValueError(f"unrated={code!r} must be one number or text, such as -1.")
    if pd.isna(code):
        return column.isna().to_numpy()
    if isinstance(code, str):
        return column.isin([code]).to_numpy()
    return as_numbers(column, "value").to_numpy() == code


def as_numbers(column: pd.Series, role: str) -> pd.Series:
    """The column with a NumPy numeric type, NaN where it is blank."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return column
    if column.dtype.kind in "mMc":
        raise ValueError(f"The {role} column {column.name!r} holds {column.dtype}, not numbers.")
    if column.dtype.kind in "iu" and not column.hasnans:
        return column.astype(np.int64)
    if column.dtype.kind in "biuf":
        return column.astype(np.float64)
    numbers = pd.to_numeric(column.astype(object), errors="coerce")
    if numbers.hasnans:
        numbers = numbers.fillna(column.astype(str).str.strip().str.lower().map(_BOOLEANS))
    if (bad := numbers.isna().to_numpy() & ~absent(column)).any():
        raise ValueError(
            f"{bad.sum():,} {role}(s) in column {column.name!r} are not numbers; the first is "
            f"{column.iloc[bad.argmax()]!r} in {_place(column, bad)}. Correct them, or name "
            f"another column with {role}=."
        )
    return numbers


def as_times(column: pd.Series, role: str = "time") -> pd.Series:
    """The column as numbers, or as datetime64 in UTC."""
    if column.dtype.kind in "biuf":
        return as_numbers(column, role)
    if column.dtype.kind == "M":
        return pd.to_datetime(column, utc=True).dt.tz_localize(None)
    present = ~absent(column)
    text = column.astype(str).str.strip().where(present)
    if not present.any() or pd.notna(pd.to_numeric(text[present].iloc[0], errors="coerce")):
        return as_numbers(column, role)
    dates = text.mask(text.isin(["now", "today"]))  # pandas would read the clock.
    attempts = [
        pd.to_datetime(dates, format=form, utc=True, errors="coerce").dt.tz_localize(None)
        for form in _date_formats(text[present].iloc[0])
    ]
    failures = [attempt.isna().to_numpy() & present for attempt in attempts]
    readings = [a for a, failed in zip(attempts, failures, strict=True) if not failed.any()]
    if readings and readings[0].equals(readings[-1]):
        return readings[0]
    if readings:
        bad, cause = (readings[0] != readings[-1]).to_numpy() & present, "day-first or month-first"
    else:
        bad, cause = min(failures, key=np.sum), "a number or a date like the others"
    raise ValueError(
        f"Cannot tell whether the time {text.iloc[bad.argmax()]!r} in {_place(column, bad)} of "
        f"column {column.name!r} is {cause}. Write times as epoch seconds or like "
        "2024-01-31 18:30:00, or pass time=False to ignore them."
    )


def compact(numbers: np.ndarray) -> np.ndarray:
    """A float32 copy when that loses nothing, else a float64 one."""
    with np.errstate(over="ignore"):
        single = numbers.astype(np.float32)
    return single if np.array_equal(single, numbers) else numbers.astype(np.float64)


def check_scale(scale: Any, value: np.ndarray) -> tuple[float, float] | None:
    """The scale as two floats that enclose every value."""
    if scale is None:
        return None
    if np.shape(scale) != (2,) or not -np.inf < scale[0] < scale[1] < np.inf:
        raise ValueError(f"scale={scale!r} must be (lowest, highest), such as (1, 5).")
    low, high = map(float, scale)
    if (outside := (value < low) | (value > high)).any():
        raise ValueError(
            f"{outside.sum():,} value(s), such as {value[outside.argmax()]:g}, lie outside "
            f"scale=({low:g}, {high:g}). Widen the scale or correct them."
        )
    return low, high


def cell_keys(user_index: np.ndarray, item_index: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """One integer for each cell, in row-major order."""
    keys: np.ndarray = user_index.astype(np.int32 if shape[0] * shape[1] < 2**31 else np.int64)
    keys *= shape[1]
    keys += item_index
    return keys


def has_repeats(keys: np.ndarray) -> bool:
    if (keys[1:] > keys[:-1]).all():
        return False
    keys = np.sort(keys)
    return bool((keys[1:] == keys[:-1]).any())


def _date_formats(example: str) -> list[str]:
    """The formats that a date like this one may have: two when day and month could swap."""
    if example[:4].isdigit() and example[4:5] == "-":
        return ["ISO8601"]
    with warnings.catch_warnings(action="ignore"):  # pandas warns when it overrules `dayfirst`.
        guesses = [guess_datetime_format(example, dayfirst=first) for first in (False, True)]
    forms = [form for form in dict.fromkeys(guesses) if form and not form.startswith("%Y/%d")]
    return forms or ["ISO8601"]


def absent(column: pd.Series) -> np.ndarray:
    """(rows,) which are blank or infinite."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return ~np.isfinite(column.to_numpy())
    blank = column.isna().to_numpy()
    return blank | column.isin([""]).to_numpy() if column.dtype.kind in "OU" else blank


def _place(column: pd.Series, bad: np.ndarray) -> str:
    return f"{column.index.name or 'row'} {column.index[bad.argmax()]}"
