"""What the `cache` commands report."""

import os
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import Struct

from wheelbisect.disk import NO_HARDLINKS
from wheelbisect.envs.layout import INSTALLER_CACHES
from wheelbisect.storage.contents import TRASH, Contents, disk_bytes, is_going


class Part(Struct):
    count: int
    in_use: int
    bytes: int  # beyond the parts before it


class CacheSummary(Struct):
    format: int
    folder: str
    parts: dict[str, Part]
    total_bytes: int
    warnings: list[str]
    freed_bytes: int | None = None
    removed: dict[str, int] = {}
    skipped: dict[str, int] = {}


def summarise(contents: Contents) -> CacheSummary:
    stores = [
        *contents.installer_caches(),
        *contents.small_entries(),
        *contents.folder.glob(f"{TRASH}/*"),
    ]
    wheels = [metadata for _, metadata in contents.unpacked_wheels()]
    environments, runs = contents.entries("envs"), contents.runs()
    busy = contents.environments_in_use() & {folder.name for folder in environments}
    seen: set[tuple[int, int]] = set()
    parts = {
        "downloads": Part(len(wheels), 0, disk_bytes(stores, seen)),
        "environments": Part(len(environments), len(busy), disk_bytes(environments, seen)),
        "runs": Part(len(runs), sum(map(is_going, runs)), disk_bytes(runs, seen)),
    }
    total = sum(part.bytes for part in parts.values())
    return CacheSummary(1, str(contents.folder), parts, total, list(_warnings(contents)))


def _warnings(contents: Contents) -> Iterator[str]:
    for name in INSTALLER_CACHES:
        if (path := contents.folder / name).exists() and path not in contents.installer_caches():
            yield f"{path} is neither counted nor removed, since wheelbisect may not have made it."
    if os.access(contents.folder, os.W_OK) and not _can_hardlink(contents.folder):
        yield NO_HARDLINKS


def _can_hardlink(folder: Path) -> bool:
    try:
        with TemporaryDirectory(dir=folder) as name:
            Path(name, "file").touch()
            os.link(f"{name}/file", f"{name}/link")
    except OSError as error:
        return "space" in str(error) or "quota" in str(error)  # then it cannot be told
    return True
