"""Open settings are chosen from the training data, and default fits are right on awkward data."""

import dataclasses

import jax
import numpy as np
import pandas as pd
import pytest

import probrec as pr
from probrec.autotune import guessed
from probrec.autotune.holdout import hold_out
from probrec.core import Context, Open, Survey
from probrec.solvers.blocks import als
from tests import grid
from tests.grid import FRAME, UNLISTED, quick_fit

RANDOM = np.random.default_rng(0)
TIMED = grid.data(time=RANDOM.integers(0, 40, len(FRAME)))
NORMAL = pr.priors.Normal()


def low_rank(sds, noise=0.02, density=0.5, shape=(400, 300)):
    """(train, test) of a matrix of unit variance whose directions have these relative sizes."""
    random, sds = np.random.default_rng(0), sds / np.linalg.norm(sds)
    users, items = (random.normal(size=(rows, len(sds))) for rows in shape)
    matrix = users * sds @ items.T + random.normal(0, noise, shape)
    user, item = np.nonzero(random.random(shape) < density)
    frame = pd.DataFrame({"user": user, "item": item, "value": matrix[user, item]})
    return pr.split(pr.Interactions.from_frame(frame))


def rmse(fit, test):
    return np.sqrt(np.mean((fit.predict(test)["mean"] - test.value) ** 2))


def survey(data):
    return Survey(data, Context.of(data), pr.GaussianMF().readings)


def made_by(by):
    return dataclasses.replace(TIMED, part=by and pr.split(TIMED, by=by)[0].part)


@pytest.mark.parametrize("by", [None, "random", "user", "latest", "basket", "time", "item"])
def test_validation_entries_do_not_depend_on_the_order_of_the_rows(by):
    data = made_by(by)
    first, second = (
        hold_out(d, {}, 0)[1].to_frame().sort_values(["user", "item"], ignore_index=True)
        for d in (data, data.take(np.random.default_rng(1).permutation(len(data))))
    )
    pd.testing.assert_frame_equal(first, second)
    assert 0.1 < len(first) / len(data) < 0.3


def test_validation_is_on_a_split_of_the_same_kind():
    kept, held = hold_out(made_by("time"), {}, 0)
    assert held.time.min() >= kept.time.max()
    for by in ("latest", None):
        kept, held = (d.to_frame().groupby("user")["time"] for d in hold_out(made_by(by), {}, 0))
        assert (held.min() >= kept.max()).all()
    _, held = hold_out(made_by("user"), {}, 0)
    assert np.abs(held.user_counts - 0.2 * TIMED.user_counts).max() < 1


def test_whole_baskets_are_validated_on():
    kept, held = (d.to_frame().groupby("user")["time"] for d in hold_out(made_by("basket"), {}, 0))
    assert (held.min() - kept.max()).min() > 0


@pytest.mark.parametrize("by", ["user", "latest", "basket", "time"])
def test_settings_for_held_out_users_are_chosen_on_held_out_users(by):
    data = pr.simulate_counts(300, 40, 3000)
    time = data.user_index + np.random.default_rng(0).integers(9, size=len(data))
    train = pr.split_users(dataclasses.replace(data, time=time), by=by)[0]
    kept, history, held = hold_out(train, {}, 0)
    assert not kept.user_counts[history.user_index].any()
    assert history.user_counts[held.user_index].all()
    earlier, later = (part.to_frame().groupby("user")["time"] for part in (history, held))
    assert ((later.min() - earlier.max()).min() >= (by == "basket")) == (by != "user")
    assert (kept.time.max() < history.time.min()) == (by == "time")
    last = pr.fit(pr.EASE(), train, progress=False).trials.iloc[-1]
    fit = pr.fit(pr.EASE(last.iloc[0]), kept, progress=False)
    assert -last["loss"] == pytest.approx(pr.evaluate(fit, held, 20, history=history)["ndcg@20"])


