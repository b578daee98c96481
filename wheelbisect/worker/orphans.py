"""Finds and ends all that a process started, also what left its session or lost its parent.

It imports next to nothing, since each guardian loads it.
"""

from __future__ import annotations

import ctypes
import os
import signal
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

GRACE_SECONDS = 2.0  # for a process to clean up, between being asked to end and being killed
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_POLL_SECONDS = 0.002
_KILL_SECONDS = 30  # a process can be stuck in the driver for good
_ALL_THREADS = 0x40000000  # __WALL, without which a traced thread is not reported


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def adopt_orphans() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)


def outlast_child() -> None:
    """Ignores requests to end: its child dies with it, and must have time to clean up."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)


class Descendants:
    """The descendants of one process. It reads only new processes, so each turn can ask."""

    def __init__(self, root: int) -> None:
        self._root = root
        self._seen: set[int] = set()
        self._members: set[int] = set()

    def find(self) -> list[int]:
        alive = {int(name) for name in os.listdir("/proc") if name.isdigit()}  # noqa: PTH208
        children: dict[int, list[int]] = {}
        for pid in alive - self._seen:
            fields = read_proc(pid, "stat").rpartition(b")")[2].split()
            if fields:
                children.setdefault(int(fields[1]), []).append(pid)
        found = [self._root, *self._members]
        for pid in found:
            found += children.pop(pid, [])
        self._seen = alive
        self._members = alive.intersection(found[1:])
        return sorted(self._members)


def descendants(root: int) -> list[int]:
    return Descendants(root).find()


def read_proc(pid: int, name: str) -> bytes:
    """A process's file in /proc, or empty if the process is gone."""
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:  # noqa: PTH123
            return file.read()
    except OSError:
        return b""


def signal_each(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        try:
            os.kill(pid, number)
        except (ProcessLookupError, PermissionError):
            continue


def ask_to_end(pids: list[int]) -> None:
    """Sends SIGTERM, or SIGINT where only that is handled, as in a plain Python script."""
    for pid in pids:
        caught = read_proc(pid, "status").partition(b"SigCgt:")[2].split()
        mask = int(caught[0], 16) if caught else 0
        handles_sigint = mask & (1 << (signal.SIGINT - 1))
        handles_sigterm = mask & (1 << (signal.SIGTERM - 1))
        if handles_sigint and not handles_sigterm:
            signal_each([pid], signal.SIGINT)
        else:
            signal_each([pid], signal.SIGTERM)
    signal_each(pids, signal.SIGCONT)  # one may be waiting for its turn


def end_descendants(on_status: Callable[[int, int], object] = lambda pid, status: None) -> None:
    """Ends all descendants and waits for them, so that nothing runs beside the next sample."""
    started = time.monotonic()
    if reap(on_status):
        ask_to_end(descendants(os.getpid()))
    while reap(on_status) and time.monotonic() - started < _KILL_SECONDS:
        if time.monotonic() - started >= GRACE_SECONDS:
            signal_each(descendants(os.getpid()), signal.SIGKILL)
        time.sleep(_POLL_SECONDS)


def reap(on_status: Callable[[int, int], object]) -> bool:
    """Hands on the wait status of each child that has one. Returns whether any child is left."""
    while True:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG | _ALL_THREADS)
        except ChildProcessError:
            return False
        if not pid:
            return True
        on_status(pid, status)
