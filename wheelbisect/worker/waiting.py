"""Waits for work that a call has only started: on a GPU, or in a thread, coroutine or iterator."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from types import FrameType
from typing import Any

from . import driver

_CONTAINERS = (list, tuple, dict)
_SCALARS = (int, float, complex, str, type(None))
# An iterator may be a stream of batches that do not fit in memory together.
_MOST_KEPT_ITEMS = 64
_MOST_KEPT_SCALARS = 2**20
# A thread that stands in one of these waits for work, and has none.
_IDLE_IN = (
    "threading",
    "queue",
    "selectors",
    "socket",
    "concurrent.futures.thread",
    "multiprocessing.connection",
)
_THREAD_PATIENCE_SECONDS = 1.0  # one that is busy for longer is taken to be busy for good
_POLL_SECONDS = 0.0002

_ignored: set[threading.Thread] = set()


class Dropped:
    """Stands for the items of a long iterator that were not kept."""


def torch_cuda() -> Any:
    """`torch.cuda`, if the workload has started it."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return cuda if cuda and cuda.is_initialized() else None


def torch_cards() -> Sequence[int | None]:
    """The cards that torch uses. Asked about any other, or about none, it may start a context."""
    if not torch_cuda():
        return []
    if not driver.loaded():  # a build for another maker's cards, of which we know only the current
        return [None]
    return driver.cards_in_use()


def device_waits(results_were_waited_for: bool) -> list[Callable[[], object]]:
    """A function that waits for each running framework. One that is only imported has none."""
    waits: list[Callable[[], object]] = []
    if _jax_is_running() and not results_were_waited_for:
        jax = sys.modules["jax"]
        waits.append(lambda: jax.block_until_ready(jax.live_arrays()))
    eager = sys.modules.get("tensorflow.python.eager.context")
    if eager and getattr(eager.context_safe(), "_initialized", False):
        sync = getattr(sys.modules["tensorflow"].test.experimental, "sync_devices", None)
        waits.append(sync or eager.async_wait)
    if cuda := torch_cuda():
        waits += [partial(cuda.synchronize, card) for card in torch_cards()]
    elif driver.loaded():
        waits.append(driver.synchronise)
    return waits


def holds_only_arrays(value: object) -> bool:
    """Whether the value is a pytree of arrays. JAX does not wait for those in other objects."""
    if not _jax_is_running():
        return False
    leaves = sys.modules["jax"].tree_util.tree_leaves(value)
    return bool(leaves) and all(hasattr(leaf, "block_until_ready") for leaf in leaves)


def wait_for(result: Any, on_gpu: bool) -> None:
    """Waits for the device alone: an iterator or a future in the result is left as it is."""
    if "jax" in sys.modules and _jax_is_running():
        items = result if isinstance(result, (list, tuple)) else [result]
        for item in items:
            if type(item).__name__ == "ArrayImpl":
                item.block_until_ready()
    if on_gpu:
        cuda = torch_cuda()
        if not cuda or not cuda.is_current_stream_capturing():
            driver.synchronise()


def finish(value: Any, keep: bool, parents: tuple[int, ...] = ()) -> Any:
    """Runs every iterator and future in the value. With `keep`, their results take their place."""
    kind: type = type(value)
    if not _may_hold_work(kind) or id(value) in parents:
        return _ready(value)
    parents = (*parents, id(value))
    if isinstance(value, Awaitable):
        return finish(awaited(value), keep, parents)
    if isinstance(value, AsyncIterator):
        return _drain(_items(value), keep, parents)
    if isinstance(value, Iterator):
        return _drain(value, keep, parents)
    if not isinstance(value, _CONTAINERS):
        return finish(value.result(), keep, parents)
    items: Any = value.values() if isinstance(value, Mapping) else value
    # Looking at types alone keeps a long list of numbers cheap.
    if not any(map(_may_hold_work, set(map(type, items)))):
        return _ready(value)
    finished = [finish(item, keep, parents) for item in items]
    return dict(zip(value, finished)) if isinstance(value, Mapping) else finished


def awaited(value: Any) -> Any:
    return _event_loop().run_until_complete(value) if isinstance(value, Awaitable) else value


def ignore_busy_threads() -> None:
    """Ignores the threads that are busy now: they work before any call, so belong to none."""
    _ignored.update(_busy_threads())


def finish_threads() -> bool:
    """Waits for Python threads, and returns whether the calls had left work that is now done."""
    deadline = time.monotonic() + _THREAD_PATIENCE_SECONDS
    waited = False
    while threading.active_count() > 1:
        time.sleep(_POLL_SECONDS)  # one that was handed work must first wake up
        busy = _busy_threads()
        if not busy:
            break
        if time.monotonic() > deadline:
            _ignored.update(busy)
            return False
        waited = True
    return waited


def _busy_threads() -> list[threading.Thread]:
    frames = sys._current_frames()
    busy = []
    for thread in {*threading.enumerate()} - {threading.current_thread(), *_ignored}:
        frame = frames.get(thread.ident or 0)
        if frame and (isinstance(thread, threading.Timer) or not _is_idle(frame)):
            busy.append(thread)
    return busy


def _is_idle(frame: FrameType) -> bool:
    is_target = frame.f_code.co_name == "run"  # a thread that was given a built-in function
    return frame.f_globals.get("__name__") in _IDLE_IN and not is_target


@cache
def _event_loop() -> Any:
    """The one event loop for all calls, since what the set-up made may be bound to it."""
    import asyncio

    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    return loop


def _items(stream: AsyncIterator[Any]) -> Iterator[Any]:
    with suppress(StopAsyncIteration):
        while True:
            yield awaited(stream.__anext__())


def _drain(items: Iterator[Any], keep: bool, parents: tuple[int, ...]) -> list[Any]:
    kept: list[Any] = []
    for item in items:
        finished = finish(item, keep, parents)
        if keep and len(kept) < _MOST_KEPT_SCALARS:
            small = len(kept) < _MOST_KEPT_ITEMS or isinstance(finished, _SCALARS)
            kept.append(finished if small else Dropped())
    return kept


@cache
def _may_hold_work(kind: type) -> bool:
    """Whether a type may hold unfinished work. CTranslate2's futures have no base class."""
    is_future = all(callable(getattr(kind, name, None)) for name in ("result", "done"))
    return is_future or issubclass(kind, (Iterator, Awaitable, AsyncIterator, *_CONTAINERS))


def _ready(value: Any) -> Any:
    if "jax" in sys.modules and _jax_is_running():
        sys.modules["jax"].block_until_ready(value)
    return value


def _jax_is_running() -> bool:
    return bool(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None))