@pytest.mark.parametrize("by", [None, "time"])
@pytest.mark.parametrize("dtype", ["datetime64[s]", "datetime64[ns]", "uint8"])
def test_validation_entries_do_not_depend_on_the_type_of_the_times(by, dtype):
    data = made_by(by)
    other = dataclasses.replace(data, time=data.time.astype(dtype))
    found, expected = (hold_out(d, {}, 0)[1].to_frame()[["user", "item"]] for d in (other, data))
    pd.testing.assert_frame_equal(found, expected)


def test_whole_items_are_validated_on_only_if_the_model_can_know_them():
    data = made_by("item").with_features(items=pd.DataFrame({"year": range(20)}))
    kept, held = hold_out(data, {"item_traits": None}, 0)
    assert not kept.item_counts[held.item_index].any()
    kept, held = hold_out(data, {}, 0)
    assert kept.item_counts[held.item_index].all()


def test_the_biases_scale_is_near_the_maximum_of_the_dense_marginal_likelihood():
    from scipy import optimize, stats

    data = grid.data()
    same = sum(1.0 * (index[:, None] == index) for index in (data.user_index, data.item_index))

    def loss(logs):
        covariance = np.exp(2 * logs[0]) * same + np.exp(2 * logs[1]) * np.eye(len(data)) + 100
        root = stats.Covariance.from_cholesky(np.linalg.cholesky(covariance))
        return -stats.multivariate_normal.logpdf(data.value - 3, cov=root)

    best = np.exp(optimize.minimize(loss, [-0.5, -0.5], tol=1e-2).x)
    np.testing.assert_allclose(survey(data).offsets[:2], best, rtol=0.03)


@pytest.mark.parametrize(("rank", "noise"), [(3, 1.0), (10, 0.5), (3, 50.0)])
def test_the_directions_that_stand_out_are_counted(rank, noise):
    found = len(survey(low_rank(np.ones(rank), noise)[0]).directions)
    assert 0 <= found - (rank if noise < 50 else 0) <= 1


@pytest.mark.parametrize("shape", [(1500, 1200), (800, 800)])
def test_short_rows_on_both_sides_get_few_spare_directions_in_a_learned_covariance(shape):
    short = low_rank(np.ones(1), 1.0, 0.01, shape)[0]
    assert guessed(pr.MF().adapt(short), short).rank == 4
    assert guessed(pr.GaussianMF().adapt(short), short).rank == 16


def test_short_rows_keep_the_usual_rank_if_several_directions_stand_out():
    short = low_rank(np.ones(6), 0.3, 0.016, (1500, 1200))[0]
    assert len(short) < 20 * 1200
    assert guessed(pr.MF().adapt(short), short).rank == 16


def test_a_tail_of_lone_entries_does_not_lower_the_rank_of_a_dense_core():
    core = low_rank(np.ones(1), 1.0, 0.2)[0].to_frame()
    lone = 1000 + np.arange(2000)
    tail = pd.DataFrame({"user": lone, "item": lone, "value": core["value"][:2000]})
    data = pr.Interactions.from_frame(pd.concat([core, tail]))
    assert guessed(pr.MF().adapt(data), data).rank == 16


def test_a_first_guess_of_the_rank_follows_the_data():
    sparse, rich = low_rank(np.ones(2), 1.0, 0.03)[0], low_rank(np.ones(24))[0]
    for model in (pr.GaussianMF(), pr.HierarchicalMF(), pr.MF()):
        assert guessed(model.adapt(sparse), sparse).rank == 16
        assert 24 <= guessed(model.adapt(rich), rich).rank <= 32


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        pr.GaussianMF(),
        *(pytest.param(m, marks=pytest.mark.long) for m in (pr.HierarchicalMF(), pr.MF())),
    ],
    ids=repr,
)
def test_a_high_rank_is_found(model):
    train, test = low_rank(np.ones(24))
    solver = None if model.default_solver == "ALS" else pr.Gibbs(1, 100, 50)
    assert rmse(quick_fit(model, train, solver), test) < 0.045


@pytest.mark.slow
@pytest.mark.long
def test_directions_that_stronger_ones_hide_are_found():
    train, test = low_rank(1 / np.arange(1, 41))
    assert len(survey(train).directions) < 12
    assert rmse(quick_fit(pr.GaussianMF(), train), test) < 0.08  # It is 0.16 at rank 16.


