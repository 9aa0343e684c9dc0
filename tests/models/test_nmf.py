"""The densities of `PoissonNMF` and `GaussianNMF`, against dense formulas."""

import dataclasses

import numpy as np
import pytest
from scipy import sparse, special, stats

import probrec as pr
from probrec.autotune import guessed
from tests import grid

DATA = grid.data()
DENSE = DATA.to_sparse().toarray().astype(float)
LISTED = DENSE > 0


def factors(fit):
    return (fit.params[f"{side}_factors"].astype(float) for side in ("user", "item"))


def test_poissons_log_likelihood_is_the_generalised_kl_up_to_a_constant():
    constant = stats.poisson.logpmf(DENSE, DENSE).sum()
    for steps in (1, 20):
        fit = grid.quick_fit(pr.PoissonNMF(2, flat=True), DATA, pr.Multiplicative(steps))
        users, items = factors(fit)
        divergence = special.kl_div(DENSE, users @ items.T).sum()
        assert fit.log_joint() == pytest.approx(constant - divergence, rel=1e-5)


def test_the_gamma_prior_expects_the_mean_count():
    fit = grid.quick_fit(pr.PoissonNMF(2, shape=1.3), DATA)
    (users, items), prior = factors(fit), stats.gamma(1.3, scale=1 / fit.model.rate)
    expected = stats.poisson.logpmf(DENSE, users @ items.T).sum()
    expected += prior.logpdf(np.vstack([users, items])).sum()
    assert fit.log_joint() == pytest.approx(expected, rel=1e-5)
    assert 2 * prior.mean() ** 2 == pytest.approx(DENSE.mean())
    assert fit.predict(grid.cells([-1], [-1]))["mean"].item() == pytest.approx(DENSE.mean())


@pytest.mark.parametrize(
    ("settings", "prior"),
    [
        ({"masked": True, "prior_center": 1.0}, stats.truncnorm(-2, np.inf, 1, 0.5)),
        ({"masked": False}, stats.halfnorm(scale=0.5)),
        ({"masked": False, "penalty": "l1"}, stats.expon(scale=0.5)),
    ],
)
def test_the_gaussian_log_joint(settings, prior):
    fit = grid.quick_fit(pr.GaussianNMF(2, noise_scale=0.8, prior_scale=0.5, **settings), DATA)
    users, items = factors(fit)
    cells = stats.norm.logpdf(DENSE, users @ items.T, 0.8)[LISTED | (not settings["masked"])]
    expected = cells.sum() + prior.logpdf(np.vstack([users, items])).sum()
    assert fit.log_joint() == pytest.approx(expected, rel=1e-5)
    assert fit.model.predicts_ratings == settings["masked"]


def test_an_ensemble_averages_modes_that_are_found_apart():
    solver = pr.Multiplicative(20, tolerance=0)
    begun = grid.quick_fit(pr.PoissonNMF(2, ensemble=2), DATA, solver)
    both = grid.quick_fit(begun.model, DATA, solver, start=begun)
    members = []
    for own in (slice(0, 2), slice(2, 4)):
        start = dataclasses.replace(begun, params={n: a[:, own] for n, a in begun.params.items()})
        members.append(grid.quick_fit(pr.PoissonNMF(2), DATA, solver, start=start))
    mean = np.mean([fit.predict(grid.UNLISTED)["mean"] for fit in members], axis=0)
    np.testing.assert_allclose(both.predict(grid.UNLISTED)["mean"], mean, rtol=1e-4)
    assert both.log_joint() == pytest.approx(sum(fit.log_joint() for fit in members), rel=1e-5)
    assert both.history["objective"].iloc[-1] == pytest.approx(-both.log_joint(), rel=1e-5)


def test_only_a_point_fit_of_open_rank_is_an_ensemble():
    adapted = pr.PoissonNMF().adapt(DATA)
    assert (adapted.rank, adapted.ensemble) == (10, None)
    assert guessed(adapted, DATA, posterior=False).ensemble == 4
    assert guessed(pr.PoissonNMF(rank=10).adapt(DATA), DATA, posterior=False).ensemble == 1


