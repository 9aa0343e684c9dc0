"""One fit's predictions under an assumed slope of selection, with no refit."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from probrec.analysis.selection.given_propensities import PropensityFunction
from probrec.analysis.selection.propensities import estimate_propensities
from probrec.core import Selective
from probrec.data import Interactions
from probrec.results import predicting
from probrec.results.fit import Fit


class Curve(NamedTuple):
    """Some cells' mean ratings as a function of the slope, by Tukey's factorization.

        P(r) = p P(r | rated) + (1 - p) P(r | not rated),    p = P(rated)
        P(r | not rated) is proportional to P(r | rated) exp(-odds_slope r)

    `odds_slope` is the slope in logits. With z = Phi^-1(p), d logit(p) / dz = phi(z) / (p (1 - p)),
    which converts the slope in probits. So a cell that was less likely to be rated moves further,
    and so does one whose rating is less certain. A continuous rating is treated as normal, and the
    tilt then lowers its mean by `odds_slope` times its variance.

    Attributes:
        p_rated: (cells,) p.
        means: (cells,) the means of P(r | rated).
        variances: (cells,) its variances, if ratings are continuous.
        table: otherwise, its probability of each level.
    """

    p_rated: np.ndarray
    means: np.ndarray
    variances: np.ndarray | None
    table: pd.DataFrame | None

    @classmethod
    def of(
        cls, fit: Fit, propensities: PropensityFunction, cells: Interactions | pd.DataFrame
    ) -> "Curve":
        """The curve of some cells, which are given as to `Fit.predict`."""
        p_rated = propensities(cells).clip(1e-9, 0.99)  # `odds_slope` is infinite at 0 and 1.
        if predicting.form_of(fit).levels is not None:
            table = fit.probabilities(cells).clip(lower=0)
            return cls(p_rated, table.to_numpy() @ table.columns.to_numpy(), None, table)

        def pooled(moments: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
            means, variances = (np.asarray(a, float) for a in moments)
            return np.column_stack([means.mean(0), means.var(0) + variances.mean(0)])

        means, variances = predicting.over_draws(
            fit, predicting.moments_of, pooled, fit.cells(cells)
        ).T
        return cls(p_rated, means, variances, None)

    def __call__(self, slope: float) -> np.ndarray:
        """(cells,) the mean ratings."""
        density = np.exp(-(special.ndtri(self.p_rated) ** 2) / 2) / np.sqrt(2 * np.pi)
        odds_slope = slope * density / (self.p_rated * (1 - self.p_rated))
        if self.table is None:
            unrated = self.means - odds_slope * self.variances
        else:
            levels = self.table.columns.to_numpy()
            logs = np.log(self.table.to_numpy() + 1e-12) - np.outer(odds_slope, levels)
            unrated = special.softmax(logs, axis=1) @ levels
        return self.means + (1 - self.p_rated) * (unrated - self.means)


def curves(fit: Fit) -> Callable[[Interactions | pd.DataFrame], Curve]:
    """The function from some cells to their `Curve`. The propensities are estimated once."""
    fit.require_generative("A tilt")
    if fit.model.has(Selective) or not fit.model.predicts_ratings:
        raise ValueError(
            "A tilt starts from an uncorrected fit to ratings, such as one of MF(), not from "
            f"{type(fit.model).__name__}."
        )
    return partial(Curve.of, fit, estimate_propensities(fit.data))
