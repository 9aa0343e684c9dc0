"""Delimited text as a frame of ids, numbers and times."""

import bz2
import gzip
import lzma
from collections.abc import Hashable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from probrec.data.columns import by_name, candidates, find_columns
from probrec.data.delimited import cast, exact_integers, read_columns
from probrec.data.layout import Layout, find_layout, is_number

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_BLANKS = ["NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "\\N"]
_WHOLE = r"^-?\d+(\.0)?$"
_NO_ID = r"(?i)^(n/a|nan|-?inf(inity)?|null|none|\\N|#N/A|#[A-Z/0]+[!?])$"  # Among whole numbers.
_ROUNDED_ID = r"^\d([.,]\d+)?[eE]\+\d+$"
_GAPS = "\u00a0\u202f"  # The no-break spaces that some locales put between thousands.
_GROUPED_IDS = {mark: rf"^(0|[1-9]\d{{0,2}}({mark}\d{{3}})*)$" for mark in "," + _GAPS}
_NUMBERS = {
    ".": r"[-+]?((\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?|\.\d+)([eE][-+]?\d+)?",
    ",": r"[-+]?((\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?|,\d+)([eE][-+]?\d+)?",
}
_PLAIN_TIMES = (pa.int64(), pa.timestamp("us"), pa.timestamp("us", "UTC"))
_TIME = r"\d{9,}([.,]\d*)?|\d[.,]\d+[eE]\+?(0?[89]|1\d)|\d+[-/.]\w+[-/.]\d+([ T].*)?"


def read_text(
    path: Path,
    given: dict[str, Any],
    as_text: list[str],
    encoding: str,
    sep: str | None,
    header: bool | None,
    decimal: str | None,
) -> tuple[pd.DataFrame, dict[str, Hashable]]:
    """The columns, parsed, and each role's column name. The arguments are as in `read`."""
    with _OPENERS.get(path.suffix.lower(), open)(path, "rt", encoding=encoding) as file:
        layout = find_layout(file, sep, header, partial(_names_ids, given))
        labels = _labels(layout)
        padded = [(cells + [""] * layout.width)[: layout.width] for cells in layout.sample]
        sample = pd.DataFrame(padded, columns=labels)
        if layout.header is None:
            given = _by_convention(given, sample)
        names = find_columns(sample, by_name(given, labels))
        places = {role: labels.index(name) for role, name in names.items()}
        # Semicolons come from places where 1.234 may be a thousand and more.
        dot_is_decimal = decimal == "." or (decimal is None and layout.separator != ";")
        floats = [places[role] for role in places.keys() & {"value", "weight"} if dot_is_decimal]
        cells = read_columns(file, layout, list(places.values()), floats)
    columns = {}
    for role, name in names.items():
        column = cells.pop(places[role]).rename(name)
        if role in ("user", "item"):
            columns[name] = _ids(column, role, as_text=role in as_text)
        else:
            columns[name] = _numbers(column, role, decimal, dot_is_decimal)
    frame = pd.DataFrame(columns, index=cells.index, copy=False)
    del column, cells
    pa.default_memory_pool().release_unused()  # Arrow keeps what the parser has freed.
    return frame, names


def _names_ids(given: dict[str, Any], cells: list[str]) -> bool:
    """Whether a row has no number and names the user or item column and at least one more."""
    if any(map(is_number, cells)):
        return False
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


def _ids(column: pd.Series, kind: str, as_text: bool) -> np.ndarray | pd.Categorical:
    """Integers if that changes no id, else text. A column like 12.0 or 1,014 is one of integers."""
    if column.dtype.kind == "i" and not as_text and not column.hasnans:
        return np.asarray(pa.array(column))
    codes, distinct = column.factorize()
    labels = pa.array(distinct).cast(pa.string())
    if not as_text:
        if len(rounded := np.flatnonzero(pc.match_substring_regex(labels, _ROUNDED_ID))):
            raise ValueError(
                f"The {kind} id {distinct[rounded[0]]!r} in row "
                f"{column.index[(codes == rounded[0]).argmax()]} is in scientific notation, so "
                "distinct ids may have merged. Export the ids in full, or pass "
                f'text_ids="{kind}" to take them as written.'
            )
        gaps = np.asarray(pc.match_substring_regex(labels, _NO_ID))
        if gaps.any() and pc.all(pc.match_substring_regex(labels.filter(~gaps), _WHOLE)).as_py():
            codes = np.append(np.where(gaps, -1, np.cumsum(~gaps) - 1), -1)[codes]
            labels = labels.filter(~gaps)
        whole = pc.all(pc.ends_with(labels, ".0")).as_py()
        digits = pc.utf8_slice_codeunits(labels, 0, -2) if whole else labels
        for mark, pattern in _GROUPED_IDS.items():
            if pc.all(pc.match_substring_regex(labels, pattern)).as_py():
                digits = pc.replace_substring(digits, mark, "")
        readings = (exact_integers(digits, dtype) for dtype in (pa.int64(), pa.uint64()))
        labels = next((integers for integers in readings if integers is not None), labels)
    return pd.Categorical.from_codes(codes, labels.to_pandas(), validate=False)


def _numbers(
    text: pd.Series, role: str, decimal: str | None, dot_is_decimal: bool
) -> np.ndarray | pd.Series:
    """The column as numbers with NaN for blanks; times in other forms than ISO 8601 stay text."""
    cells = pa.array(text)
    if text.dtype.kind != "U":
        return np.asarray(cells)
    for dtype in _PLAIN_TIMES if role == "time" else ():
        if (times := cast(cells, dtype)) is not None:
            return np.asarray(times)
    if role == "time" and not text[:100].str.fullmatch(f"[-+]?[0-9.,{_GAPS}]+([eE].*)?").any():
        return text.astype("string")
    if dot_is_decimal and (numbers := cast(cells, pa.float64())) is not None:
        return np.asarray(numbers)
    codes, distinct = text.mask(text.isin(_BLANKS)).factorize()
    distinct = distinct.str.replace(f"[{_GAPS}]", "", regex=True)
    misfits = {
        mark: ~np.asarray(distinct.str.fullmatch(f"(?:{_NUMBERS[mark]})"), dtype=bool)
        for mark in decimal or ".,"
    }
    readings = [
        distinct.str.replace(".,".strip(mark), "").str.replace(",", ".").astype(np.float64)
        for mark, bad in misfits.items()
        if not bad.any()
    ]

    def first_of(bad: np.ndarray) -> str:
        return f"{distinct[bad.argmax()]!r} in row {text.index[(codes == bad.argmax()).argmax()]}"

    if not readings and role == "time":
        return text.astype("string")
    if not readings:
        bad = min(misfits.values(), key=np.sum)
        raise ValueError(
            f"{np.isin(codes, np.flatnonzero(bad)).sum():,} {role}(s) in column {text.name!r} are "
            f"not numbers; the first is {first_of(bad)}. Correct them, or name another column "
            f"with {role}=."
        )
    differing = readings[0] != readings[-1]
    if differing.any() and (not dot_is_decimal or "," in distinct[differing.argmax()]):
        raise ValueError(
            f"The {role} {first_of(differing)} may have a decimal mark or a thousands mark. "
            'Say which the decimal mark is with decimal="." or decimal=",".'
        )
    return np.append(readings[0], np.nan)[codes]
