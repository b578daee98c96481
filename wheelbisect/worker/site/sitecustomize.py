"""Reports what a job's Python processes load. Each finds this file through PYTHONPATH."""

from __future__ import annotations

import atexit
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_FOLDER = os.path.dirname(__file__)  # noqa: PTH120 - pathlib would add to the job's start-up


def _report(**fields: object) -> None:
    import json

    try:
        with open(_WITNESS, "a") as file:  # noqa: PTH123
            file.write(json.dumps({"event": "proof", **fields}) + "\n")
    except OSError:
        pass  # the sample is over, and the job must not fail for it


class _ImportWatcher:
    """Reports at the import itself, since a process may end without its exit handlers."""

    def __init__(self, names: list[str]) -> None:
        self._names = names

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if file := os.environ.get(f"WHEELBISECT_MODULE{name}"):  # a pool's worker needs the job
            from importlib.util import spec_from_file_location

            return spec_from_file_location(name, file)
        if name in self._names:
            self._names.remove(name)
            from importlib.util import find_spec

            if spec := find_spec(name):
                origin = spec.origin if spec.has_location else None
                _report(modules={name: os.path.realpath(origin) if origin else ""})
        return None


def _report_libraries() -> None:
    libraries, driver = _load("libraries"), _load("driver")
    files = libraries["mapped_files"]()
    _report(files=files, on_gpu=driver["has_context"]())
    _report(versions=libraries["reported_versions"](files))


def _record(request: str) -> None:
    import json
    from pathlib import Path

    recorder = _load("start")["load"]("tracing.recorder")
    own = recorder.Recorder(json.loads(request), Path(_WITNESS).parent)
    atexit.register(own.record_process(is_started=False))


def _load(name: str) -> dict[str, Any]:
    """Runs a worker's module from its cached bytecode, and returns its names."""
    from importlib.machinery import SourceFileLoader

    file = f"{_FOLDER}/../{name}.py"
    names: dict[str, Any] = {"__name__": name, "__file__": file}
    exec(SourceFileLoader(name, file).get_code(name) or "", names)
    return names


def _run_the_jobs_own_sitecustomize() -> None:
    sys.path[:] = [entry for entry in sys.path if entry != _FOLDER]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


_WITNESS = os.environ.get("WHEELBISECT_WITNESS", "")
if _WITNESS:
    _report(prefix=sys.prefix)
    sys.meta_path.insert(0, _ImportWatcher(os.environ["WHEELBISECT_MODULES"].split()))
    atexit.register(_report_libraries)
    if "WHEELBISECT_MISSING" in os.environ:
        _load("missing")["note_missing_modules"]()
    if "WHEELBISECT_SWITCH" in os.environ:
        _load("switch")["apply_switch"]()
    if "WHEELBISECT_RECORDING" in os.environ:
        _record(os.environ["WHEELBISECT_RECORDING"])
    if "WHEELBISECT_LINES" in os.environ:
        _load("lines")["trace_lines"](os.environ["WHEELBISECT_LINES"], _FOLDER)
if "WHEELBISECT_CALLS" in os.environ:
    _load("start")["load"]("recording.process").begin()
_run_the_jobs_own_sitecustomize()
