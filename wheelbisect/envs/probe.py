"""Asks `worker/probe.py` a question in a process of its own, since a library may abort."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import msgspec

from wheelbisect.redact import redact

_SCRIPT = Path(__file__).parents[1] / "worker/probe.py"
_LIMIT_SECONDS = 120
_Answer = TypeVar("_Answer")


class ProbeError(Exception):
    pass


def probe(
    python: Path, question: Sequence[str], answer: type[_Answer], variables: Mapping[str, str]
) -> _Answer:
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
