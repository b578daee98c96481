"""Two axes as a heat map of the leading figure."""

import math

from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from wheelbisect.report import phrases, states
from wheelbisect.report.overview import arrange, varied_axes
from wheelbisect.report.plot import style
from wheelbisect.report.result import CellReport, Finding, Result

_MOST_WRITTEN = 25, 12  # rows and columns, past which there is no room for words
_COLOURS = LinearSegmentedColormap.from_list("ratio", ["#4a9fd0", "#e4e4e4", "#e8823a"])


def draw_heat_map(figure: Figure, result: Result) -> None:
    down, across, *others = varied_axes(result)
    rows, columns, lead = result.axes[down], result.axes[across], states.lead_finding(result)
    worst = {
        (rows.index(row), columns.index(column)): max(cells, key=lambda c: _badness(c, lead))
        for (row, column), cells in arrange(result, down, across)[2].items()
    }
    logs = [[math.nan] * len(columns) for _ in rows]
    for (y, x), cell in worst.items():
        logs[y][x] = _log_ratio(cell, lead)
    # At least twice the threshold, so that noise is never drawn in full colour.
    sizes = (abs(log) for row in logs for log in row if not math.isnan(log))
    reach = max([2 * math.log1p(result.threshold), *sizes])
    figure.set_size_inches(min(4 + len(columns), 13), min(2.2 + 0.45 * len(rows), 12))
    axes = figure.add_subplot()
    image = axes.imshow(
        logs, _COLOURS, aspect="auto", interpolation="none", vmin=-reach, vmax=reach
    )
    ticks = [reach * step / 2 for step in range(-2, 3)]
    bar = figure.colorbar(image, label="ratio to the baseline (above 1 is worse)")
    bar.set_ticks(ticks, labels=[f"{phrases.number(math.exp(tick))}x" for tick in ticks])
    written = len(rows) <= _MOST_WRITTEN[0] and len(columns) <= _MOST_WRITTEN[1]
    for (y, x), cell in worst.items():
        _mark(axes, x, y, states.cell_state(cell), logs[y][x], written)
    _outline(axes, {key for key, cell in worst.items() if cell.standing == "bad"})
    style.name_ticks(axes.xaxis, columns, slanted=True)
    style.name_ticks(axes.yaxis, rows)
    axes.set(xlabel=style.label(across), ylabel=style.label(down))
    scope = f", at its worst over {phrases.listing(others, 2)}" if others else ""
    key = "outlined: worse in any case; dotted: unresolved; crossed: failed; blank: not run"
    figure.suptitle(f"{style.label(states.lead_title(result, lead) + scope)}\n{key}", fontsize=9)


def _log_ratio(cell: CellReport, lead: Finding | None) -> float:
    found = states.lead_figure(cell, lead)
    if found and found.answer == "baseline":
        return 0
    return math.log(found.ratio) if found and found.ratio else math.nan


def _badness(cell: CellReport, lead: Finding | None) -> tuple[bool, bool, float]:
    state, log = states.cell_state(cell), _log_ratio(cell, lead)
    return cell.standing == "bad", state not in states.FINE, -math.inf if math.isnan(log) else log


def _mark(axes: Axes, x: int, y: int, state: str, log: float, written: bool) -> None:
    hatch = ".." if state in states.OPEN else "" if state in (*states.FINE, "worse") else "xx"
    if hatch:
        corner = x - 0.5, y - 0.5
        axes.add_patch(Rectangle(corner, 1, 1, fill=False, hatch=hatch, color="#909090", lw=0))
    if written:
        ratio = "" if math.isnan(log) or state == "baseline" else phrases.number(math.exp(log))
        text = f"{ratio}x\n{state}" if ratio else state
        backing = {"facecolor": "white", "linewidth": 0, "pad": 1, "alpha": 0.85 * bool(hatch)}
        axes.text(x, y, text, ha="center", va="center", fontsize=8, bbox=backing)


def _outline(axes: Axes, region: set[tuple[int, int]]) -> None:
    for y, x in sorted(region):
        for step in (-1, 1):
            if (y + step, x) not in region:
                axes.hlines(y + step / 2, x - 0.5, x + 0.5, color="black", clip_on=False)
            if (y, x + step) not in region:
                axes.vlines(x + step / 2, y - 0.5, y + 0.5, color="black", clip_on=False)
