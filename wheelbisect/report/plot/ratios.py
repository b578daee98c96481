"""The ratio against version: one panel for each figure that changed."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from wheelbisect.report import phrases, states
from wheelbisect.report.overview import arrange, varied_axes
from wheelbisect.report.plot import style
from wheelbisect.report.result import CellReport, Result
from wheelbisect.search.columns import OTHER_THRESHOLD
from wheelbisect.search.model import Metric

_MOST_PANELS = 6
_MOST_CAPTIONS = 4
_WIDEST_INTERVAL = 3  # times beyond the points; wider ones run off the panel
_BAND = "#e8e8e8"
_COLOURS = {
    **dict.fromkeys(["slower", "more"], style.WORSE),
    **dict.fromkeys(["faster", "less"], style.BETTER),
    "unresolved": style.OPEN,
}

_Series = tuple[str, Metric]


def draw_ratios(figure: Figure, result: Result) -> None:
    package = varied_axes(result)[0]
    versions, (_, _, grid) = result.axes[package], arrange(result, package, None)
    cells = {
        at: grid[version, ""][0] for at, version in enumerate(versions) if (version, "") in grid
    }
    series = _choose_series(result)
    columns = 2 if len(series) > 1 and len(versions) <= 6 else 1
    rows = -(-len(series) // columns)
    figure.set_size_inches(8, 1.5 + 2 * rows)
    for number, (case, metric) in enumerate(series):
        axes = figure.add_subplot(rows, columns, number + 1)
        axes.set_title(style.label(f"{case} {phrases.metric(result, metric)}"), loc="left")
        _draw_points(axes, result, cells, (case, metric))
        _draw_boundaries(axes, result, package, (case, metric))
        axes.set_xlim(-0.5, len(versions) - 0.5)
        style.name_ticks(axes.xaxis, versions, slanted=len(versions) * columns > 6)
        axes.tick_params(labelbottom=number + columns >= len(series))
    baseline = result.baseline[package]
    figure.suptitle(
        f"{style.label(package)}: ratio to {baseline}, with 99% intervals (above 1 is worse)"
    )
    figure.legend(handles=_legend(), loc="outside lower center", ncols=6, frameon=False)


def _choose_series(result: Result) -> list[_Series]:
    """Those with findings, or else the cases that moved the most."""
    changed = list(dict.fromkeys((f.case, f.metric) for f in result.findings))
    moved = sorted(
        (-(figure.ratio or 0), case, metric)
        for cell in result.cells
        for case, report in cell.cases.items()
        for metric, figure in report.metrics.items()
        if metric in phrases.MAIN
    )
    others = list(dict.fromkeys((case, metric) for _, case, metric in moved))
    return (changed or others or [(next(iter(result.cases), ""), "steady")])[:_MOST_PANELS]


def _draw_points(axes: Axes, result: Result, cells: dict[int, CellReport], series: _Series) -> None:
    case, metric = series
    limit = 1 + (result.threshold if metric in phrases.MAIN else OTHER_THRESHOLD)
    axes.axhspan(1 / limit, limit, color=_BAND, linewidth=0)
    axes.axhline(1, color=style.OPEN, linewidth=0.6)
    points = [1 / limit, limit]
    ends: list[float] = []
    size = 5 if len(cells) < 60 else 2
    for at, cell in cells.items():
        report = cell.cases.get(case)
        if report and (found := report.metrics.get(metric)):
            if not found.ratio and found.answer != "baseline":
                continue
            colour = _COLOURS.get(phrases.answer(found, metric), style.SAME)
            points.append(found.ratio or 1)
            ends += found.interval or ()
            axes.plot([at] * 2, found.interval or points[-1:] * 2, color=colour, linewidth=size / 4)
            face = "white" if found.answer == "unresolved" else colour
            axes.plot(at, points[-1], "o", color=colour, markerfacecolor=face, markersize=size)
        elif cell.status != "ok" or (report and report.status != "ok"):
            word = report.status if report else states.cell_state(cell)
            edge = axes.get_xaxis_transform()
            axes.plot(at, 0.05, "x", color=style.WORSE, markersize=size + 1, transform=edge)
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
    position = {version: at for at, version in enumerate(result.axes[package])}
    own = [f for f in result.findings if (f.package, f.case, f.metric) == (package, *series)]
    own = [f for f in own if f.before in position and f.after in position]
    for finding in own:
        first, last = position[finding.before], position[finding.after]
        middle, colour = (first + last) / 2, style.BETTER if finding.is_gain else style.WORSE
        if finding.untested or finding.cause == "drift":
            axes.axvspan(first + 0.2, last - 0.2, color=colour, alpha=0.12, linewidth=0)
        else:
            axes.axvline(middle, color=colour, linestyle="--", linewidth=1)
        if len(own) <= _MOST_CAPTIONS:
            caption = phrases.change(finding) + " (span)" * bool(finding.untested)
            backing = {"facecolor": "white", "edgecolor": colour, "linewidth": 0.6, "pad": 2}
            edge = axes.get_xaxis_transform()
            axes.text(middle, 0.97, caption, transform=edge, ha="center", va="top", bbox=backing)


def _legend() -> list[Line2D | Patch]:
    def point(name: str, colour: str, face: str = "", marker: str = "o") -> Line2D:
        return Line2D([], [], ls="", marker=marker, color=colour, mfc=face or colour, label=name)

    return [
        point("same, or the baseline", style.SAME),
        point("worse", style.WORSE),
        point("better", style.BETTER),
        point("unresolved", style.OPEN, "white"),
        point("failed", style.WORSE, marker="x"),
        Patch(color=_BAND, label="threshold"),
    ]
