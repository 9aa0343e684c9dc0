"""What every call that takes a query must get right: filters, times, Thompson draws and picks."""

import dataclasses
import gc
import weakref

import numpy as np
import pandas as pd
import pytest

import probrec as pr
from probrec.models.base import Baseline, Scorer
from tests import grid, log
from tests.grid import FRAME, pairs

NEWCOMER = FRAME[FRAME["user"] == 3].assign(user=100)


def items_of(lists):
    return lists.groupby("user")["item"].agg(list).to_dict()


def test_a_dictionary_gives_each_user_their_own_candidates_and_exclusions():
    fit, own = grid.fitted("GaussianMF", "ALS"), {1: [3, 4, 5], 2: [5, 6]}
    whole = fit.recommend([1, 2, 7], k=20, seen=True)
    named = np.array([item in own.get(user, []) for user, item in whole[["user", "item"]].values])
    for name, kept in (("candidates", named), ("exclude", ~named)):
        found = fit.recommend([1, 2, 7], k=20, seen=True, **{name: own})
        assert items_of(found) == items_of(whole[kept])


def test_times_in_another_unit_are_refused_in_every_call():
    model = pr.MF(1, pr.likelihoods.Gaussian(0.5), pr.priors.Normal(0.6, 0.6), log.some_terms(0.5))
    fit = grid.quick_fit(model, log.data(frame=log.FRAME.assign(when=log.FRAME["when"] * 1000)))
    dated = log.FRAME[:9].assign(when=pd.to_datetime(log.FRAME["when"][:9], unit="s"))
    context = log.USUAL | {"time": dated["when"][0]}
    for call in (
        lambda: fit.predict(dated),
        lambda: fit.predict(log.data(frame=dated)),
        lambda: fit.simulate(dated),
        lambda: fit.log_density(log.data(frame=dated)),
        lambda: fit.recommend([0], context=context),
        lambda: fit.explain(0, 1, context),
        lambda: fit.recommend(history=dated.assign(user=999), context=log.USUAL),
        lambda: fit.fold_in(dated),
        lambda: pr.evaluate(
            fit, log.data(frame=dated.assign(when=dated["when"] + pd.Timedelta("1s")))
        ),
    ):
        with pytest.raises(ValueError, match="different units"):
            call()


def test_dates_are_the_same_instants_as_epoch_seconds():
    fit, asked = log.fitted("student ALS"), log.FRAME[:50]
    dated = asked.assign(when=pd.to_datetime(asked["when"], unit="s"))
    pd.testing.assert_frame_equal(fit.predict(dated), fit.predict(asked))


@pytest.mark.parametrize("names", [("GaussianMF", "Gibbs"), ("MF", "Gibbs")], ids="-".join)
def test_a_thompson_draw_depends_on_the_id_and_the_seed_alone(names):
    fit = grid.fitted(*names)

    def scores(users, history=None, seed=0):
        lists = fit.recommend(users, 3, history=history, by="thompson", seed=seed)
        return lists.groupby("user")["score"].agg(tuple).to_dict()

    assert scores([4, 9, 2])[2] == pytest.approx(scores([2])[2], abs=1e-5)
    twins = [NEWCOMER.assign(user=user) for user in range(100, 108)]
    alone = {user: s for twin in twins for user, s in scores(None, twin).items()}
    assert len(set(alone.values())) >= 6  # Of 40 draws, a few may coincide.
    for user, together in scores(None, pd.concat(twins[::-1])).items():
        assert together == pytest.approx(alone[user], abs=1e-5)
    assert len({scores(None, twins[0], seed)[100] for seed in range(8)}) >= 6


@pytest.mark.slow
def test_a_thompson_draw_does_not_depend_on_who_shares_a_new_group():
    fit, entries = log.fitted("ordinal Gibbs"), log.FRAME[:10].assign(device="watch")
    history = pd.concat([entries.assign(user=900), entries.assign(user=901, stars=1.0)])
    options = {"k": 5, "by": "thompson", "context": log.USUAL | {"device": "watch"}}
    together = fit.recommend([901, 3, 900], history=history, **options)
    alone = [
        fit.recommend(u, history=history[history["user"] == u], **options) for u in (901, 3, 900)
    ]
    pd.testing.assert_frame_equal(together, pd.concat(alone, ignore_index=True), atol=1e-5)


