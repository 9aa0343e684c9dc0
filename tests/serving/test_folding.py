"""Fold-in and warm starts, which both carry a fit over to other data."""

import dataclasses
import functools

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import probrec as pr
from probrec.core import Context, side_of
from probrec.models.base import Baseline, Model
from probrec.serving import folding
from tests import grid
from tests.grid import FRAME, UNLISTED, newcomer, pairs

OTHER = {"user": "item", "item": "user"}


def row_of(side, name):
    """The cells of one user, or one item, in the shared catalogue."""
    return pd.DataFrame({side: name, OTHER[side]: range(20 if side == "user" else 30)})


def means(fit, cells):
    return fit.predict(cells)["mean"].to_numpy()


def assert_others_unchanged(before, after, **solved):
    for name, old in before.draws.items():
        new = after.draws[name]
        if side := side_of(name):
            kept = np.setdiff1d(range(old.shape[1]), solved.get(side, []))
            old, new = old[:, kept], new[:, kept]
        np.testing.assert_array_equal(new, old, err_msg=name)


@functools.cache
def converged(pair):
    if pair.solver_name == "SVI" and pair.model_name == "HierarchicalMF":
        # Its twin is drawn exactly, not in antithetic sets, so a mean needs more draws.
        return grid.quick_fit(pair.model, grid.data(), pair.solver.replace(draws=400))
    if pair.fitted.is_posterior:
        return pair.fitted
    solver = grid.changed(pair.solver, sweeps=300, steps=2000, epochs=1000, tolerance=0)
    if pair.solver_name == "HALS":
        solver = solver.replace(sweeps=pair.solver.sweeps)
    return grid.quick_fit(pair.fitted.model, grid.data(), solver)


def has_rows(pair):
    return pair.model_name not in ("GlobalMean", "Popularity")


def check_a_twin(pair, side):
    fit = converged(pair)
    folded = fit.fold_in(newcomer(side))
    assert_others_unchanged(fit, folded)
    assert folded.predict(row_of(side, 100))["known"].all()
    interval = 0.9 if fit.is_posterior else None
    own, twin = (folded.predict(row_of(side, n), interval, of="mean") for n in (3, 100))
    if side == "item" and pair.model_name in ("EASE", "Choice"):  # One is regressed on the other.
        assert folded.similar_items(100, 1)["item"].item() == 3
        return
    if "KNN" in pair.model_name:  # The twins vote on each other's listed cells.
        unlisted = UNLISTED[OTHER[side]][UNLISTED[side] == 3]
        own, twin = own.loc[unlisted], twin.loc[unlisted]
    if fit.is_posterior:
        assert ((twin["mean"] - own["mean"]).abs() / own["sd"]).mean() < 0.6
        assert 0.6 < twin["sd"].mean() / own["sd"].mean() < 1.6
    else:
        np.testing.assert_allclose(twin["mean"], own["mean"], atol=0.03)


@pairs(has_rows)
def test_a_new_user_with_a_known_ones_entries_is_its_twin(pair):
    check_a_twin(pair, "user")


@pairs(
    lambda pair: has_rows(pair) and pair.is_first,
    quick=lambda pair: isinstance(pair.model, Baseline) or pair.solver_name == "ALS",
)
def test_a_new_item_with_a_known_ones_entries_is_its_twin(pair):
    check_a_twin(pair, "item")


@pairs(lambda pair: not pair.solver.posterior)
def test_a_training_users_own_row_gives_the_fitted_vector(pair):
    fit = converged(pair)
    folded = fit.fold_in(newcomer(name=3))
    assert len(folded.data) == len(fit.data)
    assert_others_unchanged(fit, folded, user=[3])
    for name, values in fit.params.items():
        np.testing.assert_allclose(folded.params[name], values, atol=0.02, err_msg=name)


