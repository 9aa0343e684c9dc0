"""The solver of baselines and of the models of choice."""

import dataclasses

import pandas as pd

from probrec.models.base import Baseline, Context
from probrec.solvers.base import Problem, Solution, Solver
from probrec.solvers.blocks.als import ALS
from probrec.solvers.loop import Loop

_STAGE_SWEEPS = 10


class Direct(Solver):
    """Computes an estimate in one go, after a few sweeps of ALS if it builds on a factorization."""

    needs = Baseline
    lacking = "it has no direct estimate"

    def solve(self, problem: Problem, loop: Loop) -> Solution:
        solved = {}
        for name, (model, data) in problem.model.stages(problem.data).items():
            context = Context.of(data)
            stage = dataclasses.replace(problem, model=model, data=data, context=context, cache={})
            solved[name] = ALS(_STAGE_SWEEPS).solve(stage, loop).params
        history = pd.DataFrame({"objective": []}, index=pd.Index([], int, name="step"))
        return Solution(problem.model.estimate(problem.data, **solved), history)
