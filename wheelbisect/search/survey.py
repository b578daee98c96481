"""Adaptive sampling: rounds go only to the cells and cases whose answer is still open."""

from collections.abc import Iterator

import numpy as np

from wheelbisect.search.batching import Need, batch
from wheelbisect.search.inquiry import Inquiry
from wheelbisect.search.leads import confirm_at_known_boundaries, sample_strongest_lead, suspects_in
from wheelbisect.search.model import Cell
from wheelbisect.search.pairs import Pair, members
from wheelbisect.search.pursuit import Pursuit
from wheelbisect.search.stats import Comparison, Mask

_GRID_ROUNDS_ONCE_FOUND = 9  # the verdict is settled by then; these only narrow the table
_OPEN_SHARE_ONCE_FOUND = 0.05
_JITTERY_ROUNDS = 28
_LEAD_TRIES = 2
_STARTUP_ROUNDS = 3


def survey(inquiry: Inquiry) -> None:
    """Goes on from the first round, which placed the anchors."""
    pursuit, cold_columns, anchors = Pursuit(inquiry), inquiry.columns.cold, list(inquiry.anchors)
    records = [inquiry.evidence[cell] for cell in anchors]
    began_cold = not any((each.may_run & cold_columns & ~each.measured).any() for each in records)
    for cold in (False,) if began_cold else (True, False):
        inquiry.take(anchors, inquiry.question.cases, cold)
    tried: set[tuple[Cell, Cell, int]] = set()
    looks = [2] * began_cold + inquiry.looks
    for taken, rounds in zip(looks, [*looks[1:], None], strict=True):
        pairs = pursuit.run()
        for _ in range(_LEAD_TRIES):
            if not inquiry.has_regression() and sample_strongest_lead(inquiry, pairs, taken):
                pairs = pursuit.run()
        while confirm_at_known_boundaries(inquiry, pairs, tried):
            pairs = pursuit.run()
        suspects = [need for need in suspects_in(inquiry, pairs) if need[1].any()]
        unsettled = [need for need in _unsettled(inquiry, pairs, taken) if need[1].any()]
        if rounds is None or not (suspects or unsettled):
            return
        _sample(inquiry, suspects + unsettled, ~cold_columns, rounds - taken)
        # Cold samples are slow: unless something looks wrong, one a look is enough.
        _sample(inquiry, suspects + unsettled, cold_columns, 1)
        _sample(inquiry, suspects, cold_columns, rounds - taken - 1)


def _sample(inquiry: Inquiry, needs: list[Need], among: Mask, rounds: int) -> None:
    for cells, columns in batch(((pair, mask & among) for pair, mask in needs), inquiry.columns):
        inquiry.sample(cells, columns, rounds)


def _unsettled(inquiry: Inquiry, pairs: list[Pair], taken: int) -> Iterator[Need]:
    columns, baseline = inquiry.columns, inquiry.baseline
    compared = []
    used_lines = [line for line in inquiry.lines if inquiry.is_used(line.package, line.cells)]
    for cell in dict.fromkeys(cell for line in used_lines for cell in line.cells):
        shared = members(inquiry, cell) & members(inquiry, baseline)
        if cell != baseline and shared.any():
            compared.append(((baseline, cell), shared, inquiry.compare(baseline, cell)))
    found = inquiry.has_regression()
    narrows = found and not inquiry.question.bisect and taken < _GRID_ROUNDS_ONCE_FOUND
    if narrows:
        opens = [each.unresolved[shared & columns.steady] for _, shared, each in compared]
        narrows = sum(map(np.sum, opens)) > _OPEN_SHARE_ONCE_FOUND * sum(map(len, opens))
    if not found or inquiry.question.bisect:
        compared[:0] = [((p.low, p.high), p.columns, p.comparison) for p in pairs if p.neighbours]
    for cells, shared, comparison in compared:
        anchors = all(cell in inquiry.anchors for cell in cells)
        wanted = columns.steady & (comparison.count < 2) & anchors
        if narrows:
            wanted |= columns.steady & _may_settle(comparison, _GRID_ROUNDS_ONCE_FOUND)
        elif not found and taken < inquiry.most_rounds:
            wanted |= columns.steady & ~_jittery(inquiry, comparison, taken)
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


def _jittery(inquiry: Inquiry, comparison: Comparison, taken: int) -> Mask:
    """Columns whose interval could not fit inside the threshold even at the last round."""
    spread = comparison.estimate.error * np.sqrt(comparison.count)
    best_margin = 2.6 * spread / np.sqrt(inquiry.most_rounds)
    hopeless: Mask = (best_margin > comparison.threshold) & (taken >= _JITTERY_ROUNDS)
    return hopeless
