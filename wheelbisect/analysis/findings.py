"""From confirmed steps to the findings of the result."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from packaging.version import Version

from wheelbisect.analysis.verdict import CellVerdict
from wheelbisect.explanation import Cause
from wheelbisect.model import ABSENT, METRICS, Cell, Moved, has_releases, order
from wheelbisect.redact import anonymise, redact_job_text
from wheelbisect.result import Finding, Kind, ratio_interval, rounded
from wheelbisect.search.state import SearchState, Step

_WITHOUT_EXCEPTION = {"timeout": "it does not finish in time", "out-of-memory": "memory runs out"}


def make_findings(
    state: SearchState,
    cell_verdicts: Mapping[Cell, CellVerdict],
    published: Callable[[str], Sequence[str]],
    moved: Callable[[Cell, Cell], Moved],
    cause: Callable[[Step], Cause | None] = lambda _: None,
) -> list[Finding]:
    findings = []
    for step in state.distinct_steps():
        if not (kind := _kind(state, step, cell_verdicts)):
            continue
        package = step.line.package
        before, after = step.line.versions[step.before], step.line.versions[step.after]
        bounds = step.change - step.margin, step.change + step.margin
        found = cause(step)
        findings.append(
            Finding(
                package=package,
                kind=kind,
                case=step.case,
                metric=step.metric or "steady",
                before=before,
                after=after,
                untested=_untested(state, step, before, after, published(package)),
                ratio=rounded(math.exp(step.change)) if step.metric else None,
                interval=ratio_interval(*bounds) if step.metric else None,
                cause=step.cause,
                given=step.given,
                moved=_with_it(step) | moved(step.before, step.after),
                detail=_detail(state, step),
                profile=found.profile if found else None,
                operations=found.operations if found else [],
                at_least=step.at_least,
                error=_error(state, step),
            )
        )
    return sorted(findings, key=partial(_importance, state.question.axes))


def _with_it(step: Step) -> Moved:
    """The other axes that cannot stay behind."""
    pairs = zip(step.before, step.after, strict=False)
    return {
        name: (None if old == ABSENT else old, None if new == ABSENT else new)
        for (name, old), (_, new) in pairs
        if old != new and name != step.line.package
    }


def _kind(state: SearchState, step: Step, cell_verdicts: Mapping[Cell, CellVerdict]) -> Kind | None:
    if step.metric is None and not step.worse:
        return "fixed"
    if step.metric is None:
        problem = state.evidence[step.after].problems[step.case]
        return "wrong-result" if problem.status == "wrong-result" else "fails"
    if step.metric != "memory":
        return "slower" if step.worse else "faster"
    if step.worse:
        return "more-memory"
    return "fixed" if cell_verdicts.get(step.before) == CellVerdict.BAD else None


def _untested(
    state: SearchState, step: Step, before: str, after: str, published: Sequence[str]
) -> list[str]:
    """The releases between the two that the change could equally belong to."""
    if not has_releases(state.question.axes, step.line.package):
        return []
    inside = {step.line.versions[cell]: cell for cell in step.line.between(step.before, step.after)}
    ends = Version(Version(before).public), Version(Version(after).public)
    releases = {*inside, *(v for v in published if ends[0] < Version(v) < ends[1])}
    if step.cause == "drift" and step.metric:
        column = state.columns.index[step.case, step.metric]
        releases -= {v for v, cell in inside.items() if state.evidence[cell].measured[column]}
    return sorted(releases, key=Version)


def _error(state: SearchState, step: Step) -> str:
    if step.metric:
        return ""
    problem = state.evidence[step.after if step.worse else step.before].problems[step.case]
    return problem.error or _WITHOUT_EXCEPTION.get(problem.status, "")


def _detail(state: SearchState, step: Step) -> str:
    parts = []
    if step.metric is None:
        record = state.evidence[step.after if step.worse else step.before]
        problem, failures = record.problems[step.case], record.failures[step.case]
        parts.append(f"{problem.status}: {redact_job_text(problem.detail)}")
        if step.case in state.columns.strict and (passes := record.passed[step.case]):
            parts.append(f"it failed in {failures} of {failures + passes} runs")
    if step.at_least:
        parts.append("a call was cut off unfinished, and later ones were not timed")
    for other in state.steps:
        if step in other.explained_by:
            release = f"{other.line.package} {other.line.versions[other.after]}"
            parts.append(f"it came with {release}, which is not at fault")
    return anonymise("; ".join(parts))


def _importance(axes: Mapping[str, Sequence[str]], finding: Finding) -> tuple[object, ...]:
    """Regressions first, the earliest boundary first, and the largest change first within it."""
    size = abs(math.log(finding.ratio)) if finding.ratio else math.inf
    metric = METRICS.index(finding.metric)
    return (
        finding.is_gain,
        finding.package,
        order(axes, finding.package, finding.after),
        metric,
        -size,
    )
