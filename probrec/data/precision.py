"""Recognising a number that has been stored in another type, such as 0.1 in single precision."""

import numpy as np


def positions_among(known: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """The position of each number among the sorted, distinct `known` ones, or -1.

    A number that equals none of them still matches one if either is the other rounded to single
    precision, and no second known number rounds alike. A column may have been widened on its way
    here, so a fraction that fits single precision exactly counts as rounded, whatever its type.
    """
    if not len(known):
        return np.full(numbers.shape, -1)
    nearest = known.searchsorted(numbers).clip(max=len(known) - 1)
    positions = np.where(known[nearest] == numbers, nearest, -1)
    if positions.min(initial=0) >= 0:
        return positions
    narrow = [a.dtype for a in (known, numbers) if a.dtype in (np.float16, np.float32)]
    coarse = min(narrow, default=np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        rounded, wanted = known.astype(coarse), numbers.astype(coarse)
        first, end = (rounded.searchsorted(wanted, side) for side in ("left", "right"))
        candidate = known[first.clip(max=len(known) - 1)]
        is_widened = ((wanted == numbers) | (wanted == candidate)) & (wanted % 1 != 0)
    is_match = (positions < 0) & (end - first == 1) & (is_widened | bool(narrow))
    return np.where(is_match, first, positions)


def as_known(known: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """The numbers, each replaced by the one of the sorted, distinct `known` that it matches."""
    positions = positions_among(known, numbers)
    return np.where(positions >= 0, known[positions], numbers) if len(known) else numbers
