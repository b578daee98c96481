"""When a case's passes can be trusted, and where along a line it starts or stops failing."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from wheelbisect.model import Cell, Line
from wheelbisect.search.crashes import gist
from wheelbisect.search.evidence import Evidence
from wheelbisect.search.steps import Candidate, Step


def tally(evidence: Evidence, case: str) -> tuple[int, int]:
    """The failures and the passes of the cells in which it fails."""
    failing = [record for record in evidence.records.values() if record.fails(case)]
    return sum(r.failures[case] for r in failing), sum(r.full_passes[case] for r in failing)


def is_too_rare(evidence: Evidence, case: str) -> bool:
    failures, passes = tally(evidence, case)
    return passes >= evidence.policy.rarest_failure * failures


def passes_to_trust(evidence: Evidence, case: str) -> int:
    """So many passes are unlikely in a cell that fails as often as the failing ones do."""
    failures, passes = tally(evidence, case)
    if not passes or is_too_rare(evidence, case):
        return 1
    return math.ceil(math.log(evidence.policy.luck, passes / (passes + failures)))


def has_enough_passes(evidence: Evidence, cell: Cell, case: str, passes: int) -> bool:
    """The baseline is taken on trust: confirming a step beside it will put that to the test."""
    record = evidence[cell]
    if not record.works(case):
        return False
    is_home = cell == evidence.baseline
    return is_home or record.full_passes[case] >= passes or case in record.problems


def failure_candidates(evidence: Evidence, line: Line, steps: list[Step]) -> Iterator[Candidate]:
    """Neighbours, among the cells of which that is known, of which one fails and one works."""
    tried = [cell for cell in line.cells if cell in evidence.records]
    failing = {case for cell in tried for case in +evidence[cell].failures}
    alike: dict[object, int] = defaultdict(int)
    for case in (case for case in evidence.question.cases if case in failing):
        if is_too_rare(evidence, case):
            continue
        passes = passes_to_trust(evidence, case)
        known = []
        for cell in tried:
            if evidence[cell].fails(case) or has_enough_passes(evidence, cell, case, passes):
                known.append(cell)
        own = [step for step in steps if (step.line, step.case, step.metric) == (line, case, None)]
        for low, high in pairwise(known):
            if evidence[low].fails(case) == evidence[high].fails(case):
                continue
            candidate = _candidate(evidence, line, low, high, case)
            # One fault can fail a whole suite. The last good cell runs all of it in any case.
            kind = low, high, gist(evidence[candidate.bad].problems[case].detail)
            alike[kind] += 1
            if case in evidence.question.untimed and alike[kind] > evidence.policy.most_alike:
                continue
            is_found = any(step.overlaps(line.position[low], line.position[high]) for step in own)
            if not is_found and candidate.key not in evidence.refuted:
                yield candidate


def _candidate(evidence: Evidence, line: Line, low: Cell, high: Cell, case: str) -> Candidate:
    inside = []
    for cell in line.between(low, high):
        if not (evidence[cell].void or case in evidence[cell].problems or is_stuck(evidence, cell)):
            inside.append(cell)
    change = math.inf if evidence[high].fails(case) else -math.inf
    return Candidate(line, low, high, case, None, change, inside=tuple(inside))


def is_stuck(evidence: Evidence, cell: Cell) -> bool:
    """It has had all the runs that one cell may, as when its calls are always cut off."""
    return evidence[cell].samples >= 2 * evidence.policy.most_runs
