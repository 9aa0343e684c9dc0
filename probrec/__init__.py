"""Probabilistic recommendation on JAX, NumPyro, optax and ArviZ."""

from probrec.analysis.evaluation import compare, evaluate
from probrec.analysis.tuning import tune
from probrec.data import (
    Interactions,
    datasets,
    kfold,
    read,
    simulate_counts,
    simulate_ratings,
    split,
)
from probrec.fitting import fit, solvers_for
from probrec.models.base import FactorModel, Model, dot
from probrec.models.baselines import Biases, GlobalMean, Popularity
from probrec.models.gaussian import GaussianMF
from probrec.models.hierarchical import HierarchicalMF
from probrec.models.implicit import ImplicitMF
from probrec.models.ordinal import OrdinalMF
from probrec.results.fit import Fit
from probrec.solvers.als import ALS
from probrec.solvers.convergence import ConvergenceWarning
from probrec.solvers.direct import Direct
from probrec.solvers.gibbs import Gibbs
from probrec.solvers.map import MAP
from probrec.solvers.nuts import NUTS
from probrec.solvers.svi import SVI

__all__ = [
    "ALS",
    "MAP",
    "NUTS",
    "SVI",
    "Biases",
    "ConvergenceWarning",
    "Direct",
    "FactorModel",
    "Fit",
    "GaussianMF",
    "Gibbs",
    "GlobalMean",
    "HierarchicalMF",
    "ImplicitMF",
    "Interactions",
    "Model",
    "OrdinalMF",
    "Popularity",
    "compare",
    "datasets",
    "dot",
    "evaluate",
    "fit",
    "kfold",
    "read",
    "simulate_counts",
    "simulate_ratings",
    "solvers_for",
    "split",
    "tune",
]
