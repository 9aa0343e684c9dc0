"""The classical methods with their defaults, on MovieLens 100K's published folds."""

import numpy as np
import pytest

import probrec as pr

pytestmark = pytest.mark.real_data


@pytest.fixture(scope="module")
def folds(data_folder):
    return [pr.datasets.movielens_100k_fold(n, data_folder) for n in range(1, 6)]


def rmse(model, fold, solver=None):
    return pr.evaluate(pr.fit(model, fold[0], solver, progress=False), fold[1], k=None)["rmse"]


@pytest.mark.parametrize(
    ("model", "solver", "bound"),
    [(pr.ItemKNN(), None, 0.93), (pr.GaussianMF(), pr.SGD(), 0.92), (pr.GaussianNMF(), None, 0.95)],
    ids=["ItemKNN", "SGD", "GaussianNMF"],
)
def test_rmse_over_five_folds(folds, model, solver, bound):
    assert np.mean([rmse(model, fold, solver) for fold in folds]) <= bound


def test_poisson_lists_from_what_was_rated(folds):
    train, test = folds[0]
    events = pr.Interactions.from_frame(train.to_frame()[["user", "item"]])
    assert pr.evaluate(pr.fit(pr.PoissonNMF(), events, progress=False), test)["ndcg@10"] >= 0.38


def test_the_order_of_the_fills(folds):
    models = [pr.ImputedSVD(fill="zero"), pr.GlobalMean(), pr.ImputedSVD(fill="mean")]
    models += [pr.Biases(), pr.ImputedSVD(fill="biases"), pr.GaussianMF()]
    errors = [rmse(model, folds[0]) for model in models]
    assert errors == sorted(errors, reverse=True)
    assert errors[0] > 2 * errors[1]
