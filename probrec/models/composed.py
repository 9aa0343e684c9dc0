"""A factor model made of a likelihood, a prior and terms: its density and its closed forms."""

import abc
import math
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpyro
from jax.tree_util import Partial
from numpyro.distributions import Distribution

from probrec.core import (
    SIDES,
    Augmented,
    Cells,
    Component,
    Conjugate,
    Context,
    Factors,
    Linked,
    Open,
    Params,
    PartContext,
    Path,
    Side,
    Survey,
    intake,
    opposite,
)
from probrec.data import Interactions
from probrec.models import entry_step
from probrec.models.base import FactorModel
from probrec.models.intercept import Intercept
from probrec.models.likelihoods import Likelihood
from probrec.models.priors import Prior
from probrec.models.ranks import open_rank
from probrec.models.terms.term import Block, Term
from probrec.ops import sampling
from probrec.ops.regression import Residuals, RowConditional, Working


class Assumptions(NamedTuple):
    """What a composed model is made of."""

    likelihood: Likelihood
    factor_prior: Prior
    terms: tuple[Term, ...] = ()

    @property
    def blocks(self) -> list[Block]:
        return [block for term in self.terms for block in term.blocks()]

    def intercept(self, data: Context) -> Intercept | None:
        """The sampled intercept. Biases with a learned mean need none, unless terms do."""
        intercept = self.likelihood.intercept(data)
        spare = self.factor_prior.has_mean and not self.terms
        return None if spare and intercept and intercept.site == "global_mean" else intercept


def _precision_and_target(precision: Any, value: jax.Array) -> tuple[Any, jax.Array]:
    return precision, value


class Composed(FactorModel):
    """value ~ likelihood(mu + b_u + b_i + p_u . q_i + the terms), with rows from a prior.

    A subclass gives `rank` a default, and says what it assumes.
    """

    rank: Any

    _conditional_is_current: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        density = ["cell", "log_prob", "affinity", "addends"]
        cls._conditional_is_current = cls._is_restated(["conditional"], density)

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
        return settings if self.rank else {("rank",): open_rank(survey), **settings}

    def space(self, data: Context) -> PartContext:
        """`data` as the parts see it."""
        center, spread = self.assumptions().likelihood.predictor_scale(data)
        return PartContext(
            **data.fields() | {"center": center, "spread": spread, "rank": self.rank}
        )

    def prior(self, data: Context) -> None:
        parts, data = self.assumptions(), self.space(data)
        parts.likelihood.prior(data)
        if (intercept := parts.likelihood.intercept(data)) and intercept.site == "global_mean":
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

    def cell(self, params: Params, user: Any, item: Any, **columns: Any) -> Distribution:
        predictor = sum(self.addends(params, columns).values(), self.affinity(params, user, item))
        return self.assumptions().likelihood.cell(params, predictor, user, item)

    def addends(self, params: Params, columns: Params) -> Params:
        added: Params = {}
        for block in self.assumptions().blocks:
            if block.site in columns:  # A cell that nobody rated has no time or context.
                value = block.value(params, columns[block.site])
                added[block.label] = added.get(block.label, 0) + value
        return added

    def factors(self, params: Params) -> Factors:
        return self.assumptions().factor_prior.factors(params)

    def inverse_link(self, params: Params, predictor: Any, user: Any, item: Any) -> jax.Array:
        return self.assumptions().likelihood.cell(params, predictor, user, item).mean

    def origin(self, params: Params, data: Context) -> Any:
        intercept = self.assumptions().likelihood.intercept(self.space(data))
        return params[intercept.site] if intercept and intercept.sign < 0 else 0.0

    def units(self, data: Context) -> dict[str, Any]:
        data = self.space(data)
        return super().units(data) | {"global_mean": data.spread}

    def starts(self, data: Context) -> Params:
        return super().starts(self.space(data))

    # The closed forms, which `check_model` holds to the density above.

    def conditional(self, params: Params, data: Context, side: Side) -> RowConditional:
        (likelihood, prior, _), data, other = self.assumptions(), self.space(data), opposite(side)
        rows, columns = prior.rows(params, data, side), prior.rows(params, data, other).values
        offset = jnp.full(len(columns), params["global_mean"]) if "global_mean" in params else None
        if prior.has_biases():
            offset = columns[:, -1] + (0 if offset is None else offset)
            columns = columns.at[:, -1].set(1)
        noise = likelihood.noise(params)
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
        self, params: Params, data: Context, side: Side, residuals: Residuals, key: Any
    ) -> Params:
        parts, data, keys = self.assumptions(), self.space(data), sampling.split(key, 3)
        new = {} if key is None else parts.likelihood.update(params, data, side, residuals, keys[0])
        new |= parts.factor_prior.update(params, data, side, keys[1])
        if not (intercept := parts.intercept(data)) or intercept.site != "global_mean":
            return new

        def precision(params: Params) -> Any:
            noise = parts.likelihood.noise(params)
            return noise.shared * (1.0 if noise.user is None else getattr(noise, side))

        now = params | new
        deviates = jnp.zeros(2) if key is None else sampling.normal(keys[2], (2,))
        if key is not None or side == "item":  # Otherwise the residuals may not be measured.
            change = precision(now) / precision(params)
            pull, mass = ((change * sums).sum() for sums in (residuals.errors, residuals.mass))
            now |= intercept.raised(now, intercept.rise(now, pull, mass, deviates[0]))
        if parts.factor_prior.has_biases():
            # Trade bias for mean. Predictions stay put, so the step above would take ages to.
            rows, rated = parts.factor_prior.rows(now, data, side), data.counts(side) > 0
            pull, mass = ((rated * each).sum() for each in rows.bias_evidence())
            rise = intercept.rise(now, -pull, mass, deviates[1])
            now |= intercept.raised(now, rise)
            new |= self.unstack(rows.values.at[:, -1].add(-rise * rated), side)
        return new | {intercept.site: now[intercept.site]}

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
        key: Any,
        free: Params | None = None,
        overrelaxation: Any = 0.0,
    ) -> tuple[Params, Working, jax.Array]:
        parts, data = self.assumptions(), self.space(data)
        return entry_step.update(parts, params, data, cells, key, free, overrelaxation)
