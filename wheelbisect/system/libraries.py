"""Copies of cuDNN, cuBLAS and NCCL that are no wheel: the system's, or one unpacked in a folder."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from msgspec import Struct

from wheelbisect import nvidia
from wheelbisect.system.processes import ProbeError, probe

# The file that answers the version call.
_MAIN = {"cudnn": "libcudnn", "cublas": "libcublasLt", "nccl": "libnccl"}
_SONAME = re.compile(r"(lib\w+)\.so\.(\d+)")
# Where NVIDIA's archives, wheels, toolkits and Debian packages keep their libraries.
_LAYOUTS = ("lib*", "*/lib*", "nvidia/*/lib", "targets/*/lib", "usr/lib/*-linux-gnu")
_TOOLKIT = Path("/usr/local/cuda/lib64")


class Source(StrEnum):
    """Where a copy of a library was found, in the words that `doctor` prints."""

    WHEEL = "a wheel"
    LIBRARY_PATH = "LD_LIBRARY_PATH"
    LOADER_CACHE = "the loader's cache"
    TOOLKIT = "the CUDA toolkit"


class _Said(Struct):
    version: str | None
    cuda: int


@dataclass(frozen=True)
class LibraryCopy:
    """The files of one library in one folder."""

    library: str
    folder: Path
    files: dict[str, Path]  # by the name that a wheel would give each

    def ask_version(self) -> tuple[str, int | None]:
        """The three-part version that it reports, and the CUDA major it was built for, if known."""
        main = next(name for name in self.files if name.startswith(f"{_MAIN[self.library]}.so"))
        path = ":".join(filter(None, [str(self.folder), os.environ.get("LD_LIBRARY_PATH")]))
        variables = {"LD_LIBRARY_PATH": path, "LD_PRELOAD": ""}
        said = probe(Path(sys.executable), ["version", str(self.files[main])], _Said, variables)
        if not said.version:
            raise ProbeError(f"{main} gives no version")
        cuda = int(said.version.partition(".")[0]) if self.library == "cublas" else said.cuda
        return said.version, cuda or None


def copy_in(library: str, folder: Path) -> LibraryCopy | None:
    """The copy of a library that lies directly in a folder. Of several majors, the newest."""
    found: dict[tuple[str, int], Path] = {}
    for file in sorted(folder.glob(f"lib{library}*.so.*")):
        match = _SONAME.match(file.name)
        if match and nvidia.LIBRARY_FILES[library].match(file.name) and file.is_file():
            found.setdefault((match[1], int(match[2])), file.resolve())
    newest = max((major for stem, major in found if stem == _MAIN[library]), default=None)
    files = {f"{stem}.so.{major}": file for (stem, major), file in found.items() if major == newest}
    return LibraryCopy(library, folder, files) if files else None


def copy_under(library: str, folder: Path) -> LibraryCopy | None:
    """The first copy of a library in a folder, or in its usual subfolders."""
    folders = [folder]
    for layout in _LAYOUTS:
        folders += sorted(folder.glob(layout))
    for each in folders:
        if copy := copy_in(library, each):
            return copy
    return None


def system_copies(library: str) -> Iterator[tuple[LibraryCopy, Source]]:
    """The system's copies of a library in the loader's order, each with how it would be found."""
    seen: set[frozenset[Path]] = set()
    for folder, how in _system_folders(library):
        copy = copy_in(library, folder)
        if not copy:
            continue
        files = frozenset(copy.files.values())
        if files not in seen:
            seen.add(files)
            yield copy, how


def _system_folders(library: str) -> Iterator[tuple[Path, Source]]:
    for entry in filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")):
        yield Path(entry).absolute(), Source.LIBRARY_PATH
    ldconfig = shutil.which("ldconfig", path=f"{os.environ.get('PATH')}:/sbin:/usr/sbin")
    if ldconfig:
        listed = subprocess.run([ldconfig, "-p"], capture_output=True).stdout
        for folder in re.findall(rf"=> (.*)/{_MAIN[library]}\.so", os.fsdecode(listed)):
            yield Path(folder), Source.LOADER_CACHE
    yield _TOOLKIT, Source.TOOLKIT
