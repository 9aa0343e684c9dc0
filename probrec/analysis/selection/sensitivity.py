"""`sensitivity`: what follows from each assumed slope of selection."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from probrec.analysis.evaluation.estimates import averager, with_errors
from probrec.analysis.selection import all_cells
from probrec.analysis.selection.assumed import curves
from probrec.core import SIDES
from probrec.data import Interactions, require_entries
from probrec.data.inclusion import chosen
from probrec.fitting import fit
from probrec.models.base import FactorModel
from probrec.models.named import GaussianMF, OrdinalMF
from probrec.models.selection.mnar import MNAR
from probrec.ops.settings import Count, checked
from probrec.results import predicting
from probrec.results.fit import Fit
from probrec.solvers.solver import Solver

_USERS = 250
"""The number of users whose lists are compared. It gives the overlap to about 0.01."""

_MOST_LEVELS = 12
"""A scale of half stars has 10 levels. Ratings with more values than this count as continuous."""

_CANDIDATES = 20
"""A tilted top k is taken from the untilted top `_CANDIDATES` k. Items seldom rise from lower."""


class _Outcome(NamedTuple):
    """What follows from one slope."""

    population_mean: float
    predictions: np.ndarray  # of cells spread evenly over the catalogues
    lists: pd.DataFrame
    test_predictions: np.ndarray | None


def sensitivity(
    train: Interactions | Fit,
    slopes: Sequence[float],
    *,
    ratings: FactorModel | None = None,
    solver: Solver | None = None,
    test: Interactions | None = None,
    k: int = 10,
    seed: int = 0,
    progress: bool = True,
) -> pd.DataFrame:
    """Assume each slope of selection, and see which conclusions depend on it.

    The table has no measure of fit to `train`: that cannot choose among the slopes.

    Args:
        train: a fit to self-selected ratings, whose predictions are tilted with no refit. Or the
            ratings themselves, to fit `MNAR` at each slope, so that the factors move too.
        slopes: in probits for each unit of rating. The first is the reference, usually 0.
        ratings: the model in `MNAR`; by default ordinal for up to 12 levels, else Gaussian.
        solver, seed: for each fit of `MNAR`.
        test: ratings to score each slope on. Only ratings of randomly shown items can tell which
            slope is right; held-out self-selected ones always favour 0.
        k: the length of the lists.
        progress: whether to show a progress bar.

    Returns:
        A row for each `slope`: the `population_mean` over all cells beside the `observed_mean`;
        `prediction_change`, the root mean square difference from the reference's predictions in
        random cells; `list_overlap`, the share of the reference's top k that stays there, for up
        to 250 users; and, given `test`, `rmse` and `rmse_se`.

    Examples:
        >>> fit = pr.fit(pr.GaussianMF(rank=2), pr.simulate_selection(150, 80).observed)
        >>> pr.sensitivity(fit, [0, 0.5, 1])["population_mean"].is_monotonic_decreasing
        True
    """
    data = train.data if isinstance(train, Fit) else train
    require_entries("train", data)
    slopes, k = checked("slopes", slopes, tuple[float, ...]), checked("k", k, Count)
    if not slopes:
        raise ValueError("slopes is empty. Give some to compare, such as [0, 0.2, 0.4].")
    if test is not None:
        require_entries("test", test)
        if not test.has_values:
            raise ValueError("test has no ratings to score. Name their column with value=.")
    cells = all_cells.like_entries(all_cells.even_cells(data.users, data.items), data)
    users = data.users[np.random.default_rng(0).permutation(data.n_users)[:_USERS]]
    if not isinstance(train, Fit):
        ratings = _default_ratings(train) if ratings is None else ratings
        # With one seed, the fits share their random numbers and differ by the slope alone.
        fits = (
            fit(MNAR(ratings, slope), train, solver, seed=seed, progress=False)
            for slope in tqdm(slopes, "Slopes", disable=not progress)
        )
        outcomes = [_outcome_of_refit(each, cells, users, k, test) for each in fits]
    elif ratings is None and solver is None:
        outcomes = list(_outcomes_by_tilting(train, slopes, cells, users, k, test))
    else:
        raise ValueError("A fit has its model and solver. Leave ratings= and solver= out.")

    rows, reference, observed = [], outcomes[0], chosen(data)
    for slope, (mean, predictions, lists, tested) in zip(slopes, outcomes, strict=True):
        in_both = lists.merge(reference.lists)
        row = {
            "slope": slope,
            "population_mean": mean,
            "observed_mean": np.average(observed.value.astype(float), weights=observed.weight),
            "prediction_change": np.sqrt(np.mean((predictions - reference.predictions) ** 2)),
            "list_overlap": len(in_both) / len(lists) if len(lists) else np.nan,
        }
        if test is not None:
            error = averager(test.user_index, test.n_users)((tested - test.value) ** 2).root()
            row |= dict(with_errors({"rmse": error}))
        rows.append(row)
    return pd.DataFrame(rows)


def _default_ratings(train: Interactions) -> FactorModel:
    few = train.levels is not None and len(train.levels) <= _MOST_LEVELS
    return OrdinalMF() if few else GaussianMF(rank=10)


def _outcome_of_refit(
    result: Fit, cells: pd.DataFrame, users: pd.Index, k: int, test: Interactions | None
) -> _Outcome:
    return _Outcome(
        result.model.population_mean(result.draws, result.context),
        result.predict(cells)["mean"].to_numpy(),
        result.recommend(users, k, context=result.typical_context)[[*SIDES]],
        None if test is None else result.predict(test)["mean"].to_numpy(),
    )


def _outcomes_by_tilting(
    base: Fit,
    slopes: Sequence[float],
    cells: pd.DataFrame,
    users: pd.Index,
    k: int,
    test: Interactions | None,
) -> Iterator[_Outcome]:
    curve = curves(base)
    of_cells = curve(cells)
    of_test = None if test is None else curve(test)
    listed = base.recommend(users, _CANDIDATES * k, context=base.typical_context)[[*SIDES]]
    of_listed = curve(listed.join(pd.DataFrame(base.typical_context, listed.index)))
    for slope in slopes:
        means = predicting.clipped(base, of_cells(slope))
        ranked = listed.iloc[np.argsort(-of_listed(slope), stable=True)]
        tested = None if of_test is None else predicting.clipped(base, of_test(slope))
        yield _Outcome(means.mean(), means, ranked.groupby("user", sort=False).head(k), tested)
