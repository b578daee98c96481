"""Adaptive sampling: rounds go only to the cells and cases whose answer is still open."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from wheelbisect.model import Cell
from wheelbisect.search.candidates import CandidateSearch
from wheelbisect.search.evidence import Columns
from wheelbisect.search.leads import confirm_at_known_boundaries, sample_strongest_lead, suspects_in
from wheelbisect.search.pairs import Need, Pair, members
from wheelbisect.search.state import SearchState
from wheelbisect.search.stats import Comparison, Mask

_GRID_ROUNDS_ONCE_FOUND = 9  # the verdict is settled by then; these only narrow the table
_OPEN_SHARE_ONCE_FOUND = 0.05
_JITTERY_ROUNDS = 28
_LEAD_TRIES = 2
_STARTUP_ROUNDS = 3

_CASES_A_PROCESS = 4  # starting a process costs about as much as this many cases


def survey(state: SearchState) -> None:
    """Goes on from the first round, which placed the anchors."""
    candidates, cold_columns, anchors = (
        CandidateSearch(state),
        state.columns.cold,
        list(state.anchors),
    )
    records = [state.evidence[cell] for cell in anchors]
    began_cold = not any((each.may_run & cold_columns & ~each.measured).any() for each in records)
    for cold in (False,) if began_cold else (True, False):
        state.take(anchors, state.question.cases, cold)
    tried: set[tuple[Cell, Cell, int]] = set()
    looks = [2] * began_cold + state.looks
    for taken, rounds in zip(looks, [*looks[1:], None], strict=True):
        pairs = candidates.run()
        for _ in range(_LEAD_TRIES):
            if not state.has_regression() and sample_strongest_lead(state, pairs, taken):
                pairs = candidates.run()
        while confirm_at_known_boundaries(state, pairs, tried):
            pairs = candidates.run()
        suspects = [need for need in suspects_in(state, pairs) if need[1].any()]
        unsettled = [need for need in _unsettled(state, pairs, taken) if need[1].any()]
        if rounds is None or not (suspects or unsettled):
            return
        _sample(state, suspects + unsettled, ~cold_columns, rounds - taken)
        # Cold samples are slow: unless something looks wrong, one a look is enough.
        _sample(state, suspects + unsettled, cold_columns, 1)
        _sample(state, suspects, cold_columns, rounds - taken - 1)


def _sample(state: SearchState, needs: list[Need], among: Mask, rounds: int) -> None:
    for cells, columns in batch(((pair, mask & among) for pair, mask in needs), state.columns):
        state.sample(cells, columns, rounds)


def _unsettled(state: SearchState, pairs: list[Pair], taken: int) -> Iterator[Need]:
    columns, baseline = state.columns, state.baseline
    compared = []
    used_lines = [line for line in state.lines if state.is_used(line.package, line.cells)]
    for cell in dict.fromkeys(cell for line in used_lines for cell in line.cells):
        shared = members(state, cell) & members(state, baseline)
        if cell != baseline and shared.any():
            compared.append(((baseline, cell), shared, state.compare(baseline, cell)))
    found = state.has_regression()
    narrows = found and not state.question.bisect and taken < _GRID_ROUNDS_ONCE_FOUND
    if narrows:
        opens = [each.unresolved[shared & columns.steady] for _, shared, each in compared]
        narrows = sum(map(np.sum, opens)) > _OPEN_SHARE_ONCE_FOUND * sum(map(len, opens))
    if not found or state.question.bisect:
        compared[:0] = [((p.low, p.high), p.columns, p.comparison) for p in pairs if p.neighbours]
    for cells, shared, comparison in compared:
        anchors = all(cell in state.anchors for cell in cells)
        wanted = columns.steady & (comparison.count < 2) & anchors
        if narrows:
            wanted |= columns.steady & _may_settle(comparison, _GRID_ROUNDS_ONCE_FOUND)
        elif not found and taken < state.most_rounds:
            wanted |= columns.steady & ~_jittery(state, comparison, taken)
            wanted |= ~columns.steady & (comparison.count < _STARTUP_ROUNDS) & anchors
        yield cells, shared & wanted & comparison.unresolved & ~columns.imports


def _may_settle(comparison: Comparison, rounds: int) -> Mask:
    """Columns that lie far enough from the threshold for their usual noise, or may yet."""
    estimate = comparison.estimate
    spread = np.maximum(estimate.usual_error, estimate.least_error) * np.sqrt(
        comparison.count.clip(1)
    )
    room = np.abs(np.abs(estimate.centre) - comparison.threshold)
    may_settle: Mask = (comparison.count < 3) | (room > 2.6 * spread / np.sqrt(rounds))
    return may_settle


def _jittery(state: SearchState, comparison: Comparison, taken: int) -> Mask:
    """Columns whose interval could not fit inside the threshold even at the last round."""
    spread = comparison.estimate.error * np.sqrt(comparison.count)
    best_margin = 2.6 * spread / np.sqrt(state.most_rounds)
    hopeless: Mask = (best_margin > comparison.threshold) & (taken >= _JITTERY_ROUNDS)
    return hopeless


def batch(needs: Iterable[Need], columns: Columns) -> list[tuple[list[Cell], Mask]]:
    """A case that few cells need gets a block of its own, where that is less work in all."""
    cells: dict[str, dict[Cell, None]] = defaultdict(dict)
    wanted = columns.none()
    for pair, mask in needs:
        wanted |= mask
        for case in columns.cases_in(mask):
            cells[case] |= dict.fromkeys(pair)
    blocks: list[tuple[dict[Cell, None], list[str]]] = []
    for case, own in sorted(cells.items(), key=lambda item: -len(item[1])):
        added = [
            _cost(len(theirs | own), len(cases) + 1) - _cost(len(theirs), len(cases))
            for theirs, cases in blocks
        ]
        if added and min(added) <= _cost(len(own), 1):
            theirs, cases = blocks[added.index(min(added))]
            theirs |= own
            cases.append(case)
        else:
            blocks.append((own, [case]))
    return [
        (list(theirs), wanted & sum(map(columns.of_case, cases), columns.none()))
        for theirs, cases in blocks
    ]


def _cost(cells: int, cases: int) -> int:
    return cells * (_CASES_A_PROCESS + cases)
