"""Alternating half-steps over users and items, shared by ALS and Gibbs."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from probrec.models.base import Context, Params, Side, opposite, story
from probrec.ops import chunks, regression
from probrec.ops.regression import Regression, Residuals
from probrec.solvers.base import Problem
from probrec.solvers.layouts import layouts


class Sweeper:
    """Holds the entries by user and by item, and solves one side's rows given the other's."""

    def __init__(self, problem: Problem) -> None:
        self.model, self.context = problem.model, jax.device_put(problem.context)
        self.entries = float(problem.context.user_counts.sum(dtype=float))
        dimension = row_dimension(self.model, self.context)
        self.executor, self.layouts = layouts(problem, dimension)

    def half_step(
        self,
        params: Params,
        side: Side,
        *,
        steps: int | None = None,
        key: jax.Array | None = None,
        measure: bool = True,
    ) -> tuple[Params, Params, Any]:
        """Solve `side` by CG `steps`, exactly or, given a key, by drawing.

        Returns the new parameters, the update of the other sites that is due next and, if
        `measure`, minus the log joint before that update.
        """
        layout = self.layouts[side]
        problem = _prepare(self.model, self.context, params, key, side, steps, measure)
        pieces = layout.run(self.executor, regression.solve_shard, problem)
        del problem
        rows, rest, terms = _finish(
            self.model, self.context, params, key, pieces, layout.slot, side
        )
        objective = (
            None if terms is None else sum(np.sum(np.asarray(t), dtype=float) for t in terms)
        )
        return params | rows, rest, objective


def row_dimension(model: Any, context: Context) -> int:
    """The length of the rows that a conjugate model's conditional describes."""
    params = story.shapes(model, context)
    return jax.eval_shape(lambda p: model.conditional(p, context, "user").rows, params).shape[1]


def prepare(
    model: Any, context: Context, params: Params, key: Any, side: Side, steps: Any, measure: bool
) -> Regression:
    """What the kernel needs to solve one side."""
    return regression.prepare(
        model.conditional(params, context, side),
        context.counts(opposite(side)),
        steps=steps,
        key=None if key is None else jax.random.fold_in(key, 0),
        measure=measure,
    )


def finish(
    model: Any, context: Context, params: Params, key: Any, pieces: Any, slot: Any, side: Side
) -> tuple[Params, Params, Any]:
    """From the kernel's results: the side's sites, the others' update, the objective's terms."""
    solved, residuals = chunks.in_row_order(pieces, slot)
    rows = model.unstack(solved, side)
    params, terms = params | rows, None
    if residuals is None:
        residuals = Residuals(*jnp.zeros((2, len(solved))))
    else:
        constant = model.conditional(params, context, side).constant
        terms = residuals.squares / 2, -constant, -story.log_prior(model, context, params)
    key = None if key is None else jax.random.fold_in(key, 1)
    return rows, model.update_rest(params, context, side, residuals, key), terms


_prepare = jax.jit(prepare, static_argnames=("side", "steps", "measure"))
_finish = jax.jit(finish, static_argnames="side")
