"""Checks of calls files and of `record` that need a real torch, for the test that installs it."""

import json
import subprocess

import msgspec

from tests.support.replay import attention, tensor, write_calls
from tests.support.tool import CHECKOUT
from tests.support.wheels import write_wheel
from wheelbisect.calls import Call
from wheelbisect.config.calls_files import read_calls, read_header, read_sweep
from wheelbisect.explanation.call_scripts import write_call_script
from wheelbisect.explanation.scripts import Header
from wheelbisect.measure.sweeps import bound_of, order_for

JOB = """
import os, signal, threading, torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention as attend
from torch.utils.checkpoint import checkpoint

torch.set_num_threads(1)
torch.manual_seed(0)
net = nn.Sequential(
    nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ConvTranspose2d(8, 4, 2, 2), nn.GroupNorm(2, 4),
    nn.Flatten(), nn.Linear(576, 16), nn.LayerNorm(16),
).to(memory_format=torch.channels_last)
layer, words = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), torch.randn(2, 5, 16)

def serve():
    with torch.inference_mode():
        layer.eval()(words)

def work():
    for _ in range(2):
        with torch.autocast("cpu", torch.bfloat16):
            loss = net(torch.randn(2, 3, 8, 8)).float().square().sum()
        loss.backward()
    checkpoint(layer.train(), words, use_reentrant=False).sum().backward()
    serve()
    nn.LSTM(4, 6, 2, bidirectional=True)(torch.randn(5, 2, 4))[0].sum().backward()
    nn.GRU(4, 6)(nn.utils.rnn.pack_padded_sequence(torch.randn(5, 3, 4), [5, 3, 2]))
    torch._int_mm(torch.ones(32, 16, dtype=torch.int8), torch.ones(16, 8, dtype=torch.int8))
    eights, one = torch.randn(16, 32).to(torch.float8_e4m3fn), torch.tensor(1.0)
    torch._scaled_mm(eights, eights.t(), one, one, out_dtype=torch.bfloat16)
    return loss.item()

with torch.profiler.profile() as profile:
    loss = work()
print(loss, sorted({each.name for each in profile.events() if each.name.startswith("aten::")}))

thread = threading.Thread(target=serve)
thread.start(), thread.join()
if not os.fork():
    torch.backends.fp32_precision = "tf32"
    torch.randn(3, 4) @ torch.randn(4)
    os.kill(os.getpid(), signal.SIGKILL)
os.wait()
"""
COMPILED = """
compiled = torch.compile(lambda q, w: attend(q @ w, q, q, is_causal=True), backend="aot_eager")
for _ in range(3):
    compiled(torch.randn(1, 2, 9, 8, requires_grad=True), torch.randn(8, 8)).sum().backward()
assert torch._dynamo.utils.counters["frames"]["total"] == 1
"""


def check_recording(tool, python):
    """Returns the calls."""
    (tool.folder / "plain.py").write_text(JOB)
    (tool.folder / "train.py").write_text(JOB + COMPILED)
    plain = subprocess.run([python, "plain.py"], cwd=tool.folder, capture_output=True, text=True)
    options = "--dest", "job.jsonl", "--base", python, "--format", "json"
    outcome = tool.run("record", *options, "--", "python", "train.py")
    assert "aten::_transformer_encoder_layer_fwd" in plain.stdout
    assert plain.stdout in outcome.stderr  # the same loss, by the same operators
    assert [outcome.json[key] for key in ("status", "device", "left_out")] == [0, "cpu", 0]
    assert read_header(tool.folder / "job.jsonl").job.processes == 2
    calls = list(read_calls(tool.folder / "job.jsonl").values())
    counts = {str(call): call.count for call in calls}
    assert counts.items() >= {
        ("convolution bf16 [2,3,8,8] by [8,3,3,3]", 2),
        ("transposed convolution backward bf16 [2,8,6,6] by [8,4,2,2], stride 2, channels last", 2),
        ("batch norm backward bf16 [2,8,6,6], channels last", 2),
        ("group norm bf16 [2,4,12,12], channels last", 2),
        ("attention fp32 [2,2,5,8]", 2),  # once more for the checkpoint
        ("attention backward fp32 [2,2,5,8]", 1),
        ("matmul fp32 [10,16] by [16,32], bias, relu", 2),  # on the fused path, in two threads
        ("lstm backward tf32 [5,2,4], 2 x 6", 1),
        ("gru tf32 [5,3,4], 1 x 6", 1),
        ("matmul int8 [32,16] by [16,8]", 1),
        ("matmul fp8 [16,32] by [32,16]", 1),
        ("matmul tf32 [3,4] by [4]", 1),  # in a child that was killed
        ("attention fp32 [1,2,9,8], causal", 3),
        ("attention backward fp32 [1,2,9,8], causal", 3),
    }
    # The products inside attention and RNNs are not counted again.
    assert not [text for text in counts if "matmul fp32 [4,8,5]" in text or "[3,6] by" in text]
    assert calls[0].tensors["weight"].strides == (27, 1, 9, 3)
    return calls


