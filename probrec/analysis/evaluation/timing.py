"""Whether a test holds the users' next picks, or picks from anywhere in their histories."""

import numpy as np

from probrec.data import Interactions
from probrec.data.cleaning import seconds
from probrec.data.ids import match
from probrec.data.interactions import is_ordered
from probrec.serving.query import Query, When

_MOSTLY = 0.8
"""If this share of the test is no earlier than all that is known of its user, it comes after."""


def when_of(test: Interactions, query: Query, train: Interactions) -> When | None:
    """From the record of the test's split, or else from its times. None if neither tells.

    Args:
        query: that of the test's users.
    """
    if test.part is not None:
        return test.part.when
    if test.time is None or train.time is None:
        return None
    if is_ordered(test):  # Another file's order says nothing of training's.
        return None
    known, latest = query.histories(), np.full(len(query.users), np.nan)
    if known.time is not None:
        np.fmax.at(latest, known.row, known.time)
    gaps = (
        seconds(test.time, len(test))
        - latest[match(query.users, test.users, "user")[test.user_index]]
    )
    if not len(gaps := gaps[~np.isnan(gaps)]):
        return None
    return "next" if np.mean(gaps >= 0) >= _MOSTLY else "any"
