"""Giving the columns of a file their roles, and refusing a file whose cells do not fit them."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from probrec.data.cleaning import DATE, DIGIT_DATE, NO_NUMBER, matches
from probrec.data.columns import brief, candidates, find_columns, named
from probrec.data.files.parsing import TEXT, floats, is_number

ROWS, COLUMNS = 300, 30  # This much of a table shows its form, however large it is.

# A date, or epoch time of nine digits or more, which a spreadsheet may write as 8.8E+08.
_TIME = rf"{DATE}|{DIGIT_DATE}|\d{{9,}}([.,]\d*)?|\d[.,]\d+[eE]\+?(0?[89]|1\d)"
LISTS = 'pass layout="lists" if each row is a user and then that user\'s items'
_NAME = r"\D+|(?i:col(umn)?|field|var|_c|v|x)[ _]?\d"
_REMARK = r"(?i)(grand |sub)?totals?:?|sum|count|average|mean|end|eof|rows|records"
_MOST_STARS, _MOST_POINTS = 10, 100  # The tops of the usual rating scales, and of the widest.
_FIRST_YEAR = 1900  # Numbers from here up may be years or ids.


def assign(
    table: pd.DataFrame,
    given: Mapping[str, Hashable],
    context: Sequence[Hashable] | None,
    labels: Iterable[Hashable],
) -> tuple[pd.DataFrame, dict[str, Hashable], list[Hashable]]:
    """The table with named columns, the name of each role's, and the names of the context's."""
    kept = [] if context is None else np.array(context, object, ndmin=1).tolist()
    if isinstance(table.columns, pd.RangeIndex):
        table, given = table.add_prefix("column "), _by_position(table, given, kept)
    extras = [named(list(table), "context", _label(table, name)) for name in kept]
    given = {role: _label(table, name) for role, name in given.items()}
    return table, find_columns(table.drop(columns=extras), given, labels), extras


def from_wide(table: pd.DataFrame, user: Hashable) -> pd.DataFrame:
    """A row for each filled cell. `user` is the column of ids, False for none or None to tell."""
    table, sides = table.astype("string"), ["user", "item"]
    if user is None:
        user, *items = map(str, table)
        sides = sides[::-1] if candidates([user], "item") else sides
        # Above a column of ids, the items' names are numbers exactly if those ids are.
        alike = all(map(is_number, items)) == matches(table.iloc[:, 0].dropna(), r"[\d.]+").all()
        if not (_is_corner(user) or (alike and not is_number(user))):
            raise ValueError(
                "Cannot tell the ids from the values. Pass user=0 if the first column holds ids, "
                "user=False if none does, and header=False if the first row holds values."
            )
    ids = pd.Series(range(len(table)), dtype="string")
    if user is not False:
        ids = table.pop(named(list(table), "user", _label(table, user)))
    row, at = np.nonzero(table.notna())
    cells = {sides[0]: ids.array[row], sides[1]: table.columns.astype("string")[at]}
    long = pd.DataFrame(cells | {"value": table.to_numpy()[row, at]}, table.index[row], dtype=TEXT)
    return long[~matches(long["value"], NO_NUMBER)]


def are_lists(table: pd.DataFrame, may_lack_cells: bool = False) -> bool:
    """Whether each row is a user and then any number of ids of one sort."""
    head = table.iloc[:ROWS]
    head = head[head.count(axis=1) > 1]
    widths, one_row_each = head.count(axis=1), head.iloc[:, 0].is_unique
    spread, cells = (
        widths.max() - widths.min(),
        head.iloc[:, 1:COLUMNS].stack().dropna().str.strip(),
    )
    if widths.max() == 2:
        return one_row_each and _mostly(cells, r"\[?\d+([ ,;|]+\d+){2,}\]?")
    is_series = cells.str.replace(r"\d{1,8}$", "", regex=True).nunique() == 1  # Such as i7, i12.
    if spread == 1:  # Entries also differ by one cell, if some lack their value.
        return is_series and one_row_each and not may_lack_cells
    return spread > 1 and (is_series or not matches(cells, rf"[\d.]+|{DATE}").any())


def refuse_header(table: pd.DataFrame) -> None:
    """Refuse a first row that may be a header of unfamiliar names, or the size of a matrix."""
    row, below = table.iloc[0].fillna("").str.strip().tolist(), table.iloc[1:]
    above_digits = [cell for at, cell in enumerate(row[:COLUMNS]) if _mostly(below[at], r".*\d.*")]
    may_be_header = any(above_digits) and not re.search(r"\d", "".join(above_digits))
    if row[2:] == [str(len(below))] and len(below) > 1:  # Rows, columns and number of entries.
        ids = table[[0, 1]].apply(floats)
        may_be_header |= ids.iloc[0].eq(ids.max()).all()
    if not below[0].isin(row[:1]).any():
        # A wide table starts with a name, and then the items' numbers.
        word = len(below) > 1 and re.fullmatch(_NAME, row[0]) and _mostly(below[0], r"\d+")
        corner = (word and not re.fullmatch(NO_NUMBER, row[0])) or _is_corner(row[0])
        numbers = all(is_number(cell) and not re.fullmatch(_TIME, cell) for cell in row[1:])
        may_be_header |= bool(corner and row[2:]) and numbers
        # In a longer file, names such as V1,V2 or 0,1,2 stand out because they never recur.
        worded = all(re.fullmatch(_NAME, cell) for cell in row) and not below[1].isin(row).any()
        counted = row == [*map(str, range(max(len(row), 3)))]
        may_be_header |= len(below) >= 10 and (worded or counted)
    if may_be_header:
        raise ValueError(
            f"The first row, {brief(row)}, may be a header. If so, pass header=True with the "
            f"columns of user= and item= (user=False for one person's rows){_wide_advice(table)}. "
            "If it is data, pass header=False."
        )


def _by_position(
    table: pd.DataFrame, given: Mapping[str, Hashable], context: list[Hashable]
) -> dict[str, Hashable]:
    """The roles in a table with no header: user, item, then a value and a time in either order.

    That order only holds until positions are given, other than to put the item first.
    """
    head, found, problem = table.iloc[:ROWS, :COLUMNS], dict(given), ""
    taken = [*given.values(), *context]
    free = [at for at in head if head[at].count() and str(at) not in map(str, taken)]
    for side in ("user", "item"):
        if found[side] is None and free:
            found[side] = at = free.pop(0)
            if matches(head[at], rf"{DATE}|\d[.,]5").mean() > 0.2:  # Some ratings are half stars.
                problem = f"column {at} does not look like {side} ids"
    times = [at for at in free if _mostly(head[at], _TIME)]
    others = [at for at in free if at not in times]
    positions = {role: at for role, at in given.items() if at is not None and at is not False}
    if positions and positions != {"user": 1, "item": 0}:
        if found["value"] is None and _may_be_ratings(head[others], found["time"] is None):
            problem = f"the columns {free} have no role"
        found = {role: False if at is None else at for role, at in found.items()}
    if found["value"] is None and free:
        if len(others) > 2 - bool(times) or len(times) > 1:
            problem = "it has too many columns"
        elif others and len(head) > 1:
            guessed = table[found["user"]] if given["user"] is None else None
            problem = problem or _unlike_values(guessed, head[others])
        found["value"], times = (others[0] if others else False), times or others[1:]
    if found["time"] is None:
        found["time"] = times[0] if len(times) == 1 else False
    if names := [name for name in taken if isinstance(name, str)]:
        problem = f"so no columns {names}"
    if problem:
        wide = "" if positions else _wide_advice(table)
        raise ValueError(
            f"Found no header above {brief(head.iloc[0].fillna(''))}, and {problem}. Give "
            f"positions from 0 as user=, item=, time= and value= (value=False for events){wide}."
        )
    return found


def refuse_remarks(user: pd.Series, item: pd.Series) -> None:
    """Refuse a total, a comment or a row of words among numbers, which would become an entry."""
    if len(user) < 3 or user.dtype.kind == item.dtype.kind == "i":
        return
    is_word = []
    for ids in map(pd.Categorical, (user, item)):  # A missing id has the code -1, and is no word.
        is_word.append(np.append(~matches(pd.Series(ids.categories), r"-?\d+"), False)[ids.codes])
    are_rare = is_word[0].sum() <= 1 + len(user) // 100
    odd = is_word[0] & (are_rare and (is_word[0] == is_word[1]).all())
    for ids in (user, item) if is_word[1].sum() == 1 else (user,):  # A title may well be "End".
        if re.fullmatch(_REMARK, str(ids.iloc[-1])) and pd.notna(item.iloc[-1]):
            odd[-1] |= ids.eq(ids.iloc[-1]).sum() == 1
    if odd.any():
        raise ValueError(
            f"The user {str(user[odd].iloc[0])[:40]!r} in row {user.index[odd][0]} looks like a "
            'remark or a header. Remove that row, or pass text_ids="user" if it is an entry.'
        )


def _unlike_values(user: pd.Series | None, head: pd.DataFrame) -> str:
    """Why the columns may not be a value and perhaps a time. `user` is a guessed column."""
    value, *time = (floats(head[at]) for at in head)
    if value.min() >= _FIRST_YEAR:
        return f"column {value.name} may hold ids, years or dates"
    stars = value.max() <= _MOST_STARS
    low_times = any(column.max() <= _MOST_STARS for column in time)
    if low_times and not stars:
        return f"column {time[0].name} looks like ratings rather than times"
    # If the first column numbers the rows, the items stand where the values should.
    shifted = (low_times or not stars) if time else value.dropna().median() > 100
    if shifted and user is not None and user.is_unique:
        highest = floats(user).max(skipna=False)
        if highest >= 2 - len(time) and (time or highest <= len(user)):
            return f"column {user.name} may hold row numbers"
    return ""


def _may_be_ratings(spare: pd.DataFrame, only_ids_named: bool) -> bool:
    """Whether columns that are left without a role hold numbers that should not go in silence."""
    sizes = [floats(spare[at]).abs() for at in spare]
    whole = [column for column in sizes if column.mod(0.5).gt(0).mean() < 0.5]
    # A lone column may hold counts. Among several, large numbers are ids, and two columns of
    # fractions are a latitude and a longitude.
    top = _MOST_POINTS if len(sizes) > 1 else np.inf if only_ids_named else _FIRST_YEAR
    sizes = whole if len(sizes) - len(whole) == 2 else sizes
    return any(column.between(0, top, "right").mean() > 0.2 for column in sizes)


def _wide_advice(table: pd.DataFrame) -> str:
    """The advice to read a table of numbers as wide, if it has no names that a long one has."""
    head, names = table.iloc[1:ROWS, 1:COLUMNS], table.iloc[0].fillna("").str.strip().tolist()
    is_bare = table.shape[1] > COLUMNS and all(map(is_number, names))
    has_items = _is_corner(names[0]) or (not is_number(names[0]) and all(map(is_number, names[1:])))
    are_values = matches(head.stack().dropna(), rf"[-+]?\d{{1,6}}([.,]\d+)?|{NO_NUMBER}").all()
    fits = are_values and (is_bare or (has_items and len(names) > 2 and table[0].is_unique))
    return ', or pass layout="wide" if each item has a column' * bool(fits)


def _label(table: pd.DataFrame, name: Hashable) -> Hashable:
    """The label of the column at a position. Anything else stays as it is."""
    return table.columns[name] if type(name) is int and 0 <= name < table.shape[1] else name


def _is_corner(name: str) -> bool:
    """Whether a wide table's first cell names the ids below it, or is blank."""
    known = len(name) > 1 and (candidates([name], "user") or candidates([name], "item"))
    return bool(known) or name.lower() in ("", "unnamed: 0", "index", "id", "name")


def _mostly(column: pd.Series, pattern: str) -> bool:
    head = column.head(ROWS).dropna()
    return 2 * matches(head, rf"(?:{pattern})\s*").sum() > len(head)
