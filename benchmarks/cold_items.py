"""irspack's iALS with features on citeulike-t's cold items, as the peer of `Choice`.

    python benchmarks/cold_items.py

The protocol is `citeulike_cold` of protocols.py, and `python benchmarks/choice.py citeulike_cold`
gives `Choice`'s figures. The settings are searched on the validation part, one at a time, and then
the test is scored once. Seconds are CPU seconds.
"""

import contextlib
import io
import time

import common
import numpy as np
import pandas as pd
import protocols
from irspack import IALSRecommender
from scipy import sparse
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfTransformer

import probrec as pr

START = {"reg": 0.01, "ridge": 1.0, "alpha0": 0.1, "rank": 128, "epochs": 8, "directions": 1024}
STEPS = {"reg": 3, "ridge": 3, "alpha0": 3, "rank": 2, "epochs": 2, "directions": 2}
MOST = {"rank": 512, "epochs": 32, "directions": 2048}
"""`ridge` is the penalty on the features' weights over that on an item's factors. irspack factors
a dense matrix of features by features, so it gets the leading `directions` of the TF-IDF rows."""

LEAST_GAIN = 0.001
"""In nDCG@20: about a third of its standard error."""


class Problem:
    """The matrices that irspack takes, of the warm and the cold items."""

    def __init__(self, validation, directions):
        self.train, self.test, options = protocols.citeulike_cold(validation)
        self.metrics, self.cold = options["metrics"], options["candidates"]
        is_cold = self.train.items.isin(self.cold)
        self.picks = sparse.csr_matrix(self.train.to_sparse()[:, ~is_cold])
        words, _ = protocols.citeulike_words()
        warm, cold = words[self.train.items[~is_cold]], words[self.cold]
        start = time.process_time()
        tf_idf = TfidfTransformer(sublinear_tf=True).fit(warm)
        warm, cold = (tf_idf.transform(each).astype(np.float32) for each in (warm, cold))
        svd = TruncatedSVD(directions, n_iter=2, random_state=0).fit(warm)
        self.warm_features, self.cold_features = svd.transform(warm), svd.transform(cold)
        self.preparing = time.process_time() - start

    def measure(self, reg, ridge, alpha0, rank, epochs, directions):
        start = time.process_time()
        model = IALSRecommender(
            self.picks,
            n_components=rank,
            alpha0=alpha0,
            reg=reg,
            train_epochs=epochs,
            item_features=self.warm_features[:, :directions],
            lambda_item_feature=ridge * reg * alpha0 * self.train.n_users,
            n_threads=1,
        )
        with contextlib.redirect_stdout(io.StringIO()):  # Its progress bar has no switch.
            model.learn()
        fitted = time.process_time()
        lists = self.lists(model, self.cold_features[:, :directions])
        times = {"fit, s": fitted - start, "lists, s": time.process_time() - fitted}
        found = pr.evaluate(lists, self.test, train=self.train, metrics=self.metrics)
        return dict(found[self.metrics]) | times

    def lists(self, model, features, k=20):
        users = self.test.users
        scores = model.get_score_from_item_features(self.train.users.get_indexer(users), features)
        best = np.argpartition(-scores, k)[:, :k]
        top = np.take_along_axis(scores, best, axis=1)
        columns = {"user": users.repeat(k), "item": self.cold[best.ravel()], "score": top.ravel()}
        return pd.DataFrame(columns)


def search(problem):
    """Move each setting up, or else down, for as long as that gains. The best, and all trials."""
    trials = []

    def score(setting):
        trials.append(setting | problem.measure(**setting))
        print(", ".join(f"{name} {value:.4g}" for name, value in trials[-1].items()), flush=True)
        return trials[-1]["ndcg@20"]

    best, record = START, score(START)
    for name, step in STEPS.items():
        before = best
        for factor in (step, 1 / step):
            while (value := type(START[name])(best[name] * factor)) <= MOST.get(name, np.inf):
                if not value or (found := score(best | {name: value})) < record + LEAST_GAIN:
                    break
                best, record = best | {name: value}, found
            if best is not before:
                break
    return best, trials


def main():
    start = time.process_time()
    best, trials = search(Problem(validation=True, directions=MOST["directions"]))
    searching = {"trials": len(trials), "search, s": time.process_time() - start}
    problem = Problem(validation=False, directions=best["directions"])
    common.show([best | searching])
    common.show([{"on": "test", **problem.measure(**best), "features, s": problem.preparing}])


if __name__ == "__main__":
    main()
