"""Converting a column to the one type that its role has: numbers, times, ids or categories.

Files, frames and requests all pass through these functions, so they agree on what a cell means.
"""

import contextlib
import re
import warnings
from collections.abc import Hashable, Iterator, Mapping

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

BOOLEANS = {"true": 1, "false": 0, "yes": 1, "no": 0}

_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE = (
    rf"(\d{{1,4}}[-/](\d\d?|{_MONTH})[-/]\d{{1,4}}|\d\d?\.\d\d?\.\d{{4}}|\d{{4}}\.\d\d?\.\d\d?"
    rf"|\d\d\.\d\d\.\d\d|\d\d? \d\d?, \d{{4}})([ T,].*)?"
    rf"|([A-Za-z]+,? )?(\d\d?[a-z.]* {_MONTH}|{_MONTH} \d\d?[a-z]*),? (.* )?\d{{2,4}}\b.*"
    rf"|\d*{_MONTH}[ -]?\d{{4}}|\d{{8}}[ T]\d\d:?\d\d.*"
)
"""Text with a day, a month and a year in figures, or with a month's name and a year."""

DIGIT_DATE = r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d\d){0,3}"
"""A date such as 20220430, perhaps followed by the hour, the minute and the second."""

NO_NUMBER = r"NA|N/A|n/a|<NA>|NaN|nan|NULL|null|None|\\N|#N/A N/A|#[^\x00-@\[-~][^\sa-z]*"
"""What programs write for a missing number, and a spreadsheet's errors in any language.

Those are "#" and capitals or letters beyond ASCII, as in #DIV/0!, #NV and #¡VALOR!.
"""

GAPS = "\u00a0\u202f"
"""The no-break spaces that some locales put between thousands."""

_WHOLE = rf"-?\d+(\.0|([,{GAPS}]\d{{3}})*)"
_NO_ID = (
    rf"{NO_NUMBER}|(?i:-?inf(inity)?|[-?.]+|[<(]\D+[>)]|not?[ _]\D+|\\n"
    r"|#?n[./]?a\.?|na[nt]|null|nil|none|missing|unknown|undefined|anonymous|guest)"
)
# Several ids of one series: "N1 N2" and "11,12,13", but not the name "R2 D2".
_SEVERAL = r"(?P<series>[A-Za-z]{1,3})\d+(-\d)?([ ,;|]+(?P=series)\d+(-\d)?)+|\d+([ ,;]+\d+){2,}"


