"""Lists the GPU's work through CUPTI, which sees the kernels of every framework alike."""

from __future__ import annotations

import ctypes
import os
import re
import struct
import sys
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_size_t, c_uint32, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

_KERNEL = 10
_TRANSFERS = {1: "memory copy", 2: "memory set"}
# The kind, the start and end, and a kernel's name lie here in every record of CUPTI 12 and 13.
_RECORD = struct.Struct("I12xQQ")
_NAME_OFFSET = 104
_BUFFER_BYTES = 256 * 1024
_FORCED = 1
_TOOLKIT_FOLDERS = ("/usr/local/cuda/lib64", "/usr/local/cuda/extras/CUPTI/lib64")
_REQUEST = CFUNCTYPE(None, POINTER(c_void_p), POINTER(c_size_t), POINTER(c_size_t))
_COMPLETE = CFUNCTYPE(None, c_void_p, c_uint32, c_void_p, c_size_t, c_size_t)

Kernels = list[tuple[str, int, int]]  # each one's name, start and end in nanoseconds


class TraceError(Exception):
    """CUPTI is missing, or a call to it failed."""


class KernelTrace:
    """Collects the kernels that run. CUPTI keeps its callbacks for good, so a process has one."""

    def __init__(self, on_kernel: Callable[[str, int, int], object] | None = None) -> None:
        """With `on_kernel`, none is kept."""
        self._on_kernel = on_kernel or (lambda *kernel: self._kernels.append(kernel))
        self._cupti = _load()
        self._lent: dict[int, Any] = {}
        self._free: list[Any] = []
        self._kernels: Kernels = []
        self._callbacks = _REQUEST(self._lend), _COMPLETE(self._read)
        self._call("cuptiActivityRegisterCallbacks", *self._callbacks)
        for kind in (_KERNEL, *_TRANSFERS):
            self._call("cuptiActivityEnable", kind)

    def take(self) -> Kernels:
        """The kernels that have ended since the last call, in the order of their starts."""
        self._call("cuptiActivityFlushAll", _FORCED)
        kernels, self._kernels = self._kernels, []
        return sorted(kernels, key=lambda kernel: kernel[1])

    def close(self) -> None:
        """CUPTI must not call into a Python that is ending."""
        for kind in (_KERNEL, *_TRANSFERS):
            self._call("cuptiActivityDisable", kind)
        self.take()

    def _call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._cupti, name)(*arguments):
            text = c_char_p()
            self._cupti.cuptiGetResultString(status, byref(text))
            raise TraceError(f"CUPTI answered {os.fsdecode(text.value or str(status))}")

    def _lend(self, address: Any, size: Any, most_records: Any) -> None:
        buffer = self._free.pop() if self._free else (ctypes.c_uint64 * (_BUFFER_BYTES // 8))()
        self._lent[ctypes.addressof(buffer)] = buffer
        address[0] = ctypes.addressof(buffer)
        size[0] = _BUFFER_BYTES
        most_records[0] = 0  # no limit

    def _read(self, context: int, stream: int, address: int, size: int, filled: int) -> None:
        buffer = self._lent.pop(address)
        record = c_void_p()
        while not self._cupti.cuptiActivityGetNextRecord(buffer, c_size_t(filled), byref(record)):
            at = record.value or 0
            kind, start, end = _RECORD.unpack_from(buffer, at - address)
            if 0 < start <= end and (kind == _KERNEL or kind in _TRANSFERS):
                self._on_kernel(_record_name(kind, at), start, end)
        self._free.append(buffer)


def _record_name(kind: int, address: int) -> str:
    if kind in _TRANSFERS:
        return _TRANSFERS[kind]
    name = c_char_p.from_address(address + _NAME_OFFSET).value
    return _readable(name) if name else "unnamed"


def _load() -> ctypes.CDLL:
    """Loads CUPTI: the copy that the framework has loaded, or a wheel's, or the toolkit's."""
    mapped = re.findall(rb"/.*/libcupti[^/\n]*$", Path("/proc/self/maps").read_bytes(), re.M)
    folders: list[Path] = []
    for entry in sys.path:
        folders += Path(entry).glob("nvidia/*/lib")
    folders += [Path(sys.prefix, "lib"), *map(Path, _TOOLKIT_FOLDERS)]
    files = [os.fsdecode(file) for file in mapped]
    for folder in folders:
        files += map(str, folder.glob("libcupti.so.*"))
    if not files:
        raise TraceError(
            "the environment has no CUPTI; add its wheel, such as nvidia-cuda-cupti-cu12"
        )
    try:
        return ctypes.CDLL(files[0])
    except OSError as error:
        raise TraceError(f"CUPTI cannot be loaded: {error}") from None


@cache
def _readable(name: bytes) -> str:
    if name.startswith(b"_Z"):
        demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
        demangle.restype = c_char_p
        name = demangle(name, None, None, None) or name
    return name.decode(errors="replace")
