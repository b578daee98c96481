"""The tables of a report as rows of plain text, for any renderer."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from wheelbisect import nvidia
from wheelbisect.report import phrases
from wheelbisect.report.result import CellReport, Figure, Finding, Result
from wheelbisect.search.model import METRICS, Metric


@dataclass(frozen=True)
class Table:
    title: str
    headers: list[str]
    rows: list[list[str]]


def findings_table(result: Result) -> Table:
    rows = [
        [
            _boundary(finding),
            finding.case,
            finding.metric if finding.ratio else "",
            phrases.change(finding),
            phrases.ratio_text(finding.ratio, finding.interval) if finding.ratio else "",
        ]
        for finding in result.findings
    ]
    return Table("Findings", ["boundary", "case", "metric", "change", "after / before"], rows)


def cells_table(result: Result) -> Table:
    """One row a cell, with the figure of the leading finding."""
    lead = next((finding for finding in result.findings if finding.ratio), None)
    proven = [p for p in result.axes if any(p in cell.loaded for cell in result.cells)]
    headers = [*map(_short, result.axes), *(["loaded"] if proven else []), "status", "samples"]
    headers += [f"{lead.case} {lead.metric}", "ratio"] if lead else []
    rows = []
    for cell in result.cells:
        row = _version_columns(result, cell)
        if proven:
            row.append(", ".join(cell.loaded[p].version or "?" for p in proven if p in cell.loaded))
        row += [_status(cell), str(cell.samples)]
        rows.append([*row, *(_lead_columns(cell, lead) if lead else []), _tally(cell)])
    return Table("Cells", [*headers, "steady cases"], rows)


def cases_table(result: Result) -> Table:
    """One row a case: the baseline's figures, and the cell that is least surely as good."""
    baseline = next((cell for cell in result.cells if cell.standing == "baseline"), None)
    rows = []
    for case, report in baseline.cases.items() if baseline else ():
        if figures := report.metrics:
            amounts = [
                phrases.amount(figures[m].median, m) if m in figures else "" for m in METRICS
            ]
            rows.append([case, *amounts, _worst(result, case)])
    return Table("Cases (the baseline's figures)", ["case", *METRICS, "worst steady ratio"], rows)


def figures_table(result: Result) -> Table:
    rows = [
        [*_version_columns(result, cell), case]
        + [_figure_text(report.metrics[m], m) if m in report.metrics else "" for m in METRICS]
        for cell in result.cells
        for case, report in cell.cases.items()
        if report.metrics
    ]
    return Table("Every figure", [*map(_short, result.axes), "case", *METRICS], rows)


def remarks(result: Result) -> Iterator[str]:
    """What does not fit in a table cell, with like remarks about several cells joined."""
    yield from dict.fromkeys(remark for finding in result.findings for remark in _about(finding))
    about_cells: dict[str, list[str]] = defaultdict(list)
    for cell in result.cells:
        for remark in _about_cell(cell):
            about_cells[remark].append(" with ".join(cell.versions.values()))
    for remark, cells in about_cells.items():
        everywhere = len(cells) == len(result.cells) > 1
        yield f"{'Every cell' if everywhere else phrases.listing(cells)}: {remark}"
    yield from result.notes


def _about(finding: Finding) -> Iterator[str]:
    boundary = f"{finding.package} {finding.before} -> {finding.after}"
    if finding.cause == "drift":
        yield f"{boundary}: {finding.case} changes in small steps that add up."
    elif finding.untested:
        yield f"{boundary} is a span. Not ruled out: {phrases.listing(finding.untested, 8)}."
    if finding.moved:
        yield f"{boundary} also moved {phrases.moved_text(finding.moved)}."
    if finding.detail and finding.ratio:
        yield f"{boundary}: {finding.detail}."


def _about_cell(cell: CellReport) -> Iterator[str]:
    if cell.caveat:
        yield f"(*) {cell.caveat}."
    if not cell.cases:
        yield f"{cell.status}: {cell.detail}"
    problems = defaultdict(list)
    for case, report in cell.cases.items():
        if report.flaky or report.status != "ok":
            problems["flaky" if report.flaky else report.status, report.detail].append(case)
    for (status, detail), cases in problems.items():
        yield f"{phrases.listing(cases)} {status}: {detail.strip().partition(chr(10))[0][:300]}"


def _short(package: str) -> str:
    return nvidia.library_of(package) or package


def _boundary(finding: Finding) -> str:
    text = f"{_short(finding.package)} {finding.before} -> {finding.after}"
    text += " (drift)" if finding.cause == "drift" else " (span)" if finding.untested else ""
    given = {_short(package): version for package, version in finding.given.items()}
    return f"{text} with {phrases.versions(given)}" if given else text


def _version_columns(result: Result, cell: CellReport) -> list[str]:
    columns = [cell.versions[package] for package in result.axes]
    swapped = {_short(p): v for p, v in cell.versions.items() if p not in result.axes}
    columns[-1] += (f" + {phrases.versions(swapped)}" if swapped else "") + "*" * bool(cell.caveat)
    return columns


def _status(cell: CellReport) -> str:
    if cell.status != "ok":
        return cell.status
    return {"bad": "worse", "good": "ok"}.get(cell.standing or "", cell.standing or "ok")


def _lead_columns(cell: CellReport, lead: Finding) -> list[str]:
    report = cell.cases.get(lead.case)
    figure = report.metrics.get(lead.metric) if report else None
    if not figure:
        return [report.status if report and report.status != "ok" else "", ""]
    ratio = f"{phrases.number(figure.ratio)}x" if figure.ratio else ""
    return [phrases.amount(figure.median, lead.metric), ratio]


def _tally(cell: CellReport) -> str:
    answers = Counter(
        phrases.answer(report.metrics["steady"], "steady") if report.metrics else report.status
        for report in cell.cases.values()
        if report.metrics or report.status != "ok"
    )
    return ", ".join(f"{count} {word}" for word, count in answers.items() if word != "baseline")


def _worst(result: Result, case: str) -> str:
    reports = [cell.cases[case] for cell in result.cells if case in cell.cases]
    figures = [report.metrics["steady"] for report in reports if report.metrics]

    def badness(figure: Figure) -> tuple[int, float]:
        word = phrases.answer(figure, "steady")
        rank = {"slower": 2, "unresolved": 1}.get(word, 0)
        return rank, figure.interval[1] if figure.interval and rank < 2 else figure.ratio or 0

    worst = max((figure for figure in figures if figure.ratio), key=badness, default=None)
    if not worst or not worst.ratio:
        return ""
    return f"{phrases.ratio_text(worst.ratio, worst.interval)} {phrases.answer(worst, 'steady')}"


def _figure_text(figure: Figure, metric: Metric) -> str:
    text = phrases.amount(figure.median, metric)
    if figure.ratio:
        text += f", {phrases.ratio_text(figure.ratio, figure.interval)}"
    return text if figure.answer == "baseline" else f"{text} {phrases.answer(figure, metric)}"
