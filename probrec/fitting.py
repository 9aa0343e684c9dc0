"""`fit`: check the pairing, choose hyperparameters, run the solver, wrap the result."""

import dataclasses
import os
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd

from probrec.autotune import choose
from probrec.core import (
    SIDES,
    Context,
    Params,
    Recommender,
    TwoStage,
    intake,
    numpyro_model,
    side_of,
)
from probrec.core.feature_use import warn_of_unused
from probrec.data import Interactions, as_interactions
from probrec.data.archive import store_frame
from probrec.data.columns import Table
from probrec.models.base import Model
from probrec.models.wrapper import Wrapper
from probrec.ops import executors, processes
from probrec.ops.backend import forget_if_crowded, refuse_forked
from probrec.ops.digest import fingerprint
from probrec.ops.executors import Devices
from probrec.ops.frozen import PyTree
from probrec.ops.settings import Whole, checked
from probrec.results.fit import Fit
from probrec.serving.new_entries import read_like
from probrec.serving.validation import require_known_users, validation_loss
from probrec.solvers import multiprocess
from probrec.solvers.convergence import ConvergenceWarning
from probrec.solvers.loop import Checkpoint, Loop
from probrec.solvers.solver import Problem, Solver, known_solvers


def solvers_for(model: Recommender) -> list[str]:
    """The names of the solvers that can fit a model, its default first.

    Args:
        model: a model or a baseline.
    """
    _require_model(model)
    names = [name for name, solver in known_solvers().items() if not solver.refusal(model)]
    return sorted(names, key=lambda name: name != model.default_solver)


def fit(
    model: Recommender,
    data: Interactions | Table,
    solver: Solver | None = None,
    *,
    seed: int = 0,
    progress: bool = True,
    validation: Interactions | Table | None = None,
    start: Fit | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    devices: Devices | None = None,
) -> Fit:
    """Fit a model or a baseline to training data.

    Args:
        model: what to fit, such as `MF()`. Settings that were left out are chosen from `data`.
        data: the training entries, or a frame of them as `Interactions.from_frame` takes it.
        solver: by default the model's own choice; `solvers_for(model)` lists those that work.
        seed: sets every random choice.
        progress: whether to show progress bars.
        validation: held-out entries. A point solver stops once their loss has not improved in
            five checks, and returns its best parameters.
        start: an earlier fit of the same kind of model to start from. Rows are matched by raw id.
            Each of its chains starts one chain; any others start afresh.
        checkpoint: a file for the run's state, written every minute, on Ctrl-C and at the end.
            The same call resumes from it, and gives the result of an uninterrupted run: exactly on
            a CPU, and up to the order of sums on a GPU, where any two runs may differ in that way.
        devices: JAX devices to shard ALS or Gibbs over. If they span several processes, each
            process makes this call with its own users' entries on the same catalogues.

    Examples:
        >>> train, test = pr.split(pr.simulate_ratings(60, 40, density=0.4))
        >>> fit = pr.fit(pr.GaussianMF(rank=2), train, progress=False)
        >>> len(fit.predict(test)) == len(test)
        True
    """
    solver, data, seed = _checked_arguments(model, data, solver, seed, devices)
    if validation is not None:
        validation = as_interactions("validation", read_like(data, validation))
    options = _Options(seed, progress, validation, start, checkpoint, devices)
    _check_options(model, solver, options)
    with executors.at_home(devices):
        result = _fitted(model, data, solver, options)
    given = [side for side in SIDES if getattr(data, f"{side}_features") is not None]
    warn_of_unused(model, [side for side in given if not result.uses_features(side)])
    return _warned_if_unconverged(result, solver)


def inner_fit(
    model: Recommender, data: Interactions, solver: Solver | None, seed: int, progress: bool = False
) -> Fit:
    """`fit` as one step of a larger call. It does not warn of features that this step ignores."""
    solver, data, seed = _checked_arguments(model, data, solver, seed, None)
    options = _Options(seed, progress, None, None, None, None)
    return _warned_if_unconverged(_fitted(model, data, solver, options), solver)


def _checked_arguments(
    model: Recommender,
    data: Interactions | Table,
    solver: Solver | None,
    seed: int,
    devices: Devices | None,
) -> tuple[Solver, Interactions, int]:
    refuse_forked()
    solver = _checked_solver(model, solver, devices)
    return solver, as_interactions("data", data), checked("seed", seed, Whole)


