"""`Multiplicative` and `HALS`."""

import dataclasses

import jax
import numpy as np
import pytest
from sklearn.decomposition import non_negative_factorization

import probrec as pr
from probrec.core import Cells, numpyro_model
from tests import grid

DATA = grid.data()
WEIGHTED = grid.data(weight=np.random.default_rng(0).choice([0, 0.5, 3], len(DATA)))
DENSE = DATA.to_sparse().toarray().astype(float)
KL = pr.PoissonNMF(2, flat=True)
FROBENIUS = pr.GaussianNMF(2, masked=False, penalty="none", noise_scale=1)
MASKED = pr.GaussianNMF(2, noise_scale=0.7, prior_scale=0.5)

_random = np.random.default_rng(1)
USERS, ITEMS = _random.uniform(0.2, 2, (30, 2)), _random.uniform(0.2, 2, (20, 2))


def from_start(model, solver, data=DATA):
    params = {"user_factors": USERS, "item_factors": ITEMS}
    start = dataclasses.replace(grid.fitted("PoissonNMF", "Multiplicative"), params=params)
    return grid.quick_fit(model, data, solver, start=start)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("model", "solver", "options"),
    [
        (KL, pr.Multiplicative(25, 0), {"solver": "mu", "beta_loss": "kullback-leibler"}),
        (FROBENIUS, pr.Multiplicative(25, 0), {"solver": "mu"}),
        (FROBENIUS, pr.HALS(25, 0, sweeps=1), {"solver": "cd"}),
        (
            pr.GaussianNMF(2, False, noise_scale=1, prior_scale=0.5, prior_center=-1),
            pr.Multiplicative(25, 0),
            {"solver": "mu", "alpha_W": 8 / 20, "alpha_H": 8 / 30, "l1_ratio": 0.5},
        ),
    ],
    ids=["KL", "Frobenius", "HALS", "elastic net"],
)
def test_the_steps_are_scikit_learns(model, solver, options):
    users, items, _ = non_negative_factorization(
        DENSE, USERS.copy(), ITEMS.T.copy(), 2, init="custom", max_iter=25, tol=0, **options
    )
    fit = from_start(model, solver)
    np.testing.assert_allclose(fit.params["user_factors"], users, atol=1e-3)
    np.testing.assert_allclose(fit.params["item_factors"], items.T, atol=1e-3)


def test_a_masked_step_and_a_step_under_the_gamma_prior():
    one = pr.Multiplicative(1)
    fit = from_start(MASKED.replace(prior_center=0), one)
    below = (DENSE > 0) * (USERS @ ITEMS.T) @ ITEMS + (0.7 / 0.5) ** 2 * USERS
    np.testing.assert_allclose(fit.params["user_factors"], USERS * (DENSE @ ITEMS) / below, 1e-5)
    fit = from_start(pr.PoissonNMF(2, shape=3, rate=2), one)
    above = USERS * (DENSE / (USERS @ ITEMS.T) @ ITEMS) + 3 - 1
    np.testing.assert_allclose(fit.params["user_factors"], above / (ITEMS.sum(0) + 2), 1e-5)


def case(model, solver, data, quick=False):
    name = f"{model!r}-{solver.__name__}-{'plain' if data is DATA else 'weights'}"
    return pytest.param(model, solver, data, id=name, marks=() if quick else pytest.mark.slow)


@pytest.mark.parametrize(
    ("model", "solver", "data"),
    [
        case(KL, pr.Multiplicative, DATA, quick=True),
        case(MASKED, pr.HALS, DATA, quick=True),
        case(pr.PoissonNMF(2, shape=1.3), pr.Multiplicative, WEIGHTED, quick=True),
        case(MASKED.replace(weighted=True), pr.Multiplicative, WEIGHTED),
        case(MASKED.replace(penalty="l1"), pr.HALS, WEIGHTED),
        case(MASKED.replace(masked=False), pr.Multiplicative, WEIGHTED),
        case(MASKED.replace(masked=False, count_scale=2), pr.HALS, WEIGHTED),
    ],
)
def test_the_objective_is_the_storys_falls_and_ends_where_the_gradient_vanishes(
    model, solver, data
):
    fit = grid.quick_fit(model, data, solver(1500, 0))
    objective = fit.history["objective"].to_numpy()
    assert np.diff(objective).max() < 1e-6 * np.abs(objective).max()
    assert objective[-1] == pytest.approx(-fit.log_joint(), rel=1e-5)
    gradient = jax.grad(numpyro_model.log_joint, 2)(
        fit.model, fit.context, fit.params, Cells.of(data)
    )
    for name in ("user_factors", "item_factors"):
        assert np.abs(gradient[name][fit.params[name] > 0.02]).max() < 0.02
        assert gradient[name].max() < 0.05  # so a zero is pressed against its bound


@pytest.mark.parametrize("model", [KL, FROBENIUS], ids=["KL", "Frobenius"])
def test_an_exact_factorization_is_a_fixed_point(model):
    exact = pr.Interactions.from_matrix(USERS @ ITEMS.T)
    fit = from_start(model, pr.Multiplicative(10, 0), exact)
    np.testing.assert_allclose(fit.params["user_factors"], USERS, rtol=1e-4)
    np.testing.assert_allclose(fit.params["item_factors"], ITEMS, rtol=1e-4)


def test_hals_is_quicker_than_multiplying_and_neither_beats_the_svd():
    def error(solver):
        params = from_start(FROBENIUS, solver).params
        return np.sum((DENSE - params["user_factors"] @ params["item_factors"].T) ** 2)

    best = np.sum(np.linalg.svd(DENSE, compute_uv=False)[2:] ** 2)
    assert best * (1 - 1e-6) < error(pr.HALS(25, 0, sweeps=1)) < error(pr.Multiplicative(25, 0))


def test_a_run_stops_once_settled_and_a_warm_start_goes_on_from_there():
    fit = grid.quick_fit(KL, DATA)
    longer = grid.quick_fit(KL, DATA, pr.Multiplicative(500, 0), start=fit).history["objective"]
    first, last = fit.history["objective"].iloc[[0, -1]]
    assert len(fit.history) < 500 == len(longer)
    assert 0 <= last - longer.iloc[0] <= last - longer.iloc[-1] < 0.02 * (first - last)


def test_validation_returns_the_best_step():
    held_out = pr.Interactions.from_frame(grid.UNLISTED)
    fit = grid.quick_fit(
        MASKED.replace(prior_scale=50), DATA, pr.HALS(tolerance=0), validation=held_out
    )
    assert len(fit.history) < 200
    error = pr.evaluate(fit, held_out, k=None)["rmse"]
    assert error == pytest.approx(fit.history["validation"].min(), rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("model", [pr.PoissonNMF(2, shape=1.3), MASKED], ids=repr)
def test_map_and_fold_in_agree_with_the_fixed_point(model):
    fit = grid.quick_fit(model, DATA, pr.Multiplicative(2000, 0))
    by_gradient = grid.quick_fit(model, DATA, pr.MAP(), start=fit)
    assert by_gradient.log_joint() == pytest.approx(fit.log_joint(), abs=0.1)
    own = pr.Interactions.from_frame(grid.FRAME.query("user == 3").assign(user=99))
    users = fit.fold_in(own).params["user_factors"]
    np.testing.assert_allclose(users[-1], users[3], atol=0.01)