@pairs()
def test_an_empty_history_gives_the_prior(pair):
    fit = pair.fitted
    folded = fit.fold_in(pr.Interactions.from_frame(FRAME[:0], users=[100]))
    assert_others_unchanged(fit, folded)
    interval = 0.9 if fit.is_posterior else None
    empty, unknown = (f.predict(row_of("user", 100), interval, of="mean") for f in (folded, fit))
    assert 100 in folded.data.users
    assert not empty["known"].any()
    if fit.is_posterior:  # Other draws from the same prior.
        assert ((empty["mean"] - unknown["mean"]).abs() / unknown["sd"]).mean() < 0.6
        assert 0.5 < empty["sd"].mean() / unknown["sd"].mean() < 2
    else:
        np.testing.assert_allclose(empty["mean"], unknown["mean"], atol=1e-6)
    pd.testing.assert_frame_equal(folded.recommend(100, 50), fit.recommend(100, 50))


def ridge(params, scales, entries, weight=1.0):
    """The mean and covariance of a GaussianMF user's [factors, bias], by the dense formula."""
    item = entries["item"].to_numpy()
    design = np.column_stack([params["item_factors"][item], np.ones(len(item))])
    target = entries["value"].to_numpy() - params["global_mean"] - params["item_bias"][item]
    weighted = design.T * weight / scales["noise_scale"] ** 2
    prior = np.diag(np.array([scales["prior_scale"]] * 2 + [scales["bias_scale"]]) ** -2.0)
    covariance = np.linalg.inv(weighted @ design + prior)
    return covariance @ weighted @ target, covariance


def stacked(params, row):
    return np.append(params["user_factors"][row], params["user_bias"][row])


def test_a_known_user_is_solved_again_from_old_and_new_entries_with_their_weights():
    fit = grid.fitted("GaussianMF", "ALS")
    old = FRAME[FRAME["user"] == 3].assign(weight=1.0)
    new = pd.concat([old[:1].assign(value=1.0), UNLISTED[UNLISTED["user"] == 3][:2]])
    new["weight"] = [2.0, 0.5, 3.0]
    folded = fit.fold_in(pr.Interactions.from_frame(new))
    entries = pd.concat([old[1:], new])
    expected, _ = ridge(fit.params, fit.model.fields(), entries, entries["weight"].to_numpy())
    np.testing.assert_allclose(stacked(folded.params, 3), expected, atol=1e-4)
    assert_others_unchanged(fit, folded, user=[3])
    assert not set(folded.recommend(3, 50)["item"]) & set(entries["item"])
    assert len(fit.data) == len(FRAME)


def test_each_draw_comes_from_the_rows_conditional():
    fit, entries = grid.fitted("GaussianMF", "Gibbs"), FRAME[FRAME["user"] == 3]
    many = pd.concat([entries.assign(user=100 + n) for n in range(20)])
    folded, whitened = fit.fold_in(pr.Interactions.from_frame(many)), []
    for number in range(fit.n_draws):
        draw = {name: a[number] for name, a in folded.draws.items()}
        mean, covariance = ridge(draw, draw, entries)
        rows = np.array([stacked(draw, row) for row in range(30, 50)])
        whitened.append(np.linalg.solve(np.linalg.cholesky(covariance), (rows - mean).T))
    assert stats.kstest(np.ravel(whitened), "norm").pvalue > 0.001


@pytest.mark.slow
def test_a_model_with_no_conditional_gets_the_rows_mode():
    fit, entries = grid.fitted("OrdinalMF", "MAP"), FRAME[FRAME["user"] == 3]
    p, item, level = fit.params, entries["item"], entries["value"].astype(int)
    edges = np.r_[-np.inf, p["cutpoints"], np.inf]

    def loss(row):
        affinity = p["item_factors"][item] @ row[:2] + row[2] + p["item_bias"][item]
        chance = special.expit(edges[level] - affinity) - special.expit(edges[level - 1] - affinity)
        scales = [p["prior_scale"], p["prior_scale"], p["bias_scale"]]
        return ((row / scales) ** 2).sum() / 2 - np.log(chance).sum()

    expected = optimize.minimize(loss, np.zeros(3)).x
    np.testing.assert_allclose(stacked(fit.fold_in(newcomer()).params, 30), expected, atol=2e-3)


