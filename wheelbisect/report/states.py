"""One word for how a cell came out, and the figure that stands for a run."""

from wheelbisect.report import phrases
from wheelbisect.report.result import CaseReport, CellReport, Figure, Finding, Result

FINE = ("baseline", "same", "faster")
OPEN = ("unresolved", "doubtful", "not run")


def cell_state(cell: CellReport) -> str:
    if cell.status != "ok":
        return cell.status
    if any(report.status == "wrong-result" for report in cell.cases.values()):
        return "wrong-result"
    if cell.standing in ("baseline", "doubtful", "bad"):
        return "worse" if cell.standing == "bad" else cell.standing
    figures = filter(None, map(main_figure, cell.cases.values()))
    answers = {phrases.answer(figure, "steady") for figure in figures}
    if not answers or answers - {*FINE}:
        return "unresolved"
    return "faster" if "faster" in answers else "same"


def main_figure(report: CaseReport) -> Figure | None:
    return next((report.metrics[name] for name in phrases.MAIN if name in report.metrics), None)


def lead_finding(result: Result) -> Finding | None:
    return next((finding for finding in result.findings if finding.ratio), None)


def lead_figure(cell: CellReport, lead: Finding | None) -> Figure | None:
    """With no finding, that of the cell's worst case."""
    if lead:
        report = cell.cases.get(lead.case)
        return report.metrics.get(lead.metric) if report else None
    figures = filter(None, map(main_figure, cell.cases.values()))
    return max(figures, key=lambda figure: figure.ratio or 0, default=None)


def lead_title(result: Result, lead: Finding | None) -> str:
    if lead:
        return phrases.figure_name(result, lead)
    which = next(iter(result.cases)) if len(result.cases) == 1 else "the worst case's"
    return f"{which} {phrases.main_metric(result)}"
