"""How much of the time the GPU is running a kernel, as NVML sees it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from statistics import fmean

import pynvml

from wheelbisect.measure.gpu import Gpu, nvml
from wheelbisect.measure.polling import polling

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
    activity = Activity()

    def read() -> None:
        with suppress(pynvml.NVMLError):  # a MIG slice has no such figure
            card = pynvml.nvmlDeviceGetHandleByUUID(gpu.visible[0])
            percent = pynvml.nvmlDeviceGetUtilizationRates(card).gpu
            activity.readings.append((time.monotonic(), percent / 100))

    with nvml(), polling(read, _PERIOD_SECONDS):
        yield activity
