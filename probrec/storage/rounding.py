"""A large posterior's draws in 2 to 16 bits each, as far as its predictions allow.

Every draw is kept, so chains, diagnostics and fold-in are as they were. Each value of a site has
its own grid, which spans its draws. The roundings are independent, and average out as draws do.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import numpy as np

from probrec.core import Context, Generative, Params, numpyro_model
from probrec.ops import memory
from probrec.ops.backend import jit
from probrec.serving.fitted import Fitted, in_its_precision
from probrec.solvers import convergence

_LARGE_BYTES = 2**20
"""A site whose draws take less is kept exactly, and so is all of a small posterior."""

_MOST_ERROR = 0.1
"""The rounding in one draw's prediction, in posterior standard deviations: 1% more variance."""

_HUGE_VALUES, _MOST_ERROR_IF_HUGE = 2**25, 0.3
"""With more values, sites get 2 or 4 bits where they can. That limit is for the share of the cells
that convergence is judged by. It widens their means' intervals by about 4%, and others' by more."""

_DROPPED_BITS = 13
"""Of single precision, in a huge posterior's model of choice. Half precision's bits stay."""

_DRAWS_CHECKED = 25
"""Of each chain. So many give a standard deviation within a sixth, which is near enough."""


class Rounded(NamedTuple):
    """The draws `low + step * codes` or, if `log`, their exponentials.

    Each byte may hold the codes of several draws in a row, from its lowest bits up.
    """

    codes: np.ndarray  # (chain, draw / per_byte, ...)
    low: np.ndarray  # (...)
    step: np.ndarray
    log: bool
    per_byte: int = 1

    @classmethod
    def of(cls, draws: np.ndarray, bits: int) -> Self:
        low, high, top = draws.min((0, 1)), draws.max((0, 1)), 2**bits - 1
        scaled = np.log if (log := bool(low.min() > 0)) else np.asarray
        low, codes = scaled(low), np.empty(draws.shape, np.min_scalar_type(top))
        step = (scaled(high) - low) / top
        divisor = np.where(step > 0, step, 1)
        moments = np.zeros((2, 2, *low.shape), low.dtype)
        for draw in np.ndindex(draws.shape[:2]):  # one at a time, to take no more memory
            exact = (scaled(draws[draw]) - low) / divisor
            codes[draw] = nearest = np.rint(exact).clip(max=top)
            if bits < 8:
                moments += [[exact, nearest], [exact**2, nearest**2]]
        if bits < 8:  # So coarse a grid is stretched and moved, to keep the mean and the variance.
            mean, square = moments / math.prod(draws.shape[:2])
            wanted, found = np.maximum(square - mean**2, np.finfo(low.dtype).eps)
            stretch = np.sqrt(wanted / found)
            low, step = low + (mean[0] - stretch * mean[1]) * step, stretch * step
        return cls(codes, low, step, log)

    def packed(self, bits: int) -> Self:
        """With as many codes of so many bits in each byte as fit."""
        count = max(8 // bits, 1)
        shifted = (self.codes[:, n::count] << n * bits for n in range(count))
        return self._replace(codes=functools.reduce(np.bitwise_or, shifted), per_byte=count)

    def restored(self) -> np.ndarray:
        codes = self.codes
        if not codes.shape[2:] == self.low.shape == self.step.shape:
            raise ValueError("rounded draws do not have their grid's shape")
        size = codes.size * self.per_byte * self.step.itemsize
        memory.require(size, "Restoring these draws", "Use a larger machine.", on_device=False)
        if self.per_byte != 1:
            bits = {2: 4, 4: 2}[self.per_byte]
            parts = [codes >> shift & 2**bits - 1 for shift in range(0, 8, bits)]
            codes = np.stack(parts, 2).reshape(len(codes), -1, *self.low.shape)
        draws = np.multiply(codes, self.step, dtype=self.step.dtype)
        draws += self.low
        with np.errstate(over="ignore"):  # `integrity` refuses what is not finite.
            return np.exp(draws, out=draws) if self.log else draws


_Errors = Callable[[dict[str, Rounded]], np.ndarray]
"""(2, cells) how far some rounded sites move the draws' means and variances, in posterior standard
deviations. It is infinite if a site that `load` checks changes."""


@in_its_precision
def rounded_sites(fit: Fitted) -> dict[str, Rounded | None]:
    """The large sample sites in the fewest bits that keep the answers; none if 16 would not.

    A large site that the model computes from the others is None, for `restore_derived`.
    """
    large = {n for n, a in fit.params.items() if fit.is_posterior and a.nbytes > _LARGE_BYTES}
    if not (large and fit.model.has(Generative)):
        return {}
    if not (names := sorted(large & numpyro_model.elementwise(fit.model, fit.context))):
        return {}
    derived, errors = _trial(fit, large - {*numpyro_model.sampled(fit.model, fit.context)})
    for bits in (8, 16):
        sites = {name: Rounded.of(fit.params[name], bits) for name in names}
        if errors(sites).max() <= _MOST_ERROR:
            return (_coarser(fit, sites, errors) if is_huge(fit) else sites) | dict.fromkeys(
                derived
            )
    return {}


def _trial(fit: Fitted, others: set[str]) -> tuple[set[str], _Errors]:
    """From a few draws: which of some sites can be computed again, and what a rounding costs."""
    some = np.s_[:, :: math.ceil(fit.chain_shape[1] / _DRAWS_CHECKED)]
    exact = {name: a[some] for name, a in fit.params.items()}
    afresh = _derived(fit, exact, others - {*fit.model.generated_quantities})
    derived = {n for n, a in afresh.items() if np.allclose(a, exact[n], rtol=1e-4, atol=1e-5)}
    before, implied = _answers(fit, exact)

    def errors(sites: dict[str, Rounded]) -> np.ndarray:
        new = exact | {
            n: each._replace(codes=each.codes[some]).restored() for n, each in sites.items()
        }
        after, now_implied = _answers(fit, new | _derived(fit, new, derived))
        if not all(map(np.array_equal, implied, now_implied)):
            return np.full(before[:, 0, 0].shape, np.inf)
        squares = np.mean((after - before) ** 2, (1, 2))
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(squares == 0, 0, np.sqrt(squares) / before.std((1, 2)))

    return derived, errors


def _coarser(fit: Fitted, sites: dict[str, Rounded], errors: _Errors) -> dict[str, Rounded]:
    """The sites with each in turn, from the largest, packed in 2 or 4 bits if it can be."""
    # A coarse grid may reach past the draws, which only a site with no bounds can allow.
    real, positive = numpyro_model.unbounded(fit.model, fit.context)
    free = [n for n in sites if n in real or (n in positive and sites[n].log)]
    reached, packed = errors(sites), {}
    for name in sorted(free, key=lambda name: -fit.params[name].size):
        for bits in (bits for bits in (2, 4) if fit.chain_shape[1] * bits % 8 == 0):
            coarser = sites | {name: Rounded.of(fit.params[name], bits)}
            if np.array_equal(now := errors(coarser), reached):
                break  # Only other answers read this site, such as a newcomer's.
            usual = np.quantile(now, convergence.SHARE, axis=1, method="higher")
            if usual.max() <= _MOST_ERROR_IF_HUGE:
                sites, reached, packed[name] = coarser, now, coarser[name].packed(bits)
                break
    return sites | packed


def is_huge(fit: Fitted) -> bool:
    """Whether it is a posterior whose file is worth some seconds of compressing."""
    return fit.is_posterior and sum(a.size for a in fit.params.values()) > _HUGE_VALUES


def shortened(extras: Params) -> Params:
    """The extras, of which the large ones have 11 significant bits, and so compress to half."""
    shorter = dict(extras)  # Whole numbers are left alone, since they may be positions.
    for name, array in extras.items():
        is_real = isinstance(array, np.ndarray) and array.dtype == np.float32
        if is_real and array.nbytes > _LARGE_BYTES and (array != np.rint(array)).any():
            bits = array.view(np.uint32) + (1 << _DROPPED_BITS - 1)
            shorter[name] = (bits >> _DROPPED_BITS << _DROPPED_BITS).view(np.float32)
    return shorter


@in_its_precision
def restore_derived(fit: Fitted) -> None:
    """Compute the sites of a loaded posterior that `rounded_sites` left out, in place."""
    missing = {name for name, draws in fit.params.items() if draws is None}
    fit.params.update(
        _derived(fit, {n: a for n, a in fit.params.items() if a is not None}, missing)
    )


def _derived(fit: Fitted, params: Params, names: set[str]) -> Params:
    """Some deterministic sites, (chain, draw, ...), from the sample sites among `params`."""
    if not names:
        return {}
    given = dataclasses.replace(fit, params=params)
    found = _each_derived(fit.model, fit.context, given.draws, tuple(sorted(names)))
    return {n: np.array(a).reshape(*given.chain_shape, *a.shape[1:]) for n, a in found.items()}


@functools.partial(jit, static_argnames="names")
def _each_derived(
    model: Generative, context: Context, draws: Params, names: tuple[str, ...]
) -> Params:
    def one(params: Params) -> Params:
        run = numpyro_model.run_prior(model, context, lambda name, _: params[name])
        return {name: run.params[name] for name in names}

    return jax.lax.map(one, draws)


def _answers(fit: Fitted, params: Params) -> tuple[np.ndarray, list[jax.Array]]:
    """(2, chains, draws, cells) means and variances; and the derived sites that `load` checks."""
    moments = np.stack(convergence.monitor(fit.model, fit.monitored, params), dtype=float)
    draws = dataclasses.replace(fit, params=params).draws
    derived = numpyro_model.implied(fit.model, fit.context, draws)[1]
    return np.nan_to_num(moments, posinf=0), jax.tree.leaves(derived)
