"""Ratings missing not at random: accuracy, time and memory, all with default settings.

    python benchmarks/mnar.py [classic] [coat] [weights] [time] [memory]

Each part runs in a fresh process, so its time includes compiling and its peak memory is its own.
"""

import argparse
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd

import probrec as pr


def fit(model, data, solver=None):
    return pr.fit(model, data, solver, progress=False)


def errors(result, test):
    return result.predict(test)["mean"].to_numpy() - test.value


def mse(result, test):
    return np.mean(errors(result, test) ** 2)


def classic():
    """800 x 400, 15% observed, of which a fifth is held out; RMSE on all never-observed cells."""
    models = {
        "plain ALS": pr.GaussianMF(rank=5, noise_scale=1, prior_scale=1, biases=False),
        "default ALS": pr.GaussianMF(rank=5),
    }
    columns = {}
    for mechanism in ("probit", "uniform", "logistic"):
        truth = pr.simulate_selection(mechanism=mechanism)
        train, unseen = pr.split(truth.observed)[0], truth.unobserved()
        fits = {name: fit(model, train) for name, model in models.items()}
        fits["SVI"] = fit(pr.GaussianMF(rank=5), train, pr.SVI())
        fits["MNAR"] = fit(pr.MNAR(pr.GaussianMF(rank=5), "learn"), train)
        columns[mechanism] = {name: mse(result, unseen) ** 0.5 for name, result in fits.items()}
        columns[mechanism]["learned slope"] = fits["MNAR"].params["slope"].mean()
    return pd.DataFrame(columns)


def coat(splits=20):
    """MSE on 95% of the random ratings, with the other 5% as the anchor."""
    data = pr.datasets.coat()
    naive = fit(pr.OrdinalMF(), data.train)
    rated = data.train.to_sparse().toarray() > 0
    rows = []
    for seed in range(splits):
        anchor, test = pr.split(data.test, test=0.95, seed=seed)
        anchored = pr.fit_anchored(data.train, anchor, seed=seed, progress=False)
        shifted = (naive.predict(test)["mean"] - errors(naive, anchor).mean()).clip(1, 5)
        squares = errors(anchored, test) ** 2
        weighted = pr.reweight(data.train, pr.estimate_propensities(data.train, anchor=anchor))
        hierarchical = pr.fit(pr.HierarchicalMF(), weighted, seed=seed, progress=False)
        rows.append(
            {
                "naive, shifted to the anchor's mean": np.mean((shifted - test.value) ** 2),
                "anchored": squares.mean(),
                "anchored, cells not in train": squares[
                    ~rated[test.user_index, test.item_index]
                ].mean(),
                "hierarchical, weights from the anchor": mse(hierarchical, test),
                "slope": anchored.details["slope"],
                "its standard error": anchored.details["slope_se"],
            }
        )
    return pd.DataFrame(rows).agg(["mean", "std"]).T


def weights():
    """Coat with no anchor: MSE on all the random ratings, and as training folds estimate it."""
    data, rows = pr.datasets.coat(), {}
    chances = data.propensities
    for model in (pr.GaussianMF(), pr.OrdinalMF(), pr.HierarchicalMF()):
        folds = [
            pr.evaluate(fit(model, pr.reweight(train, chances)), test, k=None, propensities=chances)
            for train, test in pr.kfold(data.train, 5)
        ]
        rows[type(model).__name__] = {
            "naive": mse(fit(model, data.train), data.test),
            "weighted": mse(fit(model, pr.reweight(data.train, chances)), data.test),
            "its estimate": np.mean([scores["snips_rmse"] ** 2 for scores in folds]),
        }
    return pd.DataFrame(rows).T


def timing():
    """`fit_anchored` on 300,000 stars of 15,000 x 1,000 with an anchor of 2,700."""
    truth = pr.simulate_selection(
        15_000, 1000, slope=0.4, density=0.02, noise=0.8, biases=0.5, exposure=0.3, stars=True
    )
    anchor, test = pr.split(truth.sample(54_000), test=0.95)
    start, cpu = time.perf_counter(), time.process_time()
    anchored = pr.fit_anchored(truth.observed, anchor, progress=False)
    seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
    print(anchored)
    naive = fit(pr.GaussianMF(), truth.observed)
    figures = {"MSE": mse(anchored, test), "MSE of default ALS": mse(naive, test)}
    return pd.Series({"seconds": seconds, "CPU seconds": cpu, **figures})


def memory():
    """`MNAR(OrdinalMF())` on a million ratings of 50,000 x 20,000, then predictions."""
    data = pr.simulate_ratings(50_000, 20_000, density=0.001)
    start = time.perf_counter()
    result = fit(pr.MNAR(pr.OrdinalMF(), slope=0.2), data)
    seconds = time.perf_counter() - start
    result.predict(data.take(np.arange(10_000)))
    print(result)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    unit = 1 if sys.platform == "darwin" else 1024
    return pd.Series({"seconds": seconds, "peak GB of the whole process": peak * unit / 1e9})


PARTS = {"classic": classic, "coat": coat, "weights": weights, "time": timing, "memory": memory}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    names = parser.parse_args().parts or list(PARTS)
    if unknown := set(names) - set(PARTS):
        parser.error(f"There is no part {unknown.pop()!r}.")
    for name in names:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            table = pool.submit(PARTS[name]).result()
        print(f"\n{PARTS[name].__doc__}\n{table.round(4).to_string()}", flush=True)


if __name__ == "__main__":
    main()
