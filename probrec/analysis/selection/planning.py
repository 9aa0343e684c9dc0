"""`plan_anchor`: how precise a correction an anchor of each size would give."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import ndtri
from tqdm.auto import tqdm

from probrec.analysis.selection import all_cells
from probrec.analysis.selection.anchoring import FEWEST, fit_ratings
from probrec.analysis.selection.tilting import Tilting
from probrec.core import numpyro_model
from probrec.data import Interactions
from probrec.data.simulation.population import Population
from probrec.models.mf import MF
from probrec.models.selection.tilted import Tilted
from probrec.ops.settings import Count, Share, Whole, checked
from probrec.results.fit import Fit

_TEST_CELLS = 2**13  # that each correction is scored on. They give its RMSE to about 1%.


def plan_anchor(
    source: Fit | Population,
    sizes: Sequence[int] = (100, 300, 1000, 3000),
    *,
    repeats: int = 4,
    interval: float = 0.9,
    seed: int = 0,
    progress: bool = True,
) -> pd.DataFrame:
    """Simulate anchors of each size, correct one fit by each, and score it on other random cells.

    The anchors are cells drawn at random. The factors do not learn from them, so the error is a
    little pessimistic for one that is over a twentieth of the training data.

    Args:
        source: what stands for the truth. A result of `simulate_selection`; or of `fit_anchored`
            with a pilot anchor, whose draws are plausible truths; or an uncorrected fit. That has
            no selection to correct. Its intervals are a fair guide, but its errors show only the
            noise that a needless correction adds.
        sizes: numbers of ratings.
        repeats: how many anchors of each size to average over.
        interval: the probability of the population mean's interval.
        seed: sets every random choice.
        progress: whether to show progress bars.

    Returns:
        A row for each `size`: the `rmse` on ratings of randomly shown items, `population_mean_se`
        and the `interval_width` of that mean.

    Examples:
        >>> fit = pr.fit(pr.GaussianMF(rank=2), pr.simulate_selection(150, 80).observed)
        >>> pr.plan_anchor(fit, [100, 400], repeats=1)["interval_width"].is_monotonic_decreasing
        True
    """
    sizes, repeats = checked("sizes", sizes, tuple[Count, ...]), checked("repeats", repeats, Count)
    interval, seed = checked("interval", interval, Share), checked("seed", seed, Whole)
    if not isinstance(source, Fit | Population):
        raise ValueError(
            f"source must be a Fit or a result of simulate_selection, not {type(source).__name__}."
        )
    data = source.data if isinstance(source, Fit) else source.observed
    cells = data.n_users * data.n_items
    if not sizes or min(sizes) < FEWEST or max(sizes) > cells // 2:
        raise ValueError(f"sizes must be from {FEWEST} to {cells // 2:,}, which is half the cells.")
    if isinstance(source, Fit):
        tilting = Tilting.of(_uncorrected(source))
    else:
        tilting = Tilting.of(fit_ratings(MF(), data, seed=seed, progress=progress))

    rows, random = [], np.random.default_rng(seed)
    count = min(max(sizes) + _TEST_CELLS, cells)
    for _ in tqdm(range(repeats), "Anchors", disable=not progress):
        shown = _shown(source, count, random)
        test = shown.take(np.arange(max(sizes), count))
        for size in sizes:
            anchor = shown.take(np.arange(size))
            inference = tilting.infer(anchor, random)
            result = tilting.fit_of(tilting.draws(inference, anchor, random))
            errors = result.predict(test)["mean"] - test.value
            rows.append([np.mean(errors**2), inference.mean_se**2])
    rmse, se = np.sqrt(np.reshape(rows, (repeats, len(sizes), 2)).mean(0)).T
    width = 2 * ndtri((1 + interval) / 2) * se
    return pd.DataFrame(
        {"size": sizes, "rmse": rmse, "population_mean_se": se, "interval_width": width}
    )


def _uncorrected(fit: Fit) -> Fit:
    """The fit of the rating model within an anchored fit. Any other fit is returned as it is."""
    if not isinstance(fit.model, Tilted):
        return fit
    sites = numpyro_model.shapes(fit.model.ratings, fit.context)
    params = {name: fit.params[name] for name in sites}
    return dataclasses.replace(fit, model=fit.model.ratings, params=params)


def _shown(source: Fit | Population, count: int, random: np.random.Generator) -> Interactions:
    """Ratings of distinct random cells, in a random order."""
    seed = int(random.integers(2**31))
    if isinstance(source, Population):
        return source.sample(count, seed)
    data = source.data
    numbers = random.choice(data.n_users * data.n_items, count, replace=False)
    user, item = np.array(np.divmod(numbers, data.n_items), np.int32)
    cells = all_cells.like_entries(data.users[user], data.items[item], data)
    values = random.choice(source.simulate(cells, seed))  # One draw is taken as the truth.
    time = None if data.time is None else cells["time"].to_numpy()
    context = None if data.context is None else cells[list(data.context)]
    return Interactions(data.users, data.items, user, item, values, time=time, context=context)
