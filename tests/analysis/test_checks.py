"""Each check gives the sums of a plain calculation, and shows a fault that was planted."""

import numpy as np
import pandas as pd
import pytest

import probrec as pr
from probrec.analysis.interpretation import checks
from tests import grid

MODEL = pr.GaussianMF(rank=2, noise_scale=0.5, prior_scale=0.8, bias_scale=0.4)


@pytest.fixture(scope="module")
def fit(ratings):
    return grid.quick_fit(MODEL, ratings[0])


def with_errors(fit, test):
    frame = test.to_frame().assign(mean=fit.predict(test)["mean"])
    return frame.assign(error=frame["value"] - frame["mean"])


@pytest.mark.slow
def test_the_rank_curve_falls_until_the_true_rank():
    data = pr.simulate_ratings(60, 40, rank=2, density=0.8, noise=0.3, levels=None)
    rmse = checks.rank_curve(MODEL, data, [0, 2, 4], progress=False)["rmse"]
    assert rmse[0] > rmse[2] + 0.2
    assert rmse[4] > rmse[2] - 0.01


def test_errors_by_activity(fit, ratings):
    stranger = pd.DataFrame({"user": [999], "item": [0], "value": [5.0]})
    test = pr.Interactions.from_frame(pd.concat([ratings[1].to_frame(), stranger]))
    table, frame = checks.error_by_activity(fit, test), with_errors(fit, test)
    for side in ("user", "item"):
        counts = frame[side].map(ratings[0].to_frame()[side].value_counts()).fillna(0)
        assert table.loc[side, "entries"].sum() == len(test)
        for band, row in table.loc[side].iterrows():
            ends = [int(end) for end in band.split("-")]
            errors = frame["error"][counts.between(ends[0], ends[-1])]
            expected = [len(errors), errors.mean(), np.sqrt(np.mean(errors**2))]
            assert row[["entries", "residual", "rmse"]].tolist() == pytest.approx(expected)
    assert table.index[0] == ("user", "0")


def test_residuals_by_rating_and_by_prediction(fit, ratings):
    frame = with_errors(fit, ratings[1])
    table = checks.residuals(fit, ratings[1], by="rating")
    expected = frame.groupby("value")["error"].agg(["size", "mean", "std"])
    assert table.index.tolist() == [1, 2, 3, 4, 5]
    np.testing.assert_allclose(table[["entries", "residual", "sd"]], expected)

    table = checks.residuals(fit, ratings[1])
    tenths = frame.groupby(pd.qcut(frame["mean"], 10), observed=True)[["mean", "error"]].mean()
    np.testing.assert_allclose(table["residual"].reset_index(), tenths)


def test_a_constant_prediction_is_one_level(ratings):
    table = checks.residuals(grid.quick_fit(pr.GlobalMean(), ratings[0]), ratings[1])
    assert table["entries"].tolist() == [len(ratings[1])]


def test_calibration_shows_noise_that_the_model_does_not_know():
    posterior, data = grid.fitted("GaussianMF", "Gibbs"), grid.data()
    table = checks.calibration(posterior, data, [0.5, 0.9])
    bounds = posterior.predict(data, interval=0.9)
    covered = grid.FRAME["value"].between(bounds["lower"], bounds["upper"])
    assert table["coverage"][0.9] == pytest.approx(covered.mean())
    assert table["width"][0.9] == pytest.approx((bounds["upper"] - bounds["lower"]).mean())
    shuffled = grid.data(value=np.random.default_rng(0).permutation(data.value))
    assert (checks.calibration(posterior, shuffled, [0.5, 0.9])["coverage"] < [0.4, 0.7]).all()


def test_the_expected_coverage_of_continuous_values_is_what_was_asked_for():
    data = grid.data(value=grid.FRAME["value"] + np.linspace(0, 0.5, len(grid.FRAME)))
    table = checks.calibration(grid.Pair("GaussianMF", "Gibbs").fit(data), data, [0.5, 0.9])
    np.testing.assert_allclose(table["expected"], [0.5, 0.9], atol=0.02)


def test_the_expected_coverage_of_stars_is_the_probability_of_the_levels_inside():
    posterior, data = grid.fitted("MF", "Gibbs"), grid.data()
    bounds, levels = posterior.predict(data, 0.5), np.arange(1, 6)
    is_inside = (bounds[["lower"]].to_numpy() <= levels) & (levels <= bounds[["upper"]].to_numpy())
    inside = (posterior.probabilities(data)[levels].to_numpy() * is_inside).sum(1).mean()
    assert inside > 0.7
    table = checks.calibration(posterior, data, [0.5])
    assert table["expected"][0.5] == pytest.approx(inside, abs=0.015)


def test_rating_by_popularity_averages_items_not_entries():
    frame = pd.DataFrame({"item": list("abbccc"), "value": [1, 2, 2, 5, 5, 5]})
    table = checks.rating_by_popularity(pr.Interactions.from_frame(frame.assign(user=range(6))))
    assert table.index.tolist() == ["1", "2-3"]
    np.testing.assert_allclose(table, [[1, 1, np.nan], [2, 3.5, 1.5]])


def test_the_temporal_split_shows_drift():
    time = np.random.default_rng(0).random(len(grid.FRAME))
    stable, drifting = (
        checks.temporal_split(pr.GlobalMean(), grid.data(time=time, value=value))["rmse"]
        for value in (grid.FRAME["value"], grid.FRAME["value"] + 6 * (time > 0.8))
    )
    assert stable["time"] == pytest.approx(stable["random"], rel=0.25)
    assert drifting["time"] > 1.5 * drifting["random"]
    assert drifting["latest"] > 1.5 * drifting["user"]


def test_the_temporal_split_of_a_ranking_model_uses_lists():
    table = checks.temporal_split(pr.Popularity(), grid.data(time=np.arange(len(grid.FRAME))))
    assert table.columns.tolist() == ["ndcg@10", "ndcg@10_se", "unknown"]
    assert table["unknown"]["time"] > 0.8  # The latest entries are those of the last users.
    assert table["unknown"]["latest"] < table["unknown"]["time"]


def test_an_implicit_fit_ranks_what_is_tried_even_if_it_is_disliked():
    """Everyone tries item 0 and hates it; each of 40 other items is tried by few, and loved."""
    user = np.arange(200)
    frame = pd.DataFrame({"user": [*user, *user], "item": [*0 * user, *1 + user % 40]})
    data = pr.Interactions.from_frame(frame.assign(value=np.repeat([1, 5], 200)))
    table = checks.implicit_against_ratings(pr.Popularity(), data)
    assert table["entries"].sum() == 80
    assert table["beats_unrated"][1] == 1
    assert table["beats_unrated"][5] < 0.5
    assert table["score"][1] == 200 - table["entries"][1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit, test: checks.calibration(fit, test), "needs a posterior"),
        (lambda fit, test: checks.residuals(fit, test, by="user"), "by must be"),
        (lambda fit, test: checks.residuals(fit, test.to_frame()), "needs Interactions"),
        (lambda fit, test: checks.temporal_split(MODEL, test), "needs a time"),
        (
            lambda fit, test: checks.error_by_activity(grid.fitted("Popularity", "Direct"), test),
            "only ranks",
        ),
    ],
)
def test_refusals(fit, ratings, call, message):
    with pytest.raises(ValueError, match=message):
        call(fit, ratings[1])
