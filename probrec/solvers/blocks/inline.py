"""The engine's half-step inside one compiled function, for problems of a few rows."""

from typing import Any, NamedTuple

import numpy as np

from probrec.core import Cells, Context, Params, Side, opposite
from probrec.ops import chunks, executors, regression
from probrec.ops.regression import Working
from probrec.solvers.blocks import sweeps


class Inline(NamedTuple):
    """One side's entries, by their numbers, as one shard."""

    shard: Any
    slot: Any

    @classmethod
    def of(cls, model: Any, context: Context, cells: Cells, side: Side) -> "Inline":
        row, column = getattr(cells, side), getattr(cells, opposite(side))
        blocks = chunks.Blocks.of(sweeps.row_dimension(model, context))
        plan = chunks.plan(np.bincount(row, minlength=len(context.counts(side))), blocks, shards=1)
        numbers, columns = np.arange(len(row), dtype=np.int32), len(context.counts(opposite(side)))
        shards, slot = chunks.lay_out(
            plan, row, column, numbers, None, columns, executors.Threads(1)
        )
        return cls(shards[0], slot)

    def half_step(
        self,
        model: Any,
        context: Context,
        params: Params,
        working: Working,
        side: Side,
        keys: Any,
        overrelaxation: float = 0.0,
    ) -> tuple[Params, Params]:
        """The side's new rows, and the update of the other sites that follows them."""
        problem = sweeps.prepare(model, context, params, keys[0], side, True, overrelaxation)
        pieces = [regression.solve_shard(problem.replace(working=working), self.shard)]
        return sweeps.finish(model, context, params, keys[1], pieces, self.slot, side)[:2]
