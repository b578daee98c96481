"""Releases that no index supplies: a base's packages, and library copies named in a range.

Each gets a wheel that holds only metadata, so that it can be chosen and resolved like any other.
"""

import hashlib
import io
import re
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from packaging.version import Version
from unearth import Link

from wheelbisect import nvidia
from wheelbisect.config.ranges import SYSTEM
from wheelbisect.config.settings import Config
from wheelbisect.errors import BadInputError
from wheelbisect.packages.index.wheels import IN_BASE, Wheel
from wheelbisect.system.base import Base
from wheelbisect.system.disk import write_whole
from wheelbisect.system.libraries import LibraryCopy, copy_in, copy_under, system_copies
from wheelbisect.system.processes import ProbeError


def local_wheels(config: Config, base: Base | None) -> list[Wheel]:
    wheels = list(base_wheels(base, config.cache_dir)) if base else []
    for library in config.libraries:
        copies = {place: _find(library, place) for place in config.places(library)}
        has_wheel = any(nvidia.library_of(wheel.package) == library for wheel in wheels)
        own = copy_in(library, base.prefix / "lib") if base and base.is_conda else None
        if own and not has_wheel:
            copies[IN_BASE] = own
        labels: set[str] = set()
        for place, copy in copies.items():
            label = ".".join(re.findall("[a-z0-9]+", Path(place).name.lower())) or "folder"
            if label in labels:
                label = f"{label}.{len(labels)}"
            labels.add(label)
            wheels += _copy_wheels(copy, place, label, config.cache_dir)
    return wheels


def base_wheels(base: Base, cache_dir: Path) -> Iterator[Wheel]:
    listed = [(name, str(installed.version)) for name, installed in base.packages.items()]
    folder = _stub_folder(cache_dir, listed)
    for name, installed in base.packages.items():
        yield replace(_stub(folder, name, installed.version), installed=installed.requirements)


def _find(library: str, place: str) -> LibraryCopy:
    title = nvidia.TITLES[library]
    if place == SYSTEM:
        if found := next(system_copies(library), None):
            return found[0]
        raise BadInputError(
            f"this machine has no system {title}",
            "None is on LD_LIBRARY_PATH, in the loader's cache or in the CUDA toolkit."
            " Give its folder instead.",
        )
    if copy := copy_under(library, Path(place)):
        return copy
    cause = f"{place} holds no {title}" if Path(place).is_dir() else f"{place} is no folder"
    raise BadInputError(cause, f"Give the unpacked folder that holds lib/lib{library}.so.*")


def _copy_wheels(copy: LibraryCopy, place: str, label: str, cache_dir: Path) -> Iterator[Wheel]:
    """The stub wheels of a library copy, one for each CUDA major that it may belong to."""
    try:
        release, cuda = copy.ask_version()
    except ProbeError as error:
        raise BadInputError(
            f"cannot load the {nvidia.TITLES[copy.library]} in {copy.folder}: {error}",
            "It must be whole, and built for this platform.",
        ) from None
    state = [(str(f), f.stat().st_size, f.stat().st_mtime_ns) for f in copy.files.values()]
    majors = [cuda] if cuda else nvidia.CUDA_MAJORS
    for major in majors:
        package, version = nvidia.package_name(copy.library, major), Version(f"{release}+{label}")
        inside = nvidia.wheel_folder(copy.library, major)
        links = tuple((f"{inside}/{name}", file) for name, file in copy.files.items())
        stub = _stub(_stub_folder(cache_dir, state), package, version)
        yield replace(stub, place=place, links=links)


def _stub_folder(cache_dir: Path, content: object) -> Path:
    folder = cache_dir / "stubs" / hashlib.sha256(repr(content).encode()).hexdigest()[:20]
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _stub(folder: Path, package: str, version: Version) -> Wheel:
    stem = f"{package.replace('-', '_')}-{version}"
    path = folder / f"{stem}-py3-none-any.whl"
    if not path.exists():
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            metadata = f"Metadata-Version: 2.1\nName: {package}\nVersion: {version}\n"
            archive.writestr(f"{stem}.dist-info/METADATA", metadata)
        write_whole(path, content.getvalue())
    wheel = Wheel.from_link(Link(path.as_uri()))
    assert wheel
    return wheel
