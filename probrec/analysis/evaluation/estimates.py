"""`Estimate`: a metric from sums by user, with a standard error clustered by user."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd


class Estimate(NamedTuple):
    """A metric, and each user's first-order influence on it.

    A user's errors are correlated, so standard errors treat users as the independent units. To
    first order the metric's error is the sum of their influences, so its variance is estimated by
    the sum of their squares (the cluster-robust, or sandwich, estimate).
    """

    value: float
    influence: np.ndarray  # (users,), NaN for a user that the metric leaves out
    own: np.ndarray  # (users,), the metric of each user's entries alone

    @classmethod
    def ratio(cls, totals: np.ndarray, sizes: np.ndarray) -> "Estimate":
        """`totals.sum() / sizes.sum()`, both by user."""
        own = np.divide(totals, sizes, out=np.full(len(sizes), np.nan), where=sizes > 0)
        if not sizes.sum():
            return cls(np.nan, own, own)
        value = totals.sum() / sizes.sum()
        with np.errstate(invalid="ignore"):  # a log density may be -inf
            influence = np.where(sizes > 0, (totals - value * sizes) / sizes.sum(), np.nan)
        return cls(float(value), influence, own)

    @classmethod
    def mean(
        cls, values: np.ndarray, user: np.ndarray, users: int, weight: np.ndarray | None = None
    ) -> "Estimate":
        """The weighted mean of `values`. `user` has each one's position among the `users`."""
        totals = np.bincount(user, values if weight is None else weight * values, users)
        return cls.ratio(totals, np.bincount(user, weight, users))

    def root(self) -> "Estimate":
        """The square root, by the delta method. A doubly robust mean square can be below 0."""
        root = np.sqrt(np.maximum(self.value, 0))
        influence = self.influence / (2 * root) if root else self.influence
        return Estimate(float(root), influence, np.sqrt(np.maximum(self.own, 0)))

    def minus(self, other: "Estimate") -> "Estimate":
        """The difference, paired by user."""
        pair = np.array([self.influence, -other.influence])
        influence = np.where(np.isnan(pair).all(0), np.nan, np.nansum(pair, 0))
        with np.errstate(invalid="ignore"):  # a log density may be -inf
            return Estimate(self.value - other.value, influence, self.own - other.own)

    @property
    def standard_error(self) -> float:
        users = np.isfinite(self.influence).sum()
        if users < 2 or not np.isfinite(self.value):
            return np.nan
        return float(np.sqrt(np.nansum(self.influence**2) * users / (users - 1)))


def with_errors(estimates: Mapping[str, Estimate | float]) -> pd.Series:
    """The values, followed by a `name_se` for each that has a standard error."""
    values = {n: e.value if isinstance(e, Estimate) else e for n, e in estimates.items()}
    errors = {f"{n}_se": e.standard_error for n, e in estimates.items() if isinstance(e, Estimate)}
    return pd.Series(values | errors, dtype=float)
