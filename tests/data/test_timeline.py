"""Splits in time, against plain pandas statements of them."""

import datetime
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from probrec.data import Interactions, from_arrays, kfold, read, split, split_users, to_arrays

ZONES = [None, "UTC", "America/New_York", "Asia/Kolkata"]
NIGHT = pd.Timestamp("2024-11-03 02:00")
"""In UTC. New York's clocks go back four hours later, so one of its hours comes twice."""

examples = settings(derandomize=True, deadline=None, max_examples=25, database=None)


def moments(hours, zone):
    """Hours after `NIGHT`, as they are or as dates in a time zone."""
    if zone == "numbers":
        return hours
    dates = NIGHT + pd.to_timedelta(hours, "h")
    return dates if zone is None else dates.tz_localize("UTC").tz_convert(zone)


@st.composite
def logs(draw):
    """A frame of events with many ties and repeats, and the same as `Interactions`."""
    random = np.random.default_rng(draw(st.integers(0, 999)))
    size, zone = draw(st.integers(30, 80)), draw(st.sampled_from(["numbers", *ZONES]))
    user = random.integers(12, size=size)
    hours = user // 2 + random.integers(5, size=size)
    log = pd.DataFrame({"user": user, "item": random.integers(8, size=size), "hour": hours})
    log["time"] = moments(hours, zone)
    if zone != "numbers":
        log["time"] = log["time"].dt.as_unit(draw(st.sampled_from(["s", "ms", "ns"])))
    context = draw(st.sampled_from([None, []]))  # Counts, or an entry for each event.
    return log, Interactions.from_frame(log.drop(columns="hour"), context=context), zone


def events(part):
    frame = part.events().to_frame()
    if frame["time"].dtype.kind == "M":
        frame["time"] = (frame["time"] - NIGHT) / pd.Timedelta(hours=1)
    return sorted(frame[["user", "item", "time"]].itertuples(index=False))


def assert_parts(parts, log, *masks):
    expected = (log.loc[mask, ["user", "item", "hour"]].itertuples(index=False) for mask in masks)
    assert [*map(events, parts)] == [*map(sorted, expected)]


@examples
@given(logs(), st.sampled_from([3, 3.5, 4]), st.sampled_from(ZONES), st.booleans())
def test_everything_from_a_moment_on_is_the_test(case, hour, zone, as_text):
    log, data, own_zone = case
    assume(log["hour"].min() < hour and log["hour"].max() >= 7 and log["hour"].isin([5, 6]).any())
    at = [moments(each, "numbers" if own_zone == "numbers" else zone) for each in (hour, 7)]
    at = [*map(str, at)] if as_text else at
    early, late = log["hour"] < hour, log["hour"] >= 7
    train, test = split(data, at=at[0])
    assert_parts((train, test), log, early, ~early)
    assert train.users.tolist() == sorted(set(log["user"][early]))
    assert train.items.tolist() == sorted(set(log["item"][early]))
    assert_parts(split(data, at=at), log, early, ~early & ~late, late)
    first, second = kfold(data, at=at)
    assert_parts([*first, *second], log, early, ~early & ~late, ~late, late)


@examples
@given(logs(), st.integers(1, 2))
def test_a_basket_is_all_of_a_users_entries_at_one_time(case, number):
    log, data, _ = case
    hours = log.groupby("user")["hour"]
    from_last, from_first = hours.rank("dense", ascending=False), hours.rank("dense")
    assume(from_first.max() > number + 1)
    tested = (from_last <= number) & (from_first > 1)
    validated = (from_last == number + 1) & (from_first > 1)
    assert_parts(split(data, number, by="basket"), log, ~tested, tested)
    assert_parts(split(data, number, 1, by="basket"), log, ~tested & ~validated, validated, tested)
    for back, fold in zip((2, 1), kfold(data, 2, by="basket"), strict=True):
        is_first = from_first == 1
        assert_parts(fold, log, (from_last > back) | is_first, (from_last == back) & ~is_first)


