"""The rank of a model of ratings, when it is left out."""

import numpy as np

from probrec.core import Context, Open, Survey

_RANKS = np.array([12, 16, 24, 32, 48, 64, 96, 128])
"""The ranks to choose from. They are few, since each is compiled afresh."""

_FEW_ENTRIES = 50_000
"""With fewer entries, spare directions cost little time, so the rank is at least 16."""

_SHORT_ROW, _SLOW_ENTRIES, _LOW_RANK = 20, 4_000, 4
"""If both sides' rows are shorter on average, spare directions of a learned covariance cannot be
told from noise, and with so many entries chains take thousands of sweeps to weigh the two. On a
twentieth of MovieLens 1M, rank 4 has the validation error of rank 16. With fewer entries, sweeps
are cheap, and real directions may fail to stand out."""

_SHORT_ROW_OF_AN_ENTRY, _FEW_DIRECTIONS = 25, 2
"""A low rank also needs that, on one side, the average entry is in a row shorter than this (21 on
that twentieth). Otherwise a tail of short rows may hide a dense core. And if more directions than
these stand out, others lie just below them."""

_WEAK_PER_ENTRY = 0.4
"""Directions too weak to stand out still help, while a row has a few entries for each of them."""

_STRONG, _STRONG_IF_MANY = 0.5, 0.33
"""Directions that hold this share of the variance inflate the estimate of the noise, and so can
hide others. If they are many, less will do, since more are then likely to lie just below it."""


def open_rank(survey: Survey, learns_covariance: bool = False) -> Open:
    """A rank with a fifth more directions than stand out from noise, or enough for some weak ones.

    A spare direction mostly costs only time, so trials look for more only where many may be hidden.
    """
    per_row, context, found = survey.entries_per_row, survey.context, survey.directions
    weak = np.clip(_WEAK_PER_ENTRY * per_row, 4, 16)
    wanted = max(16 if context.user_counts.sum() < _FEW_ENTRIES else weak, 1.2 * len(found))
    rows = min(int(np.count_nonzero(c)) for c in (context.user_counts, context.item_counts))
    guess = int(_RANKS[np.abs(np.log(_RANKS / wanted)).argmin()])
    if learns_covariance and len(found) <= _FEW_DIRECTIONS and _has_short_rows(context):
        guess = _LOW_RANK
    most = min(rows, max(guess, int(min(per_row, int(_RANKS[-1])))))
    may_hide_more = found.sum() > (_STRONG_IF_MANY if len(found) > weak / 2 + 2 else _STRONG)
    trials = 5 if may_hide_more and guess < most else 0
    return Open(lambda _: guess, step=1.5, trials=trials, learned=False, most=most)


def _has_short_rows(context: Context) -> bool:
    """Whether there are many entries, and no dense core among them."""
    sides = [np.asarray(c, float) for c in (context.user_counts, context.item_counts)]
    entries, rows = sides[0].sum(), min(map(np.count_nonzero, sides))
    is_sparse = _SLOW_ENTRIES < entries < _SHORT_ROW * rows
    return bool(is_sparse and min(c @ c for c in sides) < _SHORT_ROW_OF_AN_ENTRY * entries)
