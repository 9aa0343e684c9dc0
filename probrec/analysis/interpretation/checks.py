"""Checks of the models' assumptions. Each names the one that it checks, and returns a frame."""

import dataclasses
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from probrec.analysis.evaluation.estimates import Estimate, with_errors
from probrec.analysis.evaluation.groups import count_bands
from probrec.analysis.evaluation.scoring import evaluate
from probrec.analysis.evaluation.tuning import tune
from probrec.core import SIDES, Recommender
from probrec.data import Interactions, cells_of, split
from probrec.fitting import fit as fit_model
from probrec.ops.settings import checked
from probrec.results.fit import Fit
from probrec.serving.cell_request import CellRequest
from probrec.solvers.solver import Solver

_MOST_LEVELS = 12  # Half stars have 10 levels. More values than this are grouped into tenths.
_SIMULATED_ENTRIES = 5000  # These give a mean probability to within about 0.002.
_RIVALS = 20  # random items for each test entry. They add little to the error between entries.


def rank_curve(
    model: Recommender,
    data: Interactions,
    ranks: Iterable[int] = (1, 2, 4, 8, 16, 32),
    **options: Any,
) -> pd.DataFrame:
    """Low rank: the validation metric and its standard error, by rank.

    If the matrix has low rank, the curve levels off or turns.

    Args:
        model: a model that has a `rank`.
        data: the training data, of which a part is held out.
        ranks: the ranks to try.
        **options: passed to `tune`.
    """
    return tune(model, data, rank=list(ranks), **options).trials.set_index("rank")


def error_by_activity(fit: Fit, test: Interactions) -> pd.DataFrame:
    """Additive and bilinear: test errors by the user's, then the item's, training entries.

    The error should fall as entries grow, and `residual`, the mean of rating less prediction,
    should stay within a few standard errors of zero.

    Args:
        fit: a fit of ratings.
        test: held-out ratings.
    """
    errors = test.value - _predictions(fit, test)
    tables = {}
    for side, ids in zip(SIDES, cells_of(test), strict=True):
        rows = fit.positions(ids, side)
        counts = np.where(rows >= 0, fit.context.counts(side)[rows], 0)
        tables[side] = _summaries(test, errors, count_bands(counts))
    return pd.concat(tables, names=["side", "training_entries"])


def residuals(
    fit: Fit, test: Interactions, by: Literal["prediction", "rating"] = "prediction"
) -> pd.DataFrame:
    """Constant Gaussian noise: the mean and `sd` of rating less prediction, by level.

    By "prediction", `residual` should be near zero and `sd` constant. By "rating", `residual` rises
    even under a true model, as noise is part of the rating: that shows how far predictions shrink.

    Args:
        fit: a fit of ratings.
        test: held-out ratings.
        by: whether levels are those of the "prediction" or of the "rating".
    """
    checked("by", by, Literal["prediction", "rating"])
    predictions = _predictions(fit, test)
    levels = _levels(test.value if by == "rating" else predictions)
    return _summaries(test, test.value - predictions, levels).rename_axis(by)


def calibration(
    fit: Fit,
    test: Interactions,
    intervals: Iterable[float] = (0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95),
) -> pd.DataFrame:
    """The noise's shape: the share of test values that each of a posterior's intervals covers.

    Compare `coverage` with `expected`, the share of the model's own simulated values that the
    intervals hold. That is more than was asked for where intervals end on the levels of a scale.

    Args:
        fit: a posterior.
        test: held-out ratings.
        intervals: the probabilities of the intervals.
    """
    _require_ratings(test, fit)
    fit.require_posterior("Calibration")
    names = ["interval_coverage", "interval_coverage_se", "interval_width"]
    metrics = ["interval_coverage", "interval_width"]
    rows = {p: evaluate(fit, test, metrics=metrics, interval=p)[names] for p in intervals}
    table = pd.DataFrame(rows, names).T.rename_axis("interval")
    table = table.rename(columns=lambda name: name.removeprefix("interval_"))

    some = test.take(np.random.default_rng(0).permutation(len(test))[:_SIMULATED_ENTRIES])
    low, high = fit.data.rating_range or (-np.inf, np.inf)  # The intervals are clipped so too.
    simulated = fit.simulate(some, rated=False).clip(low, high)

    def expected(interval: float) -> float:
        lower, upper = fit.predict(some, interval)[["lower", "upper"]].to_numpy(simulated.dtype).T
        return np.mean((lower <= simulated) & (simulated <= upper))

    return table.assign(expected=table.index.map(expected))


def rating_by_popularity(data: Interactions) -> pd.DataFrame:
    """Ignorable missingness: the mean of items' mean ratings, by their number of entries.

    If the much rated are the well rated, people choose what they like. A flat table does not
    prove the opposite, so also see what `sensitivity` makes of a range of slopes.

    Args:
        data: ratings.
    """
    _require_ratings(data)
    means = pd.Series(data.value, dtype=float).groupby(data.item_index).mean()
    groups = means.groupby(count_bands(data.item_counts[means.index]), observed=True)
    return groups.agg(items="size", rating="mean", rating_se="sem").rename_axis("entries")


