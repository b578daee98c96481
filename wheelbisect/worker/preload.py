"""Runs the imports that open each workload file, and says whether a fork is then safe.

The rest of each file runs in every sample, so that samples share no state of the workload's own.
"""

from __future__ import annotations

import ast
import gc
import os
import stat
import sys
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from time import perf_counter
from typing import Any

from . import driver, memory, orphans

_IMPORTS = (ast.Import, ast.ImportFrom)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def import_ahead(paths: Sequence[str]) -> dict[str, Any]:
    shared_before, seconds = _shared_files(), 0.0
    for path in map(Path, paths):
        statements = ast.parse(path.read_bytes(), str(path)).body
        opening = list(takewhile(_is_import_or_docstring, statements))
        sys.path.append(str(path.parent))
        sys.argv[:] = [str(path)]
        code = compile(ast.Module(opening, []), str(path), "exec", dont_inherit=True)
        started = perf_counter()
        exec(code, {"__name__": "_imports"})
        seconds += perf_counter() - started
        if any(map(_prepares_imports, statements[len(opening) :])):
            break  # a later file's imports must not get ahead of it
    gc.freeze()
    values = {"returncode": 0, "seconds": seconds, "memory": memory.private_bytes()}
    return {"values": values, "detail": _hazard(shared_before)}


def _is_import_or_docstring(statement: ast.stmt) -> bool:
    is_constant = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_constant or isinstance(statement, _IMPORTS)


def _prepares_imports(statement: ast.stmt) -> bool:
    return not isinstance(statement, _FUNCTIONS) and any(
        isinstance(node, _IMPORTS) or getattr(node, "attr", "") in ("environ", "putenv")
        for node in ast.walk(statement)
    )


def _hazard(shared_before: set[Path]) -> str:
    if driver.is_started():
        return "start CUDA"
    if orphans.descendants(os.getpid()):
        return "start other processes"
    if _shared_files() - shared_before:
        return "leave files open"
    if _has_threads():
        # OpenBLAS ends its threads at a fork, and starts them again when they are needed.
        if not (child := os.fork()):
            os._exit(0)
        os.waitpid(child, 0)
    return "start threads" if _has_threads(patience=0.1) else ""


def _has_threads(patience: float = 0) -> bool:
    deadline = perf_counter() + patience
    while (found := len(list(Path("/proc/self/task").iterdir())) > 1) and perf_counter() < deadline:
        os.sched_yield()
    return found


def _shared_files() -> set[Path]:
    """Forks would share a position in these, or a peer. A device or a library has neither."""
    found = set()
    for link in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            if not stat.S_ISCHR(link.stat().st_mode) and ".so" not in link.readlink().suffixes:
                found.add(link.readlink())
    return found
