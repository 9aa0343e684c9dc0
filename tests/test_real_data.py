"""The defaults on one fold of MovieLens 100K. benchmarks/test_accuracy.py has the long runs."""

import pytest

import probrec as pr

pytestmark = pytest.mark.real_data


@pytest.fixture(scope="module")
def fold(data_folder):
    return pr.datasets.movielens_100k_fold(1, data_folder)


def rmse(model, fold):
    return pr.evaluate(pr.fit(model, fold[0], progress=False), fold[1], k=None)["rmse"]


def test_the_default_model(fold):
    """A failed convergence check is an error here."""
    assert rmse(pr.MF(), fold) <= 0.871


@pytest.mark.parametrize("model", [pr.GaussianNMF(), pr.ItemKNN()], ids=["GaussianNMF", "ItemKNN"])
def test_it_does_better_than_biases_alone(fold, model):
    assert rmse(model, fold) < rmse(pr.Biases(), fold) - 0.015


def test_the_order_of_the_fills(fold):
    models = [pr.ImputedSVD(fill="zero"), pr.GlobalMean(), pr.ImputedSVD(fill="mean")]
    models += [pr.Biases(), pr.ImputedSVD(fill="biases"), pr.GaussianMF()]
    errors = [rmse(model, fold) for model in models]
    assert errors == sorted(errors, reverse=True)
    assert errors[0] > 2 * errors[1]


def test_implicit_lists_from_what_was_rated(fold):
    train, test = fold
    events = pr.Interactions.from_frame(train.to_frame(), value=False, items=train.items)
    fit = pr.fit(pr.ImplicitMF(), events, progress=False)
    assert pr.evaluate(fit, test, threshold=4)["ndcg@10"] >= 0.42


def test_poisson_lists_from_what_was_rated(fold):
    train, test = fold
    events = pr.Interactions.from_frame(train.to_frame()[["user", "item"]])
    assert pr.evaluate(pr.fit(pr.PoissonNMF(), events, progress=False), test)["ndcg@10"] >= 0.38
