"""Which group a cell is in, given the groups that the training entries form."""

import numpy as np

from probrec.core.lookups import Index

SLACK = 2**-17
"""A relative margin that keeps the rounding of another unit from deciding a tie."""


def _place(owner: Index, rank: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """One whole number that sorts by owner, and then by the key's rank among the distinct keys."""
    return np.asarray(owner, np.int64) * (len(keys) + 1) + rank


class Sorted:
    """The distinct pairs of an owner and a key, in order. Groupings at any gap can share them.

    Attributes:
        alone: the positions of the entries with no key.
        keys: the distinct keys.
        places, owner, key, first: (pairs,) each one's `_place`, its parts and its first entry.
        of_entries: the pair of each entry that has a key.
    """

    def __init__(self, owner: np.ndarray, key: np.ndarray) -> None:
        keyed, self.alone = np.flatnonzero(~np.isnan(key)), np.flatnonzero(np.isnan(key))
        self.keys, rank = np.unique(key[keyed], return_inverse=True)
        places = _place(owner[keyed], rank, self.keys)
        self.places, self.of_entries = np.unique(places, return_inverse=True)
        self.first = np.full(len(self.places), len(key))  # `return_index` would sort far slower.
        np.minimum.at(self.first, self.of_entries, keyed)
        self.owner, self.key = owner[self.first], key[self.first]


class Grouping:
    """Entries of one owner whose keys follow each other within `gap` are one group.

    Attributes:
        first: (groups,) the position of each group's first entry.
        alone: the positions of the entries with no key, which are in none of the groups.
        of_entries: (entries,) each one's group, or -1 if it has no key.
    """

    def __init__(self, pairs: Sorted, gap: float) -> None:
        self._gap, self._distinct, self.alone = gap, pairs.keys, pairs.alone
        owner, key = pairs.owner, pairs.key
        starts = (np.diff(owner, prepend=-1) != 0) | (np.diff(key, prepend=-np.inf) > gap)
        ends = np.roll(starts, -1)
        self.first, self._places = pairs.first[starts], pairs.places[starts]
        keyed = (starts.cumsum(dtype=np.int32) - 1)[pairs.of_entries]
        self.of_entries = np.insert(keyed, self.alone - np.arange(len(self.alone)), -1)
        # A sentinel that no owner matches answers for the positions before and after all groups.
        self._owner = np.append(owner[starts], -2)
        self._low, self._high = np.append(key[starts], 0), np.append(key[ends], 0)

    def __call__(self, owner: Index, key: np.ndarray) -> np.ndarray:
        """The nearest of the owner's groups that is within the gap of each key, or else -1."""
        rank = self._distinct.searchsorted(key, side="right") - 1
        after = self._places.searchsorted(_place(owner, rank, self._distinct), side="right")

        def distance(group: np.ndarray) -> np.ndarray:
            outside = np.maximum(self._low[group] - key, key - self._high[group])
            return np.where(self._owner[group] == owner, outside, np.inf)

        behind, ahead = distance(after - 1), distance(after)
        nearest = np.where(behind <= ahead * (1 + SLACK), after - 1, after)
        return np.where(np.minimum(behind, ahead) <= self._gap, nearest, -1).astype(np.int32)
