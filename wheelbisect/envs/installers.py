"""The two ways to make a virtual environment from a list of wheels."""

import os
import re
import subprocess
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Protocol

from wheelbisect.envs.uv import Uv, summarise
from wheelbisect.errors import CannotRunError, UninstallableError
from wheelbisect.plan.sources import Sources
from wheelbisect.plan.wheels import Wheel
from wheelbisect.progress import Progress
from wheelbisect.redact import redact

# Only these are the wheel's own fault. Anything else, such as the network or a full disk, must
# stop the run: it says nothing about the release.
_BROKEN_WHEEL = re.compile(
    r"invalid (zip|package format|wheel)|wheel .*is invalid|BadZipFile|central directory"
    r"|\.dist-info|requires a different Python|not a supported wheel",
    re.IGNORECASE,
)
_MACHINE_FAULT = re.compile(r"No space left|Permission denied|quota|error sending request", re.I)


class Installer(Protocol):
    @property
    def name(self) -> str: ...

    def build(self, folder: Path, python: Path, wheels: Collection[Wheel]) -> None: ...

    def forget(self, packages: Collection[str]) -> None:
        """Drop any unpacked copy of these packages that new environments would share."""


@dataclass(frozen=True)
class UvInstaller:
    uv: Uv
    progress: Progress
    name = "uv"

    def build(self, folder: Path, python: Path, wheels: Collection[Wheel]) -> None:
        variables = self.uv.variables()
        create = self.uv.command("venv", "--no-project", "--python", str(python), str(folder))
        _run(create, variables, self.progress)
        install = self.uv.command(
            *("pip", "install", "--python", str(folder / "bin/python")),
            *("--no-deps", "--link-mode", "hardlink"),
        )
        _install(install, wheels, variables, self.progress)

    def forget(self, packages: Collection[str]) -> None:
        self.uv.run("cache", "clean", *packages)


@dataclass(frozen=True)
class VirtualenvInstaller:
    sources: Sources
    cache_dir: Path
    progress: Progress
    name = "virtualenv"

    def build(self, folder: Path, python: Path, wheels: Collection[Wheel]) -> None:
        variables = self._variables()
        create = [sys.executable, "-m", "virtualenv", "--python", str(python), str(folder)]
        create += ["--no-setuptools", "--no-periodic-update"]
        create += ["--app-data", str(self.cache_dir / "virtualenv")]
        _run(create, variables, self.progress)
        install = [str(folder / "bin/python"), "-IB", "-m", "pip", "install", "--no-deps"]
        install += ["--no-compile", "--no-input", "--progress-bar", "off"]
        _install(install, wheels, variables, self.progress)

    def forget(self, packages: Collection[str]) -> None:
        """pip unpacks a wheel anew for each environment, so nothing is shared."""

    def _variables(self) -> dict[str, str]:
        """pip gets its index settings from the run, and no `target`, `user` or `constraint`."""
        sources = self.sources
        settings = {
            "PIP_CONFIG_FILE": os.devnull,
            "VIRTUALENV_CONFIG_FILE": os.devnull,
            "PYTHONDONTWRITEBYTECODE": "1",  # the interpreter may be a base's
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PIP_CACHE_DIR": str(self.cache_dir / "pip"),
            # Wheels are named by URL; pip takes their credentials from the index that matches.
            "PIP_EXTRA_INDEX_URL": " ".join([*sources.indexes, *sources.find_links]),
            "PIP_TRUSTED_HOST": " ".join(sources.trusted_hosts),
            "PIP_CERT": sources.cert,
            "PIP_CLIENT_CERT": sources.client_cert,
            "PIP_PROXY": sources.proxy,
            "PIP_KEYRING_PROVIDER": sources.keyring_provider,
        }
        dropped = re.compile(r"VIRTUALENV_|PIP_(?!(DEFAULT_)?TIMEOUT|RETRIES)")
        inherited = {name: value for name, value in os.environ.items() if not dropped.match(name)}
        return inherited | {name: value for name, value in settings.items() if value}


def _install(
    command: Sequence[str],
    wheels: Collection[Wheel],
    variables: Mapping[str, str],
    progress: Progress,
) -> None:
    if not wheels:  # a base may hold them all
        return
    with NamedTemporaryFile("w", suffix=".txt") as requirements:
        for wheel in wheels:
            check = f"#sha256={wheel.sha256}" if wheel.sha256 else ""
            print(f"{wheel.package} @ {wheel.url}{check}", file=requirements, flush=True)
        _run([*command, "-r", requirements.name], variables, progress)


def _run(command: Sequence[str], variables: Mapping[str, str], progress: Progress) -> None:
    lines = []
    with subprocess.Popen(
        command,
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        try:
            for line in process.stdout or ():
                lines.append(line)
                if line.lstrip().startswith("Downloading "):
                    progress.say(f"  {redact(line.strip())}")
        except BaseException:
            process.kill()
            raise
    if process.returncode:
        output = "".join(lines)
        if _BROKEN_WHEEL.search(output) and not _MACHINE_FAULT.search(output):
            raise UninstallableError(summarise(output))
        raise CannotRunError(
            f"could not build an environment: {summarise(output)}",
            "Check the network and the free disk space, then run again: finished builds are kept.",
        )
