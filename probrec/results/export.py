"""A posterior as the groups that ArviZ reads, on ArviZ 0.23 and 1.x alike."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from probrec.core import SIDES, Cells, Factored, Params, Side, TwoStage, numpyro_model, side_of
from probrec.data.ids import append_ids
from probrec.ops import memory
from probrec.ops.settings import checked
from probrec.serving import factor_draws, predicting
from probrec.serving.asked_cells import read_cells
from probrec.serving.cell_request import CellRequest
from probrec.serving.draws import Draws, score_of
from probrec.serving.fitted import Fitted, in_its_precision
from probrec.serving.new_entries import (
    Entries,
    History,
    is_nameless,
    named,
    read_history,
    users_with_entries,
)
from probrec.serving.quick_frames import distinct
from probrec.serving.scorers.scorer import Scorer
from probrec.solvers import convergence

_SAMPLE = ("chain", "draw")

_LABEL_BYTES = 200
"""What a cell's label and ids take, as Python objects."""

Variables = dict[str, tuple[tuple[str, ...], np.ndarray]]
"""Each variable's dimensions and values, as `xarray.Dataset` takes them."""


@in_its_precision
def to_arviz(
    scorer: Scorer,
    asked: Entries | None,
    given: History | None,
    log_likelihood: bool,
    posterior_predictive: bool,
    factors: bool,
) -> Any:
    """See `Fit.to_arviz`."""
    fit = scorer.fit
    fit.require_posterior("An ArviZ export")
    checked("log_likelihood", log_likelihood, bool)
    checked("posterior_predictive", posterior_predictive, bool)
    checked("factors", factors, bool)
    if log_likelihood:
        fit.require_generative("The pointwise log likelihood, and so LOO,")
    if posterior_predictive:
        fit.require_generative("A posterior predictive simulation")
    history, query = read_history(fit, given), None
    if history is not None:  # One query serves the cells, and the entries of all its users.
        asked = history if asked is None else asked
        users = distinct(read_cells(fit, asked, is_nameless(history)).user)
        theirs = named(history, users)
        query = scorer.condition(append_ids(users, users_with_entries(theirs), "user"), theirs)
    if asked is None and fit.model.has(TwoStage):
        asked = _available_cells(scorer)
    if asked is None:
        request, draws, cells = None, scorer.draws, fit.monitored
        ids = fit.data.users[cells.user], fit.data.items[cells.item]
    else:
        request = CellRequest.of(scorer, asked, history, query)
        draws, cells, ids = request.query.draws, request.cells, request.asked[:2]
    frame = pd.DataFrame(dict(zip(SIDES, ids, strict=True)))
    _require_memory(draws, len(frame), log_likelihood + posterior_predictive, factors)

    import arviz as az
    import xarray as xr

    data = draws.data
    entries = {"entry": np.arange(len(data))}
    variables, coordinates = _posterior(fit, draws, frame, cells, request, factors)
    # The ids are variables, since ArviZ 1.x cannot summarise a dimension with several coordinates.
    constants = {
        "cell_user": coordinates.pop("cell_user"),
        "cell_item": coordinates.pop("cell_item"),
        "entry_user": ("entry", _coordinate(data.users)[data.user_index]),
        "entry_item": ("entry", _coordinate(data.items)[data.item_index]),
    }

    def sampled(variables: Variables, coordinates: dict[str, Any]) -> xr.Dataset:
        """From arrays that have one leading axis of draws."""
        shape = fit.chain_shape
        chained = {
            name: (_SAMPLE + dims, a.reshape(*shape, *a.shape[1:]))
            for name, (dims, a) in variables.items()
        }
        group = xr.Dataset(
            chained, dict(zip(_SAMPLE, map(range, shape), strict=True)) | coordinates
        )
        # A column's name may have a slash, which in a tree or a netCDF file separates groups.
        names = map(str, {*group.variables, *group.dims})
        return group.rename({name: name.replace("/", " per ") for name in names if "/" in name})

    groups = {"posterior": sampled(variables, coordinates)}
    if fit.stats:
        groups["sample_stats"] = sampled({n: ((), a.flatten()) for n, a in fit.stats.items()}, {})
    groups["observed_data"] = xr.Dataset({"value": ("entry", data.value.copy())}, entries)
    if data.weight is not None:
        constants["weight"] = "entry", data.weight.copy()
    groups["constant_data"] = xr.Dataset(constants, entries | {"cell": coordinates["cell"]})
    if log_likelihood or posterior_predictive:
        observed = CellRequest.of(scorer, data, query=query)
    if log_likelihood:
        values = predicting.log_likelihoods(observed, np.transpose).T
        groups["log_likelihood"] = sampled({"value": (("entry",), values)}, entries)
    if posterior_predictive:
        values = predicting.simulate(observed, fit.seed)
        groups["posterior_predictive"] = sampled({"value": (("entry",), values)}, entries)

    groups["posterior"].attrs = {
        "inference_library": "probrec",
        "model": repr(fit.model),
        "solver": repr(fit.solver),
    }
    tree = xr.DataTree.from_dict(groups)
    return az.from_datatree(tree) if az.__version__.startswith("0.") else tree


def _available_cells(scorer: Scorer) -> pd.DataFrame:
    """A few of the monitored cells, of those that could be picked."""
    data, cells = scorer.fit.data, scorer.fit.monitored.take(slice(None, None, 8))
    frame = pd.DataFrame({"user": data.users[cells.user], "item": data.items[cells.item]})
    is_available = CellRequest.of(scorer, frame).scores() > 0
    return frame[is_available] if is_available.any() else frame


