"""What differs between machines: compiler settings, precision, memory and native threads."""

import contextlib
import functools
import gc
import math
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import jax
import numpy as np
from numpy.typing import DTypeLike

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController

T = TypeVar("T")

Device: TypeAlias = jax.Device  # type: ignore[valid-type]

ALIGNMENT = 64
"""JAX's CPU client uses a host array without a copy if its address is a multiple of this."""

_MOST_TRACES = 300
"""A compiled function takes about 60 memory mappings, so these take a third of Linux's limit."""

_LEAST_WORK = 2**20
"""Code that handles fewer floats in all its runs takes longer to optimize than to run."""

_SPLITTING = "cpu-parallel-task-assigner"
"""This pass splits an operation among cores. Each core has a shard already, so it would only move
data between their caches."""

_BARRIERS = "cse_barrier_expander"
"""This pass drops the barriers of `once` before they have had their effect."""

_TINY_LOOPS = "small-while-loop-hoisting"
"""This pass compiles a tiny loop as a whole, which makes scatters fast. It aborts if the loop holds
a barrier."""

_SKIPPED_PASSES = {
    0: (_SPLITTING, _BARRIERS, _TINY_LOOPS),
    1: (_SPLITTING, _BARRIERS),  # The row kernels scatter and have barriers, but no tiny loop.
    3: (_SPLITTING,),
}
"""For each level of optimization, the passes of XLA that are turned off."""

_CPU_OPTIONS: dict[str, int | str] = {
    "xla_cpu_parallel_codegen_split_count": 1,  # Threads compile whole functions side by side.
    "xla_cpu_prefer_vector_width": 512,
}
if jax.__version_info__ < (0, 11):  # Later releases have only the emitters that this turns off.
    _CPU_OPTIONS["xla_cpu_use_fusion_emitters"] = False  # A third less compiling, and no slower.


def device() -> Device:
    """The device that JAX computes on: its first, unless `jax.default_device` names another."""
    chosen = jax.default_device.value  # a device, the name of a platform, or None
    return jax.local_devices(backend=chosen)[0] if isinstance(chosen, str | None) else chosen


def on_cpu() -> bool:
    """Whether JAX computes on the CPU, as it may be asked to on a machine with an accelerator."""
    is_chosen = jax.default_device.value is not None
    return (device().platform if is_chosen else jax.default_backend()) == "cpu"


def precision() -> str:
    """JAX's name for true single-precision products. On a CPU the default is that, and faster."""
    return "default" if on_cpu() else "highest"


def full_precision() -> contextlib.AbstractContextManager[None]:
    """A block in which every matrix product has `precision()`."""
    return jax.default_matmul_precision(precision())


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """`jax.jit` in `full_precision`. All of probrec compiles through it, users' models too."""

    @functools.wraps(function, updated=())
    def precise(*arguments: Any, **named: Any) -> Any:
        _traced.append(weakref.ref(result))
        with full_precision():
            return function(*arguments, **named)

    result = jax.jit(precise, **options)
    return result


_traced: list[weakref.ref] = []
"""A weak reference to a `jit` function for each time that it has been traced."""


def forget_if_crowded() -> None:
    """Drop probrec's own compiled code once there is very much, as after a long search over ranks.

    Each executable takes memory mappings, and at the system's limit the compiler would crash.
    """
    if len(_traced) > _MOST_TRACES:
        functions, _traced[:] = {reference() for reference in _traced}, []
        for function in filter(None, functions):
            function.clear_cache()
        gc.collect()


def once(arrays: T) -> T:
    """The same arrays, behind a barrier that makes XLA compute them once.

    Otherwise it would copy their formula into each operation that reads them, and compile each.
    """
    return jax.lax.optimization_barrier(arrays)


def optimization_level(floats: float, runs: int = 1) -> int:
    """The `level` at which to compile a function: 0 if optimizing would cost more than it saves.

    Args:
        floats: about how many it handles in one run.
        runs: about how often it will run.
    """
    return int(floats * runs > _LEAST_WORK)


def compiled(
    function: Callable[..., Any], *static: str, level: int = 1, long_loops: bool = False
) -> Callable[..., Any]:
    """`jit` with compiler options for one core's work on small blocks. It cannot be nested.

    Args:
        static: the names of the static arguments.
        level: of LLVM's optimization. On a CPU, level 1 gathers rows three times faster than
            level 3, and level 3 scatters them four times faster. Level 0 compiles fastest.
        long_loops: whether it applies special functions to long arrays. Only XLA's newer code
            emitters vectorise those, which makes them eight times faster.
    """
    with _making:
        return _compiled(function, static, level, long_loops, on_cpu())


_making = threading.Lock()
"""Two threads that both missed the cache would get two functions, and each would be compiled."""


@functools.cache
def _compiled(
    function: Callable[..., Any], static: tuple[str, ...], level: int, long_loops: bool, cpu: bool
) -> Callable[..., Any]:
    wanted = _CPU_OPTIONS | {"xla_backend_optimization_level": level} if cpu else {}
    if wanted:
        wanted["xla_disable_hlo_passes"] = ",".join(_SKIPPED_PASSES[level])
    if "xla_cpu_use_fusion_emitters" in wanted:
        wanted["xla_cpu_use_fusion_emitters"] = long_loops
    return jit(function, static_argnames=static, compiler_options=_accepted(wanted) or None)


def _accepted(options: dict[str, Any]) -> dict[str, Any]:
    """The options that this XLA has. They only add speed, and come and go between releases."""
    if not options or _compiles_with(*options.items()):  # Each trial takes about 15 ms.
        return options
    return dict(option for option in options.items() if _compiles_with(option))


@functools.cache
def _compiles_with(*options: tuple[str, Any]) -> bool:
    try:
        jax.jit(lambda: None).lower().compile(dict(options))
    except jax.errors.JaxRuntimeError:
        return False
    return True


_first_process = functools.cache(os.getpid)


def refuse_forked() -> None:
    """Refuse to run in a fork of a process that used JAX, which would wait for lost threads."""
    if _first_process() != os.getpid():
        raise ValueError(
            "This process was forked from one that had used probrec, and JAX does not survive a "
            'fork. Use threads, or start workers with multiprocessing.get_context("spawn").'
        )


def shareable(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """A host array of zeros at an aligned address, which JAX's CPU client uses without a copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + ALIGNMENT, np.uint8)
    begin = -raw.ctypes.data % ALIGNMENT
    return raw[begin : begin + size].view(dtype).reshape(shape)


class _OneBlasThread:
    """A block in which BLAS stays on the calling thread.

    After even a tiny product its idle threads spin for a while, on cores that the kernels need.
    The limit is the whole process's, so the first thread in sets it and the last out lifts it.
    """

    def __init__(self) -> None:
        self._lock, self._inside, self._limit = threading.Lock(), 0, contextlib.ExitStack()

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._inside and (pools := _thread_pools()):
                self._limit.enter_context(pools.limit(limits=1, user_api="blas"))
            self._inside += 1
        try:
            yield
        finally:
            with self._lock:
                self._inside -= 1
                if not self._inside:
                    self._limit.close()


one_blas_thread = _OneBlasThread()


@functools.cache
def _thread_pools() -> "ThreadpoolController | None":
    try:
        import threadpoolctl
    except ImportError:  # A clone must run on an accelerator's image, with nothing installed.
        return None
    return threadpoolctl.ThreadpoolController()
