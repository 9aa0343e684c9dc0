"""Columns of text as ids, numbers and times. Each distinct text is looked at once."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

TEXT = "utf8[pyarrow]"
BLANKS = ["NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "\\N"]

_INTEGER = r"0|-?[1-9]\d*"
_NO_ID = r"(?i:n/a|nan|-?inf(inity)?|null|none|\\N|#N/A|#[A-Z/0]+[!?])"  # Among whole numbers.
_GAPS = "\u00a0\u202f"  # The no-break spaces that some locales put between thousands.
_NUMBERS = {
    ".": r"[-+]?((\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?|\.\d+)([eE][-+]?\d+)?",
    ",": r"[-+]?((\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?|,\d+)([eE][-+]?\d+)?",
}


def is_number(cell: str) -> bool:
    return re.fullmatch(r"[-+]?\d+([.,]\d+)?([eE][-+]?\d+)?", cell) is not None


def matches(text: pd.Series | pd.Index, pattern: str) -> np.ndarray:
    """Which cells are wholly of a pattern."""
    return (
        pd.Series(text).astype(TEXT).str.fullmatch(f"(?:{pattern})").to_numpy(bool, na_value=False)
    )


def parsed(
    table: pd.DataFrame,
    names: dict[str, Any],
    context: list[Any],
    as_text: list[str],
    decimal: str | None,
    sep: str | None,
) -> pd.DataFrame:
    """The columns that `names` gives a role, and those of the context."""
    # Semicolons come from places where 1.234 may be a thousand and more.
    dot_is_decimal = decimal == "." or (decimal is None and sep != ";")
    columns = {
        name: _ids(table[name], role, role in as_text)
        if role in ("user", "item")
        else _numbers(table[name], role, decimal, dot_is_decimal)
        for role, name in [*names.items(), *(("context", name) for name in context)]
    }
    return pd.DataFrame(columns, table.index, copy=False)


def _ids(column: pd.Series, kind: str, as_text: bool) -> Any:
    """Integers if that changes no id, else text. A column like 12.0 or 1,014 is one of integers."""
    whole = None if as_text or column.hasnans else _cast(column, "int64")
    if whole is not None and matches(column[column.lt("1")], _INTEGER).all():  # 007 is not 7.
        return whole
    codes, labels = _distinct(column)
    if not as_text:
        for pattern, cause in {
            r"\d([.,]\d+)?[eE]\+\d+": "is in scientific notation, so distinct ids may have merged. "
            "Export the ids in full",
            r"\[[\d'{].*\]|\{'.*": "holds several values. Give each a row of its own",
        }.items():
            if (bad := matches(labels, pattern)).any():
                raise ValueError(
                    f"The {kind} id {_first(column, codes, labels, bad)} {cause}, or pass "
                    f'text_ids="{kind}" to take them as written.'
                )
        gaps = matches(labels, _NO_ID)
        if gaps.any() and matches(labels[~gaps], r"-?\d+(\.0)?").all():
            codes, labels = _distinct(column, labels[gaps])
        digits = labels.str[:-2] if matches(labels, r".*\.0").all() else labels
        for mark in "," + _GAPS:
            if matches(labels, rf"0|[1-9]\d{{0,2}}({mark}\d{{3}})*").all():
                digits = digits.str.replace(mark, "")
        if matches(digits, _INTEGER).all():
            readings = (_cast(digits, dtype) for dtype in ("int64", "uint64"))
            labels = next((pd.Index(read) for read in readings if read is not None), labels)
    labels = labels.astype(str) if labels.dtype.kind == "U" else labels
    return pd.Categorical.from_codes(codes, labels, validate=False)


def _numbers(column: pd.Series, role: str, decimal: str | None, dot_is_decimal: bool) -> Any:
    """The column as numbers, with NaN for blanks.

    If some cell is no number, the others become plain ones and it stays text, for `from_frame` to
    take as a date, a boolean or the `unrated` code, or to refuse.
    """
    if role == "time" and not column.hasnans and (whole := _cast(column, "int64")) is not None:
        return whole
    if dot_is_decimal and (plain := _cast(column, "float64")) is not None:
        return plain
    codes, labels = _distinct(column, BLANKS)
    text = labels.str.replace(f"[{_GAPS}]", "", regex=True)
    fits = {mark: matches(text, _NUMBERS[mark]) for mark in decimal or ".,"}
    fit = max(fits.values(), key=np.sum)
    readings = [
        _cast(text[fit].str.replace(".,".strip(mark), "").str.replace(",", "."), "float64")
        for mark in fits
        if fits[mark][fit].all()
    ]
    doubtful = np.zeros(len(labels), bool)
    doubtful[fit] = readings[0] != readings[-1]
    if doubtful.any() and (not dot_is_decimal or "," in labels[doubtful.argmax()]):
        raise ValueError(
            f"The {role} {_first(column, codes, labels, doubtful)} may have a decimal mark or a "
            'thousands mark. Say which the decimal mark is with decimal="." or decimal=",".'
        )
    parsed = np.append(readings[0] if fit.all() else labels.to_numpy(object), np.nan)
    parsed[np.flatnonzero(fit)] = readings[0]
    return parsed[codes]


def _distinct(column: pd.Series, blanks: Any = ()) -> tuple[np.ndarray, pd.Index]:
    """Each cell's position among the distinct stripped texts, or -1 if blank, and those texts."""
    codes, labels = column.factorize()
    labels = labels.str.strip()
    merged, labels = labels.where(~labels.isin(["", *blanks])).factorize()
    return np.append(merged, -1)[codes], labels


def _cast(text: pd.Series | pd.Index, dtype: str) -> Any:
    """The text as an array of one type, or None if some of it is not of that type."""
    import pyarrow as pa  # Only reading needs it.

    with suppress(pa.ArrowInvalid):
        pa.array(text.array[:100]).cast(dtype)  # Arrow tries every cell before it raises.
        return np.asarray(pa.array(text.array).cast(dtype))
    return None


def _first(column: pd.Series, codes: np.ndarray, labels: pd.Index, bad: np.ndarray) -> str:
    place = column.index[(codes == bad.argmax()).argmax()]
    return f"{labels[bad.argmax()][:40]!r} in {column.index.name} {place}"
