"""Items with no picks: how far they count as new arrivals, and how far as unpopular.

The weights for such items are learned on items that were held out whole, which are as popular as
any. A catalogue's own unpicked items may not be, so their probabilities are scaled.
"""

import numpy as np
import pandas as pd

from probrec.data import Interactions, columns_of
from probrec.data.timeline import baskets
from probrec.models.baselines.offsets import relative_weights
from probrec.models.sources.transitions import has_order

_MOST_NEW = 0.5
"""Items with no picks together count for at most this share of the others. If a catalogue has more
of them, they are not new arrivals, but items that nobody wants."""

_PICKS_OF_UNPOPULAR = 0.5
"""The picks to expect of an item that happened to get none, as under Jeffreys' prior."""

_LATE, _PRIOR_ARRIVALS = 0.1, 2
"""The share of the events that are late, and the usual items in a rate's prior."""


def are_late(time: np.ndarray) -> np.ndarray:
    """Which events of the training data stand in for those that will follow a cut in time."""
    return time > np.nanquantile(time, 1 - _LATE)


def crowding(picks: np.ndarray) -> np.ndarray:
    """(items,) the offset in the utility that keeps the unpicked items within their share."""
    unpicked = picks == 0
    return -np.log(max(unpicked.sum() / (_MOST_NEW * np.sum(~unpicked)), 1)) * unpicked


def share_of_new(data: Interactions, picks: np.ndarray) -> np.ndarray:
    """(items,) the multiple of each one's probability. One that has only dislikes is not new."""
    unpicked = picks == 0
    has_entries = np.bincount(data.item_index, relative_weights(data), data.n_items) > 0
    unpopular = np.where(has_entries, 1, _share_taken_away(data, unpicked.sum()))
    relative = min(_PICKS_OF_UNPOPULAR / picks[~unpicked].mean(), 1)
    return np.where(unpicked, (1 - unpopular) * _rate_of_arrivals(data) + unpopular * relative, 1)


def _rate_of_arrivals(data: Interactions) -> float:
    """Before a cut in time: the late picks of an item that arrived lately, over those of any item.

    Only the arrivals that were picked are known, so those with one pick count as having none
    (Robbins's estimate). Without a cut, the rate is 1.
    """
    if not (data.part and data.part.within == "time" and has_order(data)):
        return 1
    events = data.events()
    is_late = are_late(columns_of(events, ["time"])["time"])
    late = np.bincount(events.item_index[is_late], minlength=data.n_items)
    early = np.bincount(events.item_index[~is_late], minlength=data.n_items)
    arrivals, usual = late[(late > 0) & (early == 0)], max(late[late + early > 0].mean(), 1e-9)
    return (arrivals[arrivals > 1].sum() / usual + _PRIOR_ARRIVALS) / (
        len(arrivals) + _PRIOR_ARRIVALS
    )


def _share_taken_away(data: Interactions, n_unpicked: int) -> float:
    """The share of the unpicked items whose few picks a split took out of `data`.

    A random split that holds out h entries for each that it keeps takes all the picks of about h
    times as many items as it leaves with one. Those are unpopular, and only the rest are new.
    """
    if not (data.part and data.part.by in ("random", "user", "latest", "basket")):
        return 0
    size = data.part.test
    is_of_baskets = data.part.by == "basket" and data.time is not None and pd.notna(data.time).all()
    units = baskets(data.events())[1].sum() if is_of_baskets else len(data)
    held_out = size / (1 - size) if size < 1 else size * data.n_users / units
    return min(held_out * np.sum(data.item_counts == 1) / max(n_unpicked, 1), 1)
