import jax
import jax.numpy as jnp
import numpy as np
import numpyro.diagnostics
import numpyro.distributions as dist
import pandas as pd
import pytest

import probrec as pr
from probrec.models.likelihoods.levels import OrderedLevels

LEVELS = jnp.array([0.5, 1.0, 2.0, 4.5])
CUTS = jnp.array([-1.0, 0.2, 2.0])
AFFINITY = jnp.array([-3.0, 0.0, 0.7, 4.0])


def test_the_distribution_is_numpyros_ordered_logistic_on_other_levels():
    ours = OrderedLevels(AFFINITY, CUTS, LEVELS)
    probs = np.asarray(dist.OrderedLogistic(AFFINITY, CUTS).probs)
    np.testing.assert_allclose(ours.probs, probs, atol=1e-6)
    np.testing.assert_allclose(ours.log_prob(LEVELS[:, None]), np.log(probs).T, atol=1e-4)
    np.testing.assert_allclose(ours.mean, probs @ LEVELS, rtol=1e-5)
    np.testing.assert_allclose(ours.variance, probs @ LEVELS**2 - (probs @ LEVELS) ** 2, atol=1e-4)
    drawn = ours.sample(jax.random.key(0), (20_000,))
    np.testing.assert_allclose((drawn[..., None] == LEVELS).mean(0), probs, atol=0.012)
    for value, read_as in ((0.0, [0]), (1.4, [1]), (1.5, [1, 2]), (9.0, [3])):
        np.testing.assert_allclose(
            np.exp(ours.log_prob(value)), probs[:, read_as].sum(1), atol=1e-6
        )


def test_far_tails_keep_a_density_and_a_gradient():
    def log_prob(affinity):
        return OrderedLevels(affinity, CUTS, LEVELS).log_prob(1.0)

    value, gradient = jax.value_and_grad(log_prob)(200.0)
    assert value == pytest.approx(-200 + np.log(np.exp(0.2) - np.exp(-1)), abs=1e-3)
    assert gradient == pytest.approx(-1)


def test_levels_come_from_the_data_or_are_given():
    data = pr.Interactions.from_matrix(np.array([[0.5, 3.0], [4.5, np.nan]]))
    assert pr.OrdinalMF().adapt(data).levels == (0.5, 3.0, 4.5)
    assert pr.OrdinalMF(levels=[5, 4.5, 3, 0.5]).adapt(data).levels == (0.5, 3.0, 4.5, 5.0)
    with pytest.raises(ValueError, match=r"0\.5 is not in levels="):
        pr.OrdinalMF(levels=[3, 4.5]).adapt(data)
    with pytest.raises(ValueError, match="levels= is empty"):
        pr.OrdinalMF(levels=[]).adapt(data)
    with pytest.raises(ValueError, match="GaussianMF"):
        pr.OrdinalMF().adapt(pr.simulate_ratings(30, 20, levels=None))


@pytest.mark.slow
def test_the_default_fit_recovers_the_probabilities_of_its_own_story():
    random = np.random.default_rng(0)
    affinity = random.normal(size=(300, 2)) @ random.normal(size=(2, 100))
    affinity += random.normal(0, 0.6, (300, 1)) + random.normal(0, 0.6, 100)
    truth = OrderedLevels(jnp.asarray(affinity), CUTS, LEVELS)
    full = pr.Interactions.from_matrix(np.asarray(truth.sample(jax.random.key(0))))
    train, test = pr.split(full, test=0.5)
    fit = pr.fit(pr.OrdinalMF(), train, progress=False)
    table = fit.probabilities(test)
    pd.testing.assert_index_equal(table.columns, pd.Index([0.5, 1, 2, 4.5], name="level"))
    expected = np.asarray(truth.probs)[test.user_index, test.item_index]
    assert np.abs(table.to_numpy() - expected).mean() < 0.075
    np.testing.assert_allclose(np.diff(fit.draws["cutpoints"].mean(0)), np.diff(CUTS), rtol=0.1)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::probrec.ConvergenceWarning")
def test_the_gap_scale_mixes_when_thousands_of_users_share_their_cut_points():
    data = pr.simulate_ratings(6000, 40, rank=1, density=0.25, noise=0.7)
    model = pr.MF(1, pr.likelihoods.Ordinal(per_user=True), pr.priors.Normal(), [])
    scale = pr.fit(model, data, pr.Gibbs(2, 50, 200), progress=False).params["gap_scale"]
    assert scale.mean() < 0.05
    assert numpyro.diagnostics.effective_sample_size(scale) > 100


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::probrec.ConvergenceWarning")
def test_no_chain_overshoots_a_gap_scale_that_is_far_above_its_start():
    """Half of the users give only whole stars, so the scale is about 0.75."""
    frame = pr.simulate_ratings(200, 100, density=0.5, levels=np.arange(1, 11) / 2).to_frame()
    frame["value"] = frame["value"].where(frame["user"] % 2 == 0, np.ceil(frame["value"]))
    model = pr.MF(1, pr.likelihoods.Ordinal(per_user=True, uneven=True), pr.priors.Normal(), [])
    scale = pr.fit(model, frame, pr.Gibbs(16, 0, 12), progress=False).params["gap_scale"]
    assert scale.max() < 2
    assert scale[:, -1].min() > 0.6
