import dataclasses

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import probrec as pr
from tests import grid

TRUTH = pr.simulate_selection(60, 40, slope=0.5, density=0.3, exposure=0.5, stars=True)
DATA = TRUTH.observed
CHANCES = TRUTH.propensities[DATA.user_index, DATA.item_index].astype(float)


def test_naive_bayes_counts_a_cell_with_several_entries_as_one_rated_cell():
    frame, anchor = DATA.to_frame()[["user", "item", "value"]], TRUTH.sample(200)
    thrice = pd.concat([frame.assign(day=day) for day in "abc"])
    repeated = pr.Interactions.from_frame(thrice, context=["day"])
    found = pr.estimate_propensities(repeated, anchor=anchor)(repeated)
    # Bayes' rule, with half an entry added to each count.
    given_rated, overall = (
        (counts := np.bincount(d.value.astype(int), minlength=6)[1:] + 0.5) / counts.sum()
        for d in (repeated, anchor)
    )
    rated = (len(frame) + 0.5) / (repeated.n_users * repeated.n_items + 1)
    expected = (rated * given_rated / overall)[repeated.value.astype(int) - 1]
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_logistic_propensities_equal_a_dense_logistic_regression():
    user, item = np.indices(DATA.shape).reshape(2, -1)
    rated = DATA.to_sparse().toarray().ravel() > 0
    design = np.column_stack([np.eye(60)[user], np.eye(40)[item]])
    dense = LogisticRegression(tol=1e-8, max_iter=1000).fit(design, rated)
    expected = dense.predict_proba(design[rated])[:, 1]
    np.testing.assert_allclose(pr.estimate_propensities(DATA)(DATA), expected, rtol=0.03)


@pytest.mark.parametrize("method", ["logistic", "popularity"])
def test_the_estimate_allows_for_a_split_and_unknown_ids_get_one_too(method):
    data = pr.simulate_selection(300, 200, density=0.3, exposure=0.5).observed
    whole = pr.estimate_propensities(data, method)
    for by in ("random", "user", "item"):
        part = pr.estimate_propensities(pr.split(data, 0.4, by=by)[0], method)
        assert np.median(part(data) / whole(data)) == pytest.approx(1, abs=0.05)
    stranger = pr.Interactions.from_frame(pd.DataFrame({"user": [-5], "item": [-5], "value": 3}))
    assert 0 < whole(stranger)[0] < 0.35


def test_popularity_is_the_share_of_users():
    found = pr.estimate_propensities(DATA, "popularity")(DATA)
    np.testing.assert_allclose(found, DATA.item_counts[DATA.item_index] / 60, atol=0.01)


@pytest.mark.parametrize("stars", [True, False])
def test_naive_bayes_weights_recover_the_population_mean(stars):
    truth = pr.simulate_selection(slope=0.5, stars=stars)
    data = truth.observed
    propensities = pr.estimate_propensities(data, anchor=truth.sample(4000))
    assert np.sum(1 / propensities(data)) == pytest.approx(truth.ratings.size, rel=0.01)
    weighted = np.average(data.value, weights=pr.reweight(data, propensities).weight)
    assert data.value.mean() > truth.ratings.mean() + 0.3
    assert weighted == pytest.approx(truth.ratings.mean(), abs=0.04)


def test_naive_bayes_leaves_out_the_entries_that_were_shown_at_random():
    anchor = TRUTH.unobserved().take(np.arange(0, 1600, 4))
    both = DATA.extend(dataclasses.replace(anchor, shown=np.ones(len(anchor), bool)))
    found, expected = (pr.estimate_propensities(d, anchor=anchor)(DATA) for d in (both, DATA))
    np.testing.assert_allclose(found, expected)


def test_every_form_of_propensities_gives_the_same_weights():
    wide = pd.DataFrame(TRUTH.propensities).iloc[::-1, ::-1]
    long = DATA.to_frame().assign(propensity=CHANCES).iloc[::-1]
    expected = pr.reweight(DATA, CHANCES).weight
    assert np.ptp((expected * CHANCES)[CHANCES > 0.1]) < 1e-9
    assert np.mean(expected**2) == pytest.approx(1)
    for form in (TRUTH.propensities, wide, long, list(CHANCES), lambda data: CHANCES):
        np.testing.assert_allclose(pr.reweight(DATA, form).weight, expected, rtol=1e-6)
    np.testing.assert_allclose(pr.reweight(DATA, np.full(len(DATA), 0.2)).weight, 1)


