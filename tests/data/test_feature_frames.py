"""Features of every kind, through the calls that move, join and store them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import probrec as pr
from probrec.data import encode_features, feature_rows, from_arrays, later_rows, to_arrays
from probrec.fitting import _contents
from probrec.ops.digest import fingerprint
from tests.data.test_content import FIRST, N, dense, every_kind, word_counts

DATA = pr.simulate_counts(30, N, 200)
WORDS = list(range(6))  # The names of the sparse columns.


def is_sparse(frame):
    return all(isinstance(dtype, pd.SparseDtype) for dtype in frame.dtypes)


def test_features_follow_their_ids_and_sparse_columns_stay_sparse():
    shuffled = every_kind().sample(frac=1, random_state=0).drop(index=3)
    data = pr.split(DATA.with_features(items=shuffled).filter(min_item=4), 0.2)[0]
    ids, features = data.items.to_numpy(), data.item_features
    assert 0 < len(ids) < N
    assert features.columns.equals(shuffled.columns)
    assert is_sparse(features[WORDS])
    np.testing.assert_array_equal(features[WORDS], word_counts()[ids] * (ids != 3)[:, None])
    others = shuffled.drop(columns=WORDS).astype({"new": "boolean"}).reindex(ids)
    pd.testing.assert_frame_equal(features.drop(columns=WORDS), others, check_dtype=False)


def test_a_wide_sparse_frame_is_stored_in_a_few_arrays():
    matrix = sparse.random_array((N, 500), density=0.02, rng=0)
    data = DATA.with_features(items=pd.DataFrame.sparse.from_spmatrix(matrix))
    header, arrays = to_arrays(data)
    assert len(arrays) < 12
    restored = from_arrays(header, arrays).item_features
    np.testing.assert_array_equal(restored.sparse.to_coo().toarray(), matrix.toarray())


def test_every_kind_is_saved_exactly(tmp_path):
    frame = every_kind().assign(
        listed=lambda frame: [vector.tolist() for vector in frame["vector"]],
        flags=pd.arrays.SparseArray(np.arange(N) < 3),
        gaps=pd.arrays.SparseArray(np.where(np.arange(N) < 3, 0.5, np.nan)),
    )
    frame["vector"] = [None, *(vector.astype(np.float32) for vector in frame["vector"][1:])]
    with pytest.warns(pr.UnusedFeaturesWarning):
        fit = pr.fit(pr.Popularity(), DATA.with_features(items=frame))
    fit.save(tmp_path / "fit.npz")
    loaded = pr.load(tmp_path / "fit.npz").data.item_features
    pd.testing.assert_frame_equal(loaded, fit.data.item_features, check_exact=True)
    assert (loaded["vector"][1].dtype, type(loaded["listed"][1])) == (np.float32, list)


def test_a_fingerprint_sees_every_number_of_a_vector_and_of_a_sparse_column():
    def digest(vectors, counts):
        frame = pd.DataFrame({"vector": list(vectors), "word": pd.arrays.SparseArray(counts)})
        return fingerprint(_contents(DATA.with_features(items=frame)))

    vectors, counts = np.zeros((N, 2000)), np.arange(N) % 2
    changed = vectors.copy()
    changed[5, 1000] = 1
    digests = [digest(vectors, counts), digest(changed, counts), digest(vectors, 1 - counts)]
    assert len(set(digests)) == 3
    assert digest(vectors.copy(), counts) == digests[0]


def test_rows_that_come_later_are_encoded_as_if_they_had_been_there():
    frame = every_kind().astype({"colour": "category"})
    frame["code"] = pd.Categorical(np.arange(N) % 5)
    later = frame[~FIRST].astype({"colour": str, "code": int, "day": str, "new": int})
    later = later.drop(columns=WORDS).join(frame[WORDS].sparse.to_dense())
    old = DATA.take(DATA.item_index < 30).filter().with_features(items=frame[FIRST])
    both = old.extend(old.take([]).with_features(items=later)).reindex(old.users, range(N))
    assert is_sparse(both.item_features[WORDS])
    expected = dense(feature_rows(frame, FIRST))
    np.testing.assert_allclose(dense(feature_rows(both.item_features, FIRST)), expected, atol=1e-6)
    rows = later_rows(frame[FIRST], FIRST[FIRST], later)
    np.testing.assert_allclose(dense(rows), expected[~FIRST], atol=1e-6)


def test_new_words_replace_a_rows_old_ones_and_no_other_rows():
    def words(matrix, ids):
        frame = pd.DataFrame.sparse.from_spmatrix(sparse.csc_array(matrix), ids)
        return DATA.take([]).with_features(items=frame)

    both = words([[1, 2], [3, 4]], [0, 1]).extend(words([[0, 5], [6, 0]], [1, 99])).item_features
    assert both.loc[[0, 1, 2, 99]].to_numpy().tolist() == [[1, 2], [0, 5], [0, 0], [6, 0]]


def test_new_values_of_another_type_are_refused():
    old = DATA.with_features(items=every_kind())
    with pytest.raises(ValueError, match="'price' has the type float64"):
        old.extend(old.take([]).with_features(items=pd.DataFrame({"price": ["dear"]}, [99])))


@pytest.mark.parametrize("name", ["item", "item_id", "sku"])
def test_a_polars_frame_has_its_ids_in_a_column(name):
    data = pr.Interactions.from_frame(pd.DataFrame({"user": [1, 2], "sku": ["a", "b"]}))
    columns = {"tags": [["x"], ["x", "y"], None], "vector": [[0.5, 1.0], [1.0, 0.0], None]}
    features = data.with_features(items=pl.DataFrame({name: ["b", "a", "c"], **columns}))
    features = from_arrays(*to_arrays(features)).item_features.loc[["b", "a", "c"]]
    rows = [dense(feature_rows(f, np.ones(3, bool))) for f in (features, pd.DataFrame(columns))]
    np.testing.assert_array_equal(*rows)
    with pytest.raises(ValueError, match="Name it 'item'"):
        data.with_features(items=pl.DataFrame(columns))


def test_a_design_matrix_takes_a_vector_as_its_numbers():
    vectors = np.random.default_rng(0).normal(size=(N, 4)).astype(np.float32)
    cells, columns = pd.DataFrame({"vector": list(vectors)}), pd.DataFrame(vectors)
    expected = encode_features(columns, columns[FIRST])
    np.testing.assert_allclose(encode_features(cells, cells[FIRST]), expected, atol=1e-6)


@pytest.mark.parametrize("form", ["text", "sparse"])
def test_a_design_matrix_has_the_principal_components_of_long_text_and_wide_counts(form):
    from sklearn.decomposition import PCA
    from sklearn.feature_extraction.text import TfidfTransformer

    counts = word_counts() + 1
    frame = pd.DataFrame({"plot": [" ".join(np.repeat([*"abcdef"], row) + "x") for row in counts]})
    if form == "sparse":
        matrix = sparse.hstack([sparse.csc_array(counts), sparse.csc_array((N, 2000), dtype=int)])
        frame = pd.DataFrame.sparse.from_spmatrix(matrix)
    weighted = TfidfTransformer().fit_transform(counts**0.5).toarray()
    expected = PCA().fit(weighted[:30]).transform(weighted)
    expected /= np.sqrt((expected[:30] ** 2).mean())
    encoded = encode_features(frame, frame[:30])
    np.testing.assert_allclose(abs(encoded), abs(expected), atol=1e-4)
