"""All the cells, rated or not: a sample of them, and the sampling error of their mean rating."""

import math

import numpy as np
import pandas as pd

from probrec.core import SIDES
from probrec.data import Interactions

_CELLS = 2**14  # A mean over this many has an error below 1% of their standard deviation.

_TYPICAL_CORRELATION = 0.1
"""The prior guess at the correlation of one user's errors, or one item's. It has the weight of one
user, since an anchor from a single user says nothing about that correlation."""


def even_cells(
    users: pd.Index, items: pd.Index, like: Interactions, count: int = _CELLS
) -> pd.DataFrame:
    """A sample of `count` cells, `like_entries`, with every user equally often, and every item.

    If there are no more cells than that, it has all of them. It is the same on every call.
    """
    shape, random = (len(users), len(items)), np.random.default_rng(0)
    if math.prod(shape) <= count:
        user, item = np.indices(shape).reshape(2, -1)
    else:
        user, item = (random.permutation(np.resize(random.permutation(n), count)) for n in shape)
    return like_entries(users[user], items[item], like)


def like_entries(user: pd.Index, item: pd.Index, data: Interactions) -> pd.DataFrame:
    """A frame of the cells, each with the time and the context of a random entry of `data`."""
    entries = data.to_frame().iloc[np.random.default_rng(0).integers(len(data), size=len(user))]
    entries = entries.drop(columns=["value", "weight"], errors="ignore").reset_index(drop=True)
    return entries.assign(user=user, item=item)


def variance_of_mean(
    errors: np.ndarray, variance: float, anchor: Interactions, shape: tuple[int, int]
) -> float:
    """The sampling variance of the anchor's mean error, as an estimate of that of all cells.

    A simple random sample of n out of N cells gives variance (1/n - 1/N). Suppose that two errors
    of one user have covariance c. If the anchor has P ordered pairs of ratings by the same user,
    they add c P / n^2, of which c / users is shared with the mean of all cells. Likewise for items.

    Args:
        errors: the anchor's ratings less their predictions.
        variance: the variance of one error.
        shape: the numbers of users and items in the population.
    """
    errors, n = errors - errors.mean(), len(errors)
    population = max(math.prod(shape), 1.01 * n)  # Even a census keeps a little error.
    total = if_independent = variance * (1 / n - 1 / population)
    for side, rows in zip(SIDES, shape, strict=True):
        index, sizes = getattr(anchor, f"{side}_index"), getattr(anchor, f"{side}_counts")
        pairs = sizes @ (sizes - 1.0)
        mean_product = (np.sum(np.bincount(index, errors) ** 2) - errors @ errors) / max(pairs, 1)
        # After centring, E[mean_product] is about c (1 - P / n^2) - variance / n. Solve for c,
        # and limit the correction to a factor of 10 when nearly all pairs share a user.
        covariance = max(mean_product + variance / n, 0) / max(1 - pairs / n**2, 0.1)
        freedom = max(int(np.sum(sizes > 1)) - 1, 0)
        covariance = (freedom * covariance + _TYPICAL_CORRELATION * variance) / (freedom + 1)
        total += covariance * (pairs / n**2 - 1 / max(rows, int(np.count_nonzero(sizes))))
    # A balanced anchor does better than a random one, but a noisy c must not overstate that.
    return max(total, if_independent / 2)
