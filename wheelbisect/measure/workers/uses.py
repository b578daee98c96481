"""What a watched process read, wrote and bound, from the log of `worker/watcher.py`."""

import json
import os
import re
import stat
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from wheelbisect.model import Uses

_MOST_NAMED = 5000  # of each kind: a job may read a whole data set
# The CUDA driver shares a file of its own among all processes, which holds nothing of theirs.
# A job that asks git for its commit, as loggers and pytest-benchmark do, refreshes git's index.
_NO_STATE = re.compile(
    r"^/(proc|sys|dev(?!/shm/))/|/__pycache__/|/site-packages/|^/dev/shm/cuda_injection_path_shm$"
    r"|/\.git/(worktrees/[^/]+/)?index(\.lock)?$"
)
_OF_THE_SYSTEM = re.compile(r"^/(usr|lib\w*|s?bin|etc|var|run)/|/lib/python3[^/]*/")


@dataclass
class WatchLog:
    """The files and addresses that one watched process used."""

    is_empty: bool = True  # so this system lets no process be watched
    is_hindered: bool = False  # the job did what being watched prevents, such as sudo
    read: dict[Path, None] = field(default_factory=dict)
    written: dict[Path, int] = field(default_factory=dict)  # with where the job's own bytes begin
    created: list[Path] = field(default_factory=list)
    addresses: list[str] = field(default_factory=list)

    def summarise(self, cache_dir: Path, folders: set[Path]) -> Uses:
        """The uses outside the cache, where each environment and sample has its own folders."""

        def outside(files: list[Path]) -> list[str]:
            return [str(f) for f in files if not f.is_relative_to(cache_dir)][:_MOST_NAMED]

        sources, read_back = [], []
        for file in self.read:
            if any(each in self.written for each in (file, *file.parents)):
                read_back.append(file)
            elif not _OF_THE_SYSTEM.search(str(file)) or not folders.isdisjoint(file.parents[:-1]):
                sources.append(file)
        return Uses(
            sources=outside([file for file in sources if os.path.isfile(file)]),  # noqa: PTH113
            created=outside(self.created),
            needs=[*self.addresses[:_MOST_NAMED], *outside(read_back)],
        )


def read_watch_log(file: Path) -> WatchLog:
    """Reads the log of a process that has ended."""
    log = WatchLog()
    lines = file.read_bytes().split(b"\n")[:-1] if file.exists() else []
    for use, name, size, mtime in map(json.loads, lines):
        log.is_empty = False
        if use == "hindered":
            log.is_hindered = True
        elif use == "address":
            log.addresses.append(name)
        elif not _NO_STATE.search(name):
            path = Path(os.path.realpath(name))
            if use == "read":
                log.read[path] = None
            elif path not in log.written and _has_changed(path, size, mtime):
                log.written[path] = size if use == "append" and size else 0
                if size is None and os.path.lexists(path):
                    log.created.append(path)
    return log


def _has_changed(path: Path, size: int | None, mtime: int | None) -> bool:
    """Whether the file was really written. SQLite, for one, opens it for writing to read it."""
    with suppress(OSError):
        status = path.stat()
        if stat.S_ISREG(status.st_mode):
            return (status.st_size, status.st_mtime_ns) != (size, mtime)
    return True
