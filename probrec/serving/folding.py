"""Carrying a fit's parameters over to other data, with rows for the users and items that are new.

A request's history and a fold-in take the same two steps. The parameters are rearranged for the
new data, here. Then the scorer solves the rows that have new entries, with all else held fixed. A
request's data is its own users' entries, and a fold-in's is all the entries.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from probrec.core import SIDES, Cells, Context, Params, Side, described, opposite, side_of
from probrec.core.lookups import encoded, of_entries
from probrec.core.recommender import Generative
from probrec.data import Interactions
from probrec.data.cleaning import cell_keys
from probrec.ops import executors, memory
from probrec.ops.buckets import power_of_four
from probrec.ops.settings import checked
from probrec.serving.draws import Draws, selected

_ALTERNATIONS = 5
"""Between new users and new items that share entries, since each side's rows depend on the
other's. Each is well determined by its entries with the old rows, so few are needed."""

_LONG_RUN = 2**9
"""Rows. A run of so many is copied several times faster than they are picked one by one."""


class Unsolved(NamedTuple):
    """Parameters that were rearranged for new data, and have rows that are yet to be solved.

    Attributes:
        entries: all those of `draws.data`.
        held: for a site of groups, a mask of those that also have entries outside `draws.data`.
        stream: tells this solution's random numbers from those of others of the same fit.
        only_draw: the one draw to solve, or None for all the draws.
    """

    draws: Draws
    entries: Cells
    held: dict[str, np.ndarray]
    stream: tuple[int, ...]
    only_draw: int | None = None


Solve = Callable[[Unsolved, Side, np.ndarray], None]
"""`Scorer.solve`."""


def for_users(trained: Draws, data: Interactions, position: np.ndarray) -> Unsolved:
    """The parameters of a few users, whose entries are `data`. It shares the items' arrays.

    Args:
        position: (users,) each one's place in training, or -1 for a newcomer.
    """
    old, real = trained.context, trained.context.center.dtype
    extras = selected(old.extras, {"user": position}, 0)
    for name in extras:
        if side_of(name) == "user":
            extras[name][position < 0] = 0
    weights = np.bincount(data.user_index, data.weight, data.n_users).astype(real)
    context = old.replace(
        user_counts=data.user_counts.astype(real), user_weights=weights, extras=extras
    )

    # The groups that these entries form come first. The fit's groups follow them, for cells at
    # other times or in other contexts, unless each group belongs to one user.
    sites, lookups = trained.sites | trained.rows_of("user", position), dict(trained.lookups)
    held, own = {}, trained.model.lookups(data) if trained.groups else {}
    entries = Cells.of(data, lookups | {site: own[site] for site in trained.groups})
    before = encoded(trained.groups, data, position[data.user_index], data.item_index)
    for site in trained.groups:
        source = own[site].earlier_groups(entries.columns[site], before[site])
        lookups[site] = own[site].followed_by(trained.groups[site])
        if own[site].by != "user":
            source = np.append(source, np.arange(trained.groups[site].size))
            held[site] = np.append(source >= 0, False)
        sites[site] = trained.sites[site].take(np.pad(source, (0, 1), constant_values=-1), 1)
    known = trained.is_posterior, trained.seed
    draws = Draws(trained.model, data, context, sites, lookups, *known, source=trained)
    return Unsolved(draws, entries, held, stream=(1,))


