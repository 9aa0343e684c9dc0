"""Simulated picks with a known structure, and what the tests of the models of choice share."""

import functools

import numpy as np
import pandas as pd

import probrec as pr
from tests.grid import quick_fit


def everything(fit, **options):
    """(users, items) the predictions of all the cells."""
    users, items = np.indices(fit.data.shape).reshape(2, -1)
    cells = pd.DataFrame({"user": fit.data.users[users], "item": fit.data.items[items]})
    return fit.predict(cells, **options)["mean"].to_numpy().reshape(fit.data.shape)


def dense(data):
    return data.to_sparse().sign().toarray().astype(float)


def ndcg(model, train, test, **options):
    return pr.evaluate(quick_fit(model, train), test, metrics=["ndcg@10"], **options)["ndcg@10"]


@functools.cache
def timed_plays():
    frame = pr.simulate_counts(300, 200, 6000, rank=4).to_frame()
    time = np.random.default_rng(0).integers(40, size=len(frame))
    return pr.Interactions.from_frame(frame.assign(time=time), items=range(200), kind="counts")


def walks(users=400, steps=15):
    """Each user walks around a ring of 200 items, one or two places at a step."""
    random = np.random.default_rng(0)
    places = random.integers(200, size=(users, 1)) + random.integers(1, 3, (users, steps)).cumsum(1)
    user, time = np.indices(places.shape).reshape(2, -1)
    return pd.DataFrame({"user": user, "item": places.ravel() % 200, "time": time})


def fans(users=600, picks=16):
    """Picks of 200 items, mostly from one of 8 genres: a user's number, or an item's, modulo 8."""
    random, items = np.random.default_rng(0), np.arange(200)
    utility = 3.0 * (np.arange(users)[:, None] % 8 == items % 8) + random.normal(0, 0.7, 200)
    chosen = (-utility - random.gumbel(size=utility.shape)).argsort(1)[:, :picks]
    return pd.DataFrame({"user": np.arange(users).repeat(picks), "item": chosen.ravel()})


def shoppers(users=400, baskets=10):
    """Each basket has four of its user's twelve staples, some of them bought far more often."""
    random, rows = np.random.default_rng(0), []
    for user in range(users):
        staples, habits = random.choice(200, 12, replace=False), random.dirichlet(np.ones(12))
        for day in range(baskets):
            basket = [*random.choice(staples, 4, replace=False, p=habits), random.integers(200)]
            rows += [(user, item, day) for item in set(basket)]
    return pd.DataFrame(rows, columns=["user", "item", "time"])
