"""From an operator's arguments, by the names in its schema, to a line of a calls file."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

Line = dict[str, Any]
Arguments = dict[str, Any]
Tensor = Any
Describe = Callable[[Arguments], "Line | None"]  # None where the format cannot hold the call

_BACKENDS = {"cudnn": "cudnn", "flash": "flash", "efficient": "mem_efficient", "math": "math"}


def _layout(tensor: Tensor | None, grad: bool = False) -> Line | None:
    if tensor is None:
        return None
    layout = {"shape": list(tensor.shape), "dtype": _name(tensor.dtype), "grad": grad}
    step = 1
    for size, stride in zip(tensor.shape[::-1], tensor.stride()[::-1]):
        if stride != step:
            layout["strides"] = tensor.stride()
        step *= size
    return layout


def _name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def _is_tf32(tensor: Tensor, operator: str) -> bool:
    """Once a job has set `fp32_precision`, torch refuses to say `allow_tf32`."""
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    if tensor.dtype != torch.float32:
        return False
    if hasattr(torch.backends, "fp32_precision"):
        owner = matmul if operator == "matmul" else getattr(cudnn, operator)
        return bool(owner.fp32_precision == "tf32")
    return bool((matmul if operator == "matmul" else cudnn).allow_tf32)


def backward_of(line: Line, upstream: Tensor | None) -> Line:
    is_strided = upstream is not None and not upstream.is_contiguous()
    return {**line, "backward": True, "strided_upstream": is_strided}


def correct(line: Line, result: Tensor) -> None:
    """Autocast acts on an RNN only further down, so its dtype is known by its result."""
    if line["op"] == "rnn":
        line["input"]["dtype"], line["tf32"] = _name(result.dtype), _is_tf32(result, "rnn")


def _convolution(given: Arguments) -> Line | None:
    wanted = given.get("output_mask", (False, False))
    rank, cudnn = given["weight"].dim() - 2, torch.backends.cudnn
    line = {"op": "convolution", "groups": given["groups"]}
    for name, grad in zip(("input", "weight"), wanted):
        line[name] = _layout(given[name], grad)
    for name in ("stride", "padding", "dilation", "output_padding"):
        line[name] = (list(given[name]) * rank)[:rank]
    if not given["transposed"]:
        del line["output_padding"]
    line["tf32"] = _is_tf32(given["input"], "conv")
    line["deterministic"] = cudnn.deterministic or torch.are_deterministic_algorithms_enabled()
    line["benchmark"], line["cudnn"] = cudnn.benchmark, cudnn.enabled
    if "output_mask" not in given:
        return line
    return backward_of(line, given["grad_output"]) if any(wanted[:2]) else None


def _product(left: str, right: str, given: Arguments) -> Line:
    has_bias = left != "self" and given.get("beta", 1) != 0
    line = {"op": "matmul", "left": _layout(given[left]), "right": _layout(given[right])}
    line["bias"] = _layout(given["self"]) if has_bias else None
    short = {torch.float16: "fp16", torch.bfloat16: "bf16"}.get(given[left].dtype)
    flag = f"allow_{short}_reduced_precision_reduction"
    is_reduced = getattr(torch.backends.cuda.matmul, flag) if short else True
    return {**line, "tf32": _is_tf32(given[left], "matmul"), "reduced_precision": is_reduced}


def _product_with_activation(given: Arguments) -> Line:
    activation = "gelu" if given.get("use_gelu") else "relu"
    return {**_product("mat1", "mat2", given), "activation": activation}


def _scaled_product(given: Arguments) -> Line | None:
    line = {**_product("self", "mat2", given), "bias": _layout(given.get("bias"))}
    scale = given["scale_a"][0] if isinstance(given["scale_a"], list) else given["scale_a"]
    if scale.numel() not in (1, len(given["self"])):  # a scale for each block
        return None
    line["scales"] = "tensor" if scale.numel() == 1 else "row"
    line["result"] = _name(given.get("out_dtype") or given["self"].dtype)
    return {**line, "fast_sums": given.get("use_fast_accum", False)}


def _norm(kind: str, given: Arguments) -> Line:
    """A backward pass is not told of the bias, and most norms with a weight have one."""
    upstream = given.get("grad_out", given.get("grad_output"))
    wanted = [*given.get("output_mask", [upstream is not None] * 3), False]
    bias = given.get("bias", None if kind == "rms" else given["weight"])
    line: Line = {"op": "norm", "kind": kind, "input": _layout(given["input"], wanted[0])}
    line |= {"weight": _layout(given["weight"], wanted[1]), "bias": _layout(bias, wanted[2])}
    if kind == "batch":
        line["training"] = given.get("training", given.get("train", True))
    elif kind == "group":
        line["groups"] = given["group"]
    else:
        line["dimensions"] = len(given["normalized_shape"])
    return line if upstream is None else backward_of(line, upstream)


def _attention(given: Arguments) -> Line | None:
    """A back end's own operator gives the same line, since compiled code calls those."""
    query, key, value = given["query"], given["key"], given["value"]
    if {query.dim(), key.dim(), value.dim()} != {4} or len(query) != len(key):
        return None
    upstream = given.get("grad_out", given.get("grad_out_"))
    is_compiled_training = upstream is not None or given.get("compute_log_sumexp", False)
    mask = given.get("attn_mask", given.get("attn_bias"))
    line: Line = {"op": "attention", "mask": _layout(mask, _needs_gradient(mask))}
    for name in ("query", "key", "value"):
        line[name] = _layout(given[name], is_compiled_training or _needs_gradient(given[name]))
    if mask is not None and mask.dtype == torch.bool:  # no value is read, and none changes a time
        line["pattern"] = "padding" if mask.dim() < 2 or mask.shape[-2] == 1 else "causal"
    line["is_causal"], line["dropout"] = (
        given.get("is_causal", False),
        given.get("dropout_p") or None,
    )
    if given.get("scale") != query.shape[-1] ** -0.5:
        line["scale"] = given.get("scale")
    switches = {name: f"{own}_sdp_enabled" for name, own in _BACKENDS.items()}
    allowed = [n for n, switch in switches.items() if getattr(torch.backends.cuda, switch, bool)()]
    line["backends"] = allowed if len(allowed) < len(_BACKENDS) else []
    line["tf32"] = _is_tf32(query, "matmul")
    return line if upstream is None else backward_of(line, upstream)