def test_a_known_users_early_times_do_not_set_the_unit():
    timed = FRAME.assign(time=np.arange(len(FRAME)) * 600_000)
    fit = grid.quick_fit(pr.ItemKNN(), timed)
    history = grid.UNLISTED[grid.UNLISTED["user"] == 1][:1].assign(time=timed["time"].max())
    assert history["item"].item() not in fit.recommend(history=history)["item"].tolist()
    with pytest.raises(ValueError, match="different units"):
        fit.recommend(history=history.assign(time=1.7e12))


def test_an_unclicked_impression_is_not_seen():
    shown = grid.cells(*np.indices((6, 5)).reshape(2, -1))
    shown["clicked"] = (shown["item"] == shown["user"] % 5).astype(int)
    model = pr.MF(1, pr.likelihoods.Bernoulli("logit"), pr.priors.Normal(0.6, 0.6))
    fit = grid.quick_fit(model, pr.Interactions.from_frame(shown, value="clicked"), pr.ALS())
    for lists in (fit.recommend([2]), fit.recommend(history=shown[10:15].assign(user=50))):
        assert sorted(lists["item"]) == [0, 1, 3, 4]


@pytest.mark.parametrize("name", ["ImplicitMF", "EASE", "Choice", "Popularity"])
def test_a_list_of_items_is_one_users_picks(name):
    fit = grid.fitted(name, grid.MODELS[name]().default_solver)
    frame = grid.cells("me", [3, 1, 8])
    expected = fit.recommend(history=frame)
    pd.testing.assert_frame_equal(fit.recommend("me", history=[3, 1, 8]), expected)
    nameless = fit.recommend(history=frame["item"])
    pd.testing.assert_frame_equal(nameless.assign(user=expected["user"]), expected)
    predicted = fit.predict(expected[["item"]], history=[3, 1, 8])["mean"]
    np.testing.assert_allclose(predicted, expected["score"], atol=1e-5)
    pd.testing.assert_frame_equal(
        fit.explain("me", 2, history=[3, 1, 8]), fit.explain("me", 2, history=frame)
    )
    assert len(fit.recommend(history=[])) == 10
    with pytest.raises(ValueError, match="The history names no user"):
        fit.recommend([1, 2], history=[3])


@pytest.mark.parametrize(
    "history", [np.arange(20) % 7 == 0, 4 * (np.arange(20) % 7 == 0), [0.5, 0.2], np.eye(2)]
)
def test_a_mask_or_a_row_of_values_is_no_list_of_items(history):
    with pytest.raises(ValueError, match="holds item ids alone"):
        grid.fitted("EASE", "Direct").recommend(history=history)


def test_a_nameless_user_has_no_candidates_of_their_own():
    fit, own = grid.fitted("EASE", "Direct"), {"me": [4]}
    with pytest.raises(ValueError, match="name the user"):
        fit.recommend(history=[1, 2], candidates=own)
    assert fit.recommend("me", history=[1, 2], candidates=own)["item"].tolist() == [4]


