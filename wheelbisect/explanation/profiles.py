"""Profiles both sides of each confirmed boundary, in processes that are never timed."""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median

from wheelbisect.measure.sampler import ProcessSampler
from wheelbisect.measure.workers.recordings import Part, Recording
from wheelbisect.model import IMPORT, METRICS, Cell, label
from wheelbisect.progress import Progress
from wheelbisect.redact import anonymise
from wheelbisect.result import Place, Profile, Shift, rounded
from wheelbisect.search.state import SearchState, Step

MOST_AT_A_BOUNDARY = 6
NOTABLE_SHARE = 0.1  # of the whole change
MAIN_SHARE = 0.7
_PLAIN_CHANGE = math.log(1.5)

_Taken = dict[Part, Recording] | str  # or why there is nothing

_MOST_SHIFTS = 12
_LONGEST_NAME = 1000
_BUSY_SHARE = 0.9
_WAITS = re.compile("synchroni[sz]e|block_until_ready", re.IGNORECASE)


@dataclass
class Sides:
    """One recording a round for each side of a step."""

    before: list[Recording] = field(default_factory=list)
    after: list[Recording] = field(default_factory=list)
    problem: str = ""


class Profiler:
    def __init__(self, state: SearchState, sampler: ProcessSampler, progress: Progress) -> None:
        self._state, self._sampler, self._progress = state, sampler, progress
        self._taken: dict[tuple[Cell, Cell, str, bool], list[_Taken]] = {}

    def profile_steps(self, found: dict[Step, Sides]) -> None:
        """Fills `found` as it goes, so that a run that is cut short keeps what it has."""
        counts: Counter[tuple[Cell, Cell]] = Counter()
        steps = sorted(self._state.distinct_steps(), key=_importance)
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
        if step.at_least:
            return Sides(problem="its calls take too long on one side")
        if not step.metric:
            record = self._state.evidence[step.after if step.worse else step.before]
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


def make_profile(sides: Sides, timed: tuple[float, float] | None, change: float) -> Profile:
    """`timed` holds the call's seconds from the samples, which no profiler has slowed.

    `change` is the log ratio of the confirmed change in time, and 0 for any other finding.
    """
    if sides.problem:
        return Profile(problem=anonymise(sides.problem))
    both = sides.before, sides.after
    before, after = timed or (median(each.seconds for each in side) for side in both)
    profile = Profile(seconds=(rounded(before), rounded(after)))
    # A job's own figure may not show in its wall time.
    is_time = (after - before) * change > 0 and bool(timed or _differ(sides, lambda r: r.seconds))
    recordings = [*sides.before, *sides.after]
    least = NOTABLE_SHARE * abs(after - before) if is_time else math.inf
    problem = next((each.problem for each in recordings if each.problem), "")
    on_gpu = bool(problem) or any(each.gpu_seconds is not None for each in recordings)
    if on_gpu and not problem and not any(each.kernels for each in recordings):
        problem = "the profiled process launched none"
    if problem:
        profile.problem = anonymise(problem)
    elif on_gpu:
        old, new = (median(each.gpu_seconds or 0 for each in side) for side in both)
        profile.gpu_seconds = rounded(old), rounded(new)
        if is_time:
            profile.where = _place((old, new), (before, after))
        elif change and _differ(sides, lambda r: r.gpu_seconds or 0) and matches(old, new, change):
            profile.where, least = "gpu", NOTABLE_SHARE * abs(new - old)
        shifts = _shifts(sides, lambda each: each.kernels, least, 0)
        profile.kernels, profile.more_kernels = shifts[:_MOST_SHIFTS], len(shifts[_MOST_SHIFTS:])
    elif is_time:
        profile.where = "host"
    if profile.where != "gpu":  # there the host only waits
        least_new = min(least, NOTABLE_SHARE * min(before, after))
        shifts = _shifts(sides, lambda each: each.functions, least, least_new)
        profile.functions = [each for each in shifts if not _WAITS.search(each.name)][:_MOST_SHIFTS]
    profile.compiled_bytes = _compiled(sides.before, sides.after)
    return profile


def _differ(sides: Sides, figure: Callable[[Recording], float]) -> bool:
    """Whether the gap between the sides is wider than either side's own spread."""
    low, high = sorted(sorted(map(figure, side)) for side in (sides.before, sides.after))
    return high[0] - low[-1] > max(low[-1] - low[0], high[-1] - high[0])


def _place(on_gpu: tuple[float, float], whole: tuple[float, float]) -> Place:
    share = (on_gpu[1] - on_gpu[0]) / (whole[1] - whole[0])
    if share <= 1 - MAIN_SHARE:
        return "host"
    # A small change's size is uncertain, but a GPU that is never idle leaves the host no part.
    always_busy = all(busy >= _BUSY_SHARE * call for busy, call in zip(on_gpu, whole, strict=True))
    return "gpu" if share >= MAIN_SHARE or always_busy else "both"


def _shifts(
    sides: Sides,
    times: Callable[[Recording], Mapping[str, float]],
    least_change: float,
    least_new: float,
) -> list[Shift]:
    """Only what every round agrees on, the largest first."""
    before, after, shifts = list(map(times, sides.before)), list(map(times, sides.after)), []
    for name in dict.fromkeys(name for table in (*before, *after) for name in table):
        old, new = ([table.get(name, 0) for table in side] for side in (before, after))
        apart = min(old) > max(new) or min(new) > max(old)
        least = least_change if any(old) and any(new) else least_new
        if apart and abs(median(new) - median(old)) >= least:
            ends = (rounded(median(side)) if any(side) else None for side in (old, new))
            shifts.append(Shift(anonymise(name)[:_LONGEST_NAME], *ends))
    return sorted(shifts, key=lambda shift: -abs((shift.after or 0) - (shift.before or 0)))


def _compiled(before: Sequence[Recording], after: Sequence[Recording]) -> tuple[int, int] | None:
    if before[0].compiled_bytes is None:
        return None
    old, new = (round(median(r.compiled_bytes or 0 for r in side)) for side in (before, after))
    return old, new
