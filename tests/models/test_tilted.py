"""`Tilted` on levels, against dense formulas, and through all that a fit can do."""

import dataclasses
import itertools

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import special, stats

import probrec as pr
from probrec.core import Cells, numpyro_model
from probrec.models.selection.tilted import ROWS
from probrec.ops.sampling import random_key
from tests import grid

ANCHOR = pr.Interactions.from_frame(grid.UNLISTED[:100])
CELLS = grid.UNLISTED[100:]
LEVELS = np.arange(1.0, 6)


@pytest.fixture(scope="module")
def fit():
    return pr.fit_anchored(grid.fitted("MF", "Gibbs"), ANCHOR)


def tilts(draws, user, item):
    """(draws, cells)"""
    score = np.sum(draws["user_choice"][:, user] * draws["item_choice"][:, item], -1)
    profiles = draws["user_profile"][:, user], draws["item_profile"][:, item]
    features = np.dstack([np.arcsinh(score), *profiles])
    own = draws["user_tilt"][:, user] + draws["item_tilt"][:, item]
    return draws["tilt"][:, None] + np.sum(features * draws["tilt_coefficients"][:, None], -1) + own


def last_draw(fit):
    return dataclasses.replace(fit, params={n: a[-1:, -1:] for n, a in fit.params.items()})


def test_levels_follow_the_formula(fit):
    fit = last_draw(fit)
    draw = {name: a[0] for name, a in fit.draws.items()}
    rated = fit.probabilities(CELLS, rated=True).to_numpy()
    rated = rated + np.exp(draw["logit_anyone"]) * draw["shares_rated"]
    tilt = tilts(fit.draws, CELLS["user"], CELLS["item"]).T / fit.model.unit
    logits = np.exp(draw["log_power"]) * np.log(rated) + draw["level_tilts"] + tilt * LEVELS
    expected = special.softmax(logits, axis=1)
    np.testing.assert_allclose(fit.probabilities(CELLS), expected, atol=1e-5)
    np.testing.assert_allclose(fit.predict(CELLS)["mean"], expected @ LEVELS, atol=1e-4)
    own = expected[np.arange(len(CELLS)), CELLS["value"].astype(int) - 1]
    densities = fit.log_density(pr.Interactions.from_frame(CELLS))
    np.testing.assert_allclose(densities, np.log(own), atol=1e-3)


def test_a_normal_rating_gets_the_same_tilt():
    fit = pr.fit_anchored(grid.fitted("GaussianMF", "ALS"), ANCHOR)
    params, points = fit.params, np.linspace(-5, 11, 2000)
    means = fit.model.ratings.score(params, CELLS["user"].to_numpy(), CELLS["item"].to_numpy())
    logits = np.exp(params["log_power"]) * stats.norm.logpdf(
        points, np.array(means)[:, None], params["noise_scale"]
    )
    logits += tilts(fit.draws, CELLS["user"], CELLS["item"]).T * points / fit.model.unit
    expected = special.softmax(logits, axis=1) @ points
    np.testing.assert_allclose(fit.predict(CELLS)["mean"], expected.clip(1, 5), atol=1e-4)


def test_shown_ratings_are_mapped_to_the_distribution_of_chosen_ones(fit):
    params = {name: a[0] for name, a in fit.draws.items()} | {"tilt": np.float32(-1)}
    cells = Cells(np.full(20_000, 3), np.full(20_000, 4))
    shown = cells.apply(fit.model.cell, params).sample(random_key(0))
    mapped = fit.model.as_rated(params, cells._replace(value=shown), random_key(1))
    shares = np.bincount(np.asarray(mapped, int), minlength=6)[1:] / len(mapped)
    np.testing.assert_allclose(shares, fit.model.ratings.cell(params, 3, 4).probs, atol=0.015)
    assert mapped.mean() > shown.mean() + 0.2


def test_lists_are_by_the_corrected_mean_and_the_fit_is_saved_whole(fit, tmp_path):
    fit.save(tmp_path / "fit.npz")
    loaded = pr.load(tmp_path / "fit.npz")
    lists = loaded.recommend([1, 2], k=3)
    np.testing.assert_allclose(lists["score"], fit.predict(lists)["mean"], atol=1e-4)
    assert loaded.details == fit.details


def test_the_summaries_of_selection_are_no_part_of_the_density(fit):
    summaries = fit.params.keys() - numpyro_model.shapes(fit.model, fit.context).keys()
    assert summaries == {"population_mean", "slope", "level_slopes"}
    assert summaries <= set(fit.fold_in(grid.newcomer(like=3)).params)


