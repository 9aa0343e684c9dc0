"""Short fits of candidates to most of the training data, scored on the rest."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from probrec.autotune.holdout import hold_out
from probrec.data import Interactions
from probrec.models.base import Context, Model, is_conjugate, visits_entries
from probrec.results.fitted import Fitted
from probrec.results.validation import validation_loss
from probrec.solvers.base import Problem, Solver, known_solvers
from probrec.solvers.blocks.als import ALS
from probrec.solvers.gradient.map import MAP
from probrec.solvers.loop import Loop


@dataclasses.dataclass
class Trials:
    """Fits candidates for `problem.model`, and tells `record` of each."""

    problem: Problem
    record: Callable[[dict[str, Any]], None]

    @functools.cached_property
    def split(self) -> tuple[Problem, Interactions] | None:
        """The trials' problem and their validation entries; None if there are too few."""
        whole = self.problem
        if (parts := hold_out(whole.data, whole.context.extras, whole.seed)) is None:
            return None
        kept, validation = parts
        context = Context.of(kept, whole.model.extras(kept))
        trial = Problem(whole.model, kept, context, whole.seed, (), whole.devices, whole.context)
        return trial, validation

    def loss(self, candidate: Model, settings: dict[str, Any]) -> float:
        """The candidate's validation loss. `settings` is what the record says of it."""
        if self.split is None:
            return float(self.problem.context.spread)
        trial, solver = dataclasses.replace(self.split[0], model=candidate), _quick(candidate)
        params, history, _ = solver.solve(trial, Loop())
        params = {name: np.asarray(a) for name, a in params.items()}
        fit = Fitted(candidate, solver, trial.data, trial.context, params, history)
        loss = validation_loss(fit, self.split[1])
        self.record(settings | {"loss": loss, "steps": history.index[-1]})
        return loss


def _quick(model: Model) -> Solver:
    if is_conjugate(model):  # Working values move slowly, so they get more sweeps.
        sweeps, tolerance = (30, 2e-4) if visits_entries(model) else (12, 1e-3)
        return ALS(sweeps, tolerance, anneal=True)
    own = known_solvers()[model.default_solver]
    return MAP(steps=200) if own.posterior else own()
