"""The peak memory of one case: on the GPU if torch put anything there, or else on the host.

On the host, only what the job allocates counts. How many pages of a library are resident depends
on how the page cache came by them, and differs widely between a new wheel and an old one.
"""

from __future__ import annotations

import os
import re
import resource
import threading
from contextlib import suppress
from pathlib import Path

from .orphans import Descendants, read_proc
from .waiting import torch_cards, torch_cuda

_POLL_SECONDS = 0.01  # a Python takes longer than this to shut down, with its libraries mapped

_earlier_peaks = [0]


class PeakMemory:
    """The peak memory since its creation, without what earlier cases left behind."""

    def __init__(self) -> None:
        self._gpu_start = 0
        if cuda := torch_cuda():
            cuda.empty_cache()
            self._gpu_start = sum(cuda.memory_allocated(card) for card in torch_cards())
        self._host_start = reset_peaks()
        self._host_restart: int | None = None

    def restart(self) -> None:
        """Resets the peaks after the first call, so that copying its value does not count."""
        self._host_restart = reset_peaks()

    def peak(self) -> float:
        """The peak in bytes. On a GPU, the host counts from the restart: CUDA's start is large."""
        on_host, on_gpu = peaks()
        if on_gpu <= self._gpu_start:
            return max(on_host - self._host_start, 0)
        if self._host_restart is None:
            return on_gpu - self._gpu_start
        return on_gpu - self._gpu_start + max(on_host - self._host_restart, 0)


class ChildMemory:
    """Follows this process's descendants, since the kernel keeps a peak only of all pages."""

    def __init__(self) -> None:
        self._most_allocated = self._most_mapped = 0
        self._is_over = threading.Event()
        self._thread = threading.Thread(target=self._poll)
        self._thread.start()

    def peak(self, resident_peak: int) -> int:
        """The peak of the largest process, once they have all ended."""
        self._is_over.set()
        self._thread.join()
        return max(self._most_allocated, resident_peak - self._most_mapped)

    def _poll(self) -> None:
        descendants = Descendants(os.getpid())
        while not self._is_over.wait(_POLL_SECONDS):
            for pid in descendants.find():
                sizes = _sizes(pid)
                self._most_allocated = max(self._most_allocated, _allocated(sizes))
                self._most_mapped = max(self._most_mapped, sizes.get(b"RssFile", 0))


def peaks() -> tuple[int, int]:
    """The peaks so far: on the host, and in torch's part of the GPUs, which are added up."""
    cuda = torch_cuda()
    return allocated_peak(), sum(cuda.max_memory_allocated(card) for card in torch_cards())


def allocated_peak() -> int:
    sizes = _sizes(os.getpid())
    return max(sizes.get(b"VmHWM", 0) - sizes.get(b"RssFile", 0), _allocated(sizes))


def private_bytes() -> int:
    return _sizes(os.getpid()).get(b"RssAnon") or allocated_peak()


def resident_bytes() -> int:
    """The resident memory, read quickly enough for every turn."""
    return int(Path("/proc/self/statm").read_bytes().split()[1]) * resource.getpagesize()


def footprint() -> int:
    """The most that this process has had resident."""
    return max(_sizes(os.getpid()).get(b"VmHWM", 0), *_earlier_peaks)


def reset_peaks() -> int:
    """Resets the peaks, and returns what is allocated on the host now."""
    for card in torch_cards():
        torch_cuda().reset_peak_memory_stats(card)
    _earlier_peaks.append(footprint())
    with suppress(OSError):  # sandboxes may not let the high-water mark be reset
        Path("/proc/self/clear_refs").write_text("5")
    return allocated_peak()


def _allocated(sizes: dict[bytes, int]) -> int:
    return sizes.get(b"RssAnon", 0) + sizes.get(b"RssShmem", 0)


def _sizes(pid: int) -> dict[bytes, int]:
    found = re.findall(rb"(VmHWM|Rss\w+):\s*(\d+) kB", read_proc(pid, "status"))
    return {name: int(kilobytes) * 1024 for name, kilobytes in found}
