"""What each call of the calls files did in each cell. Its arrays have one column a call."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from wheelbisect.calls import CallKey
from wheelbisect.model import CallResult, CaseResult, CaseStatus, Cell, Question, Round, Sample
from wheelbisect.policy import Policy
from wheelbisect.search.stats import Floats, Mask

Counts = NDArray[np.int_]
STEADY, COLD = 0, 1  # the rows of a sample's figures


class Fate(IntEnum):
    """How a call ends, from the best to the worst."""

    UNKNOWN = -1
    WORKS = 0
    REFUSED = 1
    BROKEN = 2


def fate_of(status: CaseStatus) -> Fate:
    known = {"ok": Fate.WORKS, "skipped": Fate.UNKNOWN, "unsupported": Fate.REFUSED}
    return known.get(status, Fate.BROKEN)


class CallLog:
    """A *look* runs every call, or after the first a spot check of them. A *fresh* round runs
    those that moved, to confirm what the looks showed."""

    def __init__(self, question: Question, policy: Policy) -> None:
        self._files, self._spot_calls = question.calls, policy.spot_calls
        self._job_files = question.job_calls
        self.keys: list[CallKey] = [(c, n) for c, calls in question.calls.items() for n in calls]
        self._columns = {key: column for column, key in enumerate(self.keys)}
        # By cell:
        self.counts: dict[Cell, Counts] = {}  # with a row for each fate
        self.results: dict[Cell, dict[int, CallResult]] = defaultdict(dict)  # first of the worst
        # By cell and case, each line's seconds by its count in the first look:
        self._first: dict[tuple[Cell, str], dict[int, float]] = {}
        # By cell and round:
        self.looks: dict[Cell, dict[int, Floats]] = defaultdict(dict)  # log figures
        self.fresh: dict[Cell, dict[int, Floats]] = defaultdict(dict)
        self._asked: dict[Cell, dict[int, Mask]] = defaultdict(dict)

    def add(self, number: int, round: Round, sample: Sample) -> None:
        cell, size = sample.cell, len(self.keys)
        if round.calls and round.confirms_calls:
            asked = [(case, n) for case, lines in round.calls[cell].items() for n in lines]
            self._asked[cell][number] = np.zeros(size, dtype=bool)
            self._asked[cell][number][[self._columns[key] for key in asked]] = True
        if round.purpose == "check" or not any(each.by_call for each in sample.cases.values()):
            return
        counts = self.counts.setdefault(cell, np.zeros((len(Fate) - 1, size), dtype=int))
        figures, kept = np.full((2, size), math.nan), self.results[cell]
        for case, result in sample.cases.items():
            if result.status != "ok":  # a file that fails as a whole is judged as a case
                continue
            for line, own in result.by_call.items():
                column, fate = self._columns[case, line], fate_of(own.status)
                figures[:, column] = own.seconds or math.nan, own.first or math.nan
                if fate != Fate.UNKNOWN:
                    counts[fate, column] += 1
                if column not in kept or fate > fate_of(kept[column].status):
                    kept[column] = own
        (self.fresh if round.confirms_calls else self.looks)[cell][number] = np.log(figures)

    def spot_check(
        self, cases: Mapping[Cell, Sequence[str]]
    ) -> dict[Cell, dict[str, list[int]]] | None:
        """The lines that will do for another total, if all of these have had a full look."""
        files = {cell: [c for c in own if c in self._files] for cell, own in cases.items()}
        pairs = [(cell, case) for cell, own in files.items() for case in own]
        is_long = any(len(self._files[case]) > self._spot_calls for _, case in pairs)
        if not is_long or not all(pair in self._first for pair in pairs):
            return None
        lines = {case: list(self._spots(case)) for _, case in pairs}
        return {cell: {case: lines[case] for case in own} for cell, own in files.items()}

    def add_totals(self, round: Round, samples: Sequence[Sample]) -> None:
        """Gives each file its figures, over the calls that ran in all of the samples."""
        if round.purpose not in ("time", "start") or round.confirms_calls:
            return
        for case, calls in self._files.items():
            results = {s.cell: s.cases[case] for s in samples if case in s.cases}
            times = {}
            for cell, result in results.items():
                timed = {n: own.seconds for n, own in result.by_call.items() if own.seconds}
                if timed:
                    times[cell] = {n: seconds * calls[n].count for n, seconds in timed.items()}
                    self._first.setdefault((cell, case), times[cell])
            totals = self._spot_totals(case, times) if round.calls else _common_sums(times)
            for cell, total in totals.items():
                results[cell].figures["steady"] = total
            if case in self._job_files and not round.calls:
                _add_first_calls(results)

    def _spots(self, case: str) -> Counter[int]:
        """Lines at even steps through the file's time, each with how many steps fall on it."""
        times = next(own for (_, name), own in self._first.items() if name == case)
        ends = np.cumsum(list(times.values()))
        steps = (np.arange(self._spot_calls) + 0.5) * ends[-1] / self._spot_calls
        lines = list(times)
        return Counter(lines[at] for at in np.searchsorted(ends, steps))

    def _spot_totals(
        self, case: str, times: Mapping[Cell, Mapping[int, float]]
    ) -> dict[Cell, float]:
        """Each first look's total, moved by as much as the spot check's calls have moved since."""
        first = {cell: self._first[cell, case] for cell in times}
        spots = list(self._spots(case).elements())
        spots = [n for n in spots if all(n in own for own in (*times.values(), *first.values()))]
        if not spots:
            return {}
        totals = {}
        for cell, total in _common_sums(first).items():
            totals[cell] = total * sum(times[cell][n] / first[cell][n] for n in spots) / len(spots)
        return totals

    def fates(self, cell: Cell) -> Counts:
        """The worst that was ever seen, since one failure counts."""
        seen = self.counts[cell] > 0
        worst_first = Fate.BROKEN, Fate.REFUSED, Fate.WORKS
        return np.select([seen[fate] for fate in worst_first], worst_first, Fate.UNKNOWN)

    def levels(self, cell: Cell, baseline: Cell) -> Floats:
        """Its log figures by its looks, as if all had been on one device."""
        rows, home = [], self.looks[baseline]
        for number, figures in self.looks[cell].items():
            row = figures.copy()
            if number in home:
                row[STEADY] -= np.nan_to_num(home[number] - next(iter(home.values())))[STEADY]
            rows.append(row)
        present = (~np.isnan(rows)).sum(axis=0)
        return np.where(present, np.nansum(rows, axis=0) / np.maximum(present, 1), math.nan)

    def tries(self, before: Cell, after: Cell) -> Counts:
        """In how many fresh rounds each call was asked of both."""
        count = np.zeros(len(self.keys), dtype=int)
        for number, asked in self._asked[before].items():
            if number in self._asked[after]:
                count += asked & self._asked[after][number]
        return count


def _add_first_calls(results: Mapping[Cell, CaseResult]) -> None:
    """A plan for each of many shapes can cost more than all of a short job's kernels."""
    firsts = {}
    for cell, result in results.items():
        own = {line: call.first for line, call in result.by_call.items() if call.first}
        if own:
            firsts[cell] = own
    for cell, total in _common_sums(firsts).items():
        results[cell].figures["cold"] = total


def _common_sums(times: Mapping[Cell, Mapping[int, float]]) -> dict[Cell, float]:
    lines = [n for n in next(iter(times.values()), {}) if all(n in own for own in times.values())]
    return {cell: sum(own[n] for n in lines) for cell, own in times.items() if lines}
