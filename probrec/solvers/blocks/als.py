"""Alternating least squares."""

from typing import Literal

import numpy as np
import pandas as pd

from probrec.core import SIDES, AllCells, Conjugate, Params, padding
from probrec.ops import processes
from probrec.ops.backend import one_blas_thread
from probrec.ops.settings import Count, NonNegative
from probrec.solvers.blocks.sweeps import State, Sweeper, ridge_penalties, row_dimension
from probrec.solvers.loop import Loop
from probrec.solvers.solver import Problem, Solution, Solver

_MOST_SWEEPS = 2000
"""Only a bound for runs that never settle: `tolerance` ends the others."""

_WEAK = 0.15
"""A prior is weak if its penalty is under this share of the critical one; see `_annealing`."""

_SCHEDULE = np.r_[np.geomspace(0.9, 0.3, 14), 0.3 * 0.7 ** np.arange(1, 50)]
"""Each annealing sweep's penalty, as a share of the critical one. Latent directions emerge just
below that, so the penalty first falls by 8% a sweep, and only then by 30%."""


class ALS(Solver):
    """Finds the MAP by solving for all users given the items, then for all items, in turn.

    The objective, minus the log joint, never rises.

    Args:
        sweeps: the most sweeps; each solves both sides. Left out, the run goes on until it has
            converged, and warns if 2,000 are not enough.
        tolerance: stop once a sweep gains less than this for each entry. 0 runs every sweep.
        method: "cg" takes `cg_steps` conjugate-gradient steps from each row's last value, at a
            cost linear in the rank. "exact" solves by Cholesky factorization.
        anneal: under a weak prior, start from a few sweeps under stronger ones, which avoid modes
            where rows of few entries have huge factors. By default it does if `sweeps` is left out.
        cg_steps: the steps for each row in a sweep, under `method="cg"`.

    Examples:
        >>> model = pr.GaussianMF(rank=2, noise_scale=0.6, prior_scale=0.5, bias_scale=0.4)
        >>> fit = pr.fit(model, pr.simulate_ratings(60, 40, density=0.4), pr.ALS(sweeps=20))
        >>> fit.params["item_factors"].shape
        (40, 2)
    """

    sweeps: Count | None = None
    tolerance: NonNegative = 1e-4
    method: Literal["cg", "exact"] = "cg"
    cg_steps: Count = 2
    anneal: bool | None = None

    needs = Conjugate
    lacking = "its rows have no Gaussian conditional"
    sharded = True

    def remarks(self, history: pd.DataFrame) -> list[str]:
        if self.sweeps or not self.tolerance or len(history) < _MOST_SWEEPS:
            return []
        return [
            f"ALS had not converged after {_MOST_SWEEPS:,} sweeps. Go on with fit(..., start=), "
            "or use a stronger prior or a lower rank."
        ]

    def solve(self, problem: Problem, loop: Loop) -> Solution:
        context, problem = problem.context, problem.padded()
        problem.require_memory(6, "Use a lower rank.", dimension=row_dimension(problem))
        sweeper = Sweeper.of(problem, self.cg_steps if self.method == "cg" else None)

        def sweep(
            last: tuple[Params, State], done: int, count: int
        ) -> tuple[tuple[Params, State], float]:
            if not done:
                sweeper.precompile_for_als(last[0])
            state, params, objective = sweeper.advance(last[1])
            return (params, state), objective

        def first() -> tuple[Params, State]:
            state = sweeper.begin(problem.initial())
            if not problem.start and (self.sweeps is None if self.anneal is None else self.anneal):
                for multiple in _annealing(problem, state):
                    state = sweeper.advance(state, prior_multiple=multiple).state
            return state.params, state

        with one_blas_thread():
            (params, _), history = loop.run(
                "ALS",
                sweep,
                first(),
                self.sweeps or _MOST_SWEEPS,
                tolerance=self.tolerance * float(context.user_counts.sum(dtype=float)),
                params=lambda last: last[0],
            )
        return Solution(padding.trimmed(problem.model, params, context), history)


def _annealing(problem: Problem, state: State) -> list[float]:
    """Falling multiples of the prior's precision, one for each sweep, if the prior is weak.

    A ridge penalty removes every direction whose singular value is below it. For N entries of pure
    noise the largest is about spread (sqrt(N / users) + sqrt(N / items)): the critical penalty.
    """
    context = problem.context
    if problem.model.has(AllCells):  # Every row then has many cells.
        return []
    penalty = float(ridge_penalties(problem, state.params, "user")[:, 0].mean())
    spread = context.spread if state.working is None else np.std(np.asarray(state.working.value))
    counts = [np.count_nonzero(context.counts(side)) for side in SIDES]
    critical = spread * sum(np.sqrt(context.user_weights.sum() / n) for n in counts)
    # Their ratio sets the number of sweeps.
    penalty, critical = (processes.agreed(x, problem.is_shared) for x in (penalty, critical))
    if not 0 < penalty < _WEAK * critical:
        return []
    penalties = critical * _SCHEDULE
    return (penalties[penalties > penalty] / penalty).tolist()
