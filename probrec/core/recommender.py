"""What every model and baseline is."""

import abc
import inspect
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from numpyro.distributions import Distribution

from probrec.core.component import Component
from probrec.core.context import Cells, Context, Params, side_of
from probrec.core.lookups import Lookup, plain_lookup
from probrec.data import Interactions
from probrec.data.kinds import Kind
from probrec.ops.backend import precision
from probrec.ops.chunks import Blocks, take


def dot(users: Any, items: Any) -> jax.Array:
    """Inner products along the last axis. On (n, 1, K) and (1, m, K) it is one matrix product.

    Args:
        users, items: factors whose leading axes broadcast against each other.
    """
    return jnp.einsum("...k,...k->...", users, items, precision=precision())


class Factors(NamedTuple):
    """The parts of `mean + user_bias + item_bias + user_factors . item_factors`."""

    mean: Any  # ()
    user_bias: Any  # (users,)
    item_bias: Any  # (items,)
    user_factors: Any  # (users, rank)
    item_factors: Any  # (items, rank)

    @classmethod
    def of(cls, params: Params) -> Self:
        """From the sites `global_mean`, `user_bias` and so on; a missing mean or bias is zero."""
        users, items = params["user_factors"], params["item_factors"]
        zeros = users.__array_namespace__().zeros  # On the host nothing should be compiled.
        return cls(
            params.get("global_mean", zeros((), users.dtype)),
            params.get("user_bias", zeros(len(users), users.dtype)),
            params.get("item_bias", zeros(len(items), users.dtype)),
            users,
            items,
        )

    def affinity(self, user: Any, item: Any) -> jax.Array:
        """The sum of the parts at positions that broadcast against each other."""
        latent = dot(self.user_factors[user], self.item_factors[item])
        return latent + (self.mean + self.user_bias[user]) + self.item_bias[item]

    def of_entries(self, user: Any, item: Any) -> jax.Array:
        """`affinity` for a long list of cells, in blocks whose gathered factors stay in the cache.

        The blocks are strided, so that each is spread over a mesh as the whole list is.
        """
        blocks = -(-len(user) // Blocks.of(self.user_factors.shape[1]).usual)

        def latent(rows: tuple[jax.Array, jax.Array]) -> jax.Array:
            return dot(take(self.user_factors, rows[0]), take(self.item_factors, rows[1]))

        strided = (jnp.pad(a, (0, -len(a) % blocks)).reshape(-1, blocks).T for a in (user, item))
        products = jax.lax.map(latent, tuple(strided)).T.ravel()[: len(user)]
        return products + (self.mean + take(self.user_bias, user)) + take(self.item_bias, item)


class Recommender(Component, abc.ABC):
    """Anything `fit` takes: a `Model` or a `Baseline`. Subclasses are frozen dataclasses."""

    default_solver: ClassVar[str]
    """The name of the solver that `fit` uses when it is given none."""

    predicts_ratings: ClassVar[bool] = True
    """Whether scores are on the scale of the values. If not, they only rank."""

    kind: ClassVar[Kind | None] = None
    """The kind of data that it is for, and takes data of unknown kind to be. None is either."""

    takes_repeats: ClassVar[bool] = False
    """Whether a cell may have several entries. If not, `fit` merges them."""

    fitted_apart: ClassVar[str | None] = None
    """For a `Wrapper`, the name of a field whose model shares no parameter with `ratings`. That
    model is fitted on its own, and its fit is `Fit.choice`."""

    @abc.abstractmethod
    def score(self, params: Params, user: Any, item: Any) -> Any:
        """The unclipped prediction at positions that broadcast against each other."""


class Trial(NamedTuple):
    """A fit to most of the training data, and the entries that were held out of it.

    Attributes:
        horizon: the entries that the final fit is to predict, over those held out here, each as a
            share of the entries that its fit knows.
    """

    params: Params
    data: Interactions
    held_out: Interactions
    horizon: float


class Generative(Recommender):
    """A joint distribution of parameters and values: what the solvers need of a `Model`.

    Other Parameters: Arguments that the methods share
        data: the training `Interactions`, or their summary, a `Context`, as annotated.
        params: the values of the sites by name, for one draw.
        user, item: positions in the catalogues, as arrays that broadcast against each other.
        columns: the cells' time and context, by name.
    """

    default_solver = "SVI"

    generative: ClassVar[bool] = True
    """Whether `cell` is the distribution of an observed value, so that it can be simulated."""

    @property
    def takes_repeats(self) -> bool:  # type: ignore[override]
        return not hasattr(self, "absent_total")  # `AllCells` counts each cell once.

    @property
    def kind(self) -> Kind | None:  # type: ignore[override]
        return None if hasattr(self, "absent_total") else "ratings"

    @abc.abstractmethod
    def prior(self, data: Context) -> None:
        """NumPyro `sample` and `deterministic` statements; their values become `params`.

        Name a site `user_...` if it has a row for each user and `item_...` for each item.

        Args:
            data: a summary of the training data: `n_users`, `n_items`, `center`, `spread`,
                `user_counts`, `item_counts` and `extras`.
        """

    @abc.abstractmethod
    def cell(self, params: Params, user: Any, item: Any) -> Distribution:
        """The distribution of the values at positions that broadcast against each other.

        Keyword-only arguments after `item` get the cells' "time", or context columns, by name.
        Numbers come as they are, in single precision unless `jax_enable_x64` is on. Dates are
        epoch seconds, and so good to about a minute: for finer steps, load times that count from
        the start of the data. A category is its place among the sorted training values.
        """

    def score(self, params: Params, user: Any, item: Any, **columns: Any) -> Any:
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

    def settle(self, data: Interactions, validate: "Validate") -> Self:
        """The model after a search of your own, which runs before a point solver does.

        Whatever is then still among its `open_settings` is chosen as usual.

        Args:
            validate: fits a candidate model to most of `data`, and returns its loss on the rest.
        """
        return self

    def identified(self, names: Iterable[str]) -> list[str]:
        """Those of the sites whose values the data pins down, so that chains should agree on them.

        By default the shared ones: factors, at least, can rotate without changing a prediction.

        Args:
            names: the sites to choose from.
        """
        return super().identified(name for name in names if self.parts() or not side_of(name))


Validate = Callable[[Any], float]
"""Fits a candidate model to most of the training data and returns its loss on the rest: RMSE if
it predicts ratings, else minus nDCG. On too little data every loss is the same."""
