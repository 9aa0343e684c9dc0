"""Files of earlier format versions, rewritten as the present one before anything is built.

A step works on what docs/saving.md sets out: the header's `fit`, and the arrays by name. So it
needs no class that has since changed or gone.
"""

import json
from collections.abc import Callable
from typing import Any

import numpy as np

from probrec.storage.choice_migration import restate_choice

Step = Callable[[dict[str, Any], dict[str, np.ndarray]], None]
"""Changes a file's `fit` and its arrays in place."""


def _add(arrays: dict[str, np.ndarray], group: dict[str, Any], place: str, array: Any) -> None:
    group[place.rpartition("/")[2]], arrays[place] = {"array": place}, np.asarray(array)


def _forget_held_out_cells(fit: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """Version 1 listed the cells that a split held out. Their share stands in, as if at random."""
    data, extras = fit["data"], fit["context"]["fields"]["extras"]["dict"]
    held = len(arrays.pop(data["arrays"].pop("held_out")["array"]))
    share = held / (held + len(arrays["data/value"]))
    if held:
        how = {"by": "random", "test": share, "validation": 0, "holds": ["train"], "parent": None}
        data["interactions"]["part"] = how
    if "held_out_by_user" not in extras:  # Only MNAR read them.
        return

    sizes = []
    for side, withheld in (("user", share), ("item", 0)):
        for name in (f"{side}_held_out", f"held_out_by_{side}", f"held_out_room_{side}s"):
            del arrays[extras.pop(name)["array"]]
        rows, draws = arrays[f"context/extras/{side}_probit"], arrays[f"params/{side}_exposure"]
        _add(arrays, extras, f"context/extras/{side}_withheld", np.full_like(rows, withheld))
        _add(
            arrays, fit["params"]["dict"], f"params/{side}_withheld", np.full_like(draws, withheld)
        )
        sizes.append(len(rows))
    _add(arrays, extras, "context/extras/whole", np.zeros((*sizes, 0), rows.dtype))


def _keep_barred_features_whole(fit: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """Version 1 took "A|B" for one category. In a model that learned so, it stays a single tag."""
    for side in ("user", "item"):
        frame = fit["data"]["interactions"][f"{side}_features"]
        if not frame or f"context/extras/{side}_traits" not in arrays:
            continue
        for column in (column.get("categories", column) for column in frame["columns"]):
            place = f"data/{column['array']}"
            cells = json.loads(arrays[place].tobytes()) if "dtype" in column else []
            tags = [["tuple", [c]] if isinstance(c, str) and "|" in c else c for c in cells]
            if tags != cells:
                arrays[place] = np.frombuffer(json.dumps(tags).encode(), np.uint8)
                column["dtype"] = "object"


def _restate_uneven_noise(fit: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """Version 1's hierarchical model had a precision for a scale, and fixed the weights' shape."""
    if "params/noise_precision" not in arrays or "context/extras/doubt_of_users" not in arrays:
        return
    params = fit["params"]["dict"]
    precision = arrays.pop(params.pop("noise_precision")["array"])
    _add(arrays, params, "params/noise_scale", precision**-0.5)
    _add(arrays, params, "params/noise_shape_of_users", np.full_like(precision, 5))


def _keep_text_and_vectors_as_tags(fit: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """Version 2 took long text and vectors for tags. In a model that learned so, they stay tags."""

    def as_tags(cell: Any) -> Any:
        if isinstance(cell, str) and "|" not in cell and len(cell.split()) >= 8:
            return ["tuple", [cell]]
        if isinstance(cell, list) and cell[0] in ("list", "tuple", "array"):
            return [cell[0], [str(x) if isinstance(x, float) else x for x in cell[1]]]
        return cell

    for side in ("user", "item"):
        frame = fit["data"]["interactions"][f"{side}_features"]
        if not frame or f"context/extras/{side}_traits" not in arrays:
            continue
        for column in (column for column in frame["columns"] if "dtype" in column):
            cells = json.loads(arrays[place := f"data/{column['array']}"].tobytes())
            if (tags := [*map(as_tags, cells)]) != cells:
                arrays[place] = np.frombuffer(json.dumps(tags).encode(), np.uint8)
                column["dtype"] = "object"


_STEPS: dict[int, list[Step]] = {
    1: [_forget_held_out_cells, _keep_barred_features_whole, _restate_uneven_noise],
    2: [_keep_text_and_vectors_as_tags, restate_choice],
}
"""For each earlier version, the steps that turn it into the next, in order."""

VERSION = len(_STEPS) + 1


def upgrade(version: int, fit: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """Bring the contents of a file of `version` up to `VERSION`, in place."""
    for earlier in range(version, VERSION):
        for step in _STEPS[earlier]:
            step(fit, arrays)
