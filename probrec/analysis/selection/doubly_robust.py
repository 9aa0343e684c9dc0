"""`fit_doubly_robust`: the baseline that papers on selection are compared with."""

import dataclasses

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import aslinearoperator
from tqdm.auto import tqdm

from probrec.analysis.selection.propensities import Propensities, of_entries, reweight
from probrec.core import SIDES, Params
from probrec.data import Interactions, require_entries
from probrec.data.cleaning import cell_keys
from probrec.data.inclusion import kept_shares
from probrec.fitting import fit, inner_fit
from probrec.models.named import GaussianMF
from probrec.ops.settings import Whole, checked
from probrec.ops.spectral import truncated_svd
from probrec.results.fit import Fit
from probrec.serving.cell_request import CellRequest

_MOST_ADDED = 10  # factors. Few directions of the correction ever stand out from the noise.
_FOLDS = 5  # Each costs a fit. With five, a fold's model still sees 80% of the ratings.


def fit_doubly_robust(
    train: Interactions,
    propensities: Propensities,
    *,
    imputation: GaussianMF | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Fit:
    """Matrix factorization by the doubly robust estimate of its squared error on all cells.

    With imputed ratings m, that estimate is, up to a constant, the squared error from

        y_ui = m_ui + (r_ui - m_ui) / propensity_ui in a rated cell, and m_ui in any other

    y is nearly unbiased if the propensities are right, or if m is and selection ignores the noise.
    That needs an m that has not seen r, so m is cross-fitted: a rated cell is imputed by a fit to
    the other four of five folds, and any other cell by a fit to all the ratings. The result is that
    last fit, plus the mean, the biases and the principal directions of y's difference from it, as
    far as they stand out from noise. The matrix y is never built.

    This is a baseline, and seldom the best way to predict. It usually improves on `GaussianMF`,
    with or without `reweight`, if people rate what they like and the propensities reflect that.
    But plain `MF()` often does better with no propensities, and `fit_anchored` nearly always does.

    Args:
        train: self-selected ratings.
        propensities: in any form that `reweight` takes. Only their ratios matter.
        imputation: the model of m, which is fitted with `reweight`; by default `GaussianMF()`.
            Each of the six fits chooses for itself the settings that were left out, so giving them
            all saves most of the time.
        seed: for the folds, the fits and the measure of the noise.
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
    require_entries("train", train)
    seed = checked("seed", seed, Whole)
    propensities = of_entries(train, propensities)
    imputed = _cross_fitted(imputation, train, propensities, seed, progress)
    first = fit(imputation, reweight(train, propensities), seed=seed, progress=progress)
    weights = 1 / (propensities * kept_shares(train)[0][train.user_index])
    weights *= train.n_users * train.n_items / weights.sum()
    targets = imputed + weights * (train.value - imputed)  # y, in the rated cells
    errors = (targets - CellRequest.of(first.scorer, train).scores()) / weights

    added, errors = _biases(train, errors, weights)
    params = {name: a + added.get(name, 0) for name, a in first.params.items()}
    for side, factors in zip(SIDES, _directions(train, weights * errors, seed), strict=True):
        params[f"{side}_factors"] = np.hstack([params[f"{side}_factors"], factors])
    return dataclasses.replace(
        first,
        model=first.model.replace(rank=params["user_factors"].shape[1]),
        params={name: np.asarray(a, first.params[name].dtype) for name, a in params.items()},
        details={"notes": ["Its parameters have a doubly robust correction."]},
    )


def _folds(data: Interactions, seed: int) -> np.ndarray:
    """(entries,) the fold of each. With a context, a cell may have several, which stay together."""
    keys = cell_keys(data.user_index, data.item_index, data.shape)
    cells, cell = np.unique(keys, return_inverse=True)
    if len(cells) < 2:
        raise ValueError("train has one rated cell, and cross-fitting needs at least two.")
    return np.random.default_rng(seed).permutation(len(cells))[cell] % _FOLDS


def _cross_fitted(
    model: GaussianMF, data: Interactions, propensities: np.ndarray, seed: int, progress: bool
) -> np.ndarray:
    """(entries,) each one's prediction by a fit to the other folds, which also sets its scales."""
    fold, imputed = _folds(data, seed), np.empty(len(data))
    for number in tqdm(np.unique(fold), "Folds", disable=not progress):
        held = fold == number
        others = reweight(data.take(~held), propensities[~held])
        result = inner_fit(model, others, None, seed)
        imputed[held] = CellRequest.of(result.scorer, data.take(held)).scores()
    return imputed


def _biases(
    data: Interactions, errors: np.ndarray, weights: np.ndarray
) -> tuple[Params, np.ndarray]:
    """The mean and the biases of the errors over all cells, and the errors that they leave.

    A row's mean error is estimated by the Horvitz-Thompson sum, and the sum of the squared terms
    estimates its sampling variance. The rest of the means' variance across rows is signal, and
    each mean is shrunk by signal / (signal + its own sampling variance), as in empirical Bayes.
    """
    biases = {"global_mean": np.average(errors, weights=weights)}
    errors = errors - biases["global_mean"]
    for side, rows, row_length in zip(SIDES, data.shape, data.shape[::-1], strict=True):
        index, terms = getattr(data, f"{side}_index"), weights * errors / row_length
        means, noise = np.bincount(index, terms, rows), np.bincount(index, terms**2, rows)
        signal = np.mean(means**2 - noise)
        biases[f"{side}_bias"] = means * (signal / (signal + noise) if signal > 0 else 0)
        errors = errors - biases[f"{side}_bias"][index]
    return biases, errors


def _directions(data: Interactions, values: np.ndarray, seed: int) -> list[np.ndarray]:
    """The user and item factors of a sparse matrix, as far as they stand out from its noise.

    Each row and column is first divided by its relative norm, and its factors are multiplied by it
    at the end. Otherwise the leading directions would only describe a few heavily weighted entries.

    Flipping the values' signs at random leaves pure noise of the same size, whose largest singular
    value is the edge. Each singular value s above the edge is shrunk to sqrt(s^2 - edge^2), and
    each side's factors take the square root of that. The others are dropped.
    """

    def relative_norms(index: np.ndarray, rows: int) -> np.ndarray:
        squares = np.bincount(index, values**2, rows) + np.finfo(float).tiny  # for rows of zeros
        return np.sqrt(squares / squares.mean())

    def decomposed(values: np.ndarray, rank: int) -> tuple[np.ndarray, ...]:
        matrix = scipy.sparse.csr_array((values, (data.user_index, data.item_index)), data.shape)
        return truncated_svd(aslinearoperator(matrix), rank)

    of_users, of_items = map(relative_norms, (data.user_index, data.item_index), data.shape)
    values = values / of_users[data.user_index] / of_items[data.item_index]
    signs = np.random.default_rng(seed).choice([-1, 1], len(values))
    _, edge, _ = decomposed(signs * values, 1)
    left, singular_values, right = decomposed(values, _MOST_ADDED)
    kept = singular_values > edge
    scales = (singular_values[kept] ** 2 - edge**2) ** 0.25
    return [left[:, kept] * np.outer(of_users, scales), right[:, kept] * np.outer(of_items, scales)]
