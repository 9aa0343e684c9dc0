"""Frames of side features, moved between catalogues without making their sparse columns dense.

pandas passes over every row of every sparse column to select rows. Here the cost follows the
stored numbers. A sparse column has no missing cells of its own: a row that it lacks is left out.
"""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
from pandas.arrays import SparseArray

from probrec.data.columns import Table, as_frame, id_columns, plain
from probrec.data.feature_columns import is_sparse, sparse_matrix, stored_rows
from probrec.data.ids import as_catalogue


def indexed_by_id(table: Table, side: str, id_name: Hashable) -> pd.DataFrame:
    """A user's table of features. `id_name` is that of the side's column among the entries."""
    if not (isinstance(table, pd.DataFrame) or hasattr(table, "to_pandas")):
        raise ValueError(
            f"{side}s= must be a frame of features, not {type(table).__name__}. For a matrix, use "
            "pd.DataFrame(matrix, index=ids) or pd.DataFrame.sparse.from_spmatrix(matrix, ids)."
        )
    frame = as_frame(table)
    if frame.columns.has_duplicates:
        raise ValueError("Two feature columns have the same name. Rename or drop one.")
    is_numbered = isinstance(frame.index, pd.RangeIndex) and not frame.index.name
    own = [name for name in frame.columns if plain(name) == plain(id_name)]
    strays = (own if is_numbered and not frame.index.start else []) or id_columns(frame, side)
    if frame is not table:  # It had no index.
        if len(strays) != 1:
            raise ValueError(
                f"Cannot tell which column of the {side} features holds the ids. Name it {side!r}."
            )
        frame = frame.set_index(strays[0])
    elif strays:
        raise ValueError(
            f"The {side} features have a column {strays[0]!r} but are indexed by row "
            f"number. Use set_index({strays[0]!r}), or rename_axis({side!r}) if the row "
            "numbers are the ids."
        )
    return frame.set_axis(as_catalogue(frame.index, side))


def has_features(frame: pd.DataFrame) -> np.ndarray:
    """(rows,) whether a row has a cell that is not missing or, in a sparse column, not 0."""
    dense, sparse = divided(frame)
    return dense.notna().any(axis=1).to_numpy() | _has_numbers(sparse, len(frame))


def aligned(frame: pd.DataFrame | None, catalogue: pd.Index) -> pd.DataFrame | None:
    """The features with a row for each id of the catalogue, missing where there was none."""
    if frame is None or frame.index is catalogue:
        return frame
    return rows_of(frame, _rows(frame, catalogue)).set_axis(catalogue)


def rows_of(frame: pd.DataFrame, rows: np.ndarray) -> pd.DataFrame:
    """The frame's `rows`, numbered from 0. They are distinct, but for -1, which gives a blank."""
    if np.array_equal(rows, np.arange(len(frame))):
        return frame.reset_index(drop=True)
    dense, sparse = divided(frame)
    places = _places(rows, len(frame))
    moved = {name: _moved([(column, places)], len(rows)) for name, column in sparse.items()}
    return assembled(_dense_rows(dense, rows), moved, frame.columns)


def updated(
    old: pd.DataFrame | None, new: pd.DataFrame | None, catalogue: pd.Index
) -> pd.DataFrame | None:
    """The features of both on the catalogue. Where both have a value, it is that of `new`.

    A column keeps the type that it has in `old`. A row with any number in the sparse columns of
    `new` replaces the old row in all of those, as a new text replaces all the words of the old.
    """
    if old is None or new is None or old is new:
        return aligned(new if old is None else old, catalogue)
    (old_dense, old_sparse), (new_dense, new_sparse) = divided(old), divided(new)
    old_rows, new_rows = _rows(old, catalogue), _rows(new, catalogue)

    in_sparse = new_dense.columns.isin(list(old_sparse))
    new_sparse |= {name: _as_sparse(cells) for name, cells in new_dense.loc[:, in_sparse].items()}
    is_replaced = _has_numbers(new_sparse, len(new))
    columns = dict(new_dense.loc[:, ~in_sparse].items())
    for name in old_dense.columns.intersection(list(new_sparse)):
        columns[name] = new_sparse.pop(name).sparse.to_dense().where(is_replaced)
    new_dense = pd.DataFrame({name: c.array for name, c in columns.items()}, range(len(new)))
    dense = _overlaid(_dense_rows(old_dense, old_rows), _dense_rows(new_dense, new_rows))

    every_old, fresh = _places(old_rows, len(old)), _places(new_rows, len(new))
    kept = np.where(np.isin(every_old, fresh[is_replaced]), -1, every_old)
    sparse = {}
    for name in old_sparse | new_sparse:
        parts = [(new_sparse[name], np.where(is_replaced, fresh, -1))] if name in new_sparse else []
        if name in old_sparse:
            parts.insert(0, (old_sparse[name], kept if parts else every_old))
        sparse[name] = _moved(parts, len(catalogue))
    names = old.columns.append(new.columns[~new.columns.isin(old.columns)])
    return assembled(dense, sparse, names).set_axis(catalogue)


