"""Run one pure kernel on every shard: by threads on a CPU, by `shard_map` on a device mesh."""

import functools
import os
import threading
import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from probrec.ops.backend import compiled, on_cpu, refuse_forked

Kernel = Callable[[Any, Any], Any]
"""`kernel(shared, shard)`, a pure function of two pytrees."""

T = TypeVar("T")

_thread = threading.local()


class Executor(Protocol):
    """Where shards live and how a kernel reaches them."""

    brief: bool
    """Whether the work is so little that optimizing its code would take longer than it saves."""

    @property
    def shards(self) -> int:
        """How many shards there are in all."""

    @property
    def local(self) -> Sequence[int]:
        """The shards that this process holds."""

    def place(self, stacked: Any) -> Any:
        """Move host arrays of shape (local shards, ...) to where the kernel will run."""

    def map(self, kernel: Kernel, shared: Any, placed: Any) -> list[Any]:
        """The kernel's results for all shards, in pieces that `join` puts together."""

    def scatter(self, entries: Any) -> Any:
        """Divide whole host arrays, whose length is a multiple of `shards`, for `whole`."""

    def whole(self, function: Kernel, shared: Any, scattered: Any) -> Any:
        """`function` of all the scattered entries at once. XLA divides the work among devices."""


def join(pieces: list[T]) -> T:
    """Concatenate a list of like pytrees along their first axis."""
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *pieces)


def cores() -> int:
    """The CPU cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _pool(process: int, depth: int) -> ThreadPoolExecutor:
    """A worker that waited for its own pool could deadlock, so each depth of nesting has one.

    So has each process, since a fork inherits no threads.
    """
    return ThreadPoolExecutor(cores(), "probrec", lambda: setattr(_thread, "depth", depth + 1))


def _map(function: Callable[[Any], T], arguments: Iterable[Any]) -> list[T]:
    return list(_pool(os.getpid(), getattr(_thread, "depth", 0)).map(function, arguments))


def on_cores(function: Callable[[Any], T], arguments: Iterable[Any]) -> list[T]:
    """`in_threads` for work without JAX, which a forked process may do too."""
    with warnings.catch_warnings():  # pandas swaps the filters, which threads would leave swapped.
        return _map(function, arguments)


def in_threads(
    function: Callable[[Any], T], arguments: Sequence[Any], at_once: bool = True
) -> list[T]:
    """`[function(a) for a in arguments]`, on all cores, with the results computed."""
    refuse_forked()
    if len(arguments) < 2 or not at_once:
        return [function(argument) for argument in arguments]
    x64 = jax.enable_x64.value  # a `with` block sets it for the calling thread alone

    def call(argument: Any) -> T:
        with jax.enable_x64(x64):
            return jax.block_until_ready(function(argument))

    return _map(call, arguments)


class Threads:
    """Python threads that call one executable, each on its shard.

    XLA spreads a loop over small blocks poorly across cores, and unlike host devices, threads
    need no setting before JAX starts.
    """

    def __init__(self, shards: int, brief: bool = False) -> None:
        self.shards, self.brief = shards, brief
        self.local = range(shards)

    def place(self, stacked: Any) -> list[Any]:
        return [jax.device_put(jax.tree.map(lambda a, s=s: a[s], stacked)) for s in self.local]

    def map(self, kernel: Kernel, shared: Any, placed: list[Any]) -> list[Any]:
        return in_threads(
            functools.partial(compiled(kernel, level=int(not self.brief)), shared), placed
        )

    def scatter(self, entries: Any) -> Any:
        return jax.device_put(entries)

    def whole(self, function: Kernel, shared: Any, scattered: Any) -> Any:
        run = compiled(function, level=0) if self.brief else compiled(function, long_loops=True)
        return run(shared, scattered)


class Mesh:
    """One shard on each device, which may belong to several processes.

    Shared arguments are replicated, and the results come back to every process's first device.
    """

    brief = False

    def __init__(self, devices: Sequence[Any]) -> None:
        self.mesh = jax.sharding.Mesh(np.array(devices), ("shard",))
        self.shards = len(devices)
        self.local = [s for s, d in enumerate(devices) if d.process_index == jax.process_index()]

    def _assemble(self, pieces: Any, shape: tuple[int, ...], *axes: str) -> jax.Array:
        devices = self.mesh.devices[self.local]
        return jax.make_array_from_single_device_arrays(
            shape,
            NamedSharding(self.mesh, PartitionSpec(*axes)),
            [jax.device_put(piece, device) for piece, device in zip(pieces, devices, strict=True)],
        )

    def place(self, stacked: Any) -> Any:
        return jax.tree.map(
            lambda a: self._assemble(a[:, None], (self.shards, *a.shape[1:]), "shard"), stacked
        )

    def _call(self, function: Kernel, shared: Any, placed: Any) -> Any:
        shared = jax.tree.map(lambda a: self._assemble([a] * len(self.local), np.shape(a)), shared)
        # Every device must be done, or two calls' collectives could wait for each other.
        results = jax.block_until_ready(function(shared, placed))
        return jax.tree.map(lambda a: jax.device_put(a.addressable_data(0), _home()), results)

    def map(self, kernel: Kernel, shared: Any, placed: Any) -> list[Any]:
        return [self._call(_sharded(kernel, self.mesh), shared, placed)]

    def scatter(self, entries: Any) -> Any:
        def divided(whole: np.ndarray) -> jax.Array:
            return self._assemble(whole.reshape(self.shards, -1)[self.local], whole.shape, "shard")

        return jax.tree.map(divided, entries)

    def whole(self, function: Kernel, shared: Any, scattered: Any) -> Any:
        return self._call(_replicating(function, self.mesh), shared, scattered)


@functools.cache
def _replicating(function: Kernel, mesh: jax.sharding.Mesh) -> Kernel:
    everywhere = NamedSharding(mesh, PartitionSpec())

    def replicated(shared: Any, scattered: Any) -> Any:
        return jax.lax.with_sharding_constraint(function(shared, scattered), everywhere)

    return compiled(replicated, long_loops=True)


def _home() -> Any:
    return jax.local_devices()[0]


@functools.cache
def _sharded(kernel: Kernel, mesh: jax.sharding.Mesh) -> Kernel:
    def on_device(shared: Any, shard: Any) -> Any:
        result = kernel(shared, jax.tree.map(lambda a: a[0], shard))
        return jax.lax.all_gather(result, "shard", tiled=True)

    everywhere, split = PartitionSpec(), PartitionSpec("shard")
    return compiled(
        jax.shard_map(
            on_device,
            mesh=mesh,
            in_specs=(everywhere, split),
            out_specs=everywhere,
            check_vma=False,
        )
    )


def spans_processes(devices: Sequence[Any] | None) -> bool:
    """Whether some of the devices belong to another process."""
    return any(device.process_index != jax.process_index() for device in devices or ())


def choose(devices: Sequence[Any] | None, tasks: float, brief: bool = False) -> Executor:
    """A mesh over `devices` if given, or else threads for as many of `tasks` as there are cores."""
    if devices is not None:
        return Mesh(devices)
    return Threads(max(1, min(cores(), int(tasks))) if on_cpu() else 1, brief)
