"""Which calls moved between neighbouring releases, and what fresh rounds have made of that.

A look only chooses the calls. Their fresh rounds alone decide, at a level that all of them share.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from wheelbisect.model import Cell, Line
from wheelbisect.search import stats
from wheelbisect.search.call_log import COLD, STEADY, CallLog, Fate
from wheelbisect.search.columns import indices
from wheelbisect.search.evidence import Evidence
from wheelbisect.search.stats import Floats, Mask

CallMetric = Literal["steady", "cold"]
State = Literal["open", "confirmed", "refuted", "spent"]  # `spent` has had all its rounds
_ROWS = {"steady": STEADY, "cold": COLD}


@dataclass(frozen=True, eq=False)
class CallChange:
    line: Line
    before: Cell
    after: Cell
    column: int
    metric: CallMetric | None  # None where its fate changes
    change: float  # the log of after / before; infinite for a fate
    state: State = "open"
    margin: float = math.inf  # of the interval that is reported

    @property
    def is_worse(self) -> bool:
        return self.change > 0


def call_changes(evidence: Evidence, lines: Sequence[Line]) -> list[CallChange]:
    """All that moved, and are not refuted."""
    log = evidence.calls
    fates: list[CallChange] = []
    times: list[CallChange] = []
    first_calls: list[CallChange] = []
    noise = np.zeros(len(log.keys))
    for line in lines:
        cells = looked_at(evidence, line)
        if len(cells) > 1:
            levels = np.array([log.levels(cell, evidence.baseline) for cell in cells])
            fates += _moved_fates(evidence, line, cells)
            times += _moved_times(evidence, line, cells, levels[:, STEADY])
            first_calls += _slower_first_calls(evidence, line, cells, levels[:, COLD])
            if len(cells) > evidence.policy.window_share:
                noise = np.fmax(noise, stats.variance_of_gaps(levels[:, STEADY]))
    first_calls.sort(key=lambda each: -each.change)
    judged = [
        *_judge_fates(evidence, fates),
        *_judge_times(evidence, times, noise),
        *_judge_times(evidence, first_calls[: evidence.policy.most_first_calls], noise * 0),
    ]
    return [each for each in judged if each.state != "refuted"]


def looked_at(evidence: Evidence, line: Line) -> list[Cell]:
    cells = [cell for cell in line.cells if evidence.calls.looks.get(cell)]
    return [cell for cell in cells if any(map(evidence[cell].works, evidence.question.calls))]


def _neighbours(known: Mask) -> Iterator[tuple[int, int, Mask]]:
    """Pairs of rows, each with the columns that are known in both and in no row between."""
    last = np.full(known.shape[1], -1)
    for after, row in enumerate(known):
        for before in np.unique(last[row & (last >= 0)]).tolist():
            yield before, after, row & (last == before)
        last[row] = after


def _moved_fates(evidence: Evidence, line: Line, cells: Sequence[Cell]) -> Iterator[CallChange]:
    log = evidence.calls
    fates = np.array([log.fates(cell) for cell in cells])
    known = fates != Fate.UNKNOWN
    if evidence.baseline in log.counts and evidence.question.find != "fix":
        known &= ~_is_erratic(log, evidence.baseline)
    for before, after, columns in _neighbours(known):
        for column in indices(columns & (fates[before] != fates[after])):
            errors = sorted(log.results[cells[at]][column].error for at in (before, after))
            # An error that lies at the bound would fall now on one side of it, now on the other.
            if not errors[0] or errors[1] >= evidence.policy.call_factor * errors[0]:
                change = math.inf if fates[after, column] > fates[before, column] else -math.inf
                yield CallChange(line, cells[before], cells[after], column, None, change)


def _is_erratic(log: CallLog, cell: Cell) -> Mask:
    has_two_fates: Mask = (log.counts[cell] > 0).sum(axis=0) > 1
    return has_two_fates


def _moved_times(
    evidence: Evidence, line: Line, cells: Sequence[Cell], levels: Floats
) -> Iterator[CallChange]:
    policy = evidence.policy
    for before, after, columns in _neighbours(~np.isnan(levels)):
        change = levels[after] - levels[before]
        seconds = np.abs(np.exp(levels[after]) - np.exp(levels[before]))
        has_moved = np.abs(change) > policy.screened_share * math.log1p(policy.threshold)
        for column in indices(columns & has_moved & (seconds > policy.least_kernel_seconds)):
            size = float(change[column])
            yield CallChange(line, cells[before], cells[after], column, "steady", size)


def _slower_first_calls(
    evidence: Evidence, line: Line, cells: Sequence[Cell], levels: Floats
) -> Iterator[CallChange]:
    """For each pair, the call that lost the most time, if that is far beyond their scatter."""
    for before, after, columns in _neighbours(~np.isnan(levels)):
        change = levels[after] - levels[before]
        lost = np.exp(levels[after]) - np.exp(levels[before])
        is_far = columns & (change > math.log(evidence.policy.call_factor))
        is_far &= lost > evidence.policy.least_plan_seconds
        if is_far.any():
            column = int(np.argmax(np.where(is_far, lost, 0)))
            size = float(change[column])
            yield CallChange(line, cells[before], cells[after], column, "cold", size)


def _judge_times(
    evidence: Evidence, moved: Sequence[CallChange], noise: Floats
) -> Iterator[CallChange]:
    """`noise` is each call's variance by the looks, which can only widen its interval."""
    if not moved:
        return
    policy, (ratios, tries) = evidence.policy, _fresh_ratios(evidence.calls, moved)
    factor = 1 + policy.threshold if moved[0].metric == "steady" else policy.call_factor
    threshold, fresh = math.log(factor), stats.summarise(ratios, policy)
    known = noise[[each.column for each in moved]]
    margin = stats.margin_among_many(fresh, known, policy.false_finding_rate / len(moved), policy)
    shown = stats.margin_among_many(fresh, known, policy.tail, policy)
    for at, each in enumerate(moved):
        count, mean = fresh.count[at], float(fresh.mean[at])
        size, is_early = math.copysign(1, each.change) * mean, count < policy.fewest_rounds
        state: State = "open" if tries[at] < policy.call_rounds else "spent"
        if not is_early and size > max(threshold, margin[at]):
            yield replace(each, state="confirmed", change=mean, margin=float(shown[at]))
        elif count and size < (threshold / 2 if is_early else threshold):
            yield replace(each, state="refuted")
        else:
            yield replace(each, state=state, change=mean if count else each.change)


