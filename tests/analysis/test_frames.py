"""Other libraries' results: read in the shapes that they come in, and never flattered."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import probrec as pr

TRAIN, TEST = pr.split(pr.simulate_counts(60, 40, 800, rank=2), test=0.2)


def scores(scored, **options):
    return pr.evaluate(scored, TEST, [3, 5], train=TRAIN, **options)


@pytest.fixture(scope="module")
def fit():
    return pr.fit(pr.Popularity(), TRAIN)  # Its scores have many ties.


def shuffled(frame):
    return frame.sample(frac=1, random_state=0)


SHAPES = {
    "as given": lambda f: f,
    "ranks": lambda f: shuffled(f.drop(columns="score")),
    "ranks from 0": lambda f: shuffled(f.assign(rank=f["rank"] - 1)),
    "scores": lambda f: shuffled(f.drop(columns="rank")),
    "order": lambda f: f.sort_values("rank")[["user", "item"]],
    "own names": lambda f: shuffled(f.set_axis(["userID", "movie_id", "Position", "x"], axis=1)),
    "indexed": lambda f: f.set_index(["user", "rank"]),
    "dictionary": lambda f: f.groupby("user")["item"].agg(list).to_dict(),
    "dictionary of scores": lambda f: {
        user: dict(shuffled(rows)[["item", "score"]].itertuples(index=False))
        for user, rows in f.groupby("user")
    },
    "nested": lambda f: f.drop(columns="rank").groupby("user").agg(list),
    "polars": pl.from_pandas,
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_fits_own_lists_score_as_the_fit_does(fit, shape):
    expected, found = scores(fit), scores(SHAPES[shape](fit.recommend(k=8)))
    pd.testing.assert_series_equal(found[expected.index], expected)
    assert not found.filter(regex="missing|seen|_unknown|again|unused").any()


@pytest.mark.parametrize(
    "options",
    [
        {"exclude": TEST.take(np.arange(20)), "candidates": range(5, 30)},
        {"exclude": [1, 2]},
        {"candidates": TEST},
        {"seen": True},
    ],
)
def test_filters_apply_to_frames_as_to_fits(fit, options):
    lists = fit.recommend(k=40, seen=options.get("seen", False))
    expected = scores(fit, **options)
    pd.testing.assert_series_equal(scores(lists, **options)[expected.index], expected)


def test_excluding_the_training_data_closes_up_lists_that_hold_it(fit):
    expected, lists = scores(fit), fit.recommend(k=40, seen=True)
    pd.testing.assert_series_equal(scores(lists, exclude=TRAIN)[expected.index], expected)
    assert scores(lists)["listed_seen"] > 0


def test_each_fault_is_a_miss_and_is_counted():
    def events(cells):
        return pr.Interactions.from_frame(pd.DataFrame(cells, columns=["user", "item"]))

    train, test = (
        events([("x", "a"), ("y", "b")]),
        events([("x", "a"), ("x", "c"), ("y", "c"), ("z", "c")]),
    )
    lists = {"x": ["a", "?", None, "c", "c"], "y": ["c"], "stranger": ["c"]}
    found = pr.evaluate(lists, test, 5, train=train)
    expected = {
        "mrr@5": (1 / 4 + 1 + 0) / 3,
        "precision@5": (1 + 1 + 0) / 15,
        "listed_seen": 1,
        "listed_unknown": 2,
        "listed_again": 1,
        "lists_short": 1,
        "lists_missing": 1,
        "rows_unused": 1,
    }
    assert found[list(expected)].to_dict() == pytest.approx(expected)
    gapped = pd.DataFrame({"user": "y", "item": ["a", "c"], "rank": [1, 4]})
    assert pr.evaluate(gapped, test, 5, train=train)["mrr@5"] == pytest.approx(1 / 4 / 3)


@settings(derandomize=True, deadline=None, max_examples=15, database=None)
@given(seed=st.integers(0, 1000))
def test_no_damage_to_lists_raises_a_score(fit, seed):
    random, lists = np.random.default_rng(seed), fit.recommend(k=5).drop(columns="score")
    seen = TRAIN.to_frame().groupby("user")["item"].first().reindex(lists["user"], fill_value=-1)
    spoiled = np.choose(random.integers(6, size=len(lists)).clip(max=2), [-1, seen, lists["item"]])
    damaged = lists.assign(item=spoiled).sample(frac=0.8, random_state=seed)
    damaged = pd.concat([damaged, damaged[:20]])
    names = ["ndcg", "recall", "precision", "hit", "mrr", "map"]
    clean, found = (scores(f, metrics=names).filter(regex=r"@\d$") for f in (lists, damaged))
    assert (found <= clean + 1e-12).all()


def test_ties_do_not_follow_the_rows_order():
    cells = pd.MultiIndex.from_product([TEST.users, TEST.items], names=["user", "item"])
    level = cells.to_frame(index=False).assign(score=1.0)
    tested_first = level.merge(TEST.to_frame(), "left").sort_values("value")[list(level)]
    found = scores(tested_first, exclude=TRAIN)
    pd.testing.assert_series_equal(found, scores(level, exclude=TRAIN))
    assert found["listed_tied"] > 0


@pytest.fixture(scope="module")
def predicted(ratings):
    train, test = ratings
    fit = pr.fit(pr.ItemKNN(), train)
    return fit, test, fit.predict(test)


@pytest.mark.parametrize("name", ["mean", "est", "prediction", "y_pred", "score"])
def test_a_fits_own_predictions_score_as_the_fit_does(predicted, name):
    fit, test, frame = predicted
    frame = shuffled(frame.rename(columns={"mean": name}).assign(rating=test.value))
    table = pr.compare({"fit": fit, "frame": frame, "lists": fit.recommend()}, test)
    assert table.loc["frame", ["rmse_diff", "rmse_diff_se", "mae_diff"]].tolist() == [0, 0, 0]
    assert table["ndcg@10"].isna().tolist() == [False, True, False]
    assert table["rmse"].isna().tolist() == [False, False, True]
    with pytest.raises(ValueError, match="candidates=test"):
        pr.evaluate(frame, test, metrics="ndcg@10")
    among = pr.compare({"fit": fit, "frame": frame}, test, metrics="ndcg@3", candidates=test)
    assert among["ndcg@3_diff"].tolist() == pytest.approx([0, 0], abs=0.005)  # Means are clipped.


def test_leaving_out_the_worst_predictions_gains_nothing(predicted):
    fit, test, frame = predicted
    worst = (frame["mean"] - test.value).abs().nlargest(30).index
    blanked = frame.assign(mean=frame["mean"].mask(frame.index.isin(worst)))
    given = {"all": frame, "fewer": frame.drop(worst), "NaN": blanked}
    options = {"metrics": ["rmse", "mae", "auc", "user_auc", "ndcg@3"], "candidates": test}
    table = pr.compare(given, test, train=fit.data, **options)
    assert table["predictions_missing"].tolist() == [0, 30, 30]
    assert (table[["rmse_diff", "mae_diff"]][1:] > 0).all(axis=None)
    assert (table[["auc_diff", "user_auc_diff", "ndcg@3_diff"]][1:] < 0).all(axis=None)
    assert "fewer, NaN: 30 test entries have no prediction" in repr(table)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.astype({"user": str}), "not of the type"),
        (lambda f: f.astype({"item": str}), "not of the type"),
        (lambda f: f.assign(user=f["user"] + 1000), "Give raw ids"),
        (lambda f: f.set_axis(["a", "b", "rank", "score"], axis=1), "hold the user and the item"),
        (lambda f: f[["user", "item"]].assign(distance=0.5), "'distance' holds"),
        (lambda f: f.assign(place=1), "Keep only one"),
        (lambda f: f[:0], "no rows"),
        (lambda f: f.to_numpy(), "Only a Fit, or a frame"),
        (lambda f: TEST.to_frame()[["user", "item"]].assign(score=1.0), "flattered"),
        (
            lambda f: pd.concat([TEST.to_frame(), f[:99]])[["user", "item"]].assign(score=1),
            "flattered",
        ),
    ],
)
def test_what_cannot_be_read_is_refused(fit, change, message):
    with pytest.raises(ValueError, match=message):
        scores(change(fit.recommend()), metrics="ndcg")


def test_predictions_of_a_repeated_cell_are_matched_by_context():
    log = pd.DataFrame({"user": 1, "item": 2, "position": [0, 1, 2], "clicked": [1, 0, 0]})
    test = pr.Interactions.from_frame(log, value="clicked", context=["position"])
    found = pr.evaluate(log.assign(probability=[0.9, 0.2, 0.1])[1::-1], test)
    assert found[["brier", "predictions_missing"]].tolist() == pytest.approx([1.05 / 3, 1])


def test_predictions_need_no_training_data_and_no_kind():
    cells = pd.DataFrame({"user": [1, 1, 2], "item": [1, 2, 1], "value": [0.13, 7.31, 2.977]})
    test = pr.Interactions.from_frame(cells)
    assert test.kind is None
    assert pr.evaluate(cells.assign(est=cells["value"] + 2), test)["rmse"] == pytest.approx(2)


def test_a_dictionary_of_candidates_is_each_users_own(fit):
    pairs = pd.concat([TEST.to_frame(), fit.recommend(k=4)])[["user", "item"]]
    by_user = pairs.groupby("user")["item"].agg(list).to_dict()
    given = {"fit": fit, "frame": fit.recommend(k=40)}
    for name in ("candidates", "exclude"):
        expected = pr.compare(given, TEST, **{name: pairs})
        pd.testing.assert_frame_equal(pr.compare(given, TEST, **{name: by_user}), expected)
        with pytest.raises(ValueError, match=name):
            scores(given["frame"], **{name: pd.Series(by_user)})
    once = pr.compare(given, TEST, candidates=iter(range(20)))
    pd.testing.assert_frame_equal(once, pr.compare(given, TEST, candidates=range(20)))


@pytest.mark.parametrize(
    "as_series",
    [
        lambda rows: pd.Series(100 - rows["rank"].to_numpy(), rows["item"].to_numpy())[::-1],
        lambda rows: shuffled(rows).set_index("item")["score"],
        lambda rows: rows["item"],
        lambda rows: rows["item"].rename("recs"),
        lambda rows: rows["item"].rename(None),
        lambda rows: shuffled(rows).set_index("item")["rank"],
        lambda rows: shuffled(rows).set_index("rank")["item"],
    ],
)
def test_a_users_series_is_read_by_its_index(fit, as_series):
    given = {user: as_series(rows) for user, rows in fit.recommend(k=8).groupby("user")}
    expected = scores(fit)
    pd.testing.assert_series_equal(scores(given)[expected.index], expected)


def test_a_series_is_read_only_if_it_has_one_reading(fit):
    expected, lists = scores(fit), shuffled(fit.recommend(k=8))
    found = scores(lists.set_index(["user", "item"])["score"])
    pd.testing.assert_series_equal(found[expected.index], expected)
    for index in (None, [1, 2, 3]):
        with pytest.raises(ValueError, match="list of items, or the scores"):
            scores({0: pd.Series([5, 3, 9], index)})
    with pytest.raises(ValueError, match="which cells"):
        scores(pd.Series(TEST.value))


@pytest.mark.parametrize("times", [[30, 10, 20, 5], pd.date_range("2024-01-01", periods=4)[::-1]])
def test_predictions_of_a_repeated_cell_are_matched_by_time_or_by_index(times):
    log = pd.DataFrame({"user": 1, "item": [2, 2, 2, 3], "day": times, "rating": [1, 5, 3, 4]})
    test = pr.Interactions.from_frame(log, time="day", context=[])
    right = log.assign(prediction=log["rating"]).iloc[[2, 0, 3, 1]]
    for frame in (right.reset_index(drop=True), right.drop(columns="day")):
        assert pr.evaluate(frame, test)["rmse"] == 0
    assert pr.evaluate(right.drop(index=0), test)["predictions_missing"] == 1
    with pytest.raises(ValueError, match="No time in the frame"):
        pr.evaluate(right.assign(day=7), test)


def test_only_a_click_is_seen():
    def clicks(rows):
        frame = pd.DataFrame(rows, columns=["user", "item", "clicked"])
        return pr.Interactions.from_frame(frame, value="clicked", context=[])

    train = clicks([("x", "a", 0), ("x", "b", 1), ("y", "a", 0), ("y", "c", 1), ("z", "b", 1)])
    test, history = clicks([("x", "a", 1), ("x", "c", 1)]), clicks([("x", "c", 0)])
    for known in (history, history.to_frame()):
        found = pr.evaluate({"x": ["a", "c"]}, test, 2, train=train, history=known)
        assert found[["recall@2", "listed_seen", "also_in_train"]].tolist() == [1, 0, 0]
    found = pr.evaluate(pr.fit(pr.GlobalMean(), train), test, 3, seen=True)
    assert found["also_in_train"] == 0
    assert found["novelty@3"] == pytest.approx(np.log2(3 / np.array([1, 2, 1])).mean())


def test_groups_that_could_be_by_row_or_by_user_are_refused():
    frame = pd.DataFrame({"user": np.arange(300) % 60, "item": np.arange(300) % 37})
    train, test = pr.split(frame.sample(frac=1, random_state=1), 1, by="user")
    fit, labels = pr.fit(pr.Popularity(), train), pd.Series(np.arange(len(test)) < 30)
    with pytest.raises(ValueError, match="rename_axis"):
        pr.evaluate(fit, test, groups=labels)
    by_user = pr.evaluate(fit, test, groups=labels.rename_axis("user"))
    pd.testing.assert_frame_equal(
        by_user, pr.evaluate(fit, test, groups=test.to_frame()["user"] < 30)
    )


def test_a_history_that_names_no_user_is_refused(fit):
    nameless = pr.Interactions.from_frame(pd.DataFrame({"item": [1, 2]}), user=False)
    for history in ([1, 2], nameless):
        with pytest.raises(ValueError, match="must name its users"):
            pr.evaluate(fit, TEST, history=history)
