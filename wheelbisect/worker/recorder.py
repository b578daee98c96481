"""Records where a call's time goes: to which kernels, and to which functions on the host."""

from __future__ import annotations

import cProfile
import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any

from . import timing, waiting
from .cupti import KernelTrace, TraceError

_STEADY_SECONDS = 0.05
_OWN_FOLDER = str(Path(__file__).parent)
_DECORATION = re.compile(r"^<(built-in )?(method|function) |( objects| at 0x\w+)?>$|'")

Recording = dict[str, Any]


class Recorder:
    def __init__(self, on_gpu: bool) -> None:
        self._trace: KernelTrace | None = None
        self._problem = ""
        self._profile = cProfile.Profile()
        self._started = 0.0
        if on_gpu:
            self._trace = self._guarded(KernelTrace)

    def start(self, kernels: bool = True, functions: bool = True) -> None:
        if kernels and self._trace:
            self._guarded(self._trace.start)
        self._profile, self._started = cProfile.Profile(), perf_counter()
        if functions:
            self._profile.enable()

    def stop(self, calls: int = 1) -> Recording:
        """All figures are for one call."""
        self._profile.disable()
        seconds = perf_counter() - self._started
        busy, kernels = (self._trace and self._guarded(self._trace.stop)) or (None, {})
        return {
            "seconds": seconds / calls,
            "gpu_seconds": None if busy is None else busy / calls,
            "kernels": {name: total / calls for name, total in kernels.items()},
            "functions": {name: total / calls for name, total in _own_times(self._profile).items()},
            "problem": self._problem,
        }

    def _guarded(self, step: Callable[[], Any]) -> Any:
        """The host's side is still worth having where the GPU's cannot be had."""
        try:
            return step()
        except TraceError as error:
            self._trace, self._problem = None, str(error)
            return None


def record_case(call: Callable[[], object], on_gpu: bool, folder: Path) -> None:
    recorder = Recorder(on_gpu)
    timing.time_calls(lambda: None, 1)  # the set-up's kernels are no part of the call
    recorder.start()
    timing.time_calls(call, 1)
    _write(folder, "first", recorder.stop())
    batches, kernels = timing.repeat(call), {}
    count = math.ceil(_STEADY_SECONDS / timing.run_for(batches, timing.WARM_UP_SECONDS)[-1].seconds)
    # Apart, since watching the host slows the launches, and so changes how kernels overlap.
    if on_gpu:
        recorder.start(functions=False)
        traced = timing.run_for(batches, _STEADY_SECONDS)
        kernels = recorder.stop(sum(batch.calls for batch in traced))
    recorder.start(kernels=False)
    host = recorder.stop(timing.time_calls(call, count).calls)
    _write(folder, "steady", host | kernels | {key: host[key] for key in ("seconds", "functions")})


def record_process(on_gpu: bool, folder: Path) -> Callable[[], None]:
    """Starts now. Returns what ends the recording."""
    recorder, pid = Recorder(on_gpu), os.getpid()

    def finish() -> None:
        if os.getpid() == pid:
            for wait in waiting.device_waits(results_were_waited_for=False):
                wait()
            _write(folder, "first", recorder.stop())

    recorder.start()
    return finish


def _write(folder: Path, part: str, recording: Recording) -> None:
    partial = folder / f"recording-{part}-{os.getpid()}"
    partial.write_text(json.dumps(recording))
    partial.replace(partial.with_suffix(".json"))


def _own_times(profile: cProfile.Profile) -> dict[str, float]:
    """By names that hold no path or line, so that they mean the same in two environments."""
    times: dict[str, float] = defaultdict(float)
    for entry in profile.getstats():
        code = entry.code
        if isinstance(code, str):
            if "_lsprof" not in code:
                times[_DECORATION.sub("", code)] += entry.inlinetime
        elif not code.co_filename.startswith(_OWN_FOLDER):
            file = Path(code.co_filename)
            name = f"{file.parent.name}/{file.name}" if file.stem == "__init__" else file.name
            times[f"{code.co_name} in {name}"] += entry.inlinetime
    return times
