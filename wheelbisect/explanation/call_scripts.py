"""Writes one call of a calls file as `repro.py`, with the very tensors that the sweep gave it."""

from collections.abc import Iterator

from wheelbisect.calls import Attention, Call
from wheelbisect.calls.source import checked_names, source_of, upstream_of
from wheelbisect.explanation.scripts import Header, opening

FIGURE = r"takes ([\d.]+) us"  # what a script that times the call prints

_CHECK = """
for name, own, right in zip(names, found, expected):
    norms = right.double().norm(dim=-1)
    error = ((own - right).norm(dim=-1) / norms.clamp(min=norms.square().mean().sqrt())).max()
    print(f"{{name}}: its worst row is off by {{error:.2%}} from float64")
    assert error <= {bound}, f"{{name}} has an error of {{error:.3g}}"
"""
_KERNEL_TIME = """
call()
with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
    for _ in range(50):
        call()
    torch.cuda.synchronize()
kernels = [each for each in profile.key_averages() if each.device_time_total]
print(*(each.key for each in kernels), sep="\\n")
print(f"a call takes {sum(each.device_time_total for each in kernels) / 50:.2f} us of kernel time")
"""
_CLOCK_TIME = """
print(f"a call takes {min(timeit.repeat(call, number=1, repeat=50)) * 1e6:.2f} us")
"""


def write_call_script(call: Call, header: Header, metric: str | None, bound: float) -> str:
    """It prints the call's time in that metric. With none, it fails where the call is wrong."""
    on_gpu = header.device == "cuda"
    imports = ["import torch"]
    if metric == "cold":
        imports[:0] = ["import os", "import tempfile", "import time", ""]
    elif metric and not on_gpu:
        imports[:0] = ["import timeit", ""]
    lines = [*opening(header), "", *imports, ""]
    if metric == "cold":
        lines.append('os.environ["CUDA_CACHE_PATH"] = tempfile.mkdtemp()  # an empty JIT cache')
    lines.append(f'device = "{header.device}"')
    lines += ["torch.manual_seed(0)", source_of(call, on_gpu)]
    if metric == "cold":
        lines += _first_call(call, on_gpu)
    elif metric:
        lines += [*_timed_call(call), (_KERNEL_TIME if on_gpu else _CLOCK_TIME).strip()]
    else:
        lines += _checked_call(call, on_gpu, bound)
    return "\n".join(lines) + "\n"


def _timed_call(call: Call) -> list[str]:
    if not call.backward:
        return ["call = lambda: run(*operands)"]
    gradients = "torch.autograd.grad(result, learned, upstream, retain_graph=True)"
    upstream = f"upstream = {upstream_of(call)}"
    return ["result = run(*operands)", upstream, f"call = lambda: {gradients}"]


def _first_call(call: Call, on_gpu: bool) -> Iterator[str]:
    wait = ["torch.cuda.synchronize()"] if on_gpu else []
    yield from (*wait, "start = time.perf_counter()", "result = run(*operands)")
    if call.backward:
        yield "torch.autograd.grad(result, learned, torch.ones_like(result))"
    yield from wait
    yield 'print(f"the first call takes {(time.perf_counter() - start) * 1e6:.0f} us")'


def _checked_call(call: Call, on_gpu: bool, bound: float) -> Iterator[str]:
    if on_gpu:
        yield "torch.full((2**26,), torch.nan, device=device)  # what is allocated next holds NaN"
    yield "found = [result := run(*operands)]"
    if call.backward:
        yield f"found += torch.autograd.grad(result, learned, upstream := {upstream_of(call)})"
    if isinstance(call, Attention) and call.dropout:
        yield "expected = found  # with dropout, only what is not finite shows"
    else:
        yield from _reference(call)
    yield f"names = {checked_names(call)}"
    yield _CHECK.format(bound=bound).strip()


def _reference(call: Call) -> Iterator[str]:
    if not isinstance(call, Attention):  # for which cuDNN has no float64
        yield "torch.backends.cudnn.enabled = False"
    double = "each.detach().double().requires_grad_(each.requires_grad)"
    yield f"doubles = [{double} for each in operands]"
    yield "expected = [exact(*doubles)]"
    if call.backward:
        learned = "[each for each in doubles if each.requires_grad]"
        yield f"expected += torch.autograd.grad(expected[0], {learned}, upstream.double())"
