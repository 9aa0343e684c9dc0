"""The `Choice` of format version 2, restated as a case of the conditional logit.

It summed linear scores, and took the sum s to a probability by

    sigmoid(a + b n + e t + f t |t|),    t = asinh(s exp(c + d n)),    n = log(1 + the user's picks)

The logarithm of that is the logit's pooled term. With the logit's other weights at 0, each user's
probabilities are the old ones over their sum, so every list keeps its order.
"""

from typing import Any

import numpy as np
from scipy import sparse

from probrec.ops.sampling import cell_uniforms

Json = dict[str, Any]
Arrays = dict[str, np.ndarray]

_WEIGHINGS: dict[str, Json] = {
    "all alike": {},
    "value": {"by": "value"},
    **{f"half-life {picks}": {"half_life": picks} for picks in (1, 4, 16)},
}
"""Version 2 had a weight of each source for each of these, in this order."""

_BANDS = (0, 1, 4, 8, 16, 32, 64, 128)
_QUESTIONS, _COVARIATES = 8, 4

_ACTIVITY_UNIT = 100
"""n is stored over this, which keeps it within the range that covariates are clipped to."""


def restate_choice(fit: Json, arrays: Arrays) -> None:
    """Rewrite a fit of `Choice`, or the one that a `ChoiceAndRating` holds."""
    if fit.get("choice"):
        _restate(fit["choice"]["fit"], arrays, "choice/")
        fit["model"]["fields"]["choice"] = fit["choice"]["fit"]["model"]
    _restate(fit, arrays, "")


def _restate(fit: Json, arrays: Arrays, prefix: str) -> None:
    fields = fit["model"]["fields"]
    if not (
        isinstance(fields.get("blend"), dict) and fields["blend"].get("class") == "probrec.Blend"
    ):
        return
    blend = {
        n: v["tuple"] if isinstance(v, dict) else v
        for n, v in fields.pop("blend")["fields"].items()
    }
    old = {name: arrays.pop(place["array"]) for name, place in fit["params"]["dict"].items()}
    data = {name: arrays[place["array"]] for name, place in fit["data"]["arrays"].items()}
    weight = data.get("weight", np.ones(len(data["value"])))
    unit = weight[weight > 0].mean(dtype=float)
    data["amount"] = (weight / unit).astype(np.float32)

    lift, factors = _power(old["item_picks"], blend["exponent"]), old["item_factors"]
    estimates = {
        "ItemField": _item_field(old, data, blend["gains"]) | {"outward": lift},
        "LowRank": {
            "factors": factors,
            "gram": factors.T @ factors,
            "inverse lengths": _power((factors**2).sum(1), -0.5),
            "alpha": np.float32(fields["alpha"]),
            "penalty": np.float32(fields["prior_scale"] ** -2),
        },
        "Popularity": {
            "share": old["item_picks"] / old["item_picks"].sum(),
            "share lately": old["item_trend"],
        },
    }
    if any(blend["after"] + blend["before"]) and "time" in data:
        estimates["Transitions"] = _transitions(old, data, lift)

    of_histories = {
        "ItemField/taste": np.multiply(blend["field"], _rest(blend["gains"])),
        "LowRank/preference": blend["low_rank"],
        **{f"Transitions/{n}": blend[n] for n in ("after", "before") if "Transitions" in estimates},
    }
    shares = {"Popularity/share": blend["popularity"], "Popularity/share lately": blend["trend"]}
    for score, weights in of_histories.items():
        shares |= {f"{score}, {name}": w for name, w in zip(_WEIGHINGS, weights, strict=True) if w}
    used = [n for n in _WEIGHINGS if n == "all alike" or any(s.endswith(f", {n}") for s in shares)]
    fields["weighings"] = {
        "tuple": [_of("Weighing", **_WEIGHINGS[n], normalised=False) for n in used]
    }
    fields["sources"] = {
        "tuple": [_of(n, solve_each=True) if n == "LowRank" else _of(n) for n in estimates]
    }

    weights = _weights([shares[name] for name in sorted(shares)], blend["link"])
    facts = {
        "mode": weights,
        "picks": old["item_picks"],
        "popularity": np.zeros(len(lift), np.float32),
        "offset": np.zeros(len(lift), np.float32),
        "inside": old["user_scale"] > 0,
        "activity": np.array([0.0, _ACTIVITY_UNIT]),
        "scale": np.zeros(0),
        "repeats": np.ones(2, bool),  # It scored seen items like any others.
        "when": 0,
        "unit weight": unit,
        "widths": np.full(len(estimates), len(lift)),
    }
    extras = {f"facts/{name}": fact for name, fact in facts.items()}
    extras |= {f"units/{name}": np.float32(1) for name in shares}
    for source, named in estimates.items():
        for name, array in named.items():
            if not sparse.issparse(array):
                extras[f"dense/{source}/{name}"] = array
            for part in ("data", "indices", "indptr", "shape") if sparse.issparse(array) else ():
                extras[f"sparse/{source}/{name}/{part}"] = getattr(array, part)
    fit["params"] = _stored({"weights": weights}, f"{prefix}params", arrays)
    fit["context"]["fields"]["extras"] = _stored(extras, f"{prefix}context/extras", arrays)