def _fresh_ratios(log: CallLog, moved: Sequence[CallChange]) -> tuple[dict[int, Floats], Floats]:
    """With a column for each change: the log ratios of each round, and how often it was tried."""
    places: dict[tuple[Cell, Cell], list[int]] = defaultdict(list)
    for at, each in enumerate(moved):
        places[each.before, each.after].append(at)
    row, tries = _ROWS[moved[0].metric or "steady"], np.zeros(len(moved))
    ratios = {-1: np.full(len(moved), math.nan)}
    for (before, after), own in places.items():
        columns = [moved[at].column for at in own]
        tries[own] = log.tries(before, after)[columns]
        for number in log.fresh[before].keys() & log.fresh[after].keys():
            found = (log.fresh[after][number] - log.fresh[before][number])[row, columns]
            ratios.setdefault(number, ratios[-1].copy())[own] = found
    return ratios, tries


def _judge_fates(evidence: Evidence, moved: Sequence[CallChange]) -> Iterator[CallChange]:
    """As for a case that fails: by Fisher's test, on fresh passes of the good side."""
    log, policy = evidence.calls, evidence.policy
    erratic = sum((_is_erratic(log, cell) for cell in log.counts), np.zeros(len(log.keys), bool))
    # What happens every time is no matter of chance, so only the others share the level.
    shared = policy.false_failure_rate / max(sum(erratic[each.column] for each in moved), 1)
    tries = {pair: log.tries(*pair) for pair in {(each.before, each.after) for each in moved}}
    cells = {line: looked_at(evidence, line) for line in {each.line for each in moved}}
    for each in moved:
        count = int(tries[each.before, each.after][each.column])
        tail = shared if erratic[each.column] else policy.false_failure_rate
        if count >= policy.fewest_rounds and _chance(log, each, cells[each.line]) <= tail:
            yield replace(each, state="confirmed")
        else:
            yield replace(each, state="open" if count < policy.call_rounds else "spent")


def _chance(log: CallLog, change: CallChange, cells: Sequence[Cell]) -> float:
    """That the two sides would differ so, if they were alike."""
    good, bad = (change.before, change.after) if change.is_worse else (change.after, change.before)
    own = log.counts[bad][:, change.column]
    fate = int(np.flatnonzero(own)[-1])
    if own[fate] < 2:
        return 1
    failures = runs = 0
    for cell in cells[cells.index(bad) :: 1 if change.is_worse else -1]:
        counts = log.counts[cell][:, change.column]
        if not counts[fate]:
            break
        failures, runs = failures + int(counts[fate]), runs + int(counts.sum())
    # Its look is what made it the good side, and may have been luck.
    passes = int(log.counts[good][:, change.column].sum()) - 1
    return stats.fisher(failures, runs, 0, passes)
