"""The size of the noise: one scale, and perhaps a weight for each user and each item."""

import dataclasses

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from probrec.core import SIDES, Array, Context, Params, Scalar, Side
from probrec.models import scales
from probrec.models.likelihoods.likelihood import Likelihood, Noise
from probrec.models.rescaling import Rescaling
from probrec.ops import metropolis, sampling
from probrec.ops.backend import once
from probrec.ops.log_gamma import log_gamma_ratio
from probrec.ops.regression import Residuals

_ITEM_SHAPE, _TYPICAL_USER_SHAPE = 20.0, 5.0
"""Items differ in noise less than users do: by about 11% and 22% of its scale, at these shapes."""

_DRAWN_SITES = ("noise_scale", "noise_shape_of_users", "user_noise_weight", "item_noise_weight")
"""Those that `Noisy.update` draws."""

_CONSTANT_NOISE = 0.5
"""The noise scale of a user who always gives one value, in spreads: a little below a usual one."""


def _shape_prior() -> dist.Distribution:
    """Above 1, so that the noise of a user with no entries has a finite variance."""
    above_one = dist.transforms.AffineTransform(1.0, 1.0, domain=dist.constraints.positive)
    excess = dist.LogNormal(jnp.log(_TYPICAL_USER_SHAPE - 1), 1.0)
    return dist.TransformedDistribution(excess, above_one)


class Noisy(Likelihood):
    """A likelihood whose noise has the scale `noise_scale / sqrt(w_u w_i)`.

        w_u ~ Gamma(a, a), with a learned shape a, and w_i ~ Gamma(20, 20); or all w are 1

    Users marked by the extra `user_constant` have a fixed noise level instead. They can be fitted
    exactly, so they would pull the shared scale to zero, and narrow everyone else's intervals.
    """

    uneven: bool = dataclasses.field(default=False, kw_only=True)

    def learns_scale(self) -> bool:
        """Whether `noise_scale` is a sampled site."""
        return False

    def prior_of(self, data: Context, side: Side) -> None:
        if not self.uneven:
            return
        is_user = side == "user"
        shape = numpyro.sample("noise_shape_of_users", _shape_prior()) if is_user else _ITEM_SHAPE
        weights = dist.Gamma(shape, shape).expand([len(data.counts(side))])
        numpyro.sample(f"{side}_noise_weight", weights)
        if is_user and "user_constant" in data.extras:
            fixed = data.extras["user_constant"] / (_CONSTANT_NOISE * data.spread) ** 2
            numpyro.deterministic("user_noise_precision", fixed)

    def noise(self, params: Params) -> Noise:
        shared = params.get("noise_scale", 1.0) ** -2
        user, item = (params.get(f"{side}_noise_weight") for side in SIDES)
        if user is not None and (fixed := params.get("user_noise_precision")) is not None:
            user = jnp.where(fixed > 0, fixed / shared, user)
        return Noise(shared, user, item)

    def scale(self, params: Params, user: Array, item: Array) -> Scalar:
        """The noise's scale at positions that broadcast against each other."""
        if self.uneven:
            return jax.lax.rsqrt(self.noise(params).at(user, item))
        return params.get("noise_scale", 1.0)

    def starts(self, data: Context) -> Params:
        # A fit usually explains about half of the variance.
        return {"noise_shape_of_users": _TYPICAL_USER_SHAPE, "noise_scale": 0.7 * data.spread}

    def refusal(self, posterior: bool) -> str | None:
        if self.uneven and not posterior:
            return "the joint mode of uneven noise is degenerate"
        return None

    def curvatures(self, params: Params, data: Context) -> Params:
        return {n: c for n, c in super().curvatures(params, data).items() if n not in _DRAWN_SITES}

    def noise_rescaling(self, params: Params, data: Context, side: Side) -> Rescaling | None:
        # A constant user's noise has the items' weights, and not the shared scale.
        is_pinned = side == "item" and "user_constant" in data.extras
        if not (self.uneven and self.learns_scale()) or is_pinned:
            return None
        shape = params["noise_shape_of_users"] if side == "user" else _ITEM_SHAPE
        weights = params[name := f"{side}_noise_weight"]
        of_weights = Rescaling({name: 2.0}, 2 * shape * len(weights), ((shape * weights.sum(), 2),))
        return of_weights.joined(Rescaling.of_scale("noise_scale", params, lowest_noise(data)))

    def update(
        self, params: Params, data: Context, side: Side, residuals: Residuals, key: jax.Array
    ) -> Params:
        """Conjugate draws: first each row's weight, and then the shared scale.

        A weight with the prior Gamma(a, a), given n errors whose squares add up to S in units of
        the other factors of their noise, is Gamma(a + n / 2, a + S / 2). Before the users' weights,
        their shape and the scale move with them integrated out; see `_without_weights`.
        """
        # The items' residuals include constant users' errors, which say nothing of the scale.
        learns_scale = self.learns_scale() and not (self.uneven and side == "item")
        if not (self.uneven or learns_scale):
            return {}
        counted = 1 - data.extras.get("user_constant", 0) if side == "user" else 1
        counts, squares = counted * data.weights(side), counted * residuals.squares
        new: Params = {}
        if self.uneven:
            squares = squares / params[f"{side}_noise_weight"]
        if self.uneven and side == "user" and data.has_all_rows:  # A fold-in holds those two.
            key, subkey = sampling.split(key, 2)
            deviates = sampling.normal(subkey, (2, metropolis.SLICE_DEVIATES))
            new = _without_weights(params, data, counts / 2, squares / 2, learns_scale, deviates)
            if learns_scale:
                squares *= (params["noise_scale"] / new["noise_scale"]) ** 2
            params = params | new
        shape = params["noise_shape_of_users"] if self.uneven and side == "user" else _ITEM_SHAPE
        shapes = [scales.posterior_shape(counts.sum())]
        shapes += [shape + counts / 2] if self.uneven else []
        _, gammas = sampling.variates(key, [], shapes)
        if self.uneven:
            weights = new[f"{side}_noise_weight"] = gammas[1] / (shape + squares / 2)
            squares *= weights
        if learns_scale:
            total = squares.sum() * params["noise_scale"] ** 2
            new["noise_scale"] = scales.drawn(lowest_noise(data), total, gammas[0])
        return new


