"""What a fit consists of. Scorers, export and storage all read it."""

import copy
import dataclasses
import functools
import math
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd

from probrec.core import Cells, Context, Lookup, Params, Side, described
from probrec.core.feature_use import reads_features
from probrec.data import Interactions, columns_of, locate
from probrec.data.ids import Ids
from probrec.ops.backend import refuse_forked
from probrec.solvers import convergence
from probrec.solvers.solver import Solver

Function = TypeVar("Function", bound=Callable[..., Any])


def cached(function: Function) -> Function:
    """Remember a function's results for as long as its first argument lives."""

    @functools.wraps(function)
    def remembered(owner: object, *arguments: Hashable) -> object:
        results, key = vars(owner).setdefault("_cached", {}), (function, *arguments)
        if key not in results:
            results[key] = function(owner, *arguments)
        return results[key]

    return cast(Function, remembered)


def in_its_precision(function: Function) -> Function:
    """Run a function in the precision that the `context` of its first argument needs."""

    @functools.wraps(function)
    def precise(owner: Any, *arguments: object, **named: object) -> object:
        refuse_forked()
        with owner.context.precision():
            return function(owner, *arguments, **named)

    return cast(Function, precise)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Fitted:
    """A model, its training data and its parameters. `Fit` describes each field."""

    model: Any  # A `Recommender`. Callers also read the settings of its own class.
    solver: Solver
    data: Interactions
    context: Context
    params: Params
    history: pd.DataFrame
    seed: int = 0
    stats: dict[str, np.ndarray] | None = None
    trials: pd.DataFrame | None = None
    details: dict[str, Any] = dataclasses.field(default_factory=dict)
    choice: "Fitted | None" = None

    def __getstate__(self) -> dict[str, Any]:
        """The fields alone. A copy or a pickle leaves out whatever was cached."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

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
        return {name: a.reshape(self.n_draws, *a.shape[2:]) for name, a in self.params.items()}

    @property
    def chain_shape(self) -> tuple[int, ...]:
        """The leading axes of each parameter: (chains, draws), or none for a point estimate."""
        return next(iter(self.params.values())).shape[:2] if self.is_posterior else ()

    @property
    def n_draws(self) -> int:
        return math.prod(self.chain_shape)

    def as_params(self, draws: Params) -> Params:
        """The inverse of `draws`. The arrays are shared."""
        return {name: a.reshape(self.chain_shape + a.shape[1:]) for name, a in draws.items()}

    @functools.cached_property
    def lookups(self) -> dict[str, Lookup]:
        """How the model encodes a cell's time and context."""
        return self.model.lookups(self.data)

    @functools.cached_property
    def columns_read(self) -> list[str]:
        """The names of the context columns, and perhaps "time", that the model reads."""
        return list({lookup.column: None for lookup in self.lookups.values()})

    @functools.cached_property
    def scorer(self) -> Any:
        """The model's `Scorer` for this fit, which answers every request."""
        # It gets a copy: if the two held each other, a dropped fit's arrays would not be freed.
        twin = copy.copy(self)
        vars(twin).update(vars(self))
        return self.model.scorer(twin)

    @functools.cached_property
    def monitored(self) -> Cells:
        """The cells by which convergence is judged."""
        return convergence.monitored_cells(self.data, self.context, self.lookups)

    @functools.cached_property
    def holds_user(self) -> np.ndarray:
        """(users,) whether this process holds all of each one's training entries."""
        return self.data.user_counts == self.context.user_counts

    @functools.cached_property
    def is_whole(self) -> bool:
        """False if other processes hold some of the training entries."""
        return bool(self.holds_user.all())

    @functools.cached_property
    def typical_context(self) -> dict[str, Any]:
        """For the columns that the model reads: the latest time, and the commonest values."""
        columns = columns_of(self.data, self.columns_read)
        series = {name: pd.Series(values) for name, values in columns.items()}
        return {
            name: values.max() if name == "time" else values.value_counts().index[0]
            for name, values in series.items()
        }

    def positions(self, ids: Ids, side: Side) -> np.ndarray:
        """The positions of raw user or item ids in the catalogue; -1 for an id that it lacks."""
        refuse_forked()
        return locate(getattr(self.data, f"{side}s"), ids, side)

    def known(self, positions: np.ndarray, side: Side) -> np.ndarray:
        """Whether the user or item at each position has a training entry."""
        return (positions >= 0) & (self.context.counts(side)[positions] > 0)

    @cached
    def informed(self, side: Side) -> np.ndarray:
        """For each user or item, whether it has entries, or features that the model reads."""
        has_features = described(self.context.extras, self.data, side, self.model.reads_features)
        return (self.context.counts(side) > 0) | has_features

    def uses_features(self, side: Side) -> bool:
        """Whether the fit has features of a side that its model, or its `choice`, reads."""
        has_any = getattr(self.data, f"{side}_features") is not None
        is_read = has_any and reads_features(self.context.extras, side, self.model.reads_features)
        return is_read or (self.choice is not None and self.choice.uses_features(side))

    def require_posterior(self, what: str) -> None:
        """Refuse to give the uncertainty of a point estimate."""
        if not self.is_posterior:
            raise ValueError(
                f"{what} needs a posterior, and {type(self.solver).__name__} gives a point "
                "estimate. Fit a model with Gibbs, NUTS or SVI, or Choice with Laplace."
            )

    def require_generative(self, what: str) -> None:
        """Refuse to give the distribution of a value if the model has none."""
        if not self.model.generative:
            raise ValueError(
                f"{what} needs a distribution over the values, and {type(self.model).__name__} "
                "only has scores. Use a model such as GaussianMF or PoissonNMF."
            )