def test_new_users_and_new_items_are_solved_together():
    fit = grid.fitted("GaussianMF", "ALS")
    corner = grid.cells([100], [100]).assign(value=5.0)
    new = pd.concat([newcomer().to_frame(), newcomer("item").to_frame(), corner])
    folded = fit.fold_in(pr.Interactions.from_frame(new))
    assert_others_unchanged(fit, folded)
    entries = new[new["user"] == 100].replace({"item": {100: 20}})
    expected, _ = ridge(folded.params, fit.model.fields(), entries)
    np.testing.assert_allclose(stacked(folded.params, 30), expected, atol=0.01)


def test_side_says_whose_rows_to_solve():
    fit = grid.fitted("GaussianMF", "ALS")
    folded = fit.fold_in(pr.Interactions.from_frame(UNLISTED[UNLISTED["item"] == 3]), "item")
    assert_others_unchanged(fit, folded, item=[3])
    assert folded.params["item_bias"][3] != fit.params["item_bias"][3]


def test_a_newcomers_id_may_be_text_among_numbers():
    rows = pd.DataFrame({"user": [1, 1, 2], "item": [0, 1, 0], "rating": [5, 1, 4]})
    fit = pr.fit(pr.Biases(noise_scale=1, bias_scale=1), pr.Interactions.from_frame(rows))
    served = fit.fold_in(pr.Interactions.from_frame(rows[1:2].assign(user="me")))
    assert served.recommend("me")["item"].tolist() == [0]


def test_what_a_model_cannot_take_is_refused():
    fit = grid.fitted("GaussianMF", "ALS")
    with pytest.raises(ValueError, match="must be Interactions or a frame"):
        fit.fold_in([1, 2])
    with pytest.raises(ValueError, match="side must be"):
        fit.fold_in(newcomer(), "users")
    with pytest.raises(ValueError, match="needs ratings"):
        fit.fold_in(pr.Interactions.from_frame(FRAME[["user", "item"]]))
    for names, message in ((("ImplicitMF", "ALS"), "negative"), (("OrdinalMF", "SVI"), "-9")):
        with pytest.raises(ValueError, match=message):
            grid.fitted(*names).fold_in(pr.Interactions.from_frame(FRAME[:1].assign(value=-9)))


@pytest.mark.slow
def test_side_features_survive_saving_and_describe_a_new_item(tmp_path):
    quality = FRAME.groupby("item")["value"].mean()
    features = pd.DataFrame({"quality": quality, "genre": pd.Categorical(list("ab") * 10)})
    fit = grid.Pair("HierarchicalMF", "Gibbs").fit(grid.data().with_features(items=features))
    fit.save(tmp_path / "fit.npz")
    unrated = pd.DataFrame({"quality": [1.5, 4.5], "genre": ["a", "c"]}, index=[100, 101])
    new = pr.Interactions.from_frame(FRAME[:0]).with_features(items=unrated)
    folded, loaded = fit.fold_in(new), pr.load(tmp_path / "fit.npz").fold_in(new)
    np.testing.assert_equal(loaded.params, folded.params)
    poor, good = (means(folded, row_of("item", item)).mean() for item in unrated.index)
    assert good > poor + 1


# Warm starts


@pairs(lambda pair: isinstance(pair.model, Model) and not pair.solver.posterior)
def test_a_warm_start_matches_rows_by_raw_id(pair):
    fit = converged(pair)
    backwards = pr.Interactions.from_frame(FRAME, users=range(29, -1, -1), items=range(19, -1, -1))
    brief = pair.solver
    if pair.solver_name != "MAP":  # Its rate decays over its steps, so a brief run is a rough one.
        brief = grid.changed(brief, sweeps=1 if pair.solver_name == "ALS" else 3, steps=1, epochs=1)
    warm = grid.quick_fit(fit.model, backwards, brief, start=fit, seed=5)
    np.testing.assert_allclose(means(warm, UNLISTED), means(fit, UNLISTED), atol=0.2)
    if pair.model_name != "Biases":  # A cold start would find the factors in another orientation.
        factors = warm.params["item_factors"][::-1]
        np.testing.assert_allclose(factors, fit.params["item_factors"], atol=0.2)


