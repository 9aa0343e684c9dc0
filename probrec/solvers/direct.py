"""The solver of baselines and of the models of choice."""

import pandas as pd

from probrec.core import Estimable
from probrec.solvers.blocks.als import ALS
from probrec.solvers.loop import Loop
from probrec.solvers.solver import Problem, Solution, Solver

_STAGE_SWEEPS = 10
"""The factorization is one input of several, so it need not converge."""


class Direct(Solver):
    """Computes an estimate in one go, after a few sweeps of ALS if it builds on a factorization."""

    needs = Estimable
    lacking = "it has no direct estimate"

    def solve(self, problem: Problem, loop: Loop) -> Solution:
        als = ALS(_STAGE_SWEEPS)
        solved = {name: als.solve(stage, loop).params for name, stage in problem.stages().items()}
        history = pd.DataFrame({"objective": []}, index=pd.Index([], int, name="step"))
        return Solution(problem.model.estimate(problem.data, **solved), history)
