"""The search, for `grid` and `bisect` alike: they differ in which cells are anchors.

Each pass of its loop takes the first thing that is left to do, in the order of `next_move`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from wheelbisect import phrases
from wheelbisect.model import Cell, Line, OutOfTimeError, Question, StartOverError, is_setting
from wheelbisect.progress import Progress
from wheelbisect.search.anchors import place_anchors
from wheelbisect.search.blame import assign_blame
from wheelbisect.search.confirm import FEWEST_ROUNDS
from wheelbisect.search.failures import repeat_passes
from wheelbisect.search.follow import follow_one, sort_out
from wheelbisect.search.leads import SUSPICION, Lead, find_leads
from wheelbisect.search.state import SPARE_SECONDS, Needs, Sampler, SearchState
from wheelbisect.search.stats import MOST_ROUNDS, Mask, rounds_to_next_look

_COVER_SECONDS = 60.0  # that `bisect` may spend on the releases between its anchors
_ROUNDS_TO_SEE_MORE = 6
_FEWEST_DEGREES = 5  # of freedom. With fewer, an interval reaches over ten standard errors each way


def search(
    question: Question,
    sampler: Sampler,
    progress: Progress,
    explore: Callable[[SearchState], None] | None = None,
) -> SearchState:
    """Returns what is known also when the budget runs out or the user interrupts.

    `explore` takes the place of the loop, once the anchors have run.
    """
    given_up: dict[str, str] = {}
    while True:
        state = SearchState(question, sampler, progress)
        state.given_up = given_up
        try:
            if _search_from_baseline(state, explore):
                return state
            given_up = {p: v for p, v in question.baselines.items() if p in question.assumed}
            progress.say("What is installed is no good baseline. Going on from the oldest release.")
            chosen = {p: v for p, v in question.baselines.items() if p not in given_up}
            question = replace(question, baselines=chosen)
        except StartOverError:
            pass
        except (OutOfTimeError, KeyboardInterrupt) as stop:
            state.stopped = "budget" if isinstance(stop, OutOfTimeError) else "interrupted"
            return state
        sampler.start_over()


def _search_from_baseline(
    state: SearchState, explore: Callable[[SearchState], None] | None
) -> bool:
    """False if the baseline was only assumed, and proves bad."""
    place_anchors(state)
    home, question = state.evidence[state.baseline], state.question
    if not home.passed:
        return not (home.failures.total() and question.assumed & question.baselines.keys())
    state.wanted |= dict.fromkeys(state.anchors, state.columns.measurable)
    if explore:
        explore(state)
        return True
    while next_move(state):
        if state.baseline_is_bad():
            return False
    assign_blame(state)
    return not state.baseline_is_bad()


def next_move(state: SearchState) -> bool:
    leads, asides = sort_out(state, find_leads(state, state.lines))
    return (
        follow_one(state, [lead for lead in leads if lead.is_plain and lead.is_worse])
        or _measure(state, _uncovered(state), "covering the range")
        or follow_one(state, [lead for lead in leads if lead.is_plain])
        or _widen(state)
        or repeat_passes(state)
        or _measure(state, _stark(state, leads), "timing alone", alone=True)
        or follow_one(state, [lead for lead in leads if lead.is_worse or _seeks_gain(lead.line)])
        or _measure(state, _unplaced(state), "looking again")
        or _settle(state)
        # The rest has only the spare time.
        or follow_one(state, [lead for lead in asides if lead.is_plain], is_spare=True)
        or _measure(state, _unresolved(state), "narrowing the table")
        or follow_one(state, [*leads, *asides], is_spare=True)
        or _measure(state, _further_changes(state), "timing alone", alone=True)
    )


def _seeks_gain(line: Line) -> bool:
    """A variable or a Python is mostly tried in the hope of a gain."""
    return is_setting(line.package)


def _measure(state: SearchState, needs: Needs, doing: str, alone: bool = False) -> bool:
    if needs := {cell: mask for cell, mask in needs.items() if mask.any()}:
        rows, table, _ = state.evidence.table()
        chosen, mask = [rows.get(cell, -1) for cell in needs], np.array(list(needs.values()))
        mean, count = table.mean[chosen][mask], table.count[chosen][mask]
        room = np.abs(table.threshold[chosen][mask] - mean) + 1e-9
        needed = count * ((SUSPICION * table.guess[chosen][mask] / room) ** 2 - 1)
        cases = phrases.listing(state.columns.cases_in(mask.sum(axis=0) > 0), 2)
        worst = f", at worst {phrases.number(math.exp(mean.max()))}x so far" * bool(count.any())
        left = 1 if alone or state.is_decided else np.clip(needed, 1, MOST_ROUNDS - count).max()
        state.announce(
            f"{doing}: {cases} in {phrases.counted(len(needs), 'cell')}{worst}",
            left * (len(needs) + 1),
        )
        usual = max(rounds_to_next_look(count.max()), state.sampler.width)
        state.measure(needs, alone, min(int(left), usual) if count.all() else 1)
    return bool(needs)


def _settle(state: SearchState) -> bool:
    """Start-up that looks changed is timed alone, which ends most suspicions at once."""
    needs, startup = _unsettled(state), state.columns.startup
    timed, suspected = (
        {c: mask & kind for c, mask in needs.items()} for kind in (~startup, startup)
    )
    return _measure(state, timed, "settling") or _measure(state, suspected, "timing alone", True)


def _stark(state: SearchState, leads: Sequence[Lead]) -> Needs:
    """Start-up that looks far off, but is too scattered for a lead. Close calls wait for it."""
    rows, table, unexplained = state.evidence.table()
    sought = {cell for line in state.lines if _seeks_gain(line) for cell in line.cells}
    either_way = np.array([cell in sought for cell in (*rows, None)])[:, None]
    change = np.where(either_way, np.abs(unexplained), unexplained)
    far = state.columns.startup & (change > 2 * table.threshold)
    far[:, [lead.column for lead in leads]] = False
    for cell, row in rows.items():
        far[row] &= ~state.evidence[cell].alone | (table.count[row] < FEWEST_ROUNDS)
    return _as_needs(state, far, state.blamed()) if far.any() else {}


def _unplaced(state: SearchState) -> Needs:
    """A suspect's line that ends worse must hold a step, though noise may have hidden its lead."""
    needs: dict[Cell, Mask] = {}
    for line in state.question.lines:
        if line.package and not any(step.line is line for step in state.steps):
            first, last = (state.evidence.against_reference(line.cells[at]) for at in (0, -1))
            rise = np.abs(last.mean - first.mean)
            is_due = (rise > last.threshold) & np.array(
                [bool(state.steps_of(*name)) for name in state.columns.names]
            )
            for cell in (cell for cell in line.cells if cell != state.baseline):
                own = state.evidence.against_reference(cell)
                is_vague = (own.count > 0) & (2 * SUSPICION * own.guess > rise)
                needs[cell] = (
                    is_due & is_vague & (own.count < _ROUNDS_TO_SEE_MORE * 2) & state.may_ask(cell)
                )
    return needs


