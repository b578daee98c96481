"""The one table that a reader sees first. Releases that behave alike share a row."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain, groupby, product

from wheelbisect import phrases
from wheelbisect.model import FAILURES
from wheelbisect.render import sweeps, tables
from wheelbisect.render.lines import Line, is_matrix, lines_of, varied_axes
from wheelbisect.render.tables import FigureKey, Table
from wheelbisect.result import CaseReport, CellReport, Result

_MOST_COLUMNS = 8
_LONGEST_REASON = 110

# The cells at each pair of a row's and a column's version: several, if there are more axes.
Grid = dict[tuple[str, str], list[CellReport]]


def overview(result: Result, most_rows: int) -> Table:
    """Its title, if it has one, is a sentence to go with it."""
    if sweeps.calls_fill_the_overview(result):
        return sweeps.releases_table(result, most_rows)
    if is_matrix(result):
        return _matrix(result, most_rows)
    lines = lines_of(result)
    is_plain = len(lines) == 1 and lines[0].package and not lines[0].context
    rows, ranks = [], []
    for line in lines:
        for cells in _stretches(result, line):
            is_home = cells[0].judgement == "baseline"
            name = _span_name(result, line, cells)
            if not is_plain and line.package:
                name = f"{tables.short(line.package)} {name}{line.beside}"
            state = _state(result, cells)
            rows.append([name, tables.marked(state, [state]), _why(result, line, cells)])
            ranks.append(_rank(line, cells) if not is_home else 1)
    heading = tables.short(lines[0].package) if is_plain else "versions"
    table = Table("", [heading, "result", "details"], rows)
    return tables.shortened(table, ranks, most_rows)


def _stretches(result: Result, line: Line) -> list[list[CellReport]]:
    starts = {finding.after for finding in line.findings}
    stretches: list[list[CellReport]] = []
    for cell in line.cells:
        is_alike = stretches and _kind(result, stretches[-1][-1]) == _kind(result, cell)
        if is_alike and line.package and cell.versions[line.package] not in starts:
            stretches[-1].append(cell)
        else:
            stretches.append([cell])
    return stretches


def _kind(result: Result, cell: CellReport) -> str:
    """Only where the verdict hangs on it is a wide interval told from a narrow one."""
    is_good = cell.judgement in ("same", "not-worse") and cell.status == "ok"
    if is_good or (cell.judgement == "unresolved" and result.verdict != "inconclusive"):
        return "fine"
    return "worse" if cell.judgement == "worse" else tables.cell_state(cell)


def _state(result: Result, cells: Sequence[CellReport]) -> str:
    kind = _kind(result, cells[0])
    if kind == "fine" and any(cell.judgement == "unresolved" for cell in cells):
        return "looks fine"
    return "bad" if kind == "worse" else kind


def _rank(line: Line, cells: Sequence[CellReport]) -> int:
    """Which rows stay where there is no room for all: the culprits' first."""
    versions = {cell.versions.get(line.package) for cell in cells}
    for number, finding in enumerate(line.findings):
        if finding.after in versions:
            return 0 if number == 0 else 2
    return 3 if any(finding.before in versions for finding in line.findings) else 4


def _span_name(result: Result, line: Line, cells: Sequence[CellReport]) -> str:
    first, last = (line.name(result, cell) for cell in (cells[0], cells[-1]))
    star = "*" if any(cell.caveat for cell in cells) else ""
    if len(cells) == 1:
        return first + star
    axis = result.axes.get(line.package, [])
    ends = [axis.index(v) for cell in cells if (v := cell.versions[line.package]) in axis]
    count = max(ends) - min(ends) + 1 if ends else len(cells)
    ran = f" ({len(cells)} of {count} ran)" if count > len(cells) else ""
    return f"{first} .. {last}{star}{ran}"


def _why(result: Result, line: Line, cells: Sequence[CellReport]) -> str:
    """What is wrong with these, or else how they compare in the figure that the line is about."""
    timed = (FigureKey(f.case, f.metric) for f in line.findings if f.ratio and not f.calls)
    key = next(timed, None) or tables.shown_key(result)
    if cells[0].judgement in ("worse", "suspect") and key:
        key = tables.what_changed(cells[0], key)
    reasons = [_failures(result, cells), _figures(result, cells, key) if key else ""]
    return "; ".join(filter(None, reasons))