def lowest_noise(data: Context) -> Scalar:
    """The low end of a learned noise scale's prior: few fits explain over 96% of the variance."""
    return 0.2 * data.spread


def _without_weights(
    params: Params,
    data: Context,
    counts: jax.Array,
    squares: jax.Array,
    learns_scale: bool,
    deviates: jax.Array,
) -> Params:
    """Slice steps in log(a - 1) and in the log of the scale, with the weights integrated out.

    Users with few entries have weights that are nearly draws from the prior, and so hold a still.
    With n and S halved, as `counts` and `squares` are, each user's log likelihood is

        lgamma(a + n) - lgamma(a) - n log a - (a + n) log(1 + S / a) - 2 n log(scale)
    """
    start = jnp.log(params["noise_shape_of_users"] - 1)
    scale = Rescaling({})
    if learns_scale:
        scale = Rescaling.of_scale("noise_scale", params, lowest_noise(data))

    def log_density(steps: jax.Array) -> tuple[jax.Array, ...]:
        a = 1 + jnp.exp(start + steps[0])
        misfit = (a + counts) * jnp.log1p(squares * jnp.exp(-2 * steps[1]) / a)
        of_users = log_gamma_ratio(a, counts) - misfit - 2 * counts * steps[1]
        return of_users, _shape_prior().log_prob(a) + steps[0], scale.log_gain(steps[1])

    widths = metropolis.LOG_SCALE_WIDTH / 2 * jnp.array([1.0, learns_scale])
    steps = once(metropolis.slice_steps(log_density, widths, deviates))
    return scale.applied(params, steps[1]) | {"noise_shape_of_users": 1 + jnp.exp(start + steps[0])}
