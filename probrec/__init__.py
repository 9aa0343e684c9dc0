"""Probabilistic recommendation on JAX, NumPyro, optax and ArviZ."""

from probrec.ops.collector import paused as _collector_paused

with _collector_paused():
    from probrec.analysis import plots
    from probrec.analysis.evaluation.experiments import cross_validate
    from probrec.analysis.evaluation.scoring import compare, evaluate
    from probrec.analysis.evaluation.summary import summarize
    from probrec.analysis.evaluation.tables import Table
    from probrec.analysis.evaluation.tuning import Range, tune
    from probrec.analysis.interpretation import checks, latent
    from probrec.analysis.interpretation.overlap import overlap
    from probrec.analysis.interpretation.prior_predictive import simulate_prior
    from probrec.analysis.policies.policy_value import evaluate_policy
    from probrec.analysis.selection.anchoring import fit_anchored
    from probrec.analysis.selection.doubly_robust import fit_doubly_robust
    from probrec.analysis.selection.planning import plan_anchor
    from probrec.analysis.selection.propensities import estimate_propensities, reweight
    from probrec.analysis.selection.sensitivity import sensitivity
    from probrec.analysis.selection.tipping import tipping_point
    from probrec.core import dot
    from probrec.core.feature_use import UnusedFeaturesWarning
    from probrec.data import (
        Interactions,
        datasets,
        kfold,
        read,
        simulate_counts,
        simulate_films,
        simulate_ratings,
        simulate_selection,
        split,
        split_users,
    )
    from probrec.fitting import fit, solvers_for
    from probrec.models import likelihoods, priors, sources, terms
    from probrec.models.base import FactorModel, Model
    from probrec.models.baselines.constant import GlobalMean, Popularity
    from probrec.models.baselines.neighbours import ItemKNN, UserKNN
    from probrec.models.baselines.svd import ImputedSVD
    from probrec.models.choice.choice import Choice
    from probrec.models.choice.ease import EASE
    from probrec.models.choice.joined import ChoiceAndRating
    from probrec.models.counts import are_counts
    from probrec.models.implicit import ImplicitMF
    from probrec.models.mf import MF
    from probrec.models.named import Biases, GaussianMF, HierarchicalMF, OrdinalMF
    from probrec.models.nmf.gaussian_nmf import GaussianNMF
    from probrec.models.nmf.poisson_nmf import PoissonNMF
    from probrec.models.selection.mnar import MNAR
    from probrec.results.fit import Fit, load
    from probrec.solvers.blocks.als import ALS
    from probrec.solvers.blocks.gibbs import Gibbs
    from probrec.solvers.convergence import ConvergenceWarning
    from probrec.solvers.direct import Direct
    from probrec.solvers.gradient.map import MAP
    from probrec.solvers.gradient.nuts import NUTS
    from probrec.solvers.gradient.sgd import SGD
    from probrec.solvers.gradient.svi import SVI
    from probrec.solvers.laplace import Laplace
    from probrec.solvers.nmf_updates import HALS, Multiplicative
    from probrec.testing import check_model

__version__ = "0.3.0"

__all__ = [
    "ALS",
    "EASE",
    "HALS",
    "MAP",
    "MF",
    "MNAR",
    "NUTS",
    "SGD",
    "SVI",
    "Biases",
    "Choice",
    "ChoiceAndRating",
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
    "Laplace",
    "Model",
    "Multiplicative",
    "OrdinalMF",
    "PoissonNMF",
    "Popularity",
    "Range",
    "Table",
    "UnusedFeaturesWarning",
    "UserKNN",
    "are_counts",
    "check_model",
    "checks",
    "compare",
    "cross_validate",
    "datasets",
    "dot",
    "estimate_propensities",
    "evaluate",
    "evaluate_policy",
    "fit",
    "fit_anchored",
    "fit_doubly_robust",
    "kfold",
    "latent",
    "likelihoods",
    "load",
    "overlap",
    "plan_anchor",
    "plots",
    "priors",
    "read",
    "reweight",
    "sensitivity",
    "simulate_counts",
    "simulate_films",
    "simulate_prior",
    "simulate_ratings",
    "simulate_selection",
    "solvers_for",
    "sources",
    "split",
    "split_users",
    "summarize",
    "terms",
    "tipping_point",
    "tune",
]