def test_a_warm_start_takes_new_ids_and_changes_neither_fit():
    fit = grid.fitted("GaussianMF", "ALS")
    before = {name: a.copy() for name, a in fit.params.items()}
    data = grid.data(user=FRAME["user"].replace(3, 100))
    warm = grid.quick_fit(fit.model, data, pr.ALS(), start=fit)
    np.testing.assert_equal(fit.params, before)
    assert warm.log_joint() == pytest.approx(fit.log_joint(), abs=0.5)
    expected = means(fit, row_of("user", 3))
    np.testing.assert_allclose(means(warm, row_of("user", 100)), expected, atol=0.05)


@pytest.mark.parametrize("start", ["ALS", "Gibbs"])
def test_a_sampler_starts_from_a_point_or_from_the_last_draw(start):
    solver = pr.Gibbs(chains=1, warmup=0, draws=1)
    warm, cold = (
        grid.quick_fit(pr.GaussianMF(rank=2), grid.data(), solver, start=fit)
        for fit in (grid.fitted("GaussianMF", start), None)
    )
    errors = [np.std(means(fit, FRAME) - FRAME["value"]) for fit in (warm, cold)]
    assert errors[0] < errors[1]


def test_a_start_of_another_kind_is_refused():
    fit = grid.fitted("GaussianMF", "ALS")
    with pytest.raises(ValueError, match="needs the sites and rank"):
        grid.quick_fit(fit.model.replace(rank=3), grid.data(), start=fit)
    with pytest.raises(ValueError, match="must be an earlier Fit"):
        grid.quick_fit(fit.model, grid.data(), start=fit.params)
    with pytest.raises(ValueError, match="is not of the type"):
        grid.quick_fit(fit.model, grid.data(user=FRAME["user"].astype(str)), start=fit)


def test_ratings_on_another_scale_are_refused():
    percent = pd.DataFrame({"user": 99, "item": [0, 1], "value": [60, 100]})
    with pytest.raises(ValueError, match="far off the fit's scale of 1 to 5"):
        grid.fitted("GaussianMF", "ALS").fold_in(pr.Interactions.from_frame(percent))


def test_rows_that_are_copied_in_runs_are_those_that_take_gives():
    draws = np.random.default_rng(0).normal(size=(5, 4000))
    rows = np.r_[0:1500, -1, -1, 0, 1500:3999, -1]
    np.testing.assert_array_equal(folding._taken(draws, rows), draws.take(rows, 1))


def test_counts_may_outgrow_those_of_training():
    fit, (user, item, count) = grid.fitted("GaussianMF", "ALS"), FRAME.iloc[0]
    fit = dataclasses.replace(fit, data=dataclasses.replace(fit.data, kind="counts"))
    more = pd.DataFrame({"user": [user], "item": [item], "plays": [20]})
    folded = fit.fold_in(pr.Interactions.from_frame(more))
    assert folded.context.high == folded.data.value.max() == count + 20


@pytest.mark.parametrize("name", [100, 3], ids=["appended", "replaced"])
def test_the_context_after_a_fold_in_is_that_of_all_the_entries(name):
    fit = grid.fitted("GaussianMF", "ALS")
    folded = fit.fold_in(FRAME[FRAME["user"] == 3].assign(user=name, value=2.0, weight=0.5))
    expected = Context.of(folded.data).replace(center=fit.context.center, spread=fit.context.spread)
    np.testing.assert_equal(folded.context.fields(), expected.fields())
