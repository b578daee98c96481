"""How each cell stands against the baseline, and the verdict of the run."""

from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

from packaging.version import Version

from wheelbisect.model import FAILURES, Cell, Line, Metric, label
from wheelbisect.phrases import listing
from wheelbisect.result import Verdict
from wheelbisect.search.failures import may_be_lucky
from wheelbisect.search.state import SearchState, Step


class CellVerdict(IntEnum):
    GOOD = 0
    DOUBTFUL = 1  # not confirmed bad, but not fit for a pin
    BAD = 2


class Judgement(NamedTuple):
    verdict: Verdict
    reason: str = ""  # why it is inconclusive
    remedy: str = ""
    is_close: bool = False  # it hangs on an interval that holds the threshold


def cell_verdicts(state: SearchState) -> dict[Cell, CellVerdict]:
    """For the cells that ran, and for the unmeasured cells between them on a searched line."""
    ran = [cell for cell, record in state.evidence.records.items() if record.samples]
    found = {cell: unconfirmed(state, cell) for cell in ran if not state.evidence[cell].void}
    for line in state.lines:
        known = [line.position[cell] for cell in line.cells if cell in found]
        for cell in line.cells[min(known, default=0) : max(known, default=0)]:
            found.setdefault(cell, CellVerdict.GOOD)
    for case, metric in dict.fromkeys((step.case, step.metric) for step in state.steps):
        steps = state.steps_of(case, metric)
        for line in dict.fromkeys([*state.lines, *(step.line for step in steps)]):
            for cell, standing in _along(state, line, case, metric, steps):
                found[cell] = max(found.get(cell, standing), standing)
    for step in state.regressions():
        for cell, standing in _after_a_gain(state, step):
            found[cell] = max(found.get(cell, standing), standing)
        if state.question.lines:  # which all lead away from the good state
            found[step.after if step.worse else step.before] = CellVerdict.BAD
    found[state.baseline] = CellVerdict.GOOD
    return found


def _after_a_gain(state: SearchState, step: Step) -> Iterator[tuple[Cell, CellVerdict]]:
    """A loss may only undo a gain, and so not show against the baseline. It counts until mended."""
    line, evidence = step.line, state.evidence
    if state.question.is_chosen(line.package):
        return
    end = line.position[step.after]
    gains = [s for s in state.steps_of(step.case, step.metric) if s.line is line and not s.worse]
    mends = [s for s in gains if line.position[s.before] >= end]
    if step.metric and len(mends) == len(gains):
        return
    last = min((line.position[s.after] for s in mends), default=len(line.cells))
    for cell in line.cells[line.position[step.before] + 1 : last]:
        if not step.metric:
            is_bad, is_good = evidence[cell].fails(step.case), evidence[cell].works(step.case)
        else:
            is_bad, is_good = cell == step.after, False
            column = state.columns.index[step.case, step.metric]
            before, here = (evidence.against_reference(each) for each in (step.before, cell))
            if here.count[column]:
                is_bad |= here.mean[column] - before.mean[column] > step.change / 2
        if not is_good:
            yield cell, CellVerdict.BAD if is_bad else CellVerdict.DOUBTFUL


def idle_cases(state: SearchState, cell: Cell) -> list[str]:
    """Those that work in the baseline, and did none of their work here."""
    problems, home = state.evidence[cell].problems, state.evidence[state.baseline]
    idle = (case for case, problem in problems.items() if problem.status not in FAILURES)
    return [case for case in idle if home.works(case)]


def unconfirmed(state: SearchState, cell: Cell) -> CellVerdict:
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
            record = state.evidence[cell]
            ran = record.samples and not record.void and case not in idle_cases(state, cell)
            yield cell, min(sides) if ran and all(sides) else CellVerdict.DOUBTFUL


def _measured(
    state: SearchState, line: Line, cell: Cell, case: str, metric: Metric | None, steps: list[Step]
) -> CellVerdict | None:
    record = state.evidence[cell]
    if not metric:
        if record.fails(case) and state.evidence[state.baseline].works(case):
            return CellVerdict.BAD
        is_trusted = record.works(case) and not may_be_lucky(state, cell, case)
        is_end = any(cell in (step.before, step.after) for step in steps)
        return CellVerdict.GOOD if is_trusted or (is_end and record.works(case)) else None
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
    ran = [record for record in cells.values() if record.passed]
    unimported = set.intersection(*(record.unimported or set() for record in ran)) if ran else set()
    is_at_work = {step.line.package for step in state.steps}  # a package of programs or data, say
    return [
        package
        for package in state.question.axes
        if not state.is_used(package, cells) or package in unimported - is_at_work
    ]


