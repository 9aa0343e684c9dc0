"""The posterior predictive distribution of some cells: means, intervals, densities and draws."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from scipy.special import logsumexp

from probrec.core import (
    SIDES,
    AllCells,
    Cells,
    Generative,
    LevelDistribution,
    Params,
    Selective,
    Side,
    TwoStage,
)
from probrec.core.lookups import unseen_groups
from probrec.data.inclusion import is_selected_like
from probrec.ops import memory
from probrec.ops.backend import compiled
from probrec.ops.settings import Share, Whole, checked
from probrec.serving import densities
from probrec.serving.cell_request import CellRequest
from probrec.serving.draws import Draws, mean_of_draws
from probrec.serving.fitted import Fitted, cached, in_its_precision
from probrec.serving.quick_frames import frame_of, taken

_SIMULATIONS = 2000
"""For an interval that has no formula. Each end of a 90% one is then off by about 0.5%."""

_NEWTON_STEPS = 8
"""From a normal approximation's quantile, these reach single precision."""


class Form(NamedTuple):
    """What kind of distribution a model's cells have. `levels` is None if they have none."""

    is_normal: bool
    is_discrete: bool
    levels: np.ndarray | jax.Array | None


def form_of(draws: Draws) -> Form:
    """The `Form` of a generative model's cells."""
    return _form(draws.trained if draws.model is draws.trained.model else draws)


@cached
def _form(draws: Draws) -> Form:
    trained = draws.trained
    sites, first = trained.gathered(Cells.of(trained.data, trained.lookups, slice(1)))
    params = {name: a[0] for name, a in sites.items()}
    return jax.device_get(compiled(_form_at, level=0)(draws.model, params, first))


def _form_at(model: Generative, params: Params, cells: Cells) -> Form:
    cell = cells.apply(model.cell, params)
    levels = cell.levels if isinstance(cell, LevelDistribution) else None
    return Form(isinstance(cell, dist.Normal), cell.support.is_discrete, levels)


def clipped(fit: Fitted, values: np.ndarray) -> np.ndarray:
    """Predictions within the rating scale, if the model predicts ratings."""
    return values.clip(fit.context.low, fit.context.high) if fit.model.predicts_ratings else values


@in_its_precision
def predict(request: CellRequest, interval: float | None, of: str = "rating") -> pd.DataFrame:
    """See `Fit.predict`."""
    fit, asked, every = request.scorer.fit, request.asked, np.arange(len(request.row))
    interval = checked("interval", interval, Share | None)
    checked("of", of, Literal["rating", "mean"])
    columns = {"user": taken(asked.user, every), "item": taken(asked.item, every)}
    columns["mean"] = clipped(fit, request.scores())
    columns["known"] = request.query.known[request.row] & fit.known(request.item, "item")
    if interval is not None:
        fit.require_posterior("An interval")
        tails = np.array([1 - interval, 1 + interval]) / 2
        if of == "mean" or fit.model.has(TwoStage):  # A probability has no noise to add.
            sd, lower, upper = _spread_of_mean(request, tails).T
        else:
            fit.require_generative('An interval for the rating (of="mean" gives one for the score)')
            sd, lower, upper = _spread_of_rating(request.query.draws, request.cells, tails).T
        columns |= {"sd": sd, "lower": clipped(fit, lower), "upper": clipped(fit, upper)}
    return frame_of(columns)


def _spread_of_mean(request: CellRequest, tails: np.ndarray) -> np.ndarray:
    """(cells, 3) the standard deviation and two quantiles."""

    def summary(means: np.ndarray) -> np.ndarray:
        return np.column_stack([means.std(0, dtype=float), *np.quantile(means, tails, axis=0)])

    return request.scorer.over_draws(request.query, request.row, request.item, summary)


