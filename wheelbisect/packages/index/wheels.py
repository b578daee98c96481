"""A wheel file, and whether a given Python can install it."""

from dataclasses import dataclass, field
from datetime import date
from functools import cache
from pathlib import Path

from packaging import tags
from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import InvalidVersion, Version
from unearth import Link

from wheelbisect.packages.index.sources import Location
from wheelbisect.system.host import Platform

Minor = tuple[int, int]
IN_BASE = "base"  # the place of a library that a conda base holds outside any wheel


@dataclass(frozen=True)
class Wheel:
    """One wheel file, or a stub that stands for a base's package or a library copy."""

    package: str
    version: Version
    filename: str
    url: str
    sha256: str | None
    tags: frozenset[tags.Tag]
    requires_python: str
    yanked: bool
    has_metadata_file: bool
    uploaded: date | None = field(default=None, compare=False, repr=False, kw_only=True)
    origin: Location | None = field(default=None, compare=False, repr=False, kw_only=True)
    # For a base's package: its requirements, which its stub leaves out.
    installed: tuple[Requirement, ...] | None = None
    # For a library copy: what it was named by, and each file's path in a wheel and on disk.
    place: str = ""
    links: tuple[tuple[str, Path], ...] = ()

    @classmethod
    def from_link(cls, link: Link) -> "Wheel | None":
        try:
            package, version, _, wheel_tags = parse_wheel_filename(link.filename)
        except (InvalidWheelFilename, InvalidVersion):
            return None
        return cls(
            package=package,
            version=version,
            filename=link.filename,
            url=link.url_without_fragment,
            sha256=next(iter((link.hash_option or {}).get("sha256", [])), None),
            tags=wheel_tags,
            requires_python=link.requires_python or "",
            yanked=link.is_yanked,
            has_metadata_file=bool(link.dist_info_metadata),
            uploaded=link.upload_time.date() if link.upload_time else None,
        )

    @property
    def identity(self) -> str:
        """A string that changes when the wheel's content may have."""
        link = Link(self.url)
        if link.is_file:
            status = link.file_path.stat()
            return f"{self.filename} {link.file_path} {status.st_size} {status.st_mtime_ns}"
        return f"{self.filename} {self.sha256 or link.redacted}"

    @property
    def is_in_base(self) -> bool:
        return self.installed is not None

    @property
    def is_local(self) -> bool:
        return self.is_in_base or bool(self.place)

    def fits(self, platform: Platform) -> bool:
        return any(tag.platform == "any" or tag.platform in platform.tags for tag in self.tags)

    def rank(self, python: Version, platform: Platform) -> int | None:
        """How well it matches this Python, with 0 the best. None if it cannot be installed."""
        order = _tag_order((python.major, python.minor), platform.tags)
        ranks = [order[tag] for tag in self.tags if tag in order]
        return min(ranks) if ranks and allows_python(self.requires_python, python) else None


@cache
def _tag_order(minor: Minor, platforms: tuple[str, ...]) -> dict[tags.Tag, int]:
    name = f"cp{minor[0]}{minor[1]}"
    supported = [
        *tags.cpython_tags(minor, [name], platforms),
        *tags.compatible_tags(minor, name, platforms),
    ]
    return {tag: position for position, tag in reversed(list(enumerate(supported)))}


@cache
def allows_python(requires_python: str, python: Version) -> bool:
    try:
        return SpecifierSet(requires_python).contains(python, prereleases=True)
    except InvalidSpecifier:
        return True  # as pip and uv read it
