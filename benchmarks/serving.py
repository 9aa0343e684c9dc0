"""Requests: their time beside implicit's and a point fit's, and that it stays flat under load.

    python benchmarks/serving.py [single] [lists] [posterior] [neighbours] [chain] [load]
        [--earlier FOLDER]

FOLDER is a checkout of a release, which `posterior` and `neighbours` then time too. Run nothing
else meanwhile.
"""

import dataclasses
import functools
import inspect
import itertools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import common
import numpy as np
import pandas as pd
from common import timed
from scipy import sparse

import probrec as pr

RANK, ALPHA, PENALTY, STAGES = 64, 1.0, 10.0, 5


@functools.cache
def implicit_fit(size, ids):
    data = common.counts(size)
    data = dataclasses.replace(data, users=data.users.astype(ids), items=data.items.astype(ids))
    return common.fit(pr.ImplicitMF(RANK, ALPHA, PENALTY**-0.5), data, pr.ALS(4))


def newcomer(data, entries=20, name=-1, seed=0):
    """A frame of distinct items, with values and times like the training ones."""
    random = np.random.default_rng(seed)
    frame = data.take(random.choice(len(data), entries, replace=False)).to_frame()
    return frame.assign(user=name, item=data.items[random.choice(data.n_items, entries, False)])


class Implicit:
    """implicit with the same factors, taking raw ids and returning the same frames."""

    def __init__(self, fit):
        from implicit.cpu.als import AlternatingLeastSquares

        self.data, self.model = fit.data, AlternatingLeastSquares(RANK, PENALTY)
        self.matrix = sparse.csr_matrix(fit.data.to_sparse())
        for name, factors in fit.params.items():
            setattr(self.model, name, np.array(factors))

    def _frame(self, user, items, scores):
        items, rank = self.data.items.take(items), np.arange(1, len(items) + 1)
        return pd.DataFrame({"user": user, "item": items, "rank": rank, "score": scores})

    def known(self, user):
        row = self.data.users.get_loc(user)
        return self._frame(user, *self.model.recommend(row, self.matrix[row]))

    def new(self, frame):
        items = self.data.items.get_indexer(frame["item"])
        entries = 1 + ALPHA * frame["value"].to_numpy(np.float32), items, [0, len(items)]
        row = sparse.csr_matrix(entries, (1, self.data.n_items))
        found = self.model.recommend(0, row, recalculate_user=True)
        return self._frame(frame["user"].iloc[0], *found)

    def similar(self, item):
        rows, cosines = (a[1:] for a in self.model.similar_items(self.data.items.get_loc(item), 11))
        found = {"query": item, "item": self.data.items.take(rows), "rank": np.arange(1, 11)}
        return pd.DataFrame(found | {"similarity": cosines, "entries": self.data.item_counts[rows]})


def beside_implicit(work, size, ours, theirs, repeats):
    from threadpoolctl import threadpool_limits

    seconds = timed(ours, repeats)[0]
    with threadpool_limits(1, "blas"):  # as its documentation asks
        peer = timed(theirs, repeats)[0]
    times = {"ms": 1e3 * seconds, "implicit": 1e3 * peer}
    return {"work": work, "entries": size} | times | {"ratio": seconds / peer}


def single(options):
    for size, ids in itertools.product(options.sizes, (int, str)):
        fit = implicit_fit(size, ids)
        peer, history = Implicit(fit), newcomer(fit.data, name=ids(-1))
        user, item = fit.data.users[5], fit.data.items[fit.data.item_counts.argmax()]
        for work, ours, theirs, argument in (
            ("a known user's top 10", fit.recommend, peer.known, user),
            ("similar items", fit.similar_items, peer.similar, item),
            ("a newcomer", lambda h, fit=fit: fit.recommend(history=h), peer.new, history),
        ):
            calls = (functools.partial(call, argument) for call in (ours, theirs))
            yield {"ids": ids.__name__} | beside_implicit(work, size, *calls, repeats=300)


def lists(options):
    for size in options.sizes:
        peer = Implicit(fit := implicit_fit(size, int))
        theirs = functools.partial(peer.model.recommend, np.arange(fit.data.n_users), peer.matrix)
        yield beside_implicit("top 10 for all users", size, fit.recommend, theirs, repeats=3)


def newcomers_list(fit, frame):
    if "history" in inspect.signature(fit.recommend).parameters:
        return fit.recommend(history=frame)
    return fit.fold_in(pr.Interactions.from_frame(frame)).recommend(-1)


