"""Blocked Gibbs sampling."""

import dataclasses
from functools import partial
from typing import Annotated, NamedTuple, cast

import numpy as np

from probrec.core import Augmented, Conjugate, Params, Recommender, padding, visits_entries
from probrec.ops import executors, processes, sampling
from probrec.ops.backend import one_blas_thread
from probrec.ops.settings import Bound, Count, Whole
from probrec.solvers import convergence
from probrec.solvers.blocks.sweeps import Keys, State, Sweeper, row_dimension
from probrec.solvers.loop import Loop
from probrec.solvers.solver import Problem, Solution, Solver

_FEWEST_DRAWS, _MOST_DRAWS, _DRAW_BYTES = 200, 400, 2**30
"""The draws that an automatic run keeps of each chain. Two chains of 200 independent draws have a
Monte Carlo error of 5%, the check's limit. Correlated ones may need 400, if they fit the bytes."""

_MANY_ENTRIES = 2**19
"""With more, sweeps are slow and most predictions are sure. So the check is first made on half of
the fewest draws, which it often passes. With fewer entries it seldom would."""

_CHECK_EVERY = 50
"""Kept draws between two convergence checks, which cost as much as several sweeps."""

_MOST_SWEEPS = 3200
"""An automatic run gives up after four doublings of its shortest length."""

_LOG_JOINT = "log joint"


class _State(NamedTuple):
    chains: list[State]
    kept: Params  # NumPy arrays (chains, draws, ...), with the log joint among them
    thin: int


