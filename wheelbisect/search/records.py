"""What the samples of one cell have shown."""

import math
from collections import Counter
from collections.abc import Collection

import numpy as np

from wheelbisect.model import (
    FAILURES,
    IMPORT,
    CaseResult,
    Disturbance,
    Loaded,
    Question,
    Sample,
)
from wheelbisect.search.columns import Columns
from wheelbisect.search.stats import Floats, Mask, column_medians


class Record:
    def __init__(self, question: Question, columns: Columns, erratic: Collection[str]) -> None:
        """`erratic` is kept up to date with the cases that fail at times in the baseline too."""
        self._question, self._columns, self._erratic = question, columns, erratic
        self.void: Sample | None = None  # the sample that showed that the cell cannot be used
        self.samples = 0
        self.seconds = self.build_seconds = 0.0  # that its samples have cost, and its environment
        self.revision = 0  # goes up with each change
        # By round:
        self.rows: dict[int, Floats] = {}  # log figures
        self.cases_run: dict[int, tuple[str, ...]] = {}
        # By case:
        self.passed: Counter[str] = Counter()
        self.full_passes: Counter[str] = Counter()  # that went on beyond the first call
        self.failures: Counter[str] = Counter()
        self.problems: dict[str, CaseResult] = {}  # the latest failure or skip
        self.calls: dict[str, int] = {}  # the most that one process was watched for
        self.values: dict[str, list[str]] = {}
        self.matched: dict[str, str] = {}  # the latest line that --metric read
        self.rough: dict[str, int] = {}  # the round of a memory figure that is only a first run's
        # By column:
        self.may_run: Mask = columns.timed.copy()
        self.cut_off = columns.none()
        self._never_warm = columns.none()  # the first call was cut off
        self.asked = np.zeros(len(columns.names))
        # The proof of what ran:
        self.used: set[str] = set()
        self.loaded: dict[str, Loaded] = {}
        self.unimported: set[str] | None = None  # in every sample
        self.unproven: set[str] = set()
        self.avoided: Counter[Disturbance] = Counter()
        self.endured: Counter[Disturbance] = Counter()
        self._levels: tuple[int, Floats] | None = None

    @property
    def is_tried(self) -> bool:
        return self.revision > 0

    @property
    def is_dead(self) -> bool:
        """No case can run."""
        if self.void:
            return True
        cases = self._question.cases
        return len(self.problems) == len(cases) and not any(map(self.works, cases))

    def fails(self, case: str) -> bool:
        """One failure counts, unless the case fails at times in the baseline too."""
        if self.void or not self.failures[case]:
            return False
        return case not in self._erratic or not self.full_passes[case]

    def works(self, case: str) -> bool:
        return self.passed[case] > 0 and not self.fails(case)

    def runs(self, case: str) -> bool:
        """Whether it can be timed, which a wrong result does not prevent."""
        return self.works(case) or self.is_wrong(case)

    def is_wrong(self, case: str) -> bool:
        return self.fails(case) and self.problems[case].status == "wrong-result"

    def may_blame(self) -> Mask:
        """The columns in which a step may be sought. What is wrong may be quick for that."""
        wrong = {case for case in self.problems if self.is_wrong(case)}
        wrong |= {case for case, own in self._question.reported_by.items() if own in wrong}
        return self.may_run & ~self._columns.of_cases(wrong) if wrong else self.may_run

    def is_idle(self, case: str) -> bool:
        """It was skipped or turned down, and so neither passed nor failed."""
        return case in self.problems and not self.failures[case] and not self.passed[case]

    def has_run(self, case: str) -> bool:
        return self.passed[case] > 0 or case in self.problems

    def levels(self) -> Floats:
        """The log of each column's median, and NaN where there is no figure."""
        if not self._levels or self._levels[0] != self.revision:
            rows = np.array([*self.rows.values()] or [self._columns.blank()])
            self._levels = self.revision, column_medians(rows)
        return self._levels[1]

    def measured(self) -> Mask:
        return ~np.isnan(self.levels())

    def add_sample(self, number: int, sample: Sample, cases: tuple[str, ...]) -> None:
        """All but its cases' results."""
        self.revision += 1
        if sample.status != "ok":
            self.void = sample
            self.rows, self.values, self.loaded, self.rough = {}, {}, {}, {}
            self.passed, self.used = Counter(), set()
            self.may_run = self._columns.none()
            return
        self.samples += 1
        self.seconds += sample.seconds
        self.build_seconds += sample.build_seconds
        self.rows[number], self.cases_run[number] = self._columns.blank(), cases
        if sample.import_seconds:
            self._columns.write_figure(self.rows[number], IMPORT, "first", sample.import_seconds)
        self._add_proof(sample)

    def add_result(self, number: int, case: str, result: CaseResult) -> None:
        self.revision += 1
        if result.status != "ok":
            self.problems[case] = result
            if result.status in FAILURES:
                self.failures[case] += 1
            return
        self._columns.write(self.rows[number], case, result)
        if "memory" in result.figures:
            self._replace_rough_memory(number, case, result.is_rough)
        self.passed[case] += 1
        is_one_call = case in self._question.commands or case in self._question.untimed
        if result.calls > 1 or is_one_call:
            self.full_passes[case] += 1
        self.calls[case] = max(self.calls.get(case, 0), result.calls)
        if result.matched:
            self.matched[case] = result.matched
        if result.value:
            self.values.setdefault(case, []).append(result.value)
        if result.cut_off:
            own = self._columns.of_cases([case])
            self.cut_off |= own
            if result.calls <= 1 and not is_one_call:
                self._never_warm |= own & ~self._columns.startup

    def reject(self, number: int, case: str, failure: CaseResult) -> None:
        """Turns a pass into a failure, which keeps its figures."""
        self.passed -= Counter([case])
        self.full_passes -= Counter([case])
        self.add_result(number, case, failure)

    def bar_what_fails(self) -> None:
        """Brings `may_run` up to date."""
        if self.void:
            return
        columns = self._columns
        barred = columns.of_cases(case for case in self.problems if not self.runs(case))
        self.may_run = columns.timed & ~barred & ~self._never_warm
        if not (self.may_run & ~columns.imports).any():  # an import is timed beside a case
            self.may_run = columns.none()

    def _replace_rough_memory(self, number: int, case: str, is_rough: bool) -> None:
        """A first run's memory can raise a suspicion, and counts until there is another."""
        if case in self.rough:
            self.rows[self.rough.pop(case)][self._columns.index[case, "memory"]] = math.nan
        if is_rough:
            self.rough[case] = number

    def _add_proof(self, sample: Sample) -> None:
        self.used.update(sample.used)
        self.avoided.update(sample.avoided)
        self.endured.update(sample.endured)
        self.unproven.update(sample.unproven)
        if sample.cases and self.unimported is None:
            self.unimported = set(sample.unimported)
        elif sample.cases and self.unimported:
            self.unimported &= set(sample.unimported)
        for package, loaded in sample.loaded.items():
            earlier = self.loaded.get(package, loaded)
            files = sorted({*earlier.files, *loaded.files})
            self.loaded[package] = Loaded(loaded.version or earlier.version, files)
