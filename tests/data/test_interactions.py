import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from probrec.data import Interactions, cells_of, simulate_ratings, split

from_frame, from_matrix = Interactions.from_frame, Interactions.from_matrix


@pytest.fixture
def frame():
    return pd.DataFrame({"user": [5, 2, 5], "item": ["b", "a", "a"], "value": [4.0, 0.0, -2.5]})


def rows(data):
    return list(data.to_frame().itertuples(index=False, name=None))


def test_entries_keep_their_order_and_catalogues_are_sorted(frame):
    data = from_frame(frame)
    pd.testing.assert_frame_equal(data.to_frame(), frame)
    assert (data.users.tolist(), data.items.tolist()) == ([2, 5], ["a", "b"])
    assert (data.user_counts.tolist(), data.item_counts.tolist()) == ([1, 2], [2, 1])
    assert data.user_index.dtype == data.item_index.dtype == np.int32
    assert data.to_sparse().toarray().tolist() == [[0, 0], [-2.5, 4]]
    assert data.to_sparse().nnz == 3
    assert repr(data) == "Interactions(3 entries, 2 users, 2 items, ratings -2.5 to 4)"


def test_later_edits_of_the_frame_do_not_reach_the_data():
    frame = pd.DataFrame({"user": [1], "item": [2], "value": [0.1], "time": [7]})
    data = from_frame(frame)
    frame.iloc[0] = 9
    assert rows(data) == [(1, 2, 0.1, 7)]


@pytest.mark.parametrize(
    ("value", "dtype"), [(3.5, "f4"), (0.1, "f8"), (2**24 + 1, "f8"), (1e300, "f8")]
)
def test_values_are_single_precision_only_when_lossless(frame, value, dtype):
    data = from_frame(frame.assign(value=value))
    assert data.value.dtype == dtype
    assert data.to_frame()["value"].tolist() == [value] * 3


@pytest.mark.parametrize(
    "names",
    [("userId", "movieId", "rating"), ("User-ID", "ISBN", "Book-Rating"), ("UID", "SKU", "weight")],
)
def test_columns_are_found_by_name(frame, names):
    renamed = frame.set_axis(names, axis=1).iloc[:, ::-1].assign(title="x")
    assert rows(from_frame(renamed)) == rows(from_frame(frame))
    assert rows(from_frame(pl.from_pandas(renamed))) == rows(from_frame(frame))
    assert [ids.tolist() for ids in cells_of(pl.from_pandas(renamed))] == [[5, 2, 5], list("baa")]


def test_a_rating_is_never_silently_dropped(frame):
    assert from_frame(frame, user="user", item="item").value.tolist() == [4, 0, -2.5]
    frame = frame.rename(columns={"value": "note"})
    with pytest.raises(ValueError, match=r"\['note'\].*value=False"):
        from_frame(frame, user="user", item="item")
    assert not from_frame(frame, value=False).has_values


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"user_id": 1}, {}, r"user column is ambiguous.*'user', 'user_id'"),
        ({}, {"user": "who"}, r"matches none of the columns \['user', 'item', 'value'\]"),
        ({}, {"user": "item", "item": "item"}, "cannot serve twice"),
        ({"value": [1, np.nan, np.inf]}, {}, r'2 row.*first is row 1.*missing="drop"'),
        ({"user": [1, 2, None]}, {}, r"1 row.*user id.*row 2"),
        ({"item": ["a", "", "b"]}, {}, r"1 row.*item id.*row 1"),
        ({"value": ["1", "good", "2"]}, {}, "'good' in row 1"),
        ({"weight": [1, -1, 1]}, {}, "negative"),
        ({"time": ["01/02/2024"] * 3}, {}, "day-first or month-first"),
        ({"item": "a"}, {}, r'user 5, item \'a\'.*"last", "mean" or "sum"'),
        ({}, {"duplicates": "first"}, "must be 'error' or"),
        ({}, {"scale": (1, 5)}, "2 value.*outside"),
        ({}, {"scale": (5, 1)}, "lowest, highest"),
        ({}, {"users": [5]}, "such as 2, are not in users="),
        ({}, {"users": [5, 2, 5]}, "more than once"),
    ],
)
def test_bad_input_names_its_cause(frame, change, options, message):
    with pytest.raises(ValueError, match=message):
        from_frame(frame.assign(**change), **options)


