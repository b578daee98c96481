"""Keeps each environment under the hash of the wheels that it holds."""

import hashlib
import json
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from wheelbisect.envs.base import Base
from wheelbisect.envs.environment import Environment
from wheelbisect.envs.installers import Installer
from wheelbisect.envs.overlay import Overlay
from wheelbisect.plan.pythons import Python
from wheelbisect.plan.wheels import Wheel

# A venv cannot be moved once built, so this file, written last, is what makes a build atomic.
_MANIFEST = "wheelbisect.json"


class EnvironmentCache:
    def __init__(
        self, cache_dir: Path, installer: Installer, python: Python, base: Base | None = None
    ) -> None:
        self._root = cache_dir / "envs"
        self._seals = cache_dir / "seals"
        self._installer = installer
        self._python = python
        self._overlay = Overlay(base) if base else None

    def key(self, wheels: Collection[Wheel]) -> str:
        interpreter = f"{self._python.path.resolve()} {self._python.version}"
        parts = [self._installer.name, interpreter, *sorted(wheel.identity for wheel in wheels)]
        parts += [self._overlay.digest] if self._overlay else []
        return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:20]

    def is_built(self, wheels: Collection[Wheel]) -> bool:
        return (self._root / self.key(wheels) / _MANIFEST).exists()

    def get(self, wheels: Collection[Wheel]) -> Environment:
        """The cached environment if it is whole and untouched, or else a new one."""
        folder = self._root / self.key(wheels)
        self._root.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            environment = Environment(folder)
            built = _read_manifest(folder)
            whole = built is not None and environment.python.exists()
            if whole and _fingerprints(environment, wheels) == built:
                return environment
            fingerprints = self._install(folder, wheels)
            if damaged := self._damaged_copies(Environment(folder), fingerprints):
                self._installer.forget(damaged)
                fingerprints = self._install(folder, wheels)
                self._damaged_copies(Environment(folder), fingerprints)
            (folder / _MANIFEST).write_text(json.dumps(fingerprints))
            return Environment(folder)

    def _install(self, folder: Path, wheels: Collection[Wheel]) -> dict[str, str]:
        (folder / _MANIFEST).unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
        try:
            self._installer.build(folder, self._python.path, [w for w in wheels if not w.is_local])
            for wheel in filter(lambda wheel: wheel.links, wheels):
                Environment(folder).add_links(wheel.package, str(wheel.version), wheel.links)
            if self._overlay:
                self._overlay.fill(folder, {wheel.package for wheel in wheels if wheel.is_in_base})
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        return _fingerprints(Environment(folder), wheels) or {}

    def _damaged_copies(self, environment: Environment, found: dict[str, str]) -> list[str]:
        """An edit in any environment reaches the installer's copy, through their hardlinks.

        So each copy's fingerprint is kept from the first time that it is seen.
        """
        self._seals.mkdir(exist_ok=True)
        damaged = []
        for package, fingerprint in found.items():
            if copy := environment.shared_copy(package):
                seal = self._seals / copy
                with suppress(FileExistsError):
                    seal.symlink_to(fingerprint)  # a link is written whole or not at all
                if str(seal.readlink()) != fingerprint:
                    damaged.append(package)
        return damaged


def _read_manifest(folder: Path) -> dict[str, str] | None:
    try:
        return dict(json.loads((folder / _MANIFEST).read_text()))
    except (OSError, ValueError):
        return None


def _fingerprints(environment: Environment, wheels: Collection[Wheel]) -> dict[str, str] | None:
    """A base's packages are left out: they are whatever the user has made of them."""
    if not any(environment.folder.glob("lib/python3*/site-packages")):
        return None
    own = environment.records.keys() - {wheel.package for wheel in wheels if wheel.is_in_base}
    return {package: environment.fingerprint(package) for package in own}
