"""`DrawScorer`: the scores of a model that has a `score` of its parameters."""

import contextlib
import functools
import math
import threading

import numpy as np
import pandas as pd

from probrec.core import Factored, Params, Side, described, side_of
from probrec.data import Interactions
from probrec.data.ids import match
from probrec.ops.backend import on_cpu
from probrec.serving import factor_draws, folding
from probrec.serving.filters import Filters, Items, Lists, Tile
from probrec.serving.query import Query
from probrec.serving.scorers import attribution, products, tiles
from probrec.serving.scorers.explanations import explanation, part
from probrec.serving.scorers.scorer import Scorer, Shortlist, TableScorer, Tiling

_FEW_USERS = 8
"""Up to so many, the host is quicker than the way to an accelerator and back."""

_ON_ACCELERATOR = threading.Semaphore(2)
"""An accelerator's tile has arrays of up to 512 MB, so one for each core might not fit. With two,
one is sent while the other is scored."""


class DrawScorer(Scorer):
    """Compiles the model's `score`, and averages it over the draws. A point estimate has one."""

    def table(self, query: Query, rows: np.ndarray, items: Items) -> np.ndarray:
        row, item = np.meshgrid(rows, np.arange(self.fit.data.n_items)[items], indexing="ij")
        return self.cells(query, row.ravel(), item.ravel()).reshape(row.shape)

    def cells(self, query: Query, row: np.ndarray, item: np.ndarray) -> np.ndarray:
        return query.draws.scores(query.cells(row, item))

    def explain(self, query: Query, item: int) -> pd.DataFrame:
        if not self.fit.model.has(Factored):
            return super().explain(query, item)
        named, latent = attribution.addends(query, item)
        parts = [part(name, amount) for name, amount in named.items()]
        return explanation(*parts, *self.explain_latent(query, item, latent))

    def explain_latent(self, query: Query, item: int, latent: float) -> list[pd.DataFrame]:
        """The parts of the factors' inner product, whose value is `latent`."""
        return [part("latent", latent)]

    def similar(self, side: Side, positions: np.ndarray) -> np.ndarray:
        vectors = factor_draws.directions(self.draws, side)
        cosines = vectors[positions] @ vectors.T
        return cosines.clip(-1, 1, out=cosines)

    # New entries.

    def solve_users(self, query: Query, new: Interactions) -> Query:
        entries = query.entries.data
        with_features = described(self.context.extras, new, "user", self.fit.model.reads_features)
        problem = folding.for_users(self.draws, entries, query.position)
        has_features = with_features.any()
        query = query._replace(draws=problem.draws)
        if not (self._has_user_rows and (len(new) or has_features)):
            return query

        extras = self.user_extras(query, new)
        if extras is None:  # Their rows depend on other users' entries, so all the data is needed.
            grown = self.fold_in(new, "user")
            position = match(grown.data.users, query.users, "user")
            return query._replace(draws=folding.for_users(grown, entries, position).draws)
        problem.draws.context.extras.update(extras)
        if has_features:  # A user with no entries is drawn from the prior, given the features.
            blank = np.flatnonzero(with_features & ~query.known)
            folding.fill_from_prior(problem.draws, "user", blank)
        if len(new):
            if query.chosen_draw is not None and len(query.users) == 1:
                problem = problem._replace(only_draw=query.chosen_draw.item())
            self.solve(problem, "user", query.changed)
        return query

    @functools.cached_property
    def _has_user_rows(self) -> bool:
        return any(side_of(name) == "user" for name in self.draws.sites)

    def user_extras(self, query: Query, new: Interactions) -> Params | None:
        """The users' rows of `Context.extras`, or None if they cannot be solved apart from others.

        Nothing is known of how a baseline's `fold_in` reads the data, so it gets all of it.
        """
        return None

    # Lists.

    def for_lists(self, query: Query, n_users: int, k: int, filters: Filters) -> Scorer | Shortlist:
        needs_draws = query.devices is not None or query.chosen_draw is not None
        if needs_draws or not (on_cpu() or n_users <= _FEW_USERS):
            return self
        return self.on_host(query, n_users, k, filters) or self

    def on_host(
        self, query: Query, n_users: int, k: int, filters: Filters
    ) -> Scorer | Shortlist | None:
        """A quicker way to the lists by matrix products, if there is one."""
        product = products.of_scores(query.draws)
        return product and TableScorer(self.fit, product.table)

    def tiling(self, query: Query, n_users: int, n_items: int, k: int) -> Tiling:
        shards = 1 if query.devices is None else len(query.devices)
        height, width = tiles.shape(self.fit.is_posterior, math.ceil(n_users / shards), n_items, k)
        return Tiling(height * shards, width, in_tie_order=True)

    def best_of_tile(
        self, query: Query, tile: Tile, tiling: Tiling, k: int, filters: Filters
    ) -> Lists:
        # The tile is padded to its full shape, with the padding's cells closed.
        own_items = np.asarray(tile.items, np.int32)
        rows, items = np.resize(tile.rows, tiling.height), np.resize(own_items, tiling.width)
        closed = np.zeros((len(rows), len(items)), bool)
        filters.close(closed, tile._replace(rows=rows), True)
        closed[:, len(own_items) :] = True
        adjustment = (
            np.zeros(len(items)) if filters.adjustment is None else filters.adjustment[items]
        )
        with contextlib.nullcontext() if on_cpu() else _ON_ACCELERATOR:
            scores, columns = tiles.best(query, rows, items, closed, adjustment, k)
        return scores[: len(tile.rows)], columns[: len(tile.rows)].clip(max=len(own_items) - 1)
