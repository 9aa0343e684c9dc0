"""Finding which columns of a table hold the user, item, value, time and weight."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import pandas as pd

from probrec.data.cleaning import DATE, DIGIT_DATE, NO_NUMBER, ignoring_warnings, meaning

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
# The next three are words of a name, as "year" is of "release_year".
_FACT = (
    "(year|age|gender|price|vote|count|position|rank|duration|rating|score|review|country|device"
    "|category|brand|event|author|director|text|comment|summary|description|tag|genre|date|time"
    f"|runtime|note|remark|unnamed|index|{_ACTION})s?"
)
_TIME_WORD = ".*(date|time|day|hour)s?|dat|dt|ds|when|ymd|y+m+d+|at|on"
_NOT_AN_EVENT = "(release|publi|birth|born|dob|sign|regist|join|expir|premier|launch).*|since|aired"
_DATE_OR_CODE = r"\d+(\.0)?|\d\d?([-.]\d\d?){2}"  # 20190101 may be an invoice, 10.11.12 a version.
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


def words_of(name: Hashable) -> list[str]:
    """The words of a column's name in lower case, and then all of it as one word."""
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", re.sub(_TYPE, "", str(name)))
    return [*map(str.lower, words), plain(name)]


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
    are words by which the value column is recognised. If none holds them, it may hold numbers or
    be absent, as in a request, unless other words would then be ignored.
    """
    columns = list(frame.columns)
    chosen = {role: name for role, name in given.items() if name is not None and name is not False}
    found = {role: named(columns, role, name) for role, name in chosen.items()}
    if len(set(found.values())) < len(found):
        raise ValueError(f"One column cannot serve twice: {found}. Name a different one for each.")
    sought = [role for role in given if given[role] is None]
    if (words := {*map(meaning, labels)}) and given["value"] is False:
        raise ValueError("labels= needs a column of words. Name it with value=.")
    for role in sought:
        spare = [name for name in columns if name not in found.values()]
        matches = _contenders(frame, found, role, words)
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
        if side in sought and (side not in found or _has_rival(frame, found, side)):
            one = ", or with user=False if every row is one person's" * (side == "user")
            raise ValueError(
                f"Cannot tell which of the columns {brief(columns)} holds the {side}. "
                f'Give the table a column "{side}", or load the data with {side}='
                f"{'' if side in found else one}."
            )
    value = [found["value"]] if "value" in found else []
    if words and "value" in sought and not _labelled(frame, value, words):
        for name in spare:
            if _holds(frame, name, r"\D+") and not re.fullmatch(_DESCRIPTION, plain(name)):
                raise ValueError(
                    f"No column holds the words of labels=, and {name!r} holds others: "
                    f"{brief(sorted(_cells(frame, name)))}. Label those, or name the values with "
                    "value=."
                )
    if "value" in sought and "value" not in found:
        _refuse_unclaimed_values(frame, found, spare)
        if "weight" in found and "weight" in sought:
            found["value"] = found.pop("weight")  # Alone, a weight is the strength of a link.
    return found


def _contenders(
    frame: pd.DataFrame, found: Mapping[str, Hashable], role: str, labels: set[float | str]
) -> list[Hashable]:
    """The spare columns that could take a role: those with a clear name, or else all that fit."""
    spare = [name for name in frame.columns if name not in found.values()]
    if role == "value" and labels and (worded := _labelled(frame, spare, labels)):
        return worded
    matches = candidates(spare, role)
    if role not in ("value", "time") or _matching(matches, _NAMES[role][0]):
        return matches
    if role == "value":
        return matches and list(dict.fromkeys(matches + _matching(spare, _ACTION)))
    # A date that belongs to the user or the item is not the time. Rows show that only where ids
    # recur, and in a short history they do not, so the name is asked too.
    unlikely = matches + _matching(spare, _ID_LIKE) + _with_word(spare, _NOT_AN_EVENT)
    dates = [name for name in spare if name not in unlikely and _holds_dates(frame, name)]
    return matches + [name for name in dates if not _is_attribute(frame, name, found, distinct=2)]


def _has_rival(frame: pd.DataFrame, found: Mapping[str, Hashable], side: str) -> bool:
    """Whether a spare column could hold a side's ids instead of the one that was found.

    A clear name has no rival, and a vague one has the columns that are named like ids. A bare
    "title" or "name" could be anything's: every column is its rival, unless that column's name or
    its rows show it to be a fact about the entry.
    """
    if _matching([found[side]], _NAMES[side][0]):
        return False
    spare = [name for name in frame.columns if name not in found.values()]
    facts, like_ids = _with_word(spare, _FACT), _matching(spare, _ID_LIKE)
    if plain(found[side]) not in ("title", "name"):
        return any(name not in facts for name in like_ids)
    others = [name for name in spare if name not in facts or plain(name).endswith("name")]
    return bool(like_ids) or not all(_is_attribute(frame, name, found) for name in others)


def _with_word(names: Iterable[Hashable], pattern: str) -> list[Hashable]:
    return [name for name in names if any(re.fullmatch(pattern, word) for word in words_of(name))]


def _matching(names: Iterable[Hashable], pattern: str) -> list[Hashable]:
    return [name for name in names if re.fullmatch(pattern, plain(name))]


def _cells(frame: pd.DataFrame, name: Hashable) -> set[str]:
    """The distinct texts in the first rows of a column, without blanks and words for them."""
    column = frame.iloc[:_SAMPLE, list(frame.columns).index(name)]
    texts = {str(cell).strip() for cell in column.dropna().tolist()}
    return {text for text in texts if text and not re.fullmatch(NO_NUMBER, text)}


def _holds(frame: pd.DataFrame, name: Hashable, pattern: str) -> bool:
    cells = _cells(frame, name)
    return bool(cells) and all(re.fullmatch(pattern, cell) for cell in cells)


def _labelled(
    frame: pd.DataFrame, names: list[Hashable], labels: set[float | str]
) -> list[Hashable]:
    return [name for name in names if labels & {*map(meaning, _cells(frame, name))}]


def _holds_dates(frame: pd.DataFrame, name: Hashable) -> bool:
    """Whether at least half of a column's first cells are dates. Codes need a time's name."""
    cells = _cells(frame, name)
    dates = [cell for cell in cells if re.fullmatch(rf"{DATE}|{DIGIT_DATE}(\.0)?", cell)]
    if not dates or (_holds(frame, name, _DATE_OR_CODE) and not _with_word([name], _TIME_WORD)):
        return False
    if not _holds(frame, name, r"[\d.]+"):  # pandas cannot read 2022043012 without its format.
        with ignoring_warnings(".*(timezone|tzname)"):  # It warns of zones that it does not know.
            dates = pd.to_datetime(dates, "coerce", format="mixed", utc=True).dropna()
    return 2 * len(dates) >= len(cells)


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
    suspects = []
    for name, column in frame.drop(columns=list(found.values())).items():
        if (
            column.dtype.kind == "M"
            or _holds_dates(frame, name)
            or re.search(_ROW_LABEL, str(name))
        ):
            continue
        cells = column.dropna()
        cells = (cells.head(1) if cells.dtype.kind in "biuf" else cells).astype(str)
        texts = pd.Series(cells.unique(), dtype=str).str.strip().str.lower()
        describes = re.fullmatch(_DESCRIPTION, plain(name))
        # A lone title such as "300" or "Up" among many does not make a column one of values.
        has_values = texts.str.fullmatch(_VALUE).sum() > (len(texts) / 2 if describes else 0)
        has_grades = 1 < len(texts) <= _MOST_GRADES and not describes
        if has_values or (has_grades and not _is_attribute(frame, name, found)):
            suspects.append(name)
    if suspects:
        raise ValueError(
            f"None of the spare columns {brief(spare)} is named like a rating or a count, but "
            f"{' or '.join(map(repr, suspects[:3]))} holds numbers or words. Pass value=False to "
            "count each row as one event, or name the values with value= (and labels= for words)."
        )


def _is_attribute(
    frame: pd.DataFrame, name: Hashable, found: Mapping[str, Hashable], distinct: int = 1
) -> bool:
    """Whether a column describes the users or the items: it is the same in each id's several rows.

    It must also have so many `distinct` values. One date throughout is a day's log.
    """

    def is_constant_by(side: str, rows: pd.DataFrame) -> bool:
        cells = rows.iloc[:, list(rows.columns).index(name)].astype(str)
        return bool(cells.groupby(rows[found[side]].factorize()[0]).nunique().max() == 1)

    # The first rows usually show that it is not, and then the others need not be read.
    for side in (side for side in ("user", "item") if side in found):
        if is_constant_by(side, frame.head(10 * _SAMPLE)) and is_constant_by(side, frame):
            repeated_rows = frame[found[side]].duplicated().sum()  # Under five may agree by chance.
            if repeated_rows >= 5 and frame[[name]].astype(str).nunique().max() >= distinct:
                return True
    return False