def test_a_newcomer_gets_the_choice_factors_of_a_user_with_the_same_entries(fit):
    history = grid.newcomer(like=3)
    grown, served = (
        fit.fold_in(history),
        fit.scorer.condition(pd.Index([100]), history),
    )
    for name, params in itertools.product(
        ROWS[:2], (grown.params, fit.as_params(served.draws.sites))
    ):
        np.testing.assert_allclose(params[name][:, :, -1], fit.params[name][:, :, 3], atol=1e-5)
    new, twin = (grid.cells(user, np.arange(20)) for user in (100, 3))
    picked = fit.predict(new, rated=True, history=history)["mean"]
    assert np.abs(picked - fit.predict(twin, rated=True)["mean"]).mean() < 0.2
    shown = fit.predict(new, history=history)["mean"]
    assert np.abs(shown - grown.predict(new)["mean"]).mean() < 0.2

    # A known user's new entries move theirs.
    more = fit.fold_in(pd.DataFrame(CELLS[CELLS["user"] == 29]))
    expected = more.context.extras["user_choice"][29]
    np.testing.assert_allclose(more.params["user_choice"][0, 0, 29], expected)
    assert not np.allclose(expected, fit.params["user_choice"][0, 0, 29], atol=0.1)


def test_under_mnar_the_rating_of_a_pick_has_its_closed_form():
    fit = last_draw(grid.fitted("MNAR", "SVI"))
    draw, user, item = {n: a[0] for n, a in fit.draws.items()}, CELLS["user"], CELLS["item"]
    mean, blur = fit.predict(CELLS)["mean"].to_numpy(), np.hypot(1, 0.1 * 0.6)
    exposure = draw["exposure"] + draw["user_exposure"][user] + draw["item_exposure"][item]
    z = (exposure + 0.1 * (mean - draw["pivot"])) / blur
    expected = mean + 0.1 * 0.6**2 / blur * stats.norm.pdf(z) / stats.norm.cdf(z)
    inside = (mean > 1) & (expected < 5)
    picked = fit.predict(CELLS, 0.9, rated=True)[inside]
    np.testing.assert_allclose(picked["mean"], expected[inside], atol=1e-3)
    assert picked["mean"].between(picked["lower"], picked["upper"]).all()


@pytest.mark.slow
def test_under_mnar_the_levels_of_a_pick_are_those_of_its_density():
    fit = grid.quick_fit(pr.MNAR(pr.OrdinalMF(2, 0.7, 1), 0.5), grid.data(), pr.MAP(steps=50))
    table = fit.probabilities(CELLS, rated=True).to_numpy()
    own = table[np.arange(len(CELLS)), CELLS["value"].astype(int) - 1]
    densities = fit.log_density(pr.Interactions.from_frame(CELLS), rated=True)
    np.testing.assert_allclose(np.log(own), densities, atol=1e-4)
    assert (table @ LEVELS > fit.predict(CELLS)["mean"]).all()


@pytest.mark.slow
@pytest.mark.parametrize("likelihood", [pr.likelihoods.StudentT(), pr.likelihoods.LogNormal()])
def test_other_continuous_ratings_move_to_the_anchor(likelihood):
    ratings = pr.MF(2, likelihood, pr.priors.Normal())
    anchor = pr.Interactions.from_frame(grid.UNLISTED.assign(value=0.8 * grid.UNLISTED["value"]))
    fit = pr.fit_anchored(grid.data(), anchor, ratings=ratings, progress=False)
    assert fit.predict(anchor)["mean"].mean() == pytest.approx(anchor.value.mean(), abs=0.08)


class GammaMF(pr.FactorModel):
    """Its ratings have no location."""

    def prior(self, data):
        for side, size in (("user", data.n_users), ("item", data.n_items)):
            numpyro.sample(f"{side}_factors", dist.Normal(0, 0.3).expand([size, 1]).to_event(2))

    def cell(self, params, user, item):
        return dist.Gamma(10.0, 3 * jnp.exp(-self.affinity(params, user, item)))


@pytest.mark.slow
def test_any_other_distribution_is_tilted_by_quadrature():
    fit = pr.fit_anchored(grid.quick_fit(GammaMF(), grid.data(), pr.MAP(steps=100)), ANCHOR)
    params, user, item = fit.params, CELLS["user"].to_numpy(), CELLS["item"].to_numpy()
    power, rate = np.exp(params["log_power"]), fit.model.ratings.cell(params, user, item).rate
    rate = power * rate - tilts(fit.draws, user, item)[0] / fit.model.unit
    expected = stats.gamma(9 * power + 1, scale=1 / rate)
    np.testing.assert_allclose(fit.predict(CELLS)["mean"], expected.mean().clip(1, 5), rtol=1e-3)
    values = pr.Interactions.from_frame(CELLS.assign(value=expected.rvs(random_state=0)))
    np.testing.assert_allclose(fit.log_density(values), expected.logpdf(values.value), atol=1e-3)


@pytest.mark.slow
def test_values_far_from_zero_are_corrected_as_well():
    def corrected(offset):
        train, anchor = (
            pr.Interactions.from_frame(
                frame.assign(value=frame["value"] + frame["item"] / 997 + offset)
            )
            for frame in (grid.FRAME, grid.UNLISTED[:100])
        )
        fit = pr.fit_anchored(
            train, anchor, ratings=pr.GaussianMF(2, 0.6, 0.5, 0.7), solver=pr.ALS()
        )
        return fit.predict(CELLS)["mean"] - offset

    np.testing.assert_allclose(corrected(1e7), corrected(0), atol=0.05)
