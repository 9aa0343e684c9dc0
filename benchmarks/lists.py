"""The models of choice with no arguments: their lists on public data, their time and their memory.

    python benchmarks/lists.py [gowalla] [ml_1m] [lastfm] [ratings] [last] [sparse] [ease] [scale]

PROBREC_DATA names a folder with the data sets. `ml_1m` needs ml-1m-lists/splits.csv.gz in it: the
columns user, item, and test0 to test4, which mark the test parts of Anelli and others' splits.
"""

import os
from pathlib import Path

import common
import numpy as np
import pandas as pd
from scipy import sparse as scipy_sparse

import probrec as pr

MODELS = {
    "Popularity": pr.Popularity(),
    "ImplicitMF": pr.ImplicitMF(),
    "EASE": pr.EASE(),
    "Choice": pr.Choice(),
}


def scored(name, train, test, models=MODELS, metrics=("ndcg@10",)):
    for label, model in models.items():
        seconds, fit = common.timed(lambda model=model: common.fit(model, train))
        scores = pr.evaluate(fit, test, metrics=list(metrics))[list(metrics)]
        yield {"data": name, "method": label, "fit, s": seconds, **scores}


def events(data):
    return pr.Interactions.from_frame(data.to_frame(), value=False, items=data.items)


def on_gowalla(model):
    train, test = pr.datasets.gowalla()
    fitting, fit = common.timed(lambda: common.fit(model, train))
    listing, lists = common.timed(lambda: fit.recommend(k=20))
    row = {"method": repr(fit.model)[:20], "fit, s": fitting, "lists, s": listing}
    row["peak, MB"], metrics = common.peak_megabytes(), ["recall@20", "ndcg@20"]
    return row | dict(pr.evaluate(lists, test, train=train, metrics=metrics)[metrics])


def gowalla():
    """Rank 64 was 0.1.0's `ImplicitMF()`."""
    for model in (pr.Choice(), pr.ImplicitMF(64), pr.ImplicitMF()):
        yield common.in_new_process(on_gowalla, model)


def ml_1m():
    frame, rows = pd.read_csv(Path(os.environ["PROBREC_DATA"], "ml-1m-lists/splits.csv.gz")), []
    data = pr.Interactions.from_frame(frame[["user", "item"]])
    for number in range(5):
        held = frame[f"test{number}"].to_numpy(bool)
        rows += scored("ML-1M lists", data.take(~held), data.take(held))
    return pd.DataFrame(rows).groupby(["data", "method"], sort=False).mean().reset_index()


def lastfm():
    return scored("Last.fm", *pr.split(pr.datasets.lastfm()))


def ratings():
    """Relevant is a rating of 4 or more."""
    train, test = pr.datasets.movielens_100k_fold(1)
    untimed = pr.Interactions.from_frame(train.to_frame(), time=False, items=train.items)
    joined = {"MF": pr.MF(), "ChoiceAndRating": pr.ChoiceAndRating()}
    yield from scored("u1, no times", untimed, test, MODELS | joined)
    yield from scored("u1", train, test, {"Choice": pr.Choice()} | joined)


def last():
    """Each user's latest entry, whatever its value."""
    for load in (pr.datasets.movielens_100k, pr.datasets.movielens_small):
        yield from scored(load.__name__, *pr.split(events(load()), 1, by="latest"))


def sparse():
    """MovieLens 100K thinned to a few entries a user."""
    data = pr.Interactions.from_frame(pr.datasets.movielens_100k().to_frame()[["user", "item"]])
    for size in (4_000, 12_000):
        few, rest = pr.split(data, 1 - size / len(data))
        yield from scored(f"{size:,} events", few, rest)


def ease():
    """10,000 items, with fewer users than that and with more."""
    from irspack import DenseSLIMRecommender

    for users, entries in ((6_000, 1_000_000), (30_000, 1_000_000), (70_000, 10_000_000)):
        data = pr.simulate_counts(users, 10_000, entries)
        matrix = scipy_sparse.csr_matrix(data.to_sparse().sign())
        ours, fit = common.timed(lambda data=data: common.fit(pr.EASE(300), data))
        theirs, peer = common.timed(DenseSLIMRecommender(matrix, 300).learn)
        gap = np.abs(fit.params["item_field"].T - peer._W).max()
        row = {"users": users, "entries": entries, "probrec, s": ours, "irspack, s": theirs}
        yield row | {"ratio": ours / theirs, "largest difference": gap}


def at_scale(shape):
    data = pr.simulate_counts(*shape)
    fitting, fit = common.timed(lambda: common.fit(pr.Choice(), data))
    listing, _ = common.timed(lambda: fit.recommend(data.users[:1000]))
    row = dict(zip(("users", "items", "entries"), shape, strict=True)) | {"fit, s": fitting}
    return row | {"1,000 lists, s": listing, "peak, MB": common.peak_megabytes()}


def scale():
    for shape in (common.SHAPES["1M"], common.SHAPES["10M"], (100_000, 1_000_000, 3_000_000)):
        yield common.in_new_process(at_scale, shape)


PARTS = {p.__name__: p for p in (gowalla, ml_1m, lastfm, ratings, last, sparse, ease, scale)}

if __name__ == "__main__":
    for name in common.parser_of(__doc__, PARTS).parse_args().parts:
        common.show(PARTS[name](), "{:.4f}")
