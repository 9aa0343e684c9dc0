"""Run one pure kernel on every shard: by threads on a CPU, by `shard_map` on a device mesh."""

import contextlib
import functools
import math
import os
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from probrec.ops import backend
from probrec.ops.backend import Device, compiled, on_cpu, refuse_forked
from probrec.ops.frozen import PyTree
from probrec.ops.quotas import cores

Kernel = Callable[[PyTree, PyTree], PyTree]
"""`kernel(shared, shard)`, a pure function of two pytrees."""

Devices = Sequence[Device]

Guard = Callable[[float], None]
"""`guard(size)` raises an error if a kernel that takes `size` bytes of a device will not fit."""

S = TypeVar("S")
T = TypeVar("T")

_thread = threading.local()
_mesh_lock = threading.Lock()


def join(pieces: list[T]) -> T:
    """Concatenate a list of like pytrees along their first axis."""
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *pieces)


@functools.cache
def _pool(process: int, depth: int) -> ThreadPoolExecutor:
    """The threads for one process and one depth of nesting.

    A worker that waited for its own pool could deadlock, and a fork inherits no threads.
    """
    return ThreadPoolExecutor(cores(), "probrec", lambda: setattr(_thread, "depth", depth + 1))


def _map(function: Callable[[S], T], arguments: Iterable[S]) -> list[T]:
    """The results in order. On an error or Ctrl-C, calls that have begun end first."""
    pool = _pool(os.getpid(), getattr(_thread, "depth", 0))
    futures = [pool.submit(function, argument) for argument in arguments]
    try:
        return [future.result() for future in futures]
    finally:
        wait([future for future in futures if not future.cancel()])


def on_cores(function: Callable[[S], T], arguments: Iterable[S]) -> list[T]:
    """As `in_threads`, for work without JAX, which a forked process may do too."""
    with warnings.catch_warnings():  # pandas swaps the filters, which threads would leave swapped.
        return _map(function, arguments)


def in_threads(function: Callable[[S], T], arguments: Sequence[S], at_once: bool = True) -> list[T]:
    """`[function(a) for a in arguments]`, on all cores, with the results computed."""
    refuse_forked()
    if len(arguments) < 2 or not at_once:
        return [function(argument) for argument in arguments]
    # A `with` block sets these for the calling thread alone.
    x64, device = jax.enable_x64.value, jax.default_device.value

    def call(argument: S) -> T:
        with jax.enable_x64(x64), jax.default_device(device):
            return jax.block_until_ready(function(argument))

    return _map(call, arguments)


class _MemoryCheck:
    """Before a kernel first runs on some shards, gives a guard the bytes that XLA says it takes.

    The call that follows reuses what was compiled for this.
    """

    def __init__(self, guard: Guard | None) -> None:
        self._guard = guard
        self._passed: set[tuple[Kernel, int]] = set()

    def __call__(self, function: Any, shared: PyTree, shard: PyTree, at_once: int = 1) -> None:
        if self._guard is None or (function, id(shard)) in self._passed:
            return
        if report := function.lower(shared, shard).compile().memory_analysis():
            self._guard(at_once * (report.temp_size_in_bytes + report.output_size_in_bytes))
        self._passed.add((function, id(shard)))


class Inline:
    """One shard, whose kernels become a part of the compiled function that calls them.

    It is the simplest executor. `Threads` and `Mesh` have the same attributes and methods.

    Attributes:
        level: of the optimization with which kernels are compiled.
        shards, local: how many shards there are in all, and which of them this process holds.
    """

    level, shards, local = 0, 1, range(1)

    def place(self, stacked: PyTree) -> PyTree:
        """Move host arrays of shape (local shards, ...) to where the kernel will run."""
        return jax.tree.map(lambda a: a[0], stacked)

    def map(self, kernel: Kernel, shared: PyTree, placed: PyTree) -> list[PyTree]:
        """The kernel's results for all shards, in pieces that `join` puts together."""
        return [kernel(shared, placed)]

    def scatter(self, entries: PyTree) -> PyTree:
        """Divide whole host arrays, whose length is a multiple of `shards`, for `whole`."""
        return entries

    def whole(self, function: Kernel, shared: PyTree, scattered: PyTree) -> PyTree:
        """`function` of all the scattered entries at once. On a mesh, XLA divides the work."""
        return function(shared, scattered)


class Threads:
    """Python threads that call one executable, each on its shard.

    XLA spreads a loop over small blocks poorly across cores, and unlike host devices, threads
    need no setting before JAX starts.
    """

    def __init__(self, shards: int, level: int = 1, guard: Guard | None = None) -> None:
        self.shards, self.level = shards, level
        self.local, self._check = range(shards), _MemoryCheck(guard)

    def place(self, stacked: PyTree) -> list[PyTree]:
        return [jax.device_put(jax.tree.map(lambda a, s=s: a[s], stacked)) for s in self.local]

    def map(self, kernel: Kernel, shared: PyTree, placed: list[PyTree]) -> list[PyTree]:
        function = compiled(kernel, level=self.level)
        self._check(function, shared, placed[0], at_once=self.shards)
        return in_threads(functools.partial(function, shared), placed)

    def scatter(self, entries: PyTree) -> PyTree:
        return jax.device_put(entries)

    def whole(self, function: Kernel, shared: PyTree, scattered: PyTree) -> PyTree:
        function = compiled(function, level=self.level)
        self._check(function, shared, scattered)
        return function(shared, scattered)


