from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from probrec.data import (
    Interactions,
    from_arrays,
    kfold,
    simulate_ratings,
    split,
    split_users,
    to_arrays,
)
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
        lambda data, seed: kfold(data, 2, by="user", seed=seed)[1][1],
        lambda data, seed: kfold(data, 2, by="item", seed=seed)[0][1],
        lambda data, seed: split_users(data, 0.75, 0.3, seed=seed)[2],
    ],
    ids=[
        "fractions by user",
        "a number by user",
        "item",
        "split again",
        "fold by user",
        "fold by item",
        "new users",
    ],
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
        (lambda data: split(data.to_sparse()), "from_frame"),
        (lambda data: kfold(data, 1), "folds=1"),
        (lambda data: kfold(data, 3, 0.1, by="new_users"), "no validation="),
        (lambda data: split_users(data, 60), "Cannot hold out 60"),
        (lambda data: split_users(data, 1.5), "users must be"),
        (lambda data: split_users(data, by="item"), "must be 'user' or"),
    ],
)
def test_bad_requests(call, message):
    with pytest.raises(ValueError, match=message):
        call(timed())


def entries_of(*parts):
    return sorted(row for part in parts for row in part.to_frame().itertuples(index=False))


@pytest.mark.parametrize("by", ["user", "latest"])
def test_held_out_users_are_not_in_the_training_data(by):
    data = timed().filter(min_user=2)
    data = data.take(data.user_index < 56).filter()
    train, history, test = split_users(data, 0.25, 0.3, by=by)
    assert entries_of(train, history, test) == entries_of(data)
    held = history.users[history.user_counts > 0]
    assert (len(held), train.n_users) == (14, 42)
    assert not held.isin(train.users).any()
    assert test.users[test.user_counts > 0].isin(held).all()
    whole = history.user_counts + test.user_counts
    assert (np.abs(test.user_counts - 0.3 * whole) < 1).all()
    if by == "latest":
        earlier, later = (part.to_frame().groupby("user")["time"] for part in (history, test))
        assert (later.min() - earlier.max()).min() >= 0

    assert train.part == from_arrays(*to_arrays(train)).part == Part(by, 0.3, users=0.25)
    assert "history of a split of new users" in repr(history)
    assert train.extend(history).extend(test).part is None
    assert (kept_shares(train)[0] == 1).all()
    assert (inclusion_chances(train) == 1).all()
    assert np.count_nonzero(split_users(data, 7, 1, by=by)[2].user_counts == 1) == 7


@pytest.mark.parametrize("by", ["user", "item", "new_users"])
def test_folds_of_any_kind_hold_each_unit_out_once(by):
    data = timed().filter(min_user=2)
    folds = kfold(data, 4, by=by)
    assert all(entries_of(*parts) == entries_of(data) for parts in folds)
    assert entries_of(*(part for parts in folds for part in parts[1:])) == entries_of(data)
    for train, *_, test in folds:
        if by == "user":
            assert (np.abs(test.user_counts - data.user_counts / 4) < 1).all()
        elif by == "item":
            assert not (train.item_counts * test.item_counts).any()
        else:
            assert not test.to_frame()["user"].isin(train.users).any()


def test_a_users_only_entry_is_never_held_out():
    data = timed()
    data = data.take(np.arange(len(data)) >= data.user_counts[0] - 1)
    for by in ("user", "latest", "new_users"):
        assert all(parts[0].user_counts[0] == 1 for parts in kfold(data, 3, by=by))


def test_rolling_folds_train_on_every_event_before_them_and_none_after():
    random = np.random.default_rng(0)
    log = pd.DataFrame(random.integers(6, size=(120, 2)), columns=["user", "item"])
    data = Interactions.from_frame(log.assign(time=np.arange(120)))
    for number, (train, test) in enumerate(kfold(data, 3, by="time"), 1):
        assert sorted(train.events().time) == list(range(30 * number))
        assert sorted(test.events().time) == list(range(30 * number, 30 * number + 30))
        assert train.part == Part("time", 1 / (number + 1))
    left = log.groupby("user").cumcount(ascending=False)
    for number, (train, validation, test) in enumerate(kfold(data, 3, 1, by="latest")):
        assert sorted(test.time) == list(log.index[left == 2 - number])
        assert sorted(validation.time) == list(log.index[left == 3 - number])
        assert sorted(train.events().time) == list(log.index[left > 3 - number])
    _, history, test = split_users(data, 2, 1, by="latest")
    assert (left[test.time] == 0).all()
    assert history.value.sum() + 2 == log["user"].isin(test.user_index).sum()
