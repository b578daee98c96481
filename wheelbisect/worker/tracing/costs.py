"""What each call costs by itself, without the traced calls inside it: time, kernels and memory."""

from __future__ import annotations

import json
import os
from collections import Counter, defaultdict
from pathlib import Path
from time import monotonic, perf_counter
from typing import Any

from .. import memory, waiting
from .calls import Call, Observer, Thread
from .cupti import Kernels, KernelTrace, TraceError

_MOST_VARIANTS = 16  # of a call's scalar arguments, past which only their types tell calls apart
_OPEN_CALL_BYTES = 4096

Key = tuple[str, str, str]  # the name, the outline of the arguments, and their text


class Cost:
    """The calls, time, kernels and memory that are charged to one operation."""

    def __init__(self) -> None:
        self.calls = 0
        self.memory = 0
        self.seconds = self.waited = self.gpu_seconds = 0.0
        self.kernels: dict[str, float] = defaultdict(float)

    def add(self, other: Cost) -> None:
        for name in ("calls", "memory", "seconds", "waited", "gpu_seconds"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        for name, seconds in other.kernels.items():
            self.kernels[name] += seconds

    def add_kernels(self, kernels: Kernels) -> None:
        reached = 0
        for name, start, end in kernels:  # those on several streams overlap
            self.kernels[name] += (end - start) / 1e9
            self.gpu_seconds += max(end - max(start, reached), 0) / 1e9
            reached = max(reached, end)

    def each(self, count: int) -> dict[str, Any]:
        """The mean cost over `count` calls of the case. Memory is a peak, and is not divided."""
        return {
            "calls": self.calls / count,
            "seconds": self.seconds / count,
            "waited": self.waited / count,
            "gpu_seconds": self.gpu_seconds / count,
            "kernels": {name: seconds / count for name, seconds in self.kernels.items()},
            "memory": self.memory,
        }


class Ledger:
    """The costs of one part of a recording."""

    def __init__(self) -> None:
        self.costs: dict[Key, Cost] = defaultdict(Cost)
        self.whole = Cost()

    def operations(self, count: int) -> list[dict[str, Any]]:
        variants = Counter(key[:2] for key in self.costs)
        merged: dict[tuple[str, str], Cost] = defaultdict(Cost)
        for (name, outline, text), cost in self.costs.items():
            arguments = outline if variants[name, outline] > _MOST_VARIANTS else text
            merged[name, arguments].add(cost)
        return [
            {"name": name, "arguments": arguments, **cost.each(count)}
            for (name, arguments), cost in merged.items()
        ]


class GpuWork:
    """A kernel trace that notes a failure and goes on, since the host's costs are still useful."""

    def __init__(self, on_gpu: bool) -> None:
        self.problem = ""
        self._trace = None
        try:
            self._trace = KernelTrace() if on_gpu else None
        except TraceError as error:
            self.problem = str(error)

    def __bool__(self) -> bool:
        return bool(self._trace)

    def take(self) -> Kernels:
        try:
            return self._trace.take() if self._trace else []
        except TraceError as error:
            self._trace = None
            self.problem = str(error)
            return []


class CostObserver(Observer):
    """Measures each call. It waits for the device around a call, to know the call's kernels."""

    def __init__(self, on_gpu: bool, folder: Path, watches_memory: bool) -> None:
        self.gpu = GpuWork(on_gpu)
        self.ledger = Ledger()
        self.main: Thread | None = None  # while a part is being recorded
        self.uses_torch = False
        self._watches_memory = watches_memory
        self._on_gpu = on_gpu
        self._peaks = (0, 0)  # of the host and of the GPU
        self._open_file = os.open(folder / f"open-call-{os.getpid()}", os.O_WRONLY | os.O_CREAT)
        self._stack: list[bytes] = []
        self._raised = 0  # the id of the exception that the last call left with

    def start(self, ledger: Ledger, main: Thread) -> None:
        self.ledger = ledger
        self.main = main
        self.gpu.take()
        self._peaks = memory.peaks()

    def stop(self) -> None:
        if self.main:
            self.pause(self.main)
        self.main = None

    def pause(self, thread: Thread, result: object = None) -> None:
        stopped = perf_counter()
        spent = Cost()
        if not self.main:
            return
        waiting.wait_for(result, self._on_gpu)
        spent.waited = perf_counter() - stopped
        spent.seconds = stopped - thread.since
        spent.add_kernels(self.gpu.take())
        if self._watches_memory:
            spent.memory = self._peak_rise()
        if thread.open and thread.open[-1].note:
            thread.open[-1].note[0].add(spent)
        if thread is not self.main:  # which is waiting meanwhile
            spent.seconds = spent.waited = 0
        self.ledger.whole.add(spent)

    def enter(self, call: Call) -> None:
        line = json.dumps([call.name, call.text[: _OPEN_CALL_BYTES // 8], monotonic()]).encode()
        call.note = Cost(), line
        self._stack.append(line)
        self._tell(line)

    def leave(self, call: Call, result: object, error: BaseException | None) -> None:
        cost, line = call.note
        self._stack.remove(line)
        if error is None:
            innermost = self._stack[-1:]  # a slice, since another thread may empty the stack
            self._tell(b"".join(innermost))
        elif id(error) != self._raised:  # the innermost call that it passes through
            self._tell(line)
        self._raised = id(error)
        if self.main and not call.is_void:
            cost.calls = 1 if call.is_counted else 0
            if call.is_torch and cost.kernels:
                self.uses_torch = True
            self.ledger.costs[call.name, call.outline, call.text].add(cost)

    def _peak_rise(self) -> int:
        """How far the peak has risen since the last look: the GPU's, or else the host's."""
        host_before, gpu_before = self._peaks
        self._peaks = memory.peaks()
        host, gpu = self._peaks
        rise = gpu - gpu_before if gpu else host - host_before
        return max(rise, 0)

    def _tell(self, line: bytes) -> None:
        """Saves the call that has raised or is under way: a crash or a hang leaves nothing else."""
        os.pwrite(self._open_file, line + b"\n", 0)
