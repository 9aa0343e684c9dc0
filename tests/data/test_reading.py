import bz2
import csv
import gzip
import lzma
import os
from datetime import UTC, datetime

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from probrec.data import locate, read, split
from probrec.data.files import delimited
from probrec.ops import backend

HEADER = ["userId", "movieId", "rating", "timestamp"]
ROWS = [(1, 31, 2.5, 1260759144), (1, 1029, 3.0, 1260759179), (20, 31, 4.5, 835355493)]


def entries(data):
    return list(data.to_frame().itertuples(index=False, name=None))


@pytest.fixture
def load(tmp_path):
    def load(content, name="ratings.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read(path, **options)

    return load


@settings(derandomize=True, deadline=None, max_examples=120, database=None)
@given(
    separator=st.sampled_from([",", ", ", ";", "\t", "::", "|", " ", "   "]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    title=st.sampled_from(["", "Ratings", "# user and movie ratings, 2024", "Exported 2024-01-31"]),
    order=st.permutations(range(4)),
    quirks=st.sets(
        st.sampled_from(
            ["header", "quotes", "commas", "mark", "blank", "unended", "dates", "trailing", "upper"]
        )
    ),
)
def test_every_form_reads_the_same(tmp_path_factory, separator, ending, title, order, quirks):
    rows = [[str(cell) for cell in row] for row in ROWS]
    quoted = "quotes" in quirks and separator != "::"
    for row in rows:
        if "commas" in quirks and (quoted or "," not in separator):
            row[2] = row[2].replace(".", ",")
        if "dates" in quirks:
            row[3] = pd.Timestamp(int(row[3]), unit="s").isoformat()
    if "header" in quirks:
        names = [name.upper() if "upper" in quirks else name for name in HEADER]
        rows = [[row[at] for at in order] for row in [names, *rows]]
    end = separator * ("trailing" in quirks)
    lines = [separator.join(f'"{c}"' if quoted else c for c in row) + end for row in rows]
    if "blank" in quirks:
        lines = ["", *lines[:2], "", separator * 3, *lines[2:], ""]
    text = ending.join([title] * bool(title) + lines) + ending * ("unended" not in quirks)
    path = tmp_path_factory.getbasetemp() / "variant.txt"
    path.write_bytes(text.encode("utf-8-sig" if "mark" in quirks else "utf-8"))
    assert entries(read(path)) == ROWS


@settings(derandomize=True, deadline=None, max_examples=50, database=None)
@given(
    st.lists(
        st.text('01a.-,;"\n é東', min_size=1, max_size=5).filter(lambda s: s == s.strip()),
        min_size=1,
        max_size=5,
        unique=True,
    ),
    st.sampled_from(",;\t"),
)
def test_what_the_csv_module_writes_is_read_back(tmp_path_factory, ids, separator):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    rows = [("u", item, 1) for item in [*ids, "x"]]
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([("user", "item", "rating"), *rows])
    assert entries(read(path)) == rows


def test_compressed_and_parquet_files(load):
    frame = pd.DataFrame(ROWS, columns=HEADER)
    for suffix, module in {"gz": gzip, "bz2": bz2, "xz": lzma}.items():
        assert entries(load(module.compress(frame.to_csv().encode()), f"r.csv.{suffix}")) == ROWS
    frame["timestamp"] = pd.to_datetime(frame["timestamp"], unit="s", utc=True)
    assert entries(load(frame.set_index("userId").to_parquet(), "r.parquet")) == ROWS
    assert load(frame.to_parquet(), "r.parquet", text_ids="user").users.tolist() == ["1", "20"]


@pytest.mark.parametrize(
    ("cells", "ids"),
    [
        (["-1", "0", "9007199254740993001"], [-1, 0, 9007199254740993001]),
        (["1", "18446744073709551615"], [1, 2**64 - 1]),
        (["1.0", "20.0"], [1, 20]),
        (["7", '"1,014"'], [7, 1014]),
        (["7", "1\u00a0014"], [7, 1014]),
        (["1014", '"1,014"'], ["1014", "1,014"]),
        (["823", "823.914"], ["823", "823.914"]),
        *[(["7", odd], ["7", odd]) for odd in ("007", "0439X", "+7", "-0", "0x1F", "7.0")],
        (["1", "9" * 25], ["1", "9" * 25]),
        (["-1", str(2**64 - 1)], ["-1", str(2**64 - 1)]),
    ],
)
def test_ids_are_integers_only_when_nothing_is_lost(load, cells, ids):
    data = load("user,item,rating\n" + "".join(f"{cell},1,5\n" for cell in cells))
    assert data.to_frame()["user"].tolist() == ids


def test_the_remedy_for_mismatched_id_types_works(load):
    train = load("user,isbn,rating\n1,0439X,5\n1,312,4\n")
    test = "user,isbn,rating\n1,312,3\n"
    with pytest.raises(ValueError, match='text_ids="item"'):
        locate(train.items, load(test).items, "item")
    both = train.extend(load(test, text_ids="item"))
    assert entries(both) == [(1, "0439X", 5), (1, "312", 3)]


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("ann,tea\nbo,jam\nann,tea\n", {}, [("bo", "jam", 1), ("ann", "tea", 2)]),
        ("ann,0439X,5\n2,3,4\n", {}, [("ann", "0439X", 5), ("2", "3", 4)]),
        ("u,i,5\nv,j,4\n", {}, [("u", "i", 5), ("v", "j", 4)]),
        ("user 1\titem 2\t5\n", {}, [("user 1", "item 2", 5)]),
        ("1,2,881250949\n", {}, [(1, 2, 1, 881250949)]),
        ("1,2,881250949,4\n", {}, [(1, 2, 4, 881250949)]),
        ("5,1,2\n", {"user": 1, "item": 2, "value": 0}, [(1, 2, 5)]),
        ("1::a:b::5\n", {}, [(1, "a:b", 5)]),
        ("userID\tartistID\tweight\n2\t51\t13883\n", {}, [(2, 51, 13883)]),
        ("# user item rating\n1 2 3\n", {}, [(1, 2, 3)]),
        ("wer;was;note\n1;2;3\n", {"user": "wer", "item": "was", "value": "note"}, [(1, 2, 3)]),
        ("wer;was\n1;2\n", {"user": 0, "item": 1, "header": True}, [(1, 2, 1)]),
        ("ann,tea\n1,2\n", {"header": False}, [("ann", "tea", 1), ("1", "2", 1)]),
        ("user,item\n1,2\nuser,item\n3,4\n", {}, [(1, 2, 1), (3, 4, 1)]),
        ("user,item,rating,time\n1,2,3,\n", {}, [(1, 2, 3)]),
        ("user,item,rating,tags\n1,2,3,a|b\n4,5,1\n", {}, [(1, 2, 3), (4, 5, 1)]),
        ('user,item,rating,text\n1,2,3,"a\n7,8,9,b"\n', {"quotes": True}, [(1, 2, 3)]),
        ("user,item,rating\n1,2,NA\n,2,3\n1,3,4\n", {"missing": "drop"}, [(1, 3, 4)]),
        ("user;item;plays\n1;2;1.234\n", {"decimal": ","}, [(1, 2, 1234)]),
        ("user;item;plays\n1;2;1.234\n", {"decimal": "."}, [(1, 2, 1.234)]),
        ("user;item;plays\n1;2;1\u00a0234,5\n", {}, [(1, 2, 1234.5)]),
        ('user,item,plays\n1,2,"1,234,567"\n', {}, [(1, 2, 1234567)]),
        (
            "user,item,date\n1,2,01.02.1970\n1,3,13.01.1970\n",
            {},
            [(1, 2, 1, 2678400), (1, 3, 1, 1036800)],
        ),
        ("user,item,date\n1,2,1970-01-01T02:00+01:00\n", {}, [(1, 2, 1, 3600)]),
    ],
)
def test_particular_files(load, text, options, expected):
    assert entries(load(text, **options)) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("user,item,rating\n", "no rows"),
        ("1\n2\n", "only one column"),
        ("wer,was,note\n1,2,3\n", r"\['wer', 'was', 'note'\].*user= and item="),
        ("1,2,3\nuser,item,rating\n4,5,1\n", "Row 1 looks like data"),
        ("1\n2,3,4\n5,6,1\n", "item id.*row 1"),
        ("ann,tea\nbo,jam,4\ncy,jam,5\n", "value.*row 1"),
        ("1,2,five\n3,4,5\n6,7,1\n", "'five' in row 1"),
        ("0,7,8,5\n1,7,9,4\n2,6,9,4\n", "positions"),
        ("1,2,3,4,5\n", "positions"),
        ("Title\n\nuser,item,rating\n1,2,3\n\n1,3,\n", r'row 6.*missing="drop"'),
        ("user,item,rating\n1,2,3\n1,3,4,5\n", "Row 3 has 4 cells"),
        ('user,item,rating,text\n1,2,3,"open\n4,5,1,b\n6,7,2,"c\n', "Row 2 has a stray quot"),
        ('user,item,plays\n1,2,"1,234"\n', "'1,234' in row 2.*decimal="),
        ("user;item;plays\n1;2;1.234\n", "decimal="),
        ("user,item,plays\n1,2,97\n1,3,1.552\n", "'1.552' in row 3.*decimal="),
        ("user,item,date\n1,2,01/02/2024\n", "day-first or month-first.*time=False"),
        ("user,item,rating\n1,2,3\n1,2,4\n", "duplicates="),
        ("user,item\né,1\n".encode("cp1252"), "encoding="),
        ("user,item\n1,1\n".encode("utf-16"), "encoding="),
        ("user,item\n1,1\n".encode("utf-16-le"), "encoding="),
    ],
)
def test_a_doubtful_file_names_its_cause(load, content, message):
    with pytest.raises(ValueError, match=rf"ratings\.csv.*{message}"):
        load(content)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_named_encoding(load, encoding):
    assert entries(load("user,item\né,1\n".encode(encoding), encoding=encoding)) == [("é", 1, 1)]


