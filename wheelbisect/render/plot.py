"""The result as a picture. Importing this loads matplotlib."""

import io
import math
import re
from collections.abc import Sequence
from itertools import chain
from typing import Any

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from wheelbisect import phrases
from wheelbisect.model import FAILURES, CaseStatus, shown
from wheelbisect.render import tables
from wheelbisect.render.lines import Line, is_matrix, lines_of, varied_axes
from wheelbisect.render.overview import arrange
from wheelbisect.render.sweep_plot import draw_calls
from wheelbisect.render.tables import FigureKey
from wheelbisect.result import CellReport, Result

_STYLE = {
    "font.size": 9,
    "text.parse_math": False,  # a case's name may hold dollar signs
    "axes.spines.top": False,
    "axes.spines.right": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "wheelbisect",  # the same result gives the same bytes
}

# Told apart with any colour vision.
WORSE, BETTER, SAME, OPEN = "#d55e00", "#0072b2", "#333333", "#8c8c8c"
_MOST_TICKS = 25
_LONGEST_LABEL = 70

_MOST_PANELS = 6
_MOST_CAPTIONS = 4
_WIDEST_INTERVAL = 3  # times beyond the points; wider ones run off the panel
_BAND = "#e8e8e8"
# Each judgement's word, colour and fill.
_LOOKS: dict[str | None, tuple[str, str, str]] = {
    "baseline": ("baseline", SAME, OPEN),
    "better": ("better", BETTER, BETTER),
    "worse": ("worse", WORSE, WORSE),
    "suspect": ("may be worse", WORSE, "white"),
    "unresolved": ("looks no worse", SAME, "white"),
}

_MOST_WRITTEN = 25, 12  # rows and columns, past which there is no room for words
_HEAT = LinearSegmentedColormap.from_list("ratio", ["#4a9fd0", "#e4e4e4", "#e8823a"])


def render_plot(result: Result, kind: str) -> bytes:
    """`kind` is png or svg."""
    picture = io.BytesIO()
    with matplotlib.rc_context():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)  # type: ignore[arg-type]
        figure = Figure(layout="constrained")
        if _is_about_calls(result):
            draw_calls(figure, result, _HEAT)
        elif is_matrix(result):
            _draw_heat_map(figure, result)
        else:
            _draw_lines(figure, result)
        figure.savefig(
            picture, format=kind, dpi=130, metadata={"Date": None} if kind == "svg" else {}
        )
    return picture.getvalue()


def _is_about_calls(result: Result) -> bool:
    of_calls = [bool(each.calls) or each.case in result.sweeps for each in result.findings]
    has_cells = any(sweep.cells for sweep in result.sweeps.values())
    return has_cells and (any(of_calls) or not result.findings)


def _label(text: str) -> str:
    """SVG can hold no control character."""
    return phrases.clip(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text), _LONGEST_LABEL)


def _name_ticks(axis: Axis, versions: Sequence[str], slanted: bool = False) -> None:
    positions = range(0, len(versions), math.ceil(len(versions) / _MOST_TICKS) or 1)
    slant = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
    axis.set_ticks(
        positions, [_label(shown(versions[at])) for at in positions], minor=False, **slant
    )


def _draw_lines(figure: Figure, result: Result) -> None:
    """A panel for each figure that changed, and for each line one of the cases that fail."""
    panels: list[tuple[Line, FigureKey | list[str]]] = []
    for line in lines_of(result):
        failing = _failing_cases(line)
        keys = _figures_to_draw(result, line)
        panels += [(line, key) for key in keys]
        if failing or not keys:
            panels.append((line, failing or list(result.cases)[:_MOST_PANELS]))
    panels = panels[:_MOST_PANELS]
    heights = [2 if isinstance(what, FigureKey) else 0.3 * len(what) for _, what in panels]
    figure.set_size_inches(8, 0.6 + sum(heights) + 0.9 * len(panels))
    grid = figure.add_gridspec(max(len(panels), 1), height_ratios=heights or [1])
    for number, (line, what) in enumerate(panels):
        axes, names = figure.add_subplot(grid[number]), _names(result, line)
        cells = {names.index(line.name(result, cell)): cell for cell in line.cells}
        if isinstance(what, FigureKey):
            _draw_points(axes, result, cells, what)
            _draw_boundaries(axes, result, line, names, what)
        else:
            _draw_passes(axes, cells, what)
        axes.set(xlim=(-0.5, len(names) - 0.5), xlabel=_label(line.package + line.beside))
        _name_ticks(axes.xaxis, names, slanted=len(names) > 8)
    drawn: dict[str, Artist] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        drawn.update(zip(labels, handles, strict=True))
    if drawn:
        figure.legend(drawn.values(), drawn, loc="outside lower center", ncols=6, frameon=False)


