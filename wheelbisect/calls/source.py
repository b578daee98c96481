"""A call as Python. The sweep runs it, and a reproducer prints it, so that the two cannot differ.

Given `torch` and `device`, the lines make the `operands` and define `run`, which takes them, and
`exact`, which takes them in float64. For a backward pass, `learned` has what gets a gradient.
"""

import math
from collections.abc import Iterator

from wheelbisect.calls import Attention, Call, Convolution, Matmul, Norm, Rnn, Tensor

_FAR_SCORE = 128  # its exponential is out of float32's range, as a massive activation's is
# Every query keeps a key, without which its result is not defined.
_PATTERNS = {
    "all": "position >= 0",
    "padding": "position <= {keys} * 3 // 4",
    "causal": "behind >= 0",
    "window": "(behind >= 0) & (behind <= {keys} // 4)",
    "random": "(torch.rand({shape}, device=device) < 0.5) | (behind == 0)",
}
_BACKENDS = {
    "cudnn": "CUDNN_ATTENTION",
    "flash": "FLASH_ATTENTION",
    "efficient": "EFFICIENT_ATTENTION",
    "math": "MATH",
}
_STRIDED = """

def strided(values, strides):  # the gaps hold NaN, which nothing may read
    span = 1 + sum((size - 1) * stride for size, stride in zip(values.shape, strides))
    memory = torch.full((span,), torch.nan, device=device).to(values.dtype)
    once = tuple(slice(None if stride else 1) for stride in strides)
    memory.as_strided(values.shape, strides)[once] = values[once]
    return memory.as_strided(values.shape, strides)

"""


def source_of(call: Call, on_gpu: bool) -> str:
    mask = call.mask if isinstance(call, Attention) else None
    lines = [_STRIDED] if any(each and each.strides for each in (*call.operands, mask)) else []
    lines += _settings(call)
    for name, tensor in call.tensors.items():
        lines += _tensor(call, name, tensor)
    lines.append(f"operands = [{', '.join(call.tensors)}]")
    learned = call.learned
    if isinstance(call, Attention):
        lines += _attention(call, on_gpu)
        if mask and mask.grad:
            learned.append("mask")
    elif isinstance(call, Convolution):
        lines += _convolution(call)
    elif isinstance(call, Matmul):
        lines += _matmul(call)
    elif isinstance(call, Norm):
        lines += _norm(call)
    else:
        lines += _rnn(call)
        if call.training or call.backward:
            learned.append("*network.parameters()")
    if learned:
        lines.append(f"learned = [each.requires_grad_() for each in [{', '.join(learned)}]]")
    return "\n".join(lines)


def checked_names(call: Call) -> list[str]:
    """What is held against float64."""
    learned = call.learned if call.backward else []
    return ["the result", *(f"the {name}'s gradient" for name in learned)]


def upstream_of(call: Call) -> str:
    """An expression for the gradient of `result`."""
    if call.strided_upstream:
        return "torch.randn_like(result)"
    return "torch.randn(result.shape, dtype=result.dtype, device=device)"


def function_name(call: Call) -> str:
    if isinstance(call, Attention):
        return "torch.nn.functional.scaled_dot_product_attention"
    if isinstance(call, Convolution):
        kind = "conv_transpose" if call.output_padding else "conv"
        return f"torch.nn.functional.{kind}{len(call.stride)}d"
    if isinstance(call, Norm):
        return f"torch.nn.functional.{call.kind}_norm"
    if isinstance(call, Rnn):
        return f"torch.nn.{call.kind.upper() if call.kind in ('lstm', 'gru') else 'RNN'}"
    if call.dtype in ("fp8", "int8"):
        return "torch._scaled_mm" if call.dtype == "fp8" else "torch._int_mm"
    if call.activation:
        return "torch._addmm_activation"
    plain, with_bias = {1: ("mv", "addmv"), 2: ("mm", "addmm"), 3: ("bmm", "baddbmm")}[
        len(call.right.shape)
    ]
    return f"torch.{with_bias if call.bias else plain}"


def _settings(call: Call) -> Iterator[str]:
    """Those that are not torch's defaults. The worker puts each back."""
    if isinstance(call, Convolution | Rnn):
        if call.dtype == "fp32" and not call.tf32:
            yield "torch.backends.cudnn.allow_tf32 = False"
    elif call.tf32:
        yield "torch.backends.cuda.matmul.allow_tf32 = True"
    if isinstance(call, Convolution):
        if call.deterministic:
            yield "torch.backends.cudnn.deterministic = True"
        if call.benchmark:
            yield "torch.backends.cudnn.benchmark = True"
        if not call.cudnn:
            yield "torch.backends.cudnn.enabled = False"
    if isinstance(call, Matmul) and not call.reduced_precision and call.dtype in ("fp16", "bf16"):
        yield f"torch.backends.cuda.matmul.allow_{call.dtype}_reduced_precision_reduction = False"


def _tensor(call: Call, name: str, tensor: Tensor) -> Iterator[str]:
    values = f"torch.randn({list(tensor.shape)}, device=device)"
    if tensor.dtype == "int8":
        values = f"torch.randint(-128, 128, {list(tensor.shape)}, device=device)"
    elif isinstance(call, Attention) and call.values == "large":
        values = f"({values} * 3)"
    elif isinstance(call, Attention) and call.values != "normal":
        # The scores move as one, and rounding errors grow no larger than they are otherwise.
        size = call.query.shape[-1]
        if name == "query":
            values = f"({values} + {_FAR_SCORE / (call.scale or size**-0.5) / size:.9g})"
        elif name == "key":
            yield f"key = {values}"
            sign = "-" if call.values == "negative-scores" else "+"
            values = f"(key - key.mean(-1, keepdim=True) {sign} 1)"
    # Weights keep the result near 1, as a trained layer's do.
    elif isinstance(call, Convolution) and name == "weight":
        values = f"({values} / {call.products / math.prod(call.result_shape):.6g} ** 0.5)"
    elif isinstance(call, Matmul) and name == "right" and call.dtype != "fp8":
        values = f"({values} / {call.left.shape[-1]} ** 0.5)"
    yield f"{name} = {_laid_out(values, tensor)}"


