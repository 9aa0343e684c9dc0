"""The conditional logit: its derivatives, its choice sets and its posterior."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse, special

from probrec.core import Cells, numpyro_model
from probrec.models.choice import choice_scorer, choice_sets, logit
from probrec.models.choice.block import Block
from probrec.models.sources import item_field, low_rank
from probrec.models.sources.source import _products
from probrec.ops.chunks import Groups
from probrec.solvers import laplace
from probrec.solvers.loop import Loop

MODEL = logit.Logit(2, 3, True)


def dense_utility(vector, scores, activity, popularity):
    shares, own, slope, (a, b, d, f) = np.split(vector, [2, 8, 11])
    x = np.stack(np.broadcast_arrays(1, activity, popularity), -1)
    t = np.arcsinh(np.exp(d * activity) * (scores @ shares))
    knots = 2.0 ** np.arange(30) - 1
    bent = np.sign(scores) * np.interp(np.abs(scores), knots, np.log1p(knots))
    pooled = special.log_expit(a + b * activity + x @ slope * t + f * t * np.abs(t))
    return pooled + (x @ own.reshape(2, 3).T * bent).sum(-1)


def simulated(sets, effects, seed=0):
    """Choice sets of 20 options, each with one pick from the model."""
    random = np.random.default_rng(seed)
    scores = random.standard_t(3, (sets, 20, 2)) + 1
    covariates = np.broadcast_arrays(random.normal(size=(sets, 1)), random.normal(size=(sets, 20)))
    question, weights = random.choice([0, 4], sets), MODEL.weights(effects)
    utility = np.where(
        question[:, None] == 0, *(dense_utility(weights[q], scores, *covariates) for q in (0, 4))
    )
    picks = np.eye(20)[(utility + random.gumbel(size=utility.shape)).argmax(1)]
    columns = {"scores": scores.swapaxes(1, 2), "covariates": np.stack(covariates, 1)}
    columns = {n: a.astype("f") for n, a in (columns | {"offset": 0 * picks}).items()}
    weight = np.ones(sets, "f")
    return Cells(question, 0 * question, picks.astype("f"), weight, columns=columns), utility


def test_the_expansion_is_the_numpyro_models():
    effects = np.random.default_rng(1).normal(0, 0.5, MODEL.origin().shape)
    cells, utility = simulated(50, effects)

    def loss(effects, cells):
        params = {"effects": effects, "weights": MODEL.weights(effects)}
        return -numpyro_model.log_joint(MODEL, None, params, cells)

    def logits(effects, cells):
        return cells.apply(MODEL.cell, {"weights": MODEL.weights(effects)}).logits

    value, gradient, precision = MODEL.expansion(effects, cells)
    logs = special.log_softmax(utility, 1)
    assert value == pytest.approx((effects**2).sum() / 2 - (cells.value * logs).sum(), 1e-4)
    np.testing.assert_allclose(gradient, jax.jit(jax.grad(loss))(effects, cells), atol=1e-3)
    jacobian = np.reshape(jax.jit(jax.jacfwd(logits))(effects, cells), (50, 20, -1))
    jacobian = jacobian - np.einsum("so,sow->sw", np.exp(logs), jacobian)[:, None]
    fisher = np.einsum("so,sov,sow->vw", np.exp(logs), jacobian, jacobian)
    np.testing.assert_allclose(precision, fisher + np.eye(effects.size), 1e-3, 1e-2)


def test_laplaces_intervals_cover_the_log_odds_of_weights_drawn_from_the_prior():
    errors, cells = [], simulated(40, MODEL.origin(), 99)[0]

    @jax.jit
    def log_odds(model, weights, cells):
        logits = jax.vmap(lambda w: cells.apply(model.cell, {"weights": w}).logits)(weights)
        return logits[..., 0] - logits[..., 1]

    for seed in range(30):
        truth = np.random.default_rng([seed, 1]).normal(size=MODEL.origin().shape)
        point, factor, _ = laplace._searched(MODEL, simulated(600, truth, seed)[0], Loop())
        noise, model = (
            np.random.default_rng(0).normal(size=(200, point.size)),
            MODEL.replace(mode=point),
        )
        draws = log_odds(model, model.weights(laplace.normal_draws(point, factor, noise)), cells)
        errors.append(
            (draws.mean(0) - log_odds(MODEL, MODEL.weights(truth)[None], cells)) / draws.std(0)
        )
    assert 0.8 < np.mean(np.abs(errors) < 1.645) < 0.96


def block_of(height, width):
    random = np.random.default_rng(0)
    scores = {"a": random.pareto(2, (height, width)), "b": random.normal(size=width)}
    covariates = [random.normal(size=(height, 1)), random.normal(size=width)]
    floats = jax.tree.map(np.float32, (scores, np.ones(2), covariates, np.zeros(width)))
    return Block(*floats, random.random((height, width)) < 0.1, np.array(False))


def test_a_choice_set_estimates_the_catalogues_sum_without_bias():
    block, vector = block_of(8, 3000), MODEL.weights(MODEL.origin())[0]
    scores = np.stack(np.broadcast_arrays(*block.scores.values()), -1)
    odds = np.exp(dense_utility(vector, scores, *block.covariates)) * ~block.seen
    exact = choice_scorer._probabilities(np.tile(vector[:, None], 8), block)
    np.testing.assert_allclose(exact, odds / odds.sum(1, keepdims=True), 1e-3)

    picks, sums = sparse.csr_array(np.random.default_rng(1).random(odds.shape) < 0.002), []
    for seed in range(200):
        sets = choice_sets.sampled(block, picks.astype("f"), np.random.default_rng(seed))
        sums.append((np.take_along_axis(odds, sets.items, 1) * np.exp(sets.offset)).sum(1))
    np.testing.assert_allclose(np.mean(sums, 0), odds.sum(1), 0.03)
    np.testing.assert_array_equal(sets.picks.sum(1), (picks.toarray() & ~block.seen).sum(1))


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_kernels_lower_for_accelerators(platform):
    block, vector = block_of(8, 100), MODEL.weights(MODEL.origin())[0].astype("f")
    cells, factors = simulated(32, MODEL.origin())[0], np.ones((100, 4), "f")
    entries = np.zeros((1, 4, 8, 32), np.int32)
    layout = Groups(entries, entries.astype("f"), None, entries[..., 0], jnp.arange(8)[None], 2)
    for function, *arguments in [
        (choice_scorer._probabilities, np.tile(vector[:, None], 8), block),
        (choice_sets._priorities, block, block.offset, block.covariates[0]),
        (logit._expansion, vector, cells.value, cells.columns),
        (_products, np.ones((2, 8, 4), "f"), factors),
        (low_rank._tables, [factors[:8]], np.ones((2, 8, 4), "f"), factors, factors[:, 0]),
        (
            item_field._leading,
            np.ones((2, 8, 4), "f"),
            factors,
            *factors[:2],
            factors,
            factors[:, 0],
        ),
        (low_rank._solved, factors, factors.T @ factors, 1.0, 1.0, layout),
    ]:
        text = jax.jit(function).trace(*arguments).lower(lowering_platforms=(platform,)).as_text()
        assert "callback" not in text
