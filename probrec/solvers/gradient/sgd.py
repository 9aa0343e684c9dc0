"""Stochastic gradient descent that touches only the rows of each batch."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from probrec.core import (
    SIDES,
    AllCells,
    Cells,
    Conjugate,
    Context,
    Factors,
    Params,
    Recommender,
    Side,
    dot,
    numpyro_model,
    opposite,
    side_of,
    visits_entries,
)
from probrec.ops.backend import compiled, jit, on_cpu
from probrec.ops.chunks import take
from probrec.ops.executors import in_threads
from probrec.ops.regression import Residuals
from probrec.ops.settings import Count, Positive
from probrec.solvers.loop import Loop
from probrec.solvers.solver import Problem, Solution, Solver

_UNCHECKED: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
_RATE = 0.03
_MOST_REPEATS = 8.0
"""A row that is in each batch more often than this takes smaller steps, as they add up."""

_MANY_ENTRIES = 2**18
"""From here on two threads step through disjoint rows (Gemulla et al., 2011). It is always two, so
that the result does not depend on the number of cores."""

_PROBES = 4096
"""Entries at which a model is compared with the one that the steps are for."""

_WORST_ERROR = 5.0
"""A training error of this many spreads of the values is divergence, even if it is finite."""


class SGD(Solver):
    """Finds the MAP of `GaussianMF` by Funk's stochastic gradient descent.

        e = r - prediction      b += rate (e - lambda b)
        p += rate (e q - lambda p)      q += rate (e p - lambda q), from the old p

    `lambda` is a row's penalty over its number of ratings. So the objective is the model's own,
    minus the log joint, and with `weighted=True` it is the same for all rows, as Funk has it.
    The global mean is solved for after each epoch. The history counts each entry's error as it
    was met during the epoch. Any model for which these are not the right steps is refused.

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
    lacking = "it is not a Gaussian model of the observed cells"

    @classmethod
    def refusal(cls, model: Recommender) -> str | None:
        if model.has(AllCells) or visits_entries(model):
            return cls.lacking
        return super().refusal(model)

    def solve(self, problem: Problem, loop: Loop) -> Solution:
        model, data, context = problem.model, problem.data, jax.device_put(problem.context)
        size = min(self.batch_size or int(np.clip(len(data) // 64, 1, 1024)), len(data))
        problem.require_memory(6, "Use a lower rank.", extra=32.0 * len(data))
        start = problem.initial()
        _require_plain(problem, start)
        ways = 2 if on_cpu() and len(data) >= _MANY_ENTRIES else 1
        batches = _batches(problem, size, ways)
        runs = {"user": batches.item.shape[-1], "item": 1}
        steps = {side: self._steps(problem, start, side, ways * size, runs[side]) for side in SIDES}
        worst = float(context.user_weights.sum() * (_WORST_ERROR * context.spread) ** 2)

        def epoch(params: Params, done: int, count: int) -> tuple[Params, float]:
            order = np.random.default_rng([problem.seed, 1, done]).permutation(
                batches.user.shape[1]
            )
            pace, sums = 1 - done / self.epochs if self.decay else 1.0, np.zeros(2)
            for strata in np.arange(ways**2).reshape(ways, ways):
                descend = partial(compiled(_descend, level=3), params, batches, order, steps, pace)
                passes, parts = zip(*in_threads(descend, strata.tolist()), strict=True)
                params, sums = _merge(params, list(passes)), sums + np.sum(parts, 0)
            params, terms = compiled(_finish)(model, context, params, sums)
            objective = sum(np.sum(np.asarray(term), dtype=float) for term in terms)
            return params, objective if sums[1] <= worst else math.inf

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

        reach = max(context.spread, np.abs(data.value - context.center).max() / 4)
        rates = np.array([self.learning_rate] * 2 if self.learning_rate else [_RATE / reach, _RATE])
        rates = (
            rates / (1 if self.learning_rate else unit) * np.minimum(1, _MOST_REPEATS * unit / load)
        )
        penalty = np.asarray(_penalties(problem.model, context, params, side))
        penalty = penalty / np.where(weights > 0, weights, 1)
        rates = np.minimum(rates, 0.5 / (penalty * load))
        return jnp.asarray(np.dstack([rates, rates * penalty]).reshape(-1, 4), float)


def _batches(problem: Problem, size: int, ways: int) -> Cells:
    """Shuffled entries, (strata, batches, runs, width), of which `user` lacks the last axis.

    A run is a few entries of one user, whose row is then read and written once for all of them.
    The `ways` strata of a round share no user and no item. Padding has weight 0.
    """
    data, random = problem.data, np.random.default_rng([problem.seed, 0])
    stratum = (data.item_index - data.user_index) % ways * ways + data.user_index % ways
    owner = stratum.astype(np.int64) * data.n_users + data.user_index
    counts = np.bincount(owner, minlength=ways**2 * data.n_users).reshape(ways**2, -1)
    width = max(min(len(data) // int(np.count_nonzero(counts)) // 8, size // 32, 8), 1)
    runs = -(-counts // width)
    shape = ways**2, -(-int(runs.sum(1).max()) // (size // width)), size // width, width

    order = np.argsort(owner + random.random(len(data)) / 2)
    first = (runs.cumsum(1) - runs) * width + math.prod(shape[1:]) * np.arange(ways**2)[:, None]
    shift = first.ravel() - (counts.cumsum() - counts.ravel())
    place = np.arange(len(data)) + np.repeat(shift, counts.ravel())
    shuffle = random.permutation(shape[1] * shape[2])

    def laid_out(column: np.ndarray) -> np.ndarray:
        flat = np.zeros(shape, column.dtype).ravel()
        flat[place] = column[order]
        return flat.reshape(ways**2, -1, width)[:, shuffle].reshape(shape)

    weight = np.ones(len(data), np.float32) if data.weight is None else data.weight
    user, item, value, weight = map(
        laid_out, (data.user_index, data.item_index, data.value, weight)
    )
    return Cells(
        *map(jnp.asarray, (user[..., 0], item)), *(jnp.asarray(a, float) for a in (value, weight))
    )


@partial(jit, static_argnames="side")
def _penalties(model: Any, context: Context, params: Params, side: Side) -> jax.Array:
    """(rows, 2) the ridge penalties of the factors and the bias, from the rows' conditional."""
    given = model.conditional(params, context, side)
    weight = jnp.ones(len(given.rows)) if given.prior_weight is None else given.prior_weight
    ends = jnp.diag(given.prior_precision)[jnp.array([0, -1])]
    return weight[:, None] * ends * params["noise_scale"] ** 2


def _require_plain(problem: Problem, start: Params) -> None:
    """Refuse a model that `_descend` would not fit, judged by what it computes at random rows."""
    model, data, context = problem.model, problem.data, problem.context
    rows = {name for name in start if side_of(name)}
    factors, biases = ({f"{side}_{part}" for side in SIDES} for part in ("factors", "bias"))
    plain = (
        rows in (factors, factors | biases)
        and numpyro_model.sampled(model, context).keys() == rows | {"global_mean"}
        and all(name in start and not start[name].shape for name in ("global_mean", "noise_scale"))
    )
    if plain:
        random = np.random.default_rng(0)
        units = {name: context.spread ** (0.5 if name in factors else 1) for name in sorted(rows)}
        offsets = {n: random.standard_normal(start[n].shape, np.float32) * units[n] for n in units}
        some = [data.value.argmin(), data.value.argmax(), *random.integers(len(data), size=_PROBES)]
        cells = Cells(data.user_index[some], data.item_index[some], data.value[some], 1.0)
        rounding = 1e-3 + 16 * np.finfo(np.float32).eps * np.abs(cells.value).max() / context.spread
        pairs = compiled(_own_and_assumed, level=0)(model, context, start | offsets, cells)
        plain = all(
            np.allclose(own, assumed, rounding, rounding * np.abs(assumed).mean())
            for own, assumed in jax.device_get(pairs)
            if assumed.size
        )
    if not plain:
        raise ValueError(
            f"SGD cannot fit {type(model).__name__}: its steps are for a mean, biases and factors "
            "with centred normal priors and one fixed noise scale, as in GaussianMF. Use ALS."
        )


def _own_and_assumed(model: Any, context: Context, params: Params, cells: Cells) -> list[Any]:
    """Pairs of arrays: what the model and the conditionals say, and what the steps assume."""
    noise = params["noise_scale"]
    error = cells.value - Factors.of(params).affinity(cells.user, cells.item)
    pairs: list[Any] = [
        (model.log_prob(params, cells), jax.scipy.stats.norm.logpdf(error, 0, noise))
    ]
    slopes = jax.grad(lambda params: numpyro_model.log_prior(model, context, params))(params)
    for side in SIDES:
        given = model.conditional(params, context, side)
        row, column = getattr(cells, side), getattr(cells, opposite(side))
        precision, target = given.terms(cells.value)
        target -= 0 if given.offset is None else given.offset[column]
        for scale, index in ((given.row_precision, row), (given.column_precision, column)):
            precision *= 1 if scale is None else scale[index]
        pairs.append((precision, noise**-2))
        pairs.append((target - dot(given.rows[row], given.columns[column]), error))
        pairs.append((given.background, False))
        pairs.append((0 if given.prior_mean is None else given.prior_mean, 0.0))
        penalties = _penalties(model, context, params, side) / noise**2
        for name, penalty in zip((f"{side}_factors", f"{side}_bias"), penalties.T, strict=True):
            if name in params:
                pairs.append((slopes[name].T, -penalty * params[name].T))
    return pairs


def _descend(
    params: Params,
    batches: Cells,
    order: jax.Array,
    steps: dict[Side, jax.Array],
    pace: float,
    stratum: int,
) -> tuple[Params, jax.Array]:
    """The rows after a pass over one stratum, and (2,) the sums of its errors and their squares."""
    biases = "user_bias" in params

    def descend(rows: Params, number: jax.Array) -> tuple[Params, Any]:
        # The barriers keep XLA from fusing gathers and scatters with the sums, element by element.
        cells = jax.tree.map(lambda a: a[stratum, number], batches)
        index: dict[Any, Any] = jax.lax.optimization_barrier(
            {"user": cells.user, "item": cells.item}
        )
        own, own_steps = jax.lax.optimization_barrier(
            (
                {name: take(table, index[side_of(name)]) for name, table in rows.items()},
                {side: take(steps[side], index[side]) for side in SIDES},
            )
        )
        users, items = own["user_factors"], own["item_factors"]
        error = cells.value - params["global_mean"] - jnp.einsum("rwk,rk->rw", items, users)
        error -= own["user_bias"][:, None] + own["item_bias"] if biases else 0
        push, weight = jax.lax.optimization_barrier((cells.weight * error, cells.weight))
        changes = {}
        for side in SIDES:
            rate, decay, bias_rate, bias_decay = jnp.moveaxis(pace * own_steps[side], -1, 0)
            if side == "user":
                total, mass = push.sum(1), weight.sum(1)
                pull = rate[:, None] * jnp.einsum("rwk,rw->rk", items, push)
            else:
                total, mass, pull = push, weight, (rate * push)[..., None] * users[:, None]
            changes[f"{side}_factors"] = pull - (decay * mass)[..., None] * own[f"{side}_factors"]
            if biases:
                changes[f"{side}_bias"] = (
                    bias_rate * total - bias_decay * mass * own[f"{side}_bias"]
                )
        rows = {
            name: rows[name].at[index[side_of(name)]].add(change, **_UNCHECKED)
            for name, change in jax.lax.optimization_barrier(changes).items()
        }
        return rows, jnp.stack([push.sum(), (push * error).sum()])

    rows, sums = jax.lax.scan(descend, {n: a for n, a in params.items() if side_of(n)}, order)
    return rows, sums.sum(0)


@jit
def _merge(params: Params, passes: list[Params]) -> Params:
    """`params` after passes that each moved other rows."""
    first, *others = passes
    return params | {n: a + sum(rows[n] - params[n] for rows in others) for n, a in first.items()}


def _finish(model: Any, context: Context, params: Params, sums: Any) -> tuple[Params, Any]:
    """The parameters with the global mean solved for, and the objective's terms."""
    # A row with no entries is never visited, so it is put at its mode, 0.
    params = params | {
        n: (a.T * (context.weights(s) > 0)).T for n, a in params.items() if (s := side_of(n))
    }
    residuals = Residuals(
        *jnp.append(sums, context.user_weights.sum())[:, None] / params["noise_scale"] ** 2
    )
    params |= model.update_rest(params, context, "item", residuals, None)
    constant = model.conditional(params, context, "user").constant
    prior = numpyro_model.log_prior(model, context, params)
    return params, (residuals.squares / 2, -constant, -prior)
