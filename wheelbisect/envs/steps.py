"""Runs an installer's commands, and tells a broken wheel from a fault of the machine."""

import re
import subprocess
from collections.abc import Mapping, Sequence
from functools import partial

from wheelbisect import network
from wheelbisect.disk import FULL_DISK_TIP, NO_HARDLINKS, says_full
from wheelbisect.envs.uv import summarise
from wheelbisect.errors import CannotRunError, UninstallableError
from wheelbisect.guarded import start_guarded, stop_guarded
from wheelbisect.progress import Progress
from wheelbisect.redact import redact

# Only these are the wheel's own fault. Anything else must stop the run: it says nothing about the
# release.
_BROKEN_WHEEL = re.compile(
    r"invalid (zip|package format|wheel)|wheel .*is invalid|BadZipFile|central directory"
    r"|\.dist-info|requires a different Python|not a supported wheel",
    re.IGNORECASE,
)
_COPIED_INSTEAD = "Failed to hardlink"


class Steps:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._running: set[subprocess.Popen[bytes]] = set()
        self._stopped = self._warned = False

    def run(self, command: Sequence[str], variables: Mapping[str, str]) -> None:
        network.persist(partial(self._attempt, command, variables))

    def stop(self) -> None:
        self._stopped = True
        for process in list(self._running):
            stop_guarded(process, wait=False)

    def _attempt(self, command: Sequence[str], variables: Mapping[str, str]) -> None:
        if self._stopped:
            raise KeyboardInterrupt
        lines = []
        with start_guarded(command, variables, subprocess.PIPE) as process:
            self._running.add(process)
            try:
                for line in process.stdout or ():
                    lines.append(line.decode(errors="replace"))
                    self._relay(lines[-1].strip())
                process.wait()
            finally:
                self._running.discard(process)
        if process.returncode:
            raise _error("".join(lines))

    def _relay(self, line: str) -> None:
        if line.startswith("Downloading "):
            self._progress.say(f"  {redact(line)}")
        elif _COPIED_INSTEAD in line and not self._warned:
            self._warned = True
            self._progress.say(f"warning: {NO_HARDLINKS}")


def _error(output: str) -> CannotRunError:
    if says_full(output):
        return CannotRunError("the disk filled up while an environment was built", FULL_DISK_TIP)
    if fault := network.fault_in("could not build an environment", output, summarise(output)):
        return fault
    if _BROKEN_WHEEL.search(output) and "Permission denied" not in output:
        return UninstallableError(summarise(output))
    return CannotRunError(
        f"could not build an environment: {summarise(output)}",
        "Mend that, and run again with --resume: finished builds and samples are kept.",
    )
