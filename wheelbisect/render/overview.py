"""The one table that a reader sees first. Past a screenful, like releases share a row."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import groupby

from wheelbisect import phrases
from wheelbisect.model import shown
from wheelbisect.render import tables
from wheelbisect.render.tables import Lead, Table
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
    rows, columns = ({key[side] for key in grid} for side in (0, 1))
    return (
        [version for version in result.axes[down] if version in rows],
        [version for version in result.axes[across] if version in columns] if across else [""],
        dict(grid),
    )


def overview(result: Result) -> Table | None:
    """None where the plain list of cells serves."""
    if phrases.is_wide(result):
        return None
    down, *others = varied_axes(result)
    if len(others) != 1 and len(result.cells) <= _MOST_ROWS:
        return None
    across = others[0] if others else None
    rows, columns, grid = arrange(result, down, across)
    words = {key: {tables.cell_state(c, result) for c in cells} for key, cells in grid.items()}
    bands = _merge(rows, [[words.get((r, c)) for c in columns] for r in rows], _MOST_ROWS)
    strips = _merge(columns, [[words.get((r, c)) for r in rows] for c in columns], _MOST_COLUMNS)
    lead = tables.lead_of(result)

    def entry(band: Sequence[str], strip: Sequence[str]) -> str:
        return _entry(
            [cell for r in band for c in strip for cell in grid.get((r, c), ())],
            lead,
            result,
        )

    corner = tables.short(down) + (f" (rows) by {tables.short(across)}" if across else "")
    title = f"Ratios are of {tables.lead_title(result, lead)}, against the baseline."
    home = next((cell for cell in result.cells if cell.standing == "baseline"), None)
    if lead and home and (usual := tables.lead_figure(home, lead)):
        title += f" That has {phrases.amount(result, usual.median, lead.metric)}."
    if others[1:]:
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
    size = -(-len(runs) // most)
    return [[v for run in runs[at : at + size] for v in run] for at in range(0, len(runs), size)]


def _span(versions: Sequence[str]) -> str:
    first, last = shown(versions[0]), shown(versions[-1])
    return f"{first} to {last} ({len(versions)})" if versions[1:] else first


def _entry(cells: Sequence[CellReport], lead: Lead | None, result: Result) -> str:
    counts = Counter(tables.cell_state(cell, result) for cell in cells) or Counter(["not run"])
    figures = filter(None, (tables.lead_figure(cell, lead) for cell in cells))
    ratios = sorted(figure.ratio for figure in figures if figure.ratio)
    ends = dict.fromkeys(f"{phrases.number(ratio)}x" for ratio in ratios[:1] + ratios[-1:])
    mixed = ", ".join(f"{count} {state}" for state, count in counts.items())
    text = mixed if len(counts) > 1 else f"{' to '.join(ends)} {next(iter(counts))}".strip()
    return tables.marked(text, counts)
