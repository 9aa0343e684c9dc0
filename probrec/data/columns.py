"""Finding which columns of a table hold the user, item, value, time and weight."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import pandas as pd

from probrec.data.cleaning import DATE, DIGIT_DATE

USER = "user|customer|member|reviewer|reader|listener|visitor|viewer|account|client|rater|person"
ITEM = "item|movie|film|product|book|artist|song|track|album|game|anime|article|video|joke|recipe"
_ID = "(id|idx|index|key|no|number)?"
_TYPE = ":(token|float|int|str|string)(_seq)?$"

# For each role, its clear names and then its vague ones. A vague name needs to have no rival.
_NAMES = {
    "user": (f"({USER})s?{_ID}|uid", f"({USER})name|u"),
    "item": (
        f"({ITEM}|business)s?{_ID}|[ia]id|isbn|(parent)?asin|sku|stockcode",
        f"({ITEM})(name|title)|title|i",
    ),
    "value": (
        f"({USER}|{ITEM}|star|review|my|your)?(rating|score)s?|values?|stars?"
        "|(play|listen|view|click)?counts?|plays|listens",
        "overall|grade|rate|views|clicks|quantity|qty|r|(is)?liked?|thumbsup",
    ),
    "time": (
        "(unix|rating|review|event)?timestamp(ms|utc)?|ts|unix(review)?time",
        "(rating|review|event)?(date|time|datetime)(ms|utc)?|(created|rated)(at|on)|daterated",
    ),
    "weight": ("(sample)?weights?",),
}
LAST_RESORT = {"user": f"(user)?session{_ID}", "item": "name"}
"""Names that serve when no other does. A bare "name" is the item only if there is no user."""

_ACTION = (
    "(is|has|was|long)?(click|view|play|watch|purchase|buy|bought|order|cart|addtocart|follow|share"
    "|forward|favou?rite|hate|dislike|skip|save)(s|e?d)?|iscomment|likes|thumbsdown"
)
_ID_LIKE = r"(?!paid|valid).*(id|key|code|ur[il]|asin|sku|slug|ref)|isbn\d+|ean|upc|doi|t?const"
_ROW_LABEL = r"(^|[\W_])(id|Id|ID)(:token)?$|[a-z](Id|ID)$|^Unnamed: 0$|^index$|^$"
_DESCRIPTION = r".*(name|title|text|comment|summary|description|tag|genre|category|url|date|time)s?"
_NOT_AN_ID = (
    r".*(year|age|price|votes?|count|position|rank|duration|rating|score|review|country|device)s?"
    "|(category|brand|event|author|director).*"
)
_NOT_THE_TIME = r".*(release|publi|birth|born|dob|signup|regist|join|expir|premier).*"
_VALUE = (
    r"(?:[-+$€£]?[\d.,]*\d\.?(e[-+]?\d+| ?(%|/ ?\d+|stars?))?"
    "|true|false|yes|no|(dis)?liked?|love|hate|up|down|good|bad|positive|negative)"
)
_SAMPLE = 100  # So many rows show what a column holds.
_MOST_GRADES = 20  # A column with more distinct words than this is not a scale.


class _Convertible(Protocol):
    def to_pandas(self, **options: Any) -> pd.DataFrame: ...


Table: TypeAlias = pd.DataFrame | _Convertible
"""A pandas frame, or one that converts itself to it, as a polars frame does."""


def as_frame(table: object) -> pd.DataFrame:
    """A pandas frame from a pandas or polars one."""
    if isinstance(table, pd.DataFrame):
        return table
    if hasattr(table, "to_pandas"):
        return table.to_pandas(integer_object_nulls=True)
    raise ValueError(
        f"Expected a pandas or polars DataFrame, not {type(table).__name__}. Use read(path) for "
        "a file and Interactions.from_matrix(m) for a matrix."
    )


def entries_frame(name: str, table: object) -> pd.DataFrame:
    """`as_frame`, for the argument of this `name`, which takes `Interactions` too."""
    if not hasattr(table, "columns"):
        raise ValueError(
            f"{name} must be Interactions or a frame, not {type(table).__name__}. Give a row for "
            'each pair, as in pd.DataFrame({"user": [7, 7], "item": [1, 2]}).'
        )
    return as_frame(table)


def plain(name: Hashable) -> str:
    """A column's name without case, punctuation, a type or a remark in brackets."""
    return re.sub(rf"\(.*\)|\[.*\]|{_TYPE}|[\W_]", "", str(name)).casefold()