def _laid_out(values: str, tensor: Tensor) -> str:
    values += f".to(torch.{tensor.dtype})"
    return f"strided({values}, {list(tensor.strides)})" if tensor.strides else values


def _functions(call: Call, run: str, exact: str = "") -> Iterator[str]:
    """Each is given by its body."""
    parameters = ", ".join(call.tensors)
    yield f"\n\ndef run({parameters}):\n    {run}\n\n"
    yield f"def exact({parameters}):\n    {exact}\n\n" if exact else "exact = run"


def _attention(call: Attention, on_gpu: bool) -> Iterator[str]:
    options = []
    if call.mask:
        yield from _mask(call.mask, call.pattern)
        options.append("mask")
    if call.is_causal:
        options.append("is_causal=True")
    if call.scale:
        options.append(f"scale={call.scale}")
    if call.dropout:
        options.append(f"dropout_p={call.dropout}")
    if call.query.shape[1] != call.key.shape[1]:
        options.append("enable_gqa=True")
    run = exact = f"return {function_name(call)}({', '.join([*call.tensors, *options])})"
    if call.mask and call.mask.dtype != "bool":
        exact = exact.replace(", mask", ", mask.double()")
    if call.backends and on_gpu:
        yield "from torch.nn.attention import SDPBackend, sdpa_kernel"
        names = ", ".join(f"SDPBackend.{_BACKENDS[each]}" for each in call.backends)
        run = f"with sdpa_kernel([{names}]):\n        {run}"
    yield from _functions(call, run, exact if exact != run else "")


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


def _convolution(call: Convolution) -> Iterator[str]:
    options = {"stride": call.stride, "padding": call.padding, "dilation": call.dilation}
    if call.output_padding:
        options["output_padding"] = call.output_padding
    words = ", ".join(f"{name}={value}" for name, value in options.items())
    run = f"return {function_name(call)}(input, weight, {words}, groups={call.groups})"
    yield from _functions(call, run)


def _matmul(call: Matmul) -> Iterator[str]:
    arguments, exact = "bias, left, right" if call.bias else "left, right", ""
    if call.dtype == "fp8":
        rows, terms = call.left.shape
        shapes = ([rows, 1], [1, call.right.shape[1]]) if call.scales == "row" else ([], [])
        yield f"scales = [torch.full(each, {terms} ** -0.25, device=device) for each in {shapes}]"
        options = f"out_dtype=torch.{call.result}, use_fast_accum={call.fast_sums}"
        arguments = f"left, right, *scales, {'bias, ' if call.bias else ''}{options}"
        exact = f"return left @ right / {terms} ** 0.5{' + bias' if call.bias else ''}"
    elif call.dtype == "int8":
        exact = "return left @ right"
    elif call.activation == "gelu":
        arguments += ", use_gelu=True"
    yield from _functions(call, f"return {function_name(call)}({arguments})", exact)


def _norm(call: Norm) -> Iterator[str]:
    given = ", ".join(f"{name}={name}" for name in list(call.tensors)[1:])

    def body(arguments: str) -> str:
        return f"return {function_name(call)}(input, {', '.join(filter(None, [arguments, given]))})"

    if call.kind == "batch":
        channels, dtype = call.input.shape[1], call.operands[-1].dtype
        yield f"mean = torch.zeros({channels}, dtype=torch.{dtype}, device=device)"
        yield "variance = torch.ones_like(mean)"
        mode = f"training={call.training}"
        exact = body(f"mean.double(), variance.double(), {mode}")
        yield from _functions(call, body(f"mean, variance, {mode}"), exact)
    elif call.kind == "group":
        yield from _functions(call, body(str(call.groups)))
    else:  # by default, an RMS norm's epsilon is the dtype's own
        yield from _functions(call, body(f"{call.input.shape[-call.dimensions :]}, eps=1e-5"))


def _rnn(call: Rnn) -> Iterator[str]:
    length, batch, features = call.input.shape
    options = [f"{features}, {call.hidden}, {call.layers}", f"bias={call.has_biases}"]
    options += [f"batch_first={call.batch_first}", f"bidirectional={call.bidirectional}"]
    if call.projection:
        options.append(f"proj_size={call.projection}")
    if call.kind == "relu":
        options.append("nonlinearity='relu'")
    yield "import copy"
    yield f"network = {function_name(call)}({', '.join(options)}, device=device, dtype=input.dtype)"
    yield f"network.train({call.training or call.backward}).requires_grad_(False)"
    result = "(input)[0]"
    if call.packed:
        others = f"({call.packed - length} + at) // {max(batch - 1, 1)}"
        yield f"lengths = [{length}, *(min({others}, {length}) for at in range({batch - 1})[::-1])]"
        result = "(torch.nn.utils.rnn.pack_padded_sequence(input, lengths))[0].data"
    exact = f"return copy.deepcopy(network).double(){result}"
    yield from _functions(call, f"return network{result}", exact)
