"""Notices through NVML what would spoil a timing: another process, throttling, or a lost GPU."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import pynvml

from wheelbisect.errors import CannotRunError
from wheelbisect.model import Disturbance
from wheelbisect.progress import Progress
from wheelbisect.system.gpu import Gpu, nvml

PATIENCE_SECONDS = 120.0
_POLL_SECONDS = 0.25
_LAG_SECONDS = 1.3  # our own work lingers in the utilisation for up to a second
_BUSY_PERCENT = 10
_MEMORY_SHARE = 0.8
_CONTEXT_BYTES = 256 * 2**20
# Heat and the power brake. The ordinary power cap is how any large GEMM runs.
# The general hardware slowdown, 0x08, is also set while the clocks merely change.
_THROTTLED = 0x20 | 0x40 | 0x80
_LOST = (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED)
_WAITING = {
    "process": "Another process is using the GPU",
    "throttling": "The GPU is throttled",
    "lost": "The GPU does not answer",
}

_PERIOD_SECONDS = 0.05


class GpuLostError(CannotRunError):
    def __init__(self) -> None:
        super().__init__(
            "the GPU was lost, so the last round is not counted",
            "See nvidia-smi and dmesg. Once it is back, add --resume to the command.",
        )


@dataclass(frozen=True)
class _Reading:
    """The GPU's state at one moment.

    MIG slices and WSL2 leave some of it unanswered, and a container may see no process.
    """

    processes: int
    used_bytes: int
    busy_percent: int
    throttled: bool
    lost: bool
    free_bytes: int = 0


@dataclass
class Seen:
    """What the GPU showed during one round."""

    troubles: set[Disturbance] = field(default_factory=set)
    room: float = math.inf  # how many of the round's processes its memory would hold
    look: Callable[[], None] = lambda: None  # takes a reading now


class GpuMonitor:
    """Watches one GPU for disturbances, before and during each round."""

    def __init__(self, gpu: Gpu, progress: Progress) -> None:
        pynvml.nvmlInit()
        self._uuid = gpu.visible[0]
        self._progress = progress
        self._least_used = self._read().used_bytes
        self._endured: Disturbance | None = None

    def close(self) -> None:
        pynvml.nvmlShutdown()

    def trouble(self) -> Disturbance | None:
        """What disturbs the GPU now, to be asked while none of our processes is on it.

        A process that only holds memory is no disturbance.
        """
        reading = self._read()
        if reading.lost:
            return "lost"
        if reading.throttled:
            return "throttling"
        self._least_used = min(self._least_used, reading.used_bytes)
        deadline = time.monotonic() + _LAG_SECONDS
        while reading.busy_percent >= _BUSY_PERCENT and (
            reading.processes or reading.used_bytes > self._least_used + _CONTEXT_BYTES
        ):
            if time.monotonic() > deadline or self._endured == "process":
                return "process"
            time.sleep(0.05)
            reading = self._read()
        return None

    def wait_for_quiet(self, check: Callable[[], None]) -> tuple[Disturbance | None, bool]:
        """Waits for a disturbance to end, and returns it and whether it is still there.

        `check` may end the wait.
        """
        deadline = time.monotonic() + PATIENCE_SECONDS
        first = self.trouble()
        found = first
        if found and found != self._endured:
            self._progress.say(f"{_WAITING[found]}. Waiting for up to {PATIENCE_SECONDS:g} s.")
        while found and found != self._endured and time.monotonic() < deadline:
            check()
            time.sleep(_POLL_SECONDS)
            found = self.trouble()
        if found == "lost":
            raise GpuLostError
        self._endured = found
        return first, bool(found)

    @contextmanager
    def during(self, concurrency: int, own_processes: Callable[[], int]) -> Iterator[Seen]:
        """Watches the GPU while our processes run on it, `concurrency` at a time.

        In a container NVML's process ids are not ours, so processes are counted.
        """
        before = self._read()
        most_own = concurrency
        seen = Seen()

        def look() -> None:
            nonlocal most_own
            reading = self._read()
            if reading.processes > before.processes + most_own:
                most_own = max(most_own, own_processes())
            if reading.processes > before.processes + most_own:
                seen.troubles.add("process")
            if reading.throttled:
                seen.troubles.add("throttling")
            taken = reading.used_bytes - before.used_bytes
            if taken > 0:
                seen.room = min(seen.room, _MEMORY_SHARE * before.free_bytes * concurrency / taken)

        seen.look = look
        with polling(look, _POLL_SECONDS):
            yield seen
        if trouble := self.trouble():
            seen.troubles.add(trouble)

    def _read(self) -> _Reading:
        errors: list[int] = []

        def ask(question: Callable[[Any], Any]) -> int:
            try:
                return int(question(pynvml.nvmlDeviceGetHandleByUUID(self._uuid)))
            except pynvml.NVMLError as error:
                errors.append(error.value)
                return 0

        return _Reading(
            processes=ask(lambda card: len(pynvml.nvmlDeviceGetComputeRunningProcesses(card))),
            used_bytes=ask(lambda card: pynvml.nvmlDeviceGetMemoryInfo(card).used),
            busy_percent=ask(lambda card: pynvml.nvmlDeviceGetUtilizationRates(card).gpu),
            throttled=bool(ask(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons) & _THROTTLED),
            lost=any(error in _LOST for error in errors),
            free_bytes=ask(lambda card: pynvml.nvmlDeviceGetMemoryInfo(card).free),
        )


class Activity:
    """Readings of the GPU's utilisation, each with its time."""

    def __init__(self) -> None:
        self.readings: list[tuple[float, float]] = []

    def busy_share(self, start: float, end: float) -> float | None:
        """The mean utilisation between two times of the monotonic clock, which processes share."""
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


@contextmanager
def polling(read: Callable[[], None], seconds: float) -> Iterator[None]:
    """Calls `read` at this interval on another thread, while the block runs."""
    over = threading.Event()

    def repeat() -> None:
        while not over.wait(seconds):
            read()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
