"""The tables of a report as rows of plain text, for any renderer."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import starmap
from typing import NamedTuple

from msgspec.structs import replace

from wheelbisect import nvidia, phrases
from wheelbisect.model import ABSENT, METRICS, OTHER_THRESHOLD, Metric, Moved, shown
from wheelbisect.result import CaseReport, CellReport, Figure, Finding, Result, loosest_bound

FINE = ("baseline", "same", "faster", "not worse", "passes")
OPEN = ("unresolved", "doubtful", "not run")


class Strong(str):
    """Text that says that something is wrong."""


class Soft(str):
    """Text that says that something is not known."""


class Code(str):
    pass


def marked(text: str, words: Collection[str]) -> str:
    """As the worst of these states or answers calls for."""
    if {*words} - {*FINE, *OPEN, "less"}:
        return Strong(text)
    return Soft(text) if {*words} & {*OPEN} else text


@dataclass(frozen=True)
class Table:
    title: str
    headers: list[str]
    rows: list[list[str]]


class Lead(NamedTuple):
    """The figure that a table of cells shows."""

    case: str
    metric: Metric


def findings_table(result: Result) -> Table:
    rows = [
        [
            boundary(finding),
            finding.case,
            phrases.metric(result, finding.metric) if finding.ratio else "",
            phrases.change(finding),
            phrases.ratio_text(finding.ratio, finding.interval) if finding.ratio else "",
        ]
        for finding in result.findings
    ]
    is_inverted = any(_is_inverted(result, finding.metric) for finding in result.findings)
    ratio = "ratio (above 1 is worse)" if is_inverted else "after / before"
    return Table("Findings", ["boundary", "case", "metric", "change", ratio], rows)


def cells_table(result: Result) -> Table:
    """One row a cell, with the figure of the leading finding."""
    lead = lead_of(result)
    proven = [p for p in result.axes if any(p in cell.loaded for cell in result.cells)]
    headers = [*_version_headers(result), *(["loaded"] if proven else []), "status", "samples"]
    headers += [lead_title(result, lead), _ratio_title(result, lead)] if lead else []
    rows = []
    for cell in result.cells:
        row = _version_columns(result, cell)
        if proven:
            row.append(", ".join(cell.loaded[p].version or "?" for p in proven if p in cell.loaded))
        state = cell_state(cell, result)
        row += [marked(state, [state]), str(cell.samples)]
        rows.append(
            [*row, *(_lead_columns(result, cell, lead) if lead else []), _tally(cell, result)]
        )
    kind = f"{phrases.main_metric(result)} " * phrases.is_timed(result)
    return Table("Cells", [*headers, f"{kind}cases"], rows)


def changed_table(changed: Moved) -> Table:
    rows = [[name, old or ABSENT, new or ABSENT] for name, (old, new) in changed.items()]
    return Table("What differs", ["package", "good", "bad"], rows)


def mixes_table(result: Result) -> Table:
    rows = [
        [
            phrases.listing(mix.moved),
            ", ".join(f"{name} {phrases.number(ratio)}x" for name, ratio in mix.ratios.items()),
            f"{mix.status}: {mix.detail}" if mix.detail else mix.status,
        ]
        for mix in result.mixes
    ]
    return Table("Mixes", ["as in the bad state", "against the good state", "status"], rows)


def cases_table(result: Result) -> Table:
    """One row a case: the baseline's figures, and the cell that is least surely as good."""
    baseline = next((cell for cell in result.cells if cell.standing == "baseline"), None)
    rows, metrics = [], _metrics(result)
    for case, report in baseline.cases.items() if baseline else ():
        if found := report.metrics:
            amounts = [
                phrases.amount(result, found[m].median, m) if m in found else "" for m in metrics
            ]
            rows.append([case, *amounts, _worst(result, case)])
    headers = ["case", *metrics.values(), f"worst {phrases.main_metric(result)} ratio"]
    return Table("Cases (the baseline's figures)", headers, rows)


def figures_table(result: Result, only_notable: bool = False) -> Table:
    def is_notable(report: CaseReport) -> bool:
        main = main_figure(report)
        differs = any(figure.answer == "different" for figure in report.metrics.values())
        return differs or bool(main and main.answer == "unresolved")

    metrics = _metrics(result)
    rows = [
        [*_version_columns(result, cell), case]
        + [_figure_text(result, case, report.metrics.get(metric), metric) for metric in metrics]
        for cell in result.cells
        for case, report in cell.cases.items()
        if report.metrics and (not only_notable or is_notable(report))
    ]
    return Table("Every figure", [*_version_headers(result), "case", *metrics.values()], rows)


def remarks(result: Result) -> Iterator[str]:
    """What does not fit in a table cell, with like remarks about several cells joined."""
    yield from dict.fromkeys(remark for finding in result.findings for remark in _about(finding))
    yield from footnotes(result)
    yield from _joined(result, _problems)
    yield from result.notes


