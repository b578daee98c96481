"""One process's recording: what is traced, for which part of the job, and the files it leaves."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter
from typing import Any

from .. import waiting
from ..switch import after_import
from .calls import MOST_CALLS, Observer, Tracer
from .costs import CostObserver, Ledger
from .instrument import compile_traced, instrument, instrument_main
from .library_logs import LibraryObserver
from .outputs import OutputObserver
from .stacks import StackSampler
from .steps import StepObserver
from .torch_calls import trace_torch


class _Part:
    """What is recorded of one part of the job, such as its import or its first call."""

    def __init__(self) -> None:
        self.ledger = Ledger()
        self.left = MOST_CALLS
        self.calls = 0  # of the case
        self.functions: dict[tuple[str, str], float] = defaultdict(float)


def _make_observer(request: dict[str, Any], folder: Path) -> Observer:
    goal = request["goal"]
    if goal == "libraries":
        return LibraryObserver()
    if goal == "outputs":
        return OutputObserver(folder)
    if goal == "steps":
        return StepObserver(request["wanted"])
    return CostObserver(request["on_gpu"], folder, watches_memory=goal == "memory")


class Recorder:
    """Traces this process for a request's goal, and writes the results to a folder.

    The goal is time, memory, libraries, outputs or steps, as `measure/specs.py` describes them.
    """

    def __init__(self, request: dict[str, Any], folder: Path) -> None:
        self._request = request
        self._folder = folder
        self._pid = os.getpid()
        self._parts: dict[str, _Part] = defaultdict(_Part)
        goal = request["goal"]
        self._observer = _make_observer(request, folder)
        self._tracer = Tracer(self._observer)
        self._main = self._tracer.thread()
        self._stacks = StackSampler(self._main) if goal == "time" else None
        self._rewrites = request["rewrites"] and goal != "libraries"
        if goal != "libraries":
            after_import("torch", lambda torch: trace_torch(torch, self._tracer))
        if self._rewrites:
            instrument(self._tracer)

    def compile(self, source: bytes, file: str) -> Any:
        if self._rewrites:
            return compile_traced(source, file)
        return compile(source, file, "exec", dont_inherit=True)

    @contextmanager
    def part(self, name: str, calls: int = 1) -> Iterator[None]:
        """Records one part: `import`, `set-up`, `first`, or some `calls` more of `steady`."""
        part = self._parts[name]
        observer = self._observer
        is_full = part.left < MOST_CALLS / 2  # one more turn might be cut short
        if not is_full:
            self._start(part, is_timed=name in self._request["parts"])
        try:
            yield
        finally:
            if not is_full:
                self._stop(part)
                part.calls += calls
            if isinstance(observer, StepObserver) and name in self._request["parts"]:
                observer.write(self._folder, self._tracer.imported, self._request["values_file"])
            elif name in self._request["parts"] and name != "steady":
                self.write(name)

    def record_process(self, is_started: bool) -> Any:
        """Records the whole process as one part, and returns a function that ends the recording."""
        if self._rewrites and not is_started:
            instrument_main()
        whole = self.part("first")
        whole.__enter__()

        def end() -> None:
            if os.getpid() == self._pid:  # not in a forked child
                whole.__exit__(None, None, None)

        return end

    def write(self, name: str) -> None:
        part = self._parts[name]
        observer = self._observer
        if not part.calls or not isinstance(observer, (CostObserver, LibraryObserver)):
            return
        whole = part.ledger.whole.each(part.calls)
        if not observer.gpu:
            whole["gpu_seconds"] = None
        recording = {
            **whole,
            "operations": part.ledger.operations(part.calls),
            "functions": [(*key, seconds / part.calls) for key, seconds in part.functions.items()],
            "problem": observer.gpu.problem,
            "uses_torch": observer.uses_torch,
            "is_cut": part.left <= 0,
        }
        partial = self._folder / f"recording-{name}-{os.getpid()}"
        partial.write_text(json.dumps(recording))
        partial.replace(partial.with_suffix(".json"))

    def _start(self, part: _Part, is_timed: bool) -> None:
        observer = self._observer
        if isinstance(observer, StepObserver):
            observer.is_timed = is_timed
        elif is_timed and isinstance(observer, (CostObserver, LibraryObserver)):
            waiting.wait_for(None, self._request["on_gpu"])
            observer.start(part.ledger, self._main)
            if self._stacks:
                self._stacks.seconds = part.functions
                self._stacks.start()
        self._tracer.left = part.left
        self._main.since = perf_counter()

    def _stop(self, part: _Part) -> None:
        part.left = self._tracer.left
        self._tracer.left = 0
        if self._stacks:
            self._stacks.stop()
        if isinstance(self._observer, (CostObserver, LibraryObserver)):
            self._observer.stop()
