"""The means and shrunken biases that direct methods take off the values first."""

import numpy as np

from probrec.core import Params, Side, opposite
from probrec.core.biases import BiasRegression
from probrec.data import Interactions

BIAS_PENALTY = 5.0
"""In entries of average weight. A ratio of two variances, so it suits any rating scale."""

AXES: dict[str, tuple[str, ...]] = {
    "global_mean": (),
    "user_bias": ("user",),
    "item_bias": ("item",),
}


def unit_weight(data: Interactions) -> float:
    """The mean of the positive weights."""
    return 1.0 if data.weight is None else data.weight[data.weight > 0].mean(dtype=float)


def relative_weights(data: Interactions) -> np.ndarray:
    """(entries,) the weights over `unit_weight`."""
    return np.ones(len(data)) if data.weight is None else data.weight / unit_weight(data)


def means(
    row: np.ndarray, rows: int, values: np.ndarray, weights: np.ndarray, penalty: float = 0
) -> np.ndarray:
    """(rows,) each row's weighted mean of `values`, as if it had `penalty` more zeros."""
    total = np.bincount(row, weights, rows) + penalty
    return np.bincount(row, weights * values, rows) / np.where(total > 0, total, 1)


def row_means(data: Interactions, side: Side, values: np.ndarray, penalty: float = 0) -> np.ndarray:
    """`means` for each user, or each item."""
    index, rows = getattr(data, f"{side}_index"), len(getattr(data, f"{side}s"))
    return means(index, rows, values, relative_weights(data), penalty)


def no_biases(data: Interactions, mean: float) -> Params:
    """`global_mean`, and biases of zero."""
    biases = {"user_bias": np.zeros(data.n_users), "item_bias": np.zeros(data.n_items)}
    return {"global_mean": np.array(mean, float), **biases}


def mean_value(data: Interactions) -> float:
    """The weighted mean of the values."""
    return float(np.average(data.value.astype(float), weights=data.weight))


def solve_biases(params: Params, data: Interactions, side: Side) -> np.ndarray:
    """(rows,) one side's biases, given the global mean and the other side's."""
    other = opposite(side)
    rest = params["global_mean"] + params[f"{other}_bias"][getattr(data, f"{other}_index")]
    return row_means(data, side, data.value - rest, BIAS_PENALTY)


def ridge_biases(data: Interactions) -> Params:
    """`global_mean`, and the `user_bias` and `item_bias` of a ridge regression around it."""
    mean = mean_value(data)
    regression = BiasRegression(data, data.value.astype(float) - mean, relative_weights(data))
    biases = {f"{side}_bias": b for side, b in regression.ridge(BIAS_PENALTY).items()}
    return no_biases(data, mean) | biases


def residuals(params: Params, data: Interactions) -> np.ndarray:
    """(entries,) the values less the mean and the biases."""
    biases = params["user_bias"][data.user_index] + params["item_bias"][data.item_index]
    return data.value - (params["global_mean"] + biases)


def with_rows(old: np.ndarray, new: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A copy of `old` that has some rows from `new`."""
    mixed = old.copy()
    mixed[rows] = new[rows]
    return mixed
