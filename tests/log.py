"""One small log with times, context and repeated cells, and compositions to fit to it."""

import functools

import numpy as np
import pandas as pd

import probrec as pr
from probrec import likelihoods, priors, terms
from tests import grid

DEVICES = {"phone": -0.6, "tablet": 0.0, "tv": 0.6}
SLOPE, MOOD = -0.2, 0.5
CONTEXT = ["device", "slot/page", "client"]
USUAL = {"device": "tv", "slot/page": 1, "client": True}


def _frame(users=40, items=25, sessions=5, each=5):
    random, size = np.random.default_rng(0), users * sessions * each
    user, item = np.arange(size) // (sessions * each), random.integers(items, size=size)
    session = np.arange(size) // each
    begins = 86_400 * (session % sessions) + 600 * random.integers(100, size=size)[session]
    frame = pd.DataFrame(
        {
            "user": user,
            "item": item,
            "when": 1_700_000_000 + begins + 20 * (np.arange(size) % each),
            "device": random.choice(list(DEVICES), size),
            "slot/page": random.integers(5, size=size),
            "client": random.random(size) < 0.5,
        }
    )
    p, q = (0.6 * random.standard_normal((n, 2)) for n in (users, items))
    liking = p[user, 0] * q[item, 0] + p[user, 1] + q[item, 1] + frame["device"].map(DEVICES)
    liking += SLOPE * frame["slot/page"] + MOOD * random.standard_normal(size)[session]
    return frame.assign(amount=3.4 + liking + 0.5 * random.standard_normal(size))


FRAME = _frame()
FRAME = FRAME.assign(
    stars=FRAME["amount"].round().clip(1, 5),
    liked=1.0 * (FRAME["amount"] > 3),
    spent=np.exp(FRAME["amount"]),
)


def data(value="stars", frame=FRAME, context=CONTEXT, **options):
    options = {"time": "when", "kind": "ratings"} | options
    return pr.Interactions.from_frame(frame, "user", "item", value, context=context, **options)


def some_terms(scale=None):
    return [
        terms.Linear("slot/page"),
        terms.Group("device", scale=scale),
        terms.Group("client", by="item", scale=scale and 0.1),
        terms.Drift(gaps=[60], calendar=False, scale=scale),
    ]


def with_mode(likelihood):
    return pr.MF(1, likelihood, priors.Normal(0.6, 0.6), some_terms(0.5))


_OPEN = pr.MF(1, None, priors.Hierarchical(2), some_terms())
_PLAIN = pr.MF(1, likelihoods.Gaussian(), priors.Normal(), some_terms())
_GIBBS = pr.Gibbs(2, 50, 100)
RUNS = {
    "ordinal Gibbs": ("stars", _OPEN, _GIBBS),
    "student Gibbs": (
        "amount",
        _PLAIN.replace(likelihood=likelihoods.StudentT(freedom=None, uneven=True)),
        _GIBBS,
    ),
    "lognormal SVI": (
        "spent",
        _OPEN.replace(likelihood=likelihoods.LogNormal(uneven=True)),
        pr.SVI(),
    ),
    "gaussian NUTS": ("amount", _PLAIN, pr.NUTS(2, 150, 100, max_depth=6)),
    "ordinal ALS": ("stars", with_mode(likelihoods.Ordinal(per_user=True, gap_scale=0.2)), None),
    "student ALS": ("amount", with_mode(likelihoods.StudentT(0.5)), None),
    "bernoulli ALS": ("liked", with_mode(likelihoods.Bernoulli("logit")), None),
}


@functools.cache
def fitted(name):
    value, model, solver = RUNS[name]
    return grid.quick_fit(model, data(value), solver or pr.ALS(300, tolerance=1e-7))
