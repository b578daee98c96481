"""What the changes of single calls mean for the verdict and the pin.

Every release makes some calls slower and others faster. So a release is bad only for a call that
is wrong, fails, is no longer supported, or takes twice as long.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from wheelbisect.model import Cell, Judgement, Line
from wheelbisect.search.call_changes import CallChange, call_changes, looked_at
from wheelbisect.search.call_log import Fate, fate_of
from wheelbisect.search.columns import indices
from wheelbisect.search.evidence import Evidence


class _Stretch(NamedTuple):
    """The cells of a line in which one call does not change."""

    cells: Sequence[Cell]
    fate: Fate
    level: float  # the log of its time, against the first stretch


@dataclass
class _Harms:
    cells: set[Cell] = field(default_factory=set)
    changes: list[CallChange] = field(default_factory=list)


class CallAssessment:
    """`home` gives the position of the baseline's release on a line."""

    def __init__(self, evidence: Evidence, lines: Sequence[Line], home: Callable[[Line], int]):
        self._evidence, self._lines, self._home = evidence, lines, home
        self._least = math.log(evidence.policy.call_factor)
        self.changes = call_changes(evidence, lines) if evidence.question.calls else []
        self.confirmed = [each for each in self.changes if each.state == "confirmed"]
        self._harms = self._find_harms(self.confirmed)
        self.harms, self.shut_out = self._harms.changes, self._harms.cells

    def is_large(self, change: CallChange) -> bool:
        """Whether it could move the pin by itself."""
        return change.metric != "cold" and abs(change.change) >= self._least

    @cached_property
    def regressions(self) -> list[CallChange]:
        chosen = self._evidence.question.is_chosen
        return [each for each in self.harms if each.is_worse or chosen(each.line.package)]

    @cached_property
    def doubts(self) -> list[CallChange]:
        """The large changes that are not confirmed."""
        return [each for each in self.changes if each.state != "confirmed" and self.is_large(each)]

    @cached_property
    def cells(self) -> dict[Cell, Judgement]:
        """Those that their calls keep out of a pin."""
        losses = [each for each in self.doubts if each.is_worse]
        suspects = self._find_harms([*self.confirmed, *losses]).cells if losses else set()
        judged = dict.fromkeys(self.incomplete, Judgement.UNMEASURED)
        judged |= dict.fromkeys(suspects, Judgement.SUSPECT)
        return judged | dict.fromkeys(self.shut_out, Judgement.WORSE)

    @cached_property
    def incomplete(self) -> list[Cell]:
        """The cells that had no room for a call that the baseline ran."""
        log, baseline = self._evidence.calls, self._evidence.baseline
        if baseline not in log.counts:
            return []
        ran = log.fates(baseline) != Fate.UNKNOWN
        cells = dict.fromkeys(c for line in self._lines for c in looked_at(self._evidence, line))
        skipped = {c: indices(ran & (log.fates(c) == Fate.UNKNOWN)) for c in cells}
        return [cell for cell in cells if log.results[cell].keys() & skipped[cell]]

    @cached_property
    def fixes(self) -> list[CallChange]:
        """The oldest cures of the baseline's worst kind of call: broken, refused, or else slow."""
        gains: dict[tuple[Line, Fate], list[CallChange]] = defaultdict(list)
        for each in self.confirmed:
            is_later = each.line.position[each.before] >= self._home(each.line)
            if is_later and not each.is_worse and self.is_large(each):
                at_home = self._fate(self._evidence.baseline, each.column)
                is_cure = not each.metric and at_home > Fate.WORKS
                if self._fate(each.after, each.column) == Fate.WORKS and (each.metric or is_cure):
                    gains[each.line, Fate.WORKS if each.metric else at_home].append(each)
        worst, fixes = max((fate for _, fate in gains), default=None), []
        for (line, fate), own in gains.items():
            oldest = min(line.position[each.after] for each in own)
            fixes += [e for e in own if fate == worst and line.position[e.after] == oldest]
        return fixes

    @cached_property
    def fixed_cells(self) -> set[Cell]:
        """Those from a fix on, until a release undoes it."""
        fixed: set[Cell] = set()
        undone: set[Cell] = set()
        losses = defaultdict(list)
        for each in self.changes:
            if each.is_worse and self.is_large(each):
                losses[each.line, each.column].append(each.line.position[each.after])
        for fix in self.fixes:
            cells, start = fix.line.cells, fix.line.position[fix.after]
            end = min((at for at in losses[fix.line, fix.column] if at > start), default=len(cells))
            fixed.update(cells[start:end])
            undone.update(cells[end:])
        return fixed - undone

    def _fate(self, cell: Cell, column: int) -> Fate:
        result = self._evidence.calls.results[cell].get(column)
        return fate_of(result.status) if result else Fate.UNKNOWN

    def _find_harms(self, changes: Iterable[CallChange]) -> _Harms:
        by_call: dict[tuple[Line, int], list[CallChange]] = defaultdict(list)
        for each in changes:
            if each.metric != "cold":
                by_call[each.line, each.column].append(each)
        found = _Harms()
        for (line, _), own in by_call.items():
            own.sort(key=lambda each: line.position[each.after])
            home = sum(line.position[each.after] <= self._home(line) for each in own)
            stretches = self._stretches(line, own)
            is_bad = self._which_are_bad(line, stretches, home)
            for stretch, bad in zip(stretches, is_bad, strict=True):
                found.cells.update(stretch.cells if bad else ())
            for at, each in enumerate(own):
                near, far = (at, at + 1) if at >= home else (at + 1, at)
                is_worse_still = self._is_worse(stretches[far], stretches[near])
                if is_bad[far] and (is_worse_still or not is_bad[near]):
                    found.changes.append(each)
        return found

    def _stretches(self, line: Line, changes: Sequence[CallChange]) -> list[_Stretch]:
        """One before each of a call's changes, and one after the last."""
        first = next((each for each in changes if not each.metric), None)
        fate = self._fate(first.before, first.column) if first else Fate.WORKS
        stretches, start, level = [], 0, 0.0
        for each in changes:
            stretches.append(_Stretch(line.cells[start : line.position[each.after]], fate, level))
            start = line.position[each.after]
            if each.metric:
                level += each.change
            else:
                fate = self._fate(each.after, each.column)
        return [*stretches, _Stretch(line.cells[start:], fate, level)]

    def _which_are_bad(self, line: Line, stretches: Sequence[_Stretch], home: int) -> list[bool]:
        """Against the baseline's; and, unless the user chose that, against any since."""
        is_chosen, is_bad = self._evidence.question.is_chosen(line.package), []
        for at, stretch in enumerate(stretches):
            others = stretches[home : home + 1] if is_chosen or at < home else stretches[home:at]
            is_bad.append(any(self._is_worse(stretch, other) for other in others))
        return is_bad

    def _is_worse(self, one: _Stretch, other: _Stretch) -> bool:
        if one.fate != other.fate:
            return one.fate > other.fate
        return one.fate == Fate.WORKS and one.level - other.level >= self._least
