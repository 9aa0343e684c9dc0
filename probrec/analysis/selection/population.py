"""All the cells, rated or not: a sample of them, their mean rating, and the selection it shows."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import log_ndtr, ndtri

from probrec.data import Interactions
from probrec.data.inclusion import rated_share
from probrec.models.base import SIDES
from probrec.models.likelihoods.levels import level_counts

CELLS = 2**14

_BINS = 100

_TYPICAL_CORRELATION = 0.1
"""Of one row's errors. It counts as one more row, since an anchor from a single user shows none."""


def even_cells(users: pd.Index, items: pd.Index, count: int = CELLS) -> pd.DataFrame:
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


def mills_ratio(chance: Any) -> np.ndarray:
    """What one probit adds to the logarithm of a small chance: phi(z) / Phi(z)."""
    return np.exp(-(ndtri(chance) ** 2) / 2) / np.sqrt(2 * np.pi) / chance


def slopes_for(ratings: np.ndarray) -> np.ndarray:
    """A grid of slopes of selection, up to 5 probits for a standard deviation of the ratings."""
    return np.sinh(np.linspace(-3, 3, 241)) / 2 / (ratings.std(dtype=float) or 1)


class Reweighting(NamedTuple):
    """Weights that select some ratings, or undo their selection, at each of a grid of slopes.

        P(rated | r) = Phi(a + slope r), with the a at which a given share of the cells is rated

    Attributes:
        bins: (entries,) each rating's level, or its narrow bin.
        weights: (slopes, bins) of one rating. At each slope the ratings' weights sum to 1.
    """

    slopes: np.ndarray
    bins: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, ratings: np.ndarray, share: float, power: Literal[1, -1]) -> "Reweighting":
        """P(rated | r)^power: 1 for the ratings of random cells, and -1 for self-selected ones."""
        ratings = ratings.astype(float)
        width, slopes = np.ptp(ratings) / _BINS or 1, slopes_for(ratings)
        _, bins, counts = np.unique(ratings // width, return_inverse=True, return_counts=True)
        lifts = np.outer(slopes, np.bincount(bins, ratings) / counts - ratings.mean())
        probits, reach = np.zeros((len(slopes), 1)), np.abs(lifts).max() + 10
        for step in reach / 2.0 ** np.arange(1, 40):  # Bisection.
            weights = np.exp(np.minimum(power * (log_ndtr(probits + lifts) - np.log(share)), 100))
            totals = weights @ counts[:, None]
            probits -= power * step * np.sign(totals - len(ratings))
        return cls(slopes, bins, weights / totals)

    def means(self, of_entries: np.ndarray) -> np.ndarray:
        """(slopes,) the weighted mean of something that each rating has."""
        return self.weights @ np.bincount(self.bins, of_entries)


def probit_slopes(
    rated: Interactions, shown: np.ndarray, means: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Draws of the slope that raises each of the population's `means` to that of the entries.

    `shown` are ratings of random cells, which give the population's shape.
    """
    grid, values = Reweighting.of(shown, share := rated_share(rated), 1), rated.value.astype(float)
    error = values.std() * np.sqrt((1 - share) / len(values))
    rises = random.normal(values.mean() - means, error)
    return np.interp(rises, grid.means(shown) - shown.mean(dtype=float), grid.slopes)


def level_slopes(
    rated: Interactions, levels: np.ndarray, shares: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Draws of the slopes between levels, from (draws, levels) their shares of all the cells."""
    observed = random.dirichlet(level_counts(levels, rated.value) + 0.5, len(shares))
    chances = rated_share(rated) * observed / np.maximum(shares, 1e-9)
    return np.diff(ndtri(chances.clip(1e-12, 0.999))) / np.diff(levels)
