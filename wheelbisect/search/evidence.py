"""Every sample taken so far, and how each cell compares with the reference."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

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
    Round,
    Sample,
)
from wheelbisect.search import stats
from wheelbisect.search.stats import Comparison, Floats, Mask, Summary

_SMALLEST_IMPORT_CHANGE = 0.002


class Columns:
    """The layout of the statistics' arrays: one column for each metric of each case."""

    def __init__(
        self,
        cases: Sequence[str],
        threshold: float,
        limited: Mapping[str, Sequence[Metric]],
        untimed: Collection[str] = (),
    ) -> None:
        self.untimed = untimed
        self.strict = {*untimed}  # one failure counts, for as long as the baseline has had none
        self.cases, self.whole = list(cases), limited.keys() - {IMPORT}
        self.names = [(case, metric) for metric in METRICS for case in cases]
        self.index = {name: column for column, name in enumerate(self.names)}
        self.measurable: Mask = np.array([m in limited.get(c, METRICS) for c, m in self.names])
        self.timed: Mask = self.measurable & np.array([c not in untimed for c, _ in self.names])
        metrics = np.repeat(METRICS, len(cases))
        self.steady, self.first, self.cold, self.memory = (metrics == each for each in METRICS)
        self.startup: Mask = self.first | self.cold
        self._thresholds = np.log1p(np.where(self.steady, threshold, OTHER_THRESHOLD))
        # A whole process's figure may be in any unit.
        self._smallest = np.array(
            [SMALLEST_CHANGE[m] * (m != "steady" or c not in self.whole) for c, m in self.names]
        )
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
        chosen = mask.reshape(len(METRICS), -1).sum(axis=0) > 0
        return [self.cases[number] for number in each(chosen)]

    def thresholds(self, levels: Floats) -> Floats:
        """In logs, for figures whose own logs are `levels`."""
        found: Floats = np.fmax(self._thresholds, np.log1p(self._smallest * np.exp(-levels)))
        return found

    def logs(self, sample: Sample) -> Floats:
        row = [math.nan] * len(self.names)
        for case, result in sample.cases.items():
            for metric, figure in result.figures.items():
                row[self.index[case, metric]] = figure
        if sample.import_seconds and (IMPORT, "first") in self.index:
            row[self.index[IMPORT, "first"]] = sample.import_seconds
        figures = np.maximum(row, self.memory * MEBIBYTE)
        return np.where(self.measurable, np.log(figures), np.nan)


def each(mask: Mask) -> Iterator[int]:
    return iter(np.flatnonzero(mask).tolist())


@dataclass(frozen=True)
class Returned:
    """A value that one case gave in one sample."""

    cell: Cell
    round: int
    case: str
    value: str
    company: tuple[str, ...]  # the sample's cases, whose shared state may have shaped it


