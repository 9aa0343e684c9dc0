"""`Query`: who asks, and what is known of them."""

import functools
from collections.abc import Sequence
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, Self

import jax
import numpy as np
import pandas as pd
from scipy import sparse

from probrec.core import Cells
from probrec.data import Interactions
from probrec.data.cleaning import require_same_unit, seconds
from probrec.data.ids import locate, match
from probrec.data.inclusion import picked
from probrec.ops.ragged import RowIndex, owners
from probrec.serving.asked_cells import Columns
from probrec.serving.draws import Draws

When = Literal["next", "any"]
"""The pick that a request is about: the user's next, or one from anywhere in their history."""


class Histories(NamedTuple):
    """Some users' entries, laid out like the rows of a CSR matrix. Each row is in input order.

    Attributes:
        indptr: (users + 1,) where each user's entries begin.
        item: (entries,) positions in the fit's catalogue.
        value: (entries,).
        weight, time: (entries,) or None. Times are float64, dates as epoch seconds; NaN for none.
        user: (users,) each one's position in the fit's catalogue, or -1 for a newcomer.
        trained: (users,) whether the entries are just those that the user has in training.
    """

    indptr: np.ndarray
    item: np.ndarray
    value: np.ndarray
    weight: np.ndarray | None
    time: np.ndarray | None
    user: np.ndarray
    trained: np.ndarray

    @classmethod
    def of(
        cls, data: Interactions, users: np.ndarray | None = None, index: RowIndex | None = None
    ) -> Self:
        """Those of the users at some positions, by default all. `index` is of `data`'s users."""
        users = np.arange(data.n_users) if users is None else users
        indptr, entries = (index or RowIndex.of(data.user_index, data.n_users)).select(users)
        weight = None if data.weight is None else data.weight[entries]
        time = None if data.time is None else seconds(data.time[entries], len(entries))
        item, value = data.item_index[entries], data.value[entries]
        return cls(indptr, item, value, weight, time, users, users >= 0)

    @property
    def row(self) -> np.ndarray:
        """(entries,) which of the users each entry belongs to."""
        return owners(self.indptr)

    def amounts(self, unit_weight: float) -> np.ndarray:
        """(entries,) how many each counts for, if one of `unit_weight` counts once."""
        return np.ones(len(self.item)) if self.weight is None else self.weight / unit_weight

    def take(self, rows: np.ndarray | slice) -> "Histories":
        """Those of some of the users."""
        lengths = np.append(np.diff(self.indptr), 0)  # The row -1 is empty.
        rows = np.arange(len(self.user))[rows] if isinstance(rows, slice) else rows
        indptr, entries = RowIndex(self.indptr, lengths, None).select(rows)
        weight, time = (None if a is None else a[entries] for a in (self.weight, self.time))
        item, value = self.item[entries], self.value[entries]
        return Histories(indptr, item, value, weight, time, self.user[rows], self.trained[rows])

    def where(self, kept: np.ndarray) -> "Histories":
        """The same users, with the entries that a mask keeps."""
        if kept.all():
            return self
        weight, time = (None if a is None else a[kept] for a in (self.weight, self.time))
        indptr, item, value = (
            np.r_[0, kept.cumsum()][self.indptr],
            self.item[kept],
            self.value[kept],
        )
        return Histories(indptr, item, value, weight, time, self.user, self.trained)

    def matrix(self, values: np.ndarray, n_items: int) -> sparse.csr_array:
        """(users, items) a sparse matrix with one of `values` for each entry."""
        arrays = values, self.item, self.indptr  # Copied, as SciPy sorts them in place.
        return sparse.csr_array(arrays, (len(self.user), n_items), copy=True)


class EntriesByUser:
    """Entries on the fit's catalogue of items, and an index that finds each user's.

    Attributes:
        counts: (users,) each one's entries, including any that another process holds.
    """

    def __init__(self, data: Interactions, counts: np.ndarray) -> None:
        self.data, self.counts = data, counts

    @functools.cached_property
    def index(self) -> RowIndex:
        return RowIndex.of(self.data.user_index, self.data.n_users)

    @functools.cached_property
    def seen(self) -> np.ndarray:
        """(entries,) the item that each entry marks as seen; -1 for one shown and not picked."""
        mask = picked(self.data)
        return self.data.item_index if mask is None else np.where(mask, self.data.item_index, -1)


