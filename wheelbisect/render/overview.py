"""The one table that a reader sees first. Past a screenful, like releases share a row."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain, groupby, product

from wheelbisect import phrases
from wheelbisect.model import shown
from wheelbisect.render import tables
from wheelbisect.render.tables import FigureKey, Table
from wheelbisect.result import CellReport, Result

_MOST_ROWS = 30
_MOST_COLUMNS = 8

# The cells at each pair of a row's and a column's version: several, if there are more axes.
Grid = dict[tuple[str, str], list[CellReport]]


def varied_axes(result: Result) -> list[str]:
    """The longest first."""
    varied = [package for package, versions in result.axes.items() if len(versions) > 1]
    return sorted(varied, key=lambda p: -len(result.axes[p])) or list(result.axes)[:1]


def arrange(result: Result, down: str, across: str | None) -> tuple[list[str], list[str], Grid]:
    """The rows and the columns in which anything was tried."""
    grid: Grid = defaultdict(list)
    for cell in result.cells:
        if cell.versions.keys() == result.axes.keys():  # no library was swapped in
            grid[cell.versions[down], cell.versions[across] if across else ""].append(cell)
    tried_rows = {row for row, _ in grid}
    tried_columns = {column for _, column in grid}
    rows = [version for version in result.axes[down] if version in tried_rows]
    columns = [""]
    if across:
        columns = [version for version in result.axes[across] if version in tried_columns]
    return rows, columns, dict(grid)


def overview(result: Result) -> Table | None:
    """None where the plain list of cells serves."""
    if phrases.is_wide(result):
        return None
    down, *others = varied_axes(result)
    if len(others) != 1 and len(result.cells) <= _MOST_ROWS:
        return None
    across = others[0] if others else None
    rows, columns, grid = arrange(result, down, across)
    words = {at: set(map(tables.cell_state, cells)) for at, cells in grid.items()}
    bands = _merge(rows, [[words.get((r, c)) for c in columns] for r in rows], _MOST_ROWS)
    strips = _merge(columns, [[words.get((r, c)) for r in rows] for c in columns], _MOST_COLUMNS)
    key = tables.shown_key(result)

    def entry(band: Sequence[str], strip: Sequence[str]) -> str:
        cells: list[CellReport] = []
        for position in product(band, strip):
            cells += grid.get(position, [])
        return _entry(cells, key)

    corner = tables.short(down) + (f" (rows) by {tables.short(across)}" if across else "")
    title = f"Ratios are of {tables.figure_title(result, key)}, against the baseline."
    baseline = tables.baseline_cell(result)
    usual = tables.figure_of(baseline, key) if baseline else None
    if key and usual:
        title += f" That has {phrases.amount(result, usual.median, *key)}."
    if len(others) > 1:
        title += f" Each entry covers every version of {phrases.listing(others[1:])}."
    return Table(
        title,
        [corner, *(_span(strip) if across else "result" for strip in strips)],
        [[_span(band), *(entry(band, strip) for strip in strips)] for band in bands],
    )


def _merge(versions: Sequence[str], looks: Sequence[object], most: int) -> list[list[str]]:
    """Joins neighbours that look alike, and then any neighbours, until few enough are left."""
    if len(versions) <= most:
        return [[version] for version in versions]
    alike = groupby(zip(versions, looks, strict=True), key=lambda pair: pair[1])
    runs = [[version for version, _ in run] for _, run in alike]
    size = math.ceil(len(runs) / most)
    return [list(chain(*runs[at : at + size])) for at in range(0, len(runs), size)]


def _span(versions: Sequence[str]) -> str:
    first, last = shown(versions[0]), shown(versions[-1])
    return f"{first} to {last} ({len(versions)})" if len(versions) > 1 else first


def _entry(cells: Sequence[CellReport], key: FigureKey | None) -> str:
    counts = Counter(tables.cell_state(cell) for cell in cells) or Counter(["not run"])
    # A cell that is worse in something else has no ratio here, which would contradict it.
    shown = [cell for cell in cells if key and tables.what_changed(cell, key) == key]
    figures = filter(None, (tables.figure_of(cell, key) for cell in shown))
    ratios = sorted(figure.ratio for figure in figures if figure.ratio)
    ends = dict.fromkeys(f"{phrases.number(ratio)}x" for ratio in ratios[:1] + ratios[-1:])
    mixed = ", ".join(f"{count} {state}" for state, count in counts.items())
    text = mixed if len(counts) > 1 else f"{' to '.join(ends)} {next(iter(counts))}".strip()
    return tables.marked(text, counts)
