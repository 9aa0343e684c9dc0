"""`read`: a ratings file in any ordinary form, as `Interactions`."""

import gzip
import lzma
import os
import zlib
from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from probrec.data.cleaning import check_choice
from probrec.data.columns import candidates, find_columns
from probrec.data.delimited import Layout, find_layout, open_text, read_cells
from probrec.data.interactions import Interactions

_OTHER_FORMATS = {"xls", "xlsx", "ods", "json", "jsonl", "zip", "npz", "npy", "mtx"}
_BLANKS = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "\\N"]
_NUMBERS = {
    ".": r"[-+]?((\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?|\.\d+)([eE][-+]?\d+)?",
    ",": r"[-+]?((\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?|,\d+)([eE][-+]?\d+)?",
}
_TIME = r"\d{9,}([.,]\d*)?|\d[.,]\d+[eE]\+?(0?[89]|1\d)|\d+[-/.]\w+[-/.]\d+([ T].*)?"


def read(
    path: str | os.PathLike[str],
    user: Hashable = None,
    item: Hashable = None,
    value: Hashable = None,
    time: Hashable = None,
    weight: Hashable = None,
    *,
    encoding: str = "utf-8-sig",
    sep: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    text_ids: bool | str = False,
    **options: Any,
) -> Interactions:
    """Read delimited text (plain, .gz, .bz2 or .xz) or Parquet.

    The separator, titles above the table, the header and the decimal mark are told from the
    file; where that would be a guess, the error names the argument that settles it. Ids are
    integers when every id of the column is written as one, and text otherwise. Dates become
    epoch seconds.

    Args:
        user, item, value, time, weight: a column's name or its position from 0; False if there
            is none. By default found by name or, with no header, in that order.
        encoding: the text encoding.
        sep: the separator; " " stands for any run of spaces and tabs.
        header: whether the table's first row names its columns.
        decimal: the decimal mark, "." or ",".
        text_ids: "user", "item" or True (both): keep those ids as text even if all are integers.
        options: `users`, `items`, `scale`, `duplicates` and `missing`, as in `from_frame`.
    """
    path = Path(path).expanduser()
    given = {"user": user, "item": item, "value": value, "time": time, "weight": weight}
    if decimal is not None:
        check_choice("decimal", decimal, (".", ","))
    if not isinstance(text_ids, bool):
        check_choice("text_ids", text_ids, ("user", "item"))
    as_text = [kind for kind in ("user", "item") if text_ids in (True, kind)]
    try:
        if path.is_dir() or set(path.name.lower().split(".")[1:][-2:]) & _OTHER_FORMATS:
            raise ValueError(
                "Expected one file of delimited text or Parquet. Unpack it or save it as CSV, or "
                "load it with pandas and use Interactions.from_frame."
            )
        if path.suffix.lower() in (".parquet", ".pq"):
            frame, names = _read_parquet(path, given, as_text)
        else:
            frame, names = _read_text(path, given, as_text, encoding, sep, header, decimal)
        data = Interactions.from_frame(
            frame, *(names.get(role, False) for role in given), **options
        )
        if not len(data):
            raise ValueError("The file has no rows of data.")
    except UnicodeError as error:
        raise ValueError(
            f"{path.name} is not {encoding.removesuffix('-sig')} text ({error}). Name its "
            'encoding, such as encoding="cp1252" or encoding="utf-16".'
        ) from error
    except (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error) as error:
        raise ValueError(
            f"{path.name} is damaged or cut short ({error}). Copy it again."
        ) from error
    except ValueError as error:
        raise ValueError(f"{path.name}: {error}") from error
    return data if data.time is None else replace(data, time=_epoch_seconds(data.time))


def _read_parquet(
    path: Path, given: dict[str, Any], as_text: list[str]
) -> tuple[pd.DataFrame, dict[str, Hashable]]:
    frame = pd.read_parquet(path, dtype_backend="numpy_nullable")
    frame = frame.reset_index(drop=not any(frame.index.names))
    names = find_columns(frame, _by_name(given, list(frame.columns)))
    return frame.astype({names[kind]: "string" for kind in as_text}), names


def _read_text(
    path: Path,
    given: dict[str, Any],
    as_text: list[str],
    encoding: str,
    sep: str | None,
    header: bool | None,
    decimal: str | None,
) -> tuple[pd.DataFrame, dict[str, Hashable]]:
    with open_text(path, encoding) as file:
        layout = find_layout(file, sep, header, partial(_names_ids, given))
        labels = _labels(layout)
        sample = pd.DataFrame(layout.sample).reindex(columns=range(layout.width)).fillna("")
        sample = sample.set_axis(labels, axis=1)
        if layout.header is None:
            given = _by_convention(given, sample)
        names = find_columns(sample, _by_name(given, labels))
        file.seek(0)
        cells = read_cells(file, layout, [labels.index(name) for name in names.values()])
    frame = pd.DataFrame(index=cells.index)
    for role, name in names.items():
        text = cells.pop(labels.index(name)).rename(name)
        if role in ("user", "item"):
            frame[name] = _ids(text, as_text=role in as_text)
        else:
            frame[name] = _numbers(text, role, decimal, dots_may_group=layout.separator == ";")
    return frame, names


