"""`LowRank`: the implicit matrix factorization of the picks."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from probrec.core import Context, Params, Survey
from probrec.data import Interactions
from probrec.models.baselines.offsets import relative_weights
from probrec.models.implicit import ImplicitMF
from probrec.models.sources.history import History, Weighing
from probrec.models.sources.source import Estimates, Source, Table, inverse_power
from probrec.ops import regression
from probrec.ops.backend import compiled
from probrec.ops.buckets import power_of_four
from probrec.ops.chunks import Groups
from probrec.ops.settings import Count, NonNegative, Positive
from probrec.solvers.blocks.als import ALS
from probrec.solvers.loop import Loop
from probrec.solvers.solver import Problem

RANK = 64

_SWEEPS = 10
"""The factorization is one source of several, so it need not converge."""

_CONFIDENCE, _FEW_ENTRIES, _MOST_RAISED = 3, 50_000, 10
"""alpha over `ImplicitMF`'s first guess. On validation parts, a higher one adds more to the item
field, which treats all cells alike. With few entries it is best raised further, in proportion."""

_WIDTH, _FEWEST_BLOCKS = 32, 64
"""The entries in a chunk, and the blocks of chunks that a layout has. Unused ones are skipped."""


class LowRank(Source):
    """Users and items have factors, as in `ImplicitMF` with every count taken as 1.

    A history's row is solved by the kernel of ALS. The scores are its products with the items'
    factors and, under each weighing, the sum of the cosines between an item and the picks.

    Args:
        rank, alpha, prior_scale: as in `ImplicitMF`. One left out is `Choice`'s own.
        solve_each: whether to solve a row under each weighing, and not under the first alone.
    """

    rank: Count | None = None
    alpha: NonNegative | None = None
    prior_scale: Positive | None = None
    solve_each: bool = False

    def factorization(self, data: Interactions) -> tuple[ImplicitMF, Interactions]:
        """The model, with `ImplicitMF`'s first guesses for what is left out, and its data.

        Args:
            data: the training picks.
        """
        kept = relative_weights(data) > 0
        cells = data.user_index[kept], data.item_index[kept]
        ones = Interactions(data.users, data.items, *cells, np.ones(len(cells[0]), np.float32))
        model = ImplicitMF(self.rank or RANK, self.alpha, self.prior_scale, "linear")
        if self.alpha is None or self.prior_scale is None:
            survey = Survey(ones, Context.of(ones), model.readings)
            confidence = _CONFIDENCE * np.clip(_FEW_ENTRIES / len(ones), 1, _MOST_RAISED)
            for (name, *_), setting in model.open_settings(survey).items():
                guess = setting.guess(model.fields()) * (confidence if name == "alpha" else 1)
                model = model.replace(**{str(name): float(guess)})
        return model, ones

    def estimate(self, data: Interactions) -> Params:
        return self.estimate_part(data, data)

    def estimate_part(self, data: Interactions, whole: Interactions) -> Params:
        model, ones = self.factorization(data)
        problem = Problem(model, ones, Context.of(ones), whole=Context.of(whole))
        factors = np.asarray(ALS(_SWEEPS).solve(problem, Loop()).params["item_factors"], np.float32)
        settings = model.fields()
        return {
            "factors": factors,
            "gram": factors.T @ factors,
            "inverse lengths": inverse_power((factors**2).sum(1), 0.5) * (ones.item_counts > 0),
            "alpha": np.float32(settings["alpha"]),
            "penalty": np.float32(settings["prior_scale"] ** -2),
        }

    def scores(self, estimates: Estimates, history: History) -> dict[str, Table]:
        weighings, factors = history.weighings, estimates.on_device("factors")
        solved = weighings if self.solve_each else weighings[:1]
        rows = [_row(estimates, history, weighing) for weighing in solved]
        sums = history.sums(weighings, estimates["factors"], estimates["inverse lengths"])
        tables = compiled(_tables)(rows, sums, factors, estimates.on_device("inverse lengths"))
        names = [f"preference, {weighing.name}" for weighing in solved]
        names += [f"cosine, {weighing.name}" for weighing in weighings]
        return dict(zip(names, tables, strict=True))

    def similarities(self, estimates: Estimates, items: np.ndarray) -> np.ndarray:
        factors, multiples = estimates["factors"], estimates["inverse lengths"]
        return (factors[items] * multiples[items, None] @ factors.T * multiples).clip(-1, 1)


def _tables(
    rows: list[jax.Array], sums: jax.Array, factors: jax.Array, inverse_lengths: jax.Array
) -> list[jax.Array]:
    """The rows' products with the factors, and the sums' with the factors of unit length."""
    tables = jnp.concatenate([jnp.stack(rows), sums]) @ factors.T
    return [*tables[: len(rows)], *(tables[len(rows) :] * inverse_lengths)]


def _row(estimates: Estimates, history: History, weighing: Weighing) -> jax.Array:
    """(users, rank) each user's row, if the preference for each pick were its weight."""
    counted = history.amounts(history.entries) > 0
    entries, targets = history.entries.where(counted), history.weights(weighing)[counted]
    chunks = -(-np.diff(entries.indptr) // _WIDTH)
    first, per_block = chunks.cumsum() - chunks, max(history.n_users, 8)
    used = -(-int(chunks.sum()) // per_block)
    shape = 1, max(power_of_four(used), _FEWEST_BLOCKS), per_block, _WIDTH

    place = (first * _WIDTH - entries.indptr[:-1])[entries.row] + np.arange(len(targets))
    column, value = np.full(shape, history.n_items, np.int32), np.zeros(shape, np.float32)
    column.ravel()[place], value.ravel()[place] = entries.item, targets
    owner, users = np.zeros(shape[:3], np.int32), np.arange(history.n_users, dtype=np.int32)
    owner.ravel()[: chunks.sum()] = users.repeat(chunks)
    layout = Groups(column, value, None, owner, users[None], np.int32(used))
    arrays = map(estimates.on_device, ("factors", "gram", "alpha", "penalty"))
    return compiled(_solved)(*arrays, layout)


def _terms(alpha: jax.Array, preference: jax.Array) -> tuple[jax.Array, jax.Array]:
    return 1 + alpha, preference


def _solved(
    factors: jax.Array, gram: jax.Array, alpha: jax.Array, penalty: jax.Array, layout: Groups
) -> jax.Array:
    start, prior = jnp.zeros((layout.row.size, len(gram))), penalty * jnp.eye(len(gram))
    given = regression.RowConditional(
        start, factors, Partial(_terms, alpha), prior, background=True
    )
    return regression.solve_shard(regression.Regression(given, gram), [layout])[0]
