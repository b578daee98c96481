"""The cells that a table or a plot shows in a row: those that differ in one package."""

from dataclasses import dataclass

from wheelbisect import phrases
from wheelbisect.model import shown
from wheelbisect.render import tables
from wheelbisect.result import CellReport, Finding, Result


@dataclass
class Line:
    package: str  # empty where its cells differ in many
    context: dict[str, str]  # the other versions, where they are not the baseline's
    cells: list[CellReport]
    findings: list[Finding]

    def name(self, result: Result, cell: CellReport) -> str:
        if not self.package:
            return phrases.cell(result, cell.versions)
        return shown(cell.versions[self.package])

    @property
    def beside(self) -> str:
        return f" with {phrases.versions(self.context)}" if self.context else ""


def varied_axes(result: Result) -> list[str]:
    """The longest first."""
    varied = [package for package, versions in result.axes.items() if len(versions) > 1]
    return sorted(varied, key=lambda p: -len(result.axes[p])) or list(result.axes)[:1]


def is_matrix(result: Result) -> bool:
    return result.mode == "grid" and len(varied_axes(result)) > 1 and not result.states


def lines_of(result: Result) -> list[Line]:
    """One through each finding, so that no culprit is left out; with none, one for each axis."""
    lines: list[Line] = []
    for finding in result.findings:
        wanted = {**finding.given, finding.package: finding.after}.items()
        cells = [cell for cell in result.cells if wanted <= cell.versions.items()]
        if not cells:
            continue
        cells = [c for c in cells if finding.is_gain or c.judgement == "worse"] or cells
        nearest = min(cells, key=lambda c: len(c.versions.items() - result.baseline.items()))
        line = _through(result, nearest.versions, finding.package)
        known = (e for e in lines if (e.package, e.context) == (line.package, line.context))
        line = next(known, line)
        if not line.findings:
            lines.append(line)
        line.findings.append(finding)
    if lines:
        return lines
    if phrases.is_wide(result):
        return [Line("", {}, result.cells, [])]
    return [_through(result, result.baseline, package) for package in varied_axes(result)]


def _through(result: Result, versions: dict[str, str], package: str) -> Line:
    others = {name: version for name, version in versions.items() if name != package}
    cells = []
    for cell in result.cells:
        rest = {name: version for name, version in cell.versions.items() if name != package}
        if package in cell.versions and rest == others:
            cells.append(cell)
    context = {tables.short(n): v for n, v in others.items() if result.baseline.get(n) != v}
    return Line(package, context, cells, [])
