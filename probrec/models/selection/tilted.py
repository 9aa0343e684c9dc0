"""`Tilted`: a model of the ratings that people chose to give, and a tilt toward all the rest."""

import functools
from collections.abc import Iterable
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

from probrec.core import (
    SIDES,
    Array,
    Augmented,
    Cells,
    Conjugate,
    Context,
    Factored,
    LevelDistribution,
    Open,
    Params,
    Path,
    Side,
    Survey,
    dot,
    visits_entries,
)
from probrec.data import Interactions
from probrec.data.inclusion import chosen
from probrec.models import scales
from probrec.models.base import FactorModel, Model
from probrec.models.selection import profiles
from probrec.models.selection.distributions import Levels, Reweighted, has_location, quantile
from probrec.models.wrapper import Wrapper
from probrec.ops import sampling
from probrec.ops.regression import Residuals, Working
from probrec.ops.settings import Positive
from probrec.serving.fitted import Fitted
from probrec.serving.query import Query
from probrec.serving.scorers.explanations import explanation, part
from probrec.serving.scorers.generative_scorer import GenerativeScorer

WIDTHS = np.array([*[0.15] * len(profiles.FEATURES), 0.3, 0.5])
"""The half-normal priors' scales for the standard deviations of each coefficient, of `log_power`
and of `level_tilts`. Each is small beside the 2 of `tilt`, so a small anchor moves only that."""

ROW_WIDTH = 0.25
"""Likewise for the standard deviation of the users' own tilts, and of the items'."""

ROWS = tuple(f"{side}_{what}" for side in SIDES for what in ("choice", "profile"))
"""The sites that are the same in every draw."""


class Normal(NamedTuple):
    """A site's normal prior."""

    mean: float
    sd: float | Array


