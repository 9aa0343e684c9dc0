"""Finding the table in delimited text: its separator, its header and what stands around it."""

import csv
import io
import re
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from statistics import mode

import numpy as np
import pandas as pd

from probrec.data.cleaning import DATE, NO_NUMBER, matches
from probrec.data.columns import LAST_RESORT, candidates, plain
from probrec.data.files.parsing import TEXT, is_number
from probrec.data.files.roles import COLUMNS, LISTS, are_lists
from probrec.ops.executors import on_cores

_PIECE = r"(?s).{1,5000000}[^\n]*\n?|\A"  # Whole lines, for one thread to parse.
_VERBATIM = {"dtype": TEXT, "keep_default_na": False, "na_values": [""], "skip_blank_lines": False}
_SEPARATORS = ("\t", "::", ";", ",", "|", " ")  # A tie goes to the earlier one.
_QUOTED = r'"(?:[^"]++|"")*+"'
_OPENED = rf"(?<![^\s,;:|]){_QUOTED}"  # At the start of a cell.
# In a group, or pandas 2 anchors only the first alternative.
_COMMENT = r"(?:%|//|#(?:[\x00-@\[-~]|[A-Z][a-z]|$))"  # Not a spreadsheet's error, such as #N/A.


def find_separator(text: str, given: Mapping[str, Hashable], quotes: bool | None) -> str:
    """Of the separators that split most rows, the one that shows a header or most numbers."""
    first, *others = text[:10_000].splitlines()
    have_cells = sum(bool(re.search(r"[\t,;|]|::| [\d.]+$", line)) for line in others)
    if given["user"] is False and 2 * have_cells <= len(others) and _is_header([first, ""], given):
        return "\n"  # One person's items alone. Some titles hold a comma or end in a number.
    rows_split, evidence = {}, {}
    for sep in _SEPARATORS:
        if rows := [cells for cells in _first_rows(text, sep, quotes) if any(cells[1:])]:
            width = mode(map(len, reversed(rows)))
            usual = [cells[:COLUMNS] for cells in rows if len(cells) == width]
            # Spaces also split prose, so a row of another width counts only if it lists numbers.
            rows_split[sep] = sum(sep != " " or len(r) == width or is_number(r[1]) for r in rows)
            numbers = mode(sum(map(is_number, cells)) for cells in usual)
            evidence[sep] = _is_header(usual[0], given), sep == "\t" and width > 2, numbers
    if not rows_split:
        raise ValueError(
            "Found only one column. Name the separator with sep=. For one person's items, put "
            'the header "item" above them and pass user=False.'
        )
    enough = 0.7 * max(rows_split.values())  # Titles and comments need not split.
    return max((sep for sep in rows_split if rows_split[sep] >= enough), key=evidence.__getitem__)


def table(
    text: str, sep: str, header: bool | None, given: Mapping[str, Hashable], quotes: bool | None
) -> pd.DataFrame:
    """The cells as text, by row number. With no header, the columns are a `RangeIndex`.

    Titles, comments, blank rows and repeats of the header are left out.
    """
    grid = _grid(text, sep.replace("\n", "\t"), quotes)
    if sep == "\n":
        return grid.iloc[1:, :1].dropna().set_axis([grid.iloc[0, 0]], axis=1)
    head = grid.iloc[:100, :COLUMNS].fillna("").to_numpy().tolist()
    rows = {n: [cell.strip() for cell in cells] for n, cells in enumerate(head, 1)}
    rows = {n: cells[:width] for n, cells in rows.items() if (width := _width(cells))}
    body = [cells for cells in rows.values() if not re.match(_COMMENT, cells[0])] or [[""]]
    # Cells that have a row to themselves, with their numbers blanked: "7:" or "Film 7" is a block.
    alone = [re.sub(r"\d+", "0", cells[0]) for cells in body if len(cells) == 1]
    if "0:" in alone or (len(body[0]) == 1 and "0" in alone[0] and alone[0] in alone[1:]):
        raise ValueError("An id stands alone above other rows. Put it on each row.")
    width, numeric = mode(map(len, reversed(body))), is_number(body[-1][0])
    entries = [n for n, cells in rows.items() if not _is_title(cells, width, numeric, header)]
    # Of two such rows together, the first is a title that mentions users and items.
    headers = [n for n, cells in rows.items() if header is not False and _is_header(cells, given)]
    headers = [n for n in headers if n + 1 not in headers]
    start, names = min(headers or entries, default=len(grid) + 1), []
    for n in (n for n in entries if n < start):
        if len(rows[n]) == width and [*map(is_number, rows[n])] == [*map(is_number, body[-1])]:
            raise ValueError(f"Row {n} looks like data but stands above the header. Move it down.")
    if (headers or header) and start <= len(grid):
        names = grid.loc[start].fillna("").str.strip().tolist()
        is_commented = sep == " " and names[0] in ("#", "%")
        names, start = names[is_commented : _width(names)], start + 1
    grid = _entries(grid.loc[start:], names, numeric)
    width = len(names) or _width(grid.iloc[:100, :-1].notna().any().tolist())
    if (too_long := grid.iloc[:, width:].notna().any(axis=1)).any():
        lists = len(names) < 3 and grid["0"].is_unique and are_lists(grid, may_lack_cells=True)
        raise ValueError(
            f"Row {too_long.idxmax()} has {width + 1} cells or more, where {width} are expected. "
            f"Put a cell with {sep!r} in quotes{f', or {LISTS}' * bool(lists)}."
        )
    labels = [name or f"Unnamed: {at}" for at, name in enumerate(names)]
    return grid.iloc[:, :width].set_axis(labels or pd.RangeIndex(width), axis=1)


