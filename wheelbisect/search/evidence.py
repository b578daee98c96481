"""Every sample taken so far, and how the cells compare.

The search's loop adds to it. The rules only read it.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from msgspec.structs import replace

from wheelbisect.model import (
    FAILURES,
    IMPORT,
    CaseResult,
    Cell,
    Metric,
    Question,
    Round,
    Sample,
    oldest_first,
)
from wheelbisect.policy import Policy
from wheelbisect.search import stats
from wheelbisect.search.call_log import CallLog
from wheelbisect.search.columns import Columns
from wheelbisect.search.crashes import is_alike
from wheelbisect.search.lines import Lines
from wheelbisect.search.records import Record
from wheelbisect.search.stats import Comparison, Floats, Mask, Summary
from wheelbisect.search.steps import Confirmation, Step


class Sampler(Protocol):
    width: int  # how many rounds it can take at once

    def take(self, rounds: Sequence[Round]) -> list[list[Sample]]:
        """For each round, one sample of each cell."""

    def vet(self, fast: Cell, slow: Cell, case: str) -> None:
        """Raises an error if the fast one only leaves out the work."""

    def swaps(self, before: Cell, after: Cell) -> Mapping[str, Sequence[str]]:
        """The libraries that moved between two cells, each with its releases from old to new."""

    def mismatch(self, reference: Sequence[str], value: str) -> CaseResult | None:
        """How a value is wrong beside the baseline's values, if it is."""


@dataclass(frozen=True, eq=False)
class Seen:
    """What one case did in one sample."""

    round: int
    cell: Cell
    case: str
    result: CaseResult


@dataclass(frozen=True)
class Table:
    """Each cell against the reference, and each pair under confirmation against each other."""

    rows: dict[Cell, int]
    pair_rows: dict[tuple[Cell, Cell], int]
    comparison: Comparison  # the row after the cells' is for any cell that was not tried
    unexplained: Floats  # the means, without what a metric inside explains

    def row(self, cell: Cell) -> int:
        return self.rows.get(cell, len(self.rows))


