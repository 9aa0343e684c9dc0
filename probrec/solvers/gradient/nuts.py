"""The No-U-Turn sampler, from NumPyro."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import scipy.linalg
from jax.tree_util import Partial
from numpyro.infer.hmc import HMCState

from probrec.core import Array, Cells, Generative, Params, TwoStage
from probrec.ops import executors
from probrec.ops.backend import jit
from probrec.ops.frozen import PyTree
from probrec.ops.sampling import Key
from probrec.ops.settings import Count, Share, Whole
from probrec.solvers import laplace
from probrec.solvers.gradient.descent import Descent
from probrec.solvers.gradient.map import negative_log_joint, require_gradient_memory
from probrec.solvers.gradient.target import Target
from probrec.solvers.loop import Loop
from probrec.solvers.solver import Problem, Solution, Solver

_Draw = tuple[Params, Params]
"""Parameters, and the sampler's statistics."""

_START_RATE, _START_STEPS = 0.05, 200
"""Adam's rate, as in `MAP`, and a fifth of its steps: a chain need only start near a mode."""


class NUTS(Solver):
    """Hamiltonian Monte Carlo on the model's density. Each chain starts near a mode of its own.

    Args:
        chains: independent chains, run side by side on the CPU's cores.
        warmup: steps that adapt the step size and the mass matrix, and are discarded.
        draws: draws to keep from each chain.
        thin: steps for each kept draw.
        target_accept: higher takes smaller steps, which cures divergences.
        max_depth: a step takes at most 2^max_depth gradients.
    """

    chains: Count = 4
    warmup: Whole = 500
    draws: Count = 500
    thin: Count = 1
    target_accept: Share = 0.8
    max_depth: Count = 10

    needs = (Generative, TwoStage)
    posterior = True
    markov = True

    def _kernel(
        self,
        target: Target,
        cells: Cells,
        key: Key,
        free: Params,
        covariance: Array | None = None,
        is_dense: bool = False,
    ) -> tuple[numpyro.infer.NUTS, HMCState]:
        kernel = numpyro.infer.NUTS(
            potential_fn=lambda free: -target.log_density(free, cells, jacobian=True),
            inverse_mass_matrix=covariance,
            dense_mass=is_dense,
            adapt_mass_matrix=not is_dense,
            step_size=0.05,  # Warmup adapts it.
            target_accept_prob=self.target_accept,
            max_tree_depth=self.max_depth,
        )
        return kernel, kernel.init(key, self.warmup, free)

    @jit
    def _begin(
        self, target: Target, cells: Cells, key: Key, params: Params, covariance: Array | None
    ) -> HMCState:
        free = target.unconstrain(params)
        return self._kernel(target, cells, key, free, covariance, covariance is not None)[1]

    @jit
    def _step(self, target: Target, cells: Cells, state: HMCState) -> tuple[HMCState, _Draw]:
        is_dense = jax.tree.leaves(state.adapt_state.inverse_mass_matrix)[0].ndim == 2
        kernel, _ = self._kernel(target, cells, state.rng_key, state.z, None, is_dense)
        state = kernel.sample(state, (), {})
        stats = {
            "lp": -state.potential_energy,
            "energy": state.energy,
            "diverging": state.diverging,
            "acceptance_rate": state.accept_prob,
            "n_steps": state.num_steps,
            "step_size": state.adapt_state.step_size,
        }
        return state, (target.constrain(state.z), stats)

    def solve(self, problem: Problem, loop: Loop) -> Solution:
        copies = 4 * self.max_depth * self.chains
        require_gradient_memory(problem, None, copies, draws=2 * self.chains * self.draws)
        if problem.observations is None:
            starts, covariance = [_warm_start(problem, loop, n) for n in range(self.chains)], None
        else:
            problem, starts, covariance = _from_laplace(problem, loop, self.chains)
        target, cells = jax.device_put(Target(problem.model, problem.context, {})), problem.cells
        keys = [jax.random.key_data(problem.key(1, chain)) for chain in range(self.chains)]
        states = [
            self._begin(target, cells, key, start, covariance)
            for key, start in zip(keys, starts, strict=True)
        ]
        states = jax.tree.map(lambda a: jnp.asarray(a, a.dtype), states)  # no weak types
        lowered = type(self)._step.lower(self, target, cells, states[0])
        step = functools.partial(lowered.compile(), self, target, cells)
        kept = jax.tree.map(
            lambda a: np.zeros((self.chains, self.draws, *a.shape), a.dtype), lowered.out_info[1]
        )

        def advance(carry: PyTree, done: int, count: int) -> tuple[PyTree, float]:
            states, kept = carry

            def run_chain(chain: int) -> HMCState:
                state = states[chain]
                for since in range(done - self.warmup, done - self.warmup + count):
                    state, drawn = step(state)
                    if since >= 0:
                        _keep(kept, drawn, (chain, since // self.thin), since % self.thin == 0)
                return state

            states = executors.in_threads(run_chain, range(self.chains))
            return (states, kept), float(np.mean([state.potential_energy for state in states]))

        stride = int(np.clip(20_000 // len(problem.data), 1, 10))  # A step is many gradients.
        steps = self.warmup + self.draws * self.thin
        (_, (params, stats)), history = loop.run(
            "NUTS", advance, (states, kept), steps, stride=stride
        )
        return Solution(params, history, stats)


def _keep(kept: _Draw, drawn: _Draw, where: tuple[int, int], first: bool) -> None:
    """Store a draw. Thinning overwrites it with later ones, but never hides a divergence."""
    diverged = not first and kept[1]["diverging"][where]
    for store, value in zip(jax.tree.leaves(kept), jax.tree.leaves(drawn), strict=True):
        store[where] = value
    kept[1]["diverging"][where] |= diverged


def _from_laplace(
    problem: Problem, loop: Loop, chains: int
) -> tuple[Problem, list[Params], np.ndarray]:
    """The problem, linearised at its mode; starts from Laplace's approximation; and its covariance,
    as a fixed inverse mass matrix.

    The weights of like scores are so correlated that a diagonal one would take hundreds of steps.
    """
    point, factor, _ = laplace.mode(problem, loop.preliminary())
    noise = np.random.default_rng(problem.seed).standard_normal((chains, point.size))
    starts = [{"effects": each} for each in laplace.normal_draws(point, factor, noise)]
    problem = dataclasses.replace(problem, model=problem.model.replace(mode=point))
    return problem, starts, scipy.linalg.cho_solve((factor, True), np.eye(point.size))


def _warm_start(problem: Problem, loop: Loop, chain: int) -> Params:
    """Values near a mode, for a chain to start from.

    Learned scales are held at their starting values meanwhile: from small random factors they
    would collapse to zero, and take the factors with them.
    """
    params = problem.initial(chain)
    target = Target(problem.model, problem.context, {}).holding_scales(params)
    descent = Descent(Partial(negative_log_joint), None, _START_RATE, _START_STEPS)
    start = target.unconstrain(params)
    free, _ = descent.run("Start", start, target, problem, (2, chain), loop.preliminary())
    return target.constrain(free)
