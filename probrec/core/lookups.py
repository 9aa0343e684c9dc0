"""From a cell's time and context to arrays that compiled code can take."""

import weakref
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from probrec.core.categories import Categories
from probrec.data import Interactions, columns_of

Index = np.ndarray | int
"""Positions in a catalogue, with -1 for an unknown id."""

DRAW_NUMBER = "number of the draw"
"""In a request to a posterior, this is among each draw's parameters. It seeds unseen groups."""

INDEPENDENT_GROUPS = "independent_groups"
"""The extra of a fit whose predictions give unseen groups effects of their own. One that was saved
without it keeps its answers, which took the site's last row for each. Simulations never do."""

OWN_PICK = "own pick"
"""The column, and the addend, by which picking an item moves the prediction for its cell."""


class Lookup(NamedTuple):
    """The encoding of one raw column, time or context, as an array of numbers.

    Attributes:
        convert: takes the cells' users, items and raw values, which broadcast against each other.
        groups: for an array of group numbers, the raw value of each group. The array indexes the
            site of the lookup's name. That site has one more row, the last, for any unseen group.
            A posterior's unseen groups are told apart by `unseen_groups`.
        alone: the training entries that lack the column. Each is a group of its own, and their
            rows follow those of the `groups`.
        by: "user" or "item", if each group belongs to one.
        check: refuses raw values that make no sense. It runs only if no cell is in any group.
        regroup: like `convert`, but numbers the groups that the given cells form by themselves.
        training: the data that it was made from and its entries' array, which spares encoding them.
    """

    column: str
    convert: Callable[[Index, Index, np.ndarray], np.ndarray]
    groups: np.ndarray | None = None
    alone: np.ndarray = np.zeros(0, int)
    by: str | None = None
    check: Callable[[np.ndarray], None] | None = None
    regroup: Callable[[Index, Index, np.ndarray], np.ndarray] | None = None
    training: tuple[weakref.ref, np.ndarray] | None = None

    def encode(self, user: Index, item: Index, raw: np.ndarray) -> np.ndarray:
        """The array for some cells."""
        array = self.convert(user, item, raw)
        if self.check and array.max(initial=-1) < 0:
            self.check(raw)
        return array

    @property
    def size(self) -> int:
        """The number of groups, not counting the last row."""
        return (0 if self.groups is None else len(self.groups)) + len(self.alone)

    def followed_by(self, fitted: "Lookup") -> "Lookup":
        """For a request: these groups, of a few users' entries, and then the fit's for other cells.

        If each group belongs to one user, those users' own groups are all that they can need.
        """

        def convert(user: Index, item: Index, raw: np.ndarray) -> np.ndarray:
            first, second = self.convert(user, item, raw), fitted.convert(user, item, raw)
            return np.where((first < 0) & (second >= 0), self.size + second, first)

        both = self if self.by == "user" else self._replace(convert=convert)
        return both._replace(check=fitted.check, training=None)

    def earlier_groups(self, now: np.ndarray, before: np.ndarray) -> np.ndarray:
        """(size,) for each group, the fit's group that its entries were in, or -1 for a new one.

        Args:
            now, before: (entries,) each entry's group under this lookup, and under the fit's.
        """
        earlier = np.full(self.size, -1, before.dtype)  # Unlike types take 20 times as long.
        np.maximum.at(earlier, now, before)
        return earlier


def encoded(
    lookups: Mapping[str, Lookup],
    table: Interactions | pd.DataFrame,
    user: Index,
    item: Index,
    rows: np.ndarray | slice = slice(None),
) -> dict[str, np.ndarray]:
    """Each lookup's array, from some `rows` of `Interactions` or a frame, at these positions."""
    if not lookups:
        return {}
    raw = columns_of(table, {lookup.column: None for lookup in lookups.values()})
    return {name: each.encode(user, item, raw[each.column][rows]) for name, each in lookups.items()}


def unseen(site: str) -> str:
    """The name of the column that tells a site's unseen groups apart."""
    return f"unseen {site}"


def unseen_groups(
    lookups: Mapping[str, Lookup],
    columns: Mapping[str, np.ndarray],
    user: np.ndarray,
    item: np.ndarray,
    raw: Mapping[str, np.ndarray] | None = None,
) -> dict[str, np.ndarray]:
    """For each site of groups, a number above 0 for each cell's unseen group, or 0 for a seen one.

    One cell's distribution does not depend on which others share its group. So by default each user
    or item has one unseen group, and a cell's answer does not depend on the rest of its request.

    Args:
        columns: the cells' arrays under the `lookups`.
        raw: the cells' raw columns, to find the groups that a joint simulation needs.
    """
    numbers = {}
    for site, lookup in lookups.items():
        if lookup.groups is not None:
            group = item if lookup.by == "item" else user
            if raw is not None and lookup.regroup:
                group = lookup.regroup(user, item, raw[lookup.column])
            numbers[unseen(site)] = np.where(columns[site] < 0, group + 2, 0).astype(np.int32)
    return numbers


def of_entries(
    lookups: Mapping[str, Lookup], data: Interactions, entries: np.ndarray | slice = slice(None)
) -> dict[str, np.ndarray]:
    """`encoded` for some of the entries of `data`."""
    known = {
        name: each.training[1][entries].copy()
        for name, each in lookups.items()
        if each.training and each.training[0]() is data
    }
    others = {name: each for name, each in lookups.items() if name not in known}
    return known | encoded(
        others, data, data.user_index[entries], data.item_index[entries], entries
    )


def of_training(
    lookups: Mapping[str, Lookup], data: Interactions, entries: np.ndarray | slice
) -> dict[str, np.ndarray]:
    """`encoded` for some of the entries of the data that the lookups were made from."""
    arrays = of_entries(lookups, data, entries)
    for name, lookup in lookups.items():
        groups, alone = lookup.groups, lookup.alone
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


def plain_lookup(data: Interactions, column: str) -> Lookup:
    """For a model's own `cell`: numbers and times as they are, and categories by their places."""
    seen = columns_of(data, [column])[column]
    categories = None if seen.dtype.kind in "biuf" else Categories(data, column)
    indices = seen.dtype.kind in "biu" and _are_indices(seen.astype(float))

    def encode(user: Index, item: Index, raw: np.ndarray) -> np.ndarray:
        if categories is not None:
            places = categories.codes(raw)
            if (unseen := places < 0).any():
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
