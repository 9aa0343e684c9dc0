"""`Choice` as its users meet it, on simulations with a known structure."""

import dataclasses
import functools

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import probrec as pr
from probrec.core import Context
from probrec.ops import memory, mixing
from tests import picks
from tests.grid import quick_fit
from tests.picks import dense, everything, ndcg, timed_plays

GENRES = pd.DataFrame({"genre": [f"g{item % 8}" for item in range(200)]})
from_frame = functools.partial(pr.Interactions.from_frame, items=range(200))


@pytest.fixture(scope="module")
def fit():
    return quick_fit(pr.Choice(2), from_frame(timed_plays().to_frame(), value=False))


@pytest.fixture(scope="module")
def walked():
    train, test = pr.split(from_frame(picks.walks()), 1, by="latest")
    return quick_fit(pr.Choice(2), train), test


def source_names(fit):
    return [type(source).__name__ for source in fit.model.sources]


def assert_calibrated(chances, picked, tolerance=0.2):
    """In quarters of the expected picks. A user's picks are shared out by their probabilities."""
    expected, picked = (chances * picked.sum(1, keepdims=True)).ravel(), picked.ravel()
    order, quarter = chances.ravel().argsort(), np.empty(len(expected), int)
    quarter[order] = 3.999 * expected[order].cumsum() / expected.sum()
    np.testing.assert_allclose(
        np.bincount(quarter, expected), np.bincount(quarter, picked), tolerance
    )


@pytest.mark.parametrize("when", ["next", "any"])
def test_the_probabilities_of_the_unseen_items_sum_to_one(fit, when):
    chances = everything(fit, when=when)
    np.testing.assert_allclose(chances.sum(1), 1, 1e-4)
    assert not chances[dense(fit.data) > 0].any()


def test_lists_predictions_histories_and_explanations_agree(fit, tmp_path):
    fit.save(tmp_path / "fit")
    listed = pr.load(tmp_path / "fit").recommend([3, 8, -1], 5)
    np.testing.assert_allclose(fit.predict(listed)["mean"], listed["score"], 1e-4)
    parts = fit.explain(3, listed["item"][0])
    assert parts["contribution"].sum() == pytest.approx(listed["score"][0], 1e-4)
    assert parts["part"].unique().tolist() == ["base", *source_names(fit)]
    twin = fit.data.to_frame().query("user == 3").drop(columns="value").assign(user=900)[::-1]
    assert set(parts["because"].dropna()) == set(twin["item"])
    folded = fit.fold_in(twin)
    pd.testing.assert_frame_equal(fit.recommend(history=twin), folded.recommend([900]), rtol=1e-4)
    np.testing.assert_allclose(everything(folded)[:-1], everything(fit), 1e-4)


def test_the_order_of_the_entries_does_not_matter(fit):
    shuffled = fit.data.take(np.random.default_rng(0).permutation(len(fit.data)))
    np.testing.assert_allclose(
        everything(quick_fit(fit.model, shuffled)), everything(fit), atol=3e-3
    )


@pytest.mark.slow
def test_an_item_that_only_the_test_has_changes_no_weight(fit):
    wider = quick_fit(fit.model, fit.data.reindex(fit.data.users, range(201)))
    np.testing.assert_allclose(everything(wider)[:, :200], everything(fit), 0.05, 1e-3)


def test_memory_is_checked_for_a_fit_and_not_for_a_request(fit, monkeypatch):
    monkeypatch.setattr(memory, "capacity", lambda on_device: 1000)
    assert len(fit.recommend(history=[4], k=3)) == 3
    with pytest.raises(ValueError, match="needs about"):
        quick_fit(fit.model, fit.data)


# The question


def test_what_comes_next_is_learned_from_times(walked):
    fit, test = walked
    found = pr.evaluate(fit, test)
    assert found["ndcg@10"] > 0.75  # The best possible is (1 + 0.63) / 2.
    assert found["when_next"] == 400
    assert ndcg(pr.EASE(20), fit.data, test) < 0.5
    parts = fit.explain("me", 31, history=[9, 10, 28, 30]).groupby("because")["contribution"]
    assert parts.sum().idxmax() == 30


def test_one_fit_answers_both_questions(walked):
    fit, history = walked[0], [20, 21, 22, 26, 27, 28, 29, 30]
    assert set(fit.recommend(history=history, k=2)["item"]) == {31, 32}
    assert fit.recommend(history=history, k=1, when="any")["item"].item() in (23, 24, 25)
    with pytest.raises(ValueError, match="when must be 'next' or 'any'"):
        fit.recommend([0], when="soon")


