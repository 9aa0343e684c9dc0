"""What a likelihood states, and what it gives Gibbs and ALS."""

import abc
from typing import ClassVar, NamedTuple

import jax
import numpy as np
from numpyro.distributions import Distribution

from probrec.core import (
    Array,
    Cells,
    Component,
    Context,
    Params,
    Scalar,
    Side,
    numpyro_model,
    side_of,
)
from probrec.data import Interactions
from probrec.models.intercept import Intercept
from probrec.models.rescaling import Rescaling
from probrec.ops.regression import Residuals
from probrec.ops.sampling import Key


class Noise(NamedTuple):
    """Factors of every entry's working precision: a shared one, and one for each user and item."""

    shared: Scalar = 1.0
    user: jax.Array | None = None
    item: jax.Array | None = None

    def at(self, user: Array, item: Array) -> Scalar:
        """Their product at positions that broadcast against each other."""
        if self.user is None or self.item is None:
            return self.shared
        return self.shared * (self.user[user] * self.item[item])


class Likelihood(Component):
    """The distribution of a value given its predictor.

    `cell` is all that SVI, NUTS and MAP need, and `working` adds Gibbs and ALS. Sites that `prior`
    samples are learned by every solver with no further code.

    Other Parameters: Arguments that the methods share
        params: the values of the sites by name, for one draw.
        data: a summary of the training data.
        side: "user" or "item".
        predictor: for each cell, the sum of the mean, the biases, the factors' product and the
            terms.
        user, item: the cells' positions in the catalogues.
        cells: the entries' positions, values and weights.
        residuals: for each row, the precision-weighted sums of its `errors` and their `squares`,
            and the precisions' sum, `mass`.
        key: a JAX random key.
    """

    normal: ClassVar[bool] = False
    """Whether a value is its own working target, so that a sweep need not visit the entries."""

    latent: ClassVar[bool] = True
    """Whether `working` draws anything."""

    mean_is_predictor: ClassVar[bool] = False
    """Whether the mean of `cell` is the predictor itself."""

    is_homoscedastic_normal: ClassVar[bool] = False
    """Whether `cell` is normal around the predictor, with the scale `noise_scale` in every cell."""

    location_sites: ClassVar[tuple[str, ...]] = ("global_mean",)
    """The sites that would make up for a shift of all the biases."""

    is_conjugate: ClassVar[bool] = False
    """Whether `working`, or `normal`, was written for this `cell`. It is set for each subclass."""

    _declarations: ClassVar = {
        "mean_is_predictor": ("cell",),
        "is_homoscedastic_normal": ("cell", "noise", "scale"),
    }

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls._overrides("working", "normal"):
            cls.is_conjugate = cls.normal or cls.working is not Likelihood.working
        elif cls._overrides("cell"):
            cls.is_conjugate = False

    def prior(self, data: Context) -> None:
        """NumPyro statements for the likelihood's own sites, if it has any."""

    def prior_of(self, data: Context, side: Side) -> None:
        """NumPyro statements for the sites that `update` draws for each user, or for each item."""

    @abc.abstractmethod
    def cell(self, params: Params, predictor: jax.Array, user: Array, item: Array) -> Distribution:
        """The distribution of the values of cells, given their predictors and positions."""

    def working(
        self, params: Params, predictor: jax.Array, cells: Cells, key: Key | None
    ) -> tuple[Scalar, Array]:
        """The precision and target with which each entry is a normal observation of its predictor.

        Given a random key, draw them from their conditional. Given None, return those of a
        quadratic lower bound that touches the log likelihood at `predictor`, as EM does.
        """
        raise NotImplementedError

    def predictor_scale(self, data: Context) -> tuple[Scalar, Scalar]:
        """The predictor's typical value and spread, which are the units of every prior."""
        return data.center, data.spread

    def readings(self, data: Interactions, context: Context) -> np.ndarray:
        return data.value.astype(float) * float(self.predictor_scale(context)[1] / context.spread)

    def intercept(self, data: Context) -> Intercept | None:
        """The site that shifts all predictors alike. Its prior is vague: ten spreads wide."""
        return Intercept("global_mean", data.center, 10 * data.spread)

    def noise(self, params: Params) -> Noise:
        """What multiplies the precisions that `working` gives."""
        return Noise()

    def update(
        self, params: Params, data: Context, side: Side, residuals: Residuals, key: jax.Array
    ) -> Params:
        """Draws of the sites of `noise`, given the working residuals of each row of `side`."""
        return {}

    def noise_rescaling(self, params: Params, data: Context, side: Side) -> Rescaling | None:
        """How one side's factors of `noise` can trade with the shared one, if they can."""
        return None

    def curvatures(self, params: Params, data: Context) -> Params:
        """For each site that `update` leaves out, roughly the precision of its unconstrained value.

        A sweep moves those sites by Langevin steps of that size, with the working values
        integrated out. By default the prior and each entry count for 1.
        """
        total = data.user_weights.sum()
        return {
            name: 1 + (data.weights(side) if (side := side_of(name)) else total)
            for name in numpyro_model.sampled(self, data)
        }