class Gibbs(Solver):
    """Draws all users given the items, all items given the users, and the shared sites, in turn.

    Args:
        chains: independent chains; the convergence check needs two.
        warmup: sweeps to discard.
        draws: draws to keep from each chain. Left out, the run goes on until it passes the
            convergence check, for up to 3,200 sweeps, and is thinned to 200 draws or, if the
            check needs them and they take under 1 GB, to 400. With over half a million entries,
            it stops at 100 if those pass.
        thin: sweeps for each kept draw, on average. It lengthens a run without using more memory.
        overrelaxation: minus the correlation of a row's draw with its last value, given the
            rest (Adler, 1981). The posterior is the same, and chains mix faster. 0 is plain Gibbs.
            By default 0.7, or 0.8 where working values are drawn too, since they damp it.
    """

    chains: Count = 2
    warmup: Whole = 50
    draws: Count | None = None
    thin: Count = 1
    overrelaxation: Annotated[float, Bound(lambda x: 0 <= x < 1, "from 0 to under 1")] | None = None

    needs = Conjugate
    lacking = "its rows have no Gaussian conditional"
    posterior = True
    markov = True
    sharded = True

    def overrelaxation_for(self, model: Conjugate) -> float:
        """The overrelaxation for a model."""
        default = 0.8 if visits_entries(model) else 0.7
        return default if self.overrelaxation is None else self.overrelaxation

    def solve(self, problem: Problem, loop: Loop) -> Solution:
        if not can_carry_weights(problem.model, problem.data.weight):
            raise ValueError(
                "Under this likelihood Gibbs draws one latent value for each entry, which cannot "
                "carry a weight. Use SVI or NUTS, or a Gaussian likelihood."
            )
        most_fit = _MOST_DRAWS * self.chains * problem.parameter_bytes() <= _DRAW_BYTES
        draws = self.draws or (_MOST_DRAWS if most_fit else _FEWEST_DRAWS)
        is_large = (problem.whole or problem.context).user_counts.sum(dtype=float) > _MANY_ENTRIES
        first_check = _FEWEST_DRAWS // 2 if is_large else _FEWEST_DRAWS
        remedy = (
            "Keep fewer draws (raise thin to run as long), or use fewer chains or a lower rank."
        )
        held = 2 * self.chains * draws  # Thinning copies them.
        problem.require_memory(8 * self.chains, remedy, 0, row_dimension(problem), draws=held)
        monitored = convergence.monitored_cells(problem.data, problem.context, problem.lookups)
        context, problem = problem.context, problem.padded()
        sweeper = Sweeper.of(problem, None, self.overrelaxation_for(problem.model), self.chains)
        # Overrelaxed from their start near 0, rows would be too small and shrink their prior.
        plain = dataclasses.replace(sweeper, overrelaxation=0.0)

        each_chain = partial(
            executors.in_threads, arguments=range(self.chains), at_once=sweeper.is_local
        )

        def draw(params: Params, log_joint: float) -> Params:
            sites = padding.trimmed(problem.model, params, context) | {_LOG_JOINT: log_joint}
            return {name: np.asarray(value) for name, value in sites.items()}

        def sweep(state: _State, done: int, count: int) -> tuple[_State, float]:
            kept, thin, since = state.kept, int(state.thin), done + 1 - self.warmup
            if since > draws * thin:  # Keep half of the draws, and go on for as long again.
                kept, thin = {name: _halved(a) for name, a in kept.items()}, 2 * thin

            number = (since - 1) // thin
            is_kept = since > 0 and since == _sweep_of_draw(number, thin)

            def advance(chain: int) -> tuple[State, float, Params]:
                keys = Keys.of(sampling.random_keys(sweeper.n_keys, problem.seed, 1, chain, done))
                sampler = sweeper if done else plain
                new, params, objective = sampler.advance(state.chains[chain], keys)
                return new, objective, draw(params, -objective) if is_kept else {}

            chains, objectives, drawn = zip(*each_chain(advance), strict=True)
            # Only this thread writes to `kept`, so an interrupted sweep leaves it unchanged.
            for chain, sites in enumerate(drawn):
                for name, value in sites.items():
                    kept[name][chain, number] = value
            return _State(list(chains), kept, thin), float(np.mean(objectives))

        def kept_so_far(state: _State, done: int, fewest: bool = False) -> Params:
            count = (done - self.warmup) // state.thin
            some: slice | np.ndarray = slice(count)
            size = _FEWEST_DRAWS if count >= _FEWEST_DRAWS else first_check
            if size < count < draws + fewest:  # Each number of draws compiles anew.
                pairs = np.linspace(0, count // 2 - 1, size // 2).round().astype(int)
                some = (2 * pairs[:, None] + [0, 1]).ravel()  # for the reason in `_sweep_of_draw`
            return {name: a[:, some] for name, a in state.kept.items()}

        def converged(state: _State, done: int) -> bool:
            since = done - self.warmup
            if since < first_check * self.thin or since % (_CHECK_EVERY * state.thin):
                return False
            return passes(kept_so_far(state, done))

        def passes(kept: Params) -> bool:
            sites = {name: a for name, a in kept.items() if name != _LOG_JOINT}
            diagnostics = convergence.diagnose(problem.model, monitored, sites)
            return diagnostics._replace(chains=2).converged  # One chain must stop too.

        def first_state() -> _State:
            starts = [problem.initial(chain) for chain in range(self.chains)]
            sites = draw(starts[0], 0.0)
            one_draw = {name: a[None, None] for name, a in sites.items() if name != _LOG_JOINT}
            check = partial(convergence.monitor, problem.model, monitored, one_draw)
            sweeper.precompile(starts[0], problem.key(2, 0), check)
            chains = each_chain(lambda n: sweeper.begin(starts[n], problem.key(2, n)))
            kept = {n: np.zeros((self.chains, draws, *a.shape), a.dtype) for n, a in sites.items()}
            return _State(chains, kept, self.thin)

        longest = (self.draws or _MOST_SWEEPS) * self.thin
        steps, until = self.warmup + longest, None if self.draws else converged
        with one_blas_thread():
            state, history = loop.run("Gibbs", sweep, first_state(), steps, until=until)
            kept = kept_so_far(state, done := history.index[-1])
            if not self.draws and kept[_LOG_JOINT].shape[1] > _FEWEST_DRAWS:
                fewer = kept_so_far(state, done, fewest=True)
                kept = fewer if processes.agreed(passes(fewer), problem.is_shared) else kept
        kept = {name: np.ascontiguousarray(a) for name, a in kept.items()}
        log_joint = kept.pop(_LOG_JOINT)
        return Solution(kept, history, {"lp": log_joint})


def can_carry_weights(model: Recommender, weight: np.ndarray | None) -> bool:
    """Whether Gibbs can fit entries of these weights. A latent value counts once, or not at all."""
    has_latents = visits_entries(model) and cast(Augmented, model).draws_latents()
    return weight is None or not has_latents or bool(np.isin(weight, (0, 1)).all())


def _sweep_of_draw(number: int, thin: int) -> int:
    """The sweep after warmup, counted from 1, that gives the draw of a number, counted from 0.

    Overrelaxation makes values an odd number of sweeps apart err in opposite directions, and values
    an even number apart in the same one. So an even stride is one less and one more, in turn.
    """
    return (number + 1) * thin - (number % 2 if thin % 2 == 0 else 0)


def _halved(kept: np.ndarray) -> np.ndarray:
    """The draws that a stride of 2 keeps, moved to the front of an array of the same shape."""
    halved, count = np.zeros(kept.shape, kept.dtype), kept.shape[1] // 2
    halved[:, :count] = kept[:, [_sweep_of_draw(number, 2) - 1 for number in range(count)]]
    return halved
