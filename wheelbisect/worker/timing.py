"""Times a callable, up to the moment when its work is really finished."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from statistics import quantiles
from time import monotonic, perf_counter
from typing import NamedTuple

from .waiting import device_waits, finish

WARM_UP_SECONDS = 0.01
_BATCH_SECONDS = 0.005  # long enough that one synchronisation is lost in it
_GROWTH = 4
_LONGEST_REST_SECONDS = 2 * _BATCH_SECONDS
_ENOUGH_BATCHES, _MEASURE_SECONDS = 3, 0.06
_STABLE, _STABLE_SECONDS = 1.02, 0.025  # batches that agree this closely need only this long
_SLOW_CALL_SECONDS = 5.0  # one such call is a measurement by itself
# NVML reports the GPU's use over a period of up to a second.
_SETTLE_SECONDS = 1.0
_HOLD_SECONDS = 2.0


class Timed(NamedTuple):
    seconds: float  # for each call
    launching: float  # the part of that before the wait for the device
    calls: int
    value: object  # the last call's

    @property
    def total(self) -> float:
        return self.seconds * self.calls


def time_calls(call: Callable[[], object], count: int, keep: bool = False) -> Timed:
    for wait in device_waits(results_were_waited_for=False):
        wait()
    start = perf_counter()
    for _ in range(count - 1):
        finish(call(), keep=False)
    value = finish(call(), keep)
    launched = end = perf_counter()
    for wait in device_waits(results_were_waited_for=value is not None):
        wait()
        end = perf_counter()
    return Timed((end - start) / count, (launched - start) / count, count, value if keep else None)


def steady_seconds(call: Callable[[], object]) -> float:
    """The lower quartile over batches of warm calls, since a disturbance only ever adds time.

    Most noise lies between processes, so few batches will do.
    """
    batches = repeat(call)
    if (warming := run_for(batches, WARM_UP_SECONDS)[-1]).seconds >= _SLOW_CALL_SECONDS:
        return warming.seconds
    started, times = perf_counter(), []
    for batch in (each for each in batches if each.total >= _BATCH_SECONDS / 2):
        times.append(batch.seconds)
        spent = perf_counter() - started
        was_warm = WARM_UP_SECONDS <= warming.seconds <= _STABLE * min(times)
        kept = times + [warming.seconds] * was_warm
        if len(kept) > 1 and max(kept) <= _STABLE * min(kept) and spent >= _STABLE_SECONDS:
            break
        if len(kept) >= _ENOUGH_BATCHES and spent >= _MEASURE_SECONDS:
            break
    return quantiles(kept, method="inclusive")[0]


def repeat(call: Callable[[], object]) -> Iterator[Timed]:
    """Batches without end. They grow to a length that can be timed well."""
    count = 1
    while True:
        yield (batch := time_calls(call, count))
        _rest(batch)
        count = min(count * _GROWTH, math.ceil(_BATCH_SECONDS / batch.seconds))


def run_for(batches: Iterator[Timed], seconds: float) -> list[Timed]:
    taken: list[Timed] = []
    while sum(batch.total for batch in taken) < seconds:
        taken.append(next(batches))
    return taken


def _rest(batch: Timed) -> None:
    """A card that is kept busy meets its power cap at a random moment, and lowers its clock.

    The rest has no steps in it, which could turn a small change between releases into a large one.
    """
    waited = (batch.seconds - batch.launching) * batch.calls
    end = perf_counter() + min(2 * waited, batch.total, _LONGEST_REST_SECONDS)
    while perf_counter() < end:  # a core that slept would be slow to launch
        pass


def hold(call: Callable[[], object]) -> dict[str, float]:
    """Repeats the call while the tool watches the GPU, and returns when to look.

    That is not needed where the host mostly waits for the GPU, which is then plainly busy.
    """
    count = math.ceil(_BATCH_SECONDS / steady_seconds(call))
    timed = time_calls(call, count)
    if timed.launching < timed.seconds / 2:
        return {}
    start = monotonic()
    while monotonic() < start + _HOLD_SECONDS:
        time_calls(call, count)
    return {"start": start + _SETTLE_SECONDS, "end": monotonic()}
