"""How each cell stands against the baseline: what the verdict and the pins rest on."""

from collections.abc import Iterator
from enum import IntEnum

from wheelbisect.search.inquiry import Inquiry
from wheelbisect.search.model import Cell, Line, Metric, Step

_UNCONFIRMED_TAIL = 1e-4


class Standing(IntEnum):
    GOOD = 0
    DOUBTFUL = 1  # not confirmed bad, but not fit for a pin
    BAD = 2


def standings(inquiry: Inquiry) -> dict[Cell, Standing]:
    """For the cells that ran, and for the unmeasured cells between them on a searched line."""
    ran = [cell for cell, record in inquiry.evidence.records.items() if record.samples]
    found = {cell: _unconfirmed(inquiry, cell) for cell in ran if not inquiry.evidence[cell].void}
    for line in inquiry.lines:
        known = [line.position[cell] for cell in line.cells if cell in found]
        for cell in line.cells[min(known, default=0) : max(known, default=0)]:
            found.setdefault(cell, Standing.GOOD)
    for case, metric in dict.fromkeys((step.case, step.metric) for step in inquiry.steps):
        steps = [step for step in inquiry.steps if (step.case, step.metric) == (case, metric)]
        for line in dict.fromkeys([*inquiry.lines, *(step.line for step in steps)]):
            for cell, standing in _along(inquiry, line, case, metric, steps):
                found[cell] = max(found.get(cell, standing), standing)
    found[inquiry.baseline] = Standing.GOOD
    return found


def _unconfirmed(inquiry: Inquiry, cell: Cell) -> Standing:
    """A run that was cut short may leave a plain difference without its confirmation."""
    record, baseline = inquiry.evidence[cell], inquiry.evidence[inquiry.baseline]
    comparison = inquiry.compare(inquiry.baseline, cell)
    worse = (comparison.certain(_UNCONFIRMED_TAIL) & (comparison.mean > 0)).any()
    failed = any(record.failures[case] and not baseline.failures[case] for case in baseline.passed)
    unchecked = any(
        each.cell == cell and each.case in baseline.values for each in inquiry.evidence.unchecked
    )
    return Standing.DOUBTFUL if worse or failed or unchecked else Standing.GOOD


def _along(
    inquiry: Inquiry, line: Line, case: str, metric: Metric | None, steps: list[Step]
) -> Iterator[tuple[Cell, Standing]]:
    own = [step for step in steps if step.line is line]
    measured = {
        position: standing
        for position, cell in enumerate(line.cells)
        if (standing := _measured(inquiry, line, cell, case, metric, steps)) is not None
    }
    for position, cell in enumerate(line.cells):
        if position in measured:
            yield cell, measured[position]
            continue
        below = max((p for p in measured if p < position), default=None)
        above = min((p for p in measured if p > position), default=None)
        sides = [measured[p] for p in (below, above) if p is not None]
        in_step = any(step.overlaps(position, position) for step in own)
        if any(sides) and (len(sides) == 2 or in_step or inquiry.evidence[cell].samples):
            ran = inquiry.evidence[cell].samples and not inquiry.evidence[cell].void
            yield cell, min(sides) if ran and all(sides) else Standing.DOUBTFUL


def _measured(
    inquiry: Inquiry, line: Line, cell: Cell, case: str, metric: Metric | None, steps: list[Step]
) -> Standing | None:
    record = inquiry.evidence[cell]
    if not metric:
        if record.fails(case) and case in inquiry.evidence[inquiry.baseline].passed:
            return Standing.BAD
        return Standing.GOOD if case in record.passed else None
    column = inquiry.columns.index[case, metric]
    if not record.measured[column]:
        return None
    comparison = inquiry.compare(inquiry.baseline, cell)
    worse = comparison.mean[column] > 0
    if inquiry.baseline in line.position:
        here, home = line.position[cell], line.position[inquiry.baseline]
        crossed = [s for s in steps if s.line is line and s.overlaps(*sorted((here, home)))]
        if not crossed:
            return Standing.GOOD
        if any(step.overlaps(here, here) for step in crossed):  # inside a span
            if worse and not comparison.different[column] and not comparison.same[column]:
                return Standing.DOUBTFUL
        elif all(step.worse == (here > home) for step in crossed):
            return Standing.BAD
    if worse and comparison.different[column]:
        return Standing.BAD
    limit = max(comparison.threshold[column], min(abs(step.change) for step in steps) / 2)
    if comparison.mean[column] <= limit:
        return Standing.GOOD
    behind = [s for s in steps if s.line is line and line.position[s.after] <= line.position[cell]]
    return Standing.BAD if behind and all(step.worse for step in behind) else Standing.DOUBTFUL
