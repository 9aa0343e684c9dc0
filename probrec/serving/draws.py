"""`Draws`: a model's parameters for some users and items, and compiled functions of them.

Compiled code is reused only for equal shapes, so no array that it gets has a fit's own size. A
small job gets copies of just the rows that it reads. A large one gets every row, padded and kept
on the device. Either way position -1, an unknown id, is a row from the prior.
"""

import dataclasses
import functools
import threading
from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import scipy.sparse

from probrec.core import SIDES, Cells, Context, Lookup, Params, Side, padding, side_of
from probrec.core.lookups import DRAW_NUMBER, INDEPENDENT_GROUPS, OWN_PICK, unseen_groups
from probrec.data import Interactions
from probrec.ops import backend, executors, memory
from probrec.ops.backend import compiled, shareable
from probrec.ops.buckets import bucket, power_of_four, power_of_two
from probrec.ops.sampling import random_key
from probrec.serving.asked_cells import Columns
from probrec.serving.fitted import Fitted, cached, in_its_precision

Rows = Mapping[Any, np.ndarray]
"""Positions, under "user" or "item" for all of that side's sites, or under a site of groups."""

PerDraw = Callable[..., Any]
"""`per_draw(model, params, key, cells, *arrays)`, which returns arrays of shape (cells, ...)."""

_BATCH_VALUES = 2**21
"""Draws times cells in a batch: 8 MB for each array, so that the result stays in the cache."""

_BATCH_CELLS = 64, 2**16
"""The fewest and the most cells of a batch. Below the first, time is all overhead."""

_FEW_CELLS = 256
"""Up to this many, copying their rows costs less than putting all the draws on the device."""


