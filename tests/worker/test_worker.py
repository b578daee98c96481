import ast
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from wheelbisect import worker
from wheelbisect.worker import timing


@pytest.mark.parametrize("path", sorted(Path(worker.__file__).parent.rglob("*.py")), ids=str)
def test_needs_only_the_standard_library_of_python_39(path):
    nodes = list(ast.walk(ast.parse(path.read_text(), feature_version=(3, 9))))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    assert {name.partition(".")[0] for name in names} <= sys.stdlib_module_names


def test_time_covers_the_gpu_work_of_these_calls_and_no_other(monkeypatch):
    gpu = SimpleNamespace(clock=0.0, queued=100.0)

    def synchronize():
        gpu.clock, gpu.queued = gpu.clock + gpu.queued, 0

    def launch():
        gpu.queued += 0.001

    cuda = SimpleNamespace(is_initialized=lambda: True, synchronize=synchronize)
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda))
    monkeypatch.setattr(timing, "perf_counter", lambda: gpu.clock)
    assert timing.time_calls(launch, 1).seconds == pytest.approx(0.001)
    assert timing.steady_seconds(launch) == pytest.approx(0.001)


def test_result_that_contains_itself_can_be_timed():
    consumed = []
    result = [map(consumed.append, range(3))]
    result.append(result)
    timing.time_calls(lambda: result, 1)
    assert consumed == [0, 1, 2]
