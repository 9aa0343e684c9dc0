"""Ratings that are ordered levels."""

from collections.abc import Callable, Iterable
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from probrec.core import Array, Cells, Context, Open, Params, Path, Scalar, Survey
from probrec.data import Interactions
from probrec.models import scales
from probrec.models.intercept import Intercept
from probrec.models.likelihoods import levels
from probrec.models.likelihoods.levels import Link, OrderedLevels
from probrec.models.likelihoods.noise import Noisy, lowest_noise
from probrec.ops.backend import once
from probrec.ops.sampling import Key
from probrec.ops.settings import Positive

MOST_LEVELS = 30
"""The work grows with the levels, and a scale with more is as good as continuous."""

_TYPICAL_GAP_SCALE = 0.15
"""Users' gaps differ from the shared ones by about 15%."""

GAP_SCALE_WIDTH = 2 * _TYPICAL_GAP_SCALE
"""The scale of the half-normal prior of `gap_scale`."""

_PSEUDO_COUNT = 0.01
"""In mean counts of a level. It is added to each, so that an empty level has a gap above 0."""


class Ordinal(Noisy):
    """P(value <= level k) = F(c_k - predictor), with ordered cut points c.

    The middle cut point and the logarithms of the gaps are normal. Built outwards from the middle,
    a rare end level's cut point can move without dragging the others.

    A later value that is no level keeps a small probability, which it takes from the nearest level.
    In a history it counts as that level.

    Args:
        levels: the possible values, at most 30; by default those in the training data.
        link: F is the normal distribution function ("probit") or the sigmoid ("logit").
        per_user: whether people use the scale differently. Each user's log gaps are then the
            shared ones plus Normal(0, gap_scale^2).
        gap_scale: a number is fixed. Left out, it is set from the training data.
        uneven: whether each user and each item has a noise level of their own. The outer cut
            points, and not the noise, then set the predictor's unit, and `noise_scale` is learned.
    """

    levels: tuple[float, ...] | None = None
    link: Link = "probit"
    per_user: bool = False
    gap_scale: Positive | None = None

    location_sites: ClassVar = ("middle_cutpoint", "cutpoints", "user_cutpoints")

    has_own_steps: ClassVar[bool] = True
    """Whether `cutpoint_steps` and `user_units` hold for this density. If not, Gibbs is slower."""

    _declarations: ClassVar = Noisy._declarations | {
        "has_own_steps": ("prior", "prior_of", "cell", "scale", "noise")
    }

    @property
    def _gaps(self) -> int:
        return max(len(self.levels or ()) - 2, 0)

    def learns_scale(self) -> bool:
        # If uneven noise set the unit, all weights could shrink while everything else grew, and
        # chains would drift that way. So the outer cut points set it, and the scale is learned.
        return self.uneven and self._gaps > 0

    def _guess(self, data: Context) -> jax.Array:
        """The cut points that the levels' shares suggest."""
        return once(levels.quantile(self.link, jnp.cumsum(data.extras["level_shares"])[:-1]))

    def gap_prior(self, data: Context) -> dist.Distribution:
        """The cut points are expected to span a spread on either side, in equal gaps."""
        return dist.Normal(jnp.log(2 * data.spread / (self._gaps + 1)), 1.0).expand([self._gaps])

    def spanning(self, data: Context) -> Callable[[jax.Array], jax.Array]:
        """From the site `log_gaps` to the shared gaps' logarithms, whose sum may be fixed."""
        if not self.learns_scale():
            return lambda log_gaps: log_gaps
        log_span = jnp.log(jnp.ptp(self._guess(data)))
        return lambda log_gaps: jax.nn.log_softmax(log_gaps) + log_span

    def prior(self, data: Context) -> None:
        if len(numpyro.deterministic("levels", jnp.array(self.levels))) < 2:
            return
        middle = numpyro.sample("middle_cutpoint", self.intercept(data).prior)
        log_gaps = numpyro.sample("log_gaps", self.gap_prior(data)) if self._gaps else jnp.zeros(0)
        if self.learns_scale():
            scales.site("noise_scale", None, lowest_noise(data))
        log_gaps = self.spanning(data)(log_gaps)
        numpyro.deterministic("cutpoints", laid_out(middle, log_gaps))
        if self.per_user and self._gaps:
            if self.gap_scale is None:
                scale = numpyro.sample("gap_scale", dist.HalfNormal(GAP_SCALE_WIDTH))
            else:
                scale = numpyro.deterministic("gap_scale", self.gap_scale)
            own = numpyro.sample("user_gaps", dist.Normal().expand([data.n_users, self._gaps]))
            numpyro.deterministic("user_cutpoints", laid_out(middle, log_gaps + scale * own))

    def cell(self, params: Params, predictor: jax.Array, user: Array, item: Array) -> OrderedLevels:
        cuts = params.get("cutpoints", jnp.zeros(0))
        cuts, row = (params["user_cutpoints"], user) if "user_cutpoints" in params else (cuts, None)
        scale = self.scale(params, user, item)
        return OrderedLevels(predictor, cuts, params["levels"], scale, self.link, row)

    def working(
        self, params: Params, predictor: jax.Array, cells: Cells, key: Key | None
    ) -> tuple[Scalar, Array]:
        return self.cell(params, predictor, cells.user, cells.item).latent(cells.value, key)

    def predictor_scale(self, data: Context) -> tuple[Scalar, Scalar]:
        return 0.0, levels.LATENT_SPREAD[self.link]

    def intercept(self, data: Context) -> Intercept:
        return Intercept("middle_cutpoint", 0.0, 1.5 * data.spread, sign=-1)

    def adapt(self, data: Interactions) -> Self:
        seen = np.unique(data.value).astype(float)
        known = seen if self.levels is None else np.unique(self.levels)
        if not len(known):
            raise ValueError("levels= is empty. Give the possible values, or leave it out.")
        if len(known) > MOST_LEVELS:
            raise ValueError(
                f"An ordinal model takes at most {MOST_LEVELS} levels, and there are "
                f"{len(known):,}. Use GaussianMF or MF(), or round the values."
            )
        nearest = known[levels.nearest(known, seen)]
        if len(strays := seen[~np.isclose(seen, nearest, atol=0)]):
            raise ValueError(
                f"The value {strays[0]:g} is not in levels={known.tolist()}. Round it to one of "
                "them, or fit a model whose levels= has it."
            )
        return self.replace(levels=known)

    def rounded(self, values: np.ndarray) -> np.ndarray:
        known = np.array(self.levels)
        return known[levels.nearest(known, values)].astype(np.result_type(values, np.float32))

    def open_settings(self, survey: Survey) -> dict[Path, Open]:
        gap_scale = Open(lambda _: _TYPICAL_GAP_SCALE, trials=3)
        return self._left_out(gap_scale=gap_scale) if self.per_user and self._gaps else {}

    def extras(self, data: Interactions) -> Params:
        counts = levels.level_counts(np.array(self.levels), data.value, data.weight)
        smoothed = counts / counts.mean() + _PSEUDO_COUNT
        return {"level_shares": smoothed / ((1 + _PSEUDO_COUNT) * len(counts))}

    def extend_extras(self, extras: Params, data: Interactions) -> Params:
        return extras

    def starts(self, data: Context) -> Params:
        cuts = self._guess(data)
        starts = super().starts(data) | {"log_gaps": jnp.log(jnp.diff(cuts))}
        starts["gap_scale"] = _TYPICAL_GAP_SCALE
        return starts | ({"middle_cutpoint": cuts[len(cuts) // 2]} if len(cuts) else {})

    def identified(self, names: Iterable[str]) -> list[str]:
        raw = ["user_gaps", "log_gaps"] if self.learns_scale() else ["user_gaps"]
        if self.per_user and self._gaps:  # A user's noise trades with the width of their gaps.
            raw.append("noise_shape_of_users")
        return [name for name in names if name not in raw]  # Only the cut points are identified.

    def curvatures(self, params: Params, data: Context) -> Params:
        # An entry in a level tells about as much of its log gap as a count does of its log mean.
        shares, total = 1.5 * data.extras["level_shares"][1:-1], data.user_weights.sum()
        variance, noise = params.get("gap_scale", 0.0) ** 2, params.get("noise_scale", 1.0)
        guesses = {
            "middle_cutpoint": 1 + total * 2 / (data.spread**2 * noise),
            "log_gaps": 1 + total * shares,
            "gap_scale": 2 + total * variance * shares.sum(),
            "user_gaps": 1 + data.user_weights[:, None] * variance * shares,
        }
        return {name: guesses[name] for name in super().curvatures(params, data)}


def laid_out(middle: Scalar, log_gaps: jax.Array) -> jax.Array:
    """(..., gaps + 1) the gaps laid outwards from the middle cut point."""
    return middle + (jnp.exp(log_gaps)[..., None] * gap_signs(log_gaps.shape[-1])).sum(-2)


def gap_signs(gaps: int) -> np.ndarray:
    """(gaps, gaps + 1) how each gap moves each cut point."""
    # Gap g is added if it lies below cut point c, and taken off if it lies below the middle one.
    below = np.arange(gaps)[:, None] < np.arange(gaps + 1)
    return below - 1.0 * below[:, [(gaps + 1) // 2]]
