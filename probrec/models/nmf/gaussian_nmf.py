"""Non-negative factorization under Gaussian noise."""

import math
from collections.abc import Mapping
from typing import ClassVar, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.tree_util import Partial

from probrec.core import SIDES, Array, Cells, Context, Params, Scalar, Side, intake, opposite
from probrec.core.hyperparameters import Open, Path, Survey
from probrec.data import Interactions
from probrec.data.kinds import Kind
from probrec.models import scales
from probrec.models.counts import density, takes_counts
from probrec.models.nmf.nonnegative_factors import (
    FLAT_REFUSAL,
    PartsModel,
    flat_prior,
    sample_factors,
)
from probrec.ops.backend import full_precision
from probrec.ops.nonnegative import RowLoss
from probrec.ops.sampling import Key
from probrec.ops.settings import Count, Positive

_ROOT_TWO_PI = math.sqrt(2 * math.pi)


class GaussianNMF(PartsModel):
    """Each value is a sum of non-negative parts plus Gaussian noise.

        w_uk, h_ik ~ Normal(prior_center, prior_scale^2), truncated at 0
        v_ui ~ Normal(w_u . h_i, noise_scale^2), in the observed cells or in all

    Its MAP is NMF with squared error (the Frobenius norm) and an L2 penalty of
    lambda = noise_scale^2 / prior_scale^2 on each factor's distance from `prior_center`.

    Args:
        rank: the number of parts.
        masked: True fits the observed cells alone, as ratings need. False takes every other cell
            for a zero, and the scores only rank. By default False for events and counts.
        penalty: "l2" as above; "l1" for an exponential prior of mean `prior_scale`, which is an
            L1 penalty of noise_scale^2 / prior_scale; "none" for a flat prior, in point fits only.
        noise_scale, prior_scale: a number is fixed. One left out is chosen on a validation part
            of the training data by a point solver, and learned by the others.
        prior_center: for "l2". By default 0 over all cells and, if masked, the value at which the
            factors predict the mean, so that a row with few ratings is average and not zero.
            One below 0 adds an L1 penalty of -lambda prior_center to the L2 penalty.
        weighted: multiply each row's penalty by its number of entries.
        count_scale: fit log2(1 + v / count_scale) in place of v, whose scores only rank. False
            never does. By default it is the median count if the prior is left out and a count
            is over 200 times that, since a few such counts would take all the parts.
    """

    rank: Count = 16
    masked: bool | None = None
    penalty: Literal["l2", "l1", "none"] = "l2"
    noise_scale: Positive | None = None
    prior_scale: Positive | None = None
    prior_center: float | None = None
    weighted: bool = False

    default_solver = "HALS"
    score_is_affinity = True
    quadratic: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        unused = {"l2": [], "l1": ["prior_center"], "none": ["prior_center", "prior_scale"]}
        for name in unused[self.penalty]:
            if getattr(self, name) is not None:
                raise ValueError(f"penalty={self.penalty!r} has no {name}. Leave it out.")
        if self.masked and self.count_scale:
            raise ValueError("A cell with no count is a zero. With count_scale, use masked=False.")

    @property
    def predicts_ratings(self) -> bool:  # type: ignore[override]
        return self.masked is not False

    @property
    def kind(self) -> Kind | None:  # type: ignore[override]
        if self.masked is None and not self.count_scale:
            return None
        return "ratings" if self.masked else "counts"

    def prior(self, data: Context) -> None:
        typical = data.extras["typical_factor"]
        # The scales' priors reach as low as those of `likelihoods.Gaussian` and `priors.Normal`.
        scales.site("noise_scale", self.noise_scale, 0.2 * self._noise_guess(data))
        if self.penalty != "none":
            scale = scales.site("prior_scale", self.prior_scale, 0.3 * typical)
        for side in SIDES:
            weight = self._prior_weight(data, side)[:, None]
            if self.penalty == "l2":  # Unchecked, since a MAP has exact zeros.
                sd = scale / jnp.sqrt(weight)
                prior = dist.TruncatedNormal(self.prior_center, sd, low=0.0, validate_args=False)
            elif self.penalty == "l1":
                prior = dist.Exponential(weight / scale, validate_args=False)
            else:
                prior = flat_prior()
            sample_factors(data, side, self.rank, prior)

    def cell(self, params: Params, user: Array, item: Array) -> dist.Normal:
        return dist.Normal(self.affinity(params, user, item), params["noise_scale"])

    def log_prob(self, params: Params, cells: Cells) -> jax.Array:
        return super().log_prob(params, cells._replace(value=self.target(cells.value)))

    def absent(self, params: Params, user: Array, item: Array) -> jax.Array:
        of_zero = self.cell(params, user, item).log_prob(0.0)
        return jnp.zeros_like(of_zero) if self.masked else of_zero

    def absent_total(self, params: Params, data: Context, key: Key | None) -> jax.Array:
        """The squares of all the products W H' add up to the inner product of W'W and H'H."""
        if self.masked:
            return jnp.zeros(())
        users, items, noise = params["user_factors"], params["item_factors"], params["noise_scale"]
        with full_precision():
            squares = jnp.sum((users.T @ users / noise) * (items.T @ items / noise))
        return -squares / 2 - float(data.n_users * data.n_items) * jnp.log(noise * _ROOT_TWO_PI)

    def _prior_weight(self, data: Context, side: Side) -> jax.Array:
        return scales.row_weights(data.counts(side), self.weighted)

    def _noise_guess(self, data: Context) -> Scalar:
        """The error of predicting a constant."""
        return data.spread if self.masked else data.extras["root_mean_square"]

    def typical_factor(self, data: Interactions) -> float:
        return math.sqrt(
            self._mean_target(data) * (1 if self.masked else density(data)) / self.rank
        )

    def extras(self, data: Interactions) -> Params:
        squares = np.mean(self.target(data.value.astype(float)) ** 2) * density(data)
        return super().extras(data) | {"root_mean_square": np.sqrt(squares) or 1.0}

    def units(self, data: Context) -> Params:
        # If the values lie far from 0, a small relative step in a factor is many of their spreads.
        share = jnp.minimum(10 * data.spread / data.center, 1) if self.masked else 1
        return {name: share * unit for name, unit in super().units(data).items()}

    def starts(self, data: Context) -> Params:
        scales = {
            "noise_scale": 0.7 * self._noise_guess(data),  # half of the variance explained
            "prior_scale": data.extras["typical_factor"] * (0.5 if self.masked else 2.0),
        }
        return super().starts(data) | scales

    def adapt(self, data: Interactions) -> Self:
        model = super().adapt(data)
        if model.masked is None:
            model = model.replace(masked=not takes_counts(self, data))
        if model.masked:
            intake.require_values(model, data)
        elif model.penalty != "none" and not (model.prior_scale or model.noise_scale):
            model = model._with_count_scale(data)
        if model.penalty == "l2" and model.prior_center is None:
            model = model.replace(prior_center=model.typical_factor(data) if model.masked else 0.0)
        return model

    def refusal(self, posterior: bool) -> str | None:
        return FLAT_REFUSAL if posterior and self.penalty == "none" else None

    def open_settings(self, survey: Survey) -> dict[Path, Open]:
        data, context = survey.data, survey.context
        noise = float(self._noise_guess(context))

        def prior_scale(settings: Mapping[str, float]) -> float:
            """A ridge toward 0 also shrinks the mean, so it starts weaker than a centred one."""
            weight = float(np.mean([self._prior_weight(context, side).mean() for side in SIDES]))
            size = noise if self.masked else noise / math.sqrt(density(data))
            ridge = (0.7 if self.prior_center else 0.2) * size * survey.noise_norm / weight
            if self.penalty == "l1":  # as strong as the ridge is at a typical factor
                return settings["noise_scale"] ** 2 / (ridge * self.typical_factor(data))
            return settings["noise_scale"] / math.sqrt(ridge)

        settings = {"noise_scale": Open(lambda _: noise, is_noise=bool(self.masked))}
        if self.penalty != "none":
            settings["prior_scale"] = Open(prior_scale, 2.0 if self.penalty == "l1" else 2**0.5, 6)
        return self._left_out(**settings)

    # The closed forms, which tests hold to the density above.

    def row_loss(self, params: Params, data: Context, side: Side) -> RowLoss:
        rows, columns = params[f"{side}_factors"], params[f"{opposite(side)}_factors"]
        target, precision = Partial(type(self).target, self), params["noise_scale"] ** -2
        loss = RowLoss(rows, columns, target, True, not self.masked, precision)
        weight = self._prior_weight(data, side)
        if self.penalty == "l2":
            ridge = weight / params["prior_scale"] ** 2
            return loss.replace(ridge=ridge, slope=-ridge * self.prior_center)
        return loss.replace(slope=weight / params["prior_scale"]) if self.penalty == "l1" else loss

    def exact_log_likelihood(self, data: Interactions) -> float:
        cells = len(data) if data.weight is None else data.weight.sum(dtype=float)
        cells += 0 if self.masked else data.n_users * data.n_items - len(data)
        return -cells * math.log((self.noise_scale or 1.0) * _ROOT_TWO_PI)