def _failures(result: Result, cells: Sequence[CellReport]) -> str:
    home = tables.baseline_cell(result)
    failing: dict[str, CaseReport] = {}
    for cell in cells:
        if cell.status != "ok" and cell.status not in FAILURES:
            return phrases.clip(cell.detail.partition("\n")[0], _LONGEST_REASON)
        for case, report in cell.cases.items():
            usual = home.cases.get(case) if home else None
            fails_in_baseline = usual and usual.status in FAILURES
            if report.status in FAILURES and (result.find == "fix" or not fails_in_baseline):
                failing.setdefault(case, report)
    if not failing:
        return ""
    first = next(iter(failing.values()))
    what = "is wrong" if first.status == "wrong-result" else "fails"
    sentence, *_ = re.split(r"\n|\. (?=[A-Z])", first.detail.strip())
    detail = phrases.clip(sentence, _LONGEST_REASON)
    more = f" (and {len(failing) - 1} more)" if len(failing) > 1 else ""
    return f"{next(iter(failing))}{more} {what}: {detail}"


def _figures(result: Result, cells: Sequence[CellReport], key: FigureKey) -> str:
    figures = [figure for cell in cells if (figure := tables.figure_of(cell, key))]
    name = phrases.name_of(result, *key)
    if figures and figures[0].judgement == "baseline":
        return f"{name}: {phrases.amount(result, figures[0].median, *key)}"
    ratios = sorted(figure.ratio for figure in figures if figure.ratio)
    if not ratios:
        return ""
    if len(figures) == 1:
        amount = tables.paired_amount(result, *key, figures[0])
        return f"{name}: {amount}, {phrases.ratio_text(ratios[0], figures[0].interval)}"
    ends = dict.fromkeys(f"{phrases.number(ratio)}x" for ratio in (ratios[0], ratios[-1]))
    return f"{name}: {' to '.join(ends)}"


def arrange(result: Result, down: str, across: str) -> tuple[list[str], list[str], Grid]:
    """The rows and the columns in which anything was tried."""
    grid: Grid = defaultdict(list)
    for cell in result.cells:
        if cell.versions.keys() == result.axes.keys():  # no library was swapped in
            grid[cell.versions[down], cell.versions[across]].append(cell)
    tried_rows = {row for row, _ in grid}
    tried_columns = {column for _, column in grid}
    rows = [version for version in result.axes[down] if version in tried_rows]
    columns = [version for version in result.axes[across] if version in tried_columns]
    return rows, columns, dict(grid)


def _matrix(result: Result, most_rows: int) -> Table:
    down, across, *others = varied_axes(result)
    rows, columns, grid = arrange(result, down, across)
    words = {at: {_kind(result, cell) for cell in cells} for at, cells in grid.items()}
    bands = _merge(rows, [[words.get((r, c)) for c in columns] for r in rows], most_rows)
    strips = _merge(columns, [[words.get((r, c)) for r in rows] for c in columns], _MOST_COLUMNS)
    key = tables.shown_key(result)

    def entry(band: Sequence[str], strip: Sequence[str]) -> str:
        cells: list[CellReport] = []
        for position in product(band, strip):
            cells += grid.get(position, [])
        return _entry(result, cells, key)

    title = f"Ratios are of {tables.figure_title(result, key)}, against the baseline."
    usual = tables.figure_of(tables.baseline_cell(result), key)
    if key and usual:
        title += f" That has {phrases.amount(result, usual.median, *key)}."
    if others:
        title += f" Each entry covers every version of {phrases.listing(others)}."
    return Table(
        title if key else "",
        [f"{tables.short(down)} (rows) by {tables.short(across)}", *map(tables.span, strips)],
        [[tables.span(band), *(entry(band, strip) for strip in strips)] for band in bands],
    )


def _merge(versions: Sequence[str], looks: Sequence[object], most: int) -> list[list[str]]:
    """Joins neighbours that look alike, and then any neighbours, until few enough are left."""
    alike = groupby(zip(versions, looks, strict=True), key=lambda pair: pair[1])
    runs = [[version for version, _ in run] for _, run in alike]
    size = math.ceil(len(runs) / most) or 1
    return [list(chain(*runs[at : at + size])) for at in range(0, len(runs), size)]


def _entry(result: Result, cells: Sequence[CellReport], key: FigureKey | None) -> str:
    states = (tables.cell_state(c) if c.judgement == "worse" else _kind(result, c) for c in cells)
    counts = Counter(states) or Counter(["not run"])
    # A cell that is worse in something else has no ratio here, which would contradict it.
    shown = [cell for cell in cells if key and tables.what_changed(cell, key) == key]
    figures = filter(None, (tables.figure_of(cell, key) for cell in shown))
    ratios = sorted(figure.ratio for figure in figures if figure.ratio)
    ends = dict.fromkeys(f"{phrases.number(ratio)}x" for ratio in ratios[:1] + ratios[-1:])
    mixed = ", ".join(f"{count} {state}" for state, count in counts.items())
    text = mixed if len(counts) > 1 else f"{' to '.join(ends)} {next(iter(counts))}".strip()
    return tables.marked(text, counts)
