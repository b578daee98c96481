"""The parents that wait on one device, so that a sample need not import torch again."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from wheelbisect.machine import available_memory, parallel_width
from wheelbisect.measure.gpu import Gpu
from wheelbisect.measure.orders import Fixture, Order
from wheelbisect.measure.parents import Parent
from wheelbisect.measure.variables import worker_variables
from wheelbisect.progress import Progress
from wheelbisect.search.model import Cell

# Forks share their parent's memory layout, so no one layout may stand for a release for long.
MOST_FORKS = 8
_MOST_PARENTS = 64
_MEMORY_SHARE = 0.25


class Nursery:
    def __init__(self, gpu: Gpu | None, progress: Progress, devices: int = 1) -> None:
        """`devices` share this machine's memory and cores."""
        self._gpu, self._progress = gpu, progress
        self._memory = available_memory() * _MEMORY_SHARE / devices
        self._width = max(parallel_width() // devices, 1)
        self._waiting: list[tuple[Cell, Parent]] = []
        self._all: set[Parent] = set()
        self._largest = 0.0
        self._hazard = ""
        self._stopped = False
        self.busy: tuple[Parent, bool] | None = None  # the one that runs a sample, and if it forked

    def prepare(self, orders: Sequence[Order], independent: bool) -> None:
        """Starts a block's parents side by side, which is allowed since nothing is being timed."""
        wanted = {
            o.fixture.cell: o.fixture for o in orders if self._forks(o) and not o.times_import
        }
        for cell, parent in [each for each in self._waiting if not _fit(each[1], independent)]:
            if cell in wanted or not _fit(parent, independent=False):
                self._discard(parent)
        lacking = [fixture for cell, fixture in wanted.items() if not self._find(cell)]
        if lacking and not self._largest:
            # One alone shows their size, and whether imports take the GPU's memory.
            self._keep(lacking[0], self._start(lacking.pop(0)))
        if independent and lacking:
            lacking += [*wanted.values()] * (self._width // len(wanted) - 1)  # for later rounds
        if lacking and self._largest and not self._hazard:
            others = [parent for cell, parent in self._waiting if cell not in wanted]
            for parent in others[: max(len(lacking) - self._room(), 0)]:
                self._discard(parent)
            self._start_together(lacking[: self._room()])

    @contextmanager
    def lend(
        self, order: Order, jit_folder: Path, variables: Mapping[str, str], preloads: bool
    ) -> Iterator[tuple[Parent, bool]]:
        """A parent for one process, and whether to fork it."""
        fixture = order.fixture
        parent = self._find(fixture.cell) if preloads and not order.times_import else None
        if parent:
            self._waiting.remove((fixture.cell, parent))
        elif preloads:
            parent = self._start(fixture, jit_folder)
        parent = parent or self._spawn(fixture, variables)
        self.busy = parent, bool(parent.imported) and self._forks(order)
        try:
            parent.use_jit_folder(jit_folder)
            yield self.busy
            # An unprimed parent goes, so that the next one shows the import's true time.
            if self.busy[1] and order.is_primed and _fit(parent, False) and self._room():
                self._waiting.append((fixture.cell, parent))
        finally:
            self.busy = None
            if (fixture.cell, parent) not in self._waiting:
                self._discard(parent)

    def stop(self) -> None:
        """From any thread."""
        self._stopped = True
        for parent in list(self._all):
            parent.stop()

    def close(self) -> None:
        self.stop()
        for parent in list(self._all):
            self._discard(parent)

    def _forks(self, order: Order) -> bool:
        return order.may_fork and order.fixture.rules.forks and not self._hazard

    def _room(self) -> int:
        most = min(int(self._memory // max(self._largest, 1)), _MOST_PARENTS)
        return max(most - len(self._waiting), 0)

    def _find(self, cell: Cell) -> Parent | None:
        """The least used."""
        own = (parent for each, parent in self._waiting if each == cell and parent.is_alive)
        return min(own, key=lambda parent: parent.samples, default=None)

    def _start_together(self, fixtures: Sequence[Fixture]) -> None:
        self._progress.status("importing")
        with ThreadPoolExecutor(self._width) as pool:
            try:
                parents = list(pool.map(self._start, fixtures))
            except BaseException:
                self.stop()
                raise
        for fixture, parent in zip(fixtures, parents, strict=True):
            self._keep(fixture, parent)

    def _start(self, fixture: Fixture, jit_folder: Path | None = None) -> Parent | None:
        """None if the imports fail: the sample then meets that failure by itself."""
        parent, rules = self._spawn(fixture, {}), fixture.rules
        if jit_folder:
            parent.use_jit_folder(jit_folder)
        parent.import_ahead(rules.workloads, rules.timeout)
        if parent.imported:
            self._largest = max(self._largest, parent.imported.values["memory"], 1)
            self._give_up_forking(rules.forks and parent.imported.detail)
            return parent
        self._discard(parent)
        # Its other workloads will run in fresh processes, so those of every cell must.
        self._give_up_forking(rules.forks and len(rules.workloads) > 1 and "fail in one cell")
        return None

    def _give_up_forking(self, hazard: str | bool) -> None:
        if hazard and not self._hazard:
            self._hazard = str(hazard)
            self._progress.say(f"Each sample is a fresh process, since the imports {hazard}.")

    def _keep(self, fixture: Fixture, parent: Parent | None) -> None:
        self._waiting += [(fixture.cell, parent)] if parent else []
        for _, each in list(self._waiting) if self._hazard else ():
            self._discard(each)

    def _spawn(self, fixture: Fixture, variables: Mapping[str, str]) -> Parent:
        if self._stopped:
            raise KeyboardInterrupt
        environment, folders = fixture.environment, fixture.library_folders
        common = worker_variables(environment, folders, self._gpu, bool(fixture.caveat))
        parent = Parent(environment.python, {**common, **variables}, fixture.rules.folder)
        self._all.add(parent)
        return parent

    def _discard(self, parent: Parent) -> None:
        self._waiting = [each for each in self._waiting if each[1] is not parent]
        self._all.discard(parent)
        parent.close()


def _fit(parent: Parent, independent: bool) -> bool:
    return parent.is_alive and parent.samples < (1 if independent else MOST_FORKS)
