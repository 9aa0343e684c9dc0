"""What the order of picks says: which of a user's count most, what follows what, what is rising."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from probrec.ops.sampling import cell_uniforms
from probrec.serving.query import Histories

HALF_LIVES = (1, 4, 16)
"""Of a pick's weight, in the user's own later picks."""

PROFILES = 2 + len(HALF_LIVES)

_REACH, _MOST_PAIRS, _FADING = 16, 2**24, 0.85
_TREND = 0.05
"""The half-life of a pick in an item's trend, as a share of all the picks."""


def _above(row: np.ndarray, values: np.ndarray) -> np.ndarray:
    """(entries,) how many others of its row have a higher value; a tie counts for a half."""
    order = np.lexsort((-values, row))
    row, values = row[order], values[order]
    is_first = np.r_[True, (row[1:] != row[:-1]) | (values[1:] != values[:-1])][: len(row)]
    begins, run = np.flatnonzero(is_first), is_first.cumsum() - 1
    middles = begins + (np.diff(begins, append=len(row)) - 1) / 2
    above = np.empty(len(row), np.float32)
    above[order] = middles[run] - row.searchsorted(row)
    return above


def profiles(histories: Histories, wanted: Any) -> np.ndarray:
    """(`PROFILES`, entries) ways to weigh a history; those not `wanted` may be left as ones.

    They are: all alike; by the value's place among the user's own, from 0 to 2; and by age, for
    each of `HALF_LIVES`. Picks with no time are a user's latest, since they came after the fit.
    """
    row, table = histories.row, np.ones((PROFILES, len(histories.item)), np.float32)
    if wanted[1]:
        table[1] = 2 - (2 * _above(row, histories.value) + 1) / np.diff(histories.indptr)[row]
    if wanted[2:].any():
        time = np.zeros(len(row)) if histories.time is None else histories.time
        age = _above(row, np.nan_to_num(time, nan=np.inf))
        table[2:] = np.exp2(np.maximum(-age / np.array(HALF_LIVES, np.float32)[:, None], -40))
    return table


def successions(histories: Histories, amounts: np.ndarray, items: int) -> sparse.csr_array:
    """(items, items) how often the column's item came soon after the row's, the sooner the more."""
    row, item, time = histories.row, histories.item, histories.time
    counts = sparse.csr_array((items, items), dtype=np.float32)
    if time is None:
        return counts
    kept = np.flatnonzero((amounts > 0) & ~np.isnan(time))
    luck = cell_uniforms(row[kept], item[kept], items, 0)  # so that a tie favours no id or place
    order = kept[np.lexsort((luck, time[kept], row[kept]))]
    row, item, amounts = row[order], item[order], amounts[order]
    for step in range(1, np.clip(_MOST_PAIRS // max(len(row), 1), 2, _REACH) + 1):
        first = np.flatnonzero(row[:-step] == row[step:])
        weights = np.sqrt(amounts[first] * amounts[first + step]) * _FADING ** (step - 1)
        counts += sparse.csr_array((weights, (item[first], item[first + step])), counts.shape)
    return counts


def trend(item: np.ndarray, time: np.ndarray | None, amounts: np.ndarray, items: int) -> np.ndarray:
    """(items,) each one's share of the picks, of which the latest count most."""
    if time is not None:
        age = 1 - pd.Series(time).rank(pct=True).fillna(0).to_numpy()
        amounts = amounts * np.exp2(-age / _TREND)
    return (np.bincount(item, amounts, items) / amounts.sum()).astype(np.float32)
