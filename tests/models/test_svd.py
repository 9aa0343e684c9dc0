import numpy as np
import pytest
from sklearn.decomposition import PCA

import probrec as pr
from tests import grid

DATA = grid.data()
DENSE = DATA.to_sparse().toarray().astype(float)
FILLS = ["zero", "mean", "biases"]


def scores(fit):
    table = fit.recommend(k=100, seen=True).pivot(index="user", columns="item", values="score")
    return table.to_numpy()


def truncated(matrix, rank):
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    return left[:, :rank] * values[:rank] @ right[:rank]


def ridge_biases():
    design = np.hstack([np.eye(30)[DATA.user_index], np.eye(20)[DATA.item_index]])
    mean = DATA.value.mean(dtype=float)
    biases = np.linalg.solve(design.T @ design + 5 * np.eye(50), design.T @ (DATA.value - mean))
    return mean + biases[:30, None] + biases[30:]


@pytest.mark.parametrize("rank", [3, 25])
@pytest.mark.parametrize("fill", FILLS)
def test_it_equals_a_dense_svd(fill, rank):
    filler = {"zero": 0, "mean": DATA.value.mean(), "biases": ridge_biases()}[fill]
    fit = grid.quick_fit(pr.ImputedSVD(rank, fill), DATA)
    expected = filler + truncated((DENSE > 0) * (DENSE - filler), rank)
    np.testing.assert_allclose(scores(fit), expected, atol=1e-4)
    for factors in (fit.params["user_factors"], fit.params["item_factors"]):
        np.testing.assert_allclose(
            factors.T @ factors, np.diag(fit.params["singular_values"]), atol=1e-6
        )


def test_on_a_full_centred_matrix_it_is_pca():
    matrix = np.random.default_rng(0).normal(size=(30, 20))
    matrix -= matrix.mean(0)
    pca = PCA(3).fit(matrix)
    fit = grid.quick_fit(pr.ImputedSVD(3, "zero"), pr.Interactions.from_matrix(matrix))
    np.testing.assert_allclose(scores(fit), pca.inverse_transform(pca.transform(matrix)), atol=1e-4)


def test_counts_are_filled_with_zeros_on_a_log_scale(counts):
    fit = grid.quick_fit(pr.ImputedSVD(3), counts[0])
    matrix = np.log2(1 + counts[0].to_sparse().toarray() / np.median(counts[0].value))
    np.testing.assert_allclose(scores(fit), truncated(matrix, 3), atol=1e-4)
    assert not fit.model.predicts_ratings


@pytest.mark.parametrize("side", ["user", "item"])
@pytest.mark.parametrize("fill", FILLS)
def test_a_copy_of_a_row_folds_in_to_that_row(fill, side):
    fit = grid.quick_fit(pr.ImputedSVD(3, fill), DATA)
    copy = grid.FRAME[grid.FRAME[side] == 3].assign(**{side: 99})
    before, after = fit.factors(side), fit.fold_in(pr.Interactions.from_frame(copy)).factors(side)
    np.testing.assert_array_equal(after[:-1], before)
    np.testing.assert_allclose(after.loc[99], before.loc[3], atol=1e-4)


def test_an_entry_of_weight_zero_is_a_hole():
    data = grid.data(weight=np.arange(len(DATA)) % 4 > 0)
    weighed, dropped = (
        grid.quick_fit(pr.ImputedSVD(3), d) for d in (data, DATA.take(data.weight > 0))
    )
    np.testing.assert_allclose(scores(weighed), scores(dropped), atol=1e-4)
