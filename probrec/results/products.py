"""Scores that are one matrix product, which the host computes with no compiling."""

from typing import Any, NamedTuple

import jax
import numpy as np

from probrec.core import Factors
from probrec.results.fitted import Fitted, cached


class Product(NamedTuple):
    """A users by items array, as the inner products of their vectors."""

    users: np.ndarray  # (users, rank)
    items: np.ndarray  # (items, rank)

    def table(self, users: Any, items: Any) -> np.ndarray:
        """(users, items) at some positions, or slices."""
        return self.users[users] @ self.items[items].T

    def listed(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """(users, k) at each user's own items."""
        return (self.items.take(items, 0) @ self.users[users, :, None])[..., 0]


def user_vectors(parts: Factors) -> np.ndarray:
    """(users, rank + 2), whose products with `item_vectors` are the affinities."""
    return _widened(parts.user_factors, 1, parts.mean + parts.user_bias)


def item_vectors(parts: Factors) -> np.ndarray:
    """(items, rank + 2)."""
    return _widened(parts.item_factors, parts.item_bias, 1)


def _widened(factors: Any, first: Any, second: Any) -> np.ndarray:
    vectors = np.empty((len(factors), factors.shape[1] + 2), jax.dtypes.canonicalize_dtype(float))
    vectors[:, :-2], vectors[:, -2], vectors[:, -1] = factors, first, second
    return vectors


@cached
def of_scores(fit: Fitted) -> Product | None:
    """A point estimate's scores, if they are its affinities."""
    if fit.origin is not None:
        whole = of_scores(fit.trained)
        return whole and whole._replace(users=user_vectors(fit.model.factors(fit.params)))
    if fit.is_posterior or fit.lookups or not fit.model.score_is_affinity:
        return None
    parts = fit.model.factors(fit.params)
    return Product(user_vectors(parts), np.asfortranarray(item_vectors(parts)))
