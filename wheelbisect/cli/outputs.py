"""Where a result goes: standard output, and the files beside it."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from msgspec import Struct

from wheelbisect.errors import BadInputError
from wheelbisect.plan.matrix import Options
from wheelbisect.plan.settings import choice, one
from wheelbisect.report.result import to_json

_Document = TypeVar("_Document", bound=Struct)


class Outputs:
    def __init__(self, options: Options) -> None:
        """Checks the paths now: a typo must not surface after an hour of measuring."""
        self._format = choice(options, "format", ("table", "markdown", "json"))
        self._files = {
            kind: _writable(kind, name)
            for kind in ("json", "markdown")
            if (name := one(options, kind))
        }
        if len({path.resolve() for path in self._files.values()}) < len(self._files):
            raise BadInputError("--json and --markdown name the same file", "Give each its own.")

    def write(
        self,
        document: _Document,
        table: Callable[[_Document], str],
        markdown: Callable[[_Document], str],
    ) -> None:
        renderers = {"table": table, "markdown": markdown, "json": to_json}
        try:
            for kind, path in self._files.items():
                path.write_text(renderers[kind](document), encoding="utf-8")
        finally:
            sys.stdout.write(renderers[self._format](document))


def _writable(kind: str, name: str) -> Path:
    path = Path(name).expanduser()
    if name == "-":
        raise BadInputError(f"--{kind} takes a file", f"For standard output, use --format {kind}.")
    target = path if path.exists() else path.parent
    if path.is_dir() or not path.parent.is_dir() or not os.access(target, os.W_OK):
        raise BadInputError(
            f"cannot write --{kind} {name}", "Give a file in a folder that exists and is writable."
        )
    return path