def _uncovered(state: SearchState) -> Needs:
    """A first figure of all that a cell must have. A blamed cell's small changes do not matter."""
    evidence, blamed = state.evidence, state.blamed()
    return {
        cell: wanted
        & state.may_ask(cell)
        & (evidence[cell].summary().rounds == 0)
        & _compared(state, cell)
        for cell, wanted in state.wanted.items()
        if cell not in blamed or cell in state.anchors
    }


def _compared(state: SearchState, cell: Cell) -> Mask:
    """The columns in which it is not itself the reference. With no other cell, its own missing."""
    if len(state.wanted) == 1:
        return ~state.evidence[cell].measured
    return state.evidence.referred(others_than=cell)


def _widen(state: SearchState) -> bool:
    """Where environments are cheap, `bisect` also looks at the releases between its anchors."""
    is_answered = state.regressions() and not state.columns.timed.any()
    if state.is_widened or is_answered or not state.question.bisect:
        return False
    state.is_widened, blamed = True, state.blamed()
    gaps: list[Cell] = []
    for line in state.lines:
        tried = [
            c for c in line.cells if c in state.evidence.records and not state.evidence[c].void
        ]
        for low, high in pairwise(tried):
            if not any(cell in blamed or state.evidence[cell].dead for cell in (low, high)):
                gaps += [c for c in line.between(low, high) if c not in state.evidence.records]
    count = min(
        state.affordable(SPARE_SECONDS if state.regressions() else _COVER_SECONDS), len(gaps)
    )
    for cell in (gaps[(2 * number + 1) * len(gaps) // (2 * count)] for number in range(count)):
        state.wanted[cell] = state.columns.measurable
    return count > 0


def _unsettled(state: SearchState) -> Needs:
    """`clean` needs each anchor's interval below the threshold. All else must not look worse."""
    rows, table, unexplained = state.evidence.table()
    blamed, steady, is_decided = state.blamed(), state.columns.steady, state.is_decided
    doubt = np.where(steady, table.guess, -table.guess if is_decided else 0)
    open_ = unexplained + doubt > table.threshold
    is_anchor = np.array([cell in state.anchors for cell in (*rows, None)])[:, None]
    if not state.regressions():  # though a second question has only the spare time for it
        hopeless = SUSPICION * table.error * np.sqrt(table.count / MOST_ROUNDS) > table.threshold
        open_ |= (
            is_anchor & steady & ~table.not_worse & ~(hopeless & (table.count > MOST_ROUNDS / 4))
        )
    thin = is_anchor & steady & (table.count < 2)
    if state.was_decided and not state.regressions():  # it may hold another culprit
        thin |= is_anchor & steady & (unexplained > table.threshold)
    needs = _as_needs(state, thin | open_, blamed)
    is_spare = is_decided and needs and not any(_as_needs(state, thin, blamed))
    return {} if is_spare and not state.has_spare_time() else needs


def _unresolved(state: SearchState) -> Needs:
    """`grid` promises a table, so it spends its spare time on that."""
    if state.question.bisect:
        return {}
    _, table, _ = state.evidence.table()
    steady, thin = state.columns.steady, table.count < 2
    if needs := _as_needs(state, steady & thin, set()):
        return needs
    open_ = steady & ~table.same & ~table.different
    # A small grid has few cells to pool the noise over, so it takes more rounds to know it.
    is_blind = (table.degrees < _FEWEST_DEGREES) & (np.abs(table.mean) < table.threshold)
    if needs := _as_needs(state, open_ & is_blind, set()):
        return needs
    # First what is close to an answer: a launch-bound case could use up all the time, for nothing.
    room = np.abs(np.abs(table.mean) - table.threshold)
    needs = _as_needs(state, open_ & (SUSPICION * table.error < np.sqrt(2) * room), set())
    needs = needs or _as_needs(state, open_, set())
    return needs if needs and state.has_spare_time() else {}


def _further_changes(state: SearchState) -> Needs:
    """A release that changed one thing may have changed start-up too."""
    _, table, unexplained = state.evidence.table()
    far = (
        state.columns.startup
        & (np.abs(unexplained) > table.threshold)
        & (table.count < _ROUNDS_TO_SEE_MORE)
    )
    far[:, [state.columns.index[s.case, s.metric] for s in state.steps if s.metric]] = False
    needs = _as_needs(state, far, state.evidence.records.keys() - state.blamed())
    return needs if needs and state.has_spare_time(len(needs) + 2 * FEWEST_ROUNDS) else {}


def _as_needs(state: SearchState, wanted: Mask, without: set[Cell]) -> Needs:
    rows, table, _ = state.evidence.table()
    wanted = wanted & (table.count > 0)
    used = [line for line in state.lines if state.is_used(line.package, line.cells)]
    cells = [c for c, row in rows.items() if c not in without and wanted[row].any()]
    cells = [cell for cell in cells if any(cell in line.position for line in used)]
    return {
        cell: mask for cell in cells if (mask := wanted[rows[cell]] & state.may_ask(cell)).any()
    }
