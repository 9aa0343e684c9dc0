import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist

from probrec.analysis.interpretation import latent
from tests import grid

HALVES = np.repeat(np.eye(2), 10, axis=0) * np.arange(1, 21)[:, None]
"""Items 0 to 9 load on the first factor alone and the rest on the second, the later the more."""


def planted(items, users=None):
    fit = grid.fitted("GaussianMF", "ALS")
    users = np.ones((30, items.shape[1])) if users is None else users
    params = fit.params | {"item_factors": items, "user_factors": users}
    return dataclasses.replace(fit, params=params)


def test_top_items_are_each_factors_largest_loadings():
    table = latent.top_items(planted(HALVES), k=2)
    assert table.columns.tolist() == ["factor", "item", "rank", "loading"]
    assert table.to_numpy().tolist() == [
        ["factor_1", 9, 1, 10],
        ["factor_1", 8, 2, 9],
        ["factor_2", 19, 1, 20],
        ["factor_2", 18, 2, 19],
    ]


def test_separate_parts_and_a_blend():
    assert latent.parts(planted(HALVES)).to_dict() == {"active_factors": 1, "null_loadings": 0.5}
    blend = latent.parts(planted(np.tile([1, -1, 0.1], (20, 1))))  # The last gives 4.8%.
    assert blend.to_dict() == {"active_factors": 2, "null_loadings": 0}


def test_concentration_matches_labels_by_id():
    labels = pd.Series(["a"] * 10 + ["b"] * 9 + ["c", "d"], [*range(20), 99])[::-1]
    frame = pd.get_dummies(labels).assign(title=labels)
    for given in (labels, frame):
        measures = latent.parts(planted(HALVES), given, k=4)
        assert measures["concentration"] == pytest.approx((1 + 3 / 4) / 2)
    random = np.random.default_rng(1)
    lists = random.multivariate_hypergeometric([10, 9, 1], 4, size=5000)
    assert measures["concentration_by_chance"] == pytest.approx(lists.max(1).mean() / 4, abs=0.04)


def test_stability_tells_permuted_from_rotated_from_unrelated():
    items = np.linalg.qr(np.random.default_rng(0).normal(size=(20, 4))).Q
    first, turn = planted(items[:, :2]), np.array([[0.8, 0.6], [-0.6, 0.8]])
    others = {(1, 1): items[:, [1, 0]] * [-2, 3], (0.8, 1): items[:, :2] @ turn}
    others[0, 0] = items[:, 2:]
    for expected, other in others.items():
        table = latent.stability([first, planted(other)])
        np.testing.assert_allclose(table[["matched", "spanned"]], [expected] * 2, atol=1e-9)
    table = latent.stability([first, *map(planted, others.values())])
    np.testing.assert_allclose(table, [[0.6, 2 / 3]] * 2)


def test_the_map_is_the_principal_components_of_directions():
    items = np.random.default_rng(0).normal(size=(20, 8))
    table = latent.item_map(planted(items), n=15)
    assert table["entries"].tolist() == grid.FRAME["item"].value_counts().head(15).tolist()
    unit = (items / np.linalg.norm(items, axis=1, keepdims=True))[table.index]
    left, values, _ = np.linalg.svd(unit - unit.mean(0), full_matrices=False)
    np.testing.assert_allclose(pdist(table[["x", "y"]]), pdist((left * values)[:, :2]), atol=1e-5)


def test_a_map_of_rank_one_is_a_line():
    table = latent.item_map(planted(np.arange(20)[:, None] - 9.5))
    assert table["x"].abs().tolist() == pytest.approx([1] * 20)
    assert (table["y"] == 0).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: latent.top_items(grid.fitted("Biases", "ALS")), "rank 0"),
        (lambda fit: latent.parts(fit, ["a"] * 20), "Series or DataFrame"),
        (lambda fit: latent.parts(fit, pd.DataFrame({"a": [1] * 20})), "astype"),
        (lambda fit: latent.stability([fit]), "two or more"),
        (lambda fit: latent.stability([fit, planted(np.ones((20, 3)))]), "same rank"),
        (lambda fit: latent.item_map(fit, n=0), "n must be"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call(planted(HALVES))
