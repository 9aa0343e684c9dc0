"""`history=`: answers for entries that a fit has not seen."""

import dataclasses
import pickle
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

import probrec as pr
from probrec.serving import new_entries, refitting
from tests import grid, log
from tests.grid import FRAME, UNLISTED, pairs

NEWCOMER = FRAME[FRAME["user"] == 3].assign(user=100)
MORE = UNLISTED[UNLISTED["user"] == 5][:2]
HISTORY = pd.concat([NEWCOMER, MORE])
CELLS = grid.cells(np.repeat([100, 5, 7, 200], 21), [*range(21)] * 4)


@pairs()
def test_a_history_gives_what_a_fold_in_would_and_changes_nothing(pair):
    fit = pair.fitted
    before = fit.predict(CELLS)
    found, folded = fit.predict(CELLS, history=HISTORY), fit.fold_in(HISTORY).predict(CELLS)
    pd.testing.assert_frame_equal(fit.predict(CELLS), before)
    pd.testing.assert_frame_equal(found[42:], before[42:], atol=1e-5)
    assert found["known"].equals(folded["known"])
    if fit.is_posterior or "KNN" in pair.model_name:  # Folded-in entries change similarities.
        assert (found["mean"] - folded["mean"])[:42].abs().mean() < 0.15
    elif pair.model_name not in ("GlobalMean", "Popularity"):
        np.testing.assert_allclose(found["mean"], folded["mean"], atol=2e-3)


@pairs()
def test_lists_leave_out_what_a_history_has_and_ignore_unknown_items(pair):
    fit, strange = pair.fitted, NEWCOMER[:1].assign(item=77)
    lists = fit.recommend(history=pd.concat([HISTORY, strange]), k=50)
    pd.testing.assert_frame_equal(lists, fit.recommend(history=HISTORY, k=50))
    seen = pd.concat([FRAME, HISTORY]).groupby("user")["item"].agg(set)
    assert lists.groupby("user")["item"].agg(set).to_dict() == {
        user: set(range(20)) - seen[user] for user in (5, 100)
    }
    pd.testing.assert_frame_equal(fit.recommend(history=strange), fit.recommend(100))


def assert_as_folded_in(fit, history, cells=CELLS):
    found, folded = fit.predict(cells, history=history), fit.fold_in(history).predict(cells)
    pd.testing.assert_frame_equal(found, folded, atol=1e-4, rtol=0)


def test_new_sessions_and_categories_are_solved_as_in_a_fold_in():
    fit, own = log.fitted("student ALS"), log.FRAME[log.FRAME["user"] == 3]
    later = own.assign(when=own["when"] + 30, device="cinema", amount=own["amount"] + 1)
    history = pd.concat([own.assign(user=100), later[:7]])[
        ["user", "item", "when", "amount", *log.CONTEXT]
    ]
    cells = pd.concat([history, log.FRAME[::40]])
    assert_as_folded_in(fit, history, cells)
    assert_as_folded_in(fit, history.drop(columns="when"), cells)


def test_repeated_events_add_up_and_a_repeated_rating_replaces():
    again = pd.concat([FRAME[:2], FRAME[:1].assign(value=1.0)])
    rated = grid.fitted("GaussianMF", "ALS")
    counted = dataclasses.replace(rated, data=dataclasses.replace(rated.data, kind="counts"))
    for fit, last in ((counted, FRAME["value"][0] + 1), (rated, 1.0)):
        once = FRAME[:2].assign(value=[last, FRAME["value"][1]])
        pd.testing.assert_frame_equal(
            *(fit.predict(CELLS.assign(user=0), history=h) for h in (again, once))
        )
    assert_as_folded_in(rated, again, CELLS.assign(user=0))


def test_a_penalty_that_counts_the_catalogue_counts_all_of_it():
    model = pr.ImplicitMF(2, 1.0, 0.5, frequency_exponent=0.5)
    fit = grid.quick_fit(model, grid.data(), pr.ALS(200, tolerance=0))
    twin = fit.predict(CELLS[:21], history=NEWCOMER)["mean"]
    np.testing.assert_allclose(twin, fit.predict(CELLS[:21].assign(user=3))["mean"], atol=1e-3)


class Leaning(pr.Model):
    """A user's extra depends on every other user's entries."""

    def extras(self, data):
        return {"user_share": 30 * data.user_counts / len(data)}

    def prior(self, data):
        numpyro.sample("user_level", dist.Normal(3 * data.extras["user_share"], 0.2))

    def cell(self, params, user, item):
        return dist.Normal(params["user_level"][user] + 0 * item, 1.0)


def test_an_own_models_extras_are_computed_from_all_the_data():
    assert_as_folded_in(grid.quick_fit(Leaning(), grid.data(), pr.MAP(steps=5)), HISTORY)


@pytest.mark.slow
def test_features_in_a_history_describe_a_newcomer_with_no_entries():
    generous = FRAME.groupby("user")["value"].mean().to_frame("generosity")
    fit = grid.Pair("HierarchicalMF", "Gibbs").fit(grid.data().with_features(users=generous))
    described = pd.DataFrame({"generosity": [1.5, 4.5]}, [100, 101])
    history = pr.Interactions.from_frame(FRAME[:0]).with_features(users=described)
    stern, kind = fit.recommend([100, 101], history=history).groupby("user")["score"].mean()
    assert kind > stern + 1