class Record:
    """What is known of one cell."""

    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        self.void: Sample | None = None  # the sample that showed that the cell cannot be used
        self.samples = 0
        self.seconds = self.build_seconds = 0.0  # that its samples have cost, and its environment
        # By round:
        self.rows: dict[int, Floats] = {}  # log figures
        self.ratios: dict[int, Floats] = {}  # the same, less the reference's
        self.case_counts: dict[int, int] = {}
        self.alone = columns.none()  # start-up columns that were timed with nothing beside them
        # By case:
        self.passed: Counter[str] = Counter()
        self.watched: Counter[str] = Counter()  # passes that went on beyond the first call
        self.failures: Counter[str] = Counter()
        self.problems: dict[str, CaseResult] = {}  # the latest failure or skip
        self.calls: dict[str, int] = {}  # the most that one process was watched for
        self.values: dict[str, list[str]] = {}
        self.matched: dict[str, str] = {}  # the latest line that --metric read
        self.companies: set[tuple[str, ...]] = set()
        self.may_run: Mask = columns.measurable.copy()
        self.cut_off = columns.none()
        self.measured = columns.none()
        self.asked = np.zeros(len(columns.names))
        self.used: set[str] = set()
        self.loaded: dict[str, Loaded] = {}
        self.unimported: set[str] | None = None  # in every sample
        self.unproven: set[str] = set()
        self.avoided: Counter[Disturbance] = Counter()
        self.endured: Counter[Disturbance] = Counter()
        self._summary: Summary | None = None

    @property
    def dead(self) -> bool:
        return not self.may_run.any()

    def fails(self, case: str) -> bool:
        """A timed case that has been seen to work even once is flaky, not failing."""
        is_excused = case in self.watched and case not in self._columns.strict
        return not self.void and self.failures[case] > 0 and not is_excused

    def works(self, case: str) -> bool:
        return case in self.passed and not self.fails(case)

    def levels(self) -> Floats:
        """The log of each column's median."""
        return stats.column_medians(self._stacked(self.rows))

    def summary(self) -> Summary:
        self._summary = self._summary or stats.summarise(self.ratios or {0: self.asked * math.nan})
        return self._summary

    def add(self, number: int, sample: Sample) -> None:
        self._summary = None
        if sample.status != "ok":
            self.void = sample
            self.rows, self.ratios, self.values, self.loaded = {}, {}, {}, {}
            self.passed, self.used = Counter(), set()
            self.may_run, self.measured = self._columns.none(), self._columns.none()
            return
        self.samples += 1
        self.seconds += sample.seconds
        self.build_seconds += sample.build_seconds
        self.companies.add(tuple(sample.cases))
        self._note_proof(sample)
        for case, result in sample.cases.items():
            self._note_result(case, result)
        self.bar_what_fails()
        self.rows[number], self.case_counts[number] = self._columns.logs(sample), len(sample.cases)
        self.measured |= self.rows[number] == self.rows[number]

    def add_ratios(self, number: int, ratios: Floats, alone: bool) -> None:
        """First calls that were made side by side count only until there are some made alone."""
        if not alone:
            ratios[self.alone] = math.nan
        elif (new := (ratios == ratios) & self._columns.startup & ~self.alone).any():
            for row in self.ratios.values():
                row[new] = math.nan
            self.alone |= new
        self.ratios[number] = ratios

    def reject(self, number: int, case: str, detail: str) -> None:
        """Turns a pass into a failure. The time that a wrong result took is of no interest."""
        self.passed -= Counter([case])
        self.watched -= Counter([case])
        summary, *diff = detail.split("\n")
        self._note_result(case, CaseResult("wrong-result", detail=summary, last_lines=diff))
        self.bar_what_fails()
        for rows in (self.rows, self.ratios):
            rows.get(number, self.asked * 0)[self._columns.of_case(case)] = math.nan
        self.measured, self._summary = np.isfinite(self._stacked(self.rows)).sum(axis=0) > 0, None

    def _note_proof(self, sample: Sample) -> None:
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

    def _note_result(self, case: str, result: CaseResult) -> None:
        if result.status != "ok":
            self.problems[case] = result
            self.failures[case] += result.status in FAILURES
            return
        self.passed[case] += 1
        if result.calls > 1 or case in self._columns.whole or case in self._columns.untimed:
            self.watched[case] += 1
        self.calls[case] = max(self.calls.get(case, 0), result.calls)
        if result.matched:
            self.matched[case] = result.matched
        if result.value:
            self.values.setdefault(case, []).append(result.value)
        if result.cut_off:
            self.cut_off |= self._columns.of_case(case)
            if result.calls <= 1 and case not in self._columns.whole:
                self.may_run &= ~self._columns.of_case(case) | self._columns.startup

    def bar_what_fails(self) -> None:
        for case in self.problems if not self.void else ():
            self.may_run[self._columns.of_case(case)] = self.works(case)
        if self.problems:
            imports = self._columns.imports
            self.may_run[imports] = (self.may_run & ~imports & self._columns.measurable).any()
            self.may_run &= self._columns.measurable

    def _stacked(self, rows: Mapping[int, Floats]) -> Floats:
        return np.array([*rows.values()] or [self.asked * math.nan])