def test_other_and_damaged_files(load):
    with pytest.raises(ValueError, match="save it as CSV"):
        load(b"PK", "ratings.ods")
    with pytest.raises(ValueError, match="cut short"):
        load(gzip.compress(b"1,2,3\n")[:-6], "ratings.csv.gz")


def test_faults_beyond_the_first_rows_are_found(load):
    rows = [(n, n % 7, n / 4) for n in range(500)]
    text = "user,item,rating\n" + "".join(f"{u},{i},{r}\n" for u, i, r in rows)
    assert entries(load(text + "500, 3, 1\n")) == [*rows, (500, 3, 1)]
    with pytest.raises(ValueError, match="'x' in row 502"):
        load(text + "500,3,x\n")
    with pytest.raises(ValueError, match="Row 502 has 4 cells"):
        load(text + "500,3,1,1\n")


@pytest.mark.parametrize("sep", [",", ", ", " ", "::"])
def test_a_file_parsed_in_pieces_keeps_its_rows_and_their_numbers(load, monkeypatch, sep):
    monkeypatch.setattr(delimited, "_PIECE", r"(?:.*\n){1,7}")
    rows = [(n, f"é{n % 7}", n / 4) for n in range(120)]
    text = "user,item,rating\n" + "".join(f"{u},{i},{r}\n" for u, i, r in rows)
    text += "\n" * 20 + "# a,b,c,d,e,f\n" * 8 + "user,item,rating\n"
    assert entries(load(text.replace(",", sep))) == rows
    with pytest.raises(ValueError, match="Row 151 has 4 cells"):
        load((text + "1,a,2,3,4,5\n").replace(",", sep))


