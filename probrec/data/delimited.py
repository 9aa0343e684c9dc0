"""Delimited text: finding its separator, titles and header, and splitting it into cells."""

import bz2
import csv
import gzip
import lzma
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

_SEPARATORS = ("\t", "::", ";", ",", "|", " ")  # A tie goes to the earlier one.
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_STAND_IN = "\x1f"  # For a separator of several characters, which the parsers do not take.
_SAMPLE_LINES = 1000
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?([eE][-+]?\d+)?")

Row = tuple[int, list[str]]  # Its number in the file, from 1, and its cells.


@dataclass(frozen=True)
class Layout:
    """How a file is laid out, as told from its first lines."""

    separator: str
    header: list[str] | None
    skip: int  # Rows above the data.
    width: int  # Columns, not counting empty ones at the end.
    sample: list[list[str]]  # The first rows of data.


def open_text(path: Path, encoding: str) -> IO[str]:
    return _OPENERS.get(path.suffix.lower(), open)(path, "rt", encoding=encoding)


def find_layout(
    file: IO[str],
    separator: str | None,
    header: bool | None,
    is_header: Callable[[list[str]], bool],
) -> Layout:
    """The layout of a file. `is_header` recognises a row that names the columns."""
    lines = list(islice(file, _SAMPLE_LINES))
    if any("\0" in line for line in lines):
        raise UnicodeError("it holds NUL characters")
    if not any(line.strip() for line in lines):
        raise ValueError("The file is empty.")
    separator = separator or _find_separator(lines)
    rows = list(_rows(lines, separator, strict=False))
    named = (  # Of two such rows together, the first is a title that mentions users and items.
        at
        for at, (_, cells) in enumerate(rows)
        if header is not False and not any(map(_NUMBER.fullmatch, cells[:2]))
        if is_header(cells) and not (rows[at + 1 :] and is_header(rows[at + 1][1]))
    )
    start = next(named, None)
    if start is not None:
        for number, cells in rows[:start]:
            if _resembles(cells, rows[start + 1 :]):
                raise ValueError(
                    f"Row {number} looks like data but stands above the header in row "
                    f"{rows[start][0]}. Move the header to the top."
                )
    else:
        start = next((at for at, row in enumerate(rows) if not _is_title(row[1], rows)), 0)
        number, first = rows[start]
        if header is None and _stands_out(first, rows[start + 1 :]):
            raise ValueError(
                f"Cannot tell which of the columns {first} in row {number} hold the user and the "
                "item. Name them with user= and item=, or pass header=False if that row is data."
            )
        if not header:
            sample = [cells for _, cells in rows[start:]]
            width = max(filter(None, map(_width, sample[: _SAMPLE_LINES // 2])))
            return Layout(separator, None, number - 1, width, sample)
    number, names = rows[start]
    names = _uncommented(names, separator)
    return Layout(separator, names, number, len(names), [cells for _, cells in rows[start + 1 :]])


def read_cells(file: IO[str], layout: Layout, wanted: Sequence[int]) -> pd.DataFrame:
    """The text of the wanted columns, indexed by row number, without blank rows or headers."""
    cells = _split_at_once(file, layout, wanted)
    if cells is None:
        file.seek(0)
        cells = _split_row_by_row(file, layout, wanted)
    idle = cells.eq("").all(axis=1)
    if layout.header:  # Files joined end to end repeat it.
        idle |= cells.eq([layout.header[at] for at in wanted]).all(axis=1)
    return (cells[~idle] if idle.any() else cells).rename_axis("row")


def _split_at_once(file: IO[str], layout: Layout, wanted: Sequence[int]) -> pd.DataFrame | None:
    """The cells by Arrow's parser, or None unless every line is one row of the same length."""
    separator, text = layout.separator, file.read()
    if '"' in text and f'{separator} "' in text:
        return None
    if len(separator) > 1:
        text = text.replace(separator, _STAND_IN)
    lines = text.count("\n") + (not text.endswith("\n"))
    source = pa.py_buffer(text.encode())
    del text
    names = [str(at) for at in range(max(layout.width, _usual(map(len, layout.sample))))]
    spare = names[layout.width :]
    try:
        table = pyarrow.csv.read_csv(
            source,
            pyarrow.csv.ReadOptions(column_names=names, skip_rows=layout.skip),
            pyarrow.csv.ParseOptions(
                delimiter=_STAND_IN if len(separator) > 1 else separator,
                quote_char=len(separator) == 1 and '"',
                ignore_empty_lines=False,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                include_columns=[names[at] for at in wanted] + spare,
            ),
        )
    except pa.ArrowInvalid:
        return None
    del source
    overflows = any(pc.any(pc.not_equal(table[name], "")).as_py() for name in spare)
    if overflows or len(table) != lines - layout.skip:
        return None
    columns = {
        at: pd.arrays.ArrowExtensionArray(pc.utf8_trim_whitespace(table[names[at]]))
        for at in wanted
    }
    return pd.DataFrame(columns, index=pd.RangeIndex(layout.skip + 1, lines + 1), copy=False)


def _split_row_by_row(file: IO[str], layout: Layout, wanted: Sequence[int]) -> pd.DataFrame:
    numbers: list[int] = []
    columns: dict[int, list[str]] = {at: [] for at in wanted}
    for number, cells in _rows(file, layout.separator, strict=True, skip=layout.skip):
        if any(cells[layout.width :]):
            raise ValueError(
                f"Row {number} has {_width(cells)} cells where {layout.width} are expected: "
                f"{cells}. Put quotes around a cell that contains {layout.separator!r}."
            )
        numbers.append(number)
        for at, column in columns.items():
            column.append(cells[at] if at < len(cells) else "")
    return pd.DataFrame(columns, index=numbers, dtype=pd.ArrowDtype(pa.string()))


def _rows(lines: Iterable[str], separator: str, strict: bool, skip: int = 0) -> Iterator[Row]:
    """The rows that are not blank, with their cells stripped."""
    lines = islice(lines, skip, None)
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader: Any = (
        csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
        if len(separator) == 1
        else None
    )
    number = skip + 1
    try:
        for cells in reader or (line.split(separator) for line in lines):
            if any(cells := [cell.strip() for cell in cells]):
                yield number, cells
            number = skip + reader.line_num + 1 if reader else number + 1
    except csv.Error as error:
        if strict:
            raise ValueError(
                f"Row {number} has a stray quotation mark ({error}). Put the whole cell in quotes "
                "and double the marks inside it."
            ) from error


def _find_separator(lines: list[str]) -> str:
    """Of the separators that split most rows alike, the one that lays bare the most numbers."""
    scores = {}
    for separator in _SEPARATORS:
        rows = [cells for _, cells in _rows(lines, separator, strict=False)]
        rows = [cells for cells in rows if _width(cells) > 1]
        if rows:
            usual = _usual(map(len, rows))
            numbers = sum(bool(_NUMBER.fullmatch(cell)) for cells in rows for cell in cells)
            alike = sum(len(cells) == usual or separator != " " for cells in rows)
            scores[separator] = alike, numbers
    if not scores:
        raise ValueError(
            "Found only one column, but a user and an item are needed. "
            "Name the separator with sep=."
        )
    most = max(alike for alike, _ in scores.values())
    fitting = [separator for separator, (alike, _) in scores.items() if alike >= 0.7 * most]
    return max(fitting, key=lambda separator: scores[separator][1])


def _usual(lengths: Iterable[int]) -> int:
    counts = Counter(lengths)
    return max(counts, key=lambda length: (counts[length], length), default=0)


def _width(cells: list[str]) -> int:
    return max((at + 1 for at, cell in enumerate(cells) if cell), default=0)


def _share(rows: list[Row], at: int, test: Callable[[str], Any]) -> float:
    """The share of rows whose cell in a column passes the test."""
    return sum(at < len(cells) and bool(test(cells[at])) for _, cells in rows) / max(len(rows), 1)


def _uncommented(names: list[str], separator: str) -> list[str]:
    return names[1:] if separator == " " and names[0] in ("#", "%") else names


def _has_digit(cell: str) -> bool:
    return any(map(str.isdigit, cell))


def _stands_out(cells: list[str], body: list[Row]) -> bool:
    """Whether the row has only words in the columns where the others have digits."""
    numeric = [cell for at, cell in enumerate(cells) if _share(body, at, _has_digit) > 0.5]
    return any(numeric) and not any(map(_has_digit, numeric))


def _resembles(cells: list[str], body: list[Row]) -> bool:
    """Whether the row is as wide as the others and has numbers where they do."""
    numeric = [cell for at, cell in enumerate(cells) if _share(body, at, _NUMBER.fullmatch) > 0.5]
    as_wide = _width(cells) == _usual(_width(other) for _, other in body)
    return as_wide and bool(numeric) and all(map(_NUMBER.fullmatch, numeric))


def _is_title(cells: list[str], rows: list[Row]) -> bool:
    """Whether a leading row of a file with no header cannot be an entry, even a damaged one."""
    words = re.split(r"[\s,;|]+|::", " ".join(cells).strip())
    if 2 * sum(bool(_NUMBER.fullmatch(word)) for word in words) > len(words):
        return False
    if sum(map(bool, cells)) == 1 or words[0] in ("#", "%"):
        return True
    numeric_users = _share(rows, 0, _NUMBER.fullmatch) > 0.5
    misfit = _width(cells) != _usual(_width(other) for _, other in rows)
    return misfit and numeric_users and not any(map(_NUMBER.fullmatch, cells[:2]))
