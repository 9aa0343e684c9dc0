"""Stochastic gradient descent that touches only the rows of each batch."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from probrec.models.base import (
    SIDES,
    AllCells,
    Cells,
    Conjugate,
    Context,
    Params,
    Recommender,
    Side,
    story,
)
from probrec.ops.backend import compiled
from probrec.ops.chunks import take
from probrec.ops.frozen import Count, Positive
from probrec.ops.regression import Residuals
from probrec.solvers.base import Problem, Solution, Solver
from probrec.solvers.loop import Loop

_RATE = 0.03
_MOST_REPEATS = 6.0
"""A row that is in each batch more often than this takes smaller steps, as they add up."""

_WORST_ERROR = 5.0
"""A training error of this many spreads of the values is divergence, even if it is finite."""


class SGD(Solver):
    """Finds the MAP of `GaussianMF` by Funk's stochastic gradient descent.

        e = r - prediction      b += rate (e - lambda b)
        p += rate (e q - lambda p)      q += rate (e p - lambda q), from the old p

    `lambda` is a row's penalty over its number of ratings. So the objective is the model's own,
    minus the log joint, and with `weighted=True` it is the same for all rows, as Funk has it.
    The global mean is solved for after each epoch.

    Args:
        epochs: passes over the entries.
        learning_rate: the first epoch's; by default set from the spread of the values.
        decay: lower the rate to zero over the epochs, without which SGD never settles.
        batch_size: entries whose steps are taken at once; by default up to 1,024.
    """

    epochs: Count = 60
    learning_rate: Positive | None = None
    decay: bool = True
    batch_size: Count | None = None

    needs = Conjugate
    lacking = "it is not a Gaussian model of the listed cells"

    @classmethod
    def refusal(cls, model: Recommender) -> str | None:
        return cls.lacking if isinstance(model, AllCells) else super().refusal(model)

    def solve(self, problem: Problem, loop: Loop) -> Solution:
        model, data, context = problem.model, problem.data, jax.device_put(problem.context)
        size = min(self.batch_size or int(np.clip(len(data) // 64, 1, 1024)), len(data))
        problem.require_memory(6, "Use a lower rank.", extra=32.0 * len(data))
        start = problem.initial()
        steps = {side: self._steps(problem, start, side, size) for side in SIDES}
        batches = _batches(problem, size)
        worst = float(context.user_weights.sum() * (_WORST_ERROR * context.spread) ** 2)

        def epoch(params: Params, done: int, count: int) -> tuple[Params, float]:
            order = np.random.default_rng([problem.seed, 1, done]).permutation(len(batches.user))
            pace = 1 - done / self.epochs if self.decay else 1.0
            params, squares, terms = compiled(_epoch)(
                model, context, params, batches, order, steps, pace
            )
            objective = sum(np.sum(np.asarray(term), dtype=float) for term in terms)
            return params, objective if squares <= worst else math.inf

        remedy = "Lower the learning rate, or leave it out to use the default."
        return Solution(
            *loop.run("SGD", epoch, start, self.epochs, params=lambda params: params, remedy=remedy)
        )

    def _steps(self, problem: Problem, params: Params, side: Side, size: int) -> "_Steps":
        """Each row's rates and penalties. A rate of its own does not move a row's optimum."""
        data, context = problem.data, problem.context
        index, weights = getattr(data, f"{side}_index"), context.weights(side)[:, None]
        unit = 1.0 if data.weight is None else float(data.weight.mean())
        load = weights * size / len(data)  # the row's weight in a batch
        if data.weight is not None:
            np.maximum.at(load[:, 0], index, data.weight)
        load = np.maximum(load, unit)

        reach = max(context.spread, np.abs(data.value - context.center).max() / 4)
        rates = np.array([self.learning_rate] * 2 if self.learning_rate else [_RATE / reach, _RATE])
        rates = (
            rates / (1 if self.learning_rate else unit) * np.minimum(1, _MOST_REPEATS * unit / load)
        )
        penalty = np.asarray(_penalties(problem.model, context, params, side))
        penalty = penalty / np.where(weights > 0, weights, 1)
        return _Steps(*jax.device_put([np.minimum(rates, 0.5 / (penalty * load)), penalty]))


class _Steps(NamedTuple):
    """Each (rows, 2): for a row's factors, and for its bias."""

    rate: jax.Array
    penalty: jax.Array  # for each unit of an entry's weight