class Query(NamedTuple):
    """Who asks, and what is known of them. `Scorer.condition` makes one.

    Without a history, `entries` and `draws` are the fit's own, and nothing is copied. With one,
    they hold these users alone.

    Attributes:
        users: their distinct raw ids. A scorer's `rows` are positions in this.
        position: (users,) in the fit's catalogue, or -1 for a newcomer.
        changed: (users,) whether the request gave entries of theirs.
        informed: (users,) whether more is known of each than of a stranger.
        entries: the users' entries, from training and from the request.
        draws: the model's parameters, with the users' rows solved for those entries.
        slot: (users,) each one's place among the users of `entries` and `draws`, or -1.
        context: the time and the context at which to score: one for all cells, or one for each.
        sds: posterior standard deviations to add to the mean score in lists.
        chosen_draw: (users,) the one draw that scores each list, in Thompson sampling.
        devices: the devices to spread lists over.
        inner: the query for a second scorer, if the fit's scorer holds one.
        when: "next" or "any": the pick that a model of choice is asked about. None for its default.
    """

    users: pd.Index
    position: np.ndarray
    changed: np.ndarray
    informed: np.ndarray
    entries: EntriesByUser
    draws: Draws
    slot: np.ndarray
    context: Columns = MappingProxyType({})
    sds: float | None = None
    chosen_draw: np.ndarray | None = None
    devices: Sequence[jax.Device] | None = None
    inner: "Query | None" = None
    when: str | None = None

    @property
    def known(self) -> np.ndarray:
        """(users,) whether each has an entry."""
        return (self.slot >= 0) & (self.entries.counts[self.slot] > 0)

    def cells(self, row: np.ndarray, item: np.ndarray) -> Cells:
        """Some cells at the query's context, as the model takes them with `draws`."""
        return self.draws.cells(self.slot[row], item, self.context)

    def histories(self, rows: np.ndarray | slice = slice(None)) -> Histories:
        """The entries of some of the users, by default all."""
        found = Histories.of(self.entries.data, self.slot[rows], self.entries.index)
        position = self.position[rows]
        return found._replace(user=position, trained=(position >= 0) & ~self.changed[rows])

    def of_users(self, users: pd.Index) -> "Query":
        """The query of those of its users who have these distinct raw ids."""
        return self.take(match(self.users, users, "user"))._replace(users=users)

    def take(self, rows: np.ndarray) -> "Query":
        """The query of the users in some rows. A row may repeat, to be scored by several draws."""
        names = ("users", "position", "changed", "informed", "slot", "chosen_draw")
        arrays = {name: a[rows] for name in names if (a := getattr(self, name)) is not None}
        return self._replace(inner=self.inner and self.inner.take(rows), **arrays)


def on_catalogues(entries: Interactions, users: pd.Index, items: pd.Index) -> Interactions:
    """Those of the entries whose user and item are in these catalogues, renumbered for them."""
    user, item = entries.user_index, entries.item_index
    if entries.users is not users:
        user = match(users, entries.users, "user")[user]
    if entries.items is not items:
        item = locate(items, entries.items, "item")[item]
    if min(user.min(initial=0), item.min(initial=0)) < 0:
        kept = (user >= 0) & (item >= 0)
        entries, user, item = entries.take(kept), user[kept], item[kept]
    return _renumbered(entries, users, items, user, item, entries.event_log)


def with_training(training: EntriesByUser, new: Interactions, position: np.ndarray) -> Interactions:
    """`new` joined to the training entries of its users, who have these positions in training."""
    if position.max(initial=-1) < 0:
        return new
    indptr, numbers = training.index.select(position)
    data = training.data
    if data.time is not None and new.time is not None:
        require_same_unit(data.time, new.time)  # A few users' own times would not show the unit.
    old = _renumbered(data, data.users, data.items, data.user_index, data.item_index).take(numbers)
    # `extend` passes over the catalogue, so it is given a catalogue of just the items that occur.
    occurring, item = np.unique(np.append(old.item_index, new.item_index), return_inverse=True)
    few, user = pd.Index(occurring), owners(indptr).astype(np.int32)
    both = _renumbered(old, new.users, few, user, item[: len(old)])._extended(
        _renumbered(new, new.users, few, new.user_index, item[len(old) :], new.event_log)
    )
    item = occurring[both.item_index]
    return _renumbered(both, new.users, new.items, both.user_index, item, both.event_log)


def _renumbered(
    data: Interactions,
    users: pd.Index,
    items: pd.Index,
    user: np.ndarray,
    item: np.ndarray,
    log: pd.DataFrame | None = None,
) -> Interactions:
    """The entries on other catalogues, without the features and all else that is not per entry."""
    fields: dict[str, Any] = data.entry_fields() | {"user_index": user, "item_index": item}
    return Interactions(
        users, items, **fields, has_values=data.has_values, kind=data.kind, event_log=log
    )
