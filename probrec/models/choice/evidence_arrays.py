"""`Evidence` as the named arrays of a fit's context, which are saved with it.

The names are "facts/NAME", "units/SOURCE/SCORE" and "dense/SOURCE/NAME". A sparse array is stored
as its parts, under "sparse/SOURCE/NAME/PART".
"""

import dataclasses

import numpy as np
from scipy import sparse

from probrec.core import Params
from probrec.models.choice import logit, utilities
from probrec.models.choice.evidence import Evidence
from probrec.models.sources.source import Estimates

_SPARSE_PARTS = ("data", "indices", "indptr", "shape")


def to_extras(evidence: Evidence) -> Params:
    """All its arrays by name."""
    extras = {f"facts/{name}": array for name, array in evidence.facts.items()}
    extras |= {f"units/{name}": unit for name, unit in evidence.units.items()}
    for source, estimates in evidence.estimates.items():
        for name, array in estimates.items():
            if sparse.issparse(array):
                extras |= {f"sparse/{source}/{name}/{p}": getattr(array, p) for p in _SPARSE_PARTS}
            else:
                extras[f"dense/{source}/{name}"] = array
    return {name: np.asarray(array) for name, array in extras.items()}


def with_extras(evidence: Evidence, extras: Params) -> Evidence:
    """The inverse of `to_extras`, given the sources."""
    groups: dict[str, Params] = {kind: {} for kind in ("facts", "units", "dense", "sparse")}
    for place, array in extras.items():
        kind, _, name = place.partition("/")
        groups[kind][name] = array
    parts, arrays = groups["sparse"], groups["dense"]
    for name in dict.fromkeys(place.rpartition("/")[0] for place in parts):
        *stored, shape = (parts[f"{name}/{part}"] for part in _SPARSE_PARTS)
        arrays[name] = sparse.csr_array(tuple(stored), tuple(shape.tolist()))
    estimates = {name: Estimates() for name in evidence.sources}
    for place, array in arrays.items():
        source, _, name = place.partition("/")
        estimates[source][name] = array
    return dataclasses.replace(
        evidence, estimates=estimates, facts=groups["facts"], units=groups["units"]
    )


def check(evidence: Evidence, draws: Params) -> None:
    """Raise an error if the arrays of a loaded fit, and its draws, do not belong together."""
    facts, sources = evidence.facts, len(evidence.sources)
    weights = len(logit.QUESTIONS), len(utilities.labels(evidence.names, evidence.n_covariates))
    shapes = {
        **dict.fromkeys(("picks", "popularity", "offset"), (evidence.data.n_items,)),
        **dict.fromkeys(("activity", "repeats"), (2,)),
        **dict.fromkeys(("when", "unit weight"), ()),
        "inside": facts["inside"].shape[:1],
        "scale": (2 * bool(len(facts["scale"])),),
        "widths": (sources,),
        "mode": weights,
    }
    if shapes != {name: array.shape for name, array in facts.items()}:
        raise ValueError("the facts about the sources have the wrong shapes")
    of_draws = {"weights": weights, "lift": (len(logit.WHENS), sources)}
    if any(of_draws.get(name) != array.shape[1:] for name, array in draws.items()):
        raise ValueError("the weights are not those of the sources")
    if min(evidence.units.values()) <= 0 or facts["when"] not in (0, 1):
        raise ValueError("a score's unit or the usual question is out of range")
    for estimates in evidence.estimates.values():
        for array in filter(sparse.issparse, estimates.values()):
            array.check_format()  # SciPy's products trust the indices.
    evidence.block(evidence.probe())
