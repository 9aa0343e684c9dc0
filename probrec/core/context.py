"""The training data as a model sees it: arrays of positions, and a summary."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, Self

import jax
import numpy as np

from probrec.core.lookups import Lookup, of_training
from probrec.data import Interactions
from probrec.ops.frozen import Frozen

Side = Literal["user", "item"]
SIDES: tuple[Side, Side] = ("user", "item")

Params = dict[str, Any]
"""Arrays by site name. One named `user_...` has a row for each user, `item_...` for each item."""

Array = jax.Array | np.ndarray
"""An array on a device or on the host."""

Scalar = float | jax.Array
"""A number, which is an array of no axes inside compiled code."""

Positions = np.ndarray | slice
"""Selects some entries, or some rows."""

_ENTRIES_AT_ONCE = 2**19
"""Entries are summed in batches, so that their double-precision copies take only megabytes."""

_FARTHEST_CENTER = 1000
"""In spreads from 0. Further out, single precision keeps under four digits of a deviation."""


def opposite(side: Side) -> Side:
    """The other side."""
    return "item" if side == "user" else "user"


@functools.cache
def side_of(name: str) -> Side | None:
    """The side that a site has a row for each member of, or None for a shared site."""
    return next((side for side in SIDES if name.startswith(f"{side}_")), None)


class Cells(NamedTuple):
    """Some cells and what is known of them. Each array has shape (entries,), or is None.

    Attributes:
        shown: as in `Interactions`.
        columns: their time and context, as the model's `lookups` encode them.
    """

    user: Any
    item: Any
    value: Any = None
    weight: Any = None
    shown: Any = None
    columns: Any = None

    @classmethod
    def of(
        cls,
        data: Interactions,
        lookups: Mapping[str, Lookup] | None = None,
        entries: Positions = slice(None),
    ) -> Self:
        """The entries of `data`, or some of them, on the host. `lookups` are those of `data`."""
        real = jax.dtypes.canonicalize_dtype(float)
        some = cls(data.user_index, data.item_index, data.value, data.weight, data.shown)
        some = some.take(entries)
        weight = np.ones(len(some.user), real) if data.weight is None else some.weight
        return some._replace(
            value=np.asarray(some.value, real),
            weight=np.asarray(weight, real),
            columns=of_training(lookups or {}, data, entries),
        )

    def apply(self, method: Callable[..., Any], params: Params) -> Any:
        """A model's `cell` or `score` at these cells."""
        return method(params, self.user, self.item, **(self.columns or {}))

    def take(self, entries: Positions | int) -> Self:
        """Some of the cells."""
        columns = self.columns and {name: a[entries] for name, a in self.columns.items()}
        arrays: Any = [None if a is None else a[entries] for a in self[:-1]]
        return type(self)(*arrays)._replace(columns=columns)


