"""`Interactions` as a JSON header and plain arrays, for storage without pickle.

The header is

    {"has_values": bool, "scale": [low, high] or null, "kind": "ratings", "counts" or null,
     "source": {role: value}, "labels": [[value, number], ...] or null,
     "part": PART or null, "users": COLUMN, "items": COLUMN,
     "user_features": FRAME or null, and likewise "item_features", "context" and "event_log"}

The arrays `user_index`, `item_index` and `value` are the fields of those names, as
are `time`, `weight` and `shown` when present. A header may lack "source", "labels", "context"
and "event_log". If it lacks "kind", values that trail off as counts do are counts, else ratings.

A PART is {"by": text, "test": size, "validation": size, "users": share, "holds": [name, ...],
"parent": PART or null}, and may be left out. A cut at given moments adds "at": [text, ...].

A FRAME is {"labels": COLUMN, "columns": [COLUMN, ...], "sparse": [SPARSE, ...]}; features are
indexed by the catalogue, and other frames by row number. "sparse" may be left out. A SPARSE holds
the sparse columns of one type, which "columns" lacks, as a matrix compressed by column:

    {"places": name, "starts": name, "rows": name, "values": name, "fill": 0, false or NaN}

A COLUMN names its array and says how to read it:

    {"array": name}                  The array as it is: numbers, booleans or naive dates.
    {"array": name, "categories": COLUMN, "ordered": bool}
                                     Positions in the categories, -1 for missing.
    {"array": name, "filled": name, "cells": "array" or "list"}
                                     A row of floats for each cell that the mask "filled" marks.
    {"array": name, "dtype": str}    The UTF-8 bytes of a JSON list, to be given that pandas type.

In such a list, text, numbers, booleans and null stand for themselves (Python's spelling of NaN
and Infinity included). Any other value is a pair [tag, content]:

    "na", "nat"                      null
    "uuid", "decimal", "bytes"       text; bytes are hexadecimal
    "date", "time", "datetime",      ISO 8601 text
    "timestamp", "timedelta"
    "tuple", "list", "set",          a list of values
    "frozenset", "array"
    "dict"                           a list of (key, value) tuples
    "interval"                       [left, right, closed]
    "period"                         [ordinal, frequency]
"""

import json
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from itertools import pairwise
from operator import attrgetter
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd

from probrec.data import feature_frames, kinds
from probrec.data.feature_columns import is_sparse, stored_rows
from probrec.data.interactions import ENTRY_FIELDS, Interactions
from probrec.data.part import Part

_FRAMES = ("user_features", "item_features", "context", "event_log")
_ARRAYS = tuple(name for name in ENTRY_FIELDS if name not in _FRAMES)

# Tag: (type, to text, from text). A subclass stands before its base.
_AS_TEXT: dict[str, tuple[type, Callable[[Any], str], Callable[[str], object]]] = {
    "uuid": (UUID, str, UUID),
    "decimal": (Decimal, str, Decimal),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "timestamp": (pd.Timestamp, pd.Timestamp.isoformat, pd.Timestamp),
    "datetime": (datetime, datetime.isoformat, datetime.fromisoformat),
    "date": (date, date.isoformat, date.fromisoformat),
    "time": (time, time.isoformat, time.fromisoformat),
    "timedelta": (timedelta, lambda span: pd.Timedelta(span).isoformat(), pd.Timedelta),
}
# Tag: (type, to a list of values, from such a list).
_AS_LIST: dict[str, tuple[type, Callable[[Any], Iterable[object]], Callable[[Any], object]]] = {
    "tuple": (tuple, list, tuple),
    "list": (list, list, list),
    "set": (set, partial(sorted, key=repr), set),
    "frozenset": (frozenset, partial(sorted, key=repr), frozenset),
    "array": (np.ndarray, list, np.array),
    "dict": (dict, dict.items, dict),
    "interval": (pd.Interval, attrgetter("left", "right", "closed"), lambda v: pd.Interval(*v)),
    "period": (
        pd.Period,
        attrgetter("ordinal", "freqstr"),
        lambda v: pd.Period(ordinal=v[0], freq=v[1]),
    ),
}
_MISSING = {"na": pd.NA, "nat": pd.NaT}


