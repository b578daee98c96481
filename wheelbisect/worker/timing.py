"""Times a callable, up to the moment when its work is really finished."""

from __future__ import annotations

import math
import os
import resource
from collections.abc import Callable, Iterator
from importlib.machinery import SourceFileLoader
from time import monotonic, perf_counter, process_time, thread_time
from typing import Any, NamedTuple

from .waiting import device_waits, finish, finish_threads, holds_only_arrays

WARM_UP_SECONDS = 0.01
_BATCH_SECONDS = 0.005  # long enough that one synchronisation is lost in it
_GROWTH = 4
# NVML reports the GPU's use over a period of up to a second.
_NVML_LAG_SECONDS = 1.0
_HOLD_SECONDS = 2.0

_compiled = [0]


class Timed(NamedTuple):
    """The timing of one batch of calls."""

    seconds: float  # for each call
    launching: float  # the part of that before the wait for the device
    calls: int
    value: object  # the last call's
    span: dict[str, float]  # of all the calls

    @property
    def total(self) -> float:
        return self.seconds * self.calls


class Prepared:
    """A call with an untimed step before each batch. One that `is_single` has batches of one."""

    def __init__(
        self, call: Callable[[], object], prepare: Callable[[], object], is_single: bool
    ) -> None:
        self.is_single = is_single
        self._call = call
        self.prepare = prepare

    def __call__(self) -> object:
        return self._call()


class Stopwatch:
    """Measures the wall time since it was made, and what else happened meanwhile."""

    def __init__(self) -> None:
        self._helpers = _helper_seconds()
        self._compiled = _compiled[0]
        self.start = perf_counter()
        self._delay = scheduled_seconds("thread-self")[1]  # inside, so it never takes off too much

    def read(self) -> dict[str, float]:
        """The measurements so far.

        `delay` was spent waiting for a core, and `helpers` by other threads and by children.
        """
        delay = scheduled_seconds("thread-self")[1] - self._delay
        seconds = perf_counter() - self.start
        return {
            "seconds": seconds,
            "delay": delay,
            "helpers": _helper_seconds() - self._helpers,
            "compiled": _compiled[0] - self._compiled,
        }


def scheduled_seconds(task: int | str) -> tuple[float, float]:
    """How long a thread has run, and has waited for a core. Sandboxes do not say."""
    try:
        descriptor = os.open(f"/proc/{task}/schedstat", os.O_RDONLY)
    except OSError:
        return 0, 0
    running, waiting, _ = os.read(descriptor, 256).split()
    os.close(descriptor)
    return int(running) / 1e9, int(waiting) / 1e9


def _helper_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return process_time() - thread_time() + children.ru_utime + children.ru_stime


def count_compilations() -> None:
    """Counts the Python files that are compiled from now on.

    An environment's first process compiles them, which is no cost of the release.
    """
    compile_source = SourceFileLoader.source_to_code

    def counted(*arguments: Any, **options: Any) -> Any:
        _compiled[0] += 1
        return compile_source(*arguments, **options)

    SourceFileLoader.source_to_code = counted  # type: ignore[method-assign]


def batch_size(call: Callable[[], object], wanted: int) -> int:
    return 1 if isinstance(call, Prepared) and call.is_single else wanted


def time_calls(call: Callable[[], object], count: int, keep: bool = False) -> Timed:
    """Times `count` calls and the wait for their work. `keep` asks for the last call's value."""
    if isinstance(call, Prepared):
        call.prepare()
    count = batch_size(call, count)
    for wait in device_waits(results_were_waited_for=False):
        wait()
    watch = Stopwatch()
    for _ in range(count - 1):
        finish(call(), keep=False)
    value = finish(call(), keep)
    launched = perf_counter() - watch.start
    for wait in device_waits(results_were_waited_for=holds_only_arrays(value)):
        wait()
    span = watch.read()
    if finish_threads():
        for wait in device_waits(results_were_waited_for=False):
            wait()
        span = watch.read()
    return Timed(span["seconds"] / count, launched / count, count, value if keep else None, span)


def repeat(call: Callable[[], object]) -> Iterator[Timed]:
    """Times batches of calls without end. They grow to a length that can be timed well."""
    count = 1
    while True:
        batch = time_calls(call, count)
        yield batch
        count = min(count * _GROWTH, math.ceil(_BATCH_SECONDS / batch.seconds))


def run_for(batches: Iterator[Timed], seconds: float) -> list[Timed]:
    """Takes batches until they add up to `seconds`, and at least one."""
    taken: list[Timed] = []
    deadline = perf_counter() + _GROWTH * seconds  # what prepares a call may take far longer
    while not taken or (
        sum(batch.total for batch in taken) < seconds and perf_counter() < deadline
    ):
        taken.append(next(batches))
    return taken


def hold(call: Callable[[], object]) -> dict[str, float]:
    """Repeats the call while the tool watches the GPU, and returns when to look.

    That is not needed where the host mostly waits for the GPU, which is then plainly busy.
    """
    count = math.ceil(_BATCH_SECONDS / run_for(repeat(call), WARM_UP_SECONDS)[-1].seconds)
    timed = time_calls(call, count)
    if timed.launching < timed.seconds / 2:
        return {}
    start = monotonic()
    while monotonic() < start + _HOLD_SECONDS:
        time_calls(call, count)
    return {"start": start + _NVML_LAG_SECONDS, "end": monotonic()}
