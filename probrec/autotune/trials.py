"""Short fits of candidates to most of the training data, scored on the rest."""

import dataclasses
import functools
from collections.abc import Callable, Iterator

import numpy as np

from probrec.autotune.holdout import hold_out, test_to_train
from probrec.core import Conjugate, Context, visits_entries
from probrec.data import Interactions
from probrec.models.base import Baseline, Model, Trial
from probrec.serving.fitted import Fitted
from probrec.serving.validation import MOST_USERS, validation_loss
from probrec.solvers.blocks.als import ALS
from probrec.solvers.direct import Direct
from probrec.solvers.gradient.map import MAP
from probrec.solvers.loop import Loop
from probrec.solvers.solver import Problem, Solver, known_solvers

_TYPICAL_GAIN = 0.4
"""About the nDCG of a user whose list has a hit."""

_MOST_SPLITS, _ENOUGH = 4, 10_000
"""Further splits are fitted until so many entries are held out. With twenty times as many entries
in all, one split is enough: it holds out a tenth, of which some cannot be validated on."""


@dataclasses.dataclass
class Trials:
    """Fits and scores candidates for `problem.model`. `record` gets a table's row for each."""

    problem: Problem
    record: Callable[[dict[str, float]], None]

    @functools.cached_property
    def split(self) -> tuple[Problem, Interactions] | None:
        """The trials' problem and their validation entries; None if there are too few."""
        whole = self.problem
        parts = hold_out(whole.data, whole.context.extras, whole.seed)
        return parts and (self._problem(whole.model, parts[0]), parts[1])

    def _problem(self, model: Model | Baseline, kept: Interactions) -> Problem:
        whole, context = self.problem, Context.of(kept, model.extras(kept))
        return Problem(model, kept, context, whole.seed, (), whole.devices, whole.context)

    def estimates(self, model: Baseline) -> Iterator[Trial]:
        """A baseline's fits on one split or, if that holds out few entries, on several.

        If the test has a number of entries for each user, as in leave-last-out, so has validation.
        """
        whole, held, data = self.problem, 0, self.problem.data
        number = int(data.part.test) if data.part else 0
        for turn in range(_MOST_SPLITS):
            parts = hold_out(data, whole.context.extras, whole.seed + 2 * turn, number)
            if parts is None:
                return
            kept, validation = parts
            fit = _fitted(self._problem(model, kept), Direct())
            yield Trial(fit, validation, test_to_train(whole.data) / test_to_train(kept))
            if (held := held + len(validation)) >= _ENOUGH or len(data) > 20 * _ENOUGH:
                return
            if kept.part and kept.part.by in ("time", "latest"):  # Another seed would repeat it.
                data = kept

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
        loss, history = validation_loss(fit, self.split[1]), fit.history
        self.record(settings | {"loss": loss, "steps": history.index[-1] if len(history) else 1})
        return loss


def _fitted(problem: Problem, solver: Solver) -> Fitted:
    params, history, _ = solver.solve(problem, Loop())
    params = {name: np.asarray(a) for name, a in params.items()}
    return Fitted(problem.model, solver, problem.data, problem.context, params, history)


def _quick(model: Model) -> Solver:
    """A solver that runs just long enough to rank candidates."""
    if model.has(Conjugate):  # Working values move slowly, so they get more sweeps.
        sweeps, tolerance = (30, 2e-4) if visits_entries(model) else (12, 1e-3)
        return ALS(sweeps, tolerance, anneal=True)
    own = known_solvers()[model.default_solver]
    return MAP(steps=200) if own.posterior else own()