def _require_memory(draws: Draws, cells: int, by_entry: int, factors: bool) -> None:
    """Arrays that are built in batches count twice: the batches, and the whole."""
    parts = {
        "Give fewer cells.": cells * (8 * draws.n_draws + _LABEL_BYTES),
        "Leave out log_likelihood and posterior_predictive, or keep fewer draws; `evaluate` "
        "compares fits on test data without them.": by_entry * len(draws.data) * 8 * draws.n_draws,
        "Leave out factors, or keep fewer draws.": (
            factors * 4 * sum(a.nbytes for a in draws.sites.values())
        ),
    }
    remedy = max(parts, key=parts.__getitem__)
    memory.require(sum(parts.values()), "This ArviZ export", remedy, on_device=False)


def _posterior(
    fit: Fitted,
    draws: Draws,
    frame: pd.DataFrame,
    cells: Cells,
    request: CellRequest | None,
    factors: bool,
) -> tuple[Variables, dict[str, Any]]:
    """The identified quantities, shared ones first, and their coordinates."""
    first = ~frame.assign(**{f"_{n}": a for n, a in (cells.columns or {}).items()}).duplicated()
    frame, cells = frame[first], cells.take(first.to_numpy())
    if frame.empty:
        raise ValueError("cells is empty. Give at least one, or leave it out for a sample.")
    ids = [pd.Index(frame[side], tupleize_cols=False) for side in SIDES]
    coordinates: dict[str, Any] = {
        "cell": _labels(*ids, *([range(len(frame))] if frame.duplicated().any() else [])),
        "cell_user": ("cell", _coordinate(ids[0])),
        "cell_item": ("cell", _coordinate(ids[1])),
    }

    if request is not None and fit.model.has(TwoStage):  # Its scorer names the weights.
        variables, labels = fit.scorer.posterior_variables()
        row, item = request.row[first], request.item[first]
        predictions = request.scorer.over_draws(request.query, row, item, np.transpose)
        variables |= _aligned_factors(draws) if factors else {}
        return variables | {"prediction": (("cell",), predictions.T)}, coordinates | labels

    sites = {name: draws.sites[name] for name in _identified(fit)}
    variables = {n: (_dimensions(n, a), a.copy()) for n, a in sites.items() if not side_of(n)}
    for site, lookup in draws.lookups.items():
        if site in variables and lookup.groups is not None:
            variables[site] = (f"{site}_group",), variables[site][1][:, : len(lookup.groups)]
            coordinates[f"{site}_group"] = _coordinate(pd.Index(lookup.groups))
    predictions = draws.map(score_of, np.transpose, cells)
    variables |= _noise(fit) | {"prediction": (("cell",), predictions.T)}

    sites |= _aligned_factors(draws) if factors else {}
    for name, values in sites.items():
        if side := side_of(name):
            catalogue = getattr(draws.data, f"{side}s")
            rows = np.arange(len(catalogue))
            if not factors:
                rows = convergence.exported_rows(cells, side, len(rows))
            if len(rows):
                variables[name] = _dimensions(name, values), values[:, rows]
                coordinates[side] = _coordinate(catalogue[rows])
    return variables, coordinates


def _identified(fit: Fitted) -> list[str]:
    """The sites that the model calls identified, less constants, whose R-hat is undefined."""
    draws, sampled = fit.draws, numpyro_model.sampled(fit.model, fit.context)
    sites = {name: draws[name] for name in fit.model.identified_sites(draws)}
    return [n for n, a in sites.items() if a.size and (n in sampled or (a != a[0]).any())]


def _noise(fit: Fitted) -> Variables:
    """The monitored cells' mean standard deviation, if no one site stands for the noise."""
    if fit.model.generative:
        _, variances = convergence.monitor(fit.model, fit.monitored, fit.params)
        noise = np.sqrt(variances).mean(-1).ravel()
        scale = fit.draws.get("noise_scale", np.full_like(noise, noise[0]))
        if np.isfinite(noise).all() and not (
            scale.shape == noise.shape and np.allclose(noise, scale)
        ):
            return {"noise_sd": ((), noise)}
    return {}


def _aligned_factors(draws: Draws) -> Params:
    if draws.model.has(Factored):
        factors = {f"{side}_factors": factor_draws.aligned(draws, side) for side in SIDES}
        if factors["item_factors"].size:
            return factors
    raise ValueError(f"{draws.model!r} has no factors to export. Leave factors= out.")


def _dimensions(name: str, values: np.ndarray) -> tuple[str, ...]:
    """Names for the axes that follow the draws'."""
    side: Side | None = side_of(name)
    if side and name == f"{side}_factors" and values.ndim == 3:
        return side, "factor"
    named = (side,) if side else ()
    return *named, *(f"{name}_dim_{axis}" for axis in range(values.ndim - 1 - len(named)))


def _coordinate(ids: pd.Index) -> np.ndarray:
    """Numbers and text as they are. ArviZ and netCDF cannot index by other ids, so as text."""
    if ids.dtype.kind in "iuf" or pd.api.types.is_string_dtype(ids):
        return ids.to_numpy(copy=True)
    codes, distinct = ids.factorize()
    return _labels(distinct)[codes]


def _labels(*columns: Iterable[Any]) -> np.ndarray:
    """A distinct text for each distinct row, such as "42, 50"; quoted where that is needed."""
    rows = list(zip(*columns, strict=True))
    labels = [", ".join(map(str, row)) for row in rows]
    if len(set(labels)) < len(labels):
        labels = [", ".join(map(repr, row)) for row in rows]
    return np.array(labels, object)
