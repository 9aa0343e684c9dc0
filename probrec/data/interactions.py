"""`Interactions`: the observed cells of a users-by-items matrix, with their raw ids."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from probrec.data import building, cleaning, feature_frames, joining, kinds, repeats
from probrec.data.columns import Table, as_frame
from probrec.data.ids import Ids, append_ids, as_catalogue, locate, match, moved
from probrec.data.part import Part
from probrec.ops import display

ENTRY_FIELDS = ("user_index", "item_index", "value", "time", "weight", "shown", "context")
"""The fields that have a row for each entry."""

_OPTIONAL = ("time", "weight", "shown")
_FEATURES = ("user_features", "item_features")
_IDS_DISPLAYED = 4


@dataclass(frozen=True, eq=False, repr=False)
class Interactions:
    """Ratings, counts or events: one entry for each (user, item) cell, or with context several.

    Build one with `read`, `from_frame` or `from_matrix`, which check their input.

    Attributes:
        users, items: the catalogues: the raw id at each position.
        user_index, item_index: (entries,) int32 positions, in input order.
        value: (entries,) float32 when that is lossless, else float64.
        time, weight: (entries,) or None.
        has_values: False for events with no value column; `value` then counts the events.
        scale: the (lowest, highest) possible value, if it was given.
        part: how a split made this data, or None.
        user_features, item_features: frames indexed like the catalogues, or None.
        shown: (entries,) True where the item was shown at random and the user had not chosen to
            rate it, or None. `fit_anchored` marks the anchor's ratings so.
        kind: "ratings", "counts", or None if nothing tells.
        source: the column that took each role.
        context: a frame with a row for each entry, or None. Only with one may a cell repeat.
        event_log: the timed events that were added into one count, or None; see `events`.
        labels: the number that each word of the value column stood for, or None.
    """

    users: pd.Index
    items: pd.Index
    user_index: np.ndarray
    item_index: np.ndarray
    value: np.ndarray
    time: np.ndarray | None = None
    weight: np.ndarray | None = None
    has_values: bool = True
    scale: tuple[float, float] | None = None
    part: Part | None = None
    user_features: pd.DataFrame | None = None
    item_features: pd.DataFrame | None = None
    shown: np.ndarray | None = None
    kind: kinds.Kind | None = None
    source: dict[str, Hashable] = field(default_factory=dict)
    context: pd.DataFrame | None = None
    event_log: pd.DataFrame | None = None
    labels: dict[Hashable, float] | None = None

    @classmethod
    def from_frame(
        cls,
        df: Table,
        user: Hashable = None,
        item: Hashable = None,
        value: Hashable = None,
        time: Hashable = None,
        weight: Hashable = None,
        *,
        context: Sequence[Hashable] | None = None,
        users: Ids | None = None,
        items: Ids | None = None,
        kind: kinds.Kind | None = None,
        unrated: float | str | None = None,
        scale: tuple[float, float] | None = None,
        duplicates: str = "error",
        missing: str = "error",
        labels: Mapping[Any, float] | None = None,
        dayfirst: bool | None = None,
        text_ids: bool | str = False,
        ordered: bool = False,
    ) -> Interactions:
        """From a pandas or polars frame with a row for each rating or event.

        Args:
            df: the frame.
            user, item, value, time, weight: column names. One left out is found by its name.
                False says there is none: with `value=False` each row is an event, and the
                events of a cell are counted. With `user=False` all rows are one nameless user's.
            context: columns that describe each entry, such as its position on the page. With
                them, or with `[]`, a cell may repeat and every row stays an entry.
            users, items: the catalogues, in order. By default the ids seen, sorted.
            kind: "ratings" or "counts". By default the value column's name tells, or else values
                that leave no doubt.
            unrated: a value that stands for "not rated". Its rows are left out; their ids stay.
            scale: the (lowest, highest) possible value.
            duplicates: for a cell with several values: "error", "last" (the latest if there
                are times), "mean" or "sum".
            missing: for a row with a blank or an infinite number: "error" or "drop".
            labels: the number that each word of the value column stands for. An ordered
                Categorical needs none: its categories are the ratings 1, 2, 3, ...
            dayfirst: whether 01/02/2024 is 1 February. By default another row must show it.
            text_ids: "user", "item" or True (both): take those ids as text, just as written.
            ordered: take the order of the rows as the time: 0, 1, 2, ... A column of times is
                then ignored.

        Examples:
            >>> df = pd.DataFrame({"user": ["a", "a", "b"], "item": [1, 2, 1], "rating": [5, 3, 4]})
            >>> data = pr.Interactions.from_frame(df)
            >>> data.shape, data.kind
            ((2, 2), 'ratings')
        """
        given = {"user": user, "item": item, "value": value, "time": time, "weight": weight}
        ids = {"user": users, "item": items}
        reading = (duplicates, missing, dayfirst, text_ids, ordered)
        options = building.Options(context, ids, kind, labels, unrated, scale, *reading)
        return cls(**building.fields_of_table(as_frame(df), given, options))

    @classmethod
    def from_matrix(
        cls,
        m: building.Matrix,
        *,
        users: Ids | None = None,
        items: Ids | None = None,
        kind: kinds.Kind | None = None,
        unrated: float | str | None = None,
        scale: tuple[float, float] | None = None,
        duplicates: str = "error",
        missing: str = "error",
    ) -> Interactions:
        """From a users-by-items matrix.

        Every stored element of a SciPy sparse matrix is an entry, explicit zeros too. In an array
        or a wide frame every cell is, except those that are NaN or masked.

        Args:
            m: a SciPy sparse matrix, an array or a wide frame.
            users, items: the ids of the rows and the columns; by default a frame's labels, or else
                0, 1, 2, ...
            kind, unrated, scale, duplicates, missing: as in `from_frame`.

        Examples:
            >>> len(pr.Interactions.from_matrix([[5, 0], [3, 4]], kind="ratings", unrated=0))
            3
        """
        table, users, items = building.table_of_matrix(m, users, items)
        return cls.from_frame(
            table,
            users=users,
            items=items,
            kind=kind,
            unrated=unrated,
            scale=scale,
            duplicates=duplicates,
            missing=missing,
        )

    def to_frame(self) -> pd.DataFrame:
        """The entries with raw ids: user, item, value, and time, weight and context if present.

        The frame's `attrs` hold the kind, which `from_frame` takes if the values are unchanged.
        They also keep it from applying the same labels twice.
        """
        user, item = self.users.take(self.user_index), self.items.take(self.item_index)
        frame = pd.DataFrame({"user": user, "item": item, "value": self.value.astype(np.float64)})
        if self.time is not None:
            frame["time"] = self.time
        if self.weight is not None:
            frame["weight"] = self.weight.astype(np.float64)
        if self.context is not None:
            frame = frame.join(self.context)
        total, labels = float(self.value.sum(dtype=float)), [*(self.labels or {}).values()]
        frame.attrs["probrec"] = {"kind": self.kind, "total": total, "labels": labels}
        return frame

    def to_sparse(self) -> sparse.csr_array:
        """The (users, items) matrix of the `merged` entries. A value of 0 is stored explicitly."""
        data = self.merged()
        return sparse.csr_array((data.value, (data.user_index, data.item_index)), shape=self.shape)

    def entry_fields(self) -> repeats.Entries:
        """Those of `ENTRY_FIELDS` that are present, by name."""
        return {name: a for name in ENTRY_FIELDS if (a := getattr(self, name)) is not None}

    def events(self) -> Interactions:
        """An entry for each timed event that went into a count. With none such, the data itself."""
        if self.event_log is None:
            return self
        entries = repeats.unmerge(self.entry_fields(), self.event_log)
        context = repeats.empty_context(len(entries["value"]))
        return replace(self, **entries, context=context, event_log=None)

    def merged(self) -> Interactions:
        """One entry for each cell, without context: counts are added and ratings averaged."""
        if self.context is None:
            return self
        data = replace(self, context=None)
        entries = data.entry_fields()
        if not cleaning.has_repeats(keys := repeats.keys_of(entries, self.shape)):
            return data
        adds = kinds.require_kind(self.kind, "Merging a cell's entries") == "counts"
        entries = repeats.merge(keys, entries, "sum" if adds else "mean", keep_events=True)
        return replace(data, **entries, scale=None if adds else self.rating_range)

    def __len__(self) -> int:
        return len(self.value)

    def __repr__(self) -> str:
        facts = [f"{len(self):,} entries", f"{self.n_users:,} users", f"{self.n_items:,} items"]
        if len(self):
            facts.append(self._value_range())
        facts += [name for name in (*_OPTIONAL, *_FEATURES) if getattr(self, name) is not None]
        if self.kind is None:
            facts.insert(4, "kind unknown")
        if self.context is not None:
            facts.append(f"context {list(self.context.columns)}")
        if self.part:
            facts.append(str(self.part))
        if any(role != name for role, name in self.source.items()):
            roles = (f"{role}={name!r}" for role, name in self.source.items())
            facts.append(f"from columns {' '.join(roles)}")
        return f"Interactions({', '.join(facts)})"

    def _repr_html_(self) -> str:
        return display.table(self._outline())

    def _outline(self) -> display.Outline:
        def some(names: pd.Index) -> str:
            first = ", ".join(map(repr, names[:_IDS_DISPLAYED].tolist()))
            return f"{len(names):,} ({first}{', ...' * (len(names) > _IDS_DISPLAYED)})"

        frames = {name: getattr(self, name) for name in ("context", *_FEATURES)}
        rows = {
            "entries": f"{len(self):,}",
            "users": some(self.users),
            "items": some(self.items),
            "values": self._value_range() if len(self) else None,
            "with": [name for name in _OPTIONAL if getattr(self, name) is not None],
            **{name: some(frame.columns) for name, frame in frames.items() if frame is not None},
            "part": self.part and str(self.part),
            "columns": [f"{role}: {name!r}" for role, name in self.source.items() if role != name],
        }
        return display.Outline("Interactions", rows)

    def _value_range(self) -> str:
        what = (self.kind or "values") if self.has_values else "event counts"
        return f"{what} {self.value.min():g} to {self.value.max():g}"

    @property
    def n_users(self) -> int:
        return len(self.users)

    @property
    def n_items(self) -> int:
        return len(self.items)

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_users, self.n_items

    @cached_property
    def user_counts(self) -> np.ndarray:
        """(users,) the number of entries of each user."""
        return _counts(self.user_index, self.n_users)

    @cached_property
    def item_counts(self) -> np.ndarray:
        """(items,) the number of entries of each item."""
        return _counts(self.item_index, self.n_items)

    @cached_property
    def levels(self) -> np.ndarray | None:
        """The sorted distinct values (float64) if they are levels of a rating scale, else None.

        They are when they lie on an even grid of at most 200 steps, or when at most 20 of them
        recur ten times each on average. Neither test depends on the values' unit.
        """
        return kinds.levels_of(self.value) if self.has_values and len(self) else None

    @property
    def rating_range(self) -> tuple[float, float] | None:
        """`scale` if it was given, else the range of `levels`, else None."""
        if self.scale is not None or self.levels is None:
            return self.scale
        return float(self.levels[0]), float(self.levels[-1])

    def take(self, entries: ArrayLike) -> Interactions:
        """Some of the entries, on the same catalogues.

        Args:
            entries: a boolean mask, or distinct positions.
        """
        entries = np.asarray(entries)
        if entries.dtype == bool:
            valid = entries.shape == (len(self),)
        else:
            entries = entries if entries.size else entries.astype(int)
            valid = (
                entries.ndim == 1
                and entries.dtype.kind in "iu"
                and bool(((-len(self) <= entries) & (entries < len(self))).all())
                and not cleaning.has_repeats(entries % max(len(self), 1))
            )
        if not valid:
            raise ValueError(
                f"Pick entries by a mask of length {len(self)} or by distinct positions below it."
            )
        picked = {
            name: a.iloc[entries].reset_index(drop=True) if name == "context" else a[entries]
            for name, a in self.entry_fields().items()
        }
        return replace(self, **picked, event_log=repeats.taken(self.event_log, entries, len(self)))

    def with_features(self, users: Table | None = None, items: Table | None = None) -> Interactions:
        """Attach side features: numbers, dates, categories, tags, free text and vectors.

        They replace any that side had. Ids that are new join the catalogue, so an item with no
        rating can be predicted. Sparse columns stay sparse.

        Args:
            users, items: a pandas frame of that side's features, indexed by raw id; or a polars
                frame with a column of ids, named like the side or like the entries' column.
        """
        changes: dict[str, Any] = {}
        for side, table, catalogue in (("user", users, self.users), ("item", items, self.items)):
            if table is None:
                continue
            frame = feature_frames.indexed_by_id(table, side, self.source.get(side, side))
            ids = frame.index
            if (match(catalogue, ids, side) < 0).all():
                locate(catalogue, ids, side)  # With none in common, the types must at least agree.
            catalogue = append_ids(catalogue, ids, side)
            changes[f"{side}s"] = catalogue
            changes[f"{side}_features"] = feature_frames.aligned(frame, catalogue)
        return replace(self, **changes)

    def reindex(self, users: Ids, items: Ids) -> Interactions:
        """The same entries on other catalogues, which must hold every id that has an entry.

        Args:
            users, items: the new raw ids, in order.
        """
        changes: dict[str, Any] = {}
        for side, ids in (("user", users), ("item", items)):
            if ids is (old := getattr(self, f"{side}s")):
                continue
            new = as_catalogue(ids, side)
            moves = match(new, old, side)
            index = getattr(self, f"{side}_index")
            changes[f"{side}s"] = new
            changes[f"{side}_index"] = moved(index, moves, old, side)
            features = getattr(self, f"{side}_features")
            changes[f"{side}_features"] = feature_frames.aligned(features, new)
        return replace(self, **changes)

    def extend(self, other: Interactions) -> Interactions:
        """The entries of both. In a shared cell counts are added, and `other`'s rating wins.

        If either has context, entries are appended instead. `other`'s features win. Positions
        are kept and new ids are appended. If only one side has weights the other's are 1; if
        only one has times or a context column, the other's are missing. Dates that meet epoch
        seconds become seconds, and times in clearly different units are refused. If both were
        read with `ordered=True`, `other`'s rows come later, unless a split made it.

        Args:
            other: the entries to add.
        """
        if is_ordered(self) and counts_own_rows(other):
            other = placed_after(self, other)
        elif self.time is not None and other.time is not None:
            cleaning.require_same_unit(self.time, other.time)
        return self._extended(other)

    def _extended(self, other: Interactions) -> Interactions:
        """`extend`, for times that are known to be in one unit."""
        users = append_ids(self.users, other.users, "user")
        items = append_ids(self.items, other.items, "item")
        kind = self.kind if len(self) else other.kind  # A few new values could look like either.
        old = replace(self, users=users, items=items, kind=kind)
        new = replace(other, user_features=None, item_features=None).reindex(users, items)
        if len({each.time.dtype.kind == "M" for each in (old, new) if each.time is not None}) > 1:
            old, new = in_seconds(old), in_seconds(new)
        may_share = ((new.user_index < self.n_users) & (new.item_index < self.n_items)).any()
        scale = self.scale or other.scale
        if old.context is not None or new.context is not None:
            old, new = old.events(), new.events()
        elif may_share and (shared := _cell_keys(old).isin(_cell_keys(new))).any():
            if kinds.require_kind(kind, "Extending a cell that has a value") == "counts":
                both = _joined(old.take(shared).events(), new.events())
                new, scale = replace(both, context=repeats.empty_context(len(both))).merged(), None
            old = old.take(~shared)
        both = _joined(old, new)
        return replace(
            both,
            scale=building.checked_scale(scale, both.value),
            labels=joining.merge_labels(self.labels, other.labels),
            has_values=self.has_values if len(self) else other.has_values,
            part=self.part and self.part.joined(other.part) if len(self) else other.part,
            user_features=feature_frames.updated(self.user_features, other.user_features, users),
            item_features=feature_frames.updated(self.item_features, other.item_features, items),
        )

    def filter(self, min_user: int = 1, min_item: int = 1) -> Interactions:
        """Drop users and items with too few entries, again and again until none is left.

        Args:
            min_user, min_item: the fewest entries that a user, and an item, must keep.
        """
        data = self
        while True:
            users, items = data.user_counts >= min_user, data.item_counts >= min_item
            keep = users[data.user_index] & items[data.item_index]
            if keep.all():
                break
            data = data.take(keep)
        if not len(data):
            raise ValueError(
                f"No entry is left with min_user={min_user} and min_item={min_item}. Lower them."
            )
        return data.reindex(self.users[users], self.items[items])


def as_interactions(name: str, data: Table | Interactions) -> Interactions:
    """The argument of this `name` as `Interactions` with an entry. A frame goes to `from_frame`."""
    if hasattr(data, "columns"):
        data = Interactions.from_frame(data)
    require_entries(name, data)
    return cast(Interactions, data)


def require_entries(name: str, data: object, may_be_empty: bool = False) -> None:
    """Refuse an argument that is not `Interactions` with an entry."""
    if not isinstance(data, Interactions):
        raise ValueError(
            f"{name} must be Interactions, not {type(data).__name__}. "
            "Build it with read, Interactions.from_frame or Interactions.from_matrix."
        )
    if not (len(data) or may_be_empty):
        raise ValueError(f"{name} has no entries. Check the filter or split that made it.")


def is_ordered(data: Interactions) -> bool:
    """Whether its times are places in an order, from `ordered=True`."""
    return data.source.get("time") == building.ROW_ORDER


def counts_own_rows(data: Interactions) -> bool:
    """Whether its times compare with no other data's. Those of a split's parts do."""
    return is_ordered(data) and data.part is None


def placed_after(earlier: Interactions, rows: Interactions) -> Interactions:
    """Ordered `rows`, with their places 0, 1, 2, ... counted on from the end of `earlier`."""
    if earlier.time is None or rows.time is None:
        return rows
    start = int(np.nanmax(cleaning.seconds(earlier.time, len(earlier)), initial=-1)) + 1
    log = rows.event_log
    log = None if log is None else log.assign(time=log["time"] + start)
    return replace(rows, time=rows.time + start, event_log=log)


def in_seconds(data: Interactions) -> Interactions:
    """The data with its dates as epoch seconds. The times are integers if all are whole."""
    if data.time is None or data.time.dtype == np.int64 or not len(data):
        return data
    log = data.event_log
    times = data.time if log is None else np.append(data.time, log["time"])
    times = cleaning.seconds(times, len(times))
    if (times == np.rint(times)).all() and np.abs(times).max() < 2**53:  # Exact in float64.
        times = times.astype(np.int64)
    log = None if log is None else log.assign(time=times[len(data) :])
    return replace(data, time=times[: len(data)], event_log=log)


def _cell_keys(data: Interactions) -> pd.Index:
    return pd.Index(cleaning.cell_keys(data.user_index, data.item_index, data.shape))


def _counts(index: np.ndarray, size: int) -> np.ndarray:
    counts = np.zeros(size, np.int64)
    np.add.at(counts, index, 1)  # Unlike bincount, this makes no int64 copy of the index.
    return counts


def _joined(old: Interactions, new: Interactions) -> Interactions:
    """`old` with the entries of `new`, which has the same catalogues, after its own."""
    entries = joining.concatenate(old.entry_fields(), new.entry_fields())
    return replace(old, **entries, event_log=repeats.joined(old.event_log, new.event_log, len(old)))
