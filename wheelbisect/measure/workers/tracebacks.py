"""What anyone may know of a job's exception: its type, and where in a package it was raised."""

import builtins
import re
import sys

_START = "Traceback (most recent call last):"
_FRAME = re.compile(
    r'^[ |]+File "[^"\n]*/(?:site|dist)-packages/([\w/]+\.\w+)", line (\d+), in ([\w.<>]+)$',
    re.MULTILINE,
)
_TYPE = re.compile(r"^(?: *\| )?([A-Za-z_][\w.<>]*)(?::|$)", re.MULTILINE)
_HARNESS = ("wheelbisect", "_pytest", "pluggy")


def public_error(output: str, exception: str) -> str:
    """Describes the last traceback, without naming a type or a frame of the job's own code.

    `exception` is the type's name, for output that holds no traceback.
    """
    _, started, trace = output.rpartition(_START)
    ending = _TYPE.search(trace) if started else None
    if not ending:
        return exception if _is_public(exception, set()) else ""
    frames = _FRAME.findall(trace[: ending.start()])
    frames = [frame for frame in frames if _package(frame[0]) not in _HARNESS]
    kind = ending[1]
    if not _is_public(kind, {_package(file) for file, _, _ in frames}):
        kind = "an exception"
    if not frames:
        return kind
    file, line, function = frames[-1]
    return f"{kind} in {function} ({file}, line {line})"


def _package(file: str) -> str:
    return re.split(r"[/.]", file)[0]


def _is_public(kind: str, packages: set[str]) -> bool:
    if not re.fullmatch(r"[\w.]+", kind):
        return False
    module, dot, _ = kind.partition(".")
    if dot:
        return module in packages or module in sys.stdlib_module_names
    found = getattr(builtins, kind, None)
    return isinstance(found, type) and issubclass(found, BaseException)
