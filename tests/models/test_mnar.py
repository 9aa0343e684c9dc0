import dataclasses

import arviz as az
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import integrate, special, stats

import probrec as pr
from probrec.core import Cells, Context, numpyro_model
from probrec.models.likelihoods.levels import OrderedLevels
from probrec.models.selection.probit import Selection, log_cdf
from probrec.serving.draws import selected
from tests import grid

TRUTH = pr.simulate_selection(23, 17, slope=0.4, density=0.4, noise=1.2, stars=True)
TRAIN = pr.split(TRUTH.observed, test=0.3)[0]


def rmse(fit, test):
    return np.sqrt(np.mean((fit.predict(test)["mean"] - test.value) ** 2))


def at_random(model, data):
    """The adapted model, its context, and parameters that are nothing special."""
    model = model.adapt(data)
    context, random = Context.of(data, model.extras(data)), np.random.default_rng(0)
    params = {
        n: random.normal(0, 0.4, a.shape) for n, a in numpyro_model.shapes(model, context).items()
    }
    params |= {"slope": np.array(model.slope), "pivot": 3.4, "global_mean": 3}
    params |= {"noise_scale": 0.8} if "noise_scale" in params else {}
    params |= {name: a for name, a in context.extras.items() if name.endswith("withheld")}
    params |= {"levels": np.arange(1, 6), "cutpoints": np.array([-2, -0.7, 0.5, 1.8])}
    return model, context, jax.tree.map(lambda a: jnp.asarray(a, float), params)


