"""What each call of the calls files did in each cell. Its arrays have one column a call."""

import math
from collections import defaultdict
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from wheelbisect.calls import CallKey
from wheelbisect.model import CallResult, CaseStatus, Cell, Question, Round, Sample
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
    """A *look* runs every call. A *fresh* round runs only some, to confirm what a look showed."""

    def __init__(self, question: Question) -> None:
        self.keys: list[CallKey] = [(c, n) for c, calls in question.calls.items() for n in calls]
        self._columns = {key: column for column, key in enumerate(self.keys)}
        # By cell:
        self.counts: dict[Cell, Counts] = {}  # with a row for each fate
        self.results: dict[Cell, dict[int, CallResult]] = defaultdict(
            dict
        )  # the first of its worst
        # By cell and round:
        self.looks: dict[Cell, dict[int, Floats]] = defaultdict(dict)  # log figures
        self.fresh: dict[Cell, dict[int, Floats]] = defaultdict(dict)
        self._asked: dict[Cell, dict[int, Mask]] = defaultdict(dict)

    def add(self, number: int, round: Round, sample: Sample) -> None:
        cell, size = sample.cell, len(self.keys)
        if round.calls is not None:
            asked = [(case, n) for case, lines in round.calls[cell].items() for n in lines]
            self._asked[cell][number] = np.zeros(size, dtype=bool)
            self._asked[cell][number][[self._columns[key] for key in asked]] = True
        if round.purpose == "check" or not any(each.by_call for each in sample.cases.values()):
            return
        counts = self.counts.setdefault(cell, np.zeros((len(Fate) - 1, size), dtype=int))
        figures, kept = np.full((2, size), math.nan), self.results[cell]
        for case, result in sample.cases.items():
            for line, own in result.by_call.items():
                column, fate = self._columns[case, line], fate_of(own.status)
                figures[:, column] = own.seconds or math.nan, own.first or math.nan
                if fate != Fate.UNKNOWN:
                    counts[fate, column] += 1
                if column not in kept or fate > fate_of(kept[column].status):
                    kept[column] = own
        (self.looks if round.calls is None else self.fresh)[cell][number] = np.log(figures)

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
