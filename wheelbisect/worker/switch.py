"""Runs a line of Python as soon as the job has imported the package that it is about."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from types import ModuleType

VARIABLE = "WHEELBISECT_SWITCH"


def apply_switch() -> None:
    """Schedules the line that the environment holds. It starts with the package's name."""
    if line := os.environ.get(VARIABLE):
        name = line.partition(".")[0]
        after_import(name, lambda module: exec(line, {name: module}))


def after_import(name: str, action: Callable[[ModuleType], object]) -> None:
    """Calls `action` with the module once it is imported, or now if it already is."""
    if name in sys.modules:
        action(sys.modules[name])
        return
    execute = SourceFileLoader.exec_module

    def exec_module(loader: SourceFileLoader, module: ModuleType) -> None:
        execute(loader, module)
        if module.__name__ == name:
            action(module)

    SourceFileLoader.exec_module = exec_module  # type: ignore[method-assign,assignment]
