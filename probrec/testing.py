"""`check_model`: does a model keep the promises that solvers and results rely on?"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from probrec.data import Interactions, simulate_ratings
from probrec.fitting import check_sites
from probrec.models.base import (
    SIDES,
    AllCells,
    Cells,
    Conjugate,
    Context,
    Model,
    Params,
    side_of,
    story,
)
from probrec.models.intake import as_taken
from probrec.ops.backend import jit, refuse_forked
from probrec.solvers.base import Problem
from probrec.solvers.sweeps import Sweeper
from probrec.solvers.target import Target


def check_model(model: Model, data: Interactions | None = None) -> list[str]:
    """Check a model on small data; raise a `ValueError` that names the first fault.

    Args:
        data: a few hundred entries that suit the model. By default simulated ratings of 1 to 5.

    Returns:
        What was checked: the sites' names and shapes, broadcasting, finite densities and
        gradients, predictions for unknown ids, simulation and, against autodiff of the story,
        any closed forms.
    """
    if not isinstance(model, Model):
        raise ValueError(
            f"{model!r} is not an instance of a subclass of Model, so it has no story."
        )
    refuse_forked()
    data = as_taken(model, simulate_ratings(23, 17, rank=2, density=0.4) if data is None else data)
    model = model.adapt(data)
    model = model if model.learns_scales else model.settle(data, lambda candidate: 1.0)
    problem = Problem(model, data, Context.of(data, model.extras(data)))
    check_sites(model, problem.context)

    target, random = Target(model, problem.context, {}), np.random.default_rng(0)
    free = target.unconstrain(problem.initial())
    params = target.constrain({n: a + 0.3 * random.normal(size=a.shape) for n, a in free.items()})
    checks = {
        "broadcasting": (True, _check_broadcasting),
        "density": (True, _check_density),
        "unknown ids": (True, _check_unknown_ids),
        "simulation": (model.generative, _check_simulation),
        "sum over all cells": (isinstance(model, AllCells), _check_all_cells),
        "row conditionals": (isinstance(model, Conjugate), _check_conditionals),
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


def _require(holds: Any, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)


def _close(a: Any, b: Any) -> bool:
    return np.shape(a) == np.shape(b) and np.allclose(a, b, rtol=0, atol=1e-4 * np.abs(b).max())


def _grid(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    return np.arange(problem.data.n_users)[:, None], np.arange(problem.data.n_items)[None]


def _check_broadcasting(problem: Problem, params: Params) -> None:
    score = jit(type(problem.model).score)
    grid = _grid(problem)
    listed = score(problem.model, params, *(a.ravel() for a in np.broadcast_arrays(*grid)))
    _require(
        _close(score(problem.model, params, *grid), np.reshape(listed, problem.data.shape)),
        "scores for (users, 1) by (1, items) positions must equal those of the cells one by one. "
        "Index rows by user and item, and multiply factors with probrec.dot.",
    )


_value_and_gradient = jit(jax.value_and_grad(story.log_joint, argnums=2))


def _check_density(problem: Problem, params: Params) -> None:
    model, cells = problem.model, problem.cells
    shape = jax.eval_shape(model.log_prob, params, cells).shape
    _require(shape == cells.user.shape, f"there must be one log density an entry, not {shape}.")
    results = jax.tree.leaves(_value_and_gradient(model, problem.context, params, cells))
    _require(
        all(np.isfinite(a).all() for a in results),
        "the log joint or its gradient is not finite. Scales need priors on positive numbers, "
        "and the values must be ones that the cell's distribution can give.",
    )


def _check_unknown_ids(problem: Problem, params: Params) -> None:
    model, draws = problem.model, {name: np.asarray(a)[None] for name, a in params.items()}
    rows = story.prior_rows(model, problem.context.blank(), draws, None)
    _require(any(map(side_of, rows)), "no site is named user_... or item_..., so none has rows.")
    stranger, first = params | {name: a[0] for name, a in rows.items()}, np.zeros(1, int)
    score = jit(type(model).score)(model, stranger, first, first)
    _require(np.isfinite(score).all(), "the prior gives a user with no entries no finite score.")


def _check_simulation(problem: Problem, params: Params) -> None:
    @jit
    def simulate(cells: Cells) -> jax.Array:
        cell = problem.model.cell(params, cells.user, cells.item).expand(cells.user.shape)
        return cell.log_prob(cell.sample(jax.random.key(0)))

    _require(np.isfinite(simulate(problem.cells)).all(), "a simulated value has no density.")


def _check_all_cells(problem: Problem, params: Params) -> None:
    model = problem.model
    total = jit(type(model).absent_total)(model, params, problem.context, None)
    dense = jit(type(model).absent)(model, params, *_grid(problem)).sum()
    _require(_close(total, dense), f"absent_total is {total:.6g}, but absent sums to {dense:.6g}.")


def _check_conditionals(problem: Problem, params: Params) -> None:
    """An exact half-step must zero the story's gradient, and report the story's log joint."""
    model, sweeper = problem.model, Sweeper(problem)

    def story_at(params: Params, names: Any) -> tuple[Any, Any]:
        value, gradient = _value_and_gradient(model, problem.context, params, problem.cells)
        return value, max(jnp.abs(gradient[name]).max(initial=0) for name in names)

    for side in SIDES:
        names = model.unstack(model.conditional(params, problem.context, side).rows, side)
        solved, _, objective = sweeper.half_step(params, side)
        (_, before), (value, after) = story_at(params, names), story_at(solved, names)
        _require(
            after <= 1e-3 * before, f"the {side}s' mode is not where the story's gradient is 0."
        )
        _require(_close(-objective, value), f"the log joint is {value:.6g}, not {-objective:.6g}.")
