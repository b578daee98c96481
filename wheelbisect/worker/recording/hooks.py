"""Sees the library operators from inside torch's dispatcher.

A function mode would turn off torch's fused paths, and a dispatch mode sees only its own thread.
A kernel at a key through which every call passes changes nothing, and costs only these operators.
"""

from __future__ import annotations

import json
import threading
import warnings
from collections.abc import Callable
from typing import Any

import torch

from ..switch import after_import
from .lines import CHOOSING, OPERATORS, Arguments, Describe, Line, Tensor, backward_of, correct

_KEYS = torch._C.DispatchKey
_OVERLOADS = "default", "out", "input", "data"
_AUTOGRAD_KEYS = "AutogradCUDA", "AutogradCPU", "AutogradMeta"
_BELOW = torch._C._dispatch_keyset_full_after(_KEYS.BackendSelect)
_MARK = "wheelbisect"  # on the autograd nodes of a call whose backward pass is counted as one

Count = Callable[[str], object]  # takes a device's type and a line, with a space between


class _Thread(threading.local):
    is_inside = False  # a call that is being counted


_thread = _Thread()
_libraries: list[object] = []  # whose kernels last only as long as they do


def hook_operators(count: Count) -> None:
    library = torch.library.Library("aten", "IMPL")
    _libraries.append(library)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that a kernel is overridden
        for name, describe in OPERATORS.items():
            packet = getattr(torch.ops.aten, name, None)
            for overload in {*_OVERLOADS} & {*(packet.overloads() if packet else ())}:
                operator = getattr(packet, overload)
                for key in ("BackendSelect", *(_AUTOGRAD_KEYS if name in CHOOSING else ())):
                    hook = _Hook(operator, describe, count, is_above_autograd=key in _AUTOGRAD_KEYS)
                    library.impl(operator, hook, key, with_keyset=True)
    after_import("torch._dynamo", _hide_from_the_compiler)


def _hide_from_the_compiler(dynamo: Any) -> None:
    """It would compile every Python function that runs beneath a compiled one."""
    _Hook.__call__ = dynamo.disable(_Hook.__call__)  # type: ignore[method-assign]
    _Backward.__call__ = dynamo.disable(_Backward.__call__)  # type: ignore[method-assign]


class _Hook:
    def __init__(
        self, operator: Any, describe: Describe, count: Count, is_above_autograd: bool
    ) -> None:
        self._operator, self._describe, self._count = operator, describe, count
        self._is_above_autograd = is_above_autograd
        self._names = [argument.name for argument in operator._schema.arguments]

    def __call__(self, keys: Any, /, *arguments: Any, **keywords: Any) -> Any:
        given = {**dict(zip(self._names, arguments)), **keywords}
        line = self._describe(given) if _is_the_jobs_own(given) else None
        if not line:
            return self._go_on(keys, arguments, keywords)
        _thread.is_inside = True
        try:
            result = self._go_on(keys, arguments, keywords)
        finally:
            _thread.is_inside = False
        device, results = arguments[0].device.type, _tensors([result])
        correct(line, results[0])
        self._count(f"{device} {json.dumps(line)}")
        if self._is_above_autograd:
            _Backward(device, line, self._count).follow(_tensors(arguments), results)
        return result

    def _go_on(self, keys: Any, arguments: Any, keywords: Any) -> Any:
        if self._is_above_autograd:
            return self._operator._op_dk(_KEYS.CompositeImplicitAutograd, *arguments, **keywords)
        return self._operator.redispatch(keys & _BELOW, *arguments, **keywords)


class _Backward:
    """Counts a call's backward pass once, and not the operators that its back end makes of it."""

    def __init__(self, device: str, line: Line, count: Count) -> None:
        self._device, self._line, self._count = device, line, count
        self._counted = -1  # the backward pass in which it last was

    def follow(self, inputs: list[Tensor], results: list[Tensor]) -> None:
        seen = {None, *(each.grad_fn for each in inputs)}
        waiting = list({each.grad_fn for each in results} - seen)
        for node in waiting:
            node.register_prehook(self)
        while waiting:
            node = waiting.pop()
            if node not in seen and not hasattr(node, "variable"):
                seen.add(node)
                node.metadata[_MARK] = True
                waiting += [following for following, _ in node.next_functions]

    def __call__(self, gradients: Any) -> None:
        if self._counted != torch._C._current_graph_task_id():
            self._counted = torch._C._current_graph_task_id()
            self._count(f"{self._device} {json.dumps(backward_of(self._line, gradients[0]))}")


def _is_the_jobs_own(given: Arguments) -> bool:
    """Not a part of another call, nor one that the compiler traces or tries out."""
    if _thread.is_inside or torch._guards.CompileContext.try_get():
        return False
    node = torch._C._current_autograd_node()
    # With gradients on, a checkpoint is making its forward calls again.
    if node and _MARK in node.metadata and not torch.is_grad_enabled():
        return False
    return all(map(_is_plain, _tensors(given.values()))) and bool(
        next(iter(given.values())).numel()
    )


def _is_plain(tensor: Tensor) -> bool:
    is_dense = tensor.layout == torch.strided and not tensor.is_nested
    is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    has_dispatch = torch._C._dispatch_keys(tensor).has(_KEYS.Python)
    return is_dense and not is_wrapped and not has_dispatch


def _tensors(items: Any) -> list[Tensor]:
    found = []
    for item in items:
        if isinstance(item, (list, tuple)):
            found += _tensors(item)
        elif isinstance(item, torch.Tensor):
            found.append(item)
    return found
