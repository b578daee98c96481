"""Writes one call of a calls file as `repro.py`, with the very tensors that the sweep gave it."""

import math
from collections.abc import Iterator

from wheelbisect.calls import Attention, Call, Convolution, Tensor
from wheelbisect.explanation.scripts import Header, opening

FIGURE = r"takes ([\d.]+) us"  # what a script that times the call prints

_PATTERNS = {
    "all": "position >= 0",
    "padding": "position <= {keys} * 3 // 4",
    "causal": "behind >= 0",
    "window": "(behind >= 0) & (behind <= {keys} // 4)",
    "random": "(torch.rand({shape}, device=device) < 0.5) | (behind == 0)",
}
_STRIDED = """

def strided(values, strides):
    span = 1 + sum((size - 1) * stride for size, stride in zip(values.shape, strides))
    memory = torch.full((span,), torch.nan, dtype=values.dtype, device=device)
    once = tuple(slice(None if stride else 1) for stride in strides)
    memory.as_strided(values.shape, strides)[once] = values[once]
    return memory.as_strided(values.shape, strides)

"""
_CHECK = """
for name, own, right in zip(names, found, exact):
    norms = right.norm(dim=-1)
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


def function_name(call: Call) -> str:
    if isinstance(call, Attention):
        return "torch.nn.functional.scaled_dot_product_attention"
    if isinstance(call, Convolution):
        return f"torch.nn.functional.conv{len(call.stride)}d"
    return "torch.matmul"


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
    if any(each.strides for each in (*call.operands, *_mask_of(call))):
        lines.append(_STRIDED)
    lines += ["torch.manual_seed(0)", *_tensors(call), *_function(call, on_gpu)]
    if metric == "cold":
        lines += _first_call(call, on_gpu)
    elif metric:
        lines += [*_timed_call(call), (_KERNEL_TIME if on_gpu else _CLOCK_TIME).strip()]
    else:
        lines += _checked_call(call, on_gpu, bound)
    return "\n".join(lines) + "\n"


def _mask_of(call: Call) -> list[Tensor]:
    return [call.mask] if isinstance(call, Attention) and call.mask else []


def _names(call: Call) -> tuple[str, ...]:
    if isinstance(call, Attention):
        return "query", "key", "value"
    return ("input", "weight") if isinstance(call, Convolution) else ("left", "right")


def _tensors(call: Call) -> Iterator[str]:
    for name, tensor in zip(_names(call), call.operands, strict=True):
        values = f"torch.randn({list(tensor.shape)}, device=device)"
        change = _change_of_values(call, name)
        if name == "key" and change and "*" not in change:
            yield f"key = {values}"
            values = "key - key.mean(-1, keepdim=True)"
        values = f"({values} {change})" if change else values
        yield f"{name} = {_laid_out(values, tensor)}"
    if isinstance(call, Attention) and call.mask:
        yield from _mask(call.mask, call.pattern)
    names = ", ".join(_names(call))
    if call.backward:
        yield f"operands = [each.requires_grad_() for each in ({names})]"
    else:
        yield f"operands = [{names}]"


def _change_of_values(call: Call, name: str) -> str:
    if not isinstance(call, Attention):
        _, second = call.operands
        terms = math.prod(second.shape[1:]) if name == "weight" else second.shape[-2]
        return f"/ {terms} ** 0.5" if name in ("weight", "right") else ""
    if call.values == "large":
        return "* 3"
    if call.values == "normal" or name == "value":
        return ""
    if name == "key":
        return "- 1" if call.values == "negative-scores" else "+ 1"
    size = call.query.shape[-1]
    return f"+ {128 / (call.scale or size**-0.5) / size:.9g}"


def _laid_out(values: str, tensor: Tensor) -> str:
    values += f".to(torch.{tensor.dtype})"
    return f"strided({values}, {list(tensor.strides)})" if tensor.strides else values


def _mask(mask: Tensor, pattern: str | None) -> Iterator[str]:
    shape = list(mask.shape)
    *_, queries, keys = shape
    values = f"torch.randn({shape}, device=device)"
    if pattern:
        yield f"position = torch.arange({keys}, device=device)"
        if "behind" in _PATTERNS[pattern]:
            last = f"torch.arange({keys - queries}, {keys}, device=device).clamp(min=0)"
            yield f"behind = {last}[:, None] - position"
        kept = _PATTERNS[pattern].format(keys=keys, shape=shape)
        yield f"keep = ({kept}).expand({shape}).contiguous()"
        lowest = f"torch.finfo(torch.{mask.dtype}).min"
        values = "keep" if mask.dtype == "bool" else f"torch.where(keep, 0, {lowest})"
    yield f"mask = {_laid_out(values, mask)}"


def _function(call: Call, on_gpu: bool) -> Iterator[str]:
    """`run` takes operands in float64 too."""
    arguments = ["*operands"]
    if isinstance(call, Attention):
        arguments += _attention_arguments(call)
    elif isinstance(call, Convolution):
        arguments += ["None", *map(str, (call.stride, call.padding, call.dilation, call.groups))]
        yield f"torch.backends.cudnn.allow_tf32 = {call.tf32}"
    else:
        yield f"torch.backends.cuda.matmul.allow_tf32 = {call.tf32}"
    yield "\n\ndef run(*operands):"
    made = f"{function_name(call)}({', '.join(arguments)})"
    if isinstance(call, Attention) and call.backend == "cudnn" and on_gpu:
        yield "    backends = torch.nn.attention.SDPBackend"
        yield "    is_exact = operands[0].dtype == torch.float64"
        chosen = "backends.MATH if is_exact else backends.CUDNN_ATTENTION"
        yield f"    with torch.nn.attention.sdpa_kernel({chosen}):"
        yield f"        return {made}\n\n"
    else:
        yield f"    return {made}\n\n"


def _attention_arguments(call: Attention) -> Iterator[str]:
    if call.mask:
        yield "mask" if call.mask.dtype == "bool" else "mask.to(operands[0].dtype)"
    if call.is_causal:
        yield "is_causal=True"
    if call.scale:
        yield f"scale={call.scale}"
    if call.query.shape[1] != call.key.shape[1]:
        yield "enable_gqa=True"


_UPSTREAM = "upstream = torch.randn(result.shape, dtype=result.dtype, device=device)"


def _timed_call(call: Call) -> list[str]:
    if not call.backward:
        return ["call = lambda: run(*operands)"]
    gradients = "torch.autograd.grad(result, operands, upstream, retain_graph=True)"
    return ["result = run(*operands)", _UPSTREAM, f"call = lambda: {gradients}"]


def _first_call(call: Call, on_gpu: bool) -> Iterator[str]:
    wait = ["torch.cuda.synchronize()"] if on_gpu else []
    yield from (*wait, "start = time.perf_counter()", "result = run(*operands)")
    if call.backward:
        yield "torch.autograd.grad(result, operands, torch.ones_like(result))"
    yield from wait
    yield 'print(f"the first call takes {(time.perf_counter() - start) * 1e6:.0f} us")'


def _checked_call(call: Call, on_gpu: bool, bound: float) -> Iterator[str]:
    names = ["the result"]
    if on_gpu:
        yield "torch.full((2**26,), torch.nan, device=device)  # what is allocated next holds NaN"
    yield "result = run(*operands)"
    if call.backward:
        names += [f"the {name}'s gradient" for name in _names(call)]
        yield _UPSTREAM
        yield "found = [result, *torch.autograd.grad(result, operands, upstream)]"
        yield "doubles = [each.detach().double().requires_grad_() for each in operands]"
        yield "exact = [run(*doubles)]"
        yield "exact += torch.autograd.grad(exact[0], doubles, upstream.double())"
    else:
        yield "found, exact = [result], [run(*(each.double() for each in operands))]"
    yield f"names = {names}"
    yield _CHECK.format(bound=bound).strip()
