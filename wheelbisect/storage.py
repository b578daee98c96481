"""The `cache` commands: what the tool made in a cache folder, and giving its space back."""

import os
import re
import stat
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import Timeout

from wheelbisect.documents import CachePart, CacheSummary
from wheelbisect.envs.environment import copy_name
from wheelbisect.envs.locks import (
    INSTALLER_CACHES,
    MANIFEST,
    building,
    environment_lock,
    is_made_here,
    using,
)
from wheelbisect.measure.journal import (
    ENVIRONMENTS,
    JOURNAL,
    OWN_FILES,
    SCRATCH,
    read_header,
    run_lock,
)
from wheelbisect.packages.uv import forget_packages
from wheelbisect.system.disk import NO_HARDLINKS, is_full

TRASH = "wheelbisect-trash"
_NAMES = {
    "envs": r"[0-9a-f]{20}",
    "bytecode": r".+-[0-9a-f]{20}",
    "seals": r".+-\d+-\d+",
    "stubs": r"[0-9a-f]{20}",
    "builds": r"[0-9a-f]{20}",
    "answers": r"[0-9a-f]{32}(\.pem)?",
    "job-files": r"[0-9a-f]{32}",
    "runs": r"\d{8}-\d{6}-\w{8}",
}
_SMALL_STORES = ("bytecode", "seals", "stubs", "builds", "answers", "job-files")


class CacheContents:
    """Lists what the tool made in a cache folder, which may hold other things too."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def entries(self, store: str) -> list[Path]:
        found = (p for p in self.folder.glob(f"{store}/*") if re.fullmatch(_NAMES[store], p.name))
        holds_links = store == "seals"
        return [path for path in found if path.is_symlink() == holds_links]

    def small_entries(self) -> list[Path]:
        found = []
        for store in _SMALL_STORES:
            found += self.entries(store)
        return found

    def holds_anything(self) -> bool:
        return bool(self.installer_caches() or any(map(self.entries, _NAMES)))

    def runs(self) -> list[Path]:
        return [folder for folder in self.entries("runs") if read_header(folder)]

    def installer_caches(self) -> list[Path]:
        own = (self.folder / name for name in INSTALLER_CACHES if is_made_here(self.folder, name))
        return [path for path in own if path.is_dir()]

    def unpacked_wheels(self) -> set[str]:
        """The names of uv's copies, as their seals have them: its own cache is private."""
        return {seal.name.rpartition(".")[2] for seal in self.entries("seals")}

    def linked_wheels(self) -> set[str]:
        """The names of the copies that an environment still holds."""
        names = set()
        for folder in self.entries("envs"):
            for metadata in folder.glob("lib/python3*/site-packages/*.dist-info/METADATA"):
                with suppress(OSError):
                    names.add(copy_name(metadata))
        return names

    def environments_in_use(self) -> set[str]:
        keys: set[str] = set()
        for folder in filter(is_going, self.runs()):
            with suppress(FileNotFoundError):
                keys.update((folder / ENVIRONMENTS).read_text().split())
        return keys


def is_going(run: Path) -> bool:
    """Whether a process still holds the run's lock."""
    try:
        with run_lock(run).acquire(0):
            return False
    except (Timeout, PermissionError):
        return True


def last_used(folder: Path) -> float:
    """When an environment or a run was last used. It is 0 for a half-built environment."""
    for name in (MANIFEST, JOURNAL):
        with suppress(OSError):
            return (folder / name).stat().st_mtime
    return 0


def disk_bytes(paths: Iterable[Path], seen: set[tuple[int, int]]) -> int:
    """The disk space under these paths. A hard-linked file counts once, and is added to `seen`."""
    total = 0
    for root in paths:
        for path in walk(root):
            with suppress(OSError):
                status = os.lstat(path)
                identity = status.st_dev, status.st_ino
                if identity not in seen:
                    total += status.st_blocks * 512
                    if status.st_nlink > 1:
                        seen.add(identity)
    return total


def unshared_bytes(root: Path) -> int:
    """The space that removing a folder would free: a file with a name elsewhere would stay."""
    names: Counter[int] = Counter()
    total = 0
    for path in walk(root):
        with suppress(OSError):
            status = os.lstat(path)
            names[status.st_ino] += 1
            if stat.S_ISDIR(status.st_mode) or names[status.st_ino] == status.st_nlink:
                total += status.st_blocks * 512
    return total


def walk(root: Path) -> Iterator[str]:
    """Every path under `root`, each folder after its contents.

    No link is followed: a base's files lie behind them.
    """
    if not root.is_symlink():
        for folder, folders, files in os.walk(root, topdown=False):
            yield from (f"{folder}/{name}" for name in (*files, *folders))
    yield str(root)


