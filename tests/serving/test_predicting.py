import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import probrec as pr
from tests import grid


@pytest.fixture(scope="module")
def posterior(ratings):
    return pr.fit(pr.GaussianMF(rank=2), ratings[0], pr.Gibbs(), progress=False)


def dense(fit):
    """(draws, users, items) mean ratings."""
    d = fit.draws
    biases = d["global_mean"][:, None, None] + d["user_bias"][..., None] + d["item_bias"][:, None]
    return biases + d["user_factors"] @ d["item_factors"].mT


@pytest.mark.parametrize(("side", "other"), [("user", "item"), ("item", "user")])
def test_unknown_ids_are_simulated_independently_of_each_other(posterior, side, other):
    cells = pd.DataFrame({side: np.repeat(1000 + np.arange(20), 30), other: np.tile(range(30), 20)})
    means = posterior.simulate(cells).reshape(-1, 20, 30).mean(2)
    alone = posterior.simulate(cells[:30]).mean(1)
    assert means.std(0).mean() == pytest.approx(alone.std(), rel=0.15)
    assert means.mean() == pytest.approx(alone.mean(), abs=0.1)
    assert means.mean(1).std() < 0.4 * alone.std()  # If they shared a row, it would be 0.9 or more.


def test_predictions_are_those_of_the_mixture_over_draws(posterior, ratings):
    test, noise = ratings[1], posterior.draws["noise_scale"][:, None]
    means = dense(posterior)[:, test.user_index, test.item_index]
    frame = posterior.predict(test, interval=0.8)
    pd.testing.assert_frame_equal(frame[["user", "item"]], test.to_frame()[["user", "item"]])
    np.testing.assert_allclose(frame["mean"], means.mean(0).clip(1, 5), atol=1e-4)
    np.testing.assert_allclose(frame["sd"] ** 2, means.var(0) + np.mean(noise**2), atol=1e-4)
    for end, tail in (("lower", 0.1), ("upper", 0.9)):
        inside = frame[end].between(1, 5, inclusive="neither")
        below = stats.norm.cdf(frame[end], means, noise).mean(0)
        np.testing.assert_allclose(below[inside], tail, atol=1e-4)
    edges, level = np.array([-np.inf, 1.5, 2.5, 3.5, 4.5, np.inf]), test.value.astype(int)
    low, high = (stats.norm.cdf(edges[k], means, noise).mean(0) for k in (level - 1, level))
    np.testing.assert_allclose(posterior.log_density(test), np.log(high - low), atol=1e-3)

    of_mean = posterior.predict(test, interval=0.8, of="mean")
    np.testing.assert_allclose(of_mean["sd"], means.std(0), atol=1e-4)
    np.testing.assert_allclose(
        of_mean["upper"], np.quantile(means, 0.9, axis=0).clip(1, 5), atol=1e-4
    )

    z = (posterior.simulate(test) - means) / noise
    assert stats.kstest(z.ravel(), "norm").pvalue > 0.001


@pytest.mark.parametrize(("by", "sds"), [("mean", 0), ("upper", 1.644854), ("lower", -1.644854)])
def test_lists_follow_the_dense_posterior(posterior, by, sds):
    draws, train = dense(posterior), posterior.data
    scores = draws.mean(0) + sds * draws.std(0)
    scores[train.user_index, train.item_index] = -np.inf
    lists = posterior.recommend(k=4, by=by)
    np.testing.assert_allclose(lists["score"], -np.sort(-scores)[:, :4].ravel(), atol=1e-3)
    cells = grid.positions(posterior, lists)
    np.testing.assert_allclose(lists["score"], scores[cells], atol=1e-3)


def test_thompson_sampling_uses_one_draw_for_each_user(posterior):
    lists, draws = posterior.recommend(k=4, by="thompson"), dense(posterior)
    user, item = grid.positions(posterior, lists)
    misses = (
        np.abs(draws[:, user, item] - lists["score"].to_numpy()).reshape(len(draws), -1, 4).max(2)
    )
    assert misses.min(0).max() < 1e-4
    assert len(set(misses.argmin(0))) > 40
    assert not lists.equals(posterior.recommend(k=4, by="thompson", seed=1))


@pytest.mark.slow
@pytest.mark.long
def test_a_posterior_is_read_in_bounded_memory():
    data = pr.simulate_ratings(2000, 1000, rank=2, density=0.1)
    with pytest.warns(pr.ConvergenceWarning):
        fit = pr.fit(pr.GaussianMF(rank=2), data, pr.Gibbs(1, 0, 400), progress=False)
    tracemalloc.start()
    fit.predict(data, interval=0.9)
    fit.recommend(by="upper")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.5 * 4 * fit.n_draws * len(data)


@pytest.mark.parametrize("arguments", [(2, 9), ([(2, 9)],)])
def test_bare_ids_are_shown_the_frame_to_pass(arguments):
    with pytest.raises(ValueError, match=r"cells must be Interactions or a frame.*pd\.DataFrame"):
        grid.fitted("GlobalMean", "Direct").predict(*arguments)


@pytest.mark.parametrize("seed", [None, -1, 1.5])
def test_a_simulation_needs_a_whole_seed(posterior, seed):
    with pytest.raises(ValueError, match="seed must be a whole number"):
        posterior.simulate(seed=seed)


def test_no_devices_and_a_class_for_a_model_are_refused(posterior):
    with pytest.raises(ValueError, match="devices= is empty"):
        posterior.recommend(devices=[])
    with pytest.raises(ValueError, match="devices= is empty"):
        pr.fit(posterior.model, posterior.data, devices=[])
    with pytest.raises(ValueError, match="must be a model"):
        pr.solvers_for(pr.MF)


def test_a_point_fit_gives_no_uncertainty(ratings):
    fit = pr.fit(pr.GaussianMF(2, 0.6, 0.5, 0.4), ratings[0], progress=False)
    with pytest.raises(ValueError, match="needs a posterior"):
        fit.predict(ratings[1], interval=0.9)
    with pytest.raises(ValueError, match="needs a posterior"):
        fit.recommend(by="thompson")
