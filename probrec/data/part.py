"""`Part`: how a split made some data."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Part:
    """The arguments of a split, and which of its parts this is. It knows no cell of another part.

    Attributes:
        by: the kind of split, as in `split`.
        test, validation: their sizes: a fraction, or a number of entries for each user.
        holds: which of "train", "validation", "history" and "test" it is; two, once joined.
        parent: how the data that was split was made, if that was a part too.
        chance: for a held-out part, the chance that an entry was put in it, by the raw id of each
            user who had one; NaN if there is none. It is for `evaluate` alone, and is not saved.
        users: the share of users that `split_users` held out. `by` and `test` are then of their
            entries alone.
    """

    by: str
    test: float
    validation: float = 0
    holds: tuple[str, ...] = ("train",)
    parent: Part | None = None
    chance: pd.Series | None = field(default=None, compare=False, repr=False)
    users: float = 0

    def __str__(self) -> str:
        kind = "of new users" if self.users else f"by {self.by}"
        return f"{' and '.join(self.holds)} of a split {kind}"

    @property
    def when(self) -> Literal["next", "any"]:
        """Whether the split held out what came next, or entries from anywhere in a history."""
        return "next" if self.by in ("time", "latest") else "any"

    @property
    def is_one_each(self) -> bool:
        """Whether it holds one entry of each user, as the test of leave-last-out does."""
        return self.holds in (("test",), ("validation",)) and getattr(self, self.holds[0]) == 1

    def share(self, counts: np.ndarray) -> np.ndarray:
        """The share of each user's entries that this last split put here, if it put `counts`."""
        if self.users and ("train" in self.holds or len(self.holds) > 1):  # Users come whole.
            return np.ones(len(counts))
        sizes = {"test": self.test, "validation": self.validation}
        kept = "train" in self.holds or "history" in self.holds
        # The training part is described by what it lacks, and the others by what they hold.
        named = [size for name, size in sizes.items() if (name in self.holds) != kept]
        fraction, number = sum(s for s in named if s < 1), sum(s for s in named if s >= 1)
        if kept:
            fraction, number = 1 - fraction, -number
        if not fraction:  # A number for each user does not say of how many.
            return np.ones(len(counts))
        counts = np.maximum(counts, max(number, 0) + 1)
        return np.minimum(fraction * counts / (counts - number), 1)

    def is_beside(self, other: Part | None) -> bool:
        """Whether `other` is another part of a split with the same arguments."""
        if other is None or set(self.holds) & set(other.holds):
            return False
        return replace(other, holds=self.holds) == self

    def joined(self, other: Part | None) -> Part | None:
        """The record of two parts together. Entries from elsewhere leave it as it is."""
        if other is None or not self.is_beside(other):
            return self
        holds = tuple(sorted(self.holds + other.holds))
        if len(holds) == 2 + bool(self.validation or self.users):
            return self.parent
        chance = None if self.chance is None or other.chance is None else self.chance + other.chance
        return replace(self, holds=holds, chance=chance)

    def to_json(self) -> dict[str, Any]:
        """Plain values, which `from_json` reads."""
        sizes = {name: float(getattr(self, name)) for name in ("test", "validation", "users")}
        parent = self.parent and self.parent.to_json()
        return {"by": self.by, **sizes, "holds": list(self.holds), "parent": parent}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Part:
        """The inverse of `to_json`."""
        parent = stored["parent"] and cls.from_json(stored["parent"])
        sizes = float(stored["test"]), float(stored["validation"])
        return cls(
            stored["by"],
            *sizes,
            tuple(stored["holds"]),
            parent,
            users=float(stored.get("users", 0)),
        )
