"""Hyperparameters that were left out, and the summary of the data that gives first guesses."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

from probrec.core.biases import BiasFit, BiasRegression
from probrec.core.context import Context
from probrec.data import Interactions
from probrec.ops.sampling import cell_uniforms
from probrec.ops.spectral import truncated_svd

Path = tuple[str | int, ...]
"""Where a setting is: the fields, and the places in tuples, that lead to it."""

_LARGEST_ERROR = 4
"""In standard deviations. Errors are clipped to it, so that no outlier passes for a factor."""

_ROW_SMOOTHING = 0.3
"""The share of a typical row's squared error that is added to each row's, to steady short rows."""

_SPECTRUM_SIZES, _SPECTRUM_TOLERANCE = (12, 36, 108), 0.05
"""Most data has few directions, so few are computed at first. A count needs little accuracy."""


class Open(NamedTuple):
    """A hyperparameter that was left out, for `fit` to choose.

    Attributes:
        guess: gives its first value from the other settings by name: those that are fixed, and
            those that are declared before it.
        step: the ratio between the values that are tried.
        trials: the largest number of short fits in one search of it. With 0 the guess is kept.
        learned: whether a posterior solver learns it, so that only a point solver needs it chosen.
        is_noise: whether it is a noise scale, which is set to the validation error.
        most: for a whole number such as a rank, the largest value to try. Otherwise 0.
        fallbacks: smaller whole numbers to try, in increasing order, for data with little
            structure. Without them, only values above the guess are tried.
    """

    guess: Callable[[Mapping[str, float]], float]
    step: float = 2.0
    trials: int = 0
    learned: bool = True
    is_noise: bool = False
    most: int = 0
    fallbacks: tuple[int, ...] = ()

    @property
    def is_size(self) -> bool:
        return self.most > 0


@dataclasses.dataclass(frozen=True, eq=False)
class Survey:
    """A summary of the training data, from which hyperparameters are first guessed.

    Each statistic is on the scale of the linear predictor, and is computed when it is first needed.

    Attributes:
        readings: the model's method of that name, which puts the values on that scale.
    """

    data: Interactions
    context: Context
    readings: Callable[[Interactions, Context], np.ndarray]

    @functools.cached_property
    def values(self) -> np.ndarray:
        return np.asarray(self.readings(self.data, self.context), float)

    @functools.cached_property
    def weights(self) -> np.ndarray:
        weight = self.data.weight
        return np.ones(len(self.data)) if weight is None else weight.astype(float)

    @functools.cached_property
    def _centred(self) -> np.ndarray:
        return self.values - np.average(self.values, weights=self.weights)

    @functools.cached_property
    def spread(self) -> float:
        squares = np.average(self._centred**2, weights=self.weights)
        return float(np.sqrt(squares)) if np.ptp(self.values) else float(self.context.spread)

    @functools.cached_property
    def noise_norm(self) -> float:
        return noise_norm(self.data)

    @property
    def entries_per_row(self) -> float:
        """The mean number of entries for each user or item that has any. It bounds the rank."""
        counts = self.context.user_counts, self.context.item_counts
        return float(counts[0].sum(dtype=float) / sum(map(np.count_nonzero, counts)))

    def noise(self, settings: Mapping[str, float]) -> float:
        """The noise scale among the settings or, if there is none, that of `offsets`."""
        return settings.get("noise_scale") or self.offsets.noise_scale

    @functools.cached_property
    def offsets(self) -> BiasFit:
        """A fit of the mean and the biases alone, with the scales that suit it best."""
        regression = BiasRegression(self.data, self._centred / self.spread, self.weights)
        bias_scale, noise_scale, errors = regression.empirical_bayes()
        return BiasFit(self.spread * bias_scale, self.spread * noise_scale, self.spread * errors)

    @functools.cached_property
    def directions(self) -> np.ndarray:
        """For each latent direction that stands out from noise, its share of the errors' variance.

        The errors are those of `offsets`. A direction stands out if its singular value is above all
        those of a copy with random signs, which has the same noise and no structure (Hong, Sheng
        and Dobriban, 2020).
        """
        data, errors = self.data, self.offsets.errors
        index = data.user_index, data.item_index
        errors = np.clip(errors / (errors.std() or 1), -_LARGEST_ERROR, _LARGEST_ERROR)
        errors = self.weights / self.weights.mean() * errors
        # Rows are scaled to equal noise, or the noisiest few would set the largest singular value.
        smoothing = _ROW_SMOOTHING * self.entries_per_row
        users, items = (np.bincount(i, errors**2)[i] + smoothing for i in index)
        scaled = errors / np.sqrt(users * items)

        def singular_values(values: np.ndarray, count: int) -> np.ndarray:
            matrix = aslinearoperator(sparse.csr_array((values, index), data.shape))
            return truncated_svd(matrix, count, tolerance=_SPECTRUM_TOLERANCE)[1]

        signs = np.where(cell_uniforms(*index, data.n_items, 0) < 0.5, -1, 1)
        edge = singular_values(signs * scaled, 1)[0]
        for count in _SPECTRUM_SIZES:
            values = singular_values(scaled, count)
            if values[-1] <= edge:
                break
        values = values[values > edge]
        # In noise whose largest singular value is e, a signal s is seen as v = s + e^2 / (4 s).
        # Solving that for s removes what the noise adds.
        return ((values + np.sqrt(values**2 - edge**2)) / 2) ** 2


def noise_norm(data: Interactions) -> float:
    """About the largest singular value of unit noise in the observed cells.

    A ridge penalty removes every direction weaker than itself, so this is its natural unit.
    An n x m matrix of noise with variance v in each cell has the norm sqrt(v n) + sqrt(v m), and
    here v is the sum of the squared weights over n m.
    """
    total = len(data) if data.weight is None else (data.weight.astype(float) ** 2).sum()
    rows = (np.count_nonzero(counts) for counts in (data.user_counts, data.item_counts))
    return float(sum(np.sqrt(total / n) for n in rows))
