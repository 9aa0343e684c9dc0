"""The fields of an `Interactions`, from a table or a matrix."""

import math
from collections.abc import Hashable, Mapping, Sequence
from numbers import Real
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from probrec.data import cleaning, kinds, repeats
from probrec.data.columns import as_frame, find_columns, id_columns
from probrec.data.ids import NAMELESS, Ids, as_catalogue, enumerate_ids, locate, moved
from probrec.ops.settings import checked

Matrix: TypeAlias = ArrayLike | pd.DataFrame | sparse.sparray | sparse.spmatrix

ROW_ORDER = "(row order)"
"""The `source` of times that `ordered=True` made."""

Columns = dict[str, pd.Series]
"""A table's columns by role. Those of the context have the roles "context 0", "context 1", ..."""


class Options(NamedTuple):
    """The keyword arguments of `Interactions.from_frame`, which explains them."""

    context: Sequence[Hashable] | None
    catalogues: Mapping[str, Ids | None]
    kind: kinds.Kind | None
    labels: Mapping[Hashable, float] | None
    unrated: float | str | None
    scale: tuple[float, float] | None
    duplicates: str
    missing: str
    dayfirst: bool | None
    text_ids: bool | str
    ordered: bool


def fields_of_table(
    frame: pd.DataFrame, given: Mapping[str, Hashable], options: Options
) -> dict[str, Any]:
    """The fields of `Interactions.from_frame`'s result. `given` has its five column arguments."""
    checked("duplicates", options.duplicates, Literal["error", "last", "mean", "sum"])
    checked("missing", options.missing, Literal["error", "drop"])
    checked("dayfirst", options.dayfirst, bool | None)
    if options.kind is not None:
        checked("kind", options.kind, kinds.Kind)
    context = _context_names(frame, options.context, given, options.duplicates)
    labels: Mapping[Hashable, float] | None = checked_labels(options.labels)
    source = find_columns(frame.drop(columns=context) if context else frame, given, labels or ())
    check_ordered(options.ordered, given["time"])
    if "time" in source and (options.ordered or _is_empty(frame[source["time"]])):
        del source["time"]
    if "value" not in source and (options.kind == "ratings" or options.unrated is not None):
        raise ValueError(
            'kind="ratings" and unrated= need values, and there is no value column. '
            "Name one with value=."
        )
    columns = {role: frame[name] for role, name in source.items()}
    columns |= {f"context {at}": frame[name] for at, name in enumerate(context)}
    columns |= _id_columns(columns, options)
    if options.ordered:
        columns["time"] = pd.Series(np.arange(len(frame)), frame.index)
        source["time"] = ROW_ORDER
    options = _with_ordered_labels(options._replace(labels=labels), columns.get("value"))
    labels, note = options.labels, frame.attrs.get("probrec") or {}
    is_own = source.get("value") == "value" and columns["value"].dtype.kind == "f"
    if labels and is_own and note.get("labels") == [*labels.values()]:
        options = options._replace(labels=None)  # `to_frame` has applied them already.
    unrated_ids = {}
    if options.unrated is not None:
        is_unrated = _equal_to(columns["value"], options.unrated, options.labels)
        unrated_ids = {side: columns[side][is_unrated] for side in options.catalogues}
        columns = {role: column[~is_unrated] for role, column in columns.items()}
    columns = {role: _converted(column, role, options) for role, column in columns.items()}
    columns = _complete_rows(columns, options.missing)

    fields: dict[str, Any] = {"source": source, "has_values": "value" in source}
    entries = {"value": np.ones(len(columns["user"]), np.float32)}
    for side, ids in options.catalogues.items():
        indexed = _indexed(columns[side], unrated_ids.get(side), ids, side)
        fields[f"{side}s"], entries[f"{side}_index"] = indexed
    for role in columns.keys() & {"value", "weight"}:
        entries[role] = cleaning.compact(columns[role].to_numpy())
    if "time" in columns:
        entries["time"] = columns["time"].to_numpy(copy=True)

    shape, duplicates = (len(fields["users"]), len(fields["items"])), options.duplicates
    kind: kinds.Kind | None = "counts"
    if "value" in source:
        kind = _kind(frame, source["value"], entries["value"], options, shape[0] * shape[1])
        fields["labels"] = labels
    elif duplicates == "error":
        duplicates = "sum"

    if options.context is not None:
        table = {name: columns[f"context {at}"].array for at, name in enumerate(context)}
        fields["context"] = pd.DataFrame(table, pd.RangeIndex(len(entries["value"])), copy=True)
    elif cleaning.has_repeats(keys := repeats.keys_of(entries, shape)):
        if duplicates == "error":
            _refuse_repeats(keys, columns)
        entries = repeats.merge(keys, entries, duplicates, keep_events=kind == "counts")
    scale = checked_scale(options.scale, entries["value"])
    return fields | entries | {"kind": kind, "scale": scale}


