"""Do the samplers draw from the posterior that the story states?"""

import dataclasses
import itertools

import numpy as np
import pandas as pd
import pytest

import probrec as pr
from probrec.core import Cells
from probrec.core.lookups import unseen
from probrec.ops import mixing
from probrec.solvers import convergence
from tests import grid

TERMS = [pr.terms.Linear("x"), pr.terms.Group("y", scale=0.5)]


def summaries(fit):
    """Each monitored prediction's mean and variance, with their Monte Carlo variances."""
    draws = convergence.monitor(fit.model, fit.monitored, fit.params)[0].astype(float)
    for values in (draws, (draws - draws.mean((0, 1))) ** 2):
        yield values.mean((0, 1)), values.var((0, 1)) / mixing.effective_size(values)


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize(
    "model",
    [pr.GaussianMF(rank=2), pr.MF(2, None, pr.priors.Hierarchical(2), TERMS)],
    ids=["gaussian", "composed"],
)
def test_gibbs_and_nuts_agree_within_monte_carlo_error(ratings, model):
    entry = np.arange(len(ratings[0]))
    data = dataclasses.replace(ratings[0], context=pd.DataFrame({"x": entry % 5, "y": entry % 3}))
    data = dataclasses.replace(data, value=(data.value + (entry % 3 == 0)).clip(max=5))
    gibbs = pr.fit(model, data, pr.Gibbs(draws=1000), progress=False)
    nuts = pr.fit(model, data, pr.NUTS(2, 300, 500, target_accept=0.9), progress=False)
    for (a, a_error), (b, b_error) in zip(summaries(gibbs), summaries(nuts), strict=True):
        z = (a - b) / np.sqrt(a_error + b_error)
        assert np.sqrt(np.mean(z**2)) < 1.25
        assert np.abs(z).max() < 5


@pytest.mark.slow
@pytest.mark.long
def test_nuts_converges_on_what_is_identified_and_its_intervals_cover():
    data = pr.simulate_ratings(100, 80, rank=3, density=0.5, levels=None)
    train, test = pr.split(data, test=0.5)
    fit = pr.fit(pr.GaussianMF(rank=3), train, pr.NUTS(4, 500, 500), progress=False)
    predictions = convergence.monitor(fit.model, fit.monitored, fit.params)[0]
    for draws in (predictions, fit.params["noise_scale"][..., None]):
        assert mixing.r_hat(draws).max() <= 1.02
        assert mixing.effective_size(draws).min() >= 400
    assert np.median(mixing.r_hat(fit.params["item_factors"][..., 0])) > 1.02
    assert 0.87 <= pr.evaluate(fit, test)["interval_coverage"] <= 0.93


def test_svi_is_close_to_gibbs(ratings):
    train, test = ratings
    fits = [pr.fit(pr.GaussianMF(rank=2), train, s, progress=False) for s in (pr.Gibbs(), pr.SVI())]
    exact, approximate = (fit.predict(test, interval=0.9) for fit in fits)
    assert np.mean(np.abs(exact["mean"] - approximate["mean"])) < 0.15 * exact["sd"].mean()
    assert approximate["sd"].mean() == pytest.approx(exact["sd"].mean(), rel=0.1)


@pytest.mark.parametrize(
    ("solver", "advice"),
    [
        (pr.Gibbs(chains=1), "Use chains=2"),
        (pr.Gibbs(warmup=0, draws=6), "R-hat reaches .* Run longer"),
        (pr.Gibbs(draws=10, thin=10), "Monte Carlo error .* more draws"),
        (pr.Gibbs(draws=2), "too few"),
    ],
)
def test_a_run_that_fails_the_rule_says_what_to_do(ratings, solver, advice):
    with pytest.warns(pr.ConvergenceWarning, match=advice):
        fit = pr.fit(pr.GaussianMF(rank=2), ratings[0], solver, progress=False)
    assert not fit.diagnostics.converged
    assert "not converged" in repr(fit)


def test_thinning_does_not_undo_overrelaxation(ratings):
    """Given a fixed scale, the bias of a user with no entries is an autoregression of its own."""
    train = ratings[0].take(ratings[0].user_index >= 20)
    model, errors = pr.GaussianMF(2, 0.6, 0.5, 0.5), {}
    for thin in (1, 2, 4):
        fit = grid.quick_fit(model, train, pr.Gibbs(2, 10, 50, thin, overrelaxation=0.85))
        errors[thin] = np.sqrt(np.mean(fit.params["user_factors"][..., :20, :].mean(1) ** 2))
    # Independent draws would give 0.5 / sqrt(50), and even strides of 2 about 2.5 times that.
    assert errors[2] < 1.15 * errors[1]
    assert errors[4] < 0.8 * 0.5 / np.sqrt(50)


@pytest.mark.parametrize("site", ["bias_scale", "item_bias"])
def test_the_check_covers_sites_that_change_no_prediction(ratings, site):
    fit = pr.fit(pr.GaussianMF(rank=2), ratings[0], pr.Gibbs(), progress=False)
    apart = np.array([[0], [1]], np.float32)
    moved = {"bias_scale": fit.params["bias_scale"] + apart}
    if site == "item_bias":
        moved = {site: fit.params[site] + apart[..., None]}
        moved["user_bias"] = fit.params["user_bias"] - apart[..., None]
    found = dataclasses.replace(fit, params=fit.params | moved).diagnostics
    assert found.r_hat == pytest.approx(fit.diagnostics.r_hat, abs=1e-3)
    assert not found.converged
    assert "a value that to_arviz exports" in str(found)


