"""What a model expects before it has seen the values."""

import jax
import numpy as np

from probrec.autotune import guessed
from probrec.core import SIDES, Cells, Context, Recommender, numpyro_model
from probrec.core.intake import as_taken
from probrec.data import Interactions, require_entries
from probrec.models.base import Model
from probrec.ops import memory, sampling
from probrec.ops.backend import jit, refuse_forked
from probrec.ops.settings import Count, Whole, checked

_VAGUE = {"global_mean", "middle_cutpoint"}
_VAGUE |= {f"{name}_of_{side}s" for name in ("precision", "shrinkage") for side in SIDES}
"""Sites whose priors are meant to say nothing. The covariance of a `Hierarchical` population has no
mean, and a prior for it that is narrow enough to simulate from predicts less well."""


@jit
def _simulate(model: Model, context: Context, cells: Cells, key: jax.Array) -> jax.Array:
    for_prior, for_cells = jax.random.split(key)
    typical = numpyro_model.complete(model, context, {}, None)
    held = {name: a for name, a in typical.items() if name in _VAGUE}
    params = numpyro_model.complete(model, context, held, for_prior)
    return cells.apply(model.cell, params).expand(cells.user.shape).sample(for_cells)


def simulate_prior(
    model: Recommender, data: Interactions, draws: int = 100, seed: int = 0
) -> np.ndarray:
    """(draws, entries) values of the cells of `data`, with parameters drawn from the prior.

    Values are not clipped: a prior that puts ratings far off the scale should be seen to.
    Sites whose vague priors would swamp the rest stay at the values that a fit starts from:
    `global_mean`, `middle_cutpoint`, and the precision and shrinkage of `Hierarchical` populations.

    Args:
        model: the model whose prior to draw from.
        data: the entries, which give the cells and the scale of the values.
        draws: how many times to draw the parameters.
        seed: sets every random choice.
    """
    require_entries("data", data)
    refuse_forked()
    data = as_taken(model, data) if isinstance(model, Model) else data
    if not (isinstance(model, Model) and (model := model.adapt(data)).generative):
        raise ValueError(
            f"{type(model).__name__} has no distribution over the values, so it cannot simulate "
            "them. Use a model such as GaussianMF or PoissonNMF(count_scale=False)."
        )
    key = sampling.random_key(checked("seed", seed, Whole))
    size = 4 * checked("draws", draws, Count) * len(data)
    memory.require(size, "This simulation", "Use fewer draws or fewer cells.", on_host=size)
    model = guessed(model, data)
    context = Context.of(data, model.extras(data))
    try:
        with context.precision():
            given = jax.device_put((context, Cells.of(data, model.lookups(data))))
            values = [_simulate(model, *given, jax.random.fold_in(key, n)) for n in range(draws)]
    except NotImplementedError as error:
        raise ValueError(f"{model!r} has a flat prior, which cannot be drawn from.") from error
    return np.stack(values)