def test_a_warm_start_keeps_the_rank():
    earlier = grid.fitted("GaussianMF", "ALS")
    assert quick_fit(pr.GaussianMF(), grid.data(), start=earlier).model.rank == 2


def test_settings_are_filled_in_however_deep_and_only_if_the_solver_needs_them():
    terms = [pr.terms.Group("time", scale=0.3), pr.terms.Drift(gaps=[5])]
    ratings = pr.MF(None, pr.likelihoods.Ordinal(per_user=True), NORMAL, terms)
    model = pr.MNAR(ratings, slope=0.1).adapt(TIMED)
    assert guessed(model, TIMED).ratings == model.ratings.replace(rank=16)
    point = guessed(model, TIMED, posterior=False).ratings
    assert min(point.likelihood.gap_scale, point.factor_prior.bias_scale, point.terms[1].scale) > 0
    assert point.terms[0].scale == 0.3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("likelihood", "solver"),
    [
        (pr.likelihoods.Ordinal(per_user=True), pr.ALS()),
        (pr.likelihoods.StudentT(), pr.ALS()),
        (pr.likelihoods.LogNormal(), pr.MAP()),
        (pr.likelihoods.Bernoulli(), pr.MAP()),
    ],
    ids=lambda each: type(each).__name__,
)
def test_any_composition_with_a_mode_runs_with_nothing_given(likelihood, solver):
    def entries(frame):
        random = np.random.default_rng(len(frame))
        device, time = random.integers(0, 3, len(frame)), random.integers(0, 400, len(frame))
        value = frame["value"] > 3 if type(likelihood).__name__ == "Bernoulli" else frame["value"]
        frame = frame.assign(device=device, time=time, value=1.0 * value)
        return pr.Interactions.from_frame(frame, context=["device"])

    train, test = entries(FRAME), entries(UNLISTED)
    terms = [pr.terms.Group("device"), pr.terms.Drift(gaps=[5], calendar=False)]
    fit = pr.fit(pr.MF(2, likelihood, NORMAL, terms), train, solver, progress=False)
    assert not fit.model.open_settings(survey(train))
    assert {"terms.0.scale", "terms.1.scale", "prior_scale"} <= set(fit.trials)
    assert len(fit.trials) <= 8 + 3 + 2 * 4 + 3
    assert rmse(fit, test) < 0.85 * test.value.std()
    again = pr.fit(fit.model, train, solver, progress=False)
    assert again.trials is None
    np.testing.assert_equal(again.params, fit.params)


def test_a_students_noise_is_not_set_by_outliers():
    errors = 0.3 * np.random.default_rng(0).standard_t(4, len(FRAME))
    errors[:3] = 1000
    data = grid.data()
    assert pr.likelihoods.StudentT().misfit(data.value + errors, data) == pytest.approx(0.3, 0.15)


def test_a_model_may_search_for_itself_or_declare():
    class Searching(pr.GaussianMF):
        def settle(self, data, validate):
            return min((self.replace(prior_scale=s) for s in (1e-3, 0.5, 1e3)), key=validate)

    class Declaring(pr.GaussianMF):
        def open_settings(self, survey):
            return {("prior_scale",): Open(lambda _: 0.1, step=2.0, trials=6)}

    searched = quick_fit(Searching(2), grid.data())
    assert searched.model.prior_scale == 0.5
    assert searched.trials["prior_scale"][:3].tolist() == [1e-3, 0.5, 1e3]
    assert searched.model.noise_scale is not None
    declared = quick_fit(Declaring(2, 0.6, None, 0.7), grid.data())
    assert declared.trials["prior_scale"][:2].tolist() == [0.1, 0.2]
    assert 0.25 < declared.model.prior_scale < 1