@examples
@given(logs(), st.integers(1, 4), st.integers(0, 9))
def test_the_users_who_start_last_are_held_out_and_training_ends_before(case, number, seed):
    log, data, zone = case
    hours = log.groupby("user")["hour"]
    starts = hours.min()[hours.size() > 1]
    cut = starts.nlargest(number).min()
    assume(cut > log["hour"].min())
    for arguments, count in (
        ({"users": number, "by": "time"}, number),
        ({"at": moments(cut, zone)}, np.sum(starts >= cut)),
    ):
        train, history, test = split_users(data, test=1, seed=seed, **arguments)
        held = test.to_frame()["user"]
        assert sorted(starts[held]) == sorted(starts.nlargest(count))
        assert_parts([train, history.extend(test)], log, log["hour"] < cut, log["user"].isin(held))
        assert {user: time for user, _, time in events(test)} == hours.max()[held].to_dict()
        assert not held.isin(train.users).any()


def sessions(count=40):
    """Each has three clicks, and overlaps the next."""
    user = np.arange(count).repeat(3)
    time = 2 * user + np.tile([0, 1, 3], count)
    return pd.DataFrame({"user": user, "item": np.arange(3 * count) % 7, "time": time})


def test_rolling_folds_of_sessions_test_each_once_after_training_on_the_past():
    log, tested = sessions(), []
    for end, (train, history, test) in zip(
        (40, 60, 82), kfold(log, 3, by="later_users"), strict=True
    ):
        assert len(train) == np.sum(log["time"] < history.time.min())
        lasts = log[log["time"] < end].groupby("user")["time"].max()
        assert (test.time == lasts[test.to_frame()["user"]]).all()
        tested += test.to_frame()["user"].tolist()
    assert tested == list(range(10, 40))


def test_folds_of_users_divide_their_entries_as_the_datas_own_split_did():
    train = split_users(sessions(), 4, 2, by="latest")[0]
    for by in ("new_users", "later_users"):
        for _, history, test in kfold(train, 2, by=by):
            assert (history.time == 2 * history.users[history.user_index]).all()
            assert test.user_counts.max() == 2


@pytest.mark.parametrize(
    "at",
    [
        "2024-02-01",
        "1 February 2024",
        "2024-02-01T09:00+09:00",
        "2024-02",
        datetime.date(2024, 2, 1),
        np.datetime64("2024-02-01"),
        pd.Period("2024-02"),
        1706745600,
    ],
    ids=repr,
)
def test_a_moment_may_be_written_in_any_way_for_dates_or_epoch_seconds(at):
    seconds = 1706745600 + np.array([-1, 0, 1])
    for time in (seconds, 1.0 * seconds, pd.to_datetime(seconds, unit="s")):
        _, test = split(pd.DataFrame({"user": 1, "item": [1, 2, 3], "time": time}), at=at)
        assert test.to_frame()["item"].tolist() == [2, 3]


def test_nanoseconds_are_compared_exactly():
    time = 1706745600 * 10**9 + np.arange(3)
    log = pd.DataFrame({"user": 1, "item": [1, 2, 3], "time": time})
    assert len(split(log, at=time[1])[1]) == 2
    assert len(split(log, by="basket")[1]) == 1
    with pytest.raises(ValueError, match="different units"):
        split(log, at="2024-02-01")


def test_amounts_before_a_cut_are_not_rounded_by_later_events():
    random = np.random.default_rng(0)
    log = sessions().assign(user=1, value=random.random(120), weight=random.random(120))
    data = Interactions.from_frame(log, weight="weight", kind="counts", duplicates="sum")
    found = split(data, at=40)[0].events().to_frame()
    for name in ("value", "weight"):
        assert sorted(found[name]) == sorted(log[name][log["time"] < 40])


def test_ordered_rows_that_are_joined_stay_in_order():
    def ordered(*items):
        return Interactions.from_frame(pd.DataFrame({"user": 1, "item": items}), ordered=True)

    def sequence(data):
        return data.events().to_frame().set_index("time")["item"].sort_index().to_dict()

    both = ordered(1, 2, 3).extend(ordered(4, 4, 1))
    assert sequence(both) == dict(enumerate([1, 2, 3, 4, 4, 1]))
    train, test = split(both, 2, by="latest")
    assert sequence(test.extend(train)) == sequence(both)


