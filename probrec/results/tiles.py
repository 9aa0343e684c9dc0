"""Any model's lists: a tile of users by items, scored by every draw, and its best."""

from collections.abc import Sequence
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
from probrec.results import draws
from probrec.results.fitted import Fitted

_RUN = 32
"""A tile's items are searched in runs of this many, so its width is a multiple."""


def _limits(posterior: bool) -> tuple[int, int]:
    """The most cells and items of a tile. On a CPU a larger buffer is paged in on every call, and
    the sums over draws should stay in the cache."""
    return ((2**17 if posterior else 2**21), 2**13) if on_cpu() else (2**27, 2**16)


def shape(fit: Fitted, users: int, items: int, k: int) -> tuple[int, int]:
    """One of a few shapes of tile, so that little is compiled."""
    cells, widest = _limits(fit.is_posterior)
    tiles = -(-items // max(widest, 8 * k))
    width = -(-bucket(max(-(-items // tiles), 8 * _RUN)) // _RUN) * _RUN
    heights = (8**power for power in range(5))
    return max(h for h in heights if h == 1 or h <= min(2 * users, cells // width)), width


class _Shared(Frozen):
    """What every shard of a tile shares."""

    model: Any
    draws: Params
    items: Any  # (1, width)
    adjustment: Any  # (width,)
    columns: Params  # those that do not depend on the user
    sds: float | None
    k: int


def best(
    fit: Fitted,
    cells: Cells,
    closed: np.ndarray,
    adjustment: np.ndarray,
    sds: float | None,
    chosen: np.ndarray | None,
    k: int,
    devices: Sequence[Any] | None,
) -> tuple[np.ndarray, np.ndarray]:
    """(users, k) the best scores of a tile and their columns. A tie goes to the earlier column.

    Args:
        cells: of shapes (users, 1) and (1, items).
        closed: (users, items) those not to list.
        adjustment: (items,) added to the mean score.
        sds: posterior standard deviations to add.
        chosen: (users,) the one draw to use in place of the mean.
    """
    params, cells = draws.gathered(fit, cells, all_items=True)
    own = {name: a for name, a in cells.columns.items() if len(a) > 1}
    others = {name: a for name, a in cells.columns.items() if name not in own}
    most = min(power_of_four(max(k, 16)), closed.shape[1])
    shared = _Shared(fit.model, params, cells.item, adjustment, others, sds, most)
    tile = [cells.user, chosen, closed, own]
    if devices is None:
        found = compiled(_best_of_tile, long_loops=True)(shared, tile)
    else:
        mesh = executors.Mesh(devices)
        tile = jax.tree.map(lambda a: a.reshape(mesh.shards, -1, *a.shape[1:]), tile)
        (found,) = mesh.map(_best_of_tile, shared, mesh.place(tile))
    return np.asarray(found[0])[:, :k], np.asarray(found[1])[:, :k]


def _best_of_tile(shared: _Shared, tile: list[Any]) -> tuple[jax.Array, jax.Array]:
    users, chosen, closed, own = tile
    count, plain = len(next(iter(shared.draws.values()))), shared.sds is None

    def score(number: Any, users: Any = users, own: Params = own) -> jax.Array:
        draw = {name: a[number] for name, a in shared.draws.items()}
        cells = Cells(users, shared.items, columns=shared.columns | own)
        return cells.apply(shared.model.score, draw).astype(float)

    def add(number: int, sums: tuple[Any, Any]) -> tuple[Any, Any]:
        change = score(number) - first
        return sums[0] + change / count, sums[1] + (0 if plain else change**2 / count)

    if chosen is not None:
        alone = jax.tree.map(lambda a: a[:, None], (users, own))
        scores = jax.lax.map(lambda each: score(*each)[0], (chosen, *alone))
    else:
        first = scores = score(0)
    if chosen is None and count > 1:
        mean, square = jax.lax.fori_loop(1, count, add, (0 * first, 0.0 if plain else 0 * first))
        scores = first + mean
        if shared.sds is not None:
            scores += shared.sds * jnp.sqrt(jnp.maximum(square - mean**2, 0))
    return _top(scores + shared.adjustment, closed, shared.k)


def _top(scores: Any, closed: Any, k: int) -> tuple[jax.Array, jax.Array]:
    """The k best lie in the k runs with the highest peaks, which are far quicker to find."""
    runs = jnp.where(closed, -jnp.inf, scores).astype(float).reshape(len(closed), -1, _RUN)
    _, best = jax.lax.top_k(runs.max(2), min(k, runs.shape[1]))
    best = jnp.sort(best, stable=False)  # so that a tie goes to the earlier item
    values, place = jax.lax.top_k(jax.vmap(take)(runs, best).reshape(len(runs), -1), k)
    return values, jax.vmap(take)(best, place // _RUN) * _RUN + place % _RUN
