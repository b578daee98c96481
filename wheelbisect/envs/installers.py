"""The two ways to make a virtual environment from a list of wheels."""

import os
import re
import sys
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Protocol

from wheelbisect.envs.steps import Steps
from wheelbisect.envs.uv import Uv
from wheelbisect.plan.sources import Sources
from wheelbisect.plan.wheels import Wheel
from wheelbisect.progress import Progress


class Installer(Protocol):
    name: str
    links_files: bool  # whether its environments share one unpacked copy of each wheel

    def build(self, folder: Path, python: Path, wheels: Collection[Wheel]) -> None: ...

    def forget(self, packages: Collection[str]) -> None:
        """Drop any unpacked copy of these packages that new environments would share."""

    def stop(self) -> None:
        """End every build, from any thread."""


class UvInstaller:
    name = "uv"
    links_files = True

    def __init__(self, uv: Uv, progress: Progress) -> None:
        self._uv, self._steps = uv, Steps(progress)

    def build(self, folder: Path, python: Path, wheels: Collection[Wheel]) -> None:
        variables = self._uv.variables()
        create = self._uv.command("venv", "--no-project", "--python", str(python), str(folder))
        self._steps.run(create, variables)
        install = self._uv.command(
            *("pip", "install", "--python", str(folder / "bin/python")),
            *("--no-deps", "--link-mode", "hardlink"),
        )
        _install(self._steps, install, wheels, variables)

    def forget(self, packages: Collection[str]) -> None:
        self._uv.run("cache", "clean", *packages)

    def stop(self) -> None:
        self._steps.stop()


class VirtualenvInstaller:
    name = "virtualenv"
    links_files = False

    def __init__(self, sources: Sources, cache_dir: Path, progress: Progress) -> None:
        self._sources, self._cache_dir, self._steps = sources, cache_dir, Steps(progress)

    def build(self, folder: Path, python: Path, wheels: Collection[Wheel]) -> None:
        variables = self._variables()
        create = [sys.executable, "-m", "virtualenv", "--python", str(python), str(folder)]
        create += ["--no-setuptools", "--no-periodic-update"]
        create += ["--app-data", str(self._cache_dir / "virtualenv")]
        self._steps.run(create, variables)
        install = [str(folder / "bin/python"), "-IB", "-m", "pip", "install", "--no-deps"]
        install += ["--no-compile", "--no-input", "--progress-bar", "off"]
        _install(self._steps, install, wheels, variables)

    def forget(self, packages: Collection[str]) -> None:
        """pip unpacks a wheel anew for each environment, so nothing is shared."""

    def stop(self) -> None:
        self._steps.stop()

    def _variables(self) -> dict[str, str]:
        """pip gets its index settings from the run, and no `target`, `user` or `constraint`."""
        sources = self._sources
        settings = {
            "PIP_CONFIG_FILE": os.devnull,
            "VIRTUALENV_CONFIG_FILE": os.devnull,
            "PYTHONDONTWRITEBYTECODE": "1",  # the interpreter may be a base's
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PIP_CACHE_DIR": str(self._cache_dir / "pip"),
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
    steps: Steps, command: Sequence[str], wheels: Collection[Wheel], variables: Mapping[str, str]
) -> None:
    if not wheels:  # a base may hold them all
        return
    with NamedTemporaryFile("w", suffix=".txt") as requirements:
        for wheel in wheels:
            check = f"#sha256={wheel.sha256}" if wheel.sha256 else ""
            print(f"{wheel.package} @ {wheel.url}{check}", file=requirements, flush=True)
        steps.run([*command, "-r", requirements.name], variables)
