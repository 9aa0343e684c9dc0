"""A model's log prior is NumPyro's, whatever handlers it is written with."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from numpyro.infer.util import log_density

import probrec as pr
from probrec.core import Context, numpyro_model
from tests import grid

CONTEXT = Context.of(grid.data())
HANDLERS = {
    "scale": lambda: handlers.scale(scale=7.0),
    "scales": lambda: handlers.scale(scale=np.arange(1.0, 21)),
    "mask": lambda: handlers.mask(mask=np.arange(20) % 2 == 0),
    "mask all": lambda: handlers.mask(mask=False),
    "given subsample": lambda: handlers.substitute(data={"terms": jnp.array([1, 4])}),
}


class Handled(pr.Model):
    handler: str = "scale"
    subsample: int | None = None

    def prior(self, data):
        with HANDLERS[self.handler]():
            with numpyro.plate("items", data.n_items):
                means = numpyro.sample("item_mean", dist.Normal(0.0, 1.0))
            with numpyro.plate("terms", 20, self.subsample) as terms:
                numpyro.factor("pull", -0.1 * terms * means.mean() ** 2)

    def cell(self, params, user, item):
        return dist.Normal(params["item_mean"][item] + 0.0 * user, 1.0)


PARAMS = {"item_mean": np.linspace(-1, 3, 20, dtype=np.float32)}
log_prior = jax.jit(numpyro_model.log_prior)


def numpyros(model):
    return jax.jit(lambda params: log_density(model.prior, (CONTEXT,), {}, params)[0])(PARAMS)


@pytest.mark.parametrize("handler", HANDLERS)
def test_the_log_prior_is_numpyros(handler):
    model = Handled(handler, 2 if handler == "given subsample" else None)
    np.testing.assert_allclose(log_prior(model, CONTEXT, PARAMS), numpyros(model), 1e-5)


def test_a_random_subsample_counts_as_the_whole_plate():
    found = log_prior(Handled(subsample=5), CONTEXT, PARAMS)
    np.testing.assert_allclose(found, numpyros(Handled()), 1e-5)


def test_the_callers_handlers_do_not_reach_the_model():
    with handlers.scale(scale=3.0), handlers.trace() as outer:
        found = numpyro_model.log_prior(Handled(), CONTEXT, PARAMS)
    assert not outer
    np.testing.assert_allclose(found, numpyros(Handled()), 1e-5)


@pytest.mark.slow
def test_the_mode_under_a_scaled_prior_is_the_ridge_solution():
    data = grid.data()
    precision = np.diag(data.item_counts + 7.0) + 7 * 2 * 0.1 * np.arange(20).sum() / 20**2
    expected = np.linalg.solve(precision, np.bincount(data.item_index, data.value))
    fit = grid.quick_fit(Handled(), data, pr.MAP())
    np.testing.assert_allclose(fit.params["item_mean"], expected, atol=0.01)