def posterior_job():
    """The first lists include making the summary. `error` is in posterior standard deviations."""
    data = common.in_sessions(common.ratings("100K"))
    for name in filter(functools.partial(hasattr, pr), ("HierarchicalMF", "OrdinalMF", "MF")):
        fit = common.fit(getattr(pr, name)(), data)
        point = common.fit(pr.GaussianMF(fit.model.rank, 1.0, 0.3, 0.4), data)
        (first, found), again = timed(fit.recommend), timed(fit.recommend, 3)[0]
        exact = fit.predict(found, 0.9, of="mean")
        errors = found["score"].clip(*data.rating_range) - exact["mean"]
        yield {
            "model": name,
            "first lists": first,
            "lists": again,
            "over a point fit's": again / timed(point.recommend, 5)[0],
            "error": np.sqrt((errors**2).mean() / (exact["sd"] ** 2).mean()),
            "newcomer": timed(functools.partial(newcomers_list, fit, newcomer(data)), 5)[0],
        }


def neighbours_job():
    for model in (pr.ItemKNN(), pr.UserKNN()):
        fit = common.fit(model, common.ratings("100K"))
        first, again = timed(fit.recommend)[0], timed(fit.recommend, 2)[0]
        yield {"model": type(model).__name__, "first lists": first, "lists": again}


def _table(job, *arguments):
    return pd.DataFrame(job(*arguments))


def beside_earlier(job, source):
    """A job's rows from a new process, with each time over the earlier release's."""
    table = common.in_new_process(_table, job).set_index("model")
    if source:
        earlier = common.in_new_process(_table, job, source=source)
        times = earlier.set_index("model").filter(["first lists", "lists", "newcomer"])
        table = table.join((table[times.columns] / times).add_suffix(", ratio"))
    return table.reset_index()


def posterior(options):
    return beside_earlier(posterior_job, options.earlier)


def neighbours(options):
    return beside_earlier(neighbours_job, options.earlier)


def in_stages(run, count):
    """A row for each fifth of `count` calls, which `run` makes given their numbers."""
    events = common.compilations()
    for numbers in np.array_split(np.arange(count), STAGES):
        seconds, facts = timed(functools.partial(run, numbers.tolist()))
        row = {"calls": numbers[-1] + 1, "ms each": 1e3 * seconds / len(numbers)} | facts
        row["compilations"] = len(events)
        if (maps := Path("/proc/self/maps")).exists():
            row["mappings"] = maps.read_bytes().count(b"\n")
        yield row | {"peak MB": common.peak_megabytes()}


def chain(options):
    """Each fold-in is of a new user, who then gets a list. Every tenth brings a new item too."""
    fits = [implicit_fit("100K", int)]

    def run(numbers):
        for number in numbers:
            frame = newcomer(fits[0].data, 1 + number % 40, -1 - number, number)
            if number % 10 == 0:
                frame.loc[0, "item"] = -1 - number
            fits[0] = fits[0].fold_in(frame)
            fits[0].recommend(-1 - number)
        return {"entries": len(fits[0].data)}

    return in_stages(run, options.fold_ins)


def load(options):
    """Four threads ask for lists, predictions and neighbours, of many sizes."""
    fit = implicit_fit(options.sizes[0], int)
    data, rated = fit.data, fit.data.items[fit.data.item_counts > 0]
    histories = [newcomer(data, round(1.03**n), seed=n) for n in range(200)]
    histories += [pd.concat(h.assign(user=-u) for u in range(1, 4)) for h in histories[::5]]

    def ask(number):
        random = np.random.default_rng(number)
        size, k = int(40 ** random.random()), int(100 ** random.random())
        history = histories[random.integers(len(histories))]
        match number % 4:
            case 0:
                fit.recommend(data.users[random.integers(data.n_users, size=size)], k)
            case 1:
                fit.recommend(history=history, k=k)
            case 2:
                fit.predict(history[:size], history=history)
            case 3:
                fit.similar_items(rated[random.integers(len(rated), size=size)], k)

    def run(numbers):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(ask, numbers))
        return {}

    return in_stages(run, options.requests)


PARTS = {part.__name__: part for part in (single, lists, posterior, neighbours, chain, load)}


def main():
    parser = common.parser_of(__doc__, PARTS)
    parser.add_argument("--sizes", nargs="+", default=["1M", "10M"], choices=common.SHAPES)
    parser.add_argument("--earlier", help="a checkout of probrec")
    parser.add_argument("--fold-ins", type=int, default=5000)
    parser.add_argument("--requests", type=int, default=100_000)
    options = parser.parse_args()
    for name in options.parts:
        common.show(common.in_new_process(_table, PARTS[name], options))


if __name__ == "__main__":
    main()
