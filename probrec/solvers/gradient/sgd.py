"""Stochastic gradient descent that touches only the rows of each batch."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from probrec.core import (
    SIDES,
    Cells,
    Conjugate,
    Context,
    Generative,
    Params,
    Recommender,
    Side,
    numpyro_model,
)
from probrec.ops.backend import compiled, jit, on_cpu, once
from probrec.ops.chunks import take
from probrec.ops.executors import in_threads
from probrec.ops.regression import Residuals
from probrec.ops.settings import Count, Positive
from probrec.solvers.blocks.sweeps import ridge_penalties
from probrec.solvers.loop import Loop
from probrec.solvers.solver import Problem, Solution, Solver, add_up

_RATE = 0.03
"""The first epoch's learning rate for values of unit spread. It is higher than the usual constant
rates, since it decays."""

_LARGEST_BATCH, _FEWEST_BATCHES = 1024, 64
"""A default batch stays in the cache, and is a small enough share of an epoch to be stochastic."""

_LONGEST_RUN, _RUNS_PER_USER, _RUNS_PER_BATCH = 8, 8, 32
"""A run of one user's entries saves memory traffic. It is kept short enough that a typical user has
this many runs, and a batch this many, so that the order of the steps is still nearly random."""

_MOST_REPEATS = 8.0
"""A row that is in each batch more often than this takes smaller steps, as they add up."""

_MANY_ENTRIES = 2**18
"""From here on two threads step through disjoint rows (Gemulla et al., 2011). It is always two, so
that the result does not depend on the number of cores."""

_WORST_ERROR = 5.0
"""A training error of this many spreads of the values is divergence, even if it is finite."""


class _Rows(NamedTuple):
    """One side's parameters."""

    factors: jax.Array  # (rows, rank)
    bias: jax.Array | None  # (rows,)


