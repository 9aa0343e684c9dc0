"""Settings that were left out, and the facts of the data that give their first guesses."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

from probrec.core.context import Context
from probrec.data import Interactions
from probrec.ops.sampling import cell_uniforms
from probrec.ops.spectral import truncated_svd

Path = tuple[str | int, ...]
"""Where a setting is: the fields, and the places in tuples, that lead to it."""


class Open(NamedTuple):
    """A setting that was left out, for `fit` to choose.

    Attributes:
        guess: its first value, given by name those that are fixed or are declared before it.
        step: the ratio between the values that are tried.
        trials: the most short fits for one search of it. With none, the guess stands.
        learned: whether a posterior solver learns it, so that only a point solver needs it chosen.
        is_noise: whether it is to be the validation error.
        most: for a size, such as a rank, the largest. A size is whole.
        fallbacks: smaller sizes, rising, for data that may show little more than the smallest can
            hold. Without them a size only grows.
    """

    guess: Callable[[Mapping[str, Any]], float]
    step: float = 2.0
    trials: int = 0
    learned: bool = True
    is_noise: bool = False
    most: int = 0
    fallbacks: tuple[int, ...] = ()

    @property
    def is_size(self) -> bool:
        return self.most > 0


class Offsets(NamedTuple):
    """A fit of `mean + user bias + item bias` whose two scales maximise the marginal likelihood."""

    bias_scale: float
    noise_scale: float
    errors: np.ndarray  # (entries,)


@dataclasses.dataclass(frozen=True, eq=False)
class Survey:
    """Facts of the training data, on the predictor's scale. Each is computed when first needed.

    Attributes:
        readings: a model's method of that name.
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
        """The entries for each user or item that has any: a rank's parameters must be fewer."""
        counts = self.context.user_counts, self.context.item_counts
        return float(counts[0].sum(dtype=float) / sum(map(np.count_nonzero, counts)))

    def noise(self, settings: Mapping[str, Any]) -> float:
        """The noise scale among the settings or, if there is none, what the biases leave."""
        return settings.get("noise_scale") or self.offsets.noise_scale

    @functools.cached_property
    def offsets(self) -> Offsets:
        """By MacKay's (1992) fixed point, with each bias's variance taken given the others."""
        data, value = self.data, self._centred / self.spread
        index, matrix = (data.user_index, data.item_index), self._matrix(self.weights)
        mass = [np.bincount(i, self.weights, n) for i, n in zip(index, data.shape, strict=True)]
        weighted = self.weights * value
        sums = [np.bincount(i, weighted, n) for i, n in zip(index, data.shape, strict=True)]
        total, squares = self.weights.sum(), np.sum(weighted * value)
        mean, items, bias, noise = 0.0, np.zeros(data.n_items), 0.16, 0.7  # The last are variances.
        for _ in range(25):
            penalty = noise / bias
            users = (sums[0] - mean * mass[0] - matrix @ items) / (mass[0] + penalty)
            left = sums[1] - matrix.T @ users
            shares = mass[1] / (mass[1] + penalty)
            mean = left @ (1 - shares) / (penalty * shares.sum())  # with the items integrated out
            items = (left - mean * mass[1]) / (mass[1] + penalty)
            misfit = squares + (mass[0] * users - 2 * sums[0]) @ users
            misfit += (mass[1] * (items + mean) - 2 * left) @ (items + mean)
            spent = sum((m / (m + penalty)).sum() for m in mass)
            # Each starts from one typical observation, which keeps it above 0.
            bias = (users @ users + items @ items + 0.16) / (spent + 1)
            noise = (max(misfit, 0) + 0.7) / (max(total - spent, 0) + 1)
        errors = value - mean - users[index[0]] - items[index[1]]
        return Offsets(self.spread * bias**0.5, self.spread * noise**0.5, self.spread * errors)

    @functools.cached_property
    def directions(self) -> np.ndarray:
        """For each latent direction that stands out, the share of the errors' variance in it.

        One does if its singular value is above all those of a copy with random signs, which has
        the same noise and no structure (Hong, Sheng and Dobriban, 2020).
        """
        data, errors = self.data, self.offsets.errors
        errors = np.clip(errors / (errors.std() or 1), -4, 4)
        index, weight = (data.user_index, data.item_index), self.weights / self.weights.mean()
        errors = weight * errors
        # Rows are brought to one size of noise, or the noisiest few would set the edge.
        users, items = (np.bincount(i, errors**2)[i] + 0.3 * self.entries_per_row for i in index)
        scaled = errors / np.sqrt(users * items)

        def spectrum(values: np.ndarray, count: int) -> np.ndarray:
            matrix = aslinearoperator(self._matrix(values).tocsr())
            return truncated_svd(matrix, count, tolerance=0.05)[1]

        signs = np.where(cell_uniforms(*index, data.n_items, 0) < 0.5, -1, 1)
        edge = spectrum(signs * scaled, 1)[0]
        for count in (12, 36, 108):
            if (values := spectrum(scaled, count))[-1] <= edge:
                break
        values = values[values > edge]
        return ((values + np.sqrt(values**2 - edge**2)) / 2) ** 2  # less what noise adds

    def _matrix(self, values: np.ndarray) -> sparse.coo_array:
        data = self.data
        return sparse.coo_array((values, (data.user_index, data.item_index)), data.shape)


def noise_norm(data: Interactions) -> float:
    """About the largest singular value of unit noise in the observed cells.

    A ridge penalty removes every direction weaker than itself, so this is its natural unit.
    """
    total = len(data) if data.weight is None else (data.weight.astype(float) ** 2).sum()
    rows = (np.count_nonzero(counts) for counts in (data.user_counts, data.item_counts))
    return float(sum(np.sqrt(total / n) for n in rows))
