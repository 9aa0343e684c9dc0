"""Doubly robust estimates of a loss on all cells, from a self-selected test.

    the mean over all cells of the imputed loss + the IPS estimate of (loss - imputed loss)

It is unbiased if the propensities are right, or if the imputation is and selection ignores the
noise. An imputation that is roughly right also lowers the variance.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from probrec.analysis.evaluation.answers import FitAnswers
from probrec.analysis.evaluation.estimates import Estimate
from probrec.analysis.evaluation.sample import Sample
from probrec.analysis.evaluation.task import UnavailableError
from probrec.analysis.evaluation.values import errors
from probrec.analysis.evaluation.weighted import ips
from probrec.analysis.selection import all_cells
from probrec.data.ids import append_ids
from probrec.results.fit import Fit

Loss = Callable[[np.ndarray], np.ndarray]

_BINS = 8
_SIMULATIONS = 16


def rmse(sample: Sample) -> Estimate:
    squares = _doubly_robust(sample, np.square)
    return squares._replace(value=max(squares.value, 0)).root()


def mae(sample: Sample) -> Estimate:
    return _doubly_robust(sample, np.abs)


def _doubly_robust(sample: Sample, loss: Loss) -> Estimate:
    answers, test, imputation = sample.answers, sample.task.test, sample.task.imputation
    ips(sample, losses := loss(errors(sample)))  # for its refusals
    if not isinstance(answers, FitAnswers):
        raise UnavailableError("it needs predictions for all cells, which only a fit has")
    users = append_ids(answers.train.users, test.users, "user")
    cells = all_cells.even_cells(users, answers.items, test)
    predicted = answers.fit.predict(cells, history=sample.task.history)["mean"].to_numpy()
    if imputation is None:
        of_cells, of_test = _by_prediction(sample, losses, predicted)
    else:
        of_cells = _expected(imputation, cells, loss, predicted)
        of_test = _expected(imputation, test, loss, answers.predictions)
    rest = ips(sample, losses - of_test)
    return rest._replace(value=rest.value + of_cells.mean())


def _expected(imputation: Fit, cells: Any, loss: Loss, predicted: np.ndarray) -> np.ndarray:
    """(cells,) the loss under ratings that a fit draws for items shown at random."""
    if not (isinstance(imputation, Fit) and imputation.model.predicts_ratings):
        raise ValueError("imputation must be a fit to ratings, such as one of MF().")
    frame = cells if isinstance(cells, pd.DataFrame) else cells.to_frame()
    seeds = range(-(-_SIMULATIONS // imputation.n_draws))
    return np.mean([loss(predicted - imputation.simulate(frame, s)).mean(0) for s in seeds], 0)


def _by_prediction(
    sample: Sample, losses: np.ndarray, predicted: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For some cells and for the test, the weighted mean loss of test entries that have a like
    prediction. Each half of the users imputes for the other, which keeps the estimate unbiased."""
    weight, half = sample.task.weight, sample.task.test.user_index % 2
    borders = np.quantile(predicted, np.arange(1, _BINS) / _BINS)
    bins = borders.searchsorted(sample.answers.predictions)
    totals, sizes = (
        np.bincount(half * _BINS + bins, weight * a, 2 * _BINS).reshape(2, _BINS)
        for a in (losses, 1)
    )
    # A typical entry more in each bin fills the empty ones.
    means = (totals + np.mean(weight * losses)) / (sizes + weight.mean())
    return means[:, borders.searchsorted(predicted)].mean(0), means[1 - half, bins]
