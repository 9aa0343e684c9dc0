"""The seconds that every public call takes on every model's defaults, the first time and the next.

    python benchmarks/calls.py [MODEL ...] [--calls CALL ...] [--sizes 100K 1M 10M]

Each model has a new process, so a first call includes whatever it must compile that the calls
before it did not. Run nothing else meanwhile.
"""

import functools
import tempfile
from pathlib import Path

import common
import pandas as pd
from common import timed

import probrec as pr

RATING_MODELS = {
    "MF": pr.MF(),
    "ChoiceAndRating": pr.ChoiceAndRating(),
    "GaussianMF": pr.GaussianMF(),
    "HierarchicalMF": pr.HierarchicalMF(),
    "OrdinalMF": pr.OrdinalMF(),
    "MNAR": pr.MNAR(pr.GaussianMF(), slope=0.5),
    "GaussianNMF": pr.GaussianNMF(),
    "Biases": pr.Biases(),
    "GlobalMean": pr.GlobalMean(),
    "ImputedSVD": pr.ImputedSVD(),
    "UserKNN": pr.UserKNN(),
    "ItemKNN": pr.ItemKNN(),
}
COUNT_MODELS = {
    "ImplicitMF": pr.ImplicitMF(),
    "PoissonNMF": pr.PoissonNMF(),
    "EASE": pr.EASE(),
    "Choice": pr.Choice(),
    "Popularity": pr.Popularity(),
}
MODELS = RATING_MODELS | COUNT_MODELS

CALLS = {
    "fit": lambda job: common.fit(job.model, job.train),
    "predict": lambda job: job.fit.predict(job.test),
    "recommend": lambda job: job.fit.recommend(),
    "recommend_one": lambda job: job.fit.recommend(job.user),
    "history": lambda job: job.fit.recommend(history=job.newcomer),
    "fold_in": lambda job: job.fit.fold_in(job.newcomer),
    "evaluate": lambda job: pr.evaluate(job.fit, job.test),
    "explain": lambda job: job.fit.explain(job.user, job.item),
    "similar_items": lambda job: job.fit.similar_items(job.item),
    "to_arviz": lambda job: job.fit.to_arviz(),
    "save": lambda job: job.fit.save(job.path),
    "load": lambda job: pr.load(job.path),
}
NEEDS = {"load": {"fit", "save"}}
MAY_BE_REFUSED = {"fit", "explain", "similar_items", "to_arviz"}


class Job:
    """What the calls are given. The newcomer has 20 of the busiest user's entries."""

    def __init__(self, model, train, test, folder):
        self.model, self.train, self.test, self.path = model, train, test, Path(folder) / "fit.npz"
        busiest = train.user_counts.argmax()
        self.user, self.item = train.users[busiest], train.items[train.item_counts.argmax()]
        self.newcomer = train.take(train.user_index == busiest).to_frame()[:20].assign(user=-1)


@functools.cache
def parts(size, of_ratings):
    """Nine tenths to train on, and the rest. Ratings are 1 to 5 stars, with times."""
    data = common.in_sessions(common.ratings(size)) if of_ratings else common.counts(size)
    return pr.split(data, test=0.1)


def measure(name, train, test, calls, longest):
    """A row for each call. One that the model refuses has the refusal in place of its times."""
    wanted = {need for call in calls for need in (call, *NEEDS.get(call, ["fit"]))}
    rows = {call: {"model": name, "call": call} for call in CALLS if call in wanted}
    with tempfile.TemporaryDirectory() as folder:
        job = Job(MODELS[name], train, test, folder)
        for call, row in rows.items():
            run = functools.partial(CALLS[call], job)
            try:
                row["first"], result = timed(run)
            except ValueError as refusal:
                if call not in MAY_BE_REFUSED:
                    raise
                row["note"] = f"Skipped: {str(refusal).partition('. ')[0]}"
                if call == "fit":
                    return [row]
                continue
            if call == "fit":
                job.fit = result
            if call == "save":
                row["note"] = f"{job.path.stat().st_size / 1e6:,.1f} MB"
            if row["first"] > longest:
                row["note"] = f"Not repeated: over {longest:g} s"
            elif call in calls:
                row["second"] = timed(run)[0]
    return [rows[call] for call in CALLS if call in calls and call in rows]


def main():
    parser = common.parser_of(__doc__, MODELS)
    parser.add_argument("--calls", nargs="+", default=list(CALLS), choices=CALLS)
    parser.add_argument("--sizes", nargs="+", default=list(common.SHAPES), choices=common.SHAPES)
    parser.add_argument("--longest", type=float, default=120, help="seconds; slower calls run once")
    options = parser.parse_args()
    for size in options.sizes:
        for name in options.parts:
            data = parts(size, name in RATING_MODELS)
            rows = common.in_new_process(measure, name, *data, options.calls, options.longest)
            table = pd.DataFrame(rows, columns=["model", "call", "first", "second", "note"])
            common.show(table.assign(entries=size)[["entries", *table]], "{:.4f}")


if __name__ == "__main__":
    main()