class Pruner:
    """Frees space while other runs go on. What is removed is first moved away, as a whole."""

    def __init__(self, contents: CacheContents, results: bool) -> None:
        self._contents = contents
        self._results = results
        self._is_alone = False
        self.freed = 0
        self.removed: Counter[str] = Counter()
        self.in_use: Counter[str] = Counter()

    def prune(self, age: float | None, excess: float) -> None:
        """Removes what was unused for `age` seconds, then the oldest until `excess` is freed."""
        contents = self._contents
        with ExitStack() as stack:
            with suppress(BlockingIOError):
                stack.enter_context(using(contents.folder, alone=True))
                self._is_alone = True
            for leftover in contents.folder.glob(f"{TRASH}/*"):
                self._erase(leftover)
            for run in contents.runs():
                self._trim_run(run, wholly=False)
            oldest = time.time() - age if age else 1  # a half-built environment always goes
            self._remove_unlinked_wheels()
            for folder in sorted(contents.entries("envs"), key=last_used):
                if last_used(folder) < oldest or self.freed < excess:
                    self._remove_environment(folder)
                    self._remove_unlinked_wheels()
            if self.freed < excess:
                self._remove_stores()
            if self._results:
                for run in sorted(contents.runs(), key=last_used):
                    if last_used(run) < oldest or self.freed < excess:
                        self._trim_run(run, wholly=True)

    def _remove_environment(self, folder: Path) -> None:
        # A run names an environment before it takes the lock, so none can slip in between.
        with suppress(Timeout), environment_lock(folder).acquire(0):
            if folder.name not in self._contents.environments_in_use():
                self._remove(folder, "environments")
                return
        self.in_use["environments"] += 1

    def _remove_unlinked_wheels(self) -> None:
        """Removes the wheels that no environment holds, which frees most of a removed one."""
        contents = self._contents
        try:
            with building(contents.folder, alone=True):
                unlinked = contents.unpacked_wheels() - contents.linked_wheels()
                if unlinked and contents.folder / "uv" in contents.installer_caches():
                    self._remove_wheels(unlinked)
        except BlockingIOError:
            self.in_use["stores of downloads"] = 1

    def _remove_wheels(self, names: set[str]) -> None:
        """Removes these wheels from uv's cache.

        uv removes no single release, so the others go too, and stay in their environments.
        """
        contents = self._contents
        downloads = contents.folder / "uv"
        packages = {name.rsplit("-", 2)[0] for name in names}
        self.removed["wheels"] += len(names)
        self.freed += unshared_bytes(downloads)
        forget_packages(contents.folder, sorted(packages))
        self.freed -= unshared_bytes(downloads)
        for seal in contents.entries("seals"):
            if seal.name.rpartition(".")[2] in names:
                seal.unlink(missing_ok=True)
        for store in contents.entries("bytecode"):
            if store.name.rpartition("-")[0] in packages:
                self._remove(store)

    def _remove_stores(self) -> None:
        contents = self._contents
        if not self._is_alone:
            self.in_use["stores of downloads"] = 1
            return
        locks = contents.folder.glob(f"envs/{'[0-9a-f]' * 20}.lock")
        downloads: list[Path] = []
        for cache in contents.installer_caches():
            downloads += cache.iterdir()
        for path in (*downloads, *contents.small_entries(), *locks):
            self._remove(path)

    def _trim_run(self, folder: Path, wholly: bool) -> None:
        """Removes a finished run's scratch files, or the whole run."""
        try:
            with run_lock(folder).acquire(0):
                names = OWN_FILES if wholly else [SCRATCH]
                for name in names:
                    self._remove(folder / name)
        except (Timeout, PermissionError):
            if wholly:
                self.in_use["runs"] += 1
            return
        if wholly:
            self.removed["runs"] += 1
            (folder / "lock").unlink(missing_ok=True)
            with suppress(OSError):  # the user has saved something there
                folder.rmdir()

    def _remove(self, path: Path, kind: str = "") -> None:
        if not os.path.lexists(path):
            return
        trash = self._contents.folder / TRASH
        trash.mkdir(exist_ok=True)
        holder = Path(tempfile.mkdtemp(dir=trash))
        self.freed -= holder.stat().st_blocks * 512  # erasing it will count it as freed
        try:
            path.rename(holder / "item")
            if kind:
                self.removed[kind] += 1
        except OSError:  # it is another user's, or on another disk
            if os.path.lexists(path):
                self.in_use["entries that this user cannot move"] += 1
        self._erase(holder)

    def _erase(self, root: Path) -> None:
        for path in walk(root):
            with suppress(OSError):
                status = os.lstat(path)
                is_folder = stat.S_ISDIR(status.st_mode)
                remove = os.rmdir if is_folder else os.unlink
                remove(path)
                if is_folder or status.st_nlink == 1:
                    self.freed += status.st_blocks * 512


def summarise(contents: CacheContents) -> CacheSummary:
    """Counts the cache's downloads, environments and runs, and the space that they take."""
    stores = [
        *contents.installer_caches(),
        *contents.small_entries(),
        *contents.folder.glob(f"{TRASH}/*"),
    ]
    wheels = contents.unpacked_wheels()
    environments = contents.entries("envs")
    runs = contents.runs()
    busy = contents.environments_in_use() & {folder.name for folder in environments}
    going = [run for run in runs if is_going(run)]
    seen: set[tuple[int, int]] = set()
    parts = {
        "downloads": CachePart(len(wheels), 0, disk_bytes(stores, seen)),
        "environments": CachePart(len(environments), len(busy), disk_bytes(environments, seen)),
        "runs": CachePart(len(runs), len(going), disk_bytes(runs, seen)),
    }
    total = sum(part.bytes for part in parts.values())
    return CacheSummary(1, str(contents.folder), parts, total, list(_warnings(contents)))


def _warnings(contents: CacheContents) -> Iterator[str]:
    for name in INSTALLER_CACHES:
        path = contents.folder / name
        if path.exists() and path not in contents.installer_caches():
            yield f"{path} is neither counted nor removed, since wheelbisect may not have made it."
    if os.access(contents.folder, os.W_OK) and not _can_hardlink(contents.folder):
        yield NO_HARDLINKS


def _can_hardlink(folder: Path) -> bool:
    try:
        with TemporaryDirectory(dir=folder) as name:
            Path(name, "file").touch()
            os.link(f"{name}/file", f"{name}/link")
    except OSError as error:
        return is_full(error)  # then it cannot be told
    return True
