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


def opposite(side: Side) -> Side:
    """The other side."""
    return "item" if side == "user" else "user"


@functools.cache
def side_of(name: str) -> Side | None:
    """The side that a site has a row for each member of, or None for a shared site."""
    return next((side for side in SIDES if name.startswith(f"{side}_")), None)


def select_rows(arrays: Params, side: Side, rows: Any, axis: int = 0) -> Params:
    """The arrays, with only some rows of those that belong to `side`."""
    index = (slice(None),) * axis + (rows,)
    return {name: a[index] if side_of(name) == side else a for name, a in arrays.items()}


def described(extras: Params, data: Interactions, side: Side) -> np.ndarray:
    """(rows,) whether a model knows each by its side features.

    A model that reads them has the extra `user_traits` or `item_traits`.
    """
    features = getattr(data, f"{side}_features")
    if features is None or f"{side}_traits" not in extras:
        return np.zeros(len(getattr(data, f"{side}s")), bool)
    return features.notna().any(axis=1).to_numpy()


class Cells(NamedTuple):
    """Observed cells as one value. Each array has shape (entries,).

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
        entries: Any = slice(None),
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

    def take(self, entries: Any) -> Self:
        """Some of the cells."""
        columns = self.columns and {name: a[entries] for name, a in self.columns.items()}
        arrays: Any = [None if a is None else a[entries] for a in self[:-1]]
        return type(self)(*arrays)._replace(columns=columns)


class Context(Frozen):
    """What a prior may know of the training data.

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
        users, items = np.zeros(data.n_users), np.zeros((3, data.n_items))
        origin = gather(np.array(data.value[0], np.float64))[0]  # keeps the variance exact
        batch = max(2**19, *data.shape)
        for some in (slice(begin, begin + batch) for begin in range(0, len(data), batch)):
            value, item = data.value[some] - origin, data.item_index[some].astype(np.intp)
            weight = np.ones(len(value)) if data.weight is None else data.weight[some]
            users += np.bincount(data.user_index[some], weight, data.n_users)
            for sums, terms in zip(items, (weight, weight * value, weight * value**2), strict=True):
                sums += np.bincount(item, terms, data.n_items)
        users, items = gather(users).sum(0), gather(items).sum(0)
        total, first, second = items.sum(1)
        if not total > 0:
            raise ValueError("Every weight is 0, so there is nothing to fit. Check the weights.")
        center = origin + first / total
        spread = np.sqrt(max(second / total - (first / total) ** 2, 0)) or abs(center) or 1
        floor = -np.inf if data.value.min() < 0 else 0.0
        ends = gather(np.array(data.rating_range or (floor, np.inf), np.float64))
        counts = [gather(c).sum(0) for c in (data.user_counts, data.item_counts)]
        fields = [center, spread, ends.min(), ends.max(), *counts, users, items[0]]
        fields.append(items[1] + origin * items[0])
        real = float if _is_far(center, spread) else jax.dtypes.canonicalize_dtype(float)
        return cls(*jax.tree.map(lambda a: np.asarray(a, real), [*fields, extras or {}]))

    def precision(self) -> contextlib.AbstractContextManager[Any]:
        """The block to compute in: double precision if single would round the values together."""
        wide = self.center.dtype == np.float64 and _is_far(self.center, self.spread)
        return jax.enable_x64() if wide else contextlib.nullcontext()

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

    def select(self, side: Side, rows: Any) -> Self:
        """The context of some users, or of some items."""
        fields = select_rows(self.fields(), side, rows)
        return type(self)(**fields | {"extras": select_rows(self.extras, side, rows)})

    def blank(self) -> Self:
        """The context of one user and one item of whom nothing is known."""

        def blanked(arrays: Params) -> Params:
            return {name: 0 * a[:1] if side_of(name) else a for name, a in arrays.items()}

        return type(self)(**blanked(self.fields()) | {"extras": blanked(self.extras)})


def _is_far(center: Any, spread: Any) -> bool:
    return bool(abs(center) > 1000 * spread)


class Space(Context):
    """The context that a composed model's parts see: `center` and `spread` are the predictor's."""

    rank: int
