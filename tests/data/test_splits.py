from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from probrec.data import kfold, simulate_ratings, split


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
        assert sorted(cells(part) + [tuple(cell) for cell in part.held_out]) == sorted(cells(data))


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


def test_splitting_again_accumulates_held_out_cells():
    data = timed()
    train, test = split(data)
    assert_partition(data, [*split(train), test])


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
        (lambda data: split(data, 20), "fraction"),
        (lambda data: split(data, 0.6, 0.4), "nothing to train on"),
        (lambda data: split(data, by="day"), "not one of"),
        (lambda data: split(replace(data, time=None), by="time"), "needs a time"),
        (lambda data: split(data.take([0])), "too small"),
        (lambda data: split(data.to_frame()), "from_frame"),
        (lambda data: kfold(data, 1), "folds=1"),
    ],
)
def test_bad_requests(call, message):
    with pytest.raises(ValueError, match=message):
        call(timed())