def test_log_cdf_is_accurate_and_has_a_gradient_in_both_tails():
    z = np.linspace(-60, 12, 500)
    np.testing.assert_allclose(log_cdf(z), special.log_ndtr(z), rtol=3e-4, atol=1e-6)
    expected = np.exp(stats.norm.logpdf(z) - special.log_ndtr(z))
    np.testing.assert_allclose(jax.vmap(jax.grad(log_cdf))(z), expected, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("slope", [-0.8, 0.0, 0.3, 2.5])
@pytest.mark.parametrize(("mean", "sd", "exposure"), [(3, 0.3, -1.2), (4.5, 1, 1), (1, 2, -3)])
def test_the_missing_cell_term_equals_numerical_integration(slope, mean, sd, exposure):
    selection = Selection(dist.Normal(mean, sd), exposure, slope, 3.5)
    for rated, sign in ((False, -1), (True, 1)):

        def joint(r, sign=sign):
            return stats.norm.pdf(r, mean, sd) * special.ndtr(sign * (exposure + slope * (r - 3.5)))

        expected = np.log(integrate.quad(joint, mean - 12 * sd, mean + 12 * sd)[0])
        assert selection.log_marginal(rated) == pytest.approx(expected, rel=1e-4, abs=1e-6)


@pytest.mark.parametrize(
    ("ratings", "slope"),
    [(pr.GaussianMF(rank=2), 0.6), (pr.OrdinalMF(rank=2), 0.6), (pr.OrdinalMF(2), (-1, 0, 0.5, 1))],
    ids=["gaussian", "ordinal", "by level"],
)
@pytest.mark.parametrize("shown", [None, np.arange(len(TRAIN)) % 4 == 0], ids=["chosen", "anchor"])
def test_the_likelihood_equals_a_dense_sum_in_which_a_split_thins_the_rated(ratings, slope, shown):
    data = dataclasses.replace(TRAIN, shown=shown)
    model, context, params = at_random(pr.MNAR(ratings, slope), data)
    p = jax.tree.map(lambda a: np.asarray(a, float), params)
    affinity = p["user_factors"] @ p["item_factors"].T + p["user_bias"][:, None] + p["item_bias"]
    affinity += p["global_mean"]
    if isinstance(ratings, pr.GaussianMF):
        values, width = np.arange(-500, 1200) / 100, 0.01
        density = stats.norm.pdf(values, affinity[..., None], 0.8)
    else:
        values, width = np.arange(1, 6), 1
        density = np.diff(special.expit(p["cutpoints"] - affinity[..., None]), prepend=0, append=1)
    lift = slope * (values - 3.4) if np.isscalar(slope) else np.array([0, -1, -1, -0.5, 0.5]) + 0.8
    exposure = p["exposure"] + p["user_exposure"][:, None] + p["item_exposure"]
    joint = 0.7 * density * special.ndtr(exposure[..., None] + lift)
    cells = 1 - joint.sum(-1) * width
    listed = TRAIN.user_index, TRAIN.item_index
    at = *listed, values.searchsorted(TRAIN.value)
    cells[listed] = np.where(False if shown is None else shown, (density - joint)[at], joint[at])

    @jax.jit
    def likelihood(params, cells):
        listed = numpyro_model.observed_terms(model, params, cells).sum()
        return listed + model.absent_total(params, context, None)

    assert likelihood(params, Cells.of(data)) == pytest.approx(np.log(cells).sum(), rel=2e-5)


def test_sampled_tiles_are_unbiased_for_the_sum_over_all_cells():
    model, context, params = at_random(pr.MNAR(pr.GaussianMF(2), 0.6, sampled_cells=100), TRAIN)
    total = jax.jit(lambda key: model.absent_total(params, context, key))
    estimates = np.unique([total(jax.random.key(seed)) for seed in range(30)])
    assert len(estimates) == 3
    assert estimates.mean() == pytest.approx(float(total(None)), rel=1e-5)


def _of_rows(context, side, rows):
    extras = selected(context.extras, {side: rows}, 0)
    return Context(**selected(context.fields(), {side: rows}, 0) | {"extras": extras})


@pytest.mark.parametrize("side", ["user", "item"])
def test_the_parts_that_a_fold_in_sees_add_up_to_the_whole(side):
    model, context, params = at_random(pr.MNAR(pr.GaussianMF(2), 0.6), TRAIN)
    total, rows = jax.jit(pr.MNAR.absent_total), np.arange(len(context.counts(side)))[::-1]
    parts = [
        total(model, selected(params, {side: some}, 0), _of_rows(context, side, some), None)
        for some in (rows[:2], rows[2:])
    ]
    assert sum(parts) == pytest.approx(float(total(model, params, context, None)), rel=1e-5)


def test_a_newcomer_is_less_sure_when_the_items_are():
    fit = grid.fitted("MNAR", "SVI")
    noise = np.random.default_rng(0).choice([-3, 3], (fit.n_draws // 4, 20)).repeat(4, 0)
    biases = np.resize([1, -1], fit.n_draws)[:, None] * noise
    changed = {name: 0 * fit.params[name] for name in ("slope", "item_factors")}
    changed["item_bias"] = biases[None].astype(np.float32)
    fit = dataclasses.replace(fit, params=fit.params | changed)
    folded = fit.fold_in(grid.cells(100 + np.arange(20), np.arange(20)).assign(value=3.0))
    # With one rating, a user's bias is normal given the item's, with a mean that is linear in it.
    noise_variance, prior = (fit.draws[name][0] ** 2 for name in ("noise_scale", "bias_scale"))
    share = prior / (prior + noise_variance)
    exact = np.sqrt(share * noise_variance + share**2 * biases.var())
    assert np.sqrt(folded.draws["user_bias"][:, -20:].var(0).mean()) == pytest.approx(exact, 0.1)


def test_leaving_out_the_slope_explains_the_three_routes():
    with pytest.raises(ValueError, match=r"(?s)fit_anchored.*propensities.*sensitivity"):
        pr.MNAR(pr.GaussianMF())


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: pr.MNAR(pr.ImplicitMF(), 0.3), "GaussianMF"),
        (lambda: pr.MNAR(pr.GaussianMF, 0.3), "GaussianMF"),
        (lambda: pr.MNAR(pr.GaussianMF(), "auto"), "'learn'"),
        (lambda: pr.MNAR(pr.GaussianMF(), np.nan), "finite"),
        (lambda: pr.MNAR(pr.GaussianMF(), [0.1, 0.2]).adapt(TRAIN), "Give one number"),
        (lambda: pr.MNAR(pr.OrdinalMF(), [0.1, 0.2]).adapt(TRAIN), "4 here"),
        (lambda: pr.fit(pr.MNAR(pr.GaussianMF(), 0.3), TRAIN, pr.ALS()), "Use SVI or MAP"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda m, s: dist.StudentT(3.0, m, s), lambda m, s: stats.t(3, m, s)),
        (dist.Laplace, stats.laplace),
    ],
    ids=["student", "laplace"],
)
def test_any_continuous_rating_is_integrated_out_with_its_gradient(ours, theirs):
    def expected(mean, sd, exposure, slope, sign):
        pdf = theirs(mean, sd).pdf

        def joint(r):
            return pdf(r) * special.ndtr(sign * (exposure + slope * (r - 3.5)))

        return np.log(sum(abs(integrate.quad(joint, mean, end)[0]) for end in (-np.inf, np.inf)))

    for rated, sign in ((False, -1), (True, 1)):

        def found(at, rated=rated):
            return Selection(ours(at[0], at[1]), at[2], at[3], 3.5).log_marginal(rated)

        compiled, way = jax.jit(jax.value_and_grad(found)), np.array([1, -0.4, 0.3, 0.7])
        for at in np.array([[3, 0.3, -1.2, 1], [4.5, 1, 1, -0.8], [2, 0.7, -3, 0.4]]):
            value, gradient = compiled(at)
            ahead, behind = (expected(*at + step * way, sign) for step in (1e-3, -1e-3))
            assert value == pytest.approx((ahead + behind) / 2, abs=2e-3)
            assert gradient @ way == pytest.approx((ahead - behind) / 2e-3, rel=0.02, abs=1e-3)


