"""Starts processes that cannot outlive the tool, and probes that may abort."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, TypeVar

import msgspec

from wheelbisect.redact import redact

_GUARDIAN = Path(__file__).parents[1] / "worker/guardian.py"

_SCRIPT = Path(__file__).parents[1] / "worker/probe.py"
_LIMIT_SECONDS = 120
_Answer = TypeVar("_Answer")


def start_guarded(
    command: Sequence[str | Path],
    variables: Mapping[str, str],
    output: int | IO[bytes],
    descriptors: Sequence[int] = (),
    watch_log: Path | None = None,
    shares_input: bool = False,
) -> subprocess.Popen[bytes]:
    """Starts a command under a guardian. Closing the result's `stdin` ends it.

    What it opens and binds goes to `watch_log`. With `shares_input`, it has our standard input.
    """
    with ExitStack() as copies:
        if shares_input:
            copy = os.dup(0)
            copies.callback(os.close, copy)
            variables, descriptors = {**variables, "WHEELBISECT_INPUT": str(copy)}, [copy]
        return subprocess.Popen(
            [sys.executable, "-IS", _GUARDIAN, watch_log or "", *command],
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


class ProbeError(Exception):
    pass


def probe(
    python: Path, question: Sequence[str], answer: type[_Answer], variables: Mapping[str, str]
) -> _Answer:
    """Asks `worker/probe.py` a question in another Python, and decodes its answer."""
    try:
        done = subprocess.run(
            [python, "-B", "-E", _SCRIPT, *question],
            env={**os.environ, **variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_LIMIT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ProbeError(str(error)) from None
    try:
        return msgspec.json.decode(done.stdout.strip().rpartition("\n")[2], type=answer)
    except msgspec.DecodeError:
        last_line = redact(done.stderr or done.stdout).strip().rpartition("\n")[2]
        raise ProbeError(last_line or f"it ended with status {done.returncode}") from None
