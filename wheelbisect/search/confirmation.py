"""The only way to a finding: rounds of fresh processes.

Whatever led to a candidate, the mean of these rounds is independent of it. So the rate of false
findings is bounded here alone. How noisy they are is known from every round so far.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wheelbisect.search import stats
from wheelbisect.search.evidence import Evidence
from wheelbisect.search.steps import Candidate, Confirmation, Step


def confirmation_for(evidence: Evidence, candidates: Sequence[Candidate]) -> Confirmation:
    """The one that is under way for the first of them, or else a new one for all."""
    first, policy = candidates[0], evidence.policy
    for each in evidence.confirmations:
        if any(other.key == first.key and other.is_like(first) for other in each.open):
            return each
    failed = sum(not each.has_found for each in evidence.confirmations)
    if not first.metric:
        passes = {each.case: evidence[each.good].full_passes[each.case] for each in candidates}
        tail = policy.false_failure_rate / (failed + 1)
        return Confirmation(list(candidates), tail, 2, policy.most_runs, earlier_passes=passes)
    candidates = [*candidates, *_memory_candidates(evidence, candidates)]
    tail = policy.false_finding_rate / ((failed + 1) * (failed + 2) * len(candidates))
    fewest = policy.fewest_rounds + failed + (0 if first.is_plain else policy.extra_rounds)
    most = policy.most_rounds if first.strength > 1 else policy.small_change_rounds
    return Confirmation(candidates, tail, min(fewest, most), most)


def _memory_candidates(evidence: Evidence, candidates: Sequence[Candidate]) -> list[Candidate]:
    """The rounds that time a case show its memory too, at no cost."""
    known = {each.key for each in (*candidates, *evidence.steps)}
    found = []
    for each in (each for each in candidates if each.metric == "steady"):
        column = evidence.columns.index[each.case, "memory"]
        before, after = map(evidence.against_reference, (each.before, each.after))
        change = float(after.mean[column] - before.mean[column])
        memory = replace(each, metric="memory", change=change)
        is_large = abs(change) > min(before.threshold[column], after.threshold[column])
        is_sought = each.is_worse == memory.is_worse or evidence.question.find == "all"
        if is_large and is_sought and memory.key not in known:
            found.append(memory)
    return found


def decide(evidence: Evidence, confirmation: Confirmation) -> list[Step]:
    """Closes the candidates that its rounds have confirmed or refuted. Returns the new steps."""
    if confirmation.open[0].metric:
        answers = _judge_figures(evidence, confirmation)
    else:
        answers = {c: _judge_failure(evidence, confirmation, c) for c in confirmation.open}
    is_spent = len(confirmation.rounds) >= confirmation.most_rounds
    steps = []
    for candidate, answer in answers.items():
        if answer is None and not is_spent:
            continue
        confirmation.open.remove(candidate)
        if answer:
            steps.append(_step(evidence, candidate))
        elif candidate.metric or is_spent:
            evidence.refuted[candidate.key] = candidate.rounds
    confirmation.has_found |= bool(steps)
    evidence.steps += steps
    return steps


def _judge_figures(evidence: Evidence, confirmation: Confirmation) -> dict[Candidate, bool | None]:
    """True for a candidate that is confirmed, False for one that is refuted."""
    before, after = confirmation.ends
    ratios = evidence.ratios(after, before)
    rows = {number: ratios[number] for number in confirmation.rounds if number in ratios}
    if not rows:
        return dict.fromkeys(confirmation.open, False)
    fresh, known = stats.summarise(rows, evidence.policy), evidence.between(before, after)
    margins = stats.fresh_margin(fresh, known, confirmation.tail, evidence.policy)
    may_run, differs = evidence[before].may_run & evidence[after].may_run, known.differs
    answers: dict[Candidate, bool | None] = {}
    for candidate in confirmation.open:
        assert candidate.metric
        at = evidence.columns.index[candidate.case, candidate.metric]
        size, count = math.copysign(1, candidate.change) * fresh.mean[at], fresh.count[at]
        threshold = known.threshold[at]
        is_real = count >= confirmation.fewest_rounds and size > margins[at]
        # What it could still turn out to be. Once known to half the threshold, that is its mean.
        reach = size + known.error[at] * math.sqrt(known.count[at] / max(count, 1))
        if known.margin[at] < threshold / 2 and not confirmation.is_small:
            reach = min(size, abs(known.mean[at]))
        if not may_run[at] or count <= len(confirmation.rounds) / 2 - 1:
            answers[candidate] = False
        elif is_real and size > threshold and differs[at]:
            answers[candidate] = True
        elif (
            is_real
            and (reach < threshold or confirmation.is_small)
            and abs(known.mean[at]) < threshold
        ):
            evidence.small_steps.append(_step(evidence, candidate))
            answers[candidate] = False
        elif count and reach < (0 if confirmation.is_small else threshold):
            answers[candidate] = False
        else:
            answers[candidate] = None
    return answers


def _judge_failure(
    evidence: Evidence, confirmation: Confirmation, candidate: Candidate
) -> bool | None:
    """The bad side must fail more often than chance would allow, if both were alike."""
    case, good, bad = candidate.case, evidence[candidate.good], evidence[candidate.bad]
    if not good.works(case) or not bad.fails(case):
        return False
    if len(confirmation.rounds) < confirmation.fewest_rounds or bad.failures[case] < 2:
        return None
    # The failing cells beyond the bad one are evidence of how often that side fails.
    line = candidate.line
    beyond = line.cells[line.position[candidate.bad] :: 1 if candidate.is_worse else -1]
    failures = runs = passes_since = 0
    for record in (evidence[cell] for cell in beyond):
        passes_since += record.full_passes[case]
        if record.fails(case):
            failures += record.failures[case]
            runs += record.failures[case] + passes_since
            passes_since = 0
    # Its earlier passes are what made it the good side, and may have been luck.
    good_runs = good.failures[case] + good.full_passes[case] - confirmation.earlier_passes[case]
    chance = stats.fisher(failures, runs, good.failures[case], good_runs)
    return True if chance <= confirmation.tail else None


def _step(evidence: Evidence, candidate: Candidate) -> Step:
    line, before, after = candidate.line, candidate.before, candidate.after
    if not candidate.metric:
        return Step(line, before, after, candidate.case, None, candidate.change)
    column = evidence.columns.index[candidate.case, candidate.metric]
    found = evidence.between(before, after)
    change = float(found.mean[column])
    # It is drift only if no one gap is large enough to be the whole change.
    cells = [c for c in (before, *line.between(before, after), after) if c in evidence.records]
    cells = [cell for cell in cells if evidence[cell].measured()[column]]
    gaps = np.diff([evidence.against_reference(cell).mean[column] for cell in cells])
    largest = (gaps * np.sign(change)).max()
    is_drift = candidate.is_drift and len(gaps) > 1 and largest < abs(change) - found.margin[column]
    return Step(line, before, after, candidate.case, candidate.metric, change, bool(is_drift))
