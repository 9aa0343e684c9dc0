"""`Repeats`: the user's own items, which they may pick again."""

import numpy as np

from probrec.core import Params
from probrec.data import Interactions
from probrec.models.sources.history import History, Weighing, filled_times
from probrec.models.sources.source import Estimates, Source, Table
from probrec.serving.query import Histories

_RECENT = (Weighing(1), Weighing(8), Weighing(64))
"""Half-lives in picks, of which a session has a few and a basket about ten."""

_NAMES = ("picked", "count", "share", "user repeats", "item is repeated")

_PRIOR_USERS = 5
"""An item's share of repeats is shrunk as if so many more users had the average share."""


class Repeats(Source):
    """People pick again what they picked often, and lately.

    An item of the history is scored by its count, its share of the user's baskets, its recent
    picks, and how much this user, and this item's users, repeat themselves.
    """

    def estimate(self, data: Interactions) -> Params:
        again = np.bincount(data.item_index, picks_of(data) > 1, data.n_items)
        share = (again + _PRIOR_USERS * again.sum() / len(data)) / (data.item_counts + _PRIOR_USERS)
        found: Params = {"share": share.astype(np.float32)}
        if data.kind == "counts" and data.event_log is not None:
            found["largest event"] = np.maximum(data.events().value.max(), 1)
        return found

    def scores(self, estimates: Estimates, history: History) -> dict[str, Table]:
        entries, events, width = history.entries, history.events, history.n_items
        recent = _RECENT if any(weighing.half_life for weighing in history.weighings) else ()
        names = [*_NAMES, *(weighing.name for weighing in recent)]
        if not history.may_repeat:
            return dict.fromkeys(names, np.zeros(width, np.float32))

        counts, baskets, row = entries.value, None, entries.row
        if history.data.kind != "counts" or history.data.event_log is not None:
            # A request may give counts where training had events. A larger value than that of any
            # one event there stands for several picks.
            several = np.maximum(events.value / estimates.get("largest event", np.inf), 1)
            counts = _added_up(several, history)
            baskets = _baskets(events, several)[row] if recent else None
        totals = np.bincount(row, counts)[row]
        own = history.weights(Weighing(normalised=False))
        share_of_repeats = (1 - np.diff(entries.indptr)[row] / totals.clip(min=1)).clip(0)
        multiples = (
            1,
            np.log(counts.clip(min=1)),
            counts / (1 + (totals if baskets is None else baskets)),
            share_of_repeats,
            estimates["share"][entries.item],
        )
        tables = [entries.matrix(own * multiple, width) for multiple in multiples]
        tables += [events.matrix(history.weighed(events, weighing), width) for weighing in recent]
        return dict(zip(names, tables, strict=True))


def _added_up(amounts: np.ndarray, history: History) -> np.ndarray:
    """(entries,) the sum of the amounts of each one's events."""
    sums = history.events.matrix(amounts, history.n_items)
    sums.sum_duplicates()
    return sums[history.entries.row, history.entries.item] if len(amounts) else amounts


def _baskets(events: Histories, picks: np.ndarray) -> np.ndarray:
    """(users,) at how many times each picked something: at least the `picks` of any one event."""
    moments = np.unique(np.c_[events.row, filled_times(events)], axis=0)
    baskets = np.bincount(moments[:, 0].astype(int)).astype(float)
    np.maximum.at(baskets, events.row, picks)
    return baskets


def picks_of(data: Interactions) -> np.ndarray:
    """(entries,) how many times each cell is known to have been picked.

    Those are its timed events, or else its count. But a timed count goes to one part of a split
    whole, so in such a part nothing can be picked again.
    """
    if data.event_log is not None:
        return np.bincount(data.event_log["entry"], minlength=len(data)).clip(min=1)
    are_picks = data.kind == "counts" and (data.time is None or data.part is None)
    return data.value if are_picks else np.ones(len(data))
