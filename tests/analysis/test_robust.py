"""Doubly robust estimates and fits, and propensities from `Choice`."""

import dataclasses

import numpy as np
import pytest
from scipy import special

import probrec as pr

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
    assert error(mended) < 0.7 * error(pr.fit(blind, pr.reweight(train, CHANCES), progress=False))
    assert error(pr.fit_doubly_robust(train, BLIND, imputation=right, progress=False)) < 0.1
    mended.save(tmp_path / "fit.npz")
    assert error(pr.load(tmp_path / "fit.npz")) == error(mended)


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
