"""Do the samplers draw from the posterior that the story states?"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import probrec as pr
from probrec.models.base import SIDES, Context, story
from probrec.ops import mixing, regression
from probrec.solvers import convergence
from probrec.solvers.base import Problem
from probrec.solvers.blocks import sweeps
from probrec.solvers.layouts import layouts


def breakable(kind):
    class Breakable(kind):
        fault: float = 1.0

        def conditional(self, params, data, side):
            right = super().conditional(params, data, side)
            return right.replace(prior_precision=self.fault * right.prior_precision)

    return Breakable


def geweke(model, replicates=1500, rounds=12):
    """A function from a model to the least p-value of Geweke's joint-distribution test.

    Drawing values given parameters and then sweeping must leave the prior as it is.
    """
    numbers = np.where(np.random.default_rng(0).random((6, 5)) < 0.7, 0.0, np.nan)
    numbers[-1] = numbers[:, -1] = np.nan  # a user and an item with no entries
    numbers[numbers == 0] = np.arange(np.sum(numbers == 0))
    data = pr.Interactions.from_matrix(numbers)  # Each entry's value is its position.
    context = Context.of(data, model.extras(data)).replace(
        center=jnp.zeros(()), spread=jnp.ones(())
    )
    placed = layouts(Problem(model, data, context), 16)[1]
    context, cells = jax.device_put(context), (data.user_index, data.item_index)

    def one_round(model, params, key):
        keys = jax.random.split(key, 5)
        values = model.cell(params, *cells).sample(keys[4])
        for side, (first, second) in zip(SIDES, (keys[:2], keys[2:4]), strict=True):
            shard = [g._replace(value=values[g.value.astype(int)]) for g in placed[side].shards[0]]
            problem = sweeps.prepare(
                model, context, params, first, side, True, pr.Gibbs().overrelaxation
            )
            pieces = [regression.solve_shard(problem, shard)]
            rows, rest, _ = sweeps.finish(
                model, context, params, second, pieces, placed[side].slot, side
            )
            params = params | rows | rest
        return params, None

    def summary(params):
        cell = model.cell(params, 0, 0)
        ends = [a.ravel()[np.array([0, -1])] for a in params.values() if a.size]
        return jnp.concatenate([*ends, jnp.stack([cell.mean, cell.variance])])

    @jax.jit
    def run(model):
        def replicate(key):
            start, *_ = keys = jax.random.split(key, rounds + 1)
            before = story.complete(model, context, {}, start)
            after, _ = jax.lax.scan(lambda p, k: one_round(model, p, k), before, keys[1:])
            return summary(dict(sorted(before.items()))), summary(after)

        return jax.lax.map(replicate, jax.random.split(jax.random.key(0), 2 * replicates))

    def least_p_value(model):
        before, after = jax.device_get(run(model))
        return stats.ks_2samp(before[:replicates], after[replicates:], method="asymp").pvalue.min()

    return least_p_value


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        breakable(pr.GaussianMF)(rank=2, weighted=True),
        breakable(pr.HierarchicalMF)(rank=1, directions=2),
    ],
    ids=["gaussian", "hierarchical"],
)
def test_gibbs_passes_gewekes_test_and_a_broken_conditional_fails_it(model):
    with jax.enable_x64():  # The priors' tails are heavy.
        least_p_value = geweke(model)
        assert least_p_value(model) > 1e-3
        assert least_p_value(model.replace(fault=1.3)) < 1e-6


def summaries(fit):
    """Each monitored prediction's mean and variance, with their Monte Carlo variances."""
    draws = convergence.monitor(fit.model, fit.monitored, fit.params)[0].astype(float)
    for values in (draws, (draws - draws.mean((0, 1))) ** 2):
        yield values.mean((0, 1)), values.var((0, 1)) / mixing.effective_size(values)


