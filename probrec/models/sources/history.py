"""`History`: a few users' picks as a source reads them, and the ways to weigh them."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse

from probrec.data import Interactions
from probrec.ops.settings import Positive, Settings
from probrec.serving.query import Histories

_LIKING_SPAN = 0.3
"""Liking reaches 1 or -1 this far from the middle of the scale: at 4.1 and 1.4 of 0.5 to 5."""

_DISLIKE = -0.9
"""A rating with no more liking is a dislike: up to 1.5 of 0.5 to 5 stars, and 1 of 1 to 5."""

_HALVINGS = 10
"""A pick that counts a thousandth of the latest is dropped, which makes recent picks cheap."""


class Weighing(Settings):
    """How much each pick of a history counts. By default all count alike.

    Args:
        half_life: a pick's weight halves with every so many later picks. A tie counts for a half.
        by: "value" weighs a pick by its value's rank among the user's own, from 0 to 2. "liking"
            weighs it by its rating's place on the scale, from -1 to 1. Under any other a disliked
            item has no weight.
        normalised: whether each user's weights are scaled to unit length.
    """

    half_life: Positive | None = None
    by: Literal["value", "liking"] | None = None
    normalised: bool = True

    @property
    def name(self) -> str:
        words = [self.by, f"half-life {self.half_life:g}" if self.half_life else None]
        return ", ".join(filter(None, words)) or "all alike"

    def __repr__(self) -> str:
        given = {name: v for name, v in self.fields().items() if v is not None and v is not True}
        return f"Weighing({', '.join(f'{name}={v!r}' for name, v in given.items())})"


def liking(ratings: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Each rating's place on the (lowest, highest) scale, from -1 to 1."""
    place = (ratings - scale[0]) / (scale[1] - scale[0])
    return ((place - 0.5) / _LIKING_SPAN).clip(-1, 1)


