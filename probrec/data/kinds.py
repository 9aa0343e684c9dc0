"""Telling ratings from counts, finding a scale's levels, and spotting a code for "not rated"."""

import re
from collections.abc import Hashable
from typing import Literal

import numpy as np
import pandas as pd

from probrec.data.columns import ITEM, USER, words_of

Kind = Literal["ratings", "counts"]

_MOST_STEPS = 200  # The finest rating scale: -10 to 10 in tenths.
_MOST_STARS = 20  # A finer grid could as well hold minutes or quantities.
_RATING_WORD = "ratings?|rate|stars?|grades?|overall|like|liked|thumbs|vote"
_COUNT_WORD = (
    "(play|listen|view|click|visit|purchase)?counts?|cnt|freq|frequency|quantity|qty|units"
    "|plays|listens|views|clicks?|visits|purchases?|orders|streams|scrobbles|checkins|downloads"
    "|played|listened|viewed|clicked|visited|purchased|bought|watched"
    "|(play|watch|listen|dwell)time|duration|seconds|minutes|hours"
)


def require_kind(kind: Kind | None, what: str) -> Kind:
    """The kind, for something that depends on it."""
    if kind is None:
        raise ValueError(
            f"{what} depends on whether the values are ratings or counts, and neither their name "
            'nor their shape tells. Load the data with kind="ratings" or kind="counts".'
        )
    return kind


def kind_named(name: Hashable) -> Kind | None:
    """The kind of values that a column of this name holds, if the name tells."""
    words = words_of(name)
    ratings = any(re.fullmatch(f"({USER}|{ITEM})?({_RATING_WORD})", word) for word in words)
    counts = any(re.fullmatch(_COUNT_WORD, word) for word in words)
    return None if ratings == counts else "ratings" if ratings else "counts"


def kind_of(distinct: np.ndarray, frequency: np.ndarray, is_full: bool = False) -> Kind | None:
    """The kind that sorted distinct values, each with its frequency, clearly are; else None.

    `is_full` says that every cell has a value, so that a zero may stand for no entry.
    """
    picked = distinct != 0
    if not picked.any():  # As counts, zeros alone would be no entries.
        return "ratings" if len(distinct) else None
    if distinct[picked].tolist() == [1]:  # Beside zeros, ones may be clicks or likes.
        return "counts" if picked.all() or is_full else None
    if has_long_tail(distinct[picked], frequency[picked]):
        return "counts"
    if _has_low_mean(distinct, frequency):
        return None
    if distinct[0] < 0:
        return "ratings"
    if not picked.all() and (is_full or frequency.argmax() == 0):
        return None
    ever_rarer = len(frequency) > 1 and (np.diff(frequency) < 0).all()
    if ever_rarer or set(distinct[:4]) <= {0, 1, 2}:
        return None
    return "ratings" if _on_grid(distinct, _MOST_STARS) else None


def has_long_tail(distinct: np.ndarray, frequency: np.ndarray) -> bool:
    """Whether values crowd at their low end and thin out at the top, as no rating scale's do."""
    # The top of a rating scale gets more than 1% of the ratings.
    thin = frequency[-1] <= 0.01 * frequency.sum() or len(distinct) > _MOST_STARS + 1
    return bool(distinct[0] >= 0 and _has_low_mean(distinct, frequency) and thin)


def refuse_lone_code(distinct: np.ndarray, frequency: np.ndarray, kind: Kind | None) -> None:
    """Refuse ratings whose lowest or highest value seems to stand for "not rated"."""
    if kind == "counts" or len(distinct) < 4:
        return
    for end, others in ((0, slice(1, None)), (-1, slice(-1))):
        code, rest = distinct[end], distinct[others]
        low, high = rest[0], rest[-1]
        # A code is a customary one or a whole number that recurs. It lies further from the other
        # values than they span, or alone a little below zero.
        usual = re.fullmatch(r"-1|-9|-?99+", f"{code:.10g}")
        recurs = code.is_integer() and frequency[end] >= 5 and len(rest) >= 5
        far = abs(code) >= 9 and max(low - code, code - high) > high - low
        alone_below_zero = code < 0 <= low and high >= 4 and high > -2 * code
        off_scale = (usual or recurs) and (far or alone_below_zero)
        if off_scale and (kind or kind_of(rest, frequency[others])) == "ratings":
            raise ValueError(
                f"{frequency[end]:,} value(s) are {code:g}, and the others run from {low:g} to "
                f'{high:g}. If it means "not rated", pass unrated={code:g}. If it is real, pass '
                f'scale=({distinct[0]:g}, {distinct[-1]:g}), or kind="counts" for quantities.'
            )


def levels_of(value: np.ndarray) -> np.ndarray | None:
    """See `Interactions.levels`."""
    if len(pd.unique(value[:: 1 + len(value) // 10_000])) > _MOST_STEPS + 1:
        return None
    levels = np.sort(pd.unique(value)).astype(np.float64)
    recur = len(levels) <= min(20, len(value) // 10)
    return levels if recur or _on_grid(levels, _MOST_STEPS) else None


def tally(value: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted distinct values, as float64, and how many times each occurs."""
    distinct, frequency = np.unique(value, return_counts=True)
    return distinct.astype(np.float64), frequency


def _has_low_mean(distinct: np.ndarray, frequency: np.ndarray) -> bool:
    """Whether the mean is in the lowest quarter of the range."""
    return bool((frequency / frequency.sum()) @ (distinct - distinct[0]) < np.ptp(distinct) / 4)


def _on_grid(levels: np.ndarray, most_steps: int) -> bool:
    """Whether sorted values lie on an even grid of at most so many steps, in any unit."""
    if not 2 < len(levels) <= most_steps + 1:
        return len(levels) <= 2
    span = levels[-1] - levels[0]
    steps = np.arange(1, most_steps + 1)[:, None]
    places = steps * (levels - levels[0]) / span
    # The values may have passed through float32, whose error grows with their distance from 0.
    rounding = 2 * np.finfo(np.float32).eps * min(np.abs(levels).max() / span, 100)
    return bool((np.abs(places - np.rint(places)) <= steps * rounding).all(axis=1).any())


def lowest_liked(low: float, high: float) -> float:
    """The least rating that counts as liked: three quarters of the way up its scale."""
    return low + 0.75 * (high - low)
