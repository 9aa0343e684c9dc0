"""Reading the arguments `candidates=` and `exclude=`.

Each is either item ids, which apply to every user, or user and item pairs. Many other objects can
be iterated as if they were ids, such as a mask or a dictionary's keys. Reading them so would give
plausible wrong lists, so they are refused.
"""

import re
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like, is_scalar
from scipy import sparse

from probrec.data.columns import as_frame, candidates, plain
from probrec.data.ids import as_ids, locate
from probrec.data.interactions import Interactions

ItemFilter: TypeAlias = pd.Index | pd.DataFrame | Interactions
"""The raw ids of items, for every user, or user and item pairs."""

_NUMBER_NAMES = ".*(score|count|rank|rating|value|weight)s?"

_FORMS = (
    "Give a list of item ids, a dictionary {user: [item, ...]}, or a frame with the columns "
    '"user" and "item".'
)


class Exclusions(tuple[ItemFilter, ...]):
    """Several values of `exclude=` that have been read, all of which apply."""


def as_exclusions(given: Any, catalogue: pd.Index) -> Exclusions:
    """The argument `exclude=`, as no filter, one or several."""
    if isinstance(given, Exclusions):
        return given
    return Exclusions([] if given is None else [as_item_filter("exclude", given, catalogue)])


def as_item_filter(name: str, given: Any, catalogue: pd.Index) -> ItemFilter | None:
    """An index of raw item ids, or pairs as a frame or `Interactions`. None stays None.

    Args:
        name: the argument's name, for messages.
        given: item ids, one id, a dictionary of each user's items, a frame or `Interactions`.
        catalogue: the known items. It shows what an id looks like; `given` may hold others too.
    """
    if given is None or isinstance(given, Interactions):
        return given
    if hasattr(given, "columns"):
        return as_frame(given)
    if isinstance(given, Mapping):
        return _pairs(name, given, catalogue)
    if is_list_like(given):
        return as_item_list(name, given, catalogue)
    ids = _item_ids(name, [given], catalogue)
    if locate(catalogue, ids, "item")[0] < 0:
        raise ValueError(f"{name}={given!r} is not the id of a known item. {_FORMS}")
    return ids


def as_item_list(name: str, given: Iterable[Any], catalogue: pd.Index) -> pd.Index:
    """The raw item ids in a flat collection, in order."""
    _require_flat(name, given, catalogue)
    return _item_ids(name, given, catalogue)


def _pairs(name: str, by_user: Mapping[Hashable, Any], catalogue: pd.Index) -> pd.DataFrame:
    """A row for each item of each user of a dictionary."""
    items: list[Hashable] = []
    lengths = []
    for user, own in by_user.items():
        # A lone value is refused too, since {item: score} would look like {user: item}.
        if not is_list_like(own) or isinstance(own, Mapping) or hasattr(own, "columns"):
            raise ValueError(f"{name}[{user!r}] is {type(own).__name__}, not a list. {_FORMS}")
        _require_flat(f"{name}[{user!r}]", own, catalogue)
        own = own.tolist() if hasattr(own, "tolist") else list(own)
        items += own
        lengths.append(len(own))
    users = as_ids(list(by_user), "user").repeat(lengths)
    return pd.DataFrame({"user": users, "item": _item_ids(name, items, catalogue)})


def _require_flat(name: str, given: Iterable[Any], catalogue: pd.Index) -> None:
    """Refuse a matrix, and a series whose index may carry part of the meaning."""
    if sparse.issparse(given) or getattr(given, "ndim", 1) != 1:
        raise ValueError(f"{name} is a matrix, whose rows and columns have no ids. {_FORMS}")
    if isinstance(given, pd.Series) and len(given) and not _holds_items(given, catalogue):
        raise ValueError(
            f"{name} is a Series with an index of its own, so it is not clear where the items "
            "are. Pass its .tolist() or its .index for item ids, or its .to_dict() for a list of "
            "items for each user."
        )


def _holds_items(series: pd.Series, catalogue: pd.Index) -> bool:
    """Whether a series is a plain sequence, or a frame's column of items with its row numbers."""
    index, name = series.index, series.name
    if index.name is not None or index.dtype.kind not in "iu":
        return False
    if name is not None and re.fullmatch(_NUMBER_NAMES, plain(name)):
        return False
    is_column = name is not None and (candidates([name], "item") or not index.isin(catalogue).all())
    return bool(is_column) or index.equals(pd.RangeIndex(len(index)))


def _item_ids(name: str, given: Iterable[Any], catalogue: pd.Index) -> pd.Index:
    """The ids in a flat collection, which must not be a mask, scores or further collections."""
    ids = as_ids(given, "item")
    if ids.dtype.kind == "i":
        # A dense row of a matrix has a number for each item: all 0 or 1, or else mostly 0.
        if len(ids) == len(catalogue) > 2 and (ids.isin((0, 1)).all() or (ids == 0).mean() > 0.5):
            raise _mask_error(name)
    elif not isinstance(ids.dtype, pd.StringDtype):
        for stranger in _of_other_types(ids, catalogue):
            if isinstance(stranger, bool | np.bool_):
                raise _mask_error(name)
            if isinstance(stranger, float) or not is_scalar(stranger):
                raise ValueError(f"{name} holds a {type(stranger).__name__}, not an id. {_FORMS}")
    return ids


def _of_other_types(ids: pd.Index, catalogue: pd.Index) -> list[Any]:
    """One of the ids for each of their types that no known item has."""
    examples = {type(raw): raw for raw in ids}
    for known in catalogue if catalogue.dtype == object else catalogue[:1]:
        examples.pop(type(known), None)
        if not examples:
            break
    return list(examples.values())


def _mask_error(name: str) -> ValueError:
    return ValueError(
        f"{name} holds truth values or a dense row, not ids. For a mask of the catalogue, pass "
        "data.items[mask]; for a user's training items, see seen=."
    )
