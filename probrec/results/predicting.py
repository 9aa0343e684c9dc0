"""Predictions for given cells. Draws are averaged in batches of cells, never all at once."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from scipy.special import logsumexp

from probrec.core import SIDES, AllCells, Cells, LevelDistribution, Params, Selective
from probrec.data import Interactions
from probrec.data.inclusion import is_selected_like
from probrec.ops import executors
from probrec.ops.backend import compiled
from probrec.ops.buckets import power_of_four, power_of_two
from probrec.ops.sampling import random_key
from probrec.ops.settings import Share, checked
from probrec.results import densities, draws
from probrec.results.fitted import Fitted, cached, in_its_precision
from probrec.results.quick_frames import frame_of, taken

_BATCH_VALUES = 2**21
_SIMULATIONS = 2000

_FEW_CELLS = 256
"""Up to so many, copying their rows costs less than keeping all the draws on the device."""

PerDraw = Callable[..., Any]
"""`per_draw(model, params, key, cells, *columns)`, a pytree of arrays (cells, ...)."""


def _each_draw(per_draw: PerDraw, model: Any, draws: Params, key: Any, *columns: Any) -> Any:
    def one(arguments: tuple[Params, Any]) -> Any:
        subkey = None if key is None else jax.random.fold_in(key, arguments[1])
        return per_draw(model, arguments[0], subkey, *columns)

    return jax.lax.map(one, (draws, jnp.arange(len(next(iter(draws.values()))))))


@in_its_precision
def over_draws(
    fit: Fitted,
    per_draw: PerDraw,
    reduce: Callable[[Any], Any],
    cells: Cells,
    *columns: np.ndarray,
    seed: int | None = None,
    repeats: int = 1,
    full: bool = False,
) -> np.ndarray:
    """`reduce` of the (draws, cells, ...) values of `per_draw`, batch by batch, joined by cell.

    With `repeats`, each draw is used that many times, which only makes sense with a `seed`.
    With `full`, every batch has the largest size, so that any number of cells compiles once.
    """
    count = len(cells.user)
    most = min(max(_BATCH_VALUES // (fit.n_draws * repeats), 64), 2**16)
    least = 64 if seed is None else 256  # A saved fit's simulations depend on their batches.
    planned = most if full else count
    size = min(power_of_four(max(planned, least)), power_of_two(most + 1) // 2)
    kernel = compiled(_each_draw, "per_draw")
    resident = draws.resident(fit) if planned > _FEW_CELLS else None

    def batch(begin: int) -> np.ndarray:
        own, *others = jax.tree.map(
            lambda c: np.resize(c[begin : begin + size], size), (cells, *columns)
        )
        params, own = draws.gathered(fit, own) if resident is None else (resident, own)
        some = jax.tree.map(lambda c: np.tile(c, repeats), (own, *others))
        key = None if seed is None else random_key(seed, begin)
        values = jax.tree.map(
            lambda a: np.asarray(a).reshape(-1, size, *a.shape[2:]),
            kernel(per_draw, fit.model, params, key, *some),
        )
        return np.array(reduce(values)[: count - begin])

    # With no cells, one empty batch gives the result its shape.
    return np.concatenate(executors.in_threads(batch, range(0, max(count, 1), size)))


def score_of(model: Any, params: Params, key: Any, cells: Cells) -> Any:
    """The `PerDraw` of the unclipped prediction."""
    return cells.apply(model.score, params)


def moments_of(model: Any, params: Params, key: Any, cells: Cells) -> Any:
    """The `PerDraw` of the prediction and the value's variance."""
    cell = cells.apply(model.cell, params)
    return cells.apply(model.score, params), jnp.broadcast_to(cell.variance, cells.user.shape)


def _simulation(model: Any, params: Params, key: Any, cells: Cells) -> Any:
    return cells.apply(model.cell, params).expand(cells.user.shape).sample(key)


def _probabilities(model: Any, params: Params, key: Any, cells: Cells) -> Any:
    return cells.apply(model.cell, params).chances


def _level_table(fit: Fitted, cells: Cells) -> np.ndarray:
    """(cells, levels) the posterior predictive probabilities."""
    return over_draws(fit, _probabilities, lambda each: np.transpose([*map(_average, each)]), cells)


def _average(values: np.ndarray) -> np.ndarray:
    return values.mean(0, dtype=float)


def scores(fit: Fitted, cells: Cells) -> np.ndarray:
    """(cells,) the unclipped predictions at some positions."""
    if fit.scorer is not None:
        users, row = np.unique(cells.user, return_inverse=True)
        return fit.scorer.cells(fit.histories(users), row, cells.item)
    return over_draws(fit, score_of, _average, cells)


