"""A problem's entries laid out by user and by item, on the executor that will read them."""

import math

import jax
import numpy as np

from probrec.core import SIDES, Side, opposite, visits_entries
from probrec.ops import chunks, executors, processes
from probrec.ops.backend import on_cpu, optimization_level
from probrec.ops.buckets import bucket
from probrec.solvers.solver import Problem

_ENTRIES_PER_THREAD = 15_000
"""With fewer entries than this, a thread's work would not repay waking it."""

_KERNEL_RUNS = 64
"""About how often a fit runs a kernel, for deciding whether to optimize it."""

_SHORTEST_ROW = 8
"""A row of fewer floats costs as much as one of this many, which fills a vector register."""

_PADDING = 1.2
"""A layout's typical size, as a multiple of that of its entries."""

_REMEDY = "Use a lower rank or fewer chains, or divide the entries among more devices."

_COPIES = 6
"""The sets of parameters that a sweep holds besides its kernel's arrays: the last and the new ones,
and the rows, the columns and the noise that the kernel is given."""


def layouts(
    problem: Problem, dimension: int, passes: bool = False, chains: int = 1
) -> tuple[executors.Executor, dict[Side, chunks.Layout]]:
    """Both layouts, in blocks that suit rows of `dimension` floats. They are built once.

    For a model with working values they hold each entry's position in place of its value. `passes`
    says that the kernel reads a row's entries several times. The executor refuses a kernel that
    will not fit in memory beside the layouts, if as many as `chains` run at once.
    """
    numbered = visits_entries(problem.model)
    data, planned, devices = problem.data, problem.whole or problem.context, problem.devices
    entries = bucket(planned.user_counts.sum(dtype=float))
    floats = max(entries, sum(data.shape)) * max(dimension, _SHORTEST_ROW)
    level = optimization_level(floats, _KERNEL_RUNS)
    blocks, is_distributed = chunks.Blocks.of(dimension, passes), problem.is_shared
    # On each side an entry has a column, a value and perhaps a weight.
    entry_bytes = 2 * _PADDING * (8 if data.weight is None or numbered else 12)
    memories = 1 if devices is None else jax.process_count() if on_cpu() else len(devices)

    def guard(kernel_bytes: float) -> None:
        size = chains * kernel_bytes + entry_bytes * entries / memories
        problem.require_memory(_COPIES * chains, _REMEDY, extra=size)

    guard(0)
    # Chains run side by side, so each divides its work only among its share of the cores.
    threads = min(entries / _ENTRIES_PER_THREAD, math.ceil(executors.cores() / chains))
    executor = executors.choose(devices, threads, level, guard)

    def layout(side: Side) -> chunks.Layout:
        other = opposite(side)
        plan = chunks.plan(planned.counts(side).astype(np.int64), blocks, executor.shards)
        arrays = [getattr(data, f"{side}_index"), getattr(data, f"{other}_index"), data.value]
        arrays += [] if data.weight is None else [data.weight]
        if numbered:
            arrays[2:] = [np.arange(len(data), dtype=np.int32)]
        if is_distributed and problem.holds_all:  # Keep the entries of this process's shards.
            is_local = np.isin(plan.shard, executor.local)[arrays[0]]
            arrays = [array[is_local] for array in arrays]
        elif devices and is_distributed:  # Send each entry to the process that has its shard.
            home = np.array([device.process_index for device in devices], np.int32)
            arrays[2:] = [array.astype(np.float64) for array in arrays[2:]]
            arrays = processes.exchange(home[plan.shard][arrays[0]], arrays)
        row, column, value = arrays[:3]
        weight = arrays[3] if len(arrays) > 3 else None
        return chunks.lay_out(
            plan, row, column, value, weight, len(planned.counts(other)), executor
        )

    if (key := ("layouts", blocks, numbered, executor.shards)) not in problem.cache:
        # Processes exchange entries in step with each other, so there one side goes at a time.
        built = map(layout, SIDES) if is_distributed else executors.in_threads(layout, SIDES)
        problem.cache[key] = dict(zip(SIDES, built, strict=True))
    return executor, problem.cache[key]