def test_a_user_with_only_zero_counts_gets_a_strangers_list(counts):
    fit = grid.quick_fit(pr.Popularity(), counts[0])
    history = pd.DataFrame({"user": [-1], "item": fit.data.items[:1], "plays": 0})
    pd.testing.assert_frame_equal(fit.recommend(history=history), fit.recommend(-1))


def test_rows_are_the_same_in_batches_of_any_size(monkeypatch):
    fit, everyone = grid.fitted("ImplicitMF", "ALS"), FRAME.assign(user=FRAME["user"] + 100)
    together = fit.recommend(history=everyone, seen=True)
    monkeypatch.setattr(refitting, "_WIDTH", 8)
    monkeypatch.setattr(refitting, "_CHUNKS", 2)
    pd.testing.assert_frame_equal(fit.recommend(history=everyone, seen=True), together, atol=1e-5)


@pytest.mark.parametrize("seed", range(40))
def test_the_quick_reader_agrees_with_the_general_one_or_declines(seed):
    random = np.random.default_rng(seed)
    frame = FRAME.sample(6, replace=seed % 5 == 0, random_state=seed)
    dates = pd.date_range("2024-03-30", periods=6, tz="Europe/Paris")
    frame = frame.assign(time=[range(6), dates, np.arange(6) / 2][seed % 3])
    for name in ("user", "item", "value"):
        frame[name] = frame[name].astype(random.choice(["int32", "int64", "float", "str"]))
    frame = frame.drop(columns=random.choice(["value", "time"], seed % 2))
    quick, general = (
        new_entries._read_plain(grid.data(), frame),
        new_entries.read_like(grid.data(), frame, "last"),
    )
    kinds = {name: column.dtype.kind for name, column in frame.items()}
    if kinds.get("value") == "O" or "f" in (kinds["user"], kinds["item"]) or len(general) < 6:
        assert quick is None
    else:
        pd.testing.assert_frame_equal(quick.to_frame(), general.to_frame())
        assert (quick.users.equals(general.users), quick.has_values) == (True, general.has_values)


@pytest.mark.parametrize(
    ("history", "message"),
    [
        ("items.csv", "history must be Interactions, a frame or a list of items"),
        ([1, 2], "needs ratings, and the new entries have none"),
        ([(1, 5), (2, 4)], "holds item ids alone"),
        (NEWCOMER.assign(value=np.nan), "missing"),
        (NEWCOMER.assign(value=100), "far off"),
        (NEWCOMER.astype({"item": str}), "not of the type"),
        (NEWCOMER[["user", "item"]], "needs ratings"),
        (NEWCOMER[["item", "value"]], 'holds the user. Give the table a column "user"'),
    ],
)
def test_a_bad_history_is_refused(history, message):
    with pytest.raises(ValueError, match=message):
        grid.fitted("GaussianMF", "ALS").recommend(history=history)


def test_users_may_be_named_beside_a_history_which_may_be_empty():
    fit = grid.fitted("GaussianMF", "ALS")
    lists = fit.recommend([7, 100, 200], k=3, history=HISTORY)
    assert lists["user"].unique().tolist() == [7, 100, 200]
    pd.testing.assert_frame_equal(fit.recommend(7, history=FRAME[:0]), fit.recommend(7))
    assert fit.recommend(history=FRAME[:0]).empty
    parts = fit.explain(100, lists["item"][3], history=HISTORY)
    assert parts["contribution"].sum() == pytest.approx(lists["score"][3], abs=1e-5)
    assert set(parts["because"].dropna()) == set(NEWCOMER["item"])


@pytest.mark.parametrize("names", [("GaussianMF", "Gibbs"), ("ItemKNN", "Direct")])
def test_threads_get_the_serial_answers_from_a_fit_that_has_served_none(names):
    histories = [FRAME[FRAME["user"] == user].assign(user=100) for user in range(12)]
    expected = [grid.fitted(*names).recommend(history=history) for history in histories]
    fresh = pickle.loads(pickle.dumps(grid.fitted(*names)))
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda history: fresh.recommend(history=history), histories)
    pd.testing.assert_frame_equal(pd.concat(found), pd.concat(expected), check_exact=True)


@pairs(
    lambda pair: pair.model_name != "Biases",
    lambda pair: pair.is_default and pair.model_name in ("ImplicitMF", "MF"),
)
def test_a_growing_fit_and_requests_of_other_sizes_compile_nothing(pair):
    def serve(fit, turn):
        user, item = NEWCOMER[: 3 + turn].assign(user=100 + turn), MORE.assign(item=100 + turn)
        fit = fit.fold_in(user)
        if (
            "Choice" not in pair.model_name
        ):  # An item's first picks have its sources estimated anew.
            fit = fit.fold_in(item)
        fit.recommend(100 + turn, k=1 + turn)
        fit.recommend(history=user.assign(user=-1), k=2 + turn)
        fit.predict(CELLS[: 10 + turn], history=user)
        fit.explain(100 + turn, 3)
        return fit

    fit = serve(pair.fitted, 0)
    with grid.compilations() as names:
        for turn in range(1, 4):
            fit = serve(fit, turn)
        assert names == []
        jax.jit(lambda: 0)()
    assert len(names) == 1
