"""Refuse at once what cannot fit in memory, and give back what is no longer needed."""

import contextlib
import ctypes
import math

from probrec.ops import backend, quotas

_SHARE = 0.8
"""The share of memory that one call may use. The rest is for Python, JAX and the data."""


def capacity(on_device: bool = True) -> float:
    """Bytes of the accelerator's memory, or of the host's. A CPU device uses the host's."""
    limit = _device_limit() if on_device else math.inf
    return limit if limit < math.inf else quotas.host_bytes()


def _device_limit() -> float:
    """Of the device that computes; infinite if it has no memory of its own."""
    return (backend.device().memory_stats() or {}).get("bytes_limit", math.inf)


def fits(size: float, on_device: bool = True) -> bool:
    """Whether one call may use `size` bytes of the device's memory, or of the host's."""
    return size <= _SHARE * capacity(on_device)


def require(
    size: float, what: str, remedy: str, *, on_device: bool = True, on_host: float = 0
) -> None:
    """Raise a `ValueError` with the estimate and the remedy if some arrays will not fit.

    Args:
        size: their bytes.
        on_device: whether JAX holds them. If not, they are NumPy's, in the host's memory.
        on_host: the bytes of further arrays, which stay on the host.
    """
    if on_device and _device_limit() < math.inf:
        needs = [(size, True, "the accelerator"), (on_host, False, "this machine")]
    else:
        needs = [(size + on_host, False, "this machine")]
    for needed, is_device, holder in needs:
        if not fits(needed, is_device):
            raise ValueError(
                f"{what} needs about {needed / 1e9:,.1f} GB of memory, and {holder} has "
                f"{capacity(is_device) / 1e9:,.1f} GB, of which {_SHARE:.0%} may be used. {remedy}"
            )


def release_freed() -> None:
    """Hand freed memory back to the system. glibc keeps it for the thread that had it."""
    with contextlib.suppress(AttributeError, OSError, TypeError):  # The C library is not glibc.
        ctypes.CDLL(None).malloc_trim(0)
