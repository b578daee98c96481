"""How often a case must run before its passing, or its failing, can be trusted.

A timed case counts as failing only if it never passes. An untimed one may fail only at times, so
its passes are repeated.
"""

import math
from collections.abc import Sequence

from wheelbisect import phrases
from wheelbisect.model import Cell, shown
from wheelbisect.search.leads import Lead
from wheelbisect.search.state import SearchState, Step

_FAILING_ROUNDS = 2
_MOST_RUNS = 100
_LUCKY_PASSES = 0.03  # the risk that the search may take with a cell, before it is confirmed
_FALSE_BOUNDARY = 0.005
# With no failure seen, the newest cell runs so often, or for so long.
PASSES_FOR_CLEAN, _SECONDS_FOR_CLEAN = 20, 120.0


def passes_to_trust(state: SearchState, case: str) -> int:
    """So many passes are unlikely in a cell that fails as often as the failing ones do."""
    failing = [record for record in state.evidence.records.values() if record.fails(case)]
    passes = sum(record.passed[case] for record in failing)
    if case not in state.columns.strict or not passes:
        return 1
    share = passes / (passes + sum(record.failures[case] for record in failing))
    return min(math.ceil(math.log(_LUCKY_PASSES, share)), _MOST_RUNS)


def may_be_lucky(state: SearchState, cell: Cell, case: str) -> bool:
    record = state.evidence[cell]
    is_passing = record.works(case) and case not in record.problems
    return is_passing and record.passed[case] < passes_to_trust(state, case)


def repeat_passes(state: SearchState) -> bool:
    """Runs each wanted cell once, and the far end of each line until it can be called good."""
    due = {cell: state.untried(cell) for cell in state.wanted}
    ends = {line.cells[at] for line in state.lines for at in (0, -1)} - {state.baseline}
    for cell in (cell for cell in state.anchors if cell in ends):
        record = state.evidence[cell]
        is_early = not state.is_decided and record.seconds < _SECONDS_FOR_CLEAN
        due[cell] = due.get(cell, []) + [
            case
            for case in state.question.cases
            if case in state.columns.strict and case in record.passed
            if case not in record.problems
            if may_be_lucky(state, cell, case)
            or (is_early and record.passed[case] < PASSES_FOR_CLEAN)
        ]
    if due := {cell: cases for cell, cases in due.items() if cases}:
        state.announce("running what passed again, in case it fails only at times")
        state.check(due)
    return bool(due)


def confirm_failures(state: SearchState, leads: Sequence[Lead]) -> None:
    """One side never fails, and the other does so more often than chance would allow."""
    line, low, high = leads[0].line, leads[0].before, leads[0].after
    by_case = {state.columns.names[lead.column][0]: lead for lead in leads}
    sides = {c: (low, high) if lead.is_worse else (high, low) for c, lead in by_case.items()}
    earlier = {case: state.evidence[bad].failures[case] for case, (_, bad) in sides.items()}
    for runs in range(1, _MOST_RUNS + 1):
        state.announce(f"confirming that {phrases.listing(sides)} fails on one side", 2)
        state.check({low: list(sides), high: list(sides)})
        for case, (good, bad) in list(sides.items()):
            works, fails = state.evidence[good], state.evidence[bad]
            if works.void or works.failures[case] or not fails.fails(case):
                del sides[case]
            elif _is_sure(state, case, runs, fails.failures[case] - earlier[case]):
                del sides[case]
                if (
                    fails.problems[case].status == "wrong-result"
                ):  # one may only say that it gives up
                    state.sampler.vet(bad, good, case)
                    state.sampler.vet(good, bad, case)
                state.steps.append(Step(line, low, high, case, None, worse=bad == high))
                state.wanted.setdefault(good, state.columns.steady)  # an end of the case's range
                is_wrong = fails.problems[case].status == "wrong-result"
                how = "works" if bad == low else "is wrong" if is_wrong else "fails"
                where = f"{line.package} {shown(line.versions[high])}".strip()
                state.progress.say(f"Confirmed: {case} {how} with {where}")
        if not sides:
            return
    state.refuted |= {(low, high, by_case[case].column): math.inf for case in sides}


def _is_sure(state: SearchState, case: str, runs: int, failures: int) -> bool:
    if case not in state.columns.strict:
        return runs >= _FAILING_ROUNDS
    # Fisher's exact test: the chance that so many failures all fall on one side.
    return math.comb(runs, failures) / math.comb(2 * runs, failures) <= _FALSE_BOUNDARY
