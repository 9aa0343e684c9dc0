"""A problem's entries laid out by user and by item, on the executor that will read them."""

import numpy as np

from probrec.core import SIDES, Side, opposite, visits_entries
from probrec.ops import chunks, executors, processes
from probrec.ops.buckets import bucket
from probrec.solvers.solver import Problem

_ENTRIES_PER_THREAD = 15_000
_BRIEF_FLOATS = 2**14


def layouts(
    problem: Problem, dimension: int, passes: bool = False
) -> tuple[executors.Executor, dict[Side, chunks.Layout]]:
    """Both layouts, in blocks that suit rows of `dimension` floats. They are built once.

    For a model with working values they hold each entry's number in place of its value. `passes`
    says that the kernel reads a row's entries several times.
    """
    numbered = visits_entries(problem.model)
    data, planned, devices = problem.data, problem.whole or problem.context, problem.devices
    work = bucket(planned.user_counts.sum(dtype=float))
    is_brief = max(work, sum(data.shape)) * max(dimension, 8) <= _BRIEF_FLOATS
    executor = executors.choose(devices, work / _ENTRIES_PER_THREAD, is_brief)
    blocks, shared = chunks.Blocks.of(dimension, passes), executors.spans_processes(devices)

    def layout(side: Side) -> chunks.Layout:
        other = opposite(side)
        plan = chunks.plan(planned.counts(side).astype(np.int64), blocks, executor.shards)
        arrays = [getattr(data, f"{side}_index"), getattr(data, f"{other}_index"), data.value]
        arrays += [] if data.weight is None else [data.weight]
        if numbered:
            arrays[2:] = [np.arange(len(data), dtype=np.int32)]
        if shared and problem.holds_all:
            arrays = [array[np.isin(plan.shard, executor.local)[arrays[0]]] for array in arrays]
        elif devices and shared:
            home = np.array([device.process_index for device in devices], np.int32)
            arrays[2:] = [array.astype(np.float64) for array in arrays[2:]]
            arrays = processes.exchange(home[plan.shard][arrays[0]], arrays)
        row, column, value = arrays[:3]
        weight = arrays[3] if len(arrays) > 3 else None
        return chunks.lay_out(
            plan, row, column, value, weight, len(planned.counts(other)), executor
        )

    if (key := ("layouts", blocks, numbered)) not in problem.cache:
        # Processes exchange entries in step with each other, so there one side goes at a time.
        built = map(layout, SIDES) if shared else executors.in_threads(layout, SIDES)
        problem.cache[key] = dict(zip(SIDES, built, strict=True))
    return executor, problem.cache[key]
