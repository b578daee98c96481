"""Adaptive sampling: rounds go only to the cells and cases whose answer is still open."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from wheelbisect.search.columns import each
from wheelbisect.search.inquiry import Inquiry
from wheelbisect.search.model import Cell, Line
from wheelbisect.search.pairs import Pair, members
from wheelbisect.search.pursuit import Pursuit
from wheelbisect.search.stats import Comparison, Floats, Mask, column_medians

# Standard errors past the threshold that earn more samples, before and after a regression is found.
_SUSPICION = 1.0
_SUSPICION_ONCE_FOUND = 4.0
_GRID_ROUNDS_ONCE_FOUND = 9  # the verdict is settled by then; these only narrow the table
_JITTERY_ROUNDS = 28
_TWIN_SHARE = 0.7
_ROUNDS_TO_SEE_A_TWIN = 6
_LEAD_SUSPICION = 2.5
_LEAD_ROUNDS = 2
_LEAD_TRIES = 2
_STARTUP_ROUNDS = 3
_LEAST_GUESSED_SPREAD = 0.1

_Need = tuple[tuple[Cell, Cell], Mask]


def survey(inquiry: Inquiry) -> None:
    """Goes on from the first round, which placed the anchors."""
    for cold in (True, False):
        inquiry.take(list(inquiry.anchors), inquiry.question.cases, cold)
    pursuit, cold_columns = Pursuit(inquiry), inquiry.columns.cold
    for taken, rounds in zip(inquiry.looks, [*inquiry.looks[1:], None], strict=True):
        pairs = pursuit.run()
        for _ in range(_LEAD_TRIES):
            if not _has_regression(inquiry) and _sample_strongest_lead(inquiry, pairs):
                pairs = pursuit.run()
        suspects = [need for need in _suspects(inquiry, pairs) if need[1].any()]
        unsettled = [need for need in _unsettled(inquiry, pairs, taken) if need[1].any()]
        if rounds is None or not (suspects or unsettled):
            return
        _sample(inquiry, suspects + unsettled, ~cold_columns, rounds - taken)
        # Cold samples are slow: unless something looks wrong, one a look is enough.
        _sample(inquiry, suspects + unsettled, cold_columns, 1)
        _sample(inquiry, suspects, cold_columns, rounds - taken - 1)


def _sample_strongest_lead(inquiry: Inquiry, pairs: list[Pair]) -> bool:
    """If it is real, most of the other samples are not needed."""
    leads = [
        (pair.comparison.excess[column], pair, column)
        for pair in pairs
        for column in each(pair.columns & pair.comparison.suspect(_LEAD_SUSPICION))
        if pair.comparison.count[column] >= 2
    ]
    if leads:
        _, pair, column = max(leads, key=lambda lead: lead[0])
        inquiry.sample([pair.low, pair.high], inquiry.columns.only(column), _LEAD_ROUNDS)
    return bool(leads)


def _sample(inquiry: Inquiry, needs: list[_Need], among: Mask, rounds: int) -> None:
    wanted = [(cells, columns & among) for cells, columns in needs if (columns & among).any()]
    if wanted:
        columns = np.any([columns for _, columns in wanted], axis=0)
        inquiry.sample((cell for cells, _ in wanted for cell in cells), columns, rounds)


def _has_regression(inquiry: Inquiry) -> bool:
    """Whether the worse side of some step is also worse than the baseline."""
    for step in inquiry.steps:
        if not step.metric:
            return True
        column = inquiry.columns.index[step.case, step.metric]
        against = inquiry.compare(inquiry.baseline, step.after if step.worse else step.before)
        if against.mean[column] > against.threshold[column]:
            return True
    return False


def _suspects(inquiry: Inquiry, pairs: list[Pair]) -> Iterator[_Need]:
    errors = _SUSPICION
    if _has_regression(inquiry):
        errors, pairs = _SUSPICION_ONCE_FOUND, [pair for pair in pairs if pair.neighbours]
    taken_once = inquiry.evidence.noise().degrees < 1
    guess = _guess_spread(inquiry, pairs)
    unaccounted = {line: _unaccounted(inquiry, line) for line in inquiry.lines}
    for pair in pairs:
        comparison = pair.comparison
        by_guess = comparison.size - comparison.threshold > errors * guess
        suspect = np.where(taken_once, by_guess, comparison.suspect(errors))
        thin = comparison.count < _ROUNDS_TO_SEE_A_TWIN
        suspect |= unaccounted[pair.line] & thin & ~comparison.same
        yield (pair.low, pair.high), pair.columns & suspect


def _unaccounted(inquiry: Inquiry, line: Line) -> Mask:
    """Columns whose steps do not add up to the change between the ends: one was missed."""
    changes = defaultdict(list)
    for step in inquiry.steps:
        if step.line is line and step.metric:
            changes[inquiry.columns.index[step.case, step.metric]].append(step.change)
    found = inquiry.columns.none()
    for column, steps in changes.items():
        cells = [cell for cell in line.cells if members(inquiry, cell)[column]]
        whole = inquiry.compare(cells[0], cells[-1]).estimate.centre[column] if cells else 0
        found[column] = abs(whole - sum(steps)) > _TWIN_SHARE * min(map(abs, steps))
    return found


def _guess_spread(inquiry: Inquiry, pairs: list[Pair]) -> Floats:
    """For a figure taken once: its case's steady spread, or how far neighbours usually lie."""
    sd = inquiry.evidence.noise().sd
    guess = np.maximum(np.resize(sd[inquiry.columns.steady], len(sd)), _LEAST_GUESSED_SPREAD)
    seen = [
        (p.comparison.size, p.columns & (p.comparison.count > 0)) for p in pairs if p.neighbours
    ]
    sizes = np.array([np.where(mask, size, np.nan) for size, mask in seen]).reshape(-1, len(sd))
    enough = (sizes == sizes).sum(axis=0) >= 3  # so that one true step is not the median
    return np.where(enough, np.maximum(guess, column_medians(sizes)), guess)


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
        yield cells, shared & wanted & comparison.unresolved & ~columns.imports


def _jittery(inquiry: Inquiry, comparison: Comparison, taken: int) -> Mask:
    """Columns whose interval could not fit inside the threshold even at the last round."""
    spread = comparison.estimate.error * np.sqrt(comparison.count)
    best_margin = 2.6 * spread / np.sqrt(inquiry.most_rounds)
    hopeless: Mask = (best_margin > comparison.threshold) & (taken >= _JITTERY_ROUNDS)
    return hopeless
