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
_ALL_SEVERITIES, _LAUNCHING_CALLS = 15, 2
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
    def __init__(self) -> None:
        self.gpu, self.ledger = GpuWork(on_gpu=True), Ledger()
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
        self.ledger, self.main, self._open = ledger, main, None

    def stop(self) -> None:
        self._settle()
        self.main = None

    def _on_cudnn(self, severity: int, own: int, about: int, address: int) -> None:
        lines = []
        while self.main and (line := ctypes.string_at(address)):  # each ends in a null
            lines.append(line.decode(errors="replace"))
            address += len(line) + 1
        self._begin(
            read_cudnn("\n".join(lines) + "\n"), is_outermost="Execute()" not in "".join(lines[:1])
        )

    def _on_cublas(self, line: bytes) -> None:
        self._blas_lines.append(line.decode(errors="replace"))
        if line.startswith(b"i! Time"):
            text, self._blas_lines = "".join(self._blas_lines), []
            self._begin(read_cublas(text), is_outermost=True)

    def _on_cublas_lt(self, level: int, name: bytes, message: bytes) -> None:
        self._begin(read_cublas_lt(name.decode(), message.decode(errors="replace")), False)

    def _begin(self, call: tuple[str, str] | None, is_outermost: bool) -> None:
        """One library may hand its call on to another, which logs it again."""
        if call and self.main:
            self._settle()
            if is_outermost or not (self._open and self._is_fresh):
                self._open, self._is_fresh = call, True
                self.ledger.costs[call[0], call[1], call[1]].calls += 1

    def _settle(self) -> None:
        kernels, own = self.gpu.take(), []
        self.ledger.whole.add_kernels(kernels)
        for kernel in (each for each in kernels if not each[0].startswith("memory ")):
            if self._is_fresh or _LIBRARY_KERNEL.search(kernel[0]):
                own.append(kernel)
                self._is_fresh = False
            else:
                break
        self._is_fresh &= bool(self.gpu)
        if self._open:
            (cost := Cost()).add_kernels(own)
            self.ledger.costs[self._open[0], self._open[1], self._open[1]].add(cost)


def read_cudnn(text: str) -> tuple[str, str] | None:
    """The graph's operations, and the tensors that are really in memory."""
    function = _FUNCTION.search(text)
    if not function or not _CUDNN_WORK.fullmatch(function[1]):
        return None
    if not (tensors := list(dict(_tensors(text)).values())[:_MOST_TENSORS]):
        return None  # it only logs that it has returned
    kinds = dict.fromkeys(re.findall(r"CUDNN_BACKEND_OPERATION_(\w+)_DESCRIPTOR", text))
    graph = "+".join(kind.lower() for kind in kinds)
    return function[1] + (graph and f":{graph}"), ", ".join(tensors)


def _tensors(text: str) -> Iterator[tuple[str, str]]:
    for role, body in _TENSOR.findall(text):
        fields = dict(re.findall(r"(\w+): type=\w+; val=([^ ;]+)", body)[::-1])
        dtype = (fields.get("type") or fields.get("dataType", "")).removeprefix("CUDNN_DATA_")
        if "dimA" in fields and "true" not in (fields.get("isVirtual"), fields.get("isByVal")):
            strides = f" strides {fields['strideA']}" if "strideA" in fields else ""
            yield fields.get("uid", role), f"{role}={dtype.lower()}{fields['dimA']}{strides}"


def read_cublas(text: str) -> tuple[str, str] | None:
    function, fields = _FUNCTION.search(text), dict(re.findall(r"(\w+): type=.*; val=(\w+)", text))
    if not function or "n" not in fields:
        return None
    sizes = (f"{name}={fields[name]}" for name in _BLAS_SIZES if name in fields)
    return function[1], re.sub(r"CUBLAS_(OP_)?|CUDA_", "", ", ".join(sizes))


def read_cublas_lt(function: str, message: str) -> tuple[str, str] | None:
    """cuBLAS counts by columns, so a row-major matrix is logged as its transpose."""
    matrices = []
    for role, body in re.findall(r"\b([ABD])desc=\[(.*?)\]", message):
        fields = dict(re.findall(r"(\w+)=(\w+)", body))
        sizes = (fields[name] for name in ("batchCount", "rows", "cols") if name in fields)
        matrices.append(f"{role}={fields.get('type', '')}[{','.join(sizes)}]")
    options = re.findall(r"\b(?:trans[ab]|epilogue|computeType)=\w+", message)
    return (function, ", ".join([*matrices, *options])) if matrices else None


def _load(name: str) -> ctypes.CDLL | None:
    """Ahead of the framework, which then gets the same copy."""
    wheels = [
        file for entry in sys.path for file in Path(entry).glob(f"nvidia/*/lib/lib{name}.so.*")
    ]
    for file in [*map(str, wheels), *(f"lib{name}.so.{major}" for major in _MAJORS[name])]:
        with suppress(OSError):
            return ctypes.CDLL(file)
    return None
