"""The normal and logistic noise behind levels, and the Metropolis steps."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from probrec.ops import logistic, metropolis, standard_normal

INTERVALS = [(-1e4, -2), (-0.5, 0.7), (1, 1.01), (3, 1e4), (7, 8), (-14, -13), (30, 1e4)]
FAMILIES = pytest.mark.parametrize(
    ("ours", "theirs"),
    [(standard_normal, stats.norm), (logistic, stats.logistic)],
    ids=["probit", "logit"],
)


def log_mass(family, low, high):
    low, high = (-high, -low) if low + high > 0 else (low, high)
    return special.logsumexp([family.logcdf(high), family.logcdf(low)], b=[1, -1])


@FAMILIES
@pytest.mark.parametrize(("low", "high"), INTERVALS)
def test_an_interval_has_scipys_mass_and_slope_however_far_out(ours, theirs, low, high):
    value, slope = jax.value_and_grad(lambda x: ours.log_mass(low + x, high + x))(0.0)
    expected = log_mass(theirs, low, high)
    assert value == pytest.approx(expected, rel=1e-3)
    densities = np.exp(theirs.logpdf([low, high]) - expected)
    assert slope == pytest.approx(densities[1] - densities[0], rel=2e-2, abs=1e-3)


@FAMILIES
@pytest.mark.parametrize(("low", "high"), INTERVALS)
def test_truncated_values_have_the_right_quantiles(ours, theirs, low, high):
    uniform = np.linspace(0.05, 0.95, 10)
    drawn = np.sort(np.asarray(ours.truncated(low, high, jnp.asarray(uniform)), float))
    shares = [np.exp(log_mass(theirs, low, z) - log_mass(theirs, low, high)) for z in drawn]
    np.testing.assert_allclose(shares, uniform, atol=0.01)


@pytest.mark.parametrize("z", [0.3, 2.0, 9.0])
def test_the_mixtures_mean_precision_is_the_logistics_score_over_z(z):
    uniform = (jnp.arange(20_000) + 0.5) / 20_000
    precision = logistic.precision(jnp.full_like(uniform, z), uniform)
    assert precision.mean() == pytest.approx(np.tanh(z / 2) / z, rel=1e-3)


def log_gamma(x):
    return 3 * x - jnp.exp(x)


def langevin(values, noise):
    def density(x):
        return log_gamma(x[:, 0]), 1 + jnp.exp(x)

    return metropolis.langevin(density, values[:, None], noise, lambda addends: addends)[0][:, 0]


@pytest.mark.parametrize(
    "step", [langevin, jax.vmap(lambda x, noise: metropolis.slice_step(log_gamma, x, 3.0, noise))]
)
def test_steps_reach_the_density_from_far_off(step):
    noise = np.random.default_rng(0).standard_normal((150, 5000, 3), np.float32)
    values, _ = jax.lax.scan(lambda x, noise: (step(x, noise), None), jnp.full(5000, -4.0), noise)
    assert stats.kstest(values, stats.loggamma(3).cdf).pvalue > 0.01


def test_without_noise_langevin_climbs_to_the_mode():
    values = jax.lax.fori_loop(0, 60, lambda _, x: langevin(x, None), jnp.array([-4.0, 4.0]))
    np.testing.assert_allclose(values, np.log(3), atol=2e-3)