class Mesh:
    """One shard on each device, which may belong to several processes.

    Shared arguments are replicated, and the results come back to every process's `home`.
    """

    level = 1

    def __init__(self, devices: Devices, guard: Guard | None = None) -> None:
        self.mesh = jax.sharding.Mesh(np.array(devices), ("shard",))
        self.shards = len(devices)
        self.local = [s for s, d in enumerate(devices) if d.process_index == jax.process_index()]
        self._home, self._check = home(devices), _MemoryCheck(guard)

    def _assemble(self, pieces: PyTree, shape: tuple[int, ...], *axes: str) -> jax.Array:
        devices = self.mesh.devices[self.local]
        return jax.make_array_from_single_device_arrays(
            shape,
            NamedSharding(self.mesh, PartitionSpec(*axes)),
            [jax.device_put(piece, device) for piece, device in zip(pieces, devices, strict=True)],
        )

    def place(self, stacked: PyTree) -> PyTree:
        return jax.tree.map(
            lambda a: self._assemble(a[:, None], (self.shards, *a.shape[1:]), "shard"), stacked
        )

    def _call(self, spread: Callable[..., Kernel], kernel: Kernel, *arguments: PyTree) -> PyTree:
        shared, placed = arguments
        shared = jax.tree.map(lambda a: self._assemble([a] * len(self.local), np.shape(a)), shared)
        # One call must end before the next begins, or their collectives could wait for each other.
        with _mesh_lock, jax.default_device(self._home), _outside_persistent_cache():
            function = spread(kernel, self.mesh)
            # The devices of a CPU share one memory.
            self._check(function, shared, placed, at_once=len(self.local) if on_cpu() else 1)
            results = jax.block_until_ready(function(shared, placed))
        return jax.tree.map(lambda a: jax.device_put(a.addressable_data(0), self._home), results)

    def map(self, kernel: Kernel, shared: PyTree, placed: PyTree) -> list[PyTree]:
        return [self._call(_sharded, kernel, shared, placed)]

    def scatter(self, entries: PyTree) -> PyTree:
        def divided(whole: np.ndarray) -> jax.Array:
            return self._assemble(whole.reshape(self.shards, -1)[self.local], whole.shape, "shard")

        return jax.tree.map(divided, entries)

    def whole(self, function: Kernel, shared: PyTree, scattered: PyTree) -> PyTree:
        return self._call(_replicating, function, shared, scattered)


Executor = Inline | Threads | Mesh
"""Where shards live, and how a kernel reaches them."""


@contextlib.contextmanager
def _outside_persistent_cache() -> Iterator[None]:
    """A block in which code that is compiled for a CPU is not written to JAX's persistent cache.

    Code that is read back from there may run its collectives in a different order on each CPU
    device. The devices then wait for each other until XLA aborts the process.
    """
    setting = "jax_persistent_cache_min_compile_time_secs"
    before = getattr(jax.config, setting)
    jax.config.update(setting, math.inf if on_cpu() else before)
    try:
        yield
    finally:
        jax.config.update(setting, before)


@functools.cache
def _replicating(function: Kernel, mesh: jax.sharding.Mesh) -> Kernel:
    everywhere = NamedSharding(mesh, PartitionSpec())

    def on_whole_mesh(shared: PyTree, scattered: PyTree) -> PyTree:
        return jax.lax.with_sharding_constraint(function(shared, scattered), everywhere)

    return compiled(on_whole_mesh, long_loops=True)


@functools.cache
def _sharded(kernel: Kernel, mesh: jax.sharding.Mesh) -> Kernel:
    def on_each_device(shared: PyTree, shard: PyTree) -> PyTree:
        result = kernel(shared, jax.tree.map(lambda a: a[0], shard))
        return jax.lax.all_gather(result, "shard", tiled=True)

    everywhere, split = PartitionSpec(), PartitionSpec("shard")
    return compiled(
        jax.shard_map(
            on_each_device,
            mesh=mesh,
            in_specs=(everywhere, split),
            out_specs=everywhere,
            check_vma=False,
        )
    )


def spans_processes(devices: Devices | None) -> bool:
    """Whether some of the devices belong to another process."""
    return any(device.process_index != jax.process_index() for device in devices or ())


def home(devices: Devices) -> Device:
    """Where this process does the work that is not divided: the default device, if it is one of
    `devices`, and otherwise the first of them that the process has.
    """
    own = [device for device in devices if device.process_index == jax.process_index()]
    return own[0] if own and backend.device() not in own else backend.device()


def at_home(devices: Devices | None) -> contextlib.AbstractContextManager[None]:
    """A block in which the `home` of some devices is the default one."""
    if devices is None or home(devices) == backend.device():
        return contextlib.nullcontext()  # JAX would compile again, even for the same device.
    return jax.default_device(home(devices))


def choose(
    devices: Devices | None, tasks: float, level: int = 1, guard: Guard | None = None
) -> Executor:
    """A mesh over `devices` if given, or else threads for as many of `tasks` as there are cores."""
    if devices is not None:
        return Mesh(devices, guard)
    return Threads(max(1, min(cores(), int(tasks))) if on_cpu() else 1, level, guard)