@pytest.mark.parametrize(("by", "when"), [("random", "any"), ("latest", "next"), ("time", "next")])
def test_evaluate_reads_the_question_off_the_times_of_a_test_with_no_record(walked, by, when):
    train, test = pr.split(walked[0].data, by=by)
    fit = dataclasses.replace(
        walked[0], data=train, context=Context.of(train).replace(extras=walked[0].context.extras)
    )
    for each in (test, dataclasses.replace(test, part=None)):
        assert pr.evaluate(fit, each).filter(like="when").index.tolist() == [f"when_{when}"]
    assert "when_any" in pr.evaluate(fit, test, when="any")


def test_one_entry_with_no_time_changes_nothing(walked):
    fit, test = walked
    time = fit.data.time.astype(float)
    time[5] = np.nan
    found = ndcg(fit.model, dataclasses.replace(fit.data, time=time), test)
    assert found == pytest.approx(pr.evaluate(fit, test)["ndcg@10"], abs=0.02)


def test_popular_items_that_are_folded_in_are_listed_as_after_a_refit(fit):
    frame = fit.data.to_frame().drop(columns="value")
    items = frame["item"].value_counts().index[5:10]
    is_later = frame["item"].isin(items)
    folded = quick_fit(fit.model, from_frame(frame[~is_later])).fold_in(frame[is_later])
    places = [each.recommend()["item"].isin(items).sum() for each in (folded, fit)]
    assert places[0] == pytest.approx(places[1], 0.2)


# Calibration


@pytest.mark.slow
@pytest.mark.parametrize(("by", "share"), [("random", 0.1), ("random", 0.3), ("time", 0.2)])
def test_probabilities_are_calibrated_with_a_model_from_another_split(fit, by, share):
    frame = pr.simulate_counts(800, 200, 25_000, rank=4).to_frame()[["user", "item"]]
    data = from_frame(frame.assign(time=np.random.default_rng(0).permutation(len(frame))))
    train, test = pr.split(data, share, by=by)
    assert_calibrated(everything(quick_fit(fit.model, train)), dense(test))


@pytest.mark.slow
def test_a_newcomers_probabilities_are_calibrated():
    data = from_frame(pr.simulate_counts(1500, 200, 45_000, rank=4).to_frame()[["user", "item"]])
    train, history, test = pr.split_users(data, 0.4, 0.2)
    cells = pd.MultiIndex.from_product([test.users, test.items], names=["user", "item"])
    found = quick_fit(pr.Choice(4), train).predict(cells.to_frame(index=False), history=history)
    assert_calibrated(found["mean"].to_numpy().reshape(test.shape), dense(test))


# Repeats and dislikes


@pytest.mark.parametrize(
    "form",
    ["events", *(pytest.param(f, marks=pytest.mark.slow) for f in ("counts", "timed counts"))],
)
def test_shoppers_get_lists_as_good_as_their_most_bought_items(form):
    frame = picks.shoppers()
    past, last = (frame[mask] for mask in (frame["time"] < 9, frame["time"] == 9))
    counts = past.groupby(["user", "item"], as_index=False).agg(
        count=("time", "size"), time=("time", "max")
    )
    forms = {"events": past, "counts": counts.drop(columns="time"), "timed counts": counts}
    train, test = from_frame(forms[form]), from_frame(last)
    fit = quick_fit(pr.Choice(2), train)
    most_bought = past.groupby(["user", "item"]).size().rename("score").reset_index()
    floor = pr.evaluate(most_bought, test, metrics=["ndcg@10"])["ndcg@10"]
    assert (
        pr.evaluate(fit, test, seen=True)["ndcg@10"]
        > (0.98 if form == "timed counts" else 0.99) * floor
    )
    np.testing.assert_allclose(everything(fit, when="next").sum(1), 1, 1e-4)
    history = [3, 7, 9, 7, 7, 3, 7, 7, 3, 7, 12, 7, 9]
    assert set(fit.recommend(history=history, k=3, seen=True)["item"]) == {3, 7, 9}
    for history in (counts, counts.drop(columns="time"), past.drop(columns="time")):
        newcomers = history.assign(user=history["user"] + 1000)
        later = from_frame(last.assign(user=last["user"] + 1000))
        assert pr.evaluate(fit, later, history=newcomers, seen=True)["ndcg@10"] > 0.95 * floor


def test_loved_and_hated_items_give_different_lists():
    frame = picks.fans()
    is_own = frame["user"] % 8 == frame["item"] % 8
    rating = np.where(is_own, 5, np.resize([1, 2, 3], len(frame)))
    fit = quick_fit(pr.Choice(2), from_frame(frame.assign(rating=rating)))
    five = pd.DataFrame({"user": -1, "item": range(0, 40, 8)})
    loved, hated, unrated = (
        np.mean(fit.recommend(history=history)["item"] % 8 == 0)
        for history in (five.assign(rating=5), five.assign(rating=1), five)
    )
    assert loved == unrated == 1
    assert hated <= 0.2


