"""Keeps each environment under the hash of the wheels that it holds."""

import hashlib
import json
import shutil
from collections.abc import Collection
from pathlib import Path

from filelock import FileLock

from wheelbisect.envs.environment import Environment
from wheelbisect.envs.installers import Installer
from wheelbisect.plan.pythons import Python
from wheelbisect.plan.wheels import Wheel

# A venv cannot be moved once built, so this file, written last, is what makes a build atomic.
_MANIFEST = "wheelbisect.json"


class EnvironmentCache:
    def __init__(self, cache_dir: Path, installer: Installer, python: Python) -> None:
        self._root = cache_dir / "envs"
        self._installer = installer
        self._python = python

    def key(self, wheels: Collection[Wheel]) -> str:
        interpreter = f"{self._python.path.resolve()} {self._python.version}"
        parts = [self._installer.name, interpreter, *sorted(wheel.identity for wheel in wheels)]
        return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:20]

    def is_built(self, wheels: Collection[Wheel]) -> bool:
        return (self._root / self.key(wheels) / _MANIFEST).exists()

    def get(self, wheels: Collection[Wheel]) -> Environment:
        """The cached environment if it is whole and untouched, or else a new one."""
        folder = self._root / self.key(wheels)
        self._root.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            environment = Environment(folder)
            if (built := _read_manifest(folder)) and environment.python.exists():
                found = _fingerprints(environment)
                if found == built:
                    return environment
                # An edit to a hardlinked file has also reached the installer's copy.
                if damaged := [name for name in built if found.get(name) != built[name]]:
                    self._installer.forget(damaged)
            return self._build(folder, wheels)

    def _build(self, folder: Path, wheels: Collection[Wheel]) -> Environment:
        (folder / _MANIFEST).unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
        try:
            self._installer.build(folder, self._python.path, wheels)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        environment = Environment(folder)
        (folder / _MANIFEST).write_text(json.dumps(_fingerprints(environment)))
        return environment


def _read_manifest(folder: Path) -> dict[str, str]:
    try:
        return dict(json.loads((folder / _MANIFEST).read_text()))
    except (OSError, ValueError):
        return {}


def _fingerprints(environment: Environment) -> dict[str, str]:
    if not any(environment.folder.glob("lib/python3*/site-packages")):
        return {}
    return {package: environment.fingerprint(package) for package in environment.records}
