"""`fit_anchored`: a small sample of randomly shown ratings sets the selection."""

import dataclasses
import functools
from typing import Any

import numpy as np
import pandas as pd

from probrec.analysis.selection.propensities import require_anchor
from probrec.analysis.selection.tilting import Inference, Tilting
from probrec.core import Conjugate, Context
from probrec.data import Interactions, as_interactions, cells_of, locate
from probrec.data.cleaning import cell_keys
from probrec.data.columns import Table
from probrec.data.inclusion import chosen
from probrec.fitting import fit
from probrec.models.base import FactorModel, Model
from probrec.models.mf import MF
from probrec.models.selection.mnar import require_rating_model
from probrec.ops.settings import Whole, checked
from probrec.results.fit import Fit
from probrec.serving.new_entries import read_like
from probrec.solvers.blocks.gibbs import Gibbs, can_carry_weights
from probrec.solvers.gradient.svi import SVI
from probrec.solvers.solver import Solver

FEWEST = 10  # ratings in an anchor. With fewer, their variance is little more than a guess.
_ENOUGH_FOR_A_LEVEL = 100  # ratings. They give a typical level's share to about 10%.
_WORTH_A_REFIT = 0.05  # of the training data's size. A smaller anchor hardly moves the factors.


def fit_anchored(
    train: Interactions | Table | Fit,
    anchor: Interactions | Table,
    *,
    ratings: FactorModel | None = None,
    solver: Solver | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Fit:
    """Correct for self-selection: fit a model to `train`, and let the anchor tilt it.

        P(r | shown at random) is proportional to P(r | rated)^power exp(tilt_ui r)

    A small anchor sets one tilt for all cells. A larger one also sets a tilt for each level, the
    power, and how the tilt differs between users and items and with the chance that the user would
    have picked the item. Intervals include the uncertainty about all of these.

    Args:
        train: self-selected ratings, or a frame of them. Or a rating model's fit to them, which is
            then corrected in seconds with no refit; the anchor's ratings do not join its data.
        anchor: at least 10 ratings of randomly shown items, or a frame of them. `plan_anchor`
            helps to choose how many.
        ratings: the model of the self-selected ratings; by default `MF()`.
        solver: for `ratings`. By default `Gibbs()`, which runs until it converges or, where Gibbs
            cannot serve, SVI. A point solver gives a point estimate of the tilt too.
        seed: for the solver, and for the draws of the tilt.
        progress: whether to show progress bars.

    Returns:
        A fit that predicts for an item shown at random or, with `rated=True`, for one that the user
        picks. Its `details` has `population_mean` and the probit `slope` of selection, with their
        standard errors as `population_mean_se` and `slope_se`. From 100 ratings for each level,
        there is a slope for each step between levels. `params` has draws of both.

    Examples:
        >>> truth = pr.simulate_selection(150, 80, rank=2, density=0.25)
        >>> fit = pr.fit_anchored(truth.observed, truth.sample(100), progress=False)
        >>> bool(abs(fit.details["population_mean"] - truth.ratings.mean()) < 0.1)
        True
    """
    random = np.random.default_rng(checked("seed", seed, Whole))
    if isinstance(train, Fit):
        if ratings is not None or solver is not None:
            raise ValueError("A fit has its model and solver. Leave ratings= and solver= out.")
        require_rating_model(train.model, "fit_anchored")
        anchor = as_interactions("anchor", read_like(train.data, anchor))
        _new_entries(train.data, anchor)  # It checks the anchor.
        tilting = Tilting.of(train)
        train.model.adapt(anchor)  # It checks that the model can have the anchor's values.
        return _corrected(tilting, tilting.infer(anchor, random), anchor, random)

    train = as_interactions("train", train)
    anchor = as_interactions("anchor", read_like(train, anchor))
    train = dataclasses.replace(chosen(train), kind="ratings")
    shown, ratings = _new_entries(train, anchor), MF() if ratings is None else ratings
    require_rating_model(ratings, "fit_anchored")
    ratings = ratings.adapt(train.extend(anchor))  # The anchor may have other levels.
    solve = functools.partial(fit_ratings, solver=solver, seed=seed, progress=progress)

    # The first fit has the anchor at weight 0, so a second fit has its shapes and compiled code.
    both = train.extend(shown)
    weight = (np.arange(len(both)) < len(train)) * (1.0 if both.weight is None else both.weight)
    tilting = Tilting.of(solve(ratings, dataclasses.replace(both, weight=weight)))
    inference = tilting.infer(anchor, random)
    if len(shown) >= _WORTH_A_REFIT * len(train):
        value = np.append(train.value, tilting.as_rated(inference, shown, seed))
        first, as_rated = tilting.base, dataclasses.replace(both, value=value, scale=None)
        tilting = dataclasses.replace(tilting, base=solve(first.model, as_rated, start=first))
    result = _corrected(tilting, inference, anchor, random)
    old = result.context
    context = Context.of(both, old.extras).replace(center=old.center, spread=old.spread)
    return dataclasses.replace(result, data=both, context=context)


def fit_ratings(
    model: Model, data: Interactions, solver: Solver | None = None, **options: Any
) -> Fit:
    """`fit`, by default with a posterior, even for a model whose own default is a point."""
    suits_gibbs = model.has(Conjugate) and can_carry_weights(model, data.weight)
    return fit(model, data, solver or (Gibbs() if suits_gibbs else SVI()), **options)


def _new_entries(train: Interactions, anchor: Interactions) -> Interactions:
    """The anchor's ratings in those of train's cells that have no entry."""
    require_anchor(train, anchor)
    if len(anchor) < FEWEST:
        raise ValueError(
            f"An anchor of {len(anchor)} ratings cannot set the selection. Collect at least "
            f"{FEWEST}, better a few hundred, or use sensitivity."
        )
    users, items = cells_of(anchor)
    user, item = locate(train.users, users, "user"), locate(train.items, items, "item")
    if not (known := (user >= 0) & (item >= 0)).any():
        raise ValueError(
            "No rating of the anchor has both its user and its item in train. Check that the two "
            "use the same ids."
        )
    taken = cell_keys(train.user_index, train.item_index, train.shape)
    new = known & ~pd.Index(cell_keys(user, item, train.shape)).isin(taken)
    kept, shown = anchor.take(new), np.ones(new.sum(), bool)
    entries = user[new], item[new], kept.value, kept.time
    return Interactions(train.users, train.items, *entries, shown=shown, context=kept.context)


def _corrected(
    tilting: Tilting, inference: Inference, anchor: Interactions, random: np.random.Generator
) -> Fit:
    """The tilted fit, with a report in its `details`."""
    draws = tilting.draws(inference, anchor, random)
    by_level = 2 < len(tilting.levels) <= len(anchor) / _ENOUGH_FOR_A_LEVEL
    slopes, means = draws["level_slopes" if by_level else "slope"], draws["population_mean"]
    slope, slope_se = slopes.mean(0, dtype=float), slopes.std(0, dtype=float)
    found = ", ".join(f"{s:.3g} +- {se:.2g}" for s, se in np.c_[slope, slope_se])
    mean, mean_se = float(means.mean(dtype=float)), float(means.std(dtype=float))
    note = (
        f"An anchor of {len(anchor):,} ratings set the slope{'s between levels' * by_level} to "
        f"{found}, and the population mean to {mean:.3g} +- {mean_se:.2g}, beside an observed mean "
        f"of {tilting.extras['mean_rated']:.3g}."
    )
    details = {
        "slope": slope.tolist(),
        "slope_se": slope_se.tolist(),
        "population_mean": mean,
        "population_mean_se": mean_se,
        "notes": [*tilting.base.details.get("notes", []), note],
    }
    return dataclasses.replace(tilting.fit_of(draws), details=details)
