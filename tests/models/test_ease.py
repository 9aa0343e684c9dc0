"""EASE and the Gram matrix's factorizations, against dense formulas."""

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.linear_model import Ridge

import probrec as pr
from probrec.ops import gram, memory
from tests.grid import quick_fit
from tests.picks import dense, everything, ndcg, timed_plays


@pytest.fixture(scope="module")
def plays():
    return timed_plays()


@given(st.integers(1, 600), st.integers(1, 600), st.floats(0.5, 100))
@settings(max_examples=15, deadline=None, derandomize=True)
def test_the_precision_is_numpys_inverse_from_either_side(height, width, ridge):
    matrix = sparse.random_array((height, width), density=0.05, rng=0, dtype="f", format="csr")
    expected = np.linalg.inv(np.eye(width) + (matrix.T @ matrix).toarray() / ridge)
    found = gram.precision(matrix, ridge)
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, expected, atol=2e-5)


def test_the_leading_eigenvalues_are_numpys(plays):
    matrix = dense(plays)
    values, vectors = gram.leading(sparse.csr_array(matrix.astype("f")), 32)
    np.testing.assert_allclose(values[:4], np.linalg.eigvalsh(matrix.T @ matrix)[:-5:-1], 1e-3)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(32), atol=1e-5)


def test_ease_is_each_items_ridge_regression_on_the_others(plays):
    fit, matrix = quick_fit(pr.EASE(20), plays), dense(plays)
    scores = everything(fit)
    for item in (0, 17, 199):
        others = np.delete(matrix, item, 1)
        peer = Ridge(20, fit_intercept=False).fit(others, matrix[:, item])
        np.testing.assert_allclose(scores[:, item], peer.predict(others), atol=1e-4)


def test_eases_neighbours_are_by_partial_correlation(plays):
    matrix = dense(plays)
    precision = np.linalg.inv(matrix.T @ matrix + 20 * np.eye(200))
    partial = -precision[5] / np.sqrt(precision[5, 5] * precision.diagonal())
    found = quick_fit(pr.EASE(20), plays).similar_items(5, 3)
    np.testing.assert_allclose(found["similarity"], np.sort(partial)[:-4:-1], atol=1e-4)


def test_eases_penalty_is_chosen_well(plays):
    train, test = pr.split(plays)
    fixed = [ndcg(pr.EASE(penalty), train, test) for penalty in (1, 30, 100, 300, 10_000)]
    assert ndcg(pr.EASE(), train, test) > 0.95 * max(fixed) > fixed[0]


def test_ease_refuses_a_catalogue_that_is_too_large():
    data = pr.Interactions.from_frame(pd.DataFrame({"user": [0], "item": 0}), items=range(10**6))
    with pytest.raises(ValueError, match=r"4,000.0 GB.*Use Choice"):
        pr.fit(pr.EASE(), data)


def test_an_accelerators_factorizations_are_the_hosts(plays, monkeypatch):
    matrix = sparse.csr_array(dense(plays).astype("f"))
    on_host = gram.precision(matrix, 20), gram.leading(matrix, 8)[0]
    monkeypatch.setattr(gram, "on_cpu", lambda: False)
    np.testing.assert_allclose(gram.precision(matrix, 20), on_host[0], atol=1e-5)
    np.testing.assert_allclose(gram.leading(matrix, 8)[0], on_host[1], 1e-4)
    for function in (gram.inverse_on_device, gram.orthonormal_on_device):
        traced = function.trace(jax.ShapeDtypeStruct((8, 8), "float32"))
        assert all(traced.lower(lowering_platforms=(each,)).as_text() for each in ("cuda", "tpu"))


def test_memory_is_checked_for_a_fit_and_not_for_a_request(plays, monkeypatch):
    fit = quick_fit(pr.EASE(20), plays)
    monkeypatch.setattr(memory, "capacity", lambda on_device: 1000)
    assert len(fit.recommend(history=plays.to_frame()[:1].assign(user=900), k=3)) == 3
    with pytest.raises(ValueError, match="EASE on 200 items needs about"):
        quick_fit(pr.EASE(20), plays)


def test_a_thumb_down_is_no_pick(plays):
    frame = plays.to_frame()[["user", "item"]].assign(rating=np.resize([1, 1, -1], len(plays)))
    catalogues = {"users": plays.users, "items": plays.items}
    both, liked = (
        quick_fit(pr.EASE(20), pr.Interactions.from_frame(some, **catalogues))
        for some in (frame, frame[frame["rating"] > 0])
    )
    np.testing.assert_allclose(everything(both), everything(liked), atol=1e-5)
