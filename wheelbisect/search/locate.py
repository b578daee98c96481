"""Bisection: from two cells that differ to the neighbouring releases between which they do."""

import math
from collections import defaultdict

import numpy as np

from wheelbisect.search.columns import each
from wheelbisect.search.confirm import confirm
from wheelbisect.search.inquiry import Inquiry
from wheelbisect.search.model import Cell, Line, Step
from wheelbisect.search.stats import Comparison, Mask

_LOOKS = (0, 2, 3, 4, 6, 9, 13, 19, 28, 42)
_DOUBT = 1.5  # standard errors past the threshold at which a half may hold a second step
_GUIDE_TAIL = 0.02  # a wrong turn only costs time, since its confirmation fails


def locate(inquiry: Inquiry, line: Line, low: Cell, high: Cell, columns: Mask) -> list[Step]:
    """Follows each half that changed, so that several steps in one gap are all found."""
    steps = []
    for inside, group in _by_runnable_cells(inquiry, line, low, high, columns).items():
        if not inside:
            direction = np.sign(inquiry.compare(low, high).mean)
            steps += confirm(inquiry, line, low, high, group, direction)
            continue
        middle = choose_middle(inquiry, line, low, high, inside)
        lower, upper = _split(inquiry, low, middle, high, group)
        steps += locate(inquiry, line, low, middle, lower)
        steps += locate(inquiry, line, middle, high, upper)
        steps += locate(inquiry, line, low, high, group & ~inquiry.evidence[middle].may_run)
    return steps


def choose_middle(
    inquiry: Inquiry, line: Line, low: Cell, high: Cell, inside: tuple[Cell, ...]
) -> Cell:
    """A boundary found for another case or line is the best guess; else the middle."""
    ends = " .. ".join(dict(cell)[line.package] for cell in (low, high))
    left = math.ceil(math.log2(len(inside) + 1))
    inquiry.progress.say(f"Bisecting {line.package} {ends}: steps left, about {left}")
    known = {
        dict(cell)[line.package]
        for step in inquiry.steps
        if step.line.package == line.package
        for cell in (step.before, step.after)
    }
    likely = [cell for cell in inside if dict(cell)[line.package] in known] or inside
    return likely[len(likely) // 2]


def _by_runnable_cells(
    inquiry: Inquiry, line: Line, low: Cell, high: Cell, columns: Mask
) -> dict[tuple[Cell, ...], Mask]:
    groups: dict[tuple[Cell, ...], Mask] = defaultdict(inquiry.columns.none)
    for column in each(columns):
        inside = (c for c in line.between(low, high) if inquiry.evidence[c].may_run[column])
        groups[tuple(inside)][column] = True
    return groups


def _split(
    inquiry: Inquiry, low: Cell, middle: Cell, high: Cell, columns: Mask
) -> tuple[Mask, Mask]:
    """The columns that change in the lower half, and those that change in the upper half."""
    lower, upper, taken = inquiry.columns.none(), inquiry.columns.none(), 0
    for rounds in _LOOKS:
        # The ends are already known against the baseline, so at first it is all that must run.
        known = inquiry.compare(inquiry.baseline, low).count >= 2
        through_baseline = taken < 2 and (low == inquiry.baseline or known[columns].all())
        cells = [inquiry.baseline, middle] if through_baseline else [low, middle, high]
        inquiry.sample(cells, columns, rounds - taken)
        taken = rounds
        first, second = inquiry.compare(low, middle), inquiry.compare(middle, high)
        changed = _changed(first), _changed(second)
        in_doubt = (first.suspect(_DOUBT) & ~changed[0]) | (second.suspect(_DOUBT) & ~changed[1])
        decided = (changed[0] | changed[1]) & (~in_doubt | (rounds == _LOOKS[-1]))
        lower |= columns & decided & changed[0]
        upper |= columns & decided & changed[1]
        gone = (first.same & second.same) | ~inquiry.compare(low, high).suspect(_DOUBT)
        columns = columns & ~decided & ~gone & inquiry.evidence[middle].may_run
        if not columns.any():
            break
    return lower, upper


def _changed(half: Comparison) -> Mask:
    beyond = half.size > np.maximum(half.threshold, half.estimate.margin(_GUIDE_TAIL))
    return beyond & (half.count >= 2)
