"""The real `Sampler`: takes shuffled blocks, or recalls them from the journal."""

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from wheelbisect import nvidia
from wheelbisect.errors import CannotRunError
from wheelbisect.measure import tracing
from wheelbisect.measure.executors import Executor
from wheelbisect.measure.fixtures import Fixtures
from wheelbisect.measure.orders import Block, Fixture, Order
from wheelbisect.measure.recordings import Part, Recording
from wheelbisect.measure.rig import Rig
from wheelbisect.measure.tolerance import Tolerance
from wheelbisect.measure.values import ValueStore
from wheelbisect.plan.cases import Case
from wheelbisect.plan.plan import Plan
from wheelbisect.progress import Progress
from wheelbisect.runs.blocks import RecordedBlock, Slot
from wheelbisect.runs.journal import Run
from wheelbisect.search.model import IMPORT, CaseResult, Cell, Requests, Sample, label


class ProcessSampler:
    def __init__(
        self, plan: Plan, fixtures: Fixtures, run: Run, executor: Executor, progress: Progress
    ) -> None:
        self._fixtures, self._run, self._executor = fixtures, run, executor
        self._plan, self._progress = plan, progress
        self._cases = {case.name: case for case in plan.settings.cases}
        self._primed: dict[Cell, set[str]] = defaultdict(set)
        self._rounds = 0
        self._is_warm = False
        self.width = executor.width
        tolerance = Tolerance(bool(plan.gpu), plan.settings.tolerance)
        self.values = ValueStore(run.values_folder, tolerance)

    def blocks(
        self, requests: Sequence[Requests], cold: bool, independent: bool = False
    ) -> list[list[Sample]]:
        claimed = [self._claim(each, cold, independent) for each in requests]
        missing = [slot for block in claimed for slot in block.missing]
        self._rounds += 1
        if missing:
            self._fixtures.build([slot.cell for slot in missing])
            cases = len({case for slot in missing for case in slot.cases})
            about = f"cells: {len(missing)}, cases: {cases}"
            self._progress.say(f"  {'cold ' * cold}round {self._rounds} ({about})")
            self._take(claimed, independent)
            self._fixtures.share_bytecode()
        for block in claimed:
            for cell, sample in block.samples.items():
                self._primed[cell].update(sample.cases)
        return [[block.samples[cell] for cell in block.slots] for block in claimed]

    def swaps(self, before: Cell, after: Cell) -> Mapping[str, Sequence[str]]:
        return self._plan.swaps(before, after)

    def mismatch(self, reference: Sequence[str], value: str) -> str:
        return self.values.mismatch(reference, value)

    def is_whole(self, case: str) -> bool:
        return bool(self._cases[case].command)

    def on_cpu(self, cell: Cell, case: Case, limit: float) -> CaseResult:
        """One case alone, in a cell that has run, with the GPU hidden."""
        slot = Slot(0, cell, self._fixtures.key(cell), (case.name,), False, cpu_reference=True)
        block = self._run.claim([slot], ())
        if block.missing:
            order = Order(self._ready(cell), (case,), self._run.jit_folder("cpu"), "first")
            order = replace(order, cpu_reference=True, limit=limit)
            self._execute([block], [Block(block.number, block.slots, (order,), independent=True)])
        sample = block.samples[cell]
        return sample.cases.get(case.name) or CaseResult("unsupported", detail=sample.detail)

    def gpu_busy(self, cell: Cell, cases: Sequence[Case]) -> dict[str, float]:
        fixture = self._ready(cell)
        order = Order(fixture, tuple(cases), fixture.warm_jit_folder, None, "hold")
        return self._executor.call(partial(Rig.busy_shares, order=order))

    def profile(
        self, cells: Sequence[Cell], case: str, cold: bool
    ) -> list[dict[Part, Recording] | str]:
        orders = [
            Order(
                each, (self._cases[case],), None if cold else each.warm_jit_folder, None, "profile"
            )
            for each in map(self._ready, cells)
        ]
        return self._executor.call(partial(Rig.profile, orders=orders))

    def _ready(self, cell: Cell) -> Fixture:
        if isinstance(fixture := self._fixtures[cell], Sample):
            raise CannotRunError(f"{label(cell)} can no longer be built: {fixture.detail}")
        return fixture

    def _claim(self, requests: Requests, cold: bool, independent: bool) -> RecordedBlock:
        slots = [
            Slot(0, cell, self._fixtures.key(cell), tuple(cases), cold, independent=independent)
            for cell, cases in requests.items()
        ]
        return self._run.claim(slots, self._executor.devices)

    def _take(self, claimed: Sequence[RecordedBlock], independent: bool) -> None:
        blocks = []
        for block in claimed:
            for slot in block.missing:
                if isinstance(void := self._fixtures[slot.cell], Sample):
                    self._run.record(block, "", void)
            all_new = len(block.slots) > 1 and not any(self._primed[cell] for cell in block.slots)
            slots = random.sample(block.missing, len(block.missing))
            # With several blocks at once, another may be filling the same caches.
            orders = [self._order(slot, all_new, len(claimed) == 1) for slot in slots]
            if orders and not self._is_warm and any(order.fills_while_cold for order in orders):
                self._execute([block], [Block(block.number, {}, (orders[0].primer(),), False)])
                self._fixtures.spread_bytecode(orders[0].fixture)
            self._is_warm |= bool(orders)
            if orders:
                blocks.append(
                    Block(block.number, block.slots, (*orders,), independent, block.device)
                )
        self._execute(claimed, blocks)

    def _execute(self, claimed: Sequence[RecordedBlock], blocks: Sequence[Block]) -> None:
        by_number = {block.number: block for block in claimed}
        self._executor.take(
            blocks, lambda block, device, s: self._run.record(by_number[block.number], device, s)
        )

    def _order(self, slot: Slot, all_new: bool, alone: bool) -> Order:
        fixture = self._ready(slot.cell)
        cases = tuple(self._cases[name] for name in slot.cases if name != IMPORT)
        own, primed = fixture.warm_jit_folder, self._primed[slot.cell]
        order = Order(fixture, cases, own, None, times_import=IMPORT in slot.cases)
        if primed and primed.issuperset(case.name for case in cases) and own.exists():
            return (
                replace(order, jit_folder=None, startup="cold")
                if slot.cold
                else replace(order, startup="first")
            )
        # This process fills the JIT caches, the page cache and the bytecode. Its first calls are
        # cleanly cold only if the cell's own wheels hold no Python and need no tracing.
        packages = [package for package, _ in slot.cell]
        is_clean = all(nvidia.library_of(package) == "cudnn" for package in packages)
        is_clean &= self._plan.settings.installer == "uv"  # the other shares no bytecode
        is_clean &= alone and not own.exists() and not any(case.command for case in cases)
        return replace(
            order,
            startup="cold" if is_clean and (all_new or slot.cold) else None,
            task="trace" if tracing.traceable(packages) else "time",
            is_primed=bool(primed) or is_clean,
        )