def test_discrete_ratings_are_summed_out_if_they_can_be():
    stars = np.arange(6)
    expected = stats.binom.pmf(stars, 5, 0.6) @ special.ndtr(-1 + 0.3 * (stars - 3))
    found = Selection(dist.Binomial(5, 0.6), -1.0, 0.3, 3.0).log_marginal(rated=True)
    assert found == pytest.approx(np.log(expected), abs=1e-4)
    with pytest.raises(ValueError, match="endless values of Poisson"):
        Selection(dist.Poisson(3.0), 0.0, 0.3, 3.0).log_marginal(rated=False)


def test_a_nearly_certain_cell_keeps_a_finite_gradient():
    def absent(exposure):
        levels = OrderedLevels(jnp.array(30.0), jnp.arange(4.0), jnp.arange(1.0, 6))
        return Selection(levels, exposure, 3.0, 3.0).log_marginal(rated=False)

    assert np.isfinite(jax.jit(jax.vmap(jax.value_and_grad(absent)))(jnp.array([-40.0, 40]))).all()


@pytest.mark.slow
@pytest.mark.parametrize("model", [pr.MNAR(pr.GaussianMF(2), "learn"), pr.MNAR(pr.OrdinalMF(2), 1)])
def test_check_model(model):
    assert "sum over all cells" in pr.check_model(model)


@pytest.fixture(scope="module")
def learned():
    truth = pr.simulate_selection(150, 80, rank=2, density=0.25)
    train, _ = pr.split(truth.observed, test=0.3)
    return truth, pr.fit(pr.MNAR(pr.GaussianMF(rank=2), "learn"), train, progress=False)


def test_a_learned_slope_is_recovered_despite_a_split_and_comes_with_a_caution(learned):
    truth, fit = learned
    assert fit.params["slope"].mean() == pytest.approx(1, abs=0.2)  # 2,100 ratings
    implied = fit.model.population_mean(fit.draws, fit.context)
    assert implied == pytest.approx(truth.ratings.mean(), abs=0.04)
    assert f"population mean of {implied:.3g}, beside an observed mean of 3." in repr(fit)
    assert "rests on the assumed distribution" in repr(fit)


def test_self_selected_ratings_are_scored_and_simulated_as_rated(learned):
    truth, fit = learned
    held_out, random = pr.split(truth.observed, test=0.3)[1], truth.sample(900)
    alike = pr.split(truth.sample(3000), test=0.3)[1]
    own = fit.data.take(np.arange(900))
    for data, rated in ((own, True), (held_out, True), (random, False), (alike, False)):
        found = fit.log_density(data)
        np.testing.assert_array_equal(found, fit.log_density(data, rated=rated))
        assert found.mean() > fit.log_density(data, rated=not rated).mean()
    assert fit.simulate().mean() == pytest.approx(fit.data.value.mean(), abs=0.02)
    assert fit.simulate(rated=False).mean() < fit.data.value.mean() - 0.05


