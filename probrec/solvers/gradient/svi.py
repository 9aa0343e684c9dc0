"""Mean-field variational inference."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from probrec.core import Cells, Params, Scalar, side_of
from probrec.ops.backend import jit, once
from probrec.ops.frozen import Frozen
from probrec.ops.sampling import Key
from probrec.ops.settings import Count
from probrec.solvers.gradient.descent import Descent, Optimizer
from probrec.solvers.gradient.map import require_gradient_memory
from probrec.solvers.gradient.target import Target
from probrec.solvers.loop import Loop
from probrec.solvers.solver import Problem, Solution, Solver

_DRAW_BYTES = 2**28
"""By default the kept draws take no more than this, so that a large fit is still easy to hold."""

_UPDATES, _RATE = 400, 0.055
"""The default number of updates, and Adam's first rate for that many. The gradient's noise adds up
as the root of the number of updates, so the rate of a longer run is lower by that much."""

_FEW_ENTRIES, _BATCH_ENTRIES, _FEWEST_PASSES = 2**15, 2**16, 50
"""With few entries compiling takes most of the time, so twice the updates cost little. A batch of
this size has little noise beside the draw's own. Every row is updated at least once a pass."""

FLIPS = [{"user": u, "item": i, None: u * i} for u in (1, -1) for i in (1, -1)]
"""Signs for four antithetic draws from one noise. Each sign, and the product of a user's and an
item's, sums to 0, so the draws' mean is exact for biases and for products of factors."""


class MeanField(Frozen):
    """Independent normal distributions over a target's free values.

    All sites lie end to end in one vector, so an optimizer's step compiles to a few loops.
    """

    mean: jax.Array
    log_sd: jax.Array
    sites: tuple[tuple[str, tuple[int, ...]], ...]  # names and shapes

    @classmethod
    def around(cls, free: Params) -> "MeanField":
        """Centred on `free`, with sds of a tenth of their unit, so first gradients are steady."""
        mean = jnp.concatenate([a.ravel() for a in free.values()])
        sites = tuple((name, a.shape) for name, a in free.items())
        return cls(mean, jnp.full_like(mean, math.log(0.1)), sites)

    def draw(self, key: Key, sign: Scalar = 1.0) -> Params:
        flat = self.mean + sign * jnp.exp(self.log_sd) * jax.random.normal(key, self.mean.shape)
        pieces = jax.lax.split(once(flat), self.sizes)
        return {n: a.reshape(shape) for (n, shape), a in zip(self.sites, pieces, strict=True)}

    @property
    def sizes(self) -> list[int]:
        return [math.prod(shape) for _, shape in self.sites]


def negative_elbo(
    guide: MeanField, target: Target, cells: Cells, share: Scalar, key: Key | None
) -> jax.Array:
    """A one-draw estimate of minus the evidence lower bound."""
    if key is None:
        raise ValueError("SVI's loss is random, so a line search cannot work. Use Adam.")
    for_draw, for_cells = jax.random.split(key)
    entropy = jnp.sum(guide.log_sd + math.log(2 * math.pi * math.e) / 2)
    free = guide.draw(for_draw)
    return -entropy - target.log_density(free, cells, share, for_cells, jacobian=True)


def _elbo_holding(
    held: MeanField, guide: MeanField, target: Target, cells: Cells, share: Scalar, key: Key
) -> jax.Array:
    """`negative_elbo`, with no gradient for the parts of the guide where `held` is true."""
    guide = jax.tree.map(lambda hold, a: jnp.where(hold, jax.lax.stop_gradient(a), a), held, guide)
    return negative_elbo(guide, target, cells, share, key)


_around = jit(MeanField.around)


@jit
def _draw(guide: MeanField, target: Target, key: Key, sign: Scalar) -> Params:
    return target.constrain(guide.draw(key, sign))


class SVI(Solver):
    """Fits independent normal distributions to the posterior, starting near its mode.

    It is fast, and its intervals for a mean tend to be too narrow. The objective is minus the ELBO.

    Args:
        optimizer: an optax optimizer. By default Adam, with a rate that decays to zero.
        steps: passes over the data; by default at least 50, and enough for 400 updates, or
            800 on small data, where they are cheap.
        batch_size: entries for each update; by default all, or 65,000 and up of large data.
        draws: draws to keep, in antithetic fours. By default 200, or as many as fit in 256 MB.
    """

    optimizer: Optimizer | None = None
    steps: Count | None = None
    batch_size: Count | None = None
    draws: Count | None = None

    posterior = True
    mean_field = True

    def solve(self, problem: Problem, loop: Loop) -> Solution:
        draws = self.draws or 4 * int(np.clip(_DRAW_BYTES / problem.parameter_bytes() / 4, 5, 50))
        entries = len(problem.data)
        # An update costs as much as a few entries for each row, so smaller batches would not pay.
        batches = max(entries // max(_BATCH_ENTRIES, 4 * sum(problem.data.shape)), 1)
        size = min(self.batch_size or -(-entries // batches), entries)
        require_gradient_memory(problem, size, copies=16, draws=2 * draws)
        batches = -(-entries // size)
        updates = 2 * _UPDATES if entries < _FEW_ENTRIES else _UPDATES
        passes = max(updates // batches, _FEWEST_PASSES)
        steps, rate = self.steps or passes, _RATE * (_UPDATES / (passes * batches)) ** 0.5
        target = jax.device_put(Target(problem.model, problem.context, {}))
        params = problem.initial()
        guide = _around(target.unconstrain(params))

        # First the means go near a mode, with the widths and the learned scales held: from small
        # random factors the scales would collapse to zero, and take the factors with them.
        # That is rough work, so it takes a quarter of the steps, at a higher rate.
        scales = target.holding_scales(params).fixed
        is_scale = np.repeat([name in scales for name, _ in guide.sites], guide.sizes)
        held = guide.replace(mean=is_scale, log_sd=np.ones_like(is_scale))
        start = Descent(Partial(_elbo_holding, held), None, 1.5 * rate, -(-steps // 4), size)
        guide, _ = start.run("Start", guide, target, problem, (2,), loop.preliminary())
        loss = Partial(_elbo_holding, jax.tree.map(np.zeros_like, held))
        descent = Descent(loss, self.optimizer, rate, steps, size)
        guide, history = descent.run("SVI", guide, target, problem, (1,), loop)
        kept: Params = {}
        signs = [
            np.repeat([flip[side_of(n)] for n, _ in guide.sites], guide.sizes) for flip in FLIPS
        ]
        for number in range(draws):
            drawn = _draw(guide, target, problem.key(3, number // 4), signs[number % 4])
            kept = kept or {n: np.empty((1, draws, *a.shape), a.dtype) for n, a in drawn.items()}
            for name, value in drawn.items():
                kept[name][0, number] = value
        return Solution(kept, history)
