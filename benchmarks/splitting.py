"""Splits in time, and evaluation by turn, by repeats and by user, on logs of growing size.

    python benchmarks/splitting.py [CALL ...] [--rows 100000 10000000]

The log is shuffled, and has sessions of ten clicks on average over 200 items. Sessions grow with
the rows, and the catalogue does not, so linear growth means the same time for each row. The fit is
of `Popularity`, so that the times are those of the evaluation and not of a model. Seconds are CPU
seconds, and the best of three below a million rows.
"""

import functools
import time

import common
import numpy as np
import pandas as pd

import probrec as pr

ITEMS, YEAR = 200, 365 * 86400
DATES = ["2024-09-01", "2024-10-01", "2024-11-01"]
LISTS = {"metrics": ["ndcg@10", "hit@10"], "seen": True}


class Log:
    """The data of one size, and what the calls take, each made when it is first needed."""

    def __init__(self, rows):
        random = np.random.default_rng(0)
        user = random.integers(rows // 10, size=rows)
        seconds = random.integers(YEAR, size=rows // 10)[user] + 60 * random.integers(20, size=rows)
        item = (ITEMS * random.random(rows) ** 2).astype(int)
        dates = np.datetime64("2024-01-01", "s") + seconds
        self.frame = pd.DataFrame({"user": user, "item": item, "time": dates})
        self.data = pr.Interactions.from_frame(self.frame)

    @functools.cached_property
    def baskets(self):
        train, test = pr.split(self.data, by="basket")
        return pr.fit(pr.Popularity(), train), test

    @functools.cached_property
    def sessions(self):
        train, history, test = pr.split_users(self.data, 0.1, 1, by="time")
        return pr.fit(pr.Popularity(), train), history.extend(test)


CALLS = {
    "ordered": lambda log: functools.partial(pr.Interactions.from_frame, log.frame, ordered=True),
    "split_at": lambda log: functools.partial(pr.split, log.data, at=DATES[-1]),
    "split_basket": lambda log: functools.partial(pr.split, log.data, by="basket"),
    "split_users_time": lambda log: functools.partial(pr.split_users, log.data, 0.1, 1, by="time"),
    "kfold_at": lambda log: functools.partial(pr.kfold, log.data, at=DATES),
    "kfold_basket": lambda log: functools.partial(pr.kfold, log.data, 3, by="basket"),
    "kfold_later_users": lambda log: functools.partial(pr.kfold, log.data, 3, by="later_users"),
    "in_turn": lambda log: functools.partial(pr.evaluate, *log.sessions, in_turn=True, **LISTS),
    "repeats": lambda log: functools.partial(pr.evaluate, *log.baskets, groups="repeats", **LISTS),
    "users": lambda log: functools.partial(pr.evaluate, *log.baskets, groups="user", **LISTS),
}
"""For each name, what prepares the call."""


def seconds_of(call):
    start = time.process_time()
    call()
    return time.process_time() - start


def main():
    parser = common.parser_of(__doc__, CALLS)
    parser.add_argument("--rows", nargs="+", type=int, default=[100_000, 10_000_000])
    options = parser.parse_args()
    table = pd.DataFrame(index=pd.Index(options.parts, name="call"))
    for rows in options.rows:
        log, repeats = Log(rows), 3 if rows < 10**6 else 1
        calls = (CALLS[name](log) for name in options.parts)
        table[f"{rows:,} rows, s"] = [min(map(seconds_of, [call] * repeats)) for call in calls]
    growth = table.iloc[:, -1] / table.iloc[:, 0] * options.rows[0] / options.rows[-1]
    common.show(table.assign(**{"time for a row, last over first": growth}).reset_index(), "{:.3g}")
    print(f"\nPeak memory: {common.peak_megabytes():,.0f} MB")


if __name__ == "__main__":
    main()