def fold_in(trained: Draws, new: Interactions, side: Side | None, solve: Solve) -> Draws:
    """The parameters of all the users and items, old and new; see `Fit.fold_in`."""
    checked("side", side, Literal["user", "item"] | None)
    data = trained.data.extend(new)
    new = new.reindex(data.users, data.items)
    wanted = _rows_to_solve(trained.context, new, side)
    if not isinstance(trained.model, Generative):  # Its rows come from their prior instead.
        for which in SIDES if side is None else (side,):
            if (rows := _only_described(trained, new, which)).any():
                wanted[which] = wanted.get(which, False) | rows
    draws = _grown(trained, data, new, set(wanted))
    entries = Cells.of(data, draws.lookups)
    draws.sites.update(_regrouped(trained, draws, entries, new))

    are_linked = len(wanted) == 2 and (
        (wanted["user"][data.user_index] & wanted["item"][data.item_index]).any()
    )
    for turn, which in enumerate(list(wanted) * (_ALTERNATIONS if are_linked else 1)):
        solve(Unsolved(draws, entries, {}, (len(data), turn)), which, wanted[which])
    return draws


def fill_from_prior(draws: Draws, side: Side, rows: np.ndarray) -> None:
    """Draw some rows of one side's sites from their prior given the shared sites, in place."""
    if not (len(rows) and side in map(side_of, draws.sites)):
        return
    some = {side: np.resize(rows, power_of_four(len(rows))), opposite(side): np.zeros(1, int)}
    drawn = draws.model.new_rows(draws.context_of(some), draws.sites, draws.key(len(draws.data)))
    for name, values in drawn.items():
        if side_of(name) == side:
            draws.sites[name][:, rows] = values[:, : len(rows)]


def _rows_to_solve(old: Context, new: Interactions, side: Side | None) -> dict[Side, np.ndarray]:
    """For each side with rows to solve, a mask of them.

    By default, an entry of a new item updates the item, and updates its user only if new too.
    """
    user, item = new.user_index, new.item_index
    if side is None:
        is_old_user = np.isin(user, np.flatnonzero(old.user_counts), kind="table")
        is_old_item = np.isin(item, np.flatnonzero(old.item_counts), kind="table")
        user, item = user[~is_old_user | is_old_item], item[~is_old_item]
    return {
        which: np.bincount(index, minlength=size) > 0
        for which, index, size in zip(SIDES, (user, item), new.shape, strict=True)
        if side in (None, which) and len(index)
    }


def _only_described(trained: Draws, new: Interactions, side: Side) -> np.ndarray:
    """(rows,) those that `new` has features for which the model reads, and the fit no entries."""
    rows = described(trained.context.extras, new, side, trained.model.reads_features)
    counts = trained.context.counts(side)
    return rows & (np.pad(counts, (0, len(rows) - len(counts))) == 0)


def _grown(trained: Draws, data: Interactions, new: Interactions, to_solve: set[Side]) -> Draws:
    """The parameters on the catalogues of `data`, with a row from the prior for each new id.

    The arrays of a side that has no new rows and none `to_solve` are shared with the fit.
    """
    sizes = dict(zip(SIDES, trained.data.shape, strict=True))
    added = {side: size - sizes[side] for side, size in zip(SIDES, data.shape, strict=True)}
    growth = {None: 1.0} | {side: 1 + added[side] / sizes[side] for side in SIDES}
    size = sum(a.nbytes * growth[side_of(name)] for name, a in trained.sites.items())
    remedy = "Fold in fewer at a time, or keep fewer draws."
    memory.require(2 * size, "This fold-in", remedy, on_device=False)  # the old and the new arrays

    # Each takes passes over all the entries. The summary then finds the groups made already.
    steps = [lambda: _extended(trained, data, new), lambda: trained.model.lookups(data)]
    found: list[Any] = executors.in_threads(lambda step: step(), steps, bool(trained.groups))
    context, lookups = found
    sites = dict(trained.sites)
    draws = dataclasses.replace(trained, data=data, context=context, sites=sites, lookups=lookups)
    for side in SIDES:
        # An id with no entries gets a new row from the prior if its features have just come.
        has_features = _only_described(trained, new, side) & (context.counts(side) == 0)
        redrawn = np.flatnonzero(has_features[: sizes[side]])
        if added[side] or len(redrawn) or side in to_solve:
            for name in [name for name in sites if side_of(name) == side]:
                old = sites[name]
                spare = np.zeros((len(old), added[side], *old.shape[2:]), old.dtype)
                sites[name] = np.concatenate([old, spare], axis=1)
            fill_from_prior(draws, side, np.append(sizes[side] + np.arange(added[side]), redrawn))

    return draws