def _names_ids(given: dict[str, Any], cells: list[str]) -> bool:
    """Whether a row names the user or item column, and at least one more."""
    folded = [cell.casefold() for cell in cells]
    named = [
        role
        for role, name in given.items()
        if (name.casefold() in folded if isinstance(name, str) else candidates(cells, role))
    ]
    return len(named) > 1 and named[0] in ("user", "item")


def _labels(layout: Layout) -> list[Hashable]:
    if layout.header is None:
        return list(range(layout.width))
    return [name or f"Unnamed: {at}" for at, name in enumerate(layout.header)]


def _by_name(given: dict[str, Any], labels: list[Hashable]) -> dict[str, Any]:
    """`given` with positions replaced by the labels of those columns."""
    return {
        role: labels[name] if type(name) is int and 0 <= name < len(labels) else name
        for role, name in given.items()
    }


def _by_convention(given: dict[str, Any], sample: pd.DataFrame) -> dict[str, Any]:
    """The columns of a file with no header: user, item, then a value and a time in either order."""
    if names := [name for name in given.values() if isinstance(name, str)]:
        raise ValueError(
            f"Found no header with the columns {names}; the first row is "
            f"{sample.iloc[0].tolist()}. Check the names, or give positions like user=0, item=1."
        )
    taken = [name for name in given.values() if type(name) is int]
    free = [at for at in sample.columns if at not in taken and sample[at].ne("").any()]
    found = dict(given)
    for kind in ("user", "item"):
        if found[kind] is None and free:
            found[kind] = free.pop(0)
    times = [at for at in free if sample[at].str.fullmatch(_TIME).mean() > 0.5]
    if found["time"] is None and len(times) == 1:
        found["time"] = times[0]
    others = [at for at in free if at not in times]
    if found["value"] is None and free:
        row_numbers = pd.to_numeric(sample[0], errors="coerce").diff().iloc[1:].eq(1).all()
        if len(others) == 2 and not times and not row_numbers:
            last = others.pop()
            found["time"] = last if found["time"] is None else found["time"]
        if len(others) > 1 or len(times) > 1:
            raise ValueError(
                f"Found no header, and cannot tell what the columns of {sample.iloc[0].tolist()} "
                "are. Give their positions from 0, such as user=0, item=1, value=2."
            )
        found["value"] = others[0] if others else False
    return found


def _ids(text: pd.Series, as_text: bool) -> pd.Categorical:
    """Integers if that changes no id, else text. A column of 1.0, 2.0, ... is one of integers."""
    codes, distinct = text.factorize()
    ids = pd.Categorical.from_codes(codes, distinct.astype(str), validate=False)
    if "" in ids.categories:
        ids = ids.remove_categories("")
    labels = ids.categories
    if not as_text and len(labels):
        labels = labels.str.removesuffix(".0") if labels.str.endswith(".0").all() else labels
        if labels.str.fullmatch(r"0|-?[1-9][0-9]{0,19}").all():
            for dtype in (pa.int64(), pa.uint64()):
                if (integers := _cast(labels, dtype)) is not None:
                    return ids.rename_categories(integers)
    return ids


def _numbers(
    text: pd.Series, role: str, decimal: str | None, dots_may_group: bool
) -> np.ndarray | pd.Series:
    """The column as numbers with NaN for blanks; times that are not numbers stay text."""
    if role == "time" and (integers := _cast(text, pa.int64())) is not None:
        return integers
    numbers = None if decimal == "," else _cast(text, pa.float64())
    if numbers is not None and not (dots_may_group and text.str.contains(r"\.\d{3}$").any()):
        return numbers
    text = text.mask(text.isin(_BLANKS))
    misfits = {
        mark: ~text.str.fullmatch(f"(?:{_NUMBERS[mark]})").fillna(True) for mark in decimal or ".,"
    }
    readings = [
        _cast(text.str.replace(".,".strip(mark), "").str.replace(",", "."), pa.float64())
        for mark, bad in misfits.items()
        if not bad.any()
    ]
    if not readings:
        if role == "time":
            return text.astype("string")
        bad = min(misfits.values(), key=np.sum)
        raise ValueError(
            f"{bad.sum():,} {role}(s) in column {text.name!r} are not numbers; the first is "
            f"{text[bad].iloc[0]!r} in row {text[bad].index[0]}. Correct them, or name another "
            f"column with {role}=."
        )
    first, last = np.asarray(readings[0]), np.asarray(readings[-1])
    differing = text[(first != last) & ~np.isnan(first)]
    if len(differing) and (dots_may_group or "," in differing.iloc[0]):
        raise ValueError(
            f"The {role} {differing.iloc[0]!r} in row {differing.index[0]} may have a decimal mark "
            'or a thousands mark. Say which the decimal mark is with decimal="." or decimal=",".'
        )
    return first


def _cast(text: pd.Series | pd.Index, dtype: pa.DataType) -> np.ndarray | None:
    """The text as numbers of one type, or None if some of it is not."""
    try:
        pc.cast(pa.array(text[:100]), dtype)  # Fail early: Arrow tries every cell before raising.
        return np.asarray(pc.cast(pa.array(text), dtype).to_numpy(zero_copy_only=False))
    except pa.ArrowInvalid:
        return None


def _epoch_seconds(time: np.ndarray) -> np.ndarray:
    if time.dtype.kind == "M":
        time = (time - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    whole = time.dtype.kind == "f" and (time == np.rint(time)).all() and np.abs(time).max() < 2**53
    return time.astype(np.int64) if whole else time