def lists(text: str, sep: str, header: bool | None, given: Mapping[str, Hashable]) -> pd.DataFrame:
    """A row for each item of lines that hold a user and then any number of items."""
    if given["user"] is False:
        raise ValueError('With layout="lists" each row starts with its user. Leave user= out.')
    gap = r"\s" if sep == " " else re.escape(sep)
    lines = pd.Series(text.split("\n"), dtype=object).str.strip().rename_axis("row")
    lines.index += 1
    lines = lines[lines.ne("") & ~lines.str.match(_COMMENT)]
    cells = lines.str.findall(rf" *{_QUOTED}|[^{gap}]+")
    # A line of whole numbers may mix its separators, as in "7: [11, 12]".
    cells = cells.mask(lines.str.fullmatch(r'\d+:?[\d\s,;|"\[\]]*'), lines.str.findall(r"\d+"))
    named = header is None and any(_is_header(row, given) for row in cells[:1])
    cells = cells.iloc[int(header or named) :]
    frame = pd.DataFrame({"user": cells.str[0], "item": cells.str[1:]}).explode("item").dropna()
    frame = frame.astype(TEXT).apply(lambda ids: ids.str.replace(r'^ *"|"$', "", regex=True))
    if (bad := matches(frame["item"], rf"\d+(:[\d.]+|\.\d*[1-9])|{DATE}")).any():
        row = frame.index[bad][0]
        raise ValueError(f"Row {row} holds values or a date. Give each entry a row of its own.")
    return frame


def _grid(text: str, sep: str, quotes: bool | None) -> pd.DataFrame:
    """Every row, in one column more than the first rows have, so that a longer row shows."""
    quotes = quotes if len(sep) == 1 else False
    if quotes is not False and re.search(rf'\\""[{re.escape(sep)}\n]"\w', text):
        text = text.replace('\\"', '""')  # Such a cell ends only if backslashes escape the marks.
    width = max(map(len, _first_rows(text, sep, quotes))) + 1
    byte = sep if len(sep.encode()) == 1 else "\x01"  # The fast parser takes no other.
    numbers = byte.join(map(str, range(width)))

    def parse(piece: re.Match[str]) -> pd.DataFrame:
        return pd.read_csv(
            io.BytesIO(f"{numbers}\n{piece[0].replace(sep, byte)}".encode()),
            sep=r"\s+" if sep == " " else byte,
            quoting=csv.QUOTE_NONE if quotes is False else csv.QUOTE_MINIMAL,
            usecols=range(width),
            index_col=False,
            skipinitialspace=text.find(" ", *piece.span()) >= 0,  # Slower, so only if need be.
            **_VERBATIM,
        )

    # With quotes, a line's end may not be a row's, so the text cannot be cut into pieces.
    quoted = quotes is not False and text.find('"', text.find("\n")) >= 0
    grid, pieces = pd.DataFrame(), re.finditer("(?s).+" if quoted else _PIECE, text)
    with suppress(pd.errors.ParserError):  # A quote left open, which is found below.
        grid = pd.concat(on_cores(parse, pieces), ignore_index=True)
    if grid.empty or (quoted and len(grid) <= text.count("\n", 0, -1)):
        _check_quotes(text, sep, "(?!)" if quotes else _row_start(grid, text, sep))
    return grid.set_axis(pd.RangeIndex(1, len(grid) + 1, name="row"))


def _row_start(grid: pd.DataFrame, text: str, sep: str) -> str:
    """A pattern for a row's first three cells: each has a digit and no space if its column does.

    The cell with the quotation mark may hold anything. It is not the first, as it is in the last
    line of most reviews, unless the first column has the cells of several lines.
    """
    end, gap = r"\n" + re.escape(sep), r"[ \t]+" if sep == " " else re.escape(sep)
    gap += " *" * (f"{sep} " in text[: text.find("\n")])  # Otherwise only prose has such a space.
    code = rf'[^\s\d{end}]*\d[^\s{end}]*|{NO_NUMBER}|[^"{end}]*"[^"{end}]*|'
    first = grid.iloc[:100, :-1].iloc[int(len(grid) > 1) :, :3]  # The top row may be a header.
    are_codes = (2 * matches(first[at], r"\S*\d\S*").sum() > first[at].count() for at in first)
    cells = gap.join(f"(?! )(?:{code if is_code else f'[^{end}]*'})" for is_code in are_codes)
    in_first = grid.empty or grid["0"].str.contains("\n", regex=False).any()
    is_long = f"(?={f'[^{end}]*+{gap}' * (first.shape[1] - 1)})"  # Dismisses most prose quickly.
    return is_long + ("" if in_first else rf'(?![^{end}]*")') + rf"{cells}(?![^{end}])"