def test_a_large_file_is_cut_only_between_rows(load):
    rows = [(n, 2, 3) for n in range(160)]
    for note in ("x" * 100_000, '"' + "x\n" * 50_000 + '"'):
        text = "".join(f"{n},2,3,{note * (n >= 100)}\n" for n in range(160))
        assert entries(load("user,item,rating,note\n" + text)) == rows


def test_a_forked_process_may_read(load, monkeypatch):
    monkeypatch.setattr(backend, "_first_process", os.getppid)
    assert entries(load("user,item,rating\n1,2,3\n")) == [(1, 2, 3)]


@pytest.mark.parametrize(
    "dates",
    [
        ["2024-02-29", "1969-12-31 23:59:59", "2024-01-31T18:30"],
        ["2024-01-31T18:30:00.25Z", "2024-01-31T18:30:00-01:30"],
        ["2024-01-31T18:30:00Z", "2024-01-31 18:30:00"],
    ],
)
def test_iso_dates_are_epoch_seconds(load, dates):
    text = "user,item,date\n" + "".join(f"1,{n},{date}\n" for n, date in enumerate(dates))
    times = map(datetime.fromisoformat, dates)
    seconds = [time.replace(tzinfo=time.tzinfo or UTC).timestamp() for time in times]
    assert load(text).time.tolist() == seconds
    assert load(text + "2,1,\n", missing="drop").time.tolist() == seconds
    with pytest.raises(ValueError, match=f"'2023-02-29' in row {len(dates) + 2}"):
        load(text + "2,1,2023-02-29\n")