def to_arrays(data: Interactions) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header and the arrays from which `from_arrays` rebuilds `data` exactly."""
    arrays = {name: getattr(data, name) for name in _ARRAYS if getattr(data, name) is not None}
    header: dict[str, Any] = {
        "has_values": bool(data.has_values),
        "scale": data.scale and list(data.scale),
        "kind": data.kind,
        "part": data.part and data.part.to_json(),
        "source": {role: _tagged(name) for role, name in data.source.items()},
        "labels": data.labels and [[_tagged(word), n] for word, n in data.labels.items()],
    }
    for side in ("user", "item"):
        header[f"{side}s"] = _store(getattr(data, f"{side}s"), f"{side}s", arrays)
    for name in _FRAMES:
        frame = getattr(data, name)
        header[name] = None if frame is None else store_frame(frame, name, arrays)
    return header, arrays


def from_arrays(header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Interactions:
    """The inverse of `to_arrays`."""
    arrays = dict(arrays)
    fields: dict[str, Any] = {name: arrays[name] for name in _ARRAYS if name in arrays}
    for side in ("user", "item"):
        fields[f"{side}s"] = _restore(header[f"{side}s"], arrays)
    indexes = {"user_features": fields["users"], "item_features": fields["items"]}
    indexes["context"] = pd.RangeIndex(len(fields["value"]))
    for name in _FRAMES:
        if (stored := header.get(name)) is not None:
            fields[name] = _restore_frame(stored, indexes.get(name), arrays)
    fields["source"] = {role: _untagged(name) for role, name in header.get("source", {}).items()}
    if labels := header.get("labels"):
        fields["labels"] = {_untagged(word): float(number) for word, number in labels}
    fields["kind"] = header["kind"] if "kind" in header else _kind(header, fields["value"])
    fields["part"] = header.get("part") and Part.from_json(header["part"])
    scale = header["scale"] and tuple(header["scale"])
    return Interactions(**fields, has_values=header["has_values"], scale=scale)


def _kind(header: Mapping[str, Any], value: np.ndarray) -> kinds.Kind:
    """The kind that data was fitted as, if it was saved without one."""
    if not header["has_values"] or (value == 1).all():
        return "counts"
    return (
        "counts" if not header["scale"] and kinds.has_long_tail(*kinds.tally(value)) else "ratings"
    )


def store_frame(frame: pd.DataFrame, name: str, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    """Add a frame's arrays to `arrays`, and return its FRAME record."""
    labels = _store(frame.columns.to_flat_index(), f"{name}.labels", arrays)
    record: dict[str, Any] = {"labels": labels, "columns": []}
    by_type: dict[pd.SparseDtype, dict[int, pd.Series]] = {}
    for at, (_, column) in enumerate(frame.items()):
        if is_sparse(column.dtype):
            by_type.setdefault(column.dtype, {})[at] = column
        else:
            record["columns"].append(_store(column, f"{name}.{at}", arrays))
    for number, (dtype, columns) in enumerate(by_type.items()):
        rows = [stored_rows(column) for column in columns.values()]
        parts = {
            "places": np.array(list(columns)),
            "starts": np.cumsum([0, *map(len, rows)]),
            "rows": np.concatenate(rows),
            "values": np.concatenate([column.array.sp_values for column in columns.values()]),
        }
        names = {part: f"{name}.sparse.{number}.{part}" for part in parts}
        arrays |= {names[part]: array for part, array in parts.items()}
        record.setdefault("sparse", []).append(names | {"fill": _tagged(dtype.fill_value)})
    return record


def _restore_frame(
    record: Mapping[str, Any], index: pd.Index | None, arrays: dict[str, np.ndarray]
) -> pd.DataFrame:
    labels = _restore(record["labels"], arrays)
    dense = [_restore(column, arrays) for column in record["columns"]]
    index = pd.RangeIndex(len(dense[0])) if index is None else index
    numbers, columns = range(len(index)), {}
    for group in record.get("sparse", ()):
        places, starts, rows, values = (
            arrays.pop(group[part]) for part in ("places", "starts", "rows", "values")
        )
        dtype = pd.SparseDtype(values.dtype, _untagged(group["fill"]))
        for at, (start, end) in zip(places.tolist(), pairwise(starts), strict=True):
            stored = values[start:end], rows[start:end]
            columns[at] = feature_frames.sparse_array(*stored, len(index), dtype)
    others = [at for at in range(len(labels)) if at not in columns]
    columns |= {at: pd.Series(c, numbers, c.dtype) for at, c in zip(others, dense, strict=True)}
    frame = pd.DataFrame(dict(sorted(columns.items())), numbers)
    frame.index, frame.columns = index, labels
    return frame


