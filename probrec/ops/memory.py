"""Refuse at once what cannot fit in memory, and give back what is no longer needed."""

import contextlib
import ctypes
import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path

import jax

_SHARE = 0.8
"""The share of memory that one call may use. The rest is for Python, JAX and the data."""

_MEMBERSHIP = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


def capacity(on_device: bool = True) -> float:
    """Bytes of the smallest of this machine's, this job's and the accelerator's memory."""
    return min(_host_limit(), _device_limit()) if on_device else _host_limit()


@functools.cache
def _device_limit() -> float:
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", math.inf)


@functools.cache
def _host_limit() -> float:
    limits = [math.inf]
    if hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in _limit_files():
        with contextlib.suppress(OSError, ValueError):  # The group is absent, or has no limit.
            limits.append(int(path.read_text()))
    return min(limits)


def _limit_files() -> Iterator[Path]:
    """The files that limit the memory of this process's control groups and of all above them.

    A scheduler sets its limit on a whole job, above the process's own group.
    A container sees its own group as the root.
    """
    lines = _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []
    for _, controllers, name in (line.split(":", 2) for line in lines):
        group = Path(name.lstrip("/"))
        for folder in (group, *group.parents):
            if not controllers:  # cgroups v2
                yield _GROUPS / folder / "memory.max"
            elif "memory" in controllers.split(","):
                yield _GROUPS / controllers / folder / "memory.limit_in_bytes"


def require(size: float, what: str, remedy: str, *, on_device: bool = True) -> None:
    """Raise a `ValueError` with the estimate and the remedy if `size` bytes will not fit.

    Arrays that never go to an accelerator, `on_device=False`, are not held to its memory.
    """
    limit = capacity(on_device)
    if size > _SHARE * limit:
        raise ValueError(
            f"{what} needs about {size / 1e9:,.1f} GB of memory, and this machine has "
            f"{limit / 1e9:,.1f} GB, of which {_SHARE:.0%} may be used. {remedy}"
        )


def release_freed() -> None:
    """Hand freed memory back to the system. glibc keeps it for the thread that had it."""
    with contextlib.suppress(AttributeError, OSError, TypeError):  # The C library is not glibc.
        ctypes.CDLL(None).malloc_trim(0)
