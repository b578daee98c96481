"""What looks changed along a line. A lead only steers the search: none is a finding yet."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np

from wheelbisect.model import Cell, Line
from wheelbisect.search.crashes import gist
from wheelbisect.search.evidence import each
from wheelbisect.search.state import SearchState
from wheelbisect.search.stats import Floats, Mask, column_medians

SUSPICION = 3.5  # guessed standard errors
_MOST_ALIKE = 3  # of the untimed cases that fail in one way
_CELLS_TO_SEE_SCATTER = 4
_SCATTER_A_GAP = 1.48  # a normal standard deviation, in medians of the absolute value


@dataclass(frozen=True)
class Lead:
    line: Line
    before: Cell
    after: Cell
    column: int  # a failure has its case's `steady`
    change: float  # in logs; infinite for a failure
    inside: tuple[Cell, ...]  # the cells between the two that are not measured, and could be
    errors: float = math.inf  # how many guessed standard errors it amounts to
    strength: float = math.inf  # and how many thresholds
    rounds: float = 0  # of its less measured end
    is_span: bool = False  # no two neighbours account for it
    is_worse: bool = True  # or one of its ends is worse than the reference

    @property
    def is_failure(self) -> bool:
        return math.isinf(self.change)

    @property
    def is_plain(self) -> bool:
        return self.errors > 2 * SUSPICION


def find_leads(state: SearchState, lines: Sequence[Line]) -> list[Lead]:
    """Worse before better, and then the strongest first."""
    leads = [lead for line in lines for lead in _failures(state, line)]
    leads += [
        lead
        for line in lines
        if state.is_used(line.package, line.cells)
        for lead in _changes(state, line)
    ]
    return sorted(leads, key=lambda lead: (not lead.is_worse, -lead.strength))


def _failures(state: SearchState, line: Line) -> Iterator[Lead]:
    """Neighbours of which one fails and one works. A cell that fails only at times is neither."""
    records = {cell: state.evidence[cell] for cell in line.cells}
    failing = {case for record in records.values() for case in +record.failures}
    failing -= state.erratic
    cases = [case for case in state.question.cases if case in failing]

    @cache
    def followed(good: Cell, bad: Cell) -> set[str]:
        """One fault can fail a whole suite. The last good cell runs all of it in any case."""
        alike = defaultdict(list)
        for case in (c for c in cases if records[bad].fails(c) and records[good].works(c)):
            is_test = case in state.question.untimed
            alike[gist(records[bad].problems[case].detail) if is_test else (case,)].append(case)
        return {case for group in alike.values() for case in group[:_MOST_ALIKE]}

    for case in cases:
        known = [
            c
            for c, r in records.items()
            if r.fails(case) or (r.works(case) and not r.failures[case])
        ]
        for low, high in pairwise(known):
            found = any(s.case == case and not s.metric for s in state.steps_on(line, low, high))
            column = state.columns.index[case, "steady"]
            found |= state.refuted.get((low, high, column)) == math.inf
            worse = records[high].fails(case)
            if not found and case in (followed(low, high) if worse else followed(high, low)):
                between = line.between(low, high)
                inside = [
                    c for c in between if not (records[c].void or case in records[c].problems)
                ]
                change = math.inf * (worse - 0.5)
                yield Lead(line, low, high, column, change, (*inside,), is_worse=worse)


def _changes(state: SearchState, line: Line) -> Iterator[Lead]:
    numbers, table, unexplained = state.evidence.table()
    if len(cells := [cell for cell in line.cells if cell in numbers]) < 2:
        return
    rows = [numbers[cell] for cell in cells]
    own = np.array([state.evidence.reference_columns(cell) for cell in cells])
    count = table.count[rows]
    known = own | ((count > 0) & np.array([state.evidence[cell].may_run for cell in cells]))
    mean, guess = np.where(known, unexplained[rows], np.nan), np.where(own, 0, table.guess[rows])
    count, threshold = np.where(own, np.inf, count), table.threshold[rows]
    if len(cells) > _CELLS_TO_SEE_SCATTER:
        # Start-up beside other processes can scatter far more than a round or two reveal.
        scatter = np.nan_to_num(column_medians(np.abs(np.diff(mean, axis=0)))) * _SCATTER_A_GAP
        in_company = ~np.array([state.evidence[cell].alone for cell in cells]) & ~own
        guess = np.maximum(guess, scatter * (in_company & state.columns.startup & (count < 3)))
    reach = SUSPICION * guess / 2
    spread = np.fmax.reduce(mean) - np.fmin.reduce(mean)
    apart = np.fmax.reduce(mean - reach) > np.fmin.reduce(mean + reach)
    for column in each(apart & (spread > threshold.min(axis=0))):
        for stretch in _stretches(state, line, column, cells, known[:, column]):
            series = (rows[stretch, column] for rows in (mean, guess, count, threshold))
            for lead in _leads_in(state, line, column, [cells[at] for at in stretch], *series):
                # The two may differ only in that one lacks the figure that explains the other's.
                before, after = (table.mean[numbers[c], column] for c in (lead.before, lead.after))
                if (after - before) / lead.change > 0.5:
                    yield lead


def _stretches(
    state: SearchState, line: Line, column: int, cells: Sequence[Cell], known: Mask
) -> Iterator[list[int]]:
    """The measured cells between one confirmed step and the next."""
    steps = [s for s in state.steps_of(*state.columns.names[column]) if s.line is line]
    stretch: list[int] = []
    for at in each(known):
        ends = [line.position[cells[end]] for end in (*stretch[-1:], at)]
        if stretch and any(step.overlaps(*ends) for step in steps):
            yield stretch
            stretch = []
        stretch.append(at)
    yield stretch


def _leads_in(
    state: SearchState,
    line: Line,
    column: int,
    cells: Sequence[Cell],
    mean: Floats,
    guess: Floats,
    count: Floats,
    threshold: Floats,
) -> Iterator[Lead]:
    """The clearest rise and the clearest fall, each narrowed to the gap that holds it."""
    for sign in (1, -1) if len(cells) > 1 else ():
        height, reach = sign * mean, SUSPICION * guess / 2
        end = 1 + int(np.argmax((height - reach)[1:] - np.minimum.accumulate(height + reach)[:-1]))
        start = int(np.argmin((height + reach)[:end]))
        total, limit = height[end] - height[start], max(threshold[start], threshold[end])
        errors = total / max(guess[start], guess[end])
        if total <= limit or errors <= SUSPICION:
            continue
        low = start + _best_split(height[start : end + 1], guess[start : end + 1], limit)
        high, gap = low + 1, height[low + 1] - height[low]
        was_refuted = (cells[low], cells[high], column) in state.refuted
        if is_span := gap <= limit and (was_refuted or gap < total * 2 / 3):
            # Without the flat cells at its ends.
            slack = min(limit, total - limit) / 4
            low = max(at for at in range(start, end) if height[at] <= height[start] + slack)
            high = min(at for at in range(low + 1, end + 1) if height[at] >= height[end] - slack)
        between = () if is_span else line.between(cells[low], cells[high])
        yield Lead(
            line,
            cells[low],
            cells[high],
            column,
            change=mean[high] - mean[low],
            inside=tuple(c for c in between if state.may_ask(c)[column]),
            errors=errors,
            strength=total / limit,
            rounds=min(count[low], count[high]),
            is_span=is_span,
            is_worse=sign > 0 or mean[low] > limit,
        )


def _best_split(height: Floats, guess: Floats, threshold: float) -> int:
    """Where one step fits best by least squares, unless only another gap passes the threshold."""
    gaps = np.diff(height)
    weight = 1 / np.maximum(guess, guess[guess > 0].min()) ** 2
    left, sums = np.cumsum(weight)[:-1], np.cumsum(weight * height)[:-1]
    right, others = weight.sum() - left, (weight * height).sum() - sums
    best = int(np.argmax((others / right - sums / left) * np.sqrt(left * right)))
    return best if gaps[best] > threshold else int(np.argmax(gaps))
