"""Selection by the rating, P(rated | r) = Phi(a + slope r): weights, and slopes from data."""

from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtri

from probrec.data import Interactions
from probrec.data.inclusion import rated_share
from probrec.models.likelihoods.levels import level_counts

_BINS = 100


def mills_ratio(chance: Any) -> np.ndarray:
    """What one probit adds to the logarithm of a small chance: phi(z) / Phi(z)."""
    return np.exp(-(ndtri(chance) ** 2) / 2) / np.sqrt(2 * np.pi) / chance


def slope_grid(ratings: np.ndarray) -> np.ndarray:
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
        width, slopes = np.ptp(ratings) / _BINS or 1, slope_grid(ratings)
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


def slope_draws(
    rated: Interactions, shown: np.ndarray, means: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Draws of the slope that raises each of the population's `means` to that of the entries.

    `shown` are ratings of random cells, which give the population's shape.
    """
    grid, values = Reweighting.of(shown, share := rated_share(rated), 1), rated.value.astype(float)
    error = values.std() * np.sqrt((1 - share) / len(values))
    rises = random.normal(values.mean() - means, error)
    return np.interp(rises, grid.means(shown) - shown.mean(dtype=float), grid.slopes)


def level_slope_draws(
    rated: Interactions, levels: np.ndarray, shares: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Draws of the slopes between levels, from (draws, levels) their shares of all the cells."""
    observed = random.dirichlet(level_counts(levels, rated.value) + 0.5, len(shares))
    chances = rated_share(rated) * observed / np.maximum(shares, 1e-9)
    return np.diff(ndtri(chances.clip(1e-12, 0.999))) / np.diff(levels)