def _names(result: Result, line: Line) -> list[str]:
    """With the releases that did not run, so that the gaps show."""
    ran = [line.name(result, cell) for cell in line.cells]
    every = list(map(shown, result.axes.get(line.package, ())))
    return every if {*ran} <= {*every} else ran


def _failing_cases(line: Line) -> list[str]:
    return list(dict.fromkeys(f.case for f in line.findings if not f.ratio))[:_MOST_PANELS]


def _figures_to_draw(result: Result, line: Line) -> list[FigureKey]:
    """Those with findings; or, if nothing was found, those that moved the most."""
    if result.findings:
        return list(dict.fromkeys(FigureKey(f.case, f.metric) for f in line.findings if f.ratio))
    moved = []
    for cell in line.cells:
        for case, report in cell.cases.items():
            for metric, figure in report.metrics.items():
                if metric in phrases.MAIN:
                    moved.append((-(figure.ratio or 0), FigureKey(case, metric)))
    return list(dict.fromkeys(key for _, key in sorted(moved)))


def _draw_passes(axes: Axes, cells: dict[int, CellReport], cases: Sequence[str]) -> None:
    for row, case in enumerate(cases):
        for at, cell in cells.items():
            status = cell.cases[case].status if case in cell.cases else None
            if status == "ok":
                axes.plot(at, row, "o", color=SAME, markersize=5, label="passes")
            elif status in FAILURES:
                _draw_failure(axes, at, row, status)
    axes.set_yticks(range(len(cases)), [phrases.clip(_label(case), 30) for case in cases])
    axes.set_ylim(len(cases) - 0.5, -0.5)


def _draw_failure(axes: Axes, x: int, y: float, status: CaseStatus, **style: Any) -> None:
    marker, word = ("s", "wrong result") if status == "wrong-result" else ("x", "fails")
    axes.plot(x, y, marker, color=WORSE, markersize=6, label=word, **style)


def _draw_points(axes: Axes, result: Result, cells: dict[int, CellReport], key: FigureKey) -> None:
    limit = 1 + result.threshold_of(key.metric)
    axes.axhspan(1 / limit, limit, color=_BAND, linewidth=0, label="within the threshold")
    axes.axhline(1, color=OPEN, linewidth=0.6)
    points = [1 / limit, limit]
    ends: list[float] = []
    size = 5 if len(cells) < 60 else 2
    for at, cell in cells.items():
        found, report = tables.figure_of(cell, key), cell.cases.get(key.case)
        if found and (found.ratio or found.judgement == "baseline"):
            word, colour, face = _LOOKS.get(found.judgement, ("no worse", SAME, SAME))
            points.append(found.ratio or 1)
            if found.interval:
                ends += found.interval
                axes.plot([at] * 2, found.interval, color=colour, linewidth=size / 4)
            axes.plot(at, points[-1], "o", color=colour, mfc=face, markersize=size, label=word)
        elif report and report.status in FAILURES:
            _draw_failure(axes, at, 0.05, report.status, transform=axes.get_xaxis_transform())
    title = _label(tables.figure_title(result, key))
    axes.set_title(f"{title}, against the baseline (above 1 is worse)", loc="left")
    if ends:
        axes.plot([], [], "|", color=SAME, markersize=12, label="99% interval")
    _scale(axes, points, ends)


def _scale(axes: Axes, points: Sequence[float], ends: Sequence[float]) -> None:
    low = max(min([*points, *ends]), min(points) / _WIDEST_INTERVAL)
    high = min(max([*points, *ends]), max(points) * _WIDEST_INTERVAL)
    axes.set_yscale("log")
    axes.set_ylim(low / (high / low) ** 0.08, high * (high / low) ** 0.22)
    steps = (1, 2, 5) if high / low < 300 else (1,)
    even = MaxNLocator(5, steps=[1, 2, 5, 10])  # each of these steps has a tick at 1
    axes.yaxis.set_major_locator(LogLocator(subs=steps) if high / low > 6 else even)
    axes.yaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter(FuncFormatter(lambda ratio, _: f"{ratio:g}x"))


