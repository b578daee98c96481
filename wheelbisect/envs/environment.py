"""A built virtual environment: the files of its wheels, and its loader path."""

import csv
import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import PathDistribution
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelbisect import nvidia

# A copy of the shim that auditwheel put into another wheel, such as ctranslate2's.
_BUNDLED_SHIM = re.compile(r"libcudnn-[0-9a-f]+\.so\.(\d+\.\d+\.\d+)")

# Many wheels install these by mistake, and the user's own go by the same names.
_STRAYS = {"test", "tests", "doc", "docs", "examples", "benchmarks", "scripts", "conftest"}
_MAIN_LIBRARY = re.compile(r"lib(cudnn|cublas|cublasLt|nccl)\.so\.\d+")
_SOURCE_PAGES = ("source", "repository", "code", "home")
_REPOSITORY = re.compile(r"https://github\.com/[\w.-]+/[\w.-]+")


@dataclass(frozen=True)
class Environment:
    """A virtual environment on disk."""

    folder: Path

    @property
    def python(self) -> Path:
        return self.folder / "bin/python"

    @property
    def bytecode_folder(self) -> Path:
        """Where bytecode goes if a base or a working tree must not be written to."""
        return self.folder / "bytecode"

    @cached_property
    def keeps_bytecode_apart(self) -> bool:
        return self.bytecode_folder.exists()

    @cached_property
    def site_packages(self) -> Path:
        return next(self.folder.glob("lib/python3*/site-packages"))

    @cached_property
    def records(self) -> dict[str, Path]:
        """Each installed package's RECORD file."""
        return {
            canonicalize_name(record.parent.name.partition("-")[0]): record
            for record in self.site_packages.glob("*.dist-info/RECORD")
        }

    @cached_property
    def libraries(self) -> dict[str, list[Path]]:
        """The shared objects of each cuDNN, cuBLAS or NCCL wheel."""
        libraries = {}
        for package in self.records:
            name = nvidia.full_build(package) if self.has_only_jit_cudnn else package
            if nvidia.library_of(name):
                files = [file for file in self.files(package) if ".so" in file]
                libraries[name] = [self.site_packages / file for file in files]
        return libraries

    @cached_property
    def has_only_jit_cudnn(self) -> bool:
        """Then that wheel goes by the name of the full one."""
        return any(nvidia.full_build(package) not in self.records for package in self.records)

    @cached_property
    def outranked_libraries(self) -> list[Path]:
        """The NVIDIA libraries that conda's prefix has too.

        Its RPATH beats any path, but not a library that is already loaded.
        """
        prefix = self.python.resolve().parents[1]
        if not (prefix / "conda-meta").is_dir():
            return []
        outranked = []
        for files in self.libraries.values():
            for file in files:
                other = prefix / "lib" / file.name
                is_main = _MAIN_LIBRARY.fullmatch(file.name)
                if is_main and other.exists() and not other.samefile(file):
                    outranked.append(file)
        return sorted(outranked, reverse=True)

    @cached_property
    def overlaps(self) -> dict[str, list[str]]:
        """The files that several wheels hold, as `nvidia/__init__.py`, with each one's size."""
        sizes = defaultdict(list)
        for record in self.records.values():
            for name, size in _recorded_sizes(record).items():
                sizes[name].append(size)
        return {name: each for name, each in sizes.items() if len(each) > 1}

    def keep_bytecode_apart(self, shared: Path) -> None:
        """Sends all bytecode to `bytecode_folder`, and the standard library's on to `shared`.

        It uses a .pth file, since `python -I` would ignore a variable.
        """
        self.bytecode_folder.mkdir()
        line = f"import sys; sys.pycache_prefix = {str(self.bytecode_folder)!a}\n"
        (self.site_packages / "00_wheelbisect.pth").write_text(line)
        library = self.python.resolve().parents[1] / "lib" / self.site_packages.parent.name
        link = Path(f"{self.bytecode_folder}{library}")
        link.parent.mkdir(parents=True)
        link.symlink_to(shared)

    def files(self, package: str) -> list[str]:
        """What the package installed, relative to site-packages."""
        return recorded_files(self.records[package]) if package in self.records else []

    def top_level_modules(self, package: str) -> list[str]:
        roots = {name.partition("/")[0].partition(".")[0] for name in self.files(package)}
        return sorted(root for root in roots - _STRAYS if root.isidentifier())

    def page(self, package: str, words: Sequence[str]) -> str:
        """The URL in the package's metadata whose label has the earliest of these words."""
        if package not in self.records:
            return ""
        metadata = PathDistribution(self.records[package].parent).metadata
        pages = [page.partition(",")[::2] for page in metadata.get_all("Project-URL", [])]
        pages += [("home", url) for url in metadata.get_all("Home-page", [])]
        for word in words:
            for label, url in pages:
                if word in label.lower():
                    return str(url).strip()
        return ""

    def tracker(self, package: str) -> str:
        return self.page(package, ("issue", "bug", "tracker", *_SOURCE_PAGES))

    def release_notes(self, package: str) -> str:
        if notes := self.page(package, ("change", "release", "news", "history")):
            return notes
        source = _REPOSITORY.match(self.tracker(package))
        return f"{source[0]}/releases" if source else ""

    def is_binary(self, package: str) -> bool:
        """Whether a job can use it with no import: it holds a native program, or no Python."""
        if package not in self._binaries:
            self._binaries[package] = self._is_binary(package)
        return self._binaries[package]

    @cached_property
    def _binaries(self) -> dict[str, bool]:
        return {}

    def _is_binary(self, package: str) -> bool:
        paths = (self.site_packages / name for name in self.files(package))
        files = [path for path in paths if path.is_file()]
        programs = (file for file in files if file.parent.name == "bin")
        has_python = any(file.suffix == ".py" and file.stat().st_size for file in files)
        return not has_python or any(not file.read_bytes().startswith(b"#!") for file in programs)

    def holds_module(self, name: str, file: Path) -> bool:
        """Whether a top-level module's real file is the environment's own."""
        links = (*self.site_packages.glob(f"{name}.*"), self.site_packages / name / "__init__.py")
        return file.is_relative_to(self.folder.resolve()) or file in map(Path.resolve, links)

    def add_links(self, package: str, version: str, links: Iterable[tuple[str, Path]]) -> None:
        """Installs a library copy, under the names that its wheel would have."""
        info = self.site_packages / f"{package.replace('-', '_')}-{version}.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(
            f"Metadata-Version: 2.1\nName: {package}\nVersion: {version}\n"
        )
        with (info / "RECORD").open("w") as record:
            for name, file in links:
                (self.site_packages / name).parent.mkdir(parents=True, exist_ok=True)
                (self.site_packages / name).symlink_to(file)
                print(f"{name},,", file=record)

    def fingerprint(self, package: str, overlaps: Collection[str] = ()) -> str:
        """A digest that changes when one of the wheel's files is edited, replaced or removed.

        `overlaps` may have come from any of their wheels, so only a foreign size counts there.
        """
        digest = hashlib.sha256()
        for name in self.files(package):
            # What the installer writes itself differs between environments of the same wheel.
            if not name.startswith("..") and ".dist-info/" not in name:
                with suppress(OSError):
                    status = os.lstat(f"{self.site_packages}/{name}")
                    state = f"{status.st_size} {status.st_mtime_ns}"
                    if name in overlaps:
                        state = str(self._is_foreign_size(name, status.st_size))
                    digest.update(f"{name} {state}\n".encode())
        return digest.hexdigest()

    def shared_copy(self, package: str) -> str | None:
        """Names the unpacked copy that the package's files are hardlinks to, if they are."""
        metadata = self.records[package].with_name("METADATA")
        return copy_name(metadata) if metadata.stat().st_nlink > 1 else None

    def _is_foreign_size(self, overlap: str, size: int) -> bool:
        """Whether no wheel has the file in this size. One that records no size may have any."""
        return all(recorded not in ("", str(size)) for recorded in self.overlaps[overlap])


