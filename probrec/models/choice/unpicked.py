"""Items with no picks: how far they count as new arrivals, and how far as unpopular.

The weights for such items are learned on items that were held out whole, which are as popular as
any. A catalogue's own unpicked items may not be, so their probabilities are scaled down.
"""

import numpy as np
import pandas as pd

from probrec.data import Interactions
from probrec.data.timeline import baskets

_MOST_NEW = 0.5
"""Items with no picks together count for at most this share of the others. If a catalogue has more
of them, they are not new arrivals, but items that nobody wants."""

_PICKS_OF_UNPOPULAR = 0.5
"""The picks to expect of an item that happened to get none, as under Jeffreys' prior."""


def crowding(picks: np.ndarray) -> np.ndarray:
    """(items,) the offset in the utility that keeps the unpicked items within their share."""
    unpicked = picks == 0
    return -np.log(max(unpicked.sum() / (_MOST_NEW * np.sum(~unpicked)), 1)) * unpicked


def share_of_new(data: Interactions, picks: np.ndarray) -> np.ndarray:
    """(items,) the multiple of each one's probability, given the split that made `data`.

    A random split that holds out h entries for each that it keeps takes all the picks of about h
    times as many items as it leaves with one. Those are unpopular, and only the rest are new.
    """
    if not (data.part and data.part.by in ("random", "user", "latest", "basket")):
        return np.ones(len(picks))
    size, unpicked = data.part.test, picks == 0
    is_of_baskets = data.part.by == "basket" and data.time is not None and pd.notna(data.time).all()
    units = baskets(data.events())[1].sum() if is_of_baskets else len(data)
    held_out = size / (1 - size) if size < 1 else size * data.n_users / units
    unpopular = min(held_out * np.sum(data.item_counts == 1) / max(unpicked.sum(), 1), 1)
    relative = min(_PICKS_OF_UNPOPULAR / picks[~unpicked].mean(), 1)
    return np.where(unpicked, 1 - unpopular + unpopular * relative, 1)