@pytest.mark.parametrize(
    "model",
    [pr.GaussianMF(rank=2), pytest.param(pr.HierarchicalMF(2, 2), marks=pytest.mark.slow)],
    ids=["gaussian", "hierarchical"],
)
def test_gibbs_and_nuts_agree_within_monte_carlo_error(ratings, model):
    gibbs = pr.fit(model, ratings[0], pr.Gibbs(draws=1000), progress=False)
    nuts = pr.fit(model, ratings[0], pr.NUTS(2, 300, 500, target_accept=0.9), progress=False)
    for (a, a_error), (b, b_error) in zip(summaries(gibbs), summaries(nuts), strict=True):
        z = (a - b) / np.sqrt(a_error + b_error)
        assert np.sqrt(np.mean(z**2)) < 1.25
        assert np.abs(z).max() < 5


@pytest.mark.slow
def test_nuts_converges_on_what_is_identified_and_its_intervals_cover():
    data = pr.simulate_ratings(100, 80, rank=3, density=0.5, levels=None)
    train, test = pr.split(data, test=0.5)
    fit = pr.fit(pr.GaussianMF(rank=3), train, pr.NUTS(4, 500, 500), progress=False)
    predictions = convergence.monitor(fit.model, fit.monitored, fit.params)[0]
    for draws in (predictions, fit.params["noise_scale"][..., None]):
        assert mixing.r_hat(draws).max() <= 1.02
        assert mixing.effective_size(draws).min() >= 400
    assert np.median(mixing.r_hat(fit.params["item_factors"][..., 0])) > 1.02
    assert 0.87 <= pr.evaluate(fit, test)["interval_coverage"] <= 0.93


def test_svi_is_close_to_gibbs(ratings):
    train, test = ratings
    fits = [pr.fit(pr.GaussianMF(rank=2), train, s, progress=False) for s in (pr.Gibbs(), pr.SVI())]
    exact, approximate = (fit.predict(test, interval=0.9) for fit in fits)
    assert np.mean(np.abs(exact["mean"] - approximate["mean"])) < 0.15 * exact["sd"].mean()
    assert approximate["sd"].mean() == pytest.approx(exact["sd"].mean(), rel=0.1)


@pytest.mark.parametrize(
    ("solver", "advice"),
    [
        (pr.Gibbs(chains=1), "Use chains=2"),
        (pr.Gibbs(warmup=0, draws=6), "R-hat reaches .* Run longer"),
        (pr.Gibbs(draws=10, thin=10), "Monte Carlo error .* more draws"),
        (pr.Gibbs(draws=2), "too few"),
    ],
)
def test_a_run_that_fails_the_rule_says_what_to_do(ratings, solver, advice):
    with pytest.warns(pr.ConvergenceWarning, match=advice):
        fit = pr.fit(pr.GaussianMF(rank=2), ratings[0], solver, progress=False)
    assert not fit.diagnostics.converged
    assert "not converged" in repr(fit)


def test_one_divergence_fails_the_rule():
    good = convergence.Diagnostics(2, 500, 0, r_hat=1.05, error=0.049, ess=400)
    assert good.converged
    assert "target_accept" in str(good._replace(divergences=1))


def test_a_default_run_goes_on_and_thins_until_it_converges(ratings, monkeypatch):
    monkeypatch.setattr(convergence, "MOST_ERROR", 0.0)
    monkeypatch.setattr("probrec.solvers.blocks.gibbs._MOST_SWEEPS", 800)
    with pytest.warns(pr.ConvergenceWarning):
        grown, thinned = (
            pr.fit(pr.GaussianMF(rank=2), ratings[0], solver, progress=False)
            for solver in (pr.Gibbs(), pr.Gibbs(draws=400, thin=2))
        )
    np.testing.assert_array_equal(grown.params["user_bias"], thinned.params["user_bias"])
    np.testing.assert_allclose(grown.stats["lp"], grown.log_joint(), rtol=1e-4)
