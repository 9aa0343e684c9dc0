"""What the defaults reach on public data."""

import numpy as np
import pytest

import probrec as pr

pytestmark = [pytest.mark.real_data, pytest.mark.usefixtures("data_folder")]


def scores(model, train, test, solver=None, **options):
    return pr.evaluate(pr.fit(model, train, solver, progress=False), test, **options)


def five_folds(model):
    return [scores(model, *pr.datasets.movielens_100k_fold(n), k=None) for n in range(1, 6)]


def test_gaussian_on_movielens_100k():
    assert np.mean([fold["rmse"] for fold in five_folds(pr.GaussianMF())]) <= 0.920


def test_hierarchical_on_movielens_100k():
    folds = five_folds(pr.HierarchicalMF())  # A failed convergence check would be an error here.
    assert folds[0]["rmse"] <= 0.883
    assert np.mean([fold["rmse"] for fold in folds]) <= 0.878
    assert all(0.88 <= fold["interval_coverage"] <= 0.92 for fold in folds)


def test_implicit_on_movielens_100k():
    train, test = pr.datasets.movielens_100k_fold(1)
    events = pr.Interactions.from_frame(train.to_frame(), value=False, items=train.items)
    assert scores(pr.ImplicitMF(), events, test, threshold=4)["ndcg@10"] >= 0.42


def test_implicit_on_lastfm():
    """Beside the best settings that a grid found for the implicit library, in the same model."""
    train, test = pr.split(pr.datasets.lastfm())
    tuned = pr.ImplicitMF(rank=64, alpha=30, prior_scale=0.1, confidence="log")
    ours, theirs = (scores(model, train, test)["ndcg@10"] for model in (pr.ImplicitMF(), tuned))
    assert ours >= 0.97 * max(theirs, 0.251)


@pytest.mark.filterwarnings("ignore::probrec.ConvergenceWarning")
def test_side_features_help_on_items_held_out_whole():
    train, test = pr.split(pr.datasets.movielens_100k(), by="item")
    features = pr.datasets.side_features("ml-100k").items.drop(columns="title")
    blind, informed = (
        scores(pr.HierarchicalMF(), data, test, pr.Gibbs(1, 50, 100), k=None)["rmse"]
        for data in (train, train.with_features(items=features))
    )
    assert informed < blind - 0.01


@pytest.mark.filterwarnings("ignore::probrec.ConvergenceWarning")
def test_nuts_on_movielens_100k():
    train, test = pr.datasets.movielens_100k_fold(1)
    assert scores(pr.GaussianMF(rank=5), train, test, pr.NUTS(2, 150, 100), k=None)["rmse"] <= 0.92
