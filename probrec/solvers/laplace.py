"""Laplace's approximation: a normal posterior around the mode, which Fisher scoring finds."""

import functools
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
import scipy.linalg

from probrec.core import Cells, TwoStage
from probrec.ops import memory
from probrec.ops.backend import one_blas_thread
from probrec.ops.settings import Count
from probrec.solvers.loop import Loop
from probrec.solvers.solver import Problem, Solution, Solver

_MOST_STEPS, _TOLERANCE = 20, 0.005
"""The search ends once a step would gain less than this in log density for each parameter. A draw
from the posterior is about 0.5 below the mode for each."""

_FIRST_DAMPING, _DAMPING_FACTOR, _LEAST_DAMPING = 30.0, 3.0, 1.0
"""Levenberg's damping, in units of the prior's precision. It falls after a step that gains, and
rises after one that does not."""

_ROUGH_STEPS, _ROUGH_SIZE = 4, 1500
"""The first steps are far from the mode, so a sample of about so many observations serves them."""


class Mode(NamedTuple):
    """The mode of a model's one site, the Cholesky factor of the precision there, and the steps."""

    point: np.ndarray
    factor: np.ndarray
    history: pd.DataFrame


def mode(problem: Problem, loop: Loop) -> Mode:
    """The problem's `Mode`, which is searched for once."""
    if "mode" not in problem.cache:
        problem.cache["mode"] = _searched(problem.model, cast(Cells, problem.observations), loop)
    return problem.cache["mode"]


def _searched(model: Any, cells: Cells, loop: Loop) -> Mode:
    """By Fisher scoring, from the model's `origin` and its `expansion` at each point."""

    def step_of(gradient: np.ndarray, precision: np.ndarray, damping: float) -> np.ndarray:
        damped = scipy.linalg.cho_factor(precision + damping * np.eye(gradient.size))
        return scipy.linalg.cho_solve(damped, gradient.ravel()).reshape(gradient.shape)

    def advance(cells: Cells, state: tuple, done: int = 0, count: int = 1) -> tuple[tuple, float]:
        point, (value, gradient, precision), damping = state
        trial = point - step_of(gradient, precision, damping)
        if (found := model.expansion(trial, cells))[0] <= value:
            return (trial, found, max(damping / _DAMPING_FACTOR, _LEAST_DAMPING)), found[0]
        return (point, state[1], damping * _DAMPING_FACTOR**2), value

    def is_done(state: tuple, done: int) -> bool:
        _, gradient, precision = state[1]
        return (
            np.vdot(gradient, step_of(gradient, precision, _LEAST_DAMPING)) / 2
            < _TOLERANCE * gradient.size
        )

    with one_blas_thread():
        point, damping = model.origin(), _FIRST_DAMPING
        if (stride := len(cells.user) // _ROUGH_SIZE) > 1:
            some = cells.take(slice(None, None, stride))
            state = point, model.expansion(point, some), damping
            for _ in range(_ROUGH_STEPS):
                state, _ = advance(some, state)
            point, damping = state[0], state[2]
        state = point, model.expansion(point, cells), damping
        (point, (*_, precision), _), history = loop.run(
            "Fisher scoring", functools.partial(advance, cells), state, _MOST_STEPS, until=is_done
        )
        return Mode(point, np.linalg.cholesky(precision), history)


def normal_draws(point: np.ndarray, factor: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """(draws, ...) around `point`, from (draws, size) standard normal noise."""
    deviations = scipy.linalg.solve_triangular(factor, noise.T, trans="T", lower=True).T
    return point + deviations.reshape(-1, *point.shape)


class Laplace(Solver):
    """Approximates the posterior of `Choice`'s weights by a normal distribution at its mode.

    The precision is the prior's plus the Fisher information. The draws come as two chains that
    mirror each other about the mode, so that their mean is exactly the mode.

    Args:
        draws: the draws of each of the two chains.
    """

    draws: Count = 200

    needs = TwoStage
    lacking = "its posterior has too many parameters for one normal distribution"
    posterior = True

    def solve(self, problem: Problem, loop: Loop) -> Solution:
        size = 100.0 * self.draws * problem.model.origin().size  # a dozen arrays of doubles
        memory.require(size, "Laplace's approximation", "Keep fewer draws.", on_device=False)
        point, factor, history = mode(problem, loop)
        noise = np.random.default_rng(problem.seed).standard_normal((self.draws, point.size))
        draws = normal_draws(point, factor, noise)
        weights = problem.model.replace(mode=point).weights(np.stack([draws, 2 * point - draws]))
        return Solution({"weights": weights}, history)
