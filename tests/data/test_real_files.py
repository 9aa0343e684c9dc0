"""Files in the forms of public data sets. Each remedy that an error suggests is followed."""

import csv
import io
import re

import numpy as np
import pandas as pd
import pytest

from probrec.data import Interactions, columns_of, from_arrays, read, to_arrays
from probrec.data.cleaning import require_same_unit
from probrec.data.ids import NAMELESS

from_frame = Interactions.from_frame


def entries(data):
    return list(data.to_frame().itertuples(index=False, name=None))


def epoch(date):
    return pd.Timestamp(date, tz="UTC").timestamp()


@pytest.fixture
def load(tmp_path):
    def load(text, **options):
        (tmp_path / "log.csv").write_text(text.replace(" / ", "\n") + "\n")
        return read(tmp_path / "log.csv", **options)

    return load


DAY = epoch("2019-10-01")
BANDS = 'u1 m1 Alpha 30 / u1 m2 "Open_Band 12 / u2 m1 Alpha 7 / u2 m3 Mix_12" 99'
PLAYS = [("u1", "m1", 30), ("u1", "m2", 12), ("u2", "m1", 7), ("u2", "m3", 99)]
VIDEOS = "user_id,video_id,date,time_ms,is_click,is_like / 0,1,20220430,1651300000000,1,0"
NEWS = "1\tU1\t11/13/2019 9:05:58 AM\tN1 N2 N3\tN7-1 N8-0"


def bands(sep):
    return " / ".join(row.replace(" ", sep) for row in BANDS.split(" / "))


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        (
            "1,501,2520377,pv,1511544070 / 1,502,4756105,buy,1511561733",
            {"user": 0, "item": 1, "time": 4},
            [(1, 501, 1, 1511544070), (1, 502, 1, 1511561733)],
        ),
        (
            "0\t2019-10-01T00:00:00Z\t3.23\t-97.79\t22847",
            {"user": 0, "item": 4, "time": 1},
            [(0, 22847, 1, DAY)],
        ),
        ("user,item,day / 1,2,20191001", {}, [(1, 2, 1, DAY)]),
        ("user,item,time / 1,2,Oct 2019", {}, [(1, 2, 1, DAY)]),
        (
            "user,item,time / 1,2,20191001 / 1,3,20191099 / 1,4,20199999",
            {},
            [(1, 2, 1, 20191001), (1, 3, 1, 20191099), (1, 4, 1, 20199999)],
        ),
        ("1,501,4,1511544070", {"user": 0, "item": 1, "value": 2}, [(1, 501, 4)]),
        ("rating,title,text,parent_asin,user_id / 5,Great,x,B01,A", {}, [("A", "B01", 5)]),
        ("event_time,product_id,user_id / 2019-10-01 00:00:00 UTC,5,1", {}, [(1, 5, 1, DAY)]),
        (
            "t_dat,customer_id,article_id / 2019-10-01,c1,0663713001",
            {},
            [("c1", "0663713001", 1, DAY)],
        ),
        ("user,item,when / 1,2,20191001 00:00:00", {"value": False}, [(1, 2, 1, DAY)]),
        ("user,title,genres,release_year,rating / 1,Up,A|B,2009,4", {}, [(1, "Up", 4)]),
        ("Movies / Title, Rating / Up, 4", {"user": False}, [(NAMELESS, "Up", 4)]),
        ("ann,Up,like / bob,Name,like", {"value": False}, [("ann", "Up", 1), ("bob", "Name", 1)]),
        (
            "Title / Apollo 13 / I, Tonya / #Alive / Film",
            {"user": False},
            [(NAMELESS, title, 1) for title in ("Apollo 13", "I, Tonya", "#Alive", "Film")],
        ),
        (
            "ann,R2 D2,Up / bob,Her",
            {"layout": "lists"},
            [("ann", "R2 D2", 1), ("ann", "Up", 1), ("bob", "Her", 1)],
        ),
        (
            r'"User-ID";"ISBN";"Book-Rating" / "7";"0155\"";"5" / "8";"\"044X\"";"7"',
            {},
            [(7, '0155"', 5), (8, '"044X"', 7)],
        ),
        ('user,item,rating,text / 1,2,3,"Good, cheap / Yes, I would, twice, too"', {}, [(1, 2, 3)]),
        (
            'user,item,text,rating / al,Up,"Good, cheap / Yes, I would, too",4',
            {},
            [("al", "Up", 4)],
        ),
        ('text,user,item,rating / "Good / film",1,2,3', {}, [(1, 2, 3)]),
        ("SessionId,ItemId,Time / 4,7,10.5", {}, [(4, 7, 1, 10.5)]),
        ("session_id,user_id,item_id / 4,5,7", {}, [(5, 7, 1)]),
        (
            "Date,Name,Year,Rating,Notes / 2019-10-01,Alpha,1999,4.5,seen twice",
            {"user": False},
            [(NAMELESS, "Alpha", 4.5, DAY)],
        ),
        (
            "user,item,event / 1,2,view / 1,3,buy",
            {"labels": {"view": 1, "buy": 5}},
            [(1, 2, 1), (1, 3, 5)],
        ),
    ],
)
def test_a_file_with_one_reading_is_read(load, text, options, expected):
    assert entries(load(text, **options)) == expected


