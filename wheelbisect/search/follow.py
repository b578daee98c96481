"""Takes one lead a step further: measures again, halves its gap, or puts it to the test."""

import math
from collections.abc import Sequence

from wheelbisect.model import Cell
from wheelbisect.phrases import counted, listing
from wheelbisect.search.confirm import FEWEST_ROUNDS, confirm, inherit
from wheelbisect.search.failures import confirm_failures, may_be_lucky
from wheelbisect.search.leads import Lead
from wheelbisect.search.state import SPARE_SECONDS, SearchState, Step
from wheelbisect.search.stats import Mask

_MOST_MIDDLES = 3
_ROUNDS_TO_SEE_A_SPAN = 6
_SHARE_BETWEEN_READINGS = 0.1


def follow_one(state: SearchState, leads: Sequence[Lead], is_spare: bool = False) -> bool:
    """The first that can be, with those that can share its rounds.

    A large grid has weak leads by the hundred, and reading it again after each would take long.
    So those that only need another look go on, until they have added a share to the rounds.
    """
    started = state.evidence.rounds
    for lead in leads:
        has_looked = state.evidence.rounds > started
        if has_looked and state.evidence.rounds > started * (1 + _SHARE_BETWEEN_READINGS):
            break
        if not (has_looked or lead.is_failure) and inherit(state, lead):
            return True
        if is_spare and not state.has_spare_time(2 * FEWEST_ROUNDS):  # too little to confirm it
            continue
        alike = [other for other in leads if _can_share(state, lead, other)]
        if thin := _thinly_measured(state, lead):
            _look_again(state, alike, thin)
        elif not has_looked:
            _narrow_or_confirm(state, alike, is_spare)
            return True
    return state.evidence.rounds > started


def sort_out(state: SearchState, leads: Sequence[Lead]) -> tuple[list[Lead], list[Lead]]:
    """Those that matter, and the asides."""
    blamed = state.blamed() if leads and state.regressions() else set()
    kept = [x for x in leads if not (state.question.bisect and _is_slight(state, x, blamed))]
    sorted_out: tuple[list[Lead], list[Lead]] = [], []
    for lead in kept:
        sorted_out[_is_aside(state, lead, blamed)].append(lead)
    return sorted_out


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
    own = (step for step in state.steps if step.line is lead.line)
    is_at_boundary = any(step.worse and step.before == lead.before for step in own)
    return (is_at_boundary and lead.after in blamed) or not (lead.is_worse or lead.is_plain)


def _can_share(state: SearchState, lead: Lead, other: Lead) -> bool:
    """Earlier cases warm shared state, so start-up is timed with each case alone."""
    if state.columns.startup[[lead.column, other.column]].any():
        return other is lead
    return all(
        getattr(lead, name) == getattr(other, name)
        for name in ("line", "before", "after", "inside", "is_failure")
    )


def _columns(state: SearchState, leads: Sequence[Lead]) -> Mask:
    return sum((state.columns.only(lead.column) for lead in leads), state.columns.none())


def _thinly_measured(state: SearchState, lead: Lead) -> list[Cell]:
    """One that was refuted must first show again in twice as many rounds."""
    ends, column = (lead.before, lead.after), lead.column
    if lead.is_failure:
        return [cell for cell in ends if may_be_lucky(state, cell, state.columns.names[column][0])]
    least = 2 * state.refuted.get((*ends, column), 0)
    least = max(least, _ROUNDS_TO_SEE_A_SPAN if lead.is_span else 1 if lead.is_plain else 2)
    needs_quiet = state.columns.startup[column] and not lead.is_plain
    inner = (cell for cell in lead.line.between(*ends) if state.evidence[cell].measured[column])
    return [
        cell
        for cell in (*ends, *inner)
        if not state.evidence.reference_columns(cell)[column]
        and (
            state.evidence[cell].summary().rounds[column] < least
            or (needs_quiet and not state.evidence[cell].alone[column])
        )
    ]


def _look_again(state: SearchState, leads: Sequence[Lead], thin: Sequence[Cell]) -> None:
    lead = leads[0]
    if lead.is_failure:
        state.check(dict.fromkeys(thin, state.columns.cases_in(_columns(state, leads))))
    elif cells := [cell for cell in thin if state.may_ask(cell)[lead.column]]:
        state.announce(f"looking again at {listing(lead.line.versions[c] for c in cells)}")
        alone = bool(state.columns.startup[lead.column])
        state.measure(dict.fromkeys(cells, _columns(state, leads)), alone)


def _narrow_or_confirm(state: SearchState, leads: Sequence[Lead], is_spare: bool) -> None:
    lead, columns = leads[0], _columns(state, leads)
    cases, is_startup = state.columns.cases_in(columns), state.columns.startup[lead.column]
    if lead.is_failure and lead.inside:
        state.check(dict.fromkeys(_choose_middles(state, lead, 1), cases))
    elif lead.is_failure:
        confirm_failures(state, leads)
    elif lead.inside:
        alone = bool(is_startup and not lead.is_plain)  # a plain change shows in company too
        most = state.affordable(SPARE_SECONDS, len(cases) / len(state.question.cases))
        middles = _choose_middles(state, lead, 1 if alone else min(max(most, 1), _MOST_MIDDLES))
        state.measure(dict.fromkeys(middles, columns), alone, turns=not is_startup)
    else:
        confirm(state, leads, is_spare)


def _choose_middles(state: SearchState, lead: Lead, most: int) -> list[Cell]:
    """The sides of boundaries found elsewhere, or else cells evenly spaced."""
    line, inside = lead.line, lead.inside
    ends = " .. ".join(line.versions[cell] for cell in (lead.before, lead.after))
    left = math.ceil(math.log(len(inside) + 1, most + 1))
    doing = f"bisecting {line.package} {ends}, with about {counted(left, 'step')} left"
    state.announce(doing, left * (most + 1) + 8)
    known = {
        step.line.versions[cell]
        for step in state.steps
        if step.line.package == line.package
        for cell in (step.before, step.after)
    }
    if likely := [cell for cell in inside if line.versions[cell] in known]:
        return likely[:2]
    return list(dict.fromkeys(inside[len(inside) * n // (most + 1)] for n in range(1, most + 1)))
