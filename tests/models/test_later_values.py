"""Values, categories and users that only a test or a history has."""

import functools

import numpy as np
import pandas as pd
import pytest
from scipy import special

import probrec as pr
from probrec.core.level_distribution import OFF_LEVEL_SHARE
from probrec.data.precision import positions_among
from tests import grid, log
from tests.log import FRAME

PRICES = {"phone": 0.1, "tablet": 0.7, "tv": 19.99}
PRICED = FRAME.assign(price=FRAME["device"].map(PRICES))


def lookup_of(group, frame, **options):
    data = log.data(frame=frame, context=[group.column], **options)
    return group.lookups(data)[group.site]


@pytest.mark.parametrize("options", [{}, {"gap": 0.0}, {"width": 0.1}])
@pytest.mark.parametrize(("trained", "asked"), [("f8", "f4"), ("f4", "f8"), ("f8", "f2")])
def test_numbers_match_in_any_precision(trained, asked, options):
    frame = PRICED.astype({"price": trained})
    lookup = lookup_of(pr.terms.Group("price", **options), frame)
    prices = np.array([*PRICES.values(), 5.5]).astype(asked)
    assert lookup.encode(0, 0, prices).tolist() == [0, 1, 2, -1]
    if asked == "f4":
        assert lookup.encode(0, 0, prices.astype(float)).tolist() == [0, 1, 2, -1]


def test_numbers_that_differ_do_not_match():
    known = np.array([0.1, 0.3, 0.3 + 1e-12, 2.0**24 + 1])
    asked = np.array([0.1 + 1e-12, np.float32(0.3), 2.0**24, 0.3])
    assert positions_among(known, asked).tolist() == [-1, -1, -1, 1]


@pytest.mark.parametrize(
    ("column", "recoded"),
    [("device", ["Phone", "TV"]), ("price", [10.0, 70.0]), ("slot/page", [100, 101])],
)
def test_a_column_of_which_nothing_matches_is_refused(column, recoded):
    lookup = lookup_of(pr.terms.Group(column), PRICED)
    with pytest.raises(ValueError, match=f"{column}.*none of its 2 values matches"):
        lookup.encode(0, 0, np.array(recoded))
    assert lookup.encode(0, 0, np.array(recoded[:1] * 3)).tolist() == [-1] * 3
    assert lookup.encode(0, 0, np.array([*recoded, PRICED[column].min()])).tolist() == [-1, -1, 0]


DAY = (FRAME["when"] - FRAME["when"].min()) // 86_400


@pytest.mark.parametrize(
    ("trained", "later", "time"),
    [
        (DAY, [5, 6], False),
        ("day " + DAY.astype(str), ["day 8", "day 9"], "when"),
        (pd.to_datetime(DAY, unit="D"), np.array(["2031-01-01", "2031-01-02"], "M8[s]"), False),
        ("visit of " + FRAME["user"].astype(str), ["a", "b"], False),
        ("shelf of " + FRAME["item"].astype(str), ["a", "b"], False),
    ],
)
def test_new_categories_are_taken_where_they_are_to_be_expected(trained, later, time):
    lookup = lookup_of(pr.terms.Group("bin"), FRAME.assign(bin=trained), time=time)
    assert lookup.encode(0, 0, np.array(later)).tolist() == [-1, -1]


DATES = pd.to_datetime(30 * DAY, unit="D")


@pytest.mark.parametrize(
    ("trained", "recoded", "later"),
    [
        (
            pd.cut(FRAME["amount"], 4),
            pd.cut(FRAME["amount"][:50], 4),
            pd.cut([30, 50], [20, 40, 60]),
        ),
        (
            DATES.dt.to_period("M"),
            DATES.dt.to_period("D"),
            pd.period_range("2030-01", periods=2, freq="M"),
        ),
    ],
)
def test_other_bins_or_periods_are_refused_and_further_ones_are_taken(trained, recoded, later):
    lookup = lookup_of(pr.terms.Group("bin"), FRAME.assign(bin=trained))
    for count in (1, None):
        with pytest.raises(ValueError, match="frequency or bins"):
            lookup.encode(0, 0, np.asarray(recoded, object)[:count])
    assert lookup.encode(0, 0, np.asarray(later, object)).tolist() == [-1, -1]


