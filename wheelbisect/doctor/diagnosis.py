"""All of `doctor`: the checks that a run makes first, and those that its plan would make."""

import sys
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import asdict

from wheelbisect import nvidia
from wheelbisect.config.settings import Config
from wheelbisect.doctor.fit import check_fit
from wheelbisect.doctor.preflight import Preflight
from wheelbisect.documents import Check, Copy, Diagnosis
from wheelbisect.packages.index.listing import Index
from wheelbisect.packages.index.sources import Sources
from wheelbisect.packages.local import local_wheels
from wheelbisect.packages.torch_builds import TorchBuild, TorchBuilds
from wheelbisect.system.base import Base, read_base
from wheelbisect.system.host import this_platform
from wheelbisect.system.libraries import LibraryCopy, Source, copy_under, system_copies
from wheelbisect.system.processes import ProbeError, probe
from wheelbisect.version import TOOL


def examine(config: Config, first: Preflight) -> Diagnosis:
    base = read_base(config.base) if config.base else None
    own_torch = _own_torch(config, base)
    copies = find_copies(base)
    checks = [*first.checks, *_range_checks(config, first, own_torch), *check_copies(copies)]
    if base:
        checks += check_loads(base)
    return Diagnosis(
        **asdict(first.describe()),
        tool=TOOL,
        can_run=all(check.status != "error" for check in checks),
        checks=checks,
        copies=copies,
    )


def _range_checks(
    config: Config, first: Preflight, own_torch: TorchBuild | None
) -> Iterator[Check]:
    old_driver = any(c.subject == "driver" and c.status == "error" for c in first.checks)
    if first.gpu and config.gpu is not None and not old_driver:
        yield from check_fit(config, first.gpu, own_torch)


def _own_torch(config: Config, base: Base | None) -> TorchBuild | None:
    local = local_wheels(config, base)  # this also refuses a folder that holds no library
    with closing(Index(Sources((), ()), this_platform(), local)) as index:
        wheel = index.in_base.get("torch")
        if not base or not wheel:
            return None
        return TorchBuilds(index, base.torch_cuda).read(wheel)


class _Loaded(Struct):
    files: list[str]
    versions: dict[str, str]


def find_copies(base: Base | None) -> list[Copy]:
    """Finds the NVIDIA libraries of the system, and of the base or else the tool's own Python."""
    sites = base.sites if base else [Path(entry) for entry in sys.path]
    copies = []
    for library in nvidia.TITLES:
        sources: dict[Path, tuple[LibraryCopy, Source]] = {}
        for site in sites:
            if in_wheel := copy_under(library, site / "nvidia"):
                sources[in_wheel.folder.resolve()] = (in_wheel, Source.WHEEL)
        for copy, source in system_copies(library):
            sources.setdefault(copy.folder.resolve(), (copy, source))
        for copy, source in sources.values():
            copies.append(Copy(library, _version(copy), str(copy.folder), source.value))
    return copies


def check_copies(copies: list[Copy]) -> Iterator[Check]:
    for copy in copies:
        name = f"{nvidia.TITLES[copy.library]} {copy.version or 'that does not load'}"
        message = f"{name} is in {copy.folder}, from {copy.source}"
        if copy.source in (Source.WHEEL, Source.TOOLKIT):
            yield Check("libraries", "ok", message)
        else:
            yield Check(
                "libraries",
                "warning",
                f"{message}, and can shadow a venv's",
                "wheelbisect keeps it out of its own environments. To see whether your job gets"
                f" it, add --base VENV; to time it, put `system` in --{copy.library}.",
            )
    if not copies:
        yield Check("libraries", "ok", "no other cuDNN, cuBLAS or NCCL was found")


def check_loads(base: Base) -> Iterator[Check]:
    """Checks which libraries the base loads with this shell's variables, as the user's job does."""
    try:
        loaded = probe(base.python, ["loads"], _Loaded, {})
    except ProbeError as error:
        yield Check("base", "error", f"the base cannot load its libraries: {error}", "Fix it.")
        return
    homes = [base.prefix.resolve(), *base.sites]
    for library, pattern in nvidia.LIBRARY_FILES.items():
        folders: dict[Path, list[str]] = {}
        for file in loaded.files:
            if pattern.match(Path(file).name):
                folders.setdefault(Path(file).parent, []).append(file)
        has_own = any(nvidia.library_of(package) == library for package in base.packages)
        for folder, files in folders.items():
            versions = [loaded.versions[file] for file in files if loaded.versions.get(file)]
            version = versions[0] if versions else ""
            names = ", ".join(sorted(Path(file).name for file in files))
            title = f"{nvidia.TITLES[library]} {version}".strip()
            message = f"the base loads {title} from {folder}: {names}"
            if has_own and not any(map(folder.is_relative_to, homes)):
                tip = (
                    "That is not its own wheel. Take the folder off LD_LIBRARY_PATH, or uninstall"
                    " the system's copy."
                )
                yield Check("base", "warning", message, tip)
            else:
                yield Check("base", "ok", message)
    if not loaded.files:
        yield Check("base", "ok", "the base loads no cuDNN, cuBLAS or NCCL")


def _version(copy: LibraryCopy) -> str | None:
    with suppress(ProbeError):
        return copy.ask_version()[0]
    return None
