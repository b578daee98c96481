"""Runs a whole-process job: as a child, or in this process once its imports are done."""

from __future__ import annotations

import atexit
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from time import monotonic, sleep
from types import ModuleType
from typing import Any

from . import memory
from .orphans import adopt_orphans, die_with_parent, outlast_child, reap
from .timing import scheduled_seconds

PORT = "{port}"
_POLL_SECONDS = 0.005
_DYING_SECONDS = 0.5  # a client may see its connection break before the server has ended


class Server:
    """A shell line that listens on a free port. The sample's guardian ends it."""

    def __init__(self, line: str, log_file: str) -> None:
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            self.port = str(free.getsockname()[1])
        adopt_orphans()
        self._started = monotonic()
        with Path(log_file).open("wb") as log:
            self._process = subprocess.Popen(
                line.replace(PORT, self.port),
                shell=True,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={"PYTHONUNBUFFERED": "1", **os.environ},  # or its last lines would be lost
            )

    def wait_until_ready(self) -> dict[str, float]:
        while not (ending := self.ending(0)):
            try:
                socket.create_connection(("localhost", int(self.port))).close()
            except OSError:
                sleep(_POLL_SECONDS)
            else:
                return {"seconds": monotonic() - self._started, "delay": 0, "helpers": 0}
        return ending

    def run_client(self, command: Sequence[str], is_watched: bool) -> dict[str, float]:
        found = run_command([word.replace(PORT, self.port) for word in command], is_watched)
        return {**found, **self.ending(_DYING_SECONDS if found["returncode"] else 0)}

    def ending(self, seconds: float) -> dict[str, float]:
        """Its status, if it has ended. One that has only gone to the background has not."""
        with suppress(subprocess.TimeoutExpired):
            status = self._process.wait(seconds)
            if status or not reap(lambda pid, status: None):
                return {"server_status": status}
        return {}


def run_command(command: Sequence[str], is_watched: bool) -> dict[str, float]:
    """Runs and measures a command, from this small process: a child inherits its parent's peak."""
    watching = sum(scheduled_seconds(os.getppid()))
    adopt_orphans()  # so that their memory counts
    start = monotonic()
    process = subprocess.Popen(command, preexec_fn=die_with_parent)
    outlast_child()
    meter = memory.ChildMemory()
    os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    end = monotonic()
    running, delay = scheduled_seconds(process.pid)
    if is_watched:  # it stood still while the guardian worked
        delay += sum(scheduled_seconds(os.getppid())) - watching
        delay = min(delay, end - start - running)  # some of their waits are at the same time
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    cpu = usage.ru_utime + usage.ru_stime
    if not running:  # the kernel keeps no such statistics
        running = min(cpu, end - start)
    return {
        "start": start,
        "end": end,
        "seconds": end - start,
        "delay": delay,
        "cpu": cpu,
        "helpers": cpu - running,
        "memory": meter.peak(usage.ru_maxrss * 1024),
        "footprint": usage.ru_maxrss * 1024,
        "returncode": process.returncode,
    }


def run_script(arguments: Sequence[str], recorder: Any) -> dict[str, float]:
    """Runs a script as `python SCRIPT ...` would, to the end of its threads and exit handlers."""
    if recorder:
        atexit.register(recorder.record_process(is_started=True))
    sys.argv[:] = arguments
    sys.path.insert(0, str(Path(arguments[0]).resolve().parent))
    memory.reset_peaks()  # a fork starts with its server's
    compiler = recorder.compile if recorder else partial(compile, mode="exec", dont_inherit=True)
    code = 0
    start = monotonic()
    try:
        main = sys.modules["__main__"] = ModuleType("__main__")
        main.__file__ = arguments[0]
        source = Path(arguments[0]).read_bytes()
        exec(compiler(source, arguments[0]), vars(main))
    except SystemExit as leaving:
        if isinstance(leaving.code, int):
            code = leaving.code
        elif leaving.code is not None:
            print(leaving.code, file=sys.stderr)
            code = 1
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    end = monotonic()
    return {
        "start": start,
        "end": end,
        "seconds": end - start,
        "delay": 0,
        "cpu": 0,
        "helpers": 0,
        "memory": memory.allocated_peak(),
        "footprint": memory.footprint(),
        "returncode": code,
    }
