"""Checks that a sample ran the environment's own libraries, and whether it used them at all."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.version import Version

from wheelbisect import nvidia
from wheelbisect.envs.environment import Environment, bundled_shims
from wheelbisect.measure.workers.process import Event, decode_events
from wheelbisect.model import Loaded

# The shim and the graph library are mapped by an import or a version call. These need real work.
_CUDNN_ENGINES = re.compile(r"libcudnn_(engines|ops|cnn|adv|heuristic)")

_SITE = Path(__file__).parents[2] / "worker/site"
_INITIALISED = re.compile(rb"calling init: (.*/lib(?:cudnn|cublas|nccl)[^/\n]*)$", re.MULTILINE)

_SIGNS_OF_WORK = {
    "cublas": re.compile(rb"matmul|gemm|gemv|trsm|getr|dot|axpy|nrm2|syrk"),
    # A communicator of one rank only copies.
    "nccl": re.compile(rb"nranks (?!1\b)\d+\b.*init complete"),
}
_READ_LIMIT = 8 * 1024 * 1024


@dataclass
class Proof:
    """What a sample loaded and used, and what is wrong with that, if anything."""

    loaded: dict[str, Loaded] = field(default_factory=dict)
    used: set[str] = field(default_factory=set)
    unimported: list[str] = field(default_factory=list)
    problem: str = ""


def check_proof(
    events: Sequence[Event],
    environment: Environment,
    versions: Mapping[str, Version],
    modules: Mapping[str, Sequence[str]],
) -> Proof:
    """Checks what a sample's processes loaded against its environment.

    `modules` holds the top-level modules of each axis that is no NVIDIA library.
    """
    mapped: set[Path] = set()
    reported: dict[Path, str] = {}
    imported: set[tuple[str, str]] = set()
    for event in events:
        mapped.update(map(Path, event.files))
        reported.update({Path(file): version for file, version in event.versions.items()})
        imported.update(event.modules.items())
    proof = Proof()
    problems = []
    for name, file in sorted(imported):
        if file and not environment.holds_module(name, Path(file)):
            problems.append(f"{file} was imported instead of the environment's copy")
    seen = {name for name, _ in imported}
    for package, names in modules.items():
        if names and seen.isdisjoint(names) and not environment.is_binary(package):
            proof.unimported.append(package)
    for package, files in environment.libraries.items():
        pattern = nvidia.LIBRARY_FILES[nvidia.library_of(package) or ""]
        loaded = sorted(file for file in mapped if pattern.match(file.name))
        for path in _foreign_files(loaded, environment):
            problems.append(
                f"{path} was loaded, which is not part of {package} {versions[package]}"
            )
        own = [file for file in files if file.resolve() in loaded]
        if not own:
            continue
        version = _reported_version(own, reported)
        if version and Version(version).release != (*versions[package].release, 0, 0)[:3]:
            problems.append(f"{own[0]} reports version {version}, not {versions[package]}")
        paths = sorted(str(file.relative_to(environment.site_packages)) for file in own)
        proof.loaded[package] = Loaded(version, paths)
        if any(_CUDNN_ENGINES.match(file.name) for file in own):
            proof.used.add(package)
    proof.problem = problems[0] if problems else ""
    return proof


def _foreign_files(loaded: Sequence[Path], environment: Environment) -> list[Path]:
    """The loaded files that are not the environment's.

    A bundled shim passes: it holds no kernels, and the sub-libraries that it opens are checked.
    """
    own: set[Path] = set()
    for files in environment.libraries.values():
        own.update(file.resolve() for file in files)
    return [file for file in loaded if file not in own and file not in bundled_shims(environment)]


def _reported_version(files: Sequence[Path], reported: Mapping[Path, str]) -> str | None:
    for file in files:
        if version := reported.get(file.resolve()):
            return version
    return None


def child_variables(folder: Path, modules: Sequence[str], own: Mapping[str, str]) -> dict[str, str]:
    """The variables that make the job's children report what they load.

    A Python child reports through `worker/site/sitecustomize.py`.
    The dynamic loader's own log covers the rest: other programs, `python -I`, forks, and processes
    that end abruptly.
    """
    python_path = str(_SITE)
    if inherited := own.get("PYTHONPATH", os.environ.get("PYTHONPATH")):
        python_path += f":{inherited}"
    return {
        "PYTHONPATH": python_path,
        "WHEELBISECT_WITNESS": str(folder / "witness"),
        "WHEELBISECT_MODULES": " ".join(modules),
        "LD_DEBUG": "files",
        "LD_DEBUG_OUTPUT": str(folder / "loader"),
    }


def child_events(folder: Path) -> Iterator[Event]:
    for witness in folder.glob("witness"):
        yield from decode_events(witness.read_bytes().splitlines())
    for log in folder.glob("loader.*"):
        if found := _INITIALISED.findall(log.read_bytes()):
            yield Event("proof", files=[os.path.realpath(os.fsdecode(file)) for file in found])


def traceable(packages: Iterable[str]) -> list[str]:
    return [package for package in packages if nvidia.library_of(package) in _SIGNS_OF_WORK]


def trace_variables(folder: Path) -> dict[str, str]:
    """The variables that make cuBLAS and NCCL log their calls.

    torch maps both at import, so only their logs show whether they did any work. Logging is slow:
    a traced process is never timed.
    """
    return {
        "CUBLASLT_LOG_LEVEL": "2",  # the calls that launch kernels
        "CUBLASLT_LOG_FILE": str(folder / "cublas-lt-%i.trace"),
        "CUBLAS_LOGINFO_DBG": "1",
        "CUBLAS_LOGDEST_DBG": str(folder / "cublas.trace"),
        "NCCL_DEBUG": "INFO",
        "NCCL_DEBUG_SUBSYS": "INIT",
        "NCCL_DEBUG_FILE": str(folder / "nccl-%p.trace"),
    }


def traced_work(packages: Iterable[str], folder: Path) -> set[str]:
    found = set()
    for package in traceable(packages):
        library = nvidia.library_of(package) or ""
        for trace in folder.glob(f"{library}*.trace"):
            with trace.open("rb") as file:
                text = file.read(_READ_LIMIT).lower()
            if _SIGNS_OF_WORK[library].search(text):
                found.add(package)
    return found
