"""The time and memory of `MF()`, and the textbook models' beside an earlier probrec.

    python benchmarks/composed.py [folds] [growth] [textbook] [--earlier FOLDER]

FOLDER is a checkout of the release to compare with. Every job runs in a process of its own, so its
time includes compiling. Run nothing else meanwhile.
"""

import time

import common
import speed
from common import in_new_process as apart

import probrec as pr


def folds_job(model):
    events, rows = common.compilations(), []
    for fold in (1, 1, 2, 3, 4, 5):
        train, test = pr.datasets.movielens_100k_fold(fold)
        events.clear()
        start = time.perf_counter()
        pr.evaluate(common.fit(getattr(pr, model)(), train), test)
        seconds, compiled = time.perf_counter() - start, len(events)
        rows.append({"model": model, "fold": fold, "seconds": seconds, "compilations": compiled})
    rows[0]["over the same again"] = rows[0]["seconds"] / rows[1]["seconds"]
    return rows


def growth_job(size):
    data = common.in_sessions(common.ratings(size))
    model = pr.MF(16, factor_prior=pr.priors.Hierarchical(8))
    seconds, _ = speed.per_sweep(model, data, lambda n: pr.Gibbs(2, n - 1, 1), sweeps=8)
    peak = common.peak_megabytes()
    return {"seconds": seconds, "ns an entry": 1e9 * seconds / len(data), "peak MB": peak}


def textbook_job():
    ratings, counts = common.ratings("1M"), common.counts("1M")

    def gibbs(sweeps):
        return pr.Gibbs(2, sweeps - 1, 1)

    jobs = {
        "GaussianMF, ALS": (pr.GaussianMF(32, 0.5, 0.3, 0.4), ratings),
        "ImplicitMF, ALS": (speed.implicit_model(32), counts),
        "GaussianMF, Gibbs": (pr.GaussianMF(16), ratings, gibbs),
        "HierarchicalMF, Gibbs": (pr.HierarchicalMF(16, 8), ratings, gibbs),
    }
    return {name: speed.per_sweep(*job, sweeps=30)[0] for name, job in jobs.items()}


def folds(_):
    """A default fit and `evaluate` on MovieLens 100K: the first fold twice, then the others."""
    for model in ("HierarchicalMF", "MF"):
        yield from apart(folds_job, model)


def growth(_):
    """A sweep of two chains of the ordinal, hierarchical model with drift, at rank 16."""
    return ({"entries": size} | apart(growth_job, size) for size in ("1M", "10M"))


def textbook(earlier):
    """A sweep over 1M entries."""
    ours, theirs = apart(textbook_job), apart(textbook_job, source=earlier)
    return ({"work": n, "seconds": ours[n], "ratio": ours[n] / theirs[n]} for n in ours)


PARTS = {part.__name__: part for part in (folds, growth, textbook)}


def main():
    parser = common.parser_of(__doc__, PARTS)
    parser.add_argument("--earlier", help="a checkout of probrec; by default this one")
    options = parser.parse_args()
    for name in options.parts:
        common.show(PARTS[name](options.earlier))


if __name__ == "__main__":
    main()
