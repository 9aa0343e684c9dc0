"""Whether Markov chains have converged, judged on predictions and on the identified sites.

Factors are identified only up to rotation, so their R-hat is large in a perfectly good run.
"""

import contextlib
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from probrec.core import (
    Cells,
    Context,
    Generative,
    Lookup,
    Params,
    Side,
    TwoStage,
    padding,
    side_of,
)
from probrec.core.lookups import DRAW_NUMBER, encoded, unseen, unseen_groups
from probrec.data import Interactions
from probrec.ops import executors, mixing
from probrec.ops.backend import compiled

MOST_R_HAT, MOST_ERROR, SHARE = 1.05, 0.05, 0.95
"""The rule: this share of the monitored cells is within the limits of R-hat and Monte Carlo error.
An error of 5% of the predictive spread adds only 0.25% to a prediction's mean squared error."""

MOST_SITE_R_HAT = 1.09
"""For every value that is exported. Even rounded, it is then under the customary 1.1."""

_MOST_ROWS = 500
"""A side with more rows is cut down to those of the cells, to keep `az.summary` quick."""

_MONITORED = 400
"""Cells to monitor. The 5% that may fail are then 20, so no single cell decides."""

_UNTIMED = 100
"""If the model reads times, this many more cells have none. The rule is applied to them apart."""

_VALUES_AT_ONCE = 2**10
"""R-hat takes several copies of the draws in double precision, which this bounds."""

_BATCH_BYTES, _DRAWS_AT_ONCE = 2**25, 25
"""Draws are scored in batches of one size, which bounds the memory and compiles once."""


class ConvergenceWarning(UserWarning):
    """An MCMC fit failed its own convergence check."""


class Diagnostics(NamedTuple):
    """The convergence check of an MCMC fit.

    Attributes:
        r_hat: the R-hat that 95% of the monitored predictions stay within.
        error: likewise for their Monte Carlo error, as a share of the predictive spread.
        ess: the effective sample size that 95% of them reach.
        worst_r_hat: the largest R-hat of any value that `to_arviz` exports by default.
    """

    chains: int
    draws: int
    divergences: int
    r_hat: float
    error: float
    ess: float
    worst_r_hat: float = 1.0

    @property
    def problems(self) -> list[str]:
        """Each condition of the rule that failed, with what to do about it."""
        found = []
        if self.chains < 2:
            found.append("One chain cannot show convergence. Use chains=2 or more.")
        if self.divergences:
            found.append(
                f"{self.divergences} draw(s) diverged, so part of the posterior may have been "
                "missed. Raise target_accept toward 0.99, or fix the model's scales."
            )
        if np.isnan(self.r_hat):
            found.append("There are too few distinct draws to check. Use more warmup and draws.")
        if self.r_hat > MOST_R_HAT:
            found.append(
                f"The chains disagree about predictions: R-hat reaches {self.r_hat:.3f}, over "
                f"{MOST_R_HAT}. Run longer (more warmup, draws or thin), or use a lower rank."
            )
        elif self.worst_r_hat > MOST_SITE_R_HAT:
            found.append(
                f"The chains disagree about a value that to_arviz exports: its R-hat is "
                f"{self.worst_r_hat:.3f}, over {MOST_SITE_R_HAT}. Run longer (more draws or thin)."
            )
        if self.error >= MOST_ERROR:
            found.append(
                f"Monte Carlo error reaches {self.error:.1%} of the predictive spread, over "
                f"{MOST_ERROR:.0%}. Use more draws."
            )
        return found

    @property
    def converged(self) -> bool:
        return not self.problems

    def __str__(self) -> str:
        if self.problems:
            return " ".join(["The chains have not converged.", *self.problems])
        return (
            f"Converged: 95% of the monitored predictions have R-hat within {self.r_hat:.3f} and "
            f"Monte Carlo error within {self.error:.1%} of their spread. No exported value has an "
            f"R-hat over {self.worst_r_hat:.3f}."
        )


