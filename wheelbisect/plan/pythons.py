"""The Python interpreters that environments can be built on."""

import platform
import sys
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from wheelbisect.envs.uv import Uv
from wheelbisect.errors import BadInputError

OLDEST = Version("3.9")  # what the worker runs on


@dataclass(frozen=True)
class Python:
    version: Version
    path: Path


def running_python() -> Python:
    version = Version(platform.python_version().rstrip("+"))
    return Python(version, Path(sys.executable))


def requested_python(uv: Uv, request: str) -> Python:
    python = find_python(uv, request)
    if not python:
        raise BadInputError(
            f"there is no Python {request} here, and uv could not download it",
            "Install it, or give --python the path of an interpreter.",
        )
    if python.version < OLDEST:
        raise BadInputError(f"Python {python.version} is too old", f"Use {OLDEST} or later.")
    return python


def find_python(uv: Uv, request: str) -> Python | None:
    """An installed interpreter, or else one that uv downloads."""
    found = uv.run("python", "find", "--no-project", request)
    if found.returncode and uv.sources.indexes and "/" not in request:
        uv.run("python", "install", "--no-bin", request)
        found = uv.run("python", "find", "--no-project", request)
    if found.returncode:
        return None
    path = found.stdout.strip()
    version = uv.run("python", "find", "--no-project", "--show-version", path).stdout
    return Python(Version(version), Path(path))
