"""One run of myFM or SMURFF, for posterior.py and speed.py.

    python benchmarks/posterior_peers.py JOB PARTS.npz RANK WARMUP DRAWS THREADS

It imports no probrec, so any Python can run it. JOB is myfm, myfm_gaussian or smurff. The last line
of its output is JSON, with the seconds to fit and predict, and the test RMSE.
"""

import importlib
import importlib.metadata
import json
import sys
import time

import numpy as np
from scipy import sparse


def matrix(part, shape):
    return sparse.coo_matrix((part["value"], (part["user"], part["item"])), shape)


def myfm(library, train, test, shape, rank, warmup, draws, _):
    """Its best model: the ordered probit with each user's and item's history, and the day."""
    listed = sparse.csr_array(matrix(train, shape)).astype(bool).astype(float)
    sides = [
        sparse.csr_matrix(
            sparse.hstack([sparse.eye(m.shape[0]), m / np.sqrt(m.sum(1).clip(1))[:, None]])
        )
        for m in (listed, listed.T)
    ]
    days = np.unique(np.append(train["day"], test["day"]))

    def design(part):
        day = sparse.eye(len(days), format="csr")[days.searchsorted(part["day"])]
        return day, list(map(library.RelationBlock, (part["user"], part["item"]), sides))

    (day, blocks), (levels, level) = design(train), np.unique(train["value"], return_inverse=True)
    peer, groups = library.MyFMOrderedProbit(rank), [len(days), *shape, *shape[::-1]]
    peer.fit(day, level, blocks, n_iter=warmup + draws, n_kept_samples=draws, group_shapes=groups)
    return peer.predict_proba(*design(test)) @ levels, test["value"]


def myfm_gaussian(library, train, test, shape, rank, warmup, draws, _):
    """The model of `GaussianMF`: biases and factors, with normal noise."""

    def design(part):
        ids = zip(shape, (part["user"], part["item"]), strict=True)
        return sparse.hstack([sparse.eye(n, format="csr")[i] for n, i in ids], format="csr")

    peer, options = library.MyFMRegressor(rank), {"n_kept_samples": draws, "group_shapes": shape}
    peer.fit(design(train), train["value"], n_iter=warmup + draws, **options)
    return peer.predict(design(test)), test["value"]


def smurff(library, train, test, shape, rank, warmup, draws, threads):
    """Bayesian PMF of the centred ratings, with a learned noise level."""
    mean = train["value"].mean()
    options = {"num_latent": rank, "burnin": warmup, "nsamples": draws, "num_threads": threads}
    session = library.TrainSession(**options, seed=1, verbose=0)
    known, asked = (matrix(part | {"value": part["value"] - mean}, shape) for part in (train, test))
    session.addTrainAndTest(known, asked, library.AdaptiveNoise(1.0, 10.0))
    predicted, true = mean + np.array([(cell.pred_avg, cell.val) for cell in session.run()]).T
    return predicted.clip(train["value"].min(), train["value"].max()), true


JOBS = {job.__name__: job for job in (myfm, myfm_gaussian, smurff)}


def main(job, path, *numbers):
    name = job.partition("_")[0]
    library, arrays = importlib.import_module(name), dict(np.load(path))
    train, test = (
        {key: arrays[f"{part}_{key}"] for key in ("user", "item", "value", "day")}
        for part in ("train", "test")
    )
    run, start = JOBS[job], time.perf_counter()
    predicted, true = run(library, train, test, tuple(arrays["shape"]), *map(int, numbers))
    found = {
        "method": f"{name} {importlib.metadata.version(name)}",
        "seconds": time.perf_counter() - start,
        "rmse": np.sqrt(np.mean((predicted - true) ** 2)),
    }
    print(f"\n{json.dumps(found)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
