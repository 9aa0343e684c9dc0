import dataclasses

import numpy as np
import pytest
from scipy import special

import probrec as pr
from probrec.analysis.selection import all_cells, probit_slopes
from probrec.analysis.selection.sensitivity import curves
from tests import grid

TRUTH = pr.simulate_selection(150, 80, rank=2, density=0.25)
EVENTS = dataclasses.replace(TRUTH.observed, has_values=False)


@pytest.mark.slow
@pytest.mark.long
def test_the_table_follows_the_slope_and_a_random_test_finds_the_true_one():
    table = pr.sensitivity(
        TRUTH.observed,
        [0, 0, 1, 3],
        ratings=pr.GaussianMF(rank=2),
        test=TRUTH.sample(2000),
        progress=False,
    )
    assert table["slope"].tolist() == [0, 0, 1, 3]
    np.testing.assert_allclose(table["observed_mean"], TRUTH.observed.value.mean(), rtol=1e-5)
    assert table.loc[1, ["prediction_change", "list_overlap"]].tolist() == [0, 1]
    moved = table[1:]
    assert (moved["population_mean"].diff()[1:] < 0).all()
    assert (moved["prediction_change"].diff()[1:] > 0).all()
    assert 0.3 < table["list_overlap"][3] < 1
    assert table["rmse"].idxmin() == 2
    assert table["population_mean"][2] == pytest.approx(TRUTH.ratings.mean(), abs=0.03)


@pytest.mark.parametrize(
    ("slopes", "message"), [([], "empty"), (0.3, "sequence"), ([0, "learn"], "finite float")]
)
def test_bad_slopes(slopes, message):
    with pytest.raises(ValueError, match=message):
        pr.sensitivity(TRUTH.observed, slopes)


@pytest.fixture(scope="module")
def parts():
    train, test = pr.split(TRUTH.observed)
    return pr.fit(pr.GaussianMF(2, 0.35, 0.5, 0.1), train, progress=False), test


def test_one_fit_gives_the_whole_curve(parts):
    fit, _ = parts
    table = pr.sensitivity(fit, [0, 1, 3], test=(test := TRUTH.sample(2000)))
    assert table["rmse"][0] == pytest.approx(pr.evaluate(fit, test, None)["rmse"])
    assert table.loc[0, ["prediction_change", "list_overlap"]].tolist() == [0, 1]
    assert table["rmse"].idxmin() == 1
    assert table["population_mean"][1] == pytest.approx(TRUTH.ratings.mean(), abs=0.05)
    assert 0.3 < table["list_overlap"][2] < 1


def test_a_tilt_of_levels_undoes_probit_selection():
    """Every cell has one distribution, so the fit's only error is the selection."""
    random = np.random.default_rng(0)
    ratings = random.choice(5, (300, 200), p=[0.4, 0.25, 0.2, 0.1, 0.05]) + 1.0
    rated = random.random(ratings.shape) < special.ndtr(-2 + 0.3 * ratings)
    train = pr.Interactions.from_matrix(np.where(rated, ratings, np.nan))
    fit = grid.quick_fit(pr.OrdinalMF(1, 0.01, 0.01), train, pr.MAP(steps=100))
    (curve,) = curves(fit, all_cells.even_cells(train.users, train.items, train, 256))
    assert curve(0).mean() == pytest.approx(train.value.mean(), abs=0.02)
    assert curve(0.3).mean() == pytest.approx(ratings.mean(), abs=0.04)
    slopes = probit_slopes.slope_draws(train, ratings.ravel(), np.full(100, ratings.mean()), random)
    assert abs(slopes.mean() - 0.3) < 3 * slopes.std() < 0.03


def test_two_items_swap_places_at_their_tipping_point(parts):
    fit, _ = parts
    pairs = ([0, other] for other in range(1, 80))
    found = ((pair, pr.tipping_point(fit, items=pair)) for pair in pairs)
    pair, point = next((pair, point) for pair, point in found if np.isfinite(point["slope"]))
    first, second = curves(fit, *(grid.cells(np.arange(150), item) for item in pair))
    gaps = [np.mean(first(s) - second(s)) for s in point["slope"] * np.array([0, 0.95, 1.05])]
    assert gaps[0] == pytest.approx(point["difference"])
    assert gaps[0] * gaps[1] > 0 > gaps[0] * gaps[2]


def test_the_tipping_point_of_two_fits_is_where_the_population_mean_lies_between_them(parts):
    fit, test = parts
    lower = dataclasses.replace(fit.data, value=fit.data.value - 0.4)
    high, low = (pr.fit(pr.GlobalMean(), data) for data in (fit.data, lower))
    point = pr.tipping_point(high, rival=low, test=test)
    errors = [pr.evaluate(each, test, None)["rmse"] ** 2 for each in (high, low)]
    assert point["difference"] == pytest.approx(errors[0] - errors[1], abs=1e-5)
    assert point["population_mean"] == pytest.approx(fit.data.value.mean() - 0.2, abs=1e-3)
    assert 0 < point["slope"] < 1
    assert pr.tipping_point(high, rival=high, test=test)["slope"] == np.inf


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: pr.tipping_point(fit), "Give items="),
        (lambda fit: pr.tipping_point(fit, rival=fit), "Give items="),
        (lambda fit: pr.tipping_point(fit, items=[0, 0]), "two different ids"),
        (lambda fit: pr.tipping_point(fit, items=[0, 999]), "two different ids"),
        (lambda fit: pr.tipping_point(fit, items={0: 5, 1: 6}), "list of two ids"),
        (lambda fit: pr.tipping_point(fit, items={0, 1}), "list of two ids"),
        (lambda fit: pr.sensitivity(fit, {0: 1}), "sequence"),
        (lambda fit: pr.sensitivity(fit, [0], test=EVENTS), "no ratings"),
        (lambda fit: pr.plan_anchor(fit, {100: 1}), "sequence"),
        (lambda fit: pr.tipping_point(fit.data, items=[0, 1]), "compares fits"),
        (lambda fit: pr.sensitivity(fit, [0], ratings=pr.MF()), "Leave ratings="),
        (lambda fit: pr.sensitivity(pr.fit(pr.GlobalMean(), fit.data), [0]), "distribution"),
        (lambda fit: pr.plan_anchor(fit, [5]), "sizes must be from 10 to 6,000"),
        (lambda fit: pr.plan_anchor(fit.data), "must be a Fit"),
    ],
)
def test_refusals(parts, call, message):
    with pytest.raises(ValueError, match=message):
        call(parts[0])


def test_a_plan_from_a_fit_shrinks_as_the_root_of_the_size(parts):
    plan = pr.plan_anchor(parts[0], [200, 2000], repeats=2, progress=False)
    expected = 0.35 * np.sqrt(1 / plan["size"] - 1 / TRUTH.ratings.size)
    np.testing.assert_allclose(plan["population_mean_se"], expected, rtol=0.15)
    np.testing.assert_allclose(plan["interval_width"], 3.29 * plan["population_mean_se"], 1e-3)
    np.testing.assert_allclose(plan["rmse"], 0.35, rtol=0.05)


@pytest.mark.slow
@pytest.mark.long
def test_a_plan_from_a_simulation_agrees_with_one_from_a_pilot():
    pilot = pr.fit_anchored(TRUTH.observed, TRUTH.sample(1000), progress=False)
    first, second = (pr.plan_anchor(each, [100, 1000], progress=False) for each in (TRUTH, pilot))
    assert first["rmse"].is_monotonic_decreasing
    np.testing.assert_allclose(first, second, rtol=0.2)
