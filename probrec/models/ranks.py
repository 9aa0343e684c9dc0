"""The rank of a model of ratings, when it is left out."""

import numpy as np

from probrec.core import Open, Survey

_RANKS = np.array([12, 16, 24, 32, 48, 64, 96, 128])
"""Few, since each compiles afresh."""

_FEW_ENTRIES = 50_000
"""With fewer, spare directions cost next to nothing. Those too weak to stand out still help."""

_STRONG, _STRONG_IF_MANY = 0.5, 0.33
"""Directions with this share of the variance are themselves most of the noise that hides others.
Less will do if they are many, since more are then likely to be just below the edge."""


def open_rank(survey: Survey) -> Open:
    """Room for the directions that stand out, and for weaker ones if rows have entries to spare.

    A spare direction costs only time, so trials look for more only where many may be hidden.
    """
    per_row, context = survey.entries_per_row, survey.context
    seen = survey.directions
    weak = np.clip(0.4 * per_row, 4, 16)
    wanted = max(16 if context.user_counts.sum() < _FEW_ENTRIES else weak, 1.2 * len(seen))
    guess = int(_RANKS[np.abs(np.log(_RANKS / wanted)).argmin()])
    rows = min(int(np.count_nonzero(c)) for c in (context.user_counts, context.item_counts))
    most = min(rows, max(guess, int(min(per_row, int(_RANKS[-1])))))
    hiding = seen.sum() > (_STRONG_IF_MANY if len(seen) > weak / 2 + 2 else _STRONG)
    trials = 5 if hiding and guess < most else 0
    return Open(lambda _: guess, 1.5, trials, learned=False, most=most)
