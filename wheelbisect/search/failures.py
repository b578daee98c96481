"""Finds the first release in which a case fails, and the one that fixes it."""

from collections import defaultdict
from itertools import pairwise

from wheelbisect.search.inquiry import Inquiry
from wheelbisect.search.locate import choose_middle
from wheelbisect.search.model import Cell, Line, Step

_CONFIRMING_ROUNDS = 2


def find_failures(inquiry: Inquiry, line: Line) -> list[Step]:
    steps = []
    while gaps := _open_gaps(inquiry, line):
        (low, high, inside), cases = next(iter(gaps.items()))
        if inside:
            middle = choose_middle(inquiry, line, low, high, inside)
            inquiry.take([middle], cases, cold=False)
        else:
            steps += _confirm(inquiry, line, low, high, cases)
    return steps


def _open_gaps(
    inquiry: Inquiry, line: Line
) -> dict[tuple[Cell, Cell, tuple[Cell, ...]], list[str]]:
    """Neighbours of which one fails and one works, with the untried cells between them."""
    records = {cell: inquiry.evidence[cell] for cell in line.cells}
    failing = {case for record in records.values() for case in record.failures}
    gaps = defaultdict(list)
    for case in filter(failing.__contains__, inquiry.question.cases):
        # A cell that fails only at times marks no boundary.
        known = [
            cell
            for cell, record in records.items()
            if record.fails(case) or (case in record.passed and not record.failures[case])
        ]
        for low, high in pairwise(known):
            found = any(s.case == case and not s.metric for s in inquiry.steps_on(line, low, high))
            if not found and records[low].fails(case) != records[high].fails(case):
                between = line.between(low, high)
                untried = (c for c in between if not records[c].void)
                inside = tuple(c for c in untried if case not in records[c].problems)
                gaps[low, high, inside].append(case)
    return gaps


def _confirm(inquiry: Inquiry, line: Line, low: Cell, high: Cell, cases: list[str]) -> list[Step]:
    for _ in range(_CONFIRMING_ROUNDS):
        inquiry.ask({low: cases, high: cases}, cold=False, independent=True)
    steps = []
    for case in cases:
        for good, bad in ((low, high), (high, low)):
            works = inquiry.evidence[good]
            if inquiry.evidence[bad].fails(case) and not (works.void or works.failures[case]):
                steps.append(Step(line, low, high, case, None, worse=bad == high))
                # The last cell that works is now an end of this case's range.
                inquiry.anchors[good] = None
    inquiry.steps += steps
    return steps
