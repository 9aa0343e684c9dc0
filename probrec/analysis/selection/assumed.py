"""One fit's predictions under an assumed slope of selection, with no refit."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from probrec.analysis.selection.probit_slopes import mills_ratio
from probrec.analysis.selection.propensities import Propensities, estimate_propensities
from probrec.core import Selective
from probrec.results import predicting
from probrec.results.fit import Fit


class Curve(NamedTuple):
    """Some cells' mean ratings as a function of the slope, by Tukey's factorization.

        P(r) = p P(r | rated) + (1 - p) P(r | not rated),    p = P(rated)
        P(r | not rated) is proportional to P(r | rated) exp(-odds_slope r)

    `odds_slope` is the probit slope in logits, at the cell's p. So a cell that was less likely to
    be rated moves further, and so does one whose rating is less certain. A continuous rating is
    moved as a normal one would be.

    Attributes:
        chances: (cells,) p.
        means, variances: (cells,) of P(r | rated).
        table: each level's probability, if the model has levels.
    """

    chances: np.ndarray
    means: np.ndarray
    variances: np.ndarray
    table: pd.DataFrame | None

    @classmethod
    def of(cls, fit: Fit, propensities: Propensities, cells: Any) -> "Curve":
        """`cells` is as in `Fit.predict`."""
        chances = propensities(cells).clip(1e-9, 0.99)
        if predicting.form_of(fit).levels is not None:
            table = fit.probabilities(cells).clip(lower=0)
            means, squares = (table.to_numpy() @ table.columns.to_numpy() ** n for n in (1, 2))
            return cls(chances, means, squares - means**2, table)

        def pooled(moments: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
            means, variances = (np.asarray(a, float) for a in moments)
            return np.column_stack([means.mean(0), means.var(0) + variances.mean(0)])

        means, variances = predicting.over_draws(
            fit, predicting.moments_of, pooled, fit.cells(cells)
        ).T
        return cls(chances, means, variances, None)

    def __call__(self, slope: float) -> np.ndarray:
        """(cells,) the mean ratings."""
        odds_slope = slope * mills_ratio(self.chances) / (1 - self.chances)
        if self.table is None:
            unrated = self.means - odds_slope * self.variances
        else:
            levels = self.table.columns.to_numpy()
            logs = np.log(self.table.to_numpy() + 1e-12) - np.outer(odds_slope, levels)
            unrated = special.softmax(logs, axis=1) @ levels
        return self.means + (1 - self.chances) * (unrated - self.means)


def curves(fit: Fit) -> Callable[[Any], Curve]:
    """The function from some cells to their `Curve`. The propensities are estimated once."""
    fit.require_generative("A tilt")
    if fit.model.has(Selective) or not fit.model.predicts_ratings:
        raise ValueError(
            "A tilt starts from an uncorrected fit to ratings, such as one of MF(), not from "
            f"{type(fit.model).__name__}."
        )
    return partial(Curve.of, fit, estimate_propensities(fit.data))
