"""Obeys the tool one step at a time, so that several workers can take turns.

Each step comes as one line of JSON, and is answered by a `done` event.
"""

from __future__ import annotations

import ctypes
import gc
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from functools import partial
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from . import driver, libraries, memory, missing, timing, values, waiting

Values = dict[str, float]
_LONGEST_DETAIL = 2**16  # far more than is shown, so that no secret is cut before it is masked


class _UndefinedError(Exception):
    pass


class Worker:
    """Takes the steps of one sample. A step names a public method, and gives its arguments."""

    def __init__(self, request: dict[str, Any], events: Any) -> None:
        self._request = request
        self._events = events
        self._modules: dict[str, ModuleType] = {}
        self._steps: Iterator[dict[str, Any]] = iter(())
        self._suites: dict[str, Any] = {}
        self._ended: Values = {}
        self._versions: dict[str, str] = {}
        self._call: Callable[[], object] = object
        self._first: values.Parts = {}
        self._last: list[object] = []  # what the latest timed call returned
        self._cores = os.sched_getaffinity(0)
        self._recorder: Any = None
        self._replayer: Any = None
        self._server: Any = None
        self._outer = ExitStack()  # a test's set-up ends where it lends its call
        if request["recording"]:
            from .tracing.recorder import Recorder

            self._recorder = Recorder(request["recording"], Path(request["scratch"]))

    def obey(self, steps: Iterable[str]) -> None:
        self._steps = map(json.loads, steps)
        missing.note_missing_modules()
        self._emit("hello", values={"pid": os.getpid(), "parent": os.getppid()})
        self._serve()

    def _serve(self) -> None:
        for step in self._steps:
            try:
                outcome = {"status": "ok", "values": getattr(self, step.pop("do"))(**step)}
            except _skips() as reason:
                outcome = {"status": "skipped", "detail": str(reason)}
            except BaseException as error:
                sys.__excepthook__(type(error), error, error.__traceback__)
                outcome = _crash(error)
            if outcome["status"] != "ok":
                self._pin(None)
                self._prove()
            self._answer(**outcome)

    def load(self, path: str, suite: Sequence[str]) -> Values:
        if path not in self._modules:
            with self._part("import"):
                self._modules[path] = _load(Path(path), None if suite else self._recorder)
            if suite:
                prefer_installed(self._request["modules"])
                self._suites[path] = self._modules[path].Suite(suite, self._request["scratch"])
                self._suites[path].open(self._serve_inside)
            self._prove()
        return {}

    def _serve_inside(self) -> NoReturn:
        """Answers `load` and serves on, from inside a suite that must stay on the stack."""
        self._answer(status="ok", values={})
        self._serve()
        os._exit(0)

    def set_up(self, path: str, function: str, arguments: dict[str, object]) -> Values:
        suite = self._suites.get(path)
        set_up: Any = suite or getattr(self._modules[path], function, None)
        if set_up is None:
            raise _UndefinedError(f"{function} is not defined in this environment")
        gc.collect()
        gc.freeze()  # a case's own imports would slow each later collection
        self._meter = memory.PeakMemory()
        if suite:
            self._suite = suite
            self._ended = {}
            if function:
                part = "set-up" if arguments["is_timed"] else "first"
                with self._outer:
                    self._outer.enter_context(self._part(part))
                    suite.run(function, self._lend, **arguments)
            return self._ended
        with self._part("set-up"):
            self._call = waiting.awaited(set_up(**arguments))
        if not callable(self._call):
            raise TypeError(f"{function} must return the callable to time")
        waiting.ignore_busy_threads()
        return {}

    def _lend(
        self, call: Callable[[], object], prepare: Callable[[], object] | None, is_single: bool
    ) -> None:
        """Obeys from inside a test, among its fixtures. The rest of it then answers `end`."""

        def discarding() -> None:  # an iterator that it returns is not the suite's to time
            call()

        self._outer.close()
        self._call = timing.Prepared(discarding, prepare, is_single) if prepare else discarding
        waiting.ignore_busy_threads()
        answer: Values = {}
        while not self._ended:
            self._answer(status="ok", values=answer)
            step = next(self._steps, None)
            if not step:
                os._exit(0)
            name = step.pop("do")
            answer = getattr(self, name)(**step)
            self._ended = answer if name == "end" else {}

    def list_cases(self) -> Values:
        return {name: float(is_timed) for name, is_timed in self._suite.cases().items()}

    def first_call(self, keep: bool) -> Values:
        """Times the first call. Its value is copied at once, since later calls may change it."""
        with self._part("first"):
            timed = timing.time_calls(self._call, 1, keep)
        peak = self._meter.peak()
        span = timed.span
        self._first = values.describe(timed.value) if keep else {}
        del timed
        self._meter.restart()
        return {**span, "memory": peak}

    def warm_up(self) -> Values:
        with self._part("warm-up"):
            batches = timing.run_for(timing.repeat(self._call), timing.WARM_UP_SECONDS)
        return {
            **batches[-1].span,
            "made": sum(batch.calls for batch in batches),
            "calls": batches[-1].calls,
            "core": ctypes.CDLL(None).sched_getcpu(),
        }

    def turn(self, calls: int, core: int | None) -> Values:
        self._pin(core)
        self._last.clear()
        with self._part("steady", timing.batch_size(self._call, calls)):
            timed = timing.time_calls(self._call, calls, keep=bool(self._first))
        self._last.append(timed.value)
        return {**timed.span, "calls": timed.calls, "resident": memory.resident_bytes()}

    def end(self, value_file: str | None) -> Values:
        self._pin(None)
        found = {"later_memory": self._meter.peak(), "footprint": memory.footprint()}
        if self._recorder:
            self._recorder.write("steady")
        if value_file:
            later = values.describe(self._last[0]) if self._last else self._first
            values.write_parts(self._first, later, Path(value_file))
        self._call = object
        self._first = {}
        self._last = []
        self._prove()
        return found

    def open_replay(self) -> Values:
        from .replay.replayer import Replayer

        # One serves all of a process's calls files, since CUPTI can have only one listener.
        self._replayer = self._replayer or Replayer(self._request["on_gpu"])
        return {}

    def check_calls(self, calls: list[dict[str, Any]], bound: float | None) -> Values:
        for call in calls:
            self._emit("call", call=self._replayer.check(call, bound))
        return {}

    def time_calls(self, calls: list[dict[str, Any]]) -> Values:
        self._replayer.start_tracing()
        for call in calls:
            self._emit("call", call=self._replayer.time(call))
        self._replayer.release()
        return {}

    def rest(self, traces: bool) -> Values:
        """Ends a stretch of calls. With `traces`, it gets ready for timing."""
        self._replayer.release()
        if traces:
            self._replayer.start_tracing()
        self._prove()
        return {"footprint": memory.footprint()}

    def hold(self) -> Values:
        timing.time_calls(self._call, 1)
        return timing.hold(self._call)

    def start_server(self, line: str, log_file: str) -> Values:
        from .command import Server

        self._server = Server(line, log_file)
        return dict(self._server.wait_until_ready())

    def run(self, command: list[str], core: int | None, in_place: bool) -> Values:
        from .command import run_command, run_script

        self._pin(core)
        if self._server:
            return dict(self._server.run_client(command, self._request["is_watched"]))
        if not in_place:
            return run_command(command, self._request["is_watched"])
        found = run_script(command[1:], self._recorder)
        self._prove()
        return found

    def _part(self, name: str, calls: int = 1) -> AbstractContextManager[object]:
        return self._recorder.part(name, calls) if self._recorder else nullcontext()

    def _pin(self, core: int | None) -> None:
        """Pins this thread to a core, or frees it. A pool that is running keeps its cores."""
        if core is not None or len(os.sched_getaffinity(0)) == 1:
            with suppress(OSError):
                os.sched_setaffinity(0, self._cores if core is None else {core})

    def _prove(self) -> None:
        """Reports the libraries and modules that this process has loaded."""
        files = libraries.mapped_files()
        modules = libraries.module_files(self._request["modules"])
        # The files go first, since asking a mismatched library for its version can abort.
        self._emit("proof", files=files, modules=modules, on_gpu=driver.has_context())
        versions = libraries.reported_versions(files)
        if versions != self._versions:
            self._versions = versions
            self._emit("proof", files=libraries.mapped_files(), versions=versions)

    def _answer(self, **outcome: object) -> None:
        flush_output()
        self._emit("done", **outcome)

    def _emit(self, event: str, **fields: object) -> None:
        print(json.dumps({"event": event, **fields}), file=self._events)


