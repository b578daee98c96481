"""Runs uv with exactly the run's sources and the tool's own cache, and finds Pythons with it."""

import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version
from uv import find_uv_bin

from wheelbisect.errors import BadInputError
from wheelbisect.packages.index.sources import Sources

# uv's other variables could change what is installed, or where.
_KEPT = re.compile(
    r"UV_(HTTP_|PYTHON_(DOWNLOADS|INSTALL)|CONCURRENT_|NATIVE_TLS|SYSTEM_CERTS|CREDENTIALS_)"
)

OLDEST_PYTHON = Version("3.9")  # what the worker runs on


@dataclass(frozen=True)
class Uv:
    """The uv program, set up with a run's sources and cache."""

    sources: Sources
    cache_dir: Path

    def command(self, *arguments: str) -> list[str]:
        offline = ["--no-index"] if arguments[0] == "pip" and not self.sources.indexes else []
        return [find_uv_bin(), *arguments, *offline, "--no-config", "--color", "never"]

    def run(
        self, *arguments: str, stubs: Iterable[Path] = (), given: str = ""
    ) -> subprocess.CompletedProcess[str]:
        """Runs uv. `stubs` are further folders of wheels, and `given` is its standard input."""
        find_links = (*self.sources.find_links, *(folder.as_uri() for folder in stubs))
        return subprocess.run(
            self.command(*arguments),
            env=replace(self, sources=replace(self.sources, find_links=find_links)).variables(),
            input=given,
            capture_output=True,
            text=True,
            errors="replace",
        )

    def variables(self) -> dict[str, str]:
        """uv's environment. It holds the settings, since any user can read a command line."""
        sources = self.sources
        settings = {
            # On the environments' file system, so that they can be hardlinks into it.
            "UV_CACHE_DIR": str(self.cache_dir / "uv"),
            "UV_DEFAULT_INDEX": "".join(sources.indexes[-1:]),
            "UV_INDEX": " ".join(sources.indexes[:-1]),
            "UV_FIND_LINKS": ",".join(sources.find_links),
            "UV_INDEX_STRATEGY": "first-index" if sources.first_index_only else "unsafe-best-match",
            "UV_INSECURE_HOST": " ".join(sources.trusted_hosts),
            "UV_KEYRING_PROVIDER": "subprocess" if sources.keyring_provider == "subprocess" else "",
            "SSL_CERT_FILE": sources.certificate_bundle(self.cache_dir / "answers"),
            "SSL_CLIENT_CERT": sources.client_cert,
            "ALL_PROXY": sources.proxy,
        }
        inherited = {k: v for k, v in os.environ.items() if k[:3] != "UV_" or _KEPT.match(k)}
        return inherited | {name: value for name, value in settings.items() if value}


def forget_packages(cache_dir: Path, packages: Iterable[str]) -> None:
    """Has uv drop all that it holds of these. Environments keep the files that they link to."""
    own_cache = ["--no-config", "--cache-dir", str(cache_dir / "uv")]
    for words in (["clean", *packages], ["prune"]):  # the second takes what the first left dangling
        command = [find_uv_bin(), "cache", *words, *own_cache]
        subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)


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
    if python.version < OLDEST_PYTHON:
        raise BadInputError(f"Python {python.version} is too old", f"Use {OLDEST_PYTHON} or later.")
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
