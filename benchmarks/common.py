"""The timers, simulated data and command line that the benchmarks share."""

import argparse
import dataclasses
import functools
import importlib.util
import json
import multiprocessing
import os
import re
import resource
import subprocess
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pandas as pd

import probrec as pr

SHAPES = {
    "100K": (943, 1682, 100_000),
    "1M": (6040, 3706, 1_000_000),
    "10M": (70_000, 10_700, 10_000_000),
}
"""Users, items and entries, as in the MovieLens sets of those sizes."""


@functools.cache
def counts(size):
    return pr.simulate_counts(*SHAPES[size])


@functools.cache
def ratings(size):
    users, items, entries = SHAPES[size]
    return pr.simulate_ratings(users, items, rank=8, density=entries / users / items)


def in_sessions(data):
    """The data with times: sessions of about twenty entries, a few seconds apart."""
    random = np.random.default_rng(0)
    session = random.integers(1 + data.user_counts[data.user_index] // 20)
    times = 86400 * (data.user_index % 300 + session) + 30 * random.integers(10, size=len(data))
    return dataclasses.replace(data, time=times)


def has(peer, python=None):
    """Whether this Python, or another, has a library."""
    if python is None:
        return importlib.util.find_spec(peer) is not None
    code = f"import importlib.util, sys; sys.exit(not importlib.util.find_spec({peer!r}))"
    return not subprocess.call([python, "-c", code])


def fit(model, data, solver=None, seed=0):
    """Many of the runs here are too short to converge."""
    with warnings.catch_warnings(action="ignore", category=pr.ConvergenceWarning):
        return pr.fit(model, data, solver, seed=seed, progress=False)


def timed(function, repeats=1):
    """The best time, and the result."""
    times = []
    for _ in range(repeats):
        start, result = time.perf_counter(), function()
        times.append(time.perf_counter() - start)
    return min(times), result


def per_step(run, steps, repeats=1):
    """Seconds for one more of `run(steps)`'s steps, so no setup or compiling counts; its result."""
    run(2)
    short, _ = timed(lambda: run(2), repeats)
    long, result = timed(lambda: run(steps), repeats)
    return (long - short) / (steps - 2), result


def compilations():
    """A list that gains an entry whenever JAX compiles, from now on."""
    events = []

    def listen(event, *_, **__):
        if "backend_compile" in event:
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    return events


def peak_megabytes():
    """Of this process alone. On Linux, `ru_maxrss` starts from that of the parent process."""
    if sys.platform == "linux":
        status = Path("/proc/self/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def in_new_process(function, *arguments, source=None):
    """The function's result from a process that has compiled nothing yet.

    With `source`, that process imports probrec from there.
    """
    path = [source, *sys.path] if source else sys.path
    context = multiprocessing.get_context("spawn")
    with (
        mock.patch.object(sys, "path", path),
        mock.patch.dict(os.environ, JAX_ENABLE_COMPILATION_CACHE="false"),
        ProcessPoolExecutor(1, context) as pool,
    ):
        return pool.submit(function, *arguments).result()


def save_for_peers(path, train, test):
    arrays = {"shape": train.shape}
    for label, part in (("train", train), ("test", test)):
        day = np.zeros(len(part)) if part.time is None else part.time // 86400
        columns = part.user_index, part.item_index, part.value.astype(float), day
        names = (f"{label}_{key}" for key in ("user", "item", "value", "day"))
        arrays |= dict(zip(names, columns, strict=True))
    np.savez(path, **arrays)


def peer_run(python, peer, path, rank, sweeps):
    """A job of posterior_peers.py, on the parts in `path`. A third of its sweeps are warmup."""
    from probrec.ops.quotas import cores  # Earlier releases import this file too, and lack it.

    numbers = rank, sweeps // 3, sweeps - sweeps // 3, cores()
    command = [python, Path(__file__).with_name("posterior_peers.py"), peer, path, *numbers]
    output = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if output.returncode:
        sys.exit(f"{peer} failed. Give --peers a Python that has it.\n{output.stderr[-500:]}")
    return json.loads(output.stdout.splitlines()[-1]) | {"sweeps": sweeps}


def parser_of(description, parts):
    """A command line that names some of `parts`, by default all."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    return parser


def show(rows, form="{:.4g}"):
    table = pd.DataFrame(rows).to_string(index=False, na_rep="", float_format=form.format)
    print(f"\n{table}", flush=True)
