"""Whether the parts of a loaded fit belong together."""

from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd
from numpyro.distributions import constraints

from probrec.core import SIDES, Context, Generative, Recommender, TwoStage, numpyro_model, side_of
from probrec.data import Interactions
from probrec.data.interactions import ENTRY_FIELDS
from probrec.data.kinds import Kind
from probrec.ops.settings import NonNegative, Whole, checked
from probrec.serving.fitted import Fitted, in_its_precision
from probrec.solvers.solver import Solver

Shape = tuple[int, ...]

_TYPES: dict[str, Any] = {
    "model": Recommender,
    "solver": Solver,
    "data": Interactions,
    "context": Context,
    "params": dict,
    "history": pd.DataFrame,
    "stats": dict | None,
    "trials": pd.DataFrame | None,
    "details": dict,
    "choice": Fitted | None,
}


def check(fit: Fitted, built_in: bool) -> None:
    """Raise a `ValueError` that names the first fault.

    Args:
        built_in: whether the model is probrec's. Another may keep NaN or infinity on purpose,
            in anything but a sample site.
    """
    for name, kind in _TYPES.items():
        _require(isinstance(getattr(fit, name), kind), f"{name} is of the wrong type")
    checked("seed", fit.seed, Whole)
    notes = fit.details.get("notes", [])
    _require(isinstance(notes, list | tuple), "the notes are not a list")
    _require(all(isinstance(note, str) for note in notes), "a note is not text")
    _require(fit.history.empty or fit.history.index.dtype.kind in "iuf", "a step is not a number")
    _require(
        (fit.choice is None) == (fit.model.fitted_apart is None),
        "the fit of choice does not belong",
    )
    if fit.choice is not None:
        _require(fit.choice.data.items.equals(fit.data.items), "the two fits' items differ")
        check(fit.choice, built_in)
    _check_data(fit.data)
    _check_context(fit.context, fit.data, built_in)

    _require(bool(fit.params), "there are no parameters")
    leading = np.shape(next(iter(fit.params.values())))[:2] if fit.is_posterior else ()
    _require(not fit.is_posterior or (len(leading) == 2 and all(leading)), "there are no draws")
    for name, array in (fit.stats or {}).items():
        _check_array(f"stats/{name}", array, leading, finite=False)
    for name, array in fit.params.items():
        _check_rows(f"params/{name}", array, fit.data, leading, built_in)
    if fit.model.has(Generative):
        _check_sites(fit, leading)
    elif fit.model.has(TwoStage):
        fit.scorer.check()
    elif built_in:
        _check_shapes(fit.params, dict(_declared_shapes(fit)), "iuf")


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


def _check_array(
    name: str, array: Any, shape: Shape, kinds: str = "biuf", finite: bool = True
) -> None:
    _require(isinstance(array, np.ndarray), f"{name} is not an array")
    _require(array.shape == shape, f"{name} has shape {array.shape}, where {shape} is expected")
    _require(array.dtype.kind in kinds, f"{name} has the type {array.dtype}")
    if finite and array.size:  # The extremes show NaN too, with no copy.
        _require(np.isfinite([array.min(), array.max()]).all(), f"{name} is not finite")


def _check_rows(path: str, array: Any, data: Interactions, leading: Shape, finite: bool) -> None:
    """Hold an array to the naming rule: `user_...` has a row for each user."""
    if side := side_of(path.removeprefix("params/").removeprefix("context/extras/")):
        leading = (*leading, len(getattr(data, f"{side}s")))
    shape = (*leading, *np.shape(array)[len(leading) :])
    _check_array(path, array, shape, "biuf" if finite else np.asarray(array).dtype.kind, finite)


def _check_data(data: Interactions) -> None:
    entries = (len(data),)
    _require(len(data), "the data has no entries")
    checked("has_values", data.has_values, bool)
    checked("kind", data.kind, Kind | None)
    for name in ENTRY_FIELDS:
        column = getattr(data, name)
        _require(column is None or len(column) == len(data), f"data/{name} has the wrong length")
    _check_array("data/value", data.value, entries, "iuf")
    if data.scale is not None:
        low, high = checked("scale", data.scale, tuple[float, ...])
        _require(low < high, "the rating scale is empty")
    if data.weight is not None:
        _check_array("data/weight", data.weight, entries, "iuf")
        _require(data.weight.min() >= 0, "data/weight is negative")
    if data.time is not None:
        _check_array("data/time", data.time, entries, "biufmM", finite=False)
    if data.shown is not None:
        _check_array("data/shown", data.shown, entries, "b")
    for side in SIDES:
        ids, index = getattr(data, f"{side}s"), getattr(data, f"{side}_index")
        _require(ids.is_unique and not ids.hasnans, f"data/{side}s has repeated or missing ids")
        _check_positions(f"data/{side}_index", index, len(ids))
    part = data.part
    while part is not None:
        for size in (part.test, part.validation, part.users):
            checked("a split's size", size, NonNegative)
        part = part.parent
    if (log := data.event_log) is not None:
        _check_positions("the event log's entry", log["entry"].to_numpy(), len(data))
        for name in log.columns.intersection(["value", "weight"]):
            _check_array(f"the event log's {name}", log[name].to_numpy(), (len(log),))


