"""The only way to a finding: rounds of fresh processes, tested with none of the earlier data.

Whatever led to a candidate, these rounds are independent of it. So the rate of false findings is
bounded here alone.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from wheelbisect import phrases
from wheelbisect.model import Purpose, shown
from wheelbisect.search import stats
from wheelbisect.search.evidence import each
from wheelbisect.search.leads import Lead
from wheelbisect.search.state import SearchState, Step
from wheelbisect.search.stats import Floats

# Of naming a change where there is none. The k-th try gets 1 / (k (k + 1)) of it.
_FALSE_FINDING_RATE = 0.002
FEWEST_ROUNDS = 3


def confirm(state: SearchState, leads: Sequence[Lead], is_spare: bool) -> None:
    """The leads share their two cells. With `is_spare`, it ends when the spare time does."""
    layout, first = state.columns, leads[0]
    ends, expected = (first.before, first.after), np.zeros(len(layout.names))
    leads = [*leads, *_memory_leads(state, leads)]
    for lead in leads:
        expected[lead.column] = lead.change
    tries = 1 + state.failed_confirmations
    tail = _FALSE_FINDING_RATE / (tries * (tries + 1) * len(leads))
    alone, cold = bool(layout.startup[first.column]), bool(layout.cold[first.column])
    columns, found = expected != 0, layout.none()
    befores: list[Floats] = []
    ratios: list[Floats] = []
    so_far = first.change
    # A few rounds can all catch one side in a slow mode, more often than a t bound allows for.
    fewest = FEWEST_ROUNDS + state.failed_confirmations + 2 * (not first.is_plain)
    while columns.any() and len(ratios) < stats.MOST_ROUNDS:
        cases = layout.cases_in(columns)
        state.announce(
            f"confirming {_describe(state, first, so_far)} so far", 2 * max(fewest - len(ratios), 1)
        )
        purpose: Purpose = "start" if alone else "time"
        round = state.round(dict.fromkeys(ends, cases), purpose, cold, alone, independent=True)
        number = state.evidence.rounds
        for _ in range(stats.rounds_to_next_look(len(ratios))):
            state.take([round] * min(state.sampler.width, fewest))
        old, new = (state.evidence[cell] for cell in ends)
        for taken in range(number, state.evidence.rounds):
            if taken in old.rows and taken in new.rows:
                befores.append(old.rows[taken])
                ratios.append(new.rows[taken] - old.rows[taken])
        columns &= old.may_run & new.may_run
        if not ratios or not columns.any():
            break
        level, summary = (
            stats.column_medians(np.array(befores)),
            stats.summarise(dict(enumerate(ratios))),
        )
        fresh = stats.compare([summary], layout.thresholds(level + summary.mean.clip(max=0))[None])[
            0
        ]
        toward, so_far = fresh.mean * np.sign(expected), fresh.mean[first.column]
        confirmed = columns & fresh.different & (toward > fresh.margin_at(tail))
        confirmed &= fresh.count >= fewest
        for column in each(confirmed):
            lead = next(lead for lead in leads if lead.column == column)
            _add_step(
                state, lead, *(float(row[column]) for row in (fresh.mean, fresh.margin, level))
            )
        found |= confirmed
        is_settled = fresh.margin < fresh.threshold / 2
        hopeless = (toward + np.where(is_settled, 0, fresh.guess) < fresh.threshold) & (
            fresh.count > 0
        )
        columns &= ~confirmed & ~hopeless & (fresh.count > len(ratios) / 2 - 1)
        if (is_spare or found.any()) and columns.any() and not state.has_spare_time():
            break
    state.failed_confirmations += not found.any()
    for lead in leads:
        if not found[lead.column]:
            state.refuted[(*ends, lead.column)] = lead.rounds


def _memory_leads(state: SearchState, leads: Sequence[Lead]) -> Iterator[Lead]:
    """The rounds that time a case show its memory too, at no cost."""
    layout, known = state.columns, {lead.column for lead in leads}
    for lead in (lead for lead in leads if layout.steady[lead.column]):
        column = layout.index[layout.names[lead.column][0], "memory"]
        before, after = map(state.evidence.against_reference, (lead.before, lead.after))
        change = after.mean[column] - before.mean[column]
        is_known = column in known or any(
            layout.index.get((step.case, step.metric or "steady")) == column
            for step in state.steps_on(lead.line, lead.before, lead.after)
        )
        if not is_known and abs(change) > min(before.threshold[column], after.threshold[column]):
            yield replace(lead, column=column, change=change)


def inherit(state: SearchState, lead: Lead) -> bool:
    """A step that another line of the grid has confirmed needs no second proof."""
    name, versions = state.columns.names[lead.column], lead.line.versions
    for step in state.steps:
        theirs = step.line.versions[step.before], step.line.versions[step.after]
        is_twin = (step.line.package, step.case, step.metric) == (lead.line.package, *name)
        if (
            is_twin
            and theirs == (versions[lead.before], versions[lead.after])
            and step.change * lead.change > 0
        ):
            twin = replace(step, line=lead.line, before=lead.before, after=lead.after)
            twin.given, twin.explained_by = {}, []
            state.steps.append(twin)
            return True
    return False


def _add_step(state: SearchState, lead: Lead, change: float, margin: float, level: float) -> None:
    line, (case, metric) = lead.line, state.columns.names[lead.column]
    step = Step(line, lead.before, lead.after, case, metric, change > 0, change, margin, level)
    fast, slow = (step.before, step.after) if step.worse else (step.after, step.before)
    state.sampler.vet(fast, slow, case)
    step.at_least = bool(state.evidence[slow].cut_off[lead.column]) and metric != "memory"
    if lead.is_span:
        # It is drift only if no one gap is large enough to be the whole change.
        cells = [lead.before, *line.between(lead.before, lead.after), lead.after]
        known = [
            state.evidence.against_reference(c)
            for c in cells
            if state.evidence[c].measured[lead.column]
        ]
        gaps = np.diff([each.mean[lead.column] for each in known]) * np.sign(change)
        if len(gaps) > 1 and gaps.max() < abs(change) - margin:
            step.cause = "drift"
    state.steps.append(step)
    if step.worse:  # a pin will end there
        state.wanted.setdefault(lead.before, state.columns.steady)
    state.progress.say(f"Confirmed: {_describe(state, lead, change)}")


def _describe(state: SearchState, lead: Lead, change: float) -> str:
    case, metric = state.columns.names[lead.column]
    before, after = (shown(lead.line.versions[cell]) for cell in (lead.before, lead.after))
    ratio = phrases.number(math.exp(change))
    return f"{lead.line.package} {before} -> {after}, {case} {metric} {ratio}x".strip()