def copy_name(metadata: Path) -> str:
    package, status = canonicalize_name(metadata.parent.name.partition("-")[0]), metadata.stat()
    return f"{package}-{status.st_ino}-{status.st_mtime_ns}"


def recorded_files(record: Path) -> list[str]:
    return list(_recorded_sizes(record))


def _recorded_sizes(record: Path) -> dict[str, str]:
    """Each file in a RECORD, with its size, which may be empty."""
    with record.open(newline="", encoding="utf-8") as file:
        rows = (row for row in csv.reader(file) if row and not row[0].endswith(".pyc"))
        return {row[0]: "".join(row[2:3]) for row in rows}


def library_folders(environment: Environment, versions: Mapping[str, Version]) -> list[Path]:
    """What goes before the user's own entries on LD_LIBRARY_PATH.

    `libcudnn.so.9` is a shim. It opens its sub-libraries by name, trying `.so.9.x.y`, then
    `.so.9.x`, then `.so.9`. Wheels ship only the last, so a system install, which has the first,
    wins from anywhere on the search path. Links under the longer names, first on the path, close
    that gap.
    """
    folders = sorted(environment.site_packages.glob("nvidia/*/lib"))
    for package, files in environment.libraries.items():
        if nvidia.library_of(package) == "cudnn":
            shims = [versions[package], *bundled_shims(environment).values()]
            folders.insert(0, _link_folder(environment, files, shims))
    return folders


def bundled_shims(environment: Environment) -> dict[Path, Version]:
    """The real file of each cuDNN shim that a wheel bundles, and the version in its name."""
    shims = {}
    for file in environment.site_packages.glob("*.libs/*"):
        if match := _BUNDLED_SHIM.fullmatch(file.name):
            shims[file.resolve()] = Version(match[1])
    return shims


def _link_folder(environment: Environment, files: list[Path], shims: list[Version]) -> Path:
    folder = environment.folder / "cudnn-links"
    folder.mkdir(exist_ok=True)
    for file in files:
        for shim in shims:
            if file.name.endswith(f".so.{shim.major}"):
                for suffix in (f".{shim.minor}.{shim.micro}", f".{shim.minor}"):
                    with suppress(FileExistsError):
                        (folder / (file.name + suffix)).symlink_to(file)
    return folder