def _check_quotes(text: str, sep: str, row_start: str) -> None:
    """Refuse a quotation mark left open, or a pair that joins lines which both start like rows."""
    end = r"\s" if sep == " " else re.escape(sep) + r"\n"
    line, prose = r'"(?:[^"\n]++|"")*+"', rf'"[^"\n]*+(?:(?:""|\n(?!{row_start}))[^"\n]*+)*+"'
    # Each match skips the cells that raise no doubt, so that Python sees only the others.
    harmless = rf'[^"]*[{end}]| *+(?:{prose} *+|(?:{line}|(?!"))[^{end}]*+)(?:[{end}]|\Z)'
    doubtful = rf'(?P<cell>{_QUOTED}) *(?![^{end}])|(?P<stray>")'
    remedy = "Pass quotes=False if quotation marks are ordinary characters in this file"
    for match in re.finditer(rf"(?:{harmless})*+ *(?:{doubtful}|\Z)", text):
        start = text.rfind("\n", 0, match.start(match.lastgroup or 0)) + 1
        if match["stray"] or (match["cell"] and re.compile(row_start).match(text, start)):
            row = text.count("\n", 0, start) + 1
            raise ValueError(
                f"Row {row} has a stray quotation mark. {remedy}, or else close it."
                if match["stray"]
                else f"A quotation mark in row {row} encloses lines that look like rows. {remedy}, "
                "or quotes=True if those lines are one cell."
            )


def _entries(grid: pd.DataFrame, names: list[str], numeric: bool) -> pd.DataFrame:
    """Without blank rows, comments and headers. Among ids that are text, `#tag,a` is an entry."""
    first = grid["0"].fillna("")
    # Blanks and the marks of comments all sort before "0", so few rows need a closer look.
    odd = first.lt("0") | first.eq(names[0] if names else "")
    if not odd.any():
        return grid
    odd = grid.iloc[np.flatnonzero(odd), :COLUMNS].fillna("")
    odd, names = odd.apply(lambda column: column.str.strip()), names[:COLUMNS]
    remark = odd["0"].str.match(_COMMENT) & (
        odd["1"].eq("") | odd["0"].str.match(r".(?: |$)") | numeric
    )
    repeat = odd.iloc[:, : len(names) or None].eq(names or "").all(axis=1)
    return grid.drop(odd.index[odd.eq("").all(axis=1) | remark | repeat])


def _first_rows(text: str, sep: str, quotes: bool | None) -> list[list[str]]:
    """A rough split of the first lines, with what is quoted reduced to its letters and digits."""
    quoted = "(?!)" if quotes is False else _OPENED  # The former matches nothing.
    head = next(re.finditer(rf'(?:(?:[^"\n]++|{quoted}|")*+\n?){{100}}', text))[0]
    head = re.sub(quoted, lambda cell: re.sub(r"\W", "", cell[0]) or "x", head)
    rows = (line.split(None if sep == " " else sep) for line in head.split("\n"))
    return [[cell.strip() for cell in cells] for cells in rows]


def _is_header(cells: list[str], given: Mapping[str, Hashable]) -> bool:
    """Whether a row has no number and names the user or item column and at least one more."""
    folded = [cell.casefold() for cell in cells]
    if any(map(is_number, folded)):
        return False
    named = {role for role, name in given.items() if name and str(name).casefold() in folded}
    named |= {role for role in given if candidates(cells, role)}
    side = "item" if given["user"] is False else "user"
    named |= {side for cell in cells if re.fullmatch(LAST_RESORT[side], plain(cell))}
    needed = 1 if given["user"] is False and len(cells) > 1 and "item" in named else 2
    return len(named) >= needed and bool(named & {"user", "item"})


def _is_title(cells: list[str], width: int, numeric: bool, header: bool | None) -> bool:
    """Whether a leading row cannot be an entry or a header, even a damaged one.

    `width` is the usual number of cells, and `numeric` says that entries start with a number.
    """
    is_bare_mark = not cells[0][1:2].strip()
    if re.match(_COMMENT, cells[0]) and (numeric or len(cells) != width or is_bare_mark):
        return True
    words = re.split(r"[\s,;|]+|::", " ".join(cells).strip())
    is_prose = 2 * sum(map(is_number, words)) <= len(words)
    misfit = len(cells) < width if header else len(cells) != width
    misfit &= numeric and not any(map(is_number, cells[:2]))
    return is_prose and (sum(map(bool, cells)) == 1 or misfit)


def _width(cells: Sequence[object]) -> int:
    """The number of cells up to the last filled one."""
    return max((at + 1 for at, cell in enumerate(cells) if cell), default=0)
