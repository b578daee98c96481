"""Takes one lead a step further: measures again, halves its gap, or puts it to the test."""

import math
from collections.abc import Sequence

from wheelbisect.model import Cell
from wheelbisect.phrases import listing
from wheelbisect.search.confirm import confirm, confirm_failures, inherit
from wheelbisect.search.leads import Lead
from wheelbisect.search.state import SPARE_SECONDS, SearchState, Step

_MOST_MIDDLES = 3
_ROUNDS_TO_SEE_A_SPAN = 6


def follow_one(state: SearchState, leads: Sequence[Lead], is_spare: bool = False) -> bool:
    """The first that can be, with those that can share its rounds."""
    for lead in leads:
        if not lead.is_failure and inherit(state, lead):
            return True
        if not is_spare or state.has_spare_time():
            alike = [other for other in leads if _can_share(state, lead, other)]
            if _follow(state, alike, is_spare):
                return True
    return False


def sort_out(state: SearchState, leads: Sequence[Lead]) -> tuple[list[Lead], list[Lead]]:
    """Those that matter, and the asides."""
    blamed = state.blamed() if leads else set()
    kept = [x for x in leads if not (state.question.bisect and _is_slight(state, x, blamed))]
    asides = [lead for lead in kept if _is_aside(state, lead, blamed)]
    return [lead for lead in kept if lead not in asides], asides


def _is_slight(state: SearchState, lead: Lead, blamed: set[Cell]) -> bool:
    """Bad releases do other work than the baseline. Only a step's interval has shown its noise."""
    steps = state.steps_of(*state.columns.names[lead.column])
    is_noise = any(abs(lead.change) < step.margin for step in steps)
    return _is_minor(lead, steps, blamed) and (is_noise or not lead.is_plain)


def _is_minor(lead: Lead, steps: Sequence[Step], blamed: set[Cell]) -> bool:
    """Among releases that are bad already, and small beside what made them so."""
    is_small = abs(lead.change) < min((abs(s.change) for s in steps), default=math.inf) / 2
    return is_small and {lead.before, lead.after} <= blamed


def _is_aside(state: SearchState, lead: Lead, blamed: set[Cell]) -> bool:
    """Whether it would change neither the verdict, nor the release named, nor the pin."""
    if lead.is_failure or not blamed:
        return False
    if {lead.before, lead.after} <= blamed:  # a plain second step in time is worth knowing
        steps = state.steps_of(*state.columns.names[lead.column])
        is_dwarfed = bool(steps) and _is_minor(lead, steps, blamed)
        return is_dwarfed or not (state.columns.steady[lead.column] and lead.is_plain)
    is_at_boundary = any(step.worse and step.before == lead.before for step in state.steps)
    return (is_at_boundary and lead.after in blamed) or not (lead.is_worse or lead.is_plain)


def _can_share(state: SearchState, lead: Lead, other: Lead) -> bool:
    """Earlier cases warm shared state, so start-up is timed with each case alone."""
    if state.columns.startup[[lead.column, other.column]].any():
        return other is lead
    return all(
        getattr(lead, name) == getattr(other, name)
        for name in ("line", "before", "after", "inside", "is_failure")
    )


def _follow(state: SearchState, leads: Sequence[Lead], is_spare: bool) -> bool:
    lead, layout = leads[0], state.columns
    columns = sum((layout.only(each.column) for each in leads), layout.none())
    alone, ends = bool(layout.startup[lead.column]), (lead.before, lead.after)
    if lead.is_failure and lead.inside:
        state.check(dict.fromkeys(_choose_middles(state, lead, 1), layout.cases_in(columns)))
        return True
    if lead.is_failure:
        confirm_failures(state, leads)
        return True
    # One that was refuted must first show again in twice as many rounds.
    least = 2 * state.refuted.get((*ends, lead.column), 0)
    least = max(least, _ROUNDS_TO_SEE_A_SPAN if lead.is_span else 1 if lead.is_plain else 2)
    inner = (c for c in lead.line.between(*ends) if state.evidence[c].measured[lead.column])
    thin = [
        cell
        for cell in (*ends, *inner)
        if not state.evidence.reference_columns(cell)[lead.column]
        and (
            state.evidence[cell].summary().rounds[lead.column] < least
            or (alone and not lead.is_plain and not state.evidence[cell].alone[lead.column])
        )
    ]
    if thin:
        if needs := {cell: columns for cell in thin if state.may_ask(cell)[lead.column]}:
            state.announce(f"looking again at {listing(lead.line.versions[c] for c in needs)}")
            state.measure(needs, alone)
        return bool(needs)
    if lead.inside:
        most = 1 if alone else min(max(state.affordable(SPARE_SECONDS), 1), _MOST_MIDDLES)
        state.measure(dict.fromkeys(_choose_middles(state, lead, most), columns), alone)
    else:
        confirm(state, leads, is_spare)
    return True


def _choose_middles(state: SearchState, lead: Lead, most: int) -> list[Cell]:
    """The sides of boundaries found elsewhere, or else cells evenly spaced."""
    line, inside = lead.line, lead.inside
    ends = " .. ".join(line.versions[cell] for cell in (lead.before, lead.after))
    left = math.ceil(math.log(len(inside) + 1, most + 1))
    state.announce(
        f"bisecting {line.package} {ends}, with about {left} steps left", left * (most + 1) + 8
    )
    known = {
        step.line.versions[cell]
        for step in state.steps
        if step.line.package == line.package
        for cell in (step.before, step.after)
    }
    if likely := [cell for cell in inside if line.versions[cell] in known]:
        return likely[:2]
    return list(dict.fromkeys(inside[len(inside) * n // (most + 1)] for n in range(1, most + 1)))
