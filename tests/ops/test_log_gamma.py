import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import gammaln, softmax

from probrec.models.likelihoods.noise import _without_weights
from probrec.ops import metropolis
from probrec.ops.log_gamma import log_gamma_ratio

SITE = "noise_shape_of_users"


@pytest.mark.parametrize("a", [1.01, 3.9, 4.1, 50.0, 2e3, 1e5])
def test_the_ratio_is_scipys_in_single_precision_however_large_the_shape(a):
    n, a = np.array([0, 0.5, 3, 20, 500]), float(np.float32(a))
    expected = gammaln(a + n) - gammaln(a) - n * np.log(a)
    found = log_gamma_ratio(np.float32(a), n.astype(np.float32))
    assert np.all(np.abs(found - expected) <= 1e-6 * (5 + n + np.abs(expected)))


def test_the_shape_of_many_alike_users_noise_has_its_exact_posterior():
    """With a plain difference of log gammas, rounding would hold the shape near its start."""
    counts = np.full(50_000, 10.0, np.float32)
    squares = np.random.default_rng(0).gamma(counts).astype(np.float32)

    def step(shape, deviates):
        new = _without_weights({SITE: shape}, None, counts, squares, False, deviates)
        return new[SITE], jnp.log(new[SITE] - 1)

    deviates = jax.random.normal(jax.random.key(0), (400, 2, metropolis.SLICE_DEVIATES))
    draws = jax.lax.scan(step, jnp.float32(2000), deviates)[1]
    grid = np.linspace(3, 10, 141)
    a, n = 1 + np.exp(grid), 10
    misfit = (a + n) * np.log1p(squares.astype(float) / a[:, None]).sum(1)
    likelihood = len(counts) * (gammaln(a + n) - gammaln(a) - n * np.log(a)) - misfit
    posterior = softmax(likelihood - (grid - np.log(4)) ** 2 / 2)
    mean = posterior @ grid
    assert draws.mean() == pytest.approx(mean, abs=0.05)
    assert draws.std() == pytest.approx(np.sqrt(posterior @ (grid - mean) ** 2), rel=0.2)