class Tilted(Wrapper):
    """Tukey's factorization: the rating of an item shown at random, from that of a chosen item.

        P(r | shown) is proportional to P(r | rated)^power exp(tilt_ui r / unit + level_tilts[r])
        tilt_ui = tilt + tilt_coefficients . x_ui + user_tilt[u] + item_tilt[i]

    P(r | rated) is the model `ratings`. x_ui holds a low-rank score of how likely the user was to
    choose the item, and the user's and the item's number of ratings and their mean. Over levels, a
    small learned share of P(r | rated) is that of anyone's rating, so that no tilt has to work on a
    far tail. Where a rating has a location and a scale, the tilt moves the one and the power sets
    the other. Any other distribution is integrated numerically, which is slower.

    Only `tilt` has a wide prior. The others have widths that are learned, so a small anchor sets
    one number and a large one sets them all. `fit_anchored` fits this model. Its draws also hold
    `population_mean`, and the probit `slope` of selection that goes with it.

    Args:
        ratings: the model of self-selected ratings.
        unit: the typical noise of a rating under that model, which the tilts are measured in.
    """

    ratings: FactorModel
    unit: Positive = 1.0

    keeps = (Conjugate, Factored)
    generated_quantities = ("population_mean", "slope", "level_slopes")
    score = Model.score

    def given_rated(self) -> "Tilted":
        return _Untilted(**self.fields())

    def scorer(self, fit: Fitted) -> GenerativeScorer:
        return _TiltedScorer(fit)

    def normals(self, widths: Array, levels: int) -> dict[str, Normal]:
        """The priors of the sites that tilt all cells, given `tilt_widths`."""
        priors = {
            "tilt": Normal(0.0, 2.0),
            "tilt_coefficients": Normal(0.0, widths[:-2]),
            "log_power": Normal(0.0, widths[-2]),
        }
        if levels:
            priors["level_tilts"] = Normal(0.0, widths[-1] * np.ones(levels))
            priors["logit_anyone"] = Normal(-4.6, 1.5)  # a share of about 1%
        return priors

    def prior(self, data: Context) -> None:
        self.ratings.prior(data)
        levels = len(data.extras["shares_rated"])
        widths = numpyro.sample("tilt_widths", dist.HalfNormal(WIDTHS))
        for name, normal in self.normals(widths, levels).items():
            numpyro.sample(name, dist.Normal(*normal))
        for side in SIDES:
            scale = numpyro.sample(f"tilt_scale_of_{side}s", dist.HalfNormal(ROW_WIDTH))
            scales.normal_rows(f"{side}_tilt", scale, len(data.counts(side)))
        for name in (*ROWS, "shares_rated"):
            numpyro.deterministic(name, data.extras[name])

    def cell(self, params: Params, user: Array, item: Array, **columns: Array) -> dist.Distribution:
        rated = self.ratings.cell(params, user, item, **columns)
        return self.tilted(params, rated, self.tilt_of(params, user, item))

    def tilt_of(self, params: Params, user: Array, item: Array) -> jax.Array:
        """tilt_ui, at positions that broadcast against each other."""
        choice, of_user, of_item = jnp.split(params["tilt_coefficients"], [1, 3])
        score = dot(params["user_choice"][user], params["item_choice"][item])
        rows = dot(params["user_profile"][user], of_user) + params["user_tilt"][user]
        columns = dot(params["item_profile"][item], of_item) + params["item_tilt"][item]
        return choice[0] * jnp.arcsinh(score) + (params["tilt"] + rows) + columns

    def tilted(
        self, params: Params, rated: dist.Distribution, tilt: jax.Array
    ) -> dist.Distribution:
        """The distribution of a shown item's rating, from that of a chosen one and tilt_ui."""
        power = jnp.exp(params["log_power"])
        if has_location(rated):
            variance = rated.scale**2 / power
            moved = {"loc": rated.loc + tilt * variance / self.unit, "scale": jnp.sqrt(variance)}
            return type(rated)(**{n: getattr(rated, n) for n in rated.arg_constraints} | moved)
        if not isinstance(rated, LevelDistribution):
            return Reweighted(
                rated, lambda r: (power - 1) * rated.log_prob(r) + tilt * r / self.unit
            )
        anyone = jnp.exp(params["logit_anyone"]) * params["shares_rated"]
        places, chances = (rated.levels - rated.levels[0]) / self.unit, rated.chances
        logs = [
            power * jnp.log(jnp.maximum(chances[k], 0) + anyone[k])
            + (params["level_tilts"][k] + tilt * place)
            for k, place in enumerate(places)
        ]
        peak = functools.reduce(jnp.maximum, logs)
        return Levels(rated.levels, [jnp.exp(log - peak) + 1e-18 for log in logs])

    def log_prob(self, params: Params, cells: Cells) -> jax.Array:
        return Model.log_prob(self, params, cells) + self.log_tilt(params, cells)

    def log_tilt(self, params: Params, cells: Cells) -> jax.Array:
        rated, shown = self.ratings.log_prob(params, cells), Model.log_prob(self, params, cells)
        is_shown = False if cells.shown is None else cells.shown
        return jnp.where(is_shown | jnp.isneginf(shown), 0, rated - shown)

    def as_rated(self, params: Params, cells: Cells, key: jax.Array | None) -> jax.Array:
        """The values at the same quantile of P(r | rated) as the cells' are of P(r | shown).

        `ratings` can learn from those. Within a level the quantile is random, given a `key`.
        """
        rated, shown = (cells.apply(model.cell, params) for model in (self.ratings, self))
        if isinstance(rated, LevelDistribution):
            share = 0.5 if key is None else jax.random.uniform(key, cells.value.shape)
            below = jnp.where(cells.value[:, None] > shown.levels, shown.probs, 0).sum(-1)
            return quantile(rated, below + share * jnp.exp(shown.log_prob(cells.value)))
        link = dist.biject_to(rated.support)  # A log-normal's location is that of the logarithm.
        if not has_location(rated):  # The shift of the mean stands in.
            return link(link.inv(cells.value) + link.inv(rated.mean) - link.inv(shown.mean))
        return link(rated.loc + (link.inv(cells.value) - shown.loc) * rated.scale / shown.scale)

    def open_settings(self, survey: Survey) -> dict[Path, Open]:
        raise ValueError("Only an anchor can set a tilt. Use fit_anchored(train, anchor).")

    def extend_extras(self, extras: Params, data: Interactions) -> Params:
        return profiles.extend(extras | self.ratings.extend_extras(extras, data), chosen(data))

    def user_extras(self, extras: Params, data: Interactions) -> Params:
        return self.ratings.user_extras(extras, data) | profiles.of_users(extras, chosen(data))

    def identified(self, names: Iterable[str]) -> list[str]:
        return [name for name in super().identified(names) if name != "tilt_widths"]

    def has(self, capability: type) -> bool:
        return super().has(Conjugate if capability is Augmented else capability)

    def update_rest(
        self, params: Params, data: Context, side: Side, residuals: Residuals, key: jax.Array | None
    ) -> Params:
        rows = {name: data.extras[name] for name in ROWS if name.startswith(side)}
        return cast(Conjugate, self.ratings).update_rest(params, data, side, residuals, key) | rows

    def draws_latents(self) -> bool:
        return True

    def visits_entries(self) -> bool:
        return True

    def update_entries(
        self,
        params: Params,
        data: Context,
        cells: Cells,
        key: jax.Array | None,
        free: Params | None = None,
        overrelaxation: float | jax.Array = 0.0,
    ) -> tuple[Params, Working, jax.Array]:
        keys = sampling.split(key, 2)
        if cells.shown is not None:
            as_rated = self.as_rated(params, cells, keys[0])
            cells = cells._replace(value=jnp.where(cells.shown, as_rated, cells.value))
        if visits_entries(self.ratings):
            ratings = cast(Augmented, self.ratings)
            return ratings.update_entries(params, data, cells, keys[1], free, overrelaxation)
        fit = cells.weight * self.ratings.log_prob(params, cells)
        return params, Working(cells.value, cells.weight), fit.sum()


class _Untilted(Tilted):
    """`Tilted`'s parameters, read as P(r | rated)."""

    cell = Wrapper.cell


class _TiltedScorer(GenerativeScorer):
    """The factors explain a rating given by choice, so the tilt is one more part of the score."""

    def explain(self, query: Query, item: int) -> pd.DataFrame:
        cell = query.cells(np.zeros(1, int), np.array([item], np.int32))
        tilt = query.draws.scores(cell) - query.draws.given_rated().scores(cell)
        return explanation(super().explain(query, item), part("selection", tilt))
