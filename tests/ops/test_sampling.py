import arviz as az
import jax
import numpy as np
import pytest
from scipy import signal, stats

from probrec.ops import mixing, sampling
from probrec.ops.line_search import line_search


def test_variates_follow_scipy():
    shapes = [1.0, 2.5, 40.0, 3e5]
    draw = jax.jit(
        lambda key: sampling.variates(key, [(9000,)], [np.full(9000, a) for a in shapes])
    )
    (normal,), gammas = draw(sampling.random_key(2**100))
    assert stats.kstest(normal, "norm").pvalue > 0.001
    for shape, values in zip(shapes, gammas, strict=True):
        assert stats.kstest(values, stats.gamma(shape).cdf).pvalue > 0.001


def test_wishart_roots_follow_scipy():
    random, inverse_scale = np.random.default_rng(0), np.eye(3) + 0.5
    root, shapes = jax.jit(sampling.wishart_root), np.asarray(sampling.wishart_shapes(6, 3))
    roots, inverses = np.stack(
        [
            root(inverse_scale, random.normal(size=(3, 3)), random.gamma(shapes))
            for _ in range(3000)
        ],
        axis=1,
    )
    np.testing.assert_allclose(roots @ inverses, np.tile(np.eye(3), (3000, 1, 1)), atol=1e-4)
    reference = stats.wishart(6, np.linalg.inv(inverse_scale)).rvs(3000, random)
    assert stats.ks_2samp(roots @ roots.mT, reference).pvalue.min() > 0.001


def test_mixing_agrees_with_arviz():
    noise = np.random.default_rng(0).normal(size=(4, 500, 3))
    draws = signal.lfilter([1], [1, -0.6], noise, axis=1)
    draws[0, :, 1] += 1
    draws[0, :, 2] *= 3
    r_hats = [az.rhat(draws[..., n]) for n in range(3)]
    np.testing.assert_allclose(mixing.r_hat(draws), r_hats, rtol=1e-3)
    ess = az.ess(draws[..., 0], method="mean")
    assert mixing.effective_size(draws)[0] == pytest.approx(ess, rel=0.1)


@pytest.mark.parametrize("best", [0.02, 0.7, 1.0, 30.0])
def test_line_search_finds_a_minimum_near_or_far(best):
    assert line_search(lambda x: np.log(x / best) ** 2, 1.0, 2.0, calls=8) == pytest.approx(best)


def test_keys_and_random_values_are_those_of_jax():
    key = sampling.random_key(7)
    keys, uniform, normal = jax.jit(
        lambda k: (sampling.split(k, 3), sampling.uniform(k, (50, 3)), sampling.normal(k, (150,)))
    )(key)
    assert (keys == jax.random.split(key, 3)).all()
    np.testing.assert_allclose(uniform, jax.random.uniform(key, (50, 3)), atol=1e-6)
    np.testing.assert_allclose(normal, jax.random.normal(key, (150,)), atol=1e-4)


def test_paired_normals_are_independent_but_for_the_two_draws_of_a_pair():
    numbers, draws = np.arange(200), np.arange(2000)[:, None]
    values, others = (np.asarray(sampling.paired_normals(numbers, draws, n)) for n in (0, 2**30))
    np.testing.assert_array_equal(values[::2], -values[1::2])
    assert stats.kstest(values[::2, :20].ravel(), "norm").pvalue > 0.001
    for table in (np.hstack([values[::2], others[::2]]), values[::2].T):
        correlations = np.corrcoef(table.T)[np.triu_indices(table.shape[1], 1)]
        assert np.abs(correlations).max() < 6 / np.sqrt(len(table))
