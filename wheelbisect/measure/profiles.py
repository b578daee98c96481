"""Profiles both sides of each confirmed boundary, in processes that are never timed."""

import math
from collections import Counter
from dataclasses import dataclass, field

from wheelbisect.measure.recordings import Part, Recording
from wheelbisect.measure.sampler import ProcessSampler
from wheelbisect.progress import Progress
from wheelbisect.search.inquiry import Inquiry
from wheelbisect.search.model import IMPORT, METRICS, Cell, Step, label

MOST_AT_A_BOUNDARY = 6
NOTABLE_SHARE = 0.1  # of the whole change
MAIN_SHARE = 0.7
_PLAIN_CHANGE = math.log(1.5)

_Taken = dict[Part, Recording] | str  # or why there is nothing


@dataclass
class Sides:
    """One recording a round for each side of a step."""

    before: list[Recording] = field(default_factory=list)
    after: list[Recording] = field(default_factory=list)
    problem: str = ""


class Profiler:
    def __init__(self, inquiry: Inquiry, sampler: ProcessSampler, progress: Progress) -> None:
        self._inquiry, self._sampler, self._progress = inquiry, sampler, progress
        self._taken: dict[tuple[Cell, Cell, str, bool], list[_Taken]] = {}

    def profile_steps(self, found: dict[Step, Sides]) -> None:
        """Fills `found` as it goes, so that a run that is cut short keeps what it has."""
        counts: Counter[tuple[Cell, Cell]] = Counter()
        steps = sorted(self._inquiry.distinct_steps(), key=_importance)
        for step in steps:
            counts[step.before, step.after] += 1
            if counts[step.before, step.after] > MOST_AT_A_BOUNDARY:
                found[step] = Sides(problem=f"only {MOST_AT_A_BOUNDARY} findings a boundary are")
        wanted = [step for step in steps if step not in found]
        cold = {(s.before, s.after, s.case) for s in wanted if s.metric == "cold"}
        for step in wanted:
            # A cold process has a steady part too, unless it is a whole process.
            shares = step.metric == "steady" and not self._sampler.is_whole(step.case)
            is_cold = step.metric == "cold" or (
                shares and (step.before, step.after, step.case) in cold
            )
            found[step] = self._sides(step, "steady" if shares else "first", is_cold)

    def _sides(self, step: Step, part: Part, cold: bool) -> Sides:
        if step.case == IMPORT:
            return Sides(problem="`python -X importtime` does that better for an import")
        if not step.metric:
            record = self._inquiry.evidence[step.after if step.worse else step.before]
            if record.problems[step.case].status != "wrong-result":
                return Sides(problem="the case does not finish on one side")
        if step.metric != "memory" and abs(step.change) >= _PLAIN_CHANGE:
            sides = self._rounds(step, part, cold, 1)
            if sides.problem or is_plain(sides.before[0], sides.after[0], step.change):
                return sides
        return self._rounds(step, part, cold, 3)

    def _rounds(self, step: Step, part: Part, cold: bool, rounds: int) -> Sides:
        cells = [step.before, step.after, step.after, step.before, step.before, step.after]
        known = self._taken.setdefault((step.before, step.after, step.case, cold), [])
        if not known:
            where = f"{label(step.before)} -> {step.line.versions[step.after]}"
            self._progress.say(f"Profiling {where}: {step.case}")
        missing = cells[len(known) : 2 * rounds]
        if missing and not any(isinstance(taken, str) for taken in known):
            known += self._sampler.profile(missing, step.case, cold)
        sides = Sides()
        for cell, taken in zip(cells, known, strict=False):
            if isinstance(taken, str):
                return Sides(problem=taken)
            (sides.before if cell == step.before else sides.after).append(taken[part])
        return sides


def matches(before: float, after: float, change: float) -> bool:
    """Whether a time moved by about the confirmed log ratio."""
    share = math.log(after / before) / change if before and after else 0
    return MAIN_SHARE < share < 1 / MAIN_SHARE


def is_plain(before: Recording, after: Recording, change: float) -> bool:
    """Whether one round shows the confirmed change, all in one function, and so is enough."""
    if not matches(before.seconds, after.seconds, change):
        return False
    shares = [
        (after.functions.get(name, 0) - before.functions.get(name, 0))
        / (after.seconds - before.seconds)
        for name in before.functions | after.functions
    ]
    notable = [share for share in shares if abs(share) >= NOTABLE_SHARE]
    return len(notable) == 1 and notable[0] >= MAIN_SHARE


def _importance(step: Step) -> tuple[bool, int, float]:
    return not step.worse, METRICS.index(step.metric) if step.metric else -1, -abs(step.change)
