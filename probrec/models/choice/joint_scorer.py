"""`ChoiceAndRating`'s scorer: lists by the probability of picking an item and liking it."""

import dataclasses
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from probrec.core import Cells, Generative, LevelDistribution, Params, Side
from probrec.data import Interactions
from probrec.ops import quadrature
from probrec.serving import densities
from probrec.serving.filters import Filters
from probrec.serving.fitted import Fitted
from probrec.serving.query import Query
from probrec.serving.scorers.generative_scorer import GenerativeScorer
from probrec.serving.scorers.scorer import Scorer, Shortlist

_DRAWS = 100
"""About so many are used for P(likes). Its error is then far below that of P(picks)."""


class JointScorer(GenerativeScorer):
    """Predicts ratings as the model of ratings does. Its queries hold one for the model of choice.

    Args:
        edge: the value that divides liked ratings from the others.
    """

    def __init__(self, fit: Fitted, edge: float) -> None:
        super().__init__(fit)
        self.choice: Scorer = cast(Fitted, fit.choice).scorer
        self.edge, self.step = edge, max(fit.n_draws // _DRAWS, 1)
        self.thompson_draws = self.thompson_draws[:: self.step]
        self.lists_by_probability = self.choice.lists_by_probability

    def condition(
        self, users: pd.Index, history: Interactions | None = None, thompson_seed: int | None = None
    ) -> Query:
        ratings = history
        if history is not None and not history.has_values:  # Picks alone say nothing of liking.
            ratings = dataclasses.replace(history.take([]), has_values=True)
        query = super().condition(users, ratings, thompson_seed)
        return query._replace(inner=self.choice.condition(users, history))

    def default_when(self, seen: bool = False) -> str | None:
        return self.choice.default_when(seen)

    def comparable(self, side: Side) -> np.ndarray:
        return self.choice.comparable(side) if side == "item" else super().comparable(side)

    def similar(self, side: Side, positions: np.ndarray) -> np.ndarray:
        """Items are alike if the same people pick them, as a film and its sequel are."""
        if side == "item":
            return self.choice.similar(side, positions)
        return super().similar(side, positions)

    def liking(self, query: Query, row: np.ndarray, item: np.ndarray) -> np.ndarray:
        """(cells,) P(likes): its posterior mean or bound, or its value in each user's own draw."""
        draws = query.draws.thinned(self.step) if self.step > 1 else query.draws
        chosen = query.chosen_draw

        def summary(values: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
            probabilities, numbers = values
            if chosen is not None:
                return np.take_along_axis(probabilities, numbers[:1], 0)[0]
            bound = query.sds * probabilities.std(0, dtype=float) if query.sds else 0
            return probabilities.mean(0, dtype=float) + bound

        numbers = np.zeros(len(row), np.int32) if chosen is None else chosen[row] // self.step
        return draws.map(_Liked(self.edge), summary, query.cells(row, item), numbers).clip(0, 1)

    def for_lists(self, query: Query, n_users: int, k: int, filters: Filters) -> Shortlist:
        """The product is at most P(picks), so only the likeliest picks need P(likes)."""

        def rescore(rows: np.ndarray, items: np.ndarray, bounds: np.ndarray) -> np.ndarray:
            listed, scores = np.nonzero(bounds > -np.inf), bounds.copy()
            row, item = rows[listed[0]], items[listed]
            picking = bounds[listed] - (
                0 if filters.adjustment is None else filters.adjustment[item]
            )
            scores[listed] -= picking.clip(min=0) * (1 - self.liking(query, row, item))
            return scores

        picks = cast(Query, query.inner)._replace(devices=query.devices, when=query.when)
        # About half of what people pick is liked, so twice a list's length often settles it.
        return Shortlist(self.choice, picks, rescore, 2 * k + 8, is_bound=True)

    def for_strangers(self, query: Query, k: int, filters: Filters) -> Shortlist:
        return self.for_lists(query, len(query.users), k, filters)

    def explain(self, query: Query, item: int) -> pd.DataFrame:
        picking = self.choice.explain(cast(Query, query.inner)._replace(when=query.when), item)
        liking = self.liking(query, np.zeros(1, int), np.array([item], np.int32)).item()
        factors = {
            "choice": picking.assign(probability=picking["contribution"].sum()),
            "rating": super().explain(query, item).assign(probability=liking),
        }
        return pd.concat(factors, names=["factor", None]).reset_index(0).reset_index(drop=True)


@dataclasses.dataclass(frozen=True)
class _Liked:
    """The `PerDraw` of the probability that a rating is above `edge`. It passes `numbers` on."""

    edge: float

    def __call__(
        self, model: Generative, params: Params, key: None, cells: Cells, numbers: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        cell = cells.apply(model.cell, params)
        if isinstance(cell, LevelDistribution):
            by_level = zip(cell.levels, cell.chances, strict=True)
            liked = jnp.asarray(sum(p * (level >= self.edge) for level, p in by_level))
        elif quadrature.is_discrete(cell):
            liked = 1 - jnp.exp(cell.log_prob(jnp.arange(np.ceil(self.edge))[:, None])).sum(0)
        else:
            edge = jnp.full(cells.user.shape, self.edge)
            liked = jnp.exp(densities.Observed(cell).log_prob(edge, edge, jnp.inf))
        return liked, numbers
