"""A column of side features as arrays: numbers, tags, vectors, or part of a sparse matrix."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
from scipy import sparse

_NUMERIC = ("integer", "floating", "mixed-integer-float", "boolean", "decimal")
_SAMPLE = 100  # So many cells show whether a column holds vectors.


def is_sparse(dtype: object) -> bool:
    """Whether a column stores numbers sparsely, and those that it leaves out are 0 or missing."""
    return (
        isinstance(dtype, pd.SparseDtype)
        and dtype.subtype.kind in "biuf"
        and (pd.isna(dtype.fill_value) or dtype.fill_value == 0)
    )


def is_numeric(column: pd.Series) -> bool:
    """Whether a column holds numbers, booleans, dates or spans of time."""
    return column.dtype.kind in "biufmM" or pd.api.types.infer_dtype(column.dropna()) in _NUMERIC


def is_vectors(column: pd.Series) -> bool:
    """Whether a column's cells are lists or arrays of numbers that are not the ids of tags."""
    cells = column.dropna().head(_SAMPLE).tolist()
    if not all(isinstance(cell, list | tuple | np.ndarray) for cell in cells):
        return False
    filled = [np.ravel(cell) for cell in cells if np.size(cell)]
    kinds = {pd.api.types.infer_dtype(cell) for cell in filled}
    if not filled or not kinds <= {"floating", "integer", "mixed-integer-float"}:
        return False
    numbers = np.nan_to_num(np.concatenate(filled).astype(float))
    if len(set(map(len, filled))) > 1:  # Arrow turns lists of ids into floats if one is missing.
        return bool((numbers != numbers.round()).any())
    # Whole numbers may be a quantised or a 0/1 vector. Ids are not negative, and do not repeat.
    repeats = sum(len(set(cell)) < len(cell) for cell in filled)
    return kinds != {"integer"} or numbers.min() < 0 or 2 * repeats > len(filled)


def is_text(column: pd.Series) -> bool:
    """Whether a column is free text: strings, most of which have several words and no "|"."""
    cells = column.dropna()
    if isinstance(cells.dtype, pd.CategoricalDtype) or pd.api.types.infer_dtype(cells) != "string":
        return False
    cells = cells[cells != ""].astype(str)
    has_words = cells.str.contains(r"\S[\s,;]+\S") & ~cells.str.contains("|", regex=False)
    return 2 * has_words.sum() > len(cells)


def with_dates_typed(column: pd.Series) -> pd.Series:
    """The column, with a date type if it holds Python's dates, as a database gives them."""
    is_dates = column.dtype == object and pd.api.types.infer_dtype(column) in ("date", "datetime")
    return pd.to_datetime(column, utc=True) if is_dates else column


def floats(column: pd.Series) -> np.ndarray:
    """(rows,) the numbers, with dates as seconds, and NaN where one is missing."""
    try:
        numbers = pd.to_numeric(column.dt.as_unit("s") if column.dtype.kind in "mM" else column)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The feature {column.name!r} must hold numbers ({error}).") from error
    values = np.where(column.isna(), np.nan, numbers.to_numpy(np.float64, na_value=np.nan))
    return _finite(values, column.name)


def vectors(column: pd.Series) -> np.ndarray:
    """(rows, length) float32, with a row of NaN for a missing or empty cell."""
    cells = column.to_numpy(object)
    rows = [row for row in np.flatnonzero(column.notna()) if np.size(cells[row])]
    lengths = sorted({np.size(cells[row]) for row in rows})
    if len(lengths) > 1:
        raise ValueError(
            f"The feature {column.name!r} has vectors of {lengths[0]} and of {lengths[-1]} "
            "numbers. Give them one length, and None where there is no vector."
        )
    stacked = np.full((len(column), max(lengths, default=0)), np.nan, np.float32)
    try:
        for row in rows:
            stacked[row] = np.ravel(cells[row])
    except (TypeError, ValueError) as error:
        raise ValueError(f"The feature {column.name!r} must hold vectors ({error}).") from error
    return _finite(stacked, column.name)


def tags(column: pd.Series) -> pd.Series:
    """Each value of each row once, indexed by the row's position. "A|B" is two values."""
    values = column.reset_index(drop=True).astype(object).map(_split).explode().dropna()
    pairs = pd.DataFrame({"row": values.index, "tag": pd.factorize(values)[0]})
    return values[~pairs.duplicated().to_numpy()]


def stored_rows(column: pd.Series) -> np.ndarray:
    """The rows at which a sparse column stores a number, ascending."""
    return column.array.sp_index.to_int_index().indices


def sparse_matrix(columns: Sequence[pd.Series]) -> sparse.csc_array:
    """(rows, columns) the numbers of one sparse column or more. A missing number is 0."""
    arrays = [column.array for column in columns]
    values = np.concatenate([array.sp_values for array in arrays], dtype=np.float32)
    rows = np.concatenate([stored_rows(column) for column in columns])
    starts = np.cumsum([0, *(array.npoints for array in arrays)])
    if (infinite := np.isinf(values)).any():
        _finite(values, columns[int(starts.searchsorted(infinite.argmax(), "right")) - 1].name)
    matrix = sparse.csc_array((np.nan_to_num(values), rows, starts), (len(arrays[0]), len(arrays)))
    matrix.eliminate_zeros()
    return matrix


def _finite(values: np.ndarray, name: Hashable) -> np.ndarray:
    if np.isinf(values).any():
        raise ValueError(f"The feature {name!r} has infinite values. Replace them by NaN.")
    return values


def _split(cell: object) -> object:
    if isinstance(cell, frozenset):
        return list(cell)
    is_joined = isinstance(cell, str) and "|" in cell
    return list(filter(None, map(str.strip, str(cell).split("|")))) if is_joined else cell
