"""The pairs of cells on a line between which a change could still be hiding."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from wheelbisect.model import Cell, Metric
from wheelbisect.search.state import Line, SearchState, Step
from wheelbisect.search.stats import Comparison, Mask

# A first call holds one steady call, and a cold call holds a first one.
_CONTAINING: dict[Metric | None, tuple[Metric, ...]] = {
    "steady": ("first", "cold"),
    "first": ("cold",),
}
_WIDEST_MARGIN = 0.25  # a figure that was taken once has no interval, yet can be far out
_LEAST_PART = 0.02  # a step that moves a start-up figure by less explains nothing of it

Need = tuple[tuple[Cell, Cell], Mask]


@dataclass(frozen=True)
class Pair:
    line: Line
    low: Cell
    high: Cell
    columns: Mask
    comparison: Comparison
    neighbours: bool


def open_pairs(state: SearchState, line: Line) -> Iterator[Pair]:
    """For each column: neighbouring measured cells, and each cell against its stretch's first.

    A stretch ends at a confirmed step. The far pairs show small steps that add up.
    """
    count = len(state.columns.names)
    previous, start = np.full(count, -1), np.full(count, -1)
    for position, high in enumerate(line.cells):
        member = members(state, high)
        if not member.any():
            continue
        for step in state.steps:
            if step.line is line and step.metric and step.overlaps(position - 1, position):
                column = state.columns.index[step.case, step.metric]
                previous[column] = start[column] = -1
        far = np.where(start == previous, -1, start)
        for lows, neighbours in ((previous, True), (far, False)):
            for low in sorted(set(lows[member].tolist()) - {-1}):
                if state.is_used(line.package, [line.cells[low], high]):
                    yield _pair(
                        state, line, line.cells[low], high, member & (lows == low), neighbours
                    )
        start[member & (start < 0)] = position
        previous[member] = position


def members(state: SearchState, cell: Cell) -> Mask:
    """The columns in which the cell takes part."""
    record = state.evidence[cell]
    return record.may_run if cell in state.anchors else record.measured


def _pair(
    state: SearchState, line: Line, low: Cell, high: Cell, columns: Mask, neighbours: bool
) -> Pair:
    comparison = state.compare(low, high)
    for step in state.steps_on(line, low, high):
        columns = columns & ~_explained(state, step, low, comparison)
    for aside in state.asides:
        if aside.line is line and aside.overlaps(line.position[low], line.position[high]):
            columns = columns & ~_accounted_for(state, aside, comparison)
    return Pair(line, low, high, columns, comparison, neighbours)


def _accounted_for(state: SearchState, aside: Step, comparison: Comparison) -> Mask:
    """Its column, unless the pair holds another change beside it."""
    assert aside.metric
    rest_is_small: Mask = np.abs(comparison.mean - aside.change) < comparison.threshold
    return state.columns.only(state.columns.index[aside.case, aside.metric]) & rest_is_small


def _explained(state: SearchState, step: Step, low: Cell, comparison: Comparison) -> Mask:
    """Start-up columns that changed by no more seconds than the step adds to every call."""
    explained = state.columns.none()
    for metric in _CONTAINING.get(step.metric, ()):
        assert step.metric
        column, own = (state.columns.index[step.case, m] for m in (metric, step.metric))
        share = np.exp(state.evidence[step.before].levels()[own])
        share /= np.exp(state.evidence[low].levels()[column])
        bounds = np.array([step.change - step.margin, step.change + step.margin])
        least, most = np.log(np.maximum(1 + share * np.expm1(bounds), 1e-9))
        if max(abs(least), abs(most)) < _LEAST_PART:
            continue
        doubt = np.hypot(min(comparison.margin[column], _WIDEST_MARGIN), (most - least) / 2)
        rest = abs(comparison.mean[column] - (least + most) / 2)
        explained[column] = not rest > comparison.threshold[column] + doubt
    return explained
