import dataclasses
import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import special

import probrec as pr
from probrec.analysis.selection import all_cells
from probrec.analysis.selection.tilting import Tilting
from probrec.solvers import convergence
from tests import grid

TRUTH = pr.simulate_selection(150, 80, rank=2, density=0.25)


def anchored(train, anchor, **options):
    return pr.fit_anchored(train, anchor, progress=False, **options)


def mse(fit, test):
    return np.mean((fit.predict(test)["mean"] - test.value) ** 2)


@pytest.fixture(scope="module")
def base():
    return grid.quick_fit(pr.GaussianMF(rank=2), TRUTH.observed, pr.Gibbs(warmup=40, draws=50))


def test_an_anchor_finds_the_slope_and_the_mean_within_their_errors(base):
    small, large = (anchored(base, TRUTH.sample(size)) for size in (200, 2000))
    for fit in (small, large):
        found = fit.details
        assert fit.params["slope"].mean() == pytest.approx(found["slope"])
        assert abs(found["slope"] - 1) < 3 * found["slope_se"]
        assert (
            abs(found["population_mean"] - TRUTH.ratings.mean()) < 3 * found["population_mean_se"]
        )
        assert len(found["notes"]) == 1
    assert large.details["slope_se"] < min(0.2, 0.7 * small.details["slope_se"])
    assert "An anchor of 200 ratings set the slope" in repr(small)


def test_the_population_mean_is_that_of_the_predictions_in_every_draw(base):
    fit = anchored(base, TRUTH.sample(200))
    posterior = fit.to_arviz(TRUTH.sample(TRUTH.ratings.size)).posterior
    means = posterior["prediction"].mean("cell")
    np.testing.assert_allclose(means, posterior["population_mean"], atol=1e-4)
    assert {"slope", "tilt", "tilt_coefficients", "log_power"} <= set(posterior.data_vars)
    # The survey regression estimate's error, which no draw of the rating model adds to.
    errors = fit.predict(TRUTH.sample(3000, seed=1))["mean"] - TRUTH.sample(3000, seed=1).value
    assert float(means.std()) == pytest.approx(errors.std() / 200**0.5, rel=0.2)


def test_the_interval_for_the_population_mean_covers_it(base):
    """Anchors from 20 users, whose ratings have an offset that only the anchor can show."""
    tilting, random, scores = Tilting.of(base), np.random.default_rng(0), []
    ratings = TRUTH.ratings + random.normal(0, 0.3, (150, 1))
    for _ in range(60):
        user = np.repeat(random.choice(150, 20, replace=False), 10)
        item = random.permuted(np.tile(np.arange(80), (20, 1)), axis=1)[:, :10].ravel()
        frame = grid.cells(user, item).assign(value=ratings[user, item])
        estimate = tilting.infer(pr.Interactions.from_frame(frame), random)
        scores.append((estimate.mean - ratings.mean()) / estimate.mean_se)
    assert abs(np.mean(scores)) < 0.4
    assert 0.8 < np.std(scores) < 1.25


def test_an_anchor_from_one_user_is_worth_less_than_its_size():
    errors = np.random.default_rng(0).normal(size=80)
    spread, single = (
        all_cells.variance_of_mean(errors, 1, pr.Interactions.from_frame(cells), (150, 80))
        for cells in (grid.cells(user, np.arange(80)) for user in (np.arange(80), 0))
    )
    assert spread == pytest.approx(1 / 80, rel=0.2)
    assert single > 0.1


def test_either_target_can_be_predicted(base):
    fit, cells = anchored(base, TRUTH.sample(200)), TRUTH.sample(200, seed=1)
    shown, picked = (fit.predict(cells, 0.9, rated=rated) for rated in (False, True))
    pd.testing.assert_frame_equal(picked, base.predict(cells, 0.9), atol=1e-5)
    assert (picked["mean"] - shown["mean"]).mean() > 0.1
    np.testing.assert_allclose(
        fit.log_density(cells, rated=True), base.log_density(cells), atol=1e-3
    )
    user, item = cells.user_index[0], cells.item_index[0]
    assert fit.explain(user, item)["contribution"].sum() == pytest.approx(shown["mean"][0], 1e-4)


