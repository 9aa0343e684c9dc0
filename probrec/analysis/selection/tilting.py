"""The posterior of a tilt, given an anchor and the draws of a model of self-selected ratings.

The rating model's draws are not reweighted by the anchor, so one fit serves any anchor.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from scipy import special

from probrec.analysis.selection import all_cells, probit_slopes
from probrec.core import SIDES, Cells, Context, LevelDistribution, Params, side_of
from probrec.data import Interactions
from probrec.data.inclusion import chosen
from probrec.models.likelihoods.levels import level_counts
from probrec.models.selection import profiles
from probrec.models.selection.distributions import has_location
from probrec.models.selection.mnar import require_rating_model
from probrec.models.selection.tilted import ROW_WIDTH, ROWS, WIDTHS, Tilted
from probrec.ops.backend import jit
from probrec.ops.sampling import random_key
from probrec.results.draws import resident
from probrec.results.fit import Fit
from probrec.results.fitted import in_its_precision

_DRAWS = 200
"""Of the tilt, if the rating model has only a point estimate."""

_MIXED = 50
"""The most draws of the rating model that the anchor's likelihood is averaged over."""

_COMPONENTS = 2000
_MOST_STEPS = 40

_PRIOR_ERRORS = 4
"""The model's own variance counts as this many errors, since a tiny anchor may have none."""


class Inference(NamedTuple):
    """What an anchor says of the sites that tilt all cells, and of the population mean."""

    center: Params  # their posterior means
    draws: Params
    mean: float
    mean_se: float