class Evidence:
    def __init__(self, question: Question, policy: Policy, sampler: Sampler) -> None:
        self.question, self.policy, self.sampler = question, policy, sampler
        self.columns, self.lines = Columns(question, policy), Lines()
        self.rounds: list[Round] = []
        self.records: dict[Cell, Record] = {}
        self.calls = CallLog(question, policy)
        self.seconds: dict[str, float] = defaultdict(float)  # that each rule's requests have cost
        self.erratic: set[str] = set()  # the cases that fail at times in the baseline too
        self._untried = Record(question, self.columns, self.erratic)

        chosen = {package: [version] for package, version in question.baselines.items()}
        self._next_baselines = oldest_first({**question.axes, **chosen})
        self.baseline = next(self._next_baselines)
        # What each case is compared with: the baseline, or else the first cell in which it works.
        self.references: dict[str, Cell] = {}
        self._referred: dict[Cell, Mask] = {}

        # A failure or a cut-off beside other processes is held back until it has been tried alone.
        self.held: list[Seen] = []
        self.crowded: list[Seen] = []  # those that then passed
        self.odd_values: list[Seen] = []  # held back until the baseline's own spread is known
        self._fits = math.inf
        self.vetted: set[tuple[Cell, Cell, str]] = set()

        self.confirmations: list[Confirmation] = []
        self.steps: list[Step] = []
        self.small_steps: list[Step] = []  # confirmed, but below the threshold
        # Candidates that fresh rounds did not confirm, each with the rounds that had shown it.
        self.refuted: dict[tuple[Cell, Cell, str, Metric | None], float] = {}

        self._summaries: dict[object, tuple[object, Summary, Mask]] = {}
        self._table: Table | None = None

    def __getitem__(self, cell: Cell) -> Record:
        return self.records.get(cell, self._untried)

    @property
    def home(self) -> Record:
        return self[self.baseline]

    @property
    def most_together(self) -> float:
        """How many processes may be alive at once."""
        if self.question.serial:
            return 1
        most = self._fits
        if len(self.crowded) > 1:  # once may be chance
            failing = {(each.round, each.cell) for each in (*self.crowded, *self.held)}
            counts = Counter(number for number, _ in failing)
            for each in self.crowded:
                most = min(most, max(len(self.rounds[each.round].cases) - counts[each.round], 1))
        return most

    @property
    def unrepeated_crashes(self) -> list[Seen]:
        """Those that neither came again alone, nor were shown to come from other processes."""
        if len(self.crowded) > 1:
            return []
        return [each for each in self.crowded if each.result.status == "crashed"]

    def add(self, round: Round, samples: Sequence[Sample]) -> None:
        number = len(self.rounds)
        self.rounds.append(round)
        self.calls.add_totals(round, samples)
        for sample in samples:
            if sample.cell not in self.records:
                self.records[sample.cell] = Record(self.question, self.columns, self.erratic)
            record = self.records[sample.cell]
            # One run of a command gives all of its figures.
            ran = dict.fromkeys([*round.cases[sample.cell], *sample.cases])
            record.add_sample(number, sample, tuple(ran))
            self._fits = min(self._fits, sample.fits or math.inf)
            if record.void:
                self._forget(sample.cell)
                continue
            self.calls.add(number, round, sample)
            for case, result in sample.cases.items():
                self._add_result(Seen(number, sample.cell, case, result))
            record.bar_what_fails()
        self._move_baseline()
        self._note_erratic_cases()
        self._check_values()
        self._choose_references()
        self._table = None

    def ask(self, question: Question) -> None:
        """Another question of the same cells and cases, which the samples so far bear on too."""
        self.question = question

    def begin(self, confirmation: Confirmation) -> None:
        self.confirmations.append(confirmation)
        self._table = None

    def table(self) -> Table:
        if self._table is None:
            self._table = self._make_table()
        return self._table

    def against_reference(self, cell: Cell) -> Comparison:
        table = self.table()
        return table.comparison[table.row(cell)]

    def between(self, before: Cell, after: Cell) -> Comparison:
        """Of two cells that were under confirmation, by every round that held both."""
        table = self.table()
        return table.comparison[table.pair_rows[before, after]]

    def is_reference(self, cell: Cell) -> Mask:
        return self._referred.get(cell, self.columns.none())

    def has_reference(self) -> Mask:
        return sum(self._referred.values(), self.columns.none())

    def timed_alone(self, cell: Cell) -> Mask:
        """The start-up columns whose ratios come from processes that ran one at a time."""
        return self._summarise(cell, self._referred)[1]

    def may_ask(self, cell: Cell) -> Mask:
        """Not for a figure that several rounds have failed to give, or that has had them all."""
        record, table, policy = self[cell], self.table(), self.policy
        count = table.comparison.count[table.row(cell)]
        most_tries = np.where(count > 0, 2 * policy.most_rounds, policy.tries_for_a_figure)
        held = self.columns.of_cases(each.case for each in self.held if each.cell == cell)
        has_room: Mask = (record.asked < most_tries) & (count < policy.most_rounds)
        return record.may_run & ~held & has_room

    def ratios(self, cell: Cell, other: Cell) -> dict[int, Floats]:
        """The log of cell / other in each round that held both."""
        own, theirs, found = self[cell], self[other], {}
        for number, row in own.rows.items():
            if number in theirs.rows:
                ratios = row - theirs.rows[number]
                if own.cases_run[number] != theirs.cases_run[number]:
                    like = self._after_like_cases(own.cases_run[number], theirs.cases_run[number])
                    ratios[~like] = math.nan
                found[number] = ratios
        return found

    def _add_result(self, seen: Seen) -> None:
        known, result = self.question.known_crashes, seen.result
        is_of_a_mix = known is not None and seen.cell != self.baseline
        is_crash = result.status == "crashed"
        if (
            is_of_a_mix
            and is_crash
            and not is_alike(result.detail, (known or {}).get(seen.case, ()))
        ):
            result = replace(result, status="unsupported", detail=f"it cannot run: {result.detail}")
            seen = Seen(seen.round, seen.cell, seen.case, result)
        round = self.rounds[seen.round]
        is_trouble = result.status in (*FAILURES, "unsupported") or result.cut_off
        if not round.alone and len(round.cases) > 1:
            if is_trouble and not self._was_seen_alone(seen):
                self.held.append(seen)
            else:
                self._accept(seen)
            return
        self._accept(seen)
        if is_trouble:
            self._accept_what_is_now_known(seen)
        elif round.purpose == "check":
            self._blame_crowding(seen)

    def _accept(self, seen: Seen) -> None:
        record = self[seen.cell]
        record.add_result(seen.round, seen.case, seen.result)
        if seen.result.value:
            self.odd_values.append(seen)

    def _was_seen_alone(self, seen: Seen) -> bool:
        """In its own cell, or in any if it is a crash or a cut-off, which memory does not cause."""
        case, result = seen.case, seen.result
        if result.cut_off:
            column = self.columns.index[case, "steady"]
            return any(record.cut_off[column] for record in self.records.values())
        if self[seen.cell].fails(case):
            return True
        if result.status != "crashed" or (seen.cell == self.baseline and case not in self.erratic):
            return False
        problems = (record.problems.get(case) for record in self.records.values())
        return is_alike(result.detail, {p.detail for p in problems if p and p.status == "crashed"})

    def _accept_what_is_now_known(self, alone: Seen) -> None:
        for waiting in (self.held, self.crowded):
            for each in [each for each in waiting if each.case == alone.case]:
                is_own = waiting is self.held and each.cell == alone.cell
                if is_own or self._was_seen_alone(each):
                    waiting.remove(each)
                    self._accept(each)
                    self[each.cell].bar_what_fails()

    def _blame_crowding(self, alone: Seen) -> None:
        """One cell tells for all whether a call that was cut off was only waiting for a lock."""
        of_the_case = [each for each in self.held if each.case == alone.case]
        own = [each for each in of_the_case if each.cell == alone.cell]
        was_cut_off = any(each.result.cut_off for each in own)
        for each in of_the_case:
            if each in own or (was_cut_off and each.result.cut_off):
                self.held.remove(each)
                self.crowded.append(each)
                self[each.cell].asked[:] = 0  # those tries say nothing of the cell

    def _forget(self, cell: Cell) -> None:
        """A foreign library can turn up late, and then voids what the cell had shown."""
        for waiting in (self.held, self.crowded, self.odd_values):
            waiting[:] = [each for each in waiting if each.cell != cell]
        for steps in (self.steps, self.small_steps):
            steps[:] = [step for step in steps if cell not in (step.before, step.after)]

    def _move_baseline(self) -> None:
        """To the oldest cell that runs. A search for a fix begins at one that fails."""
        if self.references or not self.home.is_dead:
            return
        if self.question.find == "fix" and not self.home.void and self.home.failures.total():
            return
        alive = (cell for cell in self._next_baselines if not self[cell].is_dead)
        self.baseline = next(alive, self.baseline)

    def _note_erratic_cases(self) -> None:
        """When a fix is sought, a failure at times is the very thing to be fixed."""
        if self.question.find == "fix":
            return
        new = {case for case in +self.home.failures if self.home.full_passes[case]} - self.erratic
        if new:
            self.erratic |= new
            self.steps = [step for step in self.steps if step.metric or step.case not in new]
            for record in self.records.values():
                record.bar_what_fails()

    def _check_values(self) -> None:
        """A value is wrong once the baseline has run often enough, and after the same cases."""
        stays_failing = self.question.find == "fix" and self.home.is_dead
        if not self.home.passed and not stays_failing:
            return
        waiting, self.odd_values = self.odd_values, []
        for each in waiting:
            known = self.home.values.get(each.case)
            if not known or each.cell == self.baseline:
                continue
            failure = self.sampler.mismatch(known, each.result.value)
            if failure and self.cases_to_learn(each):
                self.odd_values.append(each)
            elif failure:
                self[each.cell].reject(each.round, each.case, failure)
                self[each.cell].bar_what_fails()

    def cases_to_learn(self, odd: Seen) -> tuple[str, ...]:
        """What the baseline must still run, to show whether it gives such a value by itself."""
        home = self.home
        cases = tuple(case for case in self[odd.cell].cases_run[odd.round] if home.passed[case])
        earlier = [tuple(c for c in each if c != IMPORT) for each in home.cases_run.values()]
        is_enough = sum(odd.case in each for each in earlier) >= self.policy.values_to_know
        return () if is_enough and cases in earlier else cases

    def _choose_references(self) -> None:
        if not self.home.samples or (self.home.is_dead and self.question.find != "fix"):
            return
        if len(self.references) == len(self.columns.cases):
            return
        for cell in (self.baseline, *self.records):
            record = self[cell]
            cases = [case for case in record.passed if record.works(case)]
            if cases and self.question.times_import:
                cases.append(IMPORT)
            new = [case for case in cases if case not in self.references]
            if new:
                self.references |= dict.fromkeys(new, cell)
                self._referred[cell] = self.is_reference(cell) | self.columns.of_cases(new)

    def _after_like_cases(self, own: Sequence[str], theirs: Sequence[str]) -> Mask:
        """Earlier cases pay one-time costs for later ones, which only `steady` does not feel."""
        same = []
        for case, other in zip(own, theirs, strict=False):
            if case != other:
                break
            same.append(case)
        like: Mask = self.columns.steady | self.columns.imports | self.columns.of_cases(same)
        return like

    def _summarise(self, cell: Cell, others: Mapping[Cell, Mask]) -> tuple[Summary, Mask]:
        """Of a cell against others, each in its columns; and the columns that were timed alone.

        First calls that were made side by side count only until there are some made alone.
        """
        key, version = (cell, *others), (self[cell].revision, len(self.references))
        if key in self._summaries and self._summaries[key][0] == version:
            return self._summaries[key][1:]
        rows: dict[int, Floats] = {}
        for other, columns in others.items():
            if other != cell:
                for number, ratios in self.ratios(cell, other).items():
                    rows[number] = np.where(columns, ratios, rows.get(number, math.nan))
        alone = self.columns.none()
        for number, row in rows.items():
            if self.rounds[number].times_start_alone:
                alone |= self.columns.startup & ~np.isnan(row)
        for number, row in rows.items():
            if not self.rounds[number].times_start_alone:
                row[alone] = math.nan
        summary = stats.summarise(rows or {0: self.columns.blank()}, self.policy)
        self._summaries[key] = version, summary, alone
        return summary, alone

    def _make_table(self) -> Table:
        columns = self.columns
        summaries = [self._summarise(cell, self._referred)[0] for cell in (*self.records, ())]
        usual = columns.blank()
        for reference, own in self._referred.items():
            usual = np.where(own, self[reference].levels(), usual)
        cells, levels = len(summaries), [usual] * len(summaries)

        pair_rows: dict[tuple[Cell, Cell], int] = {}
        for before, after in dict.fromkeys(each.ends for each in self.confirmations):
            pair_rows[before, after] = len(summaries)
            summaries.append(self._summarise(after, {before: ~columns.none()})[0])
            levels.append(self[before].levels())

        smaller = np.array(levels) + np.minimum([summary.mean for summary in summaries], 0)
        noise = columns.usual_noise(np.array(levels))
        found = stats.compare(summaries, cells, columns.thresholds(smaller), noise, self.policy)
        rows = {cell: number for number, cell in enumerate(self.records)}
        return Table(rows, pair_rows, found, columns.unexplained(found.mean, usual))
