"""The memory and the cores that this process may use: the machine's, or less in a container."""

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path

_MEMBERSHIP = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


@functools.cache
def host_bytes() -> float:
    """The smaller of the machine's memory and this job's."""
    limits = [math.inf]
    if hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for words in _settings("memory", "memory.max", ["memory.limit_in_bytes"]):
        limits += [int(word) for word in words if word.isdigit()]  # No limit is "max".
    return min(limits)


def cores() -> int:
    """The CPU cores that this process may run on or, if that is less, its quota of their time."""
    has_affinity = hasattr(os, "sched_getaffinity")
    allowed = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return math.ceil(min(allowed, _cpu_quota()))


@functools.cache
def _cpu_quota() -> float:
    """In cores. A group may run for some microseconds in each period; "max" or -1 is no limit."""
    settings = _settings("cpu", "cpu.max", ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
    limited = (words for words in settings if len(words) == 2 and words[0].isdigit())
    return min((int(time) / int(period) for time, period in limited), default=math.inf)


def _settings(controller: str, v2_file: str, v1_files: list[str]) -> Iterator[list[str]]:
    """The words in some files of this process's control group, and of each group above it.

    A scheduler sets its limit on a whole job, above the process's own group.
    A container sees its own group as the root.
    """
    lines = _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []
    for _, controllers, name in (line.split(":", 2) for line in lines):
        if controllers and controller not in controllers.split(","):
            continue
        group = Path(name.lstrip("/"))
        root, files = (_GROUPS / controller, v1_files) if controllers else (_GROUPS, [v2_file])
        for folder in (group, *group.parents):
            with contextlib.suppress(OSError):  # The group is absent, or has no such setting.
                yield " ".join((root / folder / file).read_text() for file in files).split()