def _needs_gradient(tensor: Tensor | None) -> bool:
    return tensor is not None and tensor.requires_grad and torch.is_grad_enabled()


def _rnn(kind: str, given: Arguments) -> Line:
    state = given["hx"] if kind == "lstm" else [given["hx"]]
    first = given["input"] if "input" in given else given["data"]
    layout = _layout(first) or {}
    line = {"op": "rnn", "kind": kind, "input": layout, "hidden": state[-1].shape[-1]}
    if "batch_sizes" in given:
        sizes = given["batch_sizes"]
        line["packed"], layout["shape"] = len(first), [len(sizes), int(sizes[0]), first.shape[1]]
        layout.pop("strides", None)
    if state[0].shape[-1] != line["hidden"]:
        line["projection"] = state[0].shape[-1]
    line |= {
        name: given.get(name, False) for name in ("has_biases", "bidirectional", "batch_first")
    }
    return {**line, "layers": given["num_layers"], "training": given["train"]}


_FUSED = "flash_attention", "flash_attention_for_cpu", "efficient_attention", "cudnn_attention"
_NORMS = {
    "cudnn_batch_norm": "batch",
    "native_batch_norm": "batch",
    "native_group_norm": "group",
    "native_layer_norm": "layer",
    "_fused_rms_norm": "rms",
}
_RNNS = {"lstm": "lstm", "gru": "gru", "rnn_tanh": "tanh", "rnn_relu": "relu"}

# Those that choose among back ends, above autograd. Which one may depend on the cuDNN release.
CHOOSING: dict[str, Describe] = {"scaled_dot_product_attention": _attention}
CHOOSING |= {name: partial(_rnn, kind) for name, kind in _RNNS.items()}
OPERATORS: dict[str, Describe] = {
    **CHOOSING,
    "convolution": _convolution,
    "_convolution": _convolution,  # which a traced module calls
    "convolution_backward": _convolution,
    "mm": partial(_product, "self", "mat2"),
    "bmm": partial(_product, "self", "mat2"),
    "mv": partial(_product, "self", "vec"),
    "addmm": partial(_product, "mat1", "mat2"),
    "baddbmm": partial(_product, "batch1", "batch2"),
    "addmv": partial(_product, "mat", "vec"),
    "_addmm_activation": _product_with_activation,
    "_int_mm": partial(_product, "self", "mat2"),
    "_scaled_mm": _scaled_product,
    "_scaled_mm_v2": _scaled_product,
}
for _suffix in ("", "_backward"):
    OPERATORS |= {f"_scaled_dot_product_{name}{_suffix}": _attention for name in _FUSED}
    OPERATORS |= {f"{name}{_suffix}": partial(_norm, kind) for name, kind in _NORMS.items()}
