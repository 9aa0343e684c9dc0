import dataclasses

import numpy as np
import pandas as pd
import polars as pl
import pytest

from probrec.data import Interactions, columns_of, from_arrays, split, to_arrays

from_frame = Interactions.from_frame
CONTEXT = ["position", "device", "slot", "paid"]


def events(seed, size=60):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.integers(0, 5, (size, 2)), columns=["user", "item"])
    return frame.assign(plays=random.integers(1, 4, size), time=random.permutation(size))


def totals(frame, name="plays"):
    return frame.groupby(["user", "item"])[name].sum().to_dict()


def cells(data):
    found = totals(data.to_frame(), "value")
    assert len(found) == len(data)
    return found


def test_a_repeated_purchase_stays_in_training():
    frame = pd.DataFrame({"user": [1, 1, 2, 2, 1], "item": list("ababa"), "time": [1, 2, 3, 4, 9]})
    data = from_frame(frame)
    assert (len(data), cells(data)[1, "a"]) == (4, 2)
    train, test = split(data, 0.2, by="time")
    assert sorted(train.time) == [1, 2, 3, 4]
    assert (train.value.tolist(), cells(test)) == ([1] * 4, {(1, "a"): 1})


@pytest.mark.parametrize("seed", range(4))
def test_temporal_splits_divide_the_events_whatever_was_done_to_the_data(seed):
    frame = events(seed)
    first, second = (from_frame(half, duplicates="sum") for half in (frame[:25], frame[25:]))
    data = from_arrays(*to_arrays(first.extend(second)))
    data = data.take(np.random.default_rng(seed).permutation(len(data))).filter()
    assert cells(data) == totals(frame)
    latest = frame.groupby("user")["time"].rank(ascending=False) <= 2
    for by, size, late in (("time", 0.25, frame["time"] >= 45), ("latest", 2, latest)):
        train, test = split(data, size, by=by)
        assert (cells(train), cells(test)) == (totals(frame[~late]), totals(frame[late]))
        assert sorted(train.events().time) == sorted(frame["time"][~late])
        assert cells(train.extend(test)) == cells(data)


def test_events_share_a_change_to_their_count():
    data = from_frame(events(0), duplicates="sum")
    doubled = dataclasses.replace(data, value=2 * data.value)
    np.testing.assert_array_equal(doubled.events().value, 2 * data.events().value)


def test_extending_adds_counts_and_replaces_ratings():
    def cell(value, **options):
        return from_frame(pd.DataFrame({"user": [1], "item": 1, "value": value}), **options)

    assert cell(5, kind="counts").extend(cell(3)).value.tolist() == [8]
    assert cell(5, kind="ratings").extend(cell(1)).value.tolist() == [1]
    with pytest.raises(ValueError, match="kind="):
        cell(2).extend(cell(1))


@pytest.fixture
def log():
    frame = events(0).rename(columns={"plays": "position"})
    return frame.assign(
        clicked=frame["time"] % 3 // 2,
        device=np.where(frame["time"] % 2, "phone", "desk"),
        slot=pd.Categorical(frame["time"] % 4),
        paid=frame["time"] > 20,
    )


def test_context_goes_wherever_its_entries_go(log):
    data = from_frame(log, value="clicked", context=CONTEXT, kind="counts")
    expected = log.rename(columns={"clicked": "value"}).astype({"value": float})
    expected = expected[["user", "item", "value", "time", *CONTEXT]]
    train, test = split(data, by="time")
    for same in (
        data,
        data.take(np.arange(60)[::-1]),
        train.extend(test),
        data.filter(2, 2).reindex(range(9, -1, -1), range(7)),
        from_arrays(*to_arrays(data)),
        from_frame(data.to_frame(), context=CONTEXT),
    ):
        found, wanted = (
            f.sort_values("time", ignore_index=True) for f in (same.to_frame(), expected)
        )
        pd.testing.assert_frame_equal(found, wanted)
    assert "context ['position', 'device', 'slot', 'paid']" in repr(data)
    assert dict(data.to_sparse().todok().items()) == totals(log, "clicked")


def test_repeated_ratings_are_kept_or_averaged():
    frame = events(1).rename(columns={"plays": "rating"})
    data = from_arrays(*to_arrays(from_frame(frame, context=[])))
    assert len(data) == 60
    means = frame.groupby(["user", "item"])["rating"].mean().to_dict()
    assert cells(data.merged()) == pytest.approx(means)
    assert data.merged().rating_range == (1, 3)


def test_bad_context(log):
    gappy = log.assign(device=log["device"].where(log.index != 7))
    for frame, options, message in [
        (gappy, {"context": CONTEXT}, r"context in column 'device'.*row 7.*missing="),
        (log, {"context": ["page"]}, "'page'"),
        (log, {"context": ["clicked"]}, "role of its own"),
        (log, {"context": [], "duplicates": "sum"}, "Leave duplicates= out"),
    ]:
        with pytest.raises(ValueError, match=message):
            from_frame(frame, value="clicked", **options)
    kept = from_frame(gappy, value="clicked", context=CONTEXT, missing="drop")
    assert kept.context["position"].tolist() == log["position"].drop(7).tolist()


def test_columns_are_the_same_from_data_and_from_frames(log):
    dates = pd.to_datetime(log.pop("time"), unit="D")
    dated = log.assign(Timestamp=dates)
    data = from_frame(dated, value="clicked", context=CONTEXT)
    as_text = dated.assign(Timestamp=dates.astype(str))
    for source in (data, dated, as_text, pl.from_pandas(dated.drop(columns="slot"))):
        found = columns_of(source, ["time", "device"])
        assert found["time"].dtype == np.float64
        assert found["time"].tolist() == [date.timestamp() for date in dates]
        assert found["device"].tolist() == log["device"].tolist()
    assert np.isnan(columns_of(log, ["time"])["time"]).sum() == 60
    partly = data.extend(from_frame(log[:1], value="clicked"))
    for source, name in ((log, "page"), (data, "page"), (partly, "device")):
        with pytest.raises(ValueError, match=f"'{name}' is missing"):
            columns_of(source, [name])
