import dataclasses

import jax
import numpy as np
import optax
import pytest

import probrec as pr
from probrec.core import Cells, numpyro_model

FIXED = pr.GaussianMF(rank=2, noise_scale=0.6, prior_scale=0.5, bias_scale=0.4)


def fit(model, data, solver=None):
    return pr.fit(model, data, solver, progress=False)


def regularized_loss(model, params, data):
    """The textbook loss, with lambda = sigma^2 / sigma_p^2."""
    p, q = params["user_factors"], params["item_factors"]
    b_u, b_i = params.get("user_bias", 0 * p[:, 0]), params.get("item_bias", 0 * q[:, 0])
    prediction = params["global_mean"] + b_u[:, None] + b_i + p @ q.T
    errors = data.value - prediction[data.user_index, data.item_index]
    loss = np.sum((1 if data.weight is None else data.weight) * errors**2)
    for factors, bias, counts in ((p, b_u, data.user_counts), (q, b_i, data.item_counts)):
        penalty = (factors**2).sum(1) / model.prior_scale**2 + bias**2 / model.bias_scale**2
        loss += model.noise_scale**2 * np.sum(penalty * (counts.clip(1) if model.weighted else 1))
    return loss / 2


def weighted(data):
    return dataclasses.replace(data, weight=np.random.default_rng(0).uniform(0.2, 3, len(data)))


@pytest.mark.parametrize(
    ("model", "prepare"),
    [(FIXED, lambda d: d), (FIXED.replace(weighted=True, biases=False), weighted)],
    ids=["plain", "weighted"],
)
def test_the_log_joint_is_the_regularized_loss(ratings, model, prepare):
    train, random = prepare(ratings[0]), np.random.default_rng(0)
    best = fit(model, train)
    moved = {n: a + random.normal(0, 0.3, a.shape) for n, a in best.params.items() if a.ndim}
    other = dataclasses.replace(best, params=best.params | moved)
    change = regularized_loss(model, other.params, train) - regularized_loss(
        model, best.params, train
    )
    assert model.noise_scale**2 * (best.log_joint() - other.log_joint()) == pytest.approx(
        change, 1e-4
    )
    assert best.history["objective"].iloc[-1] == pytest.approx(-best.log_joint(), rel=1e-5)
    assert (np.diff(best.history["objective"]) < 1e-3).all()


@pytest.mark.parametrize(
    "solver",
    [
        pr.ALS(100, 0, method="exact"),
        pr.MAP(),
        pr.MAP(optax.lbfgs(), steps=300),
        pytest.param(pr.MAP(batch_size=128, steps=400), marks=pytest.mark.slow),
    ],
    ids=["exact", "adam", "lbfgs", "batches"],
)
def test_als_and_optax_reach_the_same_optimum(ratings, solver):
    train, test = ratings
    ours, theirs = fit(FIXED, train, pr.ALS(100, 0)), fit(FIXED, train, solver)
    assert len(ours.history) == 100
    assert theirs.log_joint() == pytest.approx(ours.log_joint(), abs=0.1)
    np.testing.assert_allclose(theirs.predict(test)["mean"], ours.predict(test)["mean"], atol=0.03)


@pytest.mark.parametrize("sweeps", [1, 2, 5])
def test_the_gradient_vanishes_after_an_exact_step(ratings, sweeps):
    result = fit(FIXED, ratings[0], pr.ALS(sweeps, 0, method="exact"))
    gradient = jax.grad(numpyro_model.log_joint, 2)(
        FIXED, result.context, result.params, Cells.of(result.data)
    )
    assert max(np.abs(gradient[name]).max() for name in ("item_factors", "item_bias")) < 1e-3
    assert np.abs(gradient["user_factors"]).max() > 0.01


def test_a_sweep_over_prior_strength_compiles_once(ratings, caplog):
    train, test = ratings
    pr.evaluate(fit(FIXED, train), test)
    with jax.log_compiles():
        errors = [
            pr.evaluate(fit(FIXED.replace(prior_scale=scale), train), test)["rmse"]
            for scale in (0.01, 0.7, 30)
        ]
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(0)
        assert "Compiling" in caplog.text
    assert errors[1] < errors[0]


def test_a_huge_penalty_returns_the_biases(ratings):
    train, test = ratings
    crushed = fit(FIXED.replace(prior_scale=1e-4), train, pr.ALS(50, 0))
    biases = fit(pr.Biases(noise_scale=0.6, bias_scale=0.4), train, pr.ALS(50, 0))
    np.testing.assert_allclose(
        crushed.predict(test)["mean"], biases.predict(test)["mean"], atol=1e-3
    )


def test_the_worked_prediction():
    params = {"global_mean": 3.4, "user_bias": [-0.5], "item_bias": [0.4], "noise_scale": 1.0}
    params |= {"user_factors": [[0.9, 0.1]], "item_factors": [[0.8, 0.2]]}
    assert FIXED.score({n: np.array(a) for n, a in params.items()}, 0, 0) == pytest.approx(4.04)


def test_open_scales_are_chosen_reported_and_near_the_best(ratings):
    train, test = ratings
    chosen = fit(pr.GaussianMF(rank=2, bias_scale=0.4), train)
    assert chosen.model.bias_scale == 0.4
    assert len(chosen.trials) <= 12
    assert "validation" in repr(chosen)
    grid = [fit(FIXED.replace(prior_scale=scale), train) for scale in (0.1, 0.3, 0.6, 1, 3)]
    best = min(pr.evaluate(result, test, None)["rmse"] for result in grid)
    assert pr.evaluate(chosen, test, None)["rmse"] < 1.05 * best
    np.testing.assert_array_equal(fit(chosen.model, train).predict(test), chosen.predict(test))


def test_validation_stops_early_and_returns_the_best_sweep(ratings):
    train, test = ratings
    loose = FIXED.replace(prior_scale=100, bias_scale=100)
    result = pr.fit(loose, train, pr.ALS(200, 0), validation=test, progress=False)
    assert len(result.history) < 200
    assert pr.evaluate(result, test, None)["rmse"] == pytest.approx(
        result.history["validation"].min()
    )


def test_progress_is_shown_unless_turned_off(ratings, capsys):
    fit(FIXED, ratings[0])
    assert not capsys.readouterr().err
    pr.fit(FIXED, ratings[0])
    assert "ALS" in capsys.readouterr().err


@pytest.mark.parametrize(
    "settings",
    [{"rank": -1}, {"rank": 2.5}, {"prior_scale": 0}, {"noise_scale": np.nan}, {"biases": "no"}],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(ValueError, match=f"{next(iter(settings))} must be"):
        pr.GaussianMF(**settings)


def test_a_wrong_pairing_lists_the_solvers_that_work(ratings):
    with pytest.raises(ValueError, match=r"degenerate\. Use Gibbs or NUTS or SVI"):
        fit(pr.HierarchicalMF(), ratings[0], pr.ALS())