def test_dropping_incomplete_rows_keeps_long_ids_exact():
    table = pl.DataFrame({"user": [2**62 + 1, None, 3], "item": [1, 1, 1], "value": [1, 2, None]})
    assert rows(from_frame(table, missing="drop")) == [(2**62 + 1, 1, 1)]


@pytest.mark.parametrize("how", ["last", "mean", "sum"])
def test_duplicates_merge_as_pandas_would(how):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(0, 6, (80, 3)), columns=["user", "item", "value"])
    expected = frame.groupby(["user", "item"])["value"].agg(how)
    merged = from_frame(frame, duplicates=how).to_frame().set_index(["user", "item"])["value"]
    assert merged.to_dict() == pytest.approx(expected.to_dict())


def test_the_last_duplicate_is_the_latest():
    frame = pd.DataFrame({"user": 1, "item": 1, "value": [1, 2, 3], "time": [5, 9, 7]})
    assert rows(from_frame(frame, duplicates="last")) == [(1, 1, 2, 9)]


def test_cells_of_a_huge_catalogue_do_not_collide():
    frame = pd.DataFrame({"user": [0, 2**16], "item": [0, 0], "value": 1})
    assert len(from_frame(frame, users=np.arange(2**16 + 1), items=np.arange(2**16))) == 2


def test_events_are_counted():
    data = from_frame(pd.DataFrame({"user": [1, 2, 1], "item": 7, "session_id": [1, 2, 3]}))
    assert sorted(rows(data)) == [(1, 7, 2), (2, 7, 1)]
    assert (data.has_values, data.levels, data.rating_range) == (False, None, None)


def test_an_empty_history_can_name_its_user(frame):
    empty = from_frame(pd.DataFrame(columns=["user", "item", "value"]), users=[9])
    both = from_frame(frame).extend(empty)
    assert (len(empty), both.users.tolist(), rows(both)) == (0, [2, 5, 9], rows(from_frame(frame)))


def test_matrices():
    dense = np.array([[0, np.nan, np.nan], [np.nan, 2, np.nan]])
    stored = sparse.coo_array(([0, 2], ([0, 1], [0, 1])), shape=(2, 3))
    for matrix in (dense, dense.tolist(), np.ma.masked_invalid(dense), stored, stored.tocsc()):
        data = from_matrix(matrix)
        assert (rows(data), data.shape) == ([(0, 0, 0), (1, 1, 2)], (2, 3))
    wide = from_matrix(pd.DataFrame(dense, index=["z", "y"], columns=[9, 8, 7]))
    assert (rows(wide), wide.items.tolist()) == ([("z", 9, 0), ("y", 8, 2)], [9, 8, 7])


def test_bad_matrices(frame):
    twice = sparse.coo_array(([1, 2], ([0, 0], [1, 1])))
    assert rows(from_matrix(twice, duplicates="sum")) == [(0, 1, 3)]
    for matrix, message in [
        (twice, "duplicate"),
        (np.ones(3), "shape"),
        ([[np.inf]], "infinite"),
        ([["a"]], "only numbers"),
        (frame, "from_frame"),
    ]:
        with pytest.raises(ValueError, match=message):
            from_matrix(matrix)


@pytest.mark.parametrize(("stretch", "shift"), [(1, 0), (0.1, 0), (1 / 3, -7), (1e6, 0), (1e-6, 0)])
@pytest.mark.parametrize(
    "levels",
    [[3], [1, 2, 5], np.arange(1, 11) / 2, np.arange(-10, 11), np.arange(101), [0, 37, 55, 100]],
)
def test_levels_do_not_depend_on_the_unit(levels, stretch, shift):
    values = np.asarray(levels) * stretch + shift
    data = from_matrix([values])
    np.testing.assert_array_equal(data.levels, values)
    assert data.rating_range == (values[0], values[-1])


