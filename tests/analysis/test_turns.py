"""Sessions, baskets and single users in `evaluate`, against loops over plain requests."""

import pickle

import numpy as np
import pandas as pd
import pytest

import probrec as pr
from probrec.models.base import Scorer
from tests import grid

RANDOM = np.random.default_rng(0)
USER = RANDOM.integers(60, size=500)
LOG = pd.DataFrame({"user": USER, "item": (USER + RANDOM.geometric(0.2, 500)) % 25})
LOG["time"] = USER + RANDOM.integers(12, size=500)
DATA = pr.Interactions.from_frame(LOG)
CUT = 55


@pytest.fixture(scope="module")
def cut():
    """A fit, and a test with known users, new ones, ties and repeats."""
    train, test = pr.split(DATA, at=CUT)
    return pr.fit(pr.ItemKNN(10), train), test


def turn_by_turn(fit, seen, since=CUT):
    """A row for each turn from `since` on, from a request of its own."""
    rows, later = [], LOG[LOG["time"] >= CUT]
    for (user, time), turn in later[later["time"] >= since].groupby(["user", "time"]):
        before = LOG[(LOG["user"] == user) & (LOG["time"] < time)]
        if len(before):
            history = before[before["time"] >= CUT]
            lists = fit.recommend([user], k=5, history=history if len(history) else None, seen=seen)
            wanted, ranks = set(turn["item"]), lists["rank"][lists["item"].isin(turn["item"])]
            repeats, listed = wanted & set(before["item"]), set(lists["item"])
            rows.append(
                {
                    "user": user,
                    "recall@5": len(ranks) / len(wanted),
                    "mrr@5": 1 / ranks.min() if len(ranks) else 0,
                    "repeat_recall@5": len(repeats & listed) / len(repeats) if repeats else np.nan,
                    "repeats": len(repeats),
                }
            )
    return pd.DataFrame(rows)


METRICS = ["recall@5", "mrr@5", "repeat_recall@5"]


@pytest.mark.parametrize("seen", [False, True])
def test_each_turn_is_predicted_from_all_before_it(cut, seen):
    fit, test = cut
    turns = turn_by_turn(fit, seen)
    found = pr.evaluate(fit, test, metrics=METRICS, in_turn=True, seen=seen)
    np.testing.assert_allclose(found[METRICS], turns[METRICS].mean())
    assert (found["turns"], found["users_ranked"]) == (len(turns), turns["user"].nunique())
    assert found.get("repeats_left_out") == (None if seen else turns["repeats"].sum())
    # Users are the independent units, and not their turns.
    errors = (turns["mrr@5"] - turns["mrr@5"].mean()).groupby(turns["user"]).sum() / len(turns)
    assert found["mrr@5_se"] == pytest.approx(np.sqrt(len(errors) * errors.var()))
    users = pr.evaluate(fit, test, metrics=METRICS, in_turn=True, seen=seen, groups="user")
    pd.testing.assert_frame_equal(users[METRICS], turns.groupby("user")[METRICS].mean())


def test_turns_come_after_a_history(cut):
    fit, test = cut
    history, test = pr.split(test, at=60)
    expected = turn_by_turn(fit, True, since=60)[METRICS].mean()
    for given in (history, history.events().to_frame()):
        found = pr.evaluate(fit, test, metrics=METRICS, history=given, in_turn=True, seen=True)
        np.testing.assert_allclose(found[METRICS], expected)


def test_a_single_turn_gets_the_usual_scores_and_labels_follow_their_entries():
    train, history, test = pr.split_users(DATA, 15, by="basket")
    fit, options = pr.fit(pr.ItemKNN(10), train), {"history": history, "seen": True}
    test = test.events().take(~test.events().to_frame().duplicated()).merged()
    for more in ({}, {"metrics": ["auc", "user_auc"]}, {"groups": test.item_index % 2}):
        usual = pr.evaluate(fit, test, **options, **more)
        turns = pr.evaluate(fit, test, **options, **more, in_turn=True)
        np.testing.assert_allclose(turns[usual.keys()], usual)


def test_ratings_are_predicted_in_turn():
    frame = grid.FRAME.assign(time=np.random.default_rng(0).permutation(len(grid.FRAME)))
    train, validation, test = pr.split(frame, 1, 1, by="latest")
    fit = pr.fit(pr.Biases(), train, progress=False)
    first, second = pr.evaluate(fit, validation), pr.evaluate(fit, test, history=validation)
    found = pr.evaluate(fit, test.extend(validation), in_turn=True)
    assert found["mae"] == pytest.approx((first["mae"] + second["mae"]) / 2)


