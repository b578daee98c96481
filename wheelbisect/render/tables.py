"""The tables of a report as rows of plain text, for any renderer."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, get_args

from wheelbisect import nvidia, phrases
from wheelbisect.model import ABSENT, FAILURES, METRICS, Metric, Moved, shown
from wheelbisect.result import (
    CaseReport,
    CellReport,
    Figure,
    Finding,
    Mix,
    Result,
    Word,
    loosest_bound,
)

FINE = ("baseline", "same", "better", "faster", "less", "same or better", "passes", "fine")
OPEN = ("too noisy to tell", "may be worse", "not fully run", "not run", "looks fine")


class Strong(str):
    """Text that says that something is wrong."""


class Soft(str):
    """Text that says that something is not known."""


class Code(str):
    """Text that is shown as it is, to be copied."""


def marked(text: str, words: Collection[str]) -> str:
    """As the worst of these states or answers calls for."""
    if {*words} - {*FINE, *OPEN}:
        return Strong(text)
    return Soft(text) if {*words} & {*OPEN} else text


@dataclass(frozen=True)
class Table:
    title: str
    headers: list[str]
    rows: list[list[str]]


class FigureKey(NamedTuple):
    """Names one figure of each cell, such as the one that a table of cells shows."""

    case: str
    metric: Metric


def shortened(table: Table, ranks: Sequence[int], most_rows: int) -> Table:
    """Without its rows of the highest ranks, if it has too many."""
    if len(table.rows) <= most_rows:
        return table
    kept = sorted(sorted(range(len(ranks)), key=ranks.__getitem__)[: most_rows - 1])
    rest = [f"{len(ranks) - len(kept)} more rows", *[""] * (len(table.headers) - 1)]
    return Table(table.title, table.headers, [*(table.rows[at] for at in kept), rest])


def span(names: Sequence[str]) -> str:
    """Such as `9.1 .. 9.3`, for a row of several releases."""
    return " .. ".join(dict.fromkeys([shown(names[0]), shown(names[-1])]))


def findings_table(result: Result) -> Table:
    rows = [
        [
            boundary(finding),
            finding.case,
            phrases.metric(result, finding.metric) if finding.ratio else "",
            phrases.change(result, finding),
            phrases.ratio_text(finding.ratio, finding.interval) if finding.ratio else "",
        ]
        for finding in result.findings
        if not finding.calls
    ]
    is_inverted = any(_is_inverted(result, f.case, f.metric) for f in result.findings)
    ratio = "ratio (above 1 is worse)" if is_inverted else "after / before"
    return Table("Findings", ["between", "case", "metric", "change", ratio], rows)


def cells_table(result: Result) -> Table:
    """One row a cell, with the figure that `shown_key` chooses."""
    key = shown_key(result)
    proven = [p for p in result.axes if any(p in cell.loaded for cell in result.cells)]
    headers = _version_headers(result)
    if proven:
        headers.append("loaded")
    headers += ["status", "samples"]
    if key:
        headers += [figure_title(result, key), _ratio_title(result, key)]
    rows = []
    for cell in result.cells:
        row = _version_columns(result, cell)
        if proven:
            row.append(", ".join(cell.loaded[p].version or "?" for p in proven if p in cell.loaded))
        state = cell_state(cell)
        row += [marked(state, [state]), str(cell.samples)]
        if key:
            row += _figure_columns(result, cell, key)
        rows.append(row)
    return Table("Every release", headers, rows)


def changed_table(changed: Moved) -> Table:
    rows = [[name, old or ABSENT, new or ABSENT] for name, (old, new) in changed.items()]
    return Table("What differs", ["package", "good", "bad"], rows)


def mixes_table(result: Result) -> Table:
    rows = [
        [
            phrases.listing(mix.moved),
            ", ".join(f"{name} {phrases.number(ratio)}x" for name, ratio in mix.ratios.items()),
            _mix_state(mix),
        ]
        for mix in result.mixes
    ]
    return Table("Upgrades tried together", ["upgraded", "against the good state", "status"], rows)


def _mix_state(mix: Mix) -> str:
    if mix.status != "ok":
        return f"{mix.status}: {mix.detail}"
    # A mix runs only the case that is being followed, so it is seldom complete.
    return "ran" if mix.judgement in (None, "unmeasured") else phrases.JUDGEMENTS[mix.judgement]


def cases_table(result: Result) -> Table:
    """One row a case: the baseline's figures, and the worst ratio of any cell."""
    baseline = baseline_cell(result)
    reports = baseline.cases if baseline else {}
    metrics = _metrics(result)
    rows = []
    for case, report in reports.items():
        if not report.metrics:
            continue
        row = [case]
        for metric in metrics:
            figure = report.metrics.get(metric)
            row.append(phrases.amount(result, figure.median, case, metric) if figure else "")
        rows.append([*row, _worst(result, case)])
    headers = ["case", *metrics.values(), f"worst {phrases.main_metric(result)} ratio"]
    return Table("Cases (the baseline's figures)", headers, rows)


