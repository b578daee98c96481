"""A report's first lines: the verdict, each boundary with its size and cause, and the pins."""

from collections.abc import Iterator

from packaging.version import Version

from wheelbisect.report import changes, phrases
from wheelbisect.report.result import Finding, Result

_LEADS = {
    "slower": "First slow version",
    "more-memory": "First hungry version",
    "wrong-result": "First wrong version",
    "fails": "First failing version",
}


def headline(result: Result) -> list[tuple[str, str]]:
    threshold = phrases.percent(result.threshold)
    explanation = {
        "regression": f"against {phrases.versions(result.baseline)}",
        "clean": f"{phrases.main_metric(result)}: nothing is worse than"
        f" {phrases.versions(result.baseline)} by {threshold} or more",
        "inconclusive": result.reason,
    }[result.verdict]
    boundaries = list(_boundaries(result)) or [(_LEADS["slower"], "none found")]
    pins = [("Pin", pin) for pin in result.pins or ["none"]]
    return [("Verdict", f"{result.verdict} ({explanation})"), *boundaries, *pins]


def _boundaries(result: Result) -> Iterator[tuple[str, str]]:
    """The first of each kind for each package, and the last before a newer baseline."""
    firsts: dict[tuple[str, str], Finding] = {}
    lasts: dict[str, Finding] = {}
    for finding in result.findings:
        home = result.baseline.get(finding.package)
        if not finding.is_gain:
            firsts.setdefault((finding.package, finding.kind), finding)
        elif home and Version(finding.after) <= Version(home) and _is_bad(result, finding):
            lasts[finding.package] = finding
    for finding in firsts.values():
        what = f"{_size(result, finding)}; last good: {finding.before}"
        yield _LEADS[finding.kind], f"{phrases.culprit(finding)} ({what})"
        if cause := changes.cause(finding):
            yield "Cause", cause
    for finding in lasts.values():
        what = f"with {finding.after}, {_size(result, finding)}"
        yield "Older and worse", f"{finding.package} {finding.before} ({what})"


def _is_bad(result: Result, finding: Finding) -> bool:
    cells = (cell for cell in result.cells if cell.versions.get(finding.package) == finding.before)
    return any(cell.standing == "bad" for cell in cells)


def _size(result: Result, finding: Finding) -> str:
    text = f"{phrases.figure_name(result, finding)}: {phrases.change(finding)}"
    if not finding.ratio or not finding.interval:
        return text
    ends = sorted(end if finding.ratio > 1 else 1 / end for end in finding.interval)
    low, high = (phrases.extent(end, like=finding.ratio) for end in ends)
    return f"{text}, 99% interval {low} to {high}"
