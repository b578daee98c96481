"""From the calls' confirmed changes to what the result says of them, one by one and in groups."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain

import numpy as np
from packaging.version import Version

from wheelbisect import nvidia
from wheelbisect.calls import RecordedJob, call_name
from wheelbisect.explanation import Engines
from wheelbisect.model import CallResult, Cell, Inventory, has_releases, moved
from wheelbisect.redact import anonymise
from wheelbisect.result import (
    CallGroup,
    CallKind,
    ChangedCall,
    Finding,
    Kind,
    Sweep,
    SweptCell,
    ratio_interval,
    rounded,
)
from wheelbisect.search.call_changes import CallChange, looked_at
from wheelbisect.search.call_log import COLD, STEADY, Fate
from wheelbisect.search.crashes import gist
from wheelbisect.search.judge import Assessment

_MOST_TRAITS = 4
_LEAST_GAIN = 1.1  # by which one more trait must improve the description
_AS_FINDING: dict[CallKind, Kind] = {
    "slower": "slower",
    "faster": "faster",
    "wrong-result": "wrong-result",
    "fails": "fails",
    "unsupported": "fails",
    "fixed": "fixed",
    "supported": "fixed",
}


class SweepAnalysis:
    def __init__(self, known: Assessment, inventory: Inventory, engines: Engines) -> None:
        self._engines = engines
        self._known, self._inventory, self._log = known, inventory, known.evidence.calls
        self._calls = [known.question.calls[case][line] for case, line in self._log.keys]
        self._traits = [list(call.traits()) for call in self._calls]
        self._levels = {c: self._log.levels(c, known.baseline) for c in self._cells()}
        # Parallel lines show the same change again. The one nearest the baseline speaks for all.
        distinct: dict[object, CallChange] = {}
        for each in sorted(known.calls.confirmed, key=lambda each: len(self._given(each))):
            ends = each.line.versions[each.before], each.line.versions[each.after]
            distinct.setdefault((each.line.package, ends, each.column, each.metric), each)
        changes = sorted(distinct.values(), key=self._rank)
        self._changed = {each: self._changed_call(each) for each in changes}

    @property
    def changed_calls(self) -> list[ChangedCall]:
        return list(self._changed.values())

    def findings(self) -> tuple[list[Finding], list[Finding]]:
        """One for each group of like changes: those that the verdict rests on, and the rest."""
        decisive, groups = self._decisive(), defaultdict(list)
        for change, told in self._changed.items():
            where = change.line, change.before, change.after
            # A forward and a backward pass share no kernel, and so no cause.
            how = told.kind, told.metric, gist(told.detail), bool(told.ratio) and told.call.backward
            groups[change in decisive, where, how].append(change)
        found: dict[bool, list[Finding]] = {True: [], False: []}
        for (decides, *_), changes in sorted(groups.items(), key=lambda pair: -len(pair[1])):
            found[decides].append(self._finding(changes))
        return found[True], found[False]

    def sweeps(self, recorded: Mapping[str, RecordedJob]) -> dict[str, Sweep]:
        sweeps = {}
        for case, calls in self._known.question.calls.items():
            columns = [at for at, key in enumerate(self._log.keys) if key[0] == case]
            cells = [self._swept_cell(cell, columns) for cell in self._levels]
            never_right = list(self._never_right(set(columns)))
            job = recorded.get(case)
            if job and any(group.status != "wrong-result" for group in never_right):
                job = job.without_share()
            sweeps[case] = Sweep(list(calls), cells, never_right, job)
        return sweeps

    def _cells(self) -> list[Cell]:
        evidence, lines = self._known.evidence, self._known.lines
        cells = [cell for line in lines for cell in looked_at(evidence, line)]
        return list(dict.fromkeys(cells)) or [c for c, own in self._log.looks.items() if own]

    def _given(self, change: CallChange) -> dict[str, str]:
        others = (pair for pair in change.before if pair not in self._known.baseline)
        return {axis: value for axis, value in others if axis != change.line.package}

    def _rank(self, change: CallChange) -> tuple[object, ...]:
        """By boundary, and the worst first. Of calls that fail, that is the smallest."""
        size = abs(change.change) if change.metric else math.inf
        place = change.line.package, change.line.position[change.after]
        return *place, -size, self._calls[change.column].products

    def _decisive(self) -> set[CallChange]:
        calls = self._known.calls
        if self._known.question.find == "fix":
            return {*calls.fixes, *(each for each in calls.harms if each.is_worse)}
        harmed = {(each.line, each.column) for each in calls.harms}
        gains = (each for each in calls.confirmed if calls.is_large(each) and not each.is_worse)
        return {*calls.harms, *(each for each in gains if (each.line, each.column) in harmed)}

    def _changed_call(self, change: CallChange) -> ChangedCall:
        line, column = change.line, change.column
        before, after = (self._log.results[cell][column] for cell in (change.before, change.after))
        told = ChangedCall(
            name=call_name(self._log.keys[column]),
            call=self._calls[column],
            package=line.package,
            kind=_kind(change, before, after),
            before=line.versions[change.before],
            after=line.versions[change.after],
            kernels=(before.kernels, after.kernels),
            given=self._given(change),
        )
        old, new = (self._engines.get((cell, column)) for cell in (change.before, change.after))
        if old or new:
            told.engines = old or [], new or []
        if change.metric:
            level = self._levels[change.before][COLD if change.metric == "cold" else STEADY, column]
            told.metric, told.ratio = change.metric, rounded(math.exp(change.change))
            told.interval = ratio_interval(
                change.change - change.margin, change.change + change.margin
            )
            told.seconds = rounded(math.exp(level)), rounded(math.exp(level + change.change))
        else:
            told.detail = anonymise((after if change.is_worse else before).detail)
        return told

    def _finding(self, changes: Sequence[CallChange]) -> Finding:
        first, worst = changes[0], self._changed[changes[0]]
        rest = self._comparable([first.before, first.after], worst.kind.endswith("supported"))
        status = "unsupported" if worst.kind.endswith("supported") else worst.kind
        return Finding(
            package=worst.package,
            kind=_AS_FINDING[worst.kind],
            case=worst.name,
            metric=worst.metric,
            before=worst.before,
            after=worst.after,
            untested=self._untested(first),
            ratio=worst.ratio,
            interval=worst.interval,
            cause="pair" if worst.given else "release",
            given=worst.given,
            moved=moved(self._inventory.installed, first.before, first.after),
            detail=f"{status}: {worst.detail}" if worst.detail else "",
            notes_url=nvidia.RELEASE_NOTES.get(nvidia.library_of(worst.package) or "", ""),
            calls=[self._changed[each].name for each in changes],
            common=self._in_common([each.column for each in changes], rest),
        )

    def _untested(self, change: CallChange) -> list[str]:
        line = change.line
        if not has_releases(self._known.question.axes, line.package):
            return []
        low, high = (Version(line.versions[cell]) for cell in (change.before, change.after))
        published = self._inventory.published.get(line.package, ())
        return [each for each in published if low < Version(each) < Version(high.public)]

    def _comparable(self, cells: Collection[Cell], with_refused: bool) -> list[int]:
        """The columns of the calls that ran in all of these cells."""
        left_out = [Fate.UNKNOWN] if with_refused else [Fate.UNKNOWN, Fate.REFUSED]
        ran = ~np.isin([self._log.fates(cell) for cell in cells], left_out).any(axis=0)
        columns: list[int] = np.flatnonzero(ran).tolist()
        return columns

    def _in_common(self, own: Sequence[int], among: Sequence[int]) -> str:
        others = sorted({*among} - {*own})
        return in_common([self._traits[at] for at in own], [self._traits[at] for at in others])

    def _swept_cell(self, cell: Cell, columns: Sequence[int]) -> SweptCell:
        seconds = np.exp(self._levels[cell][STEADY, columns]).tolist()
        known = self._log.results[cell]
        results = {self._log.keys[at][1]: known[at] for at in columns if at in known}
        return SweptCell(
            dict(cell),
            [None if math.isnan(each) else float(f"{each:.4g}") for each in seconds],
            {line: result.status for line, result in results.items() if result.status != "ok"},
        )

    def _never_right(self, columns: Collection[int]) -> Iterator[CallGroup]:
        """The calls that are not right in the baseline, and that no release changes."""
        changed = {each.column for each in self._known.calls.changes if not each.metric}
        groups = defaultdict(list)
        for column, result in self._log.results[self._known.baseline].items():
            if result.status != "ok" and column not in changed and column in columns:
                passes = any(self._log.counts[cell][Fate.WORKS, column] for cell in self._levels)
                groups[result.status, gist(result.detail), passes].append((column, result))
        for (status, _, passes), own in sorted(groups.items(), key=lambda pair: -len(pair[1])):
            own.sort(key=lambda pair: self._calls[pair[0]].products)
            rest = self._comparable(self._levels, with_refused=status == "unsupported")
            common = self._in_common([at for at, _ in own], rest) if status != "skipped" else ""
            names = [call_name(self._log.keys[at]) for at, _ in own]
            (first, result), *_ = own
            yield CallGroup(
                status, anonymise(result.detail), names, self._calls[first], common, passes
            )


def _kind(change: CallChange, before: CallResult, after: CallResult) -> CallKind:
    if change.metric:
        return "slower" if change.is_worse else "faster"
    if after.status in ("unsupported", "wrong-result"):
        return "unsupported" if after.status == "unsupported" else "wrong-result"
    if change.is_worse:
        return "fails"
    return "supported" if before.status == "unsupported" else "fixed"


def in_common(own: Sequence[Sequence[str]], others: Sequence[Sequence[str]]) -> str:
    """The few traits that best tell these calls from the others, as a sentence, or empty.

    Each step takes the trait that most raises precision times the square of recall.
    """
    total = len(own)
    chosen: list[str] = []
    best = total**3 / (total + len(others))
    while total > 1 and others and len(chosen) < _MOST_TRAITS:
        inside, outside = Counter(chain(*own)), Counter(chain(*others))
        merits = {t: n**3 / (n + outside[t]) for t, n in inside.items() if n > max(total / 2, 1)}
        trait = max(merits, key=merits.__getitem__, default="")
        if not trait or merits[trait] < _LEAST_GAIN * best:
            break
        best = merits[trait]
        chosen.append(trait)
        own, others = ([each for each in side if trait in each] for side in (own, others))
    if not chosen:
        return ""
    who = "Those calls all have" if len(own) == total else f"{len(own)} of the calls have"
    traits = " and ".join(filter(None, [", ".join(chosen[:-1]), chosen[-1]]))
    if not others:
        return f"{who} {traits}."
    return (
        f"{who} {traits}, as {len(others)} other {'call does' if len(others) == 1 else 'calls do'}."
    )
