"""The environment variables of a worker: the user's own, plus what isolation needs."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from wheelbisect.config.variables import DROPPED, JIT_CACHES, JIT_CACHES_IF_SET
from wheelbisect.measure.specs import BuiltCell
from wheelbisect.system.gpu import Gpu

VIEW = "view"  # of the job's folder, where it has one


def worker_variables(built: BuiltCell, gpu: Gpu | None) -> dict[str, str]:
    environment = built.environment
    variables = dict(os.environ)
    for name in (*DROPPED, *built.variables):
        variables.pop(name, None)
    variables |= {name: value for name, value in built.variables.items() if value}
    if "matplotlib_inline" in variables.get("MPLBACKEND", ""):  # only a notebook's kernel has it
        del variables["MPLBACKEND"]
    variables["VIRTUAL_ENV"] = str(environment.folder)
    variables |= gpu.variables if gpu else {"CUDA_VISIBLE_DEVICES": ""}
    _prepend(variables, "PATH", [environment.python.parent])
    # The driver may be in the user's part.
    _prepend(variables, "LD_LIBRARY_PATH", built.library_folders)
    _prepend(variables, "LD_PRELOAD", environment.outranked_libraries)
    if environment.keeps_bytecode_apart:
        variables["PYTHONPYCACHEPREFIX"] = str(environment.bytecode_folder)
    if environment.has_only_jit_cudnn:  # or its shim would look for the other sub-libraries
        variables["CUDNN_LIB_CONFIG"] = "GRAPH_JIT_ONLY"
    if built.caveat:
        variables["PYTORCH_SKIP_CUDNN_COMPATIBILITY_CHECK"] = "1"
    return variables


def jit_variables(folder: Path) -> dict[str, str]:
    names = [*JIT_CACHES, *(name for name in JIT_CACHES_IF_SET if name in os.environ)]
    return {name: str(folder / name.lower()) for name in names}


def make_jit_folders(folder: Path) -> None:
    for cache in jit_variables(folder).values():
        Path(cache).mkdir(parents=True, exist_ok=True)


def jit_files(folder: Path) -> Iterator[Path]:
    """The files in the JIT caches and the view under this folder."""
    for name in (*JIT_CACHES, *JIT_CACHES_IF_SET, VIEW):
        for file in (folder / name.lower()).rglob("*"):
            if not file.is_symlink() and file.is_file():
                yield file


def _prepend(variables: dict[str, str], name: str, folders: Sequence[Path]) -> None:
    if not folders:
        return
    entries = [str(folder) for folder in folders]
    if variables.get(name):
        entries.append(variables[name])
    variables[name] = ":".join(entries)
