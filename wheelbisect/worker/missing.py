"""Notes the modules that the job's own code tries to import, and that its environment lacks."""

from __future__ import annotations

import os
import sys

VARIABLE = "WHEELBISECT_MISSING"  # names the file for them


class _LastFinder:
    def __init__(self, file: str) -> None:
        self._file = file

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        frame = sys._getframe(1)
        while frame.f_back and _only_passes_on(frame.f_code.co_filename):
            frame = frame.f_back
        # What an installed package tries, it can do without.
        if path is None and not frame.f_code.co_filename.startswith((sys.prefix, sys.base_prefix)):
            with open(self._file, "a") as file:  # noqa: PTH123
                file.write(f"{name}\n")


def _only_passes_on(file: str) -> bool:
    return "importlib" in file or file.endswith("_pytest/outcomes.py")


def note_missing_modules() -> None:
    if VARIABLE in os.environ:
        sys.meta_path.append(_LastFinder(os.environ[VARIABLE]))
