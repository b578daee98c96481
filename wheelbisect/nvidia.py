"""The NVIDIA libraries that have an axis of their own, and the names of their wheels."""

import re
from collections.abc import Collection, Iterable

from packaging.utils import canonicalize_name
from packaging.version import Version

TITLES = {"cudnn": "cuDNN", "cublas": "cuBLAS", "nccl": "NCCL"}
TRACKERS = {
    "cudnn": "https://github.com/NVIDIA/cudnn-frontend/issues",
    "cublas": "https://developer.nvidia.com/bugs",
    "nccl": "https://github.com/NVIDIA/nccl/issues",
}
RELEASE_NOTES = {
    "cudnn": "https://docs.nvidia.com/deeplearning/cudnn/backend/latest/release-notes.html",
    "cublas": "https://docs.nvidia.com/cuda/cuda-toolkit-release-notes/index.html",
    "nccl": "https://docs.nvidia.com/deeplearning/nccl/release-notes/index.html",
}
CUDA_MAJORS = (12, 13)
OLDEST_DRIVERS = {12: 525, 13: 580}
BLACKWELL = 100  # the first sm that builds before CUDA 12.8 have no kernels for
# NCCL's network and tuner plugins, such as libnccl-net.so, belong to the machine.
LIBRARY_FILES = {
    "cudnn": re.compile(r"libcudnn([_-]\w+)?\.so"),
    "cublas": re.compile(r"libcublas(Lt)?(-\w+)?\.so"),
    "nccl": re.compile(r"libnccl(-[0-9a-f]{8})?\.so"),
}

_CUDA_IN_NAME = re.compile(r"nvidia-.*-cu(\d+)|(?:jax|cupy)-cuda(\d\d).*")
_PACKAGE = re.compile(rf"nvidia-({'|'.join(TITLES)})(?:-cu(\d+))?")
# Not every nvidia-* is: nvidia-ml-py, nvidia-cudnn-frontend and nvidia-dali are the user's own.
_WITH_TORCH = re.compile(
    r"nvidia-(cublas|cuda-(cupti|nvrtc|runtime)|cudnn(-jit)?|cufft|cufile|curand|cusolver"
    r"|cusparse(lt)?|nccl|nvjitlink|nvshmem|nvtx)(-cu\d+)?"
    r"|(pytorch-)?triton|cuda-(toolkit|bindings)"
)
_FULL, _JIT = "nvidia-cudnn-cu", "nvidia-cudnn-jit-cu"


def package_name(library: str, cuda: int) -> str:
    if library == "cublas" and cuda >= 13:
        return "nvidia-cublas"
    return f"nvidia-{library}-cu{cuda}"


def jit_build(package: str) -> str:
    """The name of cuDNN's small wheel, for that of the full one. Any other stays as it is."""
    return package.replace(_FULL, _JIT)


def full_build(package: str) -> str:
    return package.replace(_JIT, _FULL)


def wheel_folder(library: str, cuda: int) -> str:
    """Where the library's wheel puts its files, and so where frameworks look for them."""
    return f"nvidia/cu{cuda}/lib" if library == "cublas" and cuda >= 13 else f"nvidia/{library}/lib"


def library_of(package: str) -> str | None:
    match = _PACKAGE.fullmatch(package)
    return match[1] if match else None


def comes_with_torch(package: str) -> bool:
    """Whether each torch release pins this package to one version."""
    return bool(_WITH_TORCH.fullmatch(package))


def axis_key(name: str) -> str:
    """One spelling for an axis: `cudnn` for any cuDNN wheel, or else the package's name."""
    package = canonicalize_name(name.strip())
    return library_of(package) or package


def cuda_of(package: str) -> int | None:
    match = _PACKAGE.fullmatch(package)
    return int(match[2] or 13) if match else None


def is_overwritten(package: str, cuda: int | None, installed: Collection[str]) -> bool:
    """Whether the same wheel is also installed for this CUDA major: both hold the same files."""
    twin = re.sub(r"(?<=-cu)\d+$", str(cuda), package)
    return package.startswith("nvidia-") and twin != package and twin in installed


def cuda_implied_by(packages: Iterable[str]) -> int | None:
    """The CUDA major that these packages were built for, if they agree on one."""
    majors = set()
    for package in packages:
        if match := _CUDA_IN_NAME.fullmatch(package):
            majors.add(int(match[1] or match[2]))
        elif major := cuda_of(package):
            majors.add(major)
        elif package == "ctranslate2":
            majors.add(12)
    return majors.pop() if len(majors) == 1 else None


def card_refuses(package: str, version: Version, sm: int) -> str | None:
    """Why a release cannot run on a GPU of this compute capability, or None if it can."""
    if library_of(package) == "cudnn" and version.release[:2] >= (9, 11) and sm < 75:
        return f"cuDNN 9.11 and later need sm_75 or newer, and this GPU is sm_{sm}"
    return None