def is_disliked(ratings: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Whether each rating is near the bottom of the scale. With an empty `scale`, none is."""
    return liking(ratings, scale) <= _DISLIKE if len(scale) else np.zeros(len(ratings), bool)


@dataclasses.dataclass(frozen=True, eq=False)
class History:
    """The picks of a few users.

    Attributes:
        entries: each user's items, once each and at their latest time, laid out like the rows of a
            CSR matrix: `indptr`, `row`, `item`, `value`, `time` and `user`.
        events: likewise, but with every repeat of an item.
        n_items: the size of the catalogue.
        weighings: the model's ways to weigh a history.
        data: the training data.
        scale: the ends of the rating scale; empty if the values are no ratings.
        unit_weight: the weight of an entry that counts as one pick.
        may_repeat: whether the users may pick their own items again.
        features: a row for each user, if the request described any.
        only: for an explanation, the one item that keeps its weight in each row.
    """

    entries: Histories
    events: Histories
    n_items: int
    weighings: tuple[Weighing, ...]
    data: Interactions
    scale: np.ndarray
    unit_weight: float
    may_repeat: bool
    features: pd.DataFrame | None = None
    only: np.ndarray | None = None

    @property
    def n_users(self) -> int:
        return len(self.entries.user)

    def matrix(self, weighing: Weighing | None = None) -> sparse.csr_array:
        """(users, items) the weight of each pick.

        Args:
            weighing: by default the first of `weighings`.
        """
        return self.stacked([weighing or self.weighings[0]])

    def stacked(
        self, weighings: Sequence[Weighing], multiples: np.ndarray | None = None
    ) -> sparse.csr_array:
        """(weighings * users, items) each weighing's `matrix`, one below another.

        Args:
            weighings: some ways to weigh the picks.
            multiples: (items,) a number to multiply each item's weights by.
        """
        entries, weights = self.entries, np.stack([*map(self.weights, weighings)])
        if multiples is not None:
            weights *= multiples[entries.item]
        which, entry = weights.nonzero()
        shape = len(weighings) * self.n_users, self.n_items
        indptr = (which * self.n_users + self._row[entry]).searchsorted(np.arange(shape[0] + 1))
        arrays = weights[which, entry], entries.item[entry], indptr.astype(entries.item.dtype)
        return sparse.csr_array(arrays, shape)

    def sums(
        self, weighings: Sequence[Weighing], rows: Any, multiples: np.ndarray | None = None
    ) -> np.ndarray:
        """(weighings, users, columns) the weighted sums of the picked items' rows.

        Args:
            weighings, multiples: as in `stacked`.
            rows: (items, columns) a dense or a sparse array.
        """
        if self.n_users == 1 and isinstance(rows, np.ndarray):  # A sparse matrix is slow to make.
            item, weights = self.entries.item, np.stack([*map(self.weights, weighings)])
            found = (weights if multiples is None else weights * multiples[item]) @ rows[item]
        else:
            found = self.stacked(weighings, multiples) @ rows
            found = found.toarray() if sparse.issparse(found) else found
        return found.reshape(len(weighings), self.n_users, rows.shape[1])

    def weights(self, weighing: Weighing) -> np.ndarray:
        """(entries,) the weight of each of `entries`.

        Args:
            weighing: a way to weigh the picks.
        """
        if weighing not in self._weights:
            self._weights[weighing] = self.weighed(self.entries, weighing)
        return self._weights[weighing]

    def weighed(self, picks: Histories, weighing: Weighing) -> np.ndarray:
        """The weight of each of some picks.

        Args:
            picks: `entries` or `events`.
            weighing: a way to weigh them.
        """
        are_entries = picks is self.entries
        row, weights = self._row if are_entries else picks.row, self.amounts(picks)
        if weighing.by == "liking":
            weights = weights * (liking(picks.value, self.scale) if len(self.scale) else 0)
        else:
            weights = weights * ~is_disliked(picks.value, self.scale)
        if weighing.by == "value":
            weights *= 2 - (2 * _above(row, picks.value) + 1) / np.diff(picks.indptr)[row]
        if weighing.half_life:
            halvings = (self._ages if are_entries else _ages(picks)) / weighing.half_life
            if weighing.normalised:
                least = np.full(self.n_users, np.inf)
                np.minimum.at(least, row, np.where(weights, halvings, 1e30))
                halvings = np.abs(halvings - least[row])
                weights *= halvings <= _HALVINGS
            weights *= np.exp2(-halvings.clip(max=40))  # Smaller floats make products slow.
        if weighing.normalised:
            # Lukewarm ratings should not be scaled up to strong ones.
            sizes = self.amounts(picks) if weighing.by == "liking" else weights
            weights /= np.sqrt(np.bincount(row, sizes**2)).clip(min=1e-30)[row]
        if self.only is not None:
            weights *= picks.item == self.only[row]
        return weights.astype(np.float32)

    def amounts(self, picks: Histories) -> np.ndarray:
        """How many picks each of some entries counts for, by its weight in the data.

        Args:
            picks: `entries` or `events`.
        """
        return picks.amounts(self.unit_weight)

    def of_first(self, n_items: int) -> "History":
        """The picks among the first items of the catalogue.

        Args:
            n_items: how many of them.
        """
        if n_items == self.n_items:
            return self
        entries, events = (each.where(each.item < n_items) for each in (self.entries, self.events))
        return dataclasses.replace(self, entries=entries, events=events, n_items=n_items)

    @functools.cached_property
    def _weights(self) -> dict[Weighing, np.ndarray]:
        return {}

    @functools.cached_property
    def _row(self) -> np.ndarray:
        return self.entries.row

    @functools.cached_property
    def _ages(self) -> np.ndarray:
        return _ages(self.entries)


def once_each(events: Histories) -> Histories:
    """Each user's items once, at their latest time. Values add up, and weights are averaged."""
    cell = events.row.astype(np.int64) << 32 | events.item
    ascending = np.sort(cell)
    if not (ascending[1:] == ascending[:-1]).any():
        return events
    order, ends = (
        np.lexsort((filled_times(events), cell)),
        np.flatnonzero(np.diff(ascending, append=-1)),
    )
    value, sizes = events.value.astype(float), np.diff(ends, prepend=-1)
    value[order[ends]] = np.add.reduceat(value[order], ends - sizes + 1)
    if (weight := events.weight) is not None:
        weight = weight.astype(float)
        weight[order[ends]] = np.add.reduceat(weight[order], ends - sizes + 1) / sizes
    is_latest = np.bincount(order[ends], minlength=len(order)) > 0
    return events._replace(value=value, weight=weight).where(is_latest)


def filled_times(picks: Histories) -> np.ndarray:
    """The times, with infinities for those that are missing.

    Untimed picks at the end of a history came after the fit, so they are the user's latest. Any
    others are taken as the oldest, where they disturb nothing.
    """
    if picks.time is None:
        return np.full(len(picks.item), np.inf)
    if not (is_missing := np.isnan(picks.time)).any():
        return picks.time
    timed_so_far = np.r_[0, np.cumsum(~is_missing)]
    is_at_end = timed_so_far[1:] == timed_so_far[picks.indptr[1:]][picks.row]
    return np.where(is_missing, np.where(is_at_end, np.inf, -np.inf), picks.time)


def _ages(picks: Histories) -> np.ndarray:
    return _above(picks.row, filled_times(picks))


def _above(row: np.ndarray, values: np.ndarray) -> np.ndarray:
    """(entries,) how many others of its row have a higher value. A tie counts for a half."""
    order = np.lexsort((-values, row))
    values, is_first = values[order], np.ones(len(row), bool)
    is_first[1:] = (row[1:] != row[:-1]) | (values[1:] != values[:-1])
    begins, run = np.flatnonzero(is_first), is_first.cumsum() - 1
    middles = (begins + np.append(begins[1:], len(row)) - 1) / 2
    above = np.empty(len(row))
    above[order] = middles[run] - row.searchsorted(row)
    return above
