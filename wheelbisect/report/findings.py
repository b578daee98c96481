"""From confirmed steps to the findings of the result."""

import math
from collections.abc import Callable, Mapping, Sequence

from packaging.version import Version

from wheelbisect.redact import anonymise
from wheelbisect.report.numbers import ratio_interval, rounded
from wheelbisect.report.result import Finding, Kind, Moved, Profile
from wheelbisect.search.inquiry import Inquiry
from wheelbisect.search.model import METRICS, Cell, Step
from wheelbisect.search.standing import Standing


def make_findings(
    inquiry: Inquiry,
    standings: Mapping[Cell, Standing],
    published: Callable[[str], Sequence[str]],
    moved: Callable[[Cell, Cell], Moved],
    profile: Callable[[Step], Profile | None] = lambda _: None,
) -> list[Finding]:
    findings = []
    for step in inquiry.distinct_steps():
        if not (kind := _kind(inquiry, step, standings)):
            continue
        package = step.line.package
        before, after = step.line.versions[step.before], step.line.versions[step.after]
        bounds = step.change - step.margin, step.change + step.margin
        findings.append(
            Finding(
                package=package,
                kind=kind,
                case=step.case,
                metric=step.metric or "steady",
                before=before,
                after=after,
                untested=_untested(inquiry, step, before, after, published(package)),
                ratio=rounded(math.exp(step.change)) if step.metric else None,
                interval=ratio_interval(*bounds) if step.metric else None,
                cause=step.cause,
                given=step.given,
                moved=moved(step.before, step.after),
                detail=_detail(inquiry, step),
                profile=profile(step),
            )
        )
    return sorted(findings, key=_importance)


def _kind(inquiry: Inquiry, step: Step, standings: Mapping[Cell, Standing]) -> Kind | None:
    if step.metric is None and not step.worse:
        return "fixed"
    if step.metric is None:
        problem = inquiry.evidence[step.after].problems[step.case]
        return "wrong-result" if problem.status == "wrong-result" else "fails"
    if step.metric != "memory":
        return "slower" if step.worse else "faster"
    if step.worse:
        return "more-memory"
    return "fixed" if standings.get(step.before) == Standing.BAD else None


def _untested(
    inquiry: Inquiry, step: Step, before: str, after: str, published: Sequence[str]
) -> list[str]:
    """The releases between the two that the change could equally belong to."""
    inside = {step.line.versions[cell]: cell for cell in step.line.between(step.before, step.after)}
    ends = Version(Version(before).public), Version(Version(after).public)
    releases = {*inside, *(v for v in published if ends[0] < Version(v) < ends[1])}
    if step.cause == "drift" and step.metric:
        column = inquiry.columns.index[step.case, step.metric]
        releases -= {v for v, cell in inside.items() if inquiry.evidence[cell].measured[column]}
    return sorted(releases, key=Version)


def _detail(inquiry: Inquiry, step: Step) -> str:
    parts = []
    if step.metric is None:
        problem = inquiry.evidence[step.after if step.worse else step.before].problems[step.case]
        parts.append(f"{problem.status}: {problem.detail}")
    for other in inquiry.steps:
        if step in other.explained_by:
            release = f"{other.line.package} {other.line.versions[other.after]}"
            parts.append(f"it came with {release}, which is not at fault")
    return anonymise("; ".join(parts))


def _importance(finding: Finding) -> tuple[object, ...]:
    """Regressions first, the earliest boundary first, and the largest change first within it."""
    size = abs(math.log(finding.ratio)) if finding.ratio else math.inf
    metric = METRICS.index(finding.metric)
    return finding.is_gain, finding.package, Version(finding.after), metric, -size
