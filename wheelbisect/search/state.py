"""The state of one search, and how it takes a round."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Literal, Protocol

import numpy as np

from wheelbisect.model import (
    FAILURES,
    IMPORT,
    CaseResult,
    Cell,
    Line,
    Metric,
    Purpose,
    Question,
    Round,
    Sample,
)
from wheelbisect.progress import Progress
from wheelbisect.search.crashes import is_alike
from wheelbisect.search.evidence import Columns, Evidence, Returned
from wheelbisect.search.stats import MOST_ROUNDS, Mask

# With fewer, a value that is merely random could look steady in the baseline.
_VALUES_TO_KNOW_THE_SPREAD = 8
_TRIES_FOR_A_FIGURE = 3  # one to fill the cell's caches, and then a cold and a warm round
# What cannot change the verdict or the pin gets a share of the time before it, within these bounds.
_SPARE_SHARE, SPARE_SECONDS, _MOST_SPARE_SECONDS = 0.1, 10.0, 60.0

Needs = Mapping[Cell, Mask]


class Sampler(Protocol):
    width: int  # how many rounds it can take at once

    def take(self, rounds: Sequence[Round]) -> list[list[Sample]]:
        """For each round, one sample of each cell."""

    def vet(self, fast: Cell, slow: Cell, case: str) -> None:
        """Raises `StartOverError` if the fast one only leaves out the work."""

    def start_over(self) -> None:
        """The rounds that still hold may be handed out again."""

    def swaps(self, before: Cell, after: Cell) -> Mapping[str, Sequence[str]]:
        """The libraries that moved between two cells, each with its releases from old to new."""

    def mismatch(self, reference: Sequence[str], value: str) -> str:
        """How a value is wrong beside the baseline's values, or empty if it is not."""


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
    level: float = 0  # the log of before's figure
    at_least: bool = False  # the slow side was cut off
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
        limited: dict[str, Sequence[Metric]] = {**question.metrics, IMPORT: ["first"]}
        self.columns = Columns(cases, question.threshold, limited, question.untimed)
        self.evidence = Evidence(self.columns)
        self.baseline: Cell = tuple(
            (package, question.baselines.get(package, versions[0]))
            for package, versions in question.axes.items()
        )
        self.given_up: dict[str, str] = {}  # an installed baseline that proved bad
        self.lines: list[Line] = []
        self.anchors: dict[Cell, None] = {}  # the cells on which `clean` rests
        self.wanted: dict[Cell, Mask] = {}  # the figures that each cell must have
        self.is_widened = self.was_decided = self._was_cold = False
        self.steps: list[Step] = []
        # Candidates that fresh rounds did not confirm, each with the rounds that had shown it.
        self.refuted: dict[tuple[Cell, Cell, int], float] = {}
        self.failed_confirmations = 0
        self.company = 1 if question.serial else 0  # how many may be alive together; 0 if unknown
        self.crowded: list[tuple[Cell, str, CaseResult]] = []  # failed in company, but not alone
        self.stopped: Literal["budget", "interrupted"] | None = None
        self.seconds = self._sample_seconds = 0.0
        self._quickest = 0.0  # of the samples
        self._spare_until: float | None = None

    @property
    def erratic(self) -> frozenset[str]:
        """The untimed cases that fail at times in the baseline too."""
        return self.question.untimed - self.columns.strict

    def steps_on(self, line: Line, before: Cell, after: Cell) -> Iterator[Step]:
        first, last = line.position[before], line.position[after]
        return (step for step in self.steps if step.line is line and step.overlaps(first, last))

    def steps_of(self, case: str, metric: Metric | None) -> list[Step]:
        return [step for step in self.steps if (step.case, step.metric) == (case, metric)]

    def distinct_steps(self) -> list[Step]:
        """One for each boundary, case and metric, however many lines of the grid show it."""
        distinct: dict[object, Step] = {}
        for step in sorted(self.steps, key=lambda step: self.baseline not in step.line.position):
            if step.line.package and not step.explained_by:
                ends = (step.line.versions[cell] for cell in (step.before, step.after))
                key = step.line.package, *ends, step.case, step.metric, step.worse
                distinct.setdefault((*key, *step.given.items()), step)
        return list(distinct.values())

    def regressions(self) -> list[Step]:
        """Steps for the worse; or, where the user gave a baseline, those worse than that."""
        is_chosen = self.question.is_chosen
        return [
            s for s in self.steps if (self._is_harm(s) if is_chosen(s.line.package) else s.worse)
        ]

    @property
    def is_decided(self) -> bool:
        """`clean` is out of the question, so nothing more need be shown to be no worse."""
        return self.was_decided or bool(self.regressions())

    def start_on(self, line: Line) -> None:
        """Another question, which is asked of the same evidence once the first is decided."""
        self.lines, self.steps, self.was_decided, self._spare_until = [line], [], True, None
        self.anchors = dict.fromkeys(line.cells)
        self.wanted = dict.fromkeys(line.cells, self.columns.measurable)

    def baseline_is_bad(self) -> bool:
        """What is installed may be the release at fault. Which of two values is right is open."""
        home = dict(self.baseline)
        for step in self.steps:
            line, problem = step.line, self.evidence[step.before].problems.get(step.case)
            if line.package in self.question.assumed & self.question.baselines.keys():
                later = [line.versions[cell] for cell in line.cells[line.position[step.after] :]]
                is_changed = bool(problem and problem.status == "wrong-result")
                if home[line.package] in later and (step.worse or is_changed):
                    return True
        return False

    def blamed(self) -> set[Cell]:
        """The cells that a confirmed step shows to be worse than the baseline, or than before."""
        if not self.steps:
            return set()
        rows, table, _ = self.evidence.table()
        harms = filter(self._is_harm, self.steps)
        timed = [self.columns.index[s.case, s.metric] for s in harms if s.metric]
        worse = (table.mean - table.guess > table.threshold)[:, timed].sum(axis=1)
        home = self.evidence[self.baseline]
        failing = {s.case for s in self.steps if not s.metric and home.works(s.case)}
        found = {
            c for c, row in rows.items() if worse[row] or any(map(self.evidence[c].fails, failing))
        }
        for step in self.steps:
            home_at = step.line.position.get(self.baseline, len(step.line.cells))
            alike = self.steps_of(step.case, step.metric)
            is_past = home_at <= step.line.position[step.before] and all(s.worse for s in alike)
            if is_past or (step.worse and not self.question.is_chosen(step.line.package)):
                found.add(step.after)
        return found

    def _is_harm(self, step: Step) -> bool:
        """Whether its side away from the baseline is the worse. A mend alone blames nothing."""
        line, own = step.line, dict(self.baseline).get(step.line.package)
        home = next((line.position[c] for c in line.cells if line.versions[c] == own), 0)
        return home < line.position[step.after] if step.worse else home > line.position[step.before]

    def flaky(self) -> Iterator[tuple[Cell, str, CaseResult]]:
        """Failures in company that company was not shown to cause."""
        if self.company > 1 or len(self.crowded) < 2:
            yield from (each for each in self.crowded if each[2].status == "crashed")

    def is_used(self, package: str, cells: Iterable[Cell]) -> bool:
        return not package or any(package in self.evidence[cell].used for cell in cells)

    def may_ask(self, cell: Cell) -> Mask:
        """Not for a figure that several rounds have failed to give, or that has had them all."""
        record = self.evidence[cell]
        most = np.where(record.summary().rounds > 0, 2 * MOST_ROUNDS, _TRIES_FOR_A_FIGURE)
        has_room = (record.asked < most) & (record.summary().rounds < MOST_ROUNDS)
        return record.may_run & self.columns.timed & has_room

    def untried(self, cell: Cell) -> list[str]:
        """The untimed cases that it has yet to run."""
        record, question = self.evidence[cell], self.question
        cases = (case for case in question.cases if case in question.untimed and not record.void)
        return [case for case in cases if case not in (*record.passed, *record.problems)]

    def affordable(self, seconds: float, share: float = 1) -> int:
        """How many more cells that time would build, and run a share of the cases in."""
        records = (self.evidence[cell] for cell in self.anchors if cell != self.baseline)
        costs = [record.build_seconds + share * record.seconds for record in records]
        return max(int(seconds / median([*filter(None, costs)] or [seconds])) - 1, 0)

    def has_spare_time(self, samples: int = 0) -> bool:
        """For so many samples, were they as quick as the quickest so far.

        Counted from when it is first asked, by the samples' own clocks, so that it replays.
        """
        if self._spare_until is None:
            share = min(_SPARE_SHARE * self.seconds, _MOST_SPARE_SECONDS)
            self._spare_until = self.seconds + max(SPARE_SECONDS, share)
        return self.seconds + samples * self._quickest < self._spare_until

    def announce(self, doing: str, samples_left: float = 0) -> None:
        seconds = samples_left * self._sample_seconds
        left = f", about {max(seconds, 1):.0f} s left" if seconds else ""
        self.progress.advance(f"  round {self.evidence.rounds + 1}: {doing}{left}")

    def measure(
        self, needs: Needs, alone: bool = False, repeats: int = 1, turns: bool = True
    ) -> None:
        """Rounds of these figures, beside their references. Only start-up is timed `alone`."""
        layout, union = self.columns, sum(needs.values(), self.columns.none())
        # Where both kinds are wanted, cold and warm rounds alternate.
        warm_is_due = self._was_cold and (union & layout.first & ~layout.imports).any()
        self._was_cold = cold = bool((union & layout.cold).any() and not warm_is_due)
        if not (cases := layout.cases_in(union & layout.timed)):
            return
        references = dict.fromkeys(self.evidence.references.get(c, self.baseline) for c in cases)
        others = {
            cell: cases if (mask & ~layout.steady).any() else layout.cases_in(mask & layout.timed)
            for cell, mask in needs.items()
            if cell not in references
        }
        purpose: Purpose = "time" if turns and not alone else "start"
        rounds = [
            self.round(dict.fromkeys(references, cases) | group, purpose, cold, alone)
            for group in self._groups(others, len(references))
        ]
        at_once = max(self.sampler.width // len(rounds), 1)
        for taken in range(0, repeats, at_once):
            self.take(rounds * min(at_once, repeats - taken))
        for cell, mask in needs.items():
            if record := self.evidence.records.get(cell):
                record.asked += mask * repeats

    def check(self, cases: Mapping[Cell, Sequence[str]]) -> None:
        """Whether they work, each alone."""
        if wanted := {cell: list(each) for cell, each in cases.items() if each}:
            self.take([Round(wanted, "check", alone=True, independent=True)])

    def round(
        self,
        cases: Mapping[Cell, Sequence[str]],
        purpose: Purpose,
        cold: bool,
        alone: bool,
        independent: bool = False,
    ) -> Round:
        """Without what is known not to run, and with troubled cases last."""
        records = {cell: self.evidence[cell] for cell in cases if not self.evidence[cell].void}
        troubled = {case for record in records.values() for case in record.problems}
        runnable = {
            cell: sorted(
                (c for c in cases[cell] if c not in record.problems or record.works(c)),
                key=troubled.__contains__,
            )
            for cell, record in records.items()
        }
        alone |= self.company == 1
        return Round(
            {c: each for c, each in runnable.items() if each}, purpose, alone, cold, independent
        )

    def take(self, rounds: Sequence[Round]) -> list[list[Sample]]:
        """A new failure is tried alone before it counts."""
        rounds = [round for round in rounds if round.cases]
        taken = self._sample(rounds)
        for round, samples in zip(rounds, taken, strict=True):
            again = self._try_alone(round, samples)
            self.evidence.add(round, samples)
            if again:
                self.evidence.add(*again)
        self._check_values()
        home = self.evidence[self.baseline]
        for case in [c for c in self.columns.strict if home.failures[c] and c in home.passed]:
            self.evidence.excuse(case)
            self.steps[:] = [step for step in self.steps if step.case != case]
        self.choose_references()
        # A foreign library can turn up late, and then voids what the cell had shown.
        if void := {
            sample.cell for samples in taken for sample in samples if sample.status != "ok"
        }:
            self.steps[:] = [step for step in self.steps if not void & {step.before, step.after}]
        return taken

    def choose_references(self) -> None:
        evidence = self.evidence
        if evidence[self.baseline].passed and not evidence[self.baseline].dead:
            for case in (case for case in self.columns.cases if case not in evidence.references):
                cells = (self.baseline, *evidence.records)
                if cell := next(
                    (c for c in cells if case == IMPORT or evidence[c].works(case)), None
                ):
                    evidence.refer(case, cell)

    def _groups(self, cells: dict[Cell, list[str]], shared: int) -> list[dict[Cell, list[str]]]:
        """As few as memory allows, or one for each device."""
        room = max(self.company - shared, 1) if self.company > 1 else len(cells) or 1
        count = max(-(-len(cells) // room), min(self.sampler.width, len(cells) // 2), 1)
        items = list(cells.items())
        return [
            dict(items[len(items) * n // count : len(items) * (n + 1) // count])
            for n in range(count)
        ]

    def _sample(self, rounds: Sequence[Round]) -> list[list[Sample]]:
        taken = self.sampler.take(rounds) if rounds else []
        samples = [sample for each in taken for sample in each]
        for sample in samples:
            self._excuse_mix(sample)
        seconds = sum(each.seconds for each in samples) / min(len(rounds) or 1, self.sampler.width)
        self.seconds, self._sample_seconds = self.seconds + seconds, seconds / (len(samples) or 1)
        self._quickest = min(filter(None, [self._quickest, self._sample_seconds]), default=0)
        self.company = min(filter(None, [self.company, *(s.fits for s in samples)]), default=0)
        return taken

    def _excuse_mix(self, sample: Sample) -> None:
        if (known := self.question.known_crashes) is not None and sample.cell != self.baseline:
            for case, result in sample.cases.items():
                if result.status == "crashed" and not is_alike(result.detail, known.get(case, ())):
                    result.status, result.detail = "unsupported", f"it cannot run: {result.detail}"

    def _try_alone(self, round: Round, samples: list[Sample]) -> tuple[Round, list[Sample]] | None:
        """What then works is taken out of `samples`, if it had company."""
        suspects: dict[Cell, list[str]] = {}
        untimed = self.question.untimed  # which only ever run alone
        cut: set[str] = set()  # one cell tells whether a case was only waiting for a lock
        for sample in samples:
            record = self.evidence[sample.cell]
            for case, result in sample.cases.items():
                failed = result.status in FAILURES or (
                    result.status == "unsupported" and not round.alone
                )
                is_cut = result.cut_off and not round.alone and case not in cut
                is_cut = is_cut and not any(
                    r.cut_off[self.columns.index[case, "steady"]]
                    for r in self.evidence.records.values()
                )
                if (failed and not record.fails(case) and case not in untimed) or is_cut:
                    suspects.setdefault(sample.cell, []).append(case)
                    cut.update([case] * is_cut)
        if not suspects:
            return None
        retry = Round(suspects, "check", alone=True, independent=True)
        (again,) = self._sample([retry])
        had_company, earlier = not round.alone and len(samples) > 1, len(self.crowded)
        by_cell = {sample.cell: sample for sample in samples}
        for alone in again if had_company else ():
            for case, result in alone.cases.items():
                if result.status == "ok" and not result.cut_off:
                    was = by_cell[alone.cell].cases[case]
                    for sample in samples:
                        is_same_cut = (
                            was.cut_off and case in sample.cases and sample.cases[case].cut_off
                        )
                        if is_same_cut or sample.cell == alone.cell:
                            self.crowded.append((sample.cell, case, sample.cases.pop(case)))
        if len(self.crowded) > max(earlier, 1):  # once may be chance
            self.company = max(len(samples) - len({c for c, *_ in self.crowded[earlier:]}), 1)
            self.progress.say(
                f"The job fails beside its copies, so at most {self.company} run at once."
            )
        return retry, again

    def _check_values(self) -> None:
        """A value that looks wrong first earns the baseline more samples, in the same company."""
        evidence, baseline = self.evidence, self.baseline
        home = evidence[baseline]

        def mismatch(returned: Returned) -> str:
            if evidence[returned.cell].void or returned.case not in home.values:
                return ""
            return self.sampler.mismatch(home.values[returned.case], returned.value)

        evidence.unchecked = [each for each in evidence.unchecked if each.cell != baseline]
        for returned in [each for each in evidence.unchecked if each.case in home.values]:
            company = tuple(case for case in returned.company if case in home.passed)
            for _ in range(_VALUES_TO_KNOW_THE_SPREAD):
                known = len(home.values.get(returned.case, ())) >= _VALUES_TO_KNOW_THE_SPREAD
                if (known and company in home.companies) or not mismatch(returned):
                    break
                is_timed = returned.case not in {*self.question.untimed, *self.columns.whole}
                purpose: Purpose = "time" if is_timed else "check"
                round = Round({baseline: company}, purpose, alone=True, independent=True)
                evidence.add(round, *self._sample([round]))
            if detail := mismatch(returned):
                evidence.reject(returned, detail)
            evidence.unchecked.remove(returned)
