"""Releases against calls, as a heat map. Importing this loads matplotlib."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.colors import Colormap, ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from wheelbisect import phrases
from wheelbisect.model import FAILURES
from wheelbisect.result import Result

_WRONG, _NOT_RUN = "#000000", "#ffffff"
_REACH = 1.25  # the ratio that gets the full colour
_TICKS = (0.8, 0.9, 1, 1.1, 1.25)


def draw_calls(figure: Figure, result: Result, colours: Colormap) -> None:
    """One row a release and one column a call, with calls that behave alike side by side."""
    names, logs, wrong = _grids(result)
    order = _order(logs, wrong, math.log1p(result.threshold))
    figure.set_size_inches(11, min(2 + 0.28 * len(names), 14))
    axes = figure.add_subplot()
    reach = math.log(_REACH)
    shape = {"aspect": "auto", "interpolation": "nearest"}
    heat = colours.with_extremes(bad=_NOT_RUN)
    image = axes.imshow(logs[:, order], heat, vmin=-reach, vmax=reach, **shape)  # type: ignore[arg-type]
    marks = np.where(wrong, 1, math.nan)[:, order]
    axes.imshow(marks, ListedColormap([_WRONG]), **shape)  # type: ignore[arg-type]
    axes.set_yticks(range(len(names)), [phrases.printable(name) for name in names])
    axes.set(xlabel=f"{len(order)} calls, sorted by how they change", ylabel=", ".join(result.axes))
    bar = figure.colorbar(image, label="time against the first release that ran it", extend="both")
    bar.set_ticks([math.log(tick) for tick in _TICKS], labels=[f"{tick:g}x" for tick in _TICKS])
    legend = [
        Patch(facecolor=_WRONG, label="wrong, or fails"),
        Patch(facecolor=_NOT_RUN, edgecolor="#8c8c8c", label="refused, or not run"),
    ]
    figure.legend(handles=legend, loc="outside lower center", ncols=2, frameon=False)
    device = f"on {result.machine.gpu}" if result.machine.gpu else "on the CPU"
    figure.suptitle(phrases.printable(f"{phrases.listing(result.sweeps)}, {device}"))


def _grids(result: Result) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The rows' names, each call's log ratio, and where it is wrong."""
    sweeps = list(result.sweeps.values())
    names = [phrases.cell_name(result, cell.versions) for cell in sweeps[0].cells]
    seconds, wrong = [], []
    for sweep in sweeps:
        seconds.append(np.array([cell.seconds for cell in sweep.cells], dtype=float))
        wrong.append([[c.problems.get(n) in FAILURES for n in sweep.lines] for c in sweep.cells])
    logs = np.log(np.hstack(seconds))
    first = logs[np.argmax(~np.isnan(logs), axis=0), np.arange(logs.shape[1])]
    return names, logs - first, np.hstack(wrong)


def _order(logs: np.ndarray, wrong: np.ndarray, threshold: float) -> Sequence[int]:
    """The wrong calls, then the others by the release of their largest step and by its size."""
    steps = np.nan_to_num(np.diff(logs, axis=0, prepend=logs[:1]))

    def place(column: int) -> tuple[object, ...]:
        at = int(np.argmax(np.abs(steps[:, column])))
        has_moved = abs(steps[at, column]) > threshold
        pattern = (~wrong[:, column]).tolist(), np.isnan(logs[:, column]).tolist()
        return *pattern, not has_moved, at * has_moved, -steps[at, column]

    return sorted(range(logs.shape[1]), key=place)