@pytest.mark.parametrize(
    ("text", "options", "remedy", "expected"),
    [
        ("user_id;item_id / NA;10 / NA;11 / 17;10", {}, {"missing": "drop"}, [(17, 10, 1)]),
        ("user;item / NA;10 / 17;10", {}, {"text_ids": "user"}, [("NA", 10, 1), ("17", 10, 1)]),
        *[(bands(sep), {"value": 3}, {"quotes": False}, PLAYS) for sep in "\t,;| "],
        (
            'user;item;rating;text / 1;2;3;"a / 7;8;9;b"',
            {},
            {"quotes": True},
            [(1, 2, 3)],
        ),
        (
            'user,item,rating,title / 1,2,3,"Open / 1,3,4,Mix 12" / 2,2,5,x',
            {},
            {"quotes": False},
            [(1, 2, 3), (1, 3, 4), (2, 2, 5)],
        ),
        (
            'user,item,plays / al,"Open,3 / bo,Mix 12",4',
            {},
            {"quotes": False},
            [("al", '"Open', 3), ("bo", 'Mix 12"', 4)],
        ),
        *[
            (f"user,{name},title,rating / 1,Ritz,Great,5", {}, {"item": name}, [(1, "Ritz", 5)])
            for name in ("hotel_name", "appName", "event_name", "package", "page", "beverage")
        ],
        *[
            (f"1,2,{rating},881250949", given, {"value": 2}, [(1, 2, rating, 881250949)])
            for rating in (85, -7.5, 300)
            for given in ({"time": 3}, {"user": 0, "item": 1, "time": 3})
        ],
        ("1,2,-7.5,881250949", {"user": 0, "item": 1}, {"value": 2}, [(1, 2, -7.5)]),
        ("1,2,85,fine,881250949", {"time": 4}, {"value": 2}, [(1, 2, 85, 881250949)]),
        ('user,item / "1,014",10 / NA,11', {}, {"missing": "drop"}, [(1014, 10, 1)]),
        (
            "customer_id,article_id,t_dat / 1,2,2019-10-01 / 1,3,NULL",
            {"value": False},
            {"missing": "drop"},
            [(1, 2, 1, DAY)],
        ),
        (
            "al,Up,Her,It / bo,Up",
            {"value": False},
            {"layout": "lists"},
            [("al", "Up", 1), ("al", "Her", 1), ("al", "It", 1), ("bo", "Up", 1)],
        ),
        (VIDEOS, {"time": "date"}, {"value": "is_click"}, [(0, 1, 1, epoch("2022-04-30"))]),
        (VIDEOS, {"value": "is_like"}, {"time": "time_ms"}, [(0, 1, 0, 1651300000000)]),
        ("user,title,work,rating / 1,Great,B01,5", {}, {"item": "work"}, [(1, "B01", 5)]),
        ("user,title,place,rating / 1,Great,Cafe,5", {}, {"item": "place"}, [(1, "Cafe", 5)]),
        (
            'user\titem\tplays\tnote / 1\t"a\t5 / 2\tb"\t6\tx',
            {},
            {"quotes": False},
            [(1, '"a', 5), (2, 'b"', 6)],
        ),
        (
            "user,item,date / 1,2,20220430 / 1,3,20220431",
            {},
            {"time": False},
            [(1, 2, 1), (1, 3, 1)],
        ),
        (
            "user,item,c / 1,2,1.5 / 1,3,#DIV/0!",
            {"context": ["c"]},
            {"missing": "drop"},
            [(1, 2, 1, 1.5)],
        ),
        (
            "1,2,9,buy,7",
            {"user": 0, "item": 1, "time": 4, "labels": {"buy": 5}},
            {"value": 3},
            [(1, 2, 5, 7)],
        ),
        (
            "t_dat,customer_id,article_id,price / 2019-10-01,c1,7,0.05",
            {},
            {"value": False},
            [("c1", 7, 1, DAY)],
        ),
        ("Date,Title,Rating / 2019-10-01,Up,4", {}, {"user": False}, [(NAMELESS, "Up", 4, DAY)]),
        ("user,item,date / 1,2,01/10/2019", {}, {"dayfirst": True}, [(1, 2, 1, DAY)]),
        ("user,item,date / 1,2,10/01/2019", {}, {"dayfirst": False}, [(1, 2, 1, DAY)]),
        ("user,item,date / 1,2,soon", {}, {"time": False}, [(1, 2, 1)]),
        ("1,2,4,x / 1,3,5,y", {"user": 0, "item": 1}, {"value": 2}, [(1, 2, 4), (1, 3, 5)]),
        ("0 7 8 / 1 9", {}, {"layout": "lists"}, [(0, 7, 1), (0, 8, 1), (1, 9, 1)]),
        ("id,7,8 / 1,5, / 2,,3", {}, {"layout": "wide"}, [(1, 7, 5), (2, 8, 3)]),
        ("user,item,rating / 1,2,good", {}, {"labels": {"good": 3}}, [(1, 2, 3)]),
        (
            "user,item,event / 1,2,view / 1,3,skip",
            {"labels": {"view": 1}},
            {"unrated": "skip"},
            [(1, 2, 1)],
        ),
    ],
)
def test_the_remedy_of_an_error_reads_the_file(load, text, options, remedy, expected):
    (argument,) = remedy
    with pytest.raises(ValueError, match=f"{argument}=") as refusal:
        load(text, **options)
    assert len(str(refusal.value)) < 450
    assert entries(load(text, **options | remedy)) == expected