def _draw_boundaries(
    axes: Axes, result: Result, line: Line, names: Sequence[str], key: FigureKey
) -> None:
    """A line where one release is named, and a shaded stretch for a span."""
    position = {name: at for at, name in enumerate(names)}
    findings = [f for f in line.findings if (f.case, f.metric) == key and f.ratio]
    findings = [f for f in findings if {shown(f.before), shown(f.after)} <= position.keys()]
    for finding in findings:
        first, last = position[shown(finding.before)], position[shown(finding.after)]
        middle, colour = (first + last) / 2, BETTER if finding.is_gain else WORSE
        if finding.untested or finding.cause == "drift":
            axes.axvspan(first + 0.2, last - 0.2, color=colour, alpha=0.12, linewidth=0)
        else:
            axes.axvline(middle, color=colour, linestyle="--", linewidth=1)
        if len(findings) <= _MOST_CAPTIONS:
            caption = phrases.change(result, finding)
            if finding.untested:
                caption += " (span)"
            backing = {"facecolor": "white", "edgecolor": colour, "linewidth": 0.6, "pad": 2}
            edge = axes.get_xaxis_transform()
            axes.text(middle, 0.97, caption, transform=edge, ha="center", va="top", bbox=backing)


def _draw_heat_map(figure: Figure, result: Result) -> None:
    down, across, *others = varied_axes(result)
    rows, columns, key = result.axes[down], result.axes[across], tables.shown_key(result)
    _, _, grid = arrange(result, down, across)
    worst = {}
    for (row, column), cells in grid.items():
        worst[rows.index(row), columns.index(column)] = max(cells, key=lambda c: _badness(c, key))
    logs = [[math.nan] * len(columns) for _ in rows]
    for (y, x), cell in worst.items():
        logs[y][x] = _log_ratio(cell, key)
    # At least twice the threshold, so that noise is never drawn in full colour.
    sizes = (abs(log) for log in chain(*logs) if not math.isnan(log))
    reach = max([2 * math.log1p(result.threshold), *sizes])
    figure.set_size_inches(min(4 + len(columns), 13), min(2.2 + 0.45 * len(rows), 12))
    axes = figure.add_subplot()
    image = axes.imshow(logs, _HEAT, aspect="auto", interpolation="none", vmin=-reach, vmax=reach)
    ticks = [reach * step / 2 for step in range(-2, 3)]
    bar = figure.colorbar(image, label="ratio to the baseline (above 1 is worse)")
    bar.set_ticks(ticks, labels=[f"{phrases.number(math.exp(tick))}x" for tick in ticks])
    written = len(rows) <= _MOST_WRITTEN[0] and len(columns) <= _MOST_WRITTEN[1]
    for (y, x), cell in worst.items():
        _mark(axes, x, y, tables.cell_state(cell), logs[y][x], written)
    _outline(axes, {at for at, cell in worst.items() if cell.judgement == "worse"})
    _name_ticks(axes.xaxis, columns, slanted=True)
    _name_ticks(axes.yaxis, rows)
    axes.set(xlabel=_label(across), ylabel=_label(down))
    scope = f", at its worst over {phrases.listing(others, 2)}" if others else ""
    legend = "outlined: worse in any case; dotted: not sure; crossed: failed; blank: not run"
    figure.suptitle(f"{_label(tables.figure_title(result, key) + scope)}\n{legend}", fontsize=9)


def _log_ratio(cell: CellReport, key: tables.FigureKey | None) -> float:
    found = tables.figure_of(cell, key)
    if found and found.judgement == "baseline":
        return 0
    return math.log(found.ratio) if found and found.ratio else math.nan


def _badness(cell: CellReport, key: tables.FigureKey | None) -> tuple[bool, bool, float]:
    state, log = tables.cell_state(cell), _log_ratio(cell, key)
    return (
        cell.judgement == "worse",
        state not in tables.FINE,
        -math.inf if math.isnan(log) else log,
    )


def _mark(axes: Axes, x: int, y: int, state: str, log: float, written: bool) -> None:
    if state in tables.OPEN:
        hatch = ".."
    elif state in tables.FINE or state == "worse":
        hatch = ""
    else:
        hatch = "xx"
    if hatch:
        corner = x - 0.5, y - 0.5
        axes.add_patch(Rectangle(corner, 1, 1, fill=False, hatch=hatch, color="#909090", lw=0))
    if written:
        ratio = "" if math.isnan(log) or state == "baseline" else phrases.number(math.exp(log))
        text = f"{ratio}x\n{state}" if ratio else state
        backing = {"facecolor": "white", "linewidth": 0, "pad": 1, "alpha": 0.85 if hatch else 0.0}
        axes.text(x, y, text, ha="center", va="center", fontsize=8, bbox=backing)


def _outline(axes: Axes, region: set[tuple[int, int]]) -> None:
    for y, x in sorted(region):
        for step in (-1, 1):
            if (y + step, x) not in region:
                axes.hlines(y + step / 2, x - 0.5, x + 0.5, color="black", clip_on=False)
            if (y, x + step) not in region:
                axes.vlines(x + step / 2, y - 0.5, y + 0.5, color="black", clip_on=False)