def brief(names: Iterable[object]) -> str:
    """A list of names or cells, cut short for a message."""
    text = repr(list(names))
    return text if len(text) <= 160 else f"{text[:155]} ...]"


def candidates(columns: Sequence[Hashable], role: str) -> list[Hashable]:
    """The columns whose names suggest the role most strongly."""
    for pattern in _NAMES[role]:
        if matches := _matching(columns, pattern):
            return matches
    return []


def id_columns(frame: pd.DataFrame, side: str) -> list[Hashable]:
    """Columns that seem to hold ids which belong in the index, when that is just row numbers."""
    if not isinstance(frame.index, pd.RangeIndex) or frame.index.name or frame.index.start:
        return []
    likely = [name for name in candidates(list(frame.columns), side) if plain(name).endswith("id")]
    return [name for name in frame.columns if plain(name) in ("id", side) or name in likely]


def find_columns(
    frame: pd.DataFrame, given: Mapping[str, Hashable], labels: Iterable[Hashable] = ()
) -> dict[str, Hashable]:
    """The column of each role in `given` that the frame has. Two candidates for one are refused.

    `given` maps a role to a column's name, to None (find it) or to False (there is none). `labels`
    are words by which the value column can be recognised.
    """
    columns = list(frame.columns)
    chosen = {role: name for role, name in given.items() if name is not None and name is not False}
    found = {role: named(columns, role, name) for role, name in chosen.items()}
    if len(set(found.values())) < len(found):
        raise ValueError(f"One column cannot serve twice: {found}. Name a different one for each.")
    sought = [role for role in given if given[role] is None]
    for role in sought:
        spare = [name for name in columns if name not in found.values()]
        matches = _contenders(frame, spare, role, set(map(str, labels)))
        if not matches and (role == "user" or (role == "item" and given["user"] is False)):
            matches = _matching(spare, LAST_RESORT[role])
        if len(matches) > 1:
            none = "" if role in LAST_RESORT else f", or pass {role}=False"
            raise ValueError(
                f"The {role} column is ambiguous: it could be any of {brief(matches)}. "
                f"The columns are {brief(columns)}; name one with {role}={none}."
            )
        if matches:
            found[role] = matches[0]
    spare = [name for name in columns if name not in found.values()]
    for side in ("user", "item"):
        if side in sought and (side not in found or _rivals(found[side], side, spare)):
            one = ", or with user=False if every row is one person's" * (side == "user")
            raise ValueError(
                f"Cannot tell which of the columns {brief(columns)} holds the {side}. "
                f'Give the table a column "{side}", or load the data with {side}='
                f"{'' if side in found else one}."
            )
    if "value" in sought and "value" not in found:
        _refuse_unclaimed_values(frame, found, spare)
        if "weight" in found and "weight" in sought:
            found["value"] = found.pop("weight")  # Alone, a weight is the strength of a link.
    return found


def _contenders(
    frame: pd.DataFrame, spare: list[Hashable], role: str, labels: set[str]
) -> list[Hashable]:
    """The spare columns that could take a role: those with a clear name, or else all that fit."""
    if role == "value" and labels and (worded := [n for n in spare if labels & _cells(frame, n)]):
        return worded
    matches = candidates(spare, role)
    if role not in ("value", "time") or _matching(matches, _NAMES[role][0]):
        return matches
    if role == "value":
        return matches and matches + _matching(spare, _ACTION)
    unlikely = matches + _matching(spare, f"{_NOT_THE_TIME}|{_ID_LIKE}")
    others = (name for name in spare if name not in unlikely)
    return matches + [name for name in others if _holds(frame, name, f"{DATE}|{DIGIT_DATE}")]


