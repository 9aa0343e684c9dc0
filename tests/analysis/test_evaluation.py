import dataclasses
import pickle

import numpy as np
import pandas as pd
import pytest

import probrec as pr
from probrec.core import Context
from tests import grid


def interactions(rows, **options):
    frame = pd.DataFrame(rows, columns=["user", "item", "value"])
    return pr.Interactions.from_frame(frame, scale=(1, 5), **options)


@pytest.fixture(scope="module")
def train():
    """Popularity falls from a to e. x has seen a; y and z have seen nothing but e and d."""
    crowd = [(f"u{n}", item, 3) for count, item in enumerate("edcba") for n in range(2 * count)]
    return interactions([*crowd, ("x", "a", 3), ("y", "e", 3), ("z", "d", 3)])


def test_list_metrics_equal_hand_worked_values(train):
    # x is given b, c, d and likes c and e. y is given a, b, c and likes a. z likes nothing.
    test = interactions([("x", "c", 5), ("x", "e", 4), ("x", "b", 3), ("y", "a", 4), ("z", "a", 1)])
    found = pr.evaluate(pr.fit(pr.Popularity(), train), test, k=3)
    second = 1 / np.log2(3)
    expected = {
        "hit@3": 1,
        "precision@3": 1 / 3,
        "recall@3": (1 / 2 + 1) / 2,
        "recall@3_se": 0.25,
        "mrr@3": (1 / 2 + 1) / 2,
        "ndcg@3": (second / (1 + second) + 1) / 2,
        "coverage@3": 4 / 5,
        "gini@3": np.abs(np.subtract.outer(*[[1, 2, 2, 1, 0]] * 2)).sum() / (2 * 5 * 6),
        "tail_share@3": 5 / 6,
        "novelty@3": np.mean(np.log2(11 / np.array([6, 4, 3, 9, 6, 4]))),
        "threshold": 4,
        "users_ranked": 2,
        "users_skipped": 1,
    }
    assert found[list(expected)].to_dict() == pytest.approx(expected)


def test_excluded_items_make_room_and_the_threshold_can_be_set(train):
    fit, test = pr.fit(pr.Popularity(), train), interactions([("x", "c", 2), ("x", "a", 1)])
    found = pr.evaluate(fit, test, [1, 2], threshold=2, exclude=interactions([("x", "b", 5)]))
    assert found[["hit@1", "precision@2", "also_in_train"]].tolist() == [1, 0.5, 1]


def test_a_repeated_cell_counts_once_in_lists(train):
    rows = [
        ("x", "c", 1),
        ("x", "c", 5),
        ("x", "c", 4),
        ("x", "e", 4),
        ("x", "a", 4),
        ("y", "new", 5),
    ]
    fit, repeated = pr.fit(pr.Popularity(), train), interactions([*rows, rows[4]], context=[])
    found = pr.evaluate(fit, repeated, k=3)
    expected = pr.evaluate(fit, interactions(rows[2:]), k=3)
    pd.testing.assert_series_equal(found.filter(like="@"), expected.filter(like="@"))
    assert found[["recall@3", "also_in_train"]].tolist() == [(1 / 3 + 0) / 2, 2]
    with pytest.raises(ValueError, match="one entry a cell"):
        pr.evaluate(fit, repeated, propensities=np.full(7, 0.5))

    twice = pr.Interactions.from_frame(pd.concat([train.to_frame()] * 2), context=[])
    fit = dataclasses.replace(fit, data=twice, context=Context.of(twice))
    pd.testing.assert_series_equal(pr.evaluate(fit, repeated, k=3), found)


def test_errors_equal_hand_worked_values(train):
    test = interactions([("x", "c", 5), ("x", "e", 2), ("new", "a", 3), ("y", "a", 4)])
    found = pr.evaluate(pr.fit(pr.GlobalMean(), train), test, None)
    assert found[["rmse", "mae", "unknown"]].tolist() == pytest.approx([1.5**0.5, 1, 1])


