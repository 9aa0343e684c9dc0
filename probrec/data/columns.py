"""Telling from their names which columns of a table hold the user, item, value, time and weight."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import pandas as pd

USER = "user|customer|member|reviewer|reader|listener|visitor|viewer|account|client|rater|person"
ITEM = "item|movie|film|product|book|artist|song|track|album|game|anime|article|video|joke|recipe"
_ID = "(id|idx|index|key|no|number)?"
_TYPE = ":(token|float|int|str|string)(_seq)?$"

# For each role, patterns from the surest name to the least sure. The first that matches decides.
_NAMES = {
    "user": (f"({USER})s?{_ID}|uid", f"({USER})name|u"),
    "item": (f"({ITEM}|business)s?{_ID}|iid|isbn|asin|sku", f"({ITEM})(name|title)|title|i"),
    "value": (
        f"({USER}|{ITEM}|star|review)?(rating|score)s?|values?|stars?"
        "|(play|listen|view|click)?counts?|plays|listens",
        "overall|grade|rate|views|clicks|quantity|qty|r",
        "(is)?liked?|thumbsup",
    ),
    "time": (
        "(unix|rating|review|event)?timestamp|ts|unix(review)?time",
        "(rating|review|event)?(date|time|datetime)|(created|rated)(at|on)|daterated",
    ),
    "weight": ("(sample)?weights?",),
}

_ID_LIKE = r"(?!paid|valid).*(id|key|code|ur[il])|ean|upc|doi|tconst"
_LABEL = r"(^|[\W_])(id|Id|ID)(:token)?$|[a-z](Id|ID)$|^Unnamed: 0$|^index$|^$"
_DESCRIPTION = r".*(name|title|text|comment|summary|description|tag|genre|category|url|date|time)s?"
_VALUE = (
    r"(?:[-+$€£]?[\d.,]*\d\.?(e[-+]?\d+| ?(%|/ ?\d+|stars?))?"
    "|true|false|yes|no|(dis)?liked?|love|hate|up|down|good|bad|positive|negative)"
)


class _Convertible(Protocol):
    def to_pandas(self, **options: Any) -> pd.DataFrame: ...


Table: TypeAlias = pd.DataFrame | _Convertible
"""A pandas frame, or one that converts itself to it, as a polars frame does."""


def as_frame(table: Any) -> pd.DataFrame:
    """A pandas frame from a pandas or polars one."""
    if isinstance(table, pd.DataFrame):
        return table
    if hasattr(table, "to_pandas"):
        return table.to_pandas(integer_object_nulls=True)
    raise ValueError(
        f"Expected a pandas or polars DataFrame, not {type(table).__name__}. Use read(path) for "
        "a file and Interactions.from_matrix(m) for a matrix."
    )


def entries_frame(name: str, table: Any) -> pd.DataFrame:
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


def brief(names: Iterable[Any]) -> str:
    """A list of names or cells, cut short for a message."""
    text = repr(list(names))
    return text if len(text) <= 160 else f"{text[:155]} ...]"


def candidates(columns: Sequence[Hashable], role: str) -> list[Hashable]:
    """The columns whose names suggest the role most strongly."""
    for pattern in _NAMES[role]:
        if matches := [name for name in columns if re.fullmatch(pattern, plain(name))]:
            return matches
    return []


def id_columns(frame: pd.DataFrame, side: str) -> list[Hashable]:
    """Columns that seem to hold ids which belong in the index, when that is just row numbers."""
    if not isinstance(frame.index, pd.RangeIndex) or frame.index.name or frame.index.start:
        return []
    likely = [name for name in candidates(list(frame.columns), side) if plain(name).endswith("id")]
    return [name for name in frame.columns if plain(name) in ("id", side) or name in likely]


def find_columns(frame: pd.DataFrame, given: Mapping[str, Any]) -> dict[str, Hashable]:
    """The column of each role in `given` that the frame has.

    `given` maps a role to a column's name, to None (find it by name) or to False (there is none).
    """
    columns = list(frame.columns)
    chosen = {role: name for role, name in given.items() if name is not None and name is not False}
    found = {role: named(columns, role, name) for role, name in chosen.items()}
    if len(set(found.values())) < len(found):
        raise ValueError(f"One column cannot serve twice: {found}. Name a different one for each.")
    for role in (role for role, name in given.items() if name is None):
        matches = candidates([name for name in columns if name not in found.values()], role)
        if len(matches) > 1:
            raise ValueError(
                f"The {role} column is ambiguous: it could be any of {brief(matches)}. "
                f"The columns are {brief(columns)}; name one with {role}=."
            )
        if matches:
            found[role] = matches[0]
    others = [name for name in columns if name not in found.values()]
    for role in ("user", "item"):
        vague = given[role] is None and re.fullmatch(_NAMES[role][1], plain(found.get(role)))
        if role not in found or (vague and any(re.fullmatch(_ID_LIKE, plain(n)) for n in others)):
            raise ValueError(
                f"Cannot tell which of the columns {brief(columns)} holds the {role}. "
                f'Give the table a column "{role}", or load the data with {role}=.'
            )
    if given.get("value", False) is None and "value" not in found:
        _refuse_unclaimed_values(frame, found)
        if "weight" in found and given["weight"] is None:
            found["value"] = found.pop("weight")  # Alone, a weight is the strength of a link.
    return found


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


def _refuse_unclaimed_values(frame: pd.DataFrame, found: Mapping[str, Hashable]) -> None:
    """Ratings under an unfamiliar name, or in words, must not pass for a list of bare events."""
    ids = frame[found["user"]], frame[found["item"]]
    for name, column in frame.drop(columns=list(found.values())).items():
        if re.search(_LABEL, str(name)) or column.dtype.kind == "M":
            continue
        cells = column.dropna()
        cells = (cells.head(1) if cells.dtype.kind in "biuf" else cells).astype(str)
        texts = pd.Series(cells.unique(), dtype=str).str.strip().str.lower()
        described = re.fullmatch(_DESCRIPTION, plain(name))
        # A lone title such as "300" or "Up" among many does not make a column one of values.
        valued = texts.str.fullmatch(_VALUE).sum() > (len(texts) / 2 if described else 0)
        graded = 1 < len(texts) <= 20 and not described
        if valued or (graded and not any(_is_attribute(column, side) for side in ids)):
            raise ValueError(
                f"None of the columns {brief(frame.columns)} is named like a rating or a count, "
                f"but {name!r} holds numbers or words that may be values. Make them numbers and "
                f"pass value={name!r}, or pass value=False to count each row as one event."
            )


def _is_attribute(column: pd.Series, ids: pd.Series) -> bool:
    """Whether a column describes a user or an item: it is the same in each id's several rows."""
    rows = column.astype(str).groupby(ids.factorize()[0])
    return bool(len(column) >= rows.ngroups + 5 and rows.nunique().max() == 1)
