"""Choosing a model's open scales on a validation part of the training data."""

import dataclasses
import functools
from typing import Any

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from probrec.data import Interactions
from probrec.data.part import Part
from probrec.models.base import Context, Model
from probrec.results.fitted import Fitted
from probrec.results.validation import validation_loss
from probrec.solvers.base import Problem, known_solvers
from probrec.solvers.blocks.als import ALS
from probrec.solvers.gradient.map import MAP
from probrec.solvers.loop import Loop

_FEWEST_HELD_OUT = 30
_TRIAL_SOLVERS = {"ALS": ALS(sweeps=12, tolerance=1e-3), "SVI": MAP(steps=200)}
"""Quick stand-ins, by the name of a model's default solver."""


def _is_held_out(data: Interactions, seed: int) -> np.ndarray:
    """A tenth of the entries, or up to a fifth of few. It depends on cells, not on their order."""
    cells = data.user_index.astype(np.uint64) * np.uint64(data.n_items)
    cells += data.item_index.astype(np.uint64) + np.random.SeedSequence(seed).generate_state(1)
    share = np.clip(2000 / len(data), 0.1, 0.2)
    return pd.util.hash_array(cells, categorize=False) < np.uint64(share * 2**64)


def settle(problem: Problem, progress: bool) -> tuple[Model, pd.DataFrame | None]:
    """The model with its scales fixed, and the trials that chose them, if any were needed."""
    model, data = problem.model, problem.data
    trials: list[dict[str, Any]] = []

    @functools.cache
    def parts() -> tuple[Problem, Interactions] | None:
        held = _is_held_out(data, problem.seed)
        if (held if data.weight is None else held & (data.weight > 0)).sum() < _FEWEST_HELD_OUT:
            return None
        validation = data.take(held)
        how = Part("random", test=float(held.mean()), parent=data.part)
        kept = dataclasses.replace(data.take(~held), part=how)
        context = Context.of(kept, model.extras(kept))
        trial = Problem(model, kept, context, problem.seed, (), problem.devices, problem.context)
        return trial, validation

    def validate(candidate: Model) -> float:
        if (split := parts()) is None:
            return float(problem.context.spread)
        trial = dataclasses.replace(split[0], model=candidate)
        name = candidate.default_solver
        solver = _TRIAL_SOLVERS.get(name) or known_solvers()[name]()
        params, history, _ = solver.solve(trial, Loop())
        params = {name: np.asarray(a) for name, a in params.items()}
        fit = Fitted(candidate, solver, trial.data, trial.context, params, history)
        loss = validation_loss(fit, split[1])
        trials.append(_open_settings(model, candidate) | {"loss": loss, "steps": history.index[-1]})
        bar.update()
        return loss

    with tqdm(desc="Choosing scales", unit=" trials", delay=0.5, disable=not progress) as bar:
        settled = model.settle(data, validate)
    return settled, pd.DataFrame(trials) if trials else None


def _open_settings(model: Model, candidate: Model) -> dict[str, Any]:
    """What the candidate fills in. A model that wraps another has that one settled."""
    while type(model) is not type(candidate):
        model = next(inner for inner in model.fields().values() if isinstance(inner, Model))
    before = model.fields()
    return {n: v for n, v in candidate.fields().items() if before[n] is None and v is not None}