def check_ordered(ordered: bool, time: Hashable) -> None:
    """Refuse two sources of time: the order of the rows, and a column that `time` names."""
    if checked("ordered", ordered, bool) and time is not None and time is not False:
        raise ValueError(
            f"ordered=True takes the order of the rows as the time, and time={time!r} names a "
            "column for it. Leave one out."
        )


def text_sides(text_ids: bool | str) -> list[str]:
    """The sides whose ids are to be taken as text."""
    checked("text_ids", text_ids, bool | Literal["user", "item"])
    return [side for side in ("user", "item") if text_ids in (True, side)]


def checked_labels(labels: Mapping[Hashable, float] | None) -> dict[Hashable, float] | None:
    """The labels as a dictionary of finite floats."""
    if labels is None:
        return None
    numbers = dict(labels.items()) if hasattr(labels, "items") else {}
    if not numbers or not all(isinstance(n, Real) and math.isfinite(n) for n in numbers.values()):
        raise ValueError(
            f'labels={labels!r} must give each word a number, as in {{"view": 1, "buy": 5}}.'
        )
    return {label: float(number) for label, number in numbers.items()}


def checked_scale(
    scale: tuple[float, float] | None, value: np.ndarray
) -> tuple[float, float] | None:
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


def _is_empty(column: pd.Series) -> bool:
    return bool(len(column) and column.iloc[:1].isna().all() and column.isna().all())


def _id_columns(columns: Columns, options: Options) -> Columns:
    """The ids of both sides. Those of a matrix, and those asked for as text, stay as they are."""
    if "item" not in columns:
        raise ValueError("item=False leaves nothing to recommend. Name the column of items.")
    ids = {"user": pd.Series(NAMELESS, columns["item"].index)} if "user" not in columns else {}
    as_text = text_sides(options.text_ids)
    for side in (side for side in ("user", "item") if side in columns):
        column, catalogue = columns[side], options.catalogues[side]
        if side in as_text:
            ids[side] = column.astype("string")
        elif catalogue is None or getattr(column.dtype, "categories", None) is not catalogue:
            cleaning.refuse_several_ids(column, side)
            ids[side] = cleaning.without_placeholders(column)
    return ids


def _with_ordered_labels(options: Options, value: pd.Series | None) -> Options:
    """The words of an ordered Categorical are the ratings 1, 2, 3, ..., unless they have labels."""
    if value is None or options.labels or not getattr(value.dtype, "ordered", False):
        return options
    words = [word for word in value.cat.categories if word != options.unrated]
    texts = pd.Series([str(word).lower() for word in words], dtype=object)
    if (pd.to_numeric(texts, errors="coerce").notna() | texts.isin(cleaning.BOOLEANS)).all():
        return options  # They are numbers already.
    options = options._replace(labels={word: float(n) for n, word in enumerate(words, 1)})
    if options.kind == "counts" or options.duplicates == "sum" or len(words) < 2:
        return options
    return options._replace(kind="ratings", scale=options.scale or (1, len(words)))


