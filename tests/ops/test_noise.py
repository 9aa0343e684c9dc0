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


def slice_stepped(log_density, values, width):
    noise = np.random.default_rng(1).standard_normal((metropolis.SLICE_DEVIATES, len(values)))
    return metropolis.slice_step(log_density, jnp.asarray(values), width, jnp.asarray(noise))


@pytest.mark.parametrize("width", [0.5, 8.0, 1e3])
def test_a_slice_step_keeps_a_density_of_two_unlike_modes(width):
    def log_density(x):
        return jnp.logaddexp(-(x**2) / 2, -(((x - 3) / 0.2) ** 2) / 2 - np.log(0.2))

    random = np.random.default_rng(0)
    normal = random.standard_normal(100_000)
    values = np.where(random.random(100_000) < 0.5, normal, 3 + 0.2 * normal)
    moved = slice_stepped(log_density, values, width)
    cdf = (stats.norm.cdf(moved) + stats.norm.cdf(moved, 3, 0.2)) / 2
    assert stats.kstest(cdf, "uniform").pvalue > 0.01
    assert np.mean(np.abs(moved - values) > 1e-5) > 0.8


def test_a_slice_step_is_overrelaxed():
    values = np.random.default_rng(0).standard_normal(100_000)
    moved = slice_stepped(lambda x: -(x**2) / 2, values, 100.0)
    assert np.corrcoef(values, moved)[0, 1] < -0.7
    assert np.corrcoef(values**2, moved**2)[0, 1] < 0.75


def test_long_arrays_of_intervals_give_what_short_ones_do():
    low, high = jnp.tile(jnp.array(INTERVALS), (200, 1)).T
    for function in (standard_normal.log_mass, lambda a, b: standard_normal.truncated(a, b, 0.3)):
        np.testing.assert_allclose(function(low, high)[:7], function(low[:7], high[:7]), rtol=1e-4)


def test_without_noise_langevin_climbs_to_the_mode():
    values = jax.lax.fori_loop(0, 60, lambda _, x: langevin(x, None), jnp.array([-4.0, 4.0]))
    np.testing.assert_allclose(values, np.log(3), atol=2e-3)
