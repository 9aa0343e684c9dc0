import numpy as np
import pytest
from scipy import special

import probrec as pr


def test_the_default_is_the_classic_simulation():
    truth = pr.simulate_selection()
    assert truth.ratings.shape == truth.observed.shape == (800, 400)
    assert truth.ratings.mean() == pytest.approx(3, abs=0.01)
    assert truth.observed.value.mean() == pytest.approx(3.57, abs=0.03)
    assert len(truth.observed) == 48_000
    assert (truth.ratings - truth.preferences).std() == pytest.approx(0.3, abs=0.003)
    assert np.linalg.matrix_rank(truth.preferences - 3, tol=1e-2) == 5
    np.testing.assert_allclose(truth.propensities, special.ndtr(truth.ratings - 4.24), atol=0.01)


@pytest.mark.parametrize(
    ("mechanism", "link", "driver"),
    [
        ("probit", special.ndtri, "ratings"),
        ("logistic", lambda p: special.logit(p) / 1.7, "ratings"),
        ("preference", special.ndtri, "preferences"),
    ],
)
def test_propensities_follow_their_driver(mechanism, link, driver):
    truth = pr.simulate_selection(60, 40, mechanism, 0.5)
    assert np.ptp(link(truth.propensities) - 0.5 * getattr(truth, driver)) < 1e-3
    assert truth.propensities.mean() == pytest.approx(0.15, abs=1e-3)


def test_both_extremes_can_be_over_reported():
    truth = pr.simulate_selection(60, 40, "extremes", 0.5)
    assert np.ptp(special.ndtri(truth.propensities) - 0.5 * np.abs(truth.ratings - 3)) < 1e-3


def test_cells_are_observed_as_often_as_their_propensities_say():
    truth = pr.simulate_selection()
    chances = truth.propensities[truth.observed.user_index, truth.observed.item_index]
    edges = [0, 0.02, 0.1, 0.3, 0.6, 1]
    expected = np.histogram(truth.propensities, edges, weights=truth.propensities.astype(float))[0]
    assert (np.abs(np.histogram(chances, edges)[0] - expected) < 3 * np.sqrt(expected)).all()


def test_uniform_and_popularity_ignore_the_cell():
    np.testing.assert_allclose(pr.simulate_selection(60, 40, "uniform").propensities, 0.15, 1e-3)
    truth = pr.simulate_selection(200, 200, "popularity", biases=0.5)
    assert np.ptp(truth.propensities, axis=0).max() == 0
    probits = special.ndtri(truth.propensities[0])
    assert np.corrcoef(probits, truth.ratings.mean(0))[0, 1] == pytest.approx(0.7, abs=0.1)


def test_the_parts_hold_the_true_ratings():
    truth = pr.simulate_selection(60, 40, stars=True, exposure=0.3)
    assert set(np.unique(truth.ratings)) <= {1, 2, 3, 4, 5}
    whole = truth.observed.to_sparse() + truth.unobserved().to_sparse()
    np.testing.assert_array_equal(whole.toarray(), truth.ratings)
    sample = truth.sample(500)
    assert sample.to_sparse().nnz == 500
    np.testing.assert_array_equal(sample.value, truth.ratings[sample.user_index, sample.item_index])


def test_a_seed_gives_the_same_ratings_under_every_mechanism():
    first, second = (pr.simulate_selection(30, 20, name, seed=4) for name in ("uniform", "probit"))
    np.testing.assert_array_equal(first.ratings, second.ratings)
    assert (first.ratings != pr.simulate_selection(30, 20, seed=5).ratings).any()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"mechanism": "mnar"}, "'probit'"),
        ({"density": 1.5}, "density"),
        ({"noise": -1}, "noise"),
        ({"n_users": 10**7, "n_items": 10**6}, "GB"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        pr.simulate_selection(**arguments)


def test_a_sample_cannot_exceed_the_cells():
    with pytest.raises(ValueError, match="more than the 600 cells"):
        pr.simulate_selection(30, 20).sample(601)
