"""The only way to a timing or memory finding: a test on fresh samples.

Whatever led to a candidate, its fresh samples are independent of it. So the rate of false
findings is bounded here alone, over all looks and all candidates.
"""

import numpy as np

from wheelbisect.model import Cell, label
from wheelbisect.search.evidence import each
from wheelbisect.search.state import Line, SearchState, Step
from wheelbisect.search.stats import Comparison, Floats, Mask

# Spent over candidates with weights 1/k^2, whose sum is under 1.65: less than 1% in all.
_FALSE_FINDING_RATE = 0.006
# Three rounds can all catch one side in a slow mode far more often than a t bound allows for.
_FIRST_LOOK_SHARE = 0.03
_ROUNDS_BEFORE_GIVING_UP = 9
_MARGINAL = 2  # times the threshold
# Leads that keep failing show that the noise is not what it seemed.
_MOST_REFUTED, _ROUNDS_ONCE_WARY = 2, 6


def confirm(
    state: SearchState, line: Line, before: Cell, after: Cell, columns: Mask, lead: Floats
) -> list[Step]:
    """Adds a step for each column that fresh samples show to change the way that `lead` does."""
    layout = state.columns
    tail = _FALSE_FINDING_RATE / (len(state.looks) * columns.sum() * (1 + state.refuted) ** 2)
    # Earlier cases warm shared state, so start-up is confirmed with each case alone.
    startup = columns & layout.startup
    groups = [columns & ~startup, *(startup & layout.of_case(c) for c in layout.cases_in(startup))]
    steps = []
    for group in filter(np.any, groups):
        cases = ", ".join(layout.cases_in(group))
        state.progress.say(f"Confirming {label(before)} -> {line.versions[after]}: {cases}")
        steps += _test(state, line, before, after, group, lead, float(tail))
    state.refuted += len(steps) < columns.sum()
    return steps


def _test(
    state: SearchState,
    line: Line,
    before: Cell,
    after: Cell,
    columns: Mask,
    lead: Floats,
    tail: float,
) -> list[Step]:
    first_block, taken, steps = state.evidence.blocks, 0, []
    is_aside = (before, after) in blamed_boundaries(state, line, before, after)
    for rounds in state.looks:
        state.sample([before, after], columns, rounds - taken, independent=True)
        taken = rounds
        fresh = state.evidence.compare_fresh(before, after, first_block)
        expected = fresh.mean * np.sign(lead)
        confirmed = (
            columns
            & fresh.certain(tail * (_FIRST_LOOK_SHARE if rounds <= 3 else 1))
            & (expected > 0)
            & (state.refuted < _MOST_REFUTED or rounds >= _ROUNDS_ONCE_WARY)
        )
        new = _as_steps(state, line, before, after, fresh, confirmed)
        steps += new
        state.steps += new
        slack = fresh.margin * (0.8 if rounds < _ROUNDS_BEFORE_GIVING_UP else 0.3)
        hopeful = expected + slack >= np.maximum(fresh.threshold, np.abs(lead) / 2)
        if is_aside:
            marginal = columns & ~confirmed & is_marginal(fresh)
            hopeful &= ~marginal | (rounds < _ROUNDS_BEFORE_GIVING_UP)
            state.asides += _as_steps(state, line, before, after, fresh, marginal & ~hopeful)
        columns = columns & ~confirmed & hopeful
        columns &= state.evidence[before].may_run & state.evidence[after].may_run
        if not columns.any():
            break
    return steps


def blamed_boundaries(
    state: SearchState, line: Line, low: Cell, high: Cell
) -> list[tuple[Cell, Cell]]:
    """Where one more finding would change neither the verdict nor the release named."""
    if state.question.has_budget or not state.has_regression():
        return []
    ends = ((step.before, step.after) for step in state.steps_on(line, low, high) if step.worse)
    return [each for each in dict.fromkeys(ends) if not line.between(*each)]


def is_marginal(comparison: Comparison) -> Mask:
    marginal: Mask = comparison.size < _MARGINAL * comparison.threshold
    return marginal


def _as_steps(
    state: SearchState, line: Line, before: Cell, after: Cell, fresh: Comparison, columns: Mask
) -> list[Step]:
    steps = []
    for column in each(columns):
        case, metric = state.columns.names[column]
        change, margin = float(fresh.mean[column]), float(fresh.margin[column])
        steps.append(Step(line, before, after, case, metric, change > 0, change, margin))
    return steps