def absent(column: pd.Series) -> np.ndarray:
    """(rows,) which cells are blank or infinite."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return ~np.isfinite(column.to_numpy())
    blank = column.isna().to_numpy()
    return blank | column.isin([""]).to_numpy() if column.dtype.kind in "OU" else blank


def matches(text: pd.Series, pattern: str) -> np.ndarray:
    """(rows,) which cells match a pattern from end to end."""
    text = text.astype("utf8[pyarrow]")
    return text.str.fullmatch(f"(?:{pattern})").to_numpy(bool, na_value=False)


def without_placeholders(column: pd.Series) -> pd.Series:
    """The column with blanks for words such as NA and null, if all else in it is whole numbers."""
    if column.dtype.kind not in "OU" or not len(column):
        return column
    first = str(column.iloc[0]).strip()
    if first and not re.fullmatch(f"{_WHOLE}|{_NO_ID}", first):
        return column  # Most columns of text are settled here, without reading them.
    distinct = pd.Series(column[~absent(column)].unique())
    text = distinct.astype(str).str.strip()
    is_word = ~matches(text, _WHOLE)
    if is_word.all() or not is_word.any() or not matches(text[is_word], _NO_ID).all():
        return column
    if text[~is_word].drop_duplicates().str.lstrip("0").duplicated().any():
        return column  # With both 007 and 7, these are not numbers but text.
    return column.mask(column.isin(distinct[is_word]))


def refuse_several_ids(column: pd.Series, side: str) -> None:
    """Refuse a column whose cells are lists of ids. A title may look so, but not many titles."""
    first = column.iloc[:100].tolist() if column.dtype.kind in "OU" else []
    lists = [*filter(re.compile(f"(?!{_WHOLE}$)(?:{_SEVERAL})").fullmatch, map(str, first))]
    if len(lists) > 0.3 * len(first):
        raise ValueError(
            f"The {side} id {lists[0][:40]!r} holds several values. Give each id a row of its own, "
            f'or pass text_ids="{side}" if each such cell is a single id.'
        )


def as_context(column: pd.Series) -> pd.Series:
    """A context column with one type. Numbers that stand among text become text."""
    if column.dtype != object:
        return column
    is_mixed = pd.api.types.infer_dtype(column).startswith("mixed")
    if is_mixed and any(isinstance(cell, str) for cell in column):
        return column.map(_as_text, na_action="ignore")
    return column.infer_objects()


def _as_text(cell: object) -> str:
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def meaning(cell: object) -> float | str:
    """A cell or a label as a number if it spells one, so that 1, "1.0" and "TRUE" are alike."""
    text = str(cell).strip()
    try:
        return float({"true": "1", "false": "0"}.get(text.lower(), text))
    except ValueError:
        return text


def as_labelled(column: pd.Series, labels: Mapping[Hashable, float]) -> pd.Series:
    """The number that `labels` gives each cell. Under labels that are words, numbers stay."""
    codes, distinct = column.factorize()
    cells, known = [*map(meaning, distinct)], {meaning(key): n for key, n in labels.items()}
    found: list[object] = [*map(labels.get, distinct, (known.get(c, np.nan) for c in cells))]
    if {*map(type, known)} == {str} and {*map(type, cells)} == {float}:
        found = [*cells]
    numbers = pd.Series(np.array([*found, np.nan], float)[codes], column.index, name=column.name)
    if (bad := numbers.isna().to_numpy() & ~absent(column)).any():
        raise ValueError(
            f"The value {str(column.iloc[bad.argmax()])!r} in {place(column, bad)} is not one of "
            f"the labels {list(labels)}. Add it to labels=, or leave its rows out with unrated=."
        )
    return numbers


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
        numbers = numbers.fillna(column.astype(str).str.strip().str.lower().map(BOOLEANS))
    if (bad := numbers.isna().to_numpy() & ~absent(column)).any():
        words = "give each word a number with labels=, " * (role == "value")
        raise ValueError(
            f"{bad.sum():,} {role}(s) in column {column.name!r} are not numbers; the first is "
            f"{column.iloc[bad.argmax()]!r} in {place(column, bad)}. Correct them, {words}or name "
            f"another column with {role}=."
        )
    return numbers


def as_times(column: pd.Series, dayfirst: bool | None = None) -> pd.Series:
    """The column as numbers, or as datetime64 in UTC if it holds dates in any form."""
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.start_time
    if column.dtype.kind == "M":
        return pd.to_datetime(column, utc=True).dt.tz_localize(None)
    present = ~absent(column)
    first = str(column.iloc[present.argmax()]).strip().removesuffix(".0") if present.any() else "0"
    is_number = column.dtype.kind in "biuf" or pd.notna(pd.to_numeric(first, errors="coerce"))
    if is_number and not re.fullmatch(DIGIT_DATE, first):
        return as_numbers(column, "time")

    if is_number:  # Writing numbers as text is slow, so each distinct one is written once.
        codes, distinct = column[present].factorize()
        text = pd.Series(distinct.astype(str)).str.strip().str.removesuffix(".0")
    else:
        text = column[present].astype(str).str.strip().str.removesuffix(" UTC")
        codes = np.arange(len(text))
    orders = [False, True] if dayfirst is None else [dayfirst]
    if first[:4].isdigit() or re.search(_MONTH, first):  # Then no day can pass for a month.
        orders = [False]
    orders = [order for order in orders if not _contradict(text.head(1000), order).any()] or orders
    for cell_by_cell in (False, True):
        attempts = [_dates(text, first, order, cell_by_cell) for order in orders]
        readings = [attempt for attempt in attempts if not attempt.hasnans]
        if readings and readings[0].equals(readings[-1]):
            dates = np.full(len(column), "NaT", readings[0].dtype)
            dates[present] = readings[0].to_numpy()[codes]
            return pd.Series(dates, column.index, name=column.name)
        if readings:
            unclear = readings[0] != readings[-1]
            cause = "day-first or month-first. Pass dayfirst=True or dayfirst=False"
            break
        unclear = max(attempts, key=pd.Series.count).isna()
        if is_number and unclear.mean() > 0.5:  # The first number only happens to look like a date.
            return as_numbers(column, "time")
        cause = "a number or a date like the others. Write it like 2024-01-31 18:30:00"
    column, bad = column[present], codes == unclear.argmax()
    raise ValueError(
        f"Cannot tell whether the time {str(column.iloc[bad.argmax()])!r} in {place(column, bad)} "
        f"of column {column.name!r} is {cause}, or pass time=False to ignore the times."
    )


def _dates(text: pd.Series, example: str, dayfirst: bool, cell_by_cell: bool) -> pd.Series:
    """Dates in the example's format or, far more slowly, each in its own. NaT where one is not."""
    if re.fullmatch(DIGIT_DATE, example):
        # Each pair of digits after the year has a code of two characters in the format.
        form, text = "%Y%m%d%H%M%S"[: len(example) - 2], text.where(text.str.len() == len(example))
    elif cell_by_cell:
        # pandas would complete "10:30" with today's date, and read 2024-01-02 as day-first.
        alike = matches(text, r"\d{4}.*") == example[:4].isdigit()
        form, text = "mixed", text.where(matches(text, DATE) & alike)
    elif re.match(r"\d{4}-", example):
        form = "ISO8601"
    else:
        with ignoring_warnings("Parsing dates in"):  # It warns when it overrules `dayfirst`.
            form = guess_datetime_format(example, dayfirst) or "ISO8601"
    text = text.mask(text.isin(["now", "today"]))  # pandas would read the clock.
    dates = pd.to_datetime(text, "coerce", dayfirst, format=form, utc=True).dt.tz_localize(None)
    # Cell by cell, pandas swaps day and month wherever they do not fit the order.
    return dates.mask(_contradict(text, dayfirst)) if cell_by_cell else dates


