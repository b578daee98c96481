"""What is still open once no candidate is left, and could yet change the verdict or the pin."""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from wheelbisect.model import Cell, Judgement
from wheelbisect.search.columns import indices
from wheelbisect.search.failures import has_enough_passes, is_stuck, passes_to_trust
from wheelbisect.search.judge import Assessment
from wheelbisect.search.stats import Mask
from wheelbisect.search.steps import Candidate


def open_figures(known: Assessment) -> dict[Cell, Mask]:
    """`clean` needs each probe's interval below the threshold. All else must not look worse."""
    evidence, table = known.evidence, known.evidence.table()
    found, steady = table.comparison, evidence.columns.steady
    if not known.compares_figures:
        return {}
    if known.is_decided:  # a calls file takes so many turns that one look will do for a pin
        steady = steady & ~evidence.columns.of_cases(known.question.calls)
    if known.question.find == "fix" and not known.is_decided:
        is_open = table.unexplained < -found.threshold
        is_unsettled = may_be_better(known)
    else:
        is_open = known.figures == Judgement.SUSPECT
        is_open |= steady & (known.figures == Judgement.UNRESOLVED) & _is_close(known)
        is_unsettled = steady & (known.figures == Judgement.UNRESOLVED)
    if known.question.seeks_gains and not known.is_decided:
        is_open |= (table.unexplained < -found.threshold) & (known.figures > Judgement.BETTER)
    if not known.is_decided:
        rows = [table.rows[cell] for cell in known.probes if cell in table.rows]
        is_open[rows] |= (is_unsettled & ~_is_hopeless(known))[rows]

    # One round cannot tell a disturbed baseline from a step that is not there.
    for cell in (*known.probes, *(step.good for step in known.harms)):
        if cell in table.rows:
            is_open[table.rows[cell]] |= steady & (found.count[table.rows[cell]] == 1)

    needs = {}
    for cell in _cells_that_count(known):
        wanted = is_open[table.rows[cell]]
        if wanted.any():
            needs[cell] = wanted & evidence.may_ask(cell)
    for cell, column in _unsure_of_a_harm(known):
        wanted = evidence.columns.mask([column]) & evidence.may_ask(cell)
        needs[cell] = needs.get(cell, wanted) | wanted
    return needs


def _unsure_of_a_harm(known: Assessment) -> Iterator[tuple[Cell, int]]:
    """The cells in which noise could hide where a harm begins, grows or ends, with its column."""
    evidence, table = known.evidence, known.evidence.table()
    names = dict.fromkeys((s.case, s.metric) for s in known.harms if s.metric)
    for case, metric in names:
        column = evidence.columns.index[case, metric]
        counts, is_worse = (
            table.comparison.count[:, column],
            known.figures[:, column] == Judgement.WORSE,
        )
        for line in known.lines:
            steps = [
                s for s in known.steps if s.line is line and (s.case, s.metric) == (case, metric)
            ]
            cells = [c for c in line.cells if counts[table.row(c)] or c == known.baseline]
            last = cells[-1] if cells else known.baseline
            if metric == "steady" and _could_hide_a_fix(known, last, column):
                yield last, column
            half = max((abs(step.change) for step in steps), default=math.inf) / 2
            for pair in pairwise(cells):
                low, high = map(table.row, pair)
                means = table.comparison.mean[:, column]
                is_gap = is_worse[low] != is_worse[high]
                is_gap |= metric == "steady" and means[high] - means[low] > half
                ends = [line.position[cell] for cell in pair]
                if is_gap and not any(step.overlaps(*ends) for step in steps):
                    most = 2 * known.policy.span_rounds
                    yield from ((c, column) for c in pair if 0 < counts[table.row(c)] < most)


def _could_hide_a_fix(known: Assessment, last: Cell, column: int) -> bool:
    """Whether the end of a line rests on one process, or is called worse on what noise can do."""
    found, policy = known.evidence.against_reference(last), known.policy
    if known.evidence[last].cut_off[column]:
        return False
    if found.count[column] == 1:
        return True
    is_worse = known.figure(last, column) == Judgement.WORSE
    is_within_noise = found.mean[column] < policy.suspicion * found.error[column]
    return bool(is_worse and is_within_noise and found.count[column] < policy.span_rounds)


def may_be_better(known: Assessment) -> Mask:
    """The steady figures whose intervals still allow a gain of the threshold."""
    found = known.evidence.table().comparison
    is_open = found.mean - found.margin < -found.threshold
    is_open &= known.evidence.columns.steady & (found.count > 0)
    return is_open


def _is_close(known: Assessment) -> Mask:
    found = known.evidence.table().comparison
    return found.mean + found.error > found.threshold


