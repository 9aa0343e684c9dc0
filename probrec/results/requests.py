"""A fit as some users' histories see it.

It is a small fit, of those users alone, that shares the items' arrays. So whatever reads a fit can
answer a request, at a cost that does not depend on the other users or their entries.
"""

import dataclasses
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd

from probrec.core import Cells, Context, Lookup, Params, select_rows, side_of
from probrec.core.lookups import encoded
from probrec.data import Interactions
from probrec.data.ids import append_ids, as_ids, match
from probrec.models.base import Baseline
from probrec.results import draws, folding, refitting
from probrec.results.arrivals import accepted
from probrec.results.fitted import Fitted, Origin, in_its_precision

F = TypeVar("F", bound=Fitted)


@in_its_precision
def given(fit: F, history: Any, users: Any = None) -> F:
    """A fit that answers for the users with entries in `history`, and for `users` (default: all).

    It is for predictions, densities, lists and explanations alone: its `data` has only those
    users' entries, old and new. With no history it is `fit` itself.
    """
    if history is None:
        return fit
    new, data = accepted(fit, history, "history"), fit.data
    ids = history.users[history.user_counts > 0] if isinstance(history, Interactions) else new.users
    if users is None or len(users):
        others = data.users if users is None else as_ids(users, "user").unique()
        ids = append_ids(ids, others, "user")
    features = new.user_features if "user_traits" in fit.context.extras else None
    new = _on_catalogues(fit, new, ids)
    if features is None and (part := _part(fit, new)) is not None:
        return part
    fields = folding.fold_in(fit, new.with_features(users=features), "user")
    fields["choice"] = fit.choice and given(fit.choice, new, ids)
    return cast(F, _part(dataclasses.replace(fit, **fields), new.take([])))


def _part(fit: F, new: Interactions) -> F | None:
    """The fit of `new`'s users alone; None if their rows cannot be solved without the others'."""
    rows, changed = match(fit.data.users, new.users, "user"), new.user_counts > 0
    few = _with_training(fit, new, rows)
    context, own = _context(fit, few, rows), draws.of_side(fit, "user", rows)
    if solves := len(new) and own and fit.scorer is None:
        if (extras := _extras(fit, context, few)) is None:
            return None
        context.extras.update(extras)
    groups, lookups, free = _regrouped(fit, few, rows, changed)
    params = fit.as_params(fit.draws | groups | own)
    choice = fit.choice and given(fit.choice, new, new.users)
    part = dataclasses.replace(fit, data=few, context=context, params=params, choice=choice)
    vars(part).update(origin=Origin(fit, rows, changed), lookups=lookups)
    if solves:
        _solve(part, changed, free)
    return part


def _on_catalogues(fit: Fitted, new: Interactions, users: pd.Index) -> Interactions:
    """The entries of items that the fit knows, on its catalogue of items and on these users."""
    item = new.item_index
    if new.items is not fit.data.items:
        item = fit.positions(new.items, "item")[item]
    if item.min(initial=0) < 0:
        new, item = new.take(item >= 0), item[item >= 0]
    user = match(users, new.users, "user")[new.user_index]
    return _bare(new, users=users, items=fit.data.items, user_index=user, item_index=item)


def _bare(data: Interactions, **changes: Any) -> Interactions:
    """With some fields changed, and without those whose size does not follow the entries'."""
    facts = {name: getattr(data, name) for name in ("users", "items", "has_values", "kind")}
    return Interactions(**data.entry_fields() | facts | changes)


def _with_training(fit: Fitted, new: Interactions, rows: np.ndarray) -> Interactions:
    """`new`, and its users' training entries. `rows` are their positions in the fit."""
    if rows.max(initial=-1) < 0:
        return new
    indptr, entries = fit.by_user.select(rows)
    old = _bare(fit.data).take(entries)
    user = np.arange(len(rows), dtype=np.int32).repeat(np.diff(indptr))
    # Extending passes over the catalogue, so it is done on just the items that occur.
    items, item = np.unique(np.append(old.item_index, new.item_index), return_inverse=True)
    few: dict[str, Any] = {"users": new.users, "items": pd.Index(items)}
    old = _bare(old, user_index=user, item_index=item[: len(old)], **few)
    both = old.extend(_bare(new, item_index=item[len(old) :], **few))
    return _bare(both, items=new.items, item_index=items[both.item_index])


def _context(fit: Fitted, few: Interactions, rows: np.ndarray) -> Context:
    """The fit's, with the users of `few` in place of its own."""
    old, extras = fit.context, select_rows(fit.context.extras, "user", rows)
    for name, extra in extras.items():
        if side_of(name) == "user":
            extra[rows < 0] = 0
    weights = np.bincount(few.user_index, few.weight, few.n_users)
    return old.replace(
        user_counts=few.user_counts.astype(old.center.dtype),
        user_weights=weights.astype(old.center.dtype),
        extras=extras,
    )


def _extras(fit: Fitted, context: Context, few: Interactions) -> Params | None:
    """The users' extras, if they and the users' rows follow from their own entries."""
    if isinstance(fit.model, Baseline):  # A weight is relative to all the others.
        return {} if fit.model.folds_alone and few.weight is fit.data.weight is None else None
    wanted = {name for name in context.extras if side_of(name) == "user"}
    own = fit.model.user_extras(context.extras, few) if wanted else {}
    return (
        None if wanted - own.keys() else {n: a.astype(context.center.dtype) for n, a in own.items()}
    )


def _regrouped(
    fit: Fitted, few: Interactions, rows: np.ndarray, changed: np.ndarray
) -> tuple[Params, dict[str, Lookup], dict[str, np.ndarray]]:
    """The sites of groups, the lookups, and which groups to solve, once `few` forms its own.

    Those come first. Unless each group belongs to one user, all the fit's groups follow them.
    """
    if not fit.groups:
        return {}, fit.lookups, {}
    own = {site: each for site, each in fit.model.lookups(few).items() if site in fit.groups}
    now = Cells.of(few, own).columns
    before = encoded(fit.groups, few, rows[few.user_index], few.item_index)
    sites, lookups, free = {}, dict(fit.lookups), {}
    for site, lookup in own.items():
        source = lookup.earlier_groups(now[site], before[site])
        mine = np.bincount(now[site], changed[few.user_index], lookup.size) > 0
        old = np.arange(0 if lookup.by == "user" else fit.groups[site].size)
        sites[site] = fit.draws[site].take(np.concatenate([source, old, [-1]]), 1)
        mine &= (source < 0) | (lookup.by == "user")
        free[site] = np.append(mine, np.zeros(len(old) + 1, bool))
        lookups[site] = lookup.followed_by(fit.groups[site])
    return sites, lookups, free


def _solve(part: Fitted, changed: np.ndarray, free: dict[str, np.ndarray]) -> None:
    """Solve the rows of the `changed` users, in place."""
    data, fit = part.data, part.trained
    if isinstance(part.model, Baseline):
        part.params.update(part.model.fold_in(part.params, data, "user", np.flatnonzero(changed)))
        return
    cells = Cells.of(data, part.lookups, slice(None) if changed.all() else changed[data.user_index])
    gram = refitting.items_background(fit)
    refitting.refit(fit, part.context, part.draws, cells, "user", free, gram, 1)
