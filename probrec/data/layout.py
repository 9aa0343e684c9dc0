"""Telling the separator, titles and header of delimited text from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import IO, Any

_SEPARATORS = ("\t", "::", ";", ",", "|", " ")  # A tie goes to the earlier one.
_SAMPLE_LINES = 300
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
    separator = separator or _find_separator(lines, is_header)
    rows = list(split_rows(lines, separator, strict=False))
    named = (  # Of two such rows together, the first is a title that mentions users and items.
        at
        for at, (_, cells) in enumerate(rows)
        if header is not False and is_header(cells)
        if not (rows[at + 1 :] and is_header(rows[at + 1][1]))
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
            width = max(filter(None, map(filled_width, sample)))
            return Layout(separator, None, number - 1, width, sample)
    number, names = rows[start]
    names = _uncommented(names, separator)
    return Layout(separator, names, number, len(names), [cells for _, cells in rows[start + 1 :]])


def split_rows(lines: Iterable[str], separator: str, strict: bool, skip: int = 0) -> Iterator[Row]:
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


def _find_separator(lines: list[str], is_header: Callable[[list[str]], bool]) -> str:
    """Of the separators that split most rows, the one that shows a header or most numbers."""
    splits, merits = {}, {}
    for separator in _SEPARATORS:
        rows = [cells for _, cells in split_rows(lines, separator, strict=False)]
        rows = [cells for cells in rows if filled_width(cells) > 1]
        if rows:
            width = usual(map(len, rows))
            alike = [cells for cells in rows if len(cells) == width]
            splits[separator] = len(alike if separator == " " else rows)  # Any text has spaces.
            numbers = usual(sum(map(is_number, cells)) for cells in alike)
            merits[separator] = is_header(alike[0]), separator == "\t" and width > 2, numbers
    if not splits:
        raise ValueError(
            "Found only one column, but a user and an item are needed. "
            "Name the separator with sep=."
        )
    fitting = [separator for separator in splits if splits[separator] >= 0.7 * max(splits.values())]
    return max(fitting, key=merits.__getitem__)


def usual(lengths: Iterable[int]) -> int:
    counts = Counter(lengths)
    return max(counts, key=lambda length: (counts[length], length), default=0)


def filled_width(cells: list[str]) -> int:
    return max((at + 1 for at, cell in enumerate(cells) if cell), default=0)


def _share(rows: list[Row], at: int, test: Callable[[str], bool]) -> float:
    """The share of rows whose cell in a column passes the test."""
    return sum(at < len(cells) and test(cells[at]) for _, cells in rows) / max(len(rows), 1)


def _uncommented(names: list[str], separator: str) -> list[str]:
    return names[1:] if separator == " " and names[0] in ("#", "%") else names


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def _has_digit(cell: str) -> bool:
    return any(map(str.isdigit, cell))


def _stands_out(cells: list[str], body: list[Row]) -> bool:
    """Whether the row has only words in the columns where the others have digits."""
    numeric = [cell for at, cell in enumerate(cells) if _share(body, at, _has_digit) > 0.5]
    return any(numeric) and not any(map(_has_digit, numeric))


def _resembles(cells: list[str], body: list[Row]) -> bool:
    """Whether the row is as wide as the others and has numbers where they do."""
    numeric = [cell for at, cell in enumerate(cells) if _share(body, at, is_number) > 0.5]
    as_wide = filled_width(cells) == usual(filled_width(other) for _, other in body)
    return as_wide and all(map(is_number, numeric))


def _is_title(cells: list[str], rows: list[Row]) -> bool:
    """Whether a leading row of a file with no header cannot be an entry, even a damaged one."""
    words = re.split(r"[\s,;|]+|::", " ".join(cells).strip())
    if 2 * sum(map(is_number, words)) > len(words):
        return False
    if sum(map(bool, cells)) == 1 or words[0] in ("#", "%"):
        return True
    numeric_users = _share(rows, 0, is_number) > 0.5
    misfit = filled_width(cells) != usual(filled_width(other) for _, other in rows)
    return misfit and numeric_users and not any(map(is_number, cells[:2]))
