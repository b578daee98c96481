"""Reports which NVIDIA libraries and Python modules a process has really loaded."""

from __future__ import annotations

import ctypes
import os
import re
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path

_MAPPED = re.compile(rb"/.*/lib(?:cudnn|cublas|nccl)[^/]*")
_ANSWERS_VERSION = re.compile(r"lib(cudnn|cublasLt|nccl)\.so[.\d]*")


def mapped_files(process: int | str = "self") -> list[str]:
    """The cuDNN, cuBLAS and NCCL files that a process has mapped."""
    lines = Path(f"/proc/{process}/maps").read_bytes().split(b"\n")
    paths = {line[line.find(b"/") :] for line in lines}
    return sorted(map(os.fsdecode, filter(_MAPPED.fullmatch, paths)))


def module_files(names: Iterable[str]) -> dict[str, str]:
    """The file of each of these modules that is imported; a namespace package has none."""
    files = {n: getattr(sys.modules[n], "__file__", None) for n in names if n in sys.modules}
    return {name: str(Path(file).resolve()) if file else "" for name, file in files.items()}


def reported_versions(files: Iterable[str]) -> dict[str, str]:
    """The version that each main library among the mapped files reports."""
    versions = {}
    for file in files:
        if version := _ask_version(file):
            versions[file] = version
    return versions


@cache
def _ask_version(file: str) -> str | None:
    match = _ANSWERS_VERSION.fullmatch(Path(file).name)
    if not match:
        return None
    try:
        library = ctypes.CDLL(file, mode=os.RTLD_NOLOAD | os.RTLD_LAZY)
        if match[1] == "nccl":
            answer = ctypes.c_int()
            library.ncclGetVersion(ctypes.byref(answer))
            code = answer.value
        else:
            code = getattr(library, f"{match[1]}GetVersion")()
    except (OSError, AttributeError):
        return None
    major, rest = divmod(code, 10_000 if code >= 10_000 else 1000)  # cuDNN 8 has four digits
    return f"{major}.{rest // 100}.{rest % 100}"
