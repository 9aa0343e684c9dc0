"""What a term states, and what it gives the block engine."""

import abc
from typing import Any

import jax

from probrec.core import Component, Context, Lookup, Params, PartContext
from probrec.data import Interactions
from probrec.models.intercept import Intercept
from probrec.models.priors import Prior


class Term(Component):
    """An addend of the predictor: one `Block`, or the sum of several."""

    @abc.abstractmethod
    def blocks(self) -> tuple["Block", ...]:
        """The blocks that are solved in turn."""

    def parts(self) -> tuple[Component, ...]:
        return tuple(block for block in self.blocks() if block is not self)


class Block(Term):
    """A term that is linear in one site, whose conditional is normal."""

    column: str

    @property
    def label(self) -> str:
        """What the block is called in its sites' names, and in an explanation."""
        return self.column

    @property
    @abc.abstractmethod
    def site(self) -> str:
        """The name of the site that it is linear in."""

    def blocks(self) -> tuple["Block", ...]:
        return (self,)

    @abc.abstractmethod
    def lookups(self, data: Interactions) -> dict[str, Lookup]:
        """Under the name of `site`, how to encode cells for `value`."""

    @abc.abstractmethod
    def prior(self, data: Context) -> None:
        """NumPyro statements for the block's sites."""

    @abc.abstractmethod
    def value(self, params: Params, encoded: Any) -> jax.Array:
        """What it adds to the predictors of some cells."""

    @abc.abstractmethod
    def update(
        self,
        params: Params,
        data: Context,
        encoded: Any,
        precision: Any,
        target: Any,
        deviates: Any,
        learn: bool,
        overrelaxation: Any,
    ) -> Params:
        """New values of its sites, given each entry's working values for `value`.

        Args:
            deviates: standard normal values to draw with, three more than `site` has; None: modes.
            learn: whether its other sites move too.
            overrelaxation: that of `Gibbs`, which a draw is free to use.
        """

    def trades(self, data: Context) -> int:
        """How many standard normal values `traded` draws with."""
        return 0

    def traded(
        self,
        params: Params,
        data: PartContext,
        prior: Prior,
        intercept: Intercept | None,
        deviates: Any,
    ) -> Params:
        """A translation of its site against the biases or the intercept, which moves no prediction.

        Where the data fixes only their sum, updating each given the other would take ages.
        """
        return {}