# Each script makes the tensors that the sweep does, and its plain reference agrees with ours.
REPLAY = """
import json, sys, torch
torch.set_num_threads(1)
from worker.replay import operators, replayer
operators._MOST_SCORES = 2**12
checker = replayer.Replayer(False)
for order, bound, script in json.load(open(sys.argv[1])):
    assert checker.check(order, bound)["error"] < bound / 2, order
    operator, made = operators.make_operator(order, "cpu"), {}
    exec(script, made)
    for ours, theirs in zip(operator.exact(made.get("upstream")), made["expected"], strict=True):
        assert torch.allclose(ours, theirs, atol=1e-9), order

right = torch.randn(4000, 64).double()
one_row = right.clone()
one_row[7] = 0
assert replayer._errors([one_row], [right], 0)[0] > 0.5
"""
BROADCAST = attention(key=tensor(1, 1, 8, 8, strides=[0, 0, 0, 1]), scale=0.5, mask=tensor(8, 8))


def one_of_each_kind():
    kinds = {}
    for call in read_sweep().calls["attention"].values():
        if call.products < 2**25:
            mask = call.pattern, call.mask and call.mask.dtype, call.is_causal
            is_grouped = call.query.shape[1] != call.key.shape[1]
            is_strided = bool(call.value.strides)
            kinds.setdefault((mask, call.values, is_grouped, is_strided, call.backward), call)
    return [*kinds.values(), msgspec.convert(BROADCAST, Call)]


def check_replay(python, folder, recorded):
    header, rows = Header("3.11", [], [], "", "cpu"), []
    for call in [*one_of_each_kind(), *recorded]:
        if not getattr(call, "dropout", None):
            script = write_call_script(call, header, None, bound_of(call))
            rows.append([order_for(call, on_gpu=False), bound_of(call), script])
    (file := folder / "rows.json").write_text(json.dumps(rows))
    source = f"import sys; sys.path.append({str(CHECKOUT / 'wheelbisect')!r})\n{REPLAY}"
    subprocess.run([python, "-c", source, file], stdout=subprocess.DEVNULL, check=True)


# It takes hold once torch is imported.
FAULT = """
import builtins, sys
def patch(*arguments, real=builtins.__import__, **options):
    module = real(*arguments, **options)
    if hasattr(sys.modules.get("torch.nn.functional"), "multi_head_attention_forward"):
        builtins.__import__, functional = real, sys.modules["torch.nn.functional"]
        attend = functional.scaled_dot_product_attention
        def wrong(query, *others, **options):
            return attend(query, *others, **options) * (2 if query.shape[2] == 9 else 1)
        functional.scaled_dot_product_attention = wrong
    return module
builtins.__import__ = patch
"""


def check_a_planted_fault(tool):
    """With the torch that the tool's cache holds."""
    write_wheel(tool.wheelhouse, "slug", "1.0", {"slug.py": FAULT, "a.pth": "import slug"})
    calls = write_calls(tool.folder / "calls.jsonl", [attention(8), attention(9, backward=True)])
    (environment,) = tool.cache.glob("envs/*/pyvenv.cfg")
    torch = next(environment.parent.glob("lib/*/site-packages/torch-*.dist-info"))
    options = ["--pkg", "slug=1", "--with", f"torch=={torch.stem.partition('-')[2]}"]
    options += ["--find-links", tool.wheelhouse, "--workload", calls, "--device", "cpu"]
    options += ["--cache-dir", tool.cache, "--format", "json"]
    result = tool.run("grid", *options).json
    (cell,), (group,) = (result["sweeps"]["calls"][key] for key in ("cells", "never_right"))
    assert (group["calls"], group["detail"]) == (["calls:3"], "wrong values in the result")
    assert all(cell["seconds"])
