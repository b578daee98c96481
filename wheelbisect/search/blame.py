"""Decides whose fault a step is: the release alone, a pair of packages, or a library it moved."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from wheelbisect.search.confirm import confirm
from wheelbisect.search.failures import find_failures
from wheelbisect.search.inquiry import Inquiry
from wheelbisect.search.locate import locate
from wheelbisect.search.model import Cell, Line, Step, with_version
from wheelbisect.search.stats import Comparison

_MOST_ROUNDS = 28


def assign_blame(inquiry: Inquiry) -> None:
    for step in inquiry.steps:  # the list grows as the other lines show the same steps
        _check_parallel_lines(inquiry, step)
    boundaries = defaultdict(list)
    for step in inquiry.steps:
        if step.line.package == "torch" and step.cause == "release":
            boundaries[step.before, step.after].append(step)
    for (before, after), steps in boundaries.items():
        _swap_libraries(inquiry, before, after, steps)


def _check_parallel_lines(inquiry: Inquiry, step: Step) -> None:
    """A step that is absent beside other versions of the other axes takes a pair."""
    first, last = (step.line.position[cell] for cell in (step.before, step.after))
    for line in inquiry.lines:
        if line.package != step.line.package or line is step.line:
            continue
        before, after = line.cells[first], line.cells[last]
        if any(_alike(step, other) for other in inquiry.steps_on(line, before, after)):
            continue
        shown = _shows(inquiry, step, before, after)
        if shown and step.metric:
            column = inquiry.columns.only(inquiry.columns.index[step.case, step.metric])
            lead = np.where(column, step.change, 0)
            for twin in confirm(inquiry, line, before, after, column, lead):
                twin.cause = "drift" if step.cause == "drift" else "release"
        elif shown:
            find_failures(inquiry, line)
        elif shown is False:
            step.given = {
                package: version
                for package, version in step.before
                if package != line.package and len(inquiry.question.axes[package]) > 1
            }
            step.cause = "drift" if step.cause == "drift" else "pair"


def _swap_libraries(inquiry: Inquiry, before: Cell, after: Cell, steps: Sequence[Step]) -> None:
    """Gives the old torch each new library, and the new torch each old one."""
    for package, versions in inquiry.sampler.swaps(before, after).items():
        swapped = {with_version(before, package, version): version for version in versions[1:]}
        line = Line(package, {before: versions[0], **swapped})
        newest = line.cells[-1]
        for step in (step for step in steps if not step.explained_by):
            shown = _shows(inquiry, step, before, newest)
            if shown and (found := _search_library(inquiry, step, line)):
                if _shows(inquiry, step, newest, after, remainder=True) is False:
                    step.explained_by = found
            elif shown is False:
                reverted = with_version(after, package, versions[0])
                if _shows(inquiry, step, before, reverted) is False:
                    step.cause = "pair"
                    step.given[package] = versions[-1]


def _search_library(inquiry: Inquiry, step: Step, line: Line) -> list[Step]:
    if not step.metric:
        find_failures(inquiry, line)
    elif inquiry.is_used(line.package, line.cells):
        column = inquiry.columns.only(inquiry.columns.index[step.case, step.metric])
        locate(inquiry, line, line.cells[0], line.cells[-1], column)
    return [other for other in inquiry.steps if other.line is line and _alike(step, other)]


def _alike(step: Step, other: Step) -> bool:
    return (step.case, step.metric, step.worse) == (other.case, other.metric, other.worse)


def _shows(
    inquiry: Inquiry, step: Step, before: Cell, after: Cell, remainder: bool = False
) -> bool | None:
    """Whether two other cells differ as the step's do. None where that cannot be told."""
    evidence = inquiry.evidence
    if not step.metric:
        untried = [c for c in (before, after) if step.case not in evidence[c].passed]
        inquiry.take(untried, [step.case], cold=False)
        if not all(
            r.fails(step.case) or step.case in r.passed for r in (evidence[before], evidence[after])
        ):
            return None
        return evidence[after].fails(step.case) - evidence[before].fails(step.case) == (
            1 if step.worse else -1
        )
    column, taken = inquiry.columns.index[step.case, step.metric], 0
    for rounds in (0, *(rounds for rounds in inquiry.looks if rounds <= _MOST_ROUNDS)):
        inquiry.sample(
            [before, after], inquiry.columns.only(column), rounds - taken, independent=True
        )
        taken = rounds
        if not (evidence[before].may_run[column] and evidence[after].may_run[column]):
            return None
        answer = _verdict(inquiry.compare(before, after), column, step, remainder)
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
