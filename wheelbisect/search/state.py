"""The state of one search: its evidence, its lines and the steps confirmed so far."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Literal, Protocol

from wheelbisect.model import IMPORT, Cell, Metric, Question, Requests, Sample
from wheelbisect.progress import Progress
from wheelbisect.search.evidence import Columns, Evidence, Returned
from wheelbisect.search.stats import Comparison, Mask

_FEWEST_IN_A_PART = 2
_MOST_ROUNDS = 64
_MOST_ROUNDS_WITH_BUDGET = 256
# The numbers of rounds at which the data is looked at. Few looks keep the correction small.
_LOOKS = (3, 4, 6, 9, 13, 19, 28, 42, 64, 100, 160, 256)

# With fewer, a value that is merely random could look steady in the baseline.
_VALUES_TO_KNOW_THE_SPREAD = 8


class Sampler(Protocol):
    width: int  # how many blocks it can take at once

    def blocks(
        self, requests: Sequence[Requests], cold: bool, independent: bool = False
    ) -> list[list[Sample]]:
        """For each request, one sample of each cell's cases, in shuffled order on one device.

        Samples of one cell may share the luck of a parent process, unless they are `independent`.
        """

    def swaps(self, before: Cell, after: Cell) -> Mapping[str, Sequence[str]]:
        """The libraries that moved between two cells, each with its releases from old to new."""

    def mismatch(self, reference: Sequence[str], value: str) -> str:
        """How a value is wrong beside the baseline's values, or empty if it is not."""


@dataclass(frozen=True, eq=False)
class Line:
    """Cells that differ in one package only, oldest first."""

    package: str
    versions: dict[Cell, str]

    @cached_property
    def cells(self) -> tuple[Cell, ...]:
        return tuple(self.versions)

    @cached_property
    def position(self) -> dict[Cell, int]:
        return {cell: number for number, cell in enumerate(self.versions)}

    def between(self, before: Cell, after: Cell) -> tuple[Cell, ...]:
        return self.cells[self.position[before] + 1 : self.position[after]]


@dataclass(eq=False)
class Step:
    """A change as fresh samples showed it."""

    line: Line
    before: Cell
    after: Cell
    case: str
    metric: Metric | None  # None where the case starts or stops failing
    worse: bool
    change: float = 0  # the log of after / before
    margin: float = 0  # half the width of its interval
    cause: Literal["release", "pair", "drift"] = "release"
    given: dict[str, str] = field(default_factory=dict)
    # The steps of libraries that moved with this release, where they account for all of it.
    explained_by: list["Step"] = field(default_factory=list)

    def overlaps(self, first: int, last: int) -> bool:
        """Whether the step lies, in part at least, between two positions of its line."""
        return self.line.position[self.before] < last and self.line.position[self.after] > first