def footnotes(result: Result) -> Iterator[str]:
    """For the cells that the tables mark with a star."""
    return _joined(result, lambda cell: [f"(*) {cell.caveat}."] * bool(cell.caveat))


def _joined(result: Result, about: Callable[[CellReport], Iterable[str]]) -> Iterator[str]:
    about_cells: dict[str, list[str]] = defaultdict(list)
    for cell in result.cells:
        for remark in about(cell):
            about_cells[remark].append(phrases.cell_name(result, cell.versions))
    for remark, cells in about_cells.items():
        everywhere = len(cells) == len(result.cells) > 1
        yield f"{'Every cell' if everywhere else phrases.listing(cells)}: {remark}"


def _about(finding: Finding) -> Iterator[str]:
    boundary = f"{finding.package} {shown(finding.before)} -> {shown(finding.after)}"
    if finding.cause == "drift":
        yield f"{boundary}: {finding.case} changes in small steps that add up."
    elif finding.untested:
        yield f"{boundary} is a span. Not ruled out: {phrases.listing(finding.untested, 8)}."
    if finding.moved:
        yield f"{boundary} also moved {phrases.moved_text(finding.moved)}."
    if finding.detail and finding.ratio:
        yield f"{boundary}: {finding.detail}."


def _problems(cell: CellReport) -> Iterator[str]:
    if not cell.cases:
        yield f"{cell.status}: {cell.detail}"
    problems = defaultdict(list)
    for case, report in cell.cases.items():
        if report.flaky or report.status != "ok":
            problems["flaky" if report.flaky else report.status, report.detail].append(case)
    for (status, detail), cases in problems.items():
        yield f"{phrases.listing(cases)} {status}: {detail.strip().partition(chr(10))[0][:300]}"


def last_words(result: Result) -> Iterator[tuple[str, list[str]]]:
    """How each failed process's output ended, and where. Like endings are joined."""
    endings: dict[str, dict[str, dict[str, None]]] = defaultdict(dict)
    lines: dict[str, list[str]] = {}
    for cell in result.cells:
        for case, report in cell.cases.items():
            if report.last_lines:  # whose paths differ from cell to cell
                lines.setdefault(report.detail, report.last_lines)
                cells = endings[report.detail].setdefault(case, {})
                cells[phrases.cell_name(result, cell.versions)] = None
    for detail, cases in endings.items():
        cells = {name: None for names in cases.values() for name in names}
        yield f"{phrases.listing(cases)} in {phrases.listing(cells)}", lines[detail]


def _metrics(result: Result) -> dict[Metric, str]:
    """The title of each metric that the run has."""
    found = {name for cell in result.cells for case in cell.cases.values() for name in case.metrics}
    return {
        name: phrases.metric(result, name) for name in (*phrases.MAIN, *METRICS) if name in found
    }


def short(package: str) -> str:
    return nvidia.library_of(package) or package


def boundary(finding: Finding) -> str:
    text = f"{short(finding.package)} {shown(finding.before)} -> {shown(finding.after)}"
    text += " (drift)" if finding.cause == "drift" else " (span)" if finding.untested else ""
    given = {short(package): version for package, version in finding.given.items()}
    return f"{text} with {phrases.versions(given)}" if given else text


def _version_headers(result: Result) -> list[str]:
    return ["what differs"] if phrases.is_wide(result) else list(map(short, result.axes))


def _version_columns(result: Result, cell: CellReport) -> list[str]:
    if phrases.is_wide(result):
        return [phrases.cell(result, cell.versions) + "*" * bool(cell.caveat)]
    columns = [shown(cell.versions[package]) for package in result.axes]
    swapped = {short(p): v for p, v in cell.versions.items() if p not in result.axes}
    columns[-1] += (f" + {phrases.versions(swapped)}" if swapped else "") + "*" * bool(cell.caveat)
    return columns


def _lead_columns(result: Result, cell: CellReport, lead: Lead) -> list[str]:
    report, figure = cell.cases.get(lead.case), lead_figure(cell, lead)
    if not figure:
        return [report.status if report and report.status != "ok" else "", ""]
    ratio = phrases.ratio_text(figure.ratio, figure.interval) if figure.ratio else ""
    # It never ran beside the baseline, but with other cases or on another device.
    unpaired = "not comparable" if not ratio and cell.standing != "baseline" else ""
    return [paired_amount(result, lead.case, lead.metric, figure), ratio or unpaired]


def paired_amount(result: Result, case: str, metric: Metric, figure: Figure) -> str:
    """The reference's figure times the ratio. Its own median is from other moments than that."""
    reports = (cell.cases[case] for cell in result.cells if case in cell.cases)
    figures = (report.metrics[metric] for report in reports if metric in report.metrics)
    usual = next((each.median for each in figures if each.answer == "baseline"), None)
    is_paired = usual and figure.ratio
    value = scaled(result, usual or 0, figure.ratio or 1, metric) if is_paired else figure.median
    return phrases.amount(result, value, metric)


