"""Lists by the probability of picking and liking, for a fit that has a `choice`."""

import dataclasses
from typing import Any, cast

import jax.numpy as jnp
import numpy as np

from probrec.core import Cells, LevelDistribution, Params
from probrec.ops import quadrature
from probrec.ops.largest import in_order
from probrec.results import densities, predicting
from probrec.results.fitted import Fitted, cached
from probrec.results.topk import Lists, Search

_DRAWS = 100

_MOST_CELLS = 2**21
"""Of the shortlists that are held at once."""


@dataclasses.dataclass(frozen=True)
class _Liked:
    """The `PerDraw` of the probability that a rating is above `edge`, and of a further column."""

    edge: float

    def __call__(self, model: Any, params: Params, key: Any, cells: Cells, column: Any) -> Any:
        cell = cells.apply(model.cell, params)
        if isinstance(cell, LevelDistribution):
            chance = sum(
                p * (at >= self.edge) for at, p in zip(cell.levels, cell.chances, strict=True)
            )
        elif quadrature.is_discrete(cell):
            chance = 1 - jnp.exp(cell.log_prob(jnp.arange(np.ceil(self.edge))[:, None])).sum(0)
        else:
            edge = jnp.full(cells.user.shape, self.edge)
            chance = jnp.exp(densities.Observed(cell).log_prob(edge, edge, jnp.inf))
        return chance, column


@cached
def _thinned(fit: Fitted) -> Fitted:
    """With about `_DRAWS` draws, whose error in a probability is far below that of P(picks)."""
    if fit.origin is not None or (step := fit.n_draws // _DRAWS) < 2:
        return fit
    few = dataclasses.replace(fit, params={n: a[:, ::step].copy() for n, a in fit.params.items()})
    vars(few)["lookups"] = fit.lookups
    return few


def liking(fit: Fitted, cells: Cells, sds: float | None = None, chosen: Any = None) -> np.ndarray:
    """(cells,) the posterior mean of P(likes), plus `sds` deviations; or its `chosen` draws."""
    fit = _thinned(fit)

    def summary(values: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        chances, numbers = values
        if chosen is not None:
            return np.take_along_axis(chances, numbers[:1], 0)[0]
        return chances.mean(0, dtype=float) + (sds * chances.std(0, dtype=float) if sds else 0)

    per_draw = _Liked(fit.model.edge(fit.trained.data))
    numbers = np.zeros(len(cells.user), np.int32) if chosen is None else chosen % fit.n_draws
    return predicting.over_draws(fit, per_draw, summary, cells, numbers).clip(0, 1)


@cached
def _rows_in_choice(fit: Fitted) -> np.ndarray:
    """(users,) their positions there. A request's two fits may hold them in different orders."""
    return cast(Fitted, fit.choice).positions(fit.data.users, "user")


def best(search: Search, k: int) -> Lists:
    """`Search.best` by the product of the two.

    It is at most the first factor, so only the likeliest picks need the second: a user's shortlist
    grows until no item beyond it could enter the list.
    """
    fit, k = search.fit, min(k, search.size)
    users = np.where(search.users < 0, -1, _rows_in_choice(fit)[search.users])
    picking = search._replace(
        fit=cast(Fitted, fit.choice), users=users, sds=None, chosen=None, context={}
    )
    scores, found = np.full((len(users), k), -np.inf), np.zeros((len(users), k), np.int32)

    def take_in(rows: np.ndarray, bounds: np.ndarray, items: np.ndarray) -> None:
        listed, products = np.nonzero(bounds > scores[rows, -1:]), np.full(bounds.shape, -np.inf)
        row, item = rows[listed[0]], items[listed]
        user = search.users[row].astype(np.int32)
        cells = Cells(user, item, columns=_spread(fit.columns_at(search.context, user, item), user))
        liked = liking(
            fit, cells, search.sds, None if search.chosen is None else search.chosen[row]
        )
        picked = bounds[listed] - (0 if search.adjustment is None else search.adjustment[item])
        products[listed] = bounds[listed] - picked.clip(min=0) * (1 - liked)
        both = np.hstack([scores[rows], products]), np.hstack([found[rows], items])
        scores[rows], found[rows] = in_order(*both, k, search.precedence)

    def rescored(rows: np.ndarray, known: int, length: int) -> np.ndarray:
        """Take in the shortlists' places from `known` on. Returns the rows that need more."""
        bounds, items = picking.best(length, rows)
        while len(rows) and known < length:  # Each part raises the bar for the next.
            part = slice(known, known := max(3 * known, first))
            take_in(rows, bounds[:, part], items[:, part])
            more = bounds[:, part][:, -1] > scores[rows, -1]
            rows, bounds, items = rows[more], bounds[more], items[more]
        return rows

    rows, known, first = np.arange(len(users)), 0, 2 * k + 8
    while k and len(rows) and known < search.size:
        length = min(9 * max(known, first), search.size)
        blocks = np.array_split(rows, -(-len(rows) * length // _MOST_CELLS))
        rows, known = np.concatenate([rescored(b, known, length) for b in blocks if len(b)]), length
    return scores, found


def _spread(columns: Params, user: np.ndarray) -> Params:
    return {name: np.broadcast_to(column, user.shape) for name, column in columns.items()}
