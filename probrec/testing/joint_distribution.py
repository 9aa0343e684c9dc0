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

from probrec.core import SIDES, Cells, Context, Params, numpyro_model, visits_entries
from probrec.data import Interactions
from probrec.ops import executors, sampling
from probrec.ops.backend import compiled
from probrec.ops.regression import Working
from probrec.solvers.blocks.gibbs import Gibbs
from probrec.solvers.blocks.inline import Inline

_ROWS = 5
_REPLICATES, _BATCHES, _ROUNDS = 1000, 2, 8


def _corner(data: Interactions) -> Interactions:
    """The entries of a few busy users and items, with one more of each that has none."""
    user = np.argsort(-data.user_counts, kind="stable")
    mine = np.isin(data.user_index, user[:_ROWS])
    item = np.argsort(-np.bincount(data.item_index[mine], minlength=data.n_items), kind="stable")
    inside = np.flatnonzero(mine & np.isin(data.item_index, item[:_ROWS]))[: 2 * _ROWS**2]
    corner = data.take(inside).reindex(data.users[user[: _ROWS + 1]], data.items[item[: _ROWS + 1]])
    return dataclasses.replace(corner, weight=None)


def _summaries(model: Any, context: Context, params: Params, cells: Cells) -> Params:
    """Each site's two ends and its size, and how well the parameters fit the values."""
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


def _replicates(model: Any, context: Context, cells: Cells, layouts: Any, key: Any) -> Params:
    """Each summary, (replicates, 2, ...), at the prior's draw and after the rounds."""
    leaning = Gibbs().leaning(model)

    def one_round(params: Params, key: Any) -> tuple[Params, Any]:
        keys = jax.random.split(key, 6)
        value = cells.apply(model.cell, params).expand(cells.user.shape).sample(keys[4])
        simulated, working = cells._replace(value=value), Working(value, cells.weight)
        before = _summaries(model, context, params, simulated)
        if visits_entries(model):
            given: tuple[Any, ...] = params, context, simulated, keys[5], None, leaning
            params, working, _ = model.update_entries(*given)
        for side, pair in zip(SIDES, (keys[:2], keys[2:4]), strict=True):
            given = model, context, params, working, side, pair, leaning
            rows, rest = layouts[side].half_step(*given)
            params = params | rows | rest
        return params, (before, _summaries(model, context, params, simulated))

    def replicate(key: Any) -> Params:
        keys = jax.random.split(key, _ROUNDS + 1)
        start = numpyro_model.complete(model, context, {}, keys[0])
        _, (before, after) = jax.lax.scan(one_round, start, keys[1:])
        return {name: jnp.stack([before[name][0], after[name][-1]]) for name in before}

    return jax.lax.map(replicate, jax.random.split(key, _REPLICATES))


def departures(model: Any, data: Interactions) -> dict[str, float]:
    """For each site and statistic, how far sweeping moved its distribution, in standard errors.

    The test is on ranks, for their mean and for their spread, paired by replicate.
    """
    data = _corner(data)
    with jax.enable_x64():  # Priors have heavy tails.
        context, cells = Context.of(data, model.extras(data)), Cells.of(data, model.lookups(data))
        layouts = {side: Inline.of(model, context, cells, side) for side in SIDES}
        run = functools.partial(compiled(_replicates), model, context, cells, layouts)
        batches = executors.in_threads(run, [sampling.random_key(n) for n in range(_BATCHES)])
        found = jax.device_get(executors.join(batches))

    def departure(pairs: np.ndarray) -> float:
        if np.isnan(pairs).any():
            return np.inf
        ranks = scipy.stats.rankdata(pairs.astype(np.float32).reshape(-1, pairs.shape[2]), axis=0)
        ranks = (ranks - ranks.mean(0)).reshape(pairs.shape)
        change = np.diff(np.dstack([ranks, np.abs(ranks)]), axis=1)[:, 0]
        return np.abs(change.mean(0) / (change.std(0) + 1e-9)).max() * len(change) ** 0.5

    return {name: float(departure(pairs)) for name, pairs in found.items()}
