import numpy as np
import pytest

from probrec.data import simulate_counts, simulate_ratings


@pytest.mark.parametrize(
    "size", [(1, 1, 1), (50, 40, 7), (30, 20, 600), (500, 2, 700), (400_000, 300_000, 260_000)]
)
def test_counts_fill_exactly_the_cells_asked_for(size):
    data = simulate_counts(*size, rank=2)
    assert (*data.shape, len(data)) == size
    assert data.to_sparse().nnz == len(data)  # Repeated cells would have merged.
    assert data.value.min() >= 1
    assert (data.value % 1 == 0).all()


def test_counts_are_long_tailed_and_have_tastes():
    data = simulate_counts(600, 400, 15_000, rank=4)
    for amounts in (data.user_counts, data.item_counts, data.value):
        assert amounts.max() > 8 * np.median(amounts)
    # With activity and popularity divided out, rank - 1 directions stand above the noise.
    seen = (data.to_sparse() > 0).toarray()
    scaled = seen / np.sqrt(np.outer(data.user_counts + 5, data.item_counts + 5))
    strengths = np.linalg.svd(scaled, compute_uv=False)
    assert strengths[3] > 1.3 * strengths[4]


def test_noiseless_ratings_have_the_rank_plus_two_biases():
    matrix = simulate_ratings(30, 20, rank=3, density=1, noise=0, levels=None).to_sparse().toarray()
    assert np.linalg.matrix_rank(matrix, tol=1e-4) == 5


def test_noise_has_the_stated_size():
    clean, noisy = (simulate_ratings(noise=noise, levels=None) for noise in (0, 0.7))
    assert np.std(noisy.value - clean.value) == pytest.approx(0.7, rel=0.03)
    assert noisy.levels is None


@pytest.mark.parametrize(
    "levels", [(1, 2, 3, 4, 5), (0, 1), tuple(range(-10, 11)), (0.1, 0.2, 0.3)]
)
def test_ratings_use_the_levels(levels):
    assert tuple(simulate_ratings(levels=levels).levels) == levels


def test_the_seed_decides():
    first, again, other = (simulate_ratings(seed=seed).to_frame() for seed in (0, 0, 1))
    assert first.equals(again)
    assert not first.equals(other)


def test_impossible_sizes():
    with pytest.raises(ValueError, match="do not fit"):
        simulate_counts(2, 2, 5)
    with pytest.raises(ValueError, match="density"):
        simulate_ratings(density=2)
    with pytest.raises(ValueError, match="n_users must be a whole number"):
        simulate_ratings(0)
