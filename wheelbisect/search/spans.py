"""Changes that are real, but that no pair of neighbouring releases can be blamed for."""

from itertools import pairwise

import numpy as np

from wheelbisect.search.confirm import confirm
from wheelbisect.search.inquiry import Inquiry
from wheelbisect.search.model import Cell, Line, Step
from wheelbisect.search.pairs import members

_FLAT_SHARE = 0.2  # of the threshold


def confirm_span(inquiry: Inquiry, line: Line, low: Cell, high: Cell, column: int) -> list[Step]:
    cells = [low, *(c for c in line.between(low, high) if members(inquiry, c)[column]), high]
    while len(cells) > 2 and _is_flat(inquiry, low, cells[1], column):
        del cells[0]
    while len(cells) > 2 and _is_flat(inquiry, cells[-2], high, column):
        del cells[-1]
    lead = inquiry.compare(low, high).mean
    steps = confirm(inquiry, line, cells[0], cells[-1], inquiry.columns.only(column), lead)
    for step in steps:
        # It is drift only if no one gap is large enough to be the whole change.
        gaps = [inquiry.compare(*pair) for pair in pairwise(cells)]
        largest = max(gap.mean[column] * np.sign(step.change) + gap.margin[column] for gap in gaps)
        if len(gaps) > 1 and largest < abs(step.change) - step.margin:
            step.cause = "drift"
    return steps


def _is_flat(inquiry: Inquiry, before: Cell, after: Cell, column: int) -> bool:
    comparison = inquiry.compare(before, after)
    tiny = comparison.size < _FLAT_SHARE * comparison.threshold
    return bool((comparison.same & tiny)[column])
