"""Splitting delimited text of a known layout into columns.

Regular files go through Arrow's parser, a block at a time on several threads. The standard
library's parser takes the rest (ragged rows, cells of several lines) and words the errors.
"""

from collections.abc import Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import IO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from probrec.data.layout import Layout, filled_width, split_rows, usual

_BLOCK = 2**21  # Characters.
_THREADS = 4
_WIDER = {pa.int32(): pa.int64(), pa.float32(): pa.float64()}
_STAND_IN = "\x1f"  # For a separator of several characters, which Arrow does not take.


def read_columns(
    file: IO[str], layout: Layout, wanted: Sequence[int], floats: Collection[int]
) -> pd.DataFrame:
    """The wanted columns, indexed by row number, without blank rows and with null for blank cells.

    A column is text, unless it can be held as integers that spell that text exactly, or is one of
    `floats` and holds plain numbers.
    """
    file.seek(0)
    frame = _split_in_blocks(file, layout, wanted, floats)
    if frame is None:
        file.seek(0)
        frame = _split_row_by_row(file, layout, wanted)
    first = frame[wanted[0]]
    if layout.header and first.dtype.kind == "U":  # Files joined end to end repeat the header.
        suspects = frame[first.isin([layout.header[wanted[0]]])].astype(str)
        repeats = suspects.eq([layout.header[at] for at in wanted]).all(axis=1)
        frame = frame.drop(suspects.index[repeats]) if repeats.any() else frame
    return (frame.dropna(how="all") if first.hasnans else frame).rename_axis("row")


def cast(text: pa.Array | pa.ChunkedArray, dtype: pa.DataType) -> pa.Array | pa.ChunkedArray | None:
    """The text as values of one type, or None if some of it is not."""
    try:
        text[:100].cast(dtype)  # Fail early: Arrow tries every cell before it raises.
        return text.cast(dtype)
    except pa.ArrowInvalid:
        return None


def exact_integers(
    text: pa.Array | pa.ChunkedArray, dtype: pa.DataType
) -> pa.Array | pa.ChunkedArray | None:
    """The text as integers, or None unless they spell it exactly (7 does not spell 007)."""
    integers = cast(text, dtype)
    if integers is None:
        return None
    unusual = text.filter(pc.less(text, "1"))  # Those that begin with a zero or a sign.
    return integers if unusual.cast(dtype).cast(text.type).equals(unusual) else None


def _split_in_blocks(
    file: IO[str], layout: Layout, wanted: Sequence[int], floats: Collection[int]
) -> pd.DataFrame | None:
    """The columns, or None unless every line is one row of the same length."""
    list(islice(iter(file.readline, ""), layout.skip))
    jobs: list[Future] = []
    with ThreadPoolExecutor(min(_THREADS, pa.cpu_count())) as pool:
        while text := file.read(_BLOCK):
            jobs.append(pool.submit(_split_block, text + file.readline(), layout, wanted, floats))
            if len(jobs) > 2 * _THREADS and jobs[-2 * _THREADS].result() is None:
                return None
    blocks = [job.result() for job in jobs]
    if not blocks or any(block is None for block in blocks):
        return None
    columns = {}
    for at in wanted:
        parts = [block.pop(at) for block in blocks]
        types = {part.type for part in parts}
        if len(types) > 1:
            parts = [part.cast(_WIDER.get(part.type, part.type)) for part in parts]
            parts = [part.cast(pa.string()) for part in parts] if pa.string() in types else parts
        columns[at] = pd.arrays.ArrowExtensionArray(pa.chunked_array(parts))
    frame = pd.DataFrame(columns, copy=False)
    frame.index += layout.skip + 1
    return frame


def _split_block(
    text: str, layout: Layout, wanted: Sequence[int], floats: Collection[int]
) -> dict[int, pa.Array] | None:
    separator = layout.separator
    quoted = len(separator) == 1 and '"' in text
    if quoted and (text.count('"') % 2 or f'{separator} "' in text):
        return None
    if len(separator) > 1:
        text, separator = text.replace(separator, _STAND_IN), _STAND_IN
    source = text.encode()
    names = [str(at) for at in range(max(layout.width, usual(map(len, layout.sample))))]
    spare = names[layout.width :]
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(source),
            pyarrow.csv.ReadOptions(
                column_names=names, use_threads=False, block_size=len(source) + 1
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator, quote_char=quoted and '"', ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                include_columns=[names[at] for at in wanted] + spare,
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid:
        return None
    if any(table[name].null_count < len(table) for name in spare):
        return None
    if quoted and len(table) != text.count("\n") + (not text.endswith("\n")):
        return None
    return {at: _narrowed(table[names[at]], at in floats) for at in wanted}


def _narrowed(column: pa.ChunkedArray, is_float: bool) -> pa.Array:
    text = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    numbers = cast(text, pa.float64()) if is_float else exact_integers(text, pa.int64())
    if numbers is not None:  # In half the memory if they fit.
        small = numbers.cast(pa.float32() if is_float else pa.int32(), safe=False)
        return small if small.cast(numbers.type).equals(numbers) else numbers
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.equal(text, ""), None, text)


def _split_row_by_row(file: IO[str], layout: Layout, wanted: Sequence[int]) -> pd.DataFrame:
    numbers: list[int] = []
    columns: dict[int, list[str | None]] = {at: [] for at in wanted}
    for number, cells in split_rows(file, layout.separator, strict=True, skip=layout.skip):
        if any(cells[layout.width :]):
            raise ValueError(
                f"Row {number} has {filled_width(cells)} cells where {layout.width} are expected: "
                f"{cells}. Put quotes around a cell that contains {layout.separator!r}."
            )
        numbers.append(number)
        for at, column in columns.items():
            column.append(cells[at] or None if at < len(cells) else None)
    return pd.DataFrame(columns, index=numbers, dtype=pd.ArrowDtype(pa.string()))
