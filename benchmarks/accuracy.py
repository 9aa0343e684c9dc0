"""The defaults' accuracy on public data, beside peers in the same run.

    python benchmarks/accuracy.py [default] [drift] [ratings] [cold] [nuts] [large]
        [--ml-1m FILE]

The data sets are downloaded, unless PROBREC_DATA names a folder that has them.
"""

import common
import pandas as pd

import probrec as pr


def run(name, model, train, test, solver=None, k=None):
    seconds, fit = common.timed(lambda: common.fit(model, train, solver))
    row = {"method": name, "seconds": seconds}
    if fit.diagnostics:
        row |= {
            "rank": fit.model.rank,
            "steps": fit.history.index[-1],
            "converged": fit.diagnostics.converged,
        }
    wanted = ["rmse", "log_density", "interval_coverage", "ndcg@10"]
    return row | pr.evaluate(fit, test, k).filter(wanted).to_dict()


def folds():
    return ((n, *pr.datasets.movielens_100k_fold(n)) for n in range(1, 6))


def on_folds(models):
    """Each fold's time includes compilation, as its shapes are new."""
    for name, model in models.items():
        rows = [run(name, model, *parts) | {"fold": n} for n, *parts in folds()]
        yield from rows
        yield rows[0] | pd.DataFrame(rows).mean(numeric_only=True).to_dict() | {"fold": "mean"}


WITH_AND_WITHOUT_TIMES = {"MF()": pr.MF(), "MF(), no times": pr.MF(terms=[])}


def default(_):
    return on_folds(WITH_AND_WITHOUT_TIMES)


def drift(_):
    """Where times cannot help: in the future, and with about six ratings a user."""
    data = pr.datasets.movielens_100k()
    few, rest = pr.split(data, test=1 - 6 * data.n_users / len(data))
    cases = {
        "split by time": pr.split(data, by="time"),
        "each user's latest": pr.split(data, by="latest"),
        "sparse": (few, pr.split(rest)[1]),
    }
    for case, parts in cases.items():
        for name, model in WITH_AND_WITHOUT_TIMES.items():
            yield {"data": case} | run(name, model, *parts)


def ratings(_):
    models = pr.HierarchicalMF(), pr.GaussianMF(), pr.Biases()
    return on_folds({type(model).__name__: model for model in models})


def cold(_):
    """A fifth of MovieLens 100K's films held out whole."""
    train, test = pr.split(pr.datasets.movielens_100k(), by="item")
    films = pr.datasets.side_features("ml-100k").items.drop(columns="title")
    yield run("ratings only", pr.HierarchicalMF(), train, test)
    yield run("with film features", pr.HierarchicalMF(), train.with_features(items=films), test)


def nuts(_):
    train, test = pr.datasets.movielens_100k_fold(1)
    yield run("GaussianMF(rank=5)", pr.GaussianMF(rank=5), train, test, pr.NUTS(2, 150, 100))


def large(options):
    """MovieLens 1M, split 90/10 at random."""
    data = pr.read(options.ml_1m) if options.ml_1m else pr.datasets.movielens_1m()
    yield run("MF(), no times", pr.MF(terms=[]), *pr.split(data, test=0.1))


PARTS = {part.__name__: part for part in (default, drift, ratings, cold, nuts, large)}


def main():
    parser = common.parser_of(__doc__, PARTS)
    parser.add_argument("--ml-1m", help="a file with MovieLens 1M's ratings, in any form")
    options = parser.parse_args()
    for name in options.parts:
        common.show(PARTS[name](options), "{:.4f}")


if __name__ == "__main__":
    main()
