"""Notes which lines of the job's own code run, and for how long. Such a process is never timed."""

from __future__ import annotations

import atexit
import json
import sys
from collections import defaultdict
from pathlib import Path
from time import perf_counter
from types import FrameType
from typing import Any

_FLOW = (StopIteration, StopAsyncIteration, GeneratorExit)


def trace_lines(file: str, own_folder: str) -> None:
    """Logs the job's lines to `file`, each when first reached: the process may end abruptly."""
    seconds: dict[tuple[str, int], float] = defaultdict(float)
    installed = (sys.prefix, sys.base_prefix, "<", own_folder)
    last = ("", 0)
    since = perf_counter()

    def write(kind: str, place: tuple[str, int], took: float = 0) -> None:
        with Path(file).open("a") as stream:
            stream.write(json.dumps([kind, f"{place[0]}:{place[1]}", took]) + "\n")

    def in_frame(frame: FrameType, event: str, argument: Any) -> Any:
        nonlocal last, since
        seconds[last] += perf_counter() - since
        last = frame.f_code.co_filename, frame.f_lineno
        if last not in seconds:
            write("reached", last)
        if event == "exception" and not issubclass(argument[0], _FLOW):
            note("exited" if issubclass(argument[0], SystemExit) else "raised", last)
        since = perf_counter()
        return in_frame

    def note(kind: str, place: tuple[str, int]) -> None:
        if (kind, place) not in noted:
            noted.add((kind, place))
            write(kind, place)

    def on_call(frame: FrameType, event: str, argument: Any) -> Any:
        name = frame.f_code.co_filename
        if name == "<string>":  # `python -c`
            return in_frame if frame.f_globals.get("__name__") == "__main__" else None
        return None if name.startswith(installed) or "site-packages" in name else in_frame

    def at_exit() -> None:
        sys.settrace(None)
        for place, took in seconds.items():
            write("spent", place, took)

    noted: set[tuple[str, tuple[str, int]]] = set()
    atexit.register(at_exit)
    sys.settrace(on_call)
