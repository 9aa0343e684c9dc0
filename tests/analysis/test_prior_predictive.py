import numpy as np
import pytest

import probrec as pr
from tests import grid, log

MODEL = pr.GaussianMF(rank=2, noise_scale=0.5, prior_scale=0.9, bias_scale=0.7)


def test_simulations_have_the_moments_of_the_story():
    data = grid.data()
    values = pr.simulate_prior(MODEL, data, draws=1000)
    assert values.shape == (1000, len(data))
    assert values.mean() == pytest.approx(data.value.mean(), abs=0.03)
    assert values.var() == pytest.approx(0.5**2 + 2 * 0.7**2 + 2 * 0.9**4, rel=0.03)
    # Two ratings by one user share that user's bias, and nothing else.
    within = np.cov(values[:, data.user_index == 0].T)[np.triu_indices(20, 1)]
    assert within.mean() == pytest.approx(0.7**2, rel=0.15)


@pytest.mark.slow
def test_a_poisson_prior_expects_the_mean_count_of_all_cells():
    values = pr.simulate_prior(grid.MODELS["PoissonNMF"](), grid.data(), draws=300)
    assert values.mean() == pytest.approx(grid.FRAME["value"].sum() / (30 * 20), rel=0.05)


@pytest.mark.slow
def test_the_default_model_expects_every_level_of_stars():
    """With times, at the default rank. People give about a third of their ratings at the ends."""
    values = pr.simulate_prior(pr.MF(), log.data(context=[]), draws=300)
    shares = np.bincount(values.astype(int).ravel())[1:] / values.size
    assert shares[[0, -1]].sum() < 0.5
    assert shares.min() > 0.1


def test_the_seed_decides():
    first, again, other = (pr.simulate_prior(MODEL, grid.data(), 2, seed) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert not np.isin(first, other).all()


@pytest.mark.parametrize(
    "name", [name for name, model in grid.MODELS.items() if getattr(model(), "generative", False)]
)
@pytest.mark.slow
def test_every_story_simulates(name):
    values = pr.simulate_prior(grid.MODELS[name](), grid.data(), draws=3)
    assert np.isfinite(values).all()
    assert values.std() > 0
    if name == "OrdinalMF":
        assert set(np.unique(values)) <= {1, 2, 3, 4, 5}


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (pr.ImplicitMF(), {}, "cannot simulate"),
        (pr.GlobalMean(), {}, "cannot simulate"),
        (pr.PoissonNMF(flat=True), {}, "flat prior"),
        (MODEL, {"draws": 0}, "draws must be"),
        (MODEL, {"draws": 10**12}, "GB of memory"),
        (MODEL, {"data": grid.FRAME}, "must be Interactions"),
    ],
)
def test_refusals(model, options, message):
    with pytest.raises(ValueError, match=message):
        pr.simulate_prior(model, **{"data": grid.data()} | options)