def scaled(result: Result, value: float, ratio: float, metric: Metric) -> float:
    return value / ratio if _is_inverted(result, metric) else value * ratio


def _is_inverted(result: Result, metric: Metric) -> bool:
    """A ratio above 1 is always worse, also for a rate."""
    return metric == "wall" and result.higher_is_better


def _ratio_title(result: Result, lead: Lead) -> str:
    return "inverse ratio" if _is_inverted(result, lead.metric) else "ratio"


def answer_of(result: Result, cell: CellReport, lead: Lead) -> str:
    """Past a confirmed boundary, a cell seldom gets the rounds to settle its own interval."""
    figure = cell.cases[lead.case].metrics[lead.metric]
    limit = 1 + (result.threshold if lead.metric in phrases.MAIN else OTHER_THRESHOLD)
    is_past = cell.standing == "bad" and (figure.ratio or 0) > limit
    if is_past and any(lead == (f.case, f.metric) and not f.is_gain for f in result.findings):
        figure = replace(figure, answer="different")
    return phrases.answer(figure, lead.metric)


def _tally(cell: CellReport, result: Result) -> str:
    def word(case: str, report: CaseReport) -> str:
        mains = (Lead(case, name) for name in phrases.MAIN if name in report.metrics)
        answer = next((answer_of(result, cell, lead) for lead in mains), report.status)
        return "not worse" if _is_bounded(result, main_figure(report)) else answer

    answers = Counter(starmap(word, cell.cases.items()))
    ordered = sorted(answers.items(), key=lambda pair: (-pair[1], pair[0]))
    return ", ".join(f"{n} {word}" for word, n in ordered if word not in ("baseline", "ok"))


def _worst(result: Result, case: str) -> str:
    reports = [cell.cases[case] for cell in result.cells if case in cell.cases]
    figures = list(filter(None, map(main_figure, reports)))

    def badness(figure: Figure) -> tuple[int, float]:
        word = phrases.answer(figure, "steady")
        rank = {"slower": 2, "unresolved": 1}.get(word, 0)
        return rank, figure.interval[1] if figure.interval and rank < 2 else figure.ratio or 0

    worst = max((figure for figure in figures if figure.ratio), key=badness, default=None)
    if not worst or not worst.ratio:
        return ""
    return f"{phrases.ratio_text(worst.ratio, worst.interval)} {phrases.answer(worst, 'steady')}"


def _figure_text(result: Result, case: str, figure: Figure | None, metric: Metric) -> str:
    if not figure:
        return ""
    text = "at least " * figure.at_least + paired_amount(result, case, metric, figure)
    if figure.ratio:
        text += f", {phrases.ratio_text(figure.ratio, figure.interval)}"
    word = phrases.answer(figure, metric)
    return text if figure.answer == "baseline" else marked(f"{text} {word}", [word])


def cell_state(cell: CellReport, result: Result) -> str:
    if cell.status != "ok":
        return cell.status
    if any(report.status == "wrong-result" for report in cell.cases.values()):
        return "wrong-result"
    if cell.standing in ("baseline", "doubtful", "bad"):
        return "worse" if cell.standing == "bad" else cell.standing
    figures = list(filter(None, map(main_figure, cell.cases.values())))
    answers = {
        "not worse" if _is_bounded(result, figure) else phrases.answer(figure, "steady")
        for figure in figures
    }
    if not answers and not phrases.is_timed(result) and cell.standing == "good":
        return "passes"
    if not answers or answers - {*FINE}:
        return "unresolved"
    return next((word for word in ("not worse", "faster") if word in answers), "same")


def _is_bounded(result: Result, figure: Figure | None) -> bool:
    """Unresolved, but only on the fast side."""
    if not figure or figure.answer != "unresolved" or not figure.interval:
        return False
    return figure.interval[1] < 1 + result.threshold


def main_figure(report: CaseReport) -> Figure | None:
    return next((report.metrics[name] for name in phrases.MAIN if name in report.metrics), None)


def lead_of(result: Result) -> Lead | None:
    """That of the first finding, or else the one that is least surely as good as the baseline's."""
    if finding := next((finding for finding in result.findings if finding.ratio), None):
        return Lead(finding.case, finding.metric)
    if bound := loosest_bound(result):
        return Lead(bound.case, bound.metric)
    reports = ((case, report) for cell in result.cells for case, report in cell.cases.items())
    return next(
        (Lead(c, m) for c, each in reports for m in phrases.MAIN if m in each.metrics), None
    )


def lead_figure(cell: CellReport, lead: Lead | None) -> Figure | None:
    report = lead and cell.cases.get(lead.case)
    return report.metrics.get(lead.metric) if lead and report else None


def lead_title(result: Result, lead: Lead | None) -> str:
    return f"{lead.case} {phrases.metric(result, lead.metric)}" if lead else "no case"
