"""The state of a fit, which predicting, ranking, export and storage all read."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from probrec.data import Interactions, cells_of, locate
from probrec.models.base import Context, Model, Params, Side, side_of, story
from probrec.ops.backend import refuse_forked, shareable
from probrec.ops.sampling import random_key
from probrec.solvers.base import Solver


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Fitted:
    """A model, its training data and its parameters.

    Attributes:
        model: the model, with every setting that was chosen for it filled in.
        data: the training data. Row r of a `user_...` parameter belongs to `data.users[r]`.
        context: the summary of the training data that the prior saw.
        params: NumPy arrays by name; a posterior's have the leading axes (chain, draw).
        history: the objective, which solvers lower, by step.
        stats: a sampler's statistics, each (chain, draw).
        trials: the candidates that were tried to settle open scales, with their validation loss.
        details: further facts about the fit, as plain JSON values.
    """

    model: Any
    solver: Solver
    data: Interactions
    context: Context
    params: Params
    history: pd.DataFrame
    seed: int = 0
    stats: dict[str, np.ndarray] | None = None
    trials: pd.DataFrame | None = None
    details: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def is_posterior(self) -> bool:
        """Whether `params` holds draws, and not a point estimate."""
        return self.solver.posterior

    @property
    def draws(self) -> Params:
        """`params` with one leading axis of draws. A point estimate is a posterior of one draw."""
        refuse_forked()
        if not self.is_posterior:
            return {name: a[None] for name, a in self.params.items()}
        return {n: a.reshape(len(a) * a.shape[1], *a.shape[2:]) for n, a in self.params.items()}

    @property
    def n_draws(self) -> int:
        return len(next(iter(self.draws.values())))

    @functools.cached_property
    def padded_draws(self) -> Params:
        """`draws` on the device, with a last row from the prior: position -1 is an unknown id."""
        draws = self.draws
        unknown = {name: np.zeros_like(a[:, :1]) for name, a in draws.items() if side_of(name)}
        if isinstance(self.model, Model):
            key = random_key(self.seed) if self.is_posterior else None
            unknown = story.prior_rows(self.model, self.context.blank(), draws, key)
        return {
            name: _on_device([a, unknown[name]] if side_of(name) else [a])
            for name, a in draws.items()
        }

    def positions(self, ids: Any, side: Side) -> np.ndarray:
        """The rows of raw user or item ids; -1 for an id that is not in the catalogue."""
        refuse_forked()
        return locate(getattr(self.data, f"{side}s"), ids, side)

    def cell_positions(self, cells: Any) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
        """A frame of the cells' raw ids, and their users' and items' rows."""
        users, items = cells_of(cells)
        frame = pd.DataFrame({"user": users, "item": items})
        return frame, self.positions(users, "user"), self.positions(items, "item")

    def known(self, positions: np.ndarray, side: Side) -> np.ndarray:
        """Whether each row has a training entry."""
        return (positions >= 0) & (self.context.counts(side)[positions] > 0)

    def require_posterior(self, what: str) -> None:
        """Refuse to give parameter uncertainty from a point estimate."""
        if not self.is_posterior:
            raise ValueError(
                f"{what} needs a posterior, and {type(self.solver).__name__} gives a point "
                "estimate. Fit a model with Gibbs, NUTS or SVI."
            )

    def require_generative(self, what: str) -> None:
        """Refuse to give the distribution of a value that the model has none for."""
        if not (isinstance(self.model, Model) and self.model.generative):
            raise ValueError(
                f"{what} needs a distribution over the values, and {type(self.model).__name__} "
                "only has scores. Use a model such as GaussianMF or PoissonNMF."
            )


def _on_device(parts: list[Any]) -> jax.Array:
    """Arrays joined along axis 1. Draws can be large, so they are copied only once."""
    if len(parts) == 1:
        return jnp.asarray(parts[0])
    first, dtype = parts[0], jax.dtypes.canonicalize_dtype(parts[0].dtype)
    joined = shareable((len(first), first.shape[1] + 1, *first.shape[2:]), dtype)
    return jax.device_put(np.concatenate(parts, axis=1, out=joined))
