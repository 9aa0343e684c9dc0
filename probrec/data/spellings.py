"""Recognising a category that has been read as a number in one table and as text in another."""

import collections
import contextlib
from collections.abc import Hashable

import numpy as np
import pandas as pd


class Spellings:
    """The values of a column in the training data, by the number that each spells.

    A column's type follows from all its cells. So a column of 1, 2 and 3+ is text, but a later file
    that has only 1 and 2 in it reads as numbers.
    """

    def __init__(self, seen: np.ndarray, column: Hashable) -> None:
        self._column, self._are_numbers = column, seen.dtype.kind in "iuf"
        self._by_number: dict[float | None, list[Hashable]] = collections.defaultdict(list)
        for value in pd.unique(seen) if seen.dtype == object else ():
            if (number := _number(value)) is not None:
                self._by_number[number].append(value)

    def __call__(self, raw: np.ndarray) -> np.ndarray:
        """Later values of the column. Any that training had in the other type take that type."""
        if self._are_numbers and raw.dtype == object:
            with contextlib.suppress(ValueError, TypeError):
                return pd.to_numeric(raw.ravel()).reshape(raw.shape)
        if not self._by_number or raw.dtype.kind not in "iufO":
            return raw
        codes, distinct = pd.factorize(raw.ravel())
        return np.fromiter(map(self._known, distinct.tolist()), object)[codes].reshape(raw.shape)

    def _known(self, value: Hashable) -> Hashable:
        number, is_text = _number(value), isinstance(value, str)
        alike = self._by_number.get(number, [])
        if number is None or value in alike:
            return value
        twins = [known for known in alike if isinstance(known, str) != is_text]
        if len(twins) > 1:
            raise ValueError(
                f"The {self._column} {value!r} may be any of the training data's {twins}. Give "
                "the column as text."
            )
        return twins[0] if twins else value if is_text else str(value).removesuffix(".0")


def _number(value: Hashable) -> float | None:
    if isinstance(value, str | int | float | np.number) and not isinstance(value, bool):
        with contextlib.suppress(ValueError):
            return float(value)
    return None
