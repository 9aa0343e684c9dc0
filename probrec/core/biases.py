"""Ridge regression of values on a bias for each user and a bias for each item."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from probrec.core.context import SIDES, Side, opposite
from probrec.data import Interactions

_RIDGE_SWEEPS, _EMPIRICAL_BAYES_SWEEPS = 20, 25
"""The sums of the biases settle in a few sweeps. The variances take longer."""

_TYPICAL_BIAS_VARIANCE, _TYPICAL_NOISE_VARIANCE = 0.16, 0.7
"""Their usual shares of the variance of ratings."""


class BiasFit(NamedTuple):
    """A fit of `mean + user bias + item bias`, with the scales of the biases and of the noise.

    Attributes:
        errors: (entries,) the values less the fit.
    """

    bias_scale: float
    noise_scale: float
    errors: np.ndarray


class BiasRegression:
    """value ~ Normal(mean + b_u + b_i, noise variance / weight), with b ~ Normal(0, bias variance).

    The penalty is the noise variance over the bias variance. The two sides are solved in turn.

    Args:
        data: says which user and which item each entry has.
        values, weights: (entries,) what is to be fitted, less its weighted mean, and how much each
            entry counts.
    """

    def __init__(self, data: Interactions, values: np.ndarray, weights: np.ndarray) -> None:
        self._data, self._values, self._weights = data, values, weights
        matrix = sparse.coo_array((weights, (data.user_index, data.item_index)), data.shape)
        self._matrix = {"user": matrix, "item": matrix.T}
        self._row_weights = {side: m.sum(1) for side, m in self._matrix.items()}
        self._row_sums = {
            "user": np.bincount(data.user_index, weights * values, data.n_users),
            "item": np.bincount(data.item_index, weights * values, data.n_items),
        }

    def _left_by(self, side: Side, other_biases: np.ndarray) -> np.ndarray:
        """For each row of `side`, the weighted sum of its values less the other side's biases."""
        return self._row_sums[side] - self._matrix[side] @ other_biases

    def _biases(self, side: Side, left: np.ndarray, mean: float, penalty: float) -> np.ndarray:
        """One side's posterior means, given the sums from `_left_by`."""
        weights = self._row_weights[side]
        return (left - mean * weights) / (weights + penalty)

    def ridge(self, penalty: float) -> dict[Side, np.ndarray]:
        """Each side's biases under a given penalty, with the mean held at 0."""
        biases = {side: np.zeros(len(self._row_sums[side])) for side in SIDES}
        for side in SIDES[::-1] * _RIDGE_SWEEPS:
            left = self._left_by(side, biases[opposite(side)])
            biases[side] = self._biases(side, left, 0.0, penalty)
        return biases

    def empirical_bayes(self) -> BiasFit:
        """The fit whose two variances maximise the marginal likelihood, for values of variance 1.

        It uses MacKay's (1992) fixed point. With g = sum of weight / (weight + penalty) over all
        rows, the effective number of parameters, the bias variance is |b|^2 / g and the noise
        variance is the residual sum of squares over (total weight - g).
        """
        user_weights, item_weights = (self._row_weights[side] for side in SIDES)
        total, squares = self._weights.sum(), np.sum(self._weights * self._values**2)
        bias_variance, noise_variance = _TYPICAL_BIAS_VARIANCE, _TYPICAL_NOISE_VARIANCE
        mean, items = 0.0, np.zeros(len(item_weights))
        for _ in range(_EMPIRICAL_BAYES_SWEEPS):
            penalty = noise_variance / bias_variance
            users = self._biases("user", self._left_by("user", items), mean, penalty)
            left = self._left_by("item", users)
            # The mean is solved with the items' biases integrated out, which converges sooner.
            shares = item_weights / (item_weights + penalty)
            mean = left @ (1 - shares) / (penalty * shares.sum())
            items = self._biases("item", left, mean, penalty)
            # The residual sum of squares is expanded, so that it needs no pass over the entries.
            residual = squares + (user_weights * users - 2 * self._row_sums["user"]) @ users
            residual += (item_weights * (items + mean) - 2 * left) @ (items + mean)
            parameters = shares.sum() + (user_weights / (user_weights + penalty)).sum()
            freedom = max(total - parameters, 0)
            # Each variance gets one typical observation more, which keeps it above 0.
            bias_squares = users @ users + items @ items
            bias_variance = (bias_squares + _TYPICAL_BIAS_VARIANCE) / (parameters + 1)
            noise_variance = (max(residual, 0) + _TYPICAL_NOISE_VARIANCE) / (freedom + 1)
        errors = self._values - mean - users[self._data.user_index] - items[self._data.item_index]
        return BiasFit(bias_variance**0.5, noise_variance**0.5, errors)
