"""Normalized discounted cumulative gain."""

import numpy as np


def _discount(places: int) -> np.ndarray:
    return 1 / np.log2(np.arange(2, places + 2))


def dcg(gains: np.ndarray) -> np.ndarray:
    """(users,) from the (users, places) gains."""
    return gains @ _discount(gains.shape[1])


def ndcg(hits: np.ndarray, relevant: np.ndarray, k: int) -> np.ndarray:
    """(users,) with binary gain, from (users, at most k) hits and (users,) relevant counts."""
    return dcg(hits) / _discount(relevant.max(initial=1)).cumsum()[relevant.clip(1, k) - 1]