def _batches(problem: Problem, size: int) -> Cells:
    """The entries, shuffled, in shape (batches, size). Padding has weight 0."""
    data = problem.data
    order = np.random.default_rng([problem.seed, 0]).permutation(len(data))
    weight = np.ones(len(data), np.float32) if data.weight is None else data.weight
    columns = data.user_index, data.item_index, data.value, weight
    padded = [np.pad(c[order], (0, -len(data) % size)).reshape(-1, size) for c in columns]
    return Cells(*map(jnp.asarray, padded[:2]), *(jnp.asarray(a, float) for a in padded[2:]))


@jax.jit(static_argnames="side")
def _penalties(model: Any, context: Context, params: Params, side: Side) -> jax.Array:
    """(rows, 2) the ridge penalties of the factors and the bias, from the rows' conditional."""
    given = model.conditional(params, context, side)
    if any(a is not None for a in (given.prior_mean, given.row_precision, given.column_precision)):
        raise ValueError("SGD needs centred priors and one noise scale. Use ALS.")
    weight = jnp.ones(len(given.rows)) if given.prior_weight is None else given.prior_weight
    ends = jnp.diag(given.prior_precision)[jnp.array([0, -1])]
    return weight[:, None] * ends / given.terms(0.0)[0]


def _epoch(
    model: Any,
    context: Context,
    params: Params,
    batches: Cells,
    order: jax.Array,
    steps: dict[Side, _Steps],
    pace: float,
) -> tuple[Params, jax.Array, Any]:
    """The parameters after one pass, their sum of squared errors, and the objective's terms."""
    rank = params["user_factors"].shape[1]

    def gather(tables: list[jax.Array], cells: Cells) -> tuple[list[jax.Array], jax.Array]:
        """The batch's user and item rows, each factors and then any bias; and its errors."""
        user, item = (take(table, index) for table, index in zip(tables, cells, strict=False))
        parts = jnp.where(is_factor, user * item, user + item)
        return [user, item], cells.value - params["global_mean"] - parts.sum(1)

    def descend(tables: list[jax.Array], number: jax.Array) -> tuple[list[jax.Array], None]:
        cells = jax.tree.map(lambda a: a[number], batches)
        rows, error = gather(tables, cells)
        moved = []
        for at, side in enumerate(SIDES):
            rate, penalty = (
                jnp.where(is_factor, *jnp.split(take(a, cells[at]), 2, axis=1)) for a in steps[side]
            )
            pull = error[:, None] * jnp.where(is_factor, rows[1 - at], 1) - penalty * rows[at]
            change = pace * rate * cells.weight[:, None] * pull
            moved.append(tables[at].at[cells[at]].add(change, mode="promise_in_bounds"))
        return moved, None

    def measure(cells: Cells) -> tuple[jax.Array, jax.Array]:
        error = gather(tables, cells)[1]
        return (cells.weight * error).sum(), (cells.weight * error**2).sum()

    given = [model.conditional(params, context, side) for side in SIDES]
    is_factor = jnp.arange(given[0].rows.shape[1]) < rank
    tables, _ = jax.lax.scan(descend, [conditional.rows for conditional in given], order)
    errors, squares = jax.lax.map(measure, batches)

    for side, table in zip(SIDES, tables, strict=True):  # A row with no entries is at its mode, 0.
        params = params | model.unstack(table * (context.weights(side) > 0)[:, None], side)
    precision = given[0].terms(0.0)[0]
    residuals = Residuals(precision * errors, precision * squares)
    solved = params | model.update_rest(params, context, "user", residuals, None)
    # That moved every prediction by the same amount.
    first = batches.user[0, 0], batches.item[0, 0]
    shift = model.score(solved, *first) - model.score(params, *first)
    squares += shift * (shift * batches.weight.sum(1) - 2 * errors)
    prior = story.log_prior(model, context, solved)
    return solved, squares.sum(), (precision * squares / 2, -given[0].constant, -prior)
