"""Random effects of time: a user's level in one session, and everyone's on one day."""

from typing import Literal, Self

import numpy as np

from probrec.core import Lookup, Params
from probrec.data import Interactions, columns_of
from probrec.models.terms.group import Group, extras_of, lookups_of
from probrec.models.terms.grouping import SLACK
from probrec.models.terms.term import Term
from probrec.ops.settings import NonNegative, Positive

_STEPS = (0.0, 2.0, 20.0)
"""The default gaps, in median pauses between a user's entries: an instant, a burst and a visit."""

_CALENDAR_WINDOWS = 200
"""About a day each for half a year of data. All users share a window, so each has many entries."""

_MOST_KEPT_CUTS = 0.9
"""A gap that keeps more than this share of a shorter gap's cuts gives nearly the same sessions."""


class Drift(Term):
    """Adds `Group` effects of a user's time, at several scales, and of the calendar.

    At each gap, a user's entries are cut into sessions wherever a pause is longer. Each session has
    an effect, and a cell within the gap of one shares it. For a cell further off, or with no time,
    the effect is integrated out. The sites are `effect_of_drift_1`, `scale_of_drift_1` and so on,
    from the shortest gap up, and those of `calendar`.

    Args:
        gaps: in the unit of the times, or seconds for dates. By default 0 (the same instant) and
            multiples of the median pause, so that any unit gives the same fit.
        calendar: the width of windows that all users share; False for none. By default a
            200th of the training period.
        scale: of every effect. Left out, each has its own, set from the training data.
        origin: a time at which a window begins. By default 0 or, for the default windows, just
            after the last training time.
    """

    gaps: tuple[NonNegative, ...] | None = None
    calendar: Positive | Literal[False] | None = None
    scale: Positive | None = None
    origin: float | None = None

    _traced = ("gaps",)

    def blocks(self) -> tuple[Group, ...]:
        own = (
            Group("time", "user", self.scale, gap=gap, name=f"drift_{number}")
            for number, gap in enumerate(self.gaps or (), 1)
        )
        if self.calendar is None or self.calendar is False:
            return tuple(own)
        shared = Group("time", None, self.scale, width=self.calendar, origin=self.origin)
        return *own, shared.replace(name="calendar")

    def lookups(self, data: Interactions) -> dict[str, Lookup]:
        return lookups_of(self.blocks(), data)

    def extras(self, data: Interactions) -> Params:
        return extras_of(self.blocks(), data)

    def adapt(self, data: Interactions) -> Self:
        if self.gaps is not None and self.calendar is not None:
            return self
        time = columns_of(data, ["time"])["time"]
        if np.isnan(time).all():
            raise ValueError("Drift needs times, and the data has none. Load it with time=.")
        order = np.lexsort((time, data.user_index))
        pauses = np.diff(time[order])[np.diff(data.user_index[order]) == 0]
        pauses, span = pauses[~np.isnan(pauses)], np.nanmax(time) - np.nanmin(time)
        typical = np.median(pauses[pauses > 0]) if (pauses > 0).any() else 0.0
        gaps = _distinct([step * typical * (1 + SLACK) for step in _STEPS], pauses)
        drift = self.replace(gaps=gaps if self.gaps is None else self.gaps)
        if self.calendar is not None or not (width := span / _CALENDAR_WINDOWS):
            return drift.replace(calendar=self.calendar or False)
        origin = np.nanmax(time) + SLACK * width if self.origin is None else self.origin
        return drift.replace(calendar=width, origin=origin)


def _distinct(gaps: list[float], pauses: np.ndarray) -> tuple[float, ...]:
    """The gaps whose sessions differ from single entries, from whole users and from each other."""
    kept, cuts = [], len(pauses)
    for gap in gaps:
        if 0 < (longer := int((pauses > gap).sum())) < _MOST_KEPT_CUTS * cuts:
            kept.append(gap)
            cuts = longer
    return tuple(kept)