def _store_vectors(
    column: pd.Series, name: str, arrays: dict[str, np.ndarray]
) -> dict[str, Any] | None:
    """As `_store`, if every cell is missing or has floats of one length and type; else None."""
    filled = column.notna().to_numpy()
    cells = column[filled].tolist()
    if (types := set(map(type, cells))) not in ({list}, {np.ndarray}):
        return None
    if types == {list} and any(set(map(type, cell)) - {float} for cell in cells):
        return None
    vectors = [*map(np.asarray, cells)]
    if len({(v.shape, v.dtype) for v in vectors}) > 1 or vectors[0].dtype.kind != "f":
        return None
    arrays |= {name: np.stack(vectors), f"{name}.filled": filled}
    form = "list" if types == {list} else "array"
    return {"array": name, "filled": f"{name}.filled", "cells": form}


def _store(
    column: pd.Index | pd.Series, name: str, arrays: dict[str, np.ndarray]
) -> dict[str, Any]:
    """Add a column's array to `arrays`, and return its COLUMN record."""
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        arrays[name] = column.array.codes
        categories = _store(dtype.categories, f"{name}.categories", arrays)
        return {"array": name, "categories": categories, "ordered": bool(dtype.ordered)}
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        arrays[name] = column.to_numpy()
        return {"array": name}
    if isinstance(column, pd.Series) and (record := _store_vectors(column, name, arrays)):
        return record
    try:
        pd.api.types.pandas_dtype(str(dtype))
    except (TypeError, NotImplementedError):  # Some types, such as Arrow's lists, have no name.
        dtype = np.dtype(object)
    try:
        text = json.dumps([_tagged(value) for value in column.tolist()])
    except TypeError as error:
        label = name if column.name is None else f"column {column.name!r}"
        raise ValueError(
            f"Cannot store the {label}: {error}. Convert to text or numbers first."
        ) from error
    arrays[name] = np.frombuffer(text.encode(), np.uint8)
    return {"array": name, "dtype": str(dtype)}


def _restore(column: Mapping[str, Any], arrays: dict[str, np.ndarray]) -> pd.Index:
    array = arrays.pop(column["array"])  # So a header cannot make many columns of one array.
    if "categories" in column:
        categories = _restore(column["categories"], arrays)
        return pd.Index(pd.Categorical.from_codes(array, categories, ordered=column["ordered"]))
    if "filled" in column:
        filled = arrays.pop(column["filled"])
        cells, vectors = (
            np.full(len(filled), None),
            array.tolist() if column["cells"] == "list" else array,
        )
        cells[filled] = np.fromiter(vectors, object, len(array))
        return pd.Index(cells, dtype=object, tupleize_cols=False)
    if "dtype" not in column:
        return pd.Index(array)
    values = np.fromiter(map(_untagged, json.loads(array.tobytes())), dtype=object)
    return pd.Index(values, dtype=column["dtype"], tupleize_cols=False)


def _tagged(value: object) -> object:
    """A value in the JSON form that the module's docstring describes."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = pd.Index([value])[0]
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    for tag, missing in _MISSING.items():
        if value is missing:
            return [tag, None]
    for tag, (cls, to_list, _) in _AS_LIST.items():
        if isinstance(value, cls):
            return [tag, [_tagged(element) for element in to_list(value)]]
    for tag, (cls, to_text, _) in _AS_TEXT.items():
        if isinstance(value, cls):
            return [tag, to_text(value)]
    raise TypeError(f"{value!r} is of type {type(value).__name__}")


def _untagged(value: object) -> object:
    """The inverse of `_tagged`."""
    if not isinstance(value, list):
        return value
    tag, content = value
    if tag in _AS_LIST:
        return _AS_LIST[tag][2]([_untagged(element) for element in content])
    return _MISSING[tag] if tag in _MISSING else _AS_TEXT[tag][2](content)
