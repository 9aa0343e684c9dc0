"""The default posterior, `MF()`: beside a release, beside myFM and SMURFF, and on 10M entries.

    python benchmarks/posterior.py [release] [updates] [curves] [scale]
        [--earlier FOLDER] [--peers PYTHON] [--ml-1m FILE] [--data NAME ...] [--size 10M]

FOLDER is a checkout of the release to compare with. PYTHON is that of an environment with myfm and
smurff. Every job runs in a process of its own, so its time includes compiling. Run nothing else
meanwhile.
"""

import sys
import tempfile
from pathlib import Path

import calls
import common
import numpy as np
import pandas as pd
from common import in_new_process as apart
from common import peer_run, save_for_peers

import probrec as pr

SEEDS = {"100K": [0], "latest-small": [0, 1, 2], "1M": [0, 1, 2]}
"""The data sets. On the last two, a run's length varies with the seed."""

SWEEPS = {"probrec": (6, 12, 25, 50, 100), "myfm": (12, 25, 50, 100, 200, 400)}
SWEEPS["smurff"] = (25, 50, 100, 200, 400, 800, 1600)
"""The lengths of the curves' runs. All are reported, and a third of each is its warmup."""


def parts(name, ml_1m=None):
    if name == "100K":
        return pr.datasets.movielens_100k_fold(1)
    if name == "latest-small":
        return pr.split(pr.datasets.movielens_small())
    data = pr.read(ml_1m) if ml_1m else pr.datasets.movielens_1m()
    return pr.split(pr.Interactions.from_frame(data.to_frame()[["user", "item", "value"]]), 0.1)


def printed(rows):
    """The rows as a list. Each is printed as soon as it comes, since a part can take an hour."""
    found = []
    for row in rows:
        cells = (
            f"{k}: {v:.4g}" if isinstance(v, float | np.floating) else f"{k}: {v}"
            for k, v in row.items()
        )
        print(", ".join(cells), flush=True)
        found.append(row)
    return found


def fit_job(name, ml_1m, seed=0, gibbs=None):
    train, test = parts(name, ml_1m)
    solver = gibbs and pr.Gibbs(*gibbs)
    seconds, fit = common.timed(lambda: common.fit(pr.MF(), train, solver, seed))
    predicting, predicted = common.timed(lambda: fit.predict(test)["mean"].to_numpy())
    errors = predicted - test.value
    return {
        "seconds": seconds,
        "predicting": predicting,
        "rank": fit.model.rank,
        "sweeps": len(fit.history),
        "converged": fit.diagnostics.converged,
        "rmse": np.sqrt(np.mean(errors**2)),
        "rare items' bias": errors[train.item_counts[test.item_index] <= 4].mean(),
    }


def release(options):
    """A whole default fit. The ratio is of the seconds, summed over the seeds."""
    sources = ({"earlier": options.earlier} if options.earlier else {}) | {"now": None}
    for name in options.data or SEEDS:
        totals = dict.fromkeys(sources, 0.0)
        for seed in SEEDS[name]:
            for which, source in sources.items():
                row = apart(fit_job, name, options.ml_1m, seed, source=source)
                totals[which] += row["seconds"]
                yield {"data": name, "seed": seed, "release": which} | row
        if options.earlier:
            yield {"data": name, "ratio": totals["now"] / totals["earlier"]}


def update_job(model, size, call):
    train, test = calls.parts(size, True)
    rows = calls.measure(model, train, test, [call], longest=np.inf)
    return rows[0]["second"]


def saved_job():
    with tempfile.TemporaryDirectory() as folder:
        common.fit(pr.ChoiceAndRating(), pr.datasets.movielens_small()).save(f"{folder}/fit.npz")
        return Path(folder, "fit.npz").stat().st_size / 1e6


def updates(options):
    """One newcomer of 20 entries, once compiled; and the size of a saved fit."""
    jobs = {
        "MF, 1M: fold_in, s": (update_job, "MF", "1M", "fold_in"),
        "MNAR, 100K: history=, s": (update_job, "MNAR", "100K", "history"),
        "ChoiceAndRating, latest-small: MB": (saved_job,),
    }
    for work, job in jobs.items():
        earlier, now = (apart(*job, source=source) for source in (options.earlier, None))
        yield {"work": work, "earlier": earlier, "now": now, "ratio": now / earlier}


def curves(options):
    """Test RMSE against the seconds to fit and predict. The peers get the rank that `MF` chose."""
    for name in options.data or ["100K"]:
        lengths = [(2, n // 3, n - n // 3) for n in SWEEPS["probrec"][: options.points]]
        for gibbs in [*lengths, None]:
            ours = apart(fit_job, name, options.ml_1m, 0, gibbs)
            method = "MF(), two chains" if gibbs else "MF(), until it converges"
            row = {"data": name, "method": method, "sweeps": ours["sweeps"]}
            yield row | {"seconds": ours["seconds"] + ours["predicting"], "rmse": ours["rmse"]}
        with tempfile.TemporaryDirectory() as folder:
            save_for_peers(path := f"{folder}/parts.npz", *parts(name, options.ml_1m))
            for peer in ("myfm", "smurff"):
                for sweeps in SWEEPS[peer][: options.points]:
                    yield {"data": name} | peer_run(options.peers, peer, path, ours["rank"], sweeps)


def scale_rows(size):
    train, test = pr.split(common.ratings(size), test=0.01)
    with tempfile.TemporaryDirectory() as folder:
        job = calls.Job(pr.MF(), train, test, folder)
        seconds, job.fit = common.timed(lambda: common.fit(job.model, train))
        note = (
            f"rank {job.fit.model.rank}, {len(job.fit.history)} sweeps, converged: "
            f"{job.fit.diagnostics.converged}"
        )
        yield {"call": "fit", "first": seconds, "peak MB": common.peak_megabytes(), "note": note}
        for call in ("predict", "recommend", "recommend_one", "history", "fold_in"):
            first, second = (common.timed(lambda c=call: calls.CALLS[c](job))[0] for _ in range(2))
            peak = common.peak_megabytes()
            yield {"call": call, "first": first, "second": second, "peak MB": peak}


def scale_job(size):
    rows = printed(scale_rows(size))
    return pd.DataFrame(rows, columns=["call", "first", "second", "peak MB", "note"])


def scale(options):
    """`MF()` on simulated stars with no times, and its requests. `predict` is of a hundredth."""
    return apart(scale_job, options.size)


PARTS = {part.__name__: part for part in (release, updates, curves, scale)}


def main():
    parser = common.parser_of(__doc__, PARTS)
    parser.add_argument("--earlier", help="a checkout of probrec to compare with")
    parser.add_argument("--peers", default=sys.executable, help="a Python with myfm and smurff")
    parser.add_argument("--ml-1m", help="a file with MovieLens 1M's ratings, in any form")
    parser.add_argument("--data", nargs="+", choices=SEEDS, help="for release and curves")
    parser.add_argument("--points", type=int, help="run only so many of each curve's lengths")
    parser.add_argument("--size", default="10M", choices=common.SHAPES, help="for scale")
    options = parser.parse_args()
    for name in options.parts:
        rows = PARTS[name](options)
        common.show(rows if isinstance(rows, pd.DataFrame) else printed(rows))


if __name__ == "__main__":
    main()
