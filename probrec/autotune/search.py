"""A coordinate search over the hyperparameters that were left out, by validation loss."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from probrec.autotune.trials import Trials
from probrec.core import Component, Context, Open, Path, Survey
from probrec.data import Interactions
from probrec.models.base import Model
from probrec.models.named import GaussianMF
from probrec.ops.line_search import line_search
from probrec.solvers.solver import Problem

_WORTH_A_SIZE = 0.02
"""The share of the loss that a larger size must save, since it slows everything after."""

_FAR_BETTER = 0.6
"""A size that beats the smallest by this share of its loss shows that the data are not weak."""

_NOISE_TRIALS, _NOISE_TOLERANCE = 3, 0.3
"""The noise scale is refitted at most this often, until its log moves by less than this. The error
hardly depends on a smaller change."""

Record = Callable[[dict[str, float]], None]
Loss = Callable[[dict[Path, float]], float]


def choose(
    problem: Problem, posterior: bool, progress: bool, earlier: Component | None = None
) -> tuple[Any, pd.DataFrame | None]:
    """The model with all that its solver cannot learn filled in, and the trials, if any ran.

    A fit that starts from one of an `earlier` model keeps that one's sizes.
    """
    rows: list[dict[str, float]] = []

    def record(row: dict[str, float]) -> None:
        rows.append(row)
        bar.update()

    with tqdm(desc="Choosing settings", unit=" trials", delay=0.5, disable=not progress) as bar:
        model = _chosen(problem, posterior, record, _settings(earlier) if earlier else {})
    return model, pd.DataFrame(rows) if rows else None


def guessed(model: Any, data: Interactions, posterior: bool = True) -> Any:
    """An adapted model or a baseline, with first guesses for all that `choose` would fill in."""
    inner = {name: guessed(each, data, posterior) for name, each in _inner_models(model).items()}
    model = model.replace(**inner)
    summary = Survey(data, Context.of(data, model.extras(data)), model.readings)
    return _Search(model, _to_choose(model, summary, posterior)).candidate()[0]


def _inner_models(model: Model) -> dict[str, Model]:
    return {name: inner for name, inner in model.fields().items() if isinstance(inner, Model)}


def _to_choose(model: Model, summary: Survey, posterior: bool) -> dict[Path, Open]:
    """The hyperparameters that were left out, and that the solver will not learn."""
    return {p: o for p, o in model.open_settings(summary).items() if not (posterior and o.learned)}


def _chosen(problem: Problem, posterior: bool, record: Record, earlier: dict[str, Any]) -> Any:
    # A model within another is judged on its own. Under MNAR, held-out ratings are selected too.
    inner = {
        name: _chosen(dataclasses.replace(problem, model=model), posterior, record, earlier)
        for name, model in _inner_models(problem.model).items()
    }
    model, data = problem.model.replace(**inner), problem.data
    trials = Trials(dataclasses.replace(problem, model=model), record)
    summary = Survey(data, problem.context, model.readings)

    def validate(candidate: Model) -> float:
        before, after = _settings(model), _settings(candidate)
        filled = _Search(candidate, _to_choose(candidate, summary, posterior)).candidate()[0]
        return trials.loss(filled, {n: v for n, v in after.items() if n not in before})

    if isinstance(model, Model) and not posterior:
        model = model.settle(data, validate)
    left_out = _to_choose(model, summary, posterior)
    for path in [path for path in left_out if left_out[path].is_size and path[-1] in earlier]:
        model = replaced(model, path, earlier[str(path[-1])])
        left_out = _to_choose(model, summary, posterior)
    search = _Search(model, left_out)
    if any(o.trials or o.is_noise for o in left_out.values()) and trials.split:
        if posterior and model.predicts_ratings and list(left_out) == [("rank",)]:
            return model.replace(rank=_rank_of_ridge_fits(problem, summary, record))
        search.run(trials)
    return search.candidate()[0]


def _rank_of_ridge_fits(problem: Problem, summary: Survey, record: Record) -> int:
    """The best rank for ridge fits. A posterior is too slow for trials, and may have no mode."""
    data = dataclasses.replace(problem.data, value=summary.values, scale=None, event_log=None)
    plain = Problem(GaussianMF(), data, Context.of(data), problem.seed, (), problem.devices)
    return _chosen(plain, False, record, {}).fields()["rank"]


@dataclasses.dataclass
class _Search:
    """The state of a search: each hyperparameter as a multiple of its first guess.

    A guess may depend on earlier hyperparameters, and then moves with them.
    """

    model: Any
    settings: dict[Path, Open]
    multiples: dict[Path, float] = dataclasses.field(default_factory=dict)

    def candidate(self) -> tuple[Any, dict[str, float]]:
        """The model at the present multiples, and the values of its chosen settings by name."""
        model, values = self.model, {}
        lasts = [path[-1] for path in self.settings]
        for path, setting in self.settings.items():
            value = setting.guess(_settings(model)) * self.multiples.get(path, 1)
            value = min(round(value), setting.most) if setting.is_size else float(value)
            name = path[-1] if lasts.count(path[-1]) == 1 else ".".join(map(str, path))
            model, values[str(name)] = replaced(model, path, value), value
        return model, values

    def run(self, trials: Trials) -> None:
        """Search the scales, then the sizes, and the scales again if a small size grew."""
        losses: dict[tuple[float, ...], float] = {}

        def loss(changes: dict[Path, float]) -> float:
            self.multiples |= changes
            candidate, values = self.candidate()
            if (key := tuple(values.values())) not in losses:
                losses[key] = trials.loss(candidate, values)
            return losses[key]

        def scales() -> None:
            for path, setting in self.settings.items():
                if setting.trials and not setting.is_size:
                    self._line_search(path, loss)
            for path in (path for path, setting in self.settings.items() if setting.is_noise):
                self._match_noise(path, min(losses.values()) if losses else loss({}), loss)

        scales()
        for path, setting in self.settings.items():
            if setting.fallbacks and self._fall_back(path, loss, trials):
                continue
            if setting.is_size and self._grow(path, loss) and not setting.fallbacks:
                scales()

    def _line_search(self, path: Path, loss: Loss) -> None:
        setting, start = self.settings[path], self.multiples.get(path, 1.0)
        best = line_search(lambda x: loss({path: x}), start, setting.step, setting.trials)
        self.multiples[path] = best

    def _match_noise(self, path: Path, error: float, loss: Loss) -> None:
        """Set the noise scale to the validation error. That changes the fit, so it may repeat."""
        guess = self.settings[path].guess(_settings(self.candidate()[0]))
        for left in range(_NOISE_TRIALS, -1, -1):
            before, self.multiples[path] = self.multiples.get(path, 1.0), max(error / guess, 1e-3)
            if not left or abs(np.log(self.multiples[path] / before)) < _NOISE_TOLERANCE:
                break
            error = loss({})

    def _fall_back(self, path: Path, loss: Loss, trials: Trials) -> bool:
        """Try smaller sizes, unless the present one is far better than the smallest.

        On such weak data validation is noisy too. So the smallest size, with all else at its guess,
        is kept unless it is beaten by a standard error. Returns whether the data were weak.
        """
        setting, tuned = self.settings[path], self.multiples | {path: 1.0}
        size = setting.guess(_settings(self.model))
        simplest = dict.fromkeys(tuned, 1.0) | {path: setting.fallbacks[0] / size}
        baseline = loss(simplest)
        if loss(tuned) < baseline - _FAR_BETTER * abs(baseline):
            return False
        between = [simplest | {path: smaller / size} for smaller in setting.fallbacks[1:]]
        best = min([tuned, *between], key=loss)
        self.multiples |= (
            best if loss(best) < baseline - trials.standard_error(baseline) else simplest
        )
        return True

    def _grow(self, path: Path, loss: Loss) -> bool:
        """Increase a size while each step saves enough of the loss. Returns whether it grew."""
        setting, multiple = self.settings[path], 1.0
        for _ in range(setting.trials - 1):
            present = loss({path: multiple})
            if loss({path: multiple * setting.step}) > present - _WORTH_A_SIZE * abs(present):
                break
            multiple *= setting.step
        self.multiples[path] = multiple
        return multiple > 1


def _settings(component: Component) -> dict[str, Any]:
    """By name, the settings that are filled in, of a component and of all its parts."""
    found = {name: v for part in component.parts() for name, v in _settings(part).items()}
    return found | {name: v for name, v in component.fields().items() if v is not None}


def replaced(holder: Any, path: Path, value: Any) -> Any:
    """A model, or a tuple of parts, with another value at the end of a path."""
    if not path:
        return value
    if isinstance(first := path[0], int):
        return (*holder[:first], replaced(holder[first], path[1:], value), *holder[first + 1 :])
    return holder.replace(**{first: replaced(getattr(holder, first), path[1:], value)})
