import bz2
import csv
import gzip
import lzma

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from probrec.data import delimited, locate, read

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
        *[(["7", odd], ["7", odd]) for odd in ("007", "0439X", "NA", "+7", "-0", "0x1F", "7.0")],
        (["1", "9" * 25], ["1", "9" * 25]),
    ],
)
@pytest.mark.parametrize("block", [1, 1000])
def test_ids_are_integers_only_when_nothing_is_lost(load, monkeypatch, cells, ids, block):
    monkeypatch.setattr(delimited, "_BLOCK", block)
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
        ('user,item,rating,text\n1,2,3,"a\n7,8,9,b"\n', {}, [(1, 2, 3)]),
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
        load(b"PK", "ratings.xlsx")
    with pytest.raises(ValueError, match="cut short"):
        load(gzip.compress(b"1,2,3\n")[:-6], "ratings.csv.gz")


def test_many_blocks_keep_their_rows_and_row_numbers(load, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK", 200)
    rows = [(n, n % 7, n / 4) for n in range(500)]
    text = "user,item,rating\n" + "".join(f"{u},{i},{r}\n" for u, i, r in rows)
    assert entries(load(text + "500, 3, 1\n")) == [*rows, (500, 3, 1)]
    with pytest.raises(ValueError, match="'x' in row 502"):
        load(text + "500,3,x\n")
    with pytest.raises(ValueError, match="Row 502 has 4 cells"):
        load(text + "500,3,1,1\n")


def test_blocks_of_small_and_large_numbers_join_exactly(load, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK", 1)
    rows = [(1, 2, 0.5, 7), (2**40, 2, 0.1, 2**33), (3, 2, 1e300, 9)]
    text = "user,item,rating,time\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)
    assert entries(load(text)) == rows
    assert entries(load(text + "4,2,NA,1\n", missing="drop")) == rows


@pytest.mark.parametrize("gap", ["NaN", "NULL", "n/a", "\\N", "Infinity", "#N/A", "#DIV/0!"])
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
