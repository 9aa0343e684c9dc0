"""Solvers for non-negative factors, which update the users and the items in turn."""

import functools
from typing import Any, NamedTuple, cast

import jax

from probrec.core import Context, Params, PartsBased, Recommender, Side, numpyro_model
from probrec.ops import chunks, nonnegative
from probrec.ops.backend import jit
from probrec.ops.frozen import PyTree
from probrec.ops.settings import Count, NonNegative
from probrec.solvers.layouts import layouts
from probrec.solvers.loop import Loop
from probrec.solvers.solver import Problem, Solution, Solver, add_up


class Multiplicative(Solver):
    """Finds the MAP of non-negative factors by the updates of Lee and Seung (2001).

    Each factor is multiplied by the ratio of its gradient's negative and positive parts. The
    objective, minus the log joint, never rises.

    Args:
        steps: the most steps; each updates the users, then the items.
        tolerance: stop once a step gains less than this share of all gains since the first.
            0 runs every step.
    """

    steps: Count = 500
    tolerance: NonNegative = 2e-5

    needs = PartsBased
    lacking = "its factors are not non-negative"

    def solve(self, problem: Problem, loop: Loop) -> Solution:
        return _alternate("Multiplicative", problem, loop, self.steps, self.tolerance, sweeps=None)


class HALS(Solver):
    """Finds the MAP of non-negative factors under squared error, solving for one at a time.

    It needs far fewer steps than `Multiplicative`, and gives exact zeros. The objective, minus
    the log joint, never rises. After Cichocki and Phan (2009).

    Args:
        steps: the most steps; each updates the users, then the items.
        tolerance: stop once a step gains less than this share of all gains since the first.
            0 runs every step.
        sweeps: passes over a row's factors for each pass over its entries.
    """

    steps: Count = 200
    tolerance: NonNegative = 1e-4
    sweeps: Count = 3

    needs = PartsBased
    lacking = "its factors are not non-negative"

    @classmethod
    def refusal(cls, model: Recommender) -> str | None:
        if model.has(PartsBased) and not cast(PartsBased, model).quadratic:
            return "its loss is not squared error"
        return super().refusal(model)

    def solve(self, problem: Problem, loop: Loop) -> Solution:
        return _alternate("HALS", problem, loop, self.steps, self.tolerance, self.sweeps)


class _State(NamedTuple):
    params: Params
    next_users: Params


def _alternate(
    label: str, problem: Problem, loop: Loop, steps: int, tolerance: float, sweeps: int | None
) -> Solution:
    """Update users and items in turn, by multiplying or by `sweeps` of coordinate descent."""
    model, context = problem.model, jax.device_put(problem.context)
    rank = numpyro_model.shapes(model, context)["user_factors"].shape[1]
    problem.require_memory(8, "Use a lower rank.", dimension=rank)
    executor, by_side = layouts(problem, rank)
    constant = -model.exact_log_likelihood(problem.data)

    def half_step(params: Params, side: Side) -> tuple[Params, PyTree]:
        update = _prepare(model, context, params, side, sweeps)
        pieces = executor.map(nonnegative.update_shard, update, by_side[side].shards)
        return _finish(model, context, params, pieces, by_side[side].slot, side)

    def look_ahead(params: Params) -> tuple[Params, float]:
        """The users' next values. The same pass over the entries gives the present objective."""
        users, terms = half_step(params, "user")
        return users, constant + add_up(terms)

    def step(state: _State, done: int, count: int) -> tuple[_State, float]:
        params = state.params | state.next_users
        params |= half_step(params, "item")[0]
        users, objective = look_ahead(params)
        return _State(params, users), objective

    start = problem.initial()
    state = _State(start, look_ahead(start)[0])
    state, history = loop.run(
        label, step, state, steps, tolerance=tolerance, relative=True, params=lambda s: s.params
    )
    return Solution(state.params, history)


@functools.partial(jit, static_argnames=("side", "sweeps"))
def _prepare(
    model: PartsBased, context: Context, params: Params, side: Side, sweeps: int | None
) -> nonnegative.Update:
    return nonnegative.prepare(model.row_loss(params, context, side), sweeps, side == "user")


@functools.partial(jit, static_argnames="side")
def _finish(
    model: Any, context: Context, params: Params, pieces: list[PyTree], slot: jax.Array, side: Side
) -> tuple[Params, PyTree]:
    rows, divergences = chunks.in_row_order(pieces, slot)
    terms = None
    if divergences is not None:
        precision = model.row_loss(params, context, side).precision
        terms = precision * divergences, -numpyro_model.log_prior(model, context, params)
    return {f"{side}_factors": rows}, terms
