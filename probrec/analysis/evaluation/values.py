"""Metrics of predicted values: errors, probabilities of clicks, densities and intervals."""

from collections.abc import Callable

import numpy as np

from probrec.analysis.evaluation.estimates import Estimate
from probrec.analysis.evaluation.sample import Sample
from probrec.analysis.evaluation.task import UnavailableError

Loss = Callable[[np.ndarray], np.ndarray]
"""A function of the errors, such as `np.square`."""

Estimator = Callable[[Sample, Loss], Estimate]
"""A way to estimate the mean of a loss."""


def losses(sample: Sample, loss: Loss) -> np.ndarray:
    """(entries,) the loss of each prediction of the whole test."""
    return loss(sample.answers.predictions - sample.task.test.value)


def unweighted(sample: Sample, loss: Loss) -> Estimate:
    return sample.mean(losses(sample, loss))


def rmse(sample: Sample, estimator: Estimator = unweighted) -> Estimate:
    return estimator(sample, np.square).root()


def mae(sample: Sample, estimator: Estimator = unweighted) -> Estimate:
    return estimator(sample, np.abs)


def _probabilities(sample: Sample) -> np.ndarray:
    """(entries,) the probability that was given to what happened; 0 if none was given."""
    if not sample.task.is_binary:
        raise UnavailableError("it needs values of 0 and 1")
    scores = sample.answers.scores.astype(float)
    if ((scores < 0) | (scores > 1)).any():
        raise UnavailableError("it needs probabilities, and some scores are outside 0 to 1")
    return np.nan_to_num(np.where(sample.task.test.value == 1, scores, 1 - scores))


def brier(sample: Sample) -> Estimate:
    return sample.mean((1 - _probabilities(sample)) ** 2)


def log_loss(sample: Sample) -> Estimate:
    return sample.mean(-np.log(_probabilities(sample).clip(np.finfo(float).eps)))


def log_density(sample: Sample) -> Estimate:
    return sample.mean(sample.answers.log_density(None))


def interval_coverage(sample: Sample) -> Estimate:
    lower, upper = sample.answers.bounds()
    value = sample.task.test.value.astype(lower.dtype)
    return sample.mean((lower <= value) & (value <= upper))


def interval_width(sample: Sample) -> Estimate:
    lower, upper = sample.answers.bounds()
    return sample.mean(upper - lower)
