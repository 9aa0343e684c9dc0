"""`read`: a ratings file in any ordinary form, as `Interactions`."""

import gzip
import lzma
import os
import zlib
from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probrec.data.cleaning import check_choice
from probrec.data.columns import by_name, find_columns
from probrec.data.interactions import Interactions

_OTHER_FORMATS = {"xls", "xlsx", "ods", "json", "jsonl", "zip", "npz", "npy", "mtx"}


def read(
    path: str | os.PathLike[str],
    user: Hashable = None,
    item: Hashable = None,
    value: Hashable = None,
    time: Hashable = None,
    weight: Hashable = None,
    *,
    encoding: str = "utf-8-sig",
    sep: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    text_ids: bool | str = False,
    **options: Any,
) -> Interactions:
    """Read delimited text (plain, .gz, .bz2 or .xz) or Parquet.

    The separator, titles above the table, the header and the decimal mark are told from the
    file; where that would be a guess, the error names the argument that settles it. Ids are
    integers when every id of the column is written as one, and text otherwise. Dates become
    epoch seconds.

    Args:
        user, item, value, time, weight: a column's name or its position from 0; False if there
            is none. By default found by name or, with no header, in that order.
        encoding: the text encoding.
        sep: the separator; " " stands for any run of spaces and tabs.
        header: whether the table's first row names its columns.
        decimal: the decimal mark, "." or ",".
        text_ids: "user", "item" or True (both): keep those ids as text even if all are integers.
        options: `users`, `items`, `scale`, `duplicates` and `missing`, as in `from_frame`.
    """
    path = Path(path).expanduser()
    given = {"user": user, "item": item, "value": value, "time": time, "weight": weight}
    if decimal is not None:
        check_choice("decimal", decimal, (".", ","))
    if not isinstance(text_ids, bool):
        check_choice("text_ids", text_ids, ("user", "item"))
    as_text = [kind for kind in ("user", "item") if text_ids in (True, kind)]
    try:
        if path.is_dir() or set(path.name.lower().split(".")[1:][-2:]) & _OTHER_FORMATS:
            raise ValueError(
                "Expected one file of delimited text or Parquet. Unpack it or save it as CSV, or "
                "load it with pandas and use Interactions.from_frame."
            )
        if path.suffix.lower() in (".parquet", ".pq"):
            frame, names = _read_parquet(path, given, as_text)
        else:
            from probrec.data.text import read_text  # Only reading needs pyarrow.

            frame, names = read_text(path, given, as_text, encoding, sep, header, decimal)
        data = Interactions.from_frame(
            frame, *(names.get(role, False) for role in given), **options
        )
        if not len(data):
            raise ValueError("The file has no rows of data.")
    except UnicodeError as error:
        raise ValueError(
            f"{path.name} is not {encoding.removesuffix('-sig')} text ({error}). Name its "
            'encoding, such as encoding="cp1252" or encoding="utf-16".'
        ) from error
    except (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error) as error:
        raise ValueError(
            f"{path.name} is damaged or cut short ({error}). Copy it again."
        ) from error
    except ValueError as error:
        raise ValueError(f"{path.name}: {error}") from error
    return data if data.time is None else replace(data, time=_epoch_seconds(data.time))


def _read_parquet(
    path: Path, given: dict[str, Any], as_text: list[str]
) -> tuple[pd.DataFrame, dict[str, Hashable]]:
    frame = pd.read_parquet(path, dtype_backend="numpy_nullable")
    frame = frame.reset_index(drop=not any(frame.index.names))
    names = find_columns(frame, by_name(given, list(frame.columns)))
    return frame.astype({names[kind]: "string" for kind in as_text}), names


def _epoch_seconds(time: np.ndarray) -> np.ndarray:
    if time.dtype.kind == "M":
        time = (time - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    whole = time.dtype.kind == "i" or ((time % 1 == 0).all() and np.abs(time).max() < 2**53)
    return time.astype(np.int64, copy=False) if whole else time
