"""Adaptive sampling: rounds go only to the cells and cases whose answer is still open."""

from collections.abc import Iterator

import numpy as np

from wheelbisect.search.inquiry import Inquiry
from wheelbisect.search.model import Cell
from wheelbisect.search.pairs import Pair, members
from wheelbisect.search.pursuit import Pursuit
from wheelbisect.search.stats import Comparison, Mask

# Standard errors past the threshold that earn more samples, before and after a regression is found.
_SUSPICION = 1.0
_SUSPICION_ONCE_FOUND = 3.0
_GRID_ROUNDS_ONCE_FOUND = 9  # the verdict is settled by then; these only narrow the table
_JITTERY_ROUNDS = 28
_STARTUP_ROUNDS = 3
_GUESSED_STARTUP_SPREAD = 0.1

_Need = tuple[tuple[Cell, Cell], Mask]


def survey(inquiry: Inquiry) -> None:
    """Goes on from the first round, which placed the anchors."""
    for cold in (True, False):
        inquiry.take(list(inquiry.anchors), inquiry.question.cases, cold)
    pursuit = Pursuit(inquiry)
    for taken, rounds in zip(inquiry.looks, [*inquiry.looks[1:], None], strict=True):
        pairs = pursuit.run()
        suspects = [need for need in _suspects(inquiry, pairs) if need[1].any()]
        unsettled = [need for need in _unsettled(inquiry, pairs, taken) if need[1].any()]
        if rounds is None or not (suspects or unsettled):
            return
        cold_columns = inquiry.columns.cold
        _sample(inquiry, suspects + unsettled, ~cold_columns, rounds - taken)
        # Cold samples are slow: unless something looks wrong, one a look is enough.
        _sample(inquiry, suspects + unsettled, cold_columns, 1)
        _sample(inquiry, suspects, cold_columns, rounds - taken - 1)


def _sample(inquiry: Inquiry, needs: list[_Need], among: Mask, rounds: int) -> None:
    wanted = [(cells, columns & among) for cells, columns in needs if (columns & among).any()]
    if wanted:
        columns = np.any([columns for _, columns in wanted], axis=0)
        inquiry.sample((cell for cells, _ in wanted for cell in cells), columns, rounds)


def _has_regression(inquiry: Inquiry) -> bool:
    return any(step.worse for step in inquiry.steps)


def _suspects(inquiry: Inquiry, pairs: list[Pair]) -> Iterator[_Need]:
    errors = _SUSPICION_ONCE_FOUND if _has_regression(inquiry) else _SUSPICION
    noise = inquiry.evidence.noise()
    # A figure taken once has no spread of its own yet: go by the case's steady spread.
    steady = noise.sd[inquiry.columns.steady]
    guess = np.maximum(np.resize(steady, len(noise.sd)), _GUESSED_STARTUP_SPREAD)
    for pair in pairs:
        comparison = pair.comparison
        by_guess = comparison.size - comparison.threshold > errors * guess
        suspect = np.where(noise.degrees < 1, by_guess, comparison.suspect(errors))
        yield (pair.low, pair.high), pair.columns & suspect


def _unsettled(inquiry: Inquiry, pairs: list[Pair], taken: int) -> Iterator[_Need]:
    columns, baseline = inquiry.columns, inquiry.baseline
    patience = inquiry.most_rounds
    if _has_regression(inquiry):
        patience = 0 if inquiry.question.bisect else _GRID_ROUNDS_ONCE_FOUND
    compared = [((p.low, p.high), p.columns, p.comparison) for p in pairs if p.neighbours]
    used_lines = [line for line in inquiry.lines if inquiry.is_used(line.package, line.cells)]
    for cell in dict.fromkeys(cell for line in used_lines for cell in line.cells):
        shared = members(inquiry, cell) & members(inquiry, baseline)
        if cell != baseline and shared.any():
            compared.append(((baseline, cell), shared, inquiry.compare(baseline, cell)))
    for cells, shared, comparison in compared:
        anchors = all(cell in inquiry.anchors for cell in cells)
        wanted = columns.steady & (comparison.count < 2) & anchors
        if taken < patience:
            wanted |= columns.steady & ~_jittery(inquiry, comparison, taken)
            wanted |= ~columns.steady & (comparison.count < _STARTUP_ROUNDS) & anchors
        yield cells, shared & wanted & comparison.unresolved


def _jittery(inquiry: Inquiry, comparison: Comparison, taken: int) -> Mask:
    """Columns whose interval could not fit inside the threshold even at the last round."""
    spread = comparison.estimate.error * np.sqrt(comparison.count)
    best_margin = 2.6 * spread / np.sqrt(inquiry.most_rounds)
    hopeless: Mask = (best_margin > comparison.threshold) & (taken >= _JITTERY_ROUNDS)
    return hopeless
