"""Every sample taken so far, and the comparisons that follow from them."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from wheelbisect.model import (
    FAILURES,
    IMPORT,
    MEBIBYTE,
    METRICS,
    OTHER_THRESHOLD,
    SMALLEST_CHANGE,
    CaseResult,
    Cell,
    Disturbance,
    Loaded,
    Metric,
    Sample,
)
from wheelbisect.search import stats
from wheelbisect.search.stats import Comparison, Differences, Estimate, Floats, Mask, Noise

_SMALLEST_IMPORT_CHANGE = 0.05

ENOUGH_ALONE = 3
_UNLIKE_THE_POOL = 1.5


class Columns:
    """The layout of the statistics' arrays: one column for each metric of each case."""

    def __init__(
        self, cases: Sequence[str], threshold: float, limited: Mapping[str, Sequence[Metric]]
    ) -> None:
        self.cases = list(cases)
        self.names = [(case, metric) for metric in METRICS for case in cases]
        self.index = {name: column for column, name in enumerate(self.names)}
        self.measurable: Mask = np.array([m in limited.get(c, METRICS) for c, m in self.names])
        metrics = np.repeat(METRICS, len(cases))
        self.of_metric: dict[Metric, Mask] = {metric: metrics == metric for metric in METRICS}
        self.steady, self.cold = self.of_metric["steady"], self.of_metric["cold"]
        self.startup = self.of_metric["first"] | self.cold
        self._thresholds = np.log1p(np.where(self.steady, threshold, OTHER_THRESHOLD))
        self._smallest = np.array([SMALLEST_CHANGE[metric] for _, metric in self.names])
        self.imports = self.of_case(IMPORT) if IMPORT in cases else self.none()
        self._smallest[self.imports] = _SMALLEST_IMPORT_CHANGE

    def none(self) -> Mask:
        return np.zeros(len(self.names), dtype=bool)

    def only(self, column: int) -> Mask:
        mask = self.none()
        mask[column] = True
        return mask

    def of_case(self, case: str) -> Mask:
        mask = self.none()
        mask[self.index[case, "steady"] :: len(self.cases)] = True
        return mask

    def cases_in(self, mask: Mask) -> list[str]:
        chosen = mask.reshape(len(METRICS), -1).any(axis=0)
        return [self.cases[number] for number in np.flatnonzero(chosen)]

    def thresholds(self, levels: Floats) -> Floats:
        """In logs, for figures whose own logs are `levels`."""
        found: Floats = np.fmax(self._thresholds, np.log1p(self._smallest * np.exp(-levels)))
        return found


def each(mask: Mask) -> Iterator[int]:
    return iter(np.flatnonzero(mask).tolist())


@dataclass(frozen=True)
class Returned:
    """A value that one case gave in one sample."""

    cell: Cell
    block: int
    case: str
    value: str
    company: tuple[str, ...]  # the sample's cases, whose shared state may have shaped it


class Record:
    """What is known of one cell."""

    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        self.void: Sample | None = None  # the sample that showed that the cell cannot be used
        self.samples = 0
        self.rows: dict[int, Floats] = {}  # log figures, by block
        self.case_counts: dict[int, int] = {}  # by block
        self.passed: Counter[str] = Counter()
        self.failures: Counter[str] = Counter()
        self.problems: dict[str, CaseResult] = {}  # the latest failure or skip of each case
        self.values: dict[str, list[str]] = {}  # by case
        self.companies: set[tuple[str, ...]] = set()
        self.may_run: Mask = columns.measurable.copy()
        self.measured: Mask = columns.none()
        self.used: set[str] = set()
        self.loaded: dict[str, Loaded] = {}
        self.unimported: set[str] | None = None  # in every sample
        self.unproven: set[str] = set()
        self.avoided: Counter[Disturbance] = Counter()
        self.endured: Counter[Disturbance] = Counter()
        self._levels: Floats | None = None

    @property
    def dead(self) -> bool:
        return not self.may_run.any()

    def fails(self, case: str) -> bool:
        """A case that has passed even once is flaky, not failing."""
        return not self.void and self.failures[case] > 0 and case not in self.passed

    def levels(self) -> Floats:
        """The log of each column's median."""
        if self._levels is None:
            rows = np.array(list(self.rows.values())).reshape(-1, len(self.measured))
            self._levels = stats.column_medians(rows)
        return self._levels

    def add(self, block: int, sample: Sample) -> None:
        self._levels = None
        if sample.status != "ok":
            self.void = sample
            self.rows, self.passed, self.used, self.loaded = {}, Counter(), set(), {}
            self.values = {}
            self.may_run, self.measured = self._columns.none(), self._columns.none()
            return
        self.samples += 1
        self.companies.add(tuple(sample.cases))
        self.used.update(sample.used)
        self.avoided.update(sample.avoided)
        self.endured.update(sample.endured)
        self.unproven.update(sample.unproven)
        earlier_unimported = sample.unimported if self.unimported is None else self.unimported
        if sample.cases:
            self.unimported = {*earlier_unimported} & {*sample.unimported}
        for package, loaded in sample.loaded.items():
            earlier = self.loaded.get(package, loaded)
            files = sorted({*earlier.files, *loaded.files})
            self.loaded[package] = Loaded(loaded.version or earlier.version, files)
        row, index = [math.nan] * len(self.measured), self._columns.index
        for case, result in sample.cases.items():
            if result.status == "ok":
                self.passed[case] += 1
            else:
                self.problems[case] = result
                self.failures[case] += result.status in FAILURES
            if result.value:
                self.values.setdefault(case, []).append(result.value)
            for metric, figure in result.figures.items():
                row[index[case, metric]] = max(figure, MEBIBYTE) if metric == "memory" else figure
        if sample.import_seconds and (IMPORT, "first") in index:
            row[index[IMPORT, "first"]] = sample.import_seconds
        self._bar_what_never_passed()
        self.rows[block], self.case_counts[block] = np.log(row), len(sample.cases)
        self.measured |= self.rows[block] == self.rows[block]

    def reject(self, block: int, case: str, detail: str) -> None:
        """Turns a pass into a failure. The time that a wrong result took is of no interest."""
        self.passed -= Counter([case])
        self.failures[case] += 1
        self.problems[case] = CaseResult("wrong-result", detail=detail)
        self._bar_what_never_passed()
        self.rows[block][self._columns.of_case(case)] = math.nan
        self.measured = np.isfinite(list(self.rows.values())).sum(axis=0) > 0
        self._levels = None

    def _bar_what_never_passed(self) -> None:
        for case in self.problems:
            self.may_run[self._columns.of_case(case)] = case in self.passed
        imports = self._columns.imports
        self.may_run[imports] = (self.may_run & ~imports & self._columns.measurable).any()
        self.may_run &= self._columns.measurable


