"""The textbook item-item model."""

from typing import ClassVar, Self

import numpy as np
import pandas as pd

from probrec.core import Open, Params, Path, Side, Survey, intake
from probrec.data import Interactions
from probrec.data.inclusion import are_thumbs
from probrec.models.base import Baseline
from probrec.models.baselines.offsets import unit_weight, with_rows
from probrec.models.choice.picks import PickScorer, picks
from probrec.ops import gram, memory
from probrec.ops.settings import Positive
from probrec.serving.filters import Items
from probrec.serving.fitted import Fitted
from probrec.serving.query import Histories, Query
from probrec.serving.scorers.explanations import explanation, part


class EASE(Baseline):
    """A user's row of picks is Gaussian, and an item's score is its expectation given the others.

        x_u ~ Normal(0, X'X + penalty I)        P = (X'X + penalty I)^-1
        E[x_ui | the rest of x_u] = x_u B_i,    B_ji = -P_ji / P_ii,  B_ii = 0

    This is Steck's (2019) EASE. X has a 1 for each pick, whatever its value; a count of 0 or a
    thumb down is no pick. `item_field` is B', so memory grows with the square of the items: 400 MB
    for 10,000. `Choice` has no such limit.

    Args:
        penalty: the ridge penalty. Left out, it is chosen by nDCG on a validation part of the
            training data.

    Examples:
        >>> fit = pr.fit(pr.EASE(penalty=100), pr.simulate_counts(200, 50, 2000))
        >>> fit.params["item_field"].shape
        (50, 50)
    """

    penalty: Positive | None = None

    axes: ClassVar = {"item_field": ("item", "source"), "item_precision": ("item",)}
    predicts_ratings = False
    kind = "counts"

    def adapt(self, data: Interactions) -> Self:
        if data.kind == "counts":
            intake.require_non_negative(self, data)
        return self

    def open_settings(self, survey: Survey) -> dict[Path, Open]:
        if self.penalty is not None:
            return {}
        # The largest eigenvalue that noise alone would give X'X is the penalty's natural unit.
        return {("penalty",): Open(lambda _: 0.8 * survey.noise_norm**2, 2, 5, learned=False)}

    def estimate(self, data: Interactions) -> Params:
        size = 4.0 * (data.n_items**2 + data.n_users**2 * (data.n_users < data.n_items))
        what = f"EASE on {data.n_items:,} items"
        memory.require(size, what, "Use Choice, which needs no such array.", on_device=False)
        field = gram.precision(picks(data), self.fields()["penalty"])
        field /= -(diagonal := field.diagonal().copy())
        np.fill_diagonal(field, 0)
        return {"item_field": field.T, "item_precision": diagonal}

    def fold_in(self, params: Params, data: Interactions, side: Side, rows: np.ndarray) -> Params:
        """An item is regressed on those that the fit knew. Only a new fit lets it speak of them."""
        if side == "user":  # A user has no parameters, only a history.
            return params
        whole = self.estimate(data)
        whole["item_field"] = whole["item_field"][:, : params["item_field"].shape[1]]
        return params | {name: with_rows(params[name], new, rows) for name, new in whole.items()}

    def scorer(self, fit: Fitted) -> PickScorer:
        return _Regression(fit)


class _Regression(PickScorer):
    def __init__(self, fit: Fitted) -> None:
        super().__init__(fit)
        self.field = _by_picked_item(fit.params["item_field"])
        self.has_thumbs, self.unit_weight = are_thumbs(fit.data), unit_weight(fit.data)
        self.scale = fit.params["item_precision"] ** 0.5

    def amounts(self, histories: Histories) -> np.ndarray:
        """(entries,) how many picks each counts for."""
        amounts = histories.amounts(self.unit_weight).astype(np.float32)
        return amounts * (histories.value > 0) if self.has_thumbs else amounts

    def table(self, query: Query, rows: np.ndarray, items: Items) -> np.ndarray:
        histories = query.histories(rows)
        return (histories.matrix(self.amounts(histories), len(self.field)) @ self.field)[:, items]

    def similar_items(self, rows: np.ndarray) -> np.ndarray:
        """Partial correlations: those that remain given all other items."""
        return self.field[:, rows].T * self.scale[rows, None] / self.scale.clip(min=1e-9)

    def explain(self, query: Query, item: int) -> pd.DataFrame:
        history = query.histories()
        amounts = self.amounts(history) * self.field[history.item, item]
        ids = self.data.items.take(history.item)
        return explanation(part("base", 0.0), part("neighbours", amounts, ids, history.value))


def _by_picked_item(field: np.ndarray) -> np.ndarray:
    """(items, items) weights, a row for each picked item, from a row for each that is predicted.

    A fit's array is in Fortran order, so nothing is copied. Items that joined later have zeros.
    """
    extra = len(field) - field.shape[1]
    return np.ascontiguousarray(np.pad(field.T, ((0, extra), (0, 0))) if extra else field.T)
