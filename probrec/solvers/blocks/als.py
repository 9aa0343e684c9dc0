"""Alternating least squares."""

from typing import Any, Literal

from probrec.models.base import Conjugate, Params
from probrec.ops.backend import one_blas_thread
from probrec.ops.settings import Count, NonNegative
from probrec.solvers.base import Problem, Solution, Solver
from probrec.solvers.blocks.sweeps import State, Sweeper
from probrec.solvers.loop import Loop


class ALS(Solver):
    """Finds the MAP by solving for all users given the items, then for all items, in turn.

    The objective, minus the log joint, never rises.

    Args:
        sweeps: the most sweeps; each solves both sides.
        tolerance: stop once a sweep gains less than this for each entry. 0 runs every sweep.
        method: "cg" takes `cg_steps` conjugate-gradient steps from each row's last value, at a
            cost linear in the rank. "exact" solves by Cholesky factorization.
    """

    sweeps: Count = 30
    tolerance: NonNegative = 1e-4
    method: Literal["cg", "exact"] = "cg"
    cg_steps: Count = 2

    needs = Conjugate
    lacking = "its rows have no Gaussian conditional"
    sharded = True

    def solve(self, problem: Problem, loop: Loop) -> Solution:
        rank = getattr(problem.model, "rank", 0)
        problem.require_memory(6, "Use a lower rank.", extra=64.0 * rank**2)
        sweeper = Sweeper(problem, self.cg_steps if self.method == "cg" else None)

        def sweep(last: tuple[Params, State], done: int, count: int) -> tuple[Any, float]:
            state, params, objective = sweeper.sweep(last[1])
            return (params, state), objective

        def first() -> tuple[Params, State]:
            state = sweeper.begin(problem.initial())
            return state.params, state

        with one_blas_thread():
            (params, _), history = loop.run(
                "ALS",
                sweep,
                first(),
                self.sweeps,
                tolerance=self.tolerance * sweeper.entries,
                params=lambda last: last[0],
            )
        return Solution(params, history)
