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
    def __init__(self) -> None:
        self.calls, self.memory = 0, 0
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
        """For one of so many calls of the case. A peak of memory does not add up."""
        figures = {name: getattr(self, name) / count for name in ("calls", "seconds", "waited")}
        kernels = {name: seconds / count for name, seconds in self.kernels.items()}
        gpu = {"gpu_seconds": self.gpu_seconds / count, "kernels": kernels}
        return {**figures, **gpu, "memory": self.memory}


class Ledger:
    """The costs of one part of a recording."""

    def __init__(self) -> None:
        self.costs: dict[Key, Cost] = defaultdict(Cost)
        self.whole = Cost()

    def operations(self, count: int) -> list[dict[str, Any]]:
        variants = Counter(key[:2] for key in self.costs)
        merged: dict[tuple[str, str], Cost] = defaultdict(Cost)
        for (name, outline, text), cost in self.costs.items():
            merged[name, outline if variants[name, outline] > _MOST_VARIANTS else text].add(cost)
        return [{"name": n, "arguments": a, **cost.each(count)} for (n, a), cost in merged.items()]


class GpuWork:
    """The host's side is still worth having where the GPU's cannot be had."""

    def __init__(self, on_gpu: bool) -> None:
        self.problem, self._trace = "", None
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
            self._trace, self.problem = None, str(error)
            return []


class CostObserver(Observer):
    """The device is waited for around each call, so that its kernels are known."""

    def __init__(self, on_gpu: bool, folder: Path, watches_memory: bool) -> None:
        self.gpu, self.ledger = GpuWork(on_gpu), Ledger()
        self.main: Thread | None = None  # while a part is being recorded
        self.uses_torch, self._watches_memory = False, watches_memory
        self._on_gpu, self._peaks = on_gpu, (0, 0)
        self._open_file = os.open(folder / f"open-call-{os.getpid()}", os.O_WRONLY | os.O_CREAT)
        self._stack: list[bytes] = []
        self._raised = 0

    def start(self, ledger: Ledger, main: Thread) -> None:
        self.ledger, self.main = ledger, main
        self.gpu.take()
        self._peaks = memory.peaks()

    def stop(self) -> None:
        if self.main:
            self.pause(self.main)
        self.main = None

    def pause(self, thread: Thread, result: object = None) -> None:
        stopped, spent = perf_counter(), Cost()
        if not self.main:
            return
        waiting.wait_for(result, self._on_gpu)
        spent.seconds, spent.waited = stopped - thread.since, perf_counter() - stopped
        spent.add_kernels(self.gpu.take())
        if self._watches_memory:
            before, self._peaks = self._peaks, memory.peaks()
            rises = [max(new - old, 0) for old, new in zip(before, self._peaks)]
            spent.memory = rises[1] if self._peaks[1] else rises[0]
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
        if error is None or id(error) != self._raised:
            self._tell(line if error is not None else b"".join(self._stack[-1:]))
        self._raised = id(error)
        if self.main and not call.is_void:
            cost.calls = int(call.is_counted)
            self.uses_torch |= call.is_torch and bool(cost.kernels)
            self.ledger.costs[call.name, call.outline, call.text].add(cost)

    def _tell(self, line: bytes) -> None:
        """The call that has raised or is under way: a crash or a hang leaves nothing else."""
        os.pwrite(self._open_file, line + b"\n", 0)
