"""Reading a NumPyro model: its densities, its starting values and draws from its prior."""

import contextlib
import itertools
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, cast

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.transforms import biject_to

from probrec.core import padding
from probrec.core.capabilities import AllCells
from probrec.core.context import Cells, Context, Params, Scalar, side_of
from probrec.core.recommender import Generative
from probrec.ops import sums
from probrec.ops.backend import compiled, jit, optimization_level
from probrec.ops.buckets import power_of_two

Choose = Callable[[str, Distribution], Scalar]
"""Gives a sample site's value from its name and its distribution."""

_STARTING_JITTER = 0.1
"""In units of a site's typical size. Factors that all started at 0 would stay there."""

_DRAWS_AT_ONCE = 32
"""Batches of one size compile once, for any larger number of draws."""

_TYPICAL_RANK = 8
"""For a rough count of the work, which only decides how hard the compiler should try."""

_HANDLERS = threading.RLock()
"""NumPyro has one stack of handlers for all threads. Only tracing needs it, not compiled code."""


class HasPrior(Protocol):
    """A model, or a part of one, with NumPyro statements for its sites."""

    def prior(self, data: Context) -> None: ...


class Run(NamedTuple):
    """One pass through a prior."""

    params: Params  # sample and deterministic sites
    sites: dict[str, dict[str, Any]]  # NumPyro's trace, `numpyro.factor` terms included

    def log_prior(self) -> jax.Array:
        total = jnp.zeros(())
        for site in self.sites.values():
            if site["type"] == "sample":
                scale = 1.0 if site["scale"] is None else site["scale"]
                total += jnp.sum(scale * site["fn"].log_prob(site["value"]))
        return total


def run_prior(model: HasPrior, context: Context, choose: Choose) -> Run:
    """Run the prior with `choose` in place of sampling."""

    def substitute(site: dict[str, Any]) -> Scalar | None:
        if site["type"] == "plate" and site["value"] is None:
            # Use the whole plate, which gives exactly the density that a subsample would estimate.
            site["args"] = site["args"][0], None
            return jnp.arange(site["args"][0])
        latent = site["type"] == "sample" and not site["is_observed"]
        return choose(site["name"], site["fn"]) if latent else None

    trace = handlers.trace(handlers.substitute(model.prior, substitute_fn=substitute))
    with _HANDLERS, handlers.block():  # The caller's own handlers must not see these sites.
        sites = trace.get_trace(context)
    params = {
        name: jnp.asarray(site["value"], float)
        for name, site in sites.items()
        if site["type"] in ("sample", "deterministic") and not site.get("is_observed")
    }
    return Run(params, sites)


def log_prior(model: Generative, context: Context, params: Params) -> jax.Array:
    """The prior's log density at `params`."""
    return run_prior(model, context, lambda name, _: params[name]).log_prior()


def observed_terms(model: Generative, params: Params, cells: Cells) -> jax.Array:
    """Each entry's term in the log likelihood. A weight is a power of the cell's density."""
    terms = cells.weight * model.log_prob(params, cells)
    if model.has(AllCells):
        terms -= cast(AllCells, model).absent(params, cells.user, cells.item)
    return terms


def unobserved_term(
    model: Generative, context: Context, params: Params, key: jax.Array | None = None
) -> Scalar:
    """The rest of the log likelihood: zero unless absence is informative."""
    if not model.has(AllCells):
        return 0.0
    return cast(AllCells, model).absent_total(params, context, key)


@jit
def log_joint(model: Generative, context: Context, params: Params, cells: Cells) -> jax.Array:
    """The log density of the parameters and the data."""
    likelihood = sums.entry_sum(observed_terms, model, params, cells)
    return log_prior(model, context, params) + likelihood + unobserved_term(model, context, params)


def _is_real(fn: Distribution) -> bool:
    """Whether a distribution's values are unconstrained."""
    return innermost(fn.support) is constraints.real


def _is_scale(fn: Distribution) -> bool:
    """Whether a distribution's values are positive numbers or positive definite matrices."""
    support = innermost(fn.support)
    return hasattr(support, "lower_bound") or support is constraints.positive_definite


def _moment(fn: Distribution, name: str, otherwise: Scalar) -> jax.Array:
    """A prior's mean or variance where it has a finite one."""
    with contextlib.suppress(NotImplementedError):
        moment = getattr(fn, name)
        otherwise = jnp.where(jnp.isfinite(moment), moment, otherwise)
    return jnp.broadcast_to(otherwise, fn.shape())


def center(fn: Distribution) -> jax.Array:
    """A prior's mean or, failing that, a plain value in its support."""
    if fn.support.is_discrete:
        raise ValueError("A prior has a discrete site. Sum it out: solvers need continuous ones.")
    transform = biject_to(fn.support)
    return _moment(fn, "mean", transform(jnp.zeros(transform.inverse_shape(fn.shape()))))


def _typical(starts: Params, name: str, fn: Distribution) -> jax.Array:
    """Where the model starts a site, or else its prior's center."""
    return jnp.broadcast_to(starts[name], fn.shape()) if name in starts else center(fn)


