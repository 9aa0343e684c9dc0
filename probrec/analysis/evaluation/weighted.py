"""Estimates for all cells from a self-selected test, given each entry's propensity."""

import math

import numpy as np
import pandas as pd

from probrec.analysis.evaluation.answers import FitAnswers
from probrec.analysis.evaluation.estimates import Estimate
from probrec.analysis.evaluation.sample import Sample
from probrec.analysis.evaluation.task import UnavailableError
from probrec.analysis.evaluation.values import Loss, losses
from probrec.analysis.selection.all_cells import even_cells
from probrec.data.ids import append_ids
from probrec.results.fit import Fit

_BINS = 8  # of the predictions, for imputing losses. Few, so that a small test fills them.
_SIMULATIONS = 16  # ratings for each cell. Their noise adds a sixteenth to the loss's variance.


def ips(sample: Sample, loss: Loss) -> Estimate:
    """Inverse-propensity scoring: the weighted sum over the number of cells."""
    return _sum_over_cells(sample, losses(sample, loss))


def _sum_over_cells(sample: Sample, values: np.ndarray) -> Estimate:
    test, weight, train = sample.task.test, sample.task.weight, sample.answers.train
    if not sample.entries.all():
        raise UnavailableError("a group's number of cells is not known. Use the snips_ metrics")
    cells = len({*train.users, *test.users}) * len(sample.answers.items)
    totals = np.bincount(test.user_index, weight * values, test.n_users)
    return Estimate.ratio(totals, np.full(test.n_users, cells / test.n_users))


def snips(sample: Sample, loss: Loss) -> Estimate:
    """Self-normalised: the weighted sum over the sum of the weights."""
    return sample.mean(losses(sample, loss), sample.task.weight)


def snips_log_density(sample: Sample) -> Estimate:
    """It stands for all cells, so the density is that of an item shown at random."""
    return sample.mean(sample.answers.log_density(rated=False), sample.task.weight)


def snips_recall(sample: Sample, k: int) -> Estimate:
    test, relevant = sample.task.test, sample.relevant
    user, weight = test.user_index[relevant], sample.task.weight[relevant]
    place = sample.answers.lists(k).found[relevant]
    shares = weight / np.bincount(user, weight)[user]
    return Estimate.mean((place > 0) & (place <= k), user, test.n_users, shares)


def effective_entries(sample: Sample) -> float:
    weight = sample.task.weight[sample.entries]
    return weight.sum() ** 2 / (weight @ weight)


def doubly_robust(sample: Sample, loss: Loss) -> Estimate:
    """The mean imputed loss of all cells, plus the IPS estimate of (loss - imputed loss).

    It is unbiased if the propensities are right, or if the imputation is and selection ignores the
    noise. An imputation that is roughly right also lowers the variance.
    """
    answers, test, imputation = sample.answers, sample.task.test, sample.task.imputation
    observed = ips(sample, loss)
    if not isinstance(answers, FitAnswers):
        raise UnavailableError("it needs predictions for all cells, which only a fit has")
    cells = even_cells(append_ids(answers.train.users, test.users, "user"), answers.items, test)
    predicted = answers.fit.predict(cells, history=sample.task.history)["mean"].to_numpy()
    if imputation is None:
        of_cells, of_test = _binned_losses(sample, loss, predicted)
    else:
        of_cells = _simulated_losses(imputation, cells, loss, predicted)
        of_test = _simulated_losses(imputation, test.to_frame(), loss, answers.predictions)
    rest = observed.minus(_sum_over_cells(sample, of_test))
    return rest._replace(value=rest.value + of_cells.mean())


def _simulated_losses(fit: Fit, cells: pd.DataFrame, loss: Loss, guess: np.ndarray) -> np.ndarray:
    """(cells,) the mean loss of `guess` under the ratings that a fit draws for them."""
    if not (isinstance(fit, Fit) and fit.model.predicts_ratings):
        raise ValueError("imputation must be a fit to ratings, such as one of MF().")
    seeds = range(math.ceil(_SIMULATIONS / fit.n_draws))
    return np.mean([loss(guess - fit.simulate(cells, seed)).mean(0) for seed in seeds], 0)


def _binned_losses(sample: Sample, loss: Loss, predicted: np.ndarray) -> tuple[np.ndarray, ...]:
    """The weighted mean loss in the bin of each of `predicted`, and of each test prediction.

    Each half of the users imputes for the other (cross-fitting), which keeps the estimate unbiased.
    """
    weight, half = sample.task.weight, sample.task.test.user_index % 2
    weighted = weight * losses(sample, loss)
    borders = np.quantile(predicted, np.arange(1, _BINS) / _BINS)
    bins = borders.searchsorted(sample.answers.predictions)
    totals, sizes = (np.bincount(half * _BINS + bins, a, 2 * _BINS) for a in (weighted, weight))
    # An average entry is added to each bin, so that none is empty.
    means = ((totals + weighted.mean()) / (sizes + weight.mean())).reshape(2, _BINS)
    return means[:, borders.searchsorted(predicted)].mean(0), means[1 - half, bins]
