"""Fold-in: rows for new users or items, with everything else held fixed."""

from typing import Any, Literal

import jax
import numpy as np

from probrec.core import SIDES, Cells, Context, Lookup, Params, Side, described, opposite, side_of
from probrec.core.lookups import encoded
from probrec.data import Interactions
from probrec.data.cleaning import cell_keys
from probrec.models.base import Baseline
from probrec.ops import memory, sampling
from probrec.ops.buckets import power_of_four
from probrec.ops.settings import checked
from probrec.results.arrivals import accepted
from probrec.results.draws import from_prior
from probrec.results.fitted import Fitted, in_its_precision
from probrec.results.refitting import background, refit

_ROUNDS = 5
"""Alternations between rows that depend on each other: new users and new items, say."""


@in_its_precision
def fold_in(fit: Fitted, new: Any, side: Side | None) -> dict[str, Any]:
    """The fields of `fit` that change; see `Fit.fold_in`."""
    checked("side", side, Literal["user", "item"] | None)
    new = accepted(fit, new, "fold_in's data")
    data = fit.data.extend(new)
    context = _extended(fit, data, len(fit.data) if len(data) == len(fit.data) + len(new) else 0)
    key = sampling.random_key(fit.seed, len(data)) if fit.is_posterior else None
    new = new.reindex(data.users, data.items)
    wanted = _rows_to_solve(fit, new, side)
    changing = {s for s in SIDES if s in wanted or getattr(new, f"{s}_features") is not None}
    draws = _grown(fit, context, changing, key)
    lookups = fit.model.lookups(data)
    cells = Cells.of(data, lookups)
    groups = _regrouped(fit, new, data, cells, lookups)
    draws |= groups
    _redraw_described(fit, context, draws, new, key)
    touched = {s: np.isin(getattr(cells, s), rows) for s, rows in wanted.items()}
    linked = len(touched) == 2 and (touched["user"] & touched["item"]).any()
    for turn, (which, rows) in enumerate([*wanted.items()] * (_ROUNDS if linked else 1)):
        if isinstance(fit.model, Baseline):
            params = fit.model.fold_in({n: a[0] for n, a in draws.items()}, data, which, rows)
            draws = {name: np.asarray(a)[None] for name, a in params.items()}
            continue
        free = {site: np.ones(lookups[site].size + 1, bool) for site in groups}
        for site, mask in free.items():  # The groups that no other row has, and not the last.
            mask[cells.columns[site][~touched[which]]] = mask[-1] = False
        gram, theirs = background(fit, context, draws, which), cells.take(touched[which])
        refit(fit, context, draws, theirs, which, free, gram, len(data), turn)
    return {"data": data, "context": context, "params": fit.as_params(draws)}


def _extended(fit: Fitted, data: Interactions, kept: int) -> Context:
    """The context of `data`, in the fit's units. The first `kept` entries were the fit's."""
    old, later = fit.context, Cells.of(data, entries=slice(kept, None))

    def total(side: Side, name: str, terms: Any) -> np.ndarray:
        sums = np.bincount(getattr(later, side), terms, len(getattr(data, f"{side}s"))).astype(
            float
        )
        sums[: len(old.counts(side))] += getattr(old, name) if kept else 0
        return sums

    amounts = {"counts": None, "weights": later.weight}
    fields: Params = {
        f"{s}_{n}": total(s, f"{s}_{n}", a) for s in SIDES for n, a in amounts.items()
    }
    fields["item_totals"] = total("item", "item_totals", later.weight * later.value)
    fields |= {"low": later.value.min(initial=old.low), "high": later.value.max(initial=old.high)}
    fields["extras"] = fit.model.extend_extras(old.extras, data)
    return old.replace(**jax.tree.map(lambda a: np.asarray(a, old.center.dtype), fields))


def _drawn(fit: Fitted, context: Context, side: Side, rows: np.ndarray, key: Any) -> Params:
    """Some rows of one side's sites, from the prior."""
    some = {side: np.resize(rows, power_of_four(len(rows))), opposite(side): np.zeros(1, int)}
    drawn = from_prior(fit, context, some, key)
    return {name: a[:, : len(rows)] for name, a in drawn.items() if side_of(name) == side}


def _redraw_described(
    fit: Fitted, context: Context, draws: Params, new: Interactions, key: Any
) -> None:
    """Give a new row from the prior to each id with no entries that `new` has features of."""
    for side in SIDES:
        rows = np.flatnonzero(described(context.extras, new, side) & (context.counts(side) == 0))
        if len(rows := rows[rows < len(fit.context.counts(side))]):
            for name, value in _drawn(fit, context, side, rows, key).items():
                draws[name][:, rows] = value


def _rows_to_solve(fit: Fitted, new: Interactions, side: Side | None) -> dict[Side, np.ndarray]:
    cells = {"user": new.user_index, "item": new.item_index}
    if side is None:
        user, item = (
            np.isin(cells[s], np.flatnonzero(fit.context.counts(s)), kind="table") for s in SIDES
        )
        cells = {"user": cells["user"][~user | item], "item": cells["item"][~item]}
    return {s: np.unique(cells[s]) for s in SIDES if side in (None, s) and len(cells[s])}


def _grown(fit: Fitted, context: Context, changing: set[Side], key: Any) -> Params:
    """The draws, with a row from the prior for each id new to the catalogues.

    The sites of a side that neither grows nor is `changing` are shared with the fit.
    """
    draws, sizes = fit.draws, {side: len(fit.context.counts(side)) for side in SIDES}
    extra = {side: len(context.counts(side)) - sizes[side] for side in SIDES}
    growth = {None: 1.0} | {side: 1 + extra[side] / sizes[side] for side in SIDES}
    size = sum(a.nbytes * growth[side_of(name)] for name, a in draws.items())
    memory.require(3 * size, "This fold-in", "Fold in fewer at a time, or keep fewer draws.")
    rows = {
        name: np.zeros((len(a), extra[side], *a.shape[2:]), a.dtype)
        for name, a in draws.items()
        if (side := side_of(name)) and (extra[side] or side in changing)
    }
    for side in SIDES:
        if extra[side] and not isinstance(fit.model, Baseline):
            rows |= _drawn(fit, context, side, sizes[side] + np.arange(extra[side]), key)
    return draws | {name: np.concatenate([draws[name], a], axis=1) for name, a in rows.items()}


def _regrouped(
    fit: Fitted, new: Interactions, data: Interactions, cells: Cells, lookups: dict[str, Lookup]
) -> Params:
    """The sites with a row for each group, rearranged for the groups that `data` now forms.

    A new group starts from the last row, which stands for any unseen one.
    """
    sites, old = {}, encoded(fit.lookups, data, cells.user, cells.item)
    for site, lookup in lookups.items():
        if (groups := lookup.groups) is None or (before := fit.lookups[site]).groups is None:
            continue
        source = np.append(lookup.earlier_groups(cells.columns[site], old[site]), -1)
        # Entries that are a group by themselves keep their order, but for those that are replaced.
        was = fit.data.user_index[before.alone], fit.data.item_index[before.alone]
        keys = cell_keys(*was, data.shape), cell_keys(new.user_index, new.item_index, data.shape)
        kept = np.flatnonzero(~np.isin(*keys) | (data.context is not None))
        source[len(groups) :][: len(kept)] = len(before.groups) + kept
        sites[site] = fit.draws[site].take(source, 1)
    return sites
