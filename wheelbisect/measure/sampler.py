"""Takes rounds, or recalls them from the journal."""

import hashlib
import math
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from wheelbisect.config.figures import PRINTED
from wheelbisect.errors import CannotRunError
from wheelbisect.measure.builder import CellBuilder
from wheelbisect.measure.coverage import Coverage
from wheelbisect.measure.device import Device
from wheelbisect.measure.executors import Executor
from wheelbisect.measure.journal import Entry, Run, Slot
from wheelbisect.measure.reported import ReportedFigures
from wheelbisect.measure.returned_values import Tolerance
from wheelbisect.measure.specs import BuiltCell, Pace, RoundSpec, SampleSpec, Tracing
from wheelbisect.measure.value_store import ValueStore
from wheelbisect.measure.workers.proof import traceable
from wheelbisect.measure.workers.recordings import Trace
from wheelbisect.model import (
    IMPORT,
    Case,
    CaseResult,
    Cell,
    OutOfTimeError,
    Round,
    Sample,
    label,
)
from wheelbisect.packages.plan import Plan
from wheelbisect.progress import Progress

# A step is cut off at this many times the baseline's longest, and after no fewer seconds than this.
_CUT_OFF_FACTOR, _CUT_OFF_SECONDS = 20, 2.0
# The shares of the budget by which the search ends, and then explaining it. The rest is for
# ending processes and writing the report.
_SEARCH_SHARE, _EXPLAIN_SHARE = 0.9, 0.97
_FELL_BACK = "it fell back to the CPU: the baseline used the GPU, and this never did"


class Budget:
    def __init__(self, started: float, seconds: float | None) -> None:
        self._started, self._seconds = started, seconds or math.inf
        self._share = _SEARCH_SHARE

    def check(self) -> None:
        if time.monotonic() > self._started + self._share * self._seconds:
            raise OutOfTimeError

    def release_reserve(self) -> None:
        self._share = _EXPLAIN_SHARE


@dataclass
class _History:
    """What the rounds so far have shown of one case in one cell."""

    primed: bool = False
    observed: bool = False  # for many calls
    watched: bool = False
    writes: bool = False
    irregular: bool = False
    cut_off_alone: bool = False
    longest: float = 0
    loading: float = 0
    shortest: float = math.inf
    first_seconds: float = math.inf
    runs: int = 0
    cpu_bound_runs: int = 0
    has_own_clock: bool = False
    one_core: bool = False

    @property
    def sliceable(self) -> bool:
        """On a busy machine, any one run may seem to have waited."""
        return not self.has_own_clock and 2 * self.cpu_bound_runs >= max(self.runs, 1)

    def learn(self, result: CaseResult, primes: bool, alone: bool) -> None:
        self.cut_off_alone = result.cut_off and (alone or self.cut_off_alone)
        self.primed |= primes
        self.observed |= result.calls > 1 and "steady" in result.figures
        self.irregular |= result.irregular
        self.writes |= result.writes
        if result.status == "ok" and not result.cut_off:
            self.first_seconds = min(self.first_seconds, result.first_seconds)
            self.longest = max(self.longest, result.longest)
            self.loading = max(self.loading, result.loading)
            if not self.sliceable or self.runs < 2:
                self.shortest = min(self.shortest, result.longest)
            self.cpu_bound_runs += result.sliceable
            self.has_own_clock |= result.has_own_clock
            self.one_core = result.one_core
            self.runs += 1