@pytest.mark.parametrize(
    "text", [NEWS, f"{NEWS} / 2\tU2\t11/14/2019 1:00:00 PM\t\tN7-0", "7: / 101,4,2005-01-02"]
)
def test_a_layout_that_would_misread_is_neither_advised_nor_taken(load, text):
    with pytest.raises(ValueError, match=r"log\.csv") as refusal:
        load(text)
    assert "layout=" not in str(refusal.value)
    with pytest.raises(ValueError, match="row of its own"):
        load(text, layout="lists")


@pytest.mark.parametrize(
    "text",
    [
        "order_id,product_id,add_to_cart_order,reordered / 1,2,1,0 / 2,3,1,0",
        "u1\tm1\tAlpha\tRock\tUS / u2\tm2\tBeta\tPop\tUK",
        "1,501,25203,4,7 / 2,502,47561,5,9",
    ],
)
def test_a_long_table_is_not_advised_another_layout(load, text):
    with pytest.raises(ValueError, match="user=") as refusal:
        load(text)
    assert "layout=" not in str(refusal.value)


def test_a_bare_matrix_is_advised_to_be_wide(load):
    matrix = np.random.default_rng(0).integers(0, 6, (8, 40))
    text = " / ".join(" ".join(map(str, row)) for row in matrix)
    with pytest.raises(ValueError, match='layout="wide"'):
        load(text)
    with pytest.raises(ValueError, match=r"user=False.*header=False"):
        load(text, layout="wide")
    data = load(text, layout="wide", user=False, header=False, unrated=0)
    np.testing.assert_array_equal(data.to_sparse().toarray(), matrix)


@pytest.mark.parametrize("sep", ",;\t")
@pytest.mark.parametrize("ids", ["{}", "u{}", "name"])
@pytest.mark.parametrize("at", range(4))
def test_reviews_are_read_and_stray_quotes_refused_in_any_column(load, sep, ids, at):
    frame = pd.DataFrame({"user": map(ids.format, range(8)), "item": range(8), "rating": 4})
    frame = frame.assign(timestamp=10**9)
    frame.insert(at, "text", ["Good, cheap\nWell, I give it, 5, or so\n10/10", "A\nfilm"] * 4)
    assert load(frame.to_csv(sep=sep, index=False)).items.tolist() == [*range(8)]
    frame["text"] = ["t0", "t1", '"Open Band', 'Mix 12"', "t4", "t5", "t6", "t7"]
    text = frame.to_csv(sep=sep, index=False, quoting=csv.QUOTE_NONE, quotechar="'")
    with pytest.raises(ValueError, match="quotes=False"):
        load(text)
    assert load(text, quotes=False).items.tolist() == [*range(8)]


