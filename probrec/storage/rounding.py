"""A large posterior's draws in 8 or 16 bits each, where that is far within Monte Carlo error.

Every draw is kept, so chains, diagnostics and fold-in are as they were. Each value of a site has
its own grid, which spans its draws. The roundings are independent, and average out as draws do.
"""

from typing import NamedTuple, Self

import jax
import numpy as np

from probrec.core import Generative, Params, numpyro_model
from probrec.ops import memory
from probrec.serving.fitted import Fitted, in_its_precision
from probrec.solvers import convergence

_LARGE_BYTES = 2**20
"""A site whose draws take less is kept exactly, and so is all of a small posterior."""

_MOST_ERROR = 0.1
"""The rounding in one draw's prediction, in posterior standard deviations: 1% more variance."""

_DRAWS_CHECKED = 25
"""Of each chain. So many give a standard deviation within a sixth, which is near enough."""


class Rounded(NamedTuple):
    """The draws `low + step * codes` or, if `log`, their exponentials."""

    codes: np.ndarray  # (chain, draw, ...)
    low: np.ndarray  # (...)
    step: np.ndarray
    log: bool

    @classmethod
    def of(cls, draws: np.ndarray, kind: type[np.unsignedinteger]) -> Self:
        low, high = draws.min((0, 1)), draws.max((0, 1))
        scaled = np.log if (log := bool(low.min() > 0)) else np.asarray
        low, codes, top = scaled(low), np.empty(draws.shape, kind), np.iinfo(kind).max
        step = (scaled(high) - low) / top
        divisor = np.where(step > 0, step, 1)
        for draw in np.ndindex(draws.shape[:2]):  # one at a time, to take no more memory
            codes[draw] = np.rint((scaled(draws[draw]) - low) / divisor).clip(max=top)
        return cls(codes, low, step, log)

    def restored(self) -> np.ndarray:
        if not self.codes.shape[2:] == self.low.shape == self.step.shape:
            raise ValueError("rounded draws do not have their grid's shape")
        size = self.codes.size * self.step.itemsize
        memory.require(size, "Restoring these draws", "Use a larger machine.", on_device=False)
        draws = np.multiply(self.codes, self.step, dtype=self.step.dtype)
        draws += self.low
        with np.errstate(over="ignore"):  # `integrity` refuses what is not finite.
            return np.exp(draws, out=draws) if self.log else draws


@in_its_precision
def rounded_sites(fit: Fitted) -> dict[str, Rounded]:
    """The large sample sites in the fewest bits that change no answer; none if 16 would."""
    large = [n for n, a in fit.params.items() if fit.is_posterior and a.nbytes > _LARGE_BYTES]
    names = (
        large
        and fit.model.has(Generative)
        and sorted({*large} & numpyro_model.elementwise(fit.model, fit.context))
    )
    if not names:
        return {}
    draws = fit.params[names[0]].shape[1]
    some = np.s_[:, :: -(-draws // _DRAWS_CHECKED)]
    exact = {name: a[some] for name, a in fit.params.items()}
    before, implied = _answers(fit, exact)
    for kind in (np.uint8, np.uint16):
        sites = {name: Rounded.of(fit.params[name], kind) for name in names}
        changed = {n: each._replace(codes=each.codes[some]).restored() for n, each in sites.items()}
        after, now_implied = _answers(fit, exact | changed)
        errors = np.sqrt(np.mean((after - before) ** 2, (1, 2)))
        is_close = (errors <= _MOST_ERROR * before.std((1, 2))).all()
        if is_close and all(map(np.array_equal, implied, now_implied)):
            return sites
    return {}


def _answers(fit: Fitted, params: Params) -> tuple[np.ndarray, list[jax.Array]]:
    """(2, chains, draws, cells) means and variances; and the derived sites that `load` checks."""
    moments = np.stack(convergence.monitor(fit.model, fit.monitored, params), dtype=float)
    draws = {name: np.concatenate(a) for name, a in params.items()}
    derived = numpyro_model.implied(fit.model, fit.context, draws)[1]
    return np.nan_to_num(moments, posinf=0), jax.tree.leaves(derived)
