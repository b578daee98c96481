"""Work that a call only starts is waited for inside the timing."""

import asyncio
import ctypes
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from tests.support.cudnn import compile_library, needs_compiler
from wheelbisect.worker import driver, memory, timing
from wheelbisect.worker.waiting import finish

# Three cards. Each launch takes a second, which passes when its own context is waited for.
DRIVER = """
int seconds, fault, users[3], queued[3];
static long stack[8], depth;
void launch(int card) { users[card] = users[card] ?: 1, queued[card]++; }
void choose(int card) { stack[depth] = card + 1; }
int cuDeviceGetCount(int *count) { *count = 3; return 0; }
int cuDevicePrimaryCtxGetState(int card, int *flags, int *on) { *on = !!users[card]; return 0; }
int cuDevicePrimaryCtxRetain(long *context, int n) { users[n]++, *context = n + 1; return 0; }
int cuDevicePrimaryCtxRelease_v2(int card) { users[card]--; return 0; }
int cuCtxPushCurrent_v2(long context) { stack[++depth] = context; return 0; }
int cuCtxPopCurrent_v2(long *context) { *context = stack[depth--]; return 0; }
int cuCtxGetDevice(int *card) { return stack[depth] ? (*card = stack[depth] - 1, 0) : 201; }
int cuCtxSynchronize(void) {
    if (!stack[depth]) return 201;
    seconds += queued[stack[depth] - 1], queued[stack[depth] - 1] = 0;
    return fault;
}
"""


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
        tree_util=SimpleNamespace(tree_leaves=lambda value: [value] if value else []),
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


@pytest.fixture
def cuda(monkeypatch, tmp_path):
    library = ctypes.CDLL(compile_library(tmp_path / "cards.so", DRIVER, "cards.so"))
    monkeypatch.setattr(driver, "_found", [library])
    monkeypatch.setattr(
        timing, "perf_counter", lambda: ctypes.c_int.in_dll(library, "seconds").value
    )
    return library


@needs_compiler
@pytest.mark.parametrize("with_torch", [False, True])
@pytest.mark.parametrize("cards", [[0], [1], [0, 2]])
def test_every_card_in_use_is_waited_for_and_no_other_is_started(
    monkeypatch, cuda, cards, with_torch
):
    users = (ctypes.c_int * 3).in_dll(cuda, "users")

    def synchronize(card=0):
        users[card] = 1
        cuda.cuCtxPushCurrent_v2(ctypes.c_long(card + 1))
        cuda.cuCtxSynchronize()
        cuda.cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_long()))

    if with_torch:
        started = SimpleNamespace(is_initialized=lambda: True, synchronize=synchronize)
        monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=started))
    if 0 in cards:
        cuda.choose(0)
    assert timing.time_calls(lambda: [cuda.launch(card) for card in cards], 1).seconds == len(cards)
    assert list(users) == [int(card in cards) for card in range(3)]
    assert driver.has_context()
    current = ctypes.c_int(-1)
    cuda.cuCtxGetDevice(ctypes.byref(current))
    assert current.value == (0 if 0 in cards else -1)


@needs_compiler
def test_peak_memory_covers_every_card_in_use(monkeypatch, cuda):
    held, peaks = {0: 10 * 2**30, 2: 20 * 2**30}, {0: 90 * 2**30, 2: 90 * 2**30}
    started = SimpleNamespace(
        is_initialized=lambda: True,
        empty_cache=lambda: None,
        memory_allocated=lambda card=0: held[card],
        max_memory_allocated=lambda card=0: peaks[card],
        reset_peak_memory_stats=lambda card=0: peaks.update({card: held[card]}),
    )
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=started))
    for card in held:
        cuda.launch(card)
    watch = memory.PeakMemory()
    peaks[0] += 2**30
    peaks[2] += 2 * 2**30
    assert watch.peak() == 3 * 2**30


@needs_compiler
@pytest.mark.parametrize("card", [0, 1])
def test_fault_in_any_cards_work_fails_the_case(cuda, card):
    cuda.launch(card)
    if card == 0:
        cuda.choose(0)
    ctypes.c_int.in_dll(cuda, "fault").value = 700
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
