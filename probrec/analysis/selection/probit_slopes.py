"""Selection by the rating alone, P(rated | r) = Phi(a + slope r): its weights and its slopes."""

from typing import Literal

import numpy as np
from scipy.special import log_ndtr, logsumexp, ndtri

from probrec.data import Interactions
from probrec.data.inclusion import rated_share
from probrec.models.likelihoods.levels import level_counts

_BINS = 100  # Continuous ratings are binned, so that the cost does not grow with the data.


def slope_grid(ratings: np.ndarray) -> np.ndarray:
    """Slopes from -5 to 5 probits per standard deviation of the ratings, densest around 0."""
    return np.sinh(np.linspace(-3, 3, 241)) / 2 / (ratings.std(dtype=float) or 1)


def weighted_means(
    ratings: np.ndarray, share: float, power: Literal[1, -1], quantities: list[np.ndarray]
) -> list[np.ndarray]:
    """At each slope of the grid, the mean of each quantity, which has a value for each rating.

    The weights are (P(rated | r) / share)^power, where `share` is P(rated). By Bayes' rule that
    ratio is P(r | rated) / P(r). So a power of 1 makes the ratings of random cells look
    self-selected, and -1 does the reverse. The weights' mean is 1, which sets the intercept a.
    """
    from scipy.optimize.elementwise import find_root  # It is slow to import.

    ratings = ratings.astype(float)
    width, slopes = np.ptp(ratings) / _BINS or 1, slope_grid(ratings)
    _, bins, counts = np.unique(ratings // width, return_inverse=True, return_counts=True)
    centred = np.bincount(bins, ratings) / counts - ratings.mean()

    def log_weights(intercept: np.ndarray, slope: np.ndarray) -> np.ndarray:
        return power * (log_ndtr(intercept[:, None] + np.outer(slope, centred)) - np.log(share))

    def log_mean_weight(intercept: np.ndarray, slope: np.ndarray) -> np.ndarray:
        return logsumexp(log_weights(intercept, slope), axis=1, b=counts / len(ratings))

    # At one end of this bracket every P(rated | r) is below `share`, and at the other above.
    reach = np.abs(slopes) * np.abs(centred).max() + 1
    bracket = ndtri(share) - reach, ndtri(share) + reach
    weights = np.exp(log_weights(find_root(log_mean_weight, bracket, args=(slopes,)).x, slopes))
    return [weights @ np.bincount(bins, each) / len(ratings) for each in quantities]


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
    (selected,) = weighted_means(shown, share, 1, [shown])
    return np.interp(differences, selected - shown.mean(dtype=float), slope_grid(shown))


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
