"""The real `Sampler`: takes shuffled blocks, or recalls them from the journal."""

import math
import random
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from wheelbisect import nvidia
from wheelbisect.errors import CannotRunError
from wheelbisect.measure.builder import CellBuilder
from wheelbisect.measure.device import Device
from wheelbisect.measure.executors import Executor
from wheelbisect.measure.journal import RecordedBlock, Run, Slot
from wheelbisect.measure.returned_values import Tolerance, ValueStore
from wheelbisect.measure.specs import Block, BuiltCell, SampleSpec
from wheelbisect.measure.workers.proof import traceable
from wheelbisect.measure.workers.recordings import Part, Recording
from wheelbisect.model import (
    IMPORT,
    Case,
    CaseResult,
    Cell,
    OutOfTimeError,
    Requests,
    Sample,
    label,
)
from wheelbisect.packages.plan import Plan
from wheelbisect.progress import Progress

_SEARCH_SHARE = 0.9  # the rest is kept for explaining the result


class Budget:
    def __init__(self, started: float, seconds: float | None) -> None:
        self._started, self._seconds = started, seconds or math.inf
        self._share = _SEARCH_SHARE

    def check(self) -> None:
        if time.monotonic() > self._started + self._share * self._seconds:
            raise OutOfTimeError

    def release_reserve(self) -> None:
        self._share = 1


class ProcessSampler:
    def __init__(
        self, plan: Plan, builder: CellBuilder, run: Run, executor: Executor, progress: Progress
    ) -> None:
        self._builder, self._run, self._executor = builder, run, executor
        self._plan, self._progress = plan, progress
        self._cases = {case.name: case for case in plan.config.cases}
        self._primed: dict[Cell, set[str]] = defaultdict(set)
        self._rounds = 0
        self._random = random.Random()  # a caller may have seeded the global one
        self._is_warm = False
        self.width = executor.width
        tolerance = Tolerance(bool(plan.gpu), plan.config.tolerance)
        self.values = ValueStore(run.values_folder, tolerance)

    def blocks(
        self, requests: Sequence[Requests], cold: bool, independent: bool = False
    ) -> list[list[Sample]]:
        claimed = [self._claim(each, cold, independent) for each in requests]
        missing = [slot for block in claimed for slot in block.missing]
        self._rounds += 1
        if missing:
            self._builder.build([slot.cell for slot in missing])
            cases = len({case for slot in missing for case in slot.cases})
            about = f"cells: {len(missing)}, cases: {cases}"
            self._progress.say(f"  {'cold ' * cold}round {self._rounds} ({about})")
            self._take(claimed, independent)
            self._builder.share_bytecode()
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
        slot = Slot(0, cell, self._builder.key(cell), (case.name,), False, cpu_reference=True)
        block = self._run.claim([slot], ())
        if block.missing:
            spec = SampleSpec(self._ready(cell), (case,), self._run.jit_folder("cpu"), "first")
            spec = replace(spec, cpu_reference=True, limit=limit)
            self._execute([block], [Block(block.number, block.slots, (spec,), independent=True)])
        sample = block.samples[cell]
        return sample.cases.get(case.name) or CaseResult("unsupported", detail=sample.detail)

    def gpu_busy(self, cell: Cell, cases: Sequence[Case]) -> dict[str, float]:
        built = self._ready(cell)
        spec = SampleSpec(built, tuple(cases), built.warm_jit_folder, None, "hold")
        return self._executor.call(partial(Device.busy_shares, spec=spec))

    def profile(
        self, cells: Sequence[Cell], case: str, cold: bool
    ) -> list[dict[Part, Recording] | str]:
        specs = [
            SampleSpec(
                each, (self._cases[case],), None if cold else each.warm_jit_folder, None, "profile"
            )
            for each in map(self._ready, cells)
        ]
        return self._executor.call(partial(Device.profile, specs=specs))

    def _ready(self, cell: Cell) -> BuiltCell:
        if isinstance(built := self._builder[cell], Sample):
            raise CannotRunError(f"{label(cell)} can no longer be built: {built.detail}")
        return built

    def _claim(self, requests: Requests, cold: bool, independent: bool) -> RecordedBlock:
        slots = [
            Slot(0, cell, self._builder.key(cell), tuple(cases), cold, independent=independent)
            for cell, cases in requests.items()
        ]
        return self._run.claim(slots, self._executor.devices)

    def _take(self, claimed: Sequence[RecordedBlock], independent: bool) -> None:
        blocks = []
        for block in claimed:
            for slot in block.missing:
                if isinstance(void := self._builder[slot.cell], Sample):
                    self._run.record(block, "", void)
            all_new = len(block.slots) > 1 and not any(self._primed[cell] for cell in block.slots)
            slots = self._random.sample(block.missing, len(block.missing))
            # With several blocks at once, another may be filling the same caches.
            specs = [self._spec(slot, all_new, len(claimed) == 1) for slot in slots]
            if specs and not self._is_warm and any(spec.fills_while_cold for spec in specs):
                self._execute([block], [Block(block.number, {}, (specs[0].primer(),), False)])
                self._builder.spread_bytecode(specs[0].built)
            self._is_warm |= bool(specs)
            if specs:
                blocks.append(
                    Block(block.number, block.slots, (*specs,), independent, block.device)
                )
        self._execute(claimed, blocks)

    def _execute(self, claimed: Sequence[RecordedBlock], blocks: Sequence[Block]) -> None:
        by_number = {block.number: block for block in claimed}
        self._executor.take(
            blocks, lambda block, device, s: self._run.record(by_number[block.number], device, s)
        )

    def _spec(self, slot: Slot, all_new: bool, alone: bool) -> SampleSpec:
        built = self._ready(slot.cell)
        cases = tuple(self._cases[name] for name in slot.cases if name != IMPORT)
        own, primed = built.warm_jit_folder, self._primed[slot.cell]
        spec = SampleSpec(built, cases, own, None, times_import=IMPORT in slot.cases)
        if primed and primed.issuperset(case.name for case in cases) and own.exists():
            return (
                replace(spec, jit_folder=None, startup="cold")
                if slot.cold
                else replace(spec, startup="first")
            )
        # This process fills the JIT caches, the page cache and the bytecode. Its first calls are
        # cleanly cold only if the cell's own wheels hold no Python and need no tracing.
        packages = [package for package, _ in slot.cell]
        is_clean = all(nvidia.library_of(package) == "cudnn" for package in packages)
        is_clean &= self._plan.config.options.installer == "uv"  # the other shares no bytecode
        is_clean &= alone and not own.exists() and not any(case.command for case in cases)
        return replace(
            spec,
            startup="cold" if is_clean and (all_new or slot.cold) else None,
            task="trace" if traceable(packages) else "time",
            is_primed=bool(primed) or is_clean,
        )