@contextlib.contextmanager
def ignoring_warnings(pattern: str) -> Iterator[None]:
    """A block without the warnings whose messages match.

    All threads share the filters, and two such blocks at once can leave one behind. So it must not
    match any other warning.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", pattern)
        yield


def _contradict(text: pd.Series, dayfirst: bool) -> np.ndarray:
    """(rows,) which dates would have a month above 12 in this order."""
    above_12 = r"(1[3-9]|[23]\d)"
    return matches(text, rf"\d\d?\W{above_12}\W.*" if dayfirst else rf"{above_12}\W\d.*")


def seconds(time: np.ndarray | None, size: int) -> np.ndarray:
    """(size,) times as float64: dates as epoch seconds, and NaN if there are none."""
    if time is None:
        return np.full(size, np.nan)
    if time.dtype.kind == "M":
        return (time - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    return time.astype(np.float64)


def require_same_unit(known: np.ndarray, new: np.ndarray) -> None:
    """Refuse times that are clearly in another unit than the known ones, such as ms for seconds.

    Either may be dates, which count as epoch seconds. The cost does not grow with their number.
    """
    if known.dtype.kind == new.dtype.kind == "M":
        return
    known, new = (np.ravel(times)[:: 1 + times.size // 1000] for times in (known, new))
    known, new = (np.sort(times[~np.isnan(times)]) for times in (known, new))
    if not (len(known) and len(new)):
        return
    sizes = np.sort(np.abs(seconds(known, len(known))))
    sizes = sizes[min(sizes.searchsorted(0, "right"), len(sizes) - 1) :]  # 0 often means no time.
    size = abs(seconds(typical := new[len(new) // 2 :][:1], 1)[0])
    # No two epoch times since 1973 (1e8 seconds) differ twentyfold, and any two units do. Smaller
    # times may be steps or days, which can grow by any factor.
    low, high = sizes[len(sizes) // 100], sizes[-1 - len(sizes) // 100]  # A few may be faulty.
    if size and (size > max(20 * high, 1e8) or low > max(20 * size, 1e8)):  # 0 suits any unit.
        raise ValueError(
            f"The times are in different units: the known ones are like {known[len(known) // 2]}, "
            f"and these are like {typical[0]}. Give these in the same unit, or use dates for both."
        )


def compact(numbers: np.ndarray) -> np.ndarray:
    """A float32 copy when that loses nothing, else a float64 one."""
    with np.errstate(over="ignore"):
        single = numbers.astype(np.float32)
    return single if np.array_equal(single, numbers) else numbers.astype(np.float64)


def cell_keys(user_index: np.ndarray, item_index: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """One integer for each cell, in row-major order."""
    keys: np.ndarray = user_index.astype(np.int32 if shape[0] * shape[1] < 2**31 else np.int64)
    keys *= shape[1]
    keys += item_index
    return keys


def has_repeats(keys: np.ndarray) -> bool:
    """Whether any key occurs twice."""
    if (keys[1:] > keys[:-1]).all():
        return False
    keys = np.sort(keys)
    return bool((keys[1:] == keys[:-1]).any())


def place(column: pd.Series, bad: np.ndarray) -> str:
    """Where the first bad cell is, for a message."""
    return f"{column.index.name or 'row'} {column.index[bad.argmax()]}"
