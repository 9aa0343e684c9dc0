"""`fit_anchored`: a small sample of randomly shown ratings sets the selection."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from probrec.analysis.evaluation import metrics
from probrec.analysis.selection.propensities import require_anchor
from probrec.data import Interactions, cells_of, locate, require_entries
from probrec.data.cleaning import cell_keys
from probrec.data.inclusion import rated_share
from probrec.fitting import fit
from probrec.models.base import Context, FactorModel
from probrec.models.likelihoods.levels import level_counts
from probrec.models.selection.mnar import MNAR, rating_model
from probrec.results.fit import Fit
from probrec.solvers.base import Solver

_FEWEST = 10
_ENOUGH_FOR_A_LEVEL = 100
_MOST_FITS = 6
_TOLERANCE = 0.35
"""The search stops once its next step is this small, in standard errors."""

_PROBE = 0.1
"""The least distance between the first two fits of one slope, in probits for a spread of ratings.
Closer fits would differ by their solver's noise as much as by their slopes."""


class _Gap(NamedTuple):
    """How the anchor differs from some predictions, as roughly the excess of each slope."""

    excess: np.ndarray  # (slopes,)
    noise: np.ndarray  # (slopes, slopes) its sampling covariance


def fit_anchored(
    train: Interactions,
    anchor: Interactions,
    *,
    ratings: FactorModel | None = None,
    solver: Solver | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Fit:
    """Fit `MNAR` to `train`, with the slope at which it predicts the anchor best.

    One slope is set by least squares. An anchor with 100 ratings for each level of an ordinal
    model sets one slope for each step between levels, to match each level's share, and so can show
    that both ends of the scale are over-reported. The slopes are found by Newton's method, which
    usually takes three fits to `train` alone. A last fit learns from the anchor's ratings too.

    Args:
        train: self-selected ratings.
        anchor: ratings of randomly shown items, at least 10; a few hundred serve well.
        ratings: the rating model; by default ordinal for up to 12 levels, else Gaussian.

    Returns:
        The fit at the chosen slope, which its intervals take as known. Its `details` has `slope`
        and `population_mean`, and their standard errors as `slope_se` and `population_mean_se`.
    """
    require_entries("train", train)
    require_anchor(train, anchor)
    if len(anchor) < _FEWEST:
        raise ValueError(
            f"An anchor of {len(anchor)} ratings cannot set the selection. Collect at least "
            f"{_FEWEST}, better a few hundred, or use sensitivity."
        )
    train = dataclasses.replace(train, kind="ratings")
    shown = _unchosen(train, anchor)
    ratings = rating_model(train, anchor) if ratings is None else ratings
    model = MNAR(ratings, 0.0).adapt(train.extend(anchor))  # The anchor may have other levels.
    solve = functools.partial(fit, solver=solver, seed=seed, progress=progress)
    model, details = _search(model, train, anchor, solve)
    result = solve(model, train.extend(shown))
    details["population_mean"] = result.model.population_mean(result.draws, result.context)
    return dataclasses.replace(result, details=result.details | details)


def _unchosen(train: Interactions, anchor: Interactions) -> Interactions:
    """The anchor's ratings in those of train's cells that have no entry."""
    users, items = cells_of(anchor)
    user, item = locate(train.users, users, "user"), locate(train.items, items, "item")
    if not (known := (user >= 0) & (item >= 0)).any():
        raise ValueError(
            "No rating of the anchor has both its user and its item in train. Check that the two "
            "use the same ids."
        )
    taken = cell_keys(train.user_index, train.item_index, train.shape)
    new = known & ~pd.Index(cell_keys(user, item, train.shape)).isin(taken)
    kept, shown = anchor.take(new), np.ones(new.sum(), bool)
    entries = user[new], item[new], kept.value, kept.time
    return Interactions(train.users, train.items, *entries, shown=shown, context=kept.context)


def _search(
    model: MNAR, train: Interactions, anchor: Interactions, solve: Callable[..., Fit]
) -> tuple[MNAR, dict[str, Any]]:
    """The model at the slopes where a fit to `train` alone predicts the anchor, and a report."""
    levels = np.array(model.ordinal_levels())
    by_level = 2 < len(levels) <= len(anchor) / _ENOUGH_FOR_A_LEVEL
    slopes = np.zeros(len(levels) - 1 if by_level else 1)
    spread = float(Context.of(train).spread)
    prior = _prior_precision(len(slopes), spread)

    def newton(gap: _Gap, gain: float) -> tuple[np.ndarray, np.ndarray]:
        """The step in the slopes, and their precision, if the excess is `gain` times the truth."""
        weight = np.linalg.inv(gap.noise)
        precision = gain**2 * weight + prior
        return -np.linalg.solve(precision, gain * weight @ gap.excess + prior @ slopes), precision

    # The first step needs no fit: it compares the anchor with the training ratings as they are.
    errors, response = anchor.value - train.value.mean(), None
    if by_level:
        gap = _level_gap(
            train, anchor, levels, level_counts(levels, train.value)[None] / len(train), 1.0
        )
    else:
        gap = _error_gap(train, spread, errors, response, 1.0)
    step, evidence = newton(gap, 1.0)[0], np.ones(2)
    for fits in range(1, _MOST_FITS + 1):
        slopes, before, earlier = slopes + step, gap, errors
        model = model.replace(slope=tuple(slopes) if by_level else slopes[0])
        result = solve(model, train)
        model = result.model  # A point solver's scales are settled once.
        errors, inflation = _errors(result, anchor)
        if by_level:
            gap = _level_gap(train, anchor, levels, result.probabilities(anchor).values, inflation)
        else:
            if fits == 2:
                response = (errors - earlier) / step
                before = _error_gap(train, spread, earlier, response, inflation)
            gap = _error_gap(train, spread, errors, response, inflation)
        if fits > 1:  # How far the last steps really moved the predictions sets the gain.
            moves = np.column_stack([gap.excess - before.excess, step])
            evidence = evidence / 4 + step @ np.linalg.solve(gap.noise, moves)
        step, precision = newton(gap, np.clip(evidence[0] / evidence[1], 0.2, 5))
        if fits == 1 and not by_level:
            step = np.copysign(np.maximum(abs(step), _PROBE / spread), step)
        elif settled := step @ precision @ step < _TOLERANCE**2 * len(slopes):
            break

    slope_se = np.sqrt(np.diag(np.linalg.inv(precision)))
    mean_se = float(np.sqrt(inflation * errors.var() / len(anchor)))
    found = ", ".join(f"{s:.3g} +- {se:.2g}" for s, se in zip(slopes, slope_se, strict=True))
    what = "the slopes between levels" if by_level else "the slope"
    notes = [f"An anchor of {len(anchor):,} ratings set {what} to {found}, in {fits} fit(s)."]
    if not settled or abs(errors.mean()) > 2 * mean_se + 1e-4 * result.context.spread:
        notes.append(
            f"The fit still misses the anchor, on average by {-errors.mean():.2g}: selection by "
            "the rating does not explain the difference. Check that the anchor is a random sample."
        )
    return model, {
        "slope": slopes.tolist() if by_level else slopes.item(),
        "slope_se": slope_se.tolist() if by_level else slope_se.item(),
        "population_mean_se": mean_se,
        "notes": notes,
    }


def _prior_precision(count: int, spread: float) -> np.ndarray:
    """The slopes' mean has `MNAR`'s wide prior; each differs from it by about 1 / spread."""
    average = np.full((count, count), 1 / count)
    return spread**2 * (average / (4 * count) + np.eye(count) - average)


def _errors(result: Fit, anchor: Interactions) -> tuple[np.ndarray, float]:
    """The anchor less its predictions, and the variance of their mean over that if independent."""
    errors = anchor.value - result.predict(anchor)["mean"].to_numpy()
    # One user's errors are correlated, and the fit has a sampling error of its own.
    clustered = metrics.averager(anchor.user_index, anchor.n_users)(errors).standard_error ** 2
    inflation = np.fmax(clustered * len(anchor) / (errors.var() or 1), 1)
    return errors, inflation + len(anchor) / len(result.data)


# The training ratings fix P(r | rated), so a change of slope tilts P(r) by the change in
# 1 / P(rated | r). Both gaps undo that tilt, to first order.


def _rate(chance: Any) -> np.ndarray:
    """The derivative of log Phi(z) where Phi(z) is `chance`."""
    chance = np.minimum(chance, 0.9)
    return np.exp(-(ndtri(chance) ** 2) / 2) / np.sqrt(2 * np.pi) / chance


def _error_gap(
    train: Interactions,
    spread: float,
    errors: np.ndarray,
    response: np.ndarray | None,
    inflation: float,
) -> _Gap:
    """From a regression of the errors on their derivatives by the slope, once those are known."""
    floor = 1e-4 * spread**2
    variance = errors.var() + floor
    if response is None:
        response = np.full(len(errors), _rate(rated_share(train)) * variance)
    squares = response @ response + floor**2
    return _Gap(
        np.array([response @ errors / squares]), np.array([[inflation * variance / squares]])
    )


def _level_gap(
    train: Interactions, anchor: Interactions, levels: np.ndarray, chances: Any, inflation: float
) -> _Gap:
    """From the counts of each level. `chances` is (anchor or 1, levels)."""
    # Half a rating in each level keeps the slope beside an empty one finite.
    seen, expected = level_counts(levels, anchor.value) + 0.5, len(anchor) * chances.mean(0) + 0.5
    rated = rated_share(train) * (level_counts(levels, train.value) + 0.5) / len(train)
    rates = _rate(rated * len(anchor) / np.sqrt(seen * expected))
    to_slopes = np.diff(np.diag(1 / rates), axis=0) / np.diff(levels)[:, None]
    noise = inflation * (to_slopes / seen) @ to_slopes.T
    return _Gap(to_slopes @ np.log(seen / expected), noise)