@pytest.mark.parametrize("stretch", [1, 1e-6, 1e6])
@pytest.mark.parametrize("size", [5, 150, 30_000])
def test_continuous_values_have_no_levels(size, stretch):
    values = np.random.default_rng(0).normal(size=(1, size)) * stretch
    assert from_matrix(values).rating_range is None
    assert from_matrix(values, scale=(-1e7, 1e7)).rating_range == (-1e7, 1e7)


def test_take(frame):
    data = from_frame(frame)
    assert rows(data.take([2, 0])) == [(5, "a", -2.5), (5, "b", 4)]
    assert data.take(data.value == 0).shape == (2, 2)
    assert len(data.take([])) == 0
    for bad in ([0, 0], [2, -1], [3], [True], [0.5]):
        with pytest.raises(ValueError, match="distinct positions"):
            data.take(bad)


def test_features_are_matched_by_id_and_extend_the_catalogue(frame):
    features = pd.DataFrame({"year": [2001, 1999], "new": [True, False]}, index=["c", "b"])
    data = from_frame(frame).with_features(items=features)
    assert data.items.tolist() == data.item_features.index.tolist() == ["a", "b", "c"]
    assert data.item_features.loc["a"].isna().all()
    assert data.item_features.loc["b"].tolist() == [1999, False]
    assert rows(data) == rows(from_frame(frame))
    with pytest.raises(ValueError, match=r"set_index\('userId'\)"):
        data.with_features(users=pd.DataFrame({"userId": [2, 5], "age": [30, 40]}))
    with pytest.raises(ValueError, match="not of the type"):
        data.with_features(items=features.reset_index(drop=True))


def test_reindex_moves_features_and_keeps_the_part(frame):
    data = from_frame(frame).with_features(users=pd.DataFrame({"age": [30, 40]}, index=[2, 5]))
    train, _ = split(data, 0.3)
    moved = train.reindex([9, 5, 2], ["b", "a"])
    assert rows(moved) == rows(train)
    assert moved.user_features["age"].tolist()[1:] == [40, 30]
    assert moved.part == train.part


def test_extend(frame):
    old = from_frame(frame).with_features(users=pd.DataFrame({"age": [30, 40]}, index=[2, 5]))
    new = from_frame(
        pd.DataFrame({"user": [5, "me"], "item": ["a", "0"], "value": 0.1, "weight": 2})
    )
    both = old.extend(new.with_features(users=pd.DataFrame({"age": [41, 7]}, index=[5, "me"])))
    assert (both.users.tolist(), both.items.tolist()) == ([2, 5, "me"], ["a", "b", "0"])
    assert rows(both) == [(5, "b", 4, 1), (2, "a", 0, 1), (5, "a", 0.1, 2), ("me", "0", 0.1, 2)]
    assert both.user_features["age"].tolist() == [30, 41, 7]
    assert both.filter(min_user=2).users.tolist() == [5]
    with pytest.raises(ValueError, match="not of the type"):
        old.extend(from_frame(frame.astype({"user": str})))


def test_filter_repeats_until_stable():
    data = simulate_ratings(80, 60, density=0.1)
    expected = data.to_frame()
    for _ in range(30):
        users, items = (expected.groupby(k)["value"].transform("size") for k in ("user", "item"))
        expected = expected[(users >= 5) & (items >= 5)]
    core = data.filter(min_user=5, min_item=5)
    pd.testing.assert_frame_equal(core.to_frame(), expected.reset_index(drop=True))
    assert core.shape == (expected["user"].nunique(), expected["item"].nunique())
    with pytest.raises(ValueError, match="No entry is left"):
        data.filter(min_user=1000)


def test_a_weight_does_not_hide_ratings_under_an_unfamiliar_name():
    frame = pd.DataFrame({"user": [1, 2], "item": 1, "note": [5, 3], "weight": [0.2, 0.7]})
    with pytest.raises(ValueError, match="'note' holds numbers"):
        Interactions.from_frame(frame)


@pytest.mark.parametrize("word", ["now", "today"])
def test_a_word_among_dates_is_not_the_time_of_reading(word):
    frame = pd.DataFrame({"user": [1, 2], "item": 1, "time": ["2024-01-31", word]})
    with pytest.raises(ValueError, match=f"the time '{word}'"):
        Interactions.from_frame(frame)
