"""Times a callable, up to the moment when its work is really finished."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator
from statistics import median
from time import perf_counter
from typing import Any

_WARM_UP_SECONDS = 0.02
_BATCH_SECONDS = 0.005  # long enough that one synchronisation is lost in it
_MEASURE_SECONDS = 0.1
_FEWEST_BATCHES = 3
_SLOW_CALL_SECONDS = 5.0  # one such call is a measurement by itself
_CONTAINERS = (list, tuple, dict)


def torch_cuda() -> Any:
    """`torch.cuda`, if the workload has started it."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return cuda if cuda and cuda.is_initialized() else None


def time_calls(call: Callable[[], object], count: int) -> float:
    """Seconds for each of `count` calls in a row."""
    _synchronise()
    start = perf_counter()
    for _ in range(count):
        _consume(call())
    _synchronise()
    return (perf_counter() - start) / count


def steady_seconds(call: Callable[[], object]) -> float:
    """The median over batches of calls, once the call is warm."""
    count, once = 1, time_calls(call, 1)
    if once >= _SLOW_CALL_SECONDS:
        return once
    while once * count < _WARM_UP_SECONDS:
        count *= 2
        once = time_calls(call, count)
    count = math.ceil(_BATCH_SECONDS / once)
    batches: list[float] = []
    while len(batches) < _FEWEST_BATCHES or sum(batches) * count < _MEASURE_SECONDS:
        batches.append(time_calls(call, count))
    return median(batches)


def _synchronise() -> None:
    if cuda := torch_cuda():
        cuda.synchronize()


def _consume(value: Any, parents: tuple[int, ...] = ()) -> None:
    """Runs every iterator in the value: a lazy result has not done its work yet."""
    if isinstance(value, _CONTAINERS) and id(value) not in parents:
        items: Any = value.values() if isinstance(value, dict) else value
        # Looking at types alone keeps a long list of numbers cheap.
        if not any(issubclass(kind, (Iterator, *_CONTAINERS)) for kind in set(map(type, items))):
            return
    elif isinstance(value, Iterator):
        items = value
    else:
        return
    parents = (*parents, id(value))
    for item in items:
        _consume(item, parents)
