"""From two cells that differ to the releases between which a time or a failure changes."""

import math
from collections import defaultdict
from functools import partial
from itertools import pairwise

import numpy as np

from wheelbisect.model import Cell
from wheelbisect.search.confirm import confirm
from wheelbisect.search.evidence import each
from wheelbisect.search.pairs import members
from wheelbisect.search.state import Line, SearchState, Step
from wheelbisect.search.stats import Comparison, Mask

_LOOKS = (0, 1, 2, 3, 4, 6, 9, 13, 19, 28, 42)
_DOUBT = 2.5  # standard errors past the threshold at which a half may hold a second step
_PLAIN, _FLAT_SHARE = 4.0, 0.2
_ROUNDS_TO_SEE_DRIFT = 4
_GUIDE_TAIL = 0.1  # a wrong turn only costs time, since its confirmation fails

_FLAT_IN_A_SPAN = 0.2  # of the threshold

_CONFIRMING_ROUNDS = 2


def locate(
    state: SearchState,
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
        is_known = (state.compare(state.baseline, low).count >= 2)[columns].all()
        hub = state.baseline if is_known else low
    steps = []
    for inside, group in _by_runnable_cells(state, line, low, high, columns).items():
        if not inside:
            lead = state.evidence.compare(low, high, hub).mean
            steps += confirm(state, line, low, high, group, lead)
            continue
        middle = choose_middle(state, line, low, high, inside)
        if hub != state.baseline:
            state.hubs.setdefault(middle, hub)
        lower, upper = _split(state, hub, (low, middle, high), group, least_rounds)
        blocked = group & ~state.evidence[middle].may_run
        for start, end, part in ((low, middle, lower), (middle, high, upper), (low, high, blocked)):
            steps += locate(state, line, start, end, part, least_rounds, hub)
    return steps


def choose_middle(
    state: SearchState, line: Line, low: Cell, high: Cell, inside: tuple[Cell, ...]
) -> Cell:
    """The middle of the anchors, or else of the boundaries found elsewhere, or else of all."""
    ends = " .. ".join(line.versions[cell] for cell in (low, high))
    left = math.ceil(math.log2(len(inside) + 1))
    state.progress.say(f"Bisecting {line.package} {ends}: steps left, about {left}")
    known = {
        step.line.versions[cell]
        for step in state.steps
        if step.line.package == line.package
        for cell in (step.before, step.after)
    }
    anchors = [cell for cell in inside if cell in state.anchors]
    likely = anchors or [cell for cell in inside if line.versions[cell] in known] or inside
    return likely[len(likely) // 2]


def _by_runnable_cells(
    state: SearchState, line: Line, low: Cell, high: Cell, columns: Mask
) -> dict[tuple[Cell, ...], Mask]:
    groups: dict[tuple[Cell, ...], Mask] = defaultdict(state.columns.none)
    for column in each(columns):
        inside = (c for c in line.between(low, high) if state.evidence[c].may_run[column])
        groups[tuple(inside)][column] = True
    return groups


def _split(
    state: SearchState, hub: Cell, cells: tuple[Cell, Cell, Cell], columns: Mask, least_rounds: int
) -> tuple[Mask, Mask]:
    """The columns that change in the lower half, and those that change in the upper half."""
    lower, upper, taken = state.columns.none(), state.columns.none(), 0
    low, middle, high = cells
    compare = partial(state.evidence.compare, hub=hub)
    for rounds in (rounds for rounds in _LOOKS if rounds >= least_rounds):
        state.sample([hub, middle] if rounds <= 2 else cells, columns, rounds - taken)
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
        columns = columns & ~decided & ~gone & state.evidence[middle].may_run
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


def confirm_span(state: SearchState, line: Line, low: Cell, high: Cell, column: int) -> list[Step]:
    """For a change that is real, but that no pair of neighbouring releases can be blamed for."""
    cells = [low, *(c for c in line.between(low, high) if members(state, c)[column]), high]
    while len(cells) > 2 and _is_flat(state, low, cells[1], column):
        del cells[0]
    while len(cells) > 2 and _is_flat(state, cells[-2], high, column):
        del cells[-1]
    lead = state.compare(low, high).mean
    steps = confirm(state, line, cells[0], cells[-1], state.columns.only(column), lead)
    for step in steps:
        # It is drift only if no one gap is large enough to be the whole change.
        gaps = [state.compare(*pair) for pair in pairwise(cells)]
        largest = max(gap.mean[column] * np.sign(step.change) + gap.margin[column] for gap in gaps)
        if len(gaps) > 1 and largest < abs(step.change) - step.margin:
            step.cause = "drift"
    return steps


def _is_flat(state: SearchState, before: Cell, after: Cell, column: int) -> bool:
    comparison = state.compare(before, after)
    tiny = comparison.size < _FLAT_IN_A_SPAN * comparison.threshold
    return bool((comparison.same & tiny)[column])


def find_failures(state: SearchState, line: Line) -> list[Step]:
    steps = []
    while gaps := _open_gaps(state, line):
        (low, high, inside), cases = next(iter(gaps.items()))
        if inside:
            middle = choose_middle(state, line, low, high, inside)
            state.take([middle], cases, cold=False)
        else:
            steps += _confirm_failures(state, line, low, high, cases)
    return steps


def _open_gaps(
    state: SearchState, line: Line
) -> dict[tuple[Cell, Cell, tuple[Cell, ...]], list[str]]:
    """Neighbours of which one fails and one works, with the untried cells between them."""
    records = {cell: state.evidence[cell] for cell in line.cells}
    failing = {case for record in records.values() for case in record.failures}
    gaps = defaultdict(list)
    for case in filter(failing.__contains__, state.question.cases):
        # A cell that fails only at times marks no boundary.
        known = [
            cell
            for cell, record in records.items()
            if record.fails(case) or (case in record.passed and not record.failures[case])
        ]
        for low, high in pairwise(known):
            found = any(s.case == case and not s.metric for s in state.steps_on(line, low, high))
            if not found and records[low].fails(case) != records[high].fails(case):
                between = line.between(low, high)
                untried = (c for c in between if not records[c].void)
                inside = tuple(c for c in untried if case not in records[c].problems)
                gaps[low, high, inside].append(case)
    return gaps


def _confirm_failures(
    state: SearchState, line: Line, low: Cell, high: Cell, cases: list[str]
) -> list[Step]:
    for _ in range(_CONFIRMING_ROUNDS):
        state.ask({low: cases, high: cases}, cold=False, independent=True)
    steps = []
    for case in cases:
        for good, bad in ((low, high), (high, low)):
            works = state.evidence[good]
            if state.evidence[bad].fails(case) and not (works.void or works.failures[case]):
                steps.append(Step(line, low, high, case, None, worse=bad == high))
                # The last cell that works is now an end of this case's range.
                state.anchors[good] = None
    state.steps += steps
    return steps
