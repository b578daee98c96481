"""Which candidates are worth any time, and in what order."""

from wheelbisect.model import Judgement, is_setting
from wheelbisect.search.candidates import timing_candidates
from wheelbisect.search.failures import failure_candidates
from wheelbisect.search.judge import Assessment
from wheelbisect.search.steps import Candidate


def candidates_that_matter(known: Assessment) -> list[Candidate]:
    """Losses before gains, plain ones before close calls, and then the largest first."""
    found: list[Candidate] = []
    lines = [*known.lines, *known.attribution.swap_lines]
    for line in lines:
        found += failure_candidates(known.evidence, line, known.steps)
        if known.is_used(line):
            found += timing_candidates(known.evidence, line, known.steps)
    # Fresh rounds hold no baseline, so what they have shown so far is not in the lines' figures.
    for confirmation in (each for each in known.evidence.confirmations if each.open):
        begun = [each for each in confirmation.open if each.metric and not confirmation.is_small]
        begun = [each for each in begun if each.line in lines]
        keys = {(each.line, each.case, each.metric, each.is_worse) for each in begun}
        found = [*begun, *(c for c in found if (c.line, c.case, c.metric, c.is_worse) not in keys)]
    found = [candidate for candidate in found if _matters(known, candidate)]
    if known.question.find == "fix":
        return sorted(found, key=lambda each: each.line.position[each.before])
    return sorted(found, key=lambda each: (not each.is_worse, not each.is_plain, -each.strength))


def _matters(known: Assessment, candidate: Candidate) -> bool:
    question = known.question
    if question.symptom:
        return candidate.is_worse and (candidate.case, candidate.metric) == question.symptom
    if candidate.line in known.attribution.swap_lines:
        return any(candidate.is_like(step) for step in known.steps)
    if question.find == "fix":
        return _could_be_the_fix(known, candidate)
    if _is_told_by_its_calls(known, candidate):
        return False
    if candidate.is_worse:
        return _could_move_the_pin(known, candidate) or _is_large(known, candidate)
    # A variable or a Python is mostly tried in the hope of a gain.
    if question.find == "all" or is_setting(candidate.line.package):
        is_among_bad = (
            known.cell(candidate.before) == known.cell(candidate.after) == Judgement.WORSE
        )
        return candidate.is_plain or not is_among_bad
    return _ends_a_bad_window(known, candidate)


def _is_told_by_its_calls(known: Assessment, candidate: Candidate) -> bool:
    """The sweep's total is no job's time, and to confirm it takes the whole file three times."""
    question = known.question
    if not candidate.metric or candidate.case not in question.calls.keys() - question.job_calls:
        return False
    ends = candidate.before, candidate.after
    return any((each.before, each.after) == ends for each in known.calls.regressions)


def _could_move_the_pin(known: Assessment, loss: Candidate) -> bool:
    if not loss.metric or known.cell(loss.after) != Judgement.WORSE:
        return True
    is_at_a_boundary = any(s.line is loss.line and s.good == loss.before for s in known.harms)
    return not is_at_a_boundary and known.cell(loss.before) != Judgement.WORSE


def _is_large(known: Assessment, candidate: Candidate) -> bool:
    """Among releases that are bad already, only a change like the largest is worth knowing."""
    is_clear = candidate.is_plain or candidate.strength > known.policy.far
    if known.question.find == "all":
        return is_clear
    largest = max((abs(step.change) for step in known.harms if step.metric), default=0)
    # Start-up takes rounds of its own, which only a larger change at a known boundary is worth.
    is_known = any((s.before, s.after) == (candidate.before, candidate.after) for s in known.harms)
    is_dear = is_known and candidate.metric in ("first", "cold")
    return is_clear and abs(candidate.change) >= (largest if is_dear else largest / 2)


def _ends_a_bad_window(known: Assessment, gain: Candidate) -> bool:
    if not gain.metric:
        return True
    before = known.figure(gain.before, known.evidence.columns.index[gain.case, gain.metric])
    if gain.line.position[gain.after] <= known.home_position(gain.line):
        return before >= Judgement.SUSPECT  # the window is that of the releases before the baseline
    if before != Judgement.WORSE:
        return False
    return known.cell(gain.after) != Judgement.WORSE or _is_large(known, gain)


def _could_be_the_fix(known: Assessment, candidate: Candidate) -> bool:
    """Only the oldest is sought, and where a release breaks it again."""
    line = candidate.line
    if candidate.is_worse:
        return any(
            (fix.case, fix.metric) == (candidate.case, candidate.metric) for fix in known.fixes
        )
    if line.position[candidate.before] < known.home_position(line):
        return False
    if known.baseline_fails:
        return not candidate.metric and known.evidence.home.fails(candidate.case)
    oldest = min(
        (line.position[s.after] for s in known.fixes if s.line is line), default=len(line.cells)
    )
    return bool(candidate.metric) and line.position[candidate.before] + 1 < oldest