def aimed(fit: Fitted, rated: bool) -> Fitted:
    """The fit, predicting for items that their users chose if `rated`."""
    if not checked("rated", rated, bool):
        return fit
    if not fit.model.predicts_ratings:
        raise ValueError(f"{type(fit.model).__name__} predicts no ratings. Leave rated= out.")
    if not fit.model.has(Selective):  # It knows of no other ratings.
        return fit
    view = dataclasses.replace(fit, model=fit.model.given_rated())
    vars(view).update(origin=fit.origin, lookups=fit.lookups)
    return view


def clipped(fit: Fitted, values: np.ndarray) -> np.ndarray:
    """Predictions within the rating scale, if the model predicts ratings."""
    return values.clip(fit.context.low, fit.context.high) if fit.model.predicts_ratings else values


@in_its_precision
def predict(fit: Fitted, cells: Any, interval: float | None, of: str) -> pd.DataFrame:
    """See `Fit.predict`."""
    cells = fit.cells(cells, ids := fit.ids(cells))
    interval = checked("interval", interval, Share | None)
    checked("of", of, Literal["rating", "mean"])
    every = np.arange(len(cells.user))
    columns = {"user": taken(ids[0], every), "item": taken(ids[1], every)}
    columns["mean"] = clipped(fit, scores(fit, cells))
    columns["known"] = fit.known(cells.user, "user") & fit.known(cells.item, "item")
    if interval is not None:
        fit.require_posterior("An interval")
        tails = np.array([1 - interval, 1 + interval]) / 2
        sd, *ends = (_mean_spread if of == "mean" else _rating_spread)(fit, cells, tails).T
        columns |= {"sd": sd, "lower": clipped(fit, ends[0]), "upper": clipped(fit, ends[1])}
    return frame_of(columns)


def _mean_spread(fit: Fitted, cells: Cells, tails: np.ndarray) -> np.ndarray:
    """(cells, 3): the standard deviation and two quantiles."""

    def summary(means: np.ndarray) -> np.ndarray:
        return np.column_stack([means.std(0, dtype=float), *np.quantile(means, tails, axis=0)])

    return over_draws(fit, score_of, summary, cells)


