"""Fold-in: rows for new users or items, with everything else held fixed."""

import functools
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.tree_util import Partial

from probrec.data import Interactions, require_entries
from probrec.models.base import (
    SIDES,
    Baseline,
    Cells,
    Conjugate,
    Context,
    Params,
    Side,
    opposite,
    select_rows,
    side_of,
    story,
)
from probrec.models.intake import as_taken
from probrec.ops import chunks, executors, memory, regression, sampling
from probrec.ops.backend import jit
from probrec.ops.settings import checked
from probrec.results.fitted import Fitted
from probrec.solvers import sweeps
from probrec.solvers.descent import Descent
from probrec.solvers.map import negative_log_joint
from probrec.solvers.svi import MeanField, negative_elbo
from probrec.solvers.target import Target

_ROUNDS = 5
"""Alternations between rows that depend on each other: new users and new items, say."""


def fold_in(fit: Fitted, new: Interactions, side: Side | None) -> dict[str, Any]:
    """The fields of `fit` that change; see `Fit.fold_in`."""
    checked("side", side, Literal["user", "item"] | None)
    require_entries("fold_in's data", new, may_be_empty=True)
    if (fit.data.user_counts != fit.context.user_counts).any():
        raise ValueError("This fit holds one process's share of the data, so it cannot fold in.")
    new = as_taken(fit.model, new, fit.data.kind)
    if len(new):
        fit.model.adapt(new)  # for its refusals
        _check_scale(fit, new)
    data, old = fit.data.extend(new), fit.context
    context = Context.of(data, fit.model.extend_extras(old.extras, data)).replace(
        center=old.center,
        spread=old.spread,
        low=new.value.min(initial=old.low).astype(old.low.dtype),
        high=new.value.max(initial=old.high).astype(old.high.dtype),
    )
    key = sampling.random_key(fit.seed, len(data))
    draws = _grown(fit, context, key)
    new = new.reindex(data.users, data.items)
    _redraw_described(fit, context, draws, new, key)
    wanted = _rows_to_solve(fit, new, side)
    touched = [np.isin(getattr(data, f"{s}_index"), rows) for s, rows in wanted.items()]
    linked = len(touched) == 2 and (touched[0] & touched[1]).any()
    for turn, (which, rows) in enumerate([*wanted.items()] * (_ROUNDS if linked else 1)):
        if isinstance(fit.model, Baseline):
            params = fit.model.fold_in({n: a[0] for n, a in draws.items()}, data, which, rows)
            draws = {name: np.asarray(a)[None] for name, a in params.items()}
            continue
        solved = _solve(fit, data, context, draws, which, rows, jax.random.fold_in(key, turn))
        for name, value in solved.items():
            draws[name][:, rows] = value
    leading = next(iter(fit.params.values())).shape[:2] if fit.is_posterior else ()
    params = {name: a.reshape(leading + a.shape[1:]) for name, a in draws.items()}
    return {"data": data, "context": context, "params": params}


def _check_scale(fit: Fitted, new: Interactions) -> None:
    """Refuse ratings so far off the scale that they must be on another."""
    low, high = fit.context.low, fit.context.high
    beyond = np.abs(new.value - new.value.clip(low, high)).max()
    if fit.model.predicts_ratings and beyond > high - low > 0:
        raise ValueError(
            f"The new values, {new.value.min():g} to {new.value.max():g}, are far off the fit's "
            f"scale of {low:g} to {high:g}. Put them on that scale."
        )


def _redraw_described(
    fit: Fitted, context: Context, draws: Params, new: Interactions, key: jax.Array
) -> None:
    """Give a new row from the prior to each id with no entries that `new` has features of."""
    for side in SIDES:
        rows = np.flatnonzero(fit.model.describes(new, side) & (context.counts(side) == 0))
        if len(rows := rows[rows < len(fit.context.counts(side))]):
            few = context.select(side, rows).select(opposite(side), slice(1))
            for name, value in story.prior_rows(fit.model, few, draws, key).items():
                if side_of(name) == side:
                    draws[name][:, rows] = value


def _rows_to_solve(fit: Fitted, new: Interactions, side: Side | None) -> dict[Side, np.ndarray]:
    cells = {"user": new.user_index, "item": new.item_index}
    if side is None:
        user, item = (
            np.isin(cells[s], np.flatnonzero(fit.context.counts(s)), kind="table") for s in SIDES
        )
        cells = {"user": cells["user"][~user | item], "item": cells["item"][~item]}
    return {s: np.unique(cells[s]) for s in SIDES if side in (None, s) and len(cells[s])}


