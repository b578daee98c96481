"""A built virtual environment, and the files of its wheels."""

import csv
import hashlib
import os
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelbisect import nvidia


@dataclass(frozen=True)
class Environment:
    folder: Path

    @property
    def python(self) -> Path:
        return self.folder / "bin/python"

    @property
    def bytecode_folder(self) -> Path:
        """It exists only over a base, which must not be written to."""
        return self.folder / "bytecode"

    @cached_property
    def has_base(self) -> bool:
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
        return {
            package: [self.site_packages / name for name in self.files(package) if ".so" in name]
            for package in self.records
            if nvidia.library_of(package)
        }

    @cached_property
    def overlaps(self) -> dict[str, list[str]]:
        """The files that several wheels hold, as `nvidia/__init__.py`, with each one's size."""
        sizes = defaultdict(list)
        for record in self.records.values():
            for name, size in _recorded_sizes(record).items():
                sizes[name].append(size)
        return {name: each for name, each in sizes.items() if len(each) > 1}

    def files(self, package: str) -> list[str]:
        """What the package installed, relative to site-packages."""
        return recorded_files(self.records[package]) if package in self.records else []

    def top_level_modules(self, package: str) -> list[str]:
        roots = {name.partition("/")[0].partition(".")[0] for name in self.files(package)}
        return sorted(root for root in roots if root.isidentifier())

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
        """Changes when one of the wheel's files is edited, replaced or removed.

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
        """A wheel that records no size may have any."""
        return all(recorded not in ("", str(size)) for recorded in self.overlaps[overlap])


def copy_name(metadata: Path) -> str:
    package, status = canonicalize_name(metadata.parent.name.partition("-")[0]), metadata.stat()
    return f"{package}-{status.st_ino}-{status.st_mtime_ns}"


def recorded_files(record: Path) -> list[str]:
    return list(_recorded_sizes(record))


def _recorded_sizes(record: Path) -> dict[str, str]:
    """A size may be left empty."""
    with record.open(newline="", encoding="utf-8") as file:
        rows = (row for row in csv.reader(file) if row and not row[0].endswith(".pyc"))
        return {row[0]: "".join(row[2:3]) for row in rows}