def _warned_if_unconverged(result: Fit, solver: Solver) -> Fit:
    if result.diagnostics is not None and not result.diagnostics.converged:
        warnings.warn(str(result.diagnostics), ConvergenceWarning, stacklevel=3)
    for remark in solver.remarks(result.history):
        warnings.warn(remark, ConvergenceWarning, stacklevel=3)
    return result


class _Options(NamedTuple):
    """`fit`'s keyword arguments."""

    seed: int
    progress: bool
    validation: Interactions | None
    start: Fit | None
    checkpoint: str | os.PathLike[str] | None
    devices: Devices | None


def _check_options(model: Recommender, solver: Solver, options: _Options) -> None:
    _, _, validation, start, checkpoint, devices = options
    if not isinstance(start, Fit | None):
        raise ValueError(f"start must be an earlier Fit, not {type(start).__name__}.")
    if not isinstance(model, Model) and any(o is not None for o in (validation, start, checkpoint)):
        raise ValueError(
            f"{type(model).__name__} is computed in one go. Leave out validation=, start= and "
            "checkpoint=."
        )
    if devices is not None and not len(devices):
        raise ValueError("devices= is empty. Give jax.devices(), or leave it out.")
    if executors.spans_processes(devices):
        if model.fitted_apart:
            raise ValueError(
                f"{type(model).__name__} is fitted within one process. Use its own devices."
            )
        if validation is not None or checkpoint is not None:
            raise ValueError("validation= and checkpoint= work within one process. Leave them out.")
    if validation is not None and solver.posterior:
        raise ValueError("A posterior is not stopped early. Leave validation= out.")


def _fitted(model: Recommender, data: Interactions, solver: Solver, options: _Options) -> Fit:
    seed, devices = options.seed, options.devices
    if isinstance(model, Wrapper) and model.fitted_apart:
        return _fitted_separately(model, model.fitted_apart, data, solver, options)
    forget_if_crowded()
    if shared := executors.spans_processes(devices):
        multiprocess.check_shares(model, data, solver, seed)
        with processes.refusing_together(shared):  # Only one share may have a bad value.
            share = intake.as_taken(model, data)
        if is_whole := multiprocess.needs_whole(model, share, solver):
            data = multiprocess.whole(data)
    data = intake.as_taken(model, data)
    with processes.refusing_together(shared):
        if not len(data):
            raise ValueError(
                "Every count is 0, so there is nothing to fit. Check the value column."
            )
        if isinstance(model, Model):
            intake.check_weights(data)
    model = model.adapt(data)
    _checked_solver(model, solver, devices)  # The parts that were left out may not suit the solver.
    if options.validation is not None:
        require_known_users(model, data, options.validation)
    if shared:
        context = multiprocess.context_of(model, data, is_whole)
    else:
        context = Context.of(data, model.extras(data))
    with context.precision():
        return _solved(Problem(model, data, context, seed, devices=devices), solver, options)


def _fitted_separately(
    model: Wrapper, field: str, data: Interactions, solver: Solver, options: _Options
) -> Fit:
    """Fit `ratings`, and then the model in `field`, each as it would be fitted alone."""
    data = intake.as_taken(model, data)
    model = model.adapt(data)
    ratings = _fitted(model.ratings, data, solver, options)
    other = inner_fit(getattr(model, field), data, None, options.seed, options.progress)
    model = model.replace(ratings=ratings.model, **{field: other.model})
    return dataclasses.replace(ratings, model=model, choice=other)


def _solved_model(model: Recommender) -> Recommender:
    """The model that the solver was given: `model`, less any that was fitted apart."""
    return model.ratings if isinstance(model, Wrapper) and model.fitted_apart else model


