"""Decides whose fault a step is: the release alone, a pair of packages, or a library it moved."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from wheelbisect.model import Cell, with_version
from wheelbisect.search.bisection import find_failures, locate
from wheelbisect.search.confirm import confirm
from wheelbisect.search.state import Line, SearchState, Step
from wheelbisect.search.stats import Comparison

_MOST_ROUNDS = 28


def assign_blame(state: SearchState) -> None:
    for step in state.steps:  # the list grows as the other lines show the same steps
        _check_parallel_lines(state, step)
    boundaries = defaultdict(list)
    for step in state.steps:
        if step.line.package == "torch" and step.cause == "release":
            boundaries[step.before, step.after].append(step)
    for (before, after), steps in boundaries.items():
        _swap_libraries(state, before, after, steps)


def _check_parallel_lines(state: SearchState, step: Step) -> None:
    """A step that is absent beside other versions of the other axes takes a pair."""
    first, last = (step.line.position[cell] for cell in (step.before, step.after))
    for line in state.lines:
        if line.package != step.line.package or line is step.line:
            continue
        before, after = line.cells[first], line.cells[last]
        if any(_alike(step, other) for other in state.steps_on(line, before, after)):
            continue
        shown = _shows(state, step, before, after)
        if shown and step.metric:
            column = state.columns.only(state.columns.index[step.case, step.metric])
            lead = np.where(column, step.change, 0)
            for twin in confirm(state, line, before, after, column, lead):
                twin.cause = "drift" if step.cause == "drift" else "release"
        elif shown:
            find_failures(state, line)
        elif shown is False:
            step.given = {
                package: version
                for package, version in step.before
                if package != line.package and len(state.question.axes[package]) > 1
            }
            step.cause = "drift" if step.cause == "drift" else "pair"


def _swap_libraries(state: SearchState, before: Cell, after: Cell, steps: Sequence[Step]) -> None:
    """Gives the old torch each new library, and the new torch each old one."""
    for package, versions in state.sampler.swaps(before, after).items():
        swapped = {with_version(before, package, version): version for version in versions[1:]}
        line = Line(package, {before: versions[0], **swapped})
        newest = line.cells[-1]
        for step in (step for step in steps if not step.explained_by):
            shown = _shows(state, step, before, newest)
            if shown and (found := _search_library(state, step, line)):
                if _shows(state, step, newest, after, remainder=True) is False:
                    step.explained_by = found
            elif shown is False:
                reverted = with_version(after, package, versions[0])
                if _shows(state, step, before, reverted) is False:
                    step.cause = "pair"
                    step.given[package] = versions[-1]


def _search_library(state: SearchState, step: Step, line: Line) -> list[Step]:
    if not step.metric:
        find_failures(state, line)
    elif state.is_used(line.package, line.cells):
        column = state.columns.only(state.columns.index[step.case, step.metric])
        locate(state, line, line.cells[0], line.cells[-1], column)
    return [other for other in state.steps if other.line is line and _alike(step, other)]


def _alike(step: Step, other: Step) -> bool:
    return (step.case, step.metric, step.worse) == (other.case, other.metric, other.worse)


def _shows(
    state: SearchState, step: Step, before: Cell, after: Cell, remainder: bool = False
) -> bool | None:
    """Whether two other cells differ as the step's do. None where that cannot be told."""
    evidence = state.evidence
    if not step.metric:
        untried = [c for c in (before, after) if step.case not in evidence[c].passed]
        state.take(untried, [step.case], cold=False)
        if not all(
            r.fails(step.case) or step.case in r.passed for r in (evidence[before], evidence[after])
        ):
            return None
        return evidence[after].fails(step.case) - evidence[before].fails(step.case) == (
            1 if step.worse else -1
        )
    column, taken = state.columns.index[step.case, step.metric], 0
    for rounds in (0, *(rounds for rounds in state.looks if rounds <= _MOST_ROUNDS)):
        state.sample([before, after], state.columns.only(column), rounds - taken, independent=True)
        taken = rounds
        if not (evidence[before].may_run[column] and evidence[after].may_run[column]):
            return None
        answer = _verdict(state.compare(before, after), column, step, remainder)
        if answer is not None:
            return answer
    return None


def _verdict(comparison: Comparison, column: int, step: Step, remainder: bool) -> bool | None:
    change = comparison.mean[column] * np.sign(step.change)
    if comparison.different[column] and change > 0:
        return True
    # What is left once a library has been blamed must be small in itself, not just smaller.
    share = 0.25 if remainder else 0.5
    limit = max(comparison.threshold[column], share * abs(step.change))
    return (
        False
        if comparison.count[column] >= 2 and change + comparison.margin[column] < limit
        else None
    )
