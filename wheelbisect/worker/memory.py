"""The peak memory of one case: on the GPU if torch put anything there, or else on the host."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path

from .waiting import torch_cuda


class PeakMemory:
    """Counts from its creation, so that what earlier cases left behind is not included."""

    def __init__(self) -> None:
        self._gpu_start = 0
        if cuda := torch_cuda():
            cuda.empty_cache()
            cuda.reset_peak_memory_stats()
            self._gpu_start = cuda.memory_allocated()
        with suppress(OSError):  # sandboxes may not let the high-water mark be reset
            Path("/proc/self/clear_refs").write_text("5")
        self._host_start = _host_peak()

    def peak(self) -> float:
        cuda = torch_cuda()
        on_gpu = cuda.max_memory_allocated() - self._gpu_start if cuda else 0
        return float(on_gpu or _host_peak() - self._host_start)


def private_bytes() -> int:
    return _status_bytes(b"RssAnon") or _host_peak()


def _host_peak() -> int:
    return _status_bytes(b"VmHWM")


def _status_bytes(name: bytes) -> int:
    found = re.search(name + rb":\s*(\d+) kB", Path("/proc/self/status").read_bytes())
    return int(found[1]) * 1024 if found else 0
