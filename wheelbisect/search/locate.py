"""Bisection: from two cells that differ to the neighbouring releases between which they do."""

import math
from collections import defaultdict
from functools import partial

import numpy as np

from wheelbisect.search.columns import each
from wheelbisect.search.confirm import confirm
from wheelbisect.search.inquiry import Inquiry
from wheelbisect.search.model import Cell, Line, Step
from wheelbisect.search.stats import Comparison, Mask

_LOOKS = (0, 1, 2, 3, 4, 6, 9, 13, 19, 28, 42)
_DOUBT = 2.5  # standard errors past the threshold at which a half may hold a second step
_PLAIN, _FLAT_SHARE = 4.0, 0.2
_ROUNDS_TO_SEE_DRIFT = 4
_GUIDE_TAIL = 0.1  # a wrong turn only costs time, since its confirmation fails


def locate(
    inquiry: Inquiry,
    line: Line,
    low: Cell,
    high: Cell,
    columns: Mask,
    least_rounds: int = 0,
    hub: Cell | None = None,
) -> list[Step]:
    """Follows each half that changed, so that several steps in one gap are all found.

    Both ends are already known against the `hub`, so at first a middle runs with that alone.
    """
    if hub is None:
        is_known = (inquiry.compare(inquiry.baseline, low).count >= 2)[columns].all()
        hub = inquiry.baseline if is_known else low
    steps = []
    for inside, group in _by_runnable_cells(inquiry, line, low, high, columns).items():
        if not inside:
            lead = inquiry.evidence.compare(low, high, hub).mean
            steps += confirm(inquiry, line, low, high, group, lead)
            continue
        middle = choose_middle(inquiry, line, low, high, inside)
        if hub != inquiry.baseline:
            inquiry.hubs.setdefault(middle, hub)
        lower, upper = _split(inquiry, hub, (low, middle, high), group, least_rounds)
        blocked = group & ~inquiry.evidence[middle].may_run
        for start, end, part in ((low, middle, lower), (middle, high, upper), (low, high, blocked)):
            steps += locate(inquiry, line, start, end, part, least_rounds, hub)
    return steps


def choose_middle(
    inquiry: Inquiry, line: Line, low: Cell, high: Cell, inside: tuple[Cell, ...]
) -> Cell:
    """The middle of the anchors, or else of the boundaries found elsewhere, or else of all."""
    ends = " .. ".join(line.versions[cell] for cell in (low, high))
    left = math.ceil(math.log2(len(inside) + 1))
    inquiry.progress.say(f"Bisecting {line.package} {ends}: steps left, about {left}")
    known = {
        step.line.versions[cell]
        for step in inquiry.steps
        if step.line.package == line.package
        for cell in (step.before, step.after)
    }
    anchors = [cell for cell in inside if cell in inquiry.anchors]
    likely = anchors or [cell for cell in inside if line.versions[cell] in known] or inside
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
    inquiry: Inquiry, hub: Cell, cells: tuple[Cell, Cell, Cell], columns: Mask, least_rounds: int
) -> tuple[Mask, Mask]:
    """The columns that change in the lower half, and those that change in the upper half."""
    lower, upper, taken = inquiry.columns.none(), inquiry.columns.none(), 0
    low, middle, high = cells
    compare = partial(inquiry.evidence.compare, hub=hub)
    for rounds in (rounds for rounds in _LOOKS if rounds >= least_rounds):
        inquiry.sample([hub, middle] if rounds <= 2 else cells, columns, rounds - taken)
        taken = rounds
        whole, first, second = compare(low, high), compare(low, middle), compare(middle, high)
        changed = _changed(first, second, whole), _changed(second, first, whole)
        in_doubt = (first.suspect(_DOUBT) & ~changed[0]) | (second.suspect(_DOUBT) & ~changed[1])
        decided = (changed[0] | changed[1]) & (~in_doubt | (rounds == _LOOKS[-1]))
        lower |= columns & decided & changed[0]
        upper |= columns & decided & changed[1]
        gone = (first.same & second.same) | ~whole.suspect(-1 if least_rounds else 1)
        if rounds >= _ROUNDS_TO_SEE_DRIFT:
            gone |= _is_small_part(first, whole) & _is_small_part(second, whole)
        columns = columns & ~decided & ~gone & inquiry.evidence[middle].may_run
        if not columns.any():
            break
    return lower, upper


def _is_small_part(half: Comparison, whole: Comparison) -> Mask:
    """It plainly has a share of the change, yet does not plainly pass the threshold."""
    return (half.mean * np.sign(whole.mean) > half.margin) & ~half.different


def _changed(half: Comparison, other: Comparison, whole: Comparison) -> Mask:
    """Either the half plainly holds most of the whole change, or it differs on its own."""
    toward = np.sign(whole.mean)
    margin = half.estimate.margin(_GUIDE_TAIL)
    most = (half.mean * toward > np.maximum(half.threshold, margin)) & (
        (half.mean - other.mean) * toward > margin * 0.75
    )
    # One round will do if the other half is flat, since an outlier would hardly match the whole.
    plain = half.suspect(_PLAIN) & (other.count > 0) & (other.size < whole.size * _FLAT_SHARE)
    return (most & (half.count >= 2)) | half.different | plain
