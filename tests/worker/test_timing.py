"""The inner loop, on a made-up clock."""

import sys
from itertools import chain, cycle, repeat
from types import SimpleNamespace

import pytest

from wheelbisect.worker import timing


class Machine:
    def __init__(self):
        self.clock = self.queued = self.gpu_busy = 0.0
        self.calls = 0

    def read_clock(self):
        self.clock += 1e-6
        return self.clock

    def synchronize(self):
        self.clock += self.queued
        self.gpu_busy += self.queued
        self.queued = 0

    def on_gpu(self, seconds):
        self.calls += 1
        self.queued += seconds

    def on_host(self, seconds):
        self.calls += 1
        self.clock += seconds


@pytest.fixture
def machine(monkeypatch):
    machine = Machine()
    cuda = SimpleNamespace(is_initialized=lambda: True, synchronize=machine.synchronize)
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda))
    monkeypatch.setattr(timing, "perf_counter", machine.read_clock)
    return machine


def test_time_covers_the_gpu_work_of_these_calls_and_no_other(machine):
    machine.queued = 100
    timed = timing.time_calls(lambda: machine.on_gpu(0.001), 1)
    assert timed.seconds == pytest.approx(0.001, rel=0.01)


@pytest.mark.parametrize("seconds", [2e-5, 0.001, 0.008])
def test_gpu_rests_as_long_as_it_works_and_the_rests_are_not_timed(machine, seconds):
    steady = timing.steady_seconds(lambda: machine.on_gpu(seconds))
    assert steady == pytest.approx(seconds, rel=0.01)
    assert 0.45 < machine.gpu_busy / machine.clock < 0.6


def test_host_takes_no_rest(machine):
    timing.steady_seconds(lambda: machine.on_host(0.001))
    assert machine.clock == pytest.approx(machine.calls * 0.001, rel=0.01)


@pytest.mark.parametrize(
    ("times", "calls", "steady"),
    [
        (repeat(0.1), 2, 0.1),
        (chain([0.11], repeat(0.1)), 3, 0.1),  # the first was still warming
        (cycle([0.15, 0.1, 0.12]), 4, 0.11),  # the lower quartile
        (repeat(6), 1, 6),
    ],
)
def test_long_calls_stop_once_they_agree(machine, times, calls, steady):
    found = timing.steady_seconds(lambda: machine.on_host(next(times)))
    assert (machine.calls, found) == (calls, pytest.approx(steady, rel=0.001))


def test_result_that_contains_itself_can_be_timed():
    consumed = []
    result = [map(consumed.append, range(3))]
    result.append(result)
    timing.time_calls(lambda: result, 1)
    assert consumed == [0, 1, 2]
