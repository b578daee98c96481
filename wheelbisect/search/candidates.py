"""Which figures look changed along a line, and in which gap."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from wheelbisect.model import Cell, Line
from wheelbisect.search.columns import indices
from wheelbisect.search.evidence import Evidence
from wheelbisect.search.stats import Floats, Mask, variance_of_gaps
from wheelbisect.search.steps import Candidate, Step


@dataclass(frozen=True)
class _Series:
    """One column's figures, in the measured cells between one step and the next."""

    line: Line
    column: int
    cells: Sequence[Cell]
    mean: Floats
    error: Floats
    count: Floats
    threshold: Floats


def timing_candidates(evidence: Evidence, line: Line, steps: list[Step]) -> Iterator[Candidate]:
    table, policy = evidence.table(), evidence.policy
    cells = [cell for cell in line.cells if cell in table.rows]
    if len(cells) < 2:
        return
    rows, found = [table.rows[cell] for cell in cells], table.comparison
    is_reference = np.array([evidence.is_reference(c) & evidence[c].measured() for c in cells])
    may_run = np.array([evidence[cell].may_blame() for cell in cells])
    known = is_reference | ((found.count[rows] > 0) & may_run)
    mean = np.where(known, table.unexplained[rows], np.nan)
    count, threshold = np.where(is_reference, np.inf, found.count[rows]), found.threshold[rows]
    error = np.where(is_reference, 0, found.error[rows])
    error = np.maximum(error, _scatter(evidence, cells, mean, count))

    # A quick test of all columns at once, since there may be thousands.
    reach = policy.suspicion * error / 2
    is_apart = np.fmax.reduce(mean - reach) > np.fmin.reduce(mean + reach)
    is_wide = np.fmax.reduce(mean) - np.fmin.reduce(mean) > threshold.min(axis=0)
    for column in indices(is_apart & is_wide):
        name = evidence.columns.names[column]
        own = [step for step in steps if step.line is line and (step.case, step.metric) == name]
        for part in _between_steps(line, own, cells, known[:, column]):
            figures = (each[part, column] for each in (mean, error, count, threshold))
            series = _Series(line, column, [cells[at] for at in part], *figures)
            for sign in (1, -1):
                candidate = _clearest(evidence, series, sign)
                if candidate and _shows_unadjusted(evidence, candidate, column):
                    yield candidate


def _scatter(evidence: Evidence, cells: Sequence[Cell], mean: Floats, count: Floats) -> Floats:
    """Start-up beside other processes can scatter far more than a round or two reveal."""
    if len(cells) <= evidence.policy.window_share:  # too few gaps, of which one may be a step
        return np.zeros_like(mean)
    is_shared = ~np.array([evidence.timed_alone(cell) for cell in cells])
    is_thin = evidence.columns.startup & is_shared & (count < evidence.policy.fewest_rounds)
    return np.where(is_thin, np.sqrt(variance_of_gaps(mean)), 0)


def _between_steps(
    line: Line, steps: Sequence[Step], cells: Sequence[Cell], known: Mask
) -> Iterator[list[int]]:
    part: list[int] = []
    for at in indices(known):
        if part:
            ends = line.position[cells[part[-1]]], line.position[cells[at]]
            if any(step.overlaps(*ends) for step in steps):
                yield part
                part = []
        part.append(at)
    yield part


def _clearest(evidence: Evidence, series: _Series, sign: int) -> Candidate | None:
    """The clearest rise, or with a `sign` of -1 fall, narrowed to the gap that holds it."""
    policy, cells, line = evidence.policy, series.cells, series.line
    height = sign * series.mean
    pair = _clearest_pair(series, height, policy.suspicion) if len(cells) > 1 else None
    if not pair:
        return None
    start, end = pair
    total = height[end] - height[start]
    limit = max(series.threshold[start], series.threshold[end])
    errors = total / max(series.error[start], series.error[end])

    case, metric = evidence.columns.names[series.column]
    low = start + _best_split(height[start : end + 1], series.error[start : end + 1], limit)
    high, gap = low + 1, height[low + 1] - height[low]
    was_refuted = (cells[low], cells[high], case, metric) in evidence.refuted
    is_drift = bool(gap <= limit and (was_refuted or gap < total * policy.step_share))
    inside = []
    if is_drift:  # without the flat cells at its ends
        slack = min(limit, total - limit) / 4
        low = max(at for at in range(start, end) if height[at] <= height[start] + slack)
        high = min(at for at in range(low + 1, end + 1) if height[at] >= height[end] - slack)
    else:
        for cell in line.between(cells[low], cells[high]):
            may_tell = evidence.may_ask(cell) & evidence[cell].may_blame()
            if cell not in evidence.records or may_tell[series.column]:
                inside.append(cell)
    return Candidate(
        *(line, cells[low], cells[high], case, metric),
        change=float(series.mean[high] - series.mean[low]),
        is_drift=is_drift,
        inside=tuple(inside),
        is_plain=bool(errors > policy.plain),
        strength=float(total / limit),
        rounds=float(min(series.count[low], series.count[high])),
    )


def _clearest_pair(series: _Series, height: Floats, suspicion: float) -> tuple[int, int] | None:
    """Of the rises beyond the threshold and the noise, the one that is surely the largest."""
    lowest, highest = (height + sign * suspicion * series.error / 2 for sign in (-1, 1))
    starts = np.flatnonzero(highest < lowest.max())[:, None]
    ends = np.flatnonzero(lowest > highest.min())[None, :]
    least = np.maximum(series.threshold, suspicion * series.error)
    is_rise = (ends > starts) & (
        height[ends] - height[starts] > np.maximum(least[starts], least[ends])
    )
    if not is_rise.any():
        return None
    sure = np.where(is_rise, lowest[ends] - highest[starts], -np.inf)
    row, column = np.unravel_index(np.argmax(sure), sure.shape)
    return int(starts[row, 0]), int(ends[0, column])


def _best_split(height: Floats, error: Floats, threshold: float) -> int:
    """Where one step fits best by least squares, unless only another gap passes the threshold."""
    gaps = np.diff(height)
    weight = 1 / np.maximum(error, error[error > 0].min()) ** 2
    left, left_sum = np.cumsum(weight)[:-1], np.cumsum(weight * height)[:-1]
    right, right_sum = weight.sum() - left, (weight * height).sum() - left_sum
    best = int(np.argmax((right_sum / right - left_sum / left) * np.sqrt(left * right)))
    return best if gaps[best] > threshold else int(np.argmax(gaps))


def _shows_unadjusted(evidence: Evidence, candidate: Candidate, column: int) -> bool:
    """Its ends may differ only in that one lacks the figure that explains the other's."""
    before = evidence.against_reference(candidate.before).mean[column]
    after = evidence.against_reference(candidate.after).mean[column]
    return bool((after - before) / candidate.change > 0.5)
