"""Runs a whole-process job: as a child, or in this process once its imports are done."""

from __future__ import annotations

import atexit
import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from time import monotonic
from types import ModuleType
from typing import Any

from . import memory
from .orphans import die_with_parent, outlast_child
from .timing import scheduled_seconds


def run_command(command: Sequence[str], is_watched: bool) -> dict[str, float]:
    """It starts from this small process, whose memory it would otherwise inherit."""
    watching = sum(scheduled_seconds(os.getppid()))
    start = monotonic()
    process = subprocess.Popen(command, preexec_fn=die_with_parent)
    outlast_child()
    meter = memory.ChildMemory()
    os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    end = monotonic()
    running, delay = scheduled_seconds(process.pid)
    if is_watched:  # it stood still while the guardian worked
        delay += sum(scheduled_seconds(os.getppid())) - watching
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    cpu = usage.ru_utime + usage.ru_stime
    return {
        **{"start": start, "end": end, "seconds": end - start, "delay": delay, "cpu": cpu},
        "helpers": cpu - (running or min(cpu, end - start)),
        "memory": meter.peak(usage.ru_maxrss * 1024),
        "footprint": usage.ru_maxrss * 1024,
        "returncode": process.returncode,
    }


def run_script(arguments: Sequence[str], recorder: Any) -> dict[str, float]:
    """As `python SCRIPT ...` would, to the end of its threads and exit handlers."""
    if recorder:
        atexit.register(recorder.record_process(is_started=True))
    sys.argv[:] = arguments
    sys.path.insert(0, str(Path(arguments[0]).resolve().parent))
    memory.reset_peaks()  # a fork starts with its server's
    start, code = monotonic(), 0
    try:
        main = sys.modules["__main__"] = ModuleType("__main__")
        main.__file__, plain = arguments[0], partial(compile, mode="exec", dont_inherit=True)
        source = Path(arguments[0]).read_bytes()
        exec((recorder.compile if recorder else plain)(source, arguments[0]), vars(main))
    except SystemExit as leaving:
        if not isinstance(leaving.code, (int, type(None))):
            print(leaving.code, file=sys.stderr)
        code = leaving.code if isinstance(leaving.code, int) else int(leaving.code is not None)
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    end = monotonic()
    return {
        **{"start": start, "end": end, "seconds": end - start, "delay": 0, "cpu": 0, "helpers": 0},
        "memory": memory.allocated_peak(),
        "footprint": memory.footprint(),
        "returncode": code,
    }