class Evidence:
    def __init__(self, columns: Columns) -> None:
        self.columns = columns
        self.records: dict[Cell, Record] = {}
        # What each case is compared with: the baseline, or else the first cell in which it works.
        self.references: dict[str, Cell] = {}
        self._referred: dict[Cell, Mask] = {}
        self.rounds = 0
        self.unchecked: list[Returned] = []  # not yet compared with the baseline's values
        self._untried = Record(columns)
        self._table: tuple[dict[Cell, int], Comparison, Floats] | None = None

    def __getitem__(self, cell: Cell) -> Record:
        return self.records.get(cell, self._untried)

    def add(self, round: Round, samples: Sequence[Sample]) -> None:
        for sample in samples:
            if sample.cell not in self.records:
                self.records[sample.cell] = Record(self.columns)
            self.records[sample.cell].add(self.rounds, sample)
            self.unchecked += [
                Returned(sample.cell, self.rounds, case, result.value, tuple(sample.cases))
                for case, result in sample.cases.items()
                if result.value
            ]
        rows = {s.cell: self[s.cell].rows[self.rounds] for s in samples if s.status == "ok"}
        for reference, columns in self._referred.items():
            for cell in rows.keys() - {reference} if reference in rows else ():
                like = self._in_like_company(round.cases[cell], round.cases[reference])
                ratios = self[cell].ratios.get(self.rounds, np.full(len(columns), math.nan))
                ratios = np.where(columns & like, rows[cell] - rows[reference], ratios)
                self[cell].add_ratios(self.rounds, ratios, round.purpose == "start" and round.alone)
        self.rounds, self._table = self.rounds + 1, None

    def reject(self, returned: Returned, detail: str) -> None:
        self.records[returned.cell].reject(returned.round, returned.case, detail)
        self._table = None

    def excuse(self, case: str) -> None:
        """It fails at times in the baseline too, so one failure no longer tells."""
        self.columns.strict.discard(case)
        for record in self.records.values():
            record.bar_what_fails()

    def keep_only(self, cells: Collection[Cell]) -> None:
        self.records = {cell: record for cell, record in self.records.items() if cell in cells}
        self._table = None

    def refer(self, case: str, cell: Cell) -> None:
        self.references[case], self._table = cell, None
        self._referred[cell] = self._referred.get(cell, False) | self.columns.of_case(case)

    def table(self) -> tuple[dict[Cell, int], Comparison, Floats]:
        """Each cell's row, the comparisons, and the means without what a contained metric explains.

        The last row is for a cell that was not tried.
        """
        if self._table is None:
            rows = {cell: number for number, cell in enumerate(self.records)}
            summaries = [record.summary() for record in (*self.records.values(), self._untried)]
            levels = self._untried.levels()
            for reference, columns in self._referred.items():
                levels = np.where(columns, self[reference].levels(), levels)
            smaller = levels + np.minimum([summary.mean for summary in summaries], 0)
            # Memory moves by about a MiB, which is far less than what counts as a change.
            usual = levels + self.columns.memory * math.log(SMALLEST_CHANGE["memory"] / MEBIBYTE)
            found = stats.compare(summaries, *map(self.columns.thresholds, (smaller, usual)))
            self._table = rows, found, _unexplained(found.mean, levels)
        return self._table

    def against_reference(self, cell: Cell) -> Comparison:
        rows, table, _ = self.table()
        return table[rows.get(cell, -1)]

    def reference_columns(self, cell: Cell) -> Mask:
        return self._referred.get(cell, self.columns.none()) & self[cell].measured

    def referred(self, others_than: Cell) -> Mask:
        return sum((m for c, m in self._referred.items() if c != others_than), self.columns.none())

    def _in_like_company(self, own: Sequence[str], theirs: Sequence[str]) -> Mask:
        """Earlier cases pay one-time costs for later ones, which only `steady` does not feel."""
        like: Mask = self.columns.steady | self.columns.imports | (own == theirs)
        for case, other in zip(own, theirs, strict=False) if own != theirs else ():
            if case != other:
                break
            like |= self.columns.of_case(case)
        return like


def _unexplained(mean: Floats, levels: Floats) -> Floats:
    """A first call holds one steady call, and a cold call holds a first one."""
    steady, first, cold, memory = np.split(mean, len(METRICS), axis=1)
    level = np.split(levels, len(METRICS))

    def beyond(outer: Floats, inner: Floats, share: Floats) -> Floats:
        explained = np.log1p(np.nan_to_num(np.exp(np.minimum(share, 0))) * np.expm1(inner))
        rest: Floats = np.clip(outer - explained, np.minimum(outer, 0), np.maximum(outer, 0))
        return rest

    rest = beyond(
        beyond(cold, first, level[1] - level[2]), steady * np.isnan(level[1]), level[0] - level[2]
    )
    return np.hstack([steady, beyond(first, steady, level[0] - level[1]), rest, memory])