@pytest.mark.slow
@pytest.mark.arviz
def test_cut_points_mix_and_the_check_reports_the_worst_that_is_exported(ratings):
    az = pytest.importorskip("arviz")
    model = pr.MF(2, pr.likelihoods.Ordinal(), pr.priors.Normal())
    fit = pr.fit(model, ratings[0], pr.Gibbs(draws=1000), progress=False)
    r_hat = az.rhat(fit.to_arviz())
    assert mixing.effective_size(fit.params["cutpoints"]).min() > 60  # One at a time gives 6.
    worst = max(float(each.max()) for each in r_hat.data_vars.values())
    assert worst == pytest.approx(fit.diagnostics.worst_r_hat, abs=1e-3)


def test_a_default_run_keeps_the_fewest_draws_that_pass(ratings, monkeypatch):
    """The check is made to fail at 200, 250, 300 and 350 sweeps, and to pass from then on."""
    diagnose, checks = convergence.diagnose, itertools.count()

    def late(*arguments):
        return diagnose(*arguments)._replace(r_hat=2.0 if next(checks) < 4 else 1.0)

    monkeypatch.setattr(convergence, "diagnose", late)
    fit = pr.fit(pr.GaussianMF(rank=2), ratings[0], pr.Gibbs(), progress=False)
    assert (len(fit.history), fit.chain_shape) == (50 + 400, (2, 200))


@pytest.mark.parametrize(
    ("failures", "sweeps", "draws"), [(0, 100, 100), (1, 150, 100), (2, 200, 200)]
)
def test_a_run_on_many_entries_is_checked_sooner(ratings, monkeypatch, failures, sweeps, draws):
    checks = itertools.count()

    def late(*_):
        return convergence.Diagnostics(2, 0, 0, 2.0 if next(checks) < failures else 1.0, 0.0, 400)

    monkeypatch.setattr(convergence, "diagnose", late)
    monkeypatch.setattr("probrec.solvers.blocks.gibbs._MANY_ENTRIES", 0)
    fit = pr.fit(pr.GaussianMF(rank=2), ratings[0], pr.Gibbs(), progress=False)
    assert (len(fit.history), fit.chain_shape) == (50 + sweeps, (2, draws))


def test_chains_that_are_stuck_apart_have_a_large_r_hat():
    with np.errstate(invalid="ignore", divide="ignore"):
        assert mixing.r_hat(np.repeat([1.0, 2.0], 200).reshape(2, 200, 1)) > 2


@pytest.mark.parametrize("is_untimed", [False, True])
def test_cells_with_and_without_times_cannot_outvote_each_other(monkeypatch, is_untimed):
    untimed = convergence._untimed(500)
    cells = Cells(*np.zeros((2, 500), int), columns={unseen("session"): np.ones(500, int)})
    means = np.random.default_rng(0).normal(size=(2, 200, 500))
    failing = np.flatnonzero(untimed == is_untimed)
    means[0, :, failing[: round(0.06 * len(failing))]] += 5  # Under 5% of all the cells.
    monkeypatch.setattr(convergence, "monitor", lambda *_: (means, np.ones_like(means)))
    monkeypatch.setattr(pr.GaussianMF, "group_sites", lambda _: ["session"])
    assert convergence.diagnose(pr.GaussianMF(), cells, {}).r_hat > 1.5


def test_a_constant_prediction_is_left_out_of_the_check_and_a_nan_is_not(monkeypatch):
    def diagnosed(means):
        monkeypatch.setattr(convergence, "monitor", lambda *_: (means, np.ones(means.shape)))
        return convergence.diagnose(pr.GaussianMF(), Cells(*np.zeros((2, means.shape[2]), int)), {})

    varied = np.random.default_rng(0).normal(size=(2, 400, 50))
    constant = np.full((2, 400, 30), 5.0)
    assert diagnosed(varied).converged
    assert diagnosed(np.dstack([varied, constant])) == pytest.approx(diagnosed(varied), abs=0.01)
    assert not diagnosed(np.dstack([varied, np.nan * constant[..., :1]])).converged
    assert not diagnosed(constant).converged


def test_one_divergence_fails_the_rule():
    good = convergence.Diagnostics(2, 500, 0, r_hat=1.05, error=0.049, ess=400)
    assert good.converged
    assert "target_accept" in str(good._replace(divergences=1))


@pytest.mark.slow
def test_a_default_run_goes_on_and_thins_until_it_converges(ratings, monkeypatch):
    monkeypatch.setattr(convergence, "MOST_ERROR", 0.0)
    monkeypatch.setattr("probrec.solvers.blocks.gibbs._MOST_SWEEPS", 800)
    with pytest.warns(pr.ConvergenceWarning):
        grown, thinned = (
            pr.fit(pr.GaussianMF(rank=2), ratings[0], solver, progress=False)
            for solver in (pr.Gibbs(), pr.Gibbs(draws=400, thin=2))
        )
    np.testing.assert_array_equal(grown.params["user_bias"], thinned.params["user_bias"])
    np.testing.assert_allclose(grown.stats["lp"], grown.log_joint(), rtol=1e-4)
