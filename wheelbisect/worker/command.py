"""Times a whole process. It starts from this small one, whose memory it would otherwise inherit."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Sequence
from time import monotonic

from .orphans import die_with_parent


def run_command(command: Sequence[str]) -> dict[str, float]:
    start = monotonic()
    process = subprocess.Popen(command, preexec_fn=die_with_parent)
    _, status, usage = os.wait4(process.pid, 0)
    end = monotonic()
    process.returncode = os.waitstatus_to_exitcode(status)
    memory = usage.ru_maxrss * 1024
    return {"start": start, "end": end, "memory": memory, "returncode": process.returncode}