def test_pandas_objects_are_matched_by_their_labels():
    long = DATA.to_frame().assign(propensity=CHANCES).sample(frac=1, random_state=0)
    by_cell = long.set_index(["user", "item"])["propensity"]
    forms = {
        "shuffled rows": long["propensity"],
        "rows of a filtered frame": pd.Series(CHANCES, 3 * np.arange(len(DATA))),
        "nullable": long["propensity"].astype("Float64"),
        "cells": by_cell,
        "items first": by_cell.swaplevel(),
        "unnamed levels": by_cell.rename_axis([None, None]),
        "a frame indexed by cell": by_cell.to_frame(),
        "rows given twice": pd.concat([long, long]),
        "wide, with gaps": by_cell.unstack("item"),
        "wide, with a row for each item": by_cell.unstack("user"),
        "from a function": lambda data: long["propensity"],
    }
    expected = pr.reweight(DATA, CHANCES).weight
    for name, form in forms.items():
        np.testing.assert_allclose(pr.reweight(DATA, form).weight, expected, err_msg=name)


def test_rare_entries_are_clipped():
    chances = np.full(len(DATA), 0.5)
    chances[0] = 1e-9
    weight = pr.reweight(DATA, chances).weight
    assert weight[0] / weight[1] <= len(DATA) ** 0.25 + 1e-6
    weight = pr.reweight(DATA, chances, clip=0.1).weight
    assert weight[0] / weight[1] == pytest.approx(5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pr.reweight(DATA, 1 / CHANCES), "not its inverse"),
        (lambda: pr.reweight(DATA, 0 * CHANCES), "first is 0, for user 0"),
        (lambda: pr.reweight(DATA, TRUTH.propensities.T), r"\(60, 40\), users by items"),
        (lambda: pr.reweight(DATA, "logistic"), "estimate_propensities"),
        (lambda: pr.reweight(DATA, pd.DataFrame(TRUTH.propensities)[1:]), "missing"),
        (lambda: pr.reweight(DATA, pd.Series([0.5, 0.2]).rename_axis("item")), "missing"),
        (lambda: pr.reweight(DATA, pd.Series(CHANCES).rename(str)), "indexed by"),
        (lambda: pr.reweight(DATA, pd.Series(CHANCES, DATA.user_index)), "indexed by"),
        (lambda: pr.reweight(DATA, dict(enumerate(CHANCES))), "must be numbers"),
        (lambda: pr.reweight(DATA, DATA.to_frame().assign(p=CHANCES)), "Name the column"),
        (lambda: pr.reweight(DATA, grid.cells([0, 0], 1).assign(propensity=[0.1, 1])), "two diff"),
        (lambda: pr.fit_doubly_robust(DATA, pd.Series(CHANCES, DATA.user_index)), "indexed by"),
        (lambda: pr.reweight(DATA, CHANCES, clip=10), "between 0 and 1"),
        (lambda: pr.reweight(DATA.to_frame(), CHANCES), "must be Interactions"),
        (lambda: pr.estimate_propensities(DATA, "naive_bayes"), "anchor="),
        (lambda: pr.estimate_propensities(DATA, "logistic", anchor=DATA), "anchor="),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_weighted_metrics_follow_their_formulas():
    train, test = pr.split(DATA, test=0.25)
    fit = pr.fit(pr.ItemKNN(), train, progress=False)
    scores = pr.evaluate(fit, test, k=5, threshold=4, propensities=TRUTH.propensities)
    frame = test.to_frame().assign(error=lambda f: fit.predict(test)["mean"] - f["value"])
    weight = frame["weight"] = 4 / TRUTH.propensities[frame["user"], frame["item"]].astype(float)
    assert scores["ips_rmse"] ** 2 == pytest.approx(weight @ frame["error"] ** 2 / 2400)
    assert scores["ips_mae"] == pytest.approx(weight @ frame["error"].abs() / 2400)
    assert scores["snips_mae"] == pytest.approx(np.average(frame["error"].abs(), weights=weight))
    assert scores["effective_entries"] == pytest.approx(weight.sum() ** 2 / (weight**2).sum())
    liked = frame.query("value >= 4").merge(fit.recommend(k=5), "left")
    recalled = (liked["weight"] * liked["rank"].notna()).groupby(liked["user"]).sum()
    expected = (recalled / liked.groupby("user")["weight"].sum()).mean()
    assert scores["snips_recall@5"] == pytest.approx(expected)
    assert "ips_rmse" not in pr.evaluate(fit, test, k=None)


