"""The base classes of every model and baseline."""

import abc
import inspect
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import ClassVar, Self

import jax
import numpy as np
from numpyro.distributions import Distribution

from probrec.core.capabilities import AllCells
from probrec.core.component import Component
from probrec.core.context import Array, Cells, Context, Params, Side, side_of
from probrec.core.lookups import Lookup, plain_lookup
from probrec.data import Interactions
from probrec.data.kinds import Kind

_OFFERS: dict[tuple[type, type], bool] = {}
"""Whether a class of model has a capability's methods. The check takes tens of microseconds."""


class Recommender(Component, abc.ABC):
    """Anything `fit` takes: a `Model` or a `Baseline`. Subclasses are frozen dataclasses."""

    default_solver: ClassVar[str]
    """The name of the solver that `fit` uses when it is given none."""

    predicts_ratings: ClassVar[bool] = True
    """Whether scores are on the scale of the values. If not, they only rank."""

    kind: ClassVar[Kind | None] = None
    """The kind of data that it is for, or None for both. Data of unknown kind is taken as this."""

    reads_features: ClassVar[tuple[Side, ...]] = ()
    """The sides whose features it uses. The extra `user_traits` or `item_traits` says so too.

    `fit` warns of any others. A row that has only features is listed, and is given to `fold_in`.
    """

    takes_repeats: ClassVar[bool] = False
    """Whether a cell may have several entries. If not, `fit` merges them."""

    fitted_apart: ClassVar[str | None] = None
    """For a `Wrapper`, the name of a field whose model shares no parameter with `ratings`. That
    model is fitted on its own, and its fit is `Fit.choice`."""

    score_is_affinity: ClassVar[bool] = False
    """True if `score` is the plain factor product, `factors(params).affinity(user, item)`.

    Lists then take one matrix product, with nothing to compile.
    """

    _declarations: ClassVar = {
        "score_is_affinity": ("cell", "score", "log_prob", "affinity", "addends"),
        "has_ridge_loss": ("prior", "cell", "log_prob", "affinity", "addends", "conditional"),
    }

    def has(self, capability: type) -> bool:
        """Whether the model offers a capability. By default, whether it has the methods for it.

        Args:
            capability: a protocol, such as `Conjugate` or `AllCells`.
        """
        key = type(self), capability
        if key not in _OFFERS:
            _OFFERS[key] = isinstance(self, capability)
        return _OFFERS[key]

    def check_later(self, data: Interactions) -> None:
        """Refuse entries that arrive after the fit, as a history does, if they do not suit."""
        if not np.array_equal(values := self.rounded(data.value), data.value):
            data = replace(data, value=values, scale=None)
        self.adapt(data)

    def score(self, params: Params, user: Array, item: Array) -> Array:
        """The unclipped prediction at positions that broadcast against each other."""
        raise NotImplementedError(f"{type(self).__name__} must define `score`, or a `scorer`.")


class Generative(Recommender):
    """A joint distribution of parameters and values: what the solvers need of a `Model`."""

    default_solver = "SVI"

    generative: ClassVar[bool] = True
    """Whether `cell` is the distribution of an observed value, so that it can be simulated."""

    has_ridge_loss: ClassVar[bool] = False
    """True if values are normal around the affinity, with one `noise_scale`, and the biases and
    factors have centred normal priors. The mode then minimises squared error plus a ridge penalty.
    """

    @property
    def takes_repeats(self) -> bool:  # type: ignore[override]
        return not self.has(AllCells)  # Such a model counts each cell once.

    @property
    def kind(self) -> Kind | None:  # type: ignore[override]
        return None if self.has(AllCells) else "ratings"

    @abc.abstractmethod
    def prior(self, data: Context) -> None:
        """NumPyro `sample` and `deterministic` statements; their values become `params`.

        Name a site `user_...` if it has a row for each user and `item_...` for each item.

        Args:
            data: a summary of the training data: `n_users`, `n_items`, `center`, `spread`,
                `user_counts`, `item_counts` and `extras`.
        """

    @abc.abstractmethod
    def cell(self, params: Params, user: Array, item: Array) -> Distribution:
        """The distribution of the values at positions that broadcast against each other.

        Keyword-only arguments after `item` get the cells' "time", or context columns, by name.
        Numbers come as they are, in single precision unless `jax_enable_x64` is on. Dates are
        epoch seconds, and so good to about a minute: for finer steps, load times that count from
        the start of the data. A category is its place among the sorted training values.
        """

    def score(self, params: Params, user: Array, item: Array, **columns: Array) -> Array:
        return self.cell(params, user, item, **columns).mean

    def log_prob(self, params: Params, cells: Cells) -> jax.Array:
        """(entries,) the log likelihood of each observed entry, before its weight.

        Args:
            cells: the entries' positions, values and columns.
        """
        return cells.apply(self.cell, params).log_prob(cells.value)

    def own_columns(self) -> list[str]:
        """The columns that `cell` names."""
        arguments = inspect.signature(self.cell).parameters.values()
        return [argument.name for argument in arguments if argument.kind is argument.KEYWORD_ONLY]

    def lookups(self, data: Interactions) -> dict[str, Lookup]:
        return super().lookups(data) | {n: plain_lookup(data, n) for n in self.own_columns()}

    def extras_of_draws(self, draws: Params, context: Context, data: Interactions) -> Params:
        """Further extras for requests, computed once from a posterior's draws."""
        return {}

    def settle(self, data: Interactions, validate: Callable[[Self], float]) -> Self:
        """The model after a search of your own, which runs before a point solver does.

        Whatever is then still among its `open_settings` is chosen as usual.

        Args:
            validate: fits a candidate model to most of `data`, and returns its loss on the rest:
                the RMSE if it predicts ratings, else minus the nDCG. On too little data every loss
                is the same.
        """
        return self

    def identified(self, names: Iterable[str]) -> list[str]:
        """Those of the sites that are identified, so that chains should agree on them.

        By default these are the shared sites, since factors can rotate and change no prediction.
        If this method is not overridden, row sites of one number, such as biases, count too.

        Args:
            names: the sites to choose from.
        """
        return super().identified(name for name in names if self.parts() or not side_of(name))

    def identified_sites(self, draws: Params) -> list[str]:
        """`identified`, given the sites' draws, which show the row sites of one number."""
        named = self.identified(list(draws))
        if self.parts():
            inner = [part for part in self.parts() if isinstance(part, Generative)]
            for model in inner:
                named += set(model.identified_sites(draws)) - set(model.identified(list(draws)))
        elif type(self).identified is Generative.identified:
            named += [name for name, a in draws.items() if side_of(name) and a.ndim == 2]
        return [name for name in draws if name in named]