def unit(model: Generative, context: Context, name: str, fn: Distribution) -> Scalar:
    """The typical size of a site's unconstrained value."""
    if name in (units := model.units(context)):
        return units[name]
    return jnp.sqrt(_moment(fn, "variance", 1.0)) if side_of(name) and _is_real(fn) else 1.0


@jit
def initial(model: Generative, context: Context, deviates: Params) -> Params:
    """Starting values. The sites in `deviates` are jittered by them, to break symmetry."""
    starts = model.starts(context)

    def choose(name: str, fn: Distribution) -> jax.Array:
        value = _typical(starts, name, fn)
        if name not in deviates:
            return value
        transform = biject_to(fn.support)
        free = transform.inv(value)
        deviate = deviates[name][..., : free.shape[-1]]  # a simplex, say, has fewer free values
        return transform(free + _STARTING_JITTER * unit(model, context, name, fn) * deviate)

    return run_prior(model, context, choose).params


def shapes(model: Generative, context: Context) -> dict[str, jax.ShapeDtypeStruct]:
    """The parameters' shapes, found without computing anything."""
    return initial.eval_shape(model, context, {})


def sampled(model: HasPrior, context: Context) -> dict[str, bool]:
    """The names of the sample sites, each with whether it is a scale or a precision."""
    return _of_each_site(model, context, _is_scale)


def elementwise(model: Generative, context: Context) -> set[str]:
    """The sample sites whose values are each free within an interval, unlike a simplex's."""
    axes = _of_each_site(model, context, lambda fn: innermost(fn.support).event_dim)
    return {name for name, count in axes.items() if not count}


def unbounded(model: Generative, context: Context) -> tuple[set[str], set[str]]:
    """The sample sites whose values may be any real numbers, and those that may be any positive."""
    supports = _of_each_site(model, context, lambda fn: innermost(fn.support))
    real, positive = (
        {name for name, support in supports.items() if support is kind}
        for kind in (constraints.real, constraints.positive)
    )
    return real, positive


def innermost(support: constraints.Constraint) -> constraints.Constraint:
    """A support without the wrappers that make a batch of values one event."""
    while hasattr(support, "base_constraint"):
        support = support.base_constraint
    return support


def _of_each_site(
    model: HasPrior, context: Context, fact: Callable[[Distribution], Any]
) -> dict[str, Any]:
    facts = {}

    def choose(name: str, fn: Distribution) -> jax.Array:
        facts[name] = fact(fn)
        return center(fn)

    jax.eval_shape(lambda model, context: run_prior(model, context, choose).params, model, context)
    return facts


@jit
def implied(model: Generative, context: Context, draws: Params) -> tuple[dict[str, Any], Params]:
    """Given each draw, the sample sites' supports and the shared deterministic sites' values."""

    def one(params: Params) -> tuple[dict[str, Any], Params]:
        run = run_prior(model, context, lambda name, _: params[name])
        priors = {n: run.sites[n]["fn"] for n in run.params if run.sites[n]["type"] == "sample"}
        derived = {n: a for n, a in run.params.items() if n not in priors and not side_of(n)}
        return {name: fn.support for name, fn in priors.items()}, derived

    return jax.lax.map(one, draws)


def complete(model: Generative, context: Context, given: Params, key: jax.Array | None) -> Params:
    """`given`, with the other sites drawn from their priors or, with no key, at typical values."""
    numbers, starts = itertools.count(), model.starts(context) if key is None else {}

    def choose(name: str, fn: Distribution) -> jax.Array:
        if name in given:
            return given[name]
        if key is None:
            return _typical(starts, name, fn)
        return fn.sample(jax.random.fold_in(key, next(numbers)))

    return run_prior(model, context, choose).params


def prior_rows(model: Generative, context: Context, draws: Params, key: jax.Array | None) -> Params:
    """For each draw of the shared sites, the rows of `context`'s users and items, as `complete`."""
    # No row depends on a group's effect, and without those every fold has the same shapes.
    shared = {name: a for name, a in draws.items() if not side_of(name)}
    shared = padding.sites(model, shared, lambda _: 0)
    context = padding.context(model, context, lambda _: 0)
    count = len(next(iter(draws.values())))
    floats = count * (context.n_users + context.n_items) * _TYPICAL_RANK
    run = compiled(_prior_rows, level=optimization_level(floats))
    size, batches = min(power_of_two(count), _DRAWS_AT_ONCE), []
    for begin in range(0, count, size):
        numbers = np.arange(begin, begin + size).clip(max=count - 1)
        some = {name: np.asarray(a)[numbers] for name, a in shared.items()}
        batches.append(run(model, context, some, numbers, key))
    return jax.tree.map(lambda *pieces: np.concatenate(pieces)[:count], *batches)


def _prior_rows(
    model: Generative, context: Context, shared: Params, numbers: jax.Array, key: jax.Array | None
) -> Params:
    def one(arguments: tuple[Params, jax.Array]) -> Params:
        subkey = None if key is None else jax.random.fold_in(key, arguments[1])
        rows = complete(model, context, arguments[0], subkey)
        return {name: a for name, a in rows.items() if side_of(name)}

    return jax.lax.map(one, (shared, numbers))