@pytest.mark.parametrize("divide", [split, split_users, kfold])
@pytest.mark.parametrize("how", [{"by": "time"}, {"at": 2}])
def test_places_in_different_users_lists_are_not_compared(divide, how, tmp_path):
    # Repeats hide the lists' starts from the merged counts, which keep their latest times.
    (path := tmp_path / "lists.txt").write_text("1 5 6 7 5\n2 5 6 5\n")
    with pytest.raises(ValueError, match=r'own list\. Use by="latest"'):
        divide(read(path, layout="lists", ordered=True), **how)


def test_the_rows_of_an_ordered_frame_can_be_cut():
    frame = pd.DataFrame({"user": [1, 2, 1, 2], "item": [5, 6, 7, 8]})
    assert split(Interactions.from_frame(frame, ordered=True), at=3)[1].time.tolist() == [3]


def test_a_cut_is_recorded_and_its_parts_join_again():
    data = Interactions.from_frame(sessions())
    train, validation, test = split(data, validation=0.25, at=41)
    assert (len(train), len(validation)) == (45, 15)
    assert train.time.max() <= validation.time.min() <= validation.time.max() < 41
    assert "train of a split by time at 41" in repr(train)
    for parts in ((train, validation, test), split(data, at=[20, 41]), split_users(data, at=41)):
        assert from_arrays(*to_arrays(parts[0])).part == parts[0].part
        assert parts[0].extend(parts[1]).part.holds in (
            ("train", "validation"),
            ("history", "train"),
        )
        assert parts[0].extend(parts[1]).extend(parts[2]).part is None


@pytest.mark.parametrize("missing", [np.nan, np.datetime64("NaT", "s")])
@pytest.mark.parametrize(
    "call",
    [
        lambda data: split(data, at=40),
        lambda data: split(data, by="basket"),
        lambda data: split(data, by="time"),
        lambda data: split_users(data, by="time"),
        lambda data: split_users(data, at=40),
        lambda data: kfold(data, at=[20, 40]),
        lambda data: kfold(data, 2, by="later_users"),
    ],
)
def test_an_entry_with_no_time_is_refused_with_a_remedy_that_works(call, missing):
    data = Interactions.from_frame(sessions())
    time = data.time.astype(np.asarray(missing).dtype)
    time[[5, 50]] = missing
    with pytest.raises(ValueError, match=r"2 without.*data\.take\(pd\.notna\(data\.time\)\)"):
        call(data := replace(data, time=time))
    assert len(call(data.take(pd.notna(data.time)))) >= 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda log: split(log, 0.2, at=40), "Leave test= and by= out"),
        (lambda log: split(log, by="user", at=40), "Leave test= and by= out"),
        (lambda log: split(log, at=0), "times run from 0 to 81"),
        (lambda log: split(log, at=82), "times run from 0 to 81"),
        (lambda log: split(log, at=[40, 20]), "earliest to the latest"),
        (lambda log: split(log, at=[]), "earliest to the latest"),
        (lambda log: split(log, at=[20, 40, 60]), "use kfold"),
        (lambda log: split(log, at=[40.2, 40.7]), "No entry comes between 40.2 and 40.7"),
        (lambda log: kfold(log, at=[20, 40.2, 40.7]), "No entry comes between 40.2 and 40.7"),
        (lambda log: split(log, at="soon"), "not clearly a moment"),
        (lambda log: split(log, at="01/02/2024"), "not clearly a moment"),
        (lambda log: split(log, at=np.nan), "not clearly a moment"),
        (lambda log: split(log, at=True), "not clearly a moment"),
        (lambda log: split(log, at="2024-02-01"), "different units"),
        (lambda log: split(log[["user", "item"]], at=40), "ordered=True"),
        (lambda log: split(log.assign(time=1), by="basket"), "too small"),
        (lambda log: split_users(log, 3, at=40), "Leave users= and by= out"),
        (lambda log: split_users(log, at=80), "some user with two entries"),
        (lambda log: split_users(log.assign(time=log.index % 3), by="time"), 'by="latest"'),
        (lambda log: kfold(log, 3, at=40), "Leave folds= and by= out"),
    ],
)
def test_bad_requests(call, message):
    with pytest.raises(ValueError, match=message):
        call(sessions())
