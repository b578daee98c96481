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
from .timing import Stopwatch

_IMPORTS = (ast.Import, ast.ImportFrom)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def import_ahead(paths: Sequence[str], script: Sequence[str]) -> dict[str, Any]:
    """Runs the files' opening imports, and reports their cost and what makes a fork unsafe.

    `script` holds a script's arguments, if the one path is that of a script.
    """
    shared_before = _shared_files()
    openings = []
    for path in map(Path, paths):
        statements = ast.parse(path.read_bytes(), str(path)).body
        opening = list(takewhile(_is_import_or_docstring, statements))
        if script:
            opening = _before_own_modules(opening, path.resolve().parent)
        code = compile(ast.Module(opening, []), str(path), "exec", dont_inherit=True)
        openings.append((path, code))
        if any(map(_prepares_imports, statements[len(opening) :])):
            break  # a later file's imports must not get ahead of it
    watch = Stopwatch()
    for path, code in openings:
        sys.path.append(str(path.parent))
        sys.argv[:] = script or [str(path)]
        exec(code, {"__name__": "_imports"})
    span = watch.read()
    gc.freeze()
    values = {**span, "returncode": 0, "memory": memory.private_bytes()}
    return {"values": values, "detail": _hazard(shared_before)}


def _before_own_modules(opening: list[ast.stmt], folder: Path) -> list[ast.stmt]:
    """The imports before the first of a script's own modules, which may start its clock or work."""

    def is_installed(statement: ast.stmt) -> bool:
        for alias in getattr(statement, "names", ()):
            module = getattr(statement, "module", None) or alias.name
            top = module.partition(".")[0]
            if (folder / top).exists() or (folder / f"{top}.py").exists():
                return False
        return True

    return list(takewhile(is_installed, opening))


def _is_import_or_docstring(statement: ast.stmt) -> bool:
    is_constant = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_constant or isinstance(statement, _IMPORTS)


def _prepares_imports(statement: ast.stmt) -> bool:
    return not isinstance(statement, _FUNCTIONS) and any(
        isinstance(node, _IMPORTS) or getattr(node, "attr", "") in ("environ", "putenv")
        for node in ast.walk(statement)
    )


def _hazard(shared_before: set[Path]) -> str:
    """What the imports do that makes a fork unsafe, or empty."""
    if driver.is_started():
        return "start CUDA"
    if orphans.descendants(os.getpid()):
        return "start other processes"
    if _shared_files() - shared_before:
        return "leave files open"
    if _has_threads():
        # OpenBLAS ends its threads at a fork, and starts them again when they are needed.
        child = os.fork()
        if child == 0:
            os._exit(0)
        os.waitpid(child, 0)
    return "start threads" if _has_threads(patience=0.1) else ""


def _has_threads(patience: float = 0) -> bool:
    deadline = perf_counter() + patience
    while len(list(Path("/proc/self/task").iterdir())) > 1:
        if perf_counter() >= deadline:
            return True
        os.sched_yield()
    return False


def _shared_files() -> set[Path]:
    """The open files whose position or peer forks would share. Devices and libraries have none."""
    found = set()
    for link in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            if not stat.S_ISCHR(link.stat().st_mode) and ".so" not in link.readlink().suffixes:
                found.add(link.readlink())
    return found
