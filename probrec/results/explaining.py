"""Reading a fit: its factors, each row's neighbours, and one score as a sum of parts.

A posterior's cosines and products are averaged over its draws. Its raw factors never are, since
each draw has an orientation of its own.
"""

from collections import OrderedDict
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from probrec.core import (
    Cells,
    Conjugate,
    Contributions,
    Factored,
    Factors,
    Params,
    Side,
    visits_entries,
)
from probrec.data.ids import as_ids
from probrec.models.selection.tilted import Tilted
from probrec.ops import executors, regression
from probrec.ops.alignment import align
from probrec.ops.backend import jit, one_blas_thread
from probrec.ops.largest import largest
from probrec.ops.settings import Count, checked
from probrec.results import joint, predicting
from probrec.results.draws import gathered, selected
from probrec.results.filters import precedence
from probrec.results.fitted import Fitted, cached, in_its_precision
from probrec.results.quick_frames import distinct, frame_of, taken
from probrec.results.refitting import Batch, items_background
from probrec.solvers.row_updates import columns_of

_BLOCK_VALUES = 2**21


def _factor_draws(fit: Fitted) -> list[Factors]:
    """Each draw's factors. A user's own model has them if its sites go by the usual names."""
    model = fit.model
    if not (model.has(Factored) or {"user_factors", "item_factors"} <= fit.params.keys()):
        raise ValueError(
            f"{type(model).__name__} has no factors. Use a model such as GaussianMF or, in your "
            "own model, name the sites user_factors and item_factors."
        )
    read = model.factors if model.has(Factored) else Factors.of
    draws = fit.draws
    each = ({name: a[number] for name, a in draws.items()} for number in range(fit.n_draws))
    return [Factors(*map(np.asarray, read(draw))) for draw in each]


def _stacked(draws: list[Factors], field: str, axis: int = 0) -> np.ndarray:
    return np.stack([getattr(draw, field) for draw in draws], axis)


@in_its_precision
def factors(fit: Fitted, side: Side) -> pd.DataFrame:
    """See `Fit.factors`."""
    checked("side", side, Side)
    draws = _factor_draws(fit)
    users, items = _stacked(draws, "user_factors"), _stacked(draws, "item_factors")
    if fit.is_posterior and users.size:
        users, items = align(users, items)
    table = (users if side == "user" else items).mean(0, dtype=float)
    names = [f"factor_{number + 1}" for number in range(table.shape[1])]
    frame = pd.DataFrame(table, getattr(fit.data, f"{side}s").rename(side), names)
    frame.insert(0, "bias", _stacked(draws, f"{side}_bias").mean(0, dtype=float))
    return frame


@cached
@in_its_precision
def directions(fit: Fitted, side: Side) -> np.ndarray:
    """(rows, draws * rank) vectors whose inner products are cosines, averaged over the draws."""
    vectors = _stacked(_factor_draws(fit), f"{side}_factors", axis=1)
    if not vectors.size:
        raise ValueError(f"{type(fit.model).__name__} has rank 0. Fit a model of rank 1 or more.")
    # A strong prior leaves factors whose squares would underflow.
    vectors /= np.maximum(np.abs(vectors).max(2, keepdims=True), np.finfo(vectors.dtype).tiny)
    vectors /= np.linalg.norm(vectors, axis=2, keepdims=True).clip(min=1) * fit.n_draws**0.5
    return vectors.reshape(len(vectors), -1)


def _rows(fit: Fitted, side: Side, ids: pd.Index) -> np.ndarray:
    rows = fit.positions(ids, side)
    if (rows < 0).any():
        raise ValueError(
            f"The {side} {ids[rows < 0].tolist()[0]!r} is not in this fit's catalogue. Check the "
            f"id against fit.data.{side}s, or add the {side} with fit.fold_in."
        )
    return rows


