"""Files and free space. A full disk must never pass for the fault of a release."""

import errno
import os
import re
import shutil
from pathlib import Path

from wheelbisect.errors import BadInputError, CannotRunError

FULL_DISK_TIP = (
    "Free some space, as with `wheelbisect cache prune --older-than 7d`, or use another"
    " --cache-dir.\nThe same command with --resume then goes on from the last sample."
)
NO_HARDLINKS = (
    "The cache cannot hardlink, so each environment is a full copy, about 5 GiB with torch. Give a"
    " --cache-dir on a file system that can."
)
_SPARE_BYTES = 16 * 2**20
_SAYS_FULL = re.compile("No space left on device|Disk quota exceeded")


class DiskFullError(CannotRunError):
    def __init__(self, cause: str) -> None:
        super().__init__(cause, FULL_DISK_TIP)


def is_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def free_disk(folder: Path) -> int:
    """The free bytes on the disk of a folder, which need not exist yet."""
    existing = next(each for each in (folder, *folder.parents) if each.exists())
    return shutil.disk_usage(existing).free


def says_full(text: str) -> bool:
    """Whether another program's output says that a disk is full."""
    return bool(_SAYS_FULL.search(text))


def require_room(folder: Path, needed: int) -> None:
    free = free_disk(folder)
    if free < needed + _SPARE_BYTES:
        raise DiskFullError(
            f"the next environments need {(needed + _SPARE_BYTES) // 2**20} MiB, and the cache's"
            f" disk has {free // 2**20} MiB free"
        )


def require_room_after_failure(folder: Path, output: str) -> None:
    if says_full(output) or free_disk(folder) < _SPARE_BYTES:
        raise DiskFullError("a disk is full, so the last sample is not counted")


def read_small_text(path: Path, kind: str) -> str:
    try:
        if path.stat().st_size > 2**20:
            raise BadInputError(f"{path.name} is over 1 MiB, the limit for a {kind}")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise BadInputError(f"cannot read the {kind}: {error}", "Check the path.") from None
    except UnicodeDecodeError as error:
        raise BadInputError(f"cannot read {path.name}: {error}", "Save it as UTF-8.") from None


def write_whole(path: Path, content: bytes) -> None:
    """Writes a file atomically: a reader, or another writer, finds all of it or none."""
    partial = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    try:
        partial.write_bytes(content)
        if path.exists():
            shutil.copymode(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
