"""Independent normal factors and biases: the ridge penalty."""

from collections.abc import Iterable, Mapping
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from probrec.core import SIDES, Context, Open, Params, PartContext, Path, Scalar, Side, Survey
from probrec.models import scales
from probrec.models.priors.prior import Prior, Rows
from probrec.models.rescaling import Rescaling
from probrec.ops import sampling
from probrec.ops.sampling import Key
from probrec.ops.settings import Positive

_PENALTY_IN_NOISE_NORMS = 0.7
"""The first guess just removes noise whose scale is this share of the values' spread."""

_CAUTION = 0.8
"""A row's first entries tend to share a session, and so tell less than independent ones would.
If they are independent, this much more shrinkage adds under 5% to a bias's squared error."""


class Normal(Prior):
    """p_u, q_i ~ Normal(0, prior_scale^2 I), and b_u, b_i ~ Normal(0, bias_scale^2).

    Args:
        prior_scale, bias_scale: a number is fixed. One left out is set from the training data.
        biases: whether users and items have biases.
        weighted: divide each row's prior variance by its number of entries ("weighted-lambda").
    """

    prior_scale: Positive | None = None
    bias_scale: Positive | None = None
    biases: bool = True
    weighted: bool = False

    is_centred_normal: ClassVar[bool] = True

    def has_biases(self) -> bool:
        return self.biases

    def open_settings(self, survey: Survey) -> dict[Path, Open]:
        weighted = self.weighted or survey.data.weight is not None
        rows = np.sqrt(2 * survey.entries_per_row) if self.weighted else 1.0

        def factors(settings: Mapping[str, float]) -> float:
            penalty = _PENALTY_IN_NOISE_NORMS * survey.spread * survey.noise_norm
            return rows * survey.noise(settings) / np.sqrt(penalty)

        def biases(settings: Mapping[str, float]) -> float:
            return rows * _CAUTION * survey.offsets.bias_scale

        # Every row informs the estimate of the biases' scale, so validation cannot improve on it,
        # unless there are weights, which it does not allow for. Steps change the penalties, which
        # go by the squares, by factors of 1.5 and 3.
        settings = {"prior_scale": Open(factors, 1.225, trials=8)}
        if self.biases:
            settings["bias_scale"] = Open(biases, 1.7, trials=4 if weighted else 0)
        return self._left_out(**settings)

    def shared(self, data: PartContext) -> Params:
        return {name: self.scale_site(data, name) for name in self.typical_scales(data)}

    def prior_of(self, data: PartContext, side: Side, shared: Params) -> None:
        shrink = jax.lax.rsqrt(self.weight(data, side))
        if self.biases:
            scales.normal_rows(f"{side}_bias", shared["bias_scale"] * shrink, len(shrink))
        sd = shared.get("prior_scale", 1.0) * shrink[:, None]
        scales.normal_rows(f"{side}_factors", sd, len(shrink), data.rank)

    def scale_site(self, data: PartContext, name: str) -> Scalar:
        """The site of one of the scales."""
        return scales.site(name, getattr(self, name), self.typical_scales(data)[name])

    def weight(self, data: Context, side: Side) -> jax.Array:
        """(rows,) what multiplies each row's prior precision."""
        return scales.row_weights(data.counts(side), self.weighted)

    def typical_scales(self, data: PartContext) -> Params:
        """The scales that this prior has, each with the low end of its plausible range.

        A product of two factors is in the predictor's unit, so a factor is in the root of it.
        """
        factors = {"prior_scale": 0.3 * jnp.sqrt(data.spread)} if data.rank else {}
        return factors | ({"bias_scale": 0.2 * data.spread} if self.biases else {})

    def units(self, data: Context) -> Params:
        sizes = {"bias": data.spread, "factors": jnp.sqrt(data.spread)}
        return {f"{side}_{part}": size for side in SIDES for part, size in sizes.items()}

    def starts(self, data: Context) -> Params:
        """Scales that are usual for ratings, a little above the low ends of their priors."""
        rows = (self.weight(data, "user").mean() + self.weight(data, "item").mean()) / 2
        return {
            "prior_scale": 0.35 * jnp.sqrt(data.spread * rows),
            "bias_scale": 0.4 * data.spread * jnp.sqrt(rows),
        }

    def identified(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name not in ("user_factors", "item_factors")]

    def rows(self, params: Params, data: PartContext, side: Side) -> Rows:
        rows, sds = params[f"{side}_factors"], jnp.full(data.rank, params.get("prior_scale", 1.0))
        if self.biases:
            rows = jnp.column_stack([rows, params[f"{side}_bias"]])
            sds = jnp.append(sds, params["bias_scale"])
        return Rows(rows, jnp.diag(sds**-2), self.weight(data, side))

    def unstack(self, rows: jax.Array, side: Side) -> Params:
        if self.biases:
            return {f"{side}_factors": rows[:, :-1], f"{side}_bias": rows[:, -1]}
        return {f"{side}_factors": rows}

    def can_rescale(self, name: str) -> bool:
        """Whether one of the scales may take any positive value."""
        return getattr(self, name) is None

    def rescaling(self, params: Params, data: PartContext) -> Rescaling:
        found = Rescaling({})
        for name, typical in self.typical_scales(data).items():
            part, power = ("bias", 1.0) if name == "bias_scale" else ("factors", 0.5)
            sites = {side: f"{side}_{part}" for side in SIDES}
            if self.can_rescale(name):
                rows = Rescaling(dict.fromkeys(sites.values(), power))
                found = found.joined(rows, Rescaling.of_scale(name, params, typical, power))
                continue
            for side, site in sites.items():
                squares = (self.weight(data, side) @ params[site] ** 2).sum() / params[name] ** 2
                found = found.joined(
                    Rescaling.of_normals([site], params[site].size, squares, power)
                )
        return found

    def update(self, params: Params, data: PartContext, side: Side, key: Key | None) -> Params:
        weights = {s: self.weight(data, s) for s in SIDES}
        if key is None:
            return _balanced(params, weights) if side == "user" else {}
        lowest = self.typical_scales(data)
        learned = [name for name in lowest if getattr(self, name) is None]
        scaled = {"prior_scale": "factors", "bias_scale": "bias"}
        rows = {name: {s: params[f"{s}_{scaled[name]}"] for s in SIDES} for name in learned}
        counts = [sum(a.size for a in rows[name].values()) for name in learned]
        _, gammas = sampling.variates(key, [], [scales.posterior_shape(n) for n in counts])
        new = {}
        for name, gamma in zip(learned, gammas, strict=True):
            squares = sum((weights[s] @ rows[name][s] ** 2).sum() for s in SIDES)
            new[name] = scales.drawn(lowest[name], squares, gamma)
        return new


def _balanced(params: Params, weights: dict[Side, jax.Array]) -> Params:
    """Both sides' factors, each column rescaled to the least weighted ridge penalty.

    Multiplying the users' column by s and dividing the items' by s changes no prediction. It makes
    their penalties U s^2 + I / s^2, which is least at s = (I / U)^(1/4). Alternating solves alone
    take dozens of sweeps to get there.
    """
    users, items = params["user_factors"], params["item_factors"]
    ratio = (weights["item"] @ items**2) / (weights["user"] @ users**2)
    stretch = jnp.where(jnp.isfinite(jnp.log(ratio)), ratio, 1) ** 0.25
    return {"user_factors": users * stretch, "item_factors": items / stretch}
