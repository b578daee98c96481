"""What a rule asks for, as rounds that a sampler can take."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from wheelbisect import phrases
from wheelbisect.model import Cell, Purpose, Round
from wheelbisect.search.evidence import Evidence
from wheelbisect.search.stats import Mask
from wheelbisect.search.steps import Confirmation

Needs = Mapping[Cell, Mask]  # the columns of which each cell needs another figure


@dataclass(frozen=True)
class Request:
    stage: str  # what the user is told. It stays the same for as long as the work does
    rounds: Sequence[Round]
    needs: Needs = field(default_factory=dict)
    repeats: int = 1  # of all the rounds
    confirmation: Confirmation | None = None
    detail: str = ""
    samples_left: int = 0  # in this stage, where that is known
    vet: tuple[Cell, Cell, str] | None = None  # a fast cell, a slow one, and a command to trace


def check(
    stage: str, cases: Mapping[Cell, Iterable[str]], evidence: Evidence, samples_left: int = 0
) -> Request | None:
    """Whether these cases work, each cell alone."""
    wanted = {}
    for cell, own in cases.items():
        chosen = set(own)
        if chosen and not evidence[cell].void:
            wanted[cell] = [case for case in evidence.question.cases if case in chosen]
    if not wanted:
        return None
    round = Round(wanted, "check", alone=True, independent=True)
    return Request(stage, [round], samples_left=samples_left)


def time(
    stage: str,
    needs: Needs,
    evidence: Evidence,
    *,
    alone: bool = False,
    turns: bool = True,
    repeats: int = 1,
    detail: str = "",
    samples_left: int = 0,
) -> Request | None:
    """Rounds of these figures, beside their references. Only start-up is timed `alone`."""
    columns = evidence.columns
    needs = {cell: mask for cell, mask in needs.items() if mask.any()}
    if not needs:
        return None
    union = sum(needs.values(), columns.none())
    cases = columns.cases_in(union)
    references = dict.fromkeys(evidence.references.get(case, evidence.baseline) for case in cases)
    others = {}
    for cell, mask in needs.items():
        # Earlier cases pay one-time costs for later ones, so those figures need the same cases.
        is_steady = not (mask & ~columns.steady).any()
        if cell not in references:
            others[cell] = columns.cases_in(mask) if is_steady else cases
    purpose: Purpose = "time" if turns and not alone else "start"
    cold, rounds = _is_cold_due(evidence, union), []
    if evidence.question.commands.issuperset(cases):
        if not (union & ~columns.memory).any():
            purpose = "memory"
        # A command's first run in a cell gives no time, so the reference need not match it.
        cold &= any(evidence[cell].is_tried for cell in needs)
    for group in _groups(evidence, others, len(references)):
        cells = dict.fromkeys(references, cases) | group
        rounds.append(make_round(evidence, cells, purpose, cold=cold, alone=alone))
    return Request(stage, rounds, needs, repeats, detail=detail, samples_left=samples_left)


def time_in_parts(stage: str, needs: Needs, evidence: Evidence) -> Request | None:
    """Start-up is timed alone, which ends most suspicions at once, and so after the rest."""
    columns = evidence.columns
    rest = {cell: mask & ~columns.startup for cell, mask in needs.items()}
    rest = {cell: mask for cell, mask in rest.items() if mask.any()}
    if not rest:
        return time(stage, needs, evidence, alone=True)
    taken = int(min(evidence.against_reference(c).count[mask].min() for c, mask in rest.items()))
    repeats = 1
    if taken:
        repeats = max(
            rounds_to_next_look(taken, evidence.policy.most_rounds), evidence.sampler.width
        )
    cases = columns.cases_in(sum(rest.values(), columns.none()))
    detail = f"{phrases.listing(cases, 2)}, round {taken + 1}"
    return time(stage, rest, evidence, repeats=repeats, detail=detail)


def rounds_to_next_look(taken: int, most: int) -> int:
    """One more says little once there are many, and working it all out again takes time."""
    return max(min(taken // 4, most - taken), 1)


def make_round(
    evidence: Evidence,
    cases: Mapping[Cell, Sequence[str]],
    purpose: Purpose,
    *,
    cold: bool = False,
    alone: bool = False,
    independent: bool = False,
) -> Round:
    """Without what is known not to run, and with troubled cases last."""
    records = {cell: evidence[cell] for cell in cases if not evidence[cell].void}
    troubled = {case for record in records.values() for case in record.problems}
    runnable = {}
    for cell, record in records.items():
        own = [case for case in cases[cell] if case not in record.problems or record.runs(case)]
        if own:
            runnable[cell] = sorted(own, key=lambda case: case in troubled)
    calls = None
    if purpose == "time" and not independent:
        calls = evidence.calls.spot_check(runnable)
    alone = alone or evidence.most_together == 1
    return Round(runnable, purpose, alone, cold, independent, calls=calls)


def _is_cold_due(evidence: Evidence, wanted: Mask) -> bool:
    """Where both kinds are wanted, cold and warm rounds alternate."""
    columns = evidence.columns
    timed = (round for round in reversed(evidence.rounds) if round.purpose != "check")
    was_cold = next((round.cold for round in timed), False)
    needs_warm = (wanted & columns.first & ~columns.imports).any()
    return bool((wanted & columns.cold).any() and not (was_cold and needs_warm))


def _groups(
    evidence: Evidence, cells: dict[Cell, list[str]], references: int
) -> list[dict[Cell, list[str]]]:
    """As few as memory allows, or one for each device."""
    count = max(min(evidence.sampler.width, len(cells) // 2), 1)
    if evidence.most_together > 1:
        room = max(evidence.most_together - references, 1)
        count = max(count, math.ceil(len(cells) / room))
    items = list(cells.items())
    return [
        dict(items[len(items) * n // count : len(items) * (n + 1) // count]) for n in range(count)
    ]
