"""`GenerativeScorer`: the scorer of every `Model`."""

import functools
from typing import cast

import numpy as np
import pandas as pd

from probrec.core import Conjugate, Params, Side, described, side_of
from probrec.data import Interactions
from probrec.serving import refitting
from probrec.serving.filters import Filters
from probrec.serving.folding import Unsolved
from probrec.serving.query import Query
from probrec.serving.scorers import attribution, posterior_summary
from probrec.serving.scorers.draw_scorer import DrawScorer
from probrec.serving.scorers.explanations import part
from probrec.serving.scorers.scorer import Scorer, Shortlist, TableScorer

_SHORTLIST_SHARE = 0.25
"""Of the items. A longer shortlist would save nothing."""


class GenerativeScorer(DrawScorer):
    """Solves new rows from the model's density, and lists by a summary of a large posterior."""

    def solve(self, problem: Unsolved, side: Side, rows: np.ndarray) -> None:
        refitting.refit(problem, side, rows)

    def user_extras(self, query: Query, new: Interactions) -> Params | None:
        model, extras = self.fit.model, query.draws.context.extras
        wanted = {name for name in extras if side_of(name) == "user"}
        if not wanted:
            return {}
        if len(rows := np.flatnonzero(described(extras, new, "user", model.reads_features))):
            if (query.position[rows] >= 0).any():  # Their features must join those of training.
                return None
            features = cast(pd.DataFrame, new.user_features).iloc[rows]
            traits = model.user_traits(self.context.extras, self.fit.data, features)
            if "user_traits" not in traits:
                return None
            for name, values in traits.items():
                extras[name][rows] = values
        found = model.user_extras(extras, query.entries.data)
        if wanted - found.keys():
            return None
        return {name: a.astype(self.context.center.dtype) for name, a in found.items()}

    def explain_latent(self, query: Query, item: int, latent: float) -> list[pd.DataFrame]:
        if not (self.fit.model.has(Conjugate) and query.known[0] and latent):
            return super().explain_latent(query, item, latent)
        history, amounts = query.histories(), attribution.by_entry(query, item)
        by_item = part("latent", amounts, self.fit.data.items.take(history.item), history.value)
        return [by_item, part("latent", latent - amounts.sum())]

    def on_host(
        self, query: Query, n_users: int, k: int, filters: Filters
    ) -> Scorer | Shortlist | None:
        if not self.fit.is_posterior:
            return super().on_host(query, n_users, k, filters)
        summary = posterior_summary.if_worthwhile(query.draws, n_users, filters.size, query.context)
        if summary is None:
            return None
        # Shortlist by the linear predictor, then rescore through the likelihood. The two orders
        # differ only through the cells' variances, and more so once bounds add those to the score.
        length = (2 if query.sds is None else 4) * (k + 4)
        is_short = length <= _SHORTLIST_SHARE * filters.size
        if summary.link is None or filters.adjustment is not None or not is_short:
            return TableScorer(self.fit, functools.partial(summary.table, sds=query.sds))
        predictor = functools.partial(summary._replace(link=None).table, sds=query.sds)

        def rescore(rows: np.ndarray, items: np.ndarray, predictors: np.ndarray) -> np.ndarray:
            return summary.listed(query.slot[rows], items, query.sds)

        return Shortlist(TableScorer(self.fit, predictor), query, rescore, length, is_bound=False)