def test_heavy_tailed_counts_go_on_a_log_scale_unless_the_prior_is_given():
    heavy = grid.data(value=grid.FRAME["value"].where(grid.FRAME.index != 7, 350_000))
    for model in (pr.PoissonNMF(flat=True), pr.PoissonNMF(count_scale=False), pr.PoissonNMF(2, 2)):
        assert model.adapt(heavy).generative
    converged = pr.Multiplicative(1000, tolerance=0)
    fit = grid.quick_fit(pr.PoissonNMF(2), heavy, converged)
    assert "count_scale=False" in fit.notes[0]
    by_hand = grid.data(value=np.log2(1 + heavy.value / np.median(heavy.value)))
    same = grid.quick_fit(pr.PoissonNMF(2), by_hand, converged)
    np.testing.assert_allclose(fit.params["item_factors"], same.params["item_factors"], atol=1e-3)
    assert fit.log_joint() == pytest.approx(same.log_joint(), rel=1e-5)
    with pytest.raises(ValueError, match="only has scores"):
        fit.log_density(heavy)


def test_ratings_are_masked_and_events_are_not():
    events = pr.Interactions.from_frame(grid.FRAME[["user", "item"]])
    assert pr.GaussianNMF().adapt(DATA).masked
    for counts in (events, grid.data(value=1), pr.simulate_counts(60, 40, 800)):
        assert not pr.GaussianNMF().adapt(counts).masked
    with pytest.raises(ValueError, match="needs ratings"):
        pr.GaussianNMF(masked=True).adapt(events)


def test_a_masked_item_with_no_rating_is_predicted_like_an_unknown_one():
    fit = grid.quick_fit(grid.MODELS["GaussianNMF"](), DATA.take(DATA.item_index != 3))
    cold, unknown = (fit.predict(grid.cells(range(30), item))["mean"] for item in (3, -1))
    np.testing.assert_allclose(cold, unknown, rtol=1e-5)
    assert cold.mean() == pytest.approx(DATA.value.mean(), abs=0.3)


@pytest.mark.parametrize(
    ("model", "solvers"),
    [
        (pr.PoissonNMF(), {"Multiplicative", "MAP", "SVI", "NUTS"}),
        (pr.PoissonNMF(flat=True), {"Multiplicative", "MAP"}),
        (pr.PoissonNMF(ensemble=2), {"Multiplicative", "MAP"}),
        (pr.PoissonNMF(shape=0.3), {"SVI", "NUTS"}),
        (pr.GaussianNMF(), {"HALS", "Multiplicative", "MAP", "SVI", "NUTS"}),
        (pr.GaussianNMF(penalty="none"), {"HALS", "Multiplicative", "MAP"}),
    ],
)
def test_which_solvers_apply(model, solvers):
    assert {name for name in pr.solvers_for(model) if hasattr(pr, name)} == solvers


@pytest.mark.parametrize(
    "make",
    [
        lambda: pr.PoissonNMF(flat=True, shape=2),
        lambda: pr.GaussianNMF(penalty="l1", prior_center=1),
        lambda: pr.GaussianNMF(penalty="none", prior_scale=1),
        lambda: pr.GaussianNMF(masked=True, count_scale=1),
    ],
)
def test_settings_that_contradict_each_other_are_refused(make):
    with pytest.raises(ValueError, match=r"Leave|use masked"):
        make()


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        pr.PoissonNMF(2, shape=0.5),
        pr.PoissonNMF(2, flat=True, ensemble=2),
        pr.GaussianNMF(2, weighted=True),
        pr.GaussianNMF(2, masked=False, penalty="l1", count_scale=2),
    ],
)
def test_check_model_passes(model):
    assert "sum over all cells" in pr.check_model(model)


@pytest.mark.slow
def test_a_sparse_poisson_posterior_recovers_the_means():
    random = np.random.default_rng(0)
    truth = random.gamma(0.5, 3, (30, 2)) @ random.gamma(0.5, 3, (2, 20))
    counts = random.poisson(truth)
    data = pr.Interactions.from_matrix(sparse.csr_array(counts))
    fit = grid.quick_fit(pr.PoissonNMF(2, shape=0.5), data, pr.SVI())
    found = fit.predict(grid.cells(*np.indices(truth.shape).reshape(2, -1)), 0.9, of="mean")
    assert np.std(found["mean"] - truth.ravel()) < 0.6 * np.std(counts - truth)
    assert np.mean((found["lower"] < truth.ravel()) & (truth.ravel() < found["upper"])) > 0.7
