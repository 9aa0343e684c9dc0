"""Alternating half-steps over users and items, shared by ALS and Gibbs."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from probrec.models.base import SIDES, Context, Params, Side, opposite, story
from probrec.ops import chunks, executors, processes, regression
from probrec.ops.regression import Regression, Residuals
from probrec.solvers.base import Problem

_ENTRIES_PER_THREAD = 15_000


class Sweeper:
    """Holds the entries by user and by item, and solves one side's rows given the other's."""

    def __init__(self, problem: Problem) -> None:
        self.model, self.context = problem.model, jax.device_put(problem.context)
        planned = problem.whole or problem.context
        self.entries = float(problem.context.user_counts.sum(dtype=float))
        tasks = planned.user_counts.sum() / _ENTRIES_PER_THREAD
        self.executor = executors.choose(problem.devices, tasks)
        self.dimension = _dimension(
            self.model, self.context, story.shapes(self.model, self.context)
        )
        key = ("layouts", chunks.block_entries(self.dimension))
        if key not in problem.cache:
            layout = functools.partial(self._layout, problem, planned)
            # Processes must exchange entries in step, so one side at a time there.
            together = not executors.spans_processes(problem.devices)
            layouts = executors.in_threads(layout, SIDES) if together else map(layout, SIDES)
            problem.cache[key] = dict(zip(SIDES, layouts, strict=True))
        self.layouts = problem.cache[key]

    def _layout(self, problem: Problem, planned: Context, side: Side) -> chunks.Layout:
        data, other = problem.data, opposite(side)
        lengths = planned.counts(side).astype(np.int64)
        plan = chunks.plan(lengths, chunks.block_entries(self.dimension), self.executor.shards)
        arrays = [getattr(data, f"{side}_index"), getattr(data, f"{other}_index"), data.value]
        arrays += [] if data.weight is None else [data.weight]
        if problem.devices and executors.spans_processes(problem.devices):
            home = np.array([device.process_index for device in problem.devices], np.int32)
            arrays[2:] = [array.astype(np.float64) for array in arrays[2:]]
            arrays = processes.exchange(home[plan.shard][arrays[0]], arrays)
        row, column, value, weight = [*arrays, None][:4]
        columns = len(planned.counts(other))
        return chunks.lay_out(plan, row, column, value, weight, columns, self.executor)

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


def _dimension(model: Any, context: Context, params: Any) -> int:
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
