"""What each pin rests on: which of its releases were measured, and where its bounds come from."""

from collections.abc import Iterable, Iterator, Sequence

from packaging.requirements import Requirement
from packaging.version import Version

from wheelbisect.report import phrases
from wheelbisect.report.result import Bounds, CellReport, Edge, Finding, Result

_MOST_LISTED = 8


def make_bounds(result: Result) -> dict[str, Bounds]:
    specifiers = {pin.name: pin.specifier for pin in map(Requirement, result.pins)}

    def admits(package: str, version: str) -> bool:
        is_copy = version in result.copies.get(package, ())
        return not is_copy and specifiers[package].contains(version, prereleases=True)

    bounds = {}
    for package in specifiers:
        releases = _releases(result, package)
        cells = [
            cell
            for cell in result.cells
            if cell.versions.keys() == result.axes.keys()
            and all(admits(p, cell.versions[p]) for p in specifiers if p != package)
        ]
        admitted = [release for release in releases if admits(package, release)]
        bounds[package] = _bounds(result, package, admitted, cells)
    return bounds


def _releases(result: Result, package: str) -> list[str]:
    """A build on the axis, such as 2.6.0+cpu, stands for its release."""
    wheels = [v for v in result.axes[package] if v not in result.copies.get(package, ())]
    listed = {*result.published.get(package, ())} - {Version(v).public for v in wheels}
    return sorted({*wheels, *listed}, key=Version)


def _bounds(
    result: Result, package: str, admitted: Sequence[str], cells: Sequence[CellReport]
) -> Bounds:
    needed = next((_timed_cases(c) for c in result.cells if c.standing == "baseline"), set())
    partly = {cell.versions[package] for cell in cells if _timed_cases(cell)}
    wholly = {cell.versions[package] for cell in cells if _timed_cases(cell) >= needed}
    worse = {cell.versions[package] for cell in cells if cell.standing in ("bad", "doubtful")}
    low, high = Version(admitted[0]), Version(admitted[-1])

    def edge(beyond: Sequence[str]) -> Edge:
        return "worse" if worse & {*beyond} else "unmeasured" if beyond else "range"

    axis = result.axes[package]
    return Bounds(
        measured=[release for release in admitted if release in wholly],
        partly_measured=[release for release in admitted if release in partly - wholly],
        inferred=[release for release in admitted if release not in partly],
        shut_out=sorted(worse - {*admitted}, key=Version),
        lower=edge([version for version in axis if Version(version) < low]),
        upper=edge([version for version in axis if Version(version) > high]),
        every_release_loses=all(any(_losses(result, package, v)) for v in partly),
    )


def _timed_cases(cell: CellReport) -> set[str]:
    return {case for case, report in cell.cases.items() if report.metrics}


def _losses(result: Result, package: str, version: str) -> Iterator[Finding]:
    """The boundaries of whose worse side this release is, with none of their kind between."""
    here = Version(version)
    own = [f for f in result.findings if f.package == package and not f.given]
    for figure in dict.fromkeys((f.case, f.metric, f.ratio is None) for f in own):
        steps = [f for f in own if (f.case, f.metric, f.ratio is None) == figure]
        steps.sort(key=lambda finding: Version(finding.after))
        behind = [finding for finding in steps if Version(finding.after) <= here]
        ahead = [finding for finding in steps if Version(finding.before) >= here]
        if behind and not behind[-1].is_gain:
            yield behind[-1]
        elif ahead and ahead[0].is_gain:
            yield ahead[0]


def explain_bounds(result: Result) -> Iterator[str]:
    for package, bounds in result.bounds.items():
        lead = f"{package}: " if len(result.axes) > 1 else ""
        yield lead + " ".join(_admitted(bounds))
        yield f"{lead}{_edge('lower', bounds.lower)} {_edge('upper', bounds.upper)}"
        if bounds.every_release_loses:
            yield lead + _trade_off(result, package, bounds)
    if len(result.bounds) > 1:
        yield "A release counts as measured if it ran beside any admitted release of the others."


def _admitted(bounds: Bounds) -> Iterator[str]:
    groups = {
        "Admitted and measured": bounds.measured,
        "Admitted, and measured on some cases only": bounds.partly_measured,
        "Admitted by inference, between two good releases": bounds.inferred,
        "Shut out, as worse or in doubt": bounds.shut_out,
    }
    for title, releases in groups.items():
        if releases:
            yield f"{title}: {phrases.listing(releases, _MOST_LISTED)}."


def _edge(side: str, edge: Edge) -> str:
    beyond, verb = ("older", "began") if side == "lower" else ("newer", "ended")
    return {
        "worse": f"The {side} bound keeps out {beyond} releases that measured worse.",
        "unmeasured": f"The {side} bound is the last release that can be vouched for.",
        "range": f"The {side} bound is only where the range {verb}: no {beyond} release was tried.",
    }[edge]


def _trade_off(result: Result, package: str, bounds: Bounds) -> str:
    kept = (bounds.measured or bounds.partly_measured)[-1]
    losses = [
        f"{version} at {_figures(result, _losses(result, package, version))}"
        for version in (kept, *bounds.shut_out[:1])
        if any(_losses(result, package, version))
    ]
    return (
        f"Every release measured is worse than another in some way: {'; '.join(losses)}."
        " The pin keeps to the baseline, so weigh which matters for your job."
    )


def _figures(result: Result, findings: Iterable[Finding]) -> str:
    return phrases.listing(phrases.figure_name(result, finding) for finding in findings)


def explain_slow_baseline(result: Result) -> Iterator[str]:
    """With --base the baseline is what is installed, which may be the very release at fault."""
    for package, version in result.baseline.items():
        if past := [f for f in _losses(result, package, version) if not f.is_gain]:
            is_copy = past[0].before in result.copies.get(package, ())
            advice = (
                f" To pin what came before, run again with --baseline {package}={past[0].before}."
            )
            yield (
                f"The baseline itself, {package} {version}, is on the worse side of"
                f" {_figures(result, past)}, and the verdict and the pin compare with it."
                + ("" if is_copy else advice)
            )
