"""Every pair of a model and a solver, and one small data set for all of them.

Compiling is what a fit costs, so variants of the data keep its shape and its listed cells.
"""

import dataclasses
import functools
import warnings

import numpy as np
import pandas as pd
import pytest

import probrec as pr

MODELS = {
    "GaussianMF": lambda: pr.GaussianMF(rank=2),
    "HierarchicalMF": lambda: pr.HierarchicalMF(rank=2, directions=2),
    "OrdinalMF": lambda: pr.OrdinalMF(rank=2, prior_scale=0.7),
    "ImplicitMF": lambda: pr.ImplicitMF(rank=2, alpha=1.0, prior_scale=0.5),
    "GlobalMean": lambda: pr.GlobalMean(),
    "Biases": lambda: pr.Biases(),
    "Popularity": lambda: pr.Popularity(),
}

SHORT_RUNS = {
    "Gibbs": {"chains": 2, "warmup": 20, "draws": 20},
    "NUTS": {"chains": 2, "warmup": 40, "draws": 20, "max_depth": 5},
    "SVI": {"steps": 200, "draws": 40},
    "MAP": {"steps": 200},
}


def _frame():
    """30 users by 20 items, rated 1 to 5. User 0 has rated every item."""
    random = np.random.default_rng(0)
    taste = random.normal(size=(30, 1)) * random.normal(size=20)
    values = 3 + 0.5 * taste + random.normal(0, 0.7, (30, 1)) + random.normal(0, 0.7, 20)
    listed = random.random((30, 20)) < 0.6
    listed[0] = True
    user, item = np.nonzero(listed)
    values = np.rint(values + random.normal(0, 0.3, values.shape)).clip(1, 5)
    return pd.DataFrame({"user": user, "item": item, "value": values[listed]})


FRAME = _frame()


def data(**columns):
    """The shared data, with some of its columns replaced."""
    return pr.Interactions.from_frame(FRAME.assign(**columns))


def cells(users, items):
    return pd.DataFrame({"user": users, "item": items})


def quick_fit(model, data, solver=None, **options):
    """Runs this short are not meant to converge."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pr.ConvergenceWarning)
        return pr.fit(model, data, solver, progress=False, **options)


@dataclasses.dataclass(frozen=True)
class Pair:
    model_name: str
    solver_name: str

    def __str__(self):
        return f"{self.model_name}-{self.solver_name}"

    @property
    def model(self):
        return MODELS[self.model_name]()

    @property
    def solver(self):
        return getattr(pr, self.solver_name)(**SHORT_RUNS.get(self.solver_name, {}))

    @property
    def is_default(self):
        return self.solver_name == self.model.default_solver

    def fit(self, data, **options):
        return quick_fit(self.model, data, self.solver, **options)


@functools.cache
def fitted(model_name, solver_name):
    """The pair's fit to the shared data."""
    return Pair(model_name, solver_name).fit(data())


# A solver that another test defines is known to `solvers_for` too, but is not in `pr`.
PAIRS = [
    Pair(name, solver)
    for name, model in MODELS.items()
    for solver in pr.solvers_for(model())
    if hasattr(pr, solver)
]


def pairs(where=lambda pair: True, quick=lambda pair: pair.is_default):
    """Parametrize `pair`; those that are not `quick` are marked slow."""
    chosen = [
        pytest.param(pair, id=str(pair), marks=() if quick(pair) else pytest.mark.slow)
        for pair in PAIRS
        if where(pair)
    ]
    return pytest.mark.parametrize("pair", chosen)