def _equal_to(
    column: pd.Series, code: float | str, labels: Mapping[Hashable, float] | None
) -> np.ndarray:
    """(rows,) which values are a code: a text, or a number however it is written."""
    if not pd.api.types.is_scalar(code):
        raise ValueError(f"unrated={code!r} must be one number or text, such as -1.")
    if pd.isna(code):
        return column.isna().to_numpy()
    if isinstance(code, str) or labels:
        return column.isin([code, str(code)]).to_numpy()
    return cleaning.as_numbers(column, "value").to_numpy() == code


def _converted(column: pd.Series, role: str, options: Options) -> pd.Series:
    """The column with the type of its role."""
    if role == "value" and options.labels:
        return cleaning.as_labelled(column, options.labels)
    if role in ("value", "weight"):
        return cleaning.as_numbers(column, role)
    if role == "time":
        return cleaning.as_times(column, options.dayfirst)
    return column if role in ("user", "item") else cleaning.as_context(column)


def _complete_rows(columns: Columns, missing: str) -> Columns:
    """The rows that have a cell in every column. Negative weights are refused."""
    blanks = {role: bad for role, c in columns.items() if (bad := cleaning.absent(c)).any()}
    if blanks and missing == "error":
        role, bad = next(iter(blanks.items()))
        what, other_remedy = f"infinite {role}", ""
        if role in ("user", "item"):
            what = f"empty {role} id"
            other_remedy = f', or text_ids="{role}" if words such as NA are real ids'
        elif role in ("time", "weight"):
            other_remedy = f", or {role}=False to ignore the column"
        elif role != "value":
            what = "empty context"
        raise ValueError(
            f"{bad.sum():,} row(s) have a missing or {what} in column {columns[role].name!r}; the "
            f'first is {cleaning.place(columns[role], bad)}. Pass missing="drop" to leave such '
            f"rows out{other_remedy}."
        )
    if blanks:
        complete = ~np.logical_or.reduce(list(blanks.values()))
        columns = {role: column[complete] for role, column in columns.items()}
    if "weight" in columns and (negative := columns["weight"].to_numpy() < 0).any():
        raise ValueError(
            f"{negative.sum():,} weight(s) are negative; the first is "
            f"{cleaning.place(columns['weight'], negative)}. Weights must be zero or more."
        )
    return columns


def table_of_matrix(
    m: Matrix, users: Ids | None, items: Ids | None
) -> tuple[pd.DataFrame, pd.Index, pd.Index]:
    """A row for each stored cell, and the catalogues."""
    ids = {"user": users, "item": items}
    if isinstance(m, pd.DataFrame) or hasattr(m, "to_pandas"):
        m = frame = as_frame(m)
        if strays := id_columns(frame, "user"):
            raise ValueError(
                f"The column {strays[0]!r} would be taken for an item. Use "
                f"set_index({strays[0]!r}), or from_frame if each row is one rating."
            )
        ids["user"] = frame.index if users is None else users
        ids["item"] = frame.columns if items is None else items
    if np.ndim(m) != 2:
        raise ValueError(f"Expected a users-by-items matrix, not shape {np.shape(m)}.")
    rows, columns, values = _stored_cells(m)
    catalogues = []
    for (side, given), size in zip(ids.items(), np.shape(m), strict=True):
        catalogues.append(as_catalogue(np.arange(size) if given is None else given, side))
        if (count := len(catalogues[-1])) != size:
            raise ValueError(f"{side}s= has {count} ids, but the matrix has {size} {side}s.")
    users, items = catalogues
    coded = pd.Categorical.from_codes
    cells = {"user": coded(rows, users), "item": coded(columns, items), "value": values}
    return pd.DataFrame(cells, copy=False).rename_axis("entry"), users, items


