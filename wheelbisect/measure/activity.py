"""How much of the time the GPU is running a kernel, as NVML sees it."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from statistics import fmean

import pynvml

from wheelbisect.measure.gpu import Gpu, nvml

_PERIOD_SECONDS = 0.05


class Activity:
    def __init__(self) -> None:
        self.readings: list[tuple[float, float]] = []

    def busy_share(self, start: float, end: float) -> float | None:
        """Between two times of the monotonic clock, which all processes share."""
        shares = [share for when, share in self.readings if start <= when <= end]
        return fmean(shares) if shares else None


@contextmanager
def watch_activity(gpu: Gpu) -> Iterator[Activity]:
    activity, over = Activity(), threading.Event()

    def poll() -> None:
        with suppress(pynvml.NVMLError), nvml():  # a MIG slice has no such figure
            card = pynvml.nvmlDeviceGetHandleByUUID(gpu.visible[0])
            while not over.wait(_PERIOD_SECONDS):
                percent = pynvml.nvmlDeviceGetUtilizationRates(card).gpu
                activity.readings.append((time.monotonic(), percent / 100))

    thread = threading.Thread(target=poll)
    thread.start()
    try:
        yield activity
    finally:
        over.set()
        thread.join()
