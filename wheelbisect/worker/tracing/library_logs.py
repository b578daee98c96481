"""The cuDNN and cuBLAS calls of any framework, from what those libraries log as they are called.

Launches block in such a process, so the kernels that have run by the next entry follow this one.
"""

from __future__ import annotations

import ctypes
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from ctypes import CFUNCTYPE, c_char_p, c_int, c_void_p
from pathlib import Path

from .calls import Observer, Thread
from .costs import Cost, GpuWork, Ledger

_MAJORS = {"cudnn": (9, 8), "cublas": (13, 12), "cublasLt": (13, 12)}
_ALL_SEVERITIES = 15
_LAUNCHING_CALLS = 2
_MOST_TENSORS = 5
# The framework's own kernels follow a library's with no entry between them.
_LIBRARY_KERNEL = re.compile(r"cudnn|cublas|xmma|cutlass|nvjet|gemm|gemv|splitK|conv|grad|n[ch]+w")
_FUNCTION = re.compile(r"function (?:\w+ )?(\w+)\(")
_CUDNN_WORK = re.compile(r"cudnn(?!Get|Find|Set)\w*(Execute|(Forward|Backward)[A-Za-z]*)")
_TENSOR = re.compile(
    r"(\w+)Desc: type=\w*(?:TENSOR_DESCRIPTOR|TensorDescriptor_t|FilterDescriptor_t):\n"
    r"((?:(?![ \t]*(?:\w+Desc|operation):)[ \t].*\n)+)"
)
_BLAS_SIZES = ("transa", "transb", "trans", "m", "n", "k", "batchCount", "Atype", "computeType")


class LibraryObserver(Observer):
    """Charges each kernel to the cuDNN or cuBLAS call that was logged before it."""

    def __init__(self) -> None:
        self.gpu = GpuWork(on_gpu=True)
        self.ledger = Ledger()
        self.main: Thread | None = None
        self.uses_torch = False
        self._open: tuple[str, str] | None = None
        self._is_fresh = False  # no kernel has run since its entry
        self._blas_lines: list[str] = []
        self._callbacks = (
            CFUNCTYPE(None, c_int, c_void_p, c_void_p, c_void_p)(self._on_cudnn),
            CFUNCTYPE(None, c_char_p)(self._on_cublas),
            CFUNCTYPE(None, c_int, c_char_p, c_char_p)(self._on_cublas_lt),
        )
        if lt := _load("cublasLt"):
            lt.cublasLtLoggerOpenFile(os.devnull.encode())  # or else it also prints
            lt.cublasLtLoggerSetCallback(self._callbacks[2])
            lt.cublasLtLoggerSetLevel(_LAUNCHING_CALLS)
        if blas := _load("cublas"):
            blas.cublasLoggerConfigure(1, 0, 0, None)
            blas.cublasSetLoggerCallback(self._callbacks[1])
        if cudnn := _load("cudnn"):
            cudnn.cudnnSetCallback(_ALL_SEVERITIES, None, self._callbacks[0])

    def start(self, ledger: Ledger, main: Thread) -> None:
        self.gpu.take()
        self.ledger = ledger
        self.main = main
        self._open = None

    def stop(self) -> None:
        self._charge_kernels()
        self.main = None

    def _on_cudnn(self, severity: int, own: int, about: int, address: int) -> None:
        lines = []
        while self.main:
            line = ctypes.string_at(address)
            if not line:
                break
            lines.append(line.decode(errors="replace"))
            address += len(line) + 1  # each line ends in a null
        is_outermost = not lines or "Execute()" not in lines[0]
        self._begin(read_cudnn("\n".join(lines) + "\n"), is_outermost)

    def _on_cublas(self, line: bytes) -> None:
        self._blas_lines.append(line.decode(errors="replace"))
        if line.startswith(b"i! Time"):
            text = "".join(self._blas_lines)
            self._blas_lines = []
            self._begin(read_cublas(text), is_outermost=True)

    def _on_cublas_lt(self, level: int, name: bytes, message: bytes) -> None:
        call = read_cublas_lt(name.decode(), message.decode(errors="replace"))
        self._begin(call, is_outermost=False)

    def _begin(self, call: tuple[str, str] | None, is_outermost: bool) -> None:
        """Opens a logged call, unless it only repeats one that another library handed on."""
        if not call or not self.main:
            return
        self._charge_kernels()
        if is_outermost or not (self._open and self._is_fresh):
            self._open = call
            self._is_fresh = True
            self._cost_of(call).calls += 1

    def _charge_kernels(self) -> None:
        """Adds the library's kernels that ran since the last entry to the open call's cost."""
        kernels = self.gpu.take()
        self.ledger.whole.add_kernels(kernels)
        launched = []
        for kernel in kernels:
            name = kernel[0]
            if name.startswith("memory "):
                continue
            if not self._is_fresh and not _LIBRARY_KERNEL.search(name):
                break
            launched.append(kernel)
            self._is_fresh = False
        if not self.gpu:
            self._is_fresh = False
        if self._open:
            cost = Cost()
            cost.add_kernels(launched)
            self._cost_of(self._open).add(cost)

    def _cost_of(self, call: tuple[str, str]) -> Cost:
        name, arguments = call
        return self.ledger.costs[name, arguments, arguments]


