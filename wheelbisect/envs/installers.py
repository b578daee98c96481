"""The two ways to make a virtual environment from a list of wheels."""

import os
import re
import subprocess
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Protocol

from wheelbisect.packages.index import network
from wheelbisect.packages.index.sources import Sources
from wheelbisect.packages.index.wheels import Wheel
from wheelbisect.packages.installer_errors import building_error
from wheelbisect.packages.uv import Uv, forget_packages
from wheelbisect.progress import Progress
from wheelbisect.redact import redact
from wheelbisect.system.disk import NO_HARDLINKS
from wheelbisect.system.processes import start_guarded, stop_guarded

_COPIED_INSTEAD = "Failed to hardlink"


class Installer(Protocol):
    """A tool that makes environments."""

    name: str
    links_files: bool  # whether its environments share one unpacked copy of each wheel

    def build(self, folder: Path, python: Path, wheels: Collection[Wheel]) -> None: ...

    def forget(self, packages: Collection[str]) -> None:
        """Drop any unpacked copy of these packages that new environments would share."""

    def stop(self) -> None:
        """End every build, from any thread."""


class CommandRunner:
    """Runs an installer's commands."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._running: set[subprocess.Popen[bytes]] = set()
        self._stopped = self._warned = False

    def run(self, command: Sequence[str], variables: Mapping[str, str]) -> None:
        network.persist(partial(self._attempt, command, variables))

    def stop(self) -> None:
        self._stopped = True
        for process in list(self._running):
            stop_guarded(process, wait=False)

    def _attempt(self, command: Sequence[str], variables: Mapping[str, str]) -> None:
        if self._stopped:
            raise KeyboardInterrupt
        lines = []
        with start_guarded(command, variables, subprocess.PIPE) as process:
            self._running.add(process)
            try:
                for line in process.stdout or ():
                    lines.append(line.decode(errors="replace"))
                    self._relay(lines[-1].strip())
                process.wait()
            finally:
                self._running.discard(process)
        if process.returncode:
            raise building_error("".join(lines))

    def _relay(self, line: str) -> None:
        if line.startswith("Downloading "):
            self._progress.say(f"  {redact(line)}")
        elif _COPIED_INSTEAD in line and not self._warned:
            self._warned = True
            self._progress.say(f"warning: {NO_HARDLINKS}")


class UvInstaller:
    name = "uv"
    links_files = True

    def __init__(self, uv: Uv, progress: Progress) -> None:
        self._uv, self._runner = uv, CommandRunner(progress)

    def build(self, folder: Path, python: Path, wheels: Collection[Wheel]) -> None:
        uv = replace(self._uv, sources=self._uv.sources.for_logins())
        variables = uv.variables()
        create = uv.command("venv", "--no-project", "--python", str(python), str(folder))
        self._runner.run(create, variables)
        install = uv.command(
            *("pip", "install", "--python", str(folder / "bin/python")),
            *("--no-deps", "--link-mode", "hardlink"),
        )
        _install(self._runner, install, wheels, variables)

    def forget(self, packages: Collection[str]) -> None:
        forget_packages(self._uv.cache_dir, packages)

    def stop(self) -> None:
        self._runner.stop()


class VirtualenvInstaller:
    name = "virtualenv"
    links_files = False

    def __init__(self, sources: Sources, cache_dir: Path, progress: Progress) -> None:
        self._sources, self._cache_dir, self._runner = sources, cache_dir, CommandRunner(progress)

    def build(self, folder: Path, python: Path, wheels: Collection[Wheel]) -> None:
        variables = self._variables()
        create = [sys.executable, "-m", "virtualenv", "--python", str(python), str(folder)]
        create += ["--no-setuptools", "--no-periodic-update"]
        create += ["--app-data", str(self._cache_dir / "virtualenv")]
        self._runner.run(create, variables)
        install = [str(folder / "bin/python"), "-IB", "-m", "pip", "install", "--no-deps"]
        install += ["--no-compile", "--no-input", "--progress-bar", "off"]
        _install(self._runner, install, wheels, variables)

    def forget(self, packages: Collection[str]) -> None:
        """pip unpacks a wheel anew for each environment, so nothing is shared."""

    def stop(self) -> None:
        self._runner.stop()

    def _variables(self) -> dict[str, str]:
        """pip's environment: the run's index settings, and no `target`, `user` or `constraint`."""
        sources = self._sources
        settings = {
            "PIP_CONFIG_FILE": os.devnull,
            "VIRTUALENV_CONFIG_FILE": os.devnull,
            "PYTHONDONTWRITEBYTECODE": "1",  # the interpreter may be a base's
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PIP_CACHE_DIR": str(self._cache_dir / "pip"),
            # Wheels are named by URL; pip takes their credentials from the index that matches.
            "PIP_EXTRA_INDEX_URL": " ".join([*sources.locations]),
            "PIP_TRUSTED_HOST": " ".join(sources.trusted_hosts),
            "PIP_CERT": sources.certificate_bundle(self._cache_dir / "answers"),
            "PIP_CLIENT_CERT": sources.client_cert,
            "PIP_PROXY": sources.proxy,
            "PIP_KEYRING_PROVIDER": sources.keyring_provider,
        }
        dropped = re.compile(r"VIRTUALENV_|PIP_(?!(DEFAULT_)?TIMEOUT|RETRIES)")
        inherited = {name: value for name, value in os.environ.items() if not dropped.match(name)}
        return inherited | {name: value for name, value in settings.items() if value}


def _install(
    runner: CommandRunner,
    command: Sequence[str],
    wheels: Collection[Wheel],
    variables: Mapping[str, str],
) -> None:
    if not wheels:  # a base may hold them all
        return
    with NamedTemporaryFile("w", suffix=".txt") as requirements:
        for wheel in wheels:
            check = f"#sha256={wheel.sha256}" if wheel.sha256 else ""
            print(f"{wheel.package} @ {wheel.url}{check}", file=requirements, flush=True)
        runner.run([*command, "-r", requirements.name], variables)
