"""The tool's standard input, which every sample must get in full.

A pipe can be read only once, and may belong to a shell's loop, or stay open for good as in CI.
So it is left alone until a sample shows that the job reads its input.
"""

import fcntl
import os
import select
import stat
import termios
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from wheelbisect.errors import BadInputError
from wheelbisect.result import PIPED

_QUIET_SECONDS = 10.0  # after which a pipe that is still open is taken to have given all
_POLL_SECONDS = 0.1
_LARGEST_PIPED = 2**30


@dataclass(frozen=True)
class Input:
    """The standard input that the samples get."""

    file: Path | None = None
    is_in_pipe: bool = False  # they get one space, which shows whether the job reads

    def open(self) -> int:
        if not self.is_in_pipe:
            return os.open(self.file or os.devnull, os.O_RDONLY)
        reading, writing = os.pipe()
        os.write(writing, b" ")
        os.close(writing)
        return reading

    def was_asked_for(self, descriptor: int) -> bool:
        """Whether a process read from what `open` gave it, and so lacked its input."""
        return self.is_in_pipe and not any(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)))


def find_input() -> Input:
    """Finds what the tool's standard input is. A terminal counts as none."""
    try:
        status = os.fstat(0)
    except OSError:  # it is closed
        return Input()
    if stat.S_ISCHR(status.st_mode):
        return Input()
    if stat.S_ISREG(status.st_mode) and status.st_nlink and not os.lseek(0, 0, os.SEEK_CUR):
        return Input(Path("/proc/self/fd/0").resolve())
    return Input(is_in_pipe=True)


class Pipe:
    """Copies the tool's standard input to a file."""

    def __init__(self, file: Path, limit: float, check_budget: Callable[[], None]) -> None:
        self.file = file
        self._limit = limit
        self._check_budget = check_budget
        self._is_open = True

    def drain(self, patience: float = _QUIET_SECONDS) -> bool:
        """Copies until the pipe closes or stays quiet, and returns whether anything came.

        With no `patience`, it waits only once something has come.
        """
        started = time.monotonic()
        deadline = started + patience
        has_grown = False
        with self.file.open("ab") as copy:
            while self._is_open:
                self._check_budget()
                readable, _, _ = select.select([0], [], [], _POLL_SECONDS if patience else 0)
                if readable:
                    if copy.write(os.read(0, 2**20)):
                        has_grown = True
                    else:
                        self._is_open = False
                    patience = _QUIET_SECONDS
                    deadline = time.monotonic() + patience
                elif time.monotonic() >= deadline:
                    break
                if copy.tell() > _LARGEST_PIPED or time.monotonic() - started > self._limit:
                    raise BadInputError(
                        "the standard input goes on past 1 GiB, or past --timeout",
                        "Save it to a file, and give it with < FILE.",
                    )
        return has_grown


def restore_input(name: str, pipe: Pipe) -> Input:
    """The input that an earlier run's job got. Piped input is not kept, and must come again."""
    if not name:
        return Input()
    file = Path(name).expanduser().absolute()
    if name != PIPED and file.is_file():
        return Input(file)
    given = find_input()
    if given.file:
        return given
    if given.is_in_pipe and pipe.drain():
        return Input(pipe.file)
    raise BadInputError("the job read a standard input", "Give it again, with a pipe or < FILE.")
