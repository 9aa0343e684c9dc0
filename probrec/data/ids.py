"""Raw ids and their positions in a catalogue.

An id is any hashable value. Whole floats are integers (1.0 is 1), text is never a number
("1" is not 1), and a missing id is an error.
"""

import re
import threading
from collections.abc import Hashable, Iterable, Sequence
from datetime import datetime
from numbers import Number
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

Ids: TypeAlias = Iterable[Hashable] | np.ndarray | pd.Index | pd.Series
"""Raw ids, in any flat collection."""

NAMELESS = "(nameless)"
"""The id of the one user of entries that name none. No real id should look like it."""

_LOOKING_UP = threading.Lock()
"""pandas fills an index's hash table on first use, and another thread may read it half full."""

_FEW = 24
"""So many ids are found more quickly one by one."""

_TEXT = pd.Index([""]).dtype


def as_ids(ids: Any, side: str) -> pd.Index:
    """One id or `Ids` as a flat index of a canonical type, in their order and with repeats."""
    if not pd.api.types.is_list_like(ids):
        ids = [ids]
    if (plain := _plain_ids(ids)) is not None:
        return plain
    if isinstance(ids, pd.MultiIndex) or not hasattr(ids, "__array__"):
        # Through objects: inferring a type at once would round long integers that sit by a float.
        ids = np.fromiter(ids, dtype=object)
    elif not isinstance(ids, pd.Index | pd.Series):
        ids = np.asarray(ids)
    if ids.ndim != 1:
        raise ValueError(f"{side} ids must be a flat list, not an array of shape {ids.shape}.")
    dtype = object if ids.dtype == object else None  # `_narrowed` infers their type.
    index = pd.Index(ids, dtype, copy=False, tupleize_cols=False).rename(None)
    if (absent := index.isna()).any():
        raise ValueError(
            f"{absent.sum():,} {side} id(s) are missing, the first at position {absent.argmax()}. "
            "Drop those rows or give them ids."
        )
    if isinstance(index, pd.CategoricalIndex):
        return as_ids(index.categories, side).take(index.codes)
    if index.dtype == object:
        index = _narrowed(index)
    if index.dtype.kind == "f":
        numbers = index.to_numpy()
        if not (np.isfinite(numbers) & (numbers == np.rint(numbers))).all():
            return pd.Index(numbers, dtype=np.float64)
        if (np.abs(numbers) > 2.0 ** (np.finfo(numbers.dtype).nmant + 1)).any():
            raise ValueError(
                f"The {side} ids are floats too large to be exact, such as "
                f"{np.abs(numbers).max():.0f}, so distinct ids may have merged. "
                "Load them as integers or as text."
            )
        return pd.Index(numbers.astype(np.int64), copy=False)
    if index.dtype.kind in "iu":
        unsigned = index.dtype.kind == "u" and len(index) and index.max() > np.iinfo(np.int64).max
        return pd.Index(index.to_numpy(np.uint64 if unsigned else np.int64), copy=False)
    is_text = index.dtype != object and pd.api.types.is_string_dtype(index.dtype)
    return index.astype(str) if is_text else index


def _plain_ids(ids: Any) -> pd.Index | None:
    """`as_ids` for integers or text that need no inference, which would be most of a request."""
    if isinstance(ids, list):
        if (types := {*map(type, ids)}) == {str}:
            return pd.Index(ids, _TEXT)
        is_whole = types in ({int}, {np.int64}) and max(map(abs, ids)) < 2**63
        return pd.Index(np.array(ids), copy=False) if is_whole else None
    is_ready, dtype = type(ids) is pd.Index and ids.name is None, getattr(ids, "dtype", None)
    if isinstance(dtype, np.dtypes.Int64DType) and ids.ndim == 1:
        return ids if is_ready else pd.Index(np.asarray(ids), copy=False)
    if isinstance(dtype, pd.StringDtype) and dtype == _TEXT:
        ids = ids if is_ready else pd.Index(getattr(ids, "array", ids), copy=False)
        return None if ids.hasnans else ids
    return None


