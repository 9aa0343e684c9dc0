"""`Tilting`: the posterior of a `Tilted` model, from an anchor and a fit to self-selected ratings.

The anchor does not reweight the draws of the rating model, so one fit serves any anchor.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike
from numpyro.distributions import Distribution
from scipy import special

from probrec.analysis.selection import all_cells, probit_slopes, tilt_posterior
from probrec.core import SIDES, Cells, Context, LevelDistribution, Params, side_of
from probrec.data import Interactions
from probrec.data.inclusion import chosen
from probrec.models.base import Model
from probrec.models.likelihoods.levels import level_counts
from probrec.models.selection import profiles
from probrec.models.selection.distributions import has_location
from probrec.models.selection.mnar import require_rating_model
from probrec.models.selection.tilted import ROWS, WIDTHS, Tilted
from probrec.ops.backend import jit
from probrec.ops.sampling import random_key
from probrec.results.fit import Fit
from probrec.serving.cell_request import CellRequest
from probrec.serving.fitted import in_its_precision

_DRAWS = 200  # of the tilt, under a point estimate. They give its standard errors to 5%.
_AVERAGED = 50  # The fewest draws in the anchor's likelihood. Each costs a pass over the anchor.
_COMPONENTS = 2000  # of the prior: ten for each draw, so that few draws share their widths.
_PRIOR_ERRORS = 4  # The model's own variance counts as this many, as a tiny anchor may have none.


class Inference(NamedTuple):
    """What an anchor says about the sites that all cells share, and about the population mean."""

    center: Params  # the sites' posterior means
    draws: Params
    mean: float
    mean_se: float


@dataclasses.dataclass(frozen=True, eq=False)
class Tilting:
    """A fit to self-selected ratings, with all that a tilt needs apart from the anchor."""

    base: Fit
    model: Tilted
    extras: Params  # the sites that are computed from the data, and are the same in every draw
    levels: np.ndarray  # empty for continuous ratings

    @classmethod
    def of(cls, base: Fit) -> Self:
        require_rating_model(base.model, "A tilt")
        some = np.arange(0, len(base.data), 1 + len(base.data) // 1000)  # enough for a median
        cells = Cells.of(base.data, base.lookups, some)
        with base.context.precision():
            last = {name: a[-1] for name, a in base.draws.items()}
            levels, unit = jax.device_get(_levels_and_noise(base.model, last, cells))
        rated, counts = chosen(base.data), np.zeros(0)
        if len(levels):
            counts = level_counts(levels, rated.value) + 0.5  # Jeffreys' prior
            unit = max(unit, base.context.spread / 10)  # or one unit could skip every level
        extras = profiles.learn(rated) | {"shares_rated": counts / counts.sum()}
        extras = {name: np.asarray(a, base.context.center.dtype) for name, a in extras.items()}
        return cls(base, Tilted(base.model, float(unit)), extras, levels)

    @property
    def context(self) -> Context:
        return self.base.context

    @property
    def _n_draws(self) -> int:
        return self.base.n_draws if self.base.is_posterior else _DRAWS

    @property
    def _base_draws(self) -> Params:
        return self.base.scorer.draws.on_device()

    @functools.cached_property
    def _constants(self) -> Params:
        """`extras` with a row for unknown ids, and a tilt of 0 for each user and item."""
        rows = {name: np.pad(self.extras[name], ((0, 1), (0, 0))) for name in ROWS}
        own = {f"{side}_tilt": np.zeros(len(rows[f"{side}_choice"])) for side in SIDES}
        return jax.device_put(rows | own | {"shares_rated": self.extras["shares_rated"]})

    def _cells(self, anchor: Interactions) -> Cells:
        return CellRequest.of(self.base.scorer, anchor).cells._replace(value=anchor.value)

    def _population(self, anchor: Interactions) -> Cells:
        data = self.base.data
        cells = all_cells.even_cells(data.users, data.items, anchor)
        return CellRequest.of(self.base.scorer, cells).cells

    def _moments_by_draw(self, shared: Params, cells: Cells) -> np.ndarray:
        """(3, draws, cells) the means, their derivatives in the tilt, and the variances."""
        moments = _moments(self.model, self._base_draws, self._constants | shared, cells)
        return np.array(moments, float)

    def _predicted(self, shared: Params, cells: Cells) -> tuple[np.ndarray, ...]:
        """Each cell's predictive mean, its derivative in the tilt, and its variance."""
        means, derivatives, variances = self._moments_by_draw(shared, cells)
        return means.mean(0), derivatives.mean(0), means.var(0) + variances.mean(0)

    def _enough_draws(self, shared: Params, cells: Cells) -> Params:
        """Those of the rating model's draws that the anchor's likelihood averages over.

        Where the draws differ by more than the noise, as in unseen sessions, a few of them leave
        gaps, and the fit would fill those by overstating the noise. So they number four times as
        many each time that the predictive variance doubles. Such coarse steps seldom recompile.
        """
        means, _, variances = self._moments_by_draw(shared, cells)
        doublings = round(np.log2(1 + means.var(0).mean() / variances.mean()))
        stride = 1 | self.base.n_draws // (_AVERAGED * 4**doublings)  # odd: SVI's come in fours
        return {name: a[::stride] for name, a in self._base_draws.items()}

    @in_its_precision
    def infer(self, anchor: Interactions, random: np.random.Generator) -> Inference:
        """Laplace's approximation, under a mixture of the hierarchical prior at random widths.

        The population mean is the survey regression estimate: the mean prediction for all cells
        plus the anchor's mean error. It is right whether or not the model is.
        """
        widths = np.abs(random.standard_normal((_COMPONENTS, len(WIDTHS)))) * WIDTHS + 1e-4
        priors = [self.model.normals(each, len(self.levels)) for each in widths]
        start = {name: p.mean + np.zeros(np.shape(p.sd)) for name, p in sorted(priors[0].items())}
        prior_mean, unravel = ravel_pytree(start)
        prior_sds = np.array([np.hstack([prior[name].sd for name in start]) for prior in priors])
        cells = self._cells(anchor)
        draws = self._enough_draws(unravel(prior_mean), cells)

        def sites(offset: np.ndarray) -> Params:
            return unravel((prior_mean + offset).astype(prior_mean.dtype))

        def gradients(offset: np.ndarray) -> np.ndarray:
            return np.array(
                _scores(self.model, draws, self._constants, sites(offset), cells), float
            )

        offset, information, posterior = tilt_posterior.laplace(gradients, prior_sds)
        offsets, components = posterior.sample(self._n_draws, random)
        tilts = jax.device_get(jax.vmap(sites)(offsets)) | {"tilt_widths": widths[components]}

        center = sites(offset)
        means, _, variances = self._predicted(center, cells)
        errors = anchor.value - means
        # The effective number of parameters is the trace of (posterior covariance x information).
        fitted = np.linalg.solve(posterior.precisions[components], information).trace(0, 1, 2)
        squares = errors @ errors + _PRIOR_ERRORS * variances.mean()
        variance = squares / max(len(anchor) + _PRIOR_ERRORS - fitted.mean(), 1)
        se = all_cells.variance_of_mean(errors, variance, anchor, self.base.data.shape) ** 0.5
        mean = self._predicted(center, self._population(anchor))[0].mean() + errors.mean()
        return Inference(center, tilts, mean, se)

    @in_its_precision
    def as_rated(self, inference: Inference, shown: Interactions, seed: int) -> np.ndarray:
        """(entries,) `Tilted.as_rated`, under one draw of the rating model."""
        params = {name: a[-1] for name, a in self._base_draws.items()}
        params |= self._constants | inference.center
        return np.asarray(_as_rated(self.model, params, self._cells(shown), random_key(seed, 3)))

    @in_its_precision
    def draws(
        self, inference: Inference, anchor: Interactions, random: np.random.Generator
    ) -> Params:
        """Draws of all the tilt's sites, and of the model's `generated_quantities`.

        `tilt` is solved so that each draw has a draw of the population mean. Drawn on its own, it
        would add the rating model's uncertainty about that mean, which the anchor has removed.
        """
        cells, count = self._cells(anchor), self._n_draws
        # The inference may come from an earlier fit, which kept another number of draws.
        draws = {name: a[np.arange(count) % len(a)] for name, a in inference.draws.items()}
        means, derivatives, variances = self._predicted(inference.center, cells)
        errors = anchor.value - means
        errors -= errors.mean()
        for side, size in zip(SIDES, self.base.data.shape, strict=True):
            # To first order, error = derivative * (the row's tilt) + noise of the given variance.
            row = getattr(cells, side)
            entries = row, derivatives * errors / variances, derivatives**2 / variances
            row_of, gradients, precisions = (a[row >= 0] for a in entries)
            scales, tilts = tilt_posterior.row_tilts(
                row_of, gradients, precisions, size + 1, count, random
            )
            draws |= {f"tilt_scale_of_{side}s": scales, f"{side}_tilt": tilts}
            errors -= derivatives * tilts.mean(0)[row]

        quantiles = special.ndtri((random.permutation(count) + 0.5) / count)  # stratified
        targets = inference.mean + inference.mean_se * quantiles
        given = self._base_draws, self._constants, draws, targets, self._population(anchor)
        tilt, mean, ratings, shares = jax.device_get(_match_means(self.model, *given))
        rated = chosen(self.base.data)
        draws |= {"tilt": tilt, "population_mean": mean}
        draws["slope"] = probit_slopes.slope_draws(rated, ratings.ravel(), mean, random)
        if len(levels := self.levels):
            draws["level_slopes"] = probit_slopes.level_slope_draws(rated, levels, shares, random)
        return {name: a[:, :-1] if side_of(name) else a for name, a in draws.items()}

    def fit_of(self, draws: Params) -> Fit:
        """The fit of the tilted model. A point estimate gets the draws' means."""
        base = self.base
        if not base.is_posterior:
            draws = {name: np.mean(a, 0, keepdims=True) for name, a in draws.items()}
        draws = {name: np.asarray(a, base.context.center.dtype) for name, a in draws.items()}
        for name in (*ROWS, "shares_rated"):
            constant = self.extras[name]
            draws[name] = np.broadcast_to(constant, (base.n_draws, *constant.shape))
        params = base.params | base.as_params(draws)
        context = base.context.replace(extras=base.context.extras | self.extras)
        return dataclasses.replace(base, model=self.model, context=context, params=params)


