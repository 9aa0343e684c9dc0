"""Any model's lists, on a device: a tile of users by items is scored by every draw and searched."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from probrec.core import Cells, Params
from probrec.ops import executors
from probrec.ops.backend import compiled, on_cpu
from probrec.ops.buckets import bucket, power_of_four
from probrec.ops.chunks import take
from probrec.ops.frozen import Frozen
from probrec.serving.filters import Lists
from probrec.serving.query import Query

_RUN = 32
"""A tile's items are searched in runs of this many, so its width is a multiple."""

_HEIGHTS = (1, 8, 64, 512, 4096)
"""A tile has one of these numbers of users, so that little is compiled."""


def _limits(is_posterior: bool) -> tuple[int, int]:
    """The most cells and the most items of a tile.

    On a CPU a larger buffer is paged in on every call, and the sums over draws should stay in the
    cache. An accelerator needs large tiles to keep busy.
    """
    return ((2**17 if is_posterior else 2**21), 2**13) if on_cpu() else (2**27, 2**16)


def shape(is_posterior: bool, n_users: int, n_items: int, k: int) -> tuple[int, int]:
    """The users and items of one device's tile."""
    most_cells, widest = _limits(is_posterior)
    n_tiles = math.ceil(n_items / max(widest, 8 * k))
    width = math.ceil(bucket(max(math.ceil(n_items / n_tiles), 8 * _RUN)) / _RUN) * _RUN
    tallest = min(2 * n_users, most_cells // width)
    return max(height for height in _HEIGHTS if height == 1 or height <= tallest), width


class _Shared(Frozen):
    """What every device's share of a tile has in common."""

    model: Any
    sites: Params
    items: jax.Array  # (1, width)
    adjustment: np.ndarray  # (width,)
    columns: Params  # those that do not depend on the user
    sds: float | None
    k: int


def best(
    query: Query,
    rows: np.ndarray,
    items: np.ndarray,
    closed: np.ndarray,
    adjustment: np.ndarray,
    k: int,
) -> Lists:
    """(rows, k) the best scores of a tile and their columns. A tie goes to the earlier column.

    Args:
        closed: (rows, items) the cells not to list.
        adjustment: (items,) added to the scores.
    """
    cells = query.draws.cells(query.slot[rows, None], items[None], query.context)
    sites, cells = query.draws.gathered(cells, all_items=True)
    by_user = {name: a for name, a in cells.columns.items() if len(a) > 1}
    others = {name: a for name, a in cells.columns.items() if name not in by_user}
    length = min(power_of_four(max(k, 16)), len(items))
    shared = _Shared(query.draws.model, sites, cells.item, adjustment, others, query.sds, length)
    chosen = None if query.chosen_draw is None else query.chosen_draw[rows]
    tile = [cells.user, chosen, closed, by_user]
    if query.devices is None:
        found = compiled(_best_of_tile, long_loops=True)(shared, tile)
    else:
        mesh = executors.Mesh(query.devices)
        tile = jax.tree.map(lambda a: a.reshape(mesh.shards, -1, *a.shape[1:]), tile)
        (found,) = mesh.map(_best_of_tile, shared, mesh.place(tile))
    return np.asarray(found[0])[:, :k], np.asarray(found[1])[:, :k]


def _best_of_tile(shared: _Shared, tile: list[Any]) -> tuple[jax.Array, jax.Array]:
    users, chosen, closed, by_user = tile
    n_draws, needs_sd = len(next(iter(shared.sites.values()))), shared.sds is not None

    def score(number: Any, users: jax.Array = users, by_user: Params = by_user) -> jax.Array:
        draw = {name: a[number] for name, a in shared.sites.items()}
        cells = Cells(users, shared.items, columns=shared.columns | by_user)
        return cells.apply(shared.model.score, draw).astype(float)

    if chosen is not None:
        alone = jax.tree.map(lambda a: a[:, None], (users, by_user))
        scores = jax.lax.map(lambda each: score(*each)[0], (chosen, *alone))
        return _top(scores + shared.adjustment, closed, shared.k)

    # Moments are summed around the first draw's scores, which keeps the variance from cancelling.
    first = scores = score(0)

    def add(number: int, sums: tuple[jax.Array, Any]) -> tuple[jax.Array, Any]:
        change = score(number) - first
        return sums[0] + change / n_draws, sums[1] + (change**2 / n_draws if needs_sd else 0)

    if n_draws > 1:
        zeros = 0 * first, 0 * first if needs_sd else 0.0
        mean, square = jax.lax.fori_loop(1, n_draws, add, zeros)
        scores = first + mean
        if shared.sds is not None:
            scores += shared.sds * jnp.sqrt(jnp.maximum(square - mean**2, 0))
    return _top(scores + shared.adjustment, closed, shared.k)


def _top(scores: jax.Array, closed: jax.Array, k: int) -> tuple[jax.Array, jax.Array]:
    """The k best cells lie in the k runs with the highest maxima, which are quicker to find."""
    runs = jnp.where(closed, -jnp.inf, scores).astype(float).reshape(len(closed), -1, _RUN)
    _, best = jax.lax.top_k(runs.max(2), min(k, runs.shape[1]))
    best = jnp.sort(best, stable=False)  # so that a tie goes to the earlier item
    values, place = jax.lax.top_k(jax.vmap(take)(runs, best).reshape(len(runs), -1), k)
    return values, jax.vmap(take)(best, place // _RUN) * _RUN + place % _RUN