# Features


@pytest.fixture(scope="module")
def described():
    """A fit without every fifth item, and the picks that were held out of all the items."""
    frame = picks.fans(1500)
    is_held = np.random.default_rng(0).random(len(frame)) < 0.15
    train = pr.Interactions.from_frame(frame[~is_held & (frame["item"] % 5 > 0)])
    users = pd.DataFrame({"club": [f"c{user % 8}" for user in range(1500)]})
    train = train.with_features(users, GENRES[GENRES.index % 5 > 0].rename_axis("item"))
    return quick_fit(pr.Choice(2), train), frame[is_held]


def test_new_items_compete_with_known_ones_at_calibrated_probabilities(described, tmp_path):
    fit, test = described
    fit.fold_in(items=GENRES[::5].rename_axis("item")).save(tmp_path / "fit")
    grown = pr.load(tmp_path / "fit")
    chances = pd.DataFrame(everything(grown), grown.data.users, grown.data.items)
    is_new = chances.columns % 5 == 0
    expected = chances.loc[test["user"], is_new].sum(axis=1).mean()
    assert expected == pytest.approx(np.mean(test["item"] % 5 == 0), 0.2)
    lists = grown.recommend(k=3, candidates=range(0, 200, 5))
    assert np.mean(lists["user"] % 8 == lists["item"] % 8) > 0.95
    assert (grown.similar_items(5, 3)["item"] % 8 == 5).all()


@pytest.mark.slow
def test_an_item_that_everyone_dislikes_is_not_new():
    liked = picks.fans().query("item % 5 > 0").assign(rating=5)
    hated = pd.DataFrame({"user": range(100), "item": 0, "rating": 1})
    train = from_frame(pd.concat([liked, hated])).with_features(items=GENRES.rename_axis("item"))
    model = pr.ChoiceAndRating(pr.Choice(2), pr.GaussianMF(rank=2))
    fit = quick_fit(model, train)
    chances = everything(fit.choice)[100:].mean(0)
    assert chances[0] < 0.05 * chances[40]  # They have the same genre.
    pd.testing.assert_frame_equal(fit.similar_items(40), fit.choice.similar_items(40))


@pytest.mark.slow
@pytest.mark.long
def test_after_a_date_new_items_are_as_popular_as_the_latest_arrivals_were():
    frame = picks.fans()
    frame["time"] = np.random.default_rng(0).random(len(frame))
    # Items from 140 on arrive late, and are picked a quarter as often as the others.
    arrival = np.where(frame["item"] < 140, 0, np.where(frame["item"] < 170, 0.72, 0.8))
    frame = frame[(frame["time"] > arrival) & ((frame["item"] < 140) | (frame.index % 4 == 0))]
    data = from_frame(frame).with_features(items=GENRES.rename_axis("item"))
    train, test = pr.split(data, at=0.8)
    expected = everything(quick_fit(pr.Choice(2), train))[:, train.item_counts == 0].sum(1).mean()
    observed = test.to_frame()["item"].isin(train.items[train.item_counts == 0]).mean()
    assert 0.5 < expected / observed < 2


def test_a_new_user_is_known_by_their_features(described):
    fit, newcomers = described[0], pd.DataFrame({"club": ["c3", "c6"]}, [2003, 2006])
    grown = fit.fold_in(users=newcomers)
    lists = grown.recommend(newcomers.index, 5)
    assert (lists["user"] % 8 == lists["item"] % 8).all()
    history = fit.data.take([]).with_features(users=newcomers)
    pd.testing.assert_frame_equal(
        fit.recommend(newcomers.index, 5, history=history), lists, rtol=1e-4
    )


# Sources


class SameGenre(pr.sources.Source):
    def estimate(self, data):
        return {"genres": sparse.csr_array(np.eye(8)[data.items % 8])}

    def scores(self, estimates, history):
        return {"picks": history.matrix() @ estimates["genres"] @ estimates["genres"].T}


def test_a_source_of_ones_own_gets_its_weight_and_is_saved(tmp_path):
    train, test = pr.split(from_frame(picks.fans()))
    fit = quick_fit(pr.Choice(sources=[SameGenre(), pr.sources.Popularity()]), train)
    assert pr.evaluate(fit, test)["ndcg@10"] > 0.97 * ndcg(pr.Choice(2), train, test)
    own, popularity = fit.params["lift"].mean((0, 1))[0]
    assert own > 1 > popularity
    assert f"SameGenre {own:.2f} ± " in repr(fit)
    fit.save(tmp_path / "fit")
    loaded = pr.load(tmp_path / "fit", classes=[SameGenre])
    grown = loaded.fold_in(pd.DataFrame({"user": [-1], "item": [999]}), "user")
    assert grown.recommend([3])["item"].tolist() == fit.recommend([3])["item"].tolist()


