"""Finds what the tool made in a cache folder, which may hold other things too."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from filelock import Timeout

from wheelbisect.envs.layout import INSTALLER_CACHES, MANIFEST, is_made_here
from wheelbisect.runs.journal import ENVIRONMENTS, JOURNAL, read_header, run_lock

TRASH = "wheelbisect-trash"
_NAMES = {
    "envs": r"[0-9a-f]{20}",
    "bytecode": r".+-[0-9a-f]{20}",
    "seals": r".+-\d+-\d+",
    "stubs": r"[0-9a-f]{20}",
    "answers": r"[0-9a-f]{32}",
    "runs": r"\d{8}-\d{6}-\w{8}",
}
_SMALL_STORES = ("bytecode", "seals", "stubs", "answers")


class Contents:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def entries(self, store: str) -> list[Path]:
        found = (p for p in self.folder.glob(f"{store}/*") if re.fullmatch(_NAMES[store], p.name))
        return [path for path in found if path.is_symlink() == (store == "seals")]

    def small_entries(self) -> list[Path]:
        return [entry for store in _SMALL_STORES for entry in self.entries(store)]

    def holds_anything(self) -> bool:
        return bool(self.installer_caches() or any(map(self.entries, _NAMES)))

    def runs(self) -> list[Path]:
        return [folder for folder in self.entries("runs") if read_header(folder)]

    def installer_caches(self) -> list[Path]:
        own = (name for name in INSTALLER_CACHES if is_made_here(self.folder, name))
        return [path for name in own if (path := self.folder / name).is_dir()]

    def unpacked_wheels(self) -> Iterator[tuple[Path, Path]]:
        """uv's copy of each wheel, with the METADATA that its environments are linked to."""
        for cache in self.installer_caches():
            for metadata in cache.glob("archive-v*/*/*.dist-info/METADATA"):
                yield metadata.parents[1], metadata

    def pointers(self, wheel: Path) -> Iterator[Path]:
        """uv would follow these to an unpacked wheel, and fail if it is gone."""
        for folder, folders, _ in chain(*map(os.walk, wheel.parents[1].glob("wheels-v*"))):
            for link in (Path(folder, name) for name in folders):
                if link.is_symlink() and link.readlink().name == wheel.name:
                    yield from (Path(f"{link}{suffix}") for suffix in (".rev", ".http", ""))

    def environments_in_use(self) -> set[str]:
        keys: set[str] = set()
        for folder in filter(is_going, self.runs()):
            with suppress(FileNotFoundError):
                keys.update((folder / ENVIRONMENTS).read_text().split())
        return keys


def is_going(run: Path) -> bool:
    try:
        with run_lock(run).acquire(0):
            return False
    except (Timeout, PermissionError):
        return True


def last_used(folder: Path) -> float:
    """0 for a half-built environment."""
    for name in (MANIFEST, JOURNAL):
        with suppress(OSError):
            return (folder / name).stat().st_mtime
    return 0


def disk_bytes(paths: Iterable[Path], seen: set[tuple[int, int]]) -> int:
    """A file with several names counts once, for the first that is not yet `seen`."""
    total = 0
    for path in (each for root in paths for each in walk(root)):
        with suppress(OSError):
            status = os.lstat(path)
            if (identity := (status.st_dev, status.st_ino)) not in seen:
                total += status.st_blocks * 512
                seen.update([identity] * (status.st_nlink > 1))
    return total


def walk(root: Path) -> Iterator[str]:
    """Each folder after its contents. No link is followed: a base's files lie behind them."""
    for folder, folders, files in () if root.is_symlink() else os.walk(root, topdown=False):
        yield from (f"{folder}/{name}" for name in (*files, *folders))
    yield str(root)
