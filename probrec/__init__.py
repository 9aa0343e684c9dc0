"""Probabilistic recommendation on JAX, NumPyro, optax and ArviZ."""

from probrec.analysis import checks, latent, plots
from probrec.analysis.anchoring import fit_anchored
from probrec.analysis.evaluation import compare, evaluate
from probrec.analysis.overlapping import overlap
from probrec.analysis.prior_predictive import simulate_prior
from probrec.analysis.propensities import estimate_propensities, reweight
from probrec.analysis.slopes import sensitivity
from probrec.analysis.tuning import tune
from probrec.data import (
    Interactions,
    datasets,
    kfold,
    read,
    simulate_counts,
    simulate_ratings,
    simulate_selection,
    split,
)
from probrec.fitting import fit, solvers_for
from probrec.models.base import FactorModel, Model, dot
from probrec.models.baselines import Biases, GlobalMean, Popularity
from probrec.models.counts import are_counts
from probrec.models.gaussian import GaussianMF
from probrec.models.hierarchical import HierarchicalMF
from probrec.models.implicit import ImplicitMF
from probrec.models.mnar import MNAR
from probrec.models.neighbours import ItemKNN, UserKNN
from probrec.models.nonnegative import GaussianNMF
from probrec.models.ordinal import OrdinalMF
from probrec.models.poisson import PoissonNMF
from probrec.models.svd import ImputedSVD
from probrec.results.fit import Fit, load
from probrec.solvers.als import ALS
from probrec.solvers.convergence import ConvergenceWarning
from probrec.solvers.direct import Direct
from probrec.solvers.gibbs import Gibbs
from probrec.solvers.hals import HALS
from probrec.solvers.map import MAP
from probrec.solvers.multiplicative import Multiplicative
from probrec.solvers.nuts import NUTS
from probrec.solvers.sgd import SGD
from probrec.solvers.svi import SVI
from probrec.testing import check_model

__all__ = [
    "ALS",
    "HALS",
    "MAP",
    "MNAR",
    "NUTS",
    "SGD",
    "SVI",
    "Biases",
    "ConvergenceWarning",
    "Direct",
    "FactorModel",
    "Fit",
    "GaussianMF",
    "GaussianNMF",
    "Gibbs",
    "GlobalMean",
    "HierarchicalMF",
    "ImplicitMF",
    "ImputedSVD",
    "Interactions",
    "ItemKNN",
    "Model",
    "Multiplicative",
    "OrdinalMF",
    "PoissonNMF",
    "Popularity",
    "UserKNN",
    "are_counts",
    "check_model",
    "checks",
    "compare",
    "datasets",
    "dot",
    "estimate_propensities",
    "evaluate",
    "fit",
    "fit_anchored",
    "kfold",
    "latent",
    "load",
    "overlap",
    "plots",
    "read",
    "reweight",
    "sensitivity",
    "simulate_counts",
    "simulate_prior",
    "simulate_ratings",
    "simulate_selection",
    "solvers_for",
    "split",
    "tune",
]
