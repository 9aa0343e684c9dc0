"""`read`: a file of ratings or events, as `Interactions`."""

import bz2
import gzip
import io
import json
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, Literal

import pandas as pd

from probrec.data.building import ROW_ORDER, check_ordered, checked_labels, text_sides
from probrec.data.files import delimited, parsing, roles
from probrec.data.interactions import Interactions, in_seconds
from probrec.ops.executors import on_cores
from probrec.ops.settings import checked

_UNPACKERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_TYPED = {".parquet": pd.read_parquet, ".pq": pd.read_parquet, ".feather": pd.read_feather}
_OTHER_FORMATS = (".xls", ".ods", ".npz", ".npy", ".pkl", ".mat", ".tar", ".tgz", ".zst", ".7z")
_DAMAGE = (EOFError, gzip.BadGzipFile, lzma.LZMAError, zipfile.BadZipFile, zlib.error)


def read(
    path: str | os.PathLike[str],
    user: Hashable = None,
    item: Hashable = None,
    value: Hashable = None,
    time: Hashable = None,
    weight: Hashable = None,
    *,
    layout: str | None = None,
    context: Sequence[Hashable] | None = None,
    encoding: str = "utf-8-sig",
    sep: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    quotes: bool | None = None,
    text_ids: bool | str = False,
    labels: Mapping[Any, float] | None = None,
    ordered: bool = False,
    **options: Any,
) -> Interactions:
    """Read delimited text, JSON lines, xlsx, Parquet or Feather: plain, .gz, .bz2, .xz or .zip.

    The separator, titles above the table, the header and the decimal mark are told from the
    file; where that would be a guess, the error names the argument that decides it. Ids are
    integers when every id of the column is written as one, and text otherwise. Dates become
    epoch seconds.

    Args:
        path: the file.
        user, item, value, time, weight: a column's name or its position from 0; False if there
            is none. By default found by name or, with no header, in that order. Once a position
            is given, a file with no header has only the value and the time that are named.
        layout: "long" (a row for each entry), "wide" (a row for each user and a column for each
            item) or "lists" (each row is a user and then that user's items). By default long,
            and a file that looks like one of the others is refused.
        context: the names or positions of further columns to keep with each entry.
        encoding: the text encoding.
        sep: the separator; " " stands for any run of spaces and tabs.
        header: whether the table's first row names its columns.
        decimal: the decimal mark, "." or ",".
        quotes: whether quotation marks enclose cells. By default they do, and a file is refused
            if they seem to enclose whole rows.
        text_ids: "user", "item" or True (both): keep those ids as text even if all are integers.
        labels: the number that each word of the value column stands for.
        ordered: take the order of the rows as the time: 0, 1, 2, ... With layout="lists" it is
            each item's place in its user's list. A column of times is then ignored.
        options: `kind`, `unrated`, `users`, `items`, `scale`, `duplicates`, `missing` and
            `dayfirst`, as in `from_frame`.

    Examples:
        >>> pr.simulate_ratings(60, 40, density=0.4).to_frame().to_csv("ratings.csv", index=False)
        >>> pr.read("ratings.csv").shape
        (60, 40)
    """
    path = Path(path).expanduser()
    given = {"user": user, "item": item, "value": value, "time": time, "weight": weight}
    checked("layout", layout or "long", Literal["long", "wide", "lists"])
    checked("decimal", decimal or ".", Literal[".", ","])
    checked("quotes", quotes, bool | None)
    check_ordered(ordered, time)
    if ordered and layout == "wide":
        raise ValueError('A table with layout="wide" has no order of entries. Leave ordered= out.')
    as_text, words = text_sides(text_ids), checked_labels(labels)
    try:
        table = _load(path, encoding, keep_index=layout == "wide")
        if isinstance(table, str):
            sep = sep or delimited.find_separator(table, given, quotes)
            if layout == "lists":
                table = delimited.lists(table, sep, header, given)
            else:
                has_header = header is not False if layout == "wide" else header
                table = delimited.table(table, sep, has_header, given, quotes)
        elif layout == "lists":
            raise ValueError('layout="lists" is for delimited text. Use explode and from_frame.')
        if table.empty:
            raise ValueError("The file has no rows of data.")
        if layout == "wide":
            table, given = roles.from_wide(table, user), dict.fromkeys(given)
        if isinstance(table.columns, pd.RangeIndex):
            if header is None:
                roles.refuse_header(table)
            if layout is None and roles.are_lists(table, options.get("missing") == "drop"):
                raise ValueError(f'The rows seem to be lists: {roles.LISTS}, else layout="long".')
        table, names, extras = roles.assign(table, given, context, words or ())
        if ordered:
            names.pop("time", None)
        if table.index.name or layout == "wide":  # Only the rows of a text file are numbered.
            kept_as_text = [*as_text, "value"] if words else as_text
            types = {name: "text" if role in kept_as_text else role for role, name in names.items()}
            table = _parsed(table, types | dict.fromkeys(extras, "context"), decimal, sep)
            if "user" in names and "user" not in as_text:
                roles.refuse_remarks(table[names["user"]], table[names["item"]])
        options |= {role: names.get(role, False) for role in given}
        if ordered and layout == "lists":  # One line does not come after another in time.
            table[ROW_ORDER] = table.groupby("user", sort=False, dropna=False).cumcount().to_numpy()
            options["time"] = ROW_ORDER
        else:
            options["ordered"] = ordered
        options["context"] = None if context is None else extras
        words = words if "value" in names else None
        data = Interactions.from_frame(table, labels=words, text_ids=text_ids, **options)
        if not len(data):
            raise ValueError("The file has no rows of data.")
    except UnicodeError as error:
        raise ValueError(
            f"{path.name} is not {encoding.removesuffix('-sig')} text ({error}). Name its "
            'encoding, such as encoding="cp1252" or encoding="utf-16".'
        ) from None  # The error holds the file's bytes.
    except _DAMAGE as error:
        raise ValueError(f"{path.name} is damaged or cut short. Copy it again.") from error
    except ValueError as error:
        raise ValueError(f"{path.name}: {error}") from error
    return in_seconds(data)


