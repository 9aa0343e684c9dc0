"""Confidence-weighted matrix factorization for counts and events."""

import functools
from collections.abc import Mapping
from typing import ClassVar, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.tree_util import Partial

from probrec.core import SIDES, Array, Cells, Context, Params, PartContext, Side, intake, opposite
from probrec.core.hyperparameters import Open, Path, Survey
from probrec.data import Interactions
from probrec.models import priors
from probrec.models.assumptions import Assumptions
from probrec.models.composed import Composed
from probrec.models.counts import density, typical_count
from probrec.models.likelihoods import Likelihood
from probrec.models.priors.prior import Rows
from probrec.ops.backend import full_precision
from probrec.ops.regression import RowConditional
from probrec.ops.sampling import Key
from probrec.ops.settings import Count, NonNegative, Positive

_RANK, _MANY_ENTRIES = 64, 100_000
"""The first rank to try, and the number of entries from which twice that is tried too."""

_PENALTY_IN_NOISE_NORMS = 0.45
"""A first guess, per unit of confidence. A whole norm would remove weak tastes with noise."""


def _chosen(scale: float | None) -> float:
    if scale is None:
        raise ValueError("ImplicitMF's scales are chosen by fit. Use fit.model, or give them.")
    return scale


class _Preference(Likelihood):
    """A preference of 0 or 1, observed with unit noise. `ImplicitMF` adds the confidences."""

    normal: ClassVar[bool] = True

    def cell(self, params: Params, predictor: jax.Array, user: Array, item: Array) -> dist.Normal:
        return dist.Normal(predictor, 1.0)

    def intercept(self, data: Context) -> None:
        return None


class _Frequency(priors.Normal):
    """A penalty that grows with a row's entries, and with its cells at `cell_weight` each."""

    exponent: float | None = None
    cell_weight: float = 0.0

    def scale_site(self, data: PartContext, name: str) -> float:
        return _chosen(self.prior_scale)

    def rows(self, params: Params, data: PartContext, side: Side) -> Rows:
        return super().rows(params | {"prior_scale": self.prior_scale}, data, side)

    def weight(self, data: Context, side: Side) -> jax.Array:
        if self.exponent is None:
            return super().weight(data, side)
        cells = data.size(opposite(side))
        return (data.counts(side) + self.cell_weight * cells) ** self.exponent

    def units(self, data: Context) -> Params:
        return dict.fromkeys(super().units(data), 0.3)  # Many products add up to 1 at most.


class ImplicitMF(Composed):
    """Every cell is evidence of a preference, and more so the larger its count n.

        p_u, q_i ~ Normal(0, prior_scale^2 I)
        1[n_ui > 0] ~ Normal(p_u . q_i, 1 / c_ui), in all cells, with c = 1 + alpha n

    Its MAP is the implicit ALS of Hu, Koren and Volinsky (2008) with lambda = 1 / prior_scale^2.
    The confidences c depend on the data, so this is a pseudo-likelihood, kept without its
    constant. It gives a posterior over scores but cannot simulate counts and has no LOO.

    Args:
        rank: the length of the factors. Left out, it is chosen like the scales, from 1 to 128. At
            rank 1, which very sparse data get, lists are close to `Popularity`'s.
        alpha, prior_scale: a number is fixed. One left out is chosen by nDCG on a validation
            part of the training data.
        confidence: "linear" as above, or "log" for c = 1 + alpha log(1 + n / count_scale). Left
            out, it is "log" if `alpha` is left out too and the counts differ, else "linear".
        count_scale: for "log"; by default the median positive count.
        frequency_exponent: multiplies a row's penalty by (its entries + its cells / (1 + alpha))
            to this power, after Rendle and others (2022).
    """

    rank: Count | None = None
    alpha: NonNegative | None = None
    prior_scale: Positive | None = None
    confidence: Literal["linear", "log"] | None = None
    count_scale: Positive | None = None
    frequency_exponent: NonNegative | None = None

    default_solver = "ALS"
    predicts_ratings = False
    kind = "counts"
    generative = False
    score_is_affinity = True

    def assumptions(self) -> Assumptions:
        return Assumptions(_Preference(), self._rows_prior())

    def _rows_prior(self) -> _Frequency:
        share = 1.0 if self.alpha is None else 1 / (1 + self.alpha)
        exponent = self.frequency_exponent
        return _Frequency(self.prior_scale, biases=False, exponent=exponent, cell_weight=share)

    def log_prob(self, params: Params, cells: Cells) -> jax.Array:
        confidence, preference = self.terms(cells.value)
        return -confidence * (preference - self.affinity(params, cells.user, cells.item)) ** 2 / 2

    def absent(self, params: Params, user: Array, item: Array) -> jax.Array:
        return -(self.affinity(params, user, item) ** 2) / 2

    def absent_total(self, params: Params, data: Context, key: Key | None) -> jax.Array:
        """The squares of all the products P Q' add up to the inner product of P'P and Q'Q."""
        users, items = (params[f"{side}_factors"] for side in SIDES)
        with full_precision():
            return -jnp.sum((users.T @ users) * (items.T @ items)) / 2

    def terms(self, count: Array) -> tuple[Array, Array]:
        """A count's confidence and preference."""
        is_log = self.confidence == "log"
        strength = jnp.log1p(count / _chosen(self.count_scale)) if is_log else count
        return 1 + _chosen(self.alpha) * strength, jnp.sign(count)

    def adapt(self, data: Interactions) -> Self:
        intake.require_non_negative(self, data)
        confidence = self.confidence
        if confidence is None:
            chosen_freely = self.alpha is None and data.value.min() < data.value.max()
            confidence = "log" if chosen_freely or self.count_scale else "linear"
        if confidence == "linear" or self.count_scale:
            return self if self.confidence else self.replace(confidence=confidence)
        return self.replace(confidence="log", count_scale=typical_count(data))

    def conditional(self, params: Params, data: Context, side: Side) -> RowConditional:
        given, terms = super().conditional(params, data, side), Partial(type(self).terms, self)
        return given.replace(terms=terms, background=True, constant=0.0)

    def open_settings(self, survey: Survey) -> dict[Path, Open]:
        data = survey.data

        @functools.cache
        def strength() -> float:
            """The mean confidence that an entry gains for each unit of alpha."""
            return float(self.replace(alpha=1).terms(data.value)[0].mean() - 1) or 1.0

        def prior_scale(settings: Mapping[str, float]) -> float:
            """The penalty is measured against the confidences."""
            prior = self.replace(alpha=settings["alpha"])._rows_prior()
            weight = np.mean([prior.weight(survey.context, side).mean() for side in SIDES])
            confidence = 1 + settings["alpha"] * strength()
            penalty = _PENALTY_IN_NOISE_NORMS * confidence * survey.noise_norm / weight
            return penalty**-0.5

        rank = min(_RANK, *(int(np.count_nonzero(survey.context.counts(s))) for s in SIDES))
        most = 2 * rank if len(data) > _MANY_ENTRIES else rank
        smaller = tuple(size for size in (1, 4, 16) if size < rank)
        # The first alpha lies halfway, on a log scale, between counting an entry like an empty
        # cell and giving the entries as much weight as all the empty cells. A step of alpha is a
        # factor of 2.5, and one of the scale is a factor of 1.5 in the penalty, 1 / scale^2.
        return self._left_out(
            rank=Open(lambda _: rank, 2, 2, learned=False, most=most, fallbacks=smaller),
            alpha=Open(lambda _: density(data) ** -0.5 / strength(), 0.4, 5, learned=False),
            prior_scale=Open(prior_scale, 1.225, 6, learned=False),
        )
