import dataclasses
import datetime
import uuid

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import probrec as pr
from probrec.solvers import convergence
from tests import grid

pytestmark = pytest.mark.arviz

OLD_ARVIZ = az.__version__.startswith("0.")

# With 40 draws, importance sampling is unreliable, and ArviZ rightly says so.
few_draws = pytest.mark.filterwarnings("ignore:Estimated shape parameter:UserWarning")

IDS = {
    "negative": lambda n: n - 5,
    "19 digits": lambda n: 10**18 + n,
    "fraction": lambda n: n + 0.5,
    "text": lambda n: f"{n:03}, é",
    "mixed": lambda n: n if n % 2 else f"id{n}",
    "tuple": lambda n: ("shop", n),
    "uuid": lambda n: uuid.UUID(int=n),
    "date": lambda n: datetime.datetime(2020, 1, 1 + n, tzinfo=datetime.UTC),
}


@pytest.fixture(scope="module")
def post():
    return pr.fit(
        pr.GaussianMF(rank=2),
        grid.data(),
        pr.Gibbs(chains=2, warmup=100, draws=300, thin=2),
        progress=False,
    )


@pytest.fixture(scope="module")
def whole(post):
    return post.to_arviz(log_likelihood=True, posterior_predictive=True, factors=True)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def dense(post):
    """(chain, draw, users, items) predictions."""
    p = post.params
    biases = p["user_bias"][..., None] + p["item_bias"][..., None, :]
    return p["global_mean"][..., None, None] + biases + p["user_factors"] @ p["item_factors"].mT


def renamed(fit, rename):
    users, items = (
        pd.Index([rename(n) for n in range(size)], tupleize_cols=False) for size in fit.data.shape
    )
    return dataclasses.replace(fit, data=dataclasses.replace(fit.data, users=users, items=items))


def test_the_default_holds_identified_quantities_only(post):
    tree = post.to_arviz()
    scales = {"noise_scale", "prior_scale", "bias_scale"}
    expected = scales | {"global_mean", "prediction", "user_bias", "item_bias"}
    assert set(tree.posterior.data_vars) == expected
    assert not hasattr(tree, "log_likelihood")
    assert not hasattr(tree, "posterior_predictive")
    user, item = post.monitored[:2]
    np.testing.assert_allclose(
        tree.posterior["prediction"], dense(post)[..., user, item], atol=1e-5
    )
    np.testing.assert_array_equal(tree.sample_stats["lp"], post.stats["lp"])
    np.testing.assert_array_equal(tree.observed_data["value"], grid.FRAME["value"])


def test_the_summary_is_finite_and_agrees_with_the_fits_own_check(post):
    tree = post.to_arviz()
    r_hat = az.rhat(tree, var_names=["prediction"])["prediction"].values
    assert np.quantile(r_hat, 0.95, method="higher") == pytest.approx(post.diagnostics.r_hat, 1e-3)
    summary = az.summary(post.to_arviz(grid.cells([3], [4]))).astype(float)
    assert np.isfinite(summary).all(axis=None)
    assert summary.index.tolist().index("prediction[3, 4]") == 4  # after the shared sites


def test_cells_are_found_by_raw_id_and_listed_once(post):
    fit = renamed(post, lambda n: f"id{n}")
    asked = grid.cells(["id7", "id2", "id7", "nobody"], ["id1", "id5", "id1", "id5"])
    tree = fit.to_arviz(asked)
    posterior = tree.posterior
    assert tree.constant_data["cell_user"].values.tolist() == ["id7", "id2", "nobody"]
    assert tree.constant_data["cell_item"].values.tolist() == ["id1", "id5", "id5"]
    predicted = posterior["prediction"]
    np.testing.assert_allclose(predicted.sel(cell="id2, id5"), dense(post)[..., 2, 5], atol=1e-5)
    assert predicted[..., 2].std() > predicted[..., 1].std()
    np.testing.assert_array_equal(
        posterior["user_bias"].sel(user="id7"), post.params["user_bias"][..., 7]
    )
    with pytest.raises(ValueError, match="cells is empty"):
        fit.to_arviz(asked[:0])