def baseline_cell(result: Result) -> CellReport | None:
    return next((cell for cell in result.cells if cell.judgement == "baseline"), None)


def figures_table(result: Result, only_notable: bool = False) -> Table:
    metrics = _metrics(result)
    rows = []
    for cell in result.cells:
        for case, report in cell.cases.items():
            if not report.metrics or (only_notable and not _is_notable(report)):
                continue
            figures = [_figure_text(result, case, report.metrics.get(m), m) for m in metrics]
            rows.append([*_version_columns(result, cell), case, *figures])
    return Table("Every figure", [*_version_headers(result), "case", *metrics.values()], rows)


def _is_notable(report: CaseReport) -> bool:
    main = main_figure(report)
    if main and main.judgement == "unresolved":
        return True
    return any(f.judgement in ("worse", "suspect", "better") for f in report.metrics.values())


def remarks(result: Result) -> Iterator[str]:
    """What does not fit in a table cell, with like remarks about several cells joined."""
    about_findings: list[str] = []
    for finding in result.findings:
        about_findings += _about(finding)
    yield from dict.fromkeys(about_findings)
    yield from footnotes(result)
    yield from _joined(result, _problems)
    yield from result.notes


def footnotes(result: Result) -> Iterator[str]:
    """The caveats of the cells that the tables mark with a star."""
    return _joined(result, _footnote)


def _footnote(cell: CellReport) -> Iterator[str]:
    if cell.caveat:
        yield f"(*) {cell.caveat}."


def _joined(result: Result, about: Callable[[CellReport], Iterable[str]]) -> Iterator[str]:
    about_cells: dict[str, list[str]] = defaultdict(list)
    for cell in result.cells:
        for remark in about(cell):
            about_cells[remark].append(phrases.cell_name(result, cell.versions))
    for remark, cells in about_cells.items():
        everywhere = len(cells) == len(result.cells) > 1
        yield f"{'Everywhere' if everywhere else phrases.listing(cells)}: {remark}"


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
        first_line = detail.strip().partition("\n")[0]
        yield f"{phrases.listing(cases)} {status}: {first_line[:300]}"


def last_words(result: Result) -> Iterator[tuple[str, list[str]]]:
    """How each failed process's output ended, and where. Like endings are joined."""
    endings: dict[str, dict[str, dict[str, None]]] = defaultdict(dict)
    lines: dict[str, list[str]] = {}
    for cell in result.cells:
        for case, report in cell.cases.items():
            if report.last_lines:  # whose paths differ from cell to cell
                lines.setdefault(report.detail, report.last_lines)
                cells = endings[report.detail].setdefault(case, {})
                cells[phrases.cell(result, cell.versions)] = None
    for detail, cases in endings.items():
        cells = {}
        for names in cases.values():
            cells.update(names)
        yield f"{phrases.listing(cases)} with {phrases.listing(cells)}", lines[detail]


def _metrics(result: Result) -> dict[Metric, str]:
    """The title of each metric that the run has."""
    found = phrases.measured_metrics(result)
    names = [name for name in (*phrases.MAIN, *METRICS) if name in found]
    return {name: phrases.metric(result, name) for name in names}


def short(package: str) -> str:
    return nvidia.library_of(package) or package


def boundary(finding: Finding) -> str:
    text = f"{short(finding.package)} {shown(finding.before)} -> {shown(finding.after)}"
    if finding.cause == "drift":
        text += " (drift)"
    elif finding.untested:
        text += " (span)"
    given = {short(package): version for package, version in finding.given.items()}
    return f"{text} with {phrases.versions(given)}" if given else text


def _version_headers(result: Result) -> list[str]:
    return ["what differs"] if phrases.is_wide(result) else list(map(short, result.axes))


def _version_columns(result: Result, cell: CellReport) -> list[str]:
    if phrases.is_wide(result):
        columns = [phrases.cell(result, cell.versions)]
    else:
        columns = [shown(cell.versions[package]) for package in result.axes]
        swapped = {short(p): v for p, v in cell.versions.items() if p not in result.axes}
        if swapped:
            columns[-1] += f" + {phrases.versions(swapped)}"
    if cell.caveat:
        columns[-1] += "*"
    return columns


def _figure_columns(result: Result, cell: CellReport, key: FigureKey) -> list[str]:
    """A cell that is worse in something else shows that instead, under its name."""
    changed = what_changed(cell, key)
    report = cell.cases.get(changed.case)
    figure = figure_of(cell, changed)
    if not figure:
        status = report.status if report and report.status != "ok" else ""
        return [status if changed == key else f"{changed.case}: {status}", ""]
    is_bad = cell.judgement in ("worse", "suspect")
    if is_bad and result.sweeps and figure.judgement != cell.judgement:
        return ["in single calls", ""]
    amount = paired_amount(result, changed.case, changed.metric, figure)
    if changed != key:
        amount = f"{figure_title(result, changed)}: {amount}"
    if figure.ratio:
        return [amount, phrases.ratio_text(figure.ratio, figure.interval)]
    # It never ran beside the baseline, but with other cases or on another device.
    return [amount, "" if cell.judgement == "baseline" else "not comparable"]