def stacked(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    """The rows of `first` and then those of `second`, in the columns of `first`."""
    rows = pd.RangeIndex(len(first) + len(second))
    second = second.loc[:, second.columns.isin(first.columns)].set_axis(rows[len(first) :])
    return updated(first.set_axis(rows[: len(first)]), second, rows)


def divided(frame: pd.DataFrame) -> tuple[pd.DataFrame, dict[Hashable, pd.Series]]:
    """The columns that are not sparse, and by name those that are."""
    are_sparse = np.array([is_sparse(dtype) for dtype in frame.dtypes], bool)
    if not are_sparse.any():
        return frame, {}
    sparse = {name: c for (name, c), flag in zip(frame.items(), are_sparse, strict=True) if flag}
    return frame.loc[:, ~are_sparse], sparse


def assembled(
    dense: pd.DataFrame, sparse: dict[Hashable, SparseArray], names: pd.Index
) -> pd.DataFrame:
    """The inverse of `divided`, with the columns in the order of `names`."""
    columns = {at: sparse[name] if name in sparse else dense[name] for at, name in enumerate(names)}
    frame = pd.DataFrame(columns, dense.index, copy=not sparse)
    frame.columns = names
    return frame


def sparse_array(
    values: np.ndarray, rows: np.ndarray, length: int, dtype: pd.SparseDtype
) -> SparseArray:
    """The column that has `values` at the ascending `rows`."""
    if hasattr(SparseArray, "from_indices"):  # From pandas 3.1.
        return SparseArray.from_indices(
            values, indices=rows, length=length, fill_value=dtype.fill_value
        )
    return SparseArray(values, type(SparseArray([0]).sp_index)(length, rows), dtype=dtype)


def _rows(frame: pd.DataFrame, catalogue: pd.Index) -> np.ndarray:
    return frame.index.astype(object).get_indexer(catalogue.astype(object))


def _places(rows: np.ndarray, size: int) -> np.ndarray:
    """(size,) where each row stands among `rows`, or -1."""
    places = np.full(size, -1)
    places[rows[rows >= 0]] = np.flatnonzero(rows >= 0)
    return places


def _dense_rows(dense: pd.DataFrame, rows: np.ndarray) -> pd.DataFrame:
    if (rows < 0).any():
        dense = dense.astype(dict.fromkeys(dense.select_dtypes(bool).columns, "boolean"))
    return dense.reset_index(drop=True).reindex(rows).reset_index(drop=True)


def _moved(parts: Sequence[tuple[pd.Series, np.ndarray]], length: int) -> SparseArray:
    """One sparse column from some, each with the new place of each of its rows, or -1 for none."""
    rows = np.concatenate([places[stored_rows(column)] for column, places in parts])
    values = np.concatenate([column.array.sp_values for column, _ in parts])
    order = rows.argsort()[np.count_nonzero(rows < 0) :]
    dtype = parts[0][0].dtype
    if values.dtype != dtype.subtype:
        dtype = pd.SparseDtype(values.dtype, 0)
    return sparse_array(values[order], rows[order], length, dtype)


def _has_numbers(sparse: dict[Hashable, pd.Series], length: int) -> np.ndarray:
    rows = sparse_matrix(list(sparse.values())).indices if sparse else np.zeros(0, int)
    return np.bincount(rows, minlength=length) > 0


def _as_sparse(column: pd.Series) -> pd.Series:
    try:
        values = column.to_numpy()
        if values.dtype.kind not in "biu":
            values = np.nan_to_num(column.to_numpy(float, na_value=0), posinf=np.inf, neginf=np.inf)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The feature {column.name!r} must hold numbers ({error}).") from error
    dtype = pd.SparseDtype(values.dtype, values.dtype.type(0).item())
    rows = np.flatnonzero(values)
    return pd.Series(sparse_array(values[rows], rows, len(values), dtype), name=column.name)


def _overlaid(old: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    """Two frames with the same rows as one. A cell of `new` wins unless it is missing."""
    columns = dict(old.items())
    for name, cells in new.items():
        if name not in columns or columns[name].isna().all():
            columns[name] = cells
        elif (is_given := cells.notna().to_numpy()).any():
            both = pd.concat(_of_one_type(columns[name], cells), ignore_index=True)
            taken = both.take(np.arange(len(old)) + len(old) * is_given)
            columns[name] = taken.reset_index(drop=True)
    return pd.DataFrame(columns, old.index)


def _of_one_type(old: pd.Series, new: pd.Series) -> list[pd.Series]:
    """Both columns in the type of `old`, since a column's type decides how it is encoded."""
    if isinstance(old.dtype, pd.CategoricalDtype):
        values = pd.Index(new.dropna().astype(object).unique())
        old = old.cat.add_categories(values[~values.isin(old.cat.categories)])
        return [old, new.astype(object).astype(old.dtype)]
    try:
        if old.dtype.kind == "b":
            return [old.astype("boolean"), new.astype("boolean")]
        if old.dtype.kind in "iuf":
            return [old, pd.to_numeric(new.astype(object) if new.dtype.kind in "OMm" else new)]
        if old.dtype.kind == "M" and not pd.api.types.is_numeric_dtype(new):
            return [old, pd.to_datetime(new, utc=True).dt.tz_convert(old.dt.tz)]
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The feature {old.name!r} has the type {old.dtype}, and its new values do not suit "
            f"that ({error}). Convert them."
        ) from error
    return [old, new.astype(object) if isinstance(new.dtype, pd.CategoricalDtype) else new]
