"""The peak memory of one case: on the GPU if torch put anything there, or else on the host."""

from __future__ import annotations

import re
import resource
from contextlib import suppress
from pathlib import Path

from .waiting import torch_cuda

_earlier_peaks = [0]


class PeakMemory:
    """Counts from its creation, so that what earlier cases left behind is not included."""

    def __init__(self) -> None:
        self._gpu_start = 0
        if cuda := torch_cuda():
            cuda.empty_cache()
            self._gpu_start = cuda.memory_allocated()
        self._restarted = False
        self._host_start = self._host_restart = _reset_peaks()

    def restart(self) -> None:
        """After the first call. What copying its value took is no part of a later peak."""
        self._restarted, self._host_restart = True, _reset_peaks()

    def peak(self) -> float:
        """On a GPU, the host counts only from the restart: starting CUDA takes far more."""
        cuda = torch_cuda()
        if on_gpu := cuda.max_memory_allocated() - self._gpu_start if cuda else 0:
            return float(on_gpu + self._restarted * (_host_peak() - self._host_restart))
        return float(_host_peak() - self._host_start)


def peaks() -> tuple[int, int]:
    """So far, on the host and in torch's part of the GPU."""
    return _host_peak(), cuda.max_memory_allocated() if (cuda := torch_cuda()) else 0


def private_bytes() -> int:
    return _status_bytes(b"RssAnon") or _host_peak()


def resident_bytes() -> int:
    """Quick enough for every turn."""
    return int(Path("/proc/self/statm").read_bytes().split()[1]) * resource.getpagesize()


def footprint() -> int:
    return max(_host_peak(), *_earlier_peaks)


def _reset_peaks() -> int:
    if cuda := torch_cuda():
        cuda.reset_peak_memory_stats()
    _earlier_peaks.append(_host_peak())
    with suppress(OSError):  # sandboxes may not let the high-water mark be reset
        Path("/proc/self/clear_refs").write_text("5")
    return _host_peak()


def _host_peak() -> int:
    return _status_bytes(b"VmHWM")


def _status_bytes(name: bytes) -> int:
    found = re.search(name + rb":\s*(\d+) kB", Path("/proc/self/status").read_bytes())
    return int(found[1]) * 1024 if found else 0
