"""`Repeats`: the user's own items, which they may pick again."""

import numpy as np

from probrec.core import Params
from probrec.data import Interactions
from probrec.models.sources.history import History, Weighing, filled_times
from probrec.models.sources.source import Estimates, Source, Table

_RECENT = (Weighing(1), Weighing(8), Weighing(64))
"""Half-lives in picks, of which a session has a few and a basket about ten."""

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
        return {"share": share.astype(np.float32)}

    def scores(self, estimates: Estimates, history: History) -> dict[str, Table]:
        entries, events, width = history.entries, history.events, history.n_items
        is_timed = any(weighing.half_life for weighing in history.weighings)
        own, row = history.weights(Weighing(normalised=False)), entries.row
        are_counts = history.data.kind == "counts" and history.data.event_log is None
        counts = np.bincount(
            np.unique(events.row * width + events.item, return_inverse=True)[1],
            events.value if are_counts else None,
        )[(row * width + entries.item).argsort().argsort()]
        totals = np.bincount(row, counts)[row]
        moments = np.unique(np.c_[events.row, filled_times(events)], axis=0)[:, 0].astype(int)
        baskets = np.bincount(moments)[row] if is_timed and not are_counts else totals
        of_entries = {
            "picked": own,
            "count": own * np.log(counts.clip(min=1)),
            "share": own * counts / (baskets + 1),
            "user repeats": own * (1 - np.diff(entries.indptr)[row] / totals.clip(min=1)).clip(0),
            "item is repeated": own * estimates["share"][entries.item],
        }
        scores = {name: entries.matrix(values, width) for name, values in of_entries.items()}
        for weighing in _RECENT if is_timed else ():
            scores[weighing.name] = events.matrix(history.weighed(events, weighing), width)
        return scores if history.may_repeat else dict.fromkeys(scores, np.zeros(width))


def picks_of(data: Interactions) -> np.ndarray:
    """(entries,) how many times each cell is known to have been picked.

    Those are its timed events, or else its count. But a timed count goes to one part of a split
    whole, so in such a part nothing can be picked again.
    """
    if data.event_log is not None:
        return np.bincount(data.event_log["entry"], minlength=len(data)).clip(min=1)
    are_picks = data.kind == "counts" and (data.time is None or data.part is None)
    return data.value if are_picks else np.ones(len(data))
