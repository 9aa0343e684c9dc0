"""The step in users' units, against the model's own prior and a dense density of latent values."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import probrec as pr
from probrec.core import Cells, Context, numpyro_model
from probrec.models import user_units
from probrec.ops import metropolis

PRIORS = [pr.priors.Hierarchical(2), pr.priors.Normal(weighted=True)]


@pytest.mark.slow
@pytest.mark.parametrize("prior", PRIORS, ids=["hierarchical", "normal"])
def test_its_density_is_the_models_and_every_latent_value_keeps_its_level(prior, monkeypatch):
    data, random = pr.simulate_ratings(7, 6, density=0.8), np.random.default_rng(0)
    likelihood = pr.likelihoods.Ordinal(per_user=True, uneven=True)
    model = pr.MF(2, likelihood, prior, []).adapt(data)
    user, item = data.user_index, data.item_index
    terms, error = random.normal(size=(2, len(data)))
    t = random.normal(0, 0.3, data.n_users)

    def step_by_t(log_density, *_):
        gains.append(log_density(t) - log_density(0 * t))
        return jnp.asarray(t)

    monkeypatch.setattr(metropolis, "slice_step", step_by_t)
    gains = []
    with jax.enable_x64():
        context = Context.of(data, model.extras(data))
        old = numpyro_model.complete(model, context, {}, jax.random.key(0))
        affinity, precision = model.affinity(old, user, item), likelihood.noise(old).at(user, item)
        given = model.factor_prior, old, model.part_context(context), Cells.of(data)
        new, *moved = user_units.step(*given, (affinity, terms, error, precision), None)
        new.pop("user_cutpoints")
        new = numpyro_model.complete(model, context, new, None)
        np.testing.assert_allclose(moved[0], model.affinity(new, user, item))
        np.testing.assert_allclose(moved[2], likelihood.noise(new).at(user, item))

        def summary(params, affinity, error, precision):
            """The log density, and each latent value's standardised distances from its cuts."""
            of_latents = stats.norm.logpdf(error, scale=precision**-0.5).sum()
            distances = params["user_cutpoints"][user] - (affinity + terms + error)[:, None]
            log_prior = float(numpyro_model.log_prior(model, context, params))
            return log_prior + of_latents, distances * precision[:, None] ** 0.5

        before, after = summary(old, affinity, error, precision), summary(new, *moved)
        np.testing.assert_allclose(after[1], before[1])
        # A row's three values and the latent ones are multiplied by c, and the weight by c^-2.
        log_jacobian = t @ (3 + data.user_counts - 2)
        assert gains[0].sum() == pytest.approx(after[0] - before[0] + log_jacobian)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::probrec.ConvergenceWarning")
def test_fewer_items_than_factors_and_a_wide_prior_give_finite_draws():
    data = pr.Interactions.from_matrix(np.random.default_rng(0).integers(1, 6, (3, 10)))
    likelihood = pr.likelihoods.Ordinal(per_user=True, uneven=True)
    model = pr.MF(16, likelihood, pr.priors.Normal(100.0, 100.0))
    fit = pr.fit(model, data, pr.Gibbs(2, 20, 20), progress=False)
    assert np.isfinite(fit.draws["user_factors"]).all()


@pytest.mark.parametrize("method", ["prior_of", "noise"])
def test_a_likelihood_with_other_noise_does_not_take_the_step(method):
    own = type("Own", (pr.likelihoods.Ordinal,), {method: lambda *_: None})
    assert pr.likelihoods.Ordinal.has_own_steps
    assert not own.has_own_steps
