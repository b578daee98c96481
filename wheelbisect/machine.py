"""What this machine can spare. In a container, that is less than the host has."""

import os
import re
from contextlib import suppress
from pathlib import Path

_MOST_AT_ONCE = 12
_CGROUP = Path("/sys/fs/cgroup")


def parallel_width() -> int:
    """How many builds or imports may run side by side."""
    return min(len(os.sched_getaffinity(0)), _MOST_AT_ONCE)


def available_memory() -> int:
    found = re.search(r"MemAvailable:\s*(\d+) kB", Path("/proc/meminfo").read_text())
    limits = [int(found[1]) * 1024 if found else 0]
    with suppress(OSError):
        own = _CGROUP / Path("/proc/self/cgroup").read_text().rpartition(":")[2].strip("/\n")
        for group in (own, *own.parents):
            with suppress(OSError, ValueError):  # no limit reads "max"
                limits.append(int((group / "memory.max").read_text()))
    return min(limits)
