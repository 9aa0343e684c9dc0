"""Reading a column of text as ids, numbers, times or categories."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd

from probrec.data.cleaning import BOOLEANS, DATE, GAPS, NO_NUMBER, matches, without_placeholders

TEXT = "utf8[pyarrow]"

# Ways to write integers: 1014, 1014.0, 1,014 and 1 014. In each, a number has only one form.
_SPELLINGS = [r"0|-?[1-9]\d*", r"(0|-?[1-9]\d*)\.0"]
_SPELLINGS += [rf"0|[1-9]\d{{0,2}}({mark}\d{{3}})*" for mark in "," + GAPS]


def is_number(cell: str) -> bool:
    return re.fullmatch(r"[-+]?\d+([.,]\d+)?([eE][-+]?\d+)?", cell) is not None


def parsed(
    column: pd.Series, role: str, decimal: str | None, sep: str | None
) -> np.ndarray | pd.api.extensions.ExtensionArray:
    """A column with the type of its role. The role "text" keeps the cells as they are written."""
    import pyarrow as pa

    # Semicolons come from places where 1.234 may be a thousand and more.
    some = column.iloc[:: 1 + len(column) // 1000].dropna()
    is_ambiguous = sep == ";" or (role in ("value", "weight") and _has_grouping_points(some))
    point_is_decimal = decimal == "." or (decimal is None and not is_ambiguous)

    # Arrow casts a clean column in one pass. Only 0 sorts before "1": not 007, +7, -7 or 0x7.
    casts = []
    may_be_whole = role in ("user", "item", "time", "context") and not column.hasnans
    if may_be_whole and column[column.lt("1")].eq("0").all():
        casts.append("int64")
    # Hundreds of distinct decimals are measurements, not codes such as the versions 1.1 and 1.10.
    is_measured = role == "context" and matches(some.drop_duplicates(), r".*\..*").sum() > 200
    if point_is_decimal and (role in ("value", "weight", "time") or is_measured):
        casts.append("float64")
    if role == "time":
        casts += [pa.timestamp("us"), pa.timestamp("us", "UTC")]
    for dtype in casts:
        with suppress(ValueError):
            pa.array(column.head(100)).cast(dtype)  # Arrow tries every cell before it raises.
            return np.asarray(pa.array(column).cast(dtype))

    # Otherwise each distinct text is read once, under the number of the row where it first is.
    codes, distinct = column.factorize(use_na_sentinel=False)
    first_rows = np.maximum.accumulate(codes).searchsorted(np.arange(len(distinct)))
    text = column.iloc[first_rows].str.strip().replace("", None)
    if role in ("user", "item", "text"):
        return pd.Categorical(text if role == "text" else _ids(text, role)).take(codes)
    filled = text.mask(matches(text, NO_NUMBER))
    if role == "time" and matches(filled.head(1), DATE).any():
        return filled.array.take(codes)
    numbers = _numbers(filled, role, decimal, point_is_decimal)
    if role == "context":
        return _context(text, filled, numbers).array.take(codes)
    # Other cells stay text, for `from_frame` to parse or refuse.
    return numbers.mask(numbers.isna() & filled.notna(), filled.astype(object)).to_numpy()[codes]


def _has_grouping_points(some: pd.Series) -> bool:
    """Whether numbers look like 97 beside 1.552. Decimals would also come as 97.000 or 1.55."""
    whole, grouped = (matches(some, form) for form in (r"\d{1,3}", r"[1-9]\d{0,2}\.\d{3}"))
    return bool(whole.any() and grouped.any() and (whole | grouped).all())


def _ids(text: pd.Series, side: str) -> pd.Series:
    """Integers if every id is one, and else text. Ids that cannot be real are refused."""
    text = _integers(without_placeholders(text), _SPELLINGS)
    if text.dtype.kind in "iu":
        return text
    if (bad := matches(text, r"\d([.,]\d+)?[eE]\+\d+|\[[\d'{].*\]|\{'.*")).any():
        raise ValueError(
            f"The {side} id {_first(text[bad])} is rounded, or holds several values. Export one "
            f'whole id to a row, or pass text_ids="{side}" if each such cell is a single id.'
        )
    return text


def _integers(text: pd.Series, spellings: list[str]) -> pd.Series:
    """Integers if all are written in one of the spellings, so that no two merge. Else the text."""
    if any(matches(text.dropna(), spelling).all() for spelling in spellings):
        digits = text.str.replace(rf"\.0$|[,{GAPS}]", "", regex=True)
        whole = pd.to_numeric(digits.fillna("0").astype(object), errors="coerce")
        if whole.dtype.kind in "iu":  # Otherwise some id has more than 64 bits.
            return whole.convert_dtypes().mask(text.isna())
    return text


def _context(text: pd.Series, filled: pd.Series, numbers: pd.Series) -> pd.Series:
    """Booleans, integers or floats if every filled cell is one and no two merge. Else the text."""
    cells = filled.dropna()
    if len(cells) and matches(cells, "(?i:true|false)").all():
        return filled.str.lower().map(BOOLEANS).astype("boolean")
    if len(cells) and matches(cells, _SPELLINGS[0]).all():
        return _integers(filled, _SPELLINGS[:1])
    written = cells.str.replace(r"[.,]0+$", "", regex=True)  # 2.0 is 2, but 1.10 is not 1.1.
    is_lossless = numbers.count() == len(cells) > 0 and numbers.nunique() == written.nunique()
    is_code = matches(cells, r"-?0\d.*|\+.*").any()  # Such as 007 or +44.
    return numbers if is_lossless and not is_code else text.astype("string")


def _numbers(text: pd.Series, role: str, decimal: str | None, point_is_decimal: bool) -> pd.Series:
    """The cells that are numbers, under the decimal mark that fits most. NaN for the others."""
    point, comma = (floats(text, decimal or mark) for mark in ".,")
    best = max(point, comma, key=pd.Series.count)
    is_text = role == "context" and best.count() < text.count()
    ambiguous = text[best.notna() & point.ne(comma) & point.isna().equals(comma.isna())]
    if len(ambiguous) and not is_text and (not point_is_decimal or "," in ambiguous.iloc[0]):
        raise ValueError(
            f"The {role} {_first(ambiguous)} may have a decimal mark or a thousands mark. Say "
            'which the decimal mark is with decimal="." or decimal=",".'
        )
    return best


def floats(text: pd.Series, decimal: str = ".") -> pd.Series:
    """The cells that are numbers under one decimal mark, and NaN for the others."""
    group, text = ".,".strip(decimal), text.str.strip().str.replace(f"[{GAPS}]", "", regex=True)
    whole = rf"\d+|[1-9]\d{{0,2}}([{group}]\d{{3}})+"
    fits = matches(text, rf"[-+]?(({whole})([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?")
    plain = text.where(fits).str.replace(group, "").str.replace(",", ".")
    return plain.astype("float64[pyarrow]").astype(float)


def _first(text: pd.Series) -> str:
    return f"{text.iloc[0][:40]!r} in {text.index.name} {text.index[0]}"