def _rating_spread(fit: Fitted, cells: Cells, tails: np.ndarray) -> np.ndarray:
    """Like `_mean_spread`, noise included: exact for normal and ordinal cells, else simulated."""
    fit.require_generative('An interval for the rating (of="mean" gives one for the score)')

    def total_sd(moments: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        return np.sqrt(moments[0].var(0, dtype=float) + _average(moments[1]))

    def normal_summary(moments: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        quantiles = compiled(_mixture_quantiles)(*moments, tails)
        return np.column_stack([total_sd(moments), *np.asarray(quantiles)])

    if form_of(fit).is_normal:
        return over_draws(fit, moments_of, normal_summary, cells)
    if form_of(fit).levels is not None:
        table, levels = _level_table(fit, cells), _levels(fit)
        away = levels - np.einsum("cl,l->c", table, levels - levels[0])[:, None] - levels[0]
        bounds = levels[(table.cumsum(1)[:, :-1, None] < tails).sum(1)]
        return np.column_stack([np.sqrt((table * away**2).sum(1).clip(min=0)), bounds])
    bounds = over_draws(
        fit,
        _simulation,
        lambda values: np.quantile(values, tails, axis=0, method="inverted_cdf").T,
        cells,
        seed=fit.seed,
        repeats=-(-_SIMULATIONS // fit.n_draws),
    )
    return np.column_stack([over_draws(fit, moments_of, total_sd, cells), bounds])


def _mixture_quantiles(means: Any, variances: Any, tails: Any) -> jax.Array:
    """(tails, cells) quantiles of equal mixtures of normals, by safeguarded Newton steps."""
    sds, norm = jnp.sqrt(variances), jax.scipy.stats.norm

    def quantile(tail: jax.Array) -> jax.Array:
        def improve(_: int, state: Any) -> Any:
            point, low, high = state
            z = (point - means) / sds
            excess = jax.lax.erf(z / 2**0.5).mean(0) / 2 + 0.5 - tail
            low, high = jnp.where(excess < 0, point, low), jnp.where(excess > 0, point, high)
            point -= excess / (norm.pdf(z) / sds).mean(0)
            return jnp.where((low <= point) & (point <= high), point, (low + high) / 2), low, high

        own = means + sds * norm.ppf(tail)
        guess = means.mean(0) + jnp.sqrt(means.var(0) + variances.mean(0)) * norm.ppf(tail)
        start = (jnp.clip(guess, own.min(0), own.max(0)), own.min(0), own.max(0))
        return jax.lax.fori_loop(0, 8, improve, start)[0]

    return jax.lax.map(quantile, tails)


class _Form(NamedTuple):
    """What kind of distribution a model's cells have."""

    is_normal: Any
    is_discrete: Any
    levels: Any  # or None

    @staticmethod
    def of(model: Any, params: Params, cells: Cells) -> "_Form":
        cell = cells.apply(model.cell, params)
        levels = cell.levels if isinstance(cell, LevelDistribution) else None
        return _Form(isinstance(cell, dist.Normal), cell.support.is_discrete, levels)


@cached
def form_of(fit: Fitted) -> _Form:
    if fit.origin is not None:
        return form_of(fit.trained)
    params, first = draws.gathered(fit, Cells.of(fit.data, fit.lookups, slice(1)))
    params = {name: a[0] for name, a in params.items()}
    return jax.device_get(compiled(_Form.of, level=0)(fit.model, params, first))


def _levels(fit: Fitted) -> np.ndarray:
    """The levels, as the shortest decimals that round to the stored floats."""
    return np.asarray(form_of(fit).levels).astype(str).astype(float)


@in_its_precision
def probabilities(fit: Fitted, cells: Any) -> pd.DataFrame:
    """See `Fit.probabilities`."""
    fit.require_generative("A level's probability")
    if form_of(fit).levels is None:
        raise ValueError(f"{type(fit.model).__name__} has no levels. Use MF() or OrdinalMF.")
    cells = fit.cells(cells, ids := fit.ids(cells))
    table = _level_table(fit, cells)
    return pd.DataFrame(
        table, pd.MultiIndex.from_arrays(ids, names=SIDES), pd.Index(_levels(fit), name="level")
    )


def log_density(
    fit: Fitted, data: Interactions, rated: bool | None = None, rivals: Sequence[Fitted] = ()
) -> np.ndarray:
    """See `Fit.log_density`. It is on the same levels as that of each of `rivals`."""
    fit.require_generative("The predictive density")
    total = log_likelihoods(fit, data, lambda a: logsumexp(a, axis=0), rated, rivals)
    return total.astype(float) - np.log(fit.n_draws)


@in_its_precision
def log_likelihoods(
    fit: Fitted,
    data: Interactions,
    reduce: Callable[[Any], Any],
    rated: bool | None = None,
    rivals: Sequence[Fitted] = (),
) -> np.ndarray:
    """`reduce` of the (draws, entries) log probabilities of the values; see `densities`."""
    fits = fit, *rivals
    if form_of(fit).is_discrete and (data.value % 1).any():
        raise ValueError(
            f"{type(fit.model).__name__} gives probabilities to whole numbers only, and some of "
            "these values are not. Round them, or use a model of ratings."
        )
    levels = [form.levels for form in map(form_of, fits) if form.levels is not None]
    ends = densities.bins(data, [each.trained.data for each in fits], levels)
    if (own := form_of(fit).levels) is not None and np.isin(
        data.value.astype(own.dtype), own
    ).all():
        ends = None  # Each value has the probability of its level.
    observe = _Observe.of(fit, data, rated)
    listed = _with_shown(fit, data)._replace(value=data.value)
    return over_draws(fit, observe, reduce, listed, *(() if ends is None else ends))


@in_its_precision
def simulate(fit: Fitted, cells: Any, seed: int, rated: bool | None = None) -> np.ndarray:
    """(draws, cells) a simulated value of each cell under each draw."""
    fit.require_generative("Simulation")
    observe = _Observe.of(fit, cells, rated)
    return over_draws(fit, observe, np.transpose, _with_shown(fit, cells), seed=seed).T


@dataclasses.dataclass(frozen=True)
class _Observe:
    """The `PerDraw` of given values' log probabilities or, given none, of simulated values."""

    tilted: bool = False
    floor: float | None = None

    @classmethod
    def of(cls, fit: Fitted, cells: Any, rated: bool | None) -> Self:
        """How the model says that `cells` came to be observed, if they are taken to have been."""
        model, data, is_data = fit.model, fit.trained.data, isinstance(cells, Interactions)
        checked("rated", rated, bool | None)
        if model.has(Selective):
            if rated is None:
                rated = is_data and is_selected_like(data, cells)
            return cls(tilted=rated)
        if not model.predicts_ratings and model.has(AllCells):  # No entry is a zero.
            least = min(d.value.min(initial=np.inf) for d in (data, cells)[: 1 + is_data])
            if least > 0 and (is_data if rated is None else rated):
                return cls(floor=min(float(least), 1.0) / 2)
        return cls()

    def __call__(self, model: Any, params: Params, key: Any, cells: Cells, *ends: Any) -> Any:
        def tilt(value: Any) -> jax.Array:
            return model.log_tilt(params, cells._replace(value=value))

        cell = cells.apply(model.cell, params)
        observed = densities.Observed(cell, tilt if self.tilted else None, self.floor)
        if cells.value is None:
            return observed.sample(key, cells.user.shape)
        return observed.log_prob(cells.value, *ends)


def _with_shown(fit: Fitted, given: Any) -> Cells:
    cells, shown = fit.cells(given), given.shown if isinstance(given, Interactions) else None
    return cells._replace(shown=np.zeros(len(cells.user), bool) if shown is None else shown)