def _regrouped(trained: Draws, grown: Draws, entries: Cells, new: Interactions) -> Params:
    """The sites of groups, rearranged for the groups that the `entries` of `grown` form."""
    data, earlier = grown.data, _earlier_groups(trained, grown.data, new)

    def rearranged(site: str) -> np.ndarray:
        before, now = trained.groups[site], grown.lookups[site]
        source = now.earlier_groups(entries.columns[site], earlier[site])
        # An entry with no time is a group by itself. It keeps its effect unless it was replaced.
        alone = trained.data.user_index[before.alone], trained.data.item_index[before.alone]
        new_keys = cell_keys(new.user_index, new.item_index, data.shape)
        is_replaced = np.isin(cell_keys(*alone, data.shape), new_keys) & (data.context is None)
        kept = before.size - len(before.alone) + np.flatnonzero(~is_replaced)
        source[now.size - len(now.alone) :][: len(kept)] = kept
        return _taken(trained.sites[site], np.pad(source, (0, 1), constant_values=-1))

    return {site: rearranged(site) for site in trained.groups}


def _earlier_groups(trained: Draws, data: Interactions, new: Interactions) -> Params:
    """For each site of groups, the fit's group that each entry of `data` is in, or -1."""
    if len(data) != len(trained.data) + len(new):  # Some old entries were replaced.
        return of_entries(trained.groups, data)
    old = of_entries(trained.groups, trained.data)
    added = of_entries(trained.groups, data, slice(len(trained.data), None))
    return {site: np.append(old[site], added[site]) for site in old}


def _taken(draws: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`draws.take(rows, 1)`. Long runs of neighbouring rows are copied whole, on all cores."""
    starts = np.append(0, np.flatnonzero((np.diff(rows) != 1) | (rows[:-1] < 0)) + 1)
    if len(starts) * _LONG_RUN > len(rows):
        return draws.take(rows, 1)
    taken = np.empty((len(draws), len(rows), *draws.shape[2:]), draws.dtype)

    def copy(some: slice) -> None:
        for start, stop in zip(starts, np.append(starts[1:], len(rows)), strict=True):
            taken[some, start:stop] = draws[some, rows[start] :][:, : stop - start]

    step = -(-len(draws) // executors.cores())
    executors.on_cores(copy, [slice(begin, begin + step) for begin in range(0, len(draws), step)])
    return taken


def _extended(trained: Draws, data: Interactions, new: Interactions) -> Context:
    """The summary of `data`, in the units of the training data."""
    old = trained.context
    # If no new entry was merged with an old one, only the new ones need summing.
    is_appended = len(data) == len(trained.data) + len(new)
    entries = Cells.of(data, entries=slice(len(trained.data) if is_appended else 0, None))

    def total(name: str, index: np.ndarray, size: int, terms: np.ndarray | None) -> np.ndarray:
        sums = np.bincount(index, terms, size).astype(float)
        if is_appended:
            sums[: len(getattr(old, name))] += getattr(old, name)
        return sums

    users, items = (entries.user, data.n_users), (entries.item, data.n_items)
    fields = {
        "user_counts": total("user_counts", *users, None),
        "item_counts": total("item_counts", *items, None),
        "user_weights": total("user_weights", *users, entries.weight),
        "item_weights": total("item_weights", *items, entries.weight),
        "item_totals": total("item_totals", *items, entries.weight * entries.value),
        "low": entries.value.min(initial=old.low),
        "high": entries.value.max(initial=old.high),
        "extras": trained.model.extend_extras(old.extras, data),
    }
    return old.replace(**jax.tree.map(lambda a: np.asarray(a, old.center.dtype), fields))
