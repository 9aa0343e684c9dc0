"""Checks of what a model gives the fast solvers, each against autodiff of its density."""

import dataclasses
from collections.abc import Iterable

import jax
import jax.numpy as jnp
from jax.scipy.special import xlogy

from probrec.core import SIDES, Cells, Params, Side, numpyro_model, opposite
from probrec.ops.backend import jit
from probrec.ops.nonnegative import RowLoss
from probrec.solvers.blocks.sweeps import Sweeper
from probrec.solvers.solver import Problem, add_up
from probrec.testing import joint_distribution
from probrec.testing.general import close, grid, require, value_and_gradient

_MOST_ERRORS = 4.75
"""A right sampler goes past this in one statistic of a hundred about once in 5,000 seeds."""


def check_all_cells(problem: Problem, params: Params) -> None:
    model = problem.model
    total = jit(type(model).absent_total)(model, params, problem.context, None)
    dense = jit(type(model).absent)(model, params, *grid(problem)).sum()
    require(close(total, dense), f"absent_total is {total:.6g}, but absent sums to {dense:.6g}.")


def check_conditionals(problem: Problem, params: Params) -> None:
    """An exact half-step must zero the model's gradient, and report the model's log joint.

    With working values, it is the limit of repeated half-steps that must zero it.
    """
    model, sweeper = problem.model, Sweeper.of(problem)

    def log_joint_at(params: Params, names: Iterable[str]) -> tuple[jax.Array, jax.Array]:
        value, gradient = value_and_gradient(model, problem.context, params, problem.cells)
        return value, max(jnp.abs(gradient[name]).max(initial=0) for name in names)

    for side in SIDES:
        names = model.unstack(model.conditional(params, problem.context, side).rows, side)
        _, before = log_joint_at(params, names)
        if sweeper.cells is None:
            solved, _, misfit = sweeper.half_step(params, side)
            objective = add_up(misfit) - numpyro_model.log_prior(model, problem.context, solved)
            value, after = log_joint_at(solved, names)
            require(
                close(-objective, value), f"the log joint is {value:.6g}, not {-objective:.6g}."
            )
        else:
            _, after = log_joint_at(_iterated(sweeper, params, side), names)
        require(
            after <= 1e-3 * before, f"the {side}s' mode is not where the model's gradient is 0."
        )


def _iterated(sweeper: Sweeper, params: Params, side: Side) -> Params:
    """`params` with one side's rows at the fixed point of working values and half-steps."""
    sweeper = dataclasses.replace(sweeper, free={})  # The entry step then moves no site.
    for _ in range(300):  # as many as fold-in takes to reach a mode
        params = sweeper.half_step(params, side, working=sweeper.begin(params).working).solved
    return params


def check_modes(problem: Problem, params: Params) -> None:
    """No step toward the mode may lower the model's log joint."""
    sweeper = Sweeper.of(problem)

    def climb(step: str, old: Params, new: Params) -> Params:
        before, after = (
            numpyro_model.log_joint(problem.model, problem.context, p, problem.cells)
            for p in (old, new)
        )
        fall = f"{step} lowers the log joint from {before:.6g} to {after:.6g}."
        require(after >= before - 1e-5 * abs(before) - 1e-3, fall)
        return new

    for _ in range(12):
        for side in SIDES:
            state = sweeper.begin(params)
            params = climb("update_entries", params, state.params)
            solved, rest, _ = sweeper.half_step(params, side, working=state.working)
            params = climb("update_rest", climb("conditional", params, solved), solved | rest)


def check_draws(problem: Problem, params: Params) -> None:
    """The joint-distribution test."""
    found = joint_distribution.departures(problem.model, problem.data)
    worst = max(found, key=found.__getitem__)
    require(
        found[worst] < _MOST_ERRORS,
        f"Gibbs does not keep the model's posterior. It moves the distribution of {worst} by "
        f"{found[worst]:.1f} standard errors.",
    )


def check_row_losses(problem: Problem, params: Params) -> None:
    """The loss that `row_loss` describes must have the model's gradient."""
    model, context = problem.model, problem.context
    gradient = value_and_gradient(model, context, params, problem.cells)[1]
    for side in SIDES:
        loss = model.row_loss(params, context, side)
        positions = (getattr(problem.cells, s) for s in (side, opposite(side)))
        slope = _loss_gradient(loss.rows, loss, *positions, problem.cells)
        require(
            close(-slope, gradient[f"{side}_factors"]),
            f"the {side}s' row_loss does not have the gradient of minus the model's log joint.",
        )


@jit
@jax.grad
def _loss_gradient(
    rows: jax.Array, loss: RowLoss, row: jax.Array, column: jax.Array, cells: Cells
) -> jax.Array:
    """The gradient of the loss that `RowLoss` defines, written with dense matrices."""
    grouped = (a.reshape(len(a), loss.groups, -1) for a in (rows, loss.columns))
    means = jnp.einsum("ngk,mgk->gnm", *grouped)
    target = jnp.zeros(means.shape[1:]).at[row, column].set(loss.target(cells.value))
    weight = jnp.full(means.shape[1:], float(loss.background)).at[row, column].set(cells.weight)
    terms = (means - target) ** 2 / 2 if loss.quadratic else means - xlogy(target, means)
    ridge, slope = (jnp.reshape(a, (-1, 1)) for a in (loss.ridge, loss.slope))
    penalty = ridge * rows**2 / 2 + slope * rows - xlogy(loss.count, rows)
    return loss.precision * (weight * terms).sum() + penalty.sum()