class ProcessSampler:
    def __init__(
        self, plan: Plan, builder: CellBuilder, run: Run, executor: Executor, progress: Progress
    ) -> None:
        self._builder, self._run, self._executor = builder, run, executor
        self._plan, self._progress = plan, progress
        self._cases = {case.name: case for case in plan.config.cases}
        self._history: dict[Cell, dict[str, _History]] = defaultdict(lambda: defaultdict(_History))
        self._baselines: dict[str, _History] = {}  # of the first cell in which each case passed
        self.reported = ReportedFigures(plan.config.figures, plan.config.cases)
        self._on_gpu: dict[str, tuple[Cell, bool]] = {}  # in the first cell that ran each case
        self._swaps: dict[tuple[Cell, Cell], Mapping[str, Sequence[str]]] = {}
        self.width, self.on_gpu = executor.width, bool(plan.gpu)
        self._fits = 0
        tolerance = Tolerance(bool(plan.gpu), plan.config.tolerance)
        self.values = ValueStore(run.values_folder, tolerance)

    def take(self, rounds: Sequence[Round], watched: tuple[Path, ...] = ()) -> list[list[Sample]]:
        rounds = [self.reported.with_commands(round) for round in rounds]
        slots = [self._slots(round) for round in rounds]
        found = [self._run.recorded.claim(each) or {} for each in slots]
        new = [number for number, samples in enumerate(found) if not samples]
        if new:
            started, cells = time.monotonic(), {c: None for n in new for c in rounds[n].cases}
            unbuilt = [cell for cell in cells if cell not in self._history]
            self._builder.build(list(cells))
            building = dict.fromkeys(unbuilt, (time.monotonic() - started) / max(len(unbuilt), 1))
            filling: set[Cell] = set()
            specs = {n: self._round_spec(rounds[n], slots[n], found[n], filling) for n in new}
            specs = {n: replace(spec, watched=watched) for n, spec in specs.items()}
            self._execute({spec.number: (spec, found[n]) for n, spec in specs.items()}, building)
            self._builder.share_bytecode()
        for round, samples in zip(rounds, found, strict=True):
            for sample in samples.values():
                self._refuse_fallbacks(sample)
                self._learn(sample, round.alone)
                self.reported.spread(sample)
        return [
            [samples[c] for c in round.cases] for round, samples in zip(rounds, found, strict=True)
        ]

    def is_whole(self, case: str) -> bool:
        return case != IMPORT and bool(self._cases[case].command)

    def on_cpu(self, cell: Cell, wanted: Case, limit: float) -> CaseResult:
        """One case alone, in a cell that has run, with the GPU hidden."""
        case = self._cases[wanted.reported_by or wanted.name]
        key, names = self._builder.key(cell), (case.name,)
        slot = Slot(0, cell, key, names, False, cpu_reference=True, size=1, purpose="time")
        found = self._run.recorded.claim([slot]) or {}
        if not found:
            spec = SampleSpec(self.built(cell), (case,), self._run.jit_folder("cpu"))
            spec = replace(spec, primed=frozenset(names), cpu_reference=True, limit=limit)
            round = RoundSpec(self._run.recorded.number([slot]), (spec,), True, True)
            self._execute({round.number: (round, found)}, {})
        sample = found[cell]
        self.reported.spread(sample)
        return sample.cases.get(wanted.name) or CaseResult("unsupported", detail=sample.detail)

    def coverage(self, cell: Cell, case: str) -> Coverage:
        """Of a whole process, which is cut off as a timed one would be."""
        built, whole = self.built(cell), self._cases[case]
        paces = {case: self._pace(Round({cell: [case]}), cell, whole)}
        spec = SampleSpec(built, (whole,), built.warm_jit_folder, "lines", paces=paces)
        return self._executor.call(partial(Device.coverage, spec=spec))

    def list_cases(self, cell: Cell, suite: Case) -> tuple[CaseResult, dict[str, bool]]:
        built = self._builder[cell]
        if isinstance(built, Sample):
            return CaseResult("unsupported", detail=built.detail), {}
        spec = SampleSpec(built, (suite,), None, "list_cases")
        return self._executor.call(partial(Device.list_cases, spec=spec))

    def gpu_busy(self, cell: Cell, cases: Sequence[Case]) -> dict[str, float]:
        built = self.built(cell)
        spec = SampleSpec(built, tuple(cases), built.warm_jit_folder, "hold")
        return self._executor.call(partial(Device.busy_shares, spec=spec))

    def prime(self, cells: Sequence[Cell], case: str) -> None:
        """Fills their JIT caches."""
        if case != IMPORT:
            self.take([Round(dict.fromkeys(cells, (case,)), "start", alone=True)])

    def trace(
        self,
        cells: Sequence[Cell],
        case: str,
        tracing: Tracing,
        cold: bool,
        serial: bool,
        usual_seconds: float | None,
    ) -> list[Trace]:
        """With `usual_seconds`, a call that takes far longer is cut off."""
        timed = (each for each in self._cases.values() if not each.command)
        own = next(timed) if case == IMPORT else self._cases[case]
        limit = math.inf if usual_seconds is None else _CUT_OFF_FACTOR * usual_seconds
        limit = max(limit, _CUT_OFF_SECONDS)
        paces = {own.name: Pace(cut_off=limit, load_limit=limit)}
        specs = [
            SampleSpec(built, (own,), None if cold else built.warm_jit_folder, "profile")
            for built in map(self.built, cells)
        ]
        specs = [replace(spec, paces=paces, tracing=tracing) for spec in specs]
        return self._executor.call(partial(Device.trace, specs=specs, serial=serial))

    def _learn(self, sample: Sample, alone: bool) -> None:
        self._fits = min(filter(None, [self._fits, sample.fits]), default=0)
        for case, result in sample.cases.items():
            history = self._history[sample.cell][case]
            history.learn(result, sample.primes, alone)
            history.watched |= bool(sample.uses)
            if history.longest:
                self._baselines.setdefault(case, history)

    def _refuse_fallbacks(self, sample: Sample) -> None:
        """A job that goes on with the CPU, and says nothing, would pass for a slow release."""
        for case, result in sample.cases.items():
            if result.status != "ok" or result.cut_off:
                continue
            first, always = self._on_gpu.setdefault(case, (sample.cell, True))
            if sample.cell == first:  # where it may have been another case that used the GPU
                self._on_gpu[case] = first, always and result.on_gpu
            elif always and not result.on_gpu:
                sample.cases[case] = CaseResult("unsupported", detail=_FELL_BACK)

    def mismatch(self, reference: Sequence[str], value: str) -> CaseResult | None:
        """How a value is wrong beside the baseline's, if it is."""
        summary, *diff = self.values.mismatch(reference, value).split("\n")
        return CaseResult("wrong-result", detail=summary, last_lines=diff) if summary else None

    def swaps(self, before: Cell, after: Cell) -> Mapping[str, Sequence[str]]:
        if (before, after) not in self._swaps:
            self._swaps[before, after] = self._plan.swaps(before, after)
        return self._swaps[before, after]

    def vet(self, fast: Cell, slow: Cell, case: str) -> None:
        """Nothing here voids a sample. A search has a `VettingSampler` in front of this one."""

    def built(self, cell: Cell) -> BuiltCell:
        built = self._builder[cell]
        if isinstance(built, Sample):
            raise CannotRunError(f"{label(cell)} can no longer be built: {built.detail}")
        return built

    def _slots(self, round: Round) -> list[Slot]:
        how = round.cold, False, round.independent, len(round.cases), round.purpose, round.alone
        slots = []
        for cell, cases in round.cases.items():
            lines = repr(round.calls[cell]).encode() if round.calls else b""
            calls = hashlib.sha256(lines).hexdigest()[:16] if lines else ""
            slots.append(Slot(0, cell, self._builder.key(cell), (*cases,), *how, calls=calls))
        return slots

    def _round_spec(
        self, round: Round, slots: Sequence[Slot], found: dict[Cell, Sample], filling: set[Cell]
    ) -> RoundSpec:
        """A cell that cannot be built has its sample at once."""
        numbered, specs = self._run.recorded.number(slots), []
        for cell in round.cases:
            built = self._builder[cell]
            if isinstance(built, Sample):
                self._run.append([Entry(numbered[cell], found.setdefault(cell, built))])
            else:
                specs.append(self._spec(round, built, filling))
        return RoundSpec(numbered, tuple(specs), round.alone, round.independent, self._fits)

    def _execute(
        self,
        rounds: Mapping[int, tuple[RoundSpec, dict[Cell, Sample]]],
        building: dict[Cell, float],
    ) -> None:
        def keep(round: RoundSpec, device: str, samples: list[Sample]) -> None:
            for sample in samples:
                sample.build_seconds = building.pop(sample.cell, 0)
                rounds[round.number][1][sample.cell] = sample
            self._run.append([Entry(round.slots[s.cell], s, device) for s in samples])

        self._executor.take([round for round, _ in rounds.values() if round.specs], keep)

    def _spec(self, round: Round, built: BuiltCell, filling: set[Cell]) -> SampleSpec:
        names, history = round.cases[built.cell], self._history[built.cell]
        cases = tuple(self._cases[name] for name in names if name != IMPORT)
        primed = frozenset(name for name, each in history.items() if each.primed)
        # A new cell's own caches are as cold as any, unless another round is filling them.
        is_new = not primed and built.cell not in filling
        is_cold = (round.cold and not is_new) or (not primed and not is_new)
        # A check of a calls file makes one call. It leaves the caches empty for the look, whose
        # processes then share what they compile, with each other and with later rounds.
        is_cold |= round.purpose == "check" and any(case.calls for case in cases)
        filling.add(built.cell)
        unprimed = {case.name for case in cases} - primed
        traces = unprimed and round.purpose != "plans" and traceable(dict(built.cell))
        return SampleSpec(
            built,
            cases,
            None if is_cold and not traces else built.warm_jit_folder,
            "trace" if traces else round.purpose,
            primed,
            {case.name: self._pace(round, built.cell, case) for case in cases},
            times_import=IMPORT in names,
            watched=frozenset(c.name for c in cases if self._is_watched(round, built.cell, c)),
            calls=round.calls[built.cell] if round.calls else None,
        )

    def _is_watched(self, round: Round, cell: Cell, case: Case) -> bool:
        """Watching slows a process, so only one that gives no figure is watched."""
        if case.workload.is_built_in or case.calls:
            return False
        if case.command:  # which also shows the files that it writes
            writes = any(each[case.name].writes for each in self._history.values())
            return (round.purpose == "check" and writes) or not self._history[cell][
                case.name
            ].primed
        if round.purpose != "check":
            return False
        # An untimed case always runs alone, and is watched only for the files that it loads.
        return case.is_timed or not any(each[case.name].watched for each in self._history.values())

    def _pace(self, round: Round, cell: Cell, case: Case) -> Pace:
        own, baseline = self._history[cell][case.name], self._baselines.get(case.name)
        config, cut_off, load_limit = self._plan.config, math.inf, math.inf
        is_exempt = (own is baseline and round.alone) or (case.command and config.figures)
        if baseline and case.is_timed and not is_exempt:
            least = _CUT_OFF_SECONDS / 4 if own.cut_off_alone else _CUT_OFF_SECONDS
            cut_off = max(_CUT_OFF_FACTOR * baseline.longest, least)
            load_limit = max(_CUT_OFF_FACTOR * baseline.loading, cut_off)
        irregular = any(self._history[each][case.name].irregular for each in round.cases)
        shares_file = config.figures and config.figures.json_file not in ("", PRINTED)
        return Pace(
            # It would save little, and hide a hang.
            cut_off=cut_off if cut_off < config.options.timeout / 4 else math.inf,
            load_limit=load_limit if load_limit < config.options.timeout / 4 else math.inf,
            first_seconds=baseline.first_seconds if baseline else math.inf,
            watch=not round.brief and (round.purpose == "check" or irregular or not own.observed),
            sliceable=own.sliceable and own.primed,
            one_core=own.one_core,
            may_overlap=bool(
                baseline and baseline.watched and not (baseline.writes or shares_file)
            ),
            least_wall=min(own.shortest, baseline.shortest) if baseline else 0,
        )