def what_changed(cell: CellReport, key: FigureKey) -> FigureKey:
    """The figure or the failing case to which a cell owes its judgement, `key` if that will do."""
    shown = figure_of(cell, key)
    if cell.judgement not in ("worse", "suspect") or (shown and shown.judgement == cell.judgement):
        return key
    failing = [case for case, report in cell.cases.items() if report.status in FAILURES]
    if key.case in failing:
        return key
    changed = []
    for case, report in cell.cases.items():
        for metric, figure in report.metrics.items():
            if figure.judgement == cell.judgement:
                changed.append((figure.ratio or 0, FigureKey(case, metric)))
    if changed:
        return max(changed)[1]
    return FigureKey(failing[0], "steady") if failing else key


def paired_amount(result: Result, case: str, metric: Metric, figure: Figure) -> str:
    """The baseline's median times the ratio, so that the amounts in a table agree with its ratios.

    The figure's median may be from other rounds than the baseline's.
    """
    baseline = _baseline_median(result, FigureKey(case, metric))
    if baseline and figure.ratio:
        return phrases.amount(
            result, scaled(result, baseline, figure.ratio, case, metric), case, metric
        )
    return phrases.amount(result, figure.median, case, metric)


def _baseline_median(result: Result, key: FigureKey) -> float | None:
    for cell in result.cells:
        figure = figure_of(cell, key)
        if figure and figure.judgement == "baseline":
            return figure.median
    return None


def scaled(result: Result, value: float, ratio: float, case: str, metric: Metric) -> float:
    return value / ratio if _is_inverted(result, case, metric) else value * ratio


def _is_inverted(result: Result, case: str, metric: Metric) -> bool:
    """A ratio above 1 is always worse, also for a rate."""
    return metric == "wall" and case in result.figures and result.figures[case].higher_is_better


def _ratio_title(result: Result, key: FigureKey) -> str:
    return "inverse ratio" if _is_inverted(result, *key) else "ratio"


def _worst(result: Result, case: str) -> str:
    figures = [main_figure(cell.cases[case]) for cell in result.cells if case in cell.cases]

    def badness(figure: Figure) -> tuple[int, float]:
        reach = figure.ratio
        if figure.interval and figure.judgement != "worse":
            reach = figure.interval[1]
        return get_args(Word).index(figure.judgement), reach or 0

    worst = max((each for each in figures if each and each.ratio), key=badness, default=None)
    if not worst or not worst.ratio:
        return ""
    return f"{phrases.ratio_text(worst.ratio, worst.interval)} {phrases.answer(worst, 'steady')}"


def _figure_text(result: Result, case: str, figure: Figure | None, metric: Metric) -> str:
    if not figure:
        return ""
    text = paired_amount(result, case, metric, figure)
    if figure.at_least:
        text = f"at least {text}"
    if figure.ratio:
        text += f", {phrases.ratio_text(figure.ratio, figure.interval)}"
    word = phrases.answer(figure, metric)
    return text if figure.judgement == "baseline" else marked(f"{text} {word}", [word])


def cell_state(cell: CellReport) -> str:
    if cell.status != "ok":
        return cell.status
    if any(report.status == "wrong-result" for report in cell.cases.values()):
        return "wrong-result"
    if cell.judgement == "same" and not has_ratio(cell.cases.values()):
        return "passes"
    return phrases.JUDGEMENTS[cell.judgement]


def main_figure(report: CaseReport) -> Figure | None:
    return next((report.metrics[name] for name in phrases.MAIN if name in report.metrics), None)


def shown_key(result: Result) -> FigureKey | None:
    """The figure that tables show: the first finding's, or else that with the highest interval."""
    for finding in (*result.findings, *result.small_changes):
        if finding.ratio and not finding.calls:
            return FigureKey(finding.case, finding.metric)
    bound = loosest_bound(result)
    if bound:
        return FigureKey(bound.case, bound.metric)
    for cell in result.cells:
        for case, report in cell.cases.items():
            for metric in phrases.MAIN:
                if metric in report.metrics:
                    return FigureKey(case, metric)
    return None


def figure_of(cell: CellReport | None, key: FigureKey | None) -> Figure | None:
    if cell is None or key is None or key.case not in cell.cases:
        return None
    return cell.cases[key.case].metrics.get(key.metric)


def has_ratio(reports: Iterable[CaseReport]) -> bool:
    for report in reports:
        for figure in report.metrics.values():
            if figure.ratio:
                return True
    return False


def figure_title(result: Result, key: FigureKey | None) -> str:
    if not key:
        return "no case"
    name = phrases.name_of(result, *key)
    return f"{name}'s memory" if key.metric == "memory" else name
