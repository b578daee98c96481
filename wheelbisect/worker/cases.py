"""Runs the requested cases in order, and reports each step as one line of JSON."""

from __future__ import annotations

import gc
import json
import sys
from pathlib import Path
from time import perf_counter
from types import ModuleType
from typing import Any

from . import driver, libraries, memory, timing, values


class _UndefinedError(Exception):
    pass


class Worker:
    def __init__(self, request: dict[str, Any], events: Any) -> None:
        self._request, self._events = request, events
        self._modules: dict[str, ModuleType] = {}
        self._versions: dict[str, str] = {}

    def run(self) -> None:
        """Stops at the first failure, after which CUDA's state cannot be trusted."""
        for case in self._request["cases"]:
            try:
                outcome = {"status": "ok", "values": self._run_case(case)}
            except _skips() as reason:
                outcome = {"status": "skipped", "detail": str(reason)}
            except BaseException as error:
                sys.__excepthook__(type(error), error, error.__traceback__)
                detail = f"{type(error).__name__}: {error}"
                outcome = {"status": "crashed", "detail": detail[:2000]}
            self._prove()
            self._emit("done", case=case["name"], **outcome)
            if outcome["status"] not in ("ok", "skipped"):
                return

    def _run_case(self, case: dict[str, Any]) -> dict[str, float]:
        if case["command"]:
            from .command import run_command

            self._emit("start", case=case["name"])
            return run_command(case["command"])
        if case["path"] not in self._modules:
            self._emit("load", case=case["name"])
            self._modules[case["path"]] = _load(Path(case["path"]))
            self._prove()
        self._emit("start", case=case["name"])
        set_up = getattr(self._modules[case["path"]], case["function"], None)
        if set_up is None:
            raise _UndefinedError(f"{case['function']} is not defined in this environment")
        gc.collect()
        gc.freeze()  # a case's own imports would slow each later collection
        meter = memory.PeakMemory()
        started = perf_counter()
        call = set_up(**case["arguments"])
        setting_up = perf_counter() - started
        if not callable(call):
            raise TypeError(f"{case['function']} must return the callable to time")
        if self._request["task"] == "profile":
            from .recorder import record_case

            record_case(call, self._request["on_gpu"], Path(self._request["scratch"]))
            return {}
        figures = _first_call(call, meter, case["value_file"])
        if self._request["task"] == "time":
            started = perf_counter()
            figures["steady"] = timing.steady_seconds(call)
            figures["own"] = setting_up + figures["first"] + perf_counter() - started
            return figures
        return timing.hold(call) if self._request["task"] == "hold" else {}

    def _prove(self) -> None:
        files = libraries.mapped_files()
        modules = libraries.module_files(self._request["modules"])
        # The files go first, since asking a mismatched library for its version can abort.
        self._emit("proof", files=files, modules=modules, on_gpu=driver.has_context())
        if (versions := libraries.reported_versions(files)) != self._versions:
            self._versions = versions
            self._emit("proof", files=libraries.mapped_files(), versions=versions)

    def _emit(self, event: str, **fields: object) -> None:
        print(json.dumps({"event": event, **fields}), file=self._events)


def _skips() -> tuple[type[Exception], ...]:
    """unittest is slow to import, and a workload that raises its exception has done so."""
    return _UndefinedError, getattr(sys.modules.get("unittest"), "SkipTest", _UndefinedError)


def _first_call(call: Any, meter: memory.PeakMemory, value_file: str | None) -> dict[str, float]:
    """The value is written at once, since later calls may change it in place."""
    first = timing.time_calls(call, 1, keep=bool(value_file))
    figures = {"first": first.seconds, "memory": meter.peak()}
    if value_file:
        values.write_value(first.value, Path(value_file))
    return figures


def _load(path: Path) -> ModuleType:
    module = ModuleType(f"_workload_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    sys.path.append(str(path.parent))  # for its helper modules, behind the venv's packages
    sys.argv[:] = [str(path)]
    exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), module.__dict__)
    # Imports leave millions of objects, which would slow each later collection.
    gc.freeze()
    return module
