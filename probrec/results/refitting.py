"""Some rows of one side given their entries, with everything else held fixed, for each draw."""

import functools
from typing import Any

import jax
import numpy as np
import optax
from jax.tree_util import Partial

from probrec.models.base import (
    Cells,
    Context,
    Params,
    Side,
    is_conjugate,
    select_rows,
    side_of,
    story,
    visits_entries,
)
from probrec.ops import executors, sampling
from probrec.ops.backend import jit
from probrec.ops.regression import Working
from probrec.results.fitted import Fitted
from probrec.solvers.blocks.inline import Inline
from probrec.solvers.gradient.descent import Descent
from probrec.solvers.gradient.map import negative_log_joint
from probrec.solvers.gradient.svi import MeanField, negative_elbo
from probrec.solvers.gradient.target import Target

_ROUNDS = {"own sites": 5, "draw": 20, "mode": 300}
"""Of a row's updates, if it has other sites than its factors, or working values."""


def refit(
    fit: Fitted,
    context: Context,
    cells: Cells,
    groups: list[str],
    draws: Params,
    side: Side,
    rows: np.ndarray,
    key: jax.Array,
) -> None:
    """Change `draws` in place: the sorted `rows`, and their groups in the sites `groups`.

    `cells` are all the entries.
    """
    theirs = np.isin(getattr(cells, side), rows)
    mine = cells.take(theirs)
    mine = mine._replace(**{side: np.searchsorted(rows, getattr(mine, side)).astype(np.int32)})
    context, given = context.select(side, rows), select_rows(draws, side, rows, axis=1)
    places = {name: rows for name in draws if side_of(name) == side}
    keys = jax.random.split(key, fit.n_draws)
    if is_conjugate(fit.core):
        free: Params = dict.fromkeys(places, True)
        for site in groups:
            places[site], mine.columns[site] = np.unique(mine.columns[site], return_inverse=True)
            given[site] = draws[site][:, places[site]]
            free[site] = (places[site] >= 0) & ~np.isin(places[site], cells.columns[site][~theirs])
        layout, random = (
            Inline.of(fit.core, context, mine, side),
            keys if fit.is_posterior else None,
        )
        solved = _by_conditional(fit.core, context, given, mine, layout, free, random, side)
    else:
        names = tuple(name for name in story.sampled(fit.core, context) if name in places)

        def given_draw(number: int) -> Params:
            params = {name: a[number] for name, a in given.items()}
            return _by_descent(
                fit.core, context, params, mine, keys[number], names, fit.is_posterior
            )

        # Each draw is a fit of its own. One call for each uses every core and lets Ctrl-C through.
        each = executors.in_threads(given_draw, range(len(keys)))
        solved = jax.tree.map(lambda *arrays: np.stack(arrays), *each)
    for name, value in solved.items():
        draws[name][:, places[name]] = value


@functools.partial(jit, static_argnames="side")
def _by_conditional(
    model: Any,
    context: Context,
    draws: Params,
    cells: Cells,
    layout: Inline,
    free: Params,
    keys: Any,
    side: Side,
) -> Params:
    """The block engine's steps, of which only the `free` sites' results are kept."""

    def solve(params: Params, key: Any) -> Params:
        def step(turn: int, own: Params) -> Params:
            now, working = params | own, Working(cells.value, cells.weight)
            three = sampling.split(None if key is None else jax.random.fold_in(key, turn), 3)
            if visits_entries(model):
                now, working, _ = model.update_entries(now, context, cells, three[2], free)
            rows, rest = layout.half_step(model, context, now, working, side, three)
            return {name: (now | rest | rows)[name] for name in own}

        stacked = model.unstack(model.conditional(params, context, side).rows, side)
        rounds = _ROUNDS["own sites"] if free.keys() - stacked.keys() else 1
        if visits_entries(model):
            rounds = _ROUNDS["mode" if key is None else "draw"]
        return jax.lax.fori_loop(0, rounds, step, {name: params[name] for name in free})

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
