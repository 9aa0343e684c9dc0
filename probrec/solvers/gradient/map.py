"""The posterior's mode, by any optax optimizer."""

import jax
from jax.tree_util import Partial

from probrec.core import Cells, Params, Scalar
from probrec.ops.backend import jit
from probrec.ops.sampling import Key
from probrec.ops.settings import Count, NonNegative
from probrec.solvers.gradient.descent import REMEDY, Descent, Optimizer
from probrec.solvers.gradient.target import Target
from probrec.solvers.loop import Loop
from probrec.solvers.solver import Problem, Solution, Solver


def negative_log_joint(
    free: Params, target: Target, cells: Cells, share: Scalar, key: Key | None
) -> jax.Array:
    """The loss whose minimum is the MAP."""
    return -target.log_density(free, cells, share, key, jacobian=False)


_loss = jit(negative_log_joint)


class MAP(Solver):
    """Maximises the model's log joint by gradient descent.

    The optimizer sees minus the log joint for each entry, as a function of unconstrained values
    in the model's units, so one learning rate suits any rating scale.

    Args:
        optimizer: any optax optimizer, `optax.lbfgs()` included. By default Adam, with a learning
            rate that decays to zero over the steps.
        steps: the most passes over the data; by default 1,000, or 50 with mini-batches.
        batch_size: entries for each update; by default all.
        tolerance: stop once a pass gains less than this for each entry. 0 runs every pass.
    """

    optimizer: Optimizer | None = None
    steps: Count | None = None
    batch_size: Count | None = None
    tolerance: NonNegative = 1e-7

    def solve(self, problem: Problem, loop: Loop) -> Solution:
        require_gradient_memory(problem, self.batch_size, copies=8)
        batched = (self.batch_size or len(problem.data)) < len(problem.data)
        # The variables are of about unit size. Noisy gradients need the lower rate.
        steps, rate = (50, 0.02) if batched else (1000, 0.05)
        target = Target(problem.model, problem.context, {})
        start = target.unconstrain(problem.initial())
        descent = Descent(
            Partial(negative_log_joint), self.optimizer, rate, self.steps or steps, self.batch_size
        )
        free, history = descent.run(
            "MAP",
            start,
            target,
            problem,
            (1,),
            loop,
            tolerance=self.tolerance * len(problem.data),
            params=lambda state: target.constrain(state[0]),
        )
        if self.optimizer is not None:
            before, after = (
                _loss(x, target, problem.cells, 1.0, problem.key(2)) for x in (start, free)
            )
            if not after < before + len(problem.data):  # Noise alone adds less than 1 an entry.
                raise ValueError(f"MAP diverged: it ended far worse than it started. {REMEDY}")
        return Solution(target.constrain(free), history)


def require_gradient_memory(
    problem: Problem, batch_size: int | None, copies: float, draws: float = 0
) -> None:
    """Refuse if the parameters, the rows that a gradient gathers or the draws will not fit."""
    row = problem.parameter_bytes() / sum(problem.data.shape)
    # Each entry gathers two rows, and each has a gradient.
    gathered = 4 * row * min(batch_size or len(problem.data), len(problem.data))
    remedy = "Use a lower rank or fewer draws or, with MAP and SVI, a batch_size."
    problem.require_memory(copies, remedy, extra=gathered, draws=draws)
