"""`Wrapper`: the one way in which a model holds another."""

import functools
import inspect
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax
from numpyro.distributions import Distribution

from probrec.core import Array, Cells, Component, Context, Lookup, Params, Side
from probrec.core.capabilities import (
    AllCells,
    Augmented,
    Conjugate,
    Factored,
    Linked,
    PartsBased,
    Selective,
)
from probrec.data import Interactions
from probrec.data.kinds import Kind
from probrec.models.base import Model


class Wrapper(Model):
    """A model that holds a model of ratings, and behaves like it unless a subclass says otherwise.

    A subclass declares the field `ratings` at the place where its constructor should take it, and
    overrides only what it adds. The hooks that are not listed here, such as `extras` and `starts`,
    reach `ratings` because it is the wrapper's only part.
    """

    if TYPE_CHECKING:  # A real field would come first in every subclass's constructor.
        ratings: Any

    keeps: ClassVar[tuple[type, ...]] = (
        AllCells,
        Augmented,
        Conjugate,
        Factored,
        Linked,
        PartsBased,
        Selective,
    )
    """The capabilities that the wrapper has whenever `ratings` has them. A subclass that changes
    the density must leave out those whose closed forms no longer hold."""

    def __getattr__(self, name: str) -> Any:
        """The methods of the capabilities in `keeps` are those of `ratings`."""
        if name in _members(self.keeps):
            return getattr(self.ratings, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def has(self, capability: type) -> bool:
        return self.ratings.has(capability) if capability in self.keeps else super().has(capability)

    @property
    def score_is_affinity(self) -> bool:  # type: ignore[override]
        return self.ratings.score_is_affinity

    @property
    def has_ridge_loss(self) -> bool:  # type: ignore[override]
        return self.ratings.has_ridge_loss

    @property
    def default_solver(self) -> str:  # type: ignore[override]
        return self.ratings.default_solver

    @property
    def kind(self) -> Kind | None:  # type: ignore[override]
        return self.ratings.kind

    @property
    def reads_features(self) -> tuple[Side, ...]:  # type: ignore[override]
        return self.ratings.reads_features

    @property
    def takes_repeats(self) -> bool:  # type: ignore[override]
        return self.ratings.takes_repeats

    def parts(self) -> tuple[Component, ...]:
        return (self.ratings,)

    def adapt(self, data: Interactions) -> Self:
        return self.replace(ratings=self.ratings.adapt(data))

    def check_later(self, data: Interactions) -> None:
        self.ratings.check_later(data)

    def prior(self, data: Context) -> None:
        self.ratings.prior(data)

    def cell(self, params: Params, user: Array, item: Array, **columns: Array) -> Distribution:
        return self.ratings.cell(params, user, item, **columns)

    def score(self, params: Params, user: Array, item: Array, **columns: Array) -> Array:
        return self.ratings.score(params, user, item, **columns)

    def log_prob(self, params: Params, cells: Cells) -> jax.Array:
        return self.ratings.log_prob(params, cells)

    def addends(self, params: Params, columns: Params) -> Params:
        """By name, what time and context add to the linear predictor."""
        return self.ratings.addends(params, columns)

    def own_columns(self) -> list[str]:
        return self.ratings.own_columns()

    def lookups(self, data: Interactions) -> dict[str, Lookup]:
        return self.ratings.lookups(data)


@functools.cache
def _members(capabilities: tuple[type, ...]) -> set[str]:
    """The public methods and attributes that some protocols declare."""
    declared = ([*vars(each), *inspect.get_annotations(each)] for each in capabilities)
    return {name for names in declared for name in names if not name.startswith("_")}