def _solved(problem: Problem, solver: Solver, options: _Options) -> Fit:
    seed, progress, validation, start, checkpoint, _ = options
    asked, data, context = problem.model, problem.data, problem.context
    earlier = None if start is None else _solved_model(start.model)
    model, trials = choose(problem, solver.posterior, progress, earlier)
    if isinstance(model, Model):
        check_sites(model, context)
    begin = [] if start is None else _warm_starts(start, model, data, context)
    problem = dataclasses.replace(problem, model=model, start=begin)

    def wrap(
        params: Params, history: pd.DataFrame | None = None, stats: Params | None = None
    ) -> Fit:
        params = {name: np.asarray(a) for name, a in params.items()}
        found = Fit(model, solver, data, context, params, history, seed, stats, trials)
        if (
            isinstance(model, Model)
            and solver.posterior
            and (more := model.extras_of_draws(found.draws, context, data))
        ):
            more = {name: np.asarray(a, context.center.dtype) for name, a in more.items()}
            return dataclasses.replace(found, context=context.replace(extras=context.extras | more))
        return found

    loop = Loop(progress, is_shared=problem.is_shared)
    if validation is not None:
        loop = Loop(progress, lambda params: validation_loss(wrap(params), validation))
    if checkpoint is not None:
        # The model as it was given: chosen settings may round differently from run to run.
        identity = fingerprint(
            asked, solver, str(seed), problem.start, _contents(data), _contents(validation)
        )
        loop = dataclasses.replace(loop, checkpoint=Checkpoint(checkpoint, identity))

    if not model.has(TwoStage):
        return wrap(*solver.solve(problem, loop))
    extras, solution = model.solve_in_stages(problem, solver, loop)
    return dataclasses.replace(wrap(*solution), context=context.replace(extras=extras))


def _require_model(model: object) -> None:
    if not isinstance(model, Recommender):
        raise ValueError(
            f"The first argument must be a model, such as GaussianMF(), not {model!r}."
        )


def _checked_solver(model: Recommender, solver: Solver | None, devices: Devices | None) -> Solver:
    """The solver, or the model's default one. A pair that cannot work is refused."""
    _require_model(model)
    solver = known_solvers()[model.default_solver]() if solver is None else solver
    if not isinstance(solver, Solver):
        raise ValueError(f"The third argument must be a solver, such as ALS(), not {solver!r}.")
    name = type(solver).__name__
    if (reason := solver.refusal(model)) is not None:
        if model.default_solver == "Direct":
            raise ValueError(f"{type(model).__name__} is computed directly. Leave the solver out.")
        raise ValueError(
            f"{name} cannot fit {type(model).__name__}: {reason}. "
            f"Use {' or '.join(solvers_for(model))}."
        )
    if devices is not None and not solver.sharded:
        raise ValueError(f"{name} runs on one device. Leave devices= out, or use ALS or Gibbs.")
    return solver


def check_sites(model: Model, context: Context) -> None:
    """Refuse a prior that breaks the rule for site names, which fold-in and export rely on."""
    whole, blank = numpyro_model.shapes(model, context), None
    for name, site in whole.items():
        if side := side_of(name):
            if site.shape[:1] != context.counts(side).shape:
                raise ValueError(
                    f"The site {name!r} has shape {site.shape}, but its name promises a row for "
                    f"each {side}. Rename it, or give it data.n_{side}s rows."
                )
        elif {context.n_users, context.n_items} & set(site.shape):
            blank = blank or numpyro_model.shapes(model, context.blank())
            if blank[name].shape != site.shape:
                raise ValueError(
                    f"The site {name!r} grows with the data. Name it user_... if its first axis "
                    "is users, or item_... if it is items."
                )


def _warm_starts(start: Fit, model: Model, data: Interactions, context: Context) -> list[Params]:
    """Each earlier chain's last draw on the new catalogues, NaN for ids that it did not know.

    No two chains share a start, since they would then agree for no good reason.
    """
    last = {n: a[:, -1] for n, a in start.params.items()} if start.is_posterior else start.draws
    carried = {}
    for name, site in numpyro_model.shapes(model, context).items():
        side, value = side_of(name), last.get(name)
        if side and value is not None:
            rows = start.positions(getattr(data, f"{side}s"), side)
            value = value[:, rows]
            value[:, ~start.known(rows, side)] = np.nan
        if value is not None and value.shape[1:] == site.shape:
            carried[name] = value
        elif side:
            raise ValueError(
                f"start is a fit of {start.model!r}. It needs the sites and rank of {model!r}."
            )
    names = [name for name in numpyro_model.sampled(model, context) if name in carried]
    chains = zip(*(carried[name] for name in names), strict=True)
    return [dict(zip(names, values, strict=True)) for values in chains]


def _contents(data: Interactions | None) -> PyTree:
    """Everything in the data that a fit can depend on, as arrays and text to fingerprint."""

    def plain(value: object) -> object:
        if isinstance(value, pd.DataFrame):
            arrays: dict[str, np.ndarray] = {}
            return str(store_frame(value, "", arrays)), arrays
        return len(value) if isinstance(value, pd.Index) else value

    return data and [
        plain(getattr(data, field.name))
        for field in dataclasses.fields(data)
        if field.name != "source"
    ]
