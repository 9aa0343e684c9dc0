"""A fit's draws in shapes that do not follow its size, so that compiled code is reused.

A small job is given copies of just the rows that it reads. A large one is given every row, on the
device and padded. Either way position -1, an unknown id, is a row from the prior.
"""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from probrec.core import SIDES, Cells, Context, Params, Side, numpyro_model, padding, side_of
from probrec.models.base import Model
from probrec.ops.backend import shareable
from probrec.ops.buckets import bucket
from probrec.ops.sampling import random_key
from probrec.results.fitted import Fitted, cached

Rows = Mapping[Any, np.ndarray]
"""Positions, under "user" or "item" for all of that side's sites, or under a site of groups."""


def selected(arrays: Params, rows: Rows, axis: int = 1) -> Params:
    """The arrays with only those rows. Others are kept whole."""
    return {
        name: _take(a, rows[key], axis) if (key := side_of(name) or name) in rows else a
        for name, a in arrays.items()
    }


def _take(array: np.ndarray, rows: np.ndarray, axis: int = 1) -> np.ndarray:
    """`take` is the quicker, but would first copy all of an array that is not contiguous."""
    array, index = np.asarray(array), (slice(None),) * axis + (rows,)
    return array.take(rows, axis) if array.flags.c_contiguous else array[index].copy()


def selected_context(fit: Fitted, context: Context, rows: Rows) -> Context:
    """What a prior may know of those rows. It remembers the size of each catalogue."""
    extras = selected(context.extras, rows, 0)
    for side in SIDES:
        extras[f"number_of_{side}s"] = context.center.dtype.type(context.size(side))
    for site in rows.keys() - SIDES:  # The number of groups is read, but not whose they are.
        owners = padding.group_sites(fit.model)[site]
        extras[owners] = np.zeros(len(rows[site]) - 1, context.center.dtype)
    return Context(**selected(vars(context), rows, 0) | {"extras": extras})


def from_prior(fit: Fitted, context: Context, rows: Rows, key: Any) -> Params:
    """For each draw of the shared sites, the sites of some users and items from their prior."""
    return numpyro_model.prior_rows(fit.model, selected_context(fit, context, rows), fit.draws, key)


@cached
def _unknown(fit: Fitted) -> Params:
    """(draws, 1, ...) the sites of a user and an item of whom nothing is known."""
    if not isinstance(fit.model, Model):
        return {name: np.zeros_like(a[:, :1]) for name, a in fit.draws.items() if side_of(name)}
    key = random_key(fit.seed) if fit.is_posterior else None
    return from_prior(fit, fit.context.blank(), {}, key)


def of_side(fit: Fitted, side: Side, rows: np.ndarray) -> Params:
    """A copy of some rows of one side's sites."""
    sites = {name: _take(a, rows) for name, a in fit.draws.items() if side_of(name) == side}
    if sites and (unknown := rows < 0).any():
        for name, a in sites.items():
            a[:, unknown] = _unknown(fit.trained)[name]
    return sites


def gathered(fit: Fitted, cells: Cells, all_items: bool = False) -> tuple[Params, Cells]:
    """The draws with a row for each position that the cells name, and the cells renumbered so.

    With `all_items`, the items' sites are as in `resident`, and keep their positions.
    """

    def numbered(positions: np.ndarray) -> np.ndarray:
        return np.arange(positions.size, dtype=np.int32).reshape(positions.shape)

    groups = {site: cells.columns[site] for site in fit.groups}
    draws = selected(fit.draws, {site: a.ravel() for site, a in groups.items()})
    draws |= of_side(fit, "user", cells.user.ravel())
    draws |= _padded(fit.trained, "item") if all_items else of_side(fit, "item", cells.item.ravel())
    return draws, cells._replace(
        user=numbered(cells.user),
        item=cells.item if all_items else numbered(cells.item),
        columns=(cells.columns or {}) | {site: numbered(a) for site, a in groups.items()},
    )


def resident(fit: Fitted) -> Params:
    """All the draws, on the device."""
    return _padded(fit, None) | _padded(fit, "user") | _padded(fit.trained, "item")


@cached
def _padded(fit: Fitted, side: Side | None) -> Params:
    """The sites of one side, or of neither, with unused rows before the last, position -1."""

    def padded(name: str, a: np.ndarray) -> np.ndarray:
        shape = len(a), bucket(a.shape[1] + 1), *a.shape[2:]
        whole = shareable(shape, jax.dtypes.canonicalize_dtype(a.dtype))  # So one copy will do.
        whole[:, : a.shape[1]], whole[:, -1:] = a, _unknown(fit.trained)[name]
        return whole

    sites = {name: a for name, a in fit.draws.items() if side_of(name) == side}
    if side is None:
        return jax.device_put(padding.sites(fit.model, sites))
    return {name: jax.device_put(padded(name, a)) for name, a in sites.items()}
