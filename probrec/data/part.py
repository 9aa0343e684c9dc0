"""`Part`: how a split made some data."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

IN_TIME = ("time", "latest", "basket")
"""The kinds of split that hold out what came later."""


@dataclass(frozen=True)
class Part:
    """The arguments of a split, and which of its parts this is. It knows no cell of another part.

    Attributes:
        by: the kind of split, as in `split`.
        test, validation: their sizes: a fraction, or a number of entries or baskets for each user.
            The size of a test from a given moment is 0.
        holds: which of "train", "validation", "history" and "test" it is; two, once joined.
        parent: how the data that was split was made, if that was a part too.
        chance: for a held-out part, the chance that an entry was put in it, by the raw id of each
            user who had one; NaN if there is none. It is for `evaluate` alone, and is not saved.
        users: the share of users that `split_users` held out. `test` is then of their entries
            alone. With `by="time"` it is the argument as given, or 1 for all from a given moment.
        at: the moments of the cuts as text, if they were given.
    """

    by: str
    test: float
    validation: float = 0
    holds: tuple[str, ...] = ("train",)
    parent: Part | None = None
    chance: pd.Series | None = field(default=None, compare=False, repr=False)
    users: float = 0
    at: tuple[str, ...] = ()

    def __str__(self) -> str:
        kind = "of new users" if self.users else f"by {self.by}"
        cuts = f" at {' and '.join(self.at)}" * bool(self.at)
        return f"{' and '.join(self.holds)} of a split {kind}{cuts}"

    @property
    def names(self) -> tuple[str, ...]:
        """Those of all the split's parts, in order."""
        if self.users:
            return "train", "history", "test"
        has_validation = self.validation or len(self.at) > 1
        return ("train", "validation", "test") if has_validation else ("train", "test")

    @property
    def within(self) -> str:
        """The kind of split that divided the entries of the test's users."""
        return "latest" if self.users and self.by == "time" else self.by

    @property
    def test_size(self) -> float:
        """`test` as a split takes it: a number for each user is an integer."""
        return int(self.test) if self.test >= 1 else self.test

    @property
    def when(self) -> Literal["next", "any"]:
        """Whether the split held out what came next, or entries from anywhere in a history."""
        return "next" if self.by in IN_TIME else "any"

    @property
    def is_one_each(self) -> bool:
        """Whether it holds one entry of each user, as the test of leave-last-out does."""
        is_held_out = self.holds in (("test",), ("validation",))
        return is_held_out and getattr(self, self.holds[0]) == 1 and self.by != "basket"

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
        if len(holds) == len(self.names):
            return self.parent
        chance = None if self.chance is None or other.chance is None else self.chance + other.chance
        return replace(self, holds=holds, chance=chance)

    def to_json(self) -> dict[str, Any]:
        """Plain values, which `from_json` reads."""
        sizes = {name: float(getattr(self, name)) for name in ("test", "validation", "users")}
        parent = self.parent and self.parent.to_json()
        at = {"at": list(self.at)} if self.at else {}
        return {"by": self.by, **sizes, "holds": list(self.holds), "parent": parent, **at}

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
            at=tuple(map(str, stored.get("at", ()))),
        )
