"""Ends all that a process started, also what left its session or lost its parent.

It imports next to nothing, since each guardian loads it.
"""

from __future__ import annotations

import ctypes
import os
import signal
import time

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_POLL_SECONDS = 0.005
_KILL_SECONDS = 30  # a process can be stuck in the driver for good


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def adopt_orphans() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)


def end_descendants(grace: float = 0) -> None:
    """Returns once they are gone, so that nothing runs beside the next sample."""
    started = time.monotonic()
    if grace and _has_children():
        _signal_all(signal.SIGTERM)
        _signal_all(signal.SIGCONT)  # one may be waiting for its turn
    while _has_children() and (waited := time.monotonic() - started) < _KILL_SECONDS:
        if waited >= grace:
            _signal_all(signal.SIGKILL)
        time.sleep(_POLL_SECONDS)


def descendants(root: int) -> list[int]:
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        try:
            with open(f"/proc/{name}/stat", "rb") as stat:  # noqa: PTH123
                parent = int(stat.read().rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            continue
        children.setdefault(parent, []).append(int(name))
    found = [root]
    for pid in found:
        found += children.pop(pid, [])
    return found[1:]


def _has_children() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _signal_all(number: int) -> None:
    for pid in descendants(os.getpid()):
        try:
            os.kill(pid, number)
        except (ProcessLookupError, PermissionError):
            continue