def _parsed(
    table: pd.DataFrame, types: Mapping[Hashable, str], decimal: str | None, sep: str | None
) -> pd.DataFrame:
    """Those columns of a table of text that have a type, each parsed on a core of its own."""
    columns = on_cores(lambda name: parsing.parsed(table[name], types[name], decimal, sep), types)
    return pd.DataFrame(dict(zip(types, columns, strict=True)), table.index, copy=False)


def _load(path: Path, encoding: str, keep_index: bool) -> pd.DataFrame | str:
    """The file as a frame, or as text if it is delimited. `keep_index` is for a wide table."""
    suffix, file = _unpacked(path)
    with file:
        if suffix in _TYPED:
            frame = _TYPED[suffix](file, dtype_backend="numpy_nullable")
            keep_index &= not isinstance(frame.index, pd.RangeIndex)
            frame = frame.reset_index(drop=not (keep_index or any(frame.index.names)))
            return frame.rename(columns=str)
        if suffix == ".xlsx":
            sheet = pd.read_excel(file, header=None, dtype=str, na_filter=False, engine="openpyxl")
            return sheet.to_csv(header=False, index=False, lineterminator="\n")
        with io.TextIOWrapper(file, encoding) as decoded:
            text = decoded.read()
    if "\0" in text:
        raise UnicodeError("it holds NUL characters")
    if not text or text.isspace():
        raise ValueError("The file is empty.")
    if text[:14].lower() == "%%matrixmarket":
        raise ValueError("This is a matrix. Use Interactions.from_matrix(scipy.io.mmread(path)).")
    if suffix not in (".json", ".jsonl", ".ndjson") and not re.match(r'\s*(\[\s*)?\{\s*"', text):
        return text
    if not re.match(r"\s*\[\s*\{", text):  # JSON lines become one array.
        text = "[" + re.sub(r"(?<=\S)(?=[ \t]*\n\s*\S)", ",", text) + "]"
    try:
        records = json.loads(text, parse_float=str, parse_int=str)
        records = pd.DataFrame([{**record} for record in records], dtype="string")
    except (json.JSONDecodeError, TypeError) as error:
        raise ValueError(f"Not valid JSON ({error}). Write one object on each line.") from error
    return records.astype(parsing.TEXT).set_axis(pd.RangeIndex(1, len(records) + 1, name="record"))


def _unpacked(path: Path) -> tuple[str, IO[bytes]]:
    """The suffix of the file inside any compression, and its bytes."""
    suffix = path.suffix.lower()
    inner = Path(path.stem).suffix.lower() if suffix in _UNPACKERS else suffix
    if path.is_dir() or inner in _OTHER_FORMATS:
        raise ValueError(
            "Expected one file of delimited text, JSON lines, xlsx, Parquet or Feather. Unpack "
            "it or save it as CSV, or load it and use Interactions.from_frame or from_matrix."
        )
    if suffix != ".zip":
        return inner, _UNPACKERS.get(suffix, open)(path, "rb")
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not re.search(r"/$|(^|/)\.\w", name)]
        if len(names) != 1:
            raise ValueError(f"The archive holds {len(names)} files. Unpack it and read one.")
        return Path(names[0]).suffix.lower(), archive.open(names[0])
