"""The inner loop, on a made-up clock."""

import sys
from types import SimpleNamespace

import pytest

from wheelbisect.worker import timing


class Machine:
    def __init__(self):
        self.clock = self.queued = 0.0

    def read_clock(self):
        self.clock += 1e-6
        return self.clock

    def synchronize(self):
        self.clock += self.queued
        self.queued = 0

    def on_gpu(self, seconds):
        self.queued += seconds


@pytest.fixture
def machine(monkeypatch):
    machine = Machine()
    cuda = SimpleNamespace(
        is_initialized=lambda: True, synchronize=lambda card: machine.synchronize()
    )
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda))
    monkeypatch.setattr(timing, "perf_counter", machine.read_clock)
    return machine


def test_time_covers_the_gpu_work_of_these_calls_and_no_other(machine):
    machine.queued = 100
    timed = timing.time_calls(lambda: machine.on_gpu(0.001), 1)
    assert timed.seconds == pytest.approx(0.001, rel=0.01)


def test_result_that_contains_itself_can_be_timed():
    consumed = []
    result = [map(consumed.append, range(3))]
    result.append(result)
    timing.time_calls(lambda: result, 1)
    assert consumed == [0, 1, 2]
