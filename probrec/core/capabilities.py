"""What a model may offer beyond its density. Ask for one with `model.has(capability)`."""

from typing import Any, ClassVar, Protocol, runtime_checkable

import jax

from probrec.core.context import Array, Cells, Context, Params, Scalar, Side
from probrec.core.factors import Factors
from probrec.data import Interactions
from probrec.ops.nonnegative import RowLoss
from probrec.ops.regression import Residuals, RowConditional, Working


@runtime_checkable
class Estimable(Protocol):
    """The parameters are computed directly from the data, with no iterative solver."""

    def estimate(self, data: Interactions) -> Params:
        """The parameters, as NumPy arrays."""


@runtime_checkable
class TwoStage(Protocol):
    """Most of it is estimated directly, and a solver fits a few weights to held-out entries."""

    def solve_in_stages(self, problem: Any, solver: Any, loop: Any) -> tuple[Params, Any]:
        """The direct estimates, as the extras of the fit's context; and the solver's `Solution`."""


@runtime_checkable
class Factored(Protocol):
    """The parameters include biases and factors."""

    def factors(self, params: Params) -> Factors: ...


@runtime_checkable
class Conjugate(Protocol):
    """Each row has a normal full conditional. ALS takes its mode, and Gibbs draws from it."""

    def conditional(self, params: Params, data: Context, side: Side) -> RowConditional:
        """The conditional of one side's rows."""

    def unstack(self, rows: jax.Array, side: Side) -> Params:
        """The sites that the conditional's rows, (n, D), stand for."""

    def update_rest(
        self, params: Params, data: Context, side: Side, residuals: Residuals, key: jax.Array | None
    ) -> Params:
        """New values for other sites once `side` is solved: draws, or modes if `key` is None.

        For a mode, `residuals` may be zero in place of the true ones after the users' half-step.
        """


@runtime_checkable
class Augmented(Conjugate, Protocol):
    """Rows are Gaussian given a working value and weight for each entry, which are drawn too."""

    def draws_latents(self) -> bool:
        """Whether working values are random. Then Gibbs cannot weight an entry."""

    def visits_entries(self) -> bool:
        """False if the working values are the entries' own, so that `update_entries` is not run."""

    def update_entries(
        self,
        params: Params,
        data: Context,
        cells: Cells,
        key: jax.Array | None,
        free: Params | None = None,
        overrelaxation: Scalar = 0.0,
    ) -> tuple[Params, Working, jax.Array]:
        """A step in the sites that need the entries: the parameters after it, the working values,
        and the log likelihood before it.

        They are draws, or move toward the mode if `key` is None. Given `free`, only the sites that
        it names move, and only where its masks are true. `overrelaxation` is that of `Gibbs`.
        """


def visits_entries(model: Any) -> bool:
    """Whether a conjugate model's sweep has a step over the entries."""
    return model.has(Augmented) and model.visits_entries()


@runtime_checkable
class PartsBased(Protocol):
    """It is a non-negative factorization (a "parts-based" one, in the words of Lee and Seung).

    Its only sampled rows are `user_factors` and `item_factors`.
    """

    quadratic: ClassVar[bool]
    """Whether the loss is squared error, and not the generalised KL divergence."""

    def row_loss(self, params: Params, data: Context, side: Side) -> RowLoss:
        """Minus the log joint as a function of one side's factors, up to a constant."""

    def exact_log_likelihood(self, data: Interactions) -> float:
        """The log likelihood if every cell were fitted exactly, where the divergence is zero."""


@runtime_checkable
class AllCells(Protocol):
    """Unobserved cells carry information too.

    The log likelihood is the sum over observed cells of `log_prob - absent`, plus `absent_total`,
    so nothing of size users x items is built.
    """

    def absent(self, params: Params, user: Array, item: Array) -> jax.Array:
        """The log probability that each cell is unobserved."""

    def absent_total(self, params: Params, data: Context, key: jax.Array | None) -> jax.Array:
        """The sum of `absent` over all cells. Given a key, an unbiased estimate will do."""


@runtime_checkable
class Selective(Protocol):
    """Its cells describe items shown at random. Self-selected ratings have another distribution."""

    def log_tilt(self, params: Params, cells: Cells) -> jax.Array:
        """The change in each value's log density, given whether its user chose to rate the item."""

    def given_rated(self) -> Any:
        """A model with the same parameters, whose cells are of items that their users chose."""


@runtime_checkable
class Linked(Protocol):
    """Its score is a nonlinear function of the linear predictor: the affinity plus the addends."""

    def inverse_link(
        self, params: Params, predictor: jax.Array, user: Array, item: Array
    ) -> jax.Array:
        """The scores of cells that have these predictors and positions."""

    def origin(self, params: Params, data: Context) -> Scalar:
        """What the predictors are measured from, such as a cut point; else 0."""
