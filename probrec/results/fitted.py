"""The state of a fit, which predicting, ranking, export and storage all read."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, TypeVar, cast

import numpy as np
import pandas as pd

from probrec.core import (
    SIDES,
    Cells,
    Context,
    FromHistories,
    Histories,
    Lookup,
    Params,
    Scorer,
    Side,
    described,
)
from probrec.core.lookups import encoded
from probrec.data import Interactions, cells_of, columns_of, locate
from probrec.data.cells import seconds
from probrec.data.cleaning import as_times
from probrec.data.columns import as_frame, candidates, entries_frame, find_columns
from probrec.data.ids import as_ids
from probrec.models.base import Model
from probrec.ops.backend import refuse_forked
from probrec.ops.ragged import RowIndex
from probrec.solvers import convergence
from probrec.solvers.solver import Solver

Function = TypeVar("Function", bound=Callable[..., Any])


class Origin(NamedTuple):
    """The fit that a request's users were taken from, or are new to."""

    fit: "Fitted"
    rows: np.ndarray  # (users,) their positions there, or -1
    changed: np.ndarray  # (users,) whether the request gave entries of theirs


def cached(function: Function) -> Function:
    """Keep what a function of a fit, and of further arguments, returns for as long as the fit."""

    @functools.wraps(function)
    def recalled(fit: "Fitted", *arguments: Any) -> Any:
        if (key := (function, *arguments)) not in (kept := vars(fit).setdefault("_cached", {})):
            kept[key] = function(fit, *arguments)
        return kept[key]

    return cast(Function, recalled)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Fitted:
    """A model, its training data and its parameters. `Fit` describes each field."""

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
    choice: "Fitted | None" = None

    origin: ClassVar[Origin | None] = None
    """None, but for the small fit that serves one request."""

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @property
    def trained(self) -> "Fitted":
        """The fit that has the training data: this one, unless it only serves a request."""
        return self if self.origin is None else self.origin.fit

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
        return math.prod(next(iter(self.params.values())).shape[: 2 * self.is_posterior])

    def as_params(self, draws: Params) -> Params:
        """The inverse of `draws`. The arrays are shared."""
        leading = next(iter(self.params.values())).shape[:2] if self.is_posterior else ()
        return {name: a.reshape(leading + a.shape[1:]) for name, a in draws.items()}

    @functools.cached_property
    def lookups(self) -> dict[str, Lookup]:
        """How the model encodes a cell's time and context."""
        return self.model.lookups(self.data)

    @property
    def groups(self) -> dict[str, Lookup]:
        """Those of `lookups` that index a site of groups."""
        return {site: each for site, each in self.lookups.items() if each.groups is not None}

    @property
    def scorer(self) -> Scorer | None:
        """What scores from users' own entries, if the model does so."""
        return self.trained._scorer

    @functools.cached_property
    def _scorer(self) -> Scorer | None:
        is_one = self.model.has(FromHistories)
        return self.model.scorer(self.params, self.data) if is_one else None

    @functools.cached_property
    def is_whole(self) -> bool:
        """False if other processes hold some of the training entries."""
        return bool((self.data.user_counts == self.context.user_counts).all())

    @functools.cached_property
    def by_user(self) -> RowIndex:
        """Where each user's entries are in `data`."""
        return RowIndex.of(self.data.user_index, self.data.n_users)

    def histories(self, users: np.ndarray) -> Histories:
        """The entries of the users at some positions, for `scorer`; none for -1."""
        found = Histories.of(self.data, users, self.by_user)
        if self.origin is None:
            return found
        rows = np.r_[self.origin.rows, -1][users]
        changed = np.append(self.origin.changed, True)[users]
        return found._replace(user=rows, trained=(rows >= 0) & ~changed)

    @functools.cached_property
    def monitored(self) -> Cells:
        """The cells by which convergence is judged."""
        return convergence.monitored_cells(self.data, self.context, self.lookups)

    def positions(self, ids: Any, side: Side) -> np.ndarray:
        """The rows of raw user or item ids; -1 for an id that is not in the catalogue."""
        refuse_forked()
        return locate(getattr(self.data, f"{side}s"), ids, side)

    def ids(self, cells: Any) -> tuple[pd.Index, pd.Index]:
        """The raw user and item of each row of `Interactions` or a frame."""
        if isinstance(cells, Interactions):
            return cells_of(cells)
        frame = entries_frame("cells", cells)
        if (sure := self._sure_roles(frame)).keys() >= {*SIDES}:
            user, item = (as_ids(frame[sure[side][0]], side) for side in SIDES)
            return user, item
        return cells_of(self._by_role(frame))

    @property
    def _context_names(self) -> list[Any]:
        context = self.trained.data.context
        return [] if context is None else list(context)

    def _sure_roles(self, frame: pd.DataFrame) -> dict[str, list[Any]]:
        """The columns that have a role's own name or its name in training, the surer first."""
        source, context, sure = self.trained.data.source, self._context_names, {}
        left = [name for name in frame.columns.tolist() if name not in context]
        for role in (*SIDES, "time"):
            own = [source[role]] if role in source and source[role] not in SIDES else []
            names = [*own, role] if role == "time" else [role, *own]
            if present := [name for name in names if left.count(name) == 1]:
                sure[role], left = present, [name for name in left if name not in present]
        return sure

    def _by_role(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The frame less its context, with each role's column named for it where that is sure.

        So no other column, such as "client" or "date", is taken for the user or the time.
        """
        sure = self._sure_roles(frame)
        used = self._context_names + [name for names in sure.values() for name in names]
        rivals = [name for name in frame if any(candidates([name], role) for role in sure)]
        named = {role: frame[names[0]].array for role, names in sure.items()}
        return frame.drop(columns=used + rivals, errors="ignore").assign(**named)

    def cell_positions(self, cells: Any) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
        """A frame of the cells' raw ids, and their users' and items' rows."""
        user, item = self.ids(cells)
        frame = pd.DataFrame({"user": user, "item": item})
        return frame, self.positions(user, "user"), self.positions(item, "item")

    def cells(self, cells: Any, ids: tuple[pd.Index, pd.Index] | None = None) -> Cells:
        """`Interactions` or a frame as the model takes them; quicker given their `ids`."""
        user, item = map(self.positions, ids or self.ids(cells), SIDES)
        if isinstance(cells, Interactions) or not self.lookups:
            return Cells(user, item, columns=encoded(self.lookups, cells, user, item))
        frame = as_frame(cells)
        is_timed = any(lookup.column == "time" for lookup in self.lookups.values())
        time = self._time(frame) if is_timed else None
        return Cells(user, item, columns=self._encoded(frame, time, user, item, slice(None)))

    def _time(self, frame: pd.DataFrame) -> pd.Series | None:
        if names := self._sure_roles(frame).get("time"):
            return frame[names[0]]
        if not candidates(frame.columns.tolist(), "time"):
            return None
        others = self._by_role(frame)
        name = find_columns(others, dict.fromkeys((*SIDES, "time"))).get("time")
        return None if name is None else others[name]

    def _encoded(self, frame: Any, time: Any, user: Any, item: Any, rows: Any) -> Params:
        raw = columns_of(frame, {each.column for each in self.lookups.values()} - {"time"})
        raw["time"] = seconds(None if time is None else as_times(time).to_numpy(), len(frame))
        return {
            n: each.encode(user, item, raw[each.column][rows]) for n, each in self.lookups.items()
        }

    def checked_context(self, context: Any) -> dict[str, Any]:
        """One value for each of some raw columns, with the time's as "time"."""
        if not isinstance(context := {} if context is None else context, Mapping):
            raise ValueError(f'context must be like {{"position": 0}}, not {context!r}.')
        known, time = ["time", *self._context_names], self.trained.data.source.get("time", "time")
        for name, value in context.items():
            if name not in (*known, time) or pd.api.types.is_list_like(value):
                raise ValueError(
                    f"context takes one value for each of some of {known}, not {name!r}: {value!r}."
                )
        return {"time" if name == time else name: value for name, value in context.items()}

    def columns_at(self, context: Mapping[str, Any], user: Any, item: Any) -> Params:
        """The model's columns at positions that broadcast, for a `checked_context`."""
        if not self.lookups:
            return {}
        row, first = pd.DataFrame([context]), np.zeros((1,) * np.ndim(user), int)
        return self._encoded(row, row.get("time"), user, item, first)

    @functools.cached_property
    def typical_context(self) -> dict[str, Any]:
        """Of the columns that the model reads, the latest time and the commonest values."""
        raw = columns_of(self.trained.data, {lookup.column for lookup in self.lookups.values()})
        return {
            name: pd.Series(values).max()
            if name == "time"
            else pd.Series(values).value_counts().index[0]
            for name, values in raw.items()
        }

    def known(self, positions: np.ndarray, side: Side) -> np.ndarray:
        """Whether each row has a training entry."""
        return (positions >= 0) & (self.context.counts(side)[positions] > 0)

    @cached
    def informed(self, side: Side) -> np.ndarray:
        """(rows,) whether the fit knows more of each user or item than the prior does."""
        if self.origin is None:
            return (self.context.counts(side) > 0) | described(self.context.extras, self.data, side)
        before, rows = self.trained.informed(side), self.origin.rows
        return before if side == "item" else (rows >= 0) & before[rows] | self.origin.changed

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


def in_its_precision(function: Function) -> Function:
    """Run a function whose first argument is a fit in the precision that the fit needs."""

    @functools.wraps(function)
    def precise(fit: Fitted, *arguments: Any, **named: Any) -> Any:
        refuse_forked()
        with fit.context.precision():
            return function(fit, *arguments, **named)

    return cast(Function, precise)
