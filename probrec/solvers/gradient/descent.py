"""Gradient descent with optax on a loss of the entries, in full or in mini-batches."""

from collections.abc import Callable
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd

from probrec.core import Cells, Scalar
from probrec.ops.backend import jit
from probrec.ops.frozen import Frozen, PyTree
from probrec.ops.sampling import Key
from probrec.ops.settings import Bound
from probrec.solvers.gradient.target import Target
from probrec.solvers.loop import Loop
from probrec.solvers.solver import Problem

Loss = Callable[[PyTree, Target, Cells, Scalar, Key | None], jax.Array]
"""`loss(variables, target, cells, share, key)`: a module-level function, so it compiles once."""

State = tuple[PyTree, optax.OptState]
"""The variables, and the optimizer's state."""

_ENTRIES_PER_CALL = 2_000_000
"""One compiled call takes up to ten passes, but only about this many entries, so it ends soon."""

REMEDY = "Lower the optimizer's learning rate, or leave the optimizer out to use the default."

Optimizer = Annotated[
    optax.GradientTransformation,
    Bound(lambda x: isinstance(x, optax.GradientTransformation), "an optax optimizer"),
]


class Descent(Frozen):
    """A loss and how to lower it. The optimizer sees the loss divided by the number of entries.

    Attributes:
        optimizer: None for Adam at `rate`, decaying to zero along a cosine over all steps.
        steps: passes over the entries.
    """

    loss: Loss  # a jax.tree_util.Partial
    optimizer: optax.GradientTransformation | None
    rate: float
    steps: float  # A float is a leaf, so runs of any length share one compilation.
    batch_size: int | None = None

    def _optimizer(self, entries: int) -> optax.GradientTransformationExtraArgs:
        updates = self.steps * -(-entries // (self.batch_size or entries))
        decay = optax.cosine_decay_schedule(1.0, 1)
        # Gradients shrink quickly at first, so Adam's memory of them is short: 100 steps. Its eps
        # is scaled as the loss is.
        default = optax.adam(
            lambda done: self.rate * decay(done / updates), b2=0.99, eps=1e-8 / entries
        )
        return optax.with_extra_args_support(self.optimizer or default)

    @jit
    def begin(self, variables: PyTree, cells: Cells) -> State:
        state = self._optimizer(len(cells.user)).init(variables)
        return variables, jax.tree.map(lambda a: jnp.asarray(a, jnp.result_type(a)), state)

    @jit
    def advance(
        self,
        state: State,
        target: Target,
        cells: Cells,
        key: Key,
        count: int,
        batches: jax.Array | None,
    ) -> tuple[State, jax.Array]:
        """`count` updates, each on a row of `batches` or on all entries; and the loss."""
        entries = len(cells.user)
        optimizer = self._optimizer(entries)
        has_line_search = optax.tree_utils.tree_get_all_with_path(state[1], "value")

        def update(step: int, carry: tuple[State, jax.Array]) -> tuple[State, jax.Array]:
            (variables, inner), total = carry
            some, share = cells, 1.0
            if batches is not None:
                some = jax.tree.map(lambda a: a[batches[step]], cells)
                share = batches.shape[1] / entries
            # A line search needs a loss that stays the same from one call to the next.
            subkey = None if has_line_search else jax.random.fold_in(key, step)

            def mean_loss(variables: PyTree) -> jax.Array:
                return self.loss(variables, target, some, share, subkey) / entries

            value, gradient = jax.value_and_grad(mean_loss)(variables)
            extra = {"value": value, "grad": gradient, "value_fn": mean_loss}
            updates, inner = optimizer.update(gradient, inner, variables, **extra)
            return (optax.apply_updates(variables, updates), inner), total + value

        state, total = jax.lax.fori_loop(0, count, update, (state, jnp.zeros(())))
        finite = sum(jnp.sum(0 * leaf) for leaf in jax.tree.leaves(state[0]))  # 0, or else NaN
        return state, total / count * entries + finite

    def run(
        self,
        label: str,
        variables: PyTree,
        target: Target,
        problem: Problem,
        stream: tuple[int, ...],
        loop: Loop,
        **options: Any,
    ) -> tuple[PyTree, pd.DataFrame]:
        """Descend from `variables`, with keys from one `stream` of the problem's.

        The history has each call's mean loss. `options` are those of `Loop.run`.
        """
        cells, entries, target = problem.cells, len(problem.data), jax.device_put(target)
        size = min(self.batch_size or entries, entries)
        descent = self.replace(steps=float(self.steps))

        def advance(state: State, done: int, count: int) -> tuple[State, jax.Array]:
            key, batches = problem.key(*stream, done), None
            if size < entries:
                random = np.random.default_rng(np.asarray(jax.random.key_data(key)))
                order = random.permutation(entries)
                # The last batch is filled up from the first.
                batches = np.resize(order.astype(np.int32), (-(-entries // size), size))
                count = len(batches)
            return descent.advance(state, target, cells, key, count, batches)

        stride = 1 if size < entries else int(np.clip(_ENTRIES_PER_CALL // entries, 1, 10))
        (variables, _), history = loop.run(
            label,
            advance,
            descent.begin(variables, cells),
            int(self.steps),
            stride=stride,
            remedy=REMEDY,
            **options,
        )
        return variables, history
