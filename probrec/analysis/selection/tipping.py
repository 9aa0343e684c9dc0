"""`tipping_point`: the weakest selection that would overturn a comparison."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from probrec.analysis.selection.all_cells import even_cells
from probrec.analysis.selection.probit_slopes import slope_grid, weighted_means
from probrec.analysis.selection.sensitivity import curves
from probrec.data import Interactions, require_entries
from probrec.data.ids import as_ids
from probrec.data.inclusion import chosen, rated_share
from probrec.results.fit import Fit

_CELLS = 2000  # in each mean. Both items have the same users, so most sampling error cancels.


def tipping_point(
    fit: Fit,
    *,
    items: Sequence[Hashable] | None = None,
    rival: Fit | None = None,
    test: Interactions | None = None,
) -> pd.Series:
    """The slope of selection, nearest to 0, at which the better of two becomes the worse.

    Args:
        fit: a fit to self-selected ratings.
        items: two raw ids. They are compared by their mean rating over all users, under the tilt
            of `sensitivity`.
        rival: another fit, to compare with `fit` by mean squared error over all cells.
        test: for a `rival`, held-out self-selected ratings. Each has weight 1 / P(rated | r).

    Returns:
        `difference`, the first minus the second with no selection; the `slope` that reverses its
        sign, in probits for each unit of rating; and the `population_mean` that this implies,
        beside the `observed_mean`. The slope is infinite if none up to 5 probits for a standard
        deviation of the ratings does. Sampling error is left out: `compare` gives that.

    Examples:
        >>> fit = pr.fit(pr.GaussianMF(rank=2), pr.simulate_selection(150, 80).observed)
        >>> slope = pr.tipping_point(fit, items=[0, 1])["slope"]
    """
    if not (isinstance(fit, Fit) and isinstance(rival, Fit | None)):
        raise ValueError("tipping_point compares fits. Call fit(model, data) first.")
    if (items is None) == (rival is None) or (rival is None) != (test is None):
        raise ValueError(
            "Give items=[a, b] to compare two items, or rival= and test= for two fits."
        )
    rated = chosen(fit.data)
    if rival is not None and test is not None:
        require_entries("test", test)
        if not (fit.model.predicts_ratings and rival.model.predicts_ratings and test.has_values):
            raise ValueError("Both fits must predict ratings, and the test must have some.")
        errors = [each.predict(test)["mean"].to_numpy() - test.value for each in (fit, rival)]
        quantities = [errors[0] ** 2 - errors[1] ** 2, test.value]
        differences, means = weighted_means(test.value, rated_share(rated), -1, quantities)
        slopes = slope_grid(test.value)
    else:
        slopes, ids = slope_grid(rated.value), _pair(fit, items)
        pair = (even_cells(rated.users, ids[[place]], fit.data, _CELLS) for place in range(2))
        first, second, whole = curves(
            fit, *pair, even_cells(rated.users, rated.items, rated, _CELLS)
        )
        differences = np.array([np.mean(first(slope) - second(slope)) for slope in slopes])
        means = np.array([whole(slope).mean() for slope in slopes])

    from scipy.interpolate import PPoly, make_interp_spline  # It is slow to import.

    roots = PPoly.from_spline(make_interp_spline(slopes, differences, k=1)).roots(extrapolate=False)
    slope = min(roots[~np.isnan(roots)], key=abs, default=np.inf) if differences.any() else np.inf
    found = {
        "difference": np.interp(0, slopes, differences),
        "slope": slope,
        "population_mean": np.interp(slope, slopes, means, right=np.nan),
        "observed_mean": rated.value.mean(dtype=float),
    }
    return pd.Series(found)


def _pair(fit: Fit, items: Sequence[Hashable] | None) -> pd.Index:
    if not isinstance(items, Sequence | np.ndarray | pd.Index | pd.Series):
        raise ValueError(f"items must be a list of two ids, not {type(items).__name__}.")
    ids = as_ids(items, "item")
    if len(ids) != 2 or not ids.is_unique or (fit.positions(ids, "item") < 0).any():
        raise ValueError(f"items must be two different ids from fit.data.items, not {items!r}.")
    return ids