class SGD(Solver):
    """Finds the MAP of `GaussianMF` by Funk's stochastic gradient descent.

        e = r - prediction      b += rate (e - lambda b)
        p += rate (e q - lambda p)      q += rate (e p - lambda q), from the old p

    `lambda` is a row's penalty over its number of ratings. So the objective is the model's own,
    minus the log joint, and with `weighted=True` it is the same for all rows, as Funk has it.
    The global mean is solved for after each epoch. The history counts each entry's error as it
    was met during the epoch. It fits only a model that declares `has_ridge_loss`.

    Args:
        epochs: passes over the entries.
        learning_rate: the first epoch's; by default set from the spread of the values.
        decay: lower the rate to zero over the epochs, without which SGD never converges.
        batch_size: entries whose steps are taken at once; by default up to 1,024.
    """

    epochs: Count = 60
    learning_rate: Positive | None = None
    decay: bool = True
    batch_size: Count | None = None

    needs = Conjugate
    lacking = "its loss is not squared error with a ridge penalty, as that of GaussianMF is"

    @classmethod
    def refusal(cls, model: Recommender) -> str | None:
        if not (isinstance(model, Generative) and model.has_ridge_loss):
            return cls.lacking
        return super().refusal(model)

    def solve(self, problem: Problem, loop: Loop) -> Solution:
        model, data, context = problem.model, problem.data, jax.device_put(problem.context)
        default_size = int(np.clip(len(data) // _FEWEST_BATCHES, 1, _LARGEST_BATCH))
        size = min(self.batch_size or default_size, len(data))
        problem.require_memory(6, "Use a lower rank.", extra=32.0 * len(data))  # to shuffle
        start = problem.initial()
        threads = 2 if on_cpu() and len(data) >= _MANY_ENTRIES else 1
        batches = _batches(problem, size, threads)
        runs = {"user": batches.item.shape[-1], "item": 1}
        steps = {s: self._steps(problem, start, s, threads * size, runs[s]) for s in SIDES}
        worst = float(context.user_weights.sum() * (_WORST_ERROR * context.spread) ** 2)

        def epoch(params: Params, done: int, count: int) -> tuple[Params, float]:
            random = np.random.default_rng([problem.seed, 1, done])
            order = random.permutation(batches.user.shape[1])
            rate_share = 1 - done / self.epochs if self.decay else 1.0
            rows, mean = _rows(model, context, params)
            sums = np.zeros(2)  # of the errors, and of their squares
            for strata in np.arange(threads**2).reshape(threads, threads):
                given = rows, mean, batches, order, steps, rate_share
                descend = partial(compiled(_descend, level=3), *given)
                passes, of_strata = zip(*in_threads(descend, strata.tolist()), strict=True)
                rows, sums = _merge(rows, list(passes)), sums + np.sum(of_strata, 0)
            params, terms = compiled(_finish)(model, context, params, rows, sums)
            return params, add_up(terms) if sums[1] <= worst else math.inf

        remedy = "Lower the learning rate, or leave it out to use the default."
        return Solution(
            *loop.run("SGD", epoch, start, self.epochs, params=lambda params: params, remedy=remedy)
        )

    def _steps(
        self, problem: Problem, params: Params, side: Side, size: int, run: int
    ) -> jax.Array:
        """(rows, 4) each row's rate, and that times its lambda, for its factors and for its bias.

        A rate of its own does not move a row's optimum.
        """
        data, context = problem.data, problem.context
        index, weights = getattr(data, f"{side}_index"), context.weights(side)[:, None]
        unit = 1.0 if data.weight is None else float(data.weight.mean())
        load = weights * size / len(data)  # the row's weight in a batch
        if data.weight is not None:
            np.maximum.at(load[:, 0], index, data.weight)
        load = np.maximum(load, run * unit)

        if self.learning_rate:
            rates = np.full(2, self.learning_rate)
        else:
            # The loss's curvature in a factor grows with the values' spread. A value beyond four
            # spreads is an outlier, and then it sets the curvature.
            spread = max(context.spread, np.abs(data.value - context.center).max() / 4)
            rates = np.array([_RATE / spread, _RATE]) / unit
        rates = rates * np.minimum(1, _MOST_REPEATS * unit / load)
        penalty = ridge_penalties(problem, params, side) / np.where(weights > 0, weights, 1)
        # One batch's penalty may at most halve a row, or it could overshoot zero.
        rates = np.minimum(rates, 0.5 / (penalty * load))
        return jnp.asarray(np.dstack([rates, rates * penalty]).reshape(-1, 4), float)


def _batches(problem: Problem, size: int, threads: int) -> Cells:
    """Shuffled entries, (strata, batches, runs, width), of which `user` lacks the last axis.

    A run is a few entries of one user, whose row is then read and written once for all of them.
    The `threads` strata of a round share no user and no item. Padding has weight 0.
    """
    data, random = problem.data, np.random.default_rng([problem.seed, 0])
    stratum = (data.item_index - data.user_index) % threads * threads + data.user_index % threads
    owner = stratum.astype(np.int64) * data.n_users + data.user_index
    counts = np.bincount(owner, minlength=threads**2 * data.n_users).reshape(threads**2, -1)
    per_user = len(data) // int(np.count_nonzero(counts))
    width = max(min(per_user // _RUNS_PER_USER, size // _RUNS_PER_BATCH, _LONGEST_RUN), 1)
    runs, runs_per_batch = -(-counts // width), size // width
    shape = threads**2, math.ceil(runs.sum(1).max() / runs_per_batch), runs_per_batch, width

    order = np.argsort(owner + random.random(len(data)) / 2)  # by owner, and at random within one
    stratum_start = math.prod(shape[1:]) * np.arange(threads**2)[:, None]
    owner_start = stratum_start + (runs.cumsum(1) - runs) * width
    shift = owner_start.ravel() - (counts.cumsum() - counts.ravel())
    place = np.arange(len(data)) + np.repeat(shift, counts.ravel())
    shuffle = random.permutation(shape[1] * shape[2])

    def laid_out(column: np.ndarray) -> np.ndarray:
        flat = np.zeros(shape, column.dtype).ravel()
        flat[place] = column[order]
        return flat.reshape(threads**2, -1, width)[:, shuffle].reshape(shape)

    weight = np.ones(len(data), np.float32) if data.weight is None else data.weight
    user, item, value, weight = map(
        laid_out, (data.user_index, data.item_index, data.value, weight)
    )
    return Cells(
        *map(jnp.asarray, (user[..., 0], item)), *(jnp.asarray(a, float) for a in (value, weight))
    )


@jit
def _rows(model: Any, context: Context, params: Params) -> tuple[dict[Side, _Rows], jax.Array]:
    """Both sides' rows, and the global mean."""
    factors = model.factors(params)
    rank, rows = factors.user_factors.shape[1], {}
    for side in SIDES:  # A conditional's row is the factors and then, if there is one, the bias.
        stacked = model.conditional(params, context, side).rows
        rows[side] = _Rows(stacked[:, :rank], stacked[:, rank] if stacked.shape[1] > rank else None)
    return rows, factors.mean


def _descend(
    rows: dict[Side, _Rows],
    mean: jax.Array,
    batches: Cells,
    order: jax.Array,
    steps: dict[Side, jax.Array],
    rate_share: float,
    stratum: int,
) -> tuple[dict[Side, _Rows], jax.Array]:
    """The rows after a pass over one stratum, and (2,) the sums of its errors and their squares."""

    def descend(rows: dict[Side, _Rows], number: jax.Array) -> tuple[dict[Side, _Rows], jax.Array]:
        # The barriers keep XLA from fusing gathers and scatters with the sums, element by element.
        cells = jax.tree.map(lambda a: a[stratum, number], batches)
        index = once({side: getattr(cells, side) for side in SIDES})
        gathered = {
            s: jax.tree.map(partial(take, index=index[s]), (rows[s], steps[s])) for s in SIDES
        }
        own = once(gathered)
        (users, user_bias), (items, item_bias) = own["user"][0], own["item"][0]
        error = cells.value - mean - jnp.einsum("rwk,rk->rw", items, users)
        error -= 0 if user_bias is None else user_bias[:, None] + item_bias
        weighted_error, weight = once((cells.weight * error, cells.weight))
        changes = {}
        for side, ((factors, bias), own_steps) in own.items():
            rate, decay, bias_rate, bias_decay = jnp.moveaxis(rate_share * own_steps, -1, 0)
            if side == "user":  # One step sums a whole run.
                errors, weights = weighted_error.sum(1), weight.sum(1)
                step = rate[:, None] * jnp.einsum("rwk,rw->rk", items, weighted_error)
            else:
                errors, weights = weighted_error, weight
                step = (rate * weighted_error)[..., None] * users[:, None]
            changes[side] = _Rows(
                step - (decay * weights)[..., None] * factors,
                None if bias is None else bias_rate * errors - bias_decay * weights * bias,
            )
        changes = once(changes)
        rows = {s: jax.tree.map(partial(_add_at, index[s]), rows[s], changes[s]) for s in SIDES}
        return rows, jnp.stack([weighted_error.sum(), (weighted_error * error).sum()])

    rows, sums = jax.lax.scan(descend, rows, order)
    return rows, sums.sum(0)


def _add_at(index: jax.Array, table: jax.Array, change: jax.Array) -> jax.Array:
    return table.at[index].add(change, mode="promise_in_bounds", wrap_negative_indices=False)


@jit
def _merge(rows: dict[Side, _Rows], passes: list[dict[Side, _Rows]]) -> dict[Side, _Rows]:
    """`rows` after passes that each moved a different set of them."""
    return jax.tree.map(lambda old, first, *rest: first + sum(a - old for a in rest), rows, *passes)


def _finish(
    model: Any, context: Context, params: Params, rows: dict[Side, _Rows], sums: jax.Array
) -> tuple[Params, tuple[jax.Array, ...]]:
    """The parameters with the new rows and the global mean solved for; the objective's terms."""
    for side in SIDES:  # A row with no entries is never visited, so it is put at its mode, 0.
        stacked = jnp.column_stack(jax.tree.leaves(rows[side]))
        params = params | model.unstack(stacked * (context.weights(side) > 0)[:, None], side)
    given = model.conditional(params, context, "user")
    totals = jnp.append(sums, context.user_weights.sum()) * given.terms(context.center)[0]
    residuals = Residuals(*totals[:, None])
    params |= model.update_rest(params, context, "item", residuals, None)
    prior = numpyro_model.log_prior(model, context, params)
    return params, (residuals.squares / 2, -given.constant, -prior)
