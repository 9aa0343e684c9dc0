"""A factor model made of a likelihood, a prior and terms: its density and its closed forms."""

import abc
import math
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpyro
from jax.tree_util import Partial
from numpyro.distributions import Distribution

from probrec.core import (
    SIDES,
    Array,
    Cells,
    Component,
    Context,
    Factors,
    Params,
    PartContext,
    Scalar,
    Side,
    intake,
    opposite,
)
from probrec.core.capabilities import Augmented, Conjugate, Linked
from probrec.core.hyperparameters import Open, Path, Survey
from probrec.core.lookups import OWN_PICK
from probrec.data import Interactions
from probrec.models import entry_step
from probrec.models.assumptions import Assumptions
from probrec.models.base import FactorModel
from probrec.models.priors import Hierarchical
from probrec.models.ranks import open_rank
from probrec.ops import metropolis, sampling
from probrec.ops.regression import Residuals, RowConditional, Working
from probrec.ops.sampling import Key


def _precision_and_target(precision: Scalar, value: jax.Array) -> tuple[Scalar, jax.Array]:
    return precision, value


class Composed(FactorModel):
    """value ~ likelihood(mu + b_u + b_i + p_u . q_i + the terms), with rows from a prior.

    A subclass gives `rank` a default, and says what it assumes.
    """

    rank: Any

    _conditional_is_current: ClassVar[bool] = True
    """False in a subclass that changes the density, and leaves `conditional` as it was."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls._overrides("conditional", "cell", "log_prob", "affinity", "addends"):
            cls._conditional_is_current = cls._overrides("conditional")

    def has(self, capability: type) -> bool:
        if capability in (Conjugate, Augmented):
            return self._conditional_is_current and self.assumptions().likelihood.is_conjugate
        if capability is Linked:
            return not self.assumptions().likelihood.normal
        return super().has(capability)

    @property
    def score_is_affinity(self) -> bool:  # type: ignore[override]
        likelihood, _, terms = self.assumptions()
        return likelihood.mean_is_predictor and not terms

    @property
    def has_ridge_loss(self) -> bool:  # type: ignore[override]
        likelihood, prior, terms = self.assumptions()
        return likelihood.is_homoscedastic_normal and prior.is_centred_normal and not terms

    @abc.abstractmethod
    def assumptions(self) -> Assumptions:
        """The likelihood, the prior and the terms."""

    def parts(self) -> tuple[Component, ...]:
        likelihood, prior, terms = self.assumptions()
        return likelihood, prior, *terms

    def adapt(self, data: Interactions) -> Self:
        intake.require_values(self, data)
        return self

    def open_settings(self, survey: Survey) -> dict[Path, Open]:
        settings = super().open_settings(survey)
        if self.rank == 0:
            return {path: s for path, s in settings.items() if path[-1] != "prior_scale"}
        if self.rank:
            return settings
        is_learned = isinstance(self.assumptions().factor_prior, Hierarchical)
        return {("rank",): open_rank(survey, learns_covariance=is_learned), **settings}

    def part_context(self, data: Context) -> PartContext:
        """`data` as the parts see it: in the units of the linear predictor, and with the rank."""
        center, spread = self.assumptions().likelihood.predictor_scale(data)
        changed: Params = {"center": center, "spread": spread, "rank": self.rank}
        return PartContext(**data.fields() | changed)

    def prior(self, data: Context) -> None:
        parts, data = self.assumptions(), self.part_context(data)
        parts.likelihood.prior(data)
        if (intercept := parts.likelihood.intercept(data)) and intercept.is_added:
            if parts.intercept(data):
                numpyro.sample(intercept.site, intercept.prior)
            else:
                numpyro.deterministic(intercept.site, intercept.center)
        shared = parts.factor_prior.shared(data)
        for side in SIDES:  # This order seeds the rows of unknown ids, in saved fits too.
            parts.factor_prior.prior_of(data, side, shared)
            parts.likelihood.prior_of(data, side)
        for block in parts.blocks:
            block.prior(data)

    def cell(self, params: Params, user: Array, item: Array, **columns: Array) -> Distribution:
        predictor = sum(self.addends(params, columns).values(), self.affinity(params, user, item))
        return self.assumptions().likelihood.cell(params, predictor, user, item)

    def addends(self, params: Params, columns: Params) -> Params:
        added: Params = {}
        for block in self.assumptions().blocks:
            if block.site in columns:  # A cell that nobody rated has no time or context.
                added[block.label] = added.get(block.label, 0) + block.addend(params, columns)
        return added | ({OWN_PICK: columns[OWN_PICK]} if OWN_PICK in columns else {})

    def extras_of_draws(self, draws: Params, context: Context, data: Interactions) -> Params:
        if (type(self).cell, type(self).score) != (Composed.cell, Composed.score):
            return {}  # An override need not take the column.
        likelihood, prior, _ = self.assumptions()
        noise = likelihood.noise({name: a[-1] for name, a in draws.items()})
        return prior.own_picks(draws, context.extras, data, float(noise.shared))

    def factors(self, params: Params) -> Factors:
        return self.assumptions().factor_prior.factors(params)

    def inverse_link(
        self, params: Params, predictor: jax.Array, user: Array, item: Array
    ) -> jax.Array:
        return self.assumptions().likelihood.cell(params, predictor, user, item).mean

    def origin(self, params: Params, data: Context) -> Scalar:
        intercept = self.assumptions().likelihood.intercept(self.part_context(data))
        return params[intercept.site] if intercept and not intercept.is_added else 0.0

    def units(self, data: Context) -> Params:
        data = self.part_context(data)
        return super().units(data) | {"global_mean": data.spread}

    def starts(self, data: Context) -> Params:
        return super().starts(self.part_context(data))

    def identified(self, names: Iterable[str]) -> list[str]:
        likelihood, prior, _ = self.assumptions()
        confounded = likelihood.location_sites if prior.has_mean else ()
        return [name for name in super().identified(names) if name not in confounded]

    # The closed forms, which `check_model` holds to the density above.

    def conditional(self, params: Params, data: Context, side: Side) -> RowConditional:
        """A regression of the values on the other side's factors and a constant, for the bias."""
        likelihood, prior, _ = self.assumptions()
        data, other = self.part_context(data), opposite(side)
        rows, columns = prior.rows(params, data, side), prior.rows(params, data, other).values
        offset = jnp.full(len(columns), params["global_mean"]) if "global_mean" in params else None
        if prior.has_biases():
            offset = columns[:, -1] + (0 if offset is None else offset)
            columns = columns.at[:, -1].set(1)
        noise = likelihood.noise(params)
        # Twice the log of the normal densities' constant factors, summed over the entries.
        logs = data.weights(side).sum() * jnp.log(noise.shared / (2 * math.pi))
        if noise.user is not None:
            logs += sum(data.weights(s) @ jnp.log(getattr(noise, s)) for s in SIDES)
        return RowConditional(
            rows.values,
            columns,
            Partial(_precision_and_target, noise.shared),
            prior_precision=rows.precision,
            prior_weight=rows.weight,
            prior_mean=rows.mean,
            offset=offset,
            row_precision=getattr(noise, side),
            column_precision=getattr(noise, other),
            constant=logs / 2,
        )

    def unstack(self, rows: jax.Array, side: Side) -> Params:
        return self.assumptions().factor_prior.unstack(rows, side)

    def update_rest(
        self, params: Params, data: Context, side: Side, residuals: Residuals, key: Key | None
    ) -> Params:
        parts, data, keys = self.assumptions(), self.part_context(data), sampling.split(key, 3)
        likelihood, prior, _ = parts
        new = {} if key is None else likelihood.update(params, data, side, residuals, keys[0])
        new |= prior.update(params, data, side, keys[1])
        now = params | new
        shape = (2 + metropolis.SLICE_DEVIATES,)
        deviates = jnp.zeros(shape) if key is None else sampling.normal(keys[2], shape)

        def noise_precision(params: Params) -> Scalar:
            noise = likelihood.noise(params)
            return noise.shared * (1.0 if noise.user is None else getattr(noise, side))

        if (intercept := parts.intercept(data)) and intercept.is_added:
            if key is not None or side == "item":  # ALS may skip the users' residuals.
                change = noise_precision(now) / noise_precision(params)  # since they were measured
                gradient = (change * residuals.errors).sum()
                precision = (change * residuals.mass).sum()
                shift = intercept.shift(now, gradient, precision, deviates[0])
                new |= intercept.shifted(now, shift)
            if prior.has_biases():
                new |= intercept.traded(params | new, data, prior, side, deviates[1])
        # It is the other side's noise that trades, since a fold-in keeps only this side's sites.
        if key is not None and (trade := likelihood.noise_rescaling(now, data, opposite(side))):
            width = metropolis.WIDTH / 2 / math.sqrt(len(data.counts(opposite(side))))
            step = metropolis.slice_step(trade.log_gain, jnp.zeros(()), width, deviates[2:])
            new |= trade.applied(now, step)
        return new

    def draws_latents(self) -> bool:
        return self.assumptions().likelihood.latent

    def visits_entries(self) -> bool:
        likelihood, _, terms = self.assumptions()
        return bool(terms) or not likelihood.normal

    def update_entries(
        self,
        params: Params,
        data: Context,
        cells: Cells,
        key: Key | None,
        free: Params | None = None,
        overrelaxation: Scalar = 0.0,
    ) -> tuple[Params, Working, jax.Array]:
        parts, data = self.assumptions(), self.part_context(data)
        return entry_step.update(parts, params, data, cells, key, free, overrelaxation)
