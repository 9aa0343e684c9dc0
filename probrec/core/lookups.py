"""From a cell's time and context to arrays that compiled code can take."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probrec.data import Interactions, columns_of, locate


class Lookup(NamedTuple):
    """How to make one array of cells' users, items and raw `column`, all of which broadcast.

    Attributes:
        groups: if the array indexes the site of the lookup's name, what its rows stand for. That
            site then has one more row, the last, for any other group.
        alone: the training entries that lack the column. Each is a group of its own, and those
            rows follow the `groups`.
        by: "user" or "item", if each group belongs to one.
    """

    column: str
    encode: Callable[[Any, Any, np.ndarray], np.ndarray]
    groups: np.ndarray | None = None
    alone: np.ndarray = np.zeros(0, int)
    by: str | None = None

    @property
    def size(self) -> int:
        """The number of groups, less the last."""
        return (0 if self.groups is None else len(self.groups)) + len(self.alone)

    def followed_by(self, other: "Lookup") -> "Lookup":
        """For a site that has these groups, and then the `other`'s for the cells in none."""

        def encode(*cells: Any) -> np.ndarray:
            first, second = self.encode(*cells), other.encode(*cells)
            return np.where((first < 0) & (second >= 0), self.size + second, first)

        return self._replace(encode=encode)


def encoded(
    lookups: Mapping[str, Lookup], table: Any, user: Any, item: Any, rows: Any = slice(None)
) -> dict[str, Any]:
    """Each lookup's array, from some `rows` of `Interactions` or a frame, at these positions."""
    if not lookups:
        return {}
    raw = columns_of(table, {lookup.column: None for lookup in lookups.values()})
    return {name: each.encode(user, item, raw[each.column][rows]) for name, each in lookups.items()}


def of_training(lookups: Mapping[str, Lookup], data: Interactions, entries: Any) -> dict[str, Any]:
    """`encoded` for some of the entries of the data that the lookups were made from."""
    arrays = encoded(lookups, data, data.user_index[entries], data.item_index[entries], entries)
    for name, (_, _, groups, alone, _) in lookups.items():
        if groups is not None and len(alone):
            own = len(groups) + alone.searchsorted(np.arange(len(data))[entries])
            arrays[name] = np.where(arrays[name] < 0, own, arrays[name]).astype(np.int32)
    return arrays


def as_numbers(raw: np.ndarray, column: str) -> np.ndarray:
    """A column that has to be numeric, as float64."""
    if raw.dtype.kind not in "biuf" and raw.size:
        raise ValueError(
            f"The column {column!r} must hold numbers, not {raw.ravel()[:1].tolist()[0]!r}. "
            f"Convert it or, for categories, use terms.Group({column!r})."
        )
    return raw.astype(float)


def category_codes(seen: np.ndarray, column: str) -> Callable[[np.ndarray], np.ndarray]:
    """The function from values to their places among those `seen`, sorted, or -1."""
    categories = pd.Index(pd.factorize(seen, sort=True)[1])

    def codes(raw: np.ndarray) -> np.ndarray:
        try:
            return locate(categories, raw.ravel(), column).reshape(raw.shape)
        except ValueError as error:
            raise ValueError(
                f"The column {column!r} held values like {categories.tolist()[0]!r} in training, "
                f"and now holds others like {raw.ravel()[:1].tolist()[0]!r}. Convert it."
            ) from error

    return codes


def plain_lookup(data: Interactions, column: str) -> Lookup:
    """For a model's own `cell`: numbers and times as they are, and categories by their places."""
    seen = columns_of(data, [column])[column]
    codes = None if seen.dtype.kind in "biuf" else category_codes(seen, column)
    indices = seen.dtype.kind in "biu" and _are_indices(seen.astype(float))

    def encode(user: Any, item: Any, raw: np.ndarray) -> np.ndarray:
        if codes is not None:
            if (unseen := (places := codes(raw)) < 0).any():
                raise ValueError(
                    f"The {column} {raw[unseen].tolist()[0]!r} is not in the training data, so "
                    f"the model has no place for it. Drop such rows, or use terms.Group."
                )
            return places
        if np.isnan(numbers := as_numbers(raw, column)).any():
            raise ValueError(
                f"The model reads the column {column!r}, which some cells lack. Add it to the "
                f"data or, for lists, pass context={{{column!r}: ...}}."
            )
        # Whole numbers stay integers, so that they can index a site.
        return numbers.astype(np.int32) if indices and _are_indices(numbers) else numbers

    return Lookup(column, encode)


def _are_indices(numbers: np.ndarray) -> bool:
    return not (numbers % 1).any() and np.abs(numbers).max(initial=0) < 2**31