def temporal_split(
    model: Recommender, data: Interactions, solver: Solver | None = None, seed: int = 0
) -> pd.DataFrame:
    """Stable tastes: RMSE or nDCG@10 when the latest fifth is held out, against a random fifth.

    The rows are kinds of `split`. "latest" differs from "user" only in that each user's test
    entries come last, so it isolates drift. "time" against "random" adds the arrival of new
    users and items, whose share of the test entries is `unknown`.

    Args:
        model: the model to fit to each split.
        data: entries with times.
        solver: by default the model's own.
        seed: sets every random choice.
    """
    splits = {by: split(data, by=by, seed=seed) for by in ("user", "latest", "random", "time")}
    rows = {}
    for by, (train, test) in splits.items():
        fit = fit_model(model, train, solver, seed=seed, progress=False)
        metric = "rmse" if fit.model.predicts_ratings else "ndcg@10"
        scores = evaluate(fit, test, metrics=metric)
        rows[by] = {name: scores[name] for name in (metric, f"{metric}_se")}
        rows[by]["unknown"] = scores["unknown"] / len(test)
    return pd.DataFrame(rows).T.rename_axis("split")


def implicit_against_ratings(
    model: Recommender, data: Interactions, solver: Solver | None = None, seed: int = 0
) -> pd.DataFrame:
    """Zero means no interaction: fit to which cells are rated, then look at held-out ratings.

    For each rating, `score` is the mean score and `beats_unrated` how often the item outranks a
    random one that the user never rated. Where even the lowest ratings are far above a half,
    the model has learned what people try, which is not the same as what they like.

    Args:
        model: a model of events, such as `ImplicitMF()`.
        data: ratings, of which a part is held out.
        solver: by default the model's own.
        seed: sets every random choice.
    """
    _require_ratings(data)
    train, test = split(data, seed=seed)
    fit = fit_model(model, _as_events(train), solver, seed=seed, progress=False)

    request, user = CellRequest.of(fit.scorer, test), test.user_index
    random = np.random.default_rng(seed)
    score, rated = request.scores(), _as_events(data).to_sparse()
    wins, contests = np.zeros((2, len(test)))
    for _ in range(_RIVALS):
        rival = random.integers(data.n_items, size=len(test), dtype=user.dtype)
        unrated = rated[user, rival] == 0
        lead = score - fit.scorer.cells(request.query, request.row, rival)
        wins += unrated * (1 + np.sign(lead)) / 2
        contests += unrated
    share = pd.Series(wins) / contests
    groups = pd.DataFrame({"score": score, "share": share}).groupby(_levels(test.value))
    table = groups.agg(
        entries=("score", "size"), score=("score", "mean"), beats_unrated=("share", "mean")
    )
    return table.rename_axis("rating")


def _as_events(data: Interactions) -> Interactions:
    return dataclasses.replace(
        data, value=np.ones_like(data.value), has_values=False, scale=None, kind="counts"
    )


def _require_ratings(data: Interactions, fit: Fit | None = None) -> None:
    if not (isinstance(data, Interactions) and len(data) and data.has_values):
        raise ValueError(f"This check needs Interactions with ratings, not {data!r:.80}.")
    if fit is not None and not fit.model.predicts_ratings:
        raise ValueError(
            f"{type(fit.model).__name__} only ranks, so it has no errors to check. Use a model "
            "of ratings, such as GaussianMF."
        )


def _predictions(fit: Fit, test: Interactions) -> np.ndarray:
    _require_ratings(test, fit)
    return fit.predict(test)["mean"].to_numpy()


def _summaries(test: Interactions, errors: np.ndarray, groups: ArrayLike) -> pd.DataFrame:
    """A row for each group of test entries. Standard errors are over users, as in `evaluate`."""
    rows = {}
    for group, some in pd.Series(errors).groupby(groups, observed=True):
        users = test.user_index[some.index], test.n_users
        mean, squares = Estimate.mean(some, *users), Estimate.mean(some**2, *users)
        estimates = {"residual": mean, "rmse": squares.root()}
        rows[group] = with_errors({"entries": len(some), "sd": some.std(), **estimates})
    columns = ["entries", "residual", "residual_se", "sd", "rmse", "rmse_se"]
    return pd.DataFrame(rows).T[columns].astype({"entries": int})


def _levels(values: np.ndarray) -> np.ndarray:
    """The values if few are distinct; else each becomes the mean of its tenth."""
    series = pd.Series(values, dtype=float)
    if series.nunique() > _MOST_LEVELS:
        tenths = pd.qcut(series, 10, labels=False, duplicates="drop")
        series = series.groupby(tenths).transform("mean")
    return series.to_numpy()
