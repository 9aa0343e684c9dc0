"""The solver of baselines."""

import pandas as pd

from probrec.models.base import Baseline
from probrec.solvers.base import Problem, Solution, Solver
from probrec.solvers.loop import Loop


class Direct(Solver):
    """Computes a baseline's estimate in one go."""

    needs = Baseline
    lacking = "it has no direct estimate"

    def solve(self, problem: Problem, loop: Loop) -> Solution:
        history = pd.DataFrame({"objective": []}, index=pd.Index([], int, name="step"))
        return Solution(problem.model.estimate(problem.data), history)