@pytest.mark.slow
@pytest.mark.arviz
@pytest.mark.filterwarnings("ignore:Estimated shape parameter:UserWarning")
def test_loo_prefers_the_model_that_made_the_data(learned):
    fit = learned[1]
    naive = pr.fit(fit.model.ratings, fit.data, pr.SVI(), progress=False)
    fits = {"naive": naive, "true": fit}
    table = az.compare({name: each.to_arviz(log_likelihood=True) for name, each in fits.items()})
    assert table.index.tolist() == ["true", "naive"]


@pytest.mark.slow
def test_it_wraps_a_model_of_ones_own(learned):
    class Robust(pr.FactorModel):
        def prior(self, data):
            pr.GaussianMF(rank=2).prior(data)

        def cell(self, params, user, item):
            return dist.StudentT(8.0, self.affinity(params, user, item), params["noise_scale"])

    truth, fit = learned
    model, solver = pr.MNAR(Robust(), 1.0, sampled_cells=1000), pr.SVI(steps=400, draws=40)
    robust, unseen = pr.fit(model, fit.data, solver, progress=False), truth.unobserved()
    assert rmse(robust, unseen) < rmse(fit, unseen) + 0.02


@pytest.mark.slow
@pytest.mark.arviz
def test_a_fit_folds_in_saves_and_exports(learned, tmp_path):
    truth, fit = learned
    frame = fit.data.to_frame().query("user < 3")
    folded = fit.fold_in(pr.Interactions.from_frame(frame.assign(user=frame["user"] + 1000)))
    cells = pd.DataFrame({"user": np.repeat([0, 1, 2], 80), "item": np.tile(np.arange(80), 3)})
    means = fit.predict(cells)["mean"]
    copies = folded.predict(cells.assign(user=cells["user"] + 1000))["mean"]
    assert (copies - means).std() < 0.3 * truth.preferences[:3].std()
    fit.save(tmp_path / "fit.npz")
    pd.testing.assert_series_equal(pr.load(tmp_path / "fit.npz").predict(cells)["mean"], means)
    assert fit.to_arviz().posterior["slope"].shape == (1, 200)


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize(("size", "by"), [(20, "user"), (0.3, "item")])
def test_the_slope_is_recovered_after_other_kinds_of_split(size, by):
    train = pr.split(pr.simulate_selection().observed, size, by=by)[0]
    joint = pr.fit(pr.MNAR(pr.GaussianMF(rank=5), "learn"), train, progress=False)
    assert joint.params["slope"].mean() == pytest.approx(1, abs=0.05)


@pytest.mark.slow
@pytest.mark.long
def test_the_classic_simulation():
    for mechanism, slope in (("probit", 1), ("uniform", 0)):
        truth = pr.simulate_selection(mechanism=mechanism)
        train, unseen = (
            pr.split(truth.observed)[0],
            truth.unobserved().take(np.arange(0, 200_000, 5)),
        )
        joint = pr.fit(pr.MNAR(pr.GaussianMF(rank=5), "learn"), train, progress=False)
        assert joint.params["slope"].mean() == pytest.approx(slope, abs=0.05)
        assert rmse(joint, unseen) <= 0.33
    naive = pr.fit(pr.GaussianMF(rank=5), train, progress=False)
    assert rmse(joint, unseen) <= rmse(naive, unseen) + 0.005


@pytest.mark.slow
def test_map_settles_open_scales_and_corrects(learned):
    truth, posterior = learned
    fit = pr.fit(pr.MNAR(pr.GaussianMF(rank=2), 1.0), posterior.data, pr.MAP(), progress=False)
    assert fit.model.ratings.prior_scale is not None
    naive = pr.fit(fit.model.ratings, posterior.data, progress=False)
    assert rmse(fit, truth.unobserved()) < rmse(naive, truth.unobserved()) - 0.03