def _of(name: str, **fields: object) -> Json:
    return {"class": f"probrec.sources.{name}", "fields": fields}


def _stored(named: Json, place: str, arrays: Arrays) -> Json:
    arrays.update({f"{place}/{name}": np.asarray(array) for name, array in named.items()})
    return {"dict": {name: {"array": f"{place}/{name}"} for name in named}}


def _power(counts: np.ndarray, power: float) -> np.ndarray:
    return np.power(counts, power, out=np.zeros_like(counts), where=counts > 0)


def _rest(gains: list[float]) -> float:
    """The field's gain outside the bands, which the others become multiples of."""
    return max(gains[-1], 1e-9)


def _weights(shares: list[float], link: list[float]) -> np.ndarray:
    a, b, c, d, e, f = link
    own, slope = np.zeros(len(shares) * _COVARIATES), np.eye(_COVARIATES)[0] * e
    vector = np.r_[
        np.multiply(shares, np.exp(c)), own, slope, a, b * _ACTIVITY_UNIT, d * _ACTIVITY_UNIT, f
    ]
    return np.tile(vector.astype(np.float32), (_QUESTIONS, 1))


def _item_field(old: Arrays, data: Arrays, band_gains: list[float]) -> Json:
    variances, field = old["variances"], old["item_field"]
    noise = 1.5 * (variances[-1] if len(variances) == _BANDS[-1] else np.median(variances))
    gains = rough = variances / (variances + noise)
    found: Json = {"inward": old["item_scale"], "directions": old["item_directions"]}
    if field.size:  # Items that were folded in are predicted, but predict nothing.
        found["field"] = np.pad(field.T, ((0, len(field) - field.shape[1]), (0, 0))).copy("C")
    else:
        precision, (user, item) = (
            1 / (noise + variances[-1]),
            (data[f"{s}_index"] for s in ("user", "item")),
        )
        values = data["amount"] * old["user_scale"][user] * _power(old["item_picks"], -0.25)[item]
        shape = len(old["user_scale"]), len(field)
        root = sparse.csr_array((values * np.float32(precision**0.5), (user, item)), shape)
        found |= {"root": root, "across": root.T.tocsr()}
        rough = precision * variances
    multiples = np.repeat(band_gains[:-1], np.diff(_BANDS))[: len(gains)] / _rest(band_gains)
    return found | {
        "gains": gains.astype("f"),
        "correction": (multiples * gains - rough).astype("f"),
    }


def _transitions(old: Arrays, data: Arrays, lift: np.ndarray) -> Json:
    """Version 2 counted these anew whenever a fit was opened."""
    user, item, time, size = data["user_index"], data["item_index"], data["time"], len(lift)
    kept = np.flatnonzero((data["amount"] > 0) & (old["user_scale"][user] > 0) & (time == time))
    ties = cell_uniforms(user[kept], item[kept], size, 0)
    order = kept[np.lexsort((ties, time[kept], user[kept]))]
    user, item, amounts = user[order], item[order], data["amount"][order]
    counts = sparse.csr_array((size, size), dtype=np.float32)
    for lag in range(1, np.clip(2**24 // max(len(user), 1), 2, 16) + 1):
        first = np.flatnonzero(user[:-lag] == user[lag:])
        values = np.sqrt(amounts[first] * amounts[first + lag]) * 0.85 ** (lag - 1)
        counts += sparse.csr_array((values, (item[first], item[first + lag])), counts.shape)
    rows, columns = map(
        sparse.diags_array, (_power(old["item_picks"], -0.5), old["item_scale"] * lift)
    )
    ways = {"after": counts, "before": counts.T}
    found = {name: sparse.csr_array(rows @ matrix @ columns) for name, matrix in ways.items()}
    return found | {"vectors": np.zeros((size, 0), np.float32)}
