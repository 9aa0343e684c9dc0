"""What the processes of one job must agree on."""

from typing import Any

import numpy as np

from probrec.ops import processes
from probrec.ops.digest import fingerprint
from probrec.solvers.base import Problem, Solver


def check_shares(problem: Problem, solver: Solver) -> None:
    """Refuse, on every process alike, a job whose processes would compute different things."""
    model, data, context = problem.model, problem.data, problem.context

    def refuse(candidate: Any) -> float:
        raise ValueError(
            "Scales are not chosen across processes. Give them, from a fit to a sample."
        )

    if not (solver.posterior and model.learns_scales):
        model.settle(data, refuse)
    ids = repr((data.users.tolist(), data.items.tolist())).encode()
    shared = model, solver, str(problem.seed), context.extras, ids, data.weight is None
    if len(np.unique(processes.gather(np.array(fingerprint(*shared), "S")))) > 1:
        raise ValueError(
            "The processes differ in their model, solver, seed or catalogues. Give each the same "
            "users= and items=, and every setting that the model would take from the data. "
            "HierarchicalMF summarises all the ratings first, so it runs in one process."
        )
    whole_users = ((data.user_counts == context.user_counts) | (data.user_counts == 0)).all()
    if not processes.gather(np.array(whole_users)).all():
        raise ValueError("A user's entries are on several processes. Share the data out by user.")
