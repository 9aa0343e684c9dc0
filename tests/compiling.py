"""Compiling is most of what the tests cost. This makes it cheaper, and watches its memory mappings.

The kernels state their own compiler options, so they stay as users get them. The rest, mostly
NumPyro models, gets cheap options from `XLA_FLAGS`, as do the processes that a test starts.
"""

import os
from pathlib import Path

import jax

from probrec.ops import backend

_CHEAP = {
    name: value
    for name, value in backend._CPU_OPTIONS.items()
    if name in ("xla_cpu_parallel_codegen_split_count", "xla_cpu_use_fusion_emitters")
}
_MAPPINGS = Path("/proc/self/maps")
_MOST_MAPPINGS = 42_000
"""Two thirds of the 65,530 that Linux allows a process."""

_CHECK_EVERY = 10
"""Compilations between two counts of the mappings, which take some milliseconds."""

_unchecked = []


def set_up(optimize=True):
    """Call before JAX computes. Without `optimize`, not even the kernels are optimized."""
    options = _CHEAP | {"xla_backend_optimization_level": int(optimize)}
    flags = [f"--{name}={str(value).lower()}" for name, value in options.items()]
    os.environ["XLA_FLAGS"] = " ".join([os.environ.get("XLA_FLAGS", ""), *flags]).strip()
    if not optimize:  # The kernels leave these options out, so the flags apply to them too.
        accepted = backend._accepted
        backend._accepted = lambda wanted: accepted(
            {name: value for name, value in wanted.items() if name not in options}
        )
    jax.monitoring.register_event_duration_secs_listener(_count)


def _count(event, _, **about):
    if event.endswith("backend_compile_duration"):
        _unchecked.append(event)


def is_crowded():
    """Whether compiled code has taken too many of the process's memory mappings."""
    if len(_unchecked) < _CHECK_EVERY or not _MAPPINGS.exists():
        return False
    _unchecked.clear()
    return _MAPPINGS.read_bytes().count(b"\n") > _MOST_MAPPINGS
