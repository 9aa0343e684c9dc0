"""The NumPyro model of the conditional logit's weights. `utilities.py` says what they are.

The pooled term is not linear in its weights, and the data leave long, curved ridges among them. So
the mode is found first, and the posterior is that of the utility's first-order expansion there.
That is a plain conditional logit, whose log likelihood is concave.
"""

import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from probrec.core import Array, Cells, Context, Generative, Params
from probrec.models.choice.utilities import LINK, Weights, compressed, linearised, pooled, utility
from probrec.ops import executors
from probrec.ops.backend import compiled, once

WHENS = ("any", "next")
HISTORIES = ("trained", "newcomer", "unordered", "empty")
"""A user whom the sources were estimated from; one who is new; one with no times; with no picks."""

QUESTIONS = tuple(itertools.product(WHENS, HISTORIES))
"""Each has weights of its own."""

_LINK_MEANS, _LINK_SDS = (-7, 0, 0, 0.1), (1, 0.3, 0.3, 0.1)
"""The prior of a, b, d and f. It is centred near what most data give."""

_SLOPE, _SHARE_SD, _SLOPE_SD, _WEIGHT_SD = 2.0, 1.5, 0.5, 0.1
"""With few held-out picks, the prior leaves the pooled term, with equal shares, and little else."""

PLENTY = 50_000
"""With fewer entries, each w is shrunk by up to half, since a trial's picks share its noise."""

_EFFECTS = {
    "next": (0.5, 3),
    "any": (0.5, 0.5),
    "newcomer": (0.4, 0.7),
    "unordered": (0.4, 1),
    "empty": (1, 0.5),
}
"""How far a kind of question moves the pooled term's weights, and each w, relative to their prior's
spread. On validation parts, large w helped to rank next picks, and harmed the others."""

_BLOCK = 32
"""The choice sets whose derivatives are taken at once. One shape serves every fit."""


class Logit(Generative):
    """Held-out picks are draws from a softmax of the utilities of their choice sets.

    An entry is a choice set. Its "user" is its question's place in `QUESTIONS`, and its value says
    which options were picked. A question's weights are shared ones plus the effects of its kind.

    Attributes:
        has_next: whether the next pick is another question than any pick.
        entries: those of the training data, up to `PLENTY`.
        mode: the effects at which the utility is linearised, once they have been found.
    """

    n_scores: int
    n_covariates: int
    has_next: bool
    entries: int = PLENTY
    mode: Array | None = None

    def _effects_of(self, when: str, history: str) -> list[bool]:
        """Whether a question has the shared effect, and each of `_EFFECTS`."""
        kinds = {history} if history == "trained" else {history, "newcomer"}
        if self.has_next and history != "empty":  # With no history, the next pick is any pick.
            kinds.add(when)
        return [True, *(name in kinds for name in _EFFECTS)]

    def _loadings(self) -> tuple[np.ndarray, np.ndarray]:
        """The weights' prior mean; and (questions, effects, weights) how far effects move them."""
        scores, covariates = self.n_scores, self.n_covariates
        sizes = [scores, scores * covariates, 1, covariates - 1]
        own_sd = _WEIGHT_SD * max(math.sqrt(self.entries / PLENTY), 0.5)
        mean = np.r_[np.repeat([-np.log(scores), 0, _SLOPE, 0], sizes), _LINK_MEANS]
        sd = np.r_[np.repeat([_SHARE_SD, own_sd, _SLOPE_SD, _SLOPE_SD], sizes), _LINK_SDS]
        is_own = np.r_[np.repeat([0, 1, 0, 0], sizes), np.zeros(len(LINK), int)]
        design = np.array([self._effects_of(*question) for question in QUESTIONS])
        return mean, design[..., None] * np.array([(1, 1), *_EFFECTS.values()])[:, is_own] * sd

    def _coordinates(self, effects: Array) -> Array:
        """The weights, but with the logarithms of the shares, whose prior is log-normal."""
        mean, loadings = self._loadings()
        return mean + (loadings * effects[..., None, :, :]).sum(-2)

    def weights(self, effects: Array) -> Array:
        """(..., questions, weights), from standardised effects of shape (..., effects, weights)."""
        at = self._coordinates(effects if self.mode is None else self.mode)
        xp = np if isinstance(at, np.ndarray) else jnp
        is_share = np.arange(at.shape[-1]) < self.n_scores
        weights = xp.where(is_share, xp.exp(at), at)
        return weights + (self._coordinates(effects) - at) * xp.where(is_share, weights, 1)

    def origin(self) -> np.ndarray:
        """The effects' prior mean."""
        return np.zeros(self._loadings()[1].shape[1:])

    def prior(self, data: Context) -> None:
        effects = numpyro.sample("effects", dist.Normal(self.origin()).to_event())
        numpyro.deterministic("weights", self.weights(effects))

    def cell(self, params: Params, user: Array, item: Array, **columns: Any) -> dist.Distribution:
        def of(weights: Array) -> jax.Array:
            return logits(weights[user].T[..., None], **columns)

        if self.mode is None:
            return dist.CategoricalLogits(of(params["weights"]))
        return dist.CategoricalLogits(linearised(of, self.weights(self.mode), params["weights"]))

    def log_prob(self, params: Params, cells: Cells) -> jax.Array:
        return (cells.value * jax.nn.log_softmax(cells.apply(self.cell, params).logits)).sum(-1)

    def expansion(self, effects: np.ndarray, cells: Cells) -> tuple[float, np.ndarray, np.ndarray]:
        """Minus the log joint less a constant, its gradient, and its expected Hessian."""
        (_, loadings), weights = self._loadings(), self.weights(effects).astype(np.float32)
        blocks = [
            (question, rows[begin : begin + _BLOCK])
            for question in range(len(QUESTIONS))
            for rows in [np.flatnonzero(cells.user == question)]
            for begin in range(0, len(rows), _BLOCK)
        ]

        def of_block(block: tuple[int, np.ndarray]) -> tuple[np.ndarray, ...]:
            question, rows = block
            some = cells.take(np.resize(rows, _BLOCK))
            picked = some.value * (some.weight * (np.arange(_BLOCK) < len(rows)))[:, None]
            return jax.device_get(compiled(_expansion)(weights[question], picked, some.columns))

        value, gradient = (effects**2).sum() / 2, effects.copy()
        information = np.zeros((*weights.shape, weights.shape[1]))
        found = [*map(of_block, blocks[:1]), *executors.in_threads(of_block, blocks[1:])]
        for (question, _), (log_likelihood, score, fisher) in zip(blocks, found, strict=True):
            value -= float(log_likelihood)
            gradient -= loadings[question] * score
            information[question] += fisher
        hessian = np.einsum("qai,qbj,qij->aibj", loadings, loadings, information)
        return value, gradient, hessian.reshape(effects.size, -1) + np.eye(effects.size)


