"""Checks that any model must pass."""

import jax
import numpy as np
from numpy.typing import ArrayLike

from probrec.core import Cells, Generative, Params, numpyro_model, side_of
from probrec.ops.backend import jit
from probrec.solvers.solver import Problem


def require(holds: bool | np.bool_ | jax.Array, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)


def close(a: ArrayLike, b: ArrayLike) -> bool:
    """Whether two arrays agree up to single precision's error in a sum of many terms."""
    a, b = np.asarray(a), np.asarray(b)
    return a.shape == b.shape and np.allclose(a, b, rtol=0, atol=1e-4 * np.abs(b).max())


def grid(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    return np.arange(problem.data.n_users)[:, None], np.arange(problem.data.n_items)[None]


@jit
def _score(model: Generative, params: Params, cells: Cells) -> jax.Array:
    return cells.apply(model.score, params)


def _like_the_first(problem: Problem, user: np.ndarray, item: np.ndarray) -> Cells:
    """Cells at some positions, with the first entry's time and context."""
    return Cells(user, item, columns=jax.tree.map(lambda a: a[0], problem.cells.columns))


def check_broadcasting(problem: Problem, params: Params) -> None:
    flat = [a.ravel() for a in np.broadcast_arrays(*grid(problem))]
    table, one_by_one = (
        _score(problem.model, params, _like_the_first(problem, *at)) for at in (grid(problem), flat)
    )
    require(
        close(table, np.reshape(one_by_one, problem.data.shape)),
        "scores for (users, 1) by (1, items) positions must equal those of the cells one by one. "
        "Index rows by user and item, and multiply factors with probrec.dot.",
    )


value_and_gradient = jit(jax.value_and_grad(numpyro_model.log_joint, argnums=2))


def check_density(problem: Problem, params: Params) -> None:
    model, cells = problem.model, problem.cells
    shape = jax.eval_shape(model.log_prob, params, cells).shape
    require(shape == cells.user.shape, f"there must be one log density an entry, not {shape}.")
    results = jax.tree.leaves(value_and_gradient(model, problem.context, params, cells))
    require(
        all(np.isfinite(a).all() for a in results),
        "the log joint or its gradient is not finite. Scales need priors on positive numbers, "
        "and the values must be ones that the cell's distribution can give.",
    )


def check_unknown_ids(problem: Problem, params: Params) -> None:
    model, draws = problem.model, {name: np.asarray(a)[None] for name, a in params.items()}
    rows = numpyro_model.prior_rows(model, problem.context.blank(), draws, None)
    require(any(map(side_of, rows)), "no site is named user_... or item_..., so none has rows.")
    unknown, first = params | {name: a[0] for name, a in rows.items()}, np.zeros(1, int)
    score = _score(model, unknown, _like_the_first(problem, first, first))
    require(np.isfinite(score).all(), "the prior gives a user with no entries no finite score.")


def check_simulation(problem: Problem, params: Params) -> None:
    @jit
    def simulate(cells: Cells) -> jax.Array:
        cell = cells.apply(problem.model.cell, params).expand(cells.user.shape)
        return cell.log_prob(cell.sample(jax.random.key(0)))

    require(np.isfinite(simulate(problem.cells)).all(), "a simulated value has no density.")
