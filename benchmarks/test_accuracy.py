"""The bounds that the defaults keep on public data, in runs too long for CI: `make accuracy`.

The data sets are downloaded, unless PROBREC_DATA names a folder that has them.
"""

import numpy as np
import pytest

import probrec as pr


def scores(model, train, test, solver=None, **options):
    return pr.evaluate(pr.fit(model, train, solver, progress=False), test, **options)


@pytest.mark.parametrize(
    ("model", "solver", "bound"),
    [
        (pr.GaussianMF(), None, 0.92),
        (pr.GaussianMF(), pr.SGD(), 0.92),
        (pr.GaussianNMF(), None, 0.92),
        (pr.ItemKNN(), None, 0.93),
    ],
    ids=["ALS", "SGD", "GaussianNMF", "ItemKNN"],
)
def test_rmse_over_five_folds(model, solver, bound):
    """Biases alone give 0.942."""
    folds = map(pr.datasets.movielens_100k_fold, range(1, 6))
    assert np.mean([scores(model, *fold, solver, k=None)["rmse"] for fold in folds]) <= bound


def first_fold(model):
    """A failed convergence check is an error here. accuracy.py runs the other folds."""
    return scores(model, *pr.datasets.movielens_100k_fold(1), k=None)


def test_hierarchical_on_movielens_100k():
    found = first_fold(pr.HierarchicalMF())
    assert found["rmse"] <= 0.883
    assert 0.88 <= found["interval_coverage"] <= 0.92


def test_the_default_on_movielens_100k_with_and_without_times():
    timed, untimed = first_fold(pr.MF()), first_fold(pr.MF(terms=[]))
    assert timed["rmse"] <= 0.871
    assert timed["log_density"] > untimed["log_density"] >= -1.177


def test_the_default_on_the_rare_films_of_movielens_small():
    train, test = pr.split(pr.datasets.movielens_small())
    errors = pr.fit(pr.MF(), train, progress=False).predict(test)["mean"] - test.value
    counts = train.item_counts[test.item_index]
    assert abs(errors[counts <= 4].mean()) < 0.04
    assert abs(errors[(counts > 0) & (counts <= 4)].mean()) < 0.04
    assert np.sqrt(np.mean(errors**2)) < 0.813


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


def test_ordinal_beats_tuned_als_on_movielens_100k():
    found = first_fold(pr.OrdinalMF())
    assert found["rmse"] < 0.928  # cmfrec with weighted lambda
    assert found["log_density"] > -1.26


def test_coat_with_its_shipped_propensities():
    coat = pr.datasets.coat()
    train = pr.reweight(coat.train, coat.propensities)
    models = {"ordinal": pr.OrdinalMF(), "hierarchical": pr.HierarchicalMF()}
    fits = {name: pr.fit(model, train, progress=False) for name, model in models.items()}
    mse = pr.compare(fits, coat.test, k=None, interval=None)["rmse"] ** 2
    assert mse["ordinal"] < 1.093  # MF-IPS, Schnabel et al. (2016)
    assert mse["hierarchical"] <= 1.06


def test_coat_with_an_anchor():
    """The first four of mnar.py's twenty splits."""
    coat = pr.datasets.coat()
    base, errors = pr.fit(pr.MF(), coat.train, progress=False), []
    for seed in range(4):
        anchor, test = pr.split(coat.test, test=0.95, seed=seed)
        fit = pr.fit_anchored(base, anchor, progress=False)
        errors.append(np.mean((fit.predict(test)["mean"] - test.value) ** 2))
    assert np.mean(errors) <= 0.97  # Uncorrected, it is 0.99.
