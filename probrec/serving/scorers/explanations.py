"""The frames that `Fit.explain` returns: one score as a sum of contributions."""

from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike


def part(
    name: str,
    contributions: ArrayLike,
    because: Iterable[Hashable] = (None,),
    values: ArrayLike = np.nan,
) -> pd.DataFrame:
    """The rows of one part of a score, the largest in size first.

    Args:
        contributions: one number, or one for each of `because`.
        because: the raw ids of the items, or the users, whose entries make the contributions.
        values: those entries' values.
    """
    because = pd.Series(list(because), dtype=object)
    columns = {"part": name, "because": because, "value": values, "contribution": contributions}
    frame = pd.DataFrame(columns).astype({"value": float, "contribution": float})
    return frame.sort_values("contribution", key=np.abs, ascending=False, kind="stable")


def explanation(*parts: pd.DataFrame) -> pd.DataFrame:
    """The parts of a score as one frame."""
    return pd.concat(parts, ignore_index=True)
