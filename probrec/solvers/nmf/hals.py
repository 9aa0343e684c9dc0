"""Hierarchical alternating least squares."""

from typing import cast

from probrec.core import PartsBased, Recommender
from probrec.ops.settings import Count, NonNegative
from probrec.solvers.loop import Loop
from probrec.solvers.nmf.multiplicative import alternate
from probrec.solvers.solver import Problem, Solution, Solver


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
        return alternate("HALS", problem, loop, self.steps, self.tolerance, self.sweeps)
