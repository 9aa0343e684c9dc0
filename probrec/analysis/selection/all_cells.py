"""All the cells, rated or not: a sample of them, and the error of their mean rating."""

import math

import numpy as np
import pandas as pd

from probrec.core import SIDES
from probrec.data import Interactions

_CELLS = 2**14

_TYPICAL_CORRELATION = 0.1
"""Of one row's errors. It counts as one more row, since an anchor from a single user shows none."""


def even_cells(users: pd.Index, items: pd.Index, count: int = _CELLS) -> pd.DataFrame:
    """`count` cells in which all users, and all items, come equally often; or all, if fewer."""
    shape, random = (len(users), len(items)), np.random.default_rng(0)
    if math.prod(shape) <= count:
        user, item = np.indices(shape).reshape(2, -1)
    else:
        user, item = (random.permutation(np.resize(random.permutation(n), count)) for n in shape)
    return pd.DataFrame({"user": users[user], "item": items[item]})


def like_entries(cells: pd.DataFrame, data: Interactions) -> pd.DataFrame:
    """The cells, each with the time and the context of a random entry of `data`."""
    entries = np.random.default_rng(0).integers(len(data), size=len(cells))
    columns = data.to_frame().drop(columns=[*SIDES, "value", "weight"], errors="ignore")
    return cells.join(columns.iloc[entries].set_axis(cells.index))


def variance_of_mean(
    errors: np.ndarray, variance: float, anchor: Interactions, shape: tuple[int, int]
) -> float:
    """That of the anchor's mean error about the mean error of all cells, given one error's.

    One user's errors are correlated. That matters as far as the anchor has more pairs of ratings
    by one user than cells drawn at random would; likewise for items.
    """
    errors, count = errors - errors.mean(), len(errors)
    total = alone = variance * (1 / count - 1 / max(shape[0] * shape[1], 1.01 * count))
    for side, rows in zip(SIDES, shape, strict=True):
        index, sizes = getattr(anchor, f"{side}_index"), getattr(anchor, f"{side}_counts")
        pairs = sizes @ (sizes - 1.0)
        shared = (np.sum(np.bincount(index, errors) ** 2) - errors @ errors) / max(pairs, 1)
        # Centring hides the part that the anchor's own users have in common.
        shared = max(shared + variance / count, 0) / max(1 - pairs / count**2, 0.1)
        paired = max(int(np.sum(sizes > 1)) - 1, 0)
        shared = (paired * shared + _TYPICAL_CORRELATION * variance) / (paired + 1)
        total += shared * (pairs / count**2 - 1 / max(rows, int(np.count_nonzero(sizes))))
    return max(total, alone / 2)
