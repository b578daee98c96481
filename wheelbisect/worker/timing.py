"""Times a callable, up to the moment when its work is really finished."""

from __future__ import annotations

import math
from collections.abc import Callable
from statistics import median
from time import monotonic, perf_counter
from typing import NamedTuple

from .waiting import device_waits, finish

_WARM_UP_SECONDS = 0.01
_BATCH_SECONDS = 0.005  # long enough that one synchronisation is lost in it
_MEASURE_SECONDS = 0.06
_STABLE, _STABLE_SECONDS = 1.01, 0.025  # batches that agree this closely need only this long
_STILL_WARMING = 1.25
_FEWEST_BATCHES = 3
_SLOW_CALL_SECONDS = 5.0  # one such call is a measurement by itself
# NVML reports the GPU's use over a period of up to a second.
_SETTLE_SECONDS = 1.0
_HOLD_SECONDS = 2.0


class Timed(NamedTuple):
    seconds: float  # for each call
    launching: float  # the part of that before the wait for the device
    value: object  # the last call's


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
    return Timed((end - start) / count, (launched - start) / count, value if keep else None)


def warm_up(call: Callable[[], object]) -> float:
    """Returns how long a call took at the end."""
    count, once = 1, time_calls(call, 1).seconds
    while once * count < _WARM_UP_SECONDS:
        count *= 2
        once = time_calls(call, count).seconds
    return once


def steady_seconds(call: Callable[[], object]) -> float:
    """The median over batches of warm calls. Most noise lies between processes, so few will do."""
    if (once := warm_up(call)) >= _SLOW_CALL_SECONDS:
        return once
    count = math.ceil(_BATCH_SECONDS / once)
    batches = [time_calls(call, count).seconds for _ in range(_FEWEST_BATCHES - 1)]
    if _WARM_UP_SECONDS <= once < _STILL_WARMING * min(batches):
        batches.append(once)  # a long call was warm already
    while len(batches) < _FEWEST_BATCHES or sum(batches) * count < _seconds_needed(batches):
        batches.append(time_calls(call, count).seconds)
    return median(batches)


def _seconds_needed(batches: list[float]) -> float:
    return _STABLE_SECONDS if max(batches) <= _STABLE * min(batches) else _MEASURE_SECONDS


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
