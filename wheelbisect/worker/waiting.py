"""Waits for work that a call has only started: on a GPU, in a thread pool, or in an iterator."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

from . import driver

_CONTAINERS = (list, tuple, dict)
_SCALARS = (int, float, complex, str, type(None))
# An iterator may be a stream of batches that do not fit in memory together.
_MOST_KEPT_ITEMS = 64
_MOST_KEPT_SCALARS = 2**20


class Dropped:
    """Stands for the items of a long iterator that were not kept."""


def torch_cuda() -> Any:
    """`torch.cuda`, if the workload has started it."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return cuda if cuda and cuda.is_initialized() else None


def device_waits(results_were_waited_for: bool) -> list[Callable[[], object]]:
    """What waits for each framework that is running. One that is only imported is left alone."""
    waits: list[Callable[[], object]] = []
    if _jax_is_running() and not results_were_waited_for:
        jax = sys.modules["jax"]
        waits.append(lambda: jax.block_until_ready(jax.live_arrays()))
    eager = sys.modules.get("tensorflow.python.eager.context")
    if eager and getattr(eager.context_safe(), "_initialized", False):
        sync = getattr(sys.modules["tensorflow"].test.experimental, "sync_devices", None)
        waits.append(sync or eager.async_wait)
    if cuda := torch_cuda():
        waits.append(cuda.synchronize)
    elif driver.loaded():
        waits.append(driver.synchronise)
    return waits


def finish(value: Any, keep: bool, parents: tuple[int, ...] = ()) -> Any:
    """Runs every iterator and future in the value. With `keep`, their results take their place."""
    kind: type = type(value)
    if not _may_hold_work(kind) or id(value) in parents:
        return _ready(value)
    parents = (*parents, id(value))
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
    """A future is known by its methods: CTranslate2's have no base class."""
    is_future = all(callable(getattr(kind, name, None)) for name in ("result", "done"))
    return is_future or issubclass(kind, (Iterator, *_CONTAINERS))


def _ready(value: Any) -> Any:
    if "jax" in sys.modules and _jax_is_running():
        sys.modules["jax"].block_until_ready(value)
    return value


def _jax_is_running() -> bool:
    return bool(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None))