def test_rows_in_order_come_after_a_history_in_order():
    def ordered(items):
        return pr.Interactions.from_frame(pd.DataFrame({"user": -1, "item": items}), ordered=True)

    class Latest(Scorer):
        def table(self, query, rows, items):
            known, scores = query.histories(rows), np.zeros((len(rows), self.fit.data.n_items))
            scores[known.row, (known.item + 1) % 25] = known.time
            return scores[:, items]

    class Successor(pr.Popularity):
        def scorer(self, fit):
            return Latest(fit)

    fit, options = pr.fit(Successor(), DATA), {"metrics": "hit@1", "in_turn": True, "seen": True}
    assert pr.evaluate(fit, ordered([4, 5, 6]), history=ordered([9, 8, 3]), **options)["hit@1"] == 1


def test_a_turn_of_a_split_in_order_is_told_the_times_of_its_history():
    told = []

    class Listener(Scorer):
        def table(self, query, rows, items):
            told.append(sorted(query.histories(rows).time))
            return np.zeros((len(rows), self.fit.data.n_items))[:, items]

    class Listening(pr.Popularity):
        def scorer(self, fit):
            return Listener(fit)

    log = pd.DataFrame({"user": [1, 2] * 4, "item": range(8)})
    train, validation, test = pr.split(
        pr.Interactions.from_frame(log, ordered=True), 1, 1, by="latest"
    )
    fit = pr.fit(Listening(), train)
    pr.evaluate(fit, test, history=validation, in_turn=True)
    pr.evaluate(fit, validation.extend(test), in_turn=True)
    assert told == [[*range(6)], [*range(4)], [*range(6)]]


def test_a_turn_is_never_answered_from_a_history_that_holds_later_events(cut):
    _, history, test = pr.split_users(DATA, 15)
    fit, whole = cut[0], history.extend(test)
    with pytest.raises(ValueError, match=r"history\.extend\(test\)"):
        pr.evaluate(fit, test, history=history, in_turn=True)
    with pytest.raises(ValueError, match="Leave history= out"):
        pr.evaluate(fit, whole, history=history, in_turn=True)
    assert pr.evaluate(fit, whole, in_turn=True)["users_ranked"] == 15


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda fit, test: (fit, pr.split(DATA)[1]), "held out at random"),
        (lambda fit, test: (fit.recommend(), test), "A frame cannot answer in turn"),
        (lambda fit, test: (fit, test.to_frame().drop(columns="time")), "ordered=True"),
        (lambda fit, test: (fit, LOG.assign(user=100 + LOG.index)), "whole sessions"),
    ],
)
def test_what_cannot_be_asked_in_turn_is_refused(cut, change, message):
    with pytest.raises(ValueError, match=message):
        pr.evaluate(*change(*cut), in_turn=True)


def test_repeated_and_new_items_are_scored_apart_on_the_same_lists():
    train, test = pr.split(DATA, by="basket")
    fit, cells = pr.fit(pr.ItemKNN(10), train), ["user", "item"]
    frame, lists = test.to_frame()[cells], fit.recommend(k=5, seen=True)
    is_repeat, is_hit = (
        pd.MultiIndex.from_frame(frame).isin(pd.MultiIndex.from_frame(other[cells]))
        for other in (train.to_frame(), lists)
    )
    expected = pd.Series(is_hit).groupby([is_repeat, frame["user"]]).mean().groupby(level=0).mean()
    table = pr.evaluate(fit, test, metrics="recall@5", groups="repeats", seen=True)
    named = pr.evaluate(fit, test, metrics=["new_recall@5", "repeat_recall@5"], seen=True)
    np.testing.assert_allclose(table.loc[["new", "repeat"], "recall@5"], expected)
    np.testing.assert_allclose(named[["new_recall@5", "repeat_recall@5"]], expected)
    assert "seen=True" not in repr(table) + repr(named)

    note = f"{is_repeat.sum()} test items are repeats, which lists leave out unless seen=True"
    scores = pr.evaluate(fit, test)
    assert note in str(scores)
    assert note in repr(pickle.loads(pickle.dumps(scores)))
    assert pd.DataFrame([scores, scores]).index.tolist() == [0, 1]
    assert pd.concat([scores, scores], axis=1).columns.tolist() == [0, 1]
    assert note in repr(pr.compare({"fit": fit, "frame": lists}, test))
    assert "seen=True" not in repr(pr.evaluate(fit, test.take(~is_repeat)))
    with pytest.raises(ValueError, match="train="):
        pr.evaluate(lists, test, groups="repeats")