def test_rows_with_commas_in_their_titles_do_not_vanish_between_quotes(load):
    rows = '1,1,30,"Open / 1,2,12,Earth, Wind / 2,1,7,Crosby, Stills / 2,3,9,Mix 12"'
    with pytest.raises(ValueError, match=r"row 2.*quotes="):
        load(f"user,item,plays,title / {rows}")


@pytest.fixture(params=["file", "frame"])
def either(request, load):
    def from_text(text, **options):
        return from_frame(pd.read_csv(io.StringIO(text.replace(" / ", "\n"))), **options)

    return load if request.param == "file" else from_text


WORDS = {"view": 1, "buy": 5}


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("user,item,event,quantity / 1,2,View,3 / 1,3,Buy,2", {"labels": WORDS}, "'Buy', 'View'"),
        ("user,item,event / 1,2,View", {"labels": WORDS}, "No column holds the words"),
        ("user,item,event / 1,2,view", {"labels": WORDS, "value": False}, "value="),
        ("user,item,rating / 1,2,0.5 / 1,3,2.5", {"labels": {0.5: 5, 1.5: 7}}, "'2.5' in row"),
        ("user,item / 1,N1 N2 N3", {}, 'several values.*text_ids="item"'),
    ],
)
def test_files_and_frames_are_refused_alike(either, text, options, message):
    with pytest.raises(ValueError, match=message):
        either(text, **options)


@pytest.mark.parametrize(
    ("text", "labels", "values"),
    [
        ("user,item,event,quantity / 1,2,view,3 / 1,3,buy,2", WORDS, [1, 5]),
        ("user,item,rating / 1,2,5 / 1,3,1", WORDS, [5, 1]),
        ("user,item / 1,2", WORDS, [1]),
        ("user,item,rating / 1,2,1.0 / 1,3,2.0", {1: 5, 2: 1}, [5, 1]),
        ("user,item,liked / 1,2,TRUE / 1,3,FALSE", {True: 5, False: 1}, [5, 1]),
    ],
)
def test_labels_apply_alike_to_files_and_frames_and_only_once(either, text, labels, values):
    data = either(text, labels=labels)
    assert data.value.tolist() == values
    assert from_frame(data.to_frame()[:1], labels=labels).value.tolist() == values[:1]


@pytest.mark.parametrize(
    ("name", "cells", "is_time"),
    [
        ("opened", [f"2019-10-1{n // 4}" for n in range(12)], False),  # One for each user.
        ("opened", [f"2019-10-1{n % 4}" for n in range(12)], False),  # One for each item.
        ("opened", [f"2019-10-1{n % 5}" for n in range(12)], True),
        ("opened", ["2019-10-10"] * 12, True),
        ("member_since", ["2019-10-10"], False),
        ("launch_date", ["2019-10-10"], False),
        ("invoice", ["20190101", "20190102"], False),
        ("app_version", ["10.11.12", "10.12.01"], False),
        ("size", ["34-26-36"], False),
        ("part", ["2019-45-77"], False),
    ],
)
def test_only_dates_of_the_entries_are_the_time(either, name, cells, is_time):
    rows = (f"{n // 4},{n % 4},3,{cell}" for n, cell in enumerate(cells))
    assert (either(" / ".join([f"user,item,rating,{name}", *rows])).time is not None) == is_time


def test_a_title_is_the_item_beside_columns_that_it_determines(either):
    rows = (f"{n // 2},{['Up,Pixar', 'Her,Warner'][n % 2]},4" for n in range(12))
    assert either(" / ".join(["user,title,studio,rating", *rows])).items.tolist() == ["Her", "Up"]


def test_an_error_lists_the_spare_columns_and_picks_none(load):
    with pytest.raises(ValueError, match=r"\['price', 'channel'\].*value=False") as refusal:
        load("t_dat,customer_id,article_id,price,channel / 2018-09-20,c1,7,0.05,2")
    assert not re.search("value=['\"]", str(refusal.value))