@in_its_precision
def similar(fit: Fitted, side: Side, ids: Any, k: int) -> pd.DataFrame:
    """See `Fit.similar_items`."""
    k = checked("k", k, Count)
    ids = distinct(as_ids(ids, side))
    rows, eligible = _rows(fit, side, ids), fit.informed(side)
    if len(rows) and not eligible[rows].any():
        raise ValueError(
            f"The {side} {ids.tolist()[0]!r} has no training entry, so nothing is known to be "
            "like it. Give it entries with fit.fold_in."
        )
    asked = np.flatnonzero(eligible[rows])
    scorer, size = fit.scorer, len(eligible)
    vectors: Any = None if scorer else directions(fit, side)

    def block(some: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        table = scorer.similar(side, some) if scorer else vectors[some] @ vectors.T
        table[:, _uninformed(fit, side)] = table[np.arange(len(some)), some] = -np.inf
        return largest(table, min(k, size), precedence(size))

    height = max(_BLOCK_VALUES // size, 1)
    blocks = [rows[asked[begin : begin + height]] for begin in range(0, len(asked), height)]
    with one_blas_thread():
        found = executors.in_threads(block, blocks) or [(np.empty((0, 1)), np.empty((0, 1), int))]
    best, nearest = map(np.concatenate, zip(*found, strict=True))
    query, rank = listed = np.nonzero(best > -np.inf)
    columns = {
        "query": taken(ids, asked[query]),
        side: taken(getattr(fit.data, f"{side}s"), nearest[listed]),
        "rank": rank + 1,
        "similarity": (best[listed] if scorer else best[listed].clip(-1, 1)).astype(float),
        "entries": fit.context.counts(side)[nearest[listed]].astype(int),
    }
    return frame_of(columns)


@cached
def _uninformed(fit: Fitted, side: Side) -> np.ndarray:
    return np.flatnonzero(~fit.informed(side))


@in_its_precision
def explain(fit: Fitted, user: Any, item: Any, context: Any) -> pd.DataFrame:
    """See `Fit.explain`."""
    row = _rows(fit, "user", as_ids([user], "user"))
    column = _rows(fit, "item", as_ids([item], "item"))
    cell = Cells(row, column, columns=fit.columns_at(fit.checked_context(context), row, column))
    if fit.scorer:
        parts = _entry_parts(fit, fit.scorer.contributions(fit.histories(row), column.item()))
    elif fit.model.has(Factored):
        parts = _factor_parts(fit, cell)
        if isinstance(fit.model, Tilted):  # Its factors are those of the ratings given by choice.
            shown, rated = (
                predicting.scores(predicting.aimed(fit, r), cell) for r in (False, True)
            )
            parts.append(_part("selection", (shown - rated).item()))
    else:
        parts = [_part("score", predicting.scores(fit, cell).item())]
    table = pd.concat(parts, ignore_index=True)
    if fit.choice is None:
        return table
    picking = explain(fit.choice, user, item, None)
    factors = {
        "choice": picking.assign(probability=picking["contribution"].sum()),
        "rating": table.assign(probability=joint.liking(fit, cell).item()),
    }
    return pd.concat(factors, names=["factor", None]).reset_index(0).reset_index(drop=True)


def _part(name: str, amounts: Any, because: Any = (None,), values: Any = np.nan) -> pd.DataFrame:
    """Rows of an explanation, the largest in size first."""
    because = pd.Series(list(because), dtype=object)
    frame = pd.DataFrame(
        {"part": name, "because": because, "value": values, "contribution": amounts}
    )
    frame = frame.astype({"value": float, "contribution": float})
    return frame.sort_values("contribution", key=np.abs, ascending=False, kind="stable")


def _entry_parts(fit: Fitted, found: Contributions) -> list[pd.DataFrame]:
    ids = getattr(fit.trained.data, f"{found.side}s").take(found.rows)
    return [_part("base", found.base), _part("neighbours", found.amounts, ids, found.values)]


def _factor_parts(fit: Fitted, cell: Cells) -> list[pd.DataFrame]:
    draws, alone = gathered(fit, cell)
    plain, added = _addends(fit.model, draws, alone.columns)
    *plain, latent = np.asarray(plain, float).mean(0)
    parts = [*map(_part, ("mean", "user bias", "item bias"), plain)]
    parts += [_part(name, np.mean(np.asarray(a, float))) for name, a in added.items()]
    _, entries = fit.by_user.select(cell.user)
    if fit.model.has(Conjugate) and len(entries) and latent:
        amounts = _entry_amounts(fit, cell, entries, draws)
        ids = fit.data.items.take(fit.data.item_index[entries])
        parts.append(_part("latent", amounts, ids, fit.data.value[entries]))
        latent -= amounts.sum()
    return [*parts, _part("latent", latent)]


def _latent(parts: Factors) -> jax.Array:
    return (parts.user_factors[0] * parts.item_factors[0]).sum()


@jit
def _addends(model: Any, draws: Params, columns: Params) -> tuple[jax.Array, Params]:
    """Of one cell: (draws, 4) the mean, the biases and the latent part; and the terms by name."""

    def one(params: Params) -> tuple[jax.Array, Params]:
        parts = model.factors(params)
        plain = jnp.array([parts.mean, parts.user_bias[0], parts.item_bias[0], _latent(parts)])
        return plain, OrderedDict(model.addends(params, columns) if columns else {})

    return jax.lax.map(one, draws)


@jit
def _systems(model: Any, batch: Batch, draws: Params, grams: Any, of_cell: Params) -> Any:
    """For each draw, one user's `row_system` and the `d` whose z . d is the cell's latent part."""

    def one(params: Params, gram: Any, of_cell: Params) -> Any:
        conditional, working = model.conditional(params, batch.context, "user"), batch.cells
        if visits_entries(model):
            working = model.update_entries(params, batch.context, batch.cells, None, {})[1]

        def latent(rows: jax.Array) -> jax.Array:
            return _latent(model.factors(of_cell | model.unstack(rows, "user")))

        entries = columns_of(batch.listed)[0], working.value, working.weight
        return *regression.row_system(conditional, gram, *entries), jax.grad(latent)(
            conditional.rows
        )[0]

    return jax.vmap(one)(draws, grams, of_cell)


def _entry_amounts(fit: Fitted, cell: Cells, entries: np.ndarray, of_cell: Params) -> np.ndarray:
    """(entries,) what each of a user's entries adds to the latent part of one of their cells.

    The mean of a row's conditional is linear in its targets (Hu, Koren and Volinsky, 2008).
    """
    cells, grams = Cells.of(fit.data, fit.lookups, entries), items_background(fit.trained)
    size = len(entries)
    batch = Batch.of(
        fit, fit.context, cells, "user", cell.user, np.array([0, size]), np.arange(size)
    )
    amounts = np.empty((fit.n_draws, size))
    for slab in batch.slabs(fit.n_draws):
        draws, *others = jax.tree.map(lambda a, slab=slab: a[slab], (fit.draws, grams, of_cell))
        found = _systems(fit.model, batch._replace(rows={}), selected(draws, batch.rows), *others)
        precision, pulls, direction = (np.asarray(a, float) for a in found)
        solved = np.linalg.solve(precision, direction[..., None])
        amounts[slab] = (pulls[:, :size] @ solved)[..., 0]
    return amounts.mean(0)