@dataclasses.dataclass(frozen=True, eq=False)
class Draws:
    """A model's parameters for the users and items of `data`.

    Attributes:
        context: the summary of `data` that the prior sees, in the units of the training data.
        sites: arrays by name, with a leading axis of draws. A point estimate has one draw.
        lookups: how a cell's time and context are encoded.
        seed: the fit's.
        source: for a request's users, the fit's own draws. They share their items' arrays, so
            whatever is computed from those is kept there.
        is_mean_field: whether the sites were drawn independently of each other, as by SVI.
    """

    model: Any  # A `Recommender`, of which capabilities such as `factors` are called too.
    data: Interactions
    context: Context
    sites: Params
    lookups: dict[str, Lookup]
    is_posterior: bool
    seed: int
    source: "Draws | None" = None
    is_mean_field: bool = False
    _copying: Any = dataclasses.field(default_factory=threading.Lock, init=False, repr=False)

    @classmethod
    def of(cls, fit: Fitted) -> Self:
        """A fit's own."""
        arrays = fit.data, fit.context, fit.draws, fit.lookups
        return cls(fit.model, *arrays, fit.is_posterior, fit.seed, None, fit.solver.mean_field)

    @property
    def trained(self) -> "Draws":
        """The fit's own draws."""
        return self if self.source is None else self.source

    @property
    def n_draws(self) -> int:
        return len(next(iter(self.sites.values())))

    @functools.cached_property
    def groups(self) -> dict[str, Lookup]:
        """Those of `lookups` that index a site with a row for each group."""
        return {site: each for site, each in self.lookups.items() if each.groups is not None}

    @functools.cached_property
    def _numbers(self) -> Params:
        """What the effects of a posterior's unseen groups need, besides the sites."""
        is_needed = self.is_posterior and self.groups
        return {DRAW_NUMBER: np.arange(self.n_draws, dtype=np.int32)} if is_needed else {}

    def draw(self, number: int) -> Params:
        """The parameters of one draw."""
        return {name: a[number] for name, a in (self.sites | self._numbers).items()}

    def given_rated(self) -> "Draws":
        """For a `Selective` model: the same draws, for items that their users chose."""
        return dataclasses.replace(self, model=self.model.given_rated(), source=self.trained)

    @cached
    def thinned(self, step: int) -> "Draws":
        """Every `step`-th draw."""
        source = self.source and self.source.thinned(step)
        shared = {n: a for n, a in source.sites.items() if side_of(n) == "item"} if source else {}
        sites = {name: a[::step].copy() for name, a in self.sites.items() if name not in shared}
        return dataclasses.replace(self, sites=sites | shared, source=source)

    def key(self, *stream: int) -> jax.Array | None:
        """A random key for a posterior, and None for a point estimate."""
        return random_key(self.seed, *stream) if self.is_posterior else None

    @functools.cached_property
    def own_picks(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Users' and items' vectors, whose product picking an item adds to its cell's predictor.

        Each side has a last row for unknown ids. It is None for a model that adds nothing.
        """
        if (users := self.context.extras.get("user_own_pick")) is None:
            return None
        items = [self.context.extras[n] for n in ("item_own_pick", "own_pick_of_unknown_items")]
        return np.vstack([users, 0 * users[:1]]), np.vstack(items)

    @functools.cached_property
    def _has_entry(self) -> scipy.sparse.csr_array:
        """(users + 1, items + 1) True in the cells of `data`."""
        cells, shape = (self.data.user_index, self.data.item_index), np.add(self.data.shape, 1)
        return scipy.sparse.csr_array((np.ones(len(self.data), bool), cells), tuple(shape))

    def cells(self, user: np.ndarray, item: np.ndarray, columns: Columns) -> Cells:
        """Cells as the model takes them: a list of them, or a table of (users, 1) by (1, items)."""
        cells = self.cells_in_context(user, item, columns)
        if self.own_picks is None:
            return cells
        users, items = self.own_picks
        gains = np.einsum("...k,...k->...", users[user], items[item])
        if gains.size and user.ndim > 1:  # A cell that has an entry is in its history already.
            gains[self._has_entry[user[:, 0]][:, item[0]].toarray()] = 0
        elif gains.size:
            gains[self._has_entry[user, item]] = 0
        return cells._replace(columns=cells.columns | {OWN_PICK: gains})

    def cells_in_context(self, user: np.ndarray, item: np.ndarray, columns: Columns) -> Cells:
        """`cells` without their own picks, which in a table take a number for each cell."""
        encoded = {}
        for name, lookup in self.lookups.items():
            raw = columns[lookup.column]
            if user.ndim == 1:
                encoded[name] = np.broadcast_to(lookup.encode(user, item, raw), user.shape)
            else:
                encoded[name] = lookup.encode(user, item, raw[None])
        if self.is_posterior and INDEPENDENT_GROUPS in self.context.extras:
            encoded |= unseen_groups(self.groups, encoded, user, item)
        return Cells(user, item, columns=encoded)

    def context_of(self, rows: Rows) -> Context:
        """What a prior may know of some rows. It remembers the size of each catalogue."""
        extras, real = selected(self.context.extras, rows, 0), self.context.center.dtype
        for side in SIDES:
            extras[f"number_of_{side}s"] = real.type(self.context.size(side))
        for site in rows.keys() - SIDES:  # The number of groups is read, but not whose they are.
            extras[self.model.group_sites()[site]] = np.zeros(len(rows[site]) - 1, real)
        return Context(**selected(vars(self.context), rows, 0) | {"extras": extras})

    def rows_of(self, side: Side, positions: np.ndarray) -> Params:
        """A copy of some rows of one side's sites."""
        sites = {n: _take(a, positions, 1) for n, a in self.sites.items() if side_of(n) == side}
        if sites and (unknown := positions < 0).any():
            for name, rows in sites.items():
                rows[:, unknown] = self.trained._unknown_rows()[name]
        return sites

    def gathered(self, cells: Cells, all_items: bool = False) -> tuple[Params, Cells]:
        """The sites with a row for each position that the cells name, and the cells renumbered.

        With `all_items`, the items' sites are those of `on_device`, and keep their positions.
        """
        groups = {site: cells.columns[site] for site in self.groups}
        sites = selected(self.sites, {site: a.ravel() for site, a in groups.items()})
        sites |= self._numbers | self.rows_of("user", cells.user.ravel())
        if all_items:
            sites |= self.trained._padded("item")
        else:
            sites |= self.rows_of("item", cells.item.ravel())
        return sites, cells._replace(
            user=_numbered(cells.user),
            item=cells.item if all_items else _numbered(cells.item),
            columns=(cells.columns or {}) | {site: _numbered(a) for site, a in groups.items()},
        )

    def with_own_rows(
        self, cells: Cells, ids: Mapping[Side, np.ndarray], seed: int
    ) -> tuple["Draws", Cells]:
        """For a posterior's joint simulation, in which unknown ids must not share their one row.

        The result has only the cells' rows, with a draw from the prior for each unknown id, and the
        cells are renumbered for it. `ids` are the cells' raw ones.
        """
        is_unknown = {side: getattr(cells, side) < 0 for side in SIDES}
        strangers = {side: pd.factorize(ids[side][is_unknown[side]])[0] for side in SIDES}
        if not any(numbers.any() for numbers in strangers.values()):
            return self, cells
        blank, sites = dataclasses.replace(self, context=self.context.blank()), dict(self.sites)
        rows = {
            side: np.zeros(power_of_four(a.max(initial=0) + 1), int)
            for side, a in strangers.items()
        }
        drawn = self.model.new_rows(blank.context_of(rows), self.sites, random_key(seed, 0, 0))
        for side in SIDES:
            known, position = np.unique(getattr(cells, side), return_inverse=True)
            position[is_unknown[side]] = len(known) + strangers[side]
            for name, old in self.rows_of(side, known).items():
                sites[name] = np.concatenate([old, drawn[name]], 1)
            cells = cells._replace(**{side: position.astype(np.int32)})
        return dataclasses.replace(self, sites=sites, source=None), cells

    def on_device(self) -> Params:
        """All the sites, padded, with the row for unknown ids last."""
        self._require_device_memory(None, *SIDES)
        rows = self._padded("user") | self.trained._padded("item")
        return self._numbers | self._padded(None) | rows

    @in_its_precision
    def map(
        self,
        per_draw: PerDraw,
        reduce: Callable[[Any], np.ndarray],
        cells: Cells,
        *arrays: np.ndarray,
        seed: int | None = None,
        repeats: int = 1,
        full_batches: bool = False,
    ) -> np.ndarray:
        """Evaluate a function of each draw at some cells, and reduce over the draws.

        The cells are taken in batches, so that the values of all draws are never held at once.

        Args:
            reduce: from a batch's values, (draws, cells, ...), to an array (cells, ...).
            arrays: further arguments of `per_draw`, each with a value for each cell.
            seed: gives `per_draw` a random key.
            repeats: use each draw this many times, with other random numbers.
            full_batches: give every batch the largest size, so that any number compiles once.
        """
        count = len(cells.user)
        most = int(np.clip(_BATCH_VALUES // (self.n_draws * repeats), *_BATCH_CELLS))
        planned = most if full_batches else count
        # Simulated values depend on their batches, and a saved fit must give those that it gave.
        least = _BATCH_CELLS[0] if seed is None else _FEW_CELLS
        size = min(power_of_four(max(planned, least)), power_of_two(most + 1) // 2)
        kernel = compiled(_each_draw, "per_draw")
        on_device = self.on_device() if planned > _FEW_CELLS else None

        def batch(begin: int) -> np.ndarray:
            some, *others = jax.tree.map(
                lambda a: np.resize(a[begin : begin + size], size), (cells, *arrays)
            )
            sites, some = self.gathered(some) if on_device is None else (on_device, some)
            arguments = jax.tree.map(lambda a: np.tile(a, repeats), (some, *others))
            key = None if seed is None else random_key(seed, begin)
            values = jax.tree.map(
                lambda a: np.asarray(a).reshape(-1, size, *a.shape[2:]),
                kernel(per_draw, self.model, sites, key, *arguments),
            )
            return np.array(reduce(values)[: count - begin])

        # With no cells, one empty batch gives the result its shape.
        return np.concatenate(executors.in_threads(batch, range(0, max(count, 1), size)))

    def scores(self, cells: Cells) -> np.ndarray:
        """(cells,) the posterior mean of the unclipped predictions."""
        return self.map(score_of, mean_of_draws, cells)

    @cached
    def _unknown_rows(self) -> Params:
        """(draws, 1, ...) the sites of a user and of an item of whom nothing is known."""
        blank = dataclasses.replace(self, context=self.context.blank())
        return self.model.new_rows(blank.context_of({}), self.sites, self.key())

    def _padded(self, side: Side | None) -> Params:
        """One side's sites, or the shared ones, on the device."""
        with self._copying:  # Memory is checked for one copy, so threads must not each make one.
            return self._copied(side, backend.device())

    @cached
    def _copied(self, side: Side | None, device: backend.Device) -> Params:
        """Each device has its own. JAX would copy another's on every call, with no check."""
        sites = {name: a for name, a in self.sites.items() if side_of(name) == side}
        self._require_device_memory(side)
        if side is None:
            return jax.device_put(padding.sites(self.model, sites))
        for name, rows in sites.items():
            shape = len(rows), bucket(rows.shape[1] + 1), *rows.shape[2:]
            whole = shareable(shape, jax.dtypes.canonicalize_dtype(rows.dtype))
            whole[:, : rows.shape[1]], whole[:, -1:] = rows, self.trained._unknown_rows()[name]
            sites[name] = jax.device_put(whole)
        return sites

    def _require_device_memory(self, *sides: Side | None) -> None:
        """Refuse if a copy of these sides' sites will not fit on the device."""
        size = sum(a.nbytes for name, a in self.sites.items() if side_of(name) in sides)
        remedy = (
            f"Ask for up to {_FEW_CELLS} cells at a time, keep fewer draws or, on an accelerator, "
            'make the call within `with jax.default_device("cpu"):`.'
        )
        held = sum(a.nbytes for a in self.sites.values())
        memory.require(size, "Computing with all these draws", remedy, on_host=held)


def selected(arrays: Params, rows: Rows, axis: int = 1) -> Params:
    """The arrays, with only some rows of those that `rows` has positions for."""
    return {
        name: _take(a, rows[key], axis) if (key := side_of(name) or name) in rows else a
        for name, a in arrays.items()
    }


def score_of(model: Any, params: Params, key: None, cells: Cells) -> jax.Array:
    """The `PerDraw` of the unclipped prediction."""
    return cells.apply(model.score, params)


def mean_of_draws(values: np.ndarray) -> np.ndarray:
    """The mean along the first axis, in double precision."""
    return values.mean(0, dtype=float)


def _take(array: np.ndarray, rows: np.ndarray, axis: int) -> np.ndarray:
    """`take` is quicker than indexing, but first copies all of an array that is not contiguous."""
    array = np.asarray(array)
    if array.flags.c_contiguous:
        return array.take(rows, axis)
    return array[(slice(None),) * axis + (rows,)].copy()


def _numbered(positions: np.ndarray) -> np.ndarray:
    return np.arange(positions.size, dtype=np.int32).reshape(positions.shape)


def _each_draw(
    per_draw: PerDraw, model: Any, sites: Params, key: jax.Array | None, *arguments: Any
) -> Any:
    def one(draw: tuple[Params, jax.Array]) -> Any:
        params, number = draw
        subkey = None if key is None else jax.random.fold_in(key, number)
        return per_draw(model, params, subkey, *arguments)

    return jax.lax.map(one, (sites, jnp.arange(len(next(iter(sites.values()))))))
