"""Matching the values of a context column with the categories that it had in training."""

import functools

import numpy as np
import pandas as pd

from probrec.data import Interactions, columns_of, locate
from probrec.data.precision import positions_among
from probrec.data.spellings import Spellings


class Categories:
    """The distinct values of a context column in the training data, in sorted order."""

    def __init__(self, data: Interactions, column: str) -> None:
        seen = columns_of(data, [column])[column]
        self._column, self._are_numbers = column, seen.dtype.kind in "biuf"
        self._entries = data.user_index, data.item_index, data.time
        self._seen_codes, values = pd.factorize(seen, sort=True)
        self._values = values if self._are_numbers else pd.Index(values)
        self._spellings = Spellings(values, column)

    def codes(self, raw: np.ndarray) -> np.ndarray:
        """Each value's position among the categories, or -1. Numbers match whatever their type."""
        if self._are_numbers and raw.dtype.kind in "biuf":
            return positions_among(self._values, raw)
        raw = raw if self._are_numbers else self._spellings(raw)
        # An index is not wrapped again, since pandas would then rebuild its hash table.
        known = pd.Index(self._values) if self._are_numbers else self._values
        try:
            return locate(known, raw.ravel(), self._column).reshape(raw.shape)
        except ValueError as error:
            raise ValueError(f"{self._contrast(raw)}. Convert it.") from error

    def refuse_recoded(self, raw: np.ndarray) -> None:
        """Refuse a column that has several values, none of them known: it has other codes now.

        One new category is no sign of that. Nor are many, where new ones are to be expected.
        """
        distinct = pd.unique(raw.ravel())
        if not len(distinct) or self.codes(distinct).max() >= 0:
            return
        if isinstance(self._values, pd.DatetimeIndex | pd.PeriodIndex | pd.IntervalIndex):
            if not self._are_alike(pd.Index(list(distinct))):
                raise ValueError(
                    f"{self._contrast(raw)}. Give the training data's time zone, frequency or "
                    "bins, as with pd.cut(column, bins=edges)."
                )
        elif len(distinct) > 1 and not (self._continue(distinct) or self._keep_arriving):
            raise ValueError(
                f"{self._contrast(raw)}, and none of its {len(distinct):,} values matches. Give "
                "the training data's codes or, if these categories are all new, one at a time."
            )

    def _are_alike(self, new: pd.Index) -> bool:
        """Whether new dates, periods or bins are of the known ones' sort, and overlap none."""
        known = self._values
        if type(new) is not type(known):
            return False
        if isinstance(known, pd.IntervalIndex):
            return not any(known.overlaps(each).any() for each in new)
        if isinstance(known, pd.PeriodIndex):
            return bool(new.freq == known.freq)
        return (new.tz is None) == (known.tz is None)

    def _continue(self, distinct: np.ndarray) -> bool:
        """Whether the values carry on from the known whole numbers, as those of weeks would."""
        known = self._values
        if not (self._are_numbers and distinct.dtype.kind in "iuf"):
            return False
        first, last = float(known[0]), float(known[-1])
        return not (known % 1).any() and 0 < distinct.min() - last <= max(last - first, 1)

    @functools.cached_property
    def _keep_arriving(self) -> bool:
        """Whether other users, other items or later times bring new categories, as with sessions.

        For each of the three, the training entries are cut in half. The categories keep arriving
        if most of the second half's entries are in categories that the first half lacks.
        """
        for order in (np.argsort(key, kind="stable") for key in self._entries if key is not None):
            first, second = np.array_split(self._seen_codes[order], 2)
            if 2 * np.isin(second, first).sum() <= len(second):
                return True
        return False

    def _contrast(self, raw: np.ndarray) -> str:
        return (
            f"The column {self._column!r} held values like {self._values[:1].tolist()[0]!r} in "
            f"training, and now holds others like {raw.ravel()[:1].tolist()[0]!r}"
        )
