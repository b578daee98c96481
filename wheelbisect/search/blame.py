"""Decides whose fault a step is: the release alone, a pair of packages, or a library it moved."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from wheelbisect.model import Cell, Line, with_version
from wheelbisect.search.failures import may_be_lucky
from wheelbisect.search.follow import follow_one
from wheelbisect.search.leads import SUSPICION, find_leads
from wheelbisect.search.state import SearchState, Step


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
        is_parallel = [*line.versions.values()] == [*step.line.versions.values()]
        if line.package != step.line.package or line is step.line or not is_parallel:
            continue
        before, after = line.cells[first], line.cells[last]
        if any(_alike(step, other) for other in state.steps_on(line, before, after)):
            continue
        shown = _shows(state, step, before, after)
        if shown and not _search(state, step, line):  # which has measured them again
            shown = _shows(state, step, before, after)
        if shown is False:
            step.given |= _partners(state, step, dict(before))
            step.cause = "drift" if step.cause == "drift" else "pair"


def _partners(state: SearchState, step: Step, absent: Mapping[str, str]) -> dict[str, str]:
    """Takes the versions beside which it is absent, one by one, but for those that it needs."""
    ends = step.before, step.after
    needed: dict[str, str] = {}
    others = {p: v for p, v in step.before if p != step.line.package and absent.get(p, v) != v}
    if others.keys() & step.given.keys():
        return {}  # that explains it already
    for number, (package, version) in enumerate(others.items(), 1):
        before, after = (with_version(cell, package, absent[package]) for cell in ends)
        is_last = number == len(others) and not needed
        if not is_last and _shows(state, step, before, after):
            ends = before, after
        else:
            needed[package] = version
    return needed


def _swap_libraries(state: SearchState, before: Cell, after: Cell, steps: Sequence[Step]) -> None:
    """Gives the old torch each new library, and the new torch each old one."""
    for package, versions in state.sampler.swaps(before, after).items():
        swapped = {with_version(before, package, version): version for version in versions[1:]}
        line = Line(package, {before: versions[0], **swapped})
        newest = line.cells[-1]
        for step in (step for step in steps if not step.explained_by):
            shown = _shows(state, step, before, newest)
            if shown and (found := _search(state, step, line)):
                if _shows(state, step, newest, after, remainder=True) is False:
                    step.explained_by = found
            elif shown is False:
                reverted = with_version(after, package, versions[0])
                if _shows(state, step, before, reverted) is False:
                    step.cause = "pair"
                    step.given[package] = versions[-1]


def _search(state: SearchState, step: Step, line: Line) -> list[Step]:
    """For steps like this one."""
    column = state.columns.index[step.case, step.metric or "steady"]
    while follow_one(state, [x for x in find_leads(state, [line]) if x.column == column]):
        pass
    return [other for other in state.steps if other.line is line and _alike(step, other)]


def _alike(step: Step, other: Step) -> bool:
    return (step.case, step.metric, step.worse) == (other.case, other.metric, other.worse)


def _shows(
    state: SearchState, step: Step, before: Cell, after: Cell, remainder: bool = False
) -> bool | None:
    """Whether two other cells differ as the step's do. None where that cannot be told."""
    evidence, ends = state.evidence, (before, after)
    if not step.metric:
        known = {c: evidence[c].works(step.case) or step.case in evidence[c].problems for c in ends}
        state.check(
            {cell: [step.case] for cell in ends if not (known[cell] or evidence[cell].void)}
        )
        while lucky := [cell for cell in ends if may_be_lucky(state, cell, step.case)]:
            state.check(dict.fromkeys(lucky, (step.case,)))
        if not all(evidence[c].fails(step.case) or evidence[c].works(step.case) for c in ends):
            return None
        change = evidence[after].fails(step.case) - evidence[before].fails(step.case)
        return change == (1 if step.worse else -1)
    column = state.columns.index[step.case, step.metric]
    while True:
        cells = [cell for cell in ends if not evidence.reference_columns(cell)[column]]
        found = {cell: evidence.against_reference(cell) for cell in ends}
        if all(found[cell].count[column] for cell in cells):
            share = (found[after].mean[column] - found[before].mean[column]) / step.change
            doubt = SUSPICION * max(found[cell].guess[column] for cell in cells) / abs(step.change)
            # What is left once a library has been blamed must be small in itself, not just smaller.
            limit = 0.25 if remainder else 0.5
            may_be_disturbed = share > limit and any(found[c].count[column] < 2 for c in cells)
            if abs(share - limit) > doubt and not may_be_disturbed:
                return bool(share > limit)
        if not all(state.may_ask(cell)[column] for cell in cells):
            return None
        state.announce(f"seeing whether {step.line.package} alone is at fault")
        state.measure(
            dict.fromkeys(cells, state.columns.only(column)), bool(state.columns.startup[column])
        )
