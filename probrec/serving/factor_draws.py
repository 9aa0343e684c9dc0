"""A fit's factors, draw by draw.

Each draw has an orientation of its own, so raw factors are never averaged. They are first rotated
to agree, or their cosines are averaged.
"""

import numpy as np

from probrec.core import Factored, Factors, Side
from probrec.ops.alignment import orientation
from probrec.serving.draws import Draws
from probrec.serving.fitted import cached, in_its_precision


def stacked(draws: Draws, field: str, axis: int = 0) -> np.ndarray:
    """One field of `Factors`, with the draws along `axis`.

    A user's own model has factors if its sites go by the usual names.
    """
    model = draws.model
    if not (model.has(Factored) or {"user_factors", "item_factors"} <= draws.sites.keys()):
        raise ValueError(
            f"{type(model).__name__} has no factors. Use a model such as GaussianMF or, in your "
            "own model, name the sites user_factors and item_factors."
        )
    read = model.factors if model.has(Factored) else Factors.of
    each = [getattr(read(draws.draw(number)), field) for number in range(draws.n_draws)]
    return np.stack(each, axis)


def aligned(draws: Draws, side: Side) -> np.ndarray:
    """(draws, rows, rank) one side's factors, on axes that the draws share.

    The axes are found from the training users, so a request's users are on the fit's own.
    """
    factors = stacked(draws, f"{side}_factors")
    if not (draws.is_posterior and factors.shape[2]):
        return factors
    return factors @ _orientation(draws.trained)[side]


@cached
def _orientation(trained: Draws) -> dict[Side, np.ndarray]:
    users, items = orientation(stacked(trained, "user_factors"), stacked(trained, "item_factors"))
    return {"user": users, "item": items}


@cached
@in_its_precision
def directions(draws: Draws, side: Side) -> np.ndarray:
    """(rows, draws * rank) vectors whose inner products are cosines, averaged over the draws."""
    vectors = stacked(draws, f"{side}_factors", axis=1)
    if not vectors.size:
        raise ValueError(f"{type(draws.model).__name__} has rank 0. Fit a model of rank 1 or more.")
    # A strong prior leaves factors whose squares would underflow.
    vectors /= np.maximum(np.abs(vectors).max(2, keepdims=True), np.finfo(vectors.dtype).tiny)
    vectors /= np.linalg.norm(vectors, axis=2, keepdims=True).clip(min=1) * draws.n_draws**0.5
    return vectors.reshape(len(vectors), -1)
