"""From confirmed steps to the findings of the result."""

import math
from collections.abc import Mapping, Sequence

from packaging.version import Version

from wheelbisect import nvidia
from wheelbisect.explanation import Cause
from wheelbisect.model import (
    ABSENT,
    METRICS,
    Inventory,
    Judgement,
    Metric,
    Moved,
    Question,
    has_releases,
    moved,
    order,
)
from wheelbisect.redact import anonymise, redact_job_text
from wheelbisect.result import Finding, Kind, ratio_interval, rounded
from wheelbisect.search.blame import Blame
from wheelbisect.search.judge import Assessment
from wheelbisect.search.steps import Step

_WITHOUT_EXCEPTION = {"timeout": "it does not finish in time", "out-of-memory": "memory runs out"}


def make_findings(
    known: Assessment,
    inventory: Inventory,
    causes: Mapping[Step, Cause],
    notes_urls: Mapping[tuple[str, str], str],
    of_calls: Sequence[Finding],
) -> list[Finding]:
    """Regressions first, the earliest boundary first, and the largest change first within it."""
    findings = list(of_calls)
    for step in known.named_steps:
        kind = _kind(known, step)
        if kind:
            finding = _finding(known, inventory, step, kind, causes.get(step))
            library_url = nvidia.RELEASE_NOTES.get(nvidia.library_of(finding.package) or "")
            finding.notes_url = library_url or notes_urls.get((finding.package, finding.after), "")
            findings.append(finding)
    return sorted(findings, key=lambda finding: _importance(known.question.axes, finding))


def make_small_changes(known: Assessment, inventory: Inventory) -> list[Finding]:
    """Those that are confirmed, but lie below the threshold."""
    found = {step.key for step in known.steps}
    steps = {s.key: s for s in known.evidence.small_steps if s.key not in found and s.line.package}
    changes = []
    for step in steps.values():
        kind = _kind(known, step)
        if kind and step.line in known.lines:
            changes.append(_finding(known, inventory, step, kind, None))
    return changes


def metric_name(question: Question, case: str, metric: Metric) -> Metric:
    """The search knows a whole process's time as its `steady`."""
    return "wall" if metric == "steady" and case in question.commands else metric


def ratio_of(known: Assessment, step: Step) -> tuple[float | None, tuple[float, float] | None]:
    """A step's one ratio and interval, from every round that held both its sides."""
    if not step.metric:
        return None, None
    column = known.evidence.columns.index[step.case, step.metric]
    found = known.evidence.between(step.before, step.after)
    mean, margin = float(found.mean[column]), float(found.shown_margin[column])
    return rounded(math.exp(mean)), ratio_interval(mean - margin, mean + margin)


def _finding(
    known: Assessment, inventory: Inventory, step: Step, kind: Kind, cause: Cause | None
) -> Finding:
    package, blame = step.line.package, known.attribution.blames.get(step, Blame())
    after = step.line.versions[step.after]
    ratio, interval = ratio_of(known, step)
    finding = Finding(
        package=package,
        kind=kind,
        case=step.case,
        metric=metric_name(known.question, step.case, step.metric or "steady"),
        before=step.line.versions[step.before],
        after=after,
        untested=_untested(known, step, inventory.published.get(package, ())),
        ratio=ratio,
        interval=interval,
        cause="pair" if blame.given else "release",
        given=blame.given,
        moved=_with_it(step) | moved(inventory.installed, step.before, step.after),
        detail=_detail(known, step),
        profile=cause.profile if cause else None,
        operations=cause.operations if cause else [],
        at_least=known.was_cut_off(step),
        yanked=after in inventory.yanked.get(package, ()),
    )
    if step.is_drift:
        finding.cause = "drift"
    if not step.metric:
        problem = known.evidence[step.bad].problems[step.case]
        finding.error = problem.error or _WITHOUT_EXCEPTION.get(problem.status, "")
    return finding


def _with_it(step: Step) -> Moved:
    """The other axes that cannot stay behind."""
    found: Moved = {}
    for (name, old), (_, new) in zip(step.before, step.after, strict=False):
        if old != new and name != step.line.package:
            found[name] = (None if old == ABSENT else old, None if new == ABSENT else new)
    return found


def _kind(known: Assessment, step: Step) -> Kind | None:
    if not step.metric:
        if not step.is_worse:
            return "fixed"
        is_wrong = known.evidence[step.after].problems[step.case].status == "wrong-result"
        return "wrong-result" if is_wrong else "fails"
    if step.metric != "memory":
        return "slower" if step.is_worse else "faster"
    if step.is_worse:
        return "more-memory"
    is_sought = known.question.find != "regression" or known.cell(step.before) == Judgement.WORSE
    return "fixed" if is_sought else None


def _untested(known: Assessment, step: Step, published: Sequence[str]) -> list[str]:
    """The releases between the two that the change could equally belong to."""
    line = step.line
    if not has_releases(known.question.axes, line.package):
        return []
    inside = {line.versions[cell]: cell for cell in line.between(step.before, step.after)}
    low, high = (Version(Version(line.versions[c]).public) for c in (step.before, step.after))
    releases = {*inside, *(version for version in published if low < Version(version) < high)}
    if step.is_drift and step.metric:
        column = known.evidence.columns.index[step.case, step.metric]
        releases -= {v for v, cell in inside.items() if known.evidence[cell].measured()[column]}
    return sorted(releases, key=Version)


def _detail(known: Assessment, step: Step) -> str:
    parts = []
    if not step.metric:
        record = known.evidence[step.bad]
        problem, failures = record.problems[step.case], record.failures[step.case]
        parts.append(f"{problem.status}: {redact_job_text(problem.detail)}")
        passes = record.full_passes[step.case]
        if passes:
            parts.append(f"it failed in {failures} of {failures + passes} runs")
    if known.was_cut_off(step):
        parts.append("a call was cut off unfinished, and later ones were not timed")
    for other, blame in known.attribution.blames.items():
        if step in blame.explained_by:
            release = f"{other.line.package} {other.line.versions[other.after]}"
            parts.append(f"it came with {release}, which is not at fault")
    return anonymise("; ".join(parts))


def _importance(axes: Mapping[str, Sequence[str]], finding: Finding) -> tuple[object, ...]:
    size = abs(math.log(finding.ratio)) if finding.ratio else math.inf
    metric = METRICS.index(finding.metric) if finding.metric in METRICS else 0
    place = order(axes, finding.package, finding.after)
    return finding.is_gain, finding.package, place, metric, -size
