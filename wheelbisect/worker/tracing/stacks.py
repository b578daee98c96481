"""Samples a thread's stack each millisecond, and so needs neither a hook nor a signal."""

from __future__ import annotations

import _thread
import sys
import threading
import time
from collections import defaultdict
from pathlib import Path
from types import FrameType

from .calls import Thread
from .names import STANDARD_LIBRARY, is_installed

_INTERVAL_SECONDS = 0.001
_OWN_FOLDER = str(Path(__file__).parents[1])


class StackSampler:
    """Adds up the time that the thread which creates it spends in each function."""

    def __init__(self, thread: Thread) -> None:
        self._thread = thread
        self._ident = threading.get_ident()
        self.seconds: dict[tuple[str, str], float] = defaultdict(float)  # by call and function
        self._since: float | None = None
        sys.setswitchinterval(_INTERVAL_SECONDS)
        _thread.start_new_thread(self._watch, ())  # the job's `threading` does not list it

    def start(self) -> None:
        self._since = time.perf_counter()

    def stop(self) -> None:
        self._since = None

    def _watch(self) -> None:
        """Samples for ever. C code that keeps the GIL delays it, so a sample is weighed by time."""
        while True:
            time.sleep(_INTERVAL_SECONDS)
            frame = sys._current_frames().get(self._ident)
            now = time.perf_counter()
            innermost = self._thread.open[-1:]  # a slice, since the job may empty the list
            since = self._since
            if since and self._since is since:
                self._since = now
                is_import = any(call.form == "import" for call in innermost)
                name = "" if self._thread.is_busy else _function(frame, is_import)
                if name:
                    call_name = innermost[0].name if innermost else ""
                    self.seconds[call_name, name] += now - since
            del frame, innermost  # they would keep the job's objects alive


def _function(frame: FrameType | None, is_import: bool) -> str:
    """Names the innermost function outside the standard library; in an import, the module.

    The name has no path or line, so that it means the same in two environments.
    """
    innermost = frame
    while frame and not frame.f_code.co_filename.startswith(_OWN_FOLDER):
        file = frame.f_code.co_filename
        is_standard = file.startswith(("<", STANDARD_LIBRARY)) and not is_installed(file)
        is_wanted = frame.f_code.co_name == "<module>" if is_import else not is_standard
        if is_wanted:
            return _name(frame)
        frame = frame.f_back
    if innermost and innermost is not frame and not is_import:
        return _name(innermost)
    return ""


def _name(frame: FrameType) -> str:
    module = str(frame.f_globals.get("__name__")).removeprefix("_workload_")
    return f"{module}.{getattr(frame.f_code, 'co_qualname', frame.f_code.co_name)}"