def as_catalogue(ids: Ids, side: str) -> pd.Index:
    """Ids that must each appear once, in the order given."""
    catalogue = as_ids(ids, side)
    if catalogue.has_duplicates:
        repeated = catalogue[catalogue.duplicated()].tolist()[0]
        raise ValueError(f"The {side} id {repeated!r} is listed more than once. List each once.")
    return catalogue


def enumerate_ids(ids: pd.Series, side: str) -> tuple[pd.Index, np.ndarray]:
    """The sorted catalogue of the distinct ids, and the position of each id (none missing)."""
    if isinstance(ids.dtype, pd.CategoricalDtype):
        codes, distinct = ids.factorize()
    else:
        ids = ids if ids.dtype.kind == "i" else as_ids(ids, side)
        if ids.dtype.kind == "i" and len(ids):  # Small integers need no hashing or sorting.
            numbers = ids.to_numpy()
            if numbers.min() >= 0 and (highest := int(numbers.max())) < 4 * len(ids):
                present = np.zeros(highest + 1, dtype=bool)
                present[numbers] = True
                positions = np.cumsum(present, dtype=np.int32) - 1
                return pd.Index(np.flatnonzero(present)), positions[numbers]
        codes, distinct = ids.factorize()
    distinct = as_ids(distinct, side)
    order = _sort_order(distinct)
    return distinct.take(order), np.argsort(order).astype(np.int32)[codes]


def enumerate_few(ids: list[int] | list[str], side: str) -> tuple[pd.Index, np.ndarray]:
    """`enumerate_ids` for a short list of integers, or of texts."""
    position = {raw: number for number, raw in enumerate(sorted({*ids}))}
    return as_ids([*position], side), np.array([position[raw] for raw in ids], np.int32)


def find_few(catalogue: pd.Index, ids: Sequence[int | str]) -> np.ndarray:
    """The positions of integers or texts, one by one; -1 for all in a catalogue of neither."""
    if catalogue.dtype.kind not in "iO":
        return np.full(len(ids), -1, np.int32)
    with _LOOKING_UP:
        return np.array([_position(catalogue, raw) for raw in ids], np.int32)


def locate(catalogue: pd.Index, ids: Ids | Hashable, side: str) -> np.ndarray:
    """The position of each id in the catalogue (int32), and -1 for an id that is not in it.

    `side` is "user" or "item", for messages. Ids of another type than the catalogue's are an
    error, since treating them as unknown would hide the mistake.
    """
    ids = as_ids(ids, side)
    positions = match(catalogue, ids, side)
    is_alike = _is_plain(ids) and ids.dtype == catalogue.dtype
    if not is_alike and len(catalogue) and (positions < 0).any():
        known = _examples_by_type(catalogue)
        for name, unknown in _examples_by_type(ids[positions < 0]).items():
            if name not in known:
                raise _mismatch(unknown, next(iter(known.values())), side)
    return positions


def append_ids(catalogue: pd.Index, ids: pd.Index, side: str) -> pd.Index:
    """The catalogue followed by those of the distinct `ids` that it lacks.

    A new id may be of another type ("me" among integers) unless it spells a known one.
    """
    new = ids[match(catalogue, ids, side) < 0]
    if not len(new):
        return catalogue
    if new.dtype == catalogue.dtype:
        return catalogue.append(new)
    return as_ids([*catalogue, *new], side)