def test_frames_give_the_same_correction_as_their_interactions(base):
    anchor = TRUTH.sample(200)
    assert anchored(base, anchor.to_frame()).details == anchored(base, anchor).details

    options = {"ratings": pr.GaussianMF(2, 0.5, 0.5, 0.5), "solver": pr.ALS()}
    frames = TRUTH.observed.to_frame(), anchor.to_frame()
    expected = anchored(*map(pr.Interactions.from_frame, frames), **options)
    assert anchored(*frames, **options).details == expected.details


def test_the_warning_of_a_self_selected_anchor_points_at_the_caller(base):
    with pytest.warns(UserWarning, match="self-selected too") as caught:
        pr.fit_anchored(base, pr.split(TRUTH.observed)[1])
    assert caught[0].filename == __file__


def test_a_fit_that_is_corrected_already_or_has_other_arguments_is_refused(base):
    anchor = TRUTH.sample(200)
    fit = anchored(base, anchor)
    with pytest.raises(ValueError, match="wraps a model of the observed ratings"):
        anchored(fit, anchor)
    with pytest.raises(ValueError, match="Leave ratings="):
        anchored(base, anchor, ratings=pr.MF())
    with pytest.raises(ValueError, match="Use fit_anchored"):
        pr.fit(fit.model, TRUTH.observed)


@pytest.mark.slow
@pytest.mark.long
def test_an_anchor_from_some_users_helps_them_and_does_not_bias_the_others():
    # With much fewer ratings, this rank has a local mode, in which chains get stuck.
    truth = pr.simulate_selection(150, 80, rank=2, density=0.14)
    anchor = truth.sample(6000)
    fit = anchored(truth.observed, anchor.take(anchor.user_index < 50), ratings=pr.GaussianMF(2))
    without = anchored(grid.quick_fit(pr.GaussianMF(2), truth.observed, pr.Gibbs()), anchor)
    test = truth._replace(observed=fit.data).unobserved()
    theirs, others = test.take(test.user_index < 50), test.take(test.user_index >= 50)
    noise = np.var(truth.ratings - truth.preferences)
    assert mse(fit, theirs) - noise < 0.5 * (mse(without, theirs) - noise)
    assert mse(fit, others) < mse(without, others)
    assert abs(np.mean(fit.predict(others)["mean"] - others.value)) < 0.05


@pytest.fixture(scope="module")
def joined():
    """A training part, its held-out part, an anchor with strangers in it, and their fit."""
    train, held_out = pr.split(TRUTH.observed)
    frame = TRUTH.sample(400).to_frame()
    frame["value"] += 0.01
    frame.loc[:9, "user"] += 1000
    anchor, _ = pr.split(pr.Interactions.from_frame(frame), test=0.5)
    return train, held_out, anchor, anchored(train, anchor, ratings=pr.GaussianMF(rank=2))


def test_only_the_anchors_new_cells_join_the_training_data(joined):
    train, _, anchor, fit = joined
    frame = fit.data.to_frame()
    pd.testing.assert_frame_equal(frame[~fit.data.shown], train.to_frame())
    rated = train.to_frame()[["user", "item"]]
    new = anchor.to_frame().merge(rated, "left", indicator="source")
    new = new.query("source == 'left_only' and user < 1000").drop(columns="source")
    np.testing.assert_array_equal(frame[fit.data.shown], new)
    assert fit.data.shape == train.shape
    assert fit.data.weight is None
    assert f"observed mean of {train.value.mean():.3g}." in repr(fit)
    assert fit.data.part == train.part


def test_the_anchor_stays_marked_when_saved_folded_in_and_exported(joined, tmp_path):
    _, held_out, _, fit = joined
    fit.save(tmp_path / "fit.npz")
    loaded = pr.load(tmp_path / "fit.npz")
    np.testing.assert_array_equal(loaded.data.shown, fit.data.shown)
    assert loaded.to_arviz(log_likelihood=True).log_likelihood.sizes["entry"] == len(fit.data)
    grown = loaded.fold_in(held_out.take([0]))
    np.testing.assert_array_equal(grown.data.shown, [*fit.data.shown, False])


def test_the_default_run_goes_on_and_warns_if_it_never_converges(monkeypatch):
    """The anchor is large enough for a second fit, which runs for longer than the first."""
    diagnose, checks = convergence.diagnose, itertools.count()

    def failing_after_the_first_fit(*arguments):
        return diagnose(*arguments)._replace(r_hat=1.0 if next(checks) < 2 else 2.0)

    monkeypatch.setattr(convergence, "diagnose", failing_after_the_first_fit)
    monkeypatch.setattr("probrec.solvers.blocks.gibbs._MOST_SWEEPS", 400)
    with pytest.warns(pr.ConvergenceWarning, match="R-hat reaches 2"):
        fit = anchored(TRUTH.observed, TRUTH.sample(400), ratings=pr.GaussianMF(rank=2))
    assert fit.params["tilt_coefficients"].shape[:2] == fit.chain_shape == (2, 400)


