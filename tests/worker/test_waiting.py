"""Work that a call only starts is waited for inside the timing."""

import asyncio
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from wheelbisect.worker import driver, timing
from wheelbisect.worker.waiting import finish


@pytest.fixture
def device(monkeypatch):
    """Launched work takes a second, which passes only when something waits for it."""
    state = SimpleNamespace(clock=0, queued=0)

    def wait(*_):
        state.clock, state.queued = state.clock + state.queued, 0
        return 0

    def launch():
        state.queued += 1

    monkeypatch.setattr(timing, "perf_counter", lambda: state.clock)
    return SimpleNamespace(wait=wait, launch=launch)


def test_future_is_waited_for_and_gives_its_result(device):
    class Future:
        def done(self):
            return False

        def result(self):
            return device.wait() or "text"

    timed = timing.time_calls(lambda: device.launch() or {"all": [Future()]}, 1, keep=True)
    assert (timed.seconds, timed.value) == (1, {"all": ["text"]})


@pytest.mark.parametrize("returned", [None, "an array", "an object"])
def test_jax_is_waited_for_whether_or_not_the_array_is_returned(monkeypatch, device, returned):
    jax = SimpleNamespace(
        block_until_ready=lambda value: value in (array, [array]) and device.wait(),
        live_arrays=lambda: [array],
        tree_util=SimpleNamespace(tree_leaves=lambda value: [value] * bool(value)),
    )
    array = SimpleNamespace(block_until_ready=device.wait)
    returned = array if returned == "an array" else returned
    monkeypatch.setitem(sys.modules, "jax", jax)
    monkeypatch.setitem(sys.modules, "jax._src.xla_bridge", SimpleNamespace(_backends={"gpu": 1}))
    assert timing.time_calls(lambda: device.launch() or returned, 1).seconds == 1


@pytest.mark.parametrize("started", [True, False])
def test_tensorflow_is_waited_for_but_never_started(monkeypatch, device, started):
    eager = SimpleNamespace(context_safe=lambda: SimpleNamespace(_initialized=started))
    test = SimpleNamespace(experimental=SimpleNamespace(sync_devices=device.wait))
    monkeypatch.setitem(sys.modules, "tensorflow.python.eager.context", eager)
    monkeypatch.setitem(sys.modules, "tensorflow", SimpleNamespace(test=test))
    assert timing.time_calls(device.launch, 1).seconds == int(started)


def test_any_other_user_of_cuda_is_waited_for_through_the_driver(monkeypatch, device):
    monkeypatch.setattr(driver, "_found", [SimpleNamespace(cuCtxSynchronize=device.wait)])
    assert timing.time_calls(device.launch, 1).seconds == 1


def test_fault_in_the_gpus_work_fails_the_case(monkeypatch):
    monkeypatch.setattr(driver, "_found", [SimpleNamespace(cuCtxSynchronize=lambda: 700)])
    with pytest.raises(RuntimeError, match="CUDA error 700"):
        timing.time_calls(lambda: None, 1)


def test_nested_iterators_give_their_items():
    assert finish((iter([1, iter("ab")]), {"k": range(2)}), keep=True) == [
        [1, ["a", "b"]],
        {"k": range(2)},
    ]


@pytest.mark.parametrize("way", ["thread", "daemon", "timer", "pool", "coroutine", "stream"])
def test_work_that_a_call_leaves_behind_is_done_when_the_timing_ends(way):
    done = []

    def work():
        time.sleep(0.05)
        done.append(way)

    async def later():
        await asyncio.sleep(0)
        work()

    async def stream():
        yield await later()

    with ThreadPoolExecutor(1) as pool:
        calls = {
            "thread": lambda: threading.Thread(target=work).start(),
            "daemon": lambda: threading.Thread(target=work, daemon=True).start(),
            "timer": lambda: threading.Timer(0.01, work).start(),
            "pool": lambda: pool.submit(work) and None,
            "coroutine": later,
            "stream": stream,
        }
        assert timing.time_calls(calls[way], 1).seconds >= 0.05
        assert done == [way]
