"""What differs between a CPU and an accelerator: compiler settings, precision and memory."""

import functools
import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import numpy as np

ALIGNMENT = 64

_CPU_OPTIONS = {
    # Each core has a shard already. Splitting a block further only moves it between caches.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_prefer_vector_width": 512,
}
if jax.__version_info__ < (0, 11):  # Later releases have only the emitters that this turns off.
    _CPU_OPTIONS["xla_cpu_use_fusion_emitters"] = False  # A third less compiling, and no slower.


def on_cpu() -> bool:
    """Whether JAX computes on the CPU."""
    return jax.default_backend() == "cpu"


def precision() -> str:
    """The setting for true single-precision products. A CPU's default is that, and is faster."""
    return "default" if on_cpu() else "highest"


def full_precision() -> AbstractContextManager[Any]:
    """A block in which every matrix product has `precision()`."""
    return jax.default_matmul_precision(precision())


@functools.cache
def compiled(function: Callable[..., Any], *static: str, level: int = 1) -> Any:
    """`jax.jit`, set up for one core's work on small blocks. It cannot be called under `jit`.

    On a CPU, optimization level 1 gathers rows three times faster than level 3, and level 3
    scatters them four times faster.
    """
    options = _CPU_OPTIONS | {"xla_backend_optimization_level": level} if on_cpu() else None
    return jax.jit(function, static_argnames=static, compiler_options=options)


def shareable(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """A host array of zeros, so aligned that JAX's CPU client uses it without a copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + ALIGNMENT, np.uint8)
    return raw[-raw.ctypes.data % ALIGNMENT :][:size].view(dtype).reshape(shape)


def one_blas_thread() -> AbstractContextManager[Any]:
    """A block in which BLAS stays on the calling thread.

    After even a tiny product its idle threads spin for a while, on cores that the kernels need.
    """
    pools = _thread_pools()
    return pools.limit(limits=1, user_api="blas") if pools else nullcontext()


@functools.cache
def _thread_pools() -> Any:
    try:
        import threadpoolctl
    except ImportError:  # A clone must run on an accelerator's image, with nothing installed.
        return None
    return threadpoolctl.ThreadpoolController()
