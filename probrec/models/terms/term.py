"""What a term states, and what it gives Gibbs and ALS."""

import abc

import jax

from probrec.core import Array, Component, Context, Lookup, Params, Scalar
from probrec.data import Interactions
from probrec.models.rescaling import Rescaling
from probrec.ops import metropolis

SPARE_DEVIATES = metropolis.SLICE_DEVIATES
"""Those that a slice step in one more site takes."""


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
    def value(self, params: Params, encoded: Array) -> jax.Array:
        """What it adds to the predictors of some cells."""

    def addend(self, params: Params, columns: Params) -> jax.Array:
        """`value`, given all the cells' encoded columns."""
        return self.value(params, columns[self.site])

    def rescaling(self, params: Params, data: Context) -> Rescaling | None:
        """How to multiply what it adds by one number, for a step that speeds up Gibbs."""
        return None

    @abc.abstractmethod
    def update(
        self,
        params: Params,
        data: Context,
        encoded: Array,
        precision: jax.Array,
        target: jax.Array,
        deviates: jax.Array | None,
        learn: bool,
        overrelaxation: Scalar,
    ) -> Params:
        """New values of its sites, if each entry's `target` is Normal(`value`, 1 / `precision`).

        Args:
            deviates: standard normal values to draw with: `SPARE_DEVIATES`, and then one for each
                value of `site`. Given None, it is to return the mode.
            learn: whether its other sites move too.
            overrelaxation: that of `Gibbs`, which a draw is free to use.
        """
