"""What the processes of one job must agree on, and how much of the data each holds."""

import functools
import io
import json
from typing import Any

import jax
import numpy as np

from probrec.core import Context, Generative, Recommender, Survey, visits_entries
from probrec.data import Interactions, from_arrays, to_arrays
from probrec.ops import processes
from probrec.ops.digest import fingerprint
from probrec.solvers.solver import Solver


def check_shares(model: Recommender, data: Interactions, solver: Solver, seed: int) -> None:
    """Refuse, on every process alike, a job whose processes would compute different things."""
    ids = repr((data.users.tolist(), data.items.tolist())).encode()
    columns = repr(None if data.context is None else list(data.context))
    if not _agree(model, solver, str(seed), ids, data.weight is None, columns):
        raise ValueError(
            "The processes differ in their model, solver, seed, catalogues or columns. Make the "
            "same call in each, and give each the same users= and items=."
        )
    if processes.gather(data.user_counts > 0).sum(0).max() > 1:
        raise ValueError("A user's entries are on several processes. Share the data out by user.")


def needs_whole(model: Any, share: Interactions, solver: Solver) -> bool:
    """Whether the model must see all the entries on the host. Every process gets one answer."""
    if visits_entries(model):
        return True
    model = model.adapt(share)
    if not _agree(model) or visits_entries(model):
        return True
    if processes.gather(np.array(bool(model.extras(share)))).any():
        return True
    return _has_settings_to_choose(model, share, solver.posterior)


def whole(share: Interactions) -> Interactions:
    """Every process's entries, by user, so that their order does not depend on the sharing."""
    header, arrays = to_arrays(share)
    named: dict[str, Any] = {"header": json.dumps(header), **arrays}
    np.savez(packed := io.BytesIO(), **named)
    files = (np.load(io.BytesIO(raw)) for raw in processes.gather_bytes(packed.getvalue()))
    shares = (from_arrays(json.loads(file["header"].item()), file) for file in files)
    data = functools.reduce(Interactions.extend, shares)
    return data.take(np.argsort(data.user_index, kind="stable"))


def context_of(model: Recommender, data: Interactions, is_whole: bool) -> Context:
    """One context for all processes, even if their machines round differently."""
    if not is_whole:
        return Context.of(data, gather=processes.gather)
    return jax.tree.map(lambda a: processes.gather(a)[0, ...], Context.of(data, model.extras(data)))


def _agree(*values: object) -> bool:
    return len(np.unique(processes.gather(np.array(fingerprint(*values), "S")))) == 1


def _has_settings_to_choose(model: Generative, share: Interactions, posterior: bool) -> bool:
    settings = model.open_settings(Survey(share, Context.of(share), model.readings)).values()
    if posterior:
        return not all(setting.learned for setting in settings)
    return bool(settings) or type(model).settle is not Generative.settle
