"""How each cell stands against the baseline, and the verdict of the run."""

from collections.abc import Iterator, Mapping
from enum import IntEnum

from wheelbisect.model import Cell, Metric
from wheelbisect.result import Verdict
from wheelbisect.search.state import Line, SearchState, Step


class CellVerdict(IntEnum):
    GOOD = 0
    DOUBTFUL = 1  # not confirmed bad, but not fit for a pin
    BAD = 2


def cell_verdicts(state: SearchState) -> dict[Cell, CellVerdict]:
    """For the cells that ran, and for the unmeasured cells between them on a searched line."""
    ran = [cell for cell, record in state.evidence.records.items() if record.samples]
    found = {cell: _unconfirmed(state, cell) for cell in ran if not state.evidence[cell].void}
    for line in state.lines:
        known = [line.position[cell] for cell in line.cells if cell in found]
        for cell in line.cells[min(known, default=0) : max(known, default=0)]:
            found.setdefault(cell, CellVerdict.GOOD)
    for case, metric in dict.fromkeys((step.case, step.metric) for step in state.steps):
        steps = state.steps_of(case, metric)
        for line in dict.fromkeys([*state.lines, *(step.line for step in steps)]):
            for cell, standing in _along(state, line, case, metric, steps):
                found[cell] = max(found.get(cell, standing), standing)
    found[state.baseline] = CellVerdict.GOOD
    return found


def _unconfirmed(state: SearchState, cell: Cell) -> CellVerdict:
    """A run that was cut short may leave a plain difference without its confirmation."""
    record, baseline = state.evidence[cell], state.evidence[state.baseline]
    rows, table, unexplained = state.evidence.table()
    found = table[rows[cell]]
    worse = ((unexplained[rows[cell]] - found.guess > found.threshold) & record.may_run).any()
    failed = any(record.failures[case] and not baseline.failures[case] for case in baseline.passed)
    failed |= any(flaky == cell for flaky, *_ in state.flaky())
    unchecked = any(
        each.cell == cell and each.case in baseline.values for each in state.evidence.unchecked
    )
    return CellVerdict.DOUBTFUL if worse or failed or unchecked else CellVerdict.GOOD


def _along(
    state: SearchState, line: Line, case: str, metric: Metric | None, steps: list[Step]
) -> Iterator[tuple[Cell, CellVerdict]]:
    own = [step for step in steps if step.line is line]
    measured = {
        position: standing
        for position, cell in enumerate(line.cells)
        if (standing := _measured(state, line, cell, case, metric, steps)) is not None
    }
    for position, cell in enumerate(line.cells):
        if position in measured:
            yield cell, measured[position]
            continue
        below = max((p for p in measured if p < position), default=None)
        above = min((p for p in measured if p > position), default=None)
        sides = [measured[p] for p in (below, above) if p is not None]
        in_step = any(step.overlaps(position, position) for step in own)
        if any(sides) and (len(sides) == 2 or in_step or state.evidence[cell].samples):
            ran = state.evidence[cell].samples and not state.evidence[cell].void
            yield cell, min(sides) if ran and all(sides) else CellVerdict.DOUBTFUL


def _measured(
    state: SearchState, line: Line, cell: Cell, case: str, metric: Metric | None, steps: list[Step]
) -> CellVerdict | None:
    record = state.evidence[cell]
    if not metric:
        if record.fails(case) and state.evidence[state.baseline].works(case):
            return CellVerdict.BAD
        return CellVerdict.GOOD if record.works(case) else None
    column = state.columns.index[case, metric]
    if not record.measured[column]:
        return None
    comparison = state.evidence.against_reference(cell)
    worse = comparison.mean[column] > 0
    if (reference := state.evidence.references.get(case)) in line.position:
        here, home = line.position[cell], line.position[reference]
        crossed = [s for s in steps if s.line is line and s.overlaps(*sorted((here, home)))]
        if not crossed:
            return CellVerdict.GOOD
        if any(step.overlaps(here, here) for step in crossed):  # inside a span
            if worse and not comparison.different[column] and not comparison.same[column]:
                return CellVerdict.DOUBTFUL
        elif all(step.worse == (here > home) for step in crossed):
            is_end = any(cell in (step.before, step.after) for step in crossed)
            reach = comparison.mean[column] + comparison.guess[column]
            may_be_mended = not is_end and reach < comparison.threshold[column]
            return CellVerdict.DOUBTFUL if may_be_mended else CellVerdict.BAD
    if worse and comparison.different[column]:
        return CellVerdict.BAD
    limit = max(comparison.threshold[column], min(abs(step.change) for step in steps) / 2)
    if comparison.mean[column] <= limit:
        return CellVerdict.GOOD
    behind = [s for s in steps if s.line is line and line.position[s.after] <= line.position[cell]]
    return (
        CellVerdict.BAD if behind and all(step.worse for step in behind) else CellVerdict.DOUBTFUL
    )


def unused_axes(state: SearchState) -> list[str]:
    cells = state.evidence.records
    return [package for package in state.question.axes if not state.is_used(package, cells)]


def unproven_cases(state: SearchState) -> list[str]:
    return sorted({case for record in state.evidence.records.values() for case in record.unproven})


def judge(state: SearchState, verdicts: Mapping[Cell, CellVerdict]) -> tuple[Verdict, str]:
    """The verdict, and for `inconclusive` the reason."""
    evidence, baseline, steady = state.evidence, state.baseline, state.columns.steady
    if not evidence[baseline].passed:
        return "inconclusive", "the baseline could not be measured"
    if CellVerdict.BAD in verdicts.values():
        return "regression", ""
    rows, table, _ = evidence.table()
    compared = [cell for cell, row in rows.items() if table.count[row][steady].any()]
    newest = tuple((package, versions[-1]) for package, versions in state.question.axes.items())
    if not compared:
        return "inconclusive", "fewer than two cells could be compared"
    if unused := unused_axes(state):
        return "inconclusive", f"no case used {' or '.join(unused)}"
    if unproven := unproven_cases(state):
        return "inconclusive", f"nothing shows that {' or '.join(unproven)} ran the cells' releases"
    if newest not in (baseline, *compared):
        return "inconclusive", "the newest cell could not be measured"
    if CellVerdict.DOUBTFUL in verdicts.values():
        return "inconclusive", "a cell looks worse than the baseline, but that is not confirmed"
    unresolved, not_worse = 0, table.not_worse
    for cell in filter(rows.__contains__, state.anchors):
        record = evidence[cell]
        due = steady & (record.may_run | record.cut_off) & evidence.referred(others_than=cell)
        unresolved += int((due & ~not_worse[rows[cell]]).sum())
    if unresolved:
        return "inconclusive", f"comparisons still unresolved: {unresolved}"
    if state.stopped == "interrupted":
        return "inconclusive", "the run was interrupted"
    return "clean", ""
