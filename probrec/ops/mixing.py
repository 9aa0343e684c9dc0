"""How well chains have mixed, after Vehtari and others (2021). Draws are (chains, draws, n)."""

import numpy as np
from numpyro import diagnostics
from scipy.special import ndtri


def _halves(draws: np.ndarray) -> np.ndarray:
    half = draws.shape[1] // 2
    return np.concatenate([draws[:, :half], draws[:, -half:]]).astype(np.float64)


def _normal_scores(draws: np.ndarray) -> np.ndarray:
    """Blom's scores of the ranks, of which ties share the mean.

    The import of `scipy.stats.rankdata` would take longer than a whole check.
    """
    pooled = draws.reshape(-1, draws.shape[2]).T.copy()
    order, count = pooled.argsort(), pooled.shape[1]
    is_first = np.diff(np.take_along_axis(pooled, order, 1), prepend=np.nan) != 0
    # With the values sorted, the places of the first and the last of each one's ties.
    first = np.maximum.accumulate(is_first * np.arange(count), 1)
    ends = np.where(np.roll(is_first, -1, 1), np.arange(count), count)
    last = np.minimum.accumulate(ends[:, ::-1], 1)[:, ::-1]
    by_rank = ndtri((np.arange(1, count + 0.5, 0.5) - 3 / 8) / (count + 1 / 4))
    scores = np.empty(pooled.shape)
    np.put_along_axis(scores, order, by_rank[first + last], 1)
    return np.where(np.isnan(pooled), np.nan, scores).T.reshape(draws.shape)


def r_hat(draws: np.ndarray) -> np.ndarray:
    """Rank-normalised split R-hat: the larger of that for location and that for spread."""
    halves = _halves(draws)
    folded = np.abs(halves - np.median(halves, axis=(0, 1)))
    # Chains that are stuck apart have no R-hat for spread, and must keep the other.
    return np.fmax(*(diagnostics.gelman_rubin(_normal_scores(x)) for x in (halves, folded)))


def effective_size(draws: np.ndarray) -> np.ndarray:
    """The effective sample size for the mean, at most n log10 n as in Stan and ArviZ."""
    count = draws.shape[0] * draws.shape[1]
    correlation_time = count / diagnostics.effective_sample_size(_halves(draws))
    return count / np.maximum(correlation_time, 1 / np.log10(count))
