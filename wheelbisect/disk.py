"""A full disk stops the run. It must never pass for the fault of a release."""

import re
import shutil
from pathlib import Path

from wheelbisect.errors import CannotRunError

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


def free_disk(folder: Path) -> int:
    return shutil.disk_usage(next(f for f in (folder, *folder.parents) if f.exists())).free


def says_full(text: str) -> bool:
    return bool(_SAYS_FULL.search(text))


def require_room(folder: Path, needed: int) -> None:
    if (free := free_disk(folder)) < needed + _SPARE_BYTES:
        raise CannotRunError(
            f"the next environments need {(needed + _SPARE_BYTES) // 2**20} MiB, and the cache's"
            f" disk has {free // 2**20} MiB free",
            FULL_DISK_TIP,
        )


def require_room_after_failure(folder: Path, output: str) -> None:
    if says_full(output) or free_disk(folder) < _SPARE_BYTES:
        raise CannotRunError("a disk is full, so the last sample is not counted", FULL_DISK_TIP)
