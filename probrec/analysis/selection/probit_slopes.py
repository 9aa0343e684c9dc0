"""Selection by the rating alone, P(rated | r) = Phi(a + slope r): its weights and its slopes."""

from typing import Literal, NamedTuple

import numpy as np
from scipy.special import log_ndtr, logsumexp, ndtri

from probrec.data import Interactions
from probrec.data.inclusion import rated_share
from probrec.models.likelihoods.levels import level_counts

_BINS = 100
"""Continuous ratings are grouped into this many bins, so the cost does not grow with the data."""


def slope_grid(ratings: np.ndarray) -> np.ndarray:
    """Slopes from -5 to 5 probits per standard deviation of the ratings, densest around 0."""
    return np.sinh(np.linspace(-3, 3, 241)) / 2 / (ratings.std(dtype=float) or 1)


class Reweighting(NamedTuple):
    """Weights that apply selection to some ratings, or undo it, at each slope of a grid.

    Attributes:
        bins: (entries,) the bin of each rating.
        weights: (slopes, bins) the weight of one rating. At each slope, those of all sum to 1.
    """

    slopes: np.ndarray
    bins: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, ratings: np.ndarray, share: float, power: Literal[1, -1]) -> "Reweighting":
        """The weights (P(rated | r) / share)^power, where `share` is P(rated).

        By Bayes' rule, P(r | rated) / P(r) = P(rated | r) / share. So a power of 1 makes the
        ratings of random cells look self-selected, and a power of -1 does the reverse. A ratio of
        densities has a mean of 1, and that equation sets the intercept a at each slope.
        """
        from scipy.optimize.elementwise import find_root  # It is slow to import.

        ratings = ratings.astype(float)
        width, slopes = np.ptp(ratings) / _BINS or 1, slope_grid(ratings)
        _, bins, counts = np.unique(ratings // width, return_inverse=True, return_counts=True)
        centred = np.bincount(bins, ratings) / counts - ratings.mean()

        def log_weights(intercept: np.ndarray, slope: np.ndarray) -> np.ndarray:
            probits = intercept[:, None] + np.outer(slope, centred)
            return power * (log_ndtr(probits) - np.log(share))

        def log_mean_weight(intercept: np.ndarray, slope: np.ndarray) -> np.ndarray:
            return logsumexp(log_weights(intercept, slope), axis=1, b=counts / len(ratings))

        # At one end of this bracket every P(rated | r) is below `share`, and at the other above.
        reach = np.abs(slopes) * np.abs(centred).max() + 1
        bracket = ndtri(share) - reach, ndtri(share) + reach
        intercepts = find_root(log_mean_weight, bracket, args=(slopes,)).x
        return cls(slopes, bins, np.exp(log_weights(intercepts, slopes)) / len(ratings))

    def means(self, of_entries: np.ndarray) -> np.ndarray:
        """(slopes,) the weighted mean of a quantity that has a value for each rating."""
        return self.weights @ np.bincount(self.bins, of_entries)


def slope_draws(
    rated: Interactions, shown: np.ndarray, means: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """For each draw of the population mean, the slope that would raise it to the observed mean.

    Args:
        rated: the self-selected entries.
        shown: ratings of random cells, which give the shape of the population's distribution.
        means: the draws of the population mean.
    """
    share, values = rated_share(rated), rated.value.astype(float)
    standard_error = values.std() * np.sqrt((1 - share) / len(values))  # of a finite population
    differences = random.normal(values.mean() - means, standard_error)
    grid = Reweighting.of(shown, share, power=1)
    return np.interp(differences, grid.means(shown) - shown.mean(dtype=float), grid.slopes)


def level_slope_draws(
    rated: Interactions, levels: np.ndarray, shares: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Draws of the slopes between adjacent levels, given (draws, levels) `shares` of all cells.

    P(rated | r) = P(rated) P(r | rated) / P(r), and P(r | rated) has Jeffreys' prior.
    """
    observed = random.dirichlet(level_counts(levels, rated.value) + 0.5, len(shares))
    propensities = rated_share(rated) * observed / np.maximum(shares, 1e-9)
    probits = ndtri(propensities.clip(1e-12, 0.999))  # A draw may imply one of 0, or above 1.
    return np.diff(probits) / np.diff(levels)
