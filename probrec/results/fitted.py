"""The state of a fit, which predicting, ranking, export and storage all read."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from probrec.data import Interactions, cells_of, columns_of, locate
from probrec.data.columns import as_frame, candidates, find_columns
from probrec.models.base import (
    SIDES,
    Cells,
    Context,
    FromHistories,
    Histories,
    Lookup,
    Model,
    Params,
    Scorer,
    Side,
    described,
    side_of,
    story,
)
from probrec.models.base.columns import encoded
from probrec.ops.backend import refuse_forked, shareable
from probrec.ops.ragged import RowIndex
from probrec.ops.sampling import random_key
from probrec.solvers import convergence
from probrec.solvers.base import Solver

Function = TypeVar("Function", bound=Callable[..., Any])


class Origin(NamedTuple):
    """The fit that a request's users were taken from, or are new to."""

    fit: "Fitted"
    rows: np.ndarray  # (users,) their positions there, or -1
    changed: np.ndarray  # (users,) whether the request gave entries of theirs
    asked: pd.Index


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
        trials: the candidates that were tried for open settings, with their validation loss.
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

    @functools.cached_property
    def origin(self) -> Origin | None:
        """None, but for the part of a fit that serves one request."""
        return None

    @property
    def core(self) -> Any:
        """The model that `params` belong to: `model`, or the one within it that is solved."""
        return self.model.core()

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
        if isinstance(self.core, Model):
            key = random_key(self.seed) if self.is_posterior else None
            unknown = story.prior_rows(self.core, self.context.blank(), draws, key)
        return {
            name: _on_device([a, unknown[name]] if side_of(name) else [a])
            for name, a in draws.items()
        }

    @functools.cached_property
    def lookups(self) -> dict[str, Lookup]:
        """How the model encodes a cell's time and context."""
        return self.core.lookups(self.data)

    @functools.cached_property
    def scorer(self) -> Scorer | None:
        """What scores from users' own entries, if the model does so."""
        if self.origin is not None:
            return self.origin.fit.scorer
        is_one = isinstance(self.core, FromHistories)
        return self.core.scorer(self.params, self.data) if is_one else None

    @functools.cached_property
    def by_user(self) -> RowIndex:
        """Where each user's entries are in `data`."""
        return RowIndex.of(self.data.user_index, self.data.n_users)

    def histories(self, users: np.ndarray) -> Histories:
        """The entries of the users at some positions, for `scorer`; none for -1."""
        found = Histories.of(self.data, users, self.by_user)
        if self.origin is None:
            return found
        rows = np.append(self.origin.rows, -1)[users]
        changed = np.append(self.origin.changed, True)[users]
        return found._replace(user=rows, trained=(rows >= 0) & ~changed)

    @functools.cached_property
    def monitored(self) -> Cells:
        """The cells by which convergence is judged."""
        return convergence.monitored_cells(self.core, self.data, self.context)

    def positions(self, ids: Any, side: Side) -> np.ndarray:
        """The rows of raw user or item ids; -1 for an id that is not in the catalogue."""
        refuse_forked()
        return locate(getattr(self.data, f"{side}s"), ids, side)

    def ids(self, cells: Any) -> pd.DataFrame:
        """The raw `user` and `item` of each row of `Interactions` or a frame."""
        if not isinstance(cells, Interactions):
            cells = self._by_role(as_frame(cells))
        return pd.DataFrame(dict(zip(SIDES, cells_of(cells), strict=True)))

    @property
    def _context_names(self) -> list[Any]:
        return [] if self.data.context is None else list(self.data.context)

    def _by_role(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The frame less its context, with each role's column named for it where that is sure.

        So no other column, such as "client" or "date", is taken for the user or the time.
        """
        frame, source = frame.drop(columns=self._context_names, errors="ignore"), self.data.source
        sure = {}
        for role in (*SIDES, "time"):
            own = [source[role]] if role in source and source[role] not in SIDES else []
            names = [*own, role] if role == "time" else [role, *own]
            if present := [name for name in names if list(frame).count(name) == 1]:
                sure[role] = frame[present[0]].array
                frame = frame.drop(columns=present)
        rivals = [name for name in frame if any(candidates([name], role) for role in sure)]
        return frame.drop(columns=rivals).assign(**sure)

    def cell_positions(self, cells: Any) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
        """A frame of the cells' raw ids, and their users' and items' rows."""
        frame = self.ids(cells)
        return frame, self.positions(frame["user"], "user"), self.positions(frame["item"], "item")

    def cells(self, cells: Any) -> Cells:
        """`Interactions` or a frame as the model takes them, with their time and context."""
        _, user, item = self.cell_positions(cells)
        return Cells(user, item, columns=self._encoded(cells, user, item))

    def _encoded(self, cells: Any, user: Any, item: Any, rows: Any = slice(None)) -> Params:
        read = {lookup.column for lookup in self.lookups.values()}
        if "time" in read and not isinstance(cells, Interactions):
            frame = as_frame(cells)
            others = self._by_role(frame)
            name = find_columns(others, dict.fromkeys((*SIDES, "time"))).get("time")
            cells = frame.loc[:, frame.columns.isin(read - {"time"})].assign(user=0, item=0)
            cells = cells if name is None else cells.assign(time=others[name].array)
        return encoded(self.lookups, cells, user, item, rows)

    def columns_at(self, context: Mapping[str, Any] | None, user: Any, item: Any) -> Params:
        """The model's columns at positions that broadcast, for one value of each raw column."""
        if not isinstance(context := {} if context is None else context, Mapping):
            raise ValueError(f'context must be like {{"position": 0}}, not {context!r}.')
        known = ["time", *self._context_names]
        for name, value in context.items():
            is_known = name in known or name == self.data.source.get("time")
            if not is_known or pd.api.types.is_list_like(value):
                raise ValueError(
                    f"context takes one value for each of some of {known}, not {name!r}: {value!r}."
                )
        row = pd.DataFrame([{"user": 0, "item": 0, **context}])
        return self._encoded(row, user, item, np.zeros((1,) * np.ndim(user), int))

    @functools.cached_property
    def typical_context(self) -> dict[str, Any]:
        """Of the columns that the model reads, the latest time and the commonest values."""
        raw = columns_of(self.data, {lookup.column for lookup in self.lookups.values()})
        return {
            name: pd.Series(values).max()
            if name == "time"
            else pd.Series(values).value_counts().index[0]
            for name, values in raw.items()
        }

    def known(self, positions: np.ndarray, side: Side) -> np.ndarray:
        """Whether each row has a training entry."""
        return (positions >= 0) & (self.context.counts(side)[positions] > 0)

    def informed(self, side: Side) -> np.ndarray:
        """(rows,) whether the fit knows more of each user or item than the prior does."""
        return (self.context.counts(side) > 0) | described(self.context.extras, self.data, side)

    def require_posterior(self, what: str) -> None:
        """Refuse to give parameter uncertainty from a point estimate."""
        if not self.is_posterior:
            raise ValueError(
                f"{what} needs a posterior, and {type(self.solver).__name__} gives a point "
                "estimate. Fit a model with Gibbs, NUTS or SVI."
            )

    def require_generative(self, what: str) -> None:
        """Refuse to give the distribution of a value that the model has none for."""
        if not (isinstance(self.core, Model) and self.core.generative):
            raise ValueError(
                f"{what} needs a distribution over the values, and {type(self.model).__name__} "
                "only has scores. Use a model such as GaussianMF or PoissonNMF."
            )


def in_its_precision(function: Function) -> Function:
    """Run a function whose first argument is a fit in the precision that the fit needs."""

    @functools.wraps(function)
    def precise(fit: Fitted, *arguments: Any, **named: Any) -> Any:
        with fit.context.precision():
            return function(fit, *arguments, **named)

    return cast(Function, precise)


def _on_device(parts: list[Any]) -> jax.Array:
    """Arrays joined along axis 1. Draws can be large, so they are copied only once."""
    if len(parts) == 1:
        return jnp.asarray(parts[0])
    first, dtype = parts[0], jax.dtypes.canonicalize_dtype(parts[0].dtype)
    joined = shareable((len(first), first.shape[1] + 1, *first.shape[2:]), dtype)
    return jax.device_put(np.concatenate(parts, axis=1, out=joined))
