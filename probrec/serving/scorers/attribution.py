"""A factor model's score of one cell, split into its addends and among the user's entries."""

from collections import OrderedDict
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from probrec.core import Cells, Factors, Params, visits_entries
from probrec.ops import regression
from probrec.ops.backend import jit
from probrec.serving.draws import selected
from probrec.serving.query import Query
from probrec.serving.refitting import Batch, items_gram
from probrec.solvers.row_updates import columns_of


def addends(query: Query, item: int) -> tuple[dict[str, float], float]:
    """For the query's one user: the mean, the biases and the terms by name; and the latent part."""
    sites, cell = _gathered(query, item)
    plain, terms = _addends(query.draws.model, sites, cell.columns)
    *plain, latent = np.asarray(plain, float).mean(0)
    named = dict(zip(("mean", "user bias", "item bias"), plain, strict=True))
    return named | {name: np.asarray(a, float).mean() for name, a in terms.items()}, latent


def by_entry(query: Query, item: int) -> np.ndarray:
    """(entries,) what each entry of the query's one user adds to the latent part of a cell.

    The mean of a row's conditional is linear in its targets (Hu, Koren and Volinsky, 2008). With
    precision A, it is inv(A) times a sum of one vector for each entry. The latent part is the
    row's product with a vector d, so an entry adds its own vector's product with inv(A) d.
    """
    draws, (_, entries) = query.draws, query.entries.index.select(query.slot)
    cells, size = Cells.of(draws.data, draws.lookups, entries), len(entries)
    batch = Batch.of(draws, cells, "user", query.slot, np.array([0, size]), np.arange(size))
    arrays = draws.sites, items_gram(draws.trained), _gathered(query, item)[0]
    amounts = np.empty((draws.n_draws, size))
    for some in batch.draw_ranges(draws.n_draws):
        sites, *others = jax.tree.map(lambda a, some=some: a[some], arrays)
        found = _systems(draws.model, batch._replace(rows={}), selected(sites, batch.rows), *others)
        precision, vectors, direction = (np.asarray(a, float) for a in found)
        solved = np.linalg.solve(precision, direction[..., None])
        amounts[some] = (vectors[:, :size] @ solved)[..., 0]
    return amounts.mean(0)


def _gathered(query: Query, item: int) -> tuple[Params, Cells]:
    return query.draws.gathered(query.cells(np.zeros(1, int), np.array([item], np.int32)))


def _latent(parts: Factors) -> jax.Array:
    return (parts.user_factors[0] * parts.item_factors[0]).sum()


@jit
def _addends(model: Any, sites: Params, columns: Params) -> tuple[jax.Array, Params]:
    """Of one cell: (draws, 4) the mean, the biases and the latent part; and the terms by name."""

    def one(params: Params) -> tuple[jax.Array, Params]:
        parts = model.factors(params)
        plain = jnp.array([parts.mean, parts.user_bias[0], parts.item_bias[0], _latent(parts)])
        return plain, OrderedDict(model.addends(params, columns) if columns else {})

    return jax.lax.map(one, sites)


@jit
def _systems(
    model: Any, batch: Batch, sites: Params, grams: jax.Array | None, of_cell: Params
) -> tuple[jax.Array, ...]:
    """For each draw: A, the entries' vectors, and d."""

    def one(params: Params, gram: jax.Array | None, of_cell: Params) -> tuple[jax.Array, ...]:
        conditional, working = model.conditional(params, batch.context, "user"), batch.cells
        if visits_entries(model):
            working = model.update_entries(params, batch.context, batch.cells, None, {})[1]

        def latent(rows: jax.Array) -> jax.Array:
            return _latent(model.factors(of_cell | model.unstack(rows, "user")))

        entries = columns_of(jnp.asarray(batch.listed))[0], working.value, working.weight
        direction = jax.grad(latent)(conditional.rows)[0]
        return *regression.row_system(conditional, gram, *entries), direction

    return jax.vmap(one)(sites, grams, of_cell)
