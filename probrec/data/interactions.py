"""`Interactions`: the observed cells of a users-by-items matrix, with their raw ids."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from probrec.data import cleaning
from probrec.data.columns import as_frame, find_columns, id_columns
from probrec.data.ids import append_ids, as_catalogue, as_ids, enumerate_ids, locate, match

_ENTRY_FIELDS = ("user_index", "item_index", "value", "time", "weight", "shown")
_MOST_STEPS = 200  # The finest rating scale: -10 to 10 in tenths.


@dataclass(frozen=True, eq=False, repr=False)
class Interactions:
    """Ratings, counts or events, at most one entry for each (user, item) cell.

    Build one with `read`, `from_frame` or `from_matrix`, which check their input.

    Attributes:
        users, items: the catalogues: the raw id at each position.
        user_index, item_index: (entries,) int32 positions, in input order.
        value: (entries,) float32 when that is lossless, else float64.
        time, weight: (entries,) or None.
        has_values: False for events with no value column; `value` then counts the events.
        scale: the (lowest, highest) possible value, if it was given.
        held_out: (cells, 2) int32 positions of the cells that a split put in other parts.
        user_features, item_features: frames indexed like the catalogues, or None.
        shown: (entries,) True where the item was shown at random and the user had not chosen to
            rate it, or None. `fit_anchored` marks the anchor's ratings so, for `MNAR`.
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
    held_out: np.ndarray = field(default_factory=lambda: np.empty((0, 2), np.int32))
    user_features: pd.DataFrame | None = None
    item_features: pd.DataFrame | None = None
    shown: np.ndarray | None = None

    @classmethod
    def from_frame(
        cls,
        df: Any,
        user: Hashable = None,
        item: Hashable = None,
        value: Hashable = None,
        time: Hashable = None,
        weight: Hashable = None,
        *,
        users: Any = None,
        items: Any = None,
        scale: tuple[float, float] | None = None,
        duplicates: str = "error",
        missing: str = "error",
    ) -> Interactions:
        """From a pandas or polars frame with a row for each rating or event.

        Args:
            user, item, value, time, weight: column names. One left out is found by its name.
                False says there is none: with `value=False` each row is an event, and the
                events of a cell are counted.
            users, items: the catalogues, in order. By default the ids seen, sorted.
            scale: the (lowest, highest) possible value.
            duplicates: for a cell with several values: "error", "last" (the latest if there
                are times), "mean" or "sum".
            missing: for a row with a missing id or a missing or infinite number: "error" or "drop".
        """
        cleaning.check_choice("duplicates", duplicates, ("error", "last", "mean", "sum"))
        frame = as_frame(df)
        given = {"user": user, "item": item, "value": value, "time": time, "weight": weight}
        names = find_columns(frame, given)
        columns = {role: frame[name] for role, name in names.items()}
        if "time" in columns and cleaning.is_unfilled(columns["time"]):
            del columns["time"]
        columns = cleaning.clean_columns(columns, missing)
        users, user_index = _index_column(columns["user"], users, "user")
        items, item_index = _index_column(columns["item"], items, "item")

        entries = {"user_index": user_index, "item_index": item_index}
        for role in columns.keys() & {"value", "weight"}:
            entries[role] = cleaning.compact(columns[role].to_numpy())
        if "time" in columns:
            entries["time"] = columns["time"].to_numpy(copy=True)
        if "value" not in columns:
            entries["value"] = np.ones(len(user_index), np.float32)
            duplicates = "sum" if duplicates == "error" else duplicates

        keys = cleaning.cell_keys(user_index, item_index, (len(users), len(items)))
        if cleaning.has_repeats(keys):
            if duplicates == "error":
                repeats = np.flatnonzero(pd.Index(keys).duplicated())
                pair = [columns[role].iloc[repeats[:1]].tolist()[0] for role in ("user", "item")]
                raise ValueError(
                    f"{len(repeats):,} row(s) duplicate the user and item of an earlier row; the "
                    f"first is user {pair[0]!r}, item {pair[1]!r}. Choose what to keep with "
                    'duplicates="last", "mean" or "sum".'
                )
            entries = cleaning.merge_repeats(keys, entries, duplicates)
        scale = cleaning.check_scale(scale, entries["value"])
        fields: dict[str, Any] = {**entries, "has_values": "value" in columns, "scale": scale}
        return cls(users, items, **fields)

    @classmethod
    def from_matrix(
        cls,
        m: Any,
        *,
        users: Any = None,
        items: Any = None,
        scale: tuple[float, float] | None = None,
        duplicates: str = "error",
        missing: str = "error",
    ) -> Interactions:
        """From a users-by-items matrix.

        Every stored element of a SciPy sparse matrix is an entry, explicit zeros too. In an array
        or a wide frame every cell is, except those that are NaN or masked. The ids are `users` and
        `items`, else a frame's labels, else 0, 1, 2, ... Other arguments are as in `from_frame`.
        """
        labels: tuple[Any, Any] = (None, None)
        if isinstance(m, pd.DataFrame) or hasattr(m, "to_pandas"):
            m = as_frame(m)
            labels = (m.index, m.columns)
            if strays := id_columns(m, "user"):
                raise ValueError(
                    f"The column {strays[0]!r} would be taken for an item. Use "
                    f"set_index({strays[0]!r}), or from_frame if each row is one rating."
                )
        if np.ndim(m) != 2:
            raise ValueError(f"Expected a users-by-items matrix, not shape {np.shape(m)}.")
        shape = np.shape(m)
        rows, columns, values = _stored_cells(m)
        catalogues = []
        for kind, ids, own, size in zip(
            ("user", "item"), (users, items), labels, shape, strict=True
        ):
            ids = own if ids is None else ids
            catalogues.append(as_catalogue(np.arange(size) if ids is None else ids, kind))
            if len(catalogues[-1]) != size:
                raise ValueError(f"{kind}s= has {len(ids)} ids, but the matrix has {size} {kind}s.")
        cells = {"user": catalogues[0].take(rows), "item": catalogues[1].take(columns)}
        return cls.from_frame(
            pd.DataFrame({**cells, "value": values}, copy=False).rename_axis("entry"),
            users=catalogues[0],
            items=catalogues[1],
            scale=scale,
            duplicates=duplicates,
            missing=missing,
        )

    def to_frame(self) -> pd.DataFrame:
        """The entries with raw ids: columns user, item, value, and time and weight if present."""
        user, item = cells_of(self)
        frame = pd.DataFrame({"user": user, "item": item, "value": self.value.astype(np.float64)})
        if self.time is not None:
            frame["time"] = self.time
        if self.weight is not None:
            frame["weight"] = self.weight.astype(np.float64)
        return frame

    def to_sparse(self) -> sparse.csr_array:
        """The (users, items) matrix. A value of 0 is stored explicitly."""
        return sparse.csr_array((self.value, (self.user_index, self.item_index)), shape=self.shape)

    def __len__(self) -> int:
        return len(self.value)

    def __repr__(self) -> str:
        parts = [f"{len(self):,} entries", f"{self.n_users:,} users", f"{self.n_items:,} items"]
        if len(self):
            what = "values" if self.has_values else "event counts"
            parts.append(f"{what} {self.value.min():g} to {self.value.max():g}")
        extras = ("time", "weight", "shown", "user_features", "item_features")
        parts += [name for name in extras if getattr(self, name) is not None]
        if len(self.held_out):
            parts.append(f"{len(self.held_out):,} held out")
        return f"Interactions({', '.join(parts)})"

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
        if not self.has_values or not len(self):
            return None
        if len(pd.unique(self.value[:: 1 + len(self) // 10_000])) > _MOST_STEPS + 1:
            return None
        levels = np.sort(pd.unique(self.value)).astype(np.float64)
        if len(levels) > _MOST_STEPS + 1:
            return None
        if len(levels) <= max(2, min(20, len(self) // 10)):
            return levels
        span = levels[-1] - levels[0]
        steps = np.arange(1, _MOST_STEPS + 1)[:, None]
        places = steps * (levels - levels[0]) / span
        rounding = 2 * np.finfo(np.float32).eps * min(np.abs(levels).max() / span, 100)
        on_grid = (np.abs(places - np.rint(places)) <= steps * rounding).all(axis=1)
        return levels if on_grid.any() else None

    @property
    def rating_range(self) -> tuple[float, float] | None:
        """`scale` if it was given, else the range of `levels`, else None."""
        if self.scale is not None or self.levels is None:
            return self.scale
        return float(self.levels[0]), float(self.levels[-1])

    def take(self, entries: Any) -> Interactions:
        """The entries picked by a boolean mask or by positions, on the same catalogues."""
        entries = np.asarray(entries)
        if entries.dtype == bool:
            valid = entries.shape == (len(self),)
        else:
            entries = entries if entries.size else entries.astype(int)
            valid = (
                entries.ndim == 1
                and entries.dtype.kind in "iu"
                and ((-len(self) <= entries) & (entries < len(self))).all()
                and not cleaning.has_repeats(entries % max(len(self), 1))
            )
        if not valid:
            raise ValueError(
                f"Pick entries by a mask of length {len(self)} or by distinct positions below it."
            )
        arrays = {name: getattr(self, name) for name in _ENTRY_FIELDS}
        return replace(self, **{name: a[entries] for name, a in arrays.items() if a is not None})

    def with_features(
        self, users: pd.DataFrame | None = None, items: pd.DataFrame | None = None
    ) -> Interactions:
        """Attach side features, given as frames indexed by raw id.

        They replace any that side had. Ids that are new join the catalogue, so an item with no
        rating can be predicted.
        """
        changes: dict[str, Any] = {}
        for kind, frame, catalogue in (("user", users, self.users), ("item", items, self.items)):
            if frame is None:
                continue
            if not isinstance(frame, pd.DataFrame):
                raise ValueError(f"{kind}s= must be a pandas DataFrame indexed by {kind} id.")
            ids = as_catalogue(frame.index, kind)
            if strays := id_columns(frame, kind):
                raise ValueError(
                    f"The {kind} features have a column {strays[0]!r} but are indexed by row "
                    f"number. Use set_index({strays[0]!r}), or rename_axis({kind!r}) if the row "
                    "numbers are the ids."
                )
            if (match(catalogue, ids, kind) < 0).all():
                locate(catalogue, ids, kind)  # With none in common, the types must at least agree.
            catalogue = append_ids(catalogue, ids, kind)
            changes[f"{kind}s"] = catalogue
            changes[f"{kind}_features"] = _aligned(frame.set_axis(ids), catalogue)
        return replace(self, **changes)

    def reindex(self, users: Any, items: Any) -> Interactions:
        """The same entries on other catalogues, which must hold every id that has an entry."""
        changes: dict[str, Any] = {}
        held_out = []
        for axis, (kind, ids) in enumerate((("user", users), ("item", items))):
            old, new = getattr(self, f"{kind}s"), as_catalogue(ids, kind)
            moves = match(new, old, kind)
            index = getattr(self, f"{kind}_index")
            changes[f"{kind}s"] = new
            changes[f"{kind}_index"] = _moved(index, moves, old, kind)
            changes[f"{kind}_features"] = _aligned(getattr(self, f"{kind}_features"), new)
            held_out.append(moves[self.held_out[:, axis]])
        cells = np.column_stack(held_out)
        return replace(self, held_out=cells[(cells >= 0).all(axis=1)], **changes)

    def extend(self, other: Interactions) -> Interactions:
        """The entries of both; where both have a cell or a feature, `other`'s wins.

        Positions are kept and new ids are appended. If only one side has weights the other's
        are 1; if only one has times the other's are missing.
        """
        users = append_ids(self.users, other.users, "user")
        items = append_ids(self.items, other.items, "item")
        old, new = replace(self, users=users, items=items), other.reindex(users, items)
        old_keys, new_keys = (
            cleaning.cell_keys(part.user_index, part.item_index, new.shape) for part in (old, new)
        )
        old = old.take(~pd.Index(old_keys).isin(new_keys))
        held_out = np.concatenate([old.held_out, new.held_out])
        held_keys = pd.Index(cleaning.cell_keys(held_out[:, 0], held_out[:, 1], new.shape))
        filled = held_keys.isin(np.concatenate([old_keys, new_keys])) if len(held_out) else False
        value = cleaning.compact(np.concatenate([old.value, new.value]))
        return Interactions(
            users,
            items,
            np.concatenate([old.user_index, new.user_index]),
            np.concatenate([old.item_index, new.item_index]),
            value,
            time=_joined(old, new, "time", filler=None),
            weight=_joined(old, new, "weight", filler=1),
            has_values=self.has_values if len(self) else other.has_values,
            scale=cleaning.check_scale(self.scale or other.scale, value),
            held_out=held_out[~(held_keys.duplicated() | filled)],
            user_features=_merged(self.user_features, other.user_features, users),
            item_features=_merged(self.item_features, other.item_features, items),
            shown=_joined(old, new, "shown", filler=False),
        )

    def filter(self, min_user: int = 1, min_item: int = 1) -> Interactions:
        """Drop users and items with too few entries, again and again until none is left."""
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


def require_entries(name: str, data: Any, may_be_empty: bool = False) -> None:
    """Refuse an argument that is not `Interactions` with an entry."""
    if not isinstance(data, Interactions):
        raise ValueError(
            f"{name} must be Interactions, not {type(data).__name__}. "
            "Build it with read, Interactions.from_frame or Interactions.from_matrix."
        )
    if not (len(data) or may_be_empty):
        raise ValueError(f"{name} has no entries. Check the filter or split that made it.")


def cells_of(cells: Any) -> tuple[pd.Index, pd.Index]:
    """The raw user and item ids of each row of an `Interactions` or a frame, in input order."""
    if isinstance(cells, Interactions):
        return cells.users.take(cells.user_index), cells.items.take(cells.item_index)
    frame = as_frame(cells)
    try:
        names = find_columns(frame, {"user": None, "item": None})
    except ValueError as error:
        raise ValueError(
            f"Cannot tell which of the columns {list(frame.columns)} hold the user and the item. "
            'Rename them to "user" and "item", or build Interactions.from_frame(user=, item=).'
        ) from error
    return as_ids(frame[names["user"]], "user"), as_ids(frame[names["item"]], "item")


def _index_column(column: pd.Series, given: Any, kind: str) -> tuple[pd.Index, np.ndarray]:
    seen, index = enumerate_ids(column, kind)
    if given is None:
        return seen, index
    catalogue = as_catalogue(given, kind)
    return catalogue, _moved(index, locate(catalogue, seen, kind), seen, kind)


def _moved(index: np.ndarray, moves: np.ndarray, old: pd.Index, kind: str) -> np.ndarray:
    """Positions in a new catalogue, given where each id of the `old` one `moves` to."""
    moved = moves[index]
    if (lost := moved < 0).any():
        absent = old.take(pd.unique(index[lost])).tolist()
        raise ValueError(
            f"{len(absent):,} {kind}(s) with entries, such as {absent[0]!r}, are not in {kind}s=. "
            "Add them to it, or drop their entries."
        )
    return moved


def _stored_cells(m: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if sparse.issparse(m):
        stored = m.tocoo()
        return stored.row, stored.col, stored.data
    try:
        if isinstance(m, pd.DataFrame):
            m = m.astype("Float64").to_numpy(np.float64, na_value=np.nan)
        dense = np.asarray(np.ma.asarray(m, dtype=np.float64).filled(np.nan))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"A matrix must hold only numbers and NaN ({error}). Keep the ids in a frame's index, "
            "or use from_frame for a table with a row for each rating."
        ) from error
    rows, columns = np.nonzero(~np.isnan(dense))
    return rows, columns, dense[rows, columns]


def _counts(index: np.ndarray, size: int) -> np.ndarray:
    counts = np.zeros(size, np.int64)
    np.add.at(counts, index, 1)  # Unlike bincount, this makes no int64 copy of the index.
    return counts


def _aligned(features: pd.DataFrame | None, catalogue: pd.Index) -> pd.DataFrame | None:
    """The features with a row for each id of the catalogue, missing where there was none."""
    if features is None:
        return None
    rows = features.index.astype(object).get_indexer(catalogue.astype(object))
    if (rows < 0).any():
        flags = features.select_dtypes(bool).columns
        features = features.astype(dict.fromkeys(flags, "boolean"))
    return features.reset_index(drop=True).reindex(rows).set_axis(catalogue)


def _merged(
    old: pd.DataFrame | None, new: pd.DataFrame | None, catalogue: pd.Index
) -> pd.DataFrame | None:
    old, new = _aligned(old, catalogue), _aligned(new, catalogue)
    if old is None or new is None:
        return new if old is None else old
    both = pd.concat([old, new], ignore_index=True)
    return both.groupby(np.tile(np.arange(len(catalogue)), 2)).last().set_axis(catalogue)


def _joined(old: Interactions, new: Interactions, name: str, filler: Any) -> np.ndarray | None:
    """An optional field of two parts end to end, with `filler` for a part that lacks it."""
    parts = [part for part in (old, new) if len(part)]
    arrays = [getattr(part, name) for part in parts]
    present = [array for array in arrays if array is not None]
    if not present:
        return None
    if len({array.dtype.kind == "M" for array in present}) > 1:
        raise ValueError("One part has dates as times and the other has numbers. Use one kind.")
    if len(present) < len(parts):
        dtype = present[0].dtype if present[0].dtype.kind in "Mfb" else np.float64
        arrays = [
            np.full(len(part), filler, dtype) if array is None else array
            for part, array in zip(parts, arrays, strict=True)
        ]
    return np.concatenate(arrays)