class Evidence:
    def __init__(self, columns: Columns) -> None:
        self.columns = columns
        self.records: dict[Cell, Record] = {}
        self.blocks = 0
        self.unchecked: list[Returned] = []  # not yet compared with the baseline's values
        self._untried = Record(columns)
        self._single_case_blocks: set[int] = set()
        self._neighbours: dict[tuple[Cell, Cell], None] = {}
        self._differences: dict[tuple[Cell, Cell, int], tuple[int, Differences]] = {}
        self._estimates: dict[tuple[Cell, Cell], Estimate] = {}
        self._comparisons: dict[tuple[Cell, Cell, Cell], Comparison] = {}
        self._noise: Noise | None = None

    def __getitem__(self, cell: Cell) -> Record:
        return self.records.get(cell, self._untried)

    def add(self, block: Sequence[Sample]) -> None:
        for sample in block:
            if sample.cell not in self.records:
                self.records[sample.cell] = Record(self.columns)
            self.records[sample.cell].add(self.blocks, sample)
            self.unchecked += [
                Returned(sample.cell, self.blocks, case, result.value, tuple(sample.cases))
                for case, result in sample.cases.items()
                if result.value
            ]
        if len({case for sample in block for case in sample.cases}) <= 1:
            self._single_case_blocks.add(self.blocks)
        self._neighbours |= dict.fromkeys(
            pairwise(sorted(s.cell for s in block if s.status == "ok"))
        )
        self.blocks += 1
        self._estimates, self._comparisons, self._noise = {}, {}, None

    def reject(self, returned: Returned, detail: str) -> None:
        self.records[returned.cell].reject(returned.block, returned.case, detail)
        self._differences, self._estimates, self._comparisons, self._noise = {}, {}, {}, None

    def compare(self, before: Cell, after: Cell, hub: Cell) -> Comparison:
        """From the blocks that held both cells, or through `hub` where that says more."""
        key = before, after, hub
        if key not in self._comparisons:
            found = self._estimate(before, after)
            if hub not in (before, after):
                legs = self._estimate(hub, before), self._estimate(hub, after)
                found = stats.narrower(found, *legs)
            self._comparisons[key] = Comparison(found, self._thresholds(before, after))
        return self._comparisons[key]

    def compare_fresh(self, before: Cell, after: Cell, first_block: int) -> Comparison:
        """From recent blocks only. What looks like outliers may be a case's slow mode: be wary."""
        noise = replace(self.noise(), sd=self.noise().wary_sd)
        found = stats.estimate(self._differences_of(before, after, first_block), noise)
        # Forks of one parent can agree more than new parents do, and the pool then says nothing.
        apart = found.error > _UNLIKE_THE_POOL * np.maximum(found.usual_error, found.least_error)
        own_degrees = np.minimum(found.degrees, found.count - 1)
        found = replace(found, degrees=np.where(apart, own_degrees, found.degrees))
        return Comparison(found, self._thresholds(before, after))

    def noise(self) -> Noise:
        if self._noise is None:
            pairs = [self._differences_of(*pair, 0) for pair in self._neighbours]
            empty = Differences(np.empty((0, len(self.columns.names))))
            self._noise = stats.pool_noise(pairs or [empty])
        return self._noise

    def _thresholds(self, before: Cell, after: Cell) -> Floats:
        return self.columns.thresholds(np.fmin(self[before].levels(), self[after].levels()))

    def _estimate(self, before: Cell, after: Cell) -> Estimate:
        key = before, after
        if key not in self._estimates:
            self._estimates[key] = stats.estimate(self._differences_of(*key, 0), self.noise())
        return self._estimates[key]

    def _differences_of(self, before: Cell, after: Cell, first_block: int) -> Differences:
        old, new = self[before].rows, self[after].rows
        blocks = sorted(block for block in old.keys() & new.keys() if block >= first_block)
        key = before, after, first_block
        if key in self._differences and self._differences[key][0] == len(blocks):
            return self._differences[key][1]
        values = np.array([new[block] for block in blocks]) - [old[block] for block in blocks]
        values = values.reshape(-1, len(self.columns.names))
        # Earlier cases warm shared state, so start-up figures of a case alone outrank the others.
        alone = np.array([block in self._single_case_blocks for block in blocks], dtype=bool)
        if alone.any():
            enough = (values[alone] == values[alone]).sum(axis=0) >= ENOUGH_ALONE
            values[np.ix_(~alone, enough & self.columns.startup)] = np.nan
        self._differences[key] = len(blocks), Differences(values)
        return self._differences[key][1]
