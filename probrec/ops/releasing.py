"""Give back memory that is no longer needed."""

import contextlib
import ctypes
import gc
from pathlib import Path

import jax


def release_compiled_code() -> None:
    """Empty JAX's caches if the process is running out of memory mappings.

    Each compiled kernel takes a few, and a fit of a new shape takes hundreds. At Linux's limit,
    which a long search over ranks and folds can reach, the compiler crashes the process.
    """
    with contextlib.suppress(OSError):  # not Linux
        limit = int(Path("/proc/sys/vm/max_map_count").read_text())
        if Path("/proc/self/maps").read_bytes().count(b"\n") > 0.6 * limit:
            jax.clear_caches()
            gc.collect()


def release_freed() -> None:
    """Hand freed memory back to the system. glibc keeps it for the thread that had it."""
    with contextlib.suppress(AttributeError, OSError, TypeError):  # not glibc
        ctypes.CDLL(None).malloc_trim(0)