@pytest.mark.parametrize("first", ["2024-01-01", "2024-01-01T00:00:00.5"])
def test_the_dates_of_repeated_events_are_epoch_seconds_too(load, first):
    dates = [first, "2024-01-02", "2024-01-03", "2024-01-09"]
    rows = (f"1,{item},{date}\n" for item, date in zip("abca", dates, strict=True))
    data = load("user,item,date\n" + "".join(rows))
    seconds = [pd.Timestamp(date, tz="UTC").timestamp() for date in dates]
    train, test = split(data, 0.25, by="time")
    assert (sorted(train.time), test.time.tolist()) == (seconds[:3], seconds[3:])


def test_small_and_large_numbers_are_exact(load):
    rows = [(1, 2, 0.5, 7), (2**40, 2, 0.1, 2**33), (3, 2, 1e300, 9)]
    text = "user,item,rating,time\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)
    assert entries(load(text)) == rows
    assert entries(load(text + "4,2,NA,1\n", missing="drop")) == rows


@pytest.mark.parametrize(
    "gap",
    [
        "NA",
        "NaN",
        "NULL",
        "n/a",
        "\\N",
        "Infinity",
        "#N/A",
        "#DIV/0!",
        "#¡VALOR!",
        "#¿NOMBRE?",
        "#ЗНАЧ!",
        "#NV",
        "(blank)",
        "(en blanco)",
    ],
)
def test_a_placeholder_among_whole_number_ids_is_a_missing_id(tmp_path, gap):
    path = tmp_path / "ratings.csv"
    path.write_text(f"user,item,rating\n1,a,4\n{gap},a,3\n2,{gap},5\n,a,1\n")
    with pytest.raises(ValueError, match=r"2 row.*missing or empty user id.*row 3"):
        read(path)
    kept = read(path, missing="drop").to_frame()
    assert kept.to_numpy().tolist() == [[1, "a", 4], [2, gap, 5]]
    assert gap in read(path, missing="drop", text_ids="user").users


def test_ids_that_a_spreadsheet_rounded_are_refused(tmp_path):
    path = tmp_path / "ratings.csv"
    path.write_text("user,item,rating\n1,0439X,4\n1,9.78044E+12,3\n2,9.78044E+12,5\n")
    with pytest.raises(ValueError, match=r"'9.78044E\+12' in row 3.*text_ids=\"item\""):
        read(path)
    assert read(path, text_ids="item").items.tolist() == ["0439X", "9.78044E+12"]


def lines(text):
    return text.replace(" / ", "\n") + "\n"


