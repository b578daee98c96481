"""Other copies of cuDNN, cuBLAS and NCCL on this machine, and the ones that a base really loads."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from wheelbisect import nvidia
from wheelbisect.doctor.check import Check
from wheelbisect.doctor.surroundings import Surroundings
from wheelbisect.envs.base import Base
from wheelbisect.envs.copies import LibraryCopy, copy_under, system_copies
from wheelbisect.envs.probe import ProbeError, probe

_WHEEL = "a wheel"


class Copy(Struct):
    library: str
    version: str | None
    folder: str
    source: str  # how the loader finds it


class _Loaded(Struct):
    files: list[str]
    versions: dict[str, str]


def check_preloads(here: Surroundings) -> Iterator[Check]:
    """The one kind of copy that an environment's loader path cannot keep out."""
    for file, setting in here.preloaded.items():
        for library, pattern in nvidia.LIBRARY_FILES.items():
            if pattern.match(Path(file).name):
                yield Check(
                    "libraries",
                    "warning",
                    f"{setting} puts {file} in place of every cell's {nvidia.TITLES[library]}",
                    f"Take it out of {setting}, or those cells will be wrong-library.",
                )


def find_copies(base: Base | None) -> list[Copy]:
    """The system's, and the wheels of the base or else of the Python that runs the tool."""
    sites = base.sites if base else [Path(entry) for entry in sys.path]
    copies = []
    for library in nvidia.TITLES:
        found = filter(None, (copy_under(library, site / "nvidia") for site in sites))
        sources = {copy.folder.resolve(): (copy, _WHEEL) for copy in found}
        for copy, source in system_copies(library):
            sources.setdefault(copy.folder.resolve(), (copy, source))
        copies += [Copy(library, _version(c), str(c.folder), how) for c, how in sources.values()]
    return copies


def check_copies(copies: list[Copy]) -> Iterator[Check]:
    for copy in copies:
        name = f"{nvidia.TITLES[copy.library]} {copy.version or 'that does not load'}"
        message = f"{name} is in {copy.folder}, from {copy.source}"
        if copy.source in (_WHEEL, "the CUDA toolkit"):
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
    """With this shell's variables, as the user's own job would run."""
    try:
        loaded = probe(base.python, ["loads"], _Loaded, {})
    except ProbeError as error:
        yield Check("base", "error", f"the base cannot load its libraries: {error}", "Mend it.")
        return
    homes = [base.prefix.resolve(), *base.sites]
    for library, pattern in nvidia.LIBRARY_FILES.items():
        folders: dict[Path, list[str]] = {}
        for file in filter(lambda name: pattern.match(Path(name).name), loaded.files):
            folders.setdefault(Path(file).parent, []).append(file)
        has_own = any(nvidia.library_of(package) == library for package in base.packages)
        for folder, files in folders.items():
            version = next(filter(None, map(loaded.versions.get, files)), "")
            names = ", ".join(sorted(Path(file).name for file in files))
            title = f"{nvidia.TITLES[library]} {version}".strip()
            message = f"the base loads {title} from {folder}: {names}"
            if has_own and not any(map(folder.is_relative_to, homes)):
                tip = "That is not its own wheel. Take the folder off LD_LIBRARY_PATH, or uninstall"
                yield Check("base", "warning", message, f"{tip} the system's copy.")
            else:
                yield Check("base", "ok", message)
    if not loaded.files:
        yield Check("base", "ok", "the base loads no cuDNN, cuBLAS or NCCL")


def _version(copy: LibraryCopy) -> str | None:
    with suppress(ProbeError):
        return copy.ask_version()[0]
    return None
