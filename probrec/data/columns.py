"""Telling from their names which columns of a table hold the user, item, value, time and weight."""

import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal

import pandas as pd

_USER = "user|customer|member|reviewer|reader|listener|visitor|viewer|account|client|rater|person"
_ITEM = "item|movie|film|product|book|artist|song|track|album|game|anime|article|video|joke|recipe"
_ID = "(id|idx|index|key|no|number)?"

# For each role, patterns from the surest name to the least sure. The first that matches decides.
_NAMES = {
    "user": (f"({_USER})s?{_ID}|uid", f"({_USER})name|u"),
    "item": (
        f"({_ITEM}|business)s?{_ID}|iid|isbn|asin|sku",
        f"({_ITEM})(name|title)|title|i",
    ),
    "value": (
        f"({_USER}|{_ITEM}|star|review)?(rating|score)s?|values?|stars?"
        "|(play|listen|view|click)?counts?|plays|listens",
        "overall|grade|rate|views|clicks|quantity|r",
    ),
    "time": (
        "(unix|rating|review|event)?timestamp|ts|unix(review)?time",
        "(rating|review|event)?(date|time|datetime)|(created|rated)(at|on)|daterated",
    ),
    "weight": ("(sample)?weights?",),
}

_RATING_WORD = "ratings?|rate|stars?|grades?|overall|like|liked|thumbs|vote"
_COUNT_WORD = (
    "(play|listen|view|click|visit|purchase)?counts?|cnt|freq|frequency|quantity|qty|units"
    "|plays|listens|views|clicks?|visits|purchases?|orders|streams|scrobbles|checkins|downloads"
    "|played|listened|viewed|clicked|visited|purchased|bought|watched"
    "|(play|watch|listen|dwell)time|duration|seconds|minutes|hours"
)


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


def _plain(name: Hashable) -> str:
    """A column's name without case, punctuation or a remark in brackets."""
    return re.sub(r"\(.*\)|\[.*\]|[\W_]", "", str(name)).casefold()


def kind_named(name: Hashable) -> Literal["ratings", "counts"] | None:
    """The kind of values that a column of this name holds, if the name tells."""
    words = [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", str(name))]
    words.append(_plain(name))
    ratings = any(re.fullmatch(f"({_USER}|{_ITEM})?({_RATING_WORD})", word) for word in words)
    counts = any(re.fullmatch(_COUNT_WORD, word) for word in words)
    return None if ratings == counts else "ratings" if ratings else "counts"


def candidates(columns: Sequence[Hashable], role: str) -> list[Hashable]:
    """The columns whose names suggest the role most strongly."""
    for pattern in _NAMES[role]:
        if matches := [name for name in columns if re.fullmatch(pattern, _plain(name))]:
            return matches
    return []


def id_columns(frame: pd.DataFrame, kind: str) -> list[Hashable]:
    """Columns that seem to hold ids which belong in the index, when that is just row numbers."""
    if not isinstance(frame.index, pd.RangeIndex) or frame.index.name or frame.index.start:
        return []
    named = candidates(list(frame.columns), kind)
    return [
        name
        for name in frame.columns
        if _plain(name) in ("id", kind) or (name in named and _plain(name).endswith("id"))
    ]


def find_columns(frame: pd.DataFrame, given: Mapping[str, Any]) -> dict[str, Hashable]:
    """The column of each role in `given` that the frame has.

    `given` maps a role to a column's name, to None (find it by name) or to False (there is none).
    Only the frame's first rows are looked at.
    """
    columns = list(frame.columns)
    found = {
        role: _named(columns, role, name)
        for role, name in given.items()
        if name is not None and name is not False
    }
    if len(set(found.values())) < len(found):
        raise ValueError(f"One column cannot serve twice: {found}. Name a different one for each.")
    for role in (role for role, name in given.items() if name is None):
        matches = candidates([name for name in columns if name not in found.values()], role)
        if len(matches) > 1:
            raise ValueError(
                f"The {role} column is ambiguous: it could be any of {matches}. "
                f"The columns are {columns}; name one with {role}=."
            )
        if matches:
            found[role] = matches[0]
    for role in ("user", "item"):
        if role not in found:
            raise ValueError(
                f"Cannot tell which of the columns {columns} holds the {role}. "
                f"Name it with {role}=."
            )
    if given.get("value", False) is None and "value" not in found:
        _refuse_unclaimed_numbers(frame.drop(columns=list(found.values())).head(100), columns)
        if "weight" in found and given["weight"] is None:
            found["value"] = found.pop("weight")  # Alone, a weight is the strength of a link.
    return found


def _named(columns: list[Hashable], role: str, name: Hashable) -> Hashable:
    matches = [column for column in columns if column == name] or [
        column for column in columns if str(column).strip().casefold() == str(name).casefold()
    ]
    if len(matches) != 1:
        raise ValueError(
            f"{role}={name!r} matches {'several' if matches else 'none'} of the columns "
            f"{columns}. Name exactly one."
        )
    return matches[0]


def _refuse_unclaimed_numbers(others: pd.DataFrame, columns: list[Hashable]) -> None:
    """Ratings under an unfamiliar name must not pass for a list of bare events."""
    for name, column in others.items():
        is_label = re.search(
            r"(^|[\W_])(id|Id|ID)$|[a-z](Id|ID)$|^Unnamed: 0$|^index$|^$", str(name)
        )
        numeric = column.astype(str).str.fullmatch(r"\s*([-+]?[\d.,]+(e[-+]?\d+)?|True|False)\s*")
        if numeric.any() and not is_label:
            raise ValueError(
                f"None of the columns {columns} is named like a rating or a count, but {name!r} "
                f"holds numbers. Pass value={name!r} to use it, or value=False to count each row "
                "as one event."
            )


def by_name(given: dict[str, Any], labels: list[Hashable]) -> dict[str, Any]:
    """`given` with positions replaced by the labels of those columns."""
    return {
        role: labels[name] if type(name) is int and 0 <= name < len(labels) else name
        for role, name in given.items()
    }
