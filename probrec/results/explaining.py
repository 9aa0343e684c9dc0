"""Reading a fit: its factors, each row's neighbours, and one score as a sum of parts.

A posterior's cosines and products are averaged over its draws. Its raw factors never are, since
each draw has an orientation of its own.
"""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import pandas as pd

from probrec.data.ids import as_ids
from probrec.models.base import (
    Cells,
    Context,
    Contributions,
    Factored,
    Factors,
    Params,
    Side,
    is_conjugate,
    select_rows,
    visits_entries,
)
from probrec.ops import regression
from probrec.ops.alignment import align
from probrec.ops.backend import jit
from probrec.ops.settings import Count, checked
from probrec.results import predicting
from probrec.results.fitted import Fitted, in_its_precision
from probrec.results.topk import tie_order

_BLOCK_VALUES = 2**22


def _each_draw(fit: Fitted) -> Iterator[Params]:
    draws = fit.draws
    return ({name: a[number] for name, a in draws.items()} for number in range(fit.n_draws))


def _factor_draws(fit: Fitted) -> list[Factors]:
    """Each draw's factors. A user's own model has them if its sites go by the usual names."""
    model = fit.core
    if not (isinstance(model, Factored) or {"user_factors", "item_factors"} <= fit.params.keys()):
        raise ValueError(
            f"{type(model).__name__} has no factors. Use a model such as GaussianMF or, in your "
            "own model, name the sites user_factors and item_factors."
        )
    read = model.factors if isinstance(model, Factored) else Factors.of
    return [Factors(*map(np.asarray, read(draw))) for draw in _each_draw(fit)]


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
    ids = as_ids(ids, side).unique()
    rows, eligible = _rows(fit, side, ids), fit.informed(side)
    if len(rows) and not eligible[rows].any():
        raise ValueError(
            f"The {side} {ids.tolist()[0]!r} has no training entry, so nothing is known to be "
            "like it. Give it entries with fit.fold_in."
        )
    ids, rows = ids[eligible[rows]], rows[eligible[rows]]
    vectors = None if fit.scorer else directions(fit, side)

    k, height = min(k, len(eligible)), max(_BLOCK_VALUES // len(eligible), 1)
    order = tie_order(len(eligible))
    best, nearest = np.empty((len(rows), k)), np.empty((len(rows), k), np.intp)
    for block in (slice(begin, begin + height) for begin in range(0, len(rows), height)):
        if vectors is not None:
            similarity = (vectors[rows[block]] @ vectors.T).clip(-1, 1)
        elif fit.scorer:
            similarity = fit.scorer.similar(side, rows[block])
        similarity = np.where(eligible, similarity, -np.inf).astype(np.float32)
        np.put_along_axis(similarity, rows[block, None], -np.inf, axis=1)
        best[block], nearest[block] = jax.lax.top_k(similarity.take(order, axis=1), k)

    query, rank = np.nonzero(best > -np.inf)
    found = order[nearest[query, rank]]
    return pd.DataFrame(
        {
            "query": ids.take(query),
            side: getattr(fit.data, f"{side}s").take(found),
            "rank": rank + 1,
            "similarity": best[query, rank],
            "entries": fit.context.counts(side)[found].astype(int),
        }
    )


@in_its_precision
def explain(fit: Fitted, user: Any, item: Any, context: Any) -> pd.DataFrame:
    """See `Fit.explain`."""
    row = _rows(fit, "user", as_ids([user], "user"))
    column = _rows(fit, "item", as_ids([item], "item"))
    cell = Cells(row, column, columns=fit.columns_at(context, row, column))
    if fit.scorer:
        parts = _entry_parts(fit, fit.scorer.contributions(fit.histories(row), column.item()))
    elif isinstance(fit.core, Factored):
        parts = _factor_parts(fit, cell)
    else:
        parts = [_part("score", predicting.scores(fit, cell).item())]
    return pd.concat(parts, ignore_index=True)


def _part(name: str, amounts: Any, because: Any = (None,), values: Any = np.nan) -> pd.DataFrame:
    """Rows of an explanation, the largest in size first."""
    because = pd.Series(list(because), dtype=object)
    frame = pd.DataFrame(
        {"part": name, "because": because, "value": values, "contribution": amounts}
    )
    frame = frame.astype({"value": float, "contribution": float})
    return frame.sort_values("contribution", key=np.abs, ascending=False, kind="stable")


def _entry_parts(fit: Fitted, found: Contributions) -> list[pd.DataFrame]:
    data = (fit.origin.fit if fit.origin else fit).data
    ids = getattr(data, f"{found.side}s").take(found.rows)
    return [_part("base", found.base), _part("neighbours", found.amounts, ids, found.values)]


def _factor_parts(fit: Fitted, cell: Cells) -> list[pd.DataFrame]:
    user, item = cell.user.item(), cell.item.item()

    def terms(draw: Factors) -> list[float]:
        latent = draw.user_factors[user].astype(float) @ draw.item_factors[item]
        return [draw.mean, draw.user_bias[user], draw.item_bias[item], latent]

    *plain, latent = np.mean([terms(draw) for draw in _factor_draws(fit)], axis=0)
    parts = [*map(_part, ("mean", "user bias", "item bias"), plain)]
    if cell.columns:
        added = [fit.core.addends(draw, cell.columns) for draw in _each_draw(fit)]
        parts += [_part(name, np.mean([each[name] for each in added])) for name in added[0]]
    entries = np.flatnonzero(fit.data.user_index == user)
    if is_conjugate(fit.core) and len(entries) and latent:
        amounts = np.mean([*_entry_amounts(fit, user, item, entries)], axis=0)
        ids = fit.data.items.take(fit.data.item_index[entries])
        parts.append(_part("latent", amounts, ids, fit.data.value[entries]))
        latent -= amounts.sum()
    return [*parts, _part("latent", latent)]


@jit
def _system(model: Any, params: Params, context: Context, cells: Cells, item: int) -> Any:
    """One user's `row_system`, and the `d` whose z . d is an item's latent part."""
    conditional, working = model.conditional(params, context, "user"), cells
    if visits_entries(model):
        working = model.update_entries(params, context, cells, None, {})[1]

    def latent(rows: jax.Array) -> jax.Array:
        parts = model.factors(params | model.unstack(rows, "user"))
        return (parts.user_factors[0] * parts.item_factors[item]).sum()

    system = regression.row_system(conditional, cells.item, working.value, working.weight)
    return *system, jax.grad(latent)(conditional.rows)[0]


def _entry_amounts(fit: Fitted, user: int, item: int, entries: np.ndarray) -> Iterator[np.ndarray]:
    """For each draw, (entries,) what each of a user's entries adds to an item's latent part.

    The mean of a row's conditional is linear in its targets (Hu, Koren and Volinsky, 2008).
    """
    alone, cells = slice(user, user + 1), Cells.of(fit.data, fit.lookups, entries)
    given = jax.device_put((fit.context.select("user", alone), cells._replace(user=0 * cells.user)))
    for draw in _each_draw(fit):
        found = _system(fit.core, select_rows(draw, "user", alone), *given, item)
        precision, pulls, direction = (np.asarray(a, float) for a in found)
        yield pulls @ np.linalg.solve(precision, direction)
