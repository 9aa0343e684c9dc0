"""`check_model`, which chooses the checks that apply to a model and runs them."""

import dataclasses

import numpy as np

from probrec.autotune import guessed
from probrec.core import AllCells, Conjugate, Context, PartsBased
from probrec.core.intake import as_taken
from probrec.data import Interactions, simulate_ratings
from probrec.fitting import check_sites
from probrec.models.base import Model
from probrec.ops.backend import refuse_forked
from probrec.solvers.gradient.target import Target
from probrec.solvers.solver import Problem
from probrec.testing import closed_forms, general


def _example() -> Interactions:
    data = simulate_ratings(23, 17, rank=2, density=0.4)  # Prime sizes expose a wrong axis.
    return dataclasses.replace(data, time=np.random.default_rng(0).random(len(data)))


def check_model(model: Model, data: Interactions | None = None) -> list[str]:
    """Check a model on small data; raise a `ValueError` that names the first fault.

    Args:
        model: the model. To check a part, pass a composition that has it.
        data: a few hundred entries that suit the model. By default simulated ratings of 1 to 5,
            with times from 0 to 1.

    Returns:
        What was checked: the sites' names and shapes, broadcasting, finite densities and
        gradients, predictions for unknown ids, simulation and, against autodiff of the density,
        any closed forms. A Gibbs sweep also takes the joint-distribution test, which runs for
        some tens of seconds.
    """
    if not isinstance(model, Model):
        raise ValueError(
            f"{model!r} is not an instance of a subclass of Model, so it has no density."
        )
    refuse_forked()
    data = as_taken(model, _example() if data is None else data)
    model = guessed(model.adapt(data), data)
    problem = Problem(model, data, Context.of(data, model.extras(data)))
    check_sites(model, problem.context)

    target, random = Target(model, problem.context, {}), np.random.default_rng(0)
    free = target.unconstrain(problem.initial())
    # Starting values are special, such as zeros, and could hide a fault.
    params = target.constrain({n: a + 0.3 * random.normal(size=a.shape) for n, a in free.items()})
    conjugate = model.has(Conjugate)
    sampled = conjugate and model.generative and not model.refusal(posterior=True)
    checks = {
        "broadcasting": (True, general.check_broadcasting),
        "density": (True, general.check_density),
        "unknown ids": (True, general.check_unknown_ids),
        "simulation": (model.generative, general.check_simulation),
        "sum over all cells": (model.has(AllCells), closed_forms.check_all_cells),
        "row losses": (model.has(PartsBased), closed_forms.check_row_losses),
        "row conditionals": (conjugate, closed_forms.check_conditionals),
        "steps toward the mode": (conjugate, closed_forms.check_modes),
        "joint distribution": (sampled and not model.has(AllCells), closed_forms.check_draws),
    }
    passed = ["sites"]
    for name, (applies, check) in checks.items():
        if applies:
            try:
                check(problem, params)
            except (TypeError, ValueError, IndexError, NotImplementedError) as error:
                raise ValueError(
                    f"{type(model).__name__} fails the check of {name}: {error}"
                ) from error
            passed.append(name)
    return passed