class SearchState:
    def __init__(self, question: Question, sampler: Sampler, progress: Progress) -> None:
        self.question, self.sampler, self.progress = question, sampler, progress
        cases = [*question.cases, *[IMPORT] * question.times_import]
        self.columns = Columns(cases, question.threshold, {**question.metrics, IMPORT: ["first"]})
        self.evidence = Evidence(self.columns)
        self.most_rounds = _MOST_ROUNDS_WITH_BUDGET if question.has_budget else _MOST_ROUNDS
        self.looks = [rounds for rounds in _LOOKS if rounds <= self.most_rounds]
        self.baseline: Cell = tuple(
            (package, question.baselines.get(package, versions[0]))
            for package, versions in question.axes.items()
        )
        self.lines: list[Line] = []
        self.anchors: dict[Cell, None] = {}  # the cells that run every case
        self.hubs: dict[Cell, Cell] = {}  # what a bisected cell ran with, if not the baseline
        self.steps: list[Step] = []
        # Unconfirmed, and followed no further, since their release is blamed already.
        self.asides: list[Step] = []
        self.refuted = 0  # candidates that fresh samples did not confirm
        self.stopped: Literal["budget", "interrupted"] | None = None

    def compare(self, before: Cell, after: Cell) -> Comparison:
        hub = self.hubs.get(after, before) if before == self.baseline else self.baseline
        return self.evidence.compare(before, after, hub)

    def steps_on(self, line: Line, before: Cell, after: Cell) -> Iterator[Step]:
        first, last = line.position[before], line.position[after]
        return (step for step in self.steps if step.line is line and step.overlaps(first, last))

    def distinct_steps(self) -> list[Step]:
        """One for each boundary, case and metric, however many lines of the grid show it."""
        distinct: dict[object, Step] = {}
        for step in sorted(self.steps, key=lambda step: self.baseline not in step.line.position):
            if not step.explained_by:
                ends = (step.line.versions[cell] for cell in (step.before, step.after))
                key = step.line.package, *ends, step.case, step.metric, step.worse
                distinct.setdefault((*key, *step.given.items()), step)
        return list(distinct.values())

    def has_regression(self) -> bool:
        """Whether the worse side of some step is also worse than the baseline."""
        for step in self.steps:
            if not step.metric:
                return True
            column = self.columns.index[step.case, step.metric]
            against = self.compare(self.baseline, step.after if step.worse else step.before)
            if against.mean[column] > against.threshold[column]:
                return True
            alike = (s for s in self.steps if (s.case, s.metric) == (step.case, step.metric))
            home = step.line.position.get(self.baseline, len(step.line.cells))
            behind = home <= step.line.position[step.before]
            if not against.count[column] and behind and all(other.worse for other in alike):
                return True
        return False

    def is_used(self, package: str, cells: Iterable[Cell]) -> bool:
        return any(package in self.evidence[cell].used for cell in cells)

    def sample(
        self, cells: Iterable[Cell], columns: Mask, rounds: int = 1, independent: bool = False
    ) -> None:
        """Rounds that measure these columns, running only the cases that they belong to."""
        cells = list(dict.fromkeys(cells))
        cold = self.columns.cases_in(columns & self.columns.cold)
        warm = self.columns.cases_in(columns & ~self.columns.cold)
        needs_warm = (columns & self.columns.of_metric["first"]).any() or set(warm) - set(cold)
        if rounds > 0 and not (columns & ~self.columns.startup).any():
            self._prime(cells, self.columns.cases_in(columns & ~self.columns.imports))
        while rounds > 0:
            # A cell's first sample fills its caches, which the next ones must find filled.
            is_primed = all(self.evidence[cell].samples for cell in cells)
            at_once = min(rounds, self.sampler.width if is_primed else 1)
            if needs_warm:
                self.take(cells, warm, False, independent, at_once)
            if cold:
                self.take(cells, cold, True, independent, at_once)
            rounds -= at_once

    def _prime(self, cells: Sequence[Cell], cases: Sequence[str]) -> None:
        """A case's first run in a cell has no start-up figure, so a whole round would be lost."""
        records = {cell: self.evidence[cell] for cell in cells}
        new = [c for c, each in records.items() if {*cases} - {*each.passed, *each.problems}]
        self.take(new, cases, cold=False)

    def take(
        self,
        cells: Sequence[Cell],
        cases: Sequence[str],
        cold: bool,
        independent: bool = False,
        rounds: int = 1,
    ) -> None:
        """Without what is known not to run. A new failure is tried once more."""
        records = {cell: self.evidence[cell] for cell in cells if not self.evidence[cell].void}
        # Troubled cases go last, so that the others follow the same cases in every cell.
        troubled = {case for record in records.values() for case in record.problems}
        ordered = sorted(cases, key=troubled.__contains__)
        requests = {
            cell: [case for case in ordered if case in record.passed or case not in record.problems]
            for cell, record in records.items()
        }
        self.ask(requests, cold, independent, rounds)
        retries = {
            cell: [case for case in requested if self.evidence[cell].fails(case)]
            for cell, requested in requests.items()
            if self.evidence[cell].problems
        }
        self.ask(retries, cold=False, independent=True)

    def ask(
        self, requests: dict[Cell, list[str]], cold: bool, independent: bool, rounds: int = 1
    ) -> None:
        if wanted := {cell: cases for cell, cases in requests.items() if cases}:
            blocks = self._split(wanted, self.sampler.width // rounds) * rounds
            for block in self.sampler.blocks(blocks, cold, independent):
                self.evidence.add(block)
            check_values(self.evidence, self.sampler, self.baseline)
            # A foreign library can turn up late, and then voids what the cell had shown.
            void = {cell for cell in (*wanted, self.baseline) if self.evidence[cell].void}
            self.steps[:] = [step for step in self.steps if not void & {step.before, step.after}]

    def _split(self, requests: dict[Cell, list[str]], devices: int) -> list[Requests]:
        """Each part holds the baseline, through which cells on different devices are compared."""
        others = [cell for cell in requests if cell != self.baseline]
        parts = min(devices, len(others) // _FEWEST_IN_A_PART)
        if parts < 2 or self.baseline not in requests:
            return [requests]
        ends = [len(others) * number // parts for number in range(parts + 1)]
        return [
            {cell: requests[cell] for cell in (self.baseline, *others[start:end])}
            for start, end in pairwise(ends)
        ]


def check_values(evidence: Evidence, sampler: Sampler, baseline: Cell) -> None:
    """A value that looks wrong first earns the baseline more samples, in the same company."""
    home = evidence[baseline]

    def mismatch(returned: Returned) -> str:
        if evidence[returned.cell].void or returned.case not in home.values:
            return ""
        return sampler.mismatch(home.values[returned.case], returned.value)

    evidence.unchecked = [each for each in evidence.unchecked if each.cell != baseline]
    for returned in [each for each in evidence.unchecked if each.case in home.values]:
        company = tuple(case for case in returned.company if case in home.passed)
        for _ in range(_VALUES_TO_KNOW_THE_SPREAD):
            known = len(home.values.get(returned.case, ())) >= _VALUES_TO_KNOW_THE_SPREAD
            if (known and company in home.companies) or not mismatch(returned):
                break
            evidence.add(*sampler.blocks([{baseline: company}], cold=False, independent=True))
        if detail := mismatch(returned):
            evidence.reject(returned, detail)
        evidence.unchecked.remove(returned)