_as_rated = jit(Tilted.as_rated)


@jit
def _levels_and_noise(model: Model, params: Params, cells: Cells) -> tuple[jax.Array, jax.Array]:
    cell = cells.apply(model.cell, params)
    noise = jnp.median(cell.scale) if has_location(cell) else jnp.mean(cell.variance) ** 0.5
    return cell.levels if isinstance(cell, LevelDistribution) else jnp.zeros(0), noise


@jit
def _scores(model: Tilted, draws: Params, fixed: Params, shared: Params, cells: Cells) -> jax.Array:
    """(entries, parameters) the gradient of each value's log predictive probability in `shared`."""
    vector, unravel = ravel_pytree(shared)

    def log_predictive(vector: jax.Array) -> jax.Array:
        def one(draw: Params) -> jax.Array:
            return cells.apply(model.cell, draw | fixed | unravel(vector)).log_prob(cells.value)

        return jax.nn.logsumexp(jax.lax.map(one, draws), 0)

    return jax.jacfwd(log_predictive)(vector)


def _shifted(model: Tilted, params: Params, cells: Cells) -> Callable[[ArrayLike], Distribution]:
    """The cells' distribution, as a function of a shift in `tilt`."""
    rated = cells.apply(model.ratings.cell, params)
    tilt = model.tilt_of(params, cells.user, cells.item)
    return lambda shift: model.tilted(params, rated, tilt + shift)


