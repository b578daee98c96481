"""One device, on which blocks are taken with nothing else running."""

import hashlib
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

from wheelbisect.measure.activity import watch_activity
from wheelbisect.measure.bench import Bench
from wheelbisect.measure.gpu import Gpu
from wheelbisect.measure.lease import lease
from wheelbisect.measure.nursery import Nursery
from wheelbisect.measure.orders import Block, Order
from wheelbisect.measure.recordings import Part, Recording
from wheelbisect.measure.watch import GpuLostError, Watch
from wheelbisect.progress import Progress
from wheelbisect.search.model import Disturbance, Sample, label
from wheelbisect.worker.orphans import descendants

_MOST_TRIES = 4


class Rig:
    def __init__(
        self,
        gpu: Gpu | None,
        progress: Progress,
        check_budget: Callable[[], None] = lambda: None,
        devices: int = 1,
    ) -> None:
        self._gpu, self._progress, self._check_budget = gpu, progress, check_budget
        self._nursery = Nursery(gpu, progress, devices)
        self._watch = Watch(gpu, progress) if gpu else None
        self._stopped = False
        identity = f"{socket.gethostname()} {gpu and gpu.visible[0]}"
        self.device = hashlib.sha256(identity.encode()).hexdigest()[:12]

    def take(self, block: Block) -> Iterator[Sample]:
        """Leaves out the orders that only prime."""
        with self._lease(block.orders[0]):
            self._nursery.prepare(block.orders, block.independent)
            for number, order in enumerate(block.orders, 1):
                where = label(order.fixture.cell)
                self._progress.status(f"sample {number} of {len(block.orders)}: {where}")
                sample = self._undisturbed(order)
                if order.task != "prime":
                    yield sample

    def profile(self, orders: Sequence[Order]) -> list[dict[Part, Recording] | str]:
        """Ends at the first that cannot be profiled."""
        found: list[dict[Part, Recording] | str] = []
        with self._lease(orders[0]):
            self._nursery.prepare(orders, independent=False)
            for order in orders:
                self._check()
                if self._watch:
                    self._watch.wait_for_quiet(self._check)
                found.append(self._bench(order).profile())
                if isinstance(found[-1], str):
                    break
        return found

    def busy_shares(self, order: Order) -> dict[str, float]:
        """The share of each case's time in which a kernel runs, unless it is plainly high."""
        assert self._gpu
        self._check()
        with self._lease(order), watch_activity(self._gpu) as activity:
            periods = self._bench(order).hold()
        shares = {case: activity.busy_share(*period) for case, period in periods.items()}
        return {case: round(share, 3) for case, share in shares.items() if share is not None}

    def stop(self) -> None:
        """From any thread."""
        self._stopped = True
        self._nursery.stop()

    def close(self) -> None:
        self._nursery.close()
        if self._watch:
            self._watch.close()

    def _undisturbed(self, order: Order) -> Sample:
        """A spoilt sample is taken again once the GPU is quiet, and says so."""
        self._check()
        if not self._watch:
            return self._sample(order)
        avoided: set[Disturbance] = set()
        for tries in range(1, _MOST_TRIES + 1):
            trouble, remains = self._watch.wait_for_quiet(self._check)
            if trouble and not remains:
                avoided.add(trouble)
            with self._watch.during(self._own_processes) as seen:
                sample = self._sample(order)
            if not seen or ("lost" not in seen and (remains or tries == _MOST_TRIES)):
                sample.avoided = sorted(avoided)
                sample.endured = sorted(seen | ({trouble} if trouble and remains else set()))
                return sample
            avoided |= seen
            if order.fills_while_cold:  # that filled the caches
                order = replace(order, startup=None)
        raise GpuLostError

    def _sample(self, order: Order) -> Sample:
        sample = self._bench(order).sample()
        if self._stopped:
            raise KeyboardInterrupt  # it was ended from outside, and did not crash
        return sample

    def _bench(self, order: Order) -> Bench:
        return Bench(order, self._nursery, bool(self._gpu))

    def _own_processes(self) -> int:
        busy = self._nursery.busy
        return len(descendants(busy[0].pid)) - busy[1] if busy else 0

    def _lease(self, order: Order) -> AbstractContextManager[None]:
        visible = self._gpu.visible if self._gpu else ()
        used = visible if order.fixture.rules.spans_gpus else visible[:1]
        return lease(used, self._progress, self._check)

    def _check(self) -> None:
        if self._stopped:
            raise KeyboardInterrupt
        self._check_budget()