def logits(vector: Array, scores: jax.Array, covariates: jax.Array, offset: jax.Array) -> jax.Array:
    """(sets, options), from (sets, scores or covariates, options) arrays."""
    return utility(vector, jnp.moveaxis(scores, 1, 0), jnp.moveaxis(covariates, 1, 0)) + offset


def _expansion(vector: jax.Array, picked: jax.Array, columns: Params) -> tuple[jax.Array, ...]:
    """The log likelihood of some choice sets, its gradient and the Fisher information.

    The derivatives are by the logarithms of the shares, and by the other weights.

    With g the gradient of an option's utility, one pick's gradient is its own g less the mean of g
    over the options, and its information is the covariance of g. With a copy of the pooled term's
    weights for each option, one backward pass gives all the options' gradients.
    """
    scores, covariates = (jnp.moveaxis(columns[name], 1, 0) for name in ("scores", "covariates"))
    weights = Weights.of(vector[:, None, None], len(scores))
    parts, bent = weights.shares * scores, compressed(scores)

    def of(total: jax.Array, slope: jax.Array, link: jax.Array) -> jax.Array:
        return pooled(weights._replace(slope=slope, link=link), total, covariates)

    copies = (jnp.broadcast_to(a, (len(a), *picked.shape)) for a in (weights.slope, weights.link))
    _, backward = jax.vjp(of, parts.sum(0), *copies)
    logs = jax.nn.log_softmax(logits(vector[:, None, None], **columns))
    # Each option's g is multiplied by the root of its expected picks.
    roots = jnp.exp(logs / 2) + 1e-15
    multiples = once(roots * jnp.sqrt(picked.sum(1, keepdims=True)))
    by_total, *by_pooled = once(backward(multiples))
    by_own = once(bent)[:, None] * jnp.concatenate([multiples[None], covariates * multiples])
    gradients = jnp.concatenate([parts * by_total, by_own.reshape(-1, *picked.shape), *by_pooled])
    means, flat = jnp.einsum("wso,so->ws", gradients, roots), gradients.reshape(len(vector), -1)
    excess = (picked / (multiples + 1e-30) - multiples).ravel()
    return (picked * logs).sum(), flat @ excess, flat @ flat.T - means @ means.T
