"""Doubly robust estimates and fits, and propensities from `Choice`."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy import special

import probrec as pr
from probrec.analysis.selection import doubly_robust

SHAPE = 120, 80
RANDOM = np.random.default_rng(0)
MEANS = 3 + RANDOM.normal(0, 0.6, (SHAPE[0], 1)) + RANDOM.normal(0, 0.6, SHAPE[1])
CHANCES = special.expit(-1.5 + 0.9 * (MEANS - 3))
BLIND = np.full(SHAPE, CHANCES.mean())


def observed(seed):
    random = np.random.default_rng(seed)
    ratings = MEANS + random.normal(0, 0.5, SHAPE)
    return pr.Interactions.from_matrix(np.where(random.random(SHAPE) < CHANCES, ratings, np.nan))


def biases(means):
    """The model that is right about `means` plus the noise."""
    return pr.fit(
        pr.Biases(noise_scale=0.5, bias_scale=10),
        pr.Interactions.from_matrix(means),
        progress=False,
    )


@pytest.mark.parametrize(
    ("propensities", "imputed", "is_unbiased"),
    [
        (CHANCES, None, True),
        (CHANCES, 6 - MEANS, True),
        (BLIND, MEANS, True),
        (BLIND, 6 - MEANS, False),
    ],
    ids=["default imputation", "wrong imputation", "wrong propensities", "both wrong"],
)
def test_the_estimate_is_unbiased_if_either_model_is_right(propensities, imputed, is_unbiased):
    fit = pr.fit(pr.GlobalMean(), observed(0))
    imputation = None if imputed is None else biases(imputed)
    options = {"propensities": propensities, "imputation": imputation}
    squares = [
        pr.evaluate(fit, observed(seed), metrics="dr_rmse", **options)["dr_rmse"] ** 2
        for seed in range(1, 31)
    ]
    miss = np.mean(squares) - np.mean((fit.params["global_mean"] - MEANS) ** 2) - 0.25
    assert (abs(miss) < 3 * np.std(squares) / 30**0.5 + 0.02) == is_unbiased


def test_an_imputation_lowers_the_error_of_the_estimate():
    fit = pr.fit(pr.GlobalMean(), observed(0))
    scores = pr.evaluate(fit, observed(1), None, propensities=CHANCES, imputation=biases(MEANS))
    assert scores["dr_rmse_se"] < 0.85 * scores["ips_rmse_se"]
    assert scores["dr_mae"] == pytest.approx(scores["snips_mae"], abs=3 * scores["snips_mae_se"])
    assert "dr_rmse" not in pr.evaluate(fit, observed(1), None)
    with pytest.raises(ValueError, match="imputation must be a fit"):
        pr.evaluate(fit, observed(1), None, propensities=CHANCES, imputation=pr.MF())


def test_the_fit_mends_an_imputation_that_is_wrong_and_keeps_one_that_is_right(tmp_path):
    tastes = np.outer(*(RANDOM.choice([-1, 1], size) for size in SHAPE))
    train = observed(0)
    train = dataclasses.replace(
        train, value=train.value + tastes[train.user_index, train.item_index]
    )
    cells = pr.Interactions.from_matrix(MEANS + tastes)

    def error(fit):
        return np.mean((fit.predict(cells)["mean"] - cells.value) ** 2)

    blind, right = pr.GaussianMF(1, 1, 0.01, 0.1), pr.GaussianMF(1, 0.5, 1, 0.6)
    mended = pr.fit_doubly_robust(train, CHANCES, imputation=blind, progress=False)
    assert mended.model.rank > 1
    assert error(mended) < 0.3 * error(pr.fit(blind, pr.reweight(train, CHANCES), progress=False))
    assert error(pr.fit_doubly_robust(train, BLIND, imputation=right, progress=False)) < 0.1
    mended.save(tmp_path / "fit.npz")
    assert error(pr.load(tmp_path / "fit.npz")) == error(mended)


def ridge_biases(data, penalty):
    """(users, items) the weighted ridge regression on a mean and biases, by dense algebra."""
    users, items = np.indices(SHAPE)
    design = np.dstack([np.ones(SHAPE), np.eye(SHAPE[0])[users], np.eye(SHAPE[1])[items]])
    rated = design[data.user_index, data.item_index]
    gram = rated.T * data.weight @ rated + np.diag([0] + [penalty] * sum(SHAPE))
    return design @ np.linalg.solve(gram, rated.T @ (data.weight * data.value))


def test_the_fit_adds_the_mean_of_the_textbook_cross_fitted_correction():
    train, without_factors = observed(0), pr.GaussianMF(1, 0.5, 0.001, 0.5)
    cells = train.user_index, train.item_index
    fold, chances = doubly_robust._folds(train, 0), CHANCES[cells]
    assert np.ptp(np.bincount(fold)) <= 1
    whole = ridge_biases(pr.reweight(train, CHANCES), 1)
    fits = [ridge_biases(pr.reweight(train.take(fold != k), CHANCES), 1) for k in range(5)]
    imputed = np.array(fits)[fold, *cells]
    found = doubly_robust._cross_fitted(without_factors, train, chances, 0, False)
    assert found == pytest.approx(imputed, abs=0.01)
    assert np.abs(found - whole[cells]).mean() > 0.05

    targets = whole.copy()
    targets[cells] = imputed + (train.value - imputed) / chances * whole.size / np.sum(1 / chances)
    robust = pr.fit_doubly_robust(train, CHANCES, imputation=without_factors, progress=False)
    first = pr.fit(without_factors, pr.reweight(train, CHANCES), progress=False)
    added = robust.params["global_mean"] - first.params["global_mean"]
    assert added == pytest.approx(np.mean(targets - whole), abs=2e-4)
    assert abs(added - np.average(train.value - whole[cells], weights=1 / chances)) > 2e-3


def test_a_rating_reaches_its_own_imputation_neither_by_the_factors_nor_by_chosen_settings():
    train = observed(0)
    fold, chances = doubly_robust._folds(train, 0), CHANCES[train.user_index, train.item_index]
    changed = dataclasses.replace(train, value=np.where(fold == 0, 6 - train.value, train.value))
    before, after = (
        doubly_robust._cross_fitted(pr.GaussianMF(1), data, chances, 0, False)
        for data in (train, changed)
    )
    assert np.array_equal(before == after, fold == 0)


def test_folds_hold_whole_cells():
    frame = pd.DataFrame({"user": np.arange(40) % 10, "item": 0, "value": 3, "day": range(40)})
    data = pr.Interactions.from_frame(frame, context=["day"])
    fold = pd.Series(doubly_robust._folds(data, 0))
    assert len(fold) == 40
    assert (fold.groupby(data.user_index).nunique() == 1).all()
    with pytest.raises(ValueError, match="needs at least two"):
        pr.fit_doubly_robust(data.take(data.user_index == 0), [0.5] * 4)


@pytest.mark.slow
@pytest.mark.long
def test_propensities_from_choice_know_tastes_and_not_their_own_entries():
    random = np.random.default_rng(0)
    chances = np.where(np.arange(200)[:, None] % 4 == np.arange(80) % 4, 0.5, 0.05)
    rated = random.random(chances.shape) < chances
    data = pr.Interactions.from_matrix(np.where(rated, random.normal(size=rated.shape), np.nan))
    found = pr.estimate_propensities(data, "choice")(pr.Interactions.from_matrix(chances))
    found = found.reshape(chances.shape)
    for chance in (0.05, 0.5):
        same = chances == chance
        assert found[same].mean() == pytest.approx(chance, rel=0.25)
        assert found[same & rated].mean() == pytest.approx(found[same & ~rated].mean(), rel=0.15)
