"""Version ranges: `9.1..9.7`, `9.5..`, `..9.7`, `9.1`, comma lists and PEP 440 specifiers.

`latest` is the newest release. A list may also name places that hold a library: `system`, or a
folder.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, Specifier
from packaging.version import InvalidVersion, Version

from wheelbisect import nvidia
from wheelbisect.errors import BadInputError
from wheelbisect.system.libraries import copy_under

SYSTEM = "system"
_LATEST = "latest"
_LATEST_ALONE = re.compile(r"latest(\s*\.\.\s*(latest)?)?", re.IGNORECASE)
_FORMS = "Write 9.1..9.7, 9.5.., ..9.7, 9.1, latest, a comma list of those, or '>=9.1,<9.8'."


@dataclass(frozen=True)
class _Span:
    """The versions from `low` to `high`, both included. None leaves that end open."""

    low: Version | None
    high: Version | None

    @property
    def has_prereleases(self) -> bool:
        ends = [end for end in (self.low, self.high) if end]
        return self.low != self.high and any(end.is_prerelease for end in ends)

    def holds(self, version: Version) -> bool:
        if self.low is not None and _is_before(version, self.low):
            return False
        return self.high is None or not _is_after(version, self.high)


@dataclass(frozen=True)
class Range:
    """A parsed version range, and the places that its list names."""

    text: str
    spans: tuple[_Span, ...]
    specifiers: tuple[Specifier, ...]
    named: frozenset[str]
    places: tuple[str, ...]
    wants_latest: bool = False  # it holds that release only after `among`

    def among(self, releases: Iterable[Version]) -> "Range":
        """This range with `latest` as the newest of these releases that the specifiers allow."""
        if not self.wants_latest:
            return self
        newest = max((each for each in releases if not self.excludes(each)), default=None)
        if not newest:
            return self
        public = Version(newest.public)
        return replace(self, spans=(*self.spans, _Span(public, public)))

    def holds(self, version: Version) -> bool:
        only_specifiers = bool(self.specifiers and not self.spans and not self.wants_latest)
        in_span = only_specifiers or any(span.holds(version) for span in self.spans)
        return in_span and not self.excludes(version)

    def excludes(self, version: Version) -> bool:
        """Whether a specifier rules it out. A release that a list merely lacks is not excluded."""
        return not all(s.contains(version, prereleases=True) for s in self.specifiers)

    def takes(self, version: Version, pre: bool = False) -> bool:
        """Whether the range selects a version.

        A pre-release must be asked for: by name, by an end that is one too, or with `pre`.
        """
        if not self.holds(version):
            return False
        if pre or not version.is_prerelease or self.names(version):
            return True
        bounds = (s for s in self.specifiers if s.operator in ("<", "<=", ">", ">=", "~="))
        if any(bound.prereleases for bound in bounds):
            return True
        return any(span.has_prereleases and span.holds(version) for span in self.spans)

    def names(self, version: Version) -> bool:
        """Whether the user wrote this very version, which admits a yanked or pre-release one."""
        return str(version) in self.named or version.public in self.named

    def names_only(self, versions: Sequence[Version]) -> bool:
        """Whether each item is a place, or a prefix of one of these versions."""
        prefixes = all(
            s.low and s.low == s.high and any(map(s.holds, versions)) for s in self.spans
        )
        return prefixes and not self.specifiers and not self.wants_latest


def parse_range(text: str) -> Range:
    items = [part.strip() for part in text.split(",") if part.strip()]
    if not items:
        raise BadInputError("a version range is empty", _FORMS)
    places = [_place(item) for item in items if is_place(item)]
    latest = [item for item in items if _LATEST_ALONE.fullmatch(item) and not is_place(item)]
    versions = [item for item in items if not is_place(item) and item not in latest]
    try:
        specifiers = [Specifier(item) for item in versions if item[0] in "<>=!~"]
        spans = [_parse_span(item) for item in versions if item[0] not in "<>=!~"]
    except (InvalidSpecifier, InvalidVersion):
        raise BadInputError(f"{text.strip()!r} is not a version range", _FORMS) from None
    named = {s.version for s in specifiers if s.operator in ("==", "===")}
    for span in spans:
        named.update(str(end) for end in (span.low, span.high) if end)
    return Range(
        text=",".join(items),
        spans=tuple(spans),
        specifiers=tuple(specifiers),
        named=frozenset(named),
        places=tuple(places),
        wants_latest=bool(latest),
    )


def is_place(item: str) -> bool:
    """Whether an item is `system` or a folder. A bare name may be one, but `9.3` is a version."""
    is_folder = item[:1].isalpha() and Path(item[:255]).is_dir()
    if is_folder and item.lower() == _LATEST:
        return any(copy_under(library, Path(item)) for library in nvidia.TITLES)
    return item.lower() == SYSTEM or "/" in item or is_folder


def _place(item: str) -> str:
    return SYSTEM if item.lower() == SYSTEM else str(Path(item).expanduser().resolve())


def newest_of_each_minor(versions: Iterable[Version]) -> list[Version]:
    return list({(v.epoch, v.major, v.minor): v for v in sorted(versions)}.values())


def _parse_span(item: str) -> _Span:
    left, dots, right = item.partition("..")
    if not dots:
        right = left
    elif right.strip().lower() == _LATEST:
        right = ""
    low = Version(left) if left.strip() else None
    high = Version(right) if right.strip() else None
    if low and high and _is_after(low, high):
        raise BadInputError(
            f"the range {item} is reversed", f"Put the older version first: {high}..{low}."
        )
    return _Span(low, high)


def _is_before(version: Version, end: Version) -> bool:
    return version < end and not _matches(version, end)


def _is_after(version: Version, end: Version) -> bool:
    return version > end and not _matches(version, end)


def _matches(version: Version, end: Version) -> bool:
    """Whether a span's end stands for this version. `9.7` is a prefix, and `9.7rc1` is exact."""
    is_prefix = str(end) == end.base_version
    specifier = Specifier(f"=={end}.*" if is_prefix else f"=={end}")
    return specifier.contains(version, prereleases=True)