def prefer_installed(modules: Sequence[str]) -> None:
    """Makes the installed modules win over a suite's checkout, which it puts on the path."""
    installed = [entry for entry in sys.path if entry.startswith(sys.prefix)]

    class Finder:
        def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
            return PathFinder.find_spec(name, installed) if name in modules else None

    sys.meta_path.insert(sys.meta_path.index(PathFinder), Finder())


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()


def _crash(error: BaseException) -> dict[str, Any]:
    """The answer to a step that raised."""
    exception = type(error).__name__
    detail = f"{exception}: {error}"[:_LONGEST_DETAIL]
    answer: dict[str, Any] = {"status": "crashed", "detail": detail, "exception": exception}
    if isinstance(error, SystemExit) and isinstance(error.code, int):
        answer["exit_status"] = int(error.code)
    return answer


def _skips() -> tuple[type[Exception], ...]:
    """The exceptions that skip a case. unittest is slow to import, so it is only looked up."""
    return _UndefinedError, getattr(sys.modules.get("unittest"), "SkipTest", _UndefinedError)


def _load(path: Path, recorder: Any) -> ModuleType:
    module = ModuleType(f"_workload_{re.sub(r'[^A-Za-z0-9]', '_', path.stem)}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    os.environ[f"WHEELBISECT_MODULE{module.__name__}"] = str(path)  # for a spawned child
    sys.path.append(str(path.parent))  # for its helper modules, behind the venv's packages
    sys.argv[:] = [str(path)]
    compiler = recorder.compile if recorder else partial(compile, mode="exec", dont_inherit=True)
    exec(compiler(path.read_bytes(), str(path)), module.__dict__)
    # Imports leave millions of objects, which would slow each later collection.
    gc.freeze()
    return module
