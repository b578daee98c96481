"""An answer as a caller gets it, and the files that it is written to."""

import os
from collections.abc import Collection
from pathlib import Path

import msgspec
from msgspec import Struct

from wheelbisect import documents, result
from wheelbisect.api import as_error
from wheelbisect.config.options import ListOptions
from wheelbisect.errors import BadInputError, CannotRunError
from wheelbisect.render import render
from wheelbisect.system.disk import write_whole

_FILES = ("json", "markdown", "csv", "pins", "plot")
_PICTURES = (".png", ".svg")


class _Shown(Struct):
    def to_json(self) -> str:
        return render(self, "json")

    def to_markdown(self) -> str:
        return render(self, "markdown")

    def __str__(self) -> str:
        return render(self, "table")

    def _repr_markdown_(self) -> str:
        return self.to_markdown()


class Result(result.Result, _Shown, dict=True):
    """What `grid` and `bisect` found. Its attributes are the keys of the JSON."""

    @classmethod
    def read(cls, file: Path) -> "Result":
        found, text = result.read_result(file)
        loaded = cls(*msgspec.structs.astuple(found))
        vars(loaded)["stored"] = text
        return loaded

    def to_json(self) -> str:
        """A stored result comes back as it was written: a later release may have added keys."""
        stored: str | None = vars(self).get("stored")
        if stored and msgspec.json.decode(stored, type=Result) == self:
            return stored
        return super().to_json()

    def to_csv(self) -> str:
        return render(self, "csv")

    def __repr__(self) -> str:
        return f"<Result: {self.verdict}, {len(self.findings)} findings, pins {self.pins}>"


class Preview(documents.Preview, _Shown):
    """What `plan` would install. Its attributes are the keys of the JSON."""


class Recorded(documents.Recorded, _Shown):
    """What `record` saw. Its attributes are the keys of the JSON."""


class IncompleteRunError(CannotRunError):
    """Nothing could be compared, or a file could not be written. `result` is what there is."""

    def __init__(self, cause: str, tip: str, result: Result) -> None:
        super().__init__(cause, tip)
        self.result = result


class OutputFiles:
    def __init__(self, options: ListOptions, of_result: bool = False) -> None:
        """Checks the paths now: a typo must not surface after an hour of measuring.

        Where there is no result, its own files are passed over, so that one matrix file or
        command line serves `plan` and `grid` alike.
        """
        if options.format == "csv" and not of_result:
            raise BadInputError("only the result of a run has a CSV form", "Use --format json.")
        kinds = _FILES if of_result else _FILES[:2]
        self._files: dict[str, Path] = {}
        for kind in kinds:
            if getattr(options, kind):
                self._files[kind] = getattr(options, kind)
        places: dict[Path, str] = {}
        for kind, path in self._files.items():
            require_writable(kind, path)
            other = places.setdefault(path.resolve(), kind)
            if other != kind:
                cause = f"--{other} and --{kind} name the same file"
                raise BadInputError(cause, "Give each its own.")

    def spare_result(self, source: Path) -> None:
        for kind, path in self._files.items():
            if kind != "json" and is_among(path, [source]):
                raise BadInputError(f"--{kind} would overwrite the result", "Give another file.")

    def spare(self, inputs: Collection[Path]) -> None:
        for kind, path in self._files.items():
            if is_among(path, inputs):
                cause = f"--{kind} would overwrite {path}, which is an input of the run"
                raise BadInputError(cause, "Give another file.")

    def write(self, answer: Struct) -> None:
        try:
            for kind, path in self._files.items():
                _replace(path, encode(answer, path.suffix.lower() if kind == "plot" else kind))
        except OSError as error:
            if not isinstance(answer, Result):
                raise
            raise IncompleteRunError(str(error), as_error(error).tip, answer) from None


def is_among(path: Path, files: Collection[Path]) -> bool:
    """Under any name, as through a link."""
    return path.is_file() and any(file.is_file() and path.samefile(file) for file in files)


def _replace(path: Path, content: bytes) -> None:
    """A full disk leaves the old file. A pipe or a device can only be written to."""
    real = path.resolve()
    is_stream = path.is_relative_to("/dev") or (path.exists() and not real.is_file())
    if is_stream or not os.access(real.parent, os.W_OK):
        path.write_bytes(content)
    else:
        write_whole(real, content)


def encode(answer: Struct, form: str) -> bytes:
    if form in _PICTURES and isinstance(answer, Result):
        from wheelbisect.render.plot import render_plot

        return render_plot(answer, form[1:])
    if form == "json" and isinstance(answer, Result):
        return answer.to_json().encode()
    return render(answer, form).encode(errors="replace")


def require_writable(kind: str, path: Path) -> None:
    if str(path) == "-":
        tip = (
            f"For standard output, use --format {kind}." if kind in _FILES[:3] else "Give its name."
        )
        raise BadInputError(f"--{kind} takes a file", tip)
    if kind == "plot" and path.suffix.lower() not in _PICTURES:
        raise BadInputError(f"--plot {path} is no PNG or SVG file", "End its name in .png or .svg.")
    target = path if path.exists() else path.parent
    if path.is_dir() or not path.parent.is_dir() or not os.access(target, os.W_OK):
        raise BadInputError(
            f"cannot write --{kind} {path}", "Give a file in a folder that exists and is writable."
        )
