"""Geweke's (2004) joint-distribution test: does a Gibbs sweep keep the model's posterior?

Parameters from the prior, with values simulated from them, are a draw from the posterior of those
values. So simulating and sweeping, any number of times, must leave every distribution as it was.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from probrec.core import SIDES, Cells, Context, Generative, Params, Side, numpyro_model, opposite
from probrec.data import Interactions
from probrec.ops import chunks, executors, sampling
from probrec.ops.backend import compiled
from probrec.ops.sampling import Key
from probrec.solvers.blocks.gibbs import Gibbs
from probrec.solvers.blocks.sweeps import Keys, State, Sweeper, row_dimension
from probrec.solvers.solver import Problem

_ROWS = 5
"""The users, and the items, that the test uses. With few, the prior matters as much as the data."""

_REPLICATES, _BATCHES = 1000, 2
"""Two threads each run a batch. The test then sees a shift of about 0.1 standard deviations."""

_ROUNDS = 8
"""Rounds of simulating and sweeping, over which a sampler's small error adds up."""


def _corner(data: Interactions) -> Interactions:
    """The entries of a few busy users and items, with one more of each that has none."""
    user = np.argsort(-data.user_counts, kind="stable")
    mine = np.isin(data.user_index, user[:_ROWS])
    item = np.argsort(-np.bincount(data.item_index[mine], minlength=data.n_items), kind="stable")
    inside = np.flatnonzero(mine & np.isin(data.item_index, item[:_ROWS]))[: 2 * _ROWS**2]
    corner = data.take(inside).reindex(data.users[user[: _ROWS + 1]], data.items[item[: _ROWS + 1]])
    return dataclasses.replace(corner, weight=None)


def _numbered_layout(problem: Problem, cells: Cells, side: Side) -> chunks.Layout:
    """The entries' positions, laid out by one side's rows as one shard."""
    row, column = getattr(cells, side), getattr(cells, opposite(side))
    lengths = problem.context.counts(side).astype(np.int64)
    plan = chunks.plan(lengths, chunks.Blocks.of(row_dimension(problem)), shards=1)
    numbers = np.arange(len(row), dtype=np.int32)
    n_columns = len(problem.context.counts(opposite(side)))
    return chunks.lay_out(plan, row, column, numbers, None, n_columns, executors.Inline())


def _summaries(model: Generative, context: Context, params: Params, cells: Cells) -> Params:
    """The statistics to compare: each site's first, last and mean absolute value, and the fit."""
    sites = {
        name: jnp.stack([a.ravel()[0], a.ravel()[-1], jnp.abs(a).mean()])
        for name, a in params.items()
        if a.size
    }
    cell = cells.apply(model.cell, params)
    return sites | {
        "the log likelihood": cell.log_prob(cells.value).sum()[None],
        "the log prior": numpyro_model.log_prior(model, context, params)[None],
        "the predictions": cells.apply(model.score, params)[jnp.array([0, -1])],
    }


def _replicates(
    model: Any, context: Context, cells: Cells, layouts: dict[Side, chunks.Layout], key: Key
) -> Params:
    """Each summary, (replicates, 2, ...), at the prior's draw and after the rounds."""
    overrelaxation = Gibbs().overrelaxation_for(model)

    def one_round(params: Params, key: Key) -> tuple[Params, tuple[Params, Params]]:
        *keys, for_values, for_entries = jax.random.split(key, 2 * len(layouts) + 2)
        value = cells.apply(model.cell, params).expand(cells.user.shape).sample(for_values)
        simulated = cells._replace(value=value)
        sweeper = Sweeper.inline(model, context, simulated, layouts, overrelaxation=overrelaxation)
        swept = sweeper.sweep(State(params), Keys.of([*keys, for_entries])).params
        before, after = (_summaries(model, context, each, simulated) for each in (params, swept))
        return swept, (before, after)

    def replicate(key: Key) -> Params:
        keys = jax.random.split(key, _ROUNDS + 1)
        start = numpyro_model.complete(model, context, {}, keys[0])
        summaries: tuple[Params, Params] = jax.lax.scan(one_round, start, keys[1:])[1]
        before, after = summaries
        return {name: jnp.stack([before[name][0], after[name][-1]]) for name in before}

    return jax.lax.map(replicate, jax.random.split(key, _REPLICATES))


def departures(model: Generative, data: Interactions) -> dict[str, float]:
    """For each site and statistic, how far sweeping moved its distribution, in standard errors.

    The test is on ranks, for their mean and for their spread, paired by replicate.
    """
    data = _corner(data)
    with jax.enable_x64():  # Priors have heavy tails.
        context, cells = Context.of(data, model.extras(data)), Cells.of(data, model.lookups(data))
        problem = Problem(model, data, context)
        layouts = {side: _numbered_layout(problem, cells, side) for side in SIDES}
        run = functools.partial(compiled(_replicates), model, context, cells, layouts)
        batches = executors.in_threads(run, [sampling.random_key(n) for n in range(_BATCHES)])
        found = jax.device_get(executors.join(batches))

    def departure(pairs: np.ndarray) -> float:
        if np.isnan(pairs).any():
            return np.inf
        # Ranks are taken in single precision, so that values which differ by rounding tie.
        pooled = pairs.astype(np.float32).reshape(-1, pairs.shape[2])
        ranks = scipy.stats.rankdata(pooled, axis=0)
        centred = (ranks - ranks.mean(0)).reshape(pairs.shape)
        statistics = np.dstack([centred, np.abs(centred)])
        change = statistics[:, 1] - statistics[:, 0]
        standard_error = (change.std(0) + 1e-9) / np.sqrt(len(change))  # A fixed site has none.
        return np.abs(change.mean(0) / standard_error).max()

    return {name: float(departure(pairs)) for name, pairs in found.items()}
