"""`Popularity`: how often an item is picked, in all and lately."""

import numpy as np

from probrec.core import Params
from probrec.data import Interactions, columns_of
from probrec.models.baselines.offsets import relative_weights
from probrec.models.sources.history import History, filled_times
from probrec.models.sources.source import Estimates, Source, Table

_PERIODS, _FADING = 32, 0.6
"""Time is cut into periods of equally many picks. Each counts this much of the one after it."""


class Popularity(Source):
    """People pick what others pick, and what others were picking at the time.

    The scores are an item's share of the picks, and the logarithm of their number. With times, they
    are also its share of the latest picks, and how far its picks were above their usual rate: at
    the end of the data, and at the time of the user's latest pick.
    """

    def estimate(self, data: Interactions) -> Params:
        counts = np.bincount(data.item_index, relative_weights(data), data.n_items)
        found: Params = {"share": counts / counts.sum(), "log picks": np.log1p(counts)}
        if (events := data.events()).time is None:
            return found
        time, weights = columns_of(events, ["time"])["time"], relative_weights(events)
        weights = weights * ~np.isnan(time)
        known = time[weights > 0] if weights.any() else np.zeros(1)
        ends = np.quantile(known, np.arange(1, _PERIODS) / _PERIODS)
        recent = np.zeros((_PERIODS, data.n_items), np.float32)
        np.add.at(recent, (ends.searchsorted(time), events.item_index), weights.astype(np.float32))
        usual = recent.sum(0) / max(float(recent.sum()), 1)
        for period in range(1, _PERIODS):
            recent[period] += _FADING * recent[period - 1]
        found["share lately"] = recent[-1] / max(float(recent[-1].sum()), 1e-9)
        for picked in recent:  # One pick more on each side steadies the ratio for rare items.
            picked[:] = np.log((picked + 1) / (usual * picked.sum() + 1))
        return found | {"ends": ends, "rises": recent}

    def scores(self, estimates: Estimates, history: History) -> dict[str, Table]:
        scores = {name: a for name, a in estimates.items() if name not in ("ends", "rises")}
        if "rises" not in estimates:
            return scores
        entries, latest = history.entries, np.full(history.n_users, -np.inf)
        np.maximum.at(latest, entries.row, filled_times(entries))
        period = estimates["ends"].searchsorted(np.where(latest > -np.inf, latest, np.inf))
        rises = estimates["rises"]
        return scores | {"rise lately": rises[-1], "rise at the user's latest pick": rises[period]}