def _spread_of_rating(draws: Draws, cells: Cells, tails: np.ndarray) -> np.ndarray:
    """Like `_spread_of_mean`, with noise: exact for normal and ordinal cells, else simulated."""

    def total_sd(moments: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        return np.sqrt(moments[0].var(0, dtype=float) + mean_of_draws(moments[1]))

    def normal_summary(moments: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        quantiles = compiled(_mixture_quantiles)(*moments, tails)
        return np.column_stack([total_sd(moments), *np.asarray(quantiles)])

    def quantiles(values: np.ndarray) -> np.ndarray:
        return np.quantile(values, tails, axis=0, method="inverted_cdf").T

    if form_of(draws).is_normal:
        return draws.map(moments_of, normal_summary, cells)
    if form_of(draws).levels is not None:
        table, levels = _level_table(draws, cells), _levels(draws)
        steps = levels - levels[0]  # Levels far from 0 would magnify the table's rounding.
        deviations = steps - np.einsum("cl,l->c", table, steps)[:, None]
        bounds = levels[(table.cumsum(1)[:, :-1, None] < tails).sum(1)]
        return np.column_stack([np.sqrt((table * deviations**2).sum(1).clip(min=0)), bounds])
    repeats = math.ceil(_SIMULATIONS / draws.n_draws)
    bounds = draws.map(_Observation(), quantiles, cells, seed=draws.seed, repeats=repeats)
    return np.column_stack([draws.map(moments_of, total_sd, cells), bounds])


def moments_of(
    model: Generative, params: Params, key: None, cells: Cells
) -> tuple[jax.Array, jax.Array]:
    """The `PerDraw` of the prediction and the value's variance."""
    cell = cells.apply(model.cell, params)
    return cells.apply(model.score, params), jnp.broadcast_to(cell.variance, cells.user.shape)


def _mixture_quantiles(means: jax.Array, variances: jax.Array, tails: jax.Array) -> jax.Array:
    """(tails, cells) the quantiles of each cell's equal mixture of (draws, cells) normals.

    A mixture's quantile lies between the least and the greatest of its components'. Newton's steps
    are taken within that bracket, which is halved if a step would leave it. This is compiled with
    the draws, since SciPy's root finders would pass over them on the host at every step.
    """
    sds, norm = jnp.sqrt(variances), jax.scipy.stats.norm

    def quantile(tail: jax.Array) -> jax.Array:
        def improve(_: int, state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
            point, low, high = state
            z = (point - means) / sds
            excess = jax.lax.erf(z / 2**0.5).mean(0) / 2 + 0.5 - tail
            low, high = jnp.where(excess < 0, point, low), jnp.where(excess > 0, point, high)
            point -= excess / (norm.pdf(z) / sds).mean(0)
            return jnp.where((low <= point) & (point <= high), point, (low + high) / 2), low, high

        own = means + sds * norm.ppf(tail)
        guess = means.mean(0) + jnp.sqrt(means.var(0) + variances.mean(0)) * norm.ppf(tail)
        start = (jnp.clip(guess, own.min(0), own.max(0)), own.min(0), own.max(0))
        return jax.lax.fori_loop(0, _NEWTON_STEPS, improve, start)[0]

    return jax.lax.map(quantile, tails)


@in_its_precision
def probabilities(request: CellRequest) -> pd.DataFrame:
    """See `Fit.probabilities`."""
    fit, draws, asked = request.scorer.fit, request.query.draws, request.asked
    fit.require_generative("A level's probability")
    if form_of(draws).levels is None:
        raise ValueError(f"{type(fit.model).__name__} has no levels. Use MF() or OrdinalMF.")
    index = pd.MultiIndex.from_arrays([asked.user, asked.item], names=SIDES)
    table = _level_table(draws, request.cells)
    return pd.DataFrame(table, index, pd.Index(_levels(draws), name="level"))


def _level_probabilities(
    model: Generative, params: Params, key: None, cells: Cells
) -> list[jax.Array]:
    return cells.apply(model.cell, params).chances


def _level_table(draws: Draws, cells: Cells) -> np.ndarray:
    """(cells, levels) the posterior predictive probabilities."""

    def means(by_level: Sequence[np.ndarray]) -> np.ndarray:
        return np.transpose([mean_of_draws(each) for each in by_level])

    return draws.map(_level_probabilities, means, cells)


def _levels(draws: Draws) -> np.ndarray:
    """The levels, as the shortest decimals that round to the stored floats."""
    return np.asarray(form_of(draws).levels).astype(str).astype(float)


def log_density(
    request: CellRequest, rated: bool | None = None, rivals: Sequence[Fitted] = ()
) -> np.ndarray:
    """See `Fit.log_density`. It is on the same levels as that of each of `rivals`."""
    fit = request.scorer.fit
    fit.require_generative("The predictive density")
    total = log_likelihoods(request, lambda a: logsumexp(a, axis=0), rated, rivals)
    return total.astype(float) - np.log(fit.n_draws)


@in_its_precision
def log_likelihoods(
    request: CellRequest,
    reduce: Callable[[np.ndarray], np.ndarray],
    rated: bool | None = None,
    rivals: Sequence[Fitted] = (),
) -> np.ndarray:
    """`reduce` of the (draws, entries) log probabilities of the values; see `densities`."""
    fits, draws, entries = (request.scorer.fit, *rivals), request.query.draws, request.entries
    if entries is None:
        raise ValueError("A density needs values. Give Interactions, or a frame that has them.")
    forms = [form_of(draws), *(form_of(rival.scorer.draws) for rival in rivals)]
    if forms[0].is_discrete and (entries.value % 1).any():
        raise ValueError(
            f"{type(draws.model).__name__} gives probabilities to whole numbers only, and some of "
            "these values are not. Round them, or use a model of ratings."
        )
    levels = [form.levels for form in forms if form.levels is not None]
    ends = densities.bins(entries, [fit.data for fit in fits], levels)
    own = forms[0].levels
    if own is not None and np.isin(entries.value.astype(own.dtype), own).all():
        ends = None  # Each value has the probability of its level.
    cells = _with_shown(request)._replace(value=entries.value)
    arrays = [] if ends is None else list(ends)
    return draws.map(_Observation.of(request, rated), reduce, cells, *arrays)


@in_its_precision
def simulate(request: CellRequest, seed: int, rated: bool | None = None) -> np.ndarray:
    """(draws, cells) a simulated value of each cell under each draw."""
    draws, cells, seed = request.query.draws, _with_shown(request), checked("seed", seed, Whole)
    size = 8 * draws.n_draws * len(cells.user)
    memory.require(size, "This simulation", "Simulate fewer cells.", on_device=False)
    request.scorer.fit.require_generative("Simulation")
    if draws.is_posterior:
        asked = request.row, request.item, request.query.context
        apart = unseen_groups(draws.groups, cells.columns, *asked)
        cells = cells._replace(columns=cells.columns | apart)
        ids: dict[Side, np.ndarray] = {"user": request.row, "item": np.asarray(request.asked.item)}
        draws, cells = draws.with_own_rows(cells, ids, seed)
    return draws.map(_Observation.of(request, rated), np.transpose, cells, seed=seed).T


@dataclasses.dataclass(frozen=True)
class _Observation:
    """The `PerDraw` of given values' log probabilities or, given none, of simulated values.

    Attributes:
        tilted, floor: how the cells came to be observed, as in `densities.Observed`.
    """

    tilted: bool = False
    floor: float | None = None

    @classmethod
    def of(cls, request: CellRequest, rated: bool | None) -> Self:
        """For a request's cells. `rated` is as in `Fit.log_density`."""
        fit, entries = request.scorer.fit, request.entries
        model, training = fit.model, fit.data
        checked("rated", rated, bool | None)
        if model.has(Selective):
            if rated is None:
                rated = entries is not None and is_selected_like(training, entries)
            return cls(tilted=rated)
        if not model.predicts_ratings and model.has(AllCells):  # An unobserved cell is a zero.
            least = min(d.value.min(initial=np.inf) for d in (training, entries) if d is not None)
            if least > 0 and (entries is not None if rated is None else rated):
                return cls(floor=min(float(least), 1.0) / 2)
        return cls()

    def __call__(
        self, model: Any, params: Params, key: jax.Array, cells: Cells, *ends: jax.Array
    ) -> jax.Array:
        def tilt(value: jax.Array) -> jax.Array:
            return model.log_tilt(params, cells._replace(value=value))

        cell = cells.apply(model.cell, params)
        observed = densities.Observed(cell, tilt if self.tilted else None, self.floor)
        if cells.value is None:
            return observed.sample(key, cells.user.shape)
        return observed.log_prob(cells.value, *ends)


def _with_shown(request: CellRequest) -> Cells:
    shown = None if request.entries is None else request.entries.shown
    shown = np.zeros(len(request.row), bool) if shown is None else shown
    return request.cells._replace(shown=shown)