def _kind(
    frame: pd.DataFrame, name: Hashable, value: np.ndarray, options: Options, cells: int
) -> kinds.Kind | None:
    """The kind as given, else by the column's name, by another argument, or by the values."""
    distinct, frequency = kinds.tally(value)
    if options.kind is None and not options.labels and distinct.tolist() == [1]:
        return "counts"  # Files of picks often have a "rating" of 1 in every row.
    kind = options.kind or kinds.kind_named(name)
    if kind is None and options.scale is not None:
        kind = "ratings"
    if kind is None and options.duplicates == "sum":
        kind = "counts"
    # `to_frame` notes the kind. pandas keeps that note even when the values are replaced.
    note = frame.attrs.get("probrec")
    if kind is None and note and math.isclose(note["total"], value.sum(dtype=float)):
        kind = note["kind"]
    if options.scale is None and not options.labels:
        kinds.refuse_lone_code(distinct, frequency, kind)
    return kind or kinds.kind_of(distinct, frequency, is_full=len(value) == cells)


def _context_names(
    frame: pd.DataFrame,
    context: Sequence[Hashable] | None,
    given: Mapping[str, Hashable],
    duplicates: str,
) -> list[Hashable]:
    """The distinct names in `context=`, each that of one column with no other role."""
    if context is None:
        return []
    names = list(dict.fromkeys(context if pd.api.types.is_list_like(context) else [context]))
    if duplicates != "error":
        raise ValueError("With context=, every row stays an entry. Leave duplicates= out.")
    for name in names:
        if list(frame.columns).count(name) != 1:
            raise ValueError(
                f"context= names {name!r}, which is not exactly one of the columns "
                f"{list(frame.columns)}."
            )
        if name in given or any(name == other for other in given.values() if other is not False):
            raise ValueError(
                f"The column {name!r} has a role of its own. Leave it out of context=, or give "
                "a copy of it another name."
            )
    return names


def _indexed(
    column: pd.Series, skipped: pd.Series | None, given: Ids | None, side: str
) -> tuple[pd.Index, np.ndarray]:
    """A catalogue, with the ids of `skipped` rows unless it is given, and positions in it."""
    if given is None:
        ids = column if skipped is None else pd.concat([column, skipped[~cleaning.absent(skipped)]])
        seen, index = enumerate_ids(ids, side)
        return seen, index[: len(column)]
    if getattr(column.dtype, "categories", None) is given:  # As a matrix's are.
        return as_catalogue(given, side), column.array.codes.astype(np.int32)
    seen, index = enumerate_ids(column, side)
    catalogue = as_catalogue(given, side)
    return catalogue, moved(index, locate(catalogue, seen, side), seen, side)


def _refuse_repeats(keys: np.ndarray, columns: Mapping[str, pd.Series]) -> None:
    rows = np.flatnonzero(pd.Index(keys).duplicated())
    user, item = (columns[side].iloc[rows[:1]].tolist()[0] for side in ("user", "item"))
    raise ValueError(
        f"{len(rows):,} row(s) duplicate the user and item of an earlier row; the first is user "
        f'{user!r}, item {item!r}. Choose what to keep with duplicates="last", "mean" or "sum", '
        "or keep every row with context=[]."
    )


def _stored_cells(m: Matrix) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row, column and value of each stored element, or of each that is not NaN or masked."""
    if isinstance(m, sparse.sparray | sparse.spmatrix):
        stored = m.tocoo(copy=False)
        return stored.row, stored.col, stored.data
    try:
        if isinstance(m, pd.DataFrame):
            m = m.astype("Float64").to_numpy(np.float64, na_value=np.nan)
        dense = np.asarray(np.ma.asarray(m, dtype=np.float64).filled(np.nan))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"A matrix must hold only numbers and NaN ({error}). Keep the ids in a frame's index, "
            "or use from_frame for a table with a row for each rating."
        ) from error
    rows, columns = np.nonzero(~np.isnan(dense))
    return rows, columns, dense[rows, columns]