def read_cudnn(text: str) -> tuple[str, str] | None:
    """A cuDNN call's name with its graph's operations, and the tensors that are in memory."""
    function = _FUNCTION.search(text)
    if not function or not _CUDNN_WORK.fullmatch(function[1]):
        return None
    tensors = list(dict(_tensors(text)).values())[:_MOST_TENSORS]
    if not tensors:
        return None  # it only logs that it has returned
    kinds = dict.fromkeys(re.findall(r"CUDNN_BACKEND_OPERATION_(\w+)_DESCRIPTOR", text))
    graph = "+".join(kind.lower() for kind in kinds)
    name = f"{function[1]}:{graph}" if graph else function[1]
    return name, ", ".join(tensors)


def _tensors(text: str) -> Iterator[tuple[str, str]]:
    for role, body in _TENSOR.findall(text):
        pairs = re.findall(r"(\w+): type=\w+; val=([^ ;]+)", body)
        fields = dict(reversed(pairs))  # so that a name keeps its first value
        dtype = (fields.get("type") or fields.get("dataType", "")).removeprefix("CUDNN_DATA_")
        if "dimA" in fields and "true" not in (fields.get("isVirtual"), fields.get("isByVal")):
            strides = f" strides {fields['strideA']}" if "strideA" in fields else ""
            yield fields.get("uid", role), f"{role}={dtype.lower()}{fields['dimA']}{strides}"


def read_cublas(text: str) -> tuple[str, str] | None:
    """A cuBLAS call's name and sizes."""
    function = _FUNCTION.search(text)
    fields = dict(re.findall(r"(\w+): type=.*; val=(\w+)", text))
    if not function or "n" not in fields:
        return None
    sizes = (f"{name}={fields[name]}" for name in _BLAS_SIZES if name in fields)
    return function[1], re.sub(r"CUBLAS_(OP_)?|CUDA_", "", ", ".join(sizes))


def read_cublas_lt(function: str, message: str) -> tuple[str, str] | None:
    """A cuBLASLt call's name, matrices and options.

    cuBLAS counts by columns, so a row-major matrix is logged as its transpose.
    """
    matrices = []
    for role, body in re.findall(r"\b([ABD])desc=\[(.*?)\]", message):
        fields = dict(re.findall(r"(\w+)=(\w+)", body))
        sizes = (fields[name] for name in ("batchCount", "rows", "cols") if name in fields)
        matrices.append(f"{role}={fields.get('type', '')}[{','.join(sizes)}]")
    options = re.findall(r"\b(?:trans[ab]|epilogue|computeType)=\w+", message)
    return (function, ", ".join([*matrices, *options])) if matrices else None


def _load(name: str) -> ctypes.CDLL | None:
    """Loads a library ahead of the framework, which then gets the same copy."""
    files: list[str] = []
    for entry in sys.path:
        files += map(str, Path(entry).glob(f"nvidia/*/lib/lib{name}.so.*"))
    files += [f"lib{name}.so.{major}" for major in _MAJORS[name]]
    for file in files:
        with suppress(OSError):
            return ctypes.CDLL(file)
    return None