def _is_hopeless(known: Assessment) -> Mask:
    """So noisy that all the rounds that it may have would not settle it."""
    found, policy = known.evidence.table().comparison, known.policy
    best_margin = policy.suspicion * np.sqrt(found.noise / policy.most_rounds)
    return (best_margin > found.threshold) & (found.count > policy.most_rounds / 4)


def _cells_that_count(known: Assessment) -> list[Cell]:
    cells = {c for line in known.lines if known.is_used(line) for c in line.cells}
    if known.question.find == "fix" and known.is_decided:
        cells &= known.fixed_cells
    return [c for c in known.evidence.records if c in cells and known.cell(c) != Judgement.WORSE]


def lucky_passes(known: Assessment) -> dict[Cell, list[str]]:
    """The cases that have failed somewhere, where their passes could have been luck."""
    evidence = known.evidence
    due: dict[Cell, list[str]] = {}

    # A crash that was seen beside other processes is looked for alone, in the newest such cell.
    crashes = [each for each in evidence.crowded if each.result.status == "crashed"]
    innocent = {each.case for each in crashes if each.cell == known.baseline}
    newest = {each.case: each.cell for each in crashes if each.case not in innocent}
    for case, cell in newest.items():
        is_early = evidence[cell].full_passes[case] < known.policy.rarest_failure
        if is_early and evidence[cell].works(case) and known.cell(cell) != Judgement.WORSE:
            due.setdefault(cell, []).append(case)

    ends = _ends(known)
    for case in dict.fromkeys(c for r in evidence.records.values() for c in +r.failures):
        passes = passes_to_trust(evidence, case)
        for cell in ends:
            if evidence[cell].works(case) and not has_enough_passes(evidence, cell, case, passes):
                due.setdefault(cell, []).append(case)
    return {cell: cases for cell, cases in due.items() if not is_stuck(evidence, cell)}


def passes_for_clean(known: Assessment) -> dict[Cell, list[str]]:
    """The cases that have not yet had the chance to fail, at the far ends or before any fix.

    That matters after a slight loss too, which a user may well accept.
    """
    slight = known.policy.far * math.log1p(known.policy.threshold)
    is_slight = known.regressions and all(abs(s.change) < slight for s in known.regressions)
    if (known.is_decided and not is_slight) or not known.compares_figures:
        return {}
    cells = [known.baseline] if known.question.find == "fix" else _ends(known)
    return {c: _too_few_for_clean(known, c) for c in cells if not is_stuck(known.evidence, c)}


def _ends(known: Assessment) -> list[Cell]:
    ends = []
    for line in known.lines:
        ran = [cell for cell in line.cells if known.evidence[cell].passed]
        ends += [*ran[:1], *ran[-1:]]
    return [cell for cell in dict.fromkeys(ends) if cell != known.baseline]


def _too_few_for_clean(known: Assessment, cell: Cell) -> list[str]:
    """A function is called many times in each sample, but a command or a test only once."""
    record, question, policy = known.evidence[cell], known.question, known.policy
    cases = []
    for case in question.cases:
        is_untimed = case in question.untimed
        if not (is_untimed or case in question.commands) or case in record.problems:
            continue
        seconds = policy.untimed_pass_seconds if is_untimed else policy.timed_pass_seconds
        if 0 < record.full_passes[case] < policy.passes_for_clean and record.seconds < seconds:
            cases.append(case)
    return cases


def small_change(known: Assessment) -> Candidate | None:
    """The largest loss against the baseline below the threshold, unless one has had its rounds."""
    evidence, columns = known.evidence, known.evidence.columns
    for confirmation in evidence.confirmations:
        if confirmation.is_small:
            return next(iter(confirmation.open), None)
    if evidence.small_steps or known.question.find == "fix":
        return None
    best, clearest = None, known.policy.noise_floor
    for line in known.lines:
        if known.baseline not in line.position or not line.package or not known.is_used(line):
            continue
        cells = [c for c in line.cells[line.position[known.baseline] :] if known.cell(c).is_good]
        for at, cell in enumerate(cells[1:], 1):
            found, earlier = map(evidence.against_reference, (cell, cells[at - 1]))
            least, change = found.mean - found.margin, found.mean - earlier.mean
            is_step = columns.steady & (change > found.mean / 2) & (found.mean < found.threshold)
            # Only one that its few rounds could confirm.
            reach = known.policy.suspicion * np.sqrt(found.noise / known.policy.small_change_rounds)
            is_step &= ~columns.of_cases(known.question.calls)  # whose calls say more
            is_step &= (least > 0) & (found.mean > np.maximum(found.threshold / 2, reach))
            for column in indices(is_step):
                if found.mean[column] > clearest:
                    clearest, (case, metric) = found.mean[column], columns.names[column]
                    where = line, cells[0], cell, case, metric
                    best = Candidate(*where, float(clearest), is_plain=False, strength=0)
    return best
