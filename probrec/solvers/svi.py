"""Mean-field variational inference."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.tree_util import Partial

from probrec.models.base import Cells, Params
from probrec.ops.frozen import Count
from probrec.solvers.base import Problem, Solution, Solver
from probrec.solvers.descent import Descent, check_optimizer
from probrec.solvers.loop import Loop
from probrec.solvers.map import require_gradient_memory, warm_start
from probrec.solvers.target import Target

_DRAW_BYTES = 2**28


class MeanField(NamedTuple):
    """Independent normal distributions over a target's free values."""

    mean: Params
    log_sd: Params

    @classmethod
    def around(cls, free: Params) -> "MeanField":
        return cls(free, jax.tree.map(lambda a: jnp.full_like(a, math.log(0.1)), free))

    def draw(self, key: jax.Array, sign: Any = 1.0) -> Params:
        (mean, unravel), (log_sd, _) = ravel_pytree(self.mean), ravel_pytree(self.log_sd)
        return unravel(mean + sign * jnp.exp(log_sd) * jax.random.normal(key, mean.shape))


def negative_elbo(guide: MeanField, target: Target, cells: Cells, share: Any, key: Any) -> Any:
    """A one-draw estimate of minus the evidence lower bound."""
    if key is None:
        raise ValueError("SVI's loss is random, so a line search cannot work. Use Adam.")
    for_draw, for_cells = jax.random.split(key)
    entropy = sum(jnp.sum(a + math.log(2 * math.pi * math.e) / 2) for a in guide.log_sd.values())
    return -entropy - target.log_density(
        guide.draw(for_draw), cells, share, for_cells, jacobian=True
    )


@jax.jit
def _draw(guide: MeanField, target: Target, key: jax.Array, sign: float) -> Params:
    return target.constrain(guide.draw(key, sign))


class SVI(Solver):
    """Fits independent normal distributions to the posterior, starting near its mode.

    It is fast, and its intervals for a mean tend to be too narrow. The objective is minus the ELBO.

    Args:
        optimizer: an optax optimizer. By default Adam, with a rate that decays to zero.
        steps: passes over the data; by default 1,000, or 100 with mini-batches.
        batch_size: entries for each update; by default all.
        draws: draws to keep, in antithetic pairs. By default 200, or as many as fit in 256 MB.
    """

    optimizer: Any | None = None
    steps: Count | None = None
    batch_size: Count | None = None
    draws: Count | None = None

    posterior = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_optimizer(self.optimizer)

    def solve(self, problem: Problem, loop: Loop) -> Solution:
        draws = self.draws or 2 * int(np.clip(_DRAW_BYTES / problem.parameter_bytes() / 2, 10, 100))
        require_gradient_memory(problem, self.batch_size, copies=16 + 2 * draws)
        batched = (self.batch_size or len(problem.data)) < len(problem.data)
        steps, rate = (100, 0.02) if batched else (1000, 0.03)
        target = jax.device_put(Target(problem.model, problem.context, {}))
        start = target.unconstrain(warm_start(problem, loop, batch_size=self.batch_size))
        loss = Partial(negative_elbo)
        guide, history = Descent(
            loss, self.optimizer, rate, self.steps or steps, self.batch_size
        ).run(
            "SVI", MeanField.around(start), target, problem.cells, lambda n: problem.key(1, n), loop
        )
        kept: Params = {}
        for number in range(draws):
            drawn = _draw(guide, target, problem.key(3, number // 2), (-1.0) ** number)
            kept = kept or {n: np.empty((1, draws, *a.shape), a.dtype) for n, a in drawn.items()}
            for name, value in drawn.items():
                kept[name][0, number] = value
        return Solution(kept, history)