def monitored_cells(data: Interactions, context: Context, lookups: dict[str, Lookup]) -> Cells:
    """Distinct cells of users and items with entries, the same on every call.

    Half are drawn in proportion to activity, as test cells are, and half evenly. Each has the time
    and the context of one of its user's entries, but some are in no group of times.
    """
    random = np.random.default_rng(0)
    timed = [n for n, each in lookups.items() if each.groups is not None and each.column == "time"]
    count = _MONITORED + _UNTIMED * bool(timed)

    def rows(counts: np.ndarray) -> np.ndarray:
        weights = [np.asarray(w, float) for w in (counts, counts > 0)]
        return np.concatenate([random.choice(len(w), count // 2, p=w / w.sum()) for w in weights])

    user, item = np.unique([rows(context.user_counts), rows(context.item_counts)], axis=1)
    if not lookups:
        return Cells(user, item)
    entry = np.zeros(data.n_users, int)
    np.maximum.at(entry, data.user_index, np.arange(len(data)))
    columns = encoded(lookups, data, user, item, entry[user])
    columns |= {name: np.where(_untimed(len(user)), -1, columns[name]) for name in timed}
    return Cells(user, item, columns=columns | unseen_groups(lookups, columns, user, item))


def _untimed(count: int) -> np.ndarray:
    """Which of so many monitored cells have no time, if the model reads times."""
    return np.arange(count) % (1 + _MONITORED // _UNTIMED) == 1


def _moments(model: Generative, params: Params, cells: Cells) -> tuple[jax.Array, jax.Array]:
    def one(draw: Params) -> tuple[jax.Array, jax.Array]:
        variance = 0.0  # makes the rule stricter for a distribution that has none
        with contextlib.suppress(NotImplementedError):
            variance = cells.apply(model.cell, draw).variance
        return cells.apply(model.score, draw), jnp.broadcast_to(variance, cells.user.shape)

    return jax.lax.map(one, params)


def monitor(model: Generative, cells: Cells, params: Params) -> tuple[np.ndarray, np.ndarray]:
    """The cells' predictions and noise variances, each (chains, draws, cells)."""
    chains, draws = next(iter(params.values())).shape[:2]
    count, cells = (
        len(cells.user),
        jax.tree.map(lambda a: np.resize(a, _MONITORED + _UNTIMED), cells),
    )

    size = sum(a[0, 0].nbytes for a in params.values())
    at_once = int(np.clip(_BATCH_BYTES // size, 1, _DRAWS_AT_ONCE))

    def chain_moments(chain: int) -> np.ndarray:
        batches = []
        for begin in range(0, draws, at_once):
            numbers = np.arange(begin, begin + at_once).clip(max=draws - 1)
            some = padding.sites(model, {name: a[chain, numbers] for name, a in params.items()})
            some[DRAW_NUMBER] = (chain * draws + numbers).astype(np.int32)
            batches.append(np.stack(compiled(_moments)(model, some, cells)))
        return np.hstack(batches)[:, :draws, :count]

    means, variances = np.stack(executors.in_threads(chain_moments, range(chains)), axis=1)
    return means, variances


def exported_rows(cells: Cells, side: Side, size: int) -> np.ndarray:
    """The rows of a side's sites that are checked and exported, out of `size`."""
    rows = np.arange(size)
    return rows if size <= _MOST_ROWS else np.intersect1d(rows, getattr(cells, side))


def _worst_r_hat(model: Generative, cells: Cells, params: Params, **derived: np.ndarray) -> float:
    """The largest R-hat among the identified sites and `derived` draws."""
    names = list(params)
    if not model.has(TwoStage):
        names = model.identified_sites({name: a[0] for name, a in params.items()})
    sites = {name: params[name] for name in names}
    worst = 1.0
    for name, draws in (sites | derived).items():
        if side := side_of(name):
            draws = draws[:, :, exported_rows(cells, side, draws.shape[2])]
        draws = draws.reshape(*draws.shape[:2], -1)
        draws = draws[..., np.ptp(draws, axis=(0, 1)) > 0]  # A constant has no R-hat.
        for begin in range(0, draws.shape[2], _VALUES_AT_ONCE):
            r_hat = mixing.r_hat(draws[..., begin : begin + _VALUES_AT_ONCE])
            worst = max(worst, float(np.nan_to_num(r_hat, nan=1.0).max()))
    return worst


def diagnose(model: Generative, cells: Cells, params: Params, divergences: int = 0) -> Diagnostics:
    """Apply the rule to draws of shape (chains, draws, ...)."""
    if model.has(TwoStage):  # Its weights are identified, so they are judged as they are.
        means = params["weights"].reshape(*params["weights"].shape[:2], -1)
        variances = np.zeros_like(means)
    else:
        means, variances = monitor(model, cells, params)
    chains, draws, _ = means.shape
    if draws < 4:  # Each half of a chain needs two for a variance.
        return Diagnostics(chains, draws, divergences, np.nan, np.nan, np.nan)
    with np.errstate(invalid="ignore", divide="ignore"):
        r_hat, ess = mixing.r_hat(means), mixing.effective_size(means)
        variance = means.var((0, 1), dtype=float)
        error = np.sqrt(variance / ess / (variance + np.nan_to_num(variances.mean((0, 1)))))
        noise = np.sqrt(variances).mean(-1)
        worst_r_hat = _worst_r_hat(model, cells, params, prediction=means, noise_sd=noise)
    is_unseen = np.zeros(len(r_hat), bool)
    for site in model.group_sites():
        is_unseen |= cells.columns[unseen(site)] > 0
    # Only the cells without times are set apart, so that they cannot outvote any of the others.
    is_apart = _untimed(len(r_hat)) & is_unseen[_untimed(len(r_hat))].all()
    found = np.array([r_hat, error, -ess])
    # A prediction at the end of a scale can be the same in every draw, and then has no R-hat.
    is_constant = np.isnan(r_hat) & np.isfinite(means).all((0, 1))
    is_judged = ~is_constant | is_constant.all()
    masks = is_judged & is_apart, is_judged & ~is_apart
    kinds = [found[:, some] for some in masks if some.any()]
    worst = np.max([np.quantile(each, SHARE, axis=1, method="higher") for each in kinds], axis=0)
    return Diagnostics(chains, draws, divergences, *np.abs([*worst, worst_r_hat]).tolist())
