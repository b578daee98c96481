"""What one process of a recorded job counts: its calls, and the time of all its kernels."""

from __future__ import annotations

import atexit
import json
import os
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..switch import after_import
from .tally import Tally

VARIABLE = "WHEELBISECT_CALLS"  # names the folder for the tallies
# A name in a tally begins with one of these, or with the type of a call's device.
PYTHON, KERNEL, PROBLEM, PROFILER = "python", "kernel", "problem", "profiler"


def begin() -> None:
    after_import("torch", _Process(Tally(Path(os.environ[VARIABLE]))).watch)


class _Process:
    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._captured: Counter[str] | None = None  # the calls of a CUDA graph in the making

    def watch(self, torch: Any) -> None:
        self._tally.add(f"{PYTHON} {json.dumps(sys.executable)}")
        try:
            from .hooks import hook_operators

            hook_operators(self._count)
        except (AttributeError, TypeError):
            self._tally.add(f"{PROBLEM} torch {torch.__version__} is too old to be recorded")
            return
        self._watch_graphs(torch.cuda.CUDAGraph)
        self._watch_profiler(torch.autograd.profiler)
        torch.cuda._lazy_call(self._time_kernels)  # a job must be free to fork until then

    def _count(self, call: str) -> None:
        if self._captured is None:
            self._tally.add(call)
        else:
            self._captured[call] += 1

    def _watch_graphs(self, kind: Any) -> None:
        """A captured call does not run until its graph does, and then passes no dispatcher."""
        begin, end, replay = kind.capture_begin, kind.capture_end, kind.replay

        def capture_begin(graph: Any, *arguments: Any, **keywords: Any) -> None:
            begin(graph, *arguments, **keywords)
            self._captured = graph.wheelbisect_calls = Counter()

        def capture_end(graph: Any) -> None:
            self._captured = None
            end(graph)

        def counted_replay(graph: Any) -> None:
            replay(graph)
            for call, count in graph.wheelbisect_calls.items():
                self._tally.add(call, count)

        kind.capture_begin, kind.capture_end = capture_begin, capture_end
        kind.replay = counted_replay

    def _watch_profiler(self, profiler: Any) -> None:
        """CUPTI has one listener, so the job's own profiler takes the kernels from us."""
        on_start = getattr(profiler, "_run_on_profiler_start", lambda: None)

        def noted() -> None:
            self._tally.add(f"{PROFILER} torch")
            on_start()

        profiler._run_on_profiler_start = noted

    def _time_kernels(self) -> None:
        from ..tracing.cupti import KernelTrace, TraceError

        def add(name: str, start: int, end: int) -> None:
            self._tally.add(f"{KERNEL} {name}", end - start)

        def finish(trace: KernelTrace, pid: int) -> None:
            if os.getpid() == pid:
                with suppress(TraceError):
                    trace.close()

        with suppress(TraceError):  # the calls are still worth having
            atexit.register(finish, KernelTrace(add), os.getpid())
