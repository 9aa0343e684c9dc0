import numpy as np
import pandas as pd
import pytest

from probrec.data import encode_features


def test_hand_worked_encoding_of_new_rows():
    reference = pd.DataFrame(
        {
            "age": [10, 30] * 4,
            "member": [True] * 2 + [False] * 6,
            "flag": [0, 1] * 4,
            "town": ["b"] * 4 + ["a"] * 3 + ["rare"],
            "same": 5.0,
        }
    )
    new = pd.DataFrame(
        {
            "town": ["a", None, "unseen"],
            "age": [40, None, 20],
            "member": [True, None, False],
            "flag": [1, None, 0],
            "same": 6.0,
        }
    )
    encoded = encode_features(new, reference)
    assert encoded.dtype == np.float32
    expected = [[2, 0.75, 0.5, 5 / 8, -0.5, 0], [0] * 6, [0, -0.25, -0.5, -3 / 8, -0.5, 0]]
    np.testing.assert_allclose(encoded, expected)


def test_every_kind_of_column_is_centred_despite_gaps():
    frame = pd.DataFrame(
        {
            "day": pd.to_datetime(["2020-01-01", "2021-01-01", None, "2024-05-05"] * 3, utc=True),
            "count": pd.array([1, None, 4, 9] * 3, dtype="Int64"),
            "code": pd.Categorical([7, 8, None, 7] * 3),
            "tags": [["x", "y", "x"], ["x"], None, []] * 3,
        }
    )
    encoded = encode_features(frame)
    assert encoded.shape == (12, 6)
    np.testing.assert_allclose(encoded.mean(axis=0), 0, atol=1e-6)
    np.testing.assert_allclose(encoded[0, 4:], [1 / 3, 2 / 3], atol=1e-6)
    assert encoded[:, 0].std() == pytest.approx(0.75**0.5)
    np.testing.assert_array_equal(encode_features(frame[::-1]), encoded[::-1])


def test_titles_take_no_columns():
    titles = pd.DataFrame({"title": [f"film {n}" for n in range(5000)]})
    assert encode_features(titles).shape == (5000, 0)


@pytest.mark.parametrize(
    ("frame", "reference", "message"),
    [
        ({"zip": [str(n) for n in range(2001)] * 3}, None, "limit is 2,000; 'zip'"),
        ({"age": [1, np.inf]}, None, "infinite"),
        ({"age": ["old"]}, {"age": [1, 2]}, "must hold numbers"),
        ({"age": [1]}, {"year": [1]}, r"lack the columns \['year'\]"),
    ],
)
def test_bad_features(frame, reference, message):
    with pytest.raises(ValueError, match=message):
        encode_features(pd.DataFrame(frame), reference and pd.DataFrame(reference))


def test_tags_joined_by_bars_are_split():
    joined = pd.DataFrame({"genres": ["A|B", "A | C", "B|C", "A", "B", "C"]})
    member = np.array([[1, 1, 0], [1, 0, 1], [0, 1, 1], [1, 0, 0], [0, 1, 0], [0, 0, 1]])
    np.testing.assert_array_equal(encode_features(joined), member - 0.5)
    np.testing.assert_array_equal(encode_features(joined.astype("category")), member - 0.5)
    assert encode_features(pd.DataFrame({"genres": ["C|new"]}), joined).tolist() == [
        [-0.5, -0.5, 0.5]
    ]


@pytest.mark.real_data
def test_movielens_has_twenty_genres(data_folder):
    films = pd.read_csv(data_folder / "ml-latest-small" / "movies.csv", index_col=0)
    assert encode_features(films).shape == (len(films), 20)
