"""Starts a process that cannot outlive the tool, and neither can anything that it starts."""

import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

_GUARDIAN = Path(__file__).with_name("worker") / "guardian.py"


def start_guarded(
    command: Sequence[str | Path],
    variables: Mapping[str, str],
    output: int | IO[bytes],
    descriptors: Sequence[int] = (),
) -> subprocess.Popen[bytes]:
    """Closing the result's `stdin` ends it."""
    return subprocess.Popen(
        [sys.executable, "-IS", _GUARDIAN, *command],
        env=variables,
        pass_fds=descriptors,
        stdin=subprocess.PIPE,
        stdout=output,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )


def stop_guarded(process: subprocess.Popen[bytes], wait: bool = True) -> None:
    assert process.stdin
    process.stdin.close()
    if wait:
        process.wait()
