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


def first_fold(model):
    """A failed convergence check is an error here. The benchmarks run the other folds."""
    return scores(model, *pr.datasets.movielens_100k_fold(1), k=None)


def test_hierarchical_on_movielens_100k():
    found = first_fold(pr.HierarchicalMF())
    assert found["rmse"] <= 0.883
    assert 0.88 <= found["interval_coverage"] <= 0.92


def test_the_default_on_movielens_100k_with_and_without_times():
    timed, untimed = first_fold(pr.MF()), first_fold(pr.MF(terms=[]))
    assert timed["rmse"] <= 0.871
    assert timed["log_density"] > untimed["log_density"] >= -1.177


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