@pytest.mark.parametrize(("origin", "unit"), [(0, 1), (1_700_000_000 * 10**9, 10**9)])
def test_the_last_item_of_a_list_is_the_latest(origin, unit):
    walks = pd.DataFrame({"user": np.arange(1200) // 6, "time": np.arange(1200) % 6})
    walks["item"] = (7 * walks["user"] + walks["time"]) % 40
    walks["time"] = origin + unit * walks["time"]
    fit = grid.quick_fit(pr.Choice(rank=2), pr.split(walks, 1, by="latest")[0])
    assert fit.recommend(history=[9, 10, 29, 30], k=1)["item"].item() == 31
    assert fit.recommend(history=[29, 30, 9, 10], k=1)["item"].item() == 11


def test_picks_alone_reach_the_choice_of_a_two_part_model():
    fit = grid.fitted("ChoiceAndRating", "ALS")
    lists = fit.recommend("me", 20, history=[3, 1, 8]).set_index("item")["score"]
    picking = fit.choice.recommend("me", 20, history=[3, 1, 8]).set_index("item")["score"]
    liking = [fit.explain("me", i, history=[])["probability"].iloc[-1] for i in picking.index]
    pd.testing.assert_series_equal(lists, picking * liking, check_like=True, atol=1e-5)


def test_a_historys_factors_are_those_that_a_fold_in_gives():
    fit = grid.fitted("GaussianMF", "ALS")
    found = fit.factors("user", history=NEWCOMER)
    pd.testing.assert_frame_equal(found, fit.fold_in(NEWCOMER).factors("user")[-1:], atol=1e-5)
    with pytest.raises(ValueError, match="changes no item's factors"):
        fit.factors(history=NEWCOMER)


def test_a_twins_posterior_factors_are_on_the_fits_axes():
    fit = grid.fitted("GaussianMF", "Gibbs")
    twins = fit.factors("user", history=FRAME.assign(user=FRAME["user"] + 100))
    own = fit.factors("user")
    assert np.abs(twins.to_numpy() - own.to_numpy()).mean() < 0.35 * np.abs(own.to_numpy()).mean()


@pytest.mark.arviz
def test_a_historys_posterior_goes_to_arviz():
    fit, cells = grid.fitted("GaussianMF", "Gibbs"), grid.cells(100, [0, 1, 2])
    tree = fit.to_arviz(cells, history=NEWCOMER, log_likelihood=True, factors=True)
    draws = tree.posterior["prediction"].to_numpy().reshape(fit.n_draws, 3)
    expected = fit.predict(cells, 0.9, "mean", history=NEWCOMER)
    np.testing.assert_allclose(draws.std(0), expected["sd"], atol=1e-5)
    assert tree.posterior["user"].values.tolist() == [100]
    assert tree.log_likelihood["value"].shape[2] == len(NEWCOMER)
    assert fit.to_arviz(history=NEWCOMER).posterior.sizes["cell"] == len(NEWCOMER)


def test_user_features_in_a_history_need_no_fold_in(monkeypatch):
    traits = pd.DataFrame({"age": np.linspace(-1, 1, 30) ** 3}).rename_axis("user")
    model = pr.HierarchicalMF(rank=2, directions=2)
    fit = grid.quick_fit(model, grid.data().with_features(users=traits), pr.Gibbs(2, 20, 100))
    history = pr.Interactions.from_frame(NEWCOMER[:3]).reindex([100, 101], fit.data.items)
    history = history.with_features(users=pd.DataFrame({"age": [1.0, -1.0]}, [100, 101]))
    grown = fit.fold_in(history)
    monkeypatch.setattr(Scorer, "fold_in", None)
    query = fit.scorer.condition(history.users, history)
    assert query.informed.all()
    for name in ("user_traits", "user_history"):
        expected = grown.context.extras[name][-2:]
        np.testing.assert_allclose(query.draws.context.extras[name], expected, atol=0.02)
    cells = grid.cells(np.repeat([100, 101], 20), [*range(20)] * 2)
    gap = fit.predict(cells, history=history)["mean"] - grown.predict(cells)["mean"]
    assert gap.abs().mean() < 0.15


class Overlap(Baseline):
    predicts_ratings = False

    def estimate(self, data):
        return {"item_count": data.item_counts}

    def scorer(self, fit):
        return OverlapScorer(fit)


class OverlapScorer(Scorer):
    def table(self, query, rows, items):
        training, histories = self.fit.data.to_sparse() > 0, query.histories(rows)
        picks = histories.matrix(np.ones(len(histories.item)), training.shape[1])
        return (picks @ training.T @ training).toarray()[:, items]


def test_a_scorer_that_has_only_a_table_answers_every_call():
    fit, dense = grid.quick_fit(Overlap(), grid.data()), 1.0 * (grid.data().to_sparse() > 0)
    expected = (dense @ dense.T @ dense).toarray()
    lists = fit.recommend(k=3, seen=True)
    np.testing.assert_allclose(lists["score"], -np.sort(-expected)[:, :3].ravel())
    np.testing.assert_allclose(fit.predict(lists)["mean"], lists["score"])
    twin = fit.recommend(history=NEWCOMER)
    pd.testing.assert_frame_equal(twin.assign(user=3), fit.recommend(3))
    assert fit.explain(3, 4)["contribution"].item() == expected[3, 4]
    assert fit.fold_in(NEWCOMER).recommend(100)["item"].isin(twin["item"]).all()


@pairs(lambda pair: pair.is_default)
def test_a_dropped_fit_is_freed_at_once(pair):
    fit = dataclasses.replace(pair.fitted, data=dataclasses.replace(pair.fitted.data))
    fit.recommend([1, 100], history=NEWCOMER)
    held = weakref.ref(fit.data)
    gc.disable()
    try:
        del fit
        assert held() is None
    finally:
        gc.enable()
