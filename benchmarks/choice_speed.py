"""The time and memory that the models of choice take, each job in a new process.

    python benchmarks/choice_speed.py [release] [growth] [scale] [ease] [--earlier FOLDER]
        [--data NAME ...] [--ml-1m FILE] [--sizes SIZE ...] [--times]

FOLDER is a checkout of a release, which `release` then times too. PROBREC_DATA is as in
protocols.py. No compiled code is kept between processes. Run nothing else meanwhile.
"""

import functools
import itertools
import os
import tempfile
from pathlib import Path

import common
import numpy as np
import pandas as pd
from common import timed
from scipy import sparse

import probrec as pr

REQUESTS = 50
MILLION_ITEMS = (100_000, 1_000_000, 3_000_000)


def gowalla(_):
    return pr.datasets.gowalla()[0]


def ml_1m(options):
    return pr.read(options.ml_1m) if options.ml_1m else pr.datasets.movielens_1m()


def ml_1m_sequences(_):
    """With a column of times, which earlier releases read too."""
    path = Path(os.environ["PROBREC_DATA"], "ml-1m-sequences/sequences.txt")
    lines = [np.array(line.split(), int) for line in path.read_text().splitlines()]
    rows = [np.broadcast_arrays(line[0], line[1:], np.arange(len(line) - 1)) for line in lines]
    user, item, time = np.hstack(rows)
    return pr.Interactions.from_frame(pd.DataFrame({"user": user, "item": item, "time": time}))


DATA = {load.__name__: load for load in (gowalla, ml_1m, ml_1m_sequences)}


def fit_and_lists(load, path):
    data = load()
    fitting, fit = timed(lambda: common.fit(pr.Choice(), data))
    listing, _ = timed(lambda: fit.recommend(k=20))
    row = {"fit, s": fitting, "all lists, s": listing, "both, s": fitting + listing}
    row["peak, MB"] = common.peak_megabytes()
    fit.save(path)
    return row


def requests(path, who):
    """Milliseconds for a saved fit's first request, and the median of the later ones.

    Each is of another user. A newcomer has up to 20 of such a user's entries.
    """
    fit, times = pr.load(path), []
    data = fit.data
    for user in np.random.default_rng(0).choice(np.flatnonzero(data.user_counts), 1 + REQUESTS):
        newcomer = data.take(data.user_index == user).to_frame()[:20].assign(user=-1)
        asked = {"users": data.users[user]} if who == "known user" else {"history": newcomer}
        times.append(1e3 * timed(functools.partial(fit.recommend, **asked))[0])
    return {f"{who}, first, ms": times[0], f"{who}, later, ms": np.median(times[1:])}


def of_one_version(load, source):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "fit.npz"
        row = common.in_new_process(fit_and_lists, load, path, source=source)
        for who in ("known user", "newcomer"):
            row |= common.in_new_process(requests, path, who, source=source)
    return row


def release(options):
    """`Choice()` on public data, beside an earlier release's."""
    for name in options.data:
        load = functools.partial(DATA[name], options)
        table = pd.DataFrame({"now": of_one_version(load, None)})
        if options.earlier:
            table["earlier"] = of_one_version(load, options.earlier)
            table["ratio"] = table["now"] / table["earlier"]
        yield table.rename_axis(name).reset_index()


def simulated(shape, has_times):
    data = pr.simulate_counts(*shape)
    return common.in_sessions(data) if has_times else data


def at_size(shape, has_times):
    """The fit includes compiling. A request is timed at its second call, so that it does not."""
    train, test = pr.split(simulated(shape, has_times), test=0.1)
    fitting, fit = timed(lambda: common.fit(pr.Choice(), train))
    random, users = np.random.default_rng(0), test.users[test.user_counts > 0]
    cells = test.take(random.permutation(len(test))[:10_000])
    calls = {
        "predict, 10,000 cells": (fit.predict, cells),
        "predict, the test part": (fit.predict, test),
        "recommend, 1,000 users": (fit.recommend, random.permutation(users)[:1000]),
        "recommend, the test's users": (fit.recommend, users),
    }
    times = {name: timed(functools.partial(*call), repeats=2)[0] for name, call in calls.items()}
    return {"fit": fitting} | times | {"peak MB": common.peak_megabytes()}


def growth(options):
    """Seconds at each size, and their ratios. The smallest has only 943 users.

    Users times items grow 14-fold and then 33-fold, and all users' lists have that many scores.
    """
    table = pd.DataFrame(
        {
            size: common.in_new_process(at_size, common.SHAPES[size], options.times)
            for size in options.sizes
        }
    )
    for small, large in itertools.pairwise(options.sizes):
        table[f"{large} / {small}"] = table[large] / table[small]
    yield table.rename_axis("seconds").reset_index()


def at_scale(shape, has_times):
    data = simulated(shape, has_times)
    fitting, fit = timed(lambda: common.fit(pr.Choice(), data))
    listing, _ = timed(lambda: fit.recommend(data.users[:1000]))
    row = dict(zip(("users", "items", "entries"), shape, strict=True)) | {"fit, s": fitting}
    return row | {"1,000 lists, s": listing, "peak, MB": common.peak_megabytes()}


def scale(options):
    """Ten million entries, and a million items."""
    for shape in (common.SHAPES["10M"], MILLION_ITEMS):
        yield [common.in_new_process(at_scale, shape, options.times)]


def ease_beside_irspack(users, entries):
    from irspack import DenseSLIMRecommender

    data = pr.simulate_counts(users, 10_000, entries)
    matrix = sparse.csr_matrix(data.to_sparse().sign())
    ours, fit = timed(lambda: common.fit(pr.EASE(300), data))
    theirs, peer = timed(DenseSLIMRecommender(matrix, 300).learn)
    gap = np.abs(fit.params["item_field"].T - peer._W).max()
    row = {"users": users, "entries": entries, "probrec, s": ours, "irspack, s": theirs}
    return row | {"ratio": ours / theirs, "largest difference": gap}


def ease(_):
    """10,000 items, with fewer users than that and with more."""
    shapes = (6_000, 1_000_000), (30_000, 1_000_000), (70_000, 10_000_000)
    yield [common.in_new_process(ease_beside_irspack, *shape) for shape in shapes]


PARTS = {part.__name__: part for part in (release, growth, scale, ease)}


def main():
    parser = common.parser_of(__doc__, PARTS)
    parser.add_argument("--earlier", help="a checkout of probrec")
    parser.add_argument("--data", nargs="+", default=list(DATA), choices=DATA)
    parser.add_argument("--ml-1m", help="a file with MovieLens 1M's ratings, in any form")
    parser.add_argument("--sizes", nargs="+", default=list(common.SHAPES), choices=common.SHAPES)
    parser.add_argument("--times", action="store_true", help="give the simulated entries times")
    options = parser.parse_args()
    if options.earlier and not Path(options.earlier, "probrec").is_dir():
        parser.error(f"{options.earlier} has no folder named probrec.")
    for name in options.parts:
        for table in PARTS[name](options):
            common.show(table, "{:.3f}")


if __name__ == "__main__":
    main()
