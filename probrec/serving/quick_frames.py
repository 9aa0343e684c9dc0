"""Small frames, made quickly: pandas would take half of a request's time."""

import functools
from typing import Any

import numpy as np
import pandas as pd

from probrec.data.ids import as_ids


def frame_of(columns: dict[str, Any]) -> pd.DataFrame:
    """A frame that owns these arrays. Most of the usual way's time goes on the columns' names."""
    frame = pd.DataFrame(dict(enumerate(columns.values())), copy=False)
    frame.columns = _names(*columns).view()
    return frame


@functools.cache
def _names(*names: str) -> pd.Index:
    return pd.Index(names)


def taken(catalogue: pd.Index, positions: np.ndarray) -> Any:
    """The ids at some positions, as a frame's column. An array is far quicker than an index."""
    if isinstance(catalogue.dtype, pd.StringDtype):
        return catalogue.array.take(positions)
    return (catalogue.to_numpy() if catalogue.dtype.kind == "i" else catalogue).take(positions)


def distinct(ids: pd.Index) -> pd.Index:
    """Each id once, in the order given."""
    return ids.unique() if len(ids) > 1 else ids


def numbered(ids: pd.Index) -> tuple[np.ndarray, pd.Index]:
    """Each user id's position among the `distinct` ones, and those."""
    if len(ids) == 1:
        return np.zeros(1, int), ids
    positions, found = ids.factorize()
    return positions, as_ids(found, "user")