EVENTS = "".join(f"p{n % 5},x{n % 7}\n" for n in range(30))
WIDE = [(1, 101, 5), (1, 102, 3), (1, 103, 4), (2, 101, 4), (2, 103, 2)]
LISTS = [(0, 11, 1), (0, 12, 1), (0, 13, 1), (1, 12, 1), (2, 11, 1), (2, 19, 1)]


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("user,item,liked / 1,2,TRUE / 2,3,FALSE", {}, [(1, 2, 1), (2, 3, 0)]),
        ("1,2,yes / 2,3,No", {}, [(1, 2, 1), (2, 3, 0)]),
        (
            "196,242,19971204 / 186,302,19980404",
            {},
            [(196, 242, 1, 881193600), (186, 302, 1, 891648000)],
        ),
        (
            "0,25,5,978824351 / 1,133,3,978300174",
            {},
            [(0, 25, 5, 978824351), (1, 133, 3, 978300174)],
        ),
        ("0,25,5,17 / 1,133,3,40", {}, [(0, 25, 5, 17), (1, 133, 3, 40)]),
        (
            "311,33,872,3 / 1025,275,265,4",
            {"user": 1, "item": 2, "value": 3},
            [(33, 872, 3), (275, 265, 4)],
        ),
        ("user_id:token item_id:token rating:float timestamp:float / 1 2 3 4", {}, [(1, 2, 3, 4)]),
        (
            "% bip / % 2 3 4 / 1 1 5 / # more, below, here, now / 2 3 4 / % end",
            {},
            [(1, 1, 5), (2, 3, 4)],
        ),
        ("user,item,rating / #1,2,3 / 4,5,1 / // the end", {}, [(4, 5, 1)]),
        ("user,item / p,x / # a note, here / q,y", {}, [("p", "x", 1), ("q", "y", 1)]),
        ("# item user rating / 1 2 3", {}, [(2, 1, 3)]),
        ("#go,a,3 / bo,a,4", {}, [("#go", "a", 3), ("bo", "a", 4)]),
        ("Exported,2024-01-31,by,me,today / 1,2,3 / 4,5,1", {}, [(1, 2, 3), (4, 5, 1)]),
        ('user\titem\trating / 1\t"Al" Y\t3', {}, [(1, "Al Y", 3)]),
        ("user,item,qty / 1,2,3 / 1,3,1.552", {"decimal": ","}, [(1, 2, 3), (1, 3, 1552)]),
        ("user,item,rating / 1,2,3.000 / 1,3,1.125", {}, [(1, 2, 3), (1, 3, 1.125)]),
        ("user,item,rating / 1,2,-1 / 1,3,4", {"unrated": -1}, [(1, 3, 4)]),
        ("user;item;rating / 1;2;? / 1;3;4,5", {"unrated": "?"}, [(1, 3, 4.5)]),
        (
            "user,item,rating,slot / 1,2,3,1 / 1,2,4,2",
            {"context": ["slot"]},
            [(1, 2, 3, 1), (1, 2, 4, 2)],
        ),
        ("1,2,top,3 / 1,2,low,4", {"context": [2]}, [(1, 2, 3, "top"), (1, 2, 4, "low")]),
        ("userId,101,102,103 / 1,5,3,4 / 2,4,,2", {"layout": "wide"}, WIDE),
        ("Title / ;101;102;103 / 1;5,0;3;4 / 2;4;NA;2", {"layout": "wide"}, WIDE),
        ("who,101,102,103 / 1,5,3,4 / 2,4,0,2", {"layout": "wide", "unrated": 0}, WIDE),
        ("movieId,1,2 / 101,5,4", {"layout": "wide"}, [(1, 101, 5), (2, 101, 4)]),
        (
            "user,Up,Heat / ann,5, / bo,,1",
            {"layout": "wide"},
            [("ann", "Up", 5), ("bo", "Heat", 1)],
        ),
        (
            "5 0 / 0 2",
            {"layout": "wide", "header": False, "user": False, "unrated": 0},
            [(0, 0, 5), (1, 1, 2)],
        ),
        ("0 11 12 13 / 1 12 / 2 11 19 / 3", {"layout": "lists"}, LISTS),
        ("user\titems / 0\t11,12,13 / 1\t12 / 2\t11,19", {"layout": "lists"}, LISTS),
        (
            'ann,"a, b",c / bo,c,',
            {"layout": "lists"},
            [("ann", "a, b", 1), ("ann", "c", 1), ("bo", "c", 1)],
        ),
    ],
)
def test_each_cell_takes_its_role(load, text, options, expected):
    assert entries(load(lines(text), **options)) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("user,item,opinion / 1,2,like / 2,3,dislike", "'opinion' holds.*value=False"),
        ("1,2,like / 2,3,dislike", "'like' in row 1"),
        ("user,item,note / " + "1,2, / " * 400 + "1,3,4", "'note' holds numbers"),
        ("7: / 101,4,2005-01-02 / 102,2,2005-03-04", "An id stands alone"),
        ("Film 7 / 101,4,2005-01-02 / Film 8 / 102,2,2005-03-04", "An id stands alone"),
        ("1 2 / 2 2 / 3 1 / 3 rows", "row 4 looks like a remark"),
        ("rater/film,1,2,3 / 1,5,3,4 / 2,4,1,2", 'layout="wide"'),
        ("%%MatrixMarket matrix coordinate real general / 3 4 2 / 1 1 5 / 2 3 4", "mmread"),
        ("% a matrix / 3 4 2 / 1 1 5 / 2 3 4", "header="),
        ("playlist,uri / " + EVENTS, "header="),
        ("V1,V2 / " + EVENTS, "header="),
        ("0,1,2 / " + "".join(f"{n},7,3 / " for n in range(1, 20)), "header="),
        ("user,item,rating / 1,2,3 / 2,2,4 / Total,2,7", "'Total' in row 4"),
        ("1,2 / 2,2 / exported,today / 3,1", "'exported' in row 3"),
        ("196,242,199712 / 186,302,199804", "years or dates"),
        ("2005-01-02,1,2 / 2005-03-04,1,3", "column 0 does not look like user ids"),
        ("1,4.5,20 / 1,3.5,21", "column 1 does not look like item ids"),
        ("311,33,872,3 / 1025,275,265,4", "column 3 looks like ratings"),
        ("2,33,872 / 0,275,265 / 1,33,410", "row numbers"),
        ("userId,101,102,103 / 1,5,3,4 / 2,4,1,2", 'layout="wide"'),
        (",101,102,103 / 1,5,,4 / 2,4,, / 3,1,1,1", 'layout="wide"'),
        ("user,Up,Heat / ann,5,3 / bo,4,1", 'layout="wide"'),
        ("0 11 12 13 / 1 12 / 2 11 13 18 19", 'layout="lists"'),
        ("".join(f"{n}{' 7' * (1 + n // 40)} / " for n in range(130)), 'layout="lists"'),
        ("user items / 0 11 12 13 / 1 12", 'layout="lists"'),
        ("0 11 12 / 1 12 / 2 11 13", 'layout="lists"'),
        ("0\t11,12,13 / 1\t12,14,15,16", 'layout="lists"'),
        ("1 2 / 0 " + " ".join(map(str, range(3000))), 'layout="lists"'),
        ("user," + ",".join(f"film {n}" for n in range(3000)) + " / 1" + ",3" * 3000, "wide"),
        ("user,item,rating / " + "".join(f"1,{n},{n or -1} / " for n in range(11)), "unrated=-1"),
        ("user,show_id,title,rating / 1,2,Up,3", "'show_id', 'title'.*item="),
        ('{"user": 1, "items": [2, 3]}', "several values"),
        ('{"user": 1, "item": 2} / {"user": 1,', "Not valid JSON"),
        ('{"user": 1, "item": 2, "rating": 3} / {"user": 1, "item": 3}', "record 2"),
    ],
    ids=lambda text: text[:30],
)
def test_what_does_not_look_like_its_role_is_refused(load, text, message):
    with pytest.raises(ValueError, match=message) as refusal:
        load(lines(text))
    assert len(str(refusal.value)) < 450


