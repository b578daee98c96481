"""The cache's locks and marks, which runs and `cache prune` share."""

import fcntl
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from filelock import FileLock

# A venv cannot be moved once built, so this file, written last, is what makes a build atomic.
MANIFEST = "wheelbisect.json"
# With --cache-dir ~/.cache, these would be the user's own.
INSTALLER_CACHES = ("uv", "pip", "virtualenv")
_MADE_HERE = "wheelbisect-made"


def environment_lock(folder: Path) -> FileLock:
    return FileLock(folder.with_suffix(".lock"))


def building(cache_dir: Path, alone: bool = False) -> AbstractContextManager[None]:
    return _shared_lock(cache_dir / "building.lock", alone)


def using(cache_dir: Path, alone: bool = False) -> AbstractContextManager[None]:
    return _shared_lock(cache_dir / "using.lock", alone)


@contextmanager
def open_cache(cache_dir: Path) -> Iterator[None]:
    marks = cache_dir / _MADE_HERE
    marks.mkdir(parents=True, exist_ok=True)
    with using(cache_dir):
        for name in INSTALLER_CACHES:
            if not (cache_dir / name).exists():
                (marks / name).touch()
                (cache_dir / name).mkdir(exist_ok=True)
        yield


def is_made_here(cache_dir: Path, name: str) -> bool:
    is_marked = cache_dir.name == "wheelbisect" or (cache_dir / _MADE_HERE / name).exists()
    return is_marked and not (cache_dir / name).is_symlink()


@contextmanager
def _shared_lock(path: Path, alone: bool) -> Iterator[None]:
    """A lock that any number may hold at once. `alone` raises BlockingIOError if one does."""
    with path.open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if alone else fcntl.LOCK_SH)
        yield