def test_weighted_metrics_estimate_the_error_on_all_cells_and_prefer_the_right_fit():
    truth = pr.simulate_selection(slope=0.7)
    train, test = pr.split(truth.observed, test=0.5)
    fits = {
        "naive": pr.fit(pr.GlobalMean(), train),
        "weighted": pr.fit(pr.GlobalMean(), pr.reweight(train, truth.propensities)),
    }
    table = pr.compare(fits, test, k=None, propensities=truth.propensities)
    for name, fit in fits.items():
        true = np.sqrt(np.mean((truth.ratings - fit.predict(test)["mean"][0]) ** 2))
        for metric in ("ips_rmse", "snips_rmse"):
            assert abs(table.loc[name, metric] - true) < 3 * table.loc[name, f"{metric}_se"] < 0.1
    assert table.loc["weighted", "rmse_diff"] > 0 > table.loc["weighted", "snips_rmse_diff"]


def test_ips_is_unbiased_when_one_entry_of_each_user_is_held_out():
    """Users who rate more are also noisier, so that equal chances would misweigh them."""
    random = np.random.default_rng(0)
    chances = np.repeat([[0.2], [0.8]], 1000, 0) * np.ones(60)
    ratings = random.normal(3, 1.5 * chances)
    data = pr.Interactions.from_matrix(
        np.where(random.random(chances.shape) < chances, ratings, np.nan)
    )
    train, test = pr.split(data, 1, by="user")
    scores = pr.evaluate(pr.fit(pr.GlobalMean(), train), test, None, propensities=chances)
    for metric in ("ips_rmse", "snips_rmse"):
        assert abs(scores[metric] - ratings.std()) < 3 * scores[f"{metric}_se"] < 0.07


def test_propensities_are_refused_where_an_entry_has_no_chance_of_being_tested():
    data = dataclasses.replace(DATA, time=np.arange(len(DATA)))
    fit = pr.fit(pr.GlobalMean(), data)
    lonely = data.take(np.arange(len(data)) >= data.user_counts[0] - 1)
    for test, cause in (
        (pr.split(data, by="time")[1], "test of a split by time"),
        (pr.split(pr.split(data, by="latest")[0])[1], "not known"),
        (pr.split(lonely, by="user")[1].filter(), "too few entries to be held out"),
    ):
        with pytest.raises(ValueError, match=f"{cause}.*kfold"):
            pr.evaluate(fit, test, None, propensities=lambda part: np.full(len(part), 0.3))


@pytest.mark.slow
@pytest.mark.long
def test_uneven_weights_do_not_make_a_sampler_overfit():
    truth = pr.simulate_selection(
        290, 300, "preference", 0.8, density=0.08, noise=0.8, biases=0.5, exposure=0.3, stars=True
    )
    test = truth.unobserved()
    weighted = pr.reweight(truth.observed, truth.propensities)
    as_many = dataclasses.replace(weighted, weight=weighted.weight / weighted.weight.mean())
    model, solver = pr.HierarchicalMF(), pr.Gibbs(1, 40, 60)
    fits = [grid.quick_fit(model, data, solver) for data in (weighted, as_many)]
    ours, theirs = (np.mean((fit.predict(test)["mean"] - test.value) ** 2) for fit in fits)
    assert ours < 0.9 * theirs
