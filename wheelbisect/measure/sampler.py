"""The real `Sampler`: builds environments as they are needed, and takes shuffled blocks."""

import random
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence

from wheelbisect.envs.cache import EnvironmentCache
from wheelbisect.errors import CannotRunError, UninstallableError
from wheelbisect.measure import tracing
from wheelbisect.measure.activity import watch_activity
from wheelbisect.measure.bench import Bench, Mode
from wheelbisect.measure.recordings import Part, Recording
from wheelbisect.measure.tolerance import Tolerance
from wheelbisect.measure.values import ValueStore
from wheelbisect.plan.cases import Case
from wheelbisect.plan.plan import Plan
from wheelbisect.progress import Progress
from wheelbisect.runs.journal import Run, Slot
from wheelbisect.search.model import CaseResult, Cell, OutOfTimeError, Sample, label

_SEARCH_SHARE = 0.9  # of a budget; the rest is kept for explaining the result


class ProcessSampler:
    def __init__(
        self, plan: Plan, cache: EnvironmentCache, run: Run, progress: Progress, started: float
    ) -> None:
        self._plan, self._cache, self._run, self._progress = plan, cache, run, progress
        self._started, self._budget = started, plan.settings.budget or float("inf")
        self._cases = {case.name: case for case in plan.settings.cases}
        self._benches: dict[Cell, Bench | Sample] = {}  # a sample where the cell cannot be built
        self._keys: dict[Cell, str] = {}
        self._primed: dict[Cell, set[str]] = defaultdict(set)
        self._blocks = 0
        tolerance = Tolerance(bool(plan.gpu), plan.settings.tolerance)
        self.values = ValueStore(run.values_folder, tolerance)

    def block(self, requests: Mapping[Cell, Sequence[str]], cold: bool) -> list[Sample]:
        self._blocks += 1
        slots = {
            cell: Slot(self._blocks, cell, self._key(cell), tuple(cases), cold)
            for cell, cases in requests.items()
        }
        samples = {cell: found for cell in slots if (found := self._run.recall(slots[cell]))}
        missing = [cell for cell in slots if cell not in samples]
        self._build(missing)  # all of them first: nothing else may run while timing
        if missing:
            count = len({case for cases in requests.values() for case in cases})
            kind = "cold " if cold else ""
            self._progress.say(
                f"  {kind}round {self._blocks} (cells: {len(missing)}, cases: {count})"
            )
        for done, cell in enumerate(random.sample(missing, len(missing))):
            self._check_budget(_SEARCH_SHARE)
            self._progress.status(f"sample {done + 1} of {len(missing)}: {label(cell)}")
            samples[cell] = self._sample(slots[cell])
            self._run.record(slots[cell], samples[cell])
        for cell, sample in samples.items():
            self._primed[cell].update(sample.cases)
        return [samples[cell] for cell in slots]

    def swaps(self, before: Cell, after: Cell) -> Mapping[str, Sequence[str]]:
        return self._plan.swaps(before, after)

    def mismatch(self, reference: Sequence[str], value: str) -> str:
        return self.values.mismatch(reference, value)

    def on_cpu(self, cell: Cell, case: Case, number: int, limit: float) -> CaseResult:
        """One case alone, in a cell that has run, with the GPU hidden."""
        slot = Slot(number, cell, self._key(cell), (case.name,), cold=False, cpu_reference=True)
        if not (sample := self._run.recall(slot)):
            mode = Mode(self._run.jit_folder("cpu"), "first", cpu_reference=True, limit=limit)
            sample = self._ready(cell).sample([case], mode)
            self._run.record(slot, sample)
        return sample.cases.get(case.name) or CaseResult("unsupported", detail=sample.detail)

    def gpu_busy(self, cell: Cell, cases: Sequence[Case]) -> dict[str, float]:
        """The share of each case's time in which a kernel runs, unless it is plainly high."""
        assert self._plan.gpu
        bench = self._ready(cell)
        with watch_activity(self._plan.gpu) as activity:
            periods = bench.hold(cases, self._run.jit_folder(self._key(cell)))
        shares = {case: activity.busy_share(*period) for case, period in periods.items()}
        return {case: round(share, 3) for case, share in shares.items() if share is not None}

    def is_whole(self, case: str) -> bool:
        return bool(self._cases[case].command)

    def profile(self, cell: Cell, case: str, cold: bool) -> dict[Part, Recording] | str:
        jit_folder = self._run.jit_folder(self._key(cell))
        return self._ready(cell).profile(self._cases[case], jit_folder, cold)

    def _ready(self, cell: Cell) -> Bench:
        self._check_budget()
        self._build([cell])
        if isinstance(bench := self._benches[cell], Sample):
            raise CannotRunError(f"{label(cell)} can no longer be built: {bench.detail}")
        return bench

    def _key(self, cell: Cell) -> str:
        if cell not in self._keys:
            self._progress.status(f"resolving {label(cell)}")
            self._keys[cell] = self._cache.key(self._plan.recipe(cell).wheels.values())
        return self._keys[cell]

    def _build(self, cells: Sequence[Cell]) -> None:
        new = [cell for cell in cells if cell not in self._benches]
        for number, cell in enumerate(new, 1):
            self._check_budget()
            recipe = self._plan.recipe(cell)
            if recipe.status != "ok":
                self._benches[cell] = Sample(cell, recipe.status, detail=recipe.detail)
                continue
            verb = "Checking" if self._cache.is_built(recipe.wheels.values()) else "Building"
            self._progress.say(f"{verb} environment {number} of {len(new)}: {label(cell)}")
            self._progress.status(f"{verb.lower()} {label(cell)}")
            try:
                environment = self._cache.get(recipe.wheels.values())
                folder = self._run.folder
                self._benches[cell] = Bench(self._plan, cell, environment, folder, self.values)
            except UninstallableError as error:
                self._benches[cell] = Sample(cell, "uninstallable", detail=str(error))

    def _sample(self, slot: Slot) -> Sample:
        bench = self._benches[slot.cell]
        if isinstance(bench, Sample):
            return bench
        jit_folder = self._run.jit_folder(slot.environment)
        if not self._primed[slot.cell].issuperset(slot.cases) or not jit_folder.exists():
            # This process fills the JIT caches, the page cache and the bytecode, so its first
            # calls are neither warm nor cleanly cold.
            mode = Mode(jit_folder, None, "trace" if tracing.traceable(dict(slot.cell)) else "time")
        else:
            mode = Mode(jit_folder, "cold" if slot.cold else "first")
        return bench.sample([self._cases[name] for name in slot.cases], mode)

    def _check_budget(self, share: float = 1) -> None:
        if time.monotonic() > self._started + share * self._budget:
            raise OutOfTimeError