def _rivals(name: Hashable, side: str, spare: list[Hashable]) -> list[Hashable]:
    """The spare columns that could hold a side's ids instead of the one with this name.

    A clear name has none. A bare "title" or "name" could be anything's, so every unfamiliar column
    is its rival. The rivals of other vague names are the columns that are named like ids.
    """
    if _matching([name], _NAMES[side][0]):
        return []
    unfamiliar = [other for other in spare if not _matching([other], _NOT_AN_ID)]
    if plain(name) not in ("title", "name"):
        return _matching(unfamiliar, _ID_LIKE)
    described = _matching(unfamiliar, f"{_DESCRIPTION}|{_ACTION}|(note|remark)s?|unnamed0|index")
    return _matching(spare, _ID_LIKE) + [other for other in unfamiliar if other not in described]


def _matching(names: Iterable[Hashable], pattern: str) -> list[Hashable]:
    return [name for name in names if re.fullmatch(pattern, plain(name))]


def _cells(frame: pd.DataFrame, name: Hashable) -> set[str]:
    """The distinct texts in the first rows of a column, without blanks."""
    column = frame.iloc[:_SAMPLE, list(frame.columns).index(name)]
    return {str(cell).strip() for cell in column.dropna().tolist()} - {"", "NA"}


def _holds(frame: pd.DataFrame, name: Hashable, pattern: str) -> bool:
    cells = _cells(frame, name)
    return bool(cells) and all(re.fullmatch(pattern, cell) for cell in cells)


def named(columns: list[Hashable], role: str, name: Hashable) -> Hashable:
    """The one column with that name, or else with that name in another case or with a type."""
    bare = {column: re.sub(_TYPE, "", str(column).strip()).casefold() for column in columns}
    alike = [column for column in columns if bare[column] == str(name).casefold()]
    matches = [column for column in columns if column == name] or alike
    if len(matches) != 1:
        raise ValueError(
            f"{role}={name!r} matches {'several' if matches else 'none'} of the columns "
            f"{brief(columns)}. Name exactly one."
        )
    return matches[0]


def _refuse_unclaimed_values(
    frame: pd.DataFrame, found: Mapping[str, Hashable], spare: list[Hashable]
) -> None:
    """Ratings under an unfamiliar name, or in words, must not pass for a list of bare events."""
    ids = [frame[found[side]] for side in ("user", "item") if side in found]
    suspects = []
    for name, column in frame.drop(columns=list(found.values())).items():
        is_dates = column.dtype.kind == "M" or _holds(frame, name, f"{DATE}|{DIGIT_DATE}")
        if is_dates or re.search(_ROW_LABEL, str(name)):
            continue
        cells = column.dropna()
        cells = (cells.head(1) if cells.dtype.kind in "biuf" else cells).astype(str)
        texts = pd.Series(cells.unique(), dtype=str).str.strip().str.lower()
        describes = re.fullmatch(_DESCRIPTION, plain(name))
        # A lone title such as "300" or "Up" among many does not make a column one of values.
        has_values = texts.str.fullmatch(_VALUE).sum() > (len(texts) / 2 if describes else 0)
        has_grades = 1 < len(texts) <= _MOST_GRADES and not describes
        if has_values or (has_grades and not any(_is_attribute(column, side) for side in ids)):
            suspects.append(name)
    if suspects:
        raise ValueError(
            f"None of the spare columns {brief(spare)} is named like a rating or a count, but "
            f"{' or '.join(map(repr, suspects[:3]))} holds numbers or words. Pass value=False to "
            "count each row as one event, or name the values with value= (and labels= for words)."
        )


def _is_attribute(column: pd.Series, ids: pd.Series) -> bool:
    """Whether a column describes a user or an item: it is the same in each id's several rows."""
    rows = column.astype(str).groupby(ids.factorize()[0])
    repeated_rows = len(column) - rows.ngroups  # Fewer than five may agree by chance.
    return bool(repeated_rows >= 5 and rows.nunique().max() == 1)
