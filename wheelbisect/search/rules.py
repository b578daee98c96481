"""The search: eight rules, of which the first that has something to ask for is followed.

`grid` and `bisect` differ only in which cells are probes. docs/method.md has the same list.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import median

import numpy as np

from wheelbisect.model import Cell, Judgement, Purpose, Round, shown
from wheelbisect.search import call_requests
from wheelbisect.search.confirmation import confirmation_for
from wheelbisect.search.evidence import Evidence
from wheelbisect.search.failures import tally
from wheelbisect.search.judge import Assessment
from wheelbisect.search.lines import evenly
from wheelbisect.search.priorities import candidates_that_matter
from wheelbisect.search.requests import (
    Request,
    check,
    make_round,
    rounds_to_next_look,
    time,
    time_in_parts,
)
from wheelbisect.search.settling import lucky_passes, open_figures, passes_for_clean, small_change
from wheelbisect.search.stats import Mask
from wheelbisect.search.steps import Candidate

Rule = Callable[[Assessment, Sequence[Candidate]], Request | None]


def next_request(evidence: Evidence, rules: Sequence[Rule]) -> tuple[Rule, Request] | None:
    """Reads the evidence, and changes nothing. None when the search is over."""
    known = Assessment(evidence)
    candidates = candidates_that_matter(known)
    for rule in rules:
        request = rule(known, candidates)
        if request:
            return rule, request
        if not evidence.references:  # nothing runs, so nothing can be compared
            break
    return None


def probe(known: Assessment, candidates: Sequence[Candidate]) -> Request | None:
    """Run the baseline alone, and then get every figure of every probe."""
    evidence, question, baseline = known.evidence, known.question, known.baseline
    stage = "Running releases across the range"
    untried = [cell for cell in known.probes if cell != baseline and not evidence[cell].is_tried]
    started = [record for record in evidence.records.values() if record.samples]
    all_fail = bool(started) and all(record.is_dead for record in started)
    if all_fail and untried and not question.lines:
        return check(stage, dict.fromkeys(untried, question.cases), evidence)
    if not evidence.home.is_tried:
        if all_fail and len(started) >= known.policy.enough_dead_cells:
            return None
        # Alone, to learn what a process needs and how long a call may take.
        return check("Running the baseline", {baseline: question.cases}, evidence)
    if not evidence.references or evidence.held:  # which is to be tried alone first
        return None
    if question.may_share and untried and len(started) == 1:
        # A check is watched, and shows what the job would share with the processes beside it.
        round = Round(
            {untried[-1]: question.cases}, "check", alone=True, independent=True, brief=True
        )
        return Request(stage, [round])
    # What looks plainly worse needs no more for now. If it is, it never will.
    bad = known.shut_out | _past_plain_losses(
        [c for c in candidates if not _rough_ends(evidence, c)]
    )
    cells = [cell for cell in known.probes if cell not in bad or not evidence[cell].is_tried]
    return _first_figures(stage, known, cells, evidence.columns.timed)


def isolate(known: Assessment, candidates: Sequence[Candidate]) -> Request | None:
    """Run alone what went wrong beside other processes, and the baseline where a value is odd."""
    evidence, request = known.evidence, retry_alone(known.evidence)
    if request or known.question.symptom or (candidates and candidates[0].is_plain):
        return request
    return time("Timing start-up alone", _far_start_ups(known, candidates), evidence, alone=True)


def blame(known: Assessment, candidates: Sequence[Candidate]) -> Request | None:
    """See whether a step shows beside other versions of the other packages."""
    return known.attribution.witnesses.request("Seeing whether one package alone is at fault")


def bisect(known: Assessment, candidates: Sequence[Candidate]) -> Request | None:
    """Halve the gap that holds the largest candidate, once its ends are measured well enough."""
    evidence, request = known.evidence, call_requests.look_between(known)
    if request:
        return request
    for candidate in candidates:
        group = _sharing_rounds(known, candidate, candidates)
        stage = f"Bisecting {_subject(candidate)}"
        thin = _thin_cells(evidence, candidate)
        if thin:
            request = _sample(stage, known, group, thin, is_narrowing=False)
            if request and _is_weak_start_up(evidence, candidate):
                return _with_other_start_ups(request, known, candidates)
            if request:
                return request
        elif candidate.inside:
            return _sample(stage, known, group, _middles(known, group), is_narrowing=True)
        else:
            return None
    return None


def confirm(known: Assessment, candidates: Sequence[Candidate]) -> Request | None:
    """Take fresh rounds of the two ends of a candidate that has nothing left between them."""
    request = call_requests.confirm_large_changes(known)
    if request:
        return request
    for candidate in candidates:
        if not _thin_cells(known.evidence, candidate):
            return _confirming(known, _sharing_rounds(known, candidate, candidates))
    return None


def vouch(known: Assessment, candidates: Sequence[Candidate]) -> Request | None:
    """Run every case in the releases that the pin could admit, as far as that is cheap."""
    evidence, policy = known.evidence, known.policy
    cells = list(dict.fromkeys(cell for line in known.lines for cell in line.cells))
    if known.question.find == "fix":
        cells = [cell for cell in cells if cell in known.fixed_cells]
    cells = [c for c in cells if c not in known.shut_out and known.cell(c) != Judgement.WORSE]
    new = [c for c in cells if not evidence[c].is_tried and not _is_among_failures(known, c)]
    seconds = policy.cheap_seconds
    if known.is_decided:
        seconds = min(seconds, policy.pin_seconds)
    count = _affordable(known, seconds - evidence.seconds[vouch.__name__])
    if count < len(new):
        # A few more would widen no pin, but may find a bad window.
        new = [] if known.is_decided else evenly(new, count)
    # The first runs come first, since those show failures and memory.
    tried = [cell for cell in cells if evidence[cell].is_tried]
    if new and known.question.commands:
        tried = []
    elif not known.is_decided:
        tried = evenly([c for c in tried if known.cell(c) == Judgement.UNMEASURED], count)
    # Once there is an answer, the probes stand for these in start-up, which takes more rounds.
    wanted = evidence.columns.timed & ~(evidence.columns.startup & known.is_decided)
    for step in (step for step in (*known.harms, *known.fixes) if step.metric):
        wanted[evidence.columns.index[step.case, step.metric or "steady"]] = True
    return _first_figures("Running the releases in between", known, [*tried, *new], wanted)


def settle(known: Assessment, candidates: Sequence[Candidate]) -> Request | None:
    """Take more samples of what could still be worse, until it is a candidate or is not worse."""
    evidence, again = known.evidence, "Running again what may fail at times"
    return (
        check(again, lucky_passes(known), evidence)
        or time_in_parts("Narrowing the intervals", open_figures(known), evidence)
        or _vetting(known)
        or check(again, passes_for_clean(known), evidence)
    )


def describe(known: Assessment, candidates: Sequence[Candidate]) -> Request | None:
    """Give each cell of a `grid` an interval, and confirm changes that do not move the pin."""
    evidence, needs = known.evidence, {}
    wanted = evidence.columns.steady & ~evidence.columns.of_cases(known.question.calls)
    for cell in known.probes:
        found = evidence.against_reference(cell)
        # A small grid has few cells to pool the noise over, so it takes more rounds to know it.
        is_blind = (found.degrees < known.policy.table_degrees) & (
            abs(found.mean) < found.threshold
        )
        is_open = known.figures[evidence.table().row(cell)] == Judgement.UNRESOLVED
        thin = (found.count < 2) | (is_blind & is_open)
        needs[cell] = thin & wanted & _may_compare(evidence, cell)
    if (
        not known.question.bisect
        and known.compares_figures
        and any(mask.any() for mask in needs.values())
    ):
        return time("Filling the table", needs, evidence)
    small = small_change(known)
    return _confirming(known, [small]) if small else call_requests.confirm_every_change(known)


RULES: tuple[Rule, ...] = (probe, isolate, blame, bisect, confirm, vouch, settle, describe)


def retry_alone(evidence: Evidence) -> Request | None:
    """For the results that the evidence holds back."""
    if evidence.held:
        cell = evidence.held[-1].cell
        cases = [each.case for each in evidence.held if each.cell == cell]
        return check("Running alone what failed", {cell: cases}, evidence)
    if not evidence.odd_values or not evidence.home.passed:
        return None
    odd, question = evidence.odd_values[0], evidence.question
    is_one_call = odd.case in question.untimed or odd.case in question.commands
    purpose: Purpose = "check" if is_one_call else "time"
    cases = list(evidence.cases_to_learn(odd))
    round = Round({evidence.baseline: cases}, purpose, alone=True, independent=True)
    left = evidence.policy.values_to_know - evidence.home.passed[odd.case]
    return Request("Learning how the baseline's results vary", [round], samples_left=left)


def _vetting(known: Assessment) -> Request | None:
    """A command that looks faster may only have left out its work."""
    evidence = known.evidence
    for case in sorted(known.question.commands - known.question.untimed):
        column = evidence.columns.index[case, "steady"]
        for line in known.lines:
            good = [cell for cell in line.cells if known.cell(cell).is_good]
            for slow, fast in (*pairwise(good), *pairwise(reversed(good))):
                old, new = map(evidence.against_reference, (slow, fast))
                is_faster = new.mean[column] - old.mean[column] < -new.threshold[column]
                if is_faster and (fast, slow, case) not in evidence.vetted:
                    return Request(
                        "Seeing whether both sides do the same work", [], vet=(fast, slow, case)
                    )
    return None


def _may_compare(evidence: Evidence, cell: Cell) -> Mask:
    return evidence.may_ask(cell) & evidence.has_reference() & ~evidence.is_reference(cell)


def _first_figures(
    stage: str, known: Assessment, cells: Sequence[Cell], wanted: Mask
) -> Request | None:
    """Times what these cells have no ratio of, and then runs the cases that they have not run."""
    evidence, question = known.evidence, known.question
    needs = {}
    for cell in cells:
        if not evidence[cell].is_tried:  # a case that works nowhere yet may work here
            needs[cell] = wanted
        elif len(known.probes) == 1:  # with nothing to compare, its own figures are the answer
            needs[cell] = evidence.may_ask(cell) & ~evidence[cell].measured()
        else:
            is_missing = evidence.against_reference(cell).count == 0
            needs[cell] = wanted & is_missing & _may_compare(evidence, cell)
    if not known.compares_figures:
        needs = {}
    unrun = {}
    for cell in cells:
        held = {each.case for each in evidence.held if each.cell == cell}
        unrun[cell] = [c for c in question.cases if not evidence[cell].has_run(c) and c not in held]
        if evidence[cell].samples > known.policy.most_rounds:
            unrun[cell] = []
    count = len([mask for mask in needs.values() if mask.any()])
    timing = time(stage, needs, evidence, samples_left=count + 1)
    return timing or check(stage, unrun, evidence, samples_left=sum(map(bool, unrun.values())))


def _past_plain_losses(candidates: Sequence[Candidate]) -> set[Cell]:
    cells: set[Cell] = set()
    for each in candidates:
        if each.is_plain and each.is_worse:
            cells.update(each.line.cells[each.line.position[each.after] :])
    return cells


def _far_start_ups(known: Assessment, candidates: Sequence[Candidate]) -> dict[Cell, Mask]:
    """Those that look far off, but too scattered to be candidates. Close calls wait for them."""
    evidence, policy, table = known.evidence, known.policy, known.evidence.table()
    columns, found = evidence.columns, table.comparison
    change = table.unexplained
    if known.question.find == "fix":
        change = -change
    elif known.question.seeks_gains:
        change = np.abs(change)
    far = columns.startup & (change > policy.far * found.threshold)
    far[:, [columns.index[each.case, each.metric] for each in candidates if each.metric]] = False
    needs = {}
    for cell, row in table.rows.items():
        is_bad = known.cell(cell) == Judgement.WORSE and known.question.find != "all"
        if far[row].any() and not is_bad:
            is_thin = ~evidence.timed_alone(cell) | (found.count[row] < policy.fewest_rounds)
            needs[cell] = far[row] & is_thin & evidence.may_ask(cell)
    return needs


def _sharing_rounds(
    known: Assessment, candidate: Candidate, candidates: Sequence[Candidate]
) -> list[Candidate]:
    """Earlier cases warm shared state, so start-up is timed with each case alone."""

    def place(each: Candidate) -> object:
        if each.metric in ("first", "cold"):
            return each
        return each.line, each.before, each.after, each.inside, each.metric is None

    others = [each for each in candidates if each is not candidate]
    return [candidate, *(each for each in others if place(each) == place(candidate))]


def _is_weak_start_up(evidence: Evidence, candidate: Candidate) -> bool:
    """Once a start-up has been refuted, one that looks plain may be as much of an outlier."""
    if candidate.metric not in ("first", "cold"):
        return False
    return not candidate.is_plain or any(key[-1] == candidate.metric for key in evidence.refuted)


def _with_other_start_ups(
    first: Request, known: Assessment, candidates: Sequence[Candidate]
) -> Request:
    """Among thousands of figures, chance makes many such leads. One request looks at them all."""
    evidence, rounds, needs = known.evidence, list(first.rounds), dict(first.needs)
    for each in (each for each in candidates if _is_weak_start_up(evidence, each)):
        column = evidence.columns.index[each.case, each.metric or "first"]
        thin = [c for c in _thin_cells(evidence, each) if c not in needs or not needs[c][column]]
        request = _sample(first.stage, known, [each], thin, is_narrowing=False)
        if request:
            rounds += request.rounds
            for cell, wanted in request.needs.items():
                needs[cell] = needs.get(cell, wanted) | wanted
    return replace(first, rounds=rounds, needs=needs)


def _thin_cells(evidence: Evidence, candidate: Candidate) -> list[Cell]:
    """Those that need another look before the candidate is worth following."""
    if not candidate.metric:  # a second failure shows how often it comes
        return [candidate.bad] if tally(evidence, candidate.case)[0] < 2 else []
    if any(candidate in each.open for each in evidence.confirmations):
        return []
    column = evidence.columns.index[candidate.case, candidate.metric]
    rough = [cell for cell in _rough_ends(evidence, candidate) if evidence.may_ask(cell)[column]]
    if rough:
        return rough
    must_be_alone = _is_weak_start_up(evidence, candidate)
    least = 1 if candidate.is_plain and not must_be_alone else 2
    if candidate.is_drift:
        least = evidence.policy.span_rounds
    is_refuted = candidate.key in evidence.refuted
    if is_refuted:  # it must first show again, in twice as many rounds
        least = max(least, int(2 * evidence.refuted[candidate.key]))
    inner = candidate.line.between(candidate.before, candidate.after)
    measured = [cell for cell in inner if evidence.against_reference(cell).count[column]]
    thin = []
    for cell in (candidate.before, candidate.after, *measured):
        if not evidence.is_reference(cell)[column]:
            is_few = evidence.against_reference(cell).count[column] < least
            if is_few or (must_be_alone and not evidence.timed_alone(cell)[column]):
                thin.append(cell)
    return thin if is_refuted else [cell for cell in thin if evidence.may_ask(cell)[column]]


def _rough_ends(evidence: Evidence, candidate: Candidate) -> list[Cell]:
    if candidate.metric != "memory":
        return []
    return [c for c in (candidate.before, candidate.after) if candidate.case in evidence[c].rough]


def _middles(known: Assessment, group: Sequence[Candidate]) -> list[Cell]:
    """The sides of steps found elsewhere, or else cells that cut the gap evenly."""
    first, policy = group[0], known.policy
    line = first.line
    ends = {
        step.line.versions[cell]
        for step in known.steps
        if line.package and step.line.package == line.package
        for cell in (step.before, step.after)
    }
    likely = [cell for cell in first.inside if line.versions[cell] in ends]
    if likely:
        return likely[:2]
    built = [cell for cell in first.inside if known.evidence[cell].is_tried]
    if built and first.metric:  # such as a command, whose first run gives no figure
        return evenly(built, policy.most_middles)
    if not first.metric or _is_weak_start_up(known.evidence, first) or known.question.symptom:
        return evenly(first.inside, 1)
    count = _affordable(known, policy.middle_seconds, len(group) / len(known.question.cases))
    return evenly(first.inside, min(max(count, 1), policy.most_middles))


def _sample(
    stage: str,
    known: Assessment,
    group: Sequence[Candidate],
    cells: Sequence[Cell],
    is_narrowing: bool,
) -> Request | None:
    evidence, first = known.evidence, group[0]
    versions = first.line.versions
    detail = f"{shown(versions[first.before])} .. {shown(versions[first.after])}"
    if not first.metric:
        request = check(stage, dict.fromkeys(cells, tuple(each.case for each in group)), evidence)
        return request and replace(request, detail=detail)
    column = evidence.columns.index[first.case, first.metric]
    wanted = evidence.columns.mask(
        [evidence.columns.index[c.case, c.metric or "steady"] for c in group]
    )
    needs = {cell: wanted for cell in cells if evidence.may_ask(cell)[column]}
    is_startup = bool(evidence.columns.startup[column])
    # A plain change in start-up shows beside other processes too.
    alone = is_startup and not (first.is_plain and is_narrowing)
    return time(stage, needs, evidence, alone=alone, turns=not is_startup, detail=detail)


def _confirming(known: Assessment, group: Sequence[Candidate]) -> Request:
    evidence, first = known.evidence, group[0]
    confirmation = confirmation_for(evidence, group)
    cases = list(dict.fromkeys(each.case for each in confirmation.open))
    taken, versions = len(confirmation.rounds), first.line.versions
    boundary = f"{shown(versions[first.before])} -> {shown(versions[first.after])}"
    stage = f"Confirming {_subject(first)}: {boundary}"
    left = 2 * (confirmation.fewest_rounds - taken) if first.metric and first.is_plain else 0
    if first.metric:
        alone = first.metric in ("first", "cold")
        purpose: Purpose = "start" if alone else "time"
        if all(
            c.metric == "memory" and c.case in known.question.commands for c in confirmation.open
        ):
            purpose = "memory"
        cells = dict.fromkeys(confirmation.ends, cases)
        cold = first.metric == "cold"
        round = make_round(evidence, cells, purpose, cold=cold, alone=alone, independent=True)
    else:
        cells = dict.fromkeys(confirmation.ends, cases)
        bad = evidence[first.bad]
        if bad.problems[first.case].status == "timeout" and bad.failures[first.case] > 2:
            del cells[first.bad]  # passes of the other side tell as much, and far sooner
        round = Round(cells, "check", alone=True, independent=True)
    repeats = min(evidence.sampler.width, confirmation.fewest_rounds)
    if first.metric:
        repeats = max(repeats, rounds_to_next_look(taken, confirmation.most_rounds))
    detail = f"round {taken + 1}"
    return Request(stage, [round], {}, repeats, confirmation, detail, max(left, 0))


def _subject(candidate: Candidate) -> str:
    is_main = candidate.metric in ("steady", None)
    figure = candidate.case if is_main else f"{candidate.case} {candidate.metric}"
    return f"{figure} on {candidate.line.package}" if candidate.line.package else figure


def _affordable(known: Assessment, seconds: float, share: float = 1) -> int:
    """How many more cells that time would build, and run a share of the cases in."""
    costs = []
    for cell, record in known.evidence.records.items():
        if record.samples and cell != known.baseline:
            costs.append(record.build_seconds + share * record.seconds / record.samples)
    usual = median(costs or [math.inf])
    return max(int(seconds / usual), 0) if usual else 0


def _is_among_failures(known: Assessment, cell: Cell) -> bool:
    """Whether the nearest cells that ran on both sides of it are dead, as it would likely be."""
    evidence = known.evidence
    for line in known.lines:
        if cell in line.position:
            at = line.position[cell]
            sides = line.cells[at::-1], line.cells[at:]
            nearest = [next((c for c in side if evidence[c].samples), None) for side in sides]
            if all(each and evidence[each].is_dead for each in nearest):
                return True
    return False
