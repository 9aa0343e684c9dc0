"""Compiled updates of a few rows of one side, given their entries and all other parameters."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.tree_util import Partial

from probrec.core import (
    AllCells,
    Cells,
    Context,
    Params,
    Side,
    numpyro_model,
    opposite,
    side_of,
    visits_entries,
)
from probrec.ops import regression, sampling
from probrec.ops.backend import jit
from probrec.ops.chunks import Groups
from probrec.ops.regression import Regression, Working
from probrec.solvers.gradient.descent import Descent
from probrec.solvers.gradient.map import negative_log_joint
from probrec.solvers.gradient.svi import MeanField, negative_elbo
from probrec.solvers.gradient.target import Target

_ROUNDS = {"own sites": 5, "draw": 20, "mode": 300}
"""Of a row's updates, if it has other sites than its factors, or working values."""


def columns_of(listed: Any) -> jax.Array:
    """(chunks, width) a batch's columns, as the row kernel takes them: padding is past the last."""
    return jnp.where(listed, jnp.arange(listed.size).reshape(listed.shape), listed.size)


def _each_draw(solve: Any, random: Any, *arrays: Any) -> Params:
    """`solve(key, ...)` for each draw, or with no key for a point estimate."""
    if random is None:
        return jax.tree.map(lambda a: a[None], solve(None, *jax.tree.map(lambda a: a[0], arrays)))
    return jax.vmap(solve)(jax.vmap(jax.random.fold_in, (None, 0))(*random), *arrays)


def by_conditional(
    model: Any,
    context: Context,
    draws: Params,
    cells: Cells,
    listed: Any,
    random: Any,
    groups: Params,
    grams: Any,
    side: Side,
) -> Params:
    """The block engine's steps, of which only the results for the rows and `groups` are kept."""
    free = {name: True for name in draws if side_of(name) == side} | groups
    owner = getattr(cells, side).reshape(listed.shape)[None, None, :, 0]
    row = jnp.arange(len(context.counts(side)))[None]

    def solve(key: Any, params: Params, gram: Any) -> Params:
        def step(turn: int, own: Params) -> Params:
            now, working = params | own, Working(cells.value, cells.weight)
            keys = sampling.split(None if key is None else jax.random.fold_in(key, turn), 3)
            if visits_entries(model):
                now, working, _ = model.update_entries(now, context, cells, keys[2], free)
            problem = Regression.exact(model.conditional(now, context, side), True, keys[0])
            entries = columns_of(listed), working.value, working.weight
            block = Groups(*(a.reshape(1, 1, *listed.shape) for a in entries), owner, row, 1)  # type: ignore[call-arg]
            solved, residuals = regression.solve_shard(
                problem if gram is None else problem.replace(gram=gram), [block]
            )
            rows = model.unstack(solved, side)
            rest = model.update_rest(now | rows, context, side, residuals, keys[1])
            return {name: (now | rest | rows)[name] for name in own}

        stacked = model.unstack(model.conditional(params, context, side).rows, side)
        rounds = _ROUNDS["own sites"] if free.keys() - stacked.keys() else 1
        if visits_entries(model):
            rounds = _ROUNDS["mode" if key is None else "draw"]
        return jax.lax.fori_loop(0, rounds, step, {name: params[name] for name in free})

    return _each_draw(solve, random, draws, grams)


class _Padded(Target):
    """A batch's log joint. Where unobserved cells count, `surplus` undoes those of the padding."""

    surplus: list[Any]  # `Cells`, with how many times too often each was counted as its weight

    def log_density(self, free: Params, *arguments: Any, **named: Any) -> jax.Array:
        total = super().log_density(free, *arguments, **named)
        if not self.model.has(AllCells):
            return total
        user, item, _, times, _, _ = self.surplus
        return total - times @ self.model.absent(self.constrain(free), user, item)


@functools.partial(jit, static_argnames="side")
def by_descent(
    model: Any,
    context: Context,
    draws: Params,
    cells: Cells,
    listed: Any,
    random: Any,
    spare: Any,
    side: Side,
) -> Params:
    """The rows' mode, or a draw from a mean-field fit. The last column has `spare` copies."""
    names = [name for name in numpyro_model.sampled(model, context) if side_of(name) == side]
    rows, other = jnp.arange(len(context.counts(side))), opposite(side)
    surplus = Cells(
        **{side: jnp.append(getattr(cells, side), rows)},
        **{other: jnp.append(getattr(cells, other), 0 * rows + len(context.counts(other)) - 1)},
        weight=jnp.append(listed.ravel() - 1.0, 0.0 * rows + spare),
    )

    def solve(key: Any, params: Params) -> Params:
        start = numpyro_model.initial(model, context, {})
        target = _Padded(
            model, context, {n: a for n, a in params.items() if n not in names}, list(surplus)
        )
        free: Any = target.unconstrain(params | {name: start[name] for name in names})
        descent = Descent(Partial(negative_log_joint), optax.lbfgs(), 0.0, 150)
        if key is not None:
            descent, free = Descent(Partial(negative_elbo), None, 0.15, 200), MeanField.around(free)
        for_steps, for_draw = jax.random.split(jax.random.key(0) if key is None else key)
        state = descent.begin(free, cells)
        (free, _), _ = descent.advance(state, target, cells, for_steps, descent.steps, None)
        solved = target.constrain(free if key is None else free.draw(for_draw))
        return {name: a for name, a in solved.items() if side_of(name) == side}

    return _each_draw(solve, random, draws)
