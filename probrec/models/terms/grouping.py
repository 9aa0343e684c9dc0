"""Which group a cell is in, given the groups that the training entries form."""

import numpy as np

from probrec.core.lookups import Index

SLACK = 2**-17
"""A relative margin that keeps the rounding of another unit from deciding a tie."""


class Grouping:
    """Entries of one owner whose keys follow each other within `gap` are one group.

    Attributes:
        first: (groups,) the position of each group's first entry.
        alone: the positions of the entries with no key, which are in none of the groups.
    """

    def __init__(self, owner: np.ndarray, key: np.ndarray, gap: float) -> None:
        keyed, self.alone = np.flatnonzero(~np.isnan(key)), np.flatnonzero(np.isnan(key))
        self._gap = gap
        self._distinct, rank = np.unique(key[keyed], return_inverse=True)
        places, at = np.unique(self._place(owner[keyed], rank), return_index=True)
        owner, key = owner[keyed[at]], key[keyed[at]]
        starts = (np.diff(owner, prepend=-1) != 0) | (np.diff(key, prepend=-np.inf) > gap)
        ends = np.roll(starts, -1)
        self.first, self._places = keyed[at[starts]], places[starts]
        # A sentinel that no owner matches answers for the positions before and after all groups.
        self._owner = np.append(owner[starts], -2)
        self._low, self._high = np.append(key[starts], 0), np.append(key[ends], 0)

    def _place(self, owner: Index, rank: np.ndarray) -> np.ndarray:
        """One whole number that sorts by owner, and then by the key's rank."""
        return np.asarray(owner, np.int64) * (len(self._distinct) + 1) + rank

    def __call__(self, owner: Index, key: np.ndarray) -> np.ndarray:
        """The nearest of the owner's groups that is within the gap of each key, or else -1."""
        rank = self._distinct.searchsorted(key, side="right") - 1
        after = self._places.searchsorted(self._place(owner, rank), side="right")

        def distance(group: np.ndarray) -> np.ndarray:
            outside = np.maximum(self._low[group] - key, key - self._high[group])
            return np.where(self._owner[group] == owner, outside, np.inf)

        behind, ahead = distance(after - 1), distance(after)
        nearest = np.where(behind <= ahead * (1 + SLACK), after - 1, after)
        return np.where(np.minimum(behind, ahead) <= self._gap, nearest, -1).astype(np.int32)