class Context(Frozen):
    """The summary of the training data that compiled code is given in its place.

    The public hooks, such as `prior`, call this argument `data`. Elsewhere it is `context`, and
    `data` is the `Interactions`.

    Attributes:
        center, spread: the weighted mean and standard deviation of the values. Write priors in
            these units and they suit any rating scale.
        low, high: the rating scale's ends; infinite for continuous values, but `low` is 0 if none
            is negative.
        user_counts, item_counts: each row's number of entries.
        user_weights, item_weights: each row's total weight.
        item_totals: each item's weighted sum of values.
        extras: what the model's own `extras` method computed.
    """

    center: Any
    spread: Any
    low: Any
    high: Any
    user_counts: Any
    item_counts: Any
    user_weights: Any
    item_weights: Any
    item_totals: Any
    extras: Params

    @classmethod
    def of(
        cls,
        data: Interactions,
        extras: Params | None = None,
        gather: Callable[[np.ndarray], np.ndarray] = lambda array: array[None],
    ) -> Self:
        """Summarise `data`. `gather` stacks an array from every process that holds a share."""
        # Sums are taken about the first value, so that the variance is not lost to rounding.
        origin = gather(np.array(data.value[0], np.float64))[0]
        user_weights, item_sums = (gather(sums).sum(0) for sums in _row_sums(data, origin))
        total, first, second = item_sums.sum(1)
        if not total > 0:
            raise ValueError("Every weight is 0, so there is nothing to fit. Check the weights.")
        center = origin + first / total
        variance = max(second / total - (first / total) ** 2, 0)
        spread = np.sqrt(variance) or abs(center) or 1  # Constant values still need a unit.
        floor = -np.inf if data.value.min() < 0 else 0.0
        ends = gather(np.array(data.rating_range or (floor, np.inf), np.float64))
        fields = {
            "center": center,
            "spread": spread,
            "low": ends.min(),
            "high": ends.max(),
            "user_counts": gather(data.user_counts).sum(0),
            "item_counts": gather(data.item_counts).sum(0),
            "user_weights": user_weights,
            "item_weights": item_sums[0],
            "item_totals": item_sums[1] + origin * item_sums[0],
            "extras": extras or {},
        }
        real = float if _needs_double(center, spread) else jax.dtypes.canonicalize_dtype(float)
        return cls(**{n: jax.tree.map(lambda a: np.asarray(a, real), f) for n, f in fields.items()})

    def precision(self) -> contextlib.AbstractContextManager[object]:
        """A `with` block in double precision, if single precision cannot tell the values apart."""
        is_double = self.center.dtype == np.float64 and _needs_double(self.center, self.spread)
        return jax.enable_x64() if is_double else contextlib.nullcontext()

    @property
    def n_users(self) -> int:
        return len(self.user_counts)

    @property
    def n_items(self) -> int:
        return len(self.item_counts)

    def counts(self, side: Side) -> Any:
        """(rows,) the number of entries of each user or item."""
        return getattr(self, f"{side}_counts")

    def size(self, side: Side) -> Any:
        """The number of users or items in the catalogue, even if only some have been selected."""
        return self.extras.get(f"number_of_{side}s", len(self.counts(side)))

    def weights(self, side: Side) -> Any:
        """(rows,) the total weight of each user or item."""
        return getattr(self, f"{side}_weights")

    @property
    def has_all_rows(self) -> bool:
        """False for the context of a few rows, which a fold-in solves with all else held fixed."""
        return "number_of_users" not in self.extras

    def blank(self) -> Self:
        """The context of one user and one item of whom nothing is known."""

        def blanked(arrays: Params) -> Params:
            return {name: 0 * a[:1] if side_of(name) else a for name, a in arrays.items()}

        return type(self)(**blanked(self.fields()) | {"extras": blanked(self.extras)})


def _row_sums(data: Interactions, origin: float) -> tuple[np.ndarray, np.ndarray]:
    """Each user's total weight, and each item's weighted sums of (value - origin)^0, ^1 and ^2."""
    users, items = np.zeros(data.n_users), np.zeros((3, data.n_items))
    size = max(_ENTRIES_AT_ONCE, *data.shape)
    for begin in range(0, len(data), size):
        batch = slice(begin, begin + size)
        value, item = data.value[batch] - origin, data.item_index[batch].astype(np.intp)
        weight = np.ones(len(value)) if data.weight is None else data.weight[batch]
        users += np.bincount(data.user_index[batch], weight, data.n_users)
        for sums, terms in zip(items, (weight, weight * value, weight * value**2), strict=True):
            sums += np.bincount(item, terms, data.n_items)
    return users, items


def _needs_double(center: float, spread: float) -> bool:
    return bool(abs(center) > _FARTHEST_CENTER * spread)


class PartContext(Context):
    """The `Context` that a composed model gives to its parts.

    Its `center` and `spread` are those of the linear predictor, and not of the values.

    Attributes:
        rank: the length of the factors.
    """

    rank: int
