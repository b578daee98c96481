"""What a profiled process says about where its time went, as `worker/recorder.py` writes it."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal

import msgspec

Part = Literal["first", "steady"]  # a whole process is all `first`


class Recording(msgspec.Struct):
    """In seconds for one call."""

    seconds: float
    gpu_seconds: float | None
    kernels: dict[str, float]
    functions: dict[str, float]
    problem: str  # why the kernels are missing
    compiled_bytes: int | None = None  # what was added to JIT caches that began empty


def read_recordings(folder: Path) -> dict[Part, Recording]:
    """A job's processes run side by side, so each figure is the largest among them."""
    recordings: dict[Part, Recording] = {}
    parts: tuple[Part, ...] = ("first", "steady")
    for part in parts:
        files = sorted(folder.glob(f"recording-{part}-*.json"))
        if found := [msgspec.json.decode(file.read_bytes(), type=Recording) for file in files]:
            busy = [each.gpu_seconds for each in found if each.gpu_seconds is not None]
            recordings[part] = Recording(
                max(each.seconds for each in found),
                max(busy, default=None),
                _largest(each.kernels for each in found),
                _largest(each.functions for each in found),
                "" if busy else found[0].problem,
            )
    return recordings


def _largest(tables: Iterable[Mapping[str, float]]) -> dict[str, float]:
    return dict(sorted((item for table in tables for item in table.items()), key=lambda i: i[1]))
