"""Times a whole process. It starts from this small one, whose memory it would otherwise inherit."""

from __future__ import annotations

import ctypes
import os
import signal
import subprocess
from collections.abc import Sequence
from time import monotonic

_PR_SET_PDEATHSIG = 1


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def run_command(command: Sequence[str]) -> dict[str, float]:
    start = monotonic()
    process = subprocess.Popen(command, preexec_fn=die_with_parent)
    _, status, usage = os.wait4(process.pid, 0)
    end = monotonic()
    process.returncode = os.waitstatus_to_exitcode(status)
    memory = usage.ru_maxrss * 1024
    return {"start": start, "end": end, "memory": memory, "returncode": process.returncode}