def unproven_cases(state: SearchState) -> list[str]:
    return sorted({case for record in state.evidence.records.values() for case in record.unproven})


def _is_left_behind(state: SearchState, cell: Cell) -> bool:
    """Older than a baseline that nobody chose, and beyond a gain: being worse is no regression."""
    own, home = dict(cell), dict(state.baseline)
    for step in state.steps:
        package = step.line.package
        if package in home and not step.worse and not state.question.is_chosen(package):
            gain = Version(step.line.versions[step.after])
            if Version(own[package]) < gain <= Version(home[package]):
                return True
    return False


def judge(
    state: SearchState, verdicts: Mapping[Cell, CellVerdict], shared_files: Sequence[str] = ()
) -> Judgement:
    evidence, baseline, steady = state.evidence, state.baseline, state.columns.steady
    if not evidence[baseline].passed:
        return Judgement(
            "inconclusive",
            "the baseline could not be measured",
            "Mend its failure, or choose another --baseline.",
        )
    if shared_files:
        return Judgement(
            "inconclusive",
            f"every cell read {listing(shared_files)}, which one of them made",
            "Have the job keep that file by a relative path.",
        )
    if state.regressions() and CellVerdict.BAD in verdicts.values():
        return Judgement("regression")
    verdicts = {cell: each for cell, each in verdicts.items() if not _is_left_behind(state, cell)}
    rows, table, _ = evidence.table()
    untimed = [case for case in state.question.untimed if evidence[baseline].works(case)]
    compared = [
        cell
        for cell, row in rows.items()
        if table.count[row][steady].any()
        or (cell != baseline and any(case in evidence[cell].passed for case in untimed))
    ]
    if erratic := sorted(state.erratic):
        return Judgement(
            "inconclusive",
            f"{listing(erratic)} fails at times in the baseline too",
            "Leave it out with --skip.",
        )
    newest = tuple((package, versions[-1]) for package, versions in state.question.axes.items())
    # Of two states, it is the job as a whole that is asked about.
    if is_of_states := bool(lines := state.question.lines):
        newest = next(cell for cell in reversed(lines[-1].cells) if cell != baseline)
    if not compared:
        return Judgement(
            "inconclusive",
            "fewer than two cells could be compared",
            "Widen the range, to two releases that run.",
        )
    if not is_of_states and (unused := unused_axes(state)):
        return Judgement(
            "inconclusive", f"no case used {' or '.join(unused)}", "Give a --workload that uses it."
        )
    if unproven := unproven_cases(state):
        return Judgement(
            "inconclusive",
            f"nothing shows that {' or '.join(unproven)} ran the cells' releases",
            "Start the job with plain `python`.",
        )
    if newest not in (baseline, *compared):
        return Judgement(
            "inconclusive",
            "the newest cell could not be measured",
            "End the range at a release that runs.",
        )
    for cell in verdicts:
        if (idle := idle_cases(state, cell)) and not evidence[cell].dead:
            return Judgement(
                "inconclusive",
                f"{listing(idle)} did no work with {label(cell, baseline)}",
                "Leave it out with --skip, or that release with !=.",
            )
    if state.regressions() or any(verdicts.values()):
        return Judgement(
            "inconclusive",
            "a cell looks worse than the baseline, but that is not confirmed",
            is_close=True,
        )
    unresolved, not_worse = 0, table.not_worse
    for cell in state.anchors.keys() & rows.keys() & verdicts.keys():
        record = evidence[cell]
        due = (
            steady
            & state.columns.timed
            & (record.may_run | record.cut_off)
            & evidence.referred(others_than=cell)
        )
        unresolved += int((due & ~not_worse[rows[cell]]).sum())
    if unresolved:
        return Judgement(
            "inconclusive", f"comparisons still unresolved: {unresolved}", is_close=True
        )
    if state.given_up:
        return Judgement(
            "inconclusive",
            "what is installed looked bad, but that was not found again",
            "Name a good release with --baseline.",
        )
    if state.stopped == "budget" and any(state.untried(cell) for cell in state.anchors):
        return Judgement("inconclusive", "the budget ran out before every case had run")
    if state.stopped == "interrupted":
        return Judgement("inconclusive", "the run was interrupted")
    return Judgement("clean")