@functools.cache
def fit_by_price():
    terms = [pr.terms.Group("price", "user", 0.5)]
    model = pr.MF(0, pr.likelihoods.Gaussian(0.5), pr.priors.Normal(bias_scale=0.6), terms)
    return grid.quick_fit(model, log.data(frame=PRICED, context=["price"], time=False), pr.ALS())


def test_a_request_is_checked_against_the_fits_categories_and_not_its_historys():
    fit = fit_by_price()
    history = pd.DataFrame({"user": [98, 98, 99, 99], "item": [0, 1] * 2, "stars": 5, "price": 0.1})
    cells = pd.DataFrame({"user": 99, "item": 2, "price": [0.7, 19.99]})
    first, second = fit.predict(cells, history=history)["mean"]
    assert first == second
    with pytest.raises(ValueError, match="none of its 2 values"):
        fit.predict(cells.assign(price=[7.0, 1999.0]), history=history)


def test_a_history_in_single_precision_joins_the_groups_that_it_matches():
    fit, cells = fit_by_price(), pd.DataFrame({"user": 3, "item": 2, "price": [0.1, 0.7, 19.99]})
    history = pd.DataFrame({"user": 3, "item": [0, 1, 4], "stars": 5, "price": 0.1})
    expected, single = fit.predict(cells, history=history), history.astype({"price": "f4"})
    pd.testing.assert_frame_equal(fit.predict(cells, history=single), expected)
    pd.testing.assert_frame_equal(fit.fold_in(single).predict(cells), expected, rtol=1e-3)
    pd.testing.assert_frame_equal(fit.predict(cells.astype({"price": "f4"})), fit.predict(cells))


@functools.cache
def fit_without_one_star():
    data = grid.data(value=grid.FRAME["value"].clip(2))
    return grid.quick_fit(pr.OrdinalMF(2, 0.7, 0.7), data, pr.ALS())


def one_cell(values):
    frame = pd.DataFrame({"user": 3, "item": 4, "value": values, "row": range(len(values))})
    return pr.Interactions.from_frame(frame, context=["row"], kind="ratings")


@pytest.mark.parametrize("others", [[1], [0, 1, 6], [1.5, 2.5, 3.5], np.linspace(0.01, 6.01, 150)])
def test_every_value_of_a_longer_or_finer_scale_has_a_probability(others):
    fit = fit_without_one_star()
    chances = np.exp(fit.log_density(one_cell([2, 3, 4, 5, *others])))
    assert chances.min() > 0
    assert chances.sum() == pytest.approx(1, abs=1e-5)
    levels = fit.probabilities(grid.cells([3], [4])).to_numpy()[0]
    np.testing.assert_allclose(chances[:4], levels, rtol=1.1 * OFF_LEVEL_SHARE)
    if len(others) == 1:  # Two stars stood for all below 2.5, and one star takes all below 1.5.
        share = special.expit(-0.5) / special.expit(0.5)
        assert chances[4] == pytest.approx(levels[0] * OFF_LEVEL_SHARE * share, rel=1e-4)


def test_a_history_counts_a_value_as_its_nearest_levels():
    fit, cells = fit_without_one_star(), grid.cells(99, range(5, 10))

    def given(value):
        history = grid.cells(99, range(4)).assign(value=value)
        return fit.predict(cells, history=history)["mean"].to_numpy()

    np.testing.assert_allclose(given(1), given(2), rtol=1e-5)
    assert given(3).mean() < given(3.5).mean() < given(4).mean()
    folded = fit.fold_in(grid.cells(99, range(4)).assign(value=1))
    np.testing.assert_allclose(folded.predict(cells)["mean"], given(1), rtol=1e-3)
    assert np.isfinite(folded.log_joint())


def test_a_users_features_give_the_extras_that_a_fold_in_would():
    random, prior = np.random.default_rng(0), pr.priors.Hierarchical(3)
    people = pd.DataFrame({"age": random.normal(40, 9, 32), "job": random.choice(list("abc"), 32)})
    training = grid.data().with_features(users=people[:30])
    extras = prior.extras(training)
    later = training.extend(
        training.take([]).reindex(people.index, training.items).with_features(users=people)
    )
    expected = prior.extend_extras(extras, later)
    for name, rows in prior.user_traits(extras, training, people[30:]).items():
        np.testing.assert_allclose(rows, expected[name][30:], atol=1e-6)
