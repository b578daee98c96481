"""The result as a picture. Importing this loads matplotlib."""

import io
import math
import re
from collections.abc import Sequence
from itertools import chain

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from wheelbisect import phrases
from wheelbisect.model import Metric, shown
from wheelbisect.render import tables
from wheelbisect.render.overview import arrange, varied_axes
from wheelbisect.render.sweep_plot import draw_calls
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
_COLOURS = {
    **dict.fromkeys(["slower", "more"], WORSE),
    **dict.fromkeys(["faster", "less"], BETTER),
    **dict.fromkeys(tables.OPEN, OPEN),
}

_Series = tuple[str, Metric]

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
        elif len(varied_axes(result)) > 1 and not phrases.is_wide(result):
            _draw_heat_map(figure, result)
        else:
            _draw_ratios(figure, result)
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


def _draw_ratios(figure: Figure, result: Result) -> None:
    package, title, cells = "", "Ratio to the baseline", dict(enumerate(result.cells))
    versions = [phrases.cell(result, cell.versions) for cell in result.cells] or [""]
    if not phrases.is_wide(result):
        package = varied_axes(result)[0]
        versions = result.axes[package]
        _, _, grid = arrange(result, package, None)
        cells = {at: grid[v, ""][0] for at, v in enumerate(versions) if (v, "") in grid}
        title = f"{_label(package)}: ratio to {_label(shown(result.baseline[package]))}"
    series = _choose_series(result)
    columns = 2 if len(series) > 1 and len(versions) <= 6 else 1
    rows = math.ceil(len(series) / columns)
    figure.set_size_inches(8, 1.5 + 2 * rows)
    for number, (case, metric) in enumerate(series):
        axes = figure.add_subplot(rows, columns, number + 1)
        axes.set_title(_label(f"{case} {phrases.metric(result, metric)}"), loc="left")
        _draw_points(axes, result, cells, (case, metric))
        _draw_boundaries(axes, result, package, (case, metric))
        axes.set_xlim(-0.5, len(versions) - 0.5)
        _name_ticks(axes.xaxis, versions, slanted=len(versions) * columns > 6)
        axes.tick_params(labelbottom=number + columns >= len(series))
    figure.suptitle(f"{title}, with 99% intervals (above 1 is worse)")
    figure.legend(handles=_legend(), loc="outside lower center", ncols=6, frameon=False)


def _choose_series(result: Result) -> list[_Series]:
    """Those with findings, or else the cases that moved the most."""
    changed = list(dict.fromkeys((f.case, f.metric) for f in result.findings))
    moved = []
    for cell in result.cells:
        for case, report in cell.cases.items():
            for metric, figure in report.metrics.items():
                if metric in phrases.MAIN:
                    moved.append((-(figure.ratio or 0), case, metric))
    others = list(dict.fromkeys((case, metric) for _, case, metric in sorted(moved)))
    return (changed or others or [(next(iter(result.cases), ""), "steady")])[:_MOST_PANELS]


def _draw_points(axes: Axes, result: Result, cells: dict[int, CellReport], series: _Series) -> None:
    case, metric = series
    limit = 1 + result.threshold_of(metric)
    axes.axhspan(1 / limit, limit, color=_BAND, linewidth=0)
    axes.axhline(1, color=OPEN, linewidth=0.6)
    points = [1 / limit, limit]
    ends: list[float] = []
    size = 5 if len(cells) < 60 else 2
    for at, cell in cells.items():
        report = cell.cases.get(case)
        found = report.metrics.get(metric) if report else None
        if found:
            if not found.ratio and found.judgement != "baseline":
                continue
            answer = phrases.answer(found, metric)
            colour = _COLOURS.get(answer, SAME)
            points.append(found.ratio or 1)
            ends += found.interval or ()
            axes.plot([at] * 2, found.interval or points[-1:] * 2, color=colour, linewidth=size / 4)
            face = "white" if answer in tables.OPEN else colour
            axes.plot(at, points[-1], "o", color=colour, markerfacecolor=face, markersize=size)
        elif cell.status != "ok" or (report and report.status != "ok"):
            word = report.status if report else tables.cell_state(cell)
            edge = axes.get_xaxis_transform()
            axes.plot(at, 0.05, "x", color=WORSE, markersize=size + 1, transform=edge)
            if len(cells) <= 40:
                axes.text(at, 0.12, word, transform=edge, rotation=90, ha="center", fontsize=7)
    _scale(axes, points, ends)


def _scale(axes: Axes, points: Sequence[float], ends: Sequence[float]) -> None:
    low = max(min([*points, *ends]), min(points) / _WIDEST_INTERVAL)
    high = min(max([*points, *ends]), max(points) * _WIDEST_INTERVAL)
    axes.set_yscale("log")
    axes.set_ylim(low / (high / low) ** 0.08, high * (high / low) ** 0.22)
    steps = (1, 2, 5) if high / low < 300 else (1,)
    axes.yaxis.set_major_locator(LogLocator(subs=steps) if high / low > 6 else MaxNLocator(5))
    axes.yaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter(FuncFormatter(lambda ratio, _: f"{ratio:g}x"))


def _draw_boundaries(axes: Axes, result: Result, package: str, series: _Series) -> None:
    """A line where one release is named, and a shaded stretch for a span."""
    position = {version: at for at, version in enumerate(result.axes.get(package, ()))}
    findings = [f for f in result.findings if (f.package, f.case, f.metric) == (package, *series)]
    findings = [f for f in findings if f.before in position and f.after in position]
    for finding in findings:
        first, last = position[finding.before], position[finding.after]
        middle, colour = (first + last) / 2, BETTER if finding.is_gain else WORSE
        if finding.untested or finding.cause == "drift":
            axes.axvspan(first + 0.2, last - 0.2, color=colour, alpha=0.12, linewidth=0)
        else:
            axes.axvline(middle, color=colour, linestyle="--", linewidth=1)
        if len(findings) <= _MOST_CAPTIONS:
            caption = phrases.change(finding)
            if finding.untested:
                caption += " (span)"
            backing = {"facecolor": "white", "edgecolor": colour, "linewidth": 0.6, "pad": 2}
            edge = axes.get_xaxis_transform()
            axes.text(middle, 0.97, caption, transform=edge, ha="center", va="top", bbox=backing)


def _legend() -> list[Line2D | Patch]:
    def point(name: str, colour: str, face: str = "", marker: str = "o") -> Line2D:
        return Line2D([], [], ls="", marker=marker, color=colour, mfc=face or colour, label=name)

    return [
        point("same, or the baseline", SAME),
        point("worse", WORSE),
        point("better", BETTER),
        point("unresolved", OPEN, "white"),
        point("failed", WORSE, marker="x"),
        Patch(color=_BAND, label="threshold"),
    ]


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
    legend = "outlined: worse in any case; dotted: unresolved; crossed: failed; blank: not run"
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
