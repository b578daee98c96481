"""Where a result goes: standard output, and the files beside it."""

import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

from msgspec import Struct

from wheelbisect.errors import BadInputError
from wheelbisect.plan.matrix import Options, choice, one
from wheelbisect.report.result import Result, to_json

CHECK_STATUS = {"clean": 0, "regression": 1, "inconclusive": 3}
_FORMATS = ("table", "markdown", "json", "csv")
_FILES = ("json", "markdown", "csv", "pins", "plot")
_PICTURES = (".png", ".svg")
_Document = TypeVar("_Document", bound=Struct)


class Outputs:
    def __init__(self, options: Options, of_result: bool = False) -> None:
        """Checks the paths now: a typo must not surface after an hour of measuring.

        Where there is no result, its own files are passed over, so that one matrix file or
        command line serves `plan` and `grid` alike.
        """
        self._format = choice(options, "format", _FORMATS)
        if self._format == "csv" and not of_result:
            raise BadInputError("only the result of a run has a CSV form", "Use --format json.")
        kinds = _FILES if of_result else _FILES[:2]
        self._files = {
            kind: _writable(kind, name) for kind in kinds if (name := one(options, kind))
        }
        places: dict[Path, str] = {}
        for kind, path in self._files.items():
            if (other := places.setdefault(path.resolve(), kind)) != kind:
                raise BadInputError(
                    f"--{other} and --{kind} name the same file", "Give each its own."
                )

    def spare(self, source: Path) -> None:
        for kind, path in self._files.items():
            if kind != "json" and path.resolve() == source.resolve():
                raise BadInputError(f"--{kind} would overwrite the result", "Give another file.")

    def write(
        self,
        document: _Document,
        table: Callable[[_Document], str],
        markdown: Callable[[_Document], str],
    ) -> None:
        self._send(document, {"table": table, "markdown": markdown, "json": to_json})

    def write_result(self, result: Result, stored: str | None = None) -> None:
        """`stored` is its JSON, if it was read from a file."""
        from wheelbisect.report.markdown import render_markdown
        from wheelbisect.report.pins import render_pins
        from wheelbisect.report.spreadsheet import render_csv
        from wheelbisect.report.terminal import render_terminal

        renderers: dict[str, Callable[[Result], str | bytes]] = {
            "table": render_terminal,
            "markdown": render_markdown,
            "json": lambda result: stored or to_json(result),
            "csv": render_csv,
            "pins": render_pins,
            "plot": self._plot,
        }
        self._send(result, renderers)

    def _plot(self, result: Result) -> bytes:
        from wheelbisect.report.plot import render_plot

        return render_plot(result, self._files["plot"].suffix[1:].lower())

    def _send(
        self, document: _Document, renderers: Mapping[str, Callable[[_Document], str | bytes]]
    ) -> None:
        try:
            for kind, path in self._files.items():
                path.write_bytes(_encoded(renderers[kind](document)))
        finally:
            sys.stdout.buffer.write(_encoded(renderers[self._format](document)))
            sys.stdout.flush()


def _encoded(content: str | bytes) -> bytes:
    return content.encode(errors="replace") if isinstance(content, str) else content


def _writable(kind: str, name: str) -> Path:
    path = Path(name).expanduser()
    if name == "-":
        tip = f"For standard output, use --format {kind}." if kind in _FORMATS else "Give its name."
        raise BadInputError(f"--{kind} takes a file", tip)
    if kind == "plot" and path.suffix.lower() not in _PICTURES:
        raise BadInputError(f"--plot {name} is no PNG or SVG file", "End its name in .png or .svg.")
    target = path if path.exists() else path.parent
    if path.is_dir() or not path.parent.is_dir() or not os.access(target, os.W_OK):
        raise BadInputError(
            f"cannot write --{kind} {name}", "Give a file in a folder that exists and is writable."
        )
    return path
