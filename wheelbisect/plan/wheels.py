"""A wheel file, and whether a given Python on this machine can install it."""

from dataclasses import dataclass
from functools import cache

from packaging import tags
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import InvalidVersion, Version
from unearth import Link

Minor = tuple[int, int]


@dataclass(frozen=True)
class Wheel:
    package: str
    version: Version
    filename: str
    url: str
    sha256: str | None
    tags: frozenset[tags.Tag]
    requires_python: str
    yanked: bool
    has_metadata_file: bool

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
        )

    @property
    def identity(self) -> str:
        """Changes when the wheel's content may have."""
        link = Link(self.url)
        if link.is_file:
            status = link.file_path.stat()
            return f"{self.filename} {link.file_path} {status.st_size} {status.st_mtime_ns}"
        return f"{self.filename} {self.sha256 or link.redacted}"

    @property
    def fits_platform(self) -> bool:
        return any(tag.platform in _platforms() for tag in self.tags)

    def rank(self, python: Version) -> int | None:
        """Lower is the better match; None if this Python cannot install the wheel."""
        order = _tag_order((python.major, python.minor))
        ranks = [order[tag] for tag in self.tags if tag in order]
        return min(ranks) if ranks and _allows(self.requires_python, python) else None


@cache
def _platforms() -> frozenset[str]:
    return frozenset({"any", *tags.platform_tags()})


@cache
def _tag_order(minor: Minor) -> dict[tags.Tag, int]:
    name = f"cp{minor[0]}{minor[1]}"
    supported = [*tags.cpython_tags(minor, [name]), *tags.compatible_tags(minor, name)]
    return {tag: position for position, tag in reversed(list(enumerate(supported)))}


@cache
def _allows(requires_python: str, python: Version) -> bool:
    try:
        return SpecifierSet(requires_python).contains(python, prereleases=True)
    except InvalidSpecifier:
        return True  # as pip and uv read it