@pytest.mark.parametrize(
    ("text", "layout", "message"),
    [
        ("Up,Heat / 5,3 / 4,1", "wide", "user=False"),
        ("ann,5,3 / bo,4,1", "wide", "header=False"),
        ("5,0,1 / 0,2,3", "wide", "header=False"),
        ("0 11:5 12:3 / 1 12:4", "lists", "Row 1 holds values"),
    ],
)
def test_a_layout_that_does_not_fit_is_refused(load, text, layout, message):
    with pytest.raises(ValueError, match=message):
        load(lines(text), layout=layout)


def test_the_kind_and_the_source_are_kept(load):
    data = load("B01,AUSER1,5.0,1400000000\n", kind="ratings")
    assert entries(data) == [("B01", "AUSER1", 5, 1400000000)]
    assert "user='column 0' item='column 1' value='column 2' time='column 3'" in repr(data)
    assert (data.kind, load("0 11 12\n", layout="lists").kind) == ("ratings", "counts")


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("r.jsonl", lambda frame, path: frame.to_json(path, orient="records", lines=True)),
        ("r.json.gz", lambda frame, path: frame.astype(str).to_json(path, orient="records")),
        ("r.txt", lambda frame, path: frame.to_json(path, orient="records", lines=True)),
        ("r.feather", lambda frame, path: frame.to_feather(path)),
        ("r.csv.zip", lambda frame, path: frame.to_csv(path)),
        ("r.xlsx", lambda frame, path: frame.to_excel(path, startrow=2)),
        (
            "dated.xlsx",
            lambda frame, path: frame.assign(
                timestamp=pd.to_datetime(frame["timestamp"], unit="s")
            ).to_excel(path, index=False, header=False),
        ),
    ],
)
def test_every_format_reads_the_same(tmp_path, name, write):
    write(pd.DataFrame(ROWS, columns=HEADER), tmp_path / name)
    assert entries(read(tmp_path / name)) == ROWS


def test_a_wide_parquet_file_keeps_its_index(load):
    wide = pd.DataFrame(WIDE).pivot(index=0, columns=1, values=2).rename_axis(index=None)
    assert entries(load(wide.rename(columns=str).to_parquet(), "r.parquet", layout="wide")) == WIDE


@pytest.mark.parametrize("header", ["user,item,rating,review\n", ""])
def test_a_long_cell_of_several_lines(load, header):
    review = "so, so good\n" * 30_000
    data = load(f'{header}1,2,3,"{review}"\n4,5,1,dull\n', value=2)
    assert entries(data) == [(1, 2, 3), (4, 5, 1)]
