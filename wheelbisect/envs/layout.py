"""The cache's locks, which runs and `cache prune` share."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

# A venv cannot be moved once built, so this file, written last, is what makes a build atomic.
MANIFEST = "wheelbisect.json"


def environment_lock(folder: Path) -> FileLock:
    return FileLock(folder.with_suffix(".lock"))


@contextmanager
def building(cache_dir: Path, alone: bool = False) -> Iterator[None]:
    """Any number may build at once. `alone` raises BlockingIOError if one does."""
    with (cache_dir / "building.lock").open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if alone else fcntl.LOCK_SH)
        yield