@pytest.mark.slow
@pytest.mark.long
def test_continuous_ratings_in_any_unit_need_no_other_argument():
    train, anchor = (
        dataclasses.replace(part, value=25 * part.value - 100)
        for part in (TRUTH.observed, TRUTH.sample(1000))
    )
    found = anchored(train, anchor).details
    assert 25 * found["slope"] == pytest.approx(1, abs=0.35)
    assert found["population_mean"] == pytest.approx(25 * TRUTH.ratings.mean() - 100, abs=1.2)


@pytest.mark.slow
@pytest.mark.long
def test_a_large_anchor_finds_that_both_ends_of_the_scale_are_over_reported():
    truth = pr.simulate_selection(300, 200, noise=0.9, biases=0.4, stars=True)
    lifts = np.array([0.4, 0, 0, 0.4, 1.0])
    chances = special.ndtr(-1.4 + lifts[truth.ratings.astype(int) - 1])
    rated = np.random.default_rng(0).random(chances.shape) < chances
    train = pr.Interactions.from_matrix(np.where(rated, truth.ratings, np.nan))
    base = grid.quick_fit(pr.MF(rank=5), train, pr.Gibbs(warmup=50, draws=50))
    fit = anchored(base, truth.sample(4000))
    errors = np.abs(fit.details["slope"] - np.diff(lifts))
    assert (errors < 3 * np.array(fit.details["slope_se"])).all()
    assert errors.max() < 0.15
    shares = np.bincount(truth.ratings.astype(int).ravel())[1:] / truth.ratings.size
    np.testing.assert_allclose(fit.probabilities(truth.sample(4000, 1)).mean(), shares, atol=0.025)

    # A level that the anchor lacks leaves the slopes finite.
    anchor = truth.sample(1000)
    fit = anchored(base, anchor.take(anchor.value < 5))
    assert np.abs(fit.details["slope"]).max() < 4


def test_an_anchor_of_self_selected_ratings_is_doubted():
    train, held_out = pr.split(TRUTH.observed)
    for anchor in (train, held_out):
        with pytest.warns(UserWarning, match="self-selected too"):
            pr.estimate_propensities(train, anchor=anchor)


@pytest.mark.parametrize(
    ("anchor", "message"),
    [
        (TRUTH.sample(5), "at least 10"),
        ("anchor.csv", "must be Interactions"),
        (dataclasses.replace(TRUTH.sample(50), has_values=False), "need ratings"),
        (dataclasses.replace(TRUTH.sample(50), value=np.linspace(20, 100, 50)), "one scale"),
        (dataclasses.replace(TRUTH.sample(50), users=TRUTH.observed.users + 1000), "same ids"),
    ],
)
def test_anchors_that_cannot_serve(anchor, message):
    with pytest.raises(ValueError, match=message):
        anchored(TRUTH.observed, anchor)


@pytest.mark.slow
@pytest.mark.long
def test_intervals_cover_in_later_sessions():
    """Each session has a mood of its own, which the fit cannot know of a later one."""
    random = np.random.default_rng(0)

    def in_sessions(data, first_day, sessions):
        frame, session = data.to_frame(), random.integers(sessions, size=len(data))
        shape, place = (data.n_users, sessions), (data.user_index, session)
        mood, day = random.normal(0, 0.5, shape)[place], random.integers(300, size=shape)[place]
        frame = frame.assign(value=frame["value"] + mood, time=1.7e9 + 86_400 * (first_day + day))
        return pr.Interactions.from_frame(frame, users=data.users, items=data.items)

    base = pr.fit(pr.MF(), in_sessions(TRUTH.observed, 0, 3), progress=False)
    test = in_sessions(TRUTH.sample(4000, seed=9), 2000, 50)
    for seed in range(3):
        fit = pr.fit_anchored(base, in_sessions(TRUTH.sample(400, seed), 1000, 50), seed=seed)
        assert 0.87 <= pr.evaluate(fit, test, k=None)["interval_coverage"] <= 0.93
