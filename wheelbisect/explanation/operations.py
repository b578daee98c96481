"""Finds the calls, kernels and functions that account for a change, in two sides' recordings."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import TypeVar

from msgspec.structs import replace

from wheelbisect import phrases
from wheelbisect.explanation import Cause, Change
from wheelbisect.measure.workers.recordings import Called, Cost, Recording
from wheelbisect.redact import anonymise
from wheelbisect.result import Operation, Place, Profile, Shift, rounded

NOTABLE_SHARE = 0.1  # of the whole change
MAIN_SHARE = 0.7
_SCATTER = 3  # the rounds' differences lie within this factor of each other, or count as noise
_MOST_OPERATIONS = 20
_MOST_SHIFTS = 12
_MOST_UNDER_A_CALL = 4
_LONGEST_NAME = 1000
_SCALED = ("calls", "seconds", "waited", "gpu_seconds")
_BUSY_SHARE = 0.9
_WAITS = re.compile("synchroni[sz]e|block_until_ready", re.IGNORECASE)

Figure = Callable[[Cost], float]
_Key = TypeVar("_Key", bound=Hashable)


@dataclass
class Sides:
    """The recordings from before and after a change: one a round for each side."""

    before: list[Recording]
    after: list[Recording]

    def medians(self, figure: Callable[[Recording], float]) -> tuple[float, float]:
        return median(map(figure, self.before)), median(map(figure, self.after))

    def difference(self, figure: Callable[[Recording], float]) -> float:
        """The median change of a figure, or zero unless the rounds agree on it."""
        pairs = zip(self.before, self.after, strict=True)
        return _agreed([figure(new) - figure(old) for old, new in pairs])

    def tables(
        self, read: Callable[[Recording], Iterable[tuple[_Key, float]]]
    ) -> dict[_Key, tuple[list[float], list[float]]]:
        """For each key, its sum in each round of each side."""
        count = len(self.before)
        found: dict[_Key, tuple[list[float], list[float]]] = defaultdict(
            lambda: ([0.0] * count, [0.0] * count)
        )
        for side, recordings in enumerate((self.before, self.after)):
            for number, recording in enumerate(recordings):
                for key, value in read(recording):
                    found[key][side][number] += value
        return dict(found)


def _agreed(differences: Sequence[float]) -> float:
    """The median of the differences if they have one sign and a similar size, or else zero."""
    low, high = min(differences), max(differences)
    is_steady = low * high > 0 and 1 / _SCATTER <= low / high <= _SCATTER
    return median(differences) if is_steady else 0.0


def _moved(pair: tuple[list[float], list[float]]) -> float:
    return _agreed([new - old for old, new in zip(*pair, strict=True)])


def _wall(cost: Cost) -> float:
    return cost.seconds + cost.waited


def _host(cost: Cost) -> float:
    return cost.seconds


def _gpu(cost: Cost) -> float:
    return cost.gpu_seconds or 0


def matches(before: float, after: float, size: float) -> bool:
    """Whether a time moved by about the confirmed log ratio."""
    share = math.log(after / before) / size if before and after else 0
    return MAIN_SHARE < share < 1 / MAIN_SHARE


def is_plain(sides: Sides, change: Change) -> bool:
    """Whether one round shows the confirmed change, all in one function, and so is enough."""
    before, after = sides.medians(_wall)
    if not (matches(before, after, change.size) or change.at_least):
        return False
    names = sides.tables(lambda r: ((each.name, _wall(each)) for each in r.operations))
    shares = [_moved(pair) / (after - before) for pair in names.values()]
    notable = [share for share in shares if abs(share) >= NOTABLE_SHARE]
    return len(notable) == 1 and notable[0] >= MAIN_SHARE


def attribute(sides: Sides, change: Change, libraries: Sides | None = None) -> Cause:
    """Finds the calls that account for a change of time."""
    profile = _profile(sides, change)
    figure = _deciding_figure(profile)
    if not change.ends and _is_time_boxed(sides, change):
        sides = Sides(list(map(_as_often, sides.before, sides.after)), sides.after)
    whole = _whole(sides.difference(figure), change)
    operations = _operations(sides, figure, whole) if whole else []
    if libraries and profile.gpu_seconds:
        profile.library_calls = _library_calls(libraries, sides.difference(_gpu))
        own = [each for each in profile.library_calls if (each.share or 0) >= NOTABLE_SHARE]
        if profile.where == "gpu" and sum(each.share or 0 for each in own) >= MAIN_SHARE:
            operations = own
    if sum(each.share or 0 for each in operations) < MAIN_SHARE:
        profile.unexplained = _why_unexplained(sides, figure, whole)
    return Cause(profile, operations)


def _deciding_figure(profile: Profile) -> Figure:
    """The time by which to compare calls: that of the place where the change lies."""
    if profile.gpu_seconds is None:
        return _wall
    if profile.where == "gpu":
        return _gpu
    if profile.where == "host":
        return _host
    return _wall


def _is_time_boxed(sides: Sides, change: Change) -> bool:
    """Whether the slow side made fewer calls, as a benchmark that runs for a set time does."""
    return sides.difference(lambda r: sum(each.calls for each in r.operations)) * change.size < 0


def _as_often(before: Recording, after: Recording) -> Recording:
    """Scales `before` to make each call as often as `after`, and to spend as long outside them."""
    counts = {(each.name, each.arguments): each.calls for each in after.operations}
    operations = []
    factors = {}
    for called in before.operations:
        calls_after = counts.get((called.name, called.arguments), 0)
        factor = calls_after / (called.calls or 1) if calls_after else 1
        operations.append(_scaled(called, factor))
        factors[called.name] = factor
    functions = [
        (call, function, seconds * factors.get(call, 1))
        for call, function, seconds in before.functions
    ]
    totals = {}
    for name in _SCALED:
        inside_before = sum(getattr(each, name) or 0 for each in operations)
        inside_after = sum(getattr(each, name) or 0 for each in after.operations)
        totals[name] = (getattr(after, name) or 0) + inside_before - inside_after
    return replace(before, operations=operations, functions=functions, **totals)


def _scaled(called: Called, factor: float) -> Called:
    figures = {name: (getattr(called, name) or 0) * factor for name in _SCALED}
    kernels = {name: seconds * factor for name, seconds in called.kernels.items()}
    return replace(called, **figures, kernels=kernels)


def attribute_memory(parts: Sequence[Sides], change: Change) -> Cause:
    """Finds the calls that account for a change of peak memory."""

    def figure(cost: Cost) -> float:
        return cost.memory

    sides = max(parts, key=lambda each: each.difference(figure) * change.size)
    whole = _whole(sides.difference(figure), change)
    operations = _operations(sides, figure, whole, shown=_wall)
    peaks = sides.tables(lambda r: (((c.name, c.arguments), c.memory) for c in r.operations))
    for each in operations:
        before, after = (round(median(side)) for side in peaks[each.name, each.arguments])
        each.bytes = before, after
        each.kernels = []
    why = "" if operations else _why_unexplained(sides, figure, whole)
    return Cause(Profile(unexplained=why), operations)


def _whole(traced: float, change: Change) -> float:
    """The change that shares are of: the traced one, if it is much like the confirmed one."""
    expected = change.ends[1] - change.ends[0] if change.ends else 0
    is_shown = traced * change.size > 0 and abs(traced) >= abs(expected) / _SCATTER
    return traced if is_shown else expected


def _why_unexplained(sides: Sides, figure: Figure, whole: float) -> str:
    inside = sides.difference(lambda recording: sum(map(figure, recording.operations)))
    if any(each.is_cut for each in (*sides.before, *sides.after)):
        return "the job makes too many calls, and only its first were traced"
    if whole and inside / whole > 1 - MAIN_SHARE:
        return "the change is spread over many calls"
    if whole and sides.difference(figure) / whole > 1 - MAIN_SHARE:
        return "the change lies outside the job's calls into packages"
    return "the change did not show under the tracer"


def _operations(
    sides: Sides, figure: Figure, whole: float, shown: Figure | None = None
) -> list[Operation]:
    """The calls with a notable share of the change, the largest first.

    A function counts with all its shapes, each of which may cost little.
    """
    names = sides.tables(lambda r: ((each.name, figure(each)) for each in r.operations))
    shares = {name: _moved(pair) / whole for name, pair in names.items()}
    notable = [name for name, share in shares.items() if share >= NOTABLE_SHARE]
    scale = max(sum(shares[name] for name in notable), 1)
    calls = sides.tables(
        lambda r: (((c.name, c.arguments), figure(c)) for c in r.operations if c.name in notable)
    )
    own = {key: (median(new) - median(old)) / whole for key, (old, new) in calls.items()}
    own = {key: share for key, share in own.items() if share > shares[key[0]] * NOTABLE_SHARE**2}
    kept = sorted(own, key=lambda key: -own[key])[:_MOST_OPERATIONS]
    operations = []
    for name, arguments in kept:
        among = sum(own[key] for key in kept if key[0] == name)
        share = own[name, arguments] * min(shares[name] / among, 1) / scale
        operations.append(_operation(sides, name, arguments, shown or figure, share))
    if figure is _gpu or shown:  # the host's functions explain neither GPU time nor memory
        return operations
    for name in notable:
        first = next((each for each in operations if each.name == name), None)
        if first:
            first.functions = _grown(sides, name, shares[name] * whole)
    return operations


def _grown(sides: Sides, name: str, moved: float) -> list[Shift]:
    """The functions, under all the calls of that name, whose time moved the same way."""
    below = sides.tables(
        lambda r: ((f, seconds) for call, f, seconds in r.functions if call == name)
    )
    least = NOTABLE_SHARE * abs(moved)
    return [s for s in _shifts(below, least, least) if _size(s) * moved > 0][:_MOST_UNDER_A_CALL]


def _operation(
    sides: Sides, name: str, arguments: str, figure: Figure, share: float | None
) -> Operation:
    def own(recording: Recording) -> list[Called]:
        return [c for c in recording.operations if (c.name, c.arguments) == (name, arguments)]

    def kernel_times(recording: Recording) -> Iterator[tuple[str, float]]:
        for called in own(recording):
            for kernel, seconds in called.kernels.items():
                yield phrases.kernel(kernel), seconds

    counts = sides.medians(lambda r: sum(each.calls for each in own(r)))
    times = sides.medians(lambda r: sum(map(figure, own(r))))
    before = rounded(times[0]) if counts[0] or times[0] else None
    after = rounded(times[1]) if counts[1] or times[1] else None
    kernels = sides.tables(kernel_times)
    shifts = sorted((_shift(*each) for each in kernels.items()), key=lambda s: -abs(_size(s)))
    return Operation(
        anonymise(name),
        anonymise(arguments)[:_LONGEST_NAME],
        math.ceil(counts[1] or counts[0]),
        before,
        after,
        share=None if share is None else round(share, 3),
        calls_before=math.ceil(counts[0]),
        kernels=shifts[:_MOST_UNDER_A_CALL],
    )


def kernels_of(sides: Sides, operation: Operation) -> list[Shift]:
    return _operation(sides, operation.name, operation.arguments, _gpu, None).kernels


def _library_calls(sides: Sides, whole: float) -> list[Operation]:
    calls = sides.tables(lambda r: (((c.name, c.arguments), _gpu(c)) for c in r.operations))
    moves = {key: _moved(pair) for key, pair in calls.items()}
    ordered = sorted(calls, key=lambda key: (-abs(moves[key]), key))[:_MOST_OPERATIONS]
    shares = {key: min(max(moves[key] / whole, 0), 1) if whole else None for key in ordered}
    return [_operation(sides, *key, _gpu, shares[key]) for key in ordered]


def _profile(sides: Sides, change: Change) -> Profile:
    """Says whether a change lies on the host or the GPU, and in which kernels and functions.

    The seconds come from the samples, which no tracer has slowed, unless they have none.
    """
    before, after = change.ends or sides.medians(_wall)
    profile = Profile(seconds=(rounded(before), rounded(after)))
    # A metric that the job prints may not show in its wall time.
    is_time = bool(change.ends) or sides.difference(_wall) * change.size > 0
    recordings = [*sides.before, *sides.after]
    least = NOTABLE_SHARE * abs(after - before) if is_time else math.inf
    problem = next((each.problem for each in recordings if each.problem), "")
    on_gpu = bool(problem) or any(each.gpu_seconds is not None for each in recordings)
    if on_gpu and not problem and not any(each.kernels for each in recordings):
        problem = "the profiled process launched none"
    if problem:
        profile.problem = anonymise(problem)
    elif on_gpu:
        old, new = sides.medians(_gpu)
        profile.gpu_seconds = rounded(old), rounded(new)
        if not change.ends and sides.difference(_gpu) and matches(old, new, change.size):
            profile.where = "gpu"
            least = NOTABLE_SHARE * abs(new - old)
        elif is_time:
            profile.where = _place((old, new), (before, after))
        shifts = _shifts(sides.tables(lambda each: each.kernels.items()), least, 0)
        profile.kernels = shifts[:_MOST_SHIFTS]
        profile.more_kernels = len(shifts[_MOST_SHIFTS:])
    elif is_time:
        profile.where = "host"
    if profile.where != "gpu":  # there the host only waits
        functions = sides.tables(lambda r: ((name, seconds) for _, name, seconds in r.functions))
        shifts = _shifts(functions, least, least)
        profile.functions = [each for each in shifts if not _WAITS.search(each.name)][:_MOST_SHIFTS]
    if sides.before[0].compiled_bytes is not None:
        old, new = sides.medians(lambda each: each.compiled_bytes or 0)
        profile.compiled_bytes = round(old), round(new)
    return profile


def _place(on_gpu: tuple[float, float], whole: tuple[float, float]) -> Place:
    share = (on_gpu[1] - on_gpu[0]) / (whole[1] - whole[0])
    if share <= 1 - MAIN_SHARE:
        return "host"
    # A small change's size is uncertain, but a GPU that is never idle leaves the host no part.
    always_busy = all(busy >= _BUSY_SHARE * call for busy, call in zip(on_gpu, whole, strict=True))
    return "gpu" if share >= MAIN_SHARE or always_busy else "both"


def _shifts(
    table: Mapping[str, tuple[list[float], list[float]]], least_change: float, least_new: float
) -> list[Shift]:
    """The changes that every round agrees on, the largest first.

    `least_new` is the threshold for a name that only one side has.
    """
    shifts = []
    for name, pair in table.items():
        moved = _moved(pair)
        is_on_both_sides = any(pair[0]) and any(pair[1])
        least = least_change if is_on_both_sides else least_new
        if moved and abs(moved) >= least:
            shifts.append(_shift(name, pair))
    return sorted(shifts, key=lambda shift: -abs(_size(shift)))


def _shift(name: str, pair: tuple[list[float], list[float]]) -> Shift:
    before, after = (rounded(median(side)) if any(side) else None for side in pair)
    return Shift(anonymise(name)[:_LONGEST_NAME], before, after)


def _size(shift: Shift) -> float:
    return (shift.after or 0) - (shift.before or 0)
