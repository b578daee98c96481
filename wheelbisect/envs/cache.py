"""Keeps each environment under the hash of the wheels that it holds."""

import hashlib
import json
import os
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from copy import copy
from pathlib import Path
from typing import Self

from wheelbisect.envs.environment import Environment
from wheelbisect.envs.installers import Installer
from wheelbisect.envs.locks import MANIFEST, building, environment_lock
from wheelbisect.envs.overlay import Overlay
from wheelbisect.packages.index.wheels import Wheel
from wheelbisect.packages.uv import Python
from wheelbisect.system.base import Base

_SEPARATOR = ":"  # a store is one flat folder, and this stands for the slash


class EnvironmentCache:
    """Builds each environment once, and checks that it is untouched whenever it is used."""

    def __init__(
        self,
        cache_dir: Path,
        installer: Installer,
        python: Python,
        base: Base | None = None,
        spares_sources: bool = False,
    ) -> None:
        self._cache_dir, self._root = cache_dir, cache_dir / "envs"
        self._seals = cache_dir / "seals"
        self._installer = installer
        self._python = python
        self._overlay = Overlay(base) if base else None
        self._keeps_bytecode_apart = bool(base) or spares_sources

    def for_python(self, python: Python) -> Self:
        other = copy(self)
        other._python = python
        return other

    def key(self, wheels: Collection[Wheel]) -> str:
        interpreter = f"{self._python.path.resolve()} {self._python.version}"
        parts = [self._installer.name, interpreter, *sorted(wheel.identity for wheel in wheels)]
        if self._overlay:
            parts.append(self._overlay.digest)
        elif self._keeps_bytecode_apart:
            parts.append("apart")
        return _digest(parts)

    def is_built(self, wheels: Collection[Wheel]) -> bool:
        return (self._root / self.key(wheels) / MANIFEST).exists()

    def get(self, wheels: Collection[Wheel]) -> Environment:
        """The cached environment if it is whole and untouched, or else a new one."""
        folder = self._root / self.key(wheels)
        self._root.mkdir(parents=True, exist_ok=True)
        if self._keeps_bytecode_apart:
            self._library_store.mkdir(parents=True, exist_ok=True)
        with environment_lock(folder):
            environment = Environment(folder)
            built = _read_manifest(folder)
            whole = built is not None and environment.python.exists()
            if whole and _fingerprints(environment, wheels) == built:
                (folder / MANIFEST).touch()  # `cache prune` goes by its last use
                return environment
            with building(self._cache_dir):
                return self._build(folder, wheels)

    def to_unpack(self, environments: Iterable[Collection[Wheel]]) -> list[Wheel]:
        """Each wheel as often as building these would write its files."""
        wheels = []
        for environment in environments:
            if not self.is_built(environment):
                wheels += [wheel for wheel in environment if not wheel.is_local]
        if not self._installer.links_files:
            return wheels
        return [wheel for wheel in dict.fromkeys(wheels) if not self._store(wheel).exists()]

    def give_bytecode(self, environment: Environment, wheels: Collection[Wheel]) -> None:
        if not self._installer.links_files:
            return
        for wheel in wheels:
            give_bytecode(environment, wheel.package, self._store(wheel))

    def take_bytecode(self, environment: Environment, wheels: Collection[Wheel]) -> None:
        if not self._installer.links_files:
            return
        for wheel in wheels:
            self._store(wheel).mkdir(parents=True, exist_ok=True)
            take_bytecode(environment, self._store(wheel))

    def stop(self) -> None:
        """Ends the builds that other threads are waiting for."""
        self._installer.stop()

    @property
    def _library_store(self) -> Path:
        return self._cache_dir / "bytecode" / f"standard.library-{_digest([repr(self._python)])}"

    def _store(self, wheel: Wheel) -> Path:
        """The folder for a wheel's bytecode. It exists from when the wheel is unpacked."""
        return self._cache_dir / "bytecode" / f"{wheel.package}-{_digest([wheel.identity])}"

    def _build(self, folder: Path, wheels: Collection[Wheel]) -> Environment:
        fingerprints = self._install(folder, wheels)
        if damaged := self._damaged_copies(Environment(folder), fingerprints):
            self._installer.forget(damaged)
            fingerprints = self._install(folder, wheels)
            self._damaged_copies(Environment(folder), fingerprints)
        environment = Environment(folder)
        self.take_bytecode(environment, wheels)
        (folder / MANIFEST).write_text(json.dumps(fingerprints))
        return environment

    def _install(self, folder: Path, wheels: Collection[Wheel]) -> dict[str, str]:
        (folder / MANIFEST).unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
        try:
            self._installer.build(folder, self._python.path, [w for w in wheels if not w.is_local])
            for wheel in wheels:
                if wheel.links:
                    Environment(folder).add_links(wheel.package, str(wheel.version), wheel.links)
            if self._overlay:
                self._overlay.fill(folder, {wheel.package for wheel in wheels if wheel.is_in_base})
            if self._keeps_bytecode_apart:
                Environment(folder).keep_bytecode_apart(self._library_store)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        return _fingerprints(Environment(folder), wheels) or {}

    def _damaged_copies(self, environment: Environment, found: dict[str, str]) -> list[str]:
        """The packages whose unpacked copy, in the installer's cache, has been edited.

        An edit in any environment reaches that copy through their hardlinks. So each copy's
        fingerprint is kept from the first time that it is seen.
        """
        self._seals.mkdir(exist_ok=True)
        damaged = []
        for package, fingerprint in found.items():
            name = environment.shared_copy(package)
            if not name:
                continue
            overlaps = sorted(environment.overlaps.keys() & environment.files(package))
            if overlaps:
                fingerprint = environment.fingerprint(package, overlaps)
                name = f"{_digest(overlaps)}.{name}"  # they depend on the other wheels
            seal = self._seals / name
            with suppress(FileExistsError):
                seal.symlink_to(fingerprint)  # a link is written whole or not at all
            if str(seal.readlink()) != fingerprint:
                damaged.append(package)
        return damaged