def test_the_sources_are_those_that_the_data_can_feed(fit, described):
    assert source_names(fit) == ["ItemField", "LowRank", "Transitions", "Popularity"]
    assert source_names(described[0]) == ["ItemField", "LowRank", "Content", "Popularity"]
    for source, lacking in (
        (pr.sources.Transitions(), "times"),
        (pr.sources.Content(), "features"),
    ):
        with pytest.raises(ValueError, match=f"{type(source).__name__} needs {lacking}"):
            pr.fit(pr.Choice(sources=[source]), picks.fans())
    with pytest.raises(ValueError, match="sources must be a list such as"):
        pr.Choice(sources=[pr.Popularity()])


@pytest.mark.parametrize(
    ("table", "message"), [(np.ones((3, 3)), "has shape"), (np.full(200, np.nan), "must be finite")]
)
def test_a_faulty_score_is_named(table, message):
    class Faulty(SameGenre):
        def scores(self, estimates, history):
            return {"odd": table}

    with pytest.raises(ValueError, match=f"'Faulty/odd' {message}"):
        pr.fit(pr.Choice(sources=[Faulty()]), from_frame(picks.fans()), progress=False)


# The posterior


@pytest.mark.arviz
def test_the_weights_go_to_arviz_by_source(walked):
    posterior = walked[0].to_arviz().posterior
    assert list(posterior) == ["lift", *sorted(source_names(walked[0])), "pooled", "prediction"]
    lifts = posterior["lift"].sel(when="next").mean(["chain", "draw"]).to_series()
    assert lifts.idxmax() == "Transitions"


def test_bounds_intervals_and_thompson_draws_agree(fit):
    cells = fit.recommend([3], 5)
    found = fit.predict(cells, 0.9)
    assert ((found["lower"] < found["mean"]) & (found["mean"] < found["upper"])).all()
    upper = fit.recommend([3], 5, by="upper", candidates=cells["item"]).set_index("item")["score"]
    np.testing.assert_allclose(upper[found["item"]], found["mean"] + 1.645 * found["sd"], 0.05)
    drawn = [
        fit.recommend([3], 5, by="thompson", seed=seed, candidates=cells["item"])
        for seed in range(100)
    ]
    spreads = pd.concat(drawn).groupby("item")["score"].std()
    np.testing.assert_allclose(spreads[found["item"]], found["sd"], 0.35)


@pytest.mark.slow
def test_nuts_and_laplace_agree():
    model = pr.Choice(sources=[SameGenre(), pr.sources.Popularity()])
    solvers = pr.Laplace(), pr.NUTS(chains=2, warmup=100, draws=300)
    normal, exact = (quick_fit(model, from_frame(picks.fans(120)), each) for each in solvers)
    assert mixing.r_hat(exact.params["lift"][:, :, 0]).max() < 1.05
    assert exact.diagnostics.r_hat < 1.1
    lifts = [each.draws["lift"][:, 0] for each in (normal, exact)]
    assert (np.abs(lifts[0].mean(0) - lifts[1].mean(0)) < lifts[1].std(0)).all()
    np.testing.assert_allclose(lifts[0].std(0), lifts[1].std(0), 0.4)


# Little data


@pytest.mark.slow
@pytest.mark.parametrize("model", [pr.Choice(), pr.ImplicitMF()], ids=["Choice", "ImplicitMF"])
def test_sparse_events_with_no_tastes_are_ranked_as_well_as_by_popularity(model):
    random, weights = np.random.default_rng(0), 1 / np.arange(5, 505)
    items = random.choice(500, 16_000, p=weights / weights.sum())
    frame = pd.DataFrame({"user": random.integers(1500, size=len(items)), "item": items})
    train, test = pr.split(pr.Interactions.from_frame(frame), 0.6)
    assert ndcg(model, train, test) > 0.93 * ndcg(pr.Popularity(), train, test)


@pytest.mark.slow
def test_on_sparse_tastes_choice_is_as_good_as_its_low_rank_part():
    train, test = pr.split(pr.simulate_counts(800, 300, 25_000, rank=4), 0.8)
    assert ndcg(pr.Choice(4), train, test) > 0.98 * ndcg(pr.ImplicitMF(4), train, test)
