import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
import pytest

import probrec as pr
from tests import grid

MARKS = {"PoissonNMF": (), "HierarchicalMF": (pytest.mark.slow, pytest.mark.long)}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=MARKS.get(name, pytest.mark.slow))
        for name, model in grid.MODELS.items()
        if isinstance(model(), pr.Model)
    ],
)
def test_built_in_models_pass(name):
    assert "density" in pr.check_model(grid.MODELS[name](), grid.data())


class Own(pr.Model):
    def prior(self, data):
        numpyro.sample("user_taste", dist.Normal().expand([data.n_users, 2]))
        numpyro.sample("item_taste", dist.Normal().expand([data.n_items, 2]))

    def cell(self, params, user, item):
        return dist.Normal(pr.dot(params["user_taste"][user], params["item_taste"][item]))


class Misnamed(Own):
    def prior(self, data):
        super().prior(data)
        numpyro.sample("quality", dist.Normal().expand([data.n_items]))


class Unbroadcast(Own):
    def cell(self, params, user, item):
        return dist.Normal((params["user_taste"][user] * params["item_taste"][item]).sum(1))


class Impossible(Own):
    def cell(self, params, user, item):
        return dist.Normal(super().cell(params, user, item).loc, jnp.zeros(()), validate_args=False)


class Drifted(pr.GaussianMF):
    def conditional(self, params, data, side):
        right = super().conditional(params, data, side)
        return right.replace(prior_precision=2 * right.prior_precision)


class Shifted(pr.GaussianMF):
    def update_rest(self, params, data, side, residuals, key):
        right = super().update_rest(params, data, side, residuals, key)
        return right | {"global_mean": right["global_mean"] + 100}


class Timid(pr.GaussianMF):
    """Right about every mode, but its noise is drawn too small."""

    def update_rest(self, params, data, side, residuals, key):
        right = super().update_rest(params, data, side, residuals, key)
        return right if key is None else right | {"noise_scale": 0.9 * right["noise_scale"]}


class Overpenalised(pr.GaussianNMF):
    def row_loss(self, params, data, side):
        right = super().row_loss(params, data, side)
        return right.replace(ridge=2 * right.ridge)


@pytest.mark.parametrize(
    ("model", "fault"),
    [
        (Misnamed(), "'quality' grows with the data"),
        (Unbroadcast(), "check of broadcasting"),
        (Impossible(), "not finite"),
        pytest.param(Drifted(rank=2), "gradient is 0", marks=pytest.mark.slow),
        pytest.param(Shifted(rank=2), "update_rest lowers the log joint", marks=pytest.mark.slow),
        pytest.param(Timid(rank=2), "moves the distribution of", marks=pytest.mark.slow),
        (Overpenalised(rank=2, prior_scale=0.5), "row_loss does not have the gradient"),
        (pr.GlobalMean(), "no density"),
    ],
)
def test_faults_are_named(model, fault):
    with pytest.raises(ValueError, match=fault):
        pr.check_model(model, grid.data())
