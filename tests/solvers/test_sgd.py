import dataclasses

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax.tree_util import Partial

import probrec as pr
from probrec.solvers.gradient import sgd
from tests import grid

DATA = grid.data()
MODEL = pr.GaussianMF(2, noise_scale=0.5, prior_scale=0.5, bias_scale=0.7)


def test_the_worked_step():
    """Rate 0.05, lambda 0.02, a rating of 5 and a baseline of 3.5, so an error of 0.6."""
    data = pr.Interactions.from_frame(grid.cells([0], [0]).assign(value=5), scale=(1, 5))
    model = pr.GaussianMF(2, 1, 0.02**-0.5, 0.02**-0.5, weighted=True)
    solver = pr.SGD(epochs=1, learning_rate=0.05)
    fit = grid.quick_fit(model, data, solver)
    given = {"user_factors": [[0.8, 0.2]], "item_factors": [[1, 0.5]], "global_mean": 3.5}
    given |= {"user_bias": [0.0], "item_bias": [0.0]}
    start = dataclasses.replace(fit, params=fit.params | {n: np.array(a) for n, a in given.items()})
    assert start.predict(data)["mean"].item() == pytest.approx(4.4)
    params = grid.quick_fit(model, data, solver, start=start).params
    np.testing.assert_allclose(params["user_factors"], [[0.8292, 0.2148]], 1e-6)
    np.testing.assert_allclose(params["item_factors"], [[1.023, 0.5055]], 1e-6)
    np.testing.assert_allclose(params["user_bias"], [0.03], 1e-5)


def test_two_threads_reach_the_same_optimum(monkeypatch):
    monkeypatch.setattr(sgd, "_MANY_ENTRIES", 1)
    test_it_minimises_the_models_own_objective(MODEL, DATA)


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (MODEL, DATA),
        (MODEL.replace(weighted=True, prior_scale=2, bias_scale=2), DATA),
        pytest.param(MODEL.replace(biases=False), DATA, marks=pytest.mark.slow),
        pytest.param(MODEL.replace(rank=0), DATA, marks=pytest.mark.slow),
        pytest.param(MODEL, grid.data(weight=np.arange(len(DATA)) % 5), marks=pytest.mark.slow),
    ],
    ids=["plain", "weighted-lambda", "no biases", "biases alone", "weights"],
)
def test_it_minimises_the_models_own_objective(model, data):
    fit = grid.quick_fit(model, data, pr.SGD(epochs=600))
    assert fit.history["objective"].iloc[-1] == pytest.approx(-fit.log_joint(), rel=2e-4)
    polished = grid.quick_fit(model, data, pr.ALS(sweeps=100, tolerance=0), start=fit)
    assert fit.log_joint() == pytest.approx(polished.log_joint(), abs=0.5)


def test_a_huge_penalty_returns_the_biases():
    fit = grid.quick_fit(MODEL.replace(prior_scale=1e-3), DATA, pr.SGD())
    assert np.abs(fit.params["user_factors"]).max() < 1e-4
    assert np.abs(fit.params["user_bias"]).max() > 0.5


def test_the_default_rate_bears_a_huge_value():
    data = grid.data(value=grid.FRAME["value"].where(grid.FRAME.index != 7, 350_000))
    objective = grid.quick_fit(MODEL.replace(prior_scale=50), data, pr.SGD()).history["objective"]
    assert objective.iloc[-1] < 0.8 * objective.iloc[0]


def test_an_item_that_fills_half_of_each_batch_does_not_diverge():
    random = np.random.default_rng(0)
    data = pr.Interactions.from_matrix(random.normal([2, 4], 0.5, (2000, 2)))
    fit = grid.quick_fit(MODEL, data, pr.SGD(epochs=10, batch_size=1024))
    np.testing.assert_allclose(fit.predict(grid.cells(-1, [0, 1]))["mean"], [2, 4], atol=0.1)


def test_validation_returns_the_best_epoch():
    held_out = pr.Interactions.from_frame(grid.UNLISTED)
    fit = grid.quick_fit(MODEL.replace(prior_scale=50), DATA, pr.SGD(600), validation=held_out)
    assert len(fit.history) < 600
    error = pr.evaluate(fit, held_out, k=None)["rmse"]
    assert error == pytest.approx(fit.history["validation"].min(), rel=1e-5)


@pytest.mark.parametrize(
    "model", [pr.ImplicitMF(), pr.HierarchicalMF(), pr.GaussianNMF()], ids=repr
)
def test_other_models_are_refused(model):
    with pytest.raises(ValueError, match="SGD cannot fit"):
        pr.fit(model, DATA, pr.SGD())


class OwnTarget(pr.GaussianMF):
    def conditional(self, params, data, side):
        terms = Partial(
            lambda precision, r: (precision, jnp.minimum(r, 4)), params["noise_scale"] ** -2
        )
        return super().conditional(params, data, side).replace(terms=terms)


class OwnCell(pr.GaussianMF):
    def cell(self, params, user, item):
        return dist.Laplace(self.affinity(params, user, item), params["noise_scale"])


class OwnPrior(pr.GaussianMF):
    def prior(self, data):
        with numpyro.handlers.scale(scale=2.0):
            super().prior(data)


class OwnSite(pr.GaussianMF):
    def prior(self, data):
        super().prior(data)
        numpyro.sample("item_noise", dist.HalfNormal().expand([data.n_items]).to_event())


@pytest.mark.parametrize("kind", [OwnTarget, OwnSite, OwnCell, OwnPrior])
def test_a_subclass_that_is_another_model_is_refused(kind):
    remedy = "MAP" if kind is OwnCell else "ALS"  # A new cell has no conditional of its own.
    with pytest.raises(ValueError, match=f"SGD cannot fit {kind.__name__}.*Use {remedy}"):
        grid.quick_fit(kind(**MODEL.fields()), DATA, pr.SGD())


@pytest.mark.slow
def test_a_subclass_that_restates_the_declaration_is_fitted():
    class Restated(pr.GaussianMF):
        has_ridge_loss = True

        def cell(self, params, user, item):
            return dist.Normal(self.affinity(params, user, item), self.noise_scale)

        def conditional(self, params, data, side):
            return super().conditional(params, data, side)

    fits = [grid.quick_fit(k(**MODEL.fields()), DATA, pr.SGD()) for k in (Restated, pr.GaussianMF)]
    np.testing.assert_equal(fits[0].params, fits[1].params)


@pytest.mark.parametrize(("unit", "origin"), [(1e-3, 0), (1e4, 0), (1, 1e5)])
def test_the_default_rate_suits_any_unit_and_origin(unit, origin):
    model = pr.GaussianMF(2, 0.5 * unit, 0.5 * unit**0.5, 0.7 * unit)
    data = grid.data(value=origin + unit * grid.FRAME["value"])
    errors = grid.quick_fit(model, data, pr.SGD()).predict(data)["mean"] - data.value
    assert errors.std() < 0.5 * unit
