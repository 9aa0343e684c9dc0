from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from probrec.data import from_arrays, kfold, simulate_ratings, split, to_arrays
from probrec.data.inclusion import inclusion_chances, kept_shares
from probrec.data.part import Part


def timed(n_users=60, seed=0):
    data = simulate_ratings(n_users, 40, density=0.25, seed=seed)
    return replace(data, time=np.random.default_rng(seed).integers(0, 50, len(data)))


def cells(data):
    return list(zip(data.user_index.tolist(), data.item_index.tolist(), strict=True))


def assert_partition(data, parts):
    def entries(part):
        return list(zip(cells(part), part.value, part.time, strict=True))

    assert sorted(entry for part in parts for entry in entries(part)) == sorted(entries(data))
    for part in parts:
        assert part.shape == data.shape


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    n_users=st.integers(20, 60),
    test=st.floats(0.1, 0.5),
    validation=st.none() | st.floats(0.1, 0.3),
    by=st.sampled_from(["random", "user", "latest", "time", "item"]),
    seed=st.integers(0, 1000),
)
def test_parts_partition_the_entries(n_users, test, validation, by, seed):
    data = timed(n_users, seed)
    parts = split(data, test, validation, by=by, seed=seed)
    assert len(parts) == (2 if validation is None else 3)
    assert_partition(data, parts)


def test_sizes_and_seeds():
    data = timed()
    assert [len(part) for part in split(data, 0.2, 0.1)] == [420, 60, 120]
    assert cells(split(data)[1]) == cells(split(data)[1]) != cells(split(data, seed=1)[1])


def test_by_user_takes_a_share_of_each_and_leaves_one():
    data = timed()
    train, test = split(data, 0.7, by="user")
    assert (np.abs(test.user_counts - 0.7 * data.user_counts) < 1).all()
    assert train.user_counts.min() == 1
    _, test = split(data, 2, by="user")
    np.testing.assert_array_equal(test.user_counts, np.minimum(2, data.user_counts - 1))


def test_by_time_trains_on_the_past():
    train, validation, test = split(timed(), 0.2, 0.2, by="time")
    assert train.time.max() <= validation.time.min() <= validation.time.max() <= test.time.min()
    train, test = (
        part.to_frame().groupby("user")["time"] for part in split(timed(), 1, by="latest")
    )
    assert (test.min() - train.max()).min() >= 0


def test_by_item_holds_out_whole_items():
    train, test = split(timed(), 0.25, by="item")
    assert not (train.item_counts * test.item_counts).any()
    assert np.count_nonzero(test.item_counts) == 10


def test_a_part_knows_how_it_was_made_through_every_change():
    train, validation, test = split(timed(), 0.2, 0.1, by="user")
    assert train.part == Part("user", 0.2, 0.1)
    assert "test of a split by user" in repr(test)
    inner, rest = split(train, by="time")
    assert inner.part == Part("time", 0.2, parent=train.part)
    for same in (inner.take([1, 2]), inner.filter(5), from_arrays(*to_arrays(inner))):
        assert same.part == inner.part
    assert inner.extend(rest).part == train.extend(timed()).part == train.part
    assert train.extend(validation).extend(test).part is None
    np.testing.assert_allclose(kept_shares(train.extend(validation))[0], 0.8)
    np.testing.assert_allclose(
        inclusion_chances(test.extend(validation)),
        inclusion_chances(test) + inclusion_chances(validation),
    )


def test_the_shares_that_splits_kept_follow_from_the_training_part():
    data = timed().filter(min_user=4)
    train = split(data, 2, by="user")[0]
    np.testing.assert_allclose(kept_shares(train)[0], train.user_counts / data.user_counts)
    np.testing.assert_allclose(kept_shares(split(kfold(data, 4)[0][0], 0.1)[0])[0], 0.75 * 0.9)
    for by in ("time", "latest"):
        assert all((shares == 1).all() for shares in kept_shares(split(data, by=by)[0]))
    train, test = split(data, by="item")
    users, items = kept_shares(train)
    assert (users == 1).all()
    np.testing.assert_array_equal(items, test.item_counts == 0)


@pytest.mark.parametrize(
    "splitter",
    [
        lambda data, seed: split(data, 0.3, 0.45, by="user", seed=seed)[1],
        lambda data, seed: split(data, 2, 0.5, by="user", seed=seed)[2],
        lambda data, seed: split(data, 0.3, by="item", seed=seed)[1],
        lambda data, seed: split(kfold(data, 3, seed=seed)[1][0], 0.4, seed=seed)[1],
    ],
    ids=["fractions by user", "a number by user", "item", "split again"],
)
def test_inclusion_chances_are_how_often_entries_are_included(splitter):
    data = simulate_ratings(12, 9, density=0.5)
    often = np.mean([splitter(data, seed).user_counts for seed in range(300)], 0) / data.user_counts
    part = splitter(data, 0)
    found = inclusion_chances(part)
    np.testing.assert_allclose(found[part.user_index], often[part.user_index], atol=0.04)


@pytest.mark.parametrize("validation", [None, 0.1])
def test_kfold_tests_every_entry_once(validation):
    data = timed()
    folds = kfold(data, 4, validation)
    for parts in folds:
        assert_partition(data, parts)
    assert_partition(data, [parts[-1] for parts in folds])
    assert [len(part) for part in folds[0]] == (
        [450, 150] if validation is None else [390, 60, 150]
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data: split(data, 20), "between 0 and 1"),
        (lambda data: split(data, 0.6, 0.4), "nothing to train on"),
        (lambda data: split(data, by="day"), "must be 'random' or"),
        (lambda data: split(replace(data, time=None), by="time"), "needs a time"),
        (lambda data: split(data.take([0])), "too small"),
        (lambda data: split(data.to_frame()), "from_frame"),
        (lambda data: kfold(data, 1), "folds=1"),
    ],
)
def test_bad_requests(call, message):
    with pytest.raises(ValueError, match=message):
        call(timed())
