"""Every pair of a model and a solver, and one small data set for all of them.

Compiling is what a fit costs, so variants of the data keep its shape and its listed cells.
"""

import contextlib
import dataclasses
import functools
import warnings

import jax
import numpy as np
import pandas as pd
import pytest

import probrec as pr

MODELS = {
    "GaussianMF": lambda: pr.GaussianMF(rank=2),
    "HierarchicalMF": lambda: pr.HierarchicalMF(rank=2, directions=2),
    "OrdinalMF": lambda: pr.OrdinalMF(rank=2, prior_scale=0.7),
    "MF": lambda: pr.MF(rank=2, factor_prior=pr.priors.Hierarchical(2)),
    "ImplicitMF": lambda: pr.ImplicitMF(rank=2, alpha=1.0, prior_scale=0.5),
    "PoissonNMF": lambda: pr.PoissonNMF(rank=2, shape=1.3),
    "GaussianNMF": lambda: pr.GaussianNMF(rank=2, prior_scale=0.5),
    "MNAR": lambda: pr.MNAR(pr.GaussianMF(2, 0.6, 0.5, 0.7), slope=0.1),
    "EASE": lambda: pr.EASE(penalty=5.0),
    "Choice": lambda: pr.Choice(rank=2),
    "ChoiceAndRating": lambda: pr.ChoiceAndRating(pr.Choice(rank=2), pr.GaussianMF(rank=2)),
    "GlobalMean": lambda: pr.GlobalMean(),
    "Biases": lambda: pr.Biases(),
    "Popularity": lambda: pr.Popularity(),
    "ImputedSVD": lambda: pr.ImputedSVD(rank=2),
    "UserKNN": lambda: pr.UserKNN(),
    "ItemKNN": lambda: pr.ItemKNN(),
}

SHORT_RUNS = {
    "Gibbs": {"chains": 2, "warmup": 20, "draws": 20},
    "NUTS": {"chains": 2, "warmup": 40, "draws": 20, "max_depth": 5},
    "SVI": {"steps": 200, "draws": 40},
    "MAP": {"steps": 200},
}


def _frames():
    """The listed cells of 30 users by 20 items, rated 1 to 5, and the rest. User 0 lists all."""
    random = np.random.default_rng(0)
    taste = random.normal(size=(30, 1)) * random.normal(size=20)
    values = 3 + 0.5 * taste + random.normal(0, 0.7, (30, 1)) + random.normal(0, 0.7, 20)
    listed = random.random((30, 20)) < 0.6
    listed[0] = True
    values = np.rint(values + random.normal(0, 0.3, values.shape)).clip(1, 5)
    whole = pd.DataFrame(values).rename_axis(index="user", columns="item").stack().rename("value")
    return whole[listed.ravel()].reset_index(), whole[~listed.ravel()].reset_index()


FRAME, UNLISTED = _frames()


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


@contextlib.contextmanager
def compilations():
    """The names of the functions that are compiled, or read from the persistent cache."""
    names = []

    def listen(event, _, **about):
        if event.endswith("backend_compile_duration"):
            names.append(about["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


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

    @property
    def is_first(self):
        """Whether this is the model's default solver, or the solver's first model."""
        return self.is_default or self == next(p for p in PAIRS if p.solver == self.solver)

    @property
    def fitted(self):
        return fitted(self.model_name, self.solver_name)

    def fit(self, data, **options):
        return quick_fit(self.model, data, self.solver, **options)


@functools.cache
def fitted(model_name, solver_name):
    """The pair's fit to the shared data."""
    return Pair(model_name, solver_name).fit(data())


def changed(model, **settings):
    """The model with those of the settings that it, or the model that it wraps, has."""
    own = {name: value for name, value in settings.items() if name in model.fields()}
    if "ratings" in model.fields():
        own["ratings"] = changed(model.ratings, **settings)
    return model.replace(**own)


def newcomer(side="user", like=3, name=100):
    """A new user, or item, with the entries of a known one."""
    return pr.Interactions.from_frame(FRAME[FRAME[side] == like].assign(**{side: name}))


# Biases is GaussianMF at rank 0, so its other solvers get one test, not the whole grid.
# A solver that another test defines is known to `solvers_for` too, but is not in `pr`.
PAIRS = [
    Pair(name, solver)
    for name, model in MODELS.items()
    for solver in pr.solvers_for(model())
    if hasattr(pr, solver) and (name not in ("Biases", "ChoiceAndRating") or solver == "ALS")
]


def pairs(where=lambda pair: True, quick=lambda pair: pair.is_default, every=False, long=()):
    """Parametrize `pair`. Those that are not `quick` are slow, and the models in `long` are long.

    It covers every model and every solver. Only with `every` does it cover each pair of them.
    """

    def marks(pair):
        if pair.model_name in long:
            return pytest.mark.slow, pytest.mark.long
        return () if quick(pair) else pytest.mark.slow

    chosen = [
        pytest.param(pair, id=str(pair), marks=marks(pair))
        for pair in PAIRS
        if where(pair) and (every or pair.is_first)
    ]
    return pytest.mark.parametrize("pair", chosen)


def positions(fit, cells):
    """The rows and columns of a frame's cells in the fit's catalogues."""
    return tuple(fit.positions(cells[side], side) for side in ("user", "item"))
