"""`fit_doubly_robust`: the baseline that papers on selection are compared with."""

import dataclasses
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import aslinearoperator

from probrec.analysis.selection.propensities import of_entries, reweight
from probrec.core import SIDES
from probrec.data import Interactions
from probrec.data.inclusion import kept_shares
from probrec.fitting import fit
from probrec.models.named import GaussianMF
from probrec.ops.spectral import truncated_svd
from probrec.results import predicting
from probrec.results.fit import Fit

_MOST_ADDED = 10


def fit_doubly_robust(
    train: Interactions,
    propensities: Any,
    *,
    imputation: GaussianMF | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Fit:
    """Matrix factorization by the doubly robust estimate of its squared error on all cells.

    With imputed ratings m, that estimate is, up to a constant, the squared error from

        y_ui = m_ui + (r_ui - m_ui) / propensity_ui in a rated cell, and m_ui in any other

    y is unbiased if the propensities are right, or if m is and selection ignores the noise. The fit
    is m, plus the mean, the biases and the directions of y - m that stand out from its noise. The
    matrix y is never built.

    Args:
        train: self-selected ratings.
        propensities: in any form that `reweight` takes. Only their ratios matter.
        imputation: the model of m, which is fitted with `reweight`; by default `GaussianMF()`.
        seed: for that fit, and for the measure of the noise.
        progress: whether to show progress bars.

    Returns:
        A point estimate of `GaussianMF`, whose rank includes the added directions.

    Examples:
        >>> truth = pr.simulate_selection(150, 80)
        >>> fit = pr.fit_doubly_robust(truth.observed, truth.propensities, progress=False)
    """
    imputation = GaussianMF() if imputation is None else imputation
    if not (isinstance(imputation, GaussianMF) and imputation.biases and imputation.rank != 0):
        raise ValueError(
            f"imputation must be a GaussianMF with biases and factors, not {imputation!r}."
        )
    weighted = reweight(train, propensities)
    first = fit(imputation, weighted, seed=seed, progress=progress)
    weights = 1 / (of_entries(train, propensities) * kept_shares(train)[0][train.user_index])
    weights *= train.n_users * train.n_items / weights.sum()
    errors = train.value - predicting.scores(first, first.cells(train))

    added = {"global_mean": np.average(errors, weights=weights)}
    errors = errors - added["global_mean"]
    for side, size, length in zip(SIDES, train.shape, train.shape[::-1], strict=True):
        index = getattr(train, f"{side}_index")
        means, noise = (np.bincount(index, (weights * errors / length) ** n, size) for n in (1, 2))
        signal = max(np.mean(means**2 - noise), 0)
        added[f"{side}_bias"] = means * (signal and signal / (signal + noise))
        errors = errors - added[f"{side}_bias"][index]
    params = {name: a + added.get(name, 0) for name, a in first.params.items()}
    for side, factors in zip(SIDES, _directions(train, weights * errors, seed), strict=True):
        params[f"{side}_factors"] = np.hstack([params[f"{side}_factors"], factors])
    return dataclasses.replace(
        first,
        model=first.model.replace(rank=params["user_factors"].shape[1]),
        params={name: np.asarray(a, first.params[name].dtype) for name, a in params.items()},
        details={"notes": ["Its parameters have a doubly robust correction."]},
    )


def _directions(data: Interactions, values: np.ndarray, seed: int) -> list[np.ndarray]:
    """Factors of a sparse matrix, with each singular value s shrunk to sqrt(s^2 - edge^2).

    The edge is the largest that the matrix has when its signs are random.
    """

    def decomposed(values: np.ndarray, rank: int) -> tuple[np.ndarray, ...]:
        matrix = scipy.sparse.csr_array((values, (data.user_index, data.item_index)), data.shape)
        return truncated_svd(aslinearoperator(matrix), rank)

    edge = decomposed(values * np.random.default_rng(seed).choice([-1, 1], len(values)), 1)[1]
    left, sizes, right = decomposed(values, _MOST_ADDED)
    return [
        side[:, sizes > edge] * (sizes[sizes > edge] ** 2 - edge**2) ** 0.25
        for side in (left, right)
    ]