@dataclasses.dataclass(frozen=True, eq=False)
class Tilting:
    """A fit to self-selected ratings, and what every anchor for it shares."""

    base: Fit
    model: Tilted
    extras: Params
    levels: np.ndarray  # none, for continuous ratings

    @classmethod
    def of(cls, base: Fit) -> "Tilting":
        require_rating_model(base.model, "A tilt")
        some = np.arange(0, len(base.data), 1 + len(base.data) // 1000)
        cells, last = (
            Cells.of(base.data, base.lookups, some),
            {n: a[-1] for n, a in base.draws.items()},
        )
        with base.context.precision():
            levels, unit = jax.device_get(_scale(base.model, last, cells))
        rated, counts = chosen(base.data), np.zeros(0)
        if len(levels):  # If they hardly vary, a unit of tilt must not leap over all of them.
            counts, unit = (
                level_counts(levels, rated.value) + 0.5,
                max(unit, base.context.spread / 10),
            )
        extras = profiles.learn(rated) | {"shares_rated": counts / counts.sum()}
        extras = {name: np.asarray(a, base.context.center.dtype) for name, a in extras.items()}
        return cls(base, Tilted(base.model, float(unit)), extras, levels)

    @property
    def context(self) -> Context:
        return self.base.context

    @functools.cached_property
    def _constants(self) -> Params:
        """The sites that no draw changes, with a row for unknown ids; and no row's own tilt."""
        rows = {name: np.pad(self.extras[name], ((0, 1), (0, 0))) for name in ROWS}
        own = {f"{side}_tilt": np.zeros(len(rows[f"{side}_choice"])) for side in SIDES}
        return jax.device_put(rows | own | {"shares_rated": self.extras["shares_rated"]})

    def _cells(self, anchor: Interactions) -> Cells:
        return self.base.cells(anchor)._replace(value=anchor.value)

    def _population(self, anchor: Interactions) -> Cells:
        cells = all_cells.even_cells(self.base.data.users, self.base.data.items)
        return self.base.cells(all_cells.like_entries(cells, anchor))

    def _predicted(self, shared: Params, cells: Cells) -> np.ndarray:
        """(3, cells) the predictive mean, its derivative by the tilt, and the variance."""
        found = _moments(self.model, resident(self.base), self._constants | shared, cells)
        means, responses, variances = (np.asarray(a, float) for a in found)
        return np.stack([means.mean(0), responses.mean(0), means.var(0) + variances.mean(0)])

    @in_its_precision
    def infer(self, anchor: Interactions, random: np.random.Generator) -> Inference:
        """Laplace's approximation to the anchor's likelihood, under a mixture of normal priors.

        The mixture is the hierarchical prior at random widths. The population mean is the survey
        regression estimate, which is right whether or not the model is.
        """
        widths = np.abs(random.standard_normal((_COMPONENTS, len(WIDTHS)))) * WIDTHS + 1e-4
        priors = [self.model.normals(each, len(self.levels)) for each in widths]
        start = {n: p.mean + np.zeros(np.shape(p.sd)) for n, p in sorted(priors[0].items())}
        origin, unravel = ravel_pytree(start)
        sds = np.array([np.hstack([prior[name].sd for name in start]) for prior in priors])
        stride = 1 | self.base.n_draws // _MIXED  # odd, as SVI's draws come in fours
        draws = {name: a[::stride] for name, a in resident(self.base).items()}
        cells, away, pace, last = self._cells(anchor), np.zeros(len(origin)), 1.0, 0.0

        for _ in range(_MOST_STEPS):
            shared = unravel((origin + away).astype(origin.dtype))
            scores = np.array(_scores(self.model, draws, self._constants, shared, cells), float)
            information = scores.T @ scores
            mixture = _Mixture.given(information, information @ away + scores.sum(0), sds)
            step = mixture.weights @ mixture.means - away
            if step @ information @ step < 1e-3:
                break
            pace = pace / 2 if np.sum(step @ information * last) < 0 else min(1.25 * pace, 1)
            away, last = away + pace * step / max(1, np.abs(step).max()), step

        picked = random.choice(_COMPONENTS, self._count, p=mixture.weights)
        deviates = random.standard_normal((self._count, len(away), 1))
        roots = np.linalg.cholesky(mixture.precisions[picked]).mT
        spread = np.linalg.solve(roots, deviates)[..., 0]
        vectors = jnp.asarray(origin + mixture.means[picked] + spread, origin.dtype)
        tilts = jax.device_get(jax.vmap(unravel)(vectors)) | {"tilt_widths": widths[picked]}

        means, _, variances = self._predicted(shared, cells)
        errors = anchor.value - means
        fitted = np.linalg.solve(mixture.precisions[picked], information).trace(0, 1, 2).mean()
        squares = errors @ errors + _PRIOR_ERRORS * variances.mean()
        variance = squares / max(len(anchor) + _PRIOR_ERRORS - fitted, 1)
        se = all_cells.variance_of_mean(errors, variance, anchor, self.base.data.shape) ** 0.5
        mean = self._predicted(shared, self._population(anchor))[0].mean() + errors.mean()
        return Inference(shared, tilts, mean, se)

    @property
    def _count(self) -> int:
        return self.base.n_draws if self.base.is_posterior else _DRAWS

    @in_its_precision
    def as_rated(self, inference: Inference, shown: Interactions, seed: int) -> np.ndarray:
        """(entries,) `Tilted.as_rated`, under one draw of the rating model."""
        params = {name: a[-1] for name, a in resident(self.base).items()}
        params |= self._constants | inference.center
        return np.asarray(_as_rated(self.model, params, self._cells(shown), random_key(seed, 3)))

    @in_its_precision
    def draws(
        self, inference: Inference, anchor: Interactions, random: np.random.Generator
    ) -> Params:
        """Draws of all the tilt's sites.

        `tilt` is solved so that each draw has a draw of the population mean. Drawn on its own, it
        would add the rating model's doubt about that mean, which the anchor has removed.
        """
        cells, draws = self._cells(anchor), dict(inference.draws)
        means, responses, variances = self._predicted(inference.center, cells)
        errors = anchor.value - means
        errors -= errors.mean()
        for side, size in zip(SIDES, self.base.data.shape, strict=True):
            rows = getattr(cells, side)
            evidence = rows, responses * errors / variances, responses**2 / variances
            scales, tilts = _row_tilts([a[rows >= 0] for a in evidence], size, self._count, random)
            draws |= {f"tilt_scale_of_{side}s": scales, f"{side}_tilt": tilts}
            errors -= responses * tilts.mean(0)[rows]

        shares = (random.permutation(self._count) + 0.5) / self._count
        targets = inference.mean + inference.mean_se * special.ndtri(shares)
        given = resident(self.base), self._constants, draws, targets, self._population(anchor)
        tilt, mean, shown, by_level = jax.device_get(_calibrated(self.model, *given))
        rated = chosen(self.base.data)
        draws |= {"tilt": tilt, "population_mean": mean}
        draws["slope"] = probit_slopes.slope_draws(rated, shown.ravel(), mean, random)
        if len(self.levels):
            draws["level_slopes"] = probit_slopes.level_slope_draws(
                rated, self.levels, by_level, random
            )
        return {name: a[:, :-1] if side_of(name) else a for name, a in draws.items()}

    def fit_of(self, draws: Params) -> Fit:
        """The fit of the tilted model. A point estimate gets the draws' means."""
        base, real = self.base, self.base.context.center.dtype
        draws = {
            name: np.asarray(a if base.is_posterior else np.mean(a, 0, keepdims=True), real)
            for name, a in draws.items()
        }
        for name in (*ROWS, "shares_rated"):
            draws[name] = np.broadcast_to(
                self.extras[name], (base.n_draws, *self.extras[name].shape)
            )
        params = base.as_params(draws)
        context = base.context.replace(extras=base.context.extras | self.extras)
        return dataclasses.replace(
            base, model=self.model, context=context, params=base.params | params
        )


class _Mixture(NamedTuple):
    """A mixture of normal posteriors. Each field has a leading axis of components."""

    weights: np.ndarray
    means: np.ndarray
    precisions: np.ndarray

    @classmethod
    def given(cls, information: np.ndarray, pull: np.ndarray, sds: np.ndarray) -> "_Mixture":
        """From the likelihood exp(pull . x - x' information x / 2), and equally likely priors."""
        precisions = information + np.eye(len(pull)) / sds[:, None] ** 2
        means = np.linalg.solve(precisions, pull)
        evidence = (means @ pull - np.linalg.slogdet(precisions)[1]) / 2 - np.log(sds).sum(1)
        return cls(special.softmax(evidence), means, precisions)


def _row_tilts(
    entries: list[np.ndarray], size: int, count: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draws of a scale, (count,), and of normal effects with it, (count, size + 1).

    An entry has a row, a pull and a mass, and gives the row's effect x the likelihood
    exp(pull x - mass x^2 / 2). Only pairs of entries in one row bear on the scale, so noise that is
    misjudged is not taken for effects.
    """
    rows, pulls, masses = entries
    pull, mass, own = (np.bincount(rows, a, size + 1) for a in (pulls, masses, pulls**2))
    grid, paired = ROW_WIDTH * np.linspace(0.04, 6, 100), np.bincount(rows, minlength=size + 1) > 1
    ratios = mass[paired] * grid[:, None] ** 2
    squares = (pull**2 - own + mass)[paired] * grid[:, None] ** 2
    evidence = (squares / (1 + ratios) - np.log1p(ratios)).sum(1) - (grid / ROW_WIDTH) ** 2
    scales = random.choice(grid, count, p=special.softmax(evidence / 2))
    variances = 1 / (mass + scales[:, None] ** -2)
    return scales, variances * pull + np.sqrt(variances) * random.standard_normal(variances.shape)


@jit
def _scale(model: Any, params: Params, cells: Cells) -> tuple[jax.Array, jax.Array]:
    """Any levels, and the typical noise."""
    cell = cells.apply(model.cell, params)
    noise = jnp.median(cell.scale) if has_location(cell) else jnp.mean(cell.variance) ** 0.5
    return cell.levels if isinstance(cell, LevelDistribution) else jnp.zeros(0), noise


@jit
def _scores(model: Tilted, draws: Params, constants: Params, shared: Params, cells: Cells) -> Any:
    """(entries, parameters) the gradient of each value's log predictive probability."""
    vector, unravel = ravel_pytree(shared)

    def log_predictive(vector: jax.Array) -> jax.Array:
        def one(draw: Params) -> jax.Array:
            return cells.apply(model.cell, draw | constants | unravel(vector)).log_prob(cells.value)

        return jax.nn.logsumexp(jax.lax.map(one, draws), 0)

    return jax.jacfwd(log_predictive)(vector)


def _under(model: Tilted, params: Params, cells: Cells) -> Any:
    """The function from an addition to `tilt` to the cells' distribution."""
    rated, tilt = cells.apply(model.ratings.cell, params), model.tilt_of(params, *cells[:2])
    return lambda addition: model.tilted(params, rated, tilt + addition)


@jit
def _moments(model: Tilted, draws: Params, others: Params, cells: Cells) -> Any:
    def one(draw: Params) -> Any:
        cell = _under(model, draw | others, cells)
        return *jax.jvp(lambda addition: cell(addition).mean, [0.0], [1.0]), cell(0.0).variance

    return jax.lax.map(one, draws)


@jit
def _as_rated(model: Tilted, params: Params, cells: Cells, key: jax.Array) -> jax.Array:
    return model.as_rated(params, cells, key)


@jit
def _calibrated(
    model: Tilted, draws: Params, constants: Params, tilts: Params, targets: Any, cells: Cells
) -> Any:
    """For each draw, the `tilt` that gives the cells a mean rating, by Newton's method; the mean
    that it does give; some simulated ratings; and any levels' shares."""

    def one(number: jax.Array) -> Any:
        params = {name: a[number % len(a)] for name, a in (draws | tilts).items()}
        cell = _under(model, constants | params, cells)

        def improve(_: int, addition: jax.Array) -> jax.Array:
            excess, rate = jax.jvp(
                lambda x: jnp.mean(cell(x).mean - targets[number]), [addition], [1.0]
            )
            return addition - jnp.clip(excess / rate, -1, 1)

        addition = jax.lax.fori_loop(0, 3, improve, 0.0)
        found = cell(addition)
        shown = found.sample(jax.random.fold_in(jax.random.key(0), number))[::7]
        by_level = found.probs.mean(0) if isinstance(found, LevelDistribution) else None
        return params["tilt"] + addition, found.mean.mean(), shown, by_level

    return jax.lax.map(one, jnp.arange(len(targets)))
