"""Checks of calls files that need a real torch, for the one test that installs it."""

import json
import subprocess

import msgspec

from tests.support.replay import attention, tensor, write_calls
from tests.support.tool import CHECKOUT
from tests.support.wheels import write_wheel
from wheelbisect.calls import Call
from wheelbisect.config.calls_files import read_sweep
from wheelbisect.explanation.call_scripts import write_call_script
from wheelbisect.explanation.scripts import Header
from wheelbisect.measure.sweeps import bound_of

OTHERS = [
    {"op": "matmul", "left": tensor(3, 5, 64), "right": tensor(3, 64, 9, strides=[576, 1, 64])},
    {
        **{"op": "convolution", "input": tensor(2, 4, 9, 9), "weight": tensor(6, 2, 3, 3)},
        **{"stride": [2, 1], "padding": [1, 1], "dilation": [1, 2], "groups": 2, "backward": True},
    },
    attention(key=tensor(1, 1, 8, 8, strides=[0, 0, 0, 1]), scale=0.5, mask=tensor(8, 8)),
]

# Each script makes the tensors that the sweep does, and its plain reference agrees with ours.
REPLAY = """
import json, sys, torch
torch.set_num_threads(1)
from worker.replay import operators, replayer
operators._MOST_SCORES = 2**14
for line, bound, script in json.load(open(sys.argv[1])):
    assert replayer.Replayer(False).check(line, bound)["error"] < bound / 2, line
    operator, made = operators.OPERATORS[line["op"]](line, "cpu"), {}
    exec(script, made)
    for ours, theirs in zip(operator.operands, made["operands"]):
        assert ours.stride() == theirs.stride() and torch.allclose(ours, theirs), line
    for ours, theirs in zip(operator.exact(made.get("upstream")), made["exact"], strict=True):
        assert torch.allclose(ours, theirs, atol=1e-9), line

right = torch.randn(4000, 64).double()
one_row = right.clone()
one_row[7] = 0
assert replayer._errors([one_row], [right])[0] > 0.5
"""


def one_of_each_kind():
    kinds = {}
    for call in read_sweep().calls["attention"].values():
        if call.products < 2**25:
            mask = call.pattern, call.mask and call.mask.dtype, call.is_causal
            is_grouped = call.query.shape[1] != call.key.shape[1]
            is_strided = bool(call.value.strides)
            kinds[mask, call.values, is_grouped, is_strided, call.backward] = call
    return [*kinds.values(), *(msgspec.convert(each, Call) for each in OTHERS)]


def check_replay(python, folder):
    header, rows = Header("3.11", [], [], "", "cpu"), []
    for call in one_of_each_kind():
        script = write_call_script(call, header, None, bound_of(call))
        rows.append([msgspec.to_builtins(call), bound_of(call), script])
    (file := folder / "rows.json").write_text(json.dumps(rows))
    source = f"import sys; sys.path.append({str(CHECKOUT / 'wheelbisect')!r})\n{REPLAY}"
    subprocess.run([python, "-c", source, file], stdout=subprocess.DEVNULL, check=True)


# It takes hold once torch is imported.
FAULT = """
import builtins, sys
def patch(*arguments, real=builtins.__import__, **options):
    module = real(*arguments, **options)
    if arguments[0] == "torch.nn.attention" and hasattr(module, "sdpa_kernel"):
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