@jit
def _moments(model: Tilted, draws: Params, fixed: Params, cells: Cells) -> tuple[jax.Array, ...]:
    """(draws, cells) the means, their derivatives with respect to the tilt, and the variances."""

    def one(draw: Params) -> tuple[jax.Array, ...]:
        cell = _shifted(model, draw | fixed, cells)
        return *jax.jvp(lambda shift: cell(shift).mean, [0.0], [1.0]), cell(0.0).variance

    return jax.lax.map(one, draws)


@jit
def _match_means(
    model: Tilted, draws: Params, fixed: Params, tilts: Params, targets: jax.Array, cells: Cells
) -> tuple[jax.Array | None, ...]:
    """For each draw, solve for the `tilt` at which the cells' mean rating is its target.

    The mean is nearly linear in the tilt and starts close, so three Newton steps suffice. They run
    inside the compiled loop over the draws, where SciPy's solvers cannot.

    Returns:
        The tilts, the means that they give, some simulated ratings, and any levels' shares.
    """

    def one(number: jax.Array) -> tuple[jax.Array | None, ...]:
        params = {name: a[number % len(a)] for name, a in (draws | tilts).items()}
        cell = _shifted(model, fixed | params, cells)

        def newton(_: int, shift: jax.Array) -> jax.Array:
            error, rate = jax.jvp(
                lambda x: jnp.mean(cell(x).mean - targets[number]), [shift], [1.0]
            )
            return shift - jnp.clip(error / rate, -1, 1)

        shift = jax.lax.fori_loop(0, 3, newton, 0.0)
        found = cell(shift)
        ratings = found.sample(jax.random.fold_in(jax.random.key(0), number))[::7]  # to save memory
        shares = found.probs.mean(0) if isinstance(found, LevelDistribution) else None
        return params["tilt"] + shift, found.mean.mean(), ratings, shares

    return jax.lax.map(one, jnp.arange(len(targets)))