def test_labels_stay_distinct_when_ids_hold_commas(post):
    fit = renamed(post, lambda n: ", ".join("a" * (n + 1)))
    asked = grid.cells(["a", "a, a"], ["a, a", "a"])
    assert len(set(fit.to_arviz(asked).posterior["cell"].values)) == 2


def test_a_large_catalogue_is_cut_to_the_cells_rows(post, monkeypatch):
    monkeypatch.setattr(convergence, "_MOST_ROWS", 25)
    asked = grid.cells([9, 4, 99], [1, 1, 1])
    posterior = post.to_arviz(asked).posterior
    assert posterior["user"].values.tolist() == [4, 9]
    np.testing.assert_array_equal(posterior["user_bias"], post.params["user_bias"][..., [4, 9]])
    assert posterior.sizes["item"] == 20
    assert post.to_arviz(asked, factors=True).posterior.sizes["user"] == 30


def test_changing_the_export_leaves_the_fit_alone(post):
    tree = post.to_arviz()
    exported = [*tree.posterior.values(), *tree.sample_stats.values(), *tree.observed_data.values()]
    own = [*post.params.values(), *post.stats.values(), post.data.value]
    assert not any(np.shares_memory(a.values, b) for a in exported for b in own)


def test_pointwise_log_likelihood_is_of_the_level_whatever_its_weight(post):
    weight = np.linspace(0.5, 2, len(post.data))
    tree = dataclasses.replace(post, data=grid.data(weight=weight)).to_arviz(log_likelihood=True)
    mean = dense(post)[..., grid.FRAME["user"], grid.FRAME["item"]]
    edges, level = np.array([-np.inf, 1.5, 2.5, 3.5, 4.5, np.inf]), post.data.value.astype(int)
    noise = post.params["noise_scale"][..., None]
    low, high = (stats.norm.cdf(edges[k], mean, noise) for k in (level - 1, level))
    np.testing.assert_allclose(tree.log_likelihood["value"], np.log(high - low), atol=1e-3)
    np.testing.assert_allclose(tree.constant_data["weight"], weight)
    np.testing.assert_array_equal(tree.constant_data["entry_item"], grid.FRAME["item"])


def test_simulated_values_scatter_around_their_own_draw(post, whole):
    mean = dense(post)[..., grid.FRAME["user"], grid.FRAME["item"]]
    z = (whole.posterior_predictive["value"].values - mean) / post.params["noise_scale"][..., None]
    assert stats.kstest(z.ravel(), "norm").pvalue > 0.001


def test_aligned_factors_mix_and_give_the_same_products(post, whole):
    users, items = (whole.posterior[f"{side}_factors"] for side in ("user", "item"))
    assert users.dims == ("chain", "draw", "user", "factor")
    raw = post.params["user_factors"] @ post.params["item_factors"].mT
    np.testing.assert_allclose(users.values @ items.values.mT, raw, atol=1e-4)
    assert az.rhat(whole, var_names=["item_factors"])["item_factors"].max() < 1.1


@few_draws
def test_loo_prefers_the_better_model(post, whole):
    no_factors = post.params | {"user_factors": 0 * post.params["user_factors"]}
    worse = dataclasses.replace(post, params=no_factors).to_arviz(log_likelihood=True)
    loo = az.loo(whole)
    fitted = post.log_density(post.data).sum()
    assert 2 * fitted < (loo.elpd_loo if OLD_ARVIZ else loo.elpd) < fitted
    assert az.compare({"worse": worse, "better": whole}).index.tolist() == ["better", "worse"]


@few_draws
@pytest.mark.parametrize("kind", IDS)
def test_arviz_reads_any_kind_of_id(kind):
    fit = renamed(grid.fitted("GaussianMF", "Gibbs"), IDS[kind])
    tree = fit.to_arviz(fit.data.take([25, 70]), log_likelihood=True, factors=True)
    user = fit.data.users[fit.data.user_index[25]]
    raw = kind in ("negative", "19 digits", "fraction", "text")
    assert tree.constant_data["cell_user"].values[0] == (user if raw else str(user))
    assert len(az.summary(tree, var_names=["prediction", "item_bias"])) == 22
    assert az.loo(tree, pointwise=True).pareto_k.shape == (len(fit.data),)


