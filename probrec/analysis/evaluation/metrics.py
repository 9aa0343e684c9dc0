"""Metrics as sums by user, from which means and their standard errors follow."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from probrec.ops.ndcg import ndcg


class Estimate(NamedTuple):
    """A metric, and each user's first-order influence on it.

    A user's errors are correlated, so standard errors treat users as the independent units.
    """

    value: float
    influence: np.ndarray  # (users,), NaN for a user that the metric leaves out

    @classmethod
    def ratio(cls, totals: np.ndarray, sizes: np.ndarray) -> "Estimate":
        """`totals.sum() / sizes.sum()`, both by user."""
        if not sizes.sum():
            return cls(np.nan, np.full(len(sizes), np.nan))
        value = totals.sum() / sizes.sum()
        with np.errstate(invalid="ignore"):  # a log density may be -inf
            influence = np.where(sizes > 0, (totals - value * sizes) / sizes.sum(), np.nan)
        return cls(float(value), influence)

    def root(self) -> "Estimate":
        """The square root, by the delta method."""
        root = np.sqrt(self.value)
        return Estimate(float(root), self.influence / (2 * root) if root else self.influence)

    def minus(self, other: "Estimate") -> "Estimate":
        """The difference, paired by user."""
        pair = np.array([self.influence, -other.influence])
        influence = np.where(np.isnan(pair).all(0), np.nan, np.nansum(pair, 0))
        return Estimate(self.value - other.value, influence)

    @property
    def standard_error(self) -> float:
        users = np.isfinite(self.influence).sum()
        if users < 2 or not np.isfinite(self.value):
            return np.nan
        return float(np.sqrt(np.nansum(self.influence**2) * users / (users - 1)))


def averager(
    user: np.ndarray, users: int, weight: np.ndarray | None = None, total: float | None = None
) -> Callable[..., Estimate]:
    """A function that gives the weighted mean of one value for each entry of `user`.

    Given a `total`, in which all users have equal parts, it divides by that and not by the weights.
    """
    weights = np.ones(len(user)) if weight is None else weight
    sizes = np.bincount(user, weights, users) if total is None else np.full(users, total / users)
    return lambda values: Estimate.ratio(np.bincount(user, weights * values, users), sizes)


def list_metrics(hits: np.ndarray, relevant: np.ndarray, k: int) -> dict[str, Estimate]:
    """Means over the users with a relevant item, with binary gain.

    Args:
        hits: (users, at most k) whether the item at each rank is relevant; gaps are False.
        relevant: (users,) the number of each user's relevant items.
    """
    ranks = np.arange(1, hits.shape[1] + 1)
    by_user = {
        "ndcg": ndcg(hits, relevant, k),
        "recall": hits.sum(1) / relevant.clip(1),
        "precision": hits.sum(1) / k,
        "hit": hits.any(1),
        "mrr": (hits / ranks).max(1, initial=0),
    }
    counted = (relevant > 0).astype(float)
    return {name: Estimate.ratio(values * counted, counted) for name, values in by_user.items()}


def catalogue_metrics(listed: np.ndarray, n_items: int) -> dict[str, float]:
    """How evenly lists use the catalogue. `listed` has the position of every listed item.

    Coverage is the share of items listed at all. Gini is 0 if all are listed equally often, and
    near 1 if a few take every place.
    """
    counts = np.sort(np.bincount(listed, minlength=n_items))
    tilt = 2 * np.arange(1, n_items + 1) - n_items - 1
    gini = tilt @ counts / (n_items * len(listed)) if len(listed) else np.nan
    return {"coverage": np.count_nonzero(counts) / n_items, "gini": float(gini)}


def with_errors(estimates: dict[str, Estimate | float]) -> pd.Series:
    """The values, followed by a `name_se` for each that has a standard error."""
    values = {n: e.value if isinstance(e, Estimate) else e for n, e in estimates.items()}
    errors = {f"{n}_se": e.standard_error for n, e in estimates.items() if isinstance(e, Estimate)}
    return pd.Series(values | errors, dtype=float)
