"""From the recordings of a boundary's two sides to what changed between them."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from statistics import median

from wheelbisect.measure.profiles import MAIN_SHARE, NOTABLE_SHARE, Sides, matches
from wheelbisect.measure.recordings import Recording
from wheelbisect.redact import anonymise
from wheelbisect.report.numbers import rounded
from wheelbisect.report.result import Place, Profile, Shift
from wheelbisect.search.inquiry import Inquiry
from wheelbisect.search.model import Step

_MOST_SHIFTS = 12
_LONGEST_NAME = 1000
_BUSY_SHARE = 0.9
_WAITS = re.compile("synchroni[sz]e|block_until_ready", re.IGNORECASE)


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


def timed_seconds(inquiry: Inquiry, step: Step) -> tuple[float, float] | None:
    """As the step was confirmed: for start-up, with its case alone."""
    if step.metric in (None, "memory"):
        return None
    record, column = inquiry.evidence[step.before], inquiry.columns.index[step.case, step.metric]
    logs = {b: row[column] for b, row in record.rows.items() if not math.isnan(row[column])}
    fewest = min(record.case_counts[block] for block in logs)
    level = median(log for block, log in logs.items() if record.case_counts[block] == fewest)
    return math.exp(level), math.exp(level + step.change)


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
