"""What the rules ask for on behalf of single calls. All boundaries share their rounds."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from wheelbisect import phrases
from wheelbisect.model import Cell, Judgement, Round
from wheelbisect.search.call_changes import CallChange
from wheelbisect.search.evidence import Evidence
from wheelbisect.search.judge import Assessment
from wheelbisect.search.lines import evenly
from wheelbisect.search.requests import Request, time

Wanted = dict[Cell, set[int]]  # the columns of the calls that each cell is to run


def look_between(known: Assessment) -> Request | None:
    """Looks at releases inside each gap that holds a large change."""
    evidence = known.evidence
    cells: list[Cell] = []
    gaps = {(e.line, e.before, e.after): None for e in known.calls.changes if _matters(known, e)}
    for line, before, after in gaps:
        inside = [cell for cell in line.between(before, after) if not evidence[cell].is_tried]
        cells += evenly(inside, known.policy.most_middles)
    columns = evidence.columns.of_cases(known.question.calls) & evidence.columns.timed
    return time("Bisecting the calls that changed", dict.fromkeys(cells, columns), evidence)


def confirm_large_changes(known: Assessment) -> Request | None:
    """The small ones go along, which costs little more."""
    is_due = any(each.state == "open" and _matters(known, each) for each in known.calls.changes)
    return confirm_every_change(known) if is_due else None


def confirm_every_change(known: Assessment) -> Request | None:
    """First calls come last, since those must be made one process at a time."""
    evidence = known.evidence
    waiting = [each for each in known.calls.changes if each.state == "open"]
    changes = [each for each in waiting if each.metric != "cold"] or waiting
    if not changes:
        return None
    is_cold = changes[0].metric == "cold"
    rounds = [_round(evidence, wanted, is_cold) for wanted in _groups(evidence, changes)]
    stage = "Confirming slower first calls" if is_cold else "Confirming the calls that moved"
    repeats = min(max(evidence.sampler.width // len(rounds), 1), known.policy.fewest_rounds)
    return Request(stage, rounds, repeats=repeats, detail=phrases.counted(len(changes), "change"))


def _matters(known: Assessment, change: CallChange) -> bool:
    if not known.calls.is_large(change):
        return False
    if change.is_worse or known.question.find != "regression":
        return True
    return known.calls.cells.get(change.before, Judgement.SAME) >= Judgement.SUSPECT


def _groups(evidence: Evidence, changes: Sequence[CallChange]) -> list[Wanted]:
    """As few as memory allows, with the two sides of each change in one."""
    pairs: dict[tuple[Cell, Cell], set[int]] = defaultdict(set)
    for each in changes:
        pairs[each.before, each.after].add(each.column)
    groups: list[Wanted] = [defaultdict(set)]
    for pair, columns in pairs.items():
        if len({*groups[-1], *pair}) > max(evidence.most_together, 2):
            groups.append(defaultdict(set))
        for cell in pair:
            groups[-1][cell] |= columns
    return groups


def lines_of(evidence: Evidence, columns: Collection[int]) -> dict[str, list[int]]:
    """By case."""
    lines: dict[str, list[int]] = {}
    for case, line in (evidence.calls.keys[column] for column in sorted(columns)):
        lines.setdefault(case, []).append(line)
    return lines


def _round(evidence: Evidence, wanted: Wanted, is_cold: bool) -> Round:
    calls = {cell: lines_of(evidence, columns) for cell, columns in wanted.items()}
    return Round(
        {cell: list(own) for cell, own in calls.items()},
        "start" if is_cold else "time",
        alone=is_cold or evidence.most_together == 1,
        cold=is_cold,
        independent=True,
        calls=calls,
    )
