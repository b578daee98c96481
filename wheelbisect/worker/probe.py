"""Answers one question about the interpreter that runs it, as the last line of its output.

probe.py packages           what is installed, and where
probe.py version FILE       what one NVIDIA library says that it is
probe.py loads              which cuDNN, cuBLAS and NCCL files a job would get
"""

from __future__ import annotations

import ctypes
import json
import platform
import re
import runpy
import site
import sys
import sysconfig
from contextlib import suppress
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

_LIBRARIES = runpy.run_path(str(Path(__file__).with_name("libraries.py")))
_MAIN_FILES = ("libcublasLt.so.*", "libcudnn.so.*")
# Each makes cuDNN's shim open a sub-library, and needs no GPU.
_CUDNN_CHECKS = ("cudnnOpsVersionCheck", "cudnnCnnVersionCheck", "cudnnOpsInferVersionCheck")


def packages() -> dict[str, Any]:
    sites = {*site.getsitepackages(), site.getusersitepackages()}
    found = [each for each in metadata.distributions() if each.metadata["Name"]]
    return {
        "python": platform.python_version().rstrip("+"),
        "prefix": sys.prefix,
        "scripts": sysconfig.get_path("scripts"),
        "sites": [entry for entry in sys.path if entry in sites and Path(entry).is_dir()],
        "packages": [
            {
                "name": each.metadata["Name"],
                "version": each.version or "",
                "requires": each.requires or [],
                "info": str(getattr(each, "_path", "")),
            }
            for each in found
        ],
        "torch_cuda": _torch_cuda(),
    }


def version(file: str) -> dict[str, Any]:
    library = ctypes.CDLL(file)
    cuda = library.cudnnGetCudartVersion() if hasattr(library, "cudnnGetCudartVersion") else 0
    return {"version": _LIBRARIES["reported_versions"]([file]).get(file), "cuda": cuda // 1000}


def loads() -> dict[str, Any]:
    """Loads the NVIDIA libraries as a job would, and lists their files and versions.

    torch loads them itself. Other frameworks open the wheels' files by path.
    """
    try:
        import_module("torch")
    except ImportError:
        _load_wheel_files()
    for name in ("libcudnn.so.9", "libcudnn.so.8"):
        with suppress(OSError):
            cudnn = ctypes.CDLL(name)
            for check in _CUDNN_CHECKS:
                if hasattr(cudnn, check):
                    getattr(cudnn, check)()
            break
    versions = _LIBRARIES["reported_versions"](_LIBRARIES["mapped_files"]())
    return {"files": _LIBRARIES["mapped_files"](), "versions": versions}


def _load_wheel_files() -> None:
    for name in _MAIN_FILES:
        for entry in sys.path:
            for file in Path(entry, "nvidia").glob(f"*/lib/{name}"):
                ctypes.CDLL(str(file))


def _torch_cuda() -> str | None:
    """torch's CUDA version, from its files: a conda or source build requires no NVIDIA wheel."""
    for entry in sys.path:
        file = Path(entry, "torch/version.py")
        if file.is_file():
            found = re.search(r"(?m)^cuda\b.*= ['\"](\d+\.\d+)", file.read_text())
            return found[1] if found else None
    return None


if __name__ == "__main__":
    del sys.path[0]  # the worker's modules must not shadow the environment's
    questions: dict[str, Any] = {"packages": packages, "version": version, "loads": loads}
    print(f"\n{json.dumps(questions[sys.argv[1]](*sys.argv[2:]))}")