def _grown(fit: Fitted, context: Context, key: jax.Array) -> Params:
    """A copy of the draws, with a row from the prior for each id new to the catalogues."""
    draws, sizes = fit.draws, {side: len(fit.context.counts(side)) for side in SIDES}
    extra = {side: len(context.counts(side)) - sizes[side] for side in SIDES}
    growth = {None: 1.0} | {side: 1 + extra[side] / sizes[side] for side in SIDES}
    size = sum(a.nbytes * growth[side_of(name)] for name, a in draws.items())
    memory.require(3 * size, "This fold-in", "Fold in fewer at a time, or keep fewer draws.")
    rows = {
        name: np.zeros((len(a), extra[side], *a.shape[2:]), a.dtype)
        for name, a in draws.items()
        if (side := side_of(name))
    }
    if any(extra.values()) and not isinstance(fit.model, Baseline):
        for side in SIDES:  # one row at least, since not every prior can take none
            context = context.select(side, slice(-max(extra[side], 1), None))
        drawn = story.prior_rows(fit.model, context, draws, key if fit.is_posterior else None)
        rows = {name: drawn[name][:, : a.shape[1]] for name, a in rows.items()}
    return draws | {name: np.concatenate([draws[name], a], axis=1) for name, a in rows.items()}


def _solve(
    fit: Fitted,
    data: Interactions,
    context: Context,
    draws: Params,
    side: Side,
    rows: np.ndarray,
    key: jax.Array,
) -> Params:
    """The sites of some rows of one side, (draws, rows, ...), given their entries."""
    index = getattr(data, f"{side}_index")
    mine = data.take(np.isin(index, rows))
    row = np.searchsorted(rows, getattr(mine, f"{side}_index"))
    context, draws = context.select(side, rows), select_rows(draws, side, rows, axis=1)
    keys = jax.random.split(key, len(next(iter(draws.values()))))
    if isinstance(fit.model, Conjugate):
        entries = chunks.block_entries(sweeps.row_dimension(fit.model, context))
        plan = chunks.plan(np.bincount(row), entries, shards=1)
        column, columns = (
            getattr(mine, f"{opposite(side)}_index"),
            len(context.counts(opposite(side))),
        )
        shards, slot = chunks.lay_out(
            plan, row, column, mine.value, mine.weight, columns, executors.Threads(1)
        )
        random = keys if fit.is_posterior else None
        return _by_conditional(fit.model, context, draws, shards[0], slot, random, side)

    cells = Cells.of(mine)._replace(**{side: jnp.asarray(row)})
    free = tuple(name for name in story.sampled(fit.model, context) if side_of(name) == side)

    def given_draw(number: int) -> Params:
        params = {name: a[number] for name, a in draws.items()}
        return _by_descent(fit.model, context, params, cells, keys[number], free, fit.is_posterior)

    # Each draw is a fit of its own. One call for each uses every core and lets Ctrl-C through.
    solved = executors.in_threads(given_draw, range(len(keys)))
    return jax.tree.map(lambda *arrays: np.stack(arrays), *solved)


@functools.partial(jit, static_argnames="side")
def _by_conditional(
    model: Any, context: Context, draws: Params, shard: Any, slot: Any, keys: Any, side: Side
) -> Params:
    """The conditional's mode or a draw from it, in turn with the rows' other sites, if any."""

    def solve(params: Params, key: Any) -> Params:
        own = {name: a for name, a in params.items() if side_of(name) == side}

        def step(turn: int, own: Params) -> Params:
            now = params | own
            pair = (None, None) if key is None else jax.random.split(jax.random.fold_in(key, turn))
            problem = sweeps.prepare(model, context, now, pair[0], side)
            pieces = [regression.solve_shard(problem, shard)]
            rows, rest, _ = sweeps.finish(model, context, now, pair[1], pieces, slot, side)
            return {name: (own | rest | rows)[name] for name in own}

        stacked = model.unstack(model.conditional(params, context, side).rows, side)
        return jax.lax.fori_loop(0, _ROUNDS if own.keys() - stacked.keys() else 1, step, own)

    return jax.lax.map(lambda arguments: solve(*arguments), (draws, keys))


@functools.partial(jit, static_argnames=("names", "posterior"))
def _by_descent(
    model: Any,
    context: Context,
    params: Params,
    cells: Cells,
    key: Any,
    names: tuple[str, ...],
    posterior: bool,
) -> Params:
    """Given the rest of `params`, the rows' mode or one draw from a mean-field fit to them."""
    start = story.initial(model, context, {})
    target = Target(model, context, {n: a for n, a in params.items() if n not in names})
    free: Any = target.unconstrain(params | {name: start[name] for name in names})
    descent = Descent(Partial(negative_log_joint), optax.lbfgs(), 0.0, 150)
    if posterior:
        descent, free = Descent(Partial(negative_elbo), None, 0.15, 200), MeanField.around(free)
    for_steps, for_draw = jax.random.split(key)
    state = descent.begin(free, cells)
    (free, _), _ = descent.advance(state, target, cells, for_steps, descent.steps, None)
    solved = target.constrain(free.draw(for_draw) if posterior else free)
    return {name: a for name, a in solved.items() if side_of(name) == side_of(names[0])}