def test_standard_errors_match_a_bootstrap_over_users(ratings):
    train, test = ratings
    models = {"mean": pr.GlobalMean(), "factors": pr.GaussianMF(2, 0.6, 0.5, 0.4)}
    fits = {name: pr.fit(model, train, progress=False) for name, model in models.items()}
    table = pr.compare(fits, test)
    users = np.unique(test.user_index)
    times = np.random.default_rng(0).multinomial(
        len(users), np.full(len(users), 1 / len(users)), 4000
    )
    weights = times[:, np.searchsorted(users, test.user_index)]
    first, second = (
        np.sqrt(weights @ (fit.predict(test)["mean"].to_numpy() - test.value) ** 2 / weights.sum(1))
        for fit in fits.values()
    )
    assert table["rmse_se"].tolist() == pytest.approx([first.std(), second.std()], rel=0.1)
    assert table["rmse_diff_se"].tolist() == pytest.approx([0, (second - first).std()], rel=0.1)


def test_tune_chooses_the_best_validation_score(ratings):
    train, validation = ratings
    model, scales = pr.GaussianMF(2, 0.6, 0.5, 0.4), [0.01, 0.6, 100]
    chosen, trials = pr.tune(
        model, train, validation=validation, prior_scale=scales, progress=False
    )
    fits = [pr.fit(model.replace(prior_scale=s), train, progress=False) for s in scales]
    errors = [pr.evaluate(fit, validation)["rmse"] for fit in fits]
    assert trials["rmse"].tolist() == pytest.approx(errors)
    assert chosen.prior_scale == scales[np.argmin(errors)]
    with pytest.raises(ValueError, match="no setting 'lambda'"):
        pr.tune(model, train, {"lambda": [1]})


def test_small_counts_are_all_relevant_whatever_is_compared(counts):
    train, test = (
        dataclasses.replace(part, value=np.random.default_rng(0).geometric(0.5, len(part)) * 1.0)
        for part in counts
    )
    fits = {n: pr.fit(getattr(pr, n)(), train) for n in ("Popularity", "ItemKNN", "GlobalMean")}
    assert (pr.compare(fits, test)["threshold"] == 1).all()
    assert not fits["ItemKNN"].model.predicts_ratings


def test_ratings_that_are_mostly_low_are_still_ratings(ratings):
    shares = [0.53, 0.24, 0.14, 0.06, 0.03]
    train, test = (
        dataclasses.replace(
            part, value=1.0 + np.random.default_rng(0).choice(5, len(part), p=shares)
        )
        for part in ratings
    )
    assert pr.evaluate(pr.fit(pr.Popularity(), train), test)["threshold"] == 4


def test_tune_takes_its_metric_from_the_data_and_any_iterable(counts):
    _, trials = pr.tune(pr.ItemKNN(), counts[0], k=(k for k in (2, 9)), progress=False)
    assert list(trials) == ["k", "ndcg@10", "ndcg@10_se"]
    assert trials["k"].tolist() == [2, 9]


def test_arguments_that_would_do_nothing_are_refused(train):
    with pytest.raises(ValueError, match="treshold has no use"):
        pr.evaluate(pr.fit(pr.GlobalMean(), train), train, None, treshold=3)
    with pytest.raises(ValueError, match="treshold= is no option"):
        pr.evaluate(pr.fit(pr.GlobalMean(), train), train, treshold=3)
    with pytest.raises(ValueError, match="computed in one go"):
        pr.fit(pr.GlobalMean(), train, validation=train)


def test_tune_validates_on_a_split_like_that_of_its_data():
    train, _ = pr.split(grid.data(time=np.arange(len(grid.FRAME))), by="latest")
    model, options = pr.ImputedSVD(), {"rank": [1, 2], "progress": False}
    earlier, latest = pr.split(train, by="latest")
    expected = pr.tune(model, earlier, validation=latest, **options).trials
    pd.testing.assert_frame_equal(pr.tune(model, train, **options).trials, expected)


def test_data_that_was_sent_to_a_worker_is_scored_the_same():
    parts = pr.split(pr.simulate_counts(60, 40, 800, rank=2), test=0.5)
    here, there = (
        pr.evaluate(pr.fit(pr.Popularity(), train), test)
        for train, test in (parts, pickle.loads(pickle.dumps(parts)))
    )
    assert here.equals(there)