@pytest.mark.parametrize(
    "kind", [pytest.param(k, marks=() if k == "tuple" else pytest.mark.slow) for k in IDS]
)
def test_trace_and_predictive_plots_draw(kind):
    fit = renamed(grid.fitted("GaussianMF", "Gibbs"), IDS[kind])
    tree = fit.to_arviz(fit.data.take([25, 70]), posterior_predictive=True)
    az.plot_trace(tree, var_names=["prediction", "noise_scale"])
    assert plt.gcf().axes[0].lines
    az.plot_ppc(tree, num_pp_samples=5) if OLD_ARVIZ else az.plot_ppc_dist(tree, num_samples=5)
    assert len(plt.gcf().axes[0].lines) > 5


@pytest.mark.slow
def test_nuts_gives_an_energy_plot():
    fit = grid.fitted("GaussianMF", "NUTS")
    tree = fit.to_arviz()
    np.testing.assert_array_equal(tree.sample_stats["diverging"], fit.stats["diverging"])
    az.plot_energy(tree)
    assert any(axes.lines for axes in plt.gcf().axes)


def test_a_hierarchical_fit_gives_predictions_and_mean_noise():
    fit = grid.fitted("HierarchicalMF", "Gibbs")
    posterior = fit.to_arviz().posterior
    assert set(posterior.data_vars) == {
        "noise_scale",
        "noise_sd",
        "prediction",
        "noise_shape_of_users",
    }
    p, (user, item) = fit.params, fit.monitored[:2]
    weights = p["user_noise_weight"][..., user] * p["item_noise_weight"][..., item]
    noise = (p["noise_scale"][..., None] ** -2 * weights) ** -0.5
    np.testing.assert_allclose(posterior["noise_sd"], noise.mean(-1), rtol=1e-5)


class Own(pr.Model):
    def prior(self, data):
        for side, rows in (("user", data.n_users), ("item", data.n_items)):
            numpyro.sample(f"{side}_b", dist.Normal().expand([rows]))
            numpyro.sample(f"{side}_v", dist.Normal().expand([rows, 2]))

    def cell(self, params, user, item):
        product = (params["user_v"][user] * params["item_v"][item]).sum(-1)
        return dist.Normal(params["user_b"][user] + params["item_b"][item] + product, 1.0)


class Declared(Own):
    def identified(self, names):
        return ["item_b"]


def test_an_own_models_row_sites_of_one_number_are_exported_unless_it_says_otherwise(post):
    names = {"_b": "_bias", "_v": "_factors"}
    params = {s + n: post.params[s + old] for s in ("user", "item") for n, old in names.items()}
    for model, rows in ((Own(), {"user_b", "item_b"}), (Declared(), {"item_b"})):
        posterior = dataclasses.replace(post, model=model, params=params).to_arviz().posterior
        assert set(posterior.data_vars) - {"prediction", "noise_sd"} == rows
        assert posterior["item_b"].dims == ("chain", "draw", "item")
        np.testing.assert_array_equal(posterior["item_b"], params["item_b"])


def test_constants_are_left_out():
    fit = grid.fitted("OrdinalMF", "SVI")
    assert {"levels", "prior_scale"} <= fit.params.keys()
    names = set(fit.to_arviz().posterior.data_vars)
    assert {"cutpoints", "bias_scale"} <= names
    assert not names & {"levels", "prior_scale"}


def test_what_a_fit_cannot_give_is_refused_with_the_reason():
    with pytest.raises(ValueError, match="needs a posterior, and ALS gives a point estimate"):
        grid.fitted("GaussianMF", "ALS").to_arviz()
    implicit = grid.fitted("ImplicitMF", "Gibbs")
    assert list(implicit.to_arviz().posterior.data_vars) == ["prediction"]
    for option, what in (("log_likelihood", "LOO"), ("posterior_predictive", "simulation")):
        with pytest.raises(ValueError, match=f"{what}.*ImplicitMF only has scores"):
            implicit.to_arviz(**{option: True})
