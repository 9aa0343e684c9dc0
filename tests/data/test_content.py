"""`feature_rows`, against kernels worked out by hand or by scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize

from probrec.data import feature_rows

N = 40
FIRST = np.arange(N) < 30
WORDS = np.array(["red", "green", "blue", "black", "white", "grey"])


def dense(rows):
    return rows.toarray() if sparse.issparse(rows) else rows


def kernel(frame, reference=None):
    frame = pd.DataFrame(frame)
    reference = np.ones(len(frame), bool) if reference is None else reference
    rows = dense(feature_rows(frame, reference))
    return rows @ rows.T


def word_counts():
    return np.random.default_rng(0).poisson(0.8, (N, len(WORDS))) + np.eye(N, len(WORDS), dtype=int)


def every_kind():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(
        {
            "price": rng.lognormal(size=N),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 99, N), "D"),
            "new": rng.random(N) < 0.5,
            "colour": rng.choice(WORDS, N),
            "tags": [set(rng.choice(WORDS, 2)) for _ in range(N)],
            "text": [" ".join([*rng.choice(WORDS, 4), f"word{n // 2}"]) for n in range(N)],
            "vector": list(rng.normal(size=(N, 3))),
        }
    )
    return frame.join(pd.DataFrame.sparse.from_spmatrix(sparse.csc_array(word_counts())))


def test_rows_have_unit_length_and_an_undescribed_one_is_zero():
    rows = feature_rows(every_kind().reindex(range(N + 1)), np.r_[FIRST, False])
    assert rows.dtype == np.float32
    np.testing.assert_allclose(np.linalg.norm(dense(rows), axis=1), [1] * N + [0], atol=1e-6)


def test_a_row_is_encoded_alike_whichever_other_rows_are_there():
    frame = every_kind()
    whole = dense(feature_rows(frame, FIRST))
    for rows in (np.arange(30), np.r_[37, np.arange(30)]):
        some = dense(feature_rows(frame.iloc[rows], FIRST[rows]))
        np.testing.assert_allclose(some, whole[rows], atol=1e-6)


def test_text_sparse_counts_and_a_table_of_counts_are_tf_idf():
    counts = word_counts()
    weighted = TfidfTransformer().fit(counts[FIRST]).transform(counts**0.5).toarray()
    text = {"text": [" ".join(WORDS.repeat(row)).title() for row in counts]}
    table = np.c_[counts, np.zeros((N, 90), int)]
    for frame in (text, pd.DataFrame.sparse.from_spmatrix(sparse.csc_array(table))):
        np.testing.assert_allclose(kernel(frame, FIRST), weighted @ weighted.T, atol=1e-6)
    table = np.random.default_rng(0).poisson(0.4, (200, 30))
    weighted = TfidfTransformer().fit_transform(table**0.5).toarray()
    np.testing.assert_allclose(kernel(table), weighted @ weighted.T, atol=1e-6)


def test_vectors_give_the_cosines_about_the_references_mean():
    vectors = np.random.default_rng(0).normal(3, size=(N, 20)) * np.arange(1, 21)
    centred = vectors - vectors[FIRST].mean(axis=0)
    for cells in (list(vectors), vectors.tolist()):
        expected = normalize(centred) @ normalize(centred).T
        np.testing.assert_allclose(kernel({"vector": cells}, FIRST), expected, atol=1e-5)
    standard = normalize(centred / vectors[FIRST].std(axis=0))
    np.testing.assert_allclose(kernel(vectors, FIRST), standard @ standard.T, atol=1e-5)
    assert isinstance(feature_rows(pd.DataFrame(vectors), FIRST), np.ndarray)


def test_two_categories_count_alike_and_their_pair_counts_too():
    frame = pd.DataFrame({"size": list("ssll") * 2, "member": [True, False] * 4})
    linear = sum(np.equal.outer(*[frame[name].to_numpy()] * 2) for name in frame) / 2
    np.testing.assert_allclose(kernel(frame), (linear + linear**2) / 2, atol=1e-6)


def test_near_numbers_are_alike_in_any_unit():
    numbers = np.arange(N, dtype=float)
    alike = kernel({"x": numbers})
    assert (np.diff(alike[0]) <= 1e-6).all()
    assert alike[0, 1] > 0.9
    assert alike[0, N // 2] == 0
    np.testing.assert_allclose(kernel({"x": np.exp(numbers)}), alike)


def test_unique_codes_and_constants_change_nothing():
    frame = every_kind()
    more = frame.assign(url=[f"https://shop.example/{n}" for n in range(N)], one=1, none=None)
    np.testing.assert_allclose(kernel(more, FIRST), kernel(frame, FIRST), atol=1e-6)
    assert feature_rows(more[["url"]], FIRST).shape == (N, 0)
    assert feature_rows(frame, np.zeros(N, bool)).shape == (N, 0)


def test_tags_are_the_same_in_every_spelling():
    lists = [["sci fi", "war"], ["war", "noir"], ["sci fi", "noir"], ["noir"]] * 2
    expected = kernel({"tags": lists})
    assert 0 < expected[0, 1] < 1
    for spell in (set, frozenset, tuple, np.array, "|".join, lambda tags: [*map(len, tags)]):
        np.testing.assert_allclose(kernel({"tags": [*map(spell, lists)]}), expected, atol=1e-6)


def test_cells_of_several_words_are_text_unless_they_are_categorical():
    names = pd.Series(["red shirt", "red hat", "blue hat", "blue shirt"] * 2)
    assert kernel({"name": names})[0, 1] == pytest.approx(0.5)
    assert kernel({"name": names.astype("category")})[0, 1] == 0


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([[0.5, 1.0], [0.5], None], "vectors of 1 and of 2"),
        ([[0.5, np.inf], [0.5, 1.0], None], "infinite"),
        (pd.arrays.SparseArray([0, np.inf, 1], fill_value=0), "'x' has infinite"),
    ],
)
def test_bad_features(cells, message):
    with pytest.raises(ValueError, match=message):
        feature_rows(pd.DataFrame({"x": cells}), np.ones(3, bool))


def test_dates_are_numbers():
    days = every_kind()["day"]
    expected = kernel({"day": days.astype("int64")})
    for cells in (days, days.dt.date, days.dt.tz_localize("Asia/Tokyo")):
        np.testing.assert_allclose(kernel({"day": cells}), expected)


@pytest.mark.parametrize("low", [-100, 0], ids=["quantised", "0/1"])
def test_whole_numbers_that_cannot_be_ids_are_a_vector(low):
    vectors = np.random.default_rng(0).integers(low, 2, (N, 5))
    np.testing.assert_array_equal(kernel({"v": list(vectors)}), kernel({"v": list(vectors * 1.0)}))
