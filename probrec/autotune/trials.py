"""Short fits of candidates to most of the training data, scored on the rest."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from probrec.autotune.holdout import hold_out
from probrec.core import Conjugate, Context, visits_entries
from probrec.data import Interactions
from probrec.models.base import Baseline, Model
from probrec.ops import processes
from probrec.serving.fitted import Fitted
from probrec.serving.validation import MOST_USERS, validation_loss
from probrec.solvers.blocks.als import ALS
from probrec.solvers.gradient.map import MAP
from probrec.solvers.loop import Loop
from probrec.solvers.solver import Problem, Solver, known_solvers

_TYPICAL_GAIN = 0.4
"""About the nDCG of a user whose list has a hit."""


@dataclasses.dataclass
class Trials:
    """Fits and scores candidates for `problem.model`. `record` gets a table's row for each."""

    problem: Problem
    record: Callable[[dict[str, float]], None]

    @functools.cached_property
    def split(self) -> tuple[Problem, Interactions, Interactions | None] | None:
        """The trials' problem, their validation entries and any history; None if too few."""
        whole = self.problem
        if (parts := hold_out(whole.data, whole.context.extras, whole.seed)) is None:
            return None
        kept, *history, validation = parts
        return self._problem(whole.model, kept), validation, history[0] if history else None

    def _problem(self, model: Model | Baseline, kept: Interactions) -> Problem:
        whole, context = self.problem, Context.of(kept, model.extras(kept))
        return Problem(model, kept, context, whole.seed, (), whole.devices, whole.context)

    def standard_error(self, loss: float) -> float:
        """The standard error of a low mean nDCG, m.

        If a few users score g and the rest 0, the variance of a user's score is about g m.
        """
        users = np.count_nonzero(self.split[1].user_counts) if self.split else 1
        return float(np.sqrt(_TYPICAL_GAIN * abs(loss) / min(users, MOST_USERS)))

    def loss(self, candidate: Model, settings: dict[str, float]) -> float:
        """The candidate's validation loss. `settings` are recorded with it."""
        if self.split is None:
            return float(self.problem.context.spread)
        fit = _fitted(dataclasses.replace(self.split[0], model=candidate), _quick(candidate))
        loss = processes.agreed(validation_loss(fit, *self.split[1:]), self.problem.is_shared)
        history = fit.history
        self.record(settings | {"loss": loss, "steps": history.index[-1] if len(history) else 1})
        return loss


def _fitted(problem: Problem, solver: Solver) -> Fitted:
    params, history, _ = solver.solve(problem, Loop(is_shared=problem.is_shared))
    params = {name: np.asarray(a) for name, a in params.items()}
    return Fitted(problem.model, solver, problem.data, problem.context, params, history)


def _quick(model: Model) -> Solver:
    """A solver that runs just long enough to rank candidates."""
    if model.has(Conjugate):  # Working values move slowly, so they get more sweeps.
        sweeps, tolerance = (30, 2e-4) if visits_entries(model) else (12, 1e-3)
        return ALS(sweeps, tolerance, anneal=True)
    own = known_solvers()[model.default_solver]
    return MAP(steps=200) if own.posterior else own()
