"""One device, on which blocks are taken with nothing else running."""

import fcntl
import hashlib
import os
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from wheelbisect.measure.gpu_monitor import GpuLostError, GpuMonitor, watch_activity
from wheelbisect.measure.specs import Block, SampleSpec
from wheelbisect.measure.workers.fork_server import ForkServerPool
from wheelbisect.measure.workers.recordings import Part, Recording
from wheelbisect.measure.workers.runner import SampleRunner
from wheelbisect.model import Disturbance, Sample, label
from wheelbisect.progress import Progress
from wheelbisect.system.gpu import Gpu
from wheelbisect.worker.orphans import descendants

_MOST_TRIES = 4

_FOLDER = Path("/tmp")  # TMPDIR differs between users and jobs
_POLL_SECONDS = 0.05


class Device:
    def __init__(
        self,
        gpu: Gpu | None,
        progress: Progress,
        check_budget: Callable[[], None] = lambda: None,
        devices: int = 1,
    ) -> None:
        self._gpu, self._progress, self._check_budget = gpu, progress, check_budget
        self._servers = ForkServerPool(gpu, progress, devices)
        self._monitor = GpuMonitor(gpu, progress) if gpu else None
        self._stopped = False
        identity = f"{socket.gethostname()} {gpu and gpu.visible[0]}"
        self.key = hashlib.sha256(identity.encode()).hexdigest()[:12]

    def take(self, block: Block) -> Iterator[Sample]:
        """Leaves out the specs that only prime."""
        with self._lease(block.specs[0]):
            self._servers.prepare(block.specs, block.independent)
            for number, spec in enumerate(block.specs, 1):
                where = label(spec.built.cell)
                self._progress.status(f"sample {number} of {len(block.specs)}: {where}")
                sample = self._undisturbed(spec)
                if spec.task != "prime":
                    yield sample

    def profile(self, specs: Sequence[SampleSpec]) -> list[dict[Part, Recording] | str]:
        """Ends at the first that cannot be profiled."""
        found: list[dict[Part, Recording] | str] = []
        with self._lease(specs[0]):
            self._servers.prepare(specs, independent=False)
            for spec in specs:
                self._check()
                if self._monitor:
                    self._monitor.wait_for_quiet(self._check)
                found.append(self._runner(spec).profile())
                if isinstance(found[-1], str):
                    break
        return found

    def busy_shares(self, spec: SampleSpec) -> dict[str, float]:
        """The share of each case's time in which a kernel runs, unless it is plainly high."""
        assert self._gpu
        self._check()
        with self._lease(spec), watch_activity(self._gpu) as activity:
            periods = self._runner(spec).hold()
        shares = {case: activity.busy_share(*period) for case, period in periods.items()}
        return {case: round(share, 3) for case, share in shares.items() if share is not None}

    def stop(self) -> None:
        """From any thread."""
        self._stopped = True
        self._servers.stop()

    def close(self) -> None:
        self._servers.close()
        if self._monitor:
            self._monitor.close()

    def _undisturbed(self, spec: SampleSpec) -> Sample:
        """A spoilt sample is taken again once the GPU is quiet, and says so."""
        self._check()
        if not self._monitor:
            return self._sample(spec)
        avoided: set[Disturbance] = set()
        for tries in range(1, _MOST_TRIES + 1):
            trouble, remains = self._monitor.wait_for_quiet(self._check)
            if trouble and not remains:
                avoided.add(trouble)
            with self._monitor.during(self._own_processes) as seen:
                sample = self._sample(spec)
            if not seen or ("lost" not in seen and (remains or tries == _MOST_TRIES)):
                sample.avoided = sorted(avoided)
                sample.endured = sorted(seen | ({trouble} if trouble and remains else set()))
                return sample
            avoided |= seen
            if spec.fills_while_cold:  # that filled the caches
                spec = replace(spec, startup=None)
        raise GpuLostError

    def _sample(self, spec: SampleSpec) -> Sample:
        sample = self._runner(spec).sample()
        if self._stopped:
            raise KeyboardInterrupt  # it was ended from outside, and did not crash
        return sample

    def _runner(self, spec: SampleSpec) -> SampleRunner:
        return SampleRunner(spec, self._servers, bool(self._gpu))

    def _own_processes(self) -> int:
        busy = self._servers.busy
        return len(descendants(busy[0].pid)) - busy[1] if busy else 0

    def _lease(self, spec: SampleSpec) -> AbstractContextManager[None]:
        visible = self._gpu.visible if self._gpu else ()
        used = visible if spec.built.settings.spans_gpus else visible[:1]
        return lease(used, self._progress, self._check)

    def _check(self) -> None:
        if self._stopped:
            raise KeyboardInterrupt
        self._check_budget()


@contextmanager
def lease(uuids: Sequence[str], progress: Progress, check: Callable[[], None]) -> Iterator[None]:
    """One run at a time has a GPU, whoever started it. `check` may end the wait."""
    with ExitStack() as held:
        for uuid in sorted(uuids):
            # Whoever holds the queue goes next, so that two runs take turns.
            with _locked(f"{uuid}.queue", progress, check):
                held.enter_context(_locked(f"{uuid}.lock", progress, check))
        yield


@contextmanager
def _locked(name: str, progress: Progress, check: Callable[[], None]) -> Iterator[None]:
    path = _FOLDER / f"wheelbisect-{name.replace('/', '-')}"
    with suppress(FileExistsError):  # /tmp refuses O_CREAT on another user's file
        path.touch(exist_ok=False)
        path.chmod(0o644)
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        while not _try_lock(descriptor):
            progress.status("waiting for another wheelbisect run on this GPU")
            check()
            time.sleep(_POLL_SECONDS)
        yield
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