def _check_positions(name: str, index: np.ndarray, size: int) -> None:
    _check_array(name, index, (len(index),), "iu", finite=False)
    _require(((index >= 0) & (index < size)).all(), f"{name} is out of range")


def _check_context(context: Context, data: Interactions, built_in: bool) -> None:
    for name, array in context.fields().items():
        if name != "extras":
            shape = (len(getattr(data, f"{side}s")),) if (side := side_of(name)) else ()
            _check_array(f"context/{name}", array, shape, "f", name not in ("low", "high"))
    _require(context.spread > 0, "context/spread is not positive")
    low, high = context.low, context.high
    _require(low <= high and low < np.inf and high > -np.inf, "the context's scale is empty")
    for side in SIDES:
        # One process's share of the data has fewer.
        counts = getattr(data, f"{side}_counts").astype(context.counts(side).dtype)
        _require((counts <= context.counts(side)).all(), f"context/{side}_counts is not the data's")
        _require(context.weights(side).min() >= 0, f"context/{side}_weights is negative")
    for name, extra in context.extras.items():
        if built_in or isinstance(extra, np.ndarray):
            _check_rows(f"context/extras/{name}", extra, data, (), built_in)


@in_its_precision
def _check_sites(fit: Fitted, leading: Shape) -> None:
    """Hold the parameters to the NumPyro model's shapes, supports and deterministic sites."""
    sites = numpyro_model.shapes(fit.model, fit.context)
    params = {n: a for n, a in fit.params.items() if n not in fit.model.generated_quantities}
    _check_shapes(params, {name: leading + site.shape for name, site in sites.items()}, "f")
    draws = fit.draws
    # Values are held to these by sign alone, since a fold-in changes the context and not them.
    supports, derived = jax.device_get(numpyro_model.implied(fit.model, fit.context, draws))
    for name, support in supports.items():
        _check_array(f"params/{name}", draws[name], draws[name].shape)
        _require(_suits(draws[name], support), f"params/{name} is outside its prior's support")
    for name, afresh in derived.items():
        clear = np.abs(afresh) > 1e-4 * np.abs(afresh).max(initial=0)  # Rounding may flip the rest.
        agrees = (np.sign(draws[name]) == np.sign(afresh)) & np.isfinite(draws[name])
        _require(agrees[clear].all(), f"params/{name} is not what the model makes it")


def _suits(values: np.ndarray, support: Any) -> Any:
    """Unlike `support.check`, this admits what rounding or a mode leaves on the edge."""
    support = numpyro_model.innermost(support)
    if isinstance(support, type(constraints.positive_definite)):
        spectrum = np.linalg.eigvalsh(values)
        return (spectrum[..., :1] > -1e-4 * spectrum[..., -1:]).all()
    if isinstance(support, type(constraints.ordered_vector)):
        return (np.diff(values) >= 0).all()
    return np.any(getattr(support, "lower_bound", -1) < 0) or values.min(initial=0) >= 0


def _check_shapes(params: Mapping[str, Any], shapes: Mapping[str, Shape], kinds: str) -> None:
    strays = ", ".join(sorted(params.keys() ^ shapes.keys()))
    _require(not strays, f"the model and its parameters disagree about {strays}")
    for name, shape in shapes.items():
        _check_array(f"params/{name}", params[name], shape, kinds, finite=False)


def _declared_shapes(fit: Fitted) -> Iterator[tuple[str, Shape]]:
    """From a baseline's `axes`."""
    sizes = {"user": fit.data.n_users, "item": fit.data.n_items}
    for name, axes in fit.model.axes.items():
        sizes = dict(zip(axes, np.shape(fit.params.get(name, 0)), strict=False)) | sizes
        yield name, tuple(sizes.get(axis, 0) for axis in axes)
