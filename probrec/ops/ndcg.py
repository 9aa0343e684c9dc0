"""Normalized discounted cumulative gain."""

import numpy as np


def ndcg(hits: np.ndarray, relevant: np.ndarray, k: int) -> np.ndarray:
    """(users,) with binary gain, from (users, at most k) hits and (users,) relevant counts."""
    discount = 1 / np.log2(np.arange(2, max(hits.shape[1], relevant.max(initial=1)) + 2))
    return hits @ discount[: hits.shape[1]] / discount.cumsum()[relevant.clip(1, k) - 1]
