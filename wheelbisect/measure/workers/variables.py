"""The environment variables of a worker: the user's own, plus what isolation needs."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from wheelbisect.envs.environment import Environment
from wheelbisect.system.gpu import Gpu

# By default all environments share these, so whichever ran first would pay for the others.
_JIT_CACHES = (
    "CUDA_CACHE_PATH",
    "PYTORCH_KERNEL_CACHE_PATH",
    "TORCHINDUCTOR_CACHE_DIR",
    "TORCH_EXTENSIONS_DIR",
    "TRITON_CACHE_DIR",
    "CUPY_CACHE_DIR",
    "NUMBA_CACHE_DIR",
)
_JIT_CACHES_IF_SET = ("JAX_COMPILATION_CACHE_DIR",)
VIEW = "view"  # of the job's folder, where it has one
# Without bytecode, compiling Python would be charged to every first call.
_DROPPED = ("PYTHONHOME", "PYTHONDONTWRITEBYTECODE", "PYTHONPYCACHEPREFIX")


def worker_variables(
    environment: Environment, library_folders: Sequence[Path], gpu: Gpu | None, skip_check: bool
) -> dict[str, str]:
    variables = {name: value for name, value in os.environ.items() if name not in _DROPPED}
    if "matplotlib_inline" in variables.get("MPLBACKEND", ""):  # only a notebook's kernel has it
        del variables["MPLBACKEND"]
    variables["VIRTUAL_ENV"] = str(environment.folder)
    variables["CUDA_VISIBLE_DEVICES"] = ",".join(gpu.visible) if gpu else ""
    _prepend(variables, "PATH", [environment.python.parent])
    _prepend(variables, "LD_LIBRARY_PATH", library_folders)  # the driver may be in the user's part
    if environment.has_base:
        variables["PYTHONPYCACHEPREFIX"] = str(environment.bytecode_folder)
    if skip_check:
        variables["PYTORCH_SKIP_CUDNN_COMPATIBILITY_CHECK"] = "1"
    return variables


def jit_variables(folder: Path) -> dict[str, str]:
    names = [*_JIT_CACHES, *(name for name in _JIT_CACHES_IF_SET if name in os.environ)]
    return {name: str(folder / name.lower()) for name in names}


def make_jit_folders(folder: Path) -> None:
    for cache in jit_variables(folder).values():
        Path(cache).mkdir(parents=True, exist_ok=True)


def jit_files(folder: Path) -> Iterator[Path]:
    caches = (folder / name.lower() for name in (*_JIT_CACHES, *_JIT_CACHES_IF_SET, VIEW))
    files = (file for cache in caches for file in cache.rglob("*"))
    return (file for file in files if not file.is_symlink() and file.is_file())


def _prepend(variables: dict[str, str], name: str, folders: Sequence[Path]) -> None:
    if folders:
        variables[name] = ":".join(filter(None, [*map(str, folders), variables.get(name)]))
