"""Alternating least squares."""

from typing import Any, Literal

from probrec.models.base import Conjugate, Params
from probrec.ops.backend import one_blas_thread
from probrec.ops.settings import Count, NonNegative
from probrec.solvers.base import Problem, Solution, Solver
from probrec.solvers.loop import Loop
from probrec.solvers.sweeps import Sweeper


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

        def sweep(state: tuple[Params, Params], done: int, count: int) -> tuple[Any, float]:
            params, _, _ = sweeper.half_step(state[1], "user", report=False)
            params, due, objective = sweeper.half_step(params, "item")
            return (params, params | due), objective

        with one_blas_thread():
            (params, _), history = loop.run(
                "ALS",
                sweep,
                (problem.initial(),) * 2,  # as solved, and as the next sweep should start
                self.sweeps,
                tolerance=self.tolerance * sweeper.entries,
                params=lambda state: state[0],
            )
        return Solution(params, history)