@pytest.mark.parametrize(
    "date",
    [
        "2019-10-13 00:00:00 UTC",
        "2019-10-13 02:00:00+02:00",
        "2019/10/13",
        "20191013",
        "20191013000000",
        "13 Oct 2019",
        "October 13, 2019",
        "Sun Oct 13 00:00:00 +0000 2019",
        "Sun, 13 Oct 2019 00:00:00 GMT",
        "10/13/2019 12:00:00 AM",
        "13.10.2019",
        "10/13/19",
        "13-Oct-19",
        "10 13, 2019",
    ],
)
def test_a_lone_column_of_dates_is_the_time_in_files_frames_and_requests(load, date):
    text = f'user,item,when\n1,2,"{date}"'
    frame = pd.read_csv(io.StringIO(text))
    for data in (load(text), from_frame(frame), frame):
        assert columns_of(data, ["time"])["time"].tolist() == [epoch("2019-10-13")]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        *[
            (cells, cells)
            for cells in (["1.1", "1.10", "2.0.1"], ["1.1", "1.10"], ["1", "2", "3+"])
        ],
        *[(cells, cells) for cells in (["02134", "2134", "K1A"], ["02134", "2134"], ["NA", "EU"])],
        (["1", "unknown"], ["1", "unknown"]),
        (["1", "2", "30"], [1, 2, 30]),
        (["9007199254740993001", "9007199254740993002"], [2**53 * 1000 + 1001 + n for n in (0, 1)]),
        (["0.5", "2", "-1e-3"], [0.5, 2.0, -0.001]),
        (["True", "false"], [True, False]),
    ],
)
def test_a_context_column_has_one_type(load, cells, expected):
    text = "user,item,rating,c / " + " / ".join(f"1,2,3,{cell}" for cell in cells)
    found = columns_of(load(text, context=["c"]), ["c"])["c"].tolist()
    assert [(type(cell), cell) for cell in found] == [(type(cell), cell) for cell in expected]


def test_a_frame_has_the_rules_of_a_file():
    frame = pd.DataFrame({"user": ["17", "NA", "18"], "item": 1, "c": [1, 2, "3+"]})
    with pytest.raises(ValueError, match=r'user id.*row 1.*missing="drop"'):
        from_frame(frame, context=["c"])
    data = from_frame(frame, context=["c"], missing="drop")
    assert entries(data) == [("17", 1, 1, "1"), ("18", 1, 1, "3+")]
    assert columns_of(frame, ["c"])["c"].tolist() == ["1", "2", "3+"]


def test_an_ordered_categorical_is_a_scale_whose_labels_are_kept():
    grades = pd.Categorical(["good", "bad"], ["bad", "ok", "good"], ordered=True)
    data = from_frame(pd.DataFrame({"user": 1, "item": [1, 2], "rating": grades}))
    data = from_arrays(*to_arrays(data))
    assert (data.value.tolist(), data.kind, data.rating_range) == ([3, 1], "ratings", (1, 3))
    later = pd.DataFrame({"user": 2, "item": [1], "rating": ["ok"]})
    assert data.extend(from_frame(later, labels=data.labels)).value.tolist() == [3, 1, 2]
    with pytest.raises(ValueError, match="labels differ"):
        data.extend(from_frame(later, labels={"ok": 1}))


@pytest.mark.parametrize(
    "column",
    [
        pd.cut([1, 5, 9], 3),
        pd.qcut([0.1, 0.5, 0.9], 2),
        pd.cut(pd.date_range("2024-01-01", periods=3, tz="Europe/Paris"), 2),
        pd.interval_range(0, 3),
        pd.period_range("2024-01", periods=3, freq="M"),
        pd.Categorical(pd.period_range("2024-01-01", periods=3, freq="W")),
    ],
)
def test_intervals_and_periods_are_saved(column):
    data = from_frame(pd.DataFrame({"user": 1, "item": [1, 2, 3], "c": column}), context=["c"])
    pd.testing.assert_frame_equal(from_arrays(*to_arrays(data)).context, data.context)


def test_times_in_another_unit_are_refused():
    seconds = np.array([0, 1_600_000_000, 1_700_000_000])
    dates, steps = seconds.astype("datetime64[s]"), np.arange(5)
    for known, new in [(seconds * 1000, dates), (dates, seconds * 1000), (steps, dates)]:
        with pytest.raises(ValueError, match="different units"):
            require_same_unit(known, new)
    for known, new in [
        (seconds, dates),
        (steps, steps + 1e6),
        (dates, steps[:1]),
        (seconds, np.array([np.nan])),
    ]:
        assert require_same_unit(known, new) is None