def test_a_row_for_each_user_is_that_users_own_evaluation():
    train, test = pr.split(grid.data(), 0.3)
    fit = pr.fit(pr.ItemKNN(), train)
    fits = {"fit": fit, "short lists": fit.recommend(k=2, seen=True)}
    for metrics in (None, ["auc", "rmse", "novelty@3"]):
        found = pr.compare(fits, test, metrics=metrics, groups="user")
        slow = pr.compare(fits, test, metrics=metrics, groups=test.to_frame()["user"].to_numpy())
        assert found.index.tolist() == slow.index.tolist()
        assert all(name.startswith(("coverage", "gini")) for name in {*slow} - {*found})
        np.testing.assert_allclose(found, slow[found.columns], atol=1e-12)


def test_there_may_be_any_number_of_users():
    user = np.arange(5000).repeat(2)
    log = pd.DataFrame({"user": user, "item": np.c_[user[::2] % 2, user[::2] % 3].ravel()})
    train, test = pr.split(pr.Interactions.from_frame(log, ordered=True), 1, by="latest")
    table = pr.evaluate(pr.fit(pr.Popularity(), train), test, k=3, groups="user")
    assert (table["hit@3"] == (table.index % 2 != table.index % 3)).all()
    assert len(table) == 5000
    assert len(repr(table).splitlines()) < 40


def test_the_validation_item_of_leave_last_out_is_history_in_cross_validation():
    train, validation, test = parts = pr.split(DATA, 1, 1, by="latest")
    fit = pr.fit(pr.ItemKNN(10), train)
    for seen in (False, True):
        options = {"metrics": "ndcg@5", "seen": seen}
        runs = pr.cross_validate({"kNN": pr.ItemKNN(10)}, folds=[parts], progress=False, **options)
        expected = pr.evaluate(fit, test, history=validation, **options)
        assert runs["ndcg@5"].item() == expected["ndcg@5"]


def test_a_function_gets_the_history_that_a_model_gets():
    def listing(request):
        told.append(request.history and len(request.history))
        return fit.recommend()

    train, validation, test = parts = pr.split(DATA, 1, 1, by="latest")
    fit, told = pr.fit(pr.ItemKNN(10), train), []
    models = {"kNN": pr.ItemKNN(10), "function": listing}
    for options in ({}, {"history": validation.to_frame()[:5]}, {"history": None}):
        runs = pr.cross_validate(models, folds=[parts], progress=False, **options)
    assert told == [len(validation), 5, None]
    assert runs["ndcg@10"][0] == pr.evaluate(fit, test, exclude=validation)["ndcg@10"]


@pytest.mark.parametrize(
    ("data", "arguments", "folds"),
    [
        (DATA, {"at": [40, 55]}, lambda data: pr.kfold(data, at=[40, 55])),
        (DATA, {"by": "basket"}, lambda data: [pr.split(data, 1, by="basket")]),
        (DATA, {"by": "later_users"}, lambda data: [pr.split_users(data, 0.2, 1, by="time")]),
        (pr.split(DATA, at=55)[0], {}, lambda data: [pr.split(data, by="time")]),
        (pr.split(DATA, by="basket")[0], {"folds": 2}, lambda d: pr.kfold(d, 2, by="basket")),
        (
            pr.split_users(DATA, 5, 2, by="time")[0],
            {},
            lambda data: [pr.split_users(data, 0.2, 2, by="time")],
        ),
        (
            pr.split_users(DATA, 5, 2, by="time")[0],
            {"folds": 2},
            lambda data: pr.kfold(data, 2, by="later_users"),
        ),
    ],
)
def test_tuning_and_cross_validation_use_the_splits_in_time(data, arguments, folds):
    quiet, model = {"progress": False}, pr.ItemKNN(10)
    runs = pr.cross_validate({"kNN": model}, folds=folds(data), metrics="ndcg@10", **quiet)
    trials = pr.tune(model, data, k=[10], **arguments, **quiet).trials
    assert trials["ndcg@10"].item() == pytest.approx(runs["ndcg@10"].mean())
    if arguments.keys() & {"at", "folds"}:
        direct = pr.cross_validate({"kNN": model}, data, metrics="ndcg@10", **arguments, **quiet)
        pd.testing.assert_frame_equal(direct, runs)
