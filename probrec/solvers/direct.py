"""The solver of the methods that need no iteration."""

import pandas as pd

from probrec.core import Estimable, TwoStage
from probrec.solvers import laplace
from probrec.solvers.loop import Loop
from probrec.solvers.solver import Problem, Solution, Solver


class Direct(Solver):
    """Computes a point estimate in one go. For `Choice`, that is the mode of its weights."""

    needs = (Estimable, TwoStage)
    lacking = "it has no direct estimate"

    def solve(self, problem: Problem, loop: Loop) -> Solution:
        if problem.observations is not None:
            point, _, history = laplace.mode(problem, loop)
            return Solution({"weights": problem.model.weights(point)}, history)
        history = pd.DataFrame({"objective": []}, index=pd.Index([], int, name="step"))
        return Solution(problem.model.estimate(problem.data), history)