def match(catalogue: pd.Index, ids: pd.Index, side: str) -> np.ndarray:
    """Like `locate`, but an id of another type is merely unknown unless it spells a known one."""
    if ids is catalogue:
        return np.arange(len(ids), dtype=np.int32)
    if len(ids) <= _FEW and _is_plain(catalogue) and _is_plain(ids):
        raws = ids.tolist()
        if catalogue.dtype.kind == ids.dtype.kind:
            return find_few(catalogue, raws)
        twins = find_few(catalogue, [*map(_respelled, raws)])
        if twins.max(initial=-1) >= 0:
            raise _mismatch(raw := raws[(twins >= 0).argmax()], _respelled(raw), side)
        return twins
    if catalogue.dtype != ids.dtype:
        # Compared as objects, so that pandas neither parses text as dates nor rounds integers.
        catalogue, ids = catalogue.astype(object), ids.astype(object)
    with _LOOKING_UP:
        positions = catalogue.get_indexer(ids).astype(np.int32)
    if catalogue.dtype == object and (positions < 0).any():
        spelled = {str(known): known for known in catalogue}
        for unknown in ids[positions < 0].unique():
            if str(unknown) in spelled:
                raise _mismatch(unknown, spelled[str(unknown)], side)
    return positions


def _is_plain(ids: pd.Index) -> bool:
    """Whether the ids are all 64-bit integers, or all text."""
    return isinstance(ids.dtype, np.dtypes.Int64DType | pd.StringDtype)


def _respelled(raw: int | str) -> int | str:
    """An integer as text, and text as the integer that is written so, if any."""
    if isinstance(raw, int):
        return str(raw)
    return int(raw) if re.fullmatch("0|-?[1-9][0-9]{0,18}", raw) else raw


def _position(catalogue: pd.Index, raw: int | str) -> int:
    try:
        return int(catalogue.get_loc(raw))
    except KeyError:
        return -1


def _narrowed(index: pd.Index) -> pd.Index:
    """An index of objects as integers, text or timestamps, if that is all it holds."""
    content = pd.api.types.infer_dtype(index)
    if content in ("mixed-integer-float", "mixed-integer", "mixed"):
        whole = (int(i) if isinstance(i, float) and i.is_integer() else i for i in index)
        index = pd.Index(np.fromiter(whole, dtype=object), dtype=object, tupleize_cols=False)
        content = pd.api.types.infer_dtype(index)
    if content in ("integer", "floating", "string", "datetime", "datetime64"):
        return index.infer_objects()
    return index


def _sort_order(distinct: pd.Index) -> np.ndarray:
    try:
        return distinct.argsort()
    except TypeError:  # Ids of mixed types have no order of their own.
        keys = [
            (_type_name(i), i if isinstance(i, int | np.integer) else 0, str(i)) for i in distinct
        ]
        return np.array(sorted(range(len(keys)), key=keys.__getitem__))


def _type_name(raw: Hashable) -> str:
    for types, name in ((str, "text"), (Number, "number"), (datetime, "timestamp")):
        if isinstance(raw, types):
            return name
    return type(raw).__name__


def _examples_by_type(ids: pd.Index) -> dict[str, Hashable]:
    """The first id of each type, by the type's name."""
    return {_type_name(raw): raw for raw in (ids if ids.dtype == object else ids[:1])[::-1]}


def _mismatch(given: Hashable, known: Hashable, side: str) -> ValueError:
    return ValueError(
        f"The {side} id {given!r} ({_type_name(given)}) is not of the type of the known {side} "
        f"ids, such as {known!r} ({_type_name(known)}). Use one type throughout: convert the "
        f"column with .astype(str) or .astype(int), or read every file, the training file too, "
        f'with read(path, text_ids="{side}").'
    )


def moved(index: np.ndarray, moves: np.ndarray, old: pd.Index, side: str) -> np.ndarray:
    """Positions in a new catalogue, given where each id of the `old` one `moves` to."""
    moved = moves[index]
    if (lost := moved < 0).any():
        absent = old.take(pd.unique(index[lost])).tolist()
        raise ValueError(
            f"{len(absent):,} {side}(s) with entries, such as {absent[0]!r}, are not in {side}s=. "
            "Add them to it, or drop their entries."
        )
    return moved
