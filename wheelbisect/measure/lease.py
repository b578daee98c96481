"""Lets one run at a time use a GPU, whoever started it and whatever its cache."""

import fcntl
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from wheelbisect.progress import Progress

_FOLDER = Path("/tmp")  # TMPDIR differs between users and jobs
_POLL_SECONDS = 0.05


@contextmanager
def lease(uuids: Sequence[str], progress: Progress, check: Callable[[], None]) -> Iterator[None]:
    """`check` may end the wait."""
    with ExitStack() as held:
        for uuid in sorted(uuids):
            # Whoever holds the queue goes next, so that two runs take turns.
            with _locked(f"{uuid}.queue", progress, check):
                held.enter_context(_locked(f"{uuid}.lock", progress, check))
        yield


@contextmanager
def _locked(name: str, progress: Progress, check: Callable[[], None]) -> Iterator[None]:
    path = _FOLDER / f"wheelbisect-{name.replace('/', '-')}"
    with suppress(FileExistsError):  # /tmp refuses O_CREAT on another user's file
        path.touch(exist_ok=False)
        path.chmod(0o644)
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        while not _try_lock(descriptor):
            progress.status("waiting for another wheelbisect run on this GPU")
            check()
            time.sleep(_POLL_SECONDS)
        yield
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
