"""The NVIDIA libraries that have an axis of their own, and the names of their wheels."""

import re

from packaging.utils import canonicalize_name

TITLES = {"cudnn": "cuDNN", "cublas": "cuBLAS", "nccl": "NCCL"}
CUDA_MAJORS = (12, 13)

_PACKAGE = re.compile(rf"nvidia-({'|'.join(TITLES)})(?:-cu(\d+))?")


def package_name(library: str, cuda: int) -> str:
    if library == "cublas" and cuda >= 13:
        return "nvidia-cublas"
    return f"nvidia-{library}-cu{cuda}"


def library_of(package: str) -> str | None:
    match = _PACKAGE.fullmatch(package)
    return match[1] if match else None


def comes_with_torch(package: str) -> bool:
    """Each torch release pins these to one version."""
    return package.startswith("nvidia-") or package in ("triton", "cuda-toolkit", "cuda-bindings")


def axis_key(name: str) -> str:
    """One spelling for an axis: `cudnn` for any cuDNN wheel, or else the package's name."""
    package = canonicalize_name(name.strip())
    return library_of(package) or package


def cuda_of(package: str) -> int | None:
    match = _PACKAGE.fullmatch(package)
    return int(match[2] or 13) if match else None