def _digest(parts: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:20]


def _read_manifest(folder: Path) -> dict[str, str] | None:
    try:
        return dict(json.loads((folder / MANIFEST).read_text()))
    except (OSError, ValueError):
        return None


def _fingerprints(environment: Environment, wheels: Collection[Wheel]) -> dict[str, str] | None:
    """Each package's fingerprint, but for a base's, which the user is free to change."""
    if not any(environment.folder.glob("lib/python3*/site-packages")):
        return None
    own = environment.records.keys() - {wheel.package for wheel in wheels if wheel.is_in_base}
    return {package: environment.fingerprint(package) for package in own}


def give_bytecode(environment: Environment, package: str, store: Path) -> None:
    """Hardlinks a package's compiled Python into the store, for environments with the same wheel.

    Python checks each file against its source's size and time, so a stale one is only compiled
    again. Plain strings and `os` keep this to a tenth of a second for torch.
    """
    modules = defaultdict(set)
    for file in environment.files(package):
        folder, _, name = file.rpartition("/")
        if name.endswith(".py") and not folder.startswith(".."):
            modules[folder].add(name.removesuffix(".py"))
    known = set(_names(str(store)))
    for folder, stems in modules.items():
        compiled = _compiled_folder(environment, folder)
        for name in _names(compiled):
            flat = f"{folder}/{name}".replace("/", _SEPARATOR)
            if name.endswith(".pyc") and name.partition(".")[0] in stems and flat not in known:
                with suppress(OSError):
                    os.link(f"{compiled}/{name}", f"{store}/{flat}")


def take_bytecode(environment: Environment, store: Path) -> None:
    """Hardlinks the store's compiled Python into the environment."""
    made = set()
    for flat in _names(str(store)):
        folder, _, name = flat.replace(_SEPARATOR, "/").rpartition("/")
        compiled = _compiled_folder(environment, folder)
        with suppress(OSError):
            if compiled not in made:
                made.add(compiled)
                Path(compiled).mkdir(parents=True, exist_ok=True)
            os.link(f"{store}/{flat}", f"{compiled}/{name}")


def _compiled_folder(environment: Environment, folder: str) -> str:
    source = f"{environment.site_packages}/{folder}"
    if environment.keeps_bytecode_apart:
        return f"{environment.bytecode_folder}{source}"
    return f"{source}/__pycache__"


def _names(folder: str) -> Iterable[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208
    except OSError:
        return ()
