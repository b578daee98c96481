"""Traces torch's functions wherever they are called, its modules, and its backward passes.

A function mode gives both sides the same names. A dispatch mode would see each side's own choice
of operators, which could not be matched.
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterator
from functools import cache, partial
from itertools import chain, count
from typing import Any

from . import names
from .calls import Call, Tracer

_FREE = {"__get__", "size", "dim", "stride", "numel", "is_contiguous", "is_floating_point"}
# torch's built-in functions have no signature to read.
_OPERANDS = {
    "attention": ("query", "key", "value", "mask"),
    "conv": ("input", "weight", "bias"),
    "linear": ("input", "weight", "bias"),
}
# What steers a call besides its arguments: how to read it, its default, and how to set it.
_SETTINGS = {
    "backends.cuda.flash_sdp_enabled()": (True, "backends.cuda.enable_flash_sdp({})"),
    "backends.cuda.mem_efficient_sdp_enabled()": (
        True,
        "backends.cuda.enable_mem_efficient_sdp({})",
    ),
    "backends.cuda.math_sdp_enabled()": (True, "backends.cuda.enable_math_sdp({})"),
    "backends.cuda.cudnn_sdp_enabled()": (True, "backends.cuda.enable_cudnn_sdp({})"),
    "backends.cudnn.enabled": (True, "backends.cudnn.enabled = {}"),
    "backends.cudnn.benchmark": (False, "backends.cudnn.benchmark = {}"),
    "backends.cudnn.deterministic": (False, "backends.cudnn.deterministic = {}"),
    "backends.cudnn.allow_tf32": (True, "backends.cudnn.allow_tf32 = {}"),
    "get_float32_matmul_precision()": ("highest", "set_float32_matmul_precision({})"),
    # Where a job has set these, torch refuses to read the two above.
    "backends.cuda.matmul.fp32_precision": ("none", "backends.cuda.matmul.fp32_precision = {}"),
    "backends.cudnn.conv.fp32_precision": ("tf32", "backends.cudnn.conv.fp32_precision = {}"),
    "backends.cudnn.rnn.fp32_precision": ("tf32", "backends.cudnn.rnn.fp32_precision = {}"),
    "backends.mkldnn.matmul.fp32_precision": ("none", "backends.mkldnn.matmul.fp32_precision = {}"),
    "backends.mkldnn.conv.fp32_precision": ("none", "backends.mkldnn.conv.fp32_precision = {}"),
    "are_deterministic_algorithms_enabled()": (False, "use_deterministic_algorithms({})"),
}


def trace_torch(torch: Any, tracer: Tracer) -> None:
    """Passes the calls of torch's functions and modules through the tracer from now on."""
    if not hasattr(getattr(torch, "overrides", None), "TorchFunctionMode"):
        return
    tracer.is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", bool)
    tracer.self_traced = torch.Tensor, torch.nn.Module
    tracer.remark = lambda: "".join(f"; autocast to {dtype}" for _, dtype in _autocasts(torch))
    call_module = torch.nn.Module.__call__

    class Mode(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(
            self, function: Any, types: object, arguments: Any = (), keywords: Any = None
        ) -> Any:
            keywords = keywords or {}
            if tracer.is_idle() or getattr(function, "__name__", "") in _FREE:
                return function(*arguments, **keywords)
            with tracer.aside():
                call = Call(_name(function), "function", function, arguments, keywords, True)
                inputs = _tensors([*arguments, *keywords.values()])
                earlier = {each.grad_fn for each in inputs}
                edges = _edges(call) if tracer.observer.compares_results else {}
            result = tracer.run(call, lambda: function(*arguments, **keywords))
            with tracer.aside():
                if tracer.observer.compares_results:
                    _follow_gradients(tracer, call, result, edges)
                else:
                    _follow_backward(tracer, call, result, earlier)
            return result

    def traced_module(module: Any, *arguments: Any, **keywords: Any) -> Any:
        if tracer.is_idle():
            return call_module(module, *arguments, **keywords)
        with tracer.aside():
            name = f"{names.class_name(type(module))}.__call__"
        call = Call(name, "method", module, (module, *arguments), keywords)
        return tracer.run(call, lambda: call_module(module, *arguments, **keywords))

    def has_torch_function(items: Any) -> Any:
        """torch's transformer layers leave their fused path where this is true, as under a mode."""
        if tracer.is_compiling() or torch.overrides._get_current_function_mode() is not mode:
            return is_overridden(items)
        with torch.overrides._pop_mode_temporarily():
            return is_overridden(items)

    mode, is_overridden = Mode(), torch.overrides.has_torch_function
    torch.nn.Module.__call__ = traced_module
    torch.overrides.has_torch_function = has_torch_function
    mode.__enter__()


def context() -> tuple[list[str], list[str]]:
    """The statements and the context managers that would bring a script into torch's state."""
    torch: Any = sys.modules.get("torch")
    if not hasattr(torch, "backends"):
        return [], []
    statements = []
    for reading, (default, setting) in _SETTINGS.items():
        try:
            value = eval(reading, vars(torch))
        except (AttributeError, RuntimeError):  # this release lacks it, or has a newer form
            continue
        if value != default:
            statements.append(f"torch.{setting.format(repr(value))}")
    managers = [f'torch.autocast("{kind}", torch.{dtype})' for kind, dtype in _autocasts(torch)]
    if not torch.is_grad_enabled():
        mode = "inference_mode" if torch.is_inference_mode_enabled() else "no_grad"
        managers.append(f"torch.{mode}()")
    return statements, managers


def _autocasts(torch: Any) -> Iterator[tuple[str, str]]:
    """Each kind of device on which autocast is enabled, with its dtype."""
    if hasattr(torch, "get_autocast_dtype"):
        for kind in ("cuda", "cpu"):
            if torch.is_autocast_enabled(kind):
                yield kind, str(torch.get_autocast_dtype(kind)).partition(".")[2]
    elif torch.is_autocast_enabled():
        yield "cuda", str(torch.get_autocast_gpu_dtype()).partition(".")[2]


@cache
def _name(function: Any) -> str:
    torch = sys.modules["torch"]
    own = getattr(function, "__name__", "")
    if type(function).__name__ in ("OpOverload", "OpOverloadPacket"):
        return f"torch.ops.{function}"
    for path in ("nn.functional", "", "Tensor", "linalg", "fft", "special", "nn.init"):
        home = torch
        for step in filter(None, path.split(".")):
            home = getattr(home, step)
        if getattr(home, own, None) is function:
            return ".".join(filter(None, ["torch", path, own]))
    return torch.overrides.resolve_name(function) or names.public_path(function) or f"torch.{own}"


def _tensors(item: object) -> list[Any]:
    if not isinstance(item, (list, tuple)):
        return [item] if names.is_tensor(item) else []
    found = []
    for part in item[:256]:
        found += _tensors(part)
    return found


def _edges(call: Call) -> dict[tuple[Any, int], str]:
    """Where the gradient of each of its tensors goes, with that tensor's name."""
    torch: Any = sys.modules["torch"]
    known = next((own for word, own in _OPERANDS.items() if word in call.name), ())
    given = dict(
        zip(chain(known, (f"argument {at}" for at in count(len(known) + 1))), call.arguments)
    )
    edges: dict[tuple[Any, int], str] = {}
    for name, each in {**given, **call.keywords}.items():
        if names.is_tensor(each) and each.requires_grad and torch.is_grad_enabled():
            node = each.grad_fn or each.view_as(each).grad_fn.next_functions[0][0]
            edges.setdefault((node, each.output_nr), name)
    return edges


def _follow_gradients(
    tracer: Tracer, forward: Call, result: object, edges: dict[tuple[Any, int], str]
) -> None:
    """Reports each argument's gradient as a whole, since each back end has nodes of its own."""
    earlier = {None, *(node for node, _ in edges)}
    waiting = list({each.grad_fn for each in _tensors(result)} - earlier)
    known = _without_tensors(forward)
    upstream: list[Any] = []
    sums: dict[str, Any] = {}
    due: Counter[str] = Counter()

    def arrive(name: str, place: int, gradients: Any, given: Any) -> None:
        with tracer.aside():
            if gradients[place] is not None:
                sums[name] = sums.get(name, 0) + gradients[place]
        due[name] -= 1
        if not due[name] and name in sums and upstream and tracer.left > 0:
            call = Call(f"{known.name} backward", "backward", None, upstream[:1], {}, True)
            call.forward, call.subject = known, f"gradient for {name}"
            tracer.run(call, lambda: sums.pop(name))

    for node in waiting[:1]:
        node.register_prehook(lambda given: upstream.extend(g for g in given if g is not None))
    while waiting:
        node = waiting.pop()
        if node not in earlier and not hasattr(node, "variable"):
            earlier.add(node)
            for place, edge in enumerate(node.next_functions):
                waiting.append(edge[0])
                if edge in edges:
                    due[edges[edge]] += 1
                    node.register_hook(partial(arrive, edges[edge], place))


def _without_tensors(forward: Call) -> Call:
    """A hook lives as long as the graph, and must not keep the tensors with it."""
    known = Call(forward.name, "function", None, (), {})
    known.text, known.outline = forward.text, forward.outline
    return known


def _follow_backward(tracer: Tracer, forward: Call, result: object, earlier: set[Any]) -> None:
    """Traces the graph nodes that a call added as its backward. They may run on another thread."""
    waiting = [each.grad_fn for each in _tensors(result)]
    thread = tracer.thread()
    last = next(filter(None, waiting), None)
    known = _without_tensors(forward)

    def hook(node: Any) -> None:
        entered = []
        is_counted = node is last

        def before(gradients: Any) -> None:
            if tracer.left > 0:
                call = Call(f"{known.name} backward", "backward", None, gradients, {}, True)
                call.forward = known
                call.is_counted = is_counted
                tracer.enter(thread, call)
                entered.append(call)

        def after(results: Any, gradients: Any) -> None:
            if entered:
                entered.pop()
                tracer.leave(thread, results)

        node.register_prehook(before)
        node.register_hook(after)

    while waiting:
        node = waiting.pop()
        if node is not None and node not in earlier and not hasattr(node, "variable"):
            earlier.add(node)
            hook(node)
            waiting += [following for following, _ in node.next_functions]
