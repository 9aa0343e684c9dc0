"""NMF, SGD and nearest neighbours beside scikit-learn and Surprise, in the same run.

    python benchmarks/family.py [nmf] [sgd] [knn] [ratings] [lists]

The first three time a million simulated entries of 6,040 users and 3,706 items. The last two
score every method's defaults on MovieLens 100K's published folds.
"""

import dataclasses
import warnings

import common
import numpy as np
import pandas as pd
import surprise
from common import fit, per_step, timed
from sklearn.decomposition import NMF
from sklearn.exceptions import ConvergenceWarning

import probrec as pr

RANKS = (16, 64)


def beside(ours, theirs):
    return {"probrec, s": ours, "peer, s": theirs, "ratio": ours / theirs}


def trainset(data):
    frame = data.to_frame()[["user", "item", "value"]]
    return surprise.Dataset.load_from_df(frame, surprise.Reader()).build_full_trainset()


def surprise_predictions(algorithm, train, test):
    algorithm.fit(train)
    cells = test.to_frame()[["user", "item"]].to_numpy().tolist()
    return np.array([algorithm.predict(*cell).est for cell in cells])


def surprise_knn(user_based):
    options = {"name": "pearson_baseline", "user_based": user_based}
    return surprise.KNNBaseline(sim_options=options, verbose=False)


def kl_nmf(rank, **options):
    return NMF(rank, solver="mu", beta_loss="kullback-leibler", random_state=0, **options)


def nmf():
    """A step of KL-NMF, against scikit-learn's in single precision."""
    data = common.counts("1M")
    matrix = data.to_sparse()

    def row(rank):
        def ours(steps):
            fit(pr.PoissonNMF(rank, flat=True), data, pr.Multiplicative(steps, tolerance=0))

        def theirs(steps):
            kl_nmf(rank, init="random", max_iter=steps, tol=0).fit(matrix)

        return beside(per_step(ours, 32, 2)[0], per_step(theirs, 7, 2)[0])

    return {f"rank {rank}": row(rank) for rank in RANKS}


def sgd():
    """An epoch of SGD, against that of Surprise's SVD."""
    data = common.ratings("1M")
    train = trainset(data)

    def row(rank):
        def ours(epochs):
            fit(pr.GaussianMF(rank, 1.0, 7.0, 7.0, weighted=True), data, pr.SGD(epochs))

        def theirs(epochs):
            surprise.SVD(rank, epochs, random_state=0).fit(train)

        return beside(per_step(ours, 22, 3)[0], per_step(theirs, 10, 3)[0])

    return {f"rank {rank}": row(rank) for rank in RANKS}


def knn():
    """Item kNN fitted to 95% and predicting the rest, against Surprise's KNNBaseline."""
    data = common.ratings("1M")
    train, test = pr.split(data, test=0.05)
    ours, _ = timed(lambda: fit(pr.ItemKNN(), train).predict(test))
    peer, entries = surprise_knn(False), trainset(train)
    theirs, _ = timed(lambda: surprise_predictions(peer, entries, test))
    return {"fit and predict": beside(ours, theirs)}


def ratings():
    """RMSE on the five folds."""
    ours = {
        "ItemKNN": (pr.ItemKNN(), None),
        "UserKNN": (pr.UserKNN(), None),
        "GaussianMF by SGD": (pr.GaussianMF(), pr.SGD()),
        "GaussianNMF": (pr.GaussianNMF(), None),
        "ImputedSVD": (pr.ImputedSVD(), None),
    }
    theirs = {
        "Surprise item KNNBaseline": surprise_knn(False),
        "Surprise user KNNBaseline": surprise_knn(True),
        "Surprise SVD": surprise.SVD(random_state=0),
        "Surprise NMF": surprise.NMF(random_state=0),
    }
    errors = {name: {} for name in ours | theirs}
    for number in range(1, 6):
        train, test = pr.datasets.movielens_100k_fold(number)
        predicted = {n: fit(m, train, s).predict(test)["mean"] for n, (m, s) in ours.items()}
        predicted |= {n: surprise_predictions(a, trainset(train), test) for n, a in theirs.items()}
        for name, values in predicted.items():
            errors[name][f"u{number}"] = np.sqrt(np.mean((values - test.value) ** 2))
    return {name: row | {"mean": np.mean([*row.values()])} for name, row in errors.items()}


def lists():
    """nDCG@10 on the first fold, fitted to what was rated; 4 or 5 stars are relevant."""
    train, test = pr.datasets.movielens_100k_fold(1)
    events = pr.Interactions.from_frame(train.to_frame()[["user", "item"]])
    kinds = pr.Popularity, pr.ImputedSVD, pr.ItemKNN, pr.UserKNN, pr.GaussianNMF, pr.PoissonNMF
    fits = {kind.__name__: fit(kind(), events) for kind in kinds}
    fits["PoissonNMF, one mode of rank 10"] = fit(pr.PoissonNMF(10), events)
    fits["PoissonNMF, one mode of rank 20"] = single = fit(pr.PoissonNMF(20), events)
    peer = kl_nmf(20)
    users = peer.fit_transform(events.to_sparse())
    factors = {"user_factors": users, "item_factors": peer.components_.T}
    fits["scikit-learn KL-NMF, rank 20"] = dataclasses.replace(single, params=factors)
    return {name: pr.evaluate(f, test)[["ndcg@10", "ndcg@10_se"]] for name, f in fits.items()}


def main():
    parts = {part.__name__: part for part in (nmf, sgd, knn, ratings, lists)}
    warnings.simplefilter("ignore", ConvergenceWarning)
    for name in common.parser_of(__doc__, parts).parse_args().parts:
        table = pd.DataFrame(parts[name]()).T
        print(parts[name].__doc__, table.round(4).to_string(), sep="\n", end="\n\n", flush=True)


if __name__ == "__main__":
    main()
