import os
import subprocess

import pytest

from tests.support.tool import CHECKOUT
from tests.support.tracing import run_traced, traced_script
from tests.workloads.calls_on_torch import check_a_planted_fault, check_replay

pytestmark = pytest.mark.slow

TORCH = os.environ.get("WHEELBISECT_TEST_TORCH")
WORKLOADS = {"conv", "gemm", "transcribe", "allreduce"}


@pytest.mark.real_index
@pytest.mark.skipif(not TORCH, reason="set WHEELBISECT_TEST_TORCH to a CPU build, as 2.13.0+cpu")
def test_workloads_run_on_a_cpu_build_of_torch(tool):
    options = ["--device", "cpu", "--cache-dir", tool.cache, "--format", "json"]
    options += [f"--workload={name}" for name in sorted(WORKLOADS)]
    result = tool.run("grid", "--torch", TORCH, *options).json
    cases = result["cells"][0]["cases"]
    assert set(result["cases"].values()) == WORKLOADS
    assert cases.pop("square_tf32")["status"] == "skipped"
    assert set(cases) == set(result["cases"]) - {"square_tf32"}
    for name, case in cases.items():
        assert set(case["metrics"]) == {"steady", "first", "cold", "memory"}, (name, case)
    assert result["uncompared"] == {}
    # Here, since a second copy of torch would take as long to install as all the rest.
    (python,) = tool.cache.glob("envs/*/bin/python")
    check_tracing_of_torch(python, tool.folder)
    subprocess.run([python, "-B", "-c", GRADIENTS_FIT], cwd=CHECKOUT / "workloads", check=True)
    check_replay(python, tool.folder)
    check_a_planted_fault(tool)


# One channel of `depthwise_fp16_backward`, with as many positions as it has on a GPU.
GRADIENTS_FIT = """
import torch, conv
torch.manual_seed(0)
layer = torch.nn.Conv2d(1, 1, 3, padding=1, bias=False).half().requires_grad_(False)
step = conv._backward(layer, torch.randn(192, 1, 56, 56).half())
assert all(gradient.isfinite().all() for gradient in step())
"""

TRAINING = """
import torch
net = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.ReLU())
images = torch.randn(2, 3, 9, 9).contiguous(memory_format=torch.channels_last)
for _ in range(2):
    with torch.autocast("cpu", torch.bfloat16):
        loss = net(images).sum()
    loss.backward()
"""


def check_tracing_of_torch(python, folder):
    _, trace = run_traced(folder, TRAINING, python, goal="time")
    backward = "torch.nn.functional.conv2d backward"
    (call,) = (each for each in trace.parts["first"].operations if each.name == backward)
    assert call.calls == 2
    assert call.arguments.startswith("float32[2,3,9,9] strides [243,1,27,3], float32[8,3,3,3]")
    assert call.arguments.endswith("; autocast to bfloat16")
    text = traced_script(folder, TRAINING, backward, call.arguments, python)
    assert 'with torch.autocast("cpu", torch.bfloat16):' in text
    shapes = "print([tuple(each.shape) for each in bench_repro()()])"
    (status, printed, _), _ = run_traced(folder, text.partition("if __name")[0] + shapes, python)
    assert (status, printed) == (0, "[(8, 3, 3, 3), (8,)]\n")
