"""Blocked Gibbs sampling."""

from typing import Any, NamedTuple

import numpy as np

from probrec.models.base import SIDES, Conjugate, Params
from probrec.ops.frozen import Count, Whole
from probrec.solvers import convergence
from probrec.solvers.base import Problem, Solution, Solver
from probrec.solvers.loop import Loop
from probrec.solvers.sweeps import Sweeper

_DRAWS = 200
_MOST_DOUBLINGS = 4
_LOG_JOINT = "log joint"


class _State(NamedTuple):
    chains: list[Params]
    kept: Params  # NumPy arrays (chains, draws, ...), with the log joint among them
    thin: Any


class Gibbs(Solver):
    """Draws all users given the items, all items given the users, and the shared sites, in turn.

    Args:
        chains: independent chains; the convergence check needs two.
        warmup: sweeps to discard.
        draws: draws to keep from each chain. Left out, 200 are kept, and the run doubles in
            length, up to 16 times the first, until it passes the convergence check.
        thin: sweeps for each kept draw. It lengthens a run without using more memory.
    """

    chains: Count = 2
    warmup: Whole = 100
    draws: Count | None = None
    thin: Count = 1

    needs = Conjugate
    lacking = "its rows have no Gaussian conditional"
    posterior = True
    markov = True
    sharded = True

    def solve(self, problem: Problem, loop: Loop) -> Solution:
        draws = self.draws or _DRAWS
        remedy = (
            "Keep fewer draws (raise thin to run as long), or use fewer chains or a lower rank."
        )
        rank = getattr(problem.model, "rank", 0)
        problem.require_memory(2 * self.chains * (draws + 4), remedy, extra=64.0 * rank**2)
        sweeper = Sweeper(problem)

        def sweep(state: _State, done: int, count: int) -> tuple[_State, float]:
            kept, thin, chains, objectives = state.kept, int(state.thin), [], []
            since = done + 1 - self.warmup
            if since > draws * thin:  # Keep every other draw, and go on for as long again.
                kept, thin = {name: _halved(a) for name, a in kept.items()}, 2 * thin
            for chain, params in enumerate(state.chains):
                for half, side in enumerate(SIDES):
                    key = problem.key(1, chain, done, half)
                    solved, due, objective = sweeper.half_step(params, side, key=key)
                    params = solved | due
                chains.append(params)
                objectives.append(objective)
                if since > 0 and since % thin == 0:
                    for name, value in (solved | {_LOG_JOINT: -objective}).items():
                        kept[name][chain, since // thin - 1] = value
            return _State(chains, kept, thin), float(np.mean(objectives))

        def converged(state: _State, done: int) -> bool:
            if done - self.warmup != draws * state.thin or self.draws is not None:
                return False
            diagnostics = convergence.diagnose(problem.model, problem.context, state.kept)
            return diagnostics._replace(chains=2).converged  # More sweeps add no chain.

        def first_state() -> _State:
            chains = [problem.initial(chain) for chain in range(self.chains)]
            sites = chains[0] | {_LOG_JOINT: np.zeros(())}
            kept = {n: np.zeros((self.chains, draws, *a.shape), a.dtype) for n, a in sites.items()}
            return _State(chains, kept, self.thin)

        longest = draws * self.thin * (1 if self.draws else 2**_MOST_DOUBLINGS)
        state, history = loop.run(
            "Gibbs", sweep, first_state(), self.warmup + longest, until=converged
        )
        log_joint = state.kept.pop(_LOG_JOINT)
        return Solution(state.kept, history, {"lp": log_joint})


def _halved(kept: np.ndarray) -> np.ndarray:
    halved = np.zeros(kept.shape, kept.dtype)
    halved[:, : kept.shape[1] // 2] = kept[:, 1::2]
    return halved
