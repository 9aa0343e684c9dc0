"""How well chains have mixed, after Vehtari and others (2021). Draws are (chains, draws, n)."""

import numpy as np
from numpyro import diagnostics
from scipy.special import ndtri


def _halves(draws: np.ndarray) -> np.ndarray:
    half = draws.shape[1] // 2
    return np.concatenate([draws[:, :half], draws[:, -half:]]).astype(np.float64)


def _ranks(values: np.ndarray) -> np.ndarray:
    """As `scipy.stats.rankdata`, whose import would take longer than a whole check."""
    ordered = np.sort(values)
    ranks = (ordered.searchsorted(values) + ordered.searchsorted(values, "right") + 1) / 2
    return np.where(np.isnan(values), np.nan, ranks)


def _normal_scores(draws: np.ndarray) -> np.ndarray:
    pooled = draws.reshape(-1, draws.shape[2])
    ranks = np.apply_along_axis(_ranks, 0, pooled)
    return ndtri((ranks - 3 / 8) / (len(pooled) + 1 / 4)).reshape(draws.shape)  # Blom's


def r_hat(draws: np.ndarray) -> np.ndarray:
    """Rank-normalised split R-hat: the larger of that for location and that for spread."""
    halves = _halves(draws)
    folded = np.abs(halves - np.median(halves, axis=(0, 1)))
    return np.maximum(*(diagnostics.gelman_rubin(_normal_scores(x)) for x in (halves, folded)))


def effective_size(draws: np.ndarray) -> np.ndarray:
    """The effective sample size for the mean, at most n log10 n as in Stan and ArviZ."""
    count = draws.shape[0] * draws.shape[1]
    correlation_time = count / diagnostics.effective_sample_size(_halves(draws))
    return count / np.maximum(correlation_time, 1 / np.log10(count))
