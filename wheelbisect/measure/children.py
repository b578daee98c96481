"""Evidence from the processes that a job starts.

A Python child reports through `worker/site/sitecustomize.py`. The dynamic loader's own log covers
the rest: other programs, `python -I`, forks, and processes that end abruptly.
"""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from wheelbisect.measure.process import Event, decode_events

_SITE = Path(__file__).parents[1] / "worker/site"
_INITIALISED = re.compile(rb"calling init: (.*/lib(?:cudnn|cublas|nccl)[^/\n]*)$", re.MULTILINE)


def child_variables(folder: Path, modules: Sequence[str]) -> dict[str, str]:
    return {
        "PYTHONPATH": ":".join(filter(None, [str(_SITE), os.environ.get("PYTHONPATH")])),
        "WHEELBISECT_WITNESS": str(folder / "witness"),
        "WHEELBISECT_MODULES": " ".join(modules),
        "LD_DEBUG": "files",
        "LD_DEBUG_OUTPUT": str(folder / "loader"),
    }


def child_events(folder: Path) -> Iterator[Event]:
    for witness in folder.glob("witness"):
        yield from decode_events(witness.read_bytes().splitlines())
    for log in folder.glob("loader.*"):
        if found := _INITIALISED.findall(log.read_bytes()):
            yield Event("proof", files=[os.path.realpath(os.fsdecode(file)) for file in found])