def test_the_default_als_converges_under_a_weak_prior_or_says_so(monkeypatch):
    train, test = low_rank(np.ones(3), 0.01, 0.05)
    model = pr.GaussianMF(3, 0.01, 0.75, 0.1)
    assert rmse(pr.fit(model, train, progress=False), test) < 0.025
    assert len(pr.fit(model, train, pr.ALS(30), progress=False).history) == 30
    monkeypatch.setattr(als, "_MOST_SWEEPS", 40)
    with pytest.warns(pr.ConvergenceWarning, match="not converged after 40"):
        short = pr.fit(model, train, pr.ALS(anneal=False), progress=False)
    assert "not converged" in short.notes[-1]


@grid.pairs(
    lambda pair: pair.is_default and pair.model.predicts_ratings and "NMF" not in pair.model_name,
    quick=lambda pair: pair.model_name in ("ItemKNN", "Biases"),
    long=["MF", "MNAR", "OrdinalMF"],
)
@pytest.mark.parametrize("fraction", [0, pytest.param(0.4, marks=pytest.mark.slow)])
def test_values_far_from_zero_are_fitted_as_those_near_it(pair, fraction, tmp_path):
    if fraction and pair.model_name == "OrdinalMF":
        pytest.skip("It needs levels.")

    def outcomes(offset):
        def entries(frame):
            blur = fraction * np.random.default_rng(0).normal(size=len(frame))
            moved = frame.assign(value=frame["value"] + blur + offset)
            return pr.Interactions.from_frame(moved, kind="ratings" if fraction else None)

        pair.fit(entries(FRAME)).save(tmp_path / "fit")
        fit = pr.load(tmp_path / "fit").fold_in(entries(FRAME[:9].assign(user=100)))
        scores = pr.evaluate(fit, entries(UNLISTED), k=None)
        listed = fit.recommend([100], k=3)
        assert listed["score"].nunique() == (1 if pair.model_name == "GlobalMean" else 3)
        score = listed["score"].mean() - (0 if fit.choice else offset)
        return [*scores.filter(["rmse", "log_density"]), score]

    with jax.enable_x64():  # Random numbers differ with the precision.
        near = outcomes(10)
    np.testing.assert_allclose(outcomes(1e7), near, atol=0.01)


@pytest.mark.parametrize(
    "names", [("Biases", "ALS"), ("Biases", "Gibbs"), ("ImputedSVD", "Direct")], ids="-".join
)
def test_positive_values_are_never_predicted_negative(names):
    data = grid.data(value=np.exp((FRAME["user"] + FRAME["item"]) / 7))
    fit = grid.Pair(*names).fit(dataclasses.replace(data, kind="ratings"))
    assert fit.recommend(k=20)["score"].min() < 0
    predicted = fit.predict(UNLISTED, 0.9 if fit.is_posterior else None)
    assert predicted.filter(["mean", "lower"]).min(axis=None) == 0


@pytest.mark.real_data
@pytest.mark.parametrize("model", [pr.GaussianMF(), pr.Biases()], ids=repr)
def test_under_a_split_by_time_thin_films_do_not_lead_and_fold_in_helps(model, data_folder):
    train, test = pr.split(pr.datasets.movielens_100k(data_folder), by="time")
    new = test.take(train.user_counts[test.user_index] == 0)
    new = new.take(np.argsort(new.time, stable=True))
    first = new.to_frame().groupby("user").cumcount().to_numpy() < 5
    for seed in range(3):
        fit = pr.fit(model, train, seed=seed, progress=False)
        assert (
            np.mean(train.item_counts[fit.positions(fit.recommend()["item"], "item")] <= 5) < 0.03
        )
        assert rmse(fit.fold_in(new.take(first)), new.take(~first)) < rmse(fit, new.take(~first))


@pytest.mark.slow
def test_non_negative_parts_of_values_far_from_zero_are_as_good_as_biases():
    train, test = (
        pr.Interactions.from_frame(f.assign(value=f["value"] + 1e7)) for f in (FRAME, UNLISTED)
    )
    parts, biases = (quick_fit(m, train) for m in (pr.GaussianNMF(2, masked=True), pr.Biases()))
    assert rmse(parts, test) < 1.1 * rmse(biases, test)
