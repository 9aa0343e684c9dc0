"""Alternating half-steps over users and items, shared by ALS and Gibbs."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from probrec.models.base import Context, Params, Side, opposite, story
from probrec.ops import chunks, regression, releasing
from probrec.ops.backend import compiled
from probrec.ops.regression import Basis, Regression, Residuals
from probrec.solvers.base import Problem
from probrec.solvers.layouts import layouts

_MANY_FLOATS = 2**22
"""With this many in the rows, freed copies of them are a good part of the peak memory."""

_FEW_FLOATS = 2**16
"""With fewer, optimizing the code around CG's kernel takes longer than all that it could save."""


class Sweeper:
    """Holds the entries by user and by item, and solves one side's rows given the other's.

    Args:
        steps: of conjugate gradients for each mode; None solves exactly.
        overrelaxation: see `Gibbs`.
    """

    def __init__(
        self, problem: Problem, steps: int | None = None, overrelaxation: float = 0.0
    ) -> None:
        self.model, self.context = problem.model, jax.device_put(problem.context)
        self.steps, self.overrelaxation = steps, overrelaxation
        self.entries = float(problem.context.user_counts.sum(dtype=float))
        dimension = row_dimension(self.model, self.context)
        self.executor, self.layouts = layouts(problem, dimension)
        floats = sum(problem.data.shape) * dimension
        self.large = floats > _MANY_FLOATS
        self.compiled = partial(compiled, level=0 if steps and floats < _FEW_FLOATS else 1)

    def half_step(
        self, params: Params, side: Side, keys: Any = (None, None), *, report: bool = True
    ) -> tuple[Params, Params, float]:
        """Take the mode of `side`'s rows or, given two random keys, draw them.

        Returns the new parameters, the update of the other sites that is due next, and minus the
        log joint before that update. Without `report`, only parameters that are already updated.
        """
        if self.large:
            releasing.release_freed()
        given: tuple[Any, ...] = self.model, self.context, params
        layout = self.layouts[side]
        measure = report or keys[0] is not None
        if self.steps is None:
            options = keys[0], side, measure, self.overrelaxation
            problem = self.compiled(prepare, "side", "measure")(*given, *options)
        else:
            basis = Basis.of(self.compiled(_moments, "side")(*given, side))
            problem = self.compiled(_prepare_steps, "side", "measure", "steps")(
                *given, basis, side, measure, self.steps
            )
        pieces = layout.run(self.executor, regression.solve_shard, problem)
        del problem
        given += keys[1], pieces, layout.slot, side
        if not report:
            return params | self.compiled(_finish_at_once, "side")(*given), {}, 0.0
        rows, rest, terms = self.compiled(finish, "side", "report")(*given, report)
        return params | rows, rest, sum(np.sum(np.asarray(t), dtype=float) for t in terms)


def row_dimension(model: Any, context: Context) -> int:
    """The length of the rows that a conjugate model's conditional describes."""
    params = story.shapes(model, context)
    return jax.eval_shape(lambda p: model.conditional(p, context, "user").rows, params).shape[1]


def prepare(
    model: Any,
    context: Context,
    params: Params,
    key: Any,
    side: Side,
    measure: bool = True,
    overrelaxation: float = 0.0,
) -> Regression:
    """What the kernel needs to solve one side exactly."""
    return Regression.exact(model.conditional(params, context, side), measure, key, overrelaxation)


def _moments(model: Any, context: Context, params: Params, side: Side) -> jax.Array:
    given = model.conditional(params, context, side)
    return regression.moments(given, context.counts(opposite(side)))


def _prepare_steps(
    model: Any,
    context: Context,
    params: Params,
    basis: Basis,
    side: Side,
    measure: bool,
    steps: int,
) -> Regression:
    return Regression.by_steps(model.conditional(params, context, side), measure, basis, steps)


def finish(
    model: Any,
    context: Context,
    params: Params,
    key: Any,
    pieces: Any,
    slot: Any,
    side: Side,
    report: bool = False,
) -> tuple[Params, Params, tuple[Any, ...]]:
    """From the kernel's results: the side's sites, the others' update, the objective's terms."""
    solved, residuals = chunks.in_row_order(pieces, slot)
    residuals = residuals or Residuals(*jnp.zeros((2, len(solved))))
    rows = model.unstack(solved, side)
    params = params | rows
    terms: tuple[Any, ...] = ()
    if report:
        constant = model.conditional(params, context, side).constant
        terms = residuals.squares / 2, -constant, -story.log_prior(model, context, params)
    return rows, model.update_rest(params, context, side, residuals, key), terms


def _finish_at_once(
    model: Any, context: Context, params: Params, key: Any, pieces: Any, slot: Any, side: Side
) -> Params:
    rows, rest, _ = finish(model, context, params, key, pieces, slot, side)
    return rows | rest
