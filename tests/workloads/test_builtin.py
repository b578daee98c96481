import os
import subprocess

import pytest

from tests.support.tool import CHECKOUT
from tests.support.tracing import run_traced, traced_script
from tests.workloads.calls_on_torch import check_a_planted_fault, check_recording, check_replay
from wheelbisect.explanation.outputs import first_differences
from wheelbisect.measure.returned_values import Tolerance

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
    check_gradients_across_backends(python, tool.folder)
    subprocess.run([python, "-B", "-c", GRADIENTS_FIT], cwd=CHECKOUT / "workloads", check=True)
    check_replay(python, tool.folder, check_recording(tool, python))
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
torch.backends.cuda.matmul.fp32_precision = "tf32"
net = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.ReLU())
images = torch.randn(2, 3, 9, 9).contiguous(memory_format=torch.channels_last)
for _ in range(2):
    with torch.autocast("cpu", torch.bfloat16):
        loss = net(images).sum()
    loss.backward()
layer = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
with torch.no_grad():
    layer(torch.randn(2, 5, 16))
"""


def check_tracing_of_torch(python, folder):
    _, trace = run_traced(folder, TRAINING, python, goal="time")
    assert "torch._transformer_encoder_layer_fwd" in {
        e.name for e in trace.parts["first"].operations
    }
    backward = "torch.nn.functional.conv2d backward"
    (call,) = (each for each in trace.parts["first"].operations if each.name == backward)
    assert call.calls == 2
    assert call.arguments.startswith("float32[2,3,9,9] strides [243,1,27,3], float32[8,3,3,3]")
    assert call.arguments.endswith("; autocast to bfloat16")
    text = traced_script(folder, TRAINING, backward, call.arguments, python)
    assert 'with torch.autocast("cpu", torch.bfloat16):' in text
    assert "torch.backends.cuda.matmul.fp32_precision = 'tf32'" in text
    shapes = "print([tuple(each.shape) for each in bench_repro()()])"
    (status, printed, _), _ = run_traced(folder, text.partition("if __name")[0] + shapes, python)
    assert (status, printed) == (0, "[(8, 3, 3, 3), (8,)]\n")


# The second side takes another back end, in which the query's gradient turns NaN.
BACKENDS = """
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
torch.manual_seed(0)
operands = [torch.randn(1, 2, 8, 8, requires_grad=True) for _ in range(3)]
with sdpa_kernel(SDPBackend.{}):
    result = torch.nn.functional.scaled_dot_product_attention(*operands)
waiting = [result.grad_fn]
for node in waiting:
    following = [each for each, _ in node.next_functions if each]
    waiting += following
    if len(following) == 1 and getattr(following[0], "variable", None) is operands[0]:
        node.register_prehook(lambda given: (torch._C._TensorBase.__mul__(given[0], float("nan")),))
result.sum().backward()
"""


def check_gradients_across_backends(python, folder):
    sides = []
    for backend in ("FLASH_ATTENTION", "MATH"):
        (folder / backend).mkdir()
        source = BACKENDS.format(backend)
        sides.append([run_traced(folder / backend, source, python, goal="outputs")[1].outputs])
    (found,), _ = first_differences(*sides, Tolerance(False, None))
    assert found.name == "torch.nn.functional.scaled_dot_product_attention backward"
    assert found.detail.startswith("its gradient for query has NaN")
