"""Scores that are one matrix product, which the host computes with no compiling."""

from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from probrec.core import Factors
from probrec.serving.draws import Draws
from probrec.serving.filters import Items
from probrec.serving.fitted import cached


class Product(NamedTuple):
    """A users by items array, as the inner products of their vectors."""

    users: np.ndarray  # (users, rank)
    items: np.ndarray  # (items, rank)

    def table(self, users: np.ndarray | slice, items: Items) -> np.ndarray:
        """(users, items) at some positions."""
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


def _widened(factors: np.ndarray, first: ArrayLike, second: ArrayLike) -> np.ndarray:
    vectors = np.empty((len(factors), factors.shape[1] + 2), jax.dtypes.canonicalize_dtype(float))
    vectors[:, :-2], vectors[:, -2], vectors[:, -1] = factors, first, second
    return vectors


@cached
def of_scores(draws: Draws) -> Product | None:
    """A point estimate's scores, if they are its affinities."""
    if draws.is_posterior or draws.lookups or not draws.model.score_is_affinity:
        return None
    parts = draws.model.factors(draws.draw(0))
    if draws.source is not None and (whole := of_scores(draws.source)):
        return Product(user_vectors(parts), whole.items)
    return Product(user_vectors(parts), np.asfortranarray(item_vectors(parts)))
